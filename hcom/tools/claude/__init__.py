"""Claude Code.

A launch loads hcom as a plugin from HCOM_DIR. An idle session is woken through its own inbox
socket, by a child of that session, which is the only sender that every permission mode accepts.
"""

TITLE = "Claude Code"
ARGS_EXAMPLE = "--model opus"
PLACE_VARIABLES = ("HOME", "CLAUDE_CONFIG_DIR")
# It is 0 under `claude -p`.
ATTENDED = "CLAUDE_CODE_SESSION_ATTENDED"
IDENTIFYING_VARIABLES = ("CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CLAUDE_PID", ATTENDED)
AMBIENT_VARIABLES = ("CLAUDECODE",)
SANDBOX_MARKS = ("SANDBOX_RUNTIME",)
IS_DEFAULT = True
HAS_STATUS_LINE = True
LAUNCH_FILES = ("[0-9a-f]" * 12,)
