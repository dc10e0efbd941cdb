"""Letting an agent read the files that it was sent, which lie outside its own folder.

They are kept out of its working tree, where a peer's AGENTS.md or conftest.py would be acted on. A
tool that asks before it reads elsewhere has that question answered. One that refuses is given the
files in a folder that it does read. Each reader has a copy of its own, which no other is told of.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from hcom import text, tools
from hcom.chat.letters import Letter
from hcom.files.records import Attachment, LocalFile
from hcom.files.shelf import Shelf
from hcom.store import Store
from hcom.store.signals import attempted
from hcom.tools.session import Session


@dataclass
class AgentFiles:
    _store: Store
    _shelf: Shelf
    # Paths that have been told, and that `lay_out` has yet to make.
    _promised: dict[Path, Attachment] = field(default_factory=dict)

    def was_sent(self, readers: Sequence[int], path: str) -> bool:
        """Whether the path is, or is inside, a file of a message to one of these agents."""
        stem = self._shelf.stem_of(path, readers) if os.path.isabs(path) else ""
        sql = (
            "SELECT 1 FROM attachments CROSS JOIN deliveries USING (event)"
            " WHERE sha256 BETWEEN ?1 AND ?1 || 'g' AND agent IN (SELECT value FROM json_each(?2))"
        )
        return bool(stem and self._store.one(sql, stem, text.json_line(readers)))

    def placed(self, session: Session, letters: Sequence[Letter]) -> list[Letter]:
        return self.placed_for(session.agent, session, letters)

    def placed_for(
        self, reader: int, session: Session | None, letters: Sequence[Letter]
    ) -> list[Letter]:
        """With paths of the reader's own, which its tool can read once `lay_out` has run."""
        if not any(letter.attachments for letter in letters):
            return list(letters)
        folder = tools.get(session.tool).readable_folder(session) if session else None

        def moved(letter: Letter, file: LocalFile) -> LocalFile:
            if not file.path:
                return file
            path = self._shelf.own_place(file.attachment, reader, letter.short_id, folder)
            self._promised[path] = file.attachment
            return replace(file, path=text.repaired(str(path)))

        return [
            replace(letter, attachments=[moved(letter, file) for file in letter.attachments])
            for letter in letters
        ]

    def lay_out(self) -> None:
        """Before the agent hears, and without the store's lock."""
        for path, attachment in list(self._promised.items()):
            attempted(self._shelf.hand_out, attachment, path)
            self._promised.pop(path, None)
