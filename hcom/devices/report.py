"""The link and the group, as `hcom relay status --json` shows them."""

import msgspec


class JoinProgress(msgspec.Struct, frozen=True):
    """A join that has not completed."""

    deadline: float
    refusal: str | None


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
