"""Waking Gemini CLI: a background command of the agent's, which ends when there is mail.

Gemini CLI presents its output as the user's words, so it prints no mail. The next hook brings that.
"""

from hcom.tools.courier import batches

COMMAND = "hcom hook gemini courier"


def courier() -> int:
    batch = next(batches("gemini", doorbell=True), None)
    print(
        batch.text if batch else "[hcom] This command is not needed. Do not run it again.",
        flush=True,
    )
    return 0
