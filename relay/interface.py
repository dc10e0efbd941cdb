"""What the relay and the application that it serves give to each other.

Devices are named here by their printable fingerprints. Times are Unix times.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal, Protocol

import msgspec

from relay.address import Broker, parse_url
from relay.errors import JoinRefused, RelayError, Remedy

NoticeKind = Literal[
    "joined", "removed", "left", "renamed", "cloned", "conflict", "refused", "restored", "outdated",
    "brokers",
]  # fmt: skip
HOST_KEY = "host:"  # With a fingerprint after it, the key of that device's own broker.
# Which of two devices must be updated before they can talk.
Outdated = Literal["here", "there"]


class Event(msgspec.Struct, frozen=True, gc=False):
    """Opaque to the relay. `id` is 16 unique bytes, indexed fastest if a time leads them."""

    id: bytes
    kind: str
    body: bytes


@dataclass(frozen=True)
class Notice:
    kind: NoticeKind
    device: str  # Whom it is about, which may be this device.
    news: str  # For the human. With the next two, it is worded as a `RelayError` is.
    remedy: Remedy | None = None
    subject: str = ""

    @property
    def text(self) -> str:
        return self.remedy.after(self.news, self.subject) if self.remedy else self.news


@dataclass(frozen=True)
class Member:
    fingerprint: str
    name: str
    online: bool
    last_seen: float | None
    admitted_by: str | None  # None for the group's founder.
    outdated: Outdated | None


@dataclass(frozen=True)
class DeviceKey:
    fingerprint: str
    id: bytes  # The fingerprint's 16 bytes. Topics have the first 8, in hex.
    signing_key: bytes  # Ed25519.
    member: bool  # False once it has left or been removed.


def outside_key(broker: Broker) -> str:
    places = sorted({str(parse_url(url)) for url in broker.urls})
    return "broker:" + hashlib.sha256(" ".join(places).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class GroupBroker:
    """One of the group's brokers."""

    broker: Broker
    host: str | None = None  # The member whose own broker it is. None for an outside one.
    running: bool = True  # False if its host only says where it would be.
    listed: bool = True  # False if this is a token's word, which the group's list will replace.

    @property
    def key(self) -> str:
        """Its name in `Node.dial`. A member's broker keeps it when its addresses change."""
        return HOST_KEY + self.host if self.host else outside_key(self.broker)


@dataclass(frozen=True)
class BrokerStatus:
    """One of the brokers that this device dials."""

    key: str
    url: str  # The address in use, or else all that are tried.
    connected: bool = False
    answering: bool = False  # Connected, and no ping is overdue. It turns False first.
    trouble: RelayError | None = None  # Why not, when not connected.
    round_trip: float | None = None  # Seconds.
    rate_limit: int | None = None  # Publishes a second that this device keeps to.
    unfit: RelayError | None = None  # What it was found to lack, after it lost frames.
    members: tuple[str, ...] = ()  # The other devices that are online there.
    only_here: tuple[str, ...] = ()  # Those of them that share no other broker with this device.
    proxy: str = ""  # The URL, without its login, of the one that the connection goes through.


@dataclass(frozen=True)
class MemberPath:
    """How live frames go to a member."""

    broker: str  # The key of the one that they leave by.
    through: tuple[str, ...]  # The members that carry them, if it shares no broker with us.
    round_trip: float | None  # Seconds, if known.


class Hindrance(StrEnum):
    """Why events are only on the device that wrote them."""

    SENDING = auto()  # They are on their way to the member, or to the broker.
    FULL = auto()  # The broker holds as much for that member as it may.
    LINK_DOWN = auto()  # Their author's link ended before they were parked.
    RESTORED = auto()  # Their author was restored, and what it had parked must be fetched first.
    LOST = auto()  # The broker lacks what was parked, or should have been.


@dataclass(frozen=True)
class Waiting:
    events: int  # Their recipient knows only a lower bound, which is 0 if they were all parked.
    why: Hindrance


@dataclass(frozen=True)
class MemberStatus(Member):
    backlog: int  # This device's events that the member has not acknowledged.
    unheard_removals: tuple[str, ...]  # Names of removed devices that it may still be sealing for.
    parked_bytes: int  # Of the backlog, which the broker has confirmed.
    unparked: Waiting | None  # The part of the backlog that the broker does not hold.
    awaited: Waiting | None  # Its events that cannot come until it is online again.
    path: MemberPath | None = None  # None while it is offline.


@dataclass(frozen=True)
class Joining:
    deadline: float
    refusal: JoinRefused | None  # None while it can still complete by itself.


@dataclass(frozen=True)
class RelayStatus:
    connected: bool  # To any broker.
    trouble: RelayError | None  # Why not, when not connected.
    cloned: bool  # Paused, because a live copy of this device answered.
    removed: bool  # The group has dropped this device.
    joining: Joining | None
    members: tuple[MemberStatus, ...]
    trusted: tuple[str, ...]  # Devices that we trust, and that have yet to trust us.
    knocking: tuple[str, ...]  # The reverse. Anyone on the broker can appear here.
    brokers: tuple[BrokerStatus, ...] = ()

    @property
    def rate_limit(self) -> int | None:
        """The lowest of the brokers'."""
        return min((each.rate_limit for each in self.brokers if each.rate_limit), default=None)

    @property
    def unfit(self) -> RelayError | None:
        return next((each.unfit for each in self.brokers if each.unfit), None)

    @property
    def reason(self) -> str:
        return str(self.trouble or "")


@dataclass(frozen=True)
class Pruned:
    own_events: list[bytes]  # The ids of those that this device can now send to nobody.
    more: bool  # Whether another batch may find more.


class GroupListener(Protocol):
    """The part of the application that the protocol calls, always inside a transaction."""

    def apply(self, author: str, events: Sequence[Event]) -> None:
        """Take events in their author's order, dropping doubles by (author, id).

        It may append. After a restore it also gets this device's own lost events.
        """

    def presence(self, device: str, state: bytes) -> None:
        """Take a device's newest state."""

    def direct(self, device: str, kind: str, body: bytes) -> None:
        """Take what a member passed to `Node.send_direct`. It comes at most once."""

    def notice(self, notice: Notice) -> None: ...


class Host(GroupListener, Protocol):
    """Its one re-entrant lock guards the database connection and all of the relay's state."""

    @property
    def lock(self) -> AbstractContextManager[object]: ...

    def transaction(self, *, durable: bool = True) -> AbstractContextManager[object]:
        """Hold the lock from BEGIN to COMMIT, or join the transaction that is open."""

    def after_commit(self, action: Callable[[], None]) -> None:
        """Run this under the lock once the outermost transaction has committed."""

    def after_rollback(self, action: Callable[[], None]) -> None:
        """Run this under the lock once it has been rolled back."""

    def changed(self) -> None:
        """Something that `Node.status` reports may have changed."""

    def acknowledged(self) -> None:
        """Only backlogs and `Node.acknowledged` may have changed. This is frequent."""

    def brokers_changed(self) -> None:
        """`Node.brokers` has changed. The lock is held, so another thread must call `dial`."""
