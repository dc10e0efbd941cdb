"""Making, joining and leaving a group of devices, and reporting on it.

A broker is tried before anything is saved, so a failure leaves the old settings in place. Only a
join's check of the largest packet ends later.
"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hcom import text
from hcom.config import ConfigFile, Key, Settings, keys
from hcom.devices import advice
from hcom.devices.registry import RELAY_STATE, device_name
from hcom.devices.replication import Replication
from hcom.devices.report import Peer, RelayReport
from hcom.devices.uplink import BROKER_FILES, BROKER_FOLDER, NO_GROUP, Uplink
from hcom.errors import BadInput, HcomError, NotFound
from hcom.ipc.caller import Caller
from hcom.platform.files import write_atomic
from hcom.store import Store
from relay import Broker, Member, RelayError, Token, display_url
from relay.errors import BrokerError

CA_FILE = "relay-ca.pem"
# Shorter pieces of a fingerprint could be meant as names.
MIN_FINGERPRINT_PREFIX = 8


class Group:
    def __init__(
        self, home: Path, config: ConfigFile, store: Store, replication: Replication, uplink: Uplink
    ) -> None:
        self._home, self._config, self._store = home, config, store
        self._replication, self._uplink, self._node = replication, uplink, replication.node
        self._before_joining = Settings()

    def require(self) -> None:
        if not self._node.relay_id:
            raise HcomError(NO_GROUP)

    def refuse_if_member(self) -> None:
        """A join that has not completed is no membership, and a new try replaces it."""
        status = self._node.status()
        if self._node.relay_id and not (status.joining or status.removed or self._node.lost):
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
        name = device_name(device or self._replication.device_name)
        return lambda: self._node.adopt(relay_id, name) if relay_id else self._node.create(name)

    def ask_to_join(self, token: Token, broker: Broker, device: str | None) -> None:
        from relay import Probe

        with self._uplink.lock:
            self.refuse_if_member()
            probe = Probe(broker)
            try:
                probe.begin()
            except BrokerError:
                token.check(time.time())  # An old token's broker is often gone too.
                raise
            self._before_joining = self._config.load()
            name = device_name(device or self._replication.device_name)
            self._enter(broker, "", lambda: self._node.join(token, name))
        try:
            probe.finish()  # Its largest packet takes round trips, which the join now shares.
        except RelayError as error:
            # The inviter may have admitted this device by now, and used the token up.
            raise HcomError(
                f"{advice.explain(error)}\nThe join goes ahead and needs no new token, but mail "
                "may not pass until that is put right. Then check with `hcom doctor`."
            ) from error

    def _undo_joining(self) -> None:
        old = self._before_joining
        saved: list[Key[Any]] = [k for k in keys.MEMBERSHIP if old.source(k) != "default"]
        self._forget({key: old[key] for key in saved} | {keys.RELAY_ID: None})

    def wait_admitted(self, caller: Caller, seconds: float) -> bool:
        """False while there is no answer. A refusal undoes `ask_to_join`, and is raised."""

        def settled() -> bool:
            joining = self._node.status().joining
            return joining is None or joining.refusal is not None

        answered = self._store.wait(caller.waiter, [RELAY_STATE], settled, caller.deadline(seconds))
        joining = self._node.status().joining
        if joining and joining.refusal:
            self._undo_joining()
            raise HcomError(advice.explain(joining.refusal))
        return bool(answered)

    def wait_connected(self, caller: Caller, deadline: float) -> None:
        self._store.wait(
            caller.waiter, [RELAY_STATE], lambda: self._node.status().connected, deadline
        )

    def _enter(self, broker: Broker, listen: str, begin: Callable[[], object]) -> None:
        if self._node.relay_id:
            self._uplink.leave()
        with self._store.transaction():
            begin()
            self._replication.introduce()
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

    def unshared_events(self) -> int:
        """How many of this device's events no other member is known to hold."""
        status = self._node.status()
        return 0 if status.cloned else min((each.backlog for each in status.members), default=0)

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

    def invite(self, expires: float, uses: int) -> str:
        self._uplink.follow_config()
        self.require()
        return self._node.invite(self._uplink.broker_for_others(), expires=expires, uses=uses)

    def member(self, wanted: str) -> Member:
        """By name or by fingerprint."""
        self.require()
        if self._node.removed:
            raise HcomError(advice.REMOVED)
        members, word = self._node.members(), wanted.strip().lower()
        found = [member for member in members if member.name.lower() == word]
        if not found and len(word) >= MIN_FINGERPRINT_PREFIX:
            found = [member for member in members if member.fingerprint.lower().startswith(word)]
        if len(found) == 1:
            return found[0]
        if word in (self._replication.device_name, self._node.fingerprint.lower()):
            raise HcomError("that is this device. To take it out, run `hcom relay leave`.")
        near = text.suggestion(word, (member.name for member in members))
        raise NotFound(f"no one device is called {wanted!r}.{near} See `hcom relay status`.")

    def remove(
        self, wanted: str, keep: Sequence[str], drop: Sequence[str]
    ) -> tuple[Member, list[Member], list[Member]]:
        """Ban a device. Returns it, then the kept and the dropped of those admitted through it."""
        with self._store.lock:
            gone = self.member(wanted)
            chain = self._node.admitted_through(gone.fingerprint)
            kept, dropped = set(map(self.member, keep)), set(map(self.member, drop))
            if both := kept & dropped:
                raise BadInput(f"{_names(both)} cannot be both kept and dropped.")
            if strays := (kept | dropped) - set(chain):
                raise BadInput(
                    f"--keep and --drop are for devices admitted through {gone.name}, and not for "
                    f"{_names(strays)}. Nothing was removed."
                )
            if undecided := set(chain) - kept - dropped:
                flags = [f"--{'keep' if each in kept else 'drop'} {each.name}" for each in chain]
                raise HcomError(
                    f"nothing was removed: first decide on {_names(undecided)}, admitted through "
                    f"{gone.name}. Give --keep for each that you know, and --drop for the rest:\n"
                    f"  hcom relay remove {gone.name} {' '.join(flags)}"
                )
            self._node.remove(gone.fingerprint, [each.fingerprint for each in dropped])
        return gone, [m for m in chain if m in kept], [m for m in chain if m in dropped]

    def round_trips(self, caller: Caller, seconds: float) -> dict[str, float]:
        """Ask every member for a sign of life. Returns how long those took that gave one."""
        answers: dict[str, float] = {}
        asked, deadline = time.time(), time.monotonic() + seconds
        before = {member.name: member.last_seen for member in self._node.members()}
        self._node.call_roll()
        caller.waiter.arm()
        while len(answers) < len(members := self._node.members()) and time.monotonic() < deadline:
            caller.waiter.sleep(0.02)  # Polls, as a new `last_seen` is not announced.
            for member in members:
                if member.last_seen and member.last_seen != before.get(member.name):
                    answers.setdefault(member.name, max(0, member.last_seen - asked))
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
                advice.version_gap(member),
                parked_bytes=member.parked_bytes,
                unparked=advice.unparked(member),
                awaited=advice.awaited(member),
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
            self._replication.device_name,
            self._node.fingerprint,
            advice.join_progress(status.joining),
            sorted(peers, key=lambda peer: peer.name),
            status.trusted,
            status.knocking,
            self._node.lost,
            rate_limit=status.rate_limit,
            unfit=advice.explain(status.unfit) if status.unfit else "",
        )


def _names(members: set[Member]) -> str:
    return ", ".join(sorted(member.name for member in members))
