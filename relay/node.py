"""The relay as an application uses it: the protocol joined to links, a clock and a database.

The application's lock guards all of its state. What starts or stops a link needs that lock free.
"""

import sqlite3
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from relay.address import Broker
from relay.bulk import Bulk
from relay.connections import Connections
from relay.interface import DeviceKey, Event, GroupBroker, Host, Member, Pruned, RelayStatus
from relay.keyring import Keyring
from relay.protocol import Identity, Replica, Token
from relay.protocol.identity import application_purpose, parse_fingerprint, printable
from relay.protocol.links import ONLY
from relay.runtime import Runtime

PRUNE_TIME = 0.003  # Seconds after which a batch of pruning starts on no further page.
PRUNE_EVENTS = 256  # Or this many own events, each of which the application may act on.


class Node:
    def __init__(self, db: sqlite3.Connection, keys_path: Path, app: Host) -> None:
        self._app, self._keys_path = app, keys_path
        self._runtime = Runtime(db, keys_path, app)
        self.bulk = Bulk(self._runtime, app.lock)
        self._connections = Connections(self._runtime, app, self.bulk)
        self.keyring = Keyring(app.lock, lambda: self._replica)

    @property
    def _replica(self) -> Replica:
        return self._runtime.replica

    @property
    def fingerprint(self) -> str:
        return printable(self._replica.me.device)

    @property
    def relay_id(self) -> str | None:
        """Set from the start of a join, whether or not it has completed."""
        return self._replica.group.relay_id if self._replica.group else None

    @property
    def name(self) -> str:
        """Empty in no group. It can differ from the name asked for, if that was taken."""
        return self._replica.group.name if self._replica.group else ""

    @property
    def removed(self) -> bool:
        return bool(self._replica.sync and self._replica.sync.state.roster.excluded)

    @property
    def lost(self) -> bool:
        """From `reclaim` until a member has answered."""
        return bool(self._replica.group and self._replica.group.lost)

    @property
    def recovering(self) -> bool:
        """Whether events that this device wrote before a restore may be on their way back."""
        return bool(self._replica.sync and self._replica.sync.recovery.active)

    def may_be_repeat(self, author: str, event_id: bytes) -> bool:
        """Whether this device may have had that event of a member's before it was restored."""
        sync = self._replica.sync
        return bool(sync and sync.recovery.repeats.covers(parse_fingerprint(author), event_id))

    def elapsed(self) -> float:
        """Seconds by a stopwatch that is kept in the database, and that no wrong clock moves."""
        return self._replica.stopwatch.read()

    def create(self, name: str) -> str:
        with self._runtime.entering():
            return self._replica.create(name)

    def adopt(self, relay_id: str, name: str) -> None:
        """Be alone in the group with this id, until `trust`."""
        with self._runtime.entering():
            self._replica.adopt(relay_id, name)

    def reclaim(self, relay_id: str, name: str) -> None:
        """Go back to a group with the keys of a member and an empty database."""
        with self._runtime.entering():
            self._replica.reclaim(relay_id, name)

    def suspect_restore(self) -> None:
        """Void the open tokens, and be `recovering` until members have had time to answer."""
        with self._runtime.change():
            if sync := self._replica.sync:
                sync.doubt()

    def join(self, token: Token, name: str) -> None:
        """Ask to be admitted, once connected and for as long as the token lasts. See `status`."""
        with self._runtime.entering():
            self._replica.join(token, name)

    def invite(self, broker: Broker | None = None, *, expires: float = 3600, uses: int = 1) -> str:
        """A token with the group's running brokers. `broker` goes first, login and all."""
        with self._runtime.change():
            return self._replica.invite(broker, expires, uses)

    def revoke_invites(self) -> int:
        """Void the tokens that this device made. Returns how many were open."""
        with self._runtime.change():
            return self._replica.require().membership.admission.void_invites("revoked")

    def trust(self, fingerprint: str) -> None:
        """Pair with a device, once it has trusted this one too."""
        device = parse_fingerprint(fingerprint)
        with self._runtime.change():
            self._replica.require().membership.trust(device)

    def admitted_through(self, fingerprint: str) -> list[Member]:
        """The members that a device admitted, at first hand or any other."""
        with self._app.lock:
            roster = self._replica.require().state.roster
            members = {member.fingerprint: member for member in self._replica.members()}
            chain = map(printable, roster.admitted_through(parse_fingerprint(fingerprint)))
            return [members[each] for each in chain if each in members]

    def remove(self, fingerprint: str, others: Sequence[str] = ()) -> None:
        """Ban devices. Those `admitted_through` them stay, unless they are among the `others`."""
        device, *more = map(parse_fingerprint, (fingerprint, *others))
        with self._runtime.change():
            self._replica.require().membership.remove(device, more)

    def rename(self, name: str) -> None:
        with self._runtime.change():
            self._replica.require().membership.rename(name)

    def leave(self) -> None:
        """Tell the group if the link is up, forget it, and make new keys. Needs the lock free."""
        with self._connections.changing:
            self._connections.stop(leaving=True)
            with self._app.lock:
                with self._app.transaction():
                    self._runtime.journal.wipe()
                try:
                    self._replica.me = Identity.create(self._keys_path)
                finally:
                    self._runtime.reload()

    def brokers(self) -> list[GroupBroker]:
        """The group's brokers, and those of a token until its maker has been heard."""
        with self._app.lock:
            return self._replica.brokers()

    def add_broker(self, broker: Broker) -> None:
        """List an outside broker for the whole group, in place of any with one of its URLs.

        Only its URLs, login and CA are shared.
        """
        with self._runtime.change():
            self._replica.change_brokers(lambda directory: directory.add(broker))

    def remove_broker(self, url: str) -> None:
        with self._runtime.change():
            self._replica.change_brokers(lambda directory: directory.remove(url))

    def was_removed(self, key: str) -> bool:
        """Whether a member has taken the outside broker with this key off the list."""
        with self._app.lock:
            return bool(self._replica.sync and self._replica.sync.directory.was_removed(key))

    def announce_hosting(self, urls: Sequence[str], *, running: bool) -> None:
        """Say where this device's own broker is, or would be. No URLs withdraw that.

        Each URL has the pin. Saying the same again changes nothing.
        """
        with self._runtime.change():
            self._replica.change_brokers(lambda directory: directory.announce(urls, running))

    def follow_token(self, token: Token) -> None:
        """Add the brokers in a token of this group to `brokers`, on this device alone."""
        with self._runtime.change():
            self._replica.follow(token)

    def connect(self, broker: Broker) -> None:
        """Use this one broker alone, starting afresh. Needs the lock free."""
        with self._connections.changing:
            self._connections.stop()
            self.dial({ONLY: broker})

    def dial(self, brokers: Mapping[str, Broker]) -> None:
        """Be connected to just these, each under its `GroupBroker.key` or a name of your own.

        A link whose key and settings are the same as before is not disturbed. This waits for no
        broker, but needs the lock free.
        """
        self._connections.dial(brokers)

    def retry(self) -> None:
        """Dial each broker that is not connected now, without waiting for its turn."""
        with self._app.lock:
            for driver in self._runtime.drivers.values():
                if not driver.up:
                    driver.transport.retry()

    def park(self, timeout: float) -> bool:
        """Park what is unacknowledged. False if time ran out first. Needs the lock free.

        True means that no more can be parked: `status` says whether anything is left, and why.
        """
        return self._connections.park(timeout)

    def disconnect(self) -> None:
        """Park for a few seconds at most, say goodbye and stop the links. Needs the lock free."""
        self._connections.stop()

    def close(self) -> None:
        self.disconnect()
        self._runtime.stop()

    def append(
        self,
        event: Event,
        *,
        permanent: bool = False,
        after: tuple[str, bytes] | None = None,
        urgent: bool = True,
    ) -> None:
        """Add an event to this device's log, inside the caller's transaction.

        A `permanent` event is never pruned and reaches later members too. `after` names an event,
        by author and id, that receivers apply first if they can get it. An event that is not
        `urgent` waits a moment to share a frame.
        """
        _check_types(event.kind, event.body, event.id)
        if sync := self._replica.sync:
            self._app.after_rollback(sync.state.logs.reload)
            self._app.after_commit(self._runtime.flush)
            parent = (parse_fingerprint(after[0]), after[1]) if after else None
            sync.feed.append(event, permanent, parent, urgent)

    def set_presence(self, state: bytes, *, urgent: bool) -> None:
        """Replace what others are told of this device, inside the caller's transaction or not."""
        self._runtime.set_presence(state, urgent=urgent)

    def send_direct(self, fingerprint: str, kind: str, body: bytes) -> bool:
        """Send up to 2 MiB to one member, outside the logs. It is never stored, and may be lost.

        False if the member is not online, or too much is queued. Inside a transaction, it goes
        after the commit.
        """
        _check_types(kind, body)
        device = parse_fingerprint(fingerprint)
        with self._runtime.change(durable=False):
            sync = self._replica.sync
            return bool(sync and sync.direct.send(device, kind, body))

    def prune(self, age: float) -> Pruned:
        """Drop one brief batch of what is not permanent and has been held for `age` seconds."""
        own: list[bytes] = []
        with self._runtime.change(durable=False):
            self._replica.stopwatch.save()
            sync, until = self._replica.sync, time.monotonic() + PRUNE_TIME
            while sync and (page := sync.prune(age)) is not None:
                own += page
                if time.monotonic() > until or len(own) >= PRUNE_EVENTS:
                    return Pruned(own, more=True)
        return Pruned(own, more=False)

    def call_roll(self) -> None:
        """Ask every member to answer, which moves its `last_seen`."""
        with self._runtime.change(durable=False):
            if (sync := self._replica.sync) and sync.state.up:
                sync.liveness.hello()

    def doubt_members(self) -> None:
        """Have each that seems online answer or go offline, as when this machine has moved."""
        with self._runtime.change(durable=False):
            if (sync := self._replica.sync) and sync.state.up:
                for peer in sync.state.online():
                    sync.liveness.ask(peer)

    def note_outdated(self, fingerprint: str) -> None:
        """A member is among `EmbeddedBroker.outdated`. Any authentic frame overrules that."""
        with self._runtime.change():
            sync = self._replica.sync
            if sync and (peer := sync.state.peers.get(parse_fingerprint(fingerprint))):
                sync.versions.greeted(peer, 1)

    def acknowledged(self, event_id: bytes) -> set[str]:
        """The members known to hold this event of ours."""
        with self._app.lock:
            return self._replica.acknowledged(event_id)

    def crowded_out(self, event_id: bytes) -> set[str]:
        """The members for which this event of ours is not parked, as their mailbox is full."""
        with self._app.lock:
            return self._replica.crowded_out(event_id)

    def members(self) -> list[Member]:
        """The other devices in the group."""
        with self._app.lock:
            return self._replica.members()

    def device_keys(self) -> list[DeviceKey]:
        """Of every device that was ever admitted, this one included."""
        with self._app.lock:
            return self._replica.device_keys()

    def sign(self, purpose: str, data: bytes) -> bytes:
        """Sign with this device's key, for `verify_statement`. It serves no other purpose."""
        return self._replica.me.sign(application_purpose(purpose), data)

    def status(self) -> RelayStatus:
        return self._connections.status()


def _check_types(kind: object, body: object, event_id: object = b"") -> None:
    """Anything else would be encoded all the same, and then dropped by its recipients."""
    for name, value, wanted in ("kind", kind, str), ("body", body, bytes), ("id", event_id, bytes):
        if not isinstance(value, wanted):
            raise TypeError(f"the {name} must be {wanted.__name__}, not {type(value).__name__}")
