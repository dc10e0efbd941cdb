"""OpenCode.

`plugin.js` runs inside OpenCode. It calls `hcom hook` as other tools' hooks do, and gives what its
courier prints to the session as a prompt, in the mode that `tui.js` finds on the screen.
A headless agent is `opencode acp` with nobody attached.
"""

TITLE = "OpenCode"
ARGS_EXAMPLE = "--agent plan"
SYSTEM_PROMPT_EXAMPLE = "You keep the docs true"
PLACE_VARIABLES = ("HOME", "XDG_CONFIG_HOME")
IDENTIFYING_VARIABLES = ("OPENCODE", "OPENCODE_PID")
LAUNCH_FILES = ("hcom.js", "hcom-tui.js", "tui.json", "piped-*.txt")
