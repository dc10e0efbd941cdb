"""Parking what a member has not acknowledged at the broker, as retained frames.

Each sender has a few slots for each recipient. They hold the oldest entries first, are left alone
while full, and are erased once acknowledged. The broker may forget them at any time, so they are
written again on each connection. Full ones are skipped if the broker still has a later greeting of
ours: retained frames are published in order, so it received those slots too.
"""

from dataclasses import dataclass
from itertools import takewhile

from relay.protocol.frames import MAX_RUN, Frame
from relay.protocol.state import GroupState, PeerState

MAX_SLOTS = 16  # About 750 KiB, or 2,500 short messages.
RETAINED_BUDGET = 1500  # Slots for a whole group. Free brokers retain 2,000 frames.
SMALL_PRESENCE = 4096  # Bytes of presence that still fit beside a full run.
PARK_DELAY = 0.25  # Seconds, so that a burst shares a slot.
REWRITE_AFTER = 86400.0  # Seconds for which a slot is believed to last, since anyone may erase it.


@dataclass
class _Slot:
    number: int
    reaches: dict[bytes, int]  # The last entry of each log in it.
    written: float
    full: bool = False
    stamp: int = 0  # Of its frame.


class Mailbox:
    def __init__(self, state: GroupState) -> None:
        self._state = state
        self._slots: dict[bytes, list[_Slot]] = {}
        self._earlier: dict[bytes, list[_Slot]] = {}  # Those of the connection before this one.
        self._connected = 0  # Our stamp when this connection began.
        # Which topics may hold something, even from an earlier run.
        self._used = state.journal.records("slots", set[int])

    def repark(self, device: bytes) -> None:
        """What is parked for this member can no longer be counted on."""
        self._slots.pop(device, None)
        self._earlier.pop(device, None)
        self.schedule(device)

    def schedule(self, device: bytes, delay: float = PARK_DELAY) -> None:
        self._state.timers.within(delay, self.park, device)

    def acknowledged(self, peer: PeerState) -> None:
        if self._used.get(peer.device):
            self.schedule(peer.device)

    def review(self, delay: float) -> None:
        """Start over on a new connection."""
        self._earlier, self._slots, self._connected = self._slots, {}, self._state.stamp
        for device in {**self._state.peers, **self._used}:
            self.schedule(device, delay)

    def greeting_survived(self, stamp: int) -> None:
        """The broker has returned our greeting with this stamp."""
        if stamp > self._connected:
            return
        oldest = self._state.world.now() - REWRITE_AFTER
        earlier, self._earlier = self._earlier, {}
        for device, slots in earlier.items():
            kept = takewhile(lambda s: s.full and s.stamp < stamp and s.written > oldest, slots)
            self._slots.setdefault(device, list(kept))

    def has_new_full_slot(self) -> bool:
        """Whether a full slot has been written on this connection."""
        slots = (slot for slots in self._slots.values() for slot in slots)
        return any(slot.full and slot.stamp > self._connected for slot in slots)

    def park(self, device: bytes, *, even_if_online: bool = False) -> None:
        state = self._state
        if not state.up:
            return
        slots: list[_Slot] = []
        if peer := state.peers.get(device):
            holds = {log.name: seq for log, seq in state.owed(peer)}
            slots = self._still_needed(peer, holds)
            if even_if_online or not peer.online:
                self._top_up(peer, slots, holds)
        self._slots[device] = slots
        used, before = {slot.number for slot in slots}, self._used.get(device, set())
        for number in sorted(before - used):
            state.erase(state.topics.outgoing(device, number))
        if used != before:
            self._used[device] = used
            state.journal.put("slots", device, used)

    def _still_needed(self, peer: PeerState, holds: dict[bytes, int]) -> list[_Slot]:
        needed = []
        for slot in self._slots.get(peer.device, ()):
            ends = slot.reaches.items()
            if any(seq > holds.get(log, seq) for log, seq in ends):
                needed.append(slot)
            elif any(seq > peer.known.acked.get(log, 0) for log, seq in ends):
                return []  # It was pruned unread, so the rest must start again from the floor.
        return needed

    def _top_up(self, peer: PeerState, slots: list[_Slot], acked: dict[bytes, int]) -> None:
        state = self._state
        limit = max(2, min(MAX_SLOTS, RETAINED_BUDGET // (len(state.peers) + 1) ** 2))

        def parked() -> dict[bytes, int]:
            return {
                log: max([seq, *(slot.reaches.get(log, 0) for slot in slots)])
                for log, seq in acked.items()
            }

        def unparked() -> bool:
            return any(seq < state.logs.head(log) for log, seq in parked().items())

        # New entries take a slot of their own, so each is published about once. Only when slots
        # run out are the part-filled ones packed together.
        if len(slots) >= limit and unparked():
            del slots[next((n for n, slot in enumerate(slots) if not slot.full), len(slots)) :]
        while len(slots) < limit and (runs := state.logs.fill(peer.device, parked())):
            number = min(set(range(limit)) - {slot.number for slot in slots})
            slot = _Slot(number, {run.log: run.last for run in runs}, state.world.now())
            slots.append(slot)
            slot.full = unparked() or sum(run.size for run in runs) > MAX_RUN * 0.9
            frame = Frame(runs=runs)
            if peer.told != state.version and len(state.presence) <= SMALL_PRESENCE:
                frame.presence = state.presence
            topic = state.topics.outgoing(peer.device, number)
            state.publish(topic, frame, [peer.keys], retain=True)
            slot.stamp = state.stamp
