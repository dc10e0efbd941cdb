"""Codex keeps a thread in one file, which it finds by the id in that file's name.

A fork's file holds only what came after the fork, and names its parent's for the rest.
"""

import itertools
import json
import math
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from hcom.errors import HcomError
from hcom.tools import restraints
from hcom.tools.arguments import Arguments
from hcom.tools.codex import locating
from hcom.tools.launching import NO_TURN
from hcom.tools.moving import Moving, NextStart, SessionCopy, answer_of
from hcom.tools.restraints import Restraint
from hcom.tools.session import Environ, Session

_SETTINGS = {"model", "model_reasoning_effort", "sandbox_mode", "approval_policy", "web_search"}
_LIMIT = re.compile(r"profile|permissions|hooks|abled_tools|=\s*false")
_LINEAGE = ("history_base", "forked_from_id", "forked_from_ordinal_exclusive")
# The first in a line is its own number. They must run on without a gap.
_ORDINAL = re.compile(rb'"ordinal":\d+')


class CodexMoving(Moving):
    asking = ("--sandbox=read-only", "--ask-for-approval=on-request")

    def restraints(
        self, arguments: Arguments, environ: Environ, folders: Sequence[Path]
    ) -> Iterator[Restraint]:
        places = [locating.home(environ), *(each / ".codex" for each in folders)]
        sources = [*restraints.settings_in(restraints.files(places, "hooks.json", "*config.toml"))]
        # A hook runs only where it has been trusted, which is by its file's path.
        for each in restraints.hooks(sources, ("PreToolUse", "PermissionRequest")):
            yield each._replace(setting=[each.where, each.setting])
        if any(restraints.keys(sources, "permissions")):
            yield from restraints.keys(sources, "permissions", "default_permissions")
        rules = restraints.files(places, "rules/*.rules")
        yield from restraints.matching(rules, r"decision\s*=\s*.(forbidden|prompt)")
        # These options do not travel, and nor does a profile's choice.
        yield from restraints.options(arguments, "--profile", "--disable")
        settings = restraints.options(arguments, "--config")
        yield from (each for each in settings if _LIMIT.search(str(each.setting)))

    def travelling(self, arguments: Arguments) -> Arguments:
        """By what an option sets, so that `-c model=NAME` goes as `--model NAME` does."""
        return Arguments(tuple(each for each in arguments.options if each.subjects & _SETTINGS))

    def lacks_login(self, start: NextStart) -> bool:
        """Its answer is of OpenAI's login alone, which another provider or a key does without."""
        arguments, environ, folder, _ = start
        config = locating.home(environ) / "config.toml"
        chosen = " ".join(arguments.words).encode()
        chosen += config.read_bytes() if config.is_file() else b""
        has_key = environ.get("CODEX_API_KEY") or environ.get("OPENAI_API_KEY")
        if has_key or arguments.has("--oss", "--profile") or b"model_provider" in chosen:
            return False
        return "Not logged in" in answer_of(["codex", "login", "status"], environ, folder)

    def export(self, session: Session, environ: Environ, folder: Path, into: IO[bytes]) -> None:
        """As one thread with no parent."""
        path = Path(session.transcript)
        if not path.is_file():
            raise HcomError(NO_TURN)
        try:
            with path.open("rb") as file:
                head = json.loads(file.readline())
            head["payload"] = {k: v for k, v in head["payload"].items() if k not in _LINEAGE}
            first = json.dumps(head, separators=(",", ":")).encode() + b"\n"
            lines = itertools.chain([first], _history(locating.home(environ), path, math.inf))
            for number, line in enumerate(lines):
                own = b'"ordinal":%d' % number
                into.write(_ORDINAL.sub(own, line, 1) if "ordinal" in head else line)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise HcomError(f"{path} is not as Codex writes a session.") from None

    def place(self, environ: Environ, folder: Path, scratch: Path) -> SessionCopy:
        session_id = str(uuid.uuid4())
        name = time.strftime(f"%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S-{session_id}.jsonl")
        return SessionCopy(session_id, str(locating.home(environ) / "sessions" / name))


def _history(home: Path, path: Path, end: float) -> Iterator[bytes]:
    """A thread's whole lines up to the byte `end`, after its ancestors', and with no headings."""
    with path.open("rb") as file:
        about = json.loads(file.readline())["payload"]
        if base := about.get("history_base"):
            found = home.glob(f"*sessions/**/rollout-*-{uuid.UUID(base['thread_id'])}.jsonl")
            if not (parent := next(found, None)):
                raise HcomError("the session that it was forked from is gone from this device.")
            old, new = (f'"{each}"'.encode() for each in (base["thread_id"], about["id"]))
            for line in _history(home, parent, base["end_byte_offset"]):
                yield line.replace(old, new)
        while file.tell() < end and (line := file.readline()).endswith(b"\n"):
            yield line
