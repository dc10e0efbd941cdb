"""The relay's tables. All its SQL is here; transactions belong to the caller."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple, TypeVar

import msgspec

from relay.protocol.frames import MAX_SEQ, encode

SCHEMA = """
CREATE TABLE relay_records (
    kind TEXT NOT NULL,     -- group, roster, log, peer or rescued
    key BLOB NOT NULL,
    value BLOB NOT NULL,    -- MessagePack
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;
CREATE TABLE relay_entries (
    position INTEGER PRIMARY KEY,   -- the log's local number << 40 | the entry's number
    id BLOB,                        -- of the event that this entry completes
    stored REAL NOT NULL,           -- by the stopwatch, used only for pruning
    hash BLOB NOT NULL,
    signature BLOB,                 -- the author's, where a received run ended
    data BLOB NOT NULL
);
CREATE INDEX relay_entries_id ON relay_entries (id) WHERE id IS NOT NULL;
"""

T = TypeVar("T")
_SPAN = MAX_SEQ + 1
# The first release stored Unix times. Its entries count as stored when the stopwatch started.
_UNIX_TIMES = 1e9


class EntryRow(NamedTuple):
    id: bytes | None
    hash: bytes
    signature: bytes | None
    data: bytes


class Journal:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def records(self, kind: str, shape: type[T]) -> dict[bytes, T]:
        query = "SELECT key, value FROM relay_records WHERE kind = ? ORDER BY key"
        rows = self._db.execute(query, (kind,))
        return {key: msgspec.msgpack.decode(value, type=shape) for key, value in rows}

    def put(self, kind: str, key: bytes, value: object) -> None:
        self._db.execute("REPLACE INTO relay_records VALUES (?, ?, ?)", (kind, key, encode(value)))

    def has(self, kind: str, key: bytes) -> bool:
        query = "SELECT 1 FROM relay_records WHERE kind = ? AND key = ?"
        return self._db.execute(query, (kind, key)).fetchone() is not None

    def drop(self, kind: str, key: bytes) -> None:
        self._db.execute("DELETE FROM relay_records WHERE kind = ? AND key = ?", (kind, key))

    def wipe(self) -> None:
        self._db.execute("DELETE FROM relay_records WHERE kind != 'stopwatch'")
        self._db.execute("DELETE FROM relay_entries")

    def add(self, log: int, after: int, rows: Iterable[EntryRow], now: float) -> None:
        numbered = enumerate(rows, log * _SPAN + after + 1)
        self._db.executemany(
            "INSERT INTO relay_entries (position, stored, id, hash, signature, data)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            [(position, now, *row) for position, row in numbered],
        )

    def read(self, log: int, after: int, last: int) -> Iterator[EntryRow]:
        """Lazily, so that a caller that stops early has read little."""
        query = (
            "SELECT id, hash, signature, data FROM relay_entries"
            " WHERE position > ? AND position <= ? ORDER BY position"
        )
        with closing(self._db.execute(query, _span(log, after, last))) as cursor:
            yield from map(EntryRow._make, cursor)

    def count_events(self, log: int, after: int, last: int) -> int:
        query = "SELECT count(id) FROM relay_entries WHERE position > ? AND position <= ?"
        return int(self._db.execute(query, _span(log, after, last)).fetchone()[0])

    def event_ids(self, log: int, after: int, last: int) -> list[bytes]:
        query = "SELECT id FROM relay_entries WHERE position > ? AND position <= ? AND id NOT NULL"
        return [event_id for (event_id,) in self._db.execute(query, _span(log, after, last))]

    def find(self, event_id: bytes) -> list[tuple[int, int]]:
        """Each (log, seq) at which this event is held."""
        rows = self._db.execute("SELECT position FROM relay_entries WHERE id = ?", (event_id,))
        return [divmod(position, _SPAN) for (position,) in rows]

    def stored_before(self, log: int, after: int, last: int, time: float) -> int:
        """How far the entries that were all stored before `time` reach."""
        row = self._db.execute(
            "SELECT position FROM relay_entries WHERE position > ? AND position <= ?"
            " AND iif(stored < ?, stored, 0) >= ? ORDER BY position LIMIT 1",
            (*_span(log, after, last), _UNIX_TIMES, time),
        ).fetchone()
        return int(row[0]) % _SPAN - 1 if row else last

    def delete(self, log: int, after: int, last: int) -> None:
        query = "DELETE FROM relay_entries WHERE position > ? AND position <= ?"
        self._db.execute(query, _span(log, after, last))


def _span(log: int, after: int, last: int) -> tuple[int, int]:
    return log * _SPAN + after, log * _SPAN + last
