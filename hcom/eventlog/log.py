"""The one way in: every event, made here or received, goes through `EventLog.apply`.

A kind of event is a `Body` class and a handler that updates the tables which queries read. An
`Act` is applied once, however often it comes; handlers of other bodies must bear repeats.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec

from hcom import ipc
from hcom.eventlog.records import HERE, Act, Body, EventRef
from hcom.store import Store
from hcom.store.signals import Signal, contained

B = TypeVar("B", bound=Body)

# Announced when the history grows.
HISTORY = "history"


class StoredEvent(NamedTuple):
    """Where an event sits in this store. `id` and `actor` are 0 unless it is an `Act`."""

    id: int
    origin: str
    uid: bytes
    actor: int


class EventLog:
    def __init__(self, store: Store, agent_id: Callable[[str, str, str], int]) -> None:
        """`agent_id` finds or makes the row of whoever acts, by their device, uid and name."""
        self._store, self._agent_id = store, agent_id
        self._kinds: dict[str, type[Body]] = {}
        self._handlers: dict[str, Callable[[StoredEvent, Any], None]] = {}
        # An event of this device's is for the others: its uid, body, encoding, the event that it
        # follows, and whether it is urgent.
        self.made: Signal[[bytes, Body, bytes, EventRef | None, bool]] = Signal(essential=True)
        # An act is new here, and its handler has run.
        self.recorded: Signal[[StoredEvent, Act]] = Signal()

    def register(self, body_type: type[B], handler: Callable[[StoredEvent, B], None]) -> None:
        self._kinds[body_type.kind] = body_type
        self._handlers[body_type.kind] = handler

    def decode(self, kind: str, encoded: str | bytes) -> Any:
        return msgspec.json.decode(encoded, type=self._kinds[kind])

    def shown_kinds(self) -> list[str]:
        return [name for name, kind in self._kinds.items() if issubclass(kind, Act)]

    def find(self, origin: str, uid: bytes) -> int | None:
        row = self._store.one("SELECT id FROM events WHERE uid = ? AND origin = ?", uid, origin)
        return row[0] if row else None

    def act(self, uid: bytes) -> tuple[StoredEvent, Body] | None:
        """The first that has this uid, from any device."""
        sql = "SELECT id, origin, uid, actor, kind, body FROM events WHERE uid = ?"
        row = self._store.one(sql, uid)
        return (StoredEvent(*row[:4]), self.decode(*row[4:])) if row else None

    def set_room(self, event_id: int, room: str) -> None:
        self._store.run("UPDATE events SET room = ? WHERE id = ?", room, event_id)

    def newest_id(self) -> int:
        return int(self._store.one("SELECT max(id) FROM events")[0] or 0)

    def emit(
        self,
        body: Body,
        *,
        uid: bytes | None = None,
        after: EventRef | None = None,
        urgent: bool = True,
        private: bool = False,
    ) -> int:
        """Record an event of this device's and, unless `private`, mirror it. Returns its id.

        Other devices apply it after the event `after`, if they can get that one.
        """
        uid, encoded = uid or ipc.new_id(), msgspec.json.encode(body)
        self.decode(body.kind, encoded)  # What others would refuse must not be accepted here.
        with self._store.transaction():
            # If a power cut took back an event that others hold, this device's log would fork.
            self._store.make_durable()
            # First, so that it precedes in the log whatever its handler emits.
            if not private:
                self.made.send(uid, body, encoded, after, urgent)
            return self._apply(HERE, uid, body, encoded)

    def publish(self, entry: StoredEvent, body: Act) -> None:
        """Mirror an earlier act of this device's, `private` or not, as `body` now has it."""
        encoded = msgspec.json.encode(body)
        with self._store.transaction():
            self._store.make_durable()
            self._store.run("UPDATE events SET body = ? WHERE id = ?", encoded.decode(), entry.id)
            self.made.send(entry.uid, body, encoded, None, True)

    def apply(self, origin: str, uid: bytes, kind: str, encoded: bytes) -> None:
        """Take in an event from the relay. One that makes no sense here is set aside."""
        try:
            body = self.decode(kind, encoded)
        except (KeyError, ValueError, RecursionError):
            self._store.run(
                "INSERT OR IGNORE INTO unapplied VALUES (?, ?, ?, ?)", origin, uid, kind, encoded
            )
            return
        # If a handler's bug failed the write, the relay would bring this event again for ever.
        contained(self._apply, origin, uid, body, encoded)

    def apply_set_aside(self) -> None:
        """After an upgrade, take in the kinds of event that have become known."""
        marks = ", ".join("?" * len(self._kinds))
        where = f"FROM unapplied WHERE kind IN ({marks})"
        if rows := self._store.all(f"SELECT * {where} ORDER BY rowid", *self._kinds):
            with self._store.transaction():
                self._store.run(f"DELETE {where}", *self._kinds)
                for row in rows:
                    self.apply(*row)

    def _apply(self, origin: str, uid: bytes, body: Body, encoded: bytes) -> int:
        handler = self._handlers[body.kind]
        if not isinstance(body, Act):
            handler(StoredEvent(0, origin, uid, 0), body)
            return 0
        actor = self._agent_id(origin, body.by.uid, body.by.name)
        sql = "INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, NULL)"
        stored = encoded.decode(errors="replace")
        cursor = self._store.run(sql, uid, origin, body.kind, body.ts, actor, body.thread, stored)
        if not cursor.rowcount:
            return 0
        entry = StoredEvent(cursor.lastrowid or 0, origin, uid, actor)
        handler(entry, body)
        self.recorded.send(entry, body)
        self._store.announce(HISTORY)
        return entry.id
