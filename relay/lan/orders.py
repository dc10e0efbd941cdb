"""What the child processes of this package are told, and what they report."""

from collections.abc import Iterable
from enum import IntEnum

from msgspec import Struct

from relay.address import Address, ip_address


def lan_hosts(hosts: Iterable[str]) -> tuple[str, ...]:
    """Those of this machine's addresses on which mDNS is spoken: IPv4, and not loopback."""
    addresses = filter(None, map(ip_address, hosts))
    usable = (a for a in addresses if a.version == 4 and not (a.is_loopback or a.is_unspecified))
    return tuple(dict.fromkeys(map(str, usable)))


class FoundBroker(Struct, frozen=True, order=True):
    """An address that the broker with this pin has advertised. Only TLS shows that it is there."""

    pin: str
    host: str
    port: int

    @property
    def url(self) -> str:
        return Address("mqtts", self.host, self.port, pin=self.pin).url


class ScoutOrders(Struct, frozen=True):
    relay_id: str
    pins: frozenset[str]
    hosts: tuple[str, ...]
    number: int


class ScoutReport(Struct, frozen=True):
    number: int  # Of the orders.
    found: tuple[FoundBroker, ...]


class CodeState(IntEnum):
    """Its number is the byte by which an inviter tells a joiner."""

    OPEN = 0
    USED = 1
    SPENT = 2  # By a wrong try.
    EXPIRED = 3
    REVOKED = 4
    FAILED = 5  # The process that offered it has ended.


class CodeOrder(Struct, frozen=True):
    words: tuple[str, ...]
    token: str
    ends: float  # Uptime.
    uses: int
    revoked: bool = False


class DeskOrders(Struct, frozen=True):
    hosts: tuple[str, ...]
    moves: int  # Grows with each change of network.
    codes: dict[int, CodeOrder]  # By a serial number, which is not the code's.


class CodeReport(Struct, frozen=True):
    number: int
    state: CodeState
    peer: str = ""  # The address from which it was last tried.
    forgotten: bool = False  # Joiners are no longer told what became of it.


class DeskReport(Struct, frozen=True):
    codes: dict[int, CodeReport]


class RedeemOrders(Struct, frozen=True):
    code: str
    hosts: tuple[str, ...]
    timeout: float


class RedeemReport(Struct, frozen=True):
    token: str = ""
    # Without a token: what the inviters with that number said, and whether the words were tried.
    states: tuple[CodeState, ...] = ()
    tried: bool = False
