"""Connections that only read, so that a long query needs no lock and holds up no writer."""

import contextlib
import sqlite3
import threading
from pathlib import Path

# Idle connections that are kept. Others are made when they are needed.
MAX_IDLE = 2
CACHE_KIB = 256


def add_functions(db: sqlite3.Connection) -> None:
    # SQLite's own functions ignore case in ASCII only.
    db.create_function("fold", 1, lambda text: (text or "").casefold(), deterministic=True)


class Readers:
    def __init__(self, path: Path) -> None:
        self._uri = f"{path.absolute().as_uri()}?mode=ro"
        self._mutex = threading.Lock()
        self._idle: list[sqlite3.Connection] = []
        self._closed = False

    def idle(self) -> sqlite3.Connection | None:
        with self._mutex:
            return self._idle.pop() if self._idle else None

    def open(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._uri, uri=True, isolation_level=None, check_same_thread=False)
        db.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
        add_functions(db)
        return db

    def give_back(self, db: sqlite3.Connection) -> None:
        with self._mutex:
            if not self._closed and len(self._idle) < MAX_IDLE:
                self._idle.append(db)
                return
        db.close()

    def close(self) -> None:
        with self._mutex:
            self._closed = True
        while db := self.idle():
            with contextlib.suppress(sqlite3.Error):
                db.close()
