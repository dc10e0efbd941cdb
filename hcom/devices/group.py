"""Making, joining and leaving a group of devices, and reporting on it.

A broker is tried before anything is saved, so a failure leaves the old settings in place.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from hcom import text
from hcom.chat.mail import DELIVERIES
from hcom.config import ConfigFile, Key, keys
from hcom.devices import advice
from hcom.devices.registry import device_name
from hcom.devices.replication import RELAY_STATE, Replication
from hcom.devices.uplink import BROKER_FILES, BROKER_FOLDER, NO_GROUP, Uplink
from hcom.errors import HcomError
from hcom.ipc.caller import Caller
from hcom.platform.files import write_atomic
from hcom.store import Store
from relay import Broker, Member, Token, display_url

CA_FILE = "relay-ca.pem"
LEAVE_PATIENCE_S = 3.0
# Shorter pieces of a fingerprint could be meant as names.
MIN_FINGERPRINT_PREFIX = 8


class Peer(msgspec.Struct, frozen=True):
    name: str
    fingerprint: str
    online: bool
    last_seen: str | None
    last_seen_seconds_ago: int | None
    # This device's events that it has not acknowledged.
    backlog: int
    # Removed devices that it may still be encrypting for.
    unheard_removals: tuple[str, ...]


class RelayReport(msgspec.Struct, frozen=True):
    """`hcom relay status --json`."""

    enabled: bool
    connected: bool
    # Why it is not connected.
    reason: str
    broker: str | None
    hosts_broker: bool
    relay_id: str | None
    device: str
    fingerprint: str
    joining: advice.JoinProgress | None
    devices: list[Peer]
    # Devices that this one trusts and that have yet to trust it, and the reverse.
    trusted: tuple[str, ...]
    knocking: tuple[str, ...]


class Group:
    def __init__(
        self, home: Path, config: ConfigFile, store: Store, mesh: Replication, uplink: Uplink
    ) -> None:
        self._home, self._config, self._store = home, config, store
        self._mesh, self._uplink, self._node = mesh, uplink, mesh.node

    def require(self) -> None:
        if not self._node.relay_id:
            raise HcomError(NO_GROUP)

    def refuse_if_member(self) -> None:
        """A join that has not completed is no membership, and a new try replaces it."""
        status = self._node.status()
        if self._node.relay_id and not (status.joining or status.removed):
            raise HcomError(
                "this device is already in a group. Run `hcom relay invite` to add another device "
                "to it, or `hcom relay leave` first."
            )

    def create(self, broker: Broker, device: str | None, relay_id: str) -> None:
        """Found a group on a broker that is already running."""
        from relay import probe

        with self._uplink.lock:
            self.refuse_if_member()
            probe(broker)
            self._enter(broker, "", self._founding(device, relay_id))

    def create_embedded(self, listen: str | None, device: str | None, relay_id: str) -> None:
        from relay import default_listen

        with self._uplink.lock:
            self.refuse_if_member()
            listen = keys.RELAY_LISTEN.parse(listen or default_listen())
            embedded = self._uplink.new_embedded(listen)
            embedded.start()
            self._uplink.host(embedded)
            try:
                self._enter(embedded.broker, listen, self._founding(device, relay_id))
            finally:
                self._uplink.apply()  # Stops the broker again if that failed.

    def _founding(self, device: str | None, relay_id: str) -> Callable[[], object]:
        name = device_name(device or self._mesh.device_name)
        return lambda: self._node.adopt(relay_id, name) if relay_id else self._node.create(name)

    @contextlib.contextmanager
    def joining(self, token: Token, broker: Broker, device: str | None) -> Iterator[None]:
        """Ask to be admitted. If a refusal has come when the block ends, undo it all."""
        from relay import probe

        with self._uplink.lock:
            self.refuse_if_member()
            probe(broker)
            old = self._config.load()
            name = device_name(device or self._mesh.device_name)
            self._enter(broker, "", lambda: self._node.join(token, name))
        yield
        joining = self._node.status().joining
        if joining and joining.refusal:
            saved: list[Key[Any]] = [k for k in keys.MEMBERSHIP if old.source(k) != "default"]
            self._forget({key: old[key] for key in saved} | {keys.RELAY_ID: None})
            raise HcomError(advice.explain(joining.refusal))

    def wait_admitted(self, caller: Caller, seconds: float) -> bool:
        """Whether the join has ended, one way or the other."""

        def settled() -> bool:
            joining = self._node.status().joining
            return joining is None or joining.refusal is not None

        return bool(
            self._store.wait(caller.waiter, [RELAY_STATE], settled, caller.deadline(seconds))
        )

    def wait_connected(self, caller: Caller, deadline: float) -> None:
        self._store.wait(
            caller.waiter, [RELAY_STATE], lambda: self._node.status().connected, deadline
        )

    def _enter(self, broker: Broker, listen: str, begin: Callable[[], object]) -> None:
        if self._node.relay_id:
            self._uplink.leave()
        with self._store.transaction():
            begin()
            self._mesh.introduce()
        try:
            if broker.ca:
                write_atomic(self._home / CA_FILE, broker.ca.encode())
            self._config.update(
                {
                    keys.RELAY: broker.urls,
                    keys.RELAY_ID: self._node.relay_id,
                    keys.RELAY_USERNAME: broker.username or None,
                    keys.RELAY_TOKEN: broker.password or None,
                    keys.RELAY_CA: str(self._home / CA_FILE) if broker.ca else None,
                    keys.RELAY_LISTEN: listen or None,
                    keys.RELAY_ENABLED: True,
                }
            )
        except BaseException:
            self._uplink.leave()
            raise
        self._uplink.apply()

    def leave(self) -> None:
        self.require()
        self._forget({})

    def refuse_if_owing(self, caller: Caller) -> None:
        """Leaving drops this device's logs, and the broker may not hold all that is unsent."""
        self.require()

        def owed() -> str:
            (queued,) = self._store.one(
                "SELECT count(DISTINCT event) FROM deliveries INDEXED BY deliveries_unread"
                " JOIN events ON id = event WHERE state < 2 AND state = 0 AND origin = ''"
            )
            if queued:
                return text.plural(queued, "queued message")
            status = self._node.status()
            unshared = min((member.backlog for member in status.members), default=0)
            return text.plural(unshared, "event") if unshared and not status.cloned else ""

        if owed() and self._node.status().connected:
            self._node.call_roll()
            deadline = caller.deadline(LEAVE_PATIENCE_S)
            self._store.wait(caller.waiter, [RELAY_STATE, DELIVERIES], lambda: not owed(), deadline)
        if what := owed():
            raise HcomError(
                f"other devices have yet to receive {what} from this one. Leave once they have "
                "(see `hcom relay status`), or risk losing that with `hcom relay leave --force`."
            )

    def _forget(self, keep: dict[Key[Any], object]) -> None:
        with self._uplink.lock:
            # First, or a crash would leave a relay_id to be adopted as a group of one.
            self._config.update(dict.fromkeys(keys.MEMBERSHIP) | keep)
            self._uplink.leave()
            self._uplink.apply()
            # The next group gets a password that no member of this one knows.
            for name in BROKER_FILES:
                (self._home / BROKER_FOLDER / name).unlink(missing_ok=True)

    def enable(self, on: bool) -> None:
        settings = self._config.load()
        urls, relay_id = settings[keys.RELAY], settings[keys.RELAY_ID]
        if on and not (urls and relay_id):
            self.require()
        self._config.update({keys.RELAY_ENABLED: on})
        self._uplink.apply()

    def invite(self, expires: float, once: bool) -> str:
        self.require()
        return self._node.invite(self._uplink.broker_for_others(), expires=expires, once=once)

    def member(self, wanted: str) -> Member:
        """By name or by fingerprint."""
        self.require()
        members, word = self._node.members(), wanted.strip().lower()
        found = [member for member in members if member.name.lower() == word]
        if not found and len(word) >= MIN_FINGERPRINT_PREFIX:
            found = [member for member in members if member.fingerprint.lower().startswith(word)]
        if len(found) == 1:
            return found[0]
        if word in (self._mesh.device_name, self._node.fingerprint.lower()):
            raise HcomError("that is this device. To take it out, run `hcom relay leave`.")
        near = text.suggestion(word, (member.name for member in members))
        raise HcomError(f"no one device is called {wanted!r}.{near} See `hcom relay status`.")

    def remove(self, wanted: str) -> tuple[Member, list[Member]]:
        """Ban a device. Returns it, and the members that it had admitted, which stay."""
        with self._store.lock:
            gone = self.member(wanted)
            admitted = [m for m in self._node.members() if m.admitted_by == gone.fingerprint]
            self._node.remove(gone.fingerprint)
        return gone, admitted

    def round_trips(self, caller: Caller, seconds: float) -> dict[str, float]:
        """Ask every member for a sign of life. Returns how long those took that gave one."""
        answers: dict[str, float] = {}
        asked, deadline = time.time(), time.monotonic() + seconds
        self._node.call_roll()
        caller.waiter.arm()
        while len(answers) < len(members := self._node.members()) and time.monotonic() < deadline:
            caller.waiter.sleep(0.02)  # An answer that changes nothing wakes nobody.
            for member in members:
                if member.last_seen and member.last_seen >= asked:
                    answers.setdefault(member.name, member.last_seen - asked)
        return answers

    def report(self) -> RelayReport:
        settings, status = self._config.load(), self._node.status()
        problem, now = self._uplink.problem(), time.time()
        peers = [
            Peer(
                member.name,
                member.fingerprint,
                member.online,
                None if member.last_seen is None else text.timestamp(member.last_seen),
                None if member.last_seen is None else max(0, int(now - member.last_seen)),
                member.backlog,
                member.unheard_removals,
            )
            for member in status.members
        ]
        return RelayReport(
            settings[keys.RELAY_ENABLED],
            not problem,
            problem,
            ", ".join(map(display_url, settings[keys.RELAY])) or None,
            self._uplink.embedded is not None,
            self._node.relay_id,
            self._mesh.device_name,
            self._node.fingerprint,
            advice.join_progress(status.joining),
            sorted(peers, key=lambda peer: peer.name),
            status.trusted,
            status.knocking,
        )
