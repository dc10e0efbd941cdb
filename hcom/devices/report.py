"""The link and the group, as `hcom relay status --json` shows them."""

from enum import StrEnum, auto

import msgspec

from hcom import text
from hcom.devices.hosting_policy import HostMode

ONLY_BY_SSH = "It listens on its own machine only. `hcom relay add HOST` reaches it through SSH."


def through_proxy(proxy: str | None) -> str:
    return f" through the proxy {proxy}" if proxy else ""


class BrokerState(StrEnum):
    CONNECTED = auto()
    STALLED = auto()  # Connected, but a ping is overdue.
    DOWN = auto()
    NOT_DIALLED = auto()  # This device has no way to it, or its link is off.


class BrokerView(msgspec.Struct, frozen=True):
    """One of the group's brokers, from this device. Those that only stand by are left out."""

    url: str
    # The device whose own broker it is. None for an outside one.
    host: str | None
    connected: bool
    # Those that are known to be on it, this one included.
    devices: list[str]
    state: BrokerState
    # Why it is not connected.
    reason: str = ""
    round_trip_ms: int | None = None
    # The destination, if this device reaches it through SSH.
    ssh: str | None = None
    # It is down from here, but its host is online another way, so nothing is wrong.
    out_of_reach: bool = False
    # The URL, without its login, of the proxy that this device's connection goes through.
    proxy: str | None = None

    @property
    def name(self) -> str:
        return f"{self.host}'s broker" if self.host else self.url

    @property
    def address(self) -> str:
        if self.reason == ONLY_BY_SSH:
            return "its own loopback"
        return f"ssh {self.ssh}" if self.ssh else self.url

    @property
    def condition(self) -> str:
        if self.state is BrokerState.STALLED:
            return f"not answering{through_proxy(self.proxy)}"
        if self.out_of_reach:
            return "out of reach"
        return self.state.replace("_", " ") + through_proxy(self.proxy)


class PeerPath(msgspec.Struct, frozen=True):
    """How live messages go to a member."""

    # The `url` and `host` of the broker that they leave by.
    broker: str
    host: str | None
    # The members that carry them on, if the two devices share no broker.
    through: list[str]
    over_ssh: bool
    round_trip_ms: int | None

    def __str__(self) -> str:
        way = f"{self.host}'s broker" if self.host else self.broker
        carried = f", passed on by {' and '.join(self.through)}" if self.through else ""
        return way + " by SSH" * self.over_ssh + carried


class JoinProgress(msgspec.Struct, frozen=True):
    """A join that has not completed."""

    deadline: float
    refusal: str | None


class HeldUp(msgspec.Struct, frozen=True):
    """Events that are only on the device that wrote them."""

    # For another device's events, this is a lower bound.
    events: int
    # A value of `relay.Hindrance`.
    why: str
    # The same in words, with what ends it.
    note: str


class HeldUpFiles(msgspec.Struct, frozen=True):
    """Files that have yet to get from one device to another."""

    files: int
    bytes: int
    # As in `HeldUp`, or "out_of_reach", "lost", "no_room" or "offline".
    why: str
    note: str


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
    # Which of the two devices must be updated before they can talk, in words; or ''.
    version_gap: str = ""
    # Of the backlog: what the broker holds for it, and what it does not.
    parked_bytes: int = 0
    unparked: HeldUp | None = None
    # Its events that cannot come until it is online again.
    awaited: HeldUp | None = None
    # None while it is offline.
    path: PeerPath | None = None
    # It starts a broker if it reaches no other.
    stands_by: bool = False
    # Those that it cannot get while this device is away.
    unparked_files: HeldUpFiles | None = None
    # Those of its messages to this device, which wait for them.
    awaited_files: HeldUpFiles | None = None

    @property
    def hold_ups(self) -> list[str]:
        """What will not clear by itself."""
        held = (self.unparked, self.unparked_files, self.awaited, self.awaited_files)
        return [each.note for each in held if each and each.why != "sending"]

    @property
    def left_here(self) -> list[str]:
        """What it would lack if this device went now."""
        notes = [each.note for each in (self.unparked, self.unparked_files) if each]
        if self.unparked and self.unparked.why == "sending":
            events = text.plural(self.unparked.events, "event")
            notes[0] = f"{events} for {self.name} not parked yet."
        return notes

    @property
    def warnings(self) -> list[str]:
        unheard = [f"has not heard that {name} was removed" for name in self.unheard_removals]
        return [self.version_gap, *unheard] if self.version_gap else unheard


class RelayReport(msgspec.Struct, frozen=True):
    enabled: bool
    connected: bool
    # Why it is not connected.
    reason: str
    # The one that the settings name.
    broker: str | None
    hosts_broker: bool
    relay_id: str | None
    device: str
    fingerprint: str
    joining: JoinProgress | None
    devices: list[Peer]
    # Devices that this one trusts and that have yet to trust it, and the reverse.
    trusted: tuple[str, ...]
    knocking: tuple[str, ...]
    # Its store was lost, and no member has answered since.
    store_lost: bool = False
    # Publishes a second that this device keeps to, if the broker has a limit.
    rate_limit: int | None = None
    # What the broker was found to lack after it lost frames, in words; or ''.
    unfit: str = ""
    brokers: list[BrokerView] = []
    host_mode: HostMode = HostMode.AUTO
    stands_by: bool = False
    # Why this device's broker cannot run, in words; or ''.
    hosting_problem: str = ""

    @property
    def link(self) -> str:
        """In words."""
        if not self.connected:
            return f"down. {self.reason}"
        elsewhere = any(each.connected and each.host != self.device for each in self.brokers)
        if self.devices and not (elsewhere or any(peer.online for peer in self.devices)):
            return "connected, but only to this device's own broker, which no other has reached"
        return "connected"

    @property
    def standby(self) -> list[str]:
        """The devices that would host if they had to."""
        return [self.device] * self.stands_by + [p.name for p in self.devices if p.stands_by]
