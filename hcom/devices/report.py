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
