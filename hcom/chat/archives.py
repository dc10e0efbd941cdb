"""Putting the conversation so far out of view.

An archive is only a range of event ids. Nothing moves and nothing is deleted, so unread and unsent
mail, replies to old messages and the relay's logs are as they were, and no other device is told.
"""

import threading
import time

import msgspec

from hcom import text
from hcom.chat.history import History
from hcom.errors import NotFound
from hcom.eventlog.log import HISTORY, EventLog
from hcom.store import Store


class Archive(msgspec.Struct, frozen=True):
    number: int
    cleared: str
    # It holds the events with after_id < id <= last_id.
    after_id: int
    last_id: int
    messages: int


class Archives:
    def __init__(self, store: Store, events: EventLog, history: History) -> None:
        self._store, self._events, self._history = store, events, history
        self._clearing = threading.Lock()  # Taken before the store's lock.

    def all(self) -> list[Archive]:
        rows = self._store.all("SELECT * FROM archives ORDER BY number")
        return [Archive(number, text.timestamp(ts), *rest) for number, ts, *rest in rows]

    def get(self, number: int) -> Archive:
        for archive in self.all():
            if archive.number == number:
                return archive
        raise NotFound(f"there is no archive {number}. See `hcom archive`.")

    def clear(self) -> Archive | None:
        """Archive what is in view, if there is anything."""
        with self._clearing:
            span = self._history.floor(), self._events.newest_id()
            if span[0] >= span[1]:
                return None
            sql = "SELECT count(*) FROM events WHERE kind = 'message' AND id > ? AND id <= ?"
            ((count,),) = self._store.scanned(sql, *span)
            with self._store.transaction():
                sql = "INSERT INTO archives VALUES (NULL, ?, ?, ?, ?)"
                self._store.run(sql, time.time(), *span, count)
                self._store.announce(HISTORY)
            return self.all()[-1]
