"""The embedded broker's retained messages, in a database, so that parked mail outlasts a restart.

- Only topics stay in memory: a group's mail can be far larger than a laptop should give up of it.
- Nothing waits for the disk, which would hold up live messages. So a power cut may lose messages or
  damage the file. A damaged one is deleted, and devices publish theirs again as they connect.
- What it holds is sealed, like all that the broker sees.
"""

import contextlib
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

from relay.brokers.embedded import RETAINED_FILE, forget_retained

# Bytes, past either of which the oldest messages go.
MAX_MEMORY = 128 * 1024 * 1024
MAX_FILE = 4 * 1024 * 1024 * 1024
# Bytes of memory that each message costs beyond its content.
OVERHEAD = 512

_SETUP = (
    *("PRAGMA synchronous = OFF", "PRAGMA auto_vacuum = FULL", "PRAGMA journal_mode = WAL"),
    "CREATE TABLE IF NOT EXISTS retained (topic TEXT UNIQUE, payload BLOB)",
)


class Retained:
    def __init__(
        self,
        directory: Path,
        damaged: Callable[[], object],
        memory: int = MAX_MEMORY,
        disk: int = MAX_FILE,
    ) -> None:
        """`damaged` is called once such a file is deleted."""
        self._directory, self._damaged = directory, damaged
        self._memory_left, self._disk_left = memory, disk
        # Oldest first: the size of each message in the file, or the message if the disk refused it.
        self._messages: dict[str, int | bytes] = {}
        self._db: sqlite3.Connection | None = None
        self._open()
        if self._db is None:  # It was damaged.
            self._open()

    def _open(self) -> None:
        with contextlib.suppress(OSError, sqlite3.Error):
            (self._directory / RETAINED_FILE).touch(0o600)
            self._db = sqlite3.connect(self._directory / RETAINED_FILE, isolation_level=None)
        for statement in _SETUP:
            self._run(statement)
        sizes = self._run("SELECT topic, length(payload) FROM retained ORDER BY rowid")
        for topic, size in sizes or ():
            self._note(topic, size)

    def topics(self) -> list[str]:
        return list(self._messages)

    def get(self, topic: str) -> bytes | None:
        message = self._messages.get(topic)
        if not isinstance(message, int):
            return message
        rows = self._run("SELECT payload FROM retained WHERE topic = ?", topic)
        return bytes(rows[0][0]) if rows else None

    def put(self, topic: str, payload: bytes) -> None:
        """An empty payload erases."""
        if not payload:
            self._erase(topic)
        elif self._run("REPLACE INTO retained VALUES (?, ?)", topic, payload) is None:
            self._note(topic, payload)
        else:
            self._note(topic, len(payload))
        while self._memory_left < 0 or self._disk_left < 0:
            self._erase(next(iter(self._messages)))

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _erase(self, topic: str) -> None:
        self._run("DELETE FROM retained WHERE topic = ?", topic)
        self._note(topic, None)

    def _note(self, topic: str, new: int | bytes | None) -> None:
        for message, sign in ((self._messages.pop(topic, None), 1), (new, -1)):
            if message is not None:
                held, filed = (0, message) if isinstance(message, int) else (len(message), 0)
                self._memory_left += sign * (len(topic) + OVERHEAD + held)
                self._disk_left += sign * filed
        if new is not None:
            self._messages[topic] = new

    def _run(self, sql: str, *values: object) -> list[Any] | None:
        """None if it failed, as on a full disk."""
        try:
            return self._db.execute(sql, values).fetchall() if self._db else None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self.close()
                forget_retained(self._directory)
                self._damaged()
            return None
