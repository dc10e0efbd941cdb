"""The one way in: every event, made here or received, goes through `EventLog.apply`.

A kind of event is a `Body` class and a handler that updates the tables which queries read. An
`Act` is applied once, however often it comes; handlers of other bodies must bear repeats.
"""

import logging
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from hcom import ipc
from hcom.devices.registry import HERE
from hcom.errors import unexpected
from hcom.events.records import Act, Body, EventRef
from hcom.store import Store, StoreError

B = TypeVar("B", bound=Body)

# Announced when the history grows.
HISTORY = "history"

log = logging.getLogger(__name__)


class StoredEvent(NamedTuple):
    """Where an event sits in this store. `id` and `actor` are 0 unless it is an `Act`."""

    id: int
    origin: str
    uid: bytes
    actor: int


class Mirror(Protocol):
    def __call__(
        self, uid: bytes, body: Body, encoded: bytes, after: EventRef | None, urgent: bool
    ) -> None: ...


@dataclass(frozen=True)
class _Kind:
    body_type: type[Body]
    decoder: msgspec.json.Decoder[Any]
    handler: Callable[[StoredEvent, Any], None]


class EventLog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._kinds: dict[str, _Kind] = {}
        # Hands this device's events to the relay, in the transaction that makes them.
        self.mirror: Mirror | None = None
        # Called with each new act, once its handler has run.
        self.observers: list[Callable[[StoredEvent, Act], None]] = []

    def register(self, body_type: type[B], handler: Callable[[StoredEvent, B], None]) -> None:
        self._kinds[body_type.kind] = _Kind(body_type, msgspec.json.Decoder(body_type), handler)

    def decode(self, kind: str, encoded: str | bytes) -> Any:
        return self._kinds[kind].decoder.decode(encoded)

    def shown_kinds(self) -> list[str]:
        return [name for name, kind in self._kinds.items() if issubclass(kind.body_type, Act)]

    def own_permanent(self) -> Iterable[tuple[bytes, str, bytes]]:
        """The uid, kind and body of each event of this device's that joiners must get.

        They are read as they are used, so the caller holds the store's lock.
        """
        kinds = [name for name, kind in self._kinds.items() if kind.body_type.permanent]
        return self._store.db.execute(
            "SELECT uid, kind, CAST(body AS BLOB) FROM events"
            f" WHERE origin = '' AND kind IN ({', '.join('?' * len(kinds))}) ORDER BY id",
            kinds,
        )

    def find(self, origin: str, uid: bytes) -> int | None:
        row = self._store.one("SELECT id FROM events WHERE uid = ? AND origin = ?", uid, origin)
        return row[0] if row else None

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
            if self.mirror and not private:
                self.mirror(uid, body, encoded, after, urgent)
            return self._apply(HERE, uid, body, encoded)

    def apply(self, origin: str, uid: bytes, kind: str, encoded: bytes) -> None:
        """Take in an event from the relay. One that makes no sense here is set aside."""
        try:
            body = self.decode(kind, encoded)
        except (KeyError, ValueError, RecursionError):
            self._store.run(
                "INSERT OR IGNORE INTO unapplied VALUES (?, ?, ?, ?)", origin, uid, kind, encoded
            )
            return
        try:
            self._apply(origin, uid, body, encoded)
        except Exception as error:
            if type(error) in (StoreError, sqlite3.OperationalError, sqlite3.DatabaseError):
                raise  # The disk or the file failed, and the relay will bring the event again.
            # This one would fail again for ever, and hold up all that follows.
            unexpected(log, error)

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
        handler = self._kinds[body.kind].handler
        if not isinstance(body, Act):
            handler(StoredEvent(0, origin, uid, 0), body)
            return 0
        actor = self.agent_id(origin, body.by.uid, body.by.name)
        cursor = self._store.run(
            "INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            *(
                uid,
                origin,
                body.kind,
                body.ts,
                actor,
                body.thread,
                encoded.decode(errors="replace"),
            ),
        )
        if not cursor.rowcount:
            return 0
        entry = StoredEvent(cursor.lastrowid or 0, origin, uid, actor)
        handler(entry, body)
        for observer in self.observers:
            observer(entry, body)
        self._store.announce(HISTORY)
        return entry.id

    def agent_id(self, device: str, uid: str, name: str) -> int:
        """The row of an agent that an event names. Only presence can make it a live one."""
        row = self._store.one("SELECT id FROM agents WHERE device = ? AND uid = ?", device, uid)
        if row:
            return int(row[0])
        sql = "INSERT INTO agents (device, uid, name) VALUES (?, ?, ?)"
        return self._store.run(sql, device, uid, name.lower()).lastrowid or 0
