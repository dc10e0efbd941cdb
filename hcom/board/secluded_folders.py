"""A copy, outside the store, of which folders are kept from the group.

They are those that are off, and those of a project that the group was not given. A store that is
lost, or restored from before that choice, would take them for any other folder and pass their
agents' mail on. So each that the store lacks is turned off.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

import msgspec

from hcom.board.ledger import Ledger
from hcom.platform.files import write_atomic
from hcom.store import Store

log = logging.getLogger(__name__)


class _Secluded(msgspec.Struct, frozen=True):
    """The columns of its row in board_folders."""

    home: bytes
    top: bytes
    root: str
    marks: str
    identity: str
    off: bool


@dataclass
class SecludedFolders:
    _path: Path
    _store: Store
    _ledger: Ledger

    def restore(self) -> None:
        if copied := self._read():
            with self._store.transaction():
                for each in copied:
                    self._store.run(
                        "INSERT INTO board_folders (home, top, root, marks, identity, off)"
                        " VALUES (?, ?, ?, ?, ?, 1) ON CONFLICT DO UPDATE SET off = off OR ?",
                        *msgspec.structs.astuple(each),
                    )

    def save(self) -> None:
        with self._store.lock:
            sql = "SELECT home, top, root, marks, identity, off FROM board_folders"
            folders = (
                _Secluded(home, top, root, marks, identity, bool(off))
                for home, top, root, marks, identity, off in self._store.all(sql)
            )
            kept = [each for each in folders if each.off or self._is_withheld(each)]
            if kept != self._read():
                write_atomic(self._path, msgspec.json.encode(kept))

    def _is_withheld(self, folder: _Secluded) -> bool:
        project = self._ledger.owner(folder.marks.split())
        return bool(project and self._ledger.is_withheld(project.key))

    def _read(self) -> list[_Secluded] | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=list[_Secluded])
        except FileNotFoundError:
            return []
        except (OSError, ValueError) as error:
            log.warning("cannot read %s: %s", self._path, error)
            return None
