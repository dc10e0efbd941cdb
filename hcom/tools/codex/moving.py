"""Codex keeps a thread in one file, which it finds by the id in that file's name."""

import time
import uuid
from pathlib import Path

from hcom.tools.arguments import Arguments
from hcom.tools.codex import locating
from hcom.tools.moving import Moving, SessionCopy
from hcom.tools.session import Environ

_SETTINGS = {"model", "model_reasoning_effort", "sandbox_mode", "approval_policy", "web_search"}


class CodexMoving(Moving):
    def travelling(self, arguments: Arguments) -> Arguments:
        """By what an option sets, so that `-c model=NAME` goes as `--model NAME` does."""
        return Arguments(tuple(each for each in arguments.options if each.subjects & _SETTINGS))

    def place(self, environ: Environ, folder: Path, scratch: Path) -> SessionCopy:
        session_id = str(uuid.uuid4())
        name = time.strftime(f"%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S-{session_id}.jsonl")
        return SessionCopy(session_id, str(locating.home(environ) / "sessions" / name))
