"""Changing the group's brokers and this device's ways to them, and testing each."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from typing import Any

import msgspec

from hcom.config import ConfigFile, Key, keys
from hcom.devices import advice, stranding
from hcom.devices.dialling import Dialled, SshWay, is_local, matching
from hcom.devices.hosting_policy import HostMode
from hcom.devices.report import through_proxy
from hcom.devices.uplink import Uplink
from hcom.errors import HcomError, NotFound
from relay import Broker, GroupBroker, Node, RelayError, Token, errors, is_loopback, parse_url
from relay.address import parse_destination
from relay.interface import HOST_KEY


class BrokerStep(StrEnum):
    """The steps of reaching a broker, in order."""

    LOOKUP = "name lookup"
    TCP = "TCP"
    TLS = "TLS"
    LOGIN = "login"
    FEATURES = "features"


# The failures that mean that a step was not passed. Any other is the login's.
_FAILURES = {
    BrokerStep.LOOKUP: (errors.UnknownHost,),
    BrokerStep.TCP: (errors.Unreachable,),
    BrokerStep.TLS: (errors.BadCertificate, errors.WrongProtocol, errors.ClearPassword),
    BrokerStep.FEATURES: (errors.UnfitBroker,),
}


class BrokerCheck(msgspec.Struct, frozen=True):
    url: str  # The address that answered, and through which proxy; or else all that were tried.
    host: str | None  # The name of the device whose own broker it is.
    tls: bool
    failed: BrokerStep | None = None
    why: str = ""
    ssh: bool = False


class GroupBrokers:
    def __init__(self, config: ConfigFile, node: Node, uplink: Uplink) -> None:
        self._config, self._node, self._uplink = config, node, uplink

    def add(self, broker: Broker) -> None:
        """It is tried first, so one that does not work changes nothing."""
        from relay import probe

        hosted = [each for each in self._node.brokers() if each.host]
        if matching(hosted, broker):
            raise HcomError("that is a member's own broker, which the group already has.")
        probe(broker)
        with self._uplink.lock:
            self._node.add_broker(broker)
            self._uplink.saved.certify(broker)
            if broker.marks & Broker(self._config.load()[keys.RELAY]).marks:
                self._uplink.saved.save(broker, GroupBroker(broker), {})
            self._uplink.apply()

    def remove(self, url: str, *, force: bool = False) -> None:
        """An outside broker, for the whole group; or an SSH destination, for this device."""
        node, uplink = self._node, self._uplink
        with uplink.lock:
            uplink.apply()
            url = url.partition(",")[0].strip()  # The table lists all of a broker's addresses.
            if "://" not in url.removeprefix("ssh://"):
                way = _way_called(url, uplink.saved.ssh)
                if not force:
                    self._refuse_to_strand({HOST_KEY + way.device})
                uplink.saved.set_ssh([each for each in uplink.saved.ssh if each != way])
                return uplink.apply()
            place = str(parse_url(url))
            known = [*node.brokers(), *(each.shared for each in uplink.brokers)]
            named = [e for e in known if place in map(str, map(parse_url, e.broker.urls))]
            if not named:
                raise NotFound(
                    f"{place} is not one of the group's brokers: see `hcom relay brokers`."
                )
            if named[0].host:
                raise HcomError(
                    f"{place} is a device's own broker. Run `hcom relay host off` on that device."
                )
            if not any(each.running and each not in named for each in known):
                raise errors.LastBroker("That is the group's last broker. Add another first.")
            if not force:
                dialled = {each.key for each in uplink.brokers if each.shared in named}
                self._refuse_to_strand(dialled | {each.key for each in named})
            # One that only settings name, as in a group made by hand, is listed first: the list
            # must hold what remains, and the removal must reach the other devices' settings.
            if not named[0].listed:
                node.add_broker(named[0].broker)
            elif not any(each.listed and each.running and each not in named for each in known):
                node.add_broker(uplink.brokers[0].shared.broker)
            node.remove_broker(url)
            return uplink.apply()

    def follow_token(self, token: Token, home: GroupBroker, login: Broker) -> None:
        """Take the brokers in a fresh token of this group. `home` is one that works."""
        self._node.follow_token(token)
        if not home.host:
            self._uplink.saved.certify(login)
        if home.host != self._node.fingerprint:
            # Unset, it means on only for as long as the settings name this device's own broker.
            hosts = self._uplink.hosting.mode is HostMode.ON
            more: dict[Key[Any], object] = {keys.RELAY_HOST: "on"} if hosts else {}
            self._uplink.saved.save(login, home, more)
        self._uplink.apply()

    def set_host_mode(self, mode: HostMode, *, force: bool = False) -> None:
        with self._uplink.lock:
            self._uplink.apply()
            if mode is HostMode.OFF and not self.others():
                raise HcomError(
                    "this device's broker is the group's last. First run `hcom relay brokers add`, "
                    "or `hcom relay host auto` on another device."
                )
            if mode is HostMode.OFF and not force and self._is_irreplaceable():
                self._refuse_to_strand({self._uplink.hosting.key})
            self._config.update({keys.RELAY_HOST: mode.value})
            self._uplink.apply()

    def _is_irreplaceable(self) -> bool:
        """Whether this device runs a broker, and no member would start one in its place."""
        hosting, status = self._uplink.hosting, self._node.status()
        own = next((each for each in self._uplink.brokers if each.key == hosting.key), None)
        return bool(
            own and hosting.embedded and not stranding.has_successor(status, own, self.others())
        )

    def _refuse_to_strand(self, going: set[str]) -> None:
        if names := stranding.stranded(self._node.status(), going):
            raise HcomError(
                f"nothing was changed: that could cut this device off from {', '.join(names)}, as "
                "no other broker is known to link them now. See `hcom relay brokers`, and add one "
                "that works.\nWith --force it goes ahead, and undoing it may then take a fresh "
                "token from `hcom relay invite`."
            )

    def others(self) -> list[Dialled]:
        """The brokers that the group would have without this device's, or could start."""
        return [each for each in self._uplink.brokers if each.key != self._uplink.hosting.key]

    def served_only_here(self) -> list[str]:
        """The names of the members that would have no broker without this device's."""
        others = self.others()
        own = [each for each in self._uplink.brokers if each not in others]
        return stranding.without_a_broker(self._node.status(), own, others)

    def tunnelled_only_here(self) -> list[str]:
        """The names of the members that the rest are known to reach only through this device."""
        servers = {way.device for way in self._uplink.saved.ssh}
        return stranding.behind_tunnels(self._node.status(), servers)

    def reach_by_ssh(self, way: SshWay) -> None:
        saved = self._uplink.saved
        with self._uplink.lock:
            rest = (e for e in saved.ssh if way.device != e.device)
            saved.set_ssh([*(e for e in rest if e.destination != way.destination), way])
            self._uplink.apply()
        self._node.retry()

    def check(self, timeout: float) -> list[BrokerCheck]:
        """Probe each that is running and dialled, with this device's own login."""
        from relay import Probe

        linked, node = self._uplink.linked, self._node
        names = {each.fingerprint: each.name for each in node.members()}
        names[node.fingerprint] = node.name

        def checked(each: Dialled) -> BrokerCheck:
            broker = linked[each.key]
            tls = any(parse_url(url).tls for url in broker.urls)
            url = f"ssh {broker.ssh}" if broker.ssh and is_local(broker) else broker.display
            host, probe = names.get(each.shared.host or ""), Probe(broker, timeout)
            try:
                probe.begin()
                probe.finish()
            except RelayError as error:
                steps = (step for step, kinds in _FAILURES.items() if isinstance(error, kinds))
                step = next(steps, BrokerStep.LOGIN)
                why = error.cause if step is BrokerStep.FEATURES else advice.explain(error)
                return BrokerCheck(url, host, tls, step, why, bool(broker.ssh))
            tunnelled = bool(broker.ssh) and is_loopback(probe.address.host)
            answered = f"ssh {broker.ssh}" if tunnelled else str(probe.address)
            return BrokerCheck(answered + through_proxy(probe.proxy), host, tls, ssh=tunnelled)

        running = [e for e in self._uplink.brokers if e.shared.running and e.key in linked]
        with ThreadPoolExecutor(max(1, len(running))) as pool:
            return list(pool.map(checked, running))


def _way_called(word: str, ways: Sequence[SshWay]) -> SshWay:
    """By its destination, or by the host alone, with or without the table's `ssh `."""
    word = word.removeprefix("ssh://").removeprefix("ssh ")
    exact = [way for way in ways if way.destination == word]
    found = exact or [way for way in ways if parse_destination(way.destination).host == word]
    if len(found) != 1:
        known = ", ".join(way.destination for way in ways) or "none"
        raise NotFound(
            "give a broker's URL, as in mqtts://host:8883, or one of this device's SSH "
            f"destinations ({known}). See `hcom relay brokers`."
        )
    return found[0]
