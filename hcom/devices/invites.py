"""The brokers in a token: which an inviter names, and which a joiner starts with."""

import queue
import threading
from dataclasses import replace
from typing import TYPE_CHECKING

from hcom.devices.dialling import Dialled, is_local
from hcom.devices.uplink import Uplink
from hcom.errors import HcomError
from relay import MAX_URLS, Broker, GroupBroker, Node, Token, parse_url
from relay.errors import BadCertificate, BrokerError, UnknownHost, Unreachable

if TYPE_CHECKING:
    from relay import Probe

    _Usable = tuple[GroupBroker, Broker, Probe]

# Seconds in which the token's first broker may pass before the others are tried.
HEAD_START_S = 1.0
# Seconds of asking the LAN for a host that is not where the token says.
SEARCH_S = 6.0


def make_token(node: Node, uplink: Uplink, expires: float, uses: int) -> str:
    """It names the running brokers. First is one that this device is on and a joiner can reach."""
    with uplink.lock:
        uplink.apply()
        answering = {each.key for each in node.status().brokers if each.answering}

        def drawbacks(each: Dialled) -> tuple[bool, bool]:
            by_ssh = is_local(each.shared.broker) and not (each.own and not each.own.ssh)
            return by_ssh, each.key not in answering

        if all(any(drawbacks(each)) for each in uplink.brokers):
            uplink.apply(host_now=True)
            if uplink.hosting.embedded:
                answering.add(uplink.hosting.key)
        running = sorted((each for each in uplink.brokers if each.shared.running), key=drawbacks)
        if not running:
            raise HcomError(f"a token would name no broker. {uplink.problem()}")
        token = Token.parse(node.invite(running[0].shared.broker, expires=expires, uses=uses))
        uplink.apply()  # Tells this device's broker of the invite.
    ticket = node.keyring.ticket(token)
    # A ticket opens only what joining needs, and ends with its token, which a password would not.
    first, *others = (
        GroupBroker(Broker(each.broker.urls, password=ticket), each.host) if each.host else each
        for each in (dialled.shared for dialled in running)
    )
    return replace(token, broker=first.broker, host=first.host, others=tuple(others)).text()


def first_usable(token: Token, chosen: Broker) -> "_Usable":
    """One of a token's brokers, the way to it, and its probe, which is yet to `finish`.

    `chosen` is a way to the first. If all fail, the first one's failure is raised.
    """
    try:
        return _race(token, chosen)
    except (Unreachable, UnknownHost, BadCertificate):
        if chosen.shared != token.broker or not (moved := _find_on_lan(token)):
            raise
    return _race(replace(token, broker=moved.broker, host=moved.host, others=()), moved.broker)


def _find_on_lan(token: Token) -> GroupBroker | None:
    """A member's broker in the token, at the address that it has now."""
    from relay import Scout, lan_addresses

    hosted = (each for each in token.brokers if each.host and not is_local(each.broker))
    by_pin = {parse_url(each.broker.urls[0]).pin: each for each in hosted}
    if not (by_pin and (here := lan_addresses())):
        return None
    heard = threading.Event()
    scout = Scout(heard.set)
    try:
        scout.look(token.relay_id, by_pin, here)
        heard.wait(SEARCH_S)
    finally:
        scout.stop()
    if not scout.found:
        return None
    pin = scout.found[0].pin
    urls = tuple(each.url for each in scout.found if each.pin == pin)[:MAX_URLS]
    return replace(by_pin[pin], broker=replace(by_pin[pin].broker, urls=urls))


def _race(token: Token, chosen: Broker) -> "_Usable":
    from relay import Probe, as_guest

    first, *others = token.brokers
    results: queue.SimpleQueue[tuple[GroupBroker, _Usable | BrokerError]] = queue.SimpleQueue()
    first_failed, settled = threading.Event(), threading.Event()

    def attempt(named: GroupBroker, broker: Broker) -> None:
        if named is not first:
            first_failed.wait(HEAD_START_S)
        if not settled.is_set():
            probe = Probe(as_guest(broker, token.relay_id) if named.host else broker)
            try:
                probe.begin()
                results.put((named, (named, broker, probe)))
            except BrokerError as error:
                results.put((named, error))
                first_failed.set()

    ways = [(first, chosen)]
    if chosen.shared == first.broker:  # Otherwise the user has asked for that one.
        ways += [(e, e.broker) for e in others if is_local(first.broker) or not is_local(e.broker)]
    for way in ways:
        threading.Thread(target=attempt, args=way, daemon=True).start()
    failures = {}
    for _ in ways:
        named, result = results.get()
        if not isinstance(result, BrokerError):
            settled.set()
            return result
        failures[named] = result
    raise failures[first]
