"""An index of the trigrams in messages, which spares a search most of a long history.

It is only a sieve: what passes is still checked against the text, and what is not yet indexed is
scanned. So it is built while the daemon is idle, and costs a sender nothing.
"""

import contextlib
import threading
import time
from collections.abc import Sequence

from hcom.store import Store, StoreError

# A tail this short is scanned in a millisecond.
WORTH_INDEXING = 1000
# One step indexes this many events or bytes, which holds the store's lock for about 10 ms.
CHUNK, CHUNK_BYTES = 200, 64 * 1024
# More would hardly narrow a search further.
MAX_TRIGRAMS = 24


def sieve_for(words: Sequence[str]) -> str:
    """The FTS5 query that all texts with these case-folded words match, or '' if there is none."""
    trigrams = dict.fromkeys(word[at : at + 3] for word in words for at in range(len(word) - 2))
    usable = [each for each in trigrams if each.isprintable()][:MAX_TRIGRAMS]
    return " ".join('"' + each.replace('"', '""') + '"' for each in usable)


class SearchIndex:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._newest_seen = 0
        self._worker: threading.Thread | None = None
        self._closing = False

    def reach(self) -> int:
        """Events up to this id are indexed."""
        return int(self._store.one("SELECT max(id) FROM trigrams_docsize")[0] or 0)

    def tidy(self, newest: int) -> None:
        """Catch up in the background, if the history has not grown since the last call."""
        quiet, self._newest_seen = newest == self._newest_seen, newest
        busy = self._worker and self._worker.is_alive()
        if quiet and not busy and newest - self.reach() >= WORTH_INDEXING:
            self._worker = threading.Thread(target=self._work, args=(newest,), daemon=True)
            self._worker.start()

    def _work(self, newest: int) -> None:
        with contextlib.suppress(StoreError):  # The disk is full; searches still work.
            while not self._closing and self._newest_seen == newest and self.extend():
                time.sleep(0.002)  # Lets others have the lock.

    def extend(self, most: int = CHUNK) -> bool:
        """Index the next events. Returns whether there were any."""
        with self._store.transaction(durable=False):
            size = 0
            for event_id, body in self._store.db.execute(
                "SELECT id, CASE kind WHEN 'message' THEN body END FROM events"
                " WHERE id > ? ORDER BY id LIMIT ?",
                (self.reach(), most),
            ):
                sql = (
                    "INSERT INTO trigrams (rowid, text) VALUES (?, fold(json_extract(?, '$.text')))"
                )
                self._store.run(sql, event_id, body)
                if (size := size + len(body or " ")) > CHUNK_BYTES * most / CHUNK:
                    break
        return bool(size)

    def close(self) -> None:
        self._closing = True
        if self._worker:
            self._worker.join()
