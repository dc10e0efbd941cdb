"""This device's own broker: announcing where it is or would be, and running it when it should.

`Uplink` calls this with its own lock held and the store's free, since starting a broker blocks.
"""

import contextlib
import logging
import math
import random
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from hcom.config import Settings, keys
from hcom.devices import hosting_policy
from hcom.devices.dialling import is_local
from hcom.devices.hosting_policy import HostFacts, HostMode, HostState
from relay import Address, Broker, GroupBroker, Node, RelayError, RelayStatus, is_loopback
from relay.address import ip_address, is_nearby
from relay.errors import EmbeddedBrokerError, PortTaken, Remedy
from relay.interface import HOST_KEY

if TYPE_CHECKING:
    from relay import BrokerRoster, EmbeddedBroker

BROKER_FOLDER = "broker"
# What the embedded broker keeps there. `relay broker-config` may have written beside them.
BROKER_FILES = (
    *("password", "server.crt", "server.key", "roster.json"),
    *("retained.db", "retained.db-wal", "retained.db-shm", "retained.db-journal"),
)
LOOPBACK = "127.0.0.1"
# Where one port in a firewall does not matter. Other groups on the machine may use these too.
LOOPBACK_PORTS = range(10000, 12000)
RETRY_S = 5.0

log = logging.getLogger(__name__)


def stays_on_loopback(settings: Settings) -> bool:
    """Whether the settings name only this machine, which then listens and speaks on no network."""
    listen = settings[keys.RELAY_LISTEN].rpartition(":")[0].strip("[]")
    open_port = settings[keys.RELAY_LISTEN] and not is_loopback(listen)
    return not open_port and is_local(Broker(settings[keys.RELAY]))


class OwnBroker:
    def __init__(self, home: Path, node: Node, changed: Callable[[], None]) -> None:
        self._folder, self._node, self._changed = home / BROKER_FOLDER, node, changed
        self.mode = HostMode.AUTO
        self.embedded: EmbeddedBroker | None = None  # Only while it is started.
        self.announced: GroupBroker | None = None  # How others reach it, or would.
        self.due = math.inf  # When to `follow` again, even if nothing changes.
        self.withdrawn = False  # It neither hosts nor stands by.
        self._state = HostState()
        self._prepared: EmbeddedBroker | None = None
        self._failure: RelayError | None = None
        self._retry_at = 0.0
        self._port = 0  # Of a broker that has no `relay_listen`.
        self._hosts: tuple[str, ...] | None = None  # At which others can reach it.
        self._roster: tuple[BrokerRoster, bool] | None = None
        self._company: list[str] = []  # Who was online when another broker was last reached.

    @property
    def key(self) -> str:
        return HOST_KEY + self._node.fingerprint

    @property
    def trouble(self) -> RelayError | None:
        embedded = self.embedded
        return embedded.failure if embedded else self._failure

    def moved(self) -> None:
        """This machine's addresses have changed."""
        self._hosts = None

    def start_afresh(self, listen: str) -> Broker:
        """For a group that is about to be made. Raises if it cannot listen."""
        from relay import BrokerRoster

        self.stop()
        embedded = self._prepare(listen)
        embedded.forget_retained()
        embedded.set_roster(BrokerRoster("", frozenset(), pairing_password=""), partial=True)
        embedded.start()
        self.embedded = embedded
        return embedded.broker

    def stop(self) -> None:
        embedded, self.embedded = self.embedded, None
        self._prepared = self._roster = self._hosts = self._failure = self.announced = None
        self._state, self.due = HostState(), math.inf
        self.withdrawn = False
        if embedded:
            embedded.stop()

    def forget(self) -> None:
        """The next group gets a certificate and a password that no member of this one knows."""
        self.stop()
        self._port = 0
        for name in BROKER_FILES:
            (self._folder / name).unlink(missing_ok=True)

    def follow(
        self,
        settings: Settings,
        status: RelayStatus,
        others: Sequence[GroupBroker],
        *,
        wanted_now: bool = False,
    ) -> None:
        """`others` are the brokers that this device dials, apart from its own."""
        now = time.monotonic()
        try:
            self.mode = self._chosen_mode(settings)
            mode = self._allowed(settings, status, others)
            facts = replace(self._facts(mode, settings, status, others), wanted_now=wanted_now)
            self._state = hosting_policy.step(self._state, facts, now)
            self.due = self._state.due
            self.withdrawn = False
            if mode is HostMode.OFF:
                self._withdraw(status)
            elif now >= self._retry_at:
                self._serve(settings, status, others)
                self._failure = None
        except RelayError as error:
            if str(error) != str(self._failure):
                log.warning("%s", error)
            self._failure, self._retry_at = error, now + RETRY_S
        if now < self._retry_at:
            self.due = min(self.due, self._retry_at)

    def _chosen_mode(self, settings: Settings) -> HostMode:
        if chosen := settings[keys.RELAY_HOST]:
            return HostMode(chosen)
        return HostMode.ON if self._founded_here(settings) else HostMode.AUTO

    def _founded_here(self, settings: Settings) -> bool:
        """A group that has been moved by its settings pins another certificate, or none."""
        listen, named = settings[keys.RELAY_LISTEN], Broker(settings[keys.RELAY])
        return bool(listen) and self._prepare(listen).pin in named.marks

    def _allowed(
        self, settings: Settings, status: RelayStatus, others: Sequence[GroupBroker]
    ) -> HostMode:
        if status.removed or (status.joining and status.joining.refusal):
            return HostMode.OFF
        if self.mode is not HostMode.AUTO:
            return self.mode
        # A member's broker on loopback is there for SSH, and is no reason to open a port here.
        local = stays_on_loopback(settings)
        hosted = any(e.host and e.running and (local or not is_local(e.broker)) for e in others)
        winding_down = settings[keys.RELAY_HOST] and self.embedded
        embeds = hosted or winding_down or all(each.host for each in others)
        return HostMode.AUTO if embeds and not (status.joining or status.cloned) else HostMode.OFF

    def _facts(
        self, mode: HostMode, settings: Settings, status: RelayStatus, others: Sequence[GroupBroker]
    ) -> HostFacts:
        me, embedded = self._node.fingerprint, self.embedded
        reaches = any(each.answering and each.key != self.key for each in status.brokers)
        if reaches:
            self._company = [each.fingerprint for each in status.members if each.online]
        waiting = [e.host for e in others if e.host and not e.running and e.host in self._company]
        only_here = any(each.only_here for each in status.brokers if each.key == self.key)
        awaited = embedded and (embedded.guests or self._node.keyring.open_invites())
        return HostFacts(
            mode,
            link_on=settings[keys.RELAY_ENABLED],
            reaches_another=reaches,
            relied_on=only_here or bool(awaited),
            first_in_line=all(me < each for each in waiting),
            hosts_before=sum(each.host < me for each in others if each.host and each.running),
        )

    def _withdraw(self, status: RelayStatus) -> None:
        self._announce((), status)
        embedded = self.embedded
        if embedded or self.announced:
            self.stop()
        if embedded:
            embedded.forget_retained()
        self._failure, self.withdrawn = None, True

    def _serve(
        self, settings: Settings, status: RelayStatus, others: Sequence[GroupBroker]
    ) -> None:
        fixed, local = settings[keys.RELAY_LISTEN], stays_on_loopback(settings)
        if not (fixed or self._port):
            self._port = self._announced_port() or free_port(others, local=local)
        embedded = self._prepare(fixed or f"{LOOPBACK}:{self._port}")
        if self.embedded and not (self._state.hosting and embedded is self.embedded):
            self.embedded.stop()
            self.embedded = None
        if self._hosts is None:
            self._listen(embedded, fixed=bool(fixed), local=local)
        if self._state.hosting:
            self._give_roster(embedded, settings, status)
            for member in status.members:
                if member.fingerprint in embedded.outdated and not member.online:
                    self._node.note_outdated(member.fingerprint)
            try:
                if not self.embedded:
                    # After a reboot, an address that the user chose may not be up yet.
                    embedded.start(keep_trying=bool(fixed))
                    self.embedded = embedded
                taken = [e for e in embedded.troubles.values() if isinstance(e, PortTaken)]
                if taken and not fixed:
                    raise taken[0]
            except PortTaken:
                self._port, self.due = free_port(others, local=local), 0.0
                return
        if self._hosts:  # With no network, what was last announced is the best guess.
            places = (Address("mqtts", h, embedded.port, pin=embedded.pin) for h in self._hosts)
            self._announce(tuple(place.url for place in places), status)
        elif old := next((e for e in self._node.brokers() if e.key == self.key), None):
            self._announce(old.broker.urls, status)  # After a restore it may wrongly say running.

    def _prepare(self, listen: str) -> "EmbeddedBroker":
        from relay import EmbeddedBroker

        if not (self._prepared and self._prepared.listen == listen):
            self._prepared = EmbeddedBroker(self._folder, listen, self._changed)
            self._roster = self._hosts = None
        return self._prepared

    def _announced_port(self) -> int:
        own = (each for each in self._node.brokers() if each.key == self.key)
        return next((each.broker.addresses()[0].port for each in own), 0)

    def _listen(self, embedded: "EmbeddedBroker", *, fixed: bool, local: bool) -> None:
        from relay import lan_addresses
        from relay.brokers.credentials import MAX_OWN_ADDRESSES

        embedded.listen_on(())
        if fixed or local:
            self._hosts = tuple(each.host for each in embedded.broker.addresses())
        else:
            self._hosts = tuple(lan_addresses()[:MAX_OWN_ADDRESSES])
        embedded.listen_on([h for h in self._hosts if ip_address(h) and is_nearby(h)])

    def _give_roster(
        self, embedded: "EmbeddedBroker", settings: Settings, status: RelayStatus
    ) -> None:
        named = embedded.pin in Broker(settings[keys.RELAY]).marks
        roster = self._node.keyring.roster(settings[keys.RELAY_TOKEN] if named else "")
        partial = bool(self._node.lost or self._node.recovering or status.joining)
        # The seconds that invites have left differ each time, and the broker counts them itself.
        steady = msgspec.structs.replace(roster, invites=dict.fromkeys(roster.invites, 0.0))
        if (steady, partial) != self._roster:
            self._roster = steady, partial
            embedded.set_roster(roster, partial=partial)
            if embedded is self.embedded:
                embedded.settle(RETRY_S)

    def _announce(self, urls: tuple[str, ...], status: RelayStatus) -> None:
        node, running = self._node, self.embedded is not None
        wanted = GroupBroker(Broker(urls), node.fingerprint, running) if urls else None
        if wanted:
            self.announced = wanted
        may_sign = not (status.joining or status.removed or status.cloned or node.lost)
        if may_sign and wanted != next((e for e in node.brokers() if e.key == self.key), None):
            node.announce_hosting(urls, running=running)


def free_port(others: Sequence[GroupBroker], *, local: bool) -> int:
    """One that is free, and that no member on this same machine has announced."""
    from relay import lan_addresses
    from relay.brokers.embedded import PORT_CHOICES, PREFERRED_PORT

    hosts = [LOOPBACK] if local else [LOOPBACK, *lan_addresses()]
    spoken_for = {at.port for e in others for at in e.broker.addresses() if at.host in hosts}
    ports: Sequence[int] = range(PREFERRED_PORT, PREFERRED_PORT + PORT_CHOICES)
    for port in random.sample(LOOPBACK_PORTS, PORT_CHOICES) if local else ports:
        if port not in spoken_for:
            with contextlib.suppress(OSError):
                for host in hosts:
                    socket.create_server((host, port)).close()
                return port
    raise EmbeddedBrokerError("Found no free port for the broker.", Remedy.LISTEN_ELSEWHERE)
