"""Where the relay meets the store: events and presence go out, and others' come in.

This is the `Host` that `relay.Node` is given. The node shares the store's connection, lock and
transactions, so an event is in the relay's log exactly when it is in the history.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from hcom.agents.registry import Agents
from hcom.chat.mail import Mail
from hcom.devices import advice
from hcom.devices.registry import HERE, Devices
from hcom.events.log import EventLog
from hcom.events.records import Body, EventRef, Listing
from hcom.store import Store
from relay import Event, Node, Notice

KEYS_FILE = "device.keys"
# Announced when the link, the members, or what they have acknowledged may have changed.
RELAY_STATE = "mesh"

_PRESENCE = msgspec.json.Decoder(list[Listing])

log = logging.getLogger(__name__)


class Replication:
    def __init__(
        self,
        home: Path,
        store: Store,
        events: EventLog,
        devices: Devices,
        agents: Agents,
        mail: Mail,
    ) -> None:
        self._store, self._events, self._devices = store, events, devices
        self._agents, self._mail = agents, mail
        self.transaction, self.after_commit = store.transaction, store.after_commit
        self.after_rollback = store.after_rollback
        self._presence_due: bool | None = None  # Whether urgently, if the transaction owes one.
        self._known_members: frozenset[str] | None = None
        self.node = Node(store.db, home / KEYS_FILE, self)
        events.mirror = self._mirror
        agents.on_change.append(self._presence_changed)

    @property
    def device_name(self) -> str:
        return self._devices.own_name

    def start(self) -> None:
        with self._store.lock:
            self.changed()
            if self.node.relay_id:
                self._send_presence()

    def introduce(self) -> None:
        """In the transaction that enters a group: bring along who is here, and the board."""
        self._send_presence()
        for uid, kind, encoded in self._events.own_permanent():
            self.node.append(Event(uid, kind, encoded), permanent=True)
        self._store.after_commit(self.changed)

    def acknowledged(self, uid: bytes) -> set[str]:
        """The members known to hold one of this device's events."""
        return self.node.acknowledged(uid)

    def expire(self, days: int) -> None:
        """Prune the relay's log, and give up on the mail that goes with it."""
        before = time.time() - days * 86400
        with self._store.transaction():
            self.node.prune(before)
            why = f"its device was away for over {days} days"
            self._mail.give_up(why, "state = 0 AND origin = '' AND ts < ?", before)

    def _mirror(
        self, uid: bytes, body: Body, encoded: bytes, after: EventRef | None, urgent: bool
    ) -> None:
        self.node.append(
            Event(uid, body.kind, encoded),
            permanent=body.permanent,
            after=(after.device or self._devices.own_fingerprint, after.uid) if after else None,
            urgent=urgent,
        )

    def _presence_changed(self, urgent: bool) -> None:
        if not self.node.relay_id:
            return
        if self._presence_due is None:
            self._store.before_commit(self._send_presence)
            self._store.after_rollback(lambda: setattr(self, "_presence_due", None))
        self._presence_due = urgent or bool(self._presence_due)

    def _send_presence(self) -> None:
        urgent, self._presence_due = self._presence_due is not False, None
        self.node.set_presence(msgspec.json.encode(self._agents.presence()), urgent=urgent)

    # What the node calls.

    def locked(self) -> AbstractContextManager[object]:
        return self._store.lock

    def apply(self, author: str, events: Sequence[Event]) -> None:
        origin = HERE if author == self._devices.own_fingerprint else author
        for event in events:
            self._events.apply(origin, event.id, event.kind, event.body)

    def presence(self, device: str, state: bytes) -> None:
        try:
            listings = _PRESENCE.decode(state)
        except (ValueError, RecursionError):
            log.warning("ignored a malformed list of agents from %s", device)
        else:
            self._agents.set_presence(device, listings)

    def notice(self, notice: Notice) -> None:
        log.info("relay: %s %s", notice.kind, notice.device)
        self._mail.notify(self._agents.human(), advice.notice_text(notice))

    def changed(self) -> None:
        devices, members = self._devices, self.node.members()
        devices.own_fingerprint = self.node.fingerprint
        devices.own_name = (self.node.name or devices.own_name).lower()
        devices.members = frozenset(member.fingerprint for member in members)
        devices.set_online(frozenset(member.fingerprint for member in members if member.online))
        self._store.announce(RELAY_STATE)
        for member in members:
            devices.remember(member.fingerprint, member.name.lower())
        if devices.members != self._known_members:
            self._forget_the_departed()
            self._known_members = devices.members

    def _forget_the_departed(self) -> None:
        sql = "SELECT DISTINCT device FROM agents WHERE (live OR unread) AND device != ''"
        for (device,) in self._store.all(sql):
            if device not in self._devices.members and self._devices.has_met(device):
                with self._store.transaction():
                    self._agents.set_presence(device, [])
                    self._mail.give_up("its device is no longer in the group", "device = ?", device)
