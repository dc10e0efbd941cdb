"""Gemini CLI takes a session from any file, with `--session-file`."""

import uuid
from pathlib import Path

from hcom.tools.moving import Moving, SessionCopy
from hcom.tools.session import Environ


class GeminiMoving(Moving):
    options = ("--model", "--approval-mode", "--yolo", "--allowed-tools", "--sandbox")
    starts_as_fork = True

    def place(self, environ: Environ, folder: Path, scratch: Path) -> SessionCopy:
        return SessionCopy(str(uuid.uuid4()), str(scratch / "gemini-session.jsonl"))
