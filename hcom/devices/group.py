"""Making, joining and leaving a group of devices, and reporting on it.

A failure leaves the old settings in place. A broker is tried before anything is saved, except
that a device with no broker first tries simply to join, which takes half the round trips.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from hcom import text
from hcom.config import ConfigFile, Key, Settings, keys
from hcom.devices import advice, invites
from hcom.devices.brokers import GroupBrokers
from hcom.devices.hosting import LOOPBACK, free_port
from hcom.devices.hosting_policy import HostMode
from hcom.devices.registry import RELAY_STATE, device_name
from hcom.devices.replication import Replication
from hcom.devices.report import HeldUpFiles, RelayReport
from hcom.devices.reporting import relay_report
from hcom.devices.uplink import NO_GROUP, Uplink
from hcom.errors import BadInput, HcomError, NotFound
from hcom.ipc.caller import Caller
from hcom.store import Store
from relay import Broker, GroupBroker, Member, RelayError, Token
from relay.errors import BrokerError, Unreachable

if TYPE_CHECKING:
    from relay import Probe

# Shorter pieces of a fingerprint could be meant as names.
MIN_FINGERPRINT_PREFIX = 8
# Seconds in which a join may succeed before its broker is probed.
DIRECT_JOIN_S = 1.0
HOST_AWAY = (
    "Nothing was saved. Join again once the device that hosts the broker is awake; if it has "
    "changed network, get a new token from `hcom relay invite`."
)


class Group:
    def __init__(
        self, config: ConfigFile, store: Store, replication: Replication, uplink: Uplink
    ) -> None:
        self._config, self._store = config, store
        self._replication, self._uplink, self._node = replication, uplink, replication.node
        self._before_joining = Settings()
        self.brokers = GroupBrokers(config, self._node, uplink)
        # By the fingerprint of the member that they are for.
        self.unparked_files: Callable[[], dict[str, HeldUpFiles]] = dict
        self.awaited_files: Callable[[], dict[str, HeldUpFiles]] = dict

    def require(self) -> None:
        if not self._node.relay_id:
            raise HcomError(NO_GROUP)

    @property
    def is_member(self) -> bool:
        """A join that has not completed is no membership, and a new try replaces it."""
        status = self._node.status()
        return bool(self._node.relay_id) and not (
            status.joining or status.removed or self._node.lost
        )

    def refuse_if_member(self) -> None:
        if self.is_member:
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
            found = self._founding(device, relay_id)

            def begin() -> None:
                found()
                self._node.add_broker(broker)

            self._enter(broker, GroupBroker(broker), begin)

    def create_embedded(self, listen: str | None, device: str | None, relay_id: str) -> None:
        from relay import default_listen

        with self._uplink.lock:
            self.refuse_if_member()
            listen = keys.RELAY_LISTEN.parse(listen or default_listen())
            self._enter_hosting(listen, self._founding(device, relay_id))

    def _founding(self, device: str | None, relay_id: str) -> Callable[[], object]:
        name = device_name(device or self._replication.device_name)
        return lambda: self._node.adopt(relay_id, name) if relay_id else self._node.create(name)

    def ask_to_join(self, caller: Caller, token: Token, broker: Broker, device: str | None) -> None:
        """`broker` is the user's way to the token's first. A member takes only the brokers."""
        name = device_name(device or self._replication.device_name)
        with self._uplink.lock:
            if self._node.relay_id != token.relay_id:
                self.refuse_if_member()
            is_unset = not (self._node.relay_id or self._config.load()[keys.RELAY])
            if is_unset and broker.shared == token.broker:
                probe = self._join_then_probe(caller, token, broker, name)
            else:
                probe = self._probe_then_join(token, broker, name)
        if not probe:
            return
        try:
            probe.finish()  # Testing the largest packet is slow, so it runs beside the join.
        except RelayError as error:
            # The inviter may have admitted this device by now, and used the token up.
            raise HcomError(
                f"{advice.explain(error)}\nThe join goes ahead and needs no new token, but mail "
                "may not pass until that is put right. Then check with `hcom doctor`."
            ) from error

    def _join_then_probe(
        self, caller: Caller, token: Token, broker: Broker, name: str
    ) -> "Probe | None":
        """The inviter has checked this broker, so only a silence calls for a probe."""
        self._begin_joining(token, token.brokers[0], broker, name)
        if self._is_answered_soon(caller):
            return None
        try:
            home, broker, probe = invites.first_usable(token, broker)
        except BrokerError as error:
            if self._is_answered():
                return None
            self._undo_joining()
            _refuse_token(token, error)
        self._uplink.saved.save(_login(home, broker), home, {})
        self._uplink.apply()
        return probe

    def _probe_then_join(self, token: Token, broker: Broker, name: str) -> "Probe":
        try:
            home, broker, probe = invites.first_usable(token, broker)
        except BrokerError as error:
            _refuse_token(token, error)
        if self.is_member:
            self.brokers.follow_token(token, home, _login(home, broker))
        else:
            self._begin_joining(token, home, broker, name)
        return probe

    def _begin_joining(self, token: Token, home: GroupBroker, broker: Broker, name: str) -> None:
        self._before_joining = self._config.load()
        self._enter(_login(home, broker), home, lambda: self._node.join(token, name))

    def _is_answered(self) -> bool:
        joining = self._uplink.joining()
        return joining is None or joining.refusal is not None

    def _is_answered_soon(self, caller: Caller) -> bool:
        def settled() -> bool:
            troubles = [each.trouble for each in self._node.status().brokers]
            return self._is_answered() or all(isinstance(e, BrokerError) for e in troubles)

        self._store.wait(caller.waiter, [RELAY_STATE], settled, time.monotonic() + DIRECT_JOIN_S)
        return self._is_answered()

    def host_for_inviter(self, token: Token, device: str | None) -> str:
        """Join by a broker on loopback, to which the inviter comes by SSH. Returns its URL."""
        with self._uplink.lock:
            if self.is_member and self._node.relay_id == token.relay_id:
                self.brokers.set_host_mode(HostMode.ON)
            elif self.is_member:
                raise HcomError("it is in another group. Run `hcom relay leave` there first.")
            else:
                self._before_joining = self._config.load()
                name = device_name(device or self._replication.device_name)
                listen = f"{LOOPBACK}:{free_port([], local=True)}"
                self._enter_hosting(listen, lambda: self._node.join(token, name))
            hosting = self._uplink.hosting
            if hosting.trouble or not hosting.embedded:
                raise hosting.trouble or HcomError(self._uplink.problem())
            return replace(hosting.embedded.local.addresses()[0], host=LOOPBACK).url

    def _undo_joining(self) -> None:
        old = self._before_joining
        if old[keys.RELAY_ID]:  # It was in a group, or joining one, and now is not.
            self._uplink.tell_human(self._uplink.end_control())
        saved: list[Key[Any]] = [k for k in keys.MEMBERSHIP if old.source(k) != "default"]
        self._forget({key: old[key] for key in saved} | {keys.RELAY_ID: None})

    def wait_admitted(self, caller: Caller, seconds: float) -> bool:
        """False while there is no answer. A refusal undoes `ask_to_join`, and is raised."""
        deadline = caller.deadline(seconds)
        answered = self._store.wait(caller.waiter, [RELAY_STATE], self._is_answered, deadline)
        joining = self._uplink.joining()
        if joining and joining.refusal:
            self._undo_joining()
            raise HcomError(advice.explain(joining.refusal))
        self._uplink.apply()  # So that the group knows at once where this device would host.
        return bool(answered)

    def wait_connected(self, caller: Caller, deadline: float) -> None:
        self._store.wait(
            caller.waiter, [RELAY_STATE], lambda: self._node.status().connected, deadline
        )

    def _enter_hosting(self, listen: str, begin: Callable[[], object]) -> None:
        try:
            broker = self._uplink.hosting.start_afresh(listen)
            self._enter(broker, None, begin, listen)
        finally:
            self._uplink.apply()  # Stops the broker again if that failed.

    def _enter(
        self,
        broker: Broker,
        home: GroupBroker | None,
        begin: Callable[[], object],
        listen: str = "",
    ) -> None:
        """With no `home`, the broker is this device's own."""
        if former := self._node.relay_id:
            self._uplink.leave()
        self._uplink.saved.forget()
        with self._store.transaction():
            begin()
            self._replication.introduce()
        try:
            if former and former != self._node.relay_id:
                self._uplink.tell_human(self._uplink.end_control())
            if home:
                self._uplink.hosting.stop()
            membership: dict[Key[Any], object] = {
                keys.RELAY_ID: self._node.relay_id,
                keys.RELAY_LISTEN: listen or None,
                keys.RELAY_ENABLED: True,
            }
            if listen:
                membership[keys.RELAY_HOST] = None
            home = home or GroupBroker(broker, self._node.fingerprint)
            self._uplink.saved.save(broker, home, membership)
        except BaseException:
            self._uplink.leave()
            raise
        self._uplink.apply()

    def leave(self) -> str:
        """Returns what to say of the remote control that ends with it, or ''."""
        self.require()
        ended = self._uplink.end_control()
        self._forget({})
        return ended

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
            self._uplink.hosting.forget()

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
        return invites.make_token(self._node, self._uplink, expires, uses)

    def revoke_invites(self) -> int:
        self.require()
        count = self._node.revoke_invites()
        self._uplink.apply()
        return count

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
        self._uplink.apply()  # Throws them off this device's broker.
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
        report = relay_report(self._config.load(), self._replication, self._uplink)
        ours, theirs, amend = self.unparked_files(), self.awaited_files(), msgspec.structs.replace
        peers = [
            amend(
                p, unparked_files=ours.get(p.fingerprint), awaited_files=theirs.get(p.fingerprint)
            )
            for p in report.devices
        ]
        return amend(report, devices=peers)


def _refuse_token(token: Token, error: BrokerError) -> NoReturn:
    """None of its brokers can be used."""
    token.check(time.time())  # An old token's broker is often gone too.
    if token.host and isinstance(error, Unreachable):
        raise HcomError(f"{advice.explain(error)}\n{HOST_AWAY}") from error
    raise error


def _login(home: GroupBroker, broker: Broker) -> Broker:
    """A member's broker takes this device's key, so no ticket is saved."""
    return Broker(broker.urls) if home.host else broker


def _names(members: set[Member]) -> str:
    return ", ".join(sorted(member.name for member in members))
