"""The link and the group, as `hcom relay status --json` shows them."""

import msgspec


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

    @property
    def hold_ups(self) -> list[str]:
        """What will not clear by itself."""
        both = (self.unparked, self.awaited)
        return [each.note for each in both if each and each.why != "sending"]

    @property
    def warnings(self) -> list[str]:
        unheard = [f"has not heard that {name} was removed" for name in self.unheard_removals]
        return [self.version_gap, *unheard] if self.version_gap else unheard


class RelayReport(msgspec.Struct, frozen=True):
    enabled: bool
    connected: bool
    # Why it is not connected.
    reason: str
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
