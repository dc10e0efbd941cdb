"""Pi.

`extension.js` runs inside Pi. It calls `hcom hook`, and gives what its courier prints to the
session as a prompt. A headless agent is `pi --mode rpc` with nobody attached.
"""

TITLE = "Pi"
ARGS_EXAMPLE = "--thinking high"
SYSTEM_PROMPT_EXAMPLE = "You keep the docs true"
PLACE_VARIABLES = ("HOME", "PI_CODING_AGENT_DIR")
IDENTIFYING_VARIABLES = ("PI_CODING_AGENT", "PI_HCOM_PID")
LAUNCH_FILES = ("hcom.js",)
