"""`python -m hcom.tools.copilot.headless`: the ACP client, for Copilot CLI.

It passes an API error off as the model's words, and only its transcript tells the two apart.
"""

import asyncio
import contextlib
import time

import msgspec

from hcom.tools.acp.client import AcpClient, main
from hcom.tools.acp.turn import AcpTurn
from hcom.tools.events import UNREADABLE
from hcom.tools.transcripts import last_lines

# It writes its transcript a moment after it has answered.
WRITTEN_WAIT_S, POLL_S = 3.0, 0.05
TAIL_BYTES = 256 * 1024
_BEFORE_AN_ERROR = "Error: "


def error_ending(words: str, path: str) -> str | None:
    """The error that `words` end with; '' if they are the model's; None if neither is written."""
    with contextlib.suppress(*UNREADABLE):
        for line in last_lines(path, TAIL_BYTES):
            if b'"session.error"' in line or b'"assistant.message"' in line:
                match msgspec.json.decode(line):
                    case {"type": "session.error", "data": {"message": str(error)}}:
                        return error if f"{_BEFORE_AN_ERROR}{error}" in words else None
                    case {"type": "assistant.message", "data": {"content": str(said)}}:
                        return "" if said and words.endswith(said) else None
    return None


class CopilotClient(AcpClient):
    shows_dropped_mail = False

    async def _prompt(self, turn: AcpTurn, parts: list[str]) -> dict[str, str]:
        ending = await super()._prompt(turn, parts)
        words, deadline = ending.get("words", ""), time.monotonic() + WRITTEN_WAIT_S
        while _BEFORE_AN_ERROR in words and time.monotonic() < deadline:
            if (error := error_ending(words, self.transcript_path())) is not None:
                return {"error": "request failed", "words": error} if error else ending
            await asyncio.sleep(POLL_S)
        return ending


if __name__ == "__main__":
    main(CopilotClient)
