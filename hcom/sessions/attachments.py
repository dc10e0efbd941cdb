"""Letting an agent read the files that it was sent, which lie outside its own folder.

They are kept out of its working tree, where a peer's AGENTS.md or conftest.py would be acted on. A
tool that asks before it reads elsewhere has that question answered. One that refuses is given the
files in a folder that it does read. Each reader has a copy of its own, which no other is told of.
One for whom there is no room is told so, and `get` saves the file in its own folder.
"""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from hcom import model_text, text, tools
from hcom.chat.letters import Letter
from hcom.errors import HcomError, unexpected
from hcom.files.records import Attachment, LocalFile
from hcom.files.shelf import Shelf
from hcom.store import Store
from hcom.tools.session import Session

log = logging.getLogger(__name__)


class _Promises(threading.local):
    """The files whose paths this thread's answer gives, and that `lay_out` has yet to make."""

    def __init__(self) -> None:
        self.due: list[tuple[Letter, LocalFile, Path]] = []


@dataclass
class AgentFiles:
    _store: Store
    _shelf: Shelf
    _promises: _Promises = field(default_factory=_Promises)

    def was_sent(self, readers: Sequence[int], path: str) -> bool:
        """Whether the path is, or is inside, a file of a message to one of these agents."""
        stem = self._shelf.stem_of(path, readers) if os.path.isabs(path) else ""
        sql = (
            "SELECT 1 FROM attachments CROSS JOIN deliveries USING (event)"
            " WHERE sha256 BETWEEN ?1 AND ?1 || 'g' AND agent IN (SELECT value FROM json_each(?2))"
        )
        return bool(stem and self._store.one(sql, stem, text.json_line(readers)))

    def previewed(self, session: Session, letters: Sequence[Letter]) -> list[Letter]:
        """As `placed` would give them, to see how many fit."""
        return self._each(session.agent, session, letters, lambda _, file, path: _at(file, path))

    def placed(self, session: Session, letters: Sequence[Letter]) -> list[Letter]:
        """With paths of the reader's own, which its tool can read once `lay_out` has run."""

        def promise(letter: Letter, file: LocalFile, path: Path) -> LocalFile:
            self._promises.due.append((letter, file, path))
            return _at(file, path)

        return self._each(session.agent, session, letters, promise)

    def lay_out(self, answer: str) -> str:
        """The answer, once its paths exist. In place of one that cannot, it says why.

        It was worded under the store's lock, which is not to be held while files are copied.
        """
        due, self._promises.due = self._promises.due, []
        for letter, file, path in due:
            if why := self._copy(file.attachment, path):
                lines = map(letter.render_file, (_at(file, path), _without_copy(file, why)))
                promised, true = map(model_text.defused, lines)
                answer = answer.replace(promised, true)
        return answer

    def copied(
        self, reader: int, session: Session | None, letters: Sequence[Letter]
    ) -> list[Letter]:
        """With copies of the reader's own, or why there is none. Not under the store's lock."""

        def copy(_: Letter, file: LocalFile, path: Path) -> LocalFile:
            why = self._copy(file.attachment, path)
            return _without_copy(file, why) if why else _at(file, path)

        return self._each(reader, session, letters, copy)

    def _each(
        self,
        reader: int,
        session: Session | None,
        letters: Sequence[Letter],
        give: Callable[[Letter, LocalFile, Path], LocalFile],
    ) -> list[Letter]:
        if not any(letter.attachments for letter in letters):
            return list(letters)
        folder = tools.get(session.tool).readable_folder(session) if session else None

        def moved(letter: Letter, file: LocalFile) -> LocalFile:
            if not file.path:
                return file
            path = self._shelf.own_place(file.attachment, reader, letter.short_id, folder)
            return give(letter, file, path)

        return [
            replace(letter, attachments=[moved(letter, file) for file in letter.attachments])
            for letter in letters
        ]

    def _copy(self, attachment: Attachment, path: Path) -> str:
        """Returns why it could not, or ''."""
        try:
            self._shelf.hand_out(attachment, path)
        except HcomError as error:
            return str(error)
        except OSError as error:
            return f"it cannot be written ({error.strerror or 'no cause given'})"
        except Exception as error:  # The text must arrive all the same.
            return unexpected(log, error)
        return ""


def _without_copy(file: LocalFile, why: str) -> LocalFile:
    return replace(file, path=None, no_copy=why)


def _at(file: LocalFile, path: Path) -> LocalFile:
    return replace(file, path=text.repaired(str(path)))
