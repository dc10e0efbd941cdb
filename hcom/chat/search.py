"""An index of the trigrams in messages, which spares a search most of a long history.

It is only a sieve: what passes is still checked against the text, and what is not yet indexed is
scanned. So it is built while the daemon is idle, and costs a sender nothing.

It has a file of its own, because one write to it can take seconds, and the store has one writer.
The file may be lost, damaged or another store's: searches then scan, until it is built again.
"""

import contextlib
import logging
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from hcom.store import Store

FILE_NAME = "store.db-search"
# A tail this short is scanned in a millisecond.
WORTH_INDEXING = 1000
# One step indexes this many events or characters. Stopping the daemon waits for one step.
CHUNK, CHUNK_CHARACTERS = 2000, 256 * 1024
# More would hardly narrow a search further.
MAX_TRIGRAMS = 24
# Ids in one answer of `sift`.
MAX_SIFTED = 1000

_SCHEMA = """
PRAGMA journal_mode = WAL;
BEGIN;
CREATE VIRTUAL TABLE trigrams USING fts5 (
    text, content = '', detail = none, columnsize = 0, tokenize = 'trigram case_sensitive 1'
);
-- The last event that is indexed. Its uid tells whether the store is still the same.
CREATE TABLE reach AS SELECT 0 AS id, x'' AS uid;
COMMIT;
"""

log = logging.getLogger(__name__)


def sieve_for(words: Sequence[str]) -> str:
    """The FTS5 query that all texts with these case-folded words match, or '' if there is none."""
    trigrams = dict.fromkeys(word[at : at + 3] for word in words for at in range(len(word) - 2))
    usable = [each for each in trigrams if each.isprintable()][:MAX_TRIGRAMS]
    return " ".join('"' + each.replace('"', '""') + '"' for each in usable)


class SearchIndex:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._path = store.path.absolute().with_name(FILE_NAME)
        self._newest_seen = 0
        # Where the last build ended, so that an idle daemon need not open the file to find out.
        self._built_to = 0
        self._damaged = False
        self._worker: threading.Thread | None = None
        self._closing = False

    def reach(self) -> int:
        """Events up to this id are indexed."""
        with contextlib.suppress(sqlite3.Error), self._opened() as db:
            return self._reach(db)
        return 0

    def sift(self, sieve: str, after: int, upto: int, *, backwards: bool) -> list[int] | None:
        """The first ids in a span that may match, or None if the index cannot tell."""
        sql = (
            "SELECT rowid FROM trigrams(?) WHERE rowid > ? AND rowid <= ?"
            f" ORDER BY rowid {'DESC' if backwards else ''} LIMIT {MAX_SIFTED}"
        )
        with contextlib.suppress(sqlite3.Error), self._opened() as db:
            if self._reach(db) >= upto:
                return [row[0] for row in db.execute(sql, (sieve, after, upto))]
        return None

    def tidy(self, newest: int) -> None:
        """Catch up in the background, if the history has not grown since the last call."""
        quiet, self._newest_seen = newest == self._newest_seen, newest
        busy = self._worker and self._worker.is_alive()
        built_to = self._built_to if self._path.exists() and not self._damaged else 0
        if quiet and not busy and newest - built_to >= WORTH_INDEXING:
            self._worker = threading.Thread(target=self._work, args=(newest,), daemon=True)
            self._worker.start()

    def _work(self, newest: int) -> None:
        try:
            while not self._closing and self._newest_seen == newest and self.extend():
                pass
        except (sqlite3.Error, OSError) as error:  # The disk may be full; searches still work.
            log.debug("cannot index: %s", error)

    def extend(self, most: int = CHUNK) -> bool:
        """Index the next events. Returns whether there were any."""
        reach = self._built_to = 0 if self._damaged else self.reach()
        if not (rows := self._texts_after(reach, most)):
            return False
        if not reach:
            self._start_afresh()
        with self._opened() as db:
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("BEGIN IMMEDIATE")
            texts = ((event_id, text) for event_id, _, text in rows if text)
            db.executemany("INSERT INTO trigrams (rowid, text) VALUES (?, ?)", texts)
            db.execute("UPDATE reach SET id = ?, uid = ?", rows[-1][:2])
            db.execute("COMMIT")
        return True

    def _texts_after(self, reach: int, most: int) -> list[tuple[int, bytes, str]]:
        sql = (
            "SELECT id, uid, fold(iif(kind = 'message', json_extract(body, '$.text'), ''))"
            " FROM events WHERE id > ? ORDER BY id LIMIT ?"
        )
        rows, size = [], 0
        with self._store.scan(sql, reach, most) as found:
            for row in found:
                rows.append(row)
                if (size := size + len(row[2])) > CHUNK_CHARACTERS:
                    break
        return rows

    def _reach(self, db: sqlite3.Connection) -> int:
        event_id, uid = db.execute("SELECT id, uid FROM reach").fetchone()
        same = self._store.one("SELECT 1 FROM events WHERE id = ? AND uid = ?", event_id, uid)
        return int(event_id) if same else 0

    def _start_afresh(self) -> None:
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self._damaged = False
        with self._opened("rwc") as db:
            db.executescript(_SCHEMA)

    @contextlib.contextmanager
    def _opened(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        uri = f"{self._path.as_uri()}?mode={mode}"
        try:
            with contextlib.closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db:
                yield db
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            self._damaged |= code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
            raise

    def close(self) -> None:
        self._closing = True
        if self._worker:
            self._worker.join()
