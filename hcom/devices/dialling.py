"""Which brokers this device dials, and how: the group's list, joined with what only it knows.

The settings say how this device reaches one of the group's brokers, called its home. If they are
changed to name a broker that the group does not list, that one is dialled instead of the home.
"""

import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import msgspec

from relay import MAX_URLS, Broker, GroupBroker, is_loopback, parse_url
from relay.address import ip_address
from relay.interface import HOST_KEY


class SshWay(msgspec.Struct, frozen=True):
    """A member's broker that this device reaches through `ssh`. No other device can add one."""

    device: str  # Its fingerprint.
    destination: str
    url: str  # On that machine's loopback, with the pin.


@dataclass(frozen=True)
class Dialled:
    """One broker. `shared` is what a token may say of it, and `own` is how this device logs in."""

    key: str
    shared: GroupBroker
    own: Broker | None  # None if this device has no way to it.


def is_local(broker: Broker) -> bool:
    return all(is_loopback(parse_url(url).host) for url in broker.urls)


def matching(brokers: Iterable[GroupBroker], broker: Broker) -> GroupBroker | None:
    return next((each for each in brokers if each.broker.marks & broker.marks), None)


def plan(
    listed: Sequence[GroupBroker],
    configured: Broker,
    home: str,
    ssh: Sequence[SshWay] = (),
    found: Sequence[str] = (),
    *,
    loopback: bool = False,
    certified: frozenset[str] = frozenset(),
) -> list[Dialled]:
    """The broker that the settings name comes first. `found` has URLs that mDNS gave.

    `certified` has the marks of the brokers that may be shown this device's certificate.
    """

    def equipped(broker: Broker) -> Broker:
        if broker.marks <= certified:
            return replace(broker, cert=configured.cert, key=configured.key)
        return replace(broker, cert="", key="")

    match = matching(listed, configured)
    brokers = {each.key: each for each in listed}
    if not match:
        brokers.pop(home, None)
        key = home if home and not home.startswith(HOST_KEY) else GroupBroker(configured).key
        first = Dialled(key, GroupBroker(configured.shared, listed=False), equipped(configured))
    elif match.host:
        key, urls = match.key, (*match.broker.urls, *_pinned(configured.urls))
        password = match.broker.password or configured.password
        merged = Broker(_bounded(urls), password=password)
        first = _hosted(replace(match, broker=merged), ssh, found, loopback=True)
    else:
        key = match.key
        first = Dialled(key, replace(match, broker=configured.shared), equipped(configured))
    brokers.pop(key, None)
    for way in ssh:  # It may be joining, and so have announced nothing yet.
        if HOST_KEY + way.device != key:
            brokers.setdefault(HOST_KEY + way.device, GroupBroker(Broker((way.url,)), way.device))
    rest = [
        _hosted(each, ssh, found, loopback)
        if each.host
        else Dialled(each.key, each, equipped(each.broker))
        for each in brokers.values()
    ]
    return [first, *rest]


def _hosted(
    listed: GroupBroker, ssh: Sequence[SshWay], found: Sequence[str], loopback: bool
) -> Dialled:
    broker = listed.broker
    pin = parse_url(broker.urls[0]).pin
    urls = [url for url in (*found, *broker.urls) if parse_url(url).pin == pin]
    elsewhere = [url for url in urls if not _names_this_machine(url)] or urls
    own: Broker | None = Broker(_bounded(elsewhere), password=broker.password, by_key=True)
    if way := next((each for each in ssh if each.device == listed.host), None):
        # Every port in the URLs is tried on the far machine, and no member may choose one.
        far = parse_url(way.url)
        same = (at.url for at in map(parse_url, urls) if (at.pin, at.port) == (far.pin, far.port))
        own = Broker(_bounded([way.url, *same]), ssh=way.destination, by_key=True)
    elif is_local(broker) and not loopback:
        own = None
    return Dialled(listed.key, listed, own)


def _names_this_machine(url: str) -> bool:
    """Two machines may have one name, as clones do. Here it leads to this device's own broker."""
    host, own = parse_url(url).host, socket.gethostname().lower()
    return not ip_address(host) and host in (own, own.partition(".")[0], f"{own}.local")


def _pinned(urls: Sequence[str]) -> list[str]:
    return [url for url in urls if parse_url(url).pin]


def _bounded(urls: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(urls))[:MAX_URLS]
