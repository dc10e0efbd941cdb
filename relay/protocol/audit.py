"""Reading parked frames back before going offline, since a broker may confirm one and lose it.

A sender cannot open what it sealed for another, so it knows each frame by a checksum. One page is
read at a time, as its recipient would.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from relay.protocol.state import GroupState

LASTS = 5.0  # Seconds without a question after which the device is taken to be staying.
MAX_REWRITES = 2  # In a row, after which no more was there than before.


class Written(NamedTuple):
    topic: str
    checksum: int


@dataclass(eq=False)
class ReadBack:
    """One subscription. The same topics may need another."""

    topics: str
    sought: frozenset[Written]
    heard_at: float


class Audit:
    """What one broker has been seen to hold, during one departure."""

    def __init__(self, state: GroupState, lapsed: Callable[[], None]) -> None:
        self._state, self._lapsed = state, lapsed
        self.reset()

    def reset(self) -> None:
        self.begun = False
        self.reading: ReadBack | None = None
        self.given_up: set[bytes] = set()
        self._found: set[Written] = set()
        self._gaps: dict[bytes, tuple[int, int]] = {}  # The furthest, and the rewrites since.
        self._state.timers.cancel(self._lapsed)

    def prolong(self) -> None:
        if self.begun:
            self._state.timers.after(LASTS, self._lapsed)

    def heard(self, topic: str, payload: bytes) -> None:
        """The broker retains this."""
        if self.reading and (frame := Written(topic, zlib.crc32(payload))) in self.reading.sought:
            self._found.add(frame)
            self.reading.heard_at = self._state.world.now()

    def found(self, frames: Sequence[Written]) -> int:
        """How many have come back, before the first that has not."""
        return next((n for n, frame in enumerate(frames) if frame not in self._found), len(frames))

    def is_missing(self, frames: Sequence[Written], topics: str) -> bool:
        """Ask for the first of these, which is under `topics`. True once it is overdue."""
        state, reading, now = self._state, self.reading, self._state.world.now()
        if not (reading and reading.topics == topics and frames[0] in reading.sought):
            self.begun, self.reading = True, ReadBack(topics, frozenset(frames), now)
            self.prolong()
        elif now - reading.heard_at > state.patience() and not state.congested():
            self.reading = None
            return True
        return False

    def is_worth_rewriting(self, device: bytes, gap: int) -> bool:
        furthest, rewrites = self._gaps.get(device, (gap, 0))
        rewrites = 1 if gap > furthest else rewrites + 1
        self._gaps[device] = max(gap, furthest), rewrites
        if rewrites > MAX_REWRITES:
            self.given_up.add(device)
        return device not in self.given_up
