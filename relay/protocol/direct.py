"""Messages for one member that is online now. They are not logged, parked or sent again.

Each names the recipient's present run, and within a run each frame is taken once. So none can be
replayed, even after a restart or a restore, and nothing has to be stored to prevent it.
"""

from dataclasses import dataclass, field

from relay.errors import EventTooLarge
from relay.protocol.frames import DIRECT_PART, MAX_DIRECT, MAX_KIND, DirectPart, Frame
from relay.protocol.identity import printable
from relay.protocol.state import BOOT_SHIFT, GroupState, PeerState

REMEMBERED = 1024  # Frames of one sender. One that is older than all of them is dropped.
MAX_PARTIAL = 4 * MAX_DIRECT  # Bytes of incomplete messages, from all senders together.
PARTIAL_LIFE = 60.0  # Seconds without a part, after which the incomplete messages are dropped.


@dataclass
class _Taken:
    floor: int = 0
    stamps: set[int] = field(default_factory=set)

    def add(self, stamp: int) -> bool:
        if stamp <= self.floor or stamp in self.stamps:
            return False
        self.stamps.add(stamp)
        if len(self.stamps) > 2 * REMEMBERED:
            ordered = sorted(self.stamps)
            self.floor, self.stamps = ordered[-REMEMBERED - 1], set(ordered[-REMEMBERED:])
        return True


class DirectMessages:
    def __init__(self, state: GroupState) -> None:
        self._state = state
        self._taken: dict[bytes, _Taken] = {}
        self._partial: dict[tuple[bytes, int], dict[int, bytes]] = {}  # Oldest first.
        self._partial_size = 0

    def send(self, device: bytes, kind: str, body: bytes) -> bool:
        if len(body) > MAX_DIRECT or len(kind) > MAX_KIND:
            raise EventTooLarge(
                f"A direct message may have {MAX_DIRECT // 2**20} MiB, "
                f"and its kind {MAX_KIND} characters."
            )
        state, peer = self._state, self._state.peers.get(device)
        parts = [body[at : at + DIRECT_PART] for at in range(0, len(body) or 1, DIRECT_PART)]
        if not (peer and peer.online and peer.route and peer.route.link.outbox.takes(len(parts))):
            return False
        run, number = peer.known.stamp >> BOOT_SHIFT, state.next_stamp()
        for at, part in enumerate(parts):
            state.send(Frame(direct=DirectPart(run, number, kind, part, at, len(parts))), [peer])
        return True

    def take(self, peer: PeerState, stamp: int, direct: DirectPart) -> None:
        state = self._state
        if direct.run != state.stamp >> BOOT_SHIFT or direct.part >= direct.parts:
            return
        if stamp >> BOOT_SHIFT < peer.known.stamp >> BOOT_SHIFT:
            return  # Its sender has restarted since.
        if not self._taken.setdefault(peer.device, _Taken()).add(stamp):
            return
        body = direct.body if direct.parts == 1 else self._assemble(peer.device, direct)
        if body is not None and len(body) <= MAX_DIRECT:
            state.app.direct(printable(peer.device), direct.kind, body)

    def _assemble(self, sender: bytes, direct: DirectPart) -> bytes | None:
        key = sender, direct.number
        parts = self._partial.setdefault(key, {})
        if direct.part not in parts:
            parts[direct.part] = direct.body
            self._partial_size += DIRECT_PART
        if all(at in parts for at in range(direct.parts)):
            self._drop(key)
            return b"".join(parts[at] for at in range(direct.parts))
        while self._partial_size > MAX_PARTIAL:
            self._drop(next(iter(self._partial)))
        self._state.timers.after(PARTIAL_LIFE, self._give_up)
        return None

    def _drop(self, key: tuple[bytes, int]) -> None:
        self._partial_size -= DIRECT_PART * len(self._partial.pop(key))

    def _give_up(self) -> None:
        self._partial, self._partial_size = {}, 0
