"""OpenAI's Codex CLI.

Codex's terminal is a client of an app server, which runs the threads, their hooks and their
commands. A launched agent has a server of its own, and is woken by starting a turn there. Plain
sessions share one server, whose environment is that of whichever terminal started it, so only a
thread's id says who is calling.
"""

TITLE = "Codex"
ARGS_EXAMPLE = "--search"
SYSTEM_PROMPT_EXAMPLE = "Look for security faults first"
PLACE_VARIABLES = ("HOME", "CODEX_HOME")
IDENTIFYING_VARIABLES = ("CODEX_THREAD_ID",)
SANDBOX_MARKS = ("CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED")
LAUNCH_FILES = ("*.hcom.sock",)


def own_keys() -> list[object]:
    from hcom.config import kinds
    from hcom.config.key import Guard, Key

    modes = ("off", "read-only", "workspace-write", "danger-full-access")
    sandbox_mode = Key(
        "launch.codex.sandbox_mode",
        kinds.one_of(*modes, synonyms={"none": "off", "workspace": "workspace-write"}),
        "off",
        "The sandbox that launched Codex agents are asked to use.",
        "With off, hcom asks for nothing and Codex keeps the sandbox of its own settings.",
        "workspace-write",
        guard=Guard.CHANGING,
    )
    return [sandbox_mode]
