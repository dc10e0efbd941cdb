"""Telling, with no other device's help, that the store is from a backup.

Each start and stop rewrites a file beside the store, and notes in the store that file's inode and
time of change, which no copy keeps. If the folder or the store alone is put back, the two differ. A
snapshot of a whole disk passes unnoticed here, and is found when a member answers.
"""

import contextlib
import os
from pathlib import Path

from hcom.platform.home import STAMP_FILE
from hcom.store import Store


class StoreStamp:
    def __init__(self, home: Path, store: Store) -> None:
        self._path, self._store = home / STAMP_FILE, store

    def is_missing(self) -> bool:
        return self._noted() is None

    def is_stale(self) -> bool:
        return self._noted() not in (None, self._current())

    def renew(self) -> None:
        if not self._store.in_place():
            return
        with contextlib.suppress(OSError):  # On a full disk, what is there is noted instead.
            # A new file, since Windows gives a file's creation as its time of change.
            self._path.unlink(missing_ok=True)
            self._path.write_text(os.urandom(8).hex())
        with self._store.transaction(durable=False):
            self._store.run("DELETE FROM store_stamp")
            self._store.run("INSERT INTO store_stamp VALUES (?)", self._current())

    def _noted(self) -> str | None:
        row = self._store.one("SELECT stamp FROM store_stamp")
        return row[0] if row else None

    def _current(self) -> str:
        try:
            found = self._path.stat()
            return f"{self._path.read_bytes()[:16].hex()} {found.st_ino} {found.st_ctime_ns}"
        except OSError:
            return ""
