"""Where the relay meets the store: events and presence go out, and others' come in.

This is the `Host` that `relay.Node` is given. The node shares the store's connection, lock and
transactions, so an event is in the relay's log exactly when it is in the history.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from hcom.devices import advice
from hcom.devices.last_restore import LastRestore
from hcom.devices.registry import RELAY_STATE, Devices
from hcom.devices.store_stamp import StoreStamp
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE, Body, EventRef
from hcom.platform.home import KEYS_FILE
from hcom.store import Store
from hcom.store.signals import Signal, attempted
from relay import Event, Node, Notice

log = logging.getLogger(__name__)


class Replication:
    def __init__(self, home: Path, store: Store, events: EventLog, devices: Devices) -> None:
        self._store, self._events, self._devices = store, events, devices
        self.lock, self.transaction = store.lock, store.transaction
        self.after_commit, self.after_rollback = store.after_commit, store.after_rollback
        self._known_members: frozenset[str] | None = None
        # This device has entered a group, with a new log.
        self.began: Signal[[]] = Signal(essential=True)
        # This device has entered a group, or has started in one.
        self.entered: Signal[[]] = Signal(essential=True)
        # A member's fingerprint, and its presence.
        self.presence_heard: Signal[[str, bytes]] = Signal()
        # A member's fingerprint, and the kind and body of its direct message.
        self.direct_received: Signal[[str, str, bytes]] = Signal()
        # The fingerprints of all former members, whenever the members change.
        self.departed: Signal[[list[str]]] = Signal()
        # Another device has joined.
        self.grew: Signal[[]] = Signal()
        # `node.brokers()` has changed. The store's lock is held.
        self.brokers_moved: Signal[[]] = Signal()
        # Something that `node.status()` reports may have changed. The store's lock is held.
        self.stirred: Signal[[]] = Signal()
        # Something that the human should be told.
        self.noticed: Signal[[str]] = Signal()
        # `Devices.recovering` has ended.
        self.recovered: Signal[[]] = Signal()
        self._stamp, self._last_restore = StoreStamp(home, store), LastRestore(home)
        # The keys are older than the store. `Uplink` clears this once it has acted on it.
        self.store_is_new = (home / KEYS_FILE).exists() and self._stamp.is_missing()
        self.node = Node(store.db, home / KEYS_FILE, self)

    @property
    def device_name(self) -> str:
        return self._devices.own_name

    def start(self) -> None:
        with self._store.lock:
            if self._stamp.is_stale():
                attempted(self._note_restore)
            elif self._stamp.is_missing():
                attempted(self._last_restore.forget)
            attempted(self._stamp.renew)
            self.changed()
            if self.node.relay_id:
                self.entered.send()

    def _note_restore(self) -> None:
        self._last_restore.note(self._events.newest_id())
        if self.node.relay_id:
            self.node.suspect_restore()
            self.changed()  # So that the notice comes after the start of the recovery.
        with self._store.transaction():
            self.noticed.send(advice.RESTORED if self.node.relay_id else advice.RESTORED_ALONE)

    def may_be_repeat(self, entry: StoredEvent, written_at: float) -> bool:
        """Whether this device may have had the event before a restore, and forgotten its use."""
        if self._last_restore.found(entry.id):
            return True
        if entry.origin == HERE:
            return self._last_restore.came_after(written_at)
        return self.node.may_be_repeat(entry.origin, entry.uid)

    def close(self) -> None:
        self.node.close()
        attempted(self._stamp.renew)  # So that a backup made during this run differs too.

    def introduce(self) -> None:
        """In the transaction that enters a group. Its log is empty, and the subjects fill it."""
        self.began.send()
        self.entered.send()
        self._store.after_commit(self.changed)

    def mirror(
        self, uid: bytes, body: Body, encoded: bytes, after: EventRef | None, urgent: bool
    ) -> None:
        self.node.append(
            Event(uid, body.kind, encoded),
            permanent=body.permanent,
            after=(after.device or self._devices.own_fingerprint, after.uid) if after else None,
            urgent=urgent,
        )

    # What the node calls.

    def apply(self, author: str, events: Sequence[Event]) -> None:
        origin = HERE if author == self._devices.own_fingerprint else author
        for event in events:
            self._events.apply(origin, event.id, event.kind, event.body)

    def presence(self, device: str, state: bytes) -> None:
        self.presence_heard.send(device, state)

    def direct(self, device: str, kind: str, body: bytes) -> None:
        self.direct_received.send(device, kind, body)

    def notice(self, notice: Notice) -> None:
        log.info("relay: %s %s", notice.kind, notice.device)
        self.noticed.send(advice.notice_text(notice))

    def brokers_changed(self) -> None:
        self.brokers_moved.send()

    def acknowledged(self) -> None:
        self._store.announce(RELAY_STATE)

    def changed(self) -> None:
        devices, members = self._devices, self.node.members()
        devices.own_fingerprint = self.node.fingerprint
        devices.own_name = (self.node.name or devices.own_name).lower()
        devices.members = frozenset(member.fingerprint for member in members)
        devices.set_online(frozenset(member.fingerprint for member in members if member.online))
        devices.store_lost, devices.removed = self.node.lost, self.node.removed
        was_recovering, devices.recovering = devices.recovering, self.node.recovering
        if was_recovering and not devices.recovering:
            self.recovered.send()
        elif devices.recovering and not was_recovering:
            self._last_restore.note(self._events.newest_id())
        self._store.announce(RELAY_STATE)
        self.stirred.send()
        for member in members:
            devices.remember(member.fingerprint, member.name.lower())
        if devices.members != self._known_members:
            self.departed.send(devices.departed())
            if self._known_members is not None and devices.members - self._known_members:
                self.grew.send()
            self._known_members = devices.members
