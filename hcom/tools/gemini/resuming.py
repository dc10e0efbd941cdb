"""Gemini CLI's terminal starts a resumed session empty, and swaps its history in a moment later.

Until then its hooks name a stand-in transcript, and a first prompt would be answered with no memory
and be forgotten.
"""

import contextlib
import time
from pathlib import Path

from hcom.tools.transcripts import json_lines

# The swap takes a quarter of a second. This must stay under the time that `hcom hook` waits.
SWAP_WAIT_S = 2.4
# The history is in place this soon after its file has been touched.
SETTLE_S = 0.2


def real_transcript(path: str, session_id: str) -> str:
    """The oldest file of the session."""
    began = {}
    for each in Path(path).parent.glob(f"session-*-{session_id[:8]}.jsonl") if path else ():
        with contextlib.suppress(OSError):  # The stand-in is deleted.
            header = next(json_lines(str(each)), {})
            if header.get("sessionId") == session_id:
                began[str(each)] = str(header.get("startTime"))
    return min(began, key=began.__getitem__, default=path)


def wait_for_history(transcript: str) -> None:
    """Hold a prompt's hook back until the real transcript has been taken up again."""
    asked, deadline = time.time(), time.monotonic() + SWAP_WAIT_S
    with contextlib.suppress(OSError):
        while Path(transcript).stat().st_mtime < asked - SETTLE_S and time.monotonic() < deadline:
            time.sleep(0.02)
    time.sleep(SETTLE_S)
