"""Kilo, a fork of OpenCode. It is served by that adapter and its plugins, under other names."""

TITLE = "Kilo"
ARGS_EXAMPLE = "--agent plan"
SYSTEM_PROMPT_EXAMPLE = "You keep the docs true"
PLACE_VARIABLES = ("HOME", "XDG_CONFIG_HOME")
IDENTIFYING_VARIABLES = ("KILO", "KILO_PID")
LAUNCH_FILES = ("hcom.js", "hcom-tui.js", "tui.json", "piped-*.txt")
