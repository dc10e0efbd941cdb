"""OpenAI's Codex CLI.

Codex's terminal is a client of an app server, which runs the threads, their hooks and their
commands. A launched agent has a server of its own, and is woken by starting a turn there. Plain
sessions share one server, whose environment is that of whichever terminal started it, so only a
thread's id says who is calling.
"""

IDENTIFYING_VARIABLES = ("CODEX_THREAD_ID",)
SANDBOX_MARKS = ("CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED")
