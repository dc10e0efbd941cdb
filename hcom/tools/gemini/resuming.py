"""Gemini CLI's terminal starts a resumed session empty, and swaps its history in a moment later.

Until then its hooks name a stand-in transcript, and a first prompt would be answered with no memory
and be forgotten.
"""

import contextlib
import os
import time
from pathlib import Path

from hcom.tools.gemini import transcript
from hcom.tools.transcripts import json_lines

# The swap takes a quarter of a second. This must stay under the time that `hcom hook` waits.
SWAP_WAIT_S = 2.4
# The history is in place this soon after its file has been touched.
SETTLE_S = 0.2


def _files_of(path: str, session_id: str) -> dict[str, str]:
    """Those of the session that lie beside `path`, each with when it was begun."""
    began = {}
    for each in Path(path).parent.glob(f"session-*-{session_id[:8]}.jsonl") if path else ():
        with contextlib.suppress(OSError):  # The stand-in is deleted.
            header = next(json_lines(str(each)), {})
            if header.get("sessionId") == session_id:
                began[str(each)] = str(header.get("startTime"))
    return began


def real_transcript(path: str, session_id: str) -> str:
    """The oldest file of the session."""
    began = _files_of(path, session_id)
    return min(began, key=began.__getitem__, default=path)


def has_a_turn(path: str) -> bool:
    return os.path.exists(path) and any(turn.text for turn in transcript.read(path))


def remove_stand_ins(real: str, session_id: str) -> None:
    """Any Gemini CLI that starts in the folder and finds one deletes all files of its session."""
    for each in _files_of(real, session_id):
        with contextlib.suppress(OSError):
            if each != real and not has_a_turn(each):
                os.unlink(each)


def wait_for_history(real: str) -> None:
    """Hold a prompt's hook back until the real transcript has been taken up again."""
    asked, deadline = time.time(), time.monotonic() + SWAP_WAIT_S
    with contextlib.suppress(OSError):
        while Path(real).stat().st_mtime < asked - SETTLE_S and time.monotonic() < deadline:
            time.sleep(0.02)
    time.sleep(SETTLE_S)
