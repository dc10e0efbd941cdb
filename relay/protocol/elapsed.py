"""Time that has really passed, whatever the wall clock says.

Within one boot of the machine it is known exactly. Across two it is not, and each class here errs
on its safe side: the stopwatch, which decides what is pruned, counts none of the gap, and a term,
which decides who is let in, ends if the wall clock says so or has gone back.
"""

import math

from msgspec import Struct

from relay.protocol.journal import Journal
from relay.protocol.world import World

MAX_TERM = 2**31  # Seconds.


class _Reading(Struct):
    seconds: float
    boot: bytes
    uptime: float


class Stopwatch:
    """Seconds since the journal was made, never more than have passed."""

    def __init__(self, journal: Journal, world: World) -> None:
        self._journal, self._world = journal, world
        last, uptime = journal.records("stopwatch", _Reading).get(b""), world.uptime()
        self._offset = -uptime
        if last:
            same_boot = last.boot == world.boot and last.uptime <= uptime
            self._offset = last.seconds - (last.uptime if same_boot else uptime)

    def read(self) -> float:
        return self._offset + self._world.uptime()

    def save(self) -> None:
        uptime = self._world.uptime()
        reading = _Reading(self._offset + uptime, self._world.boot, uptime)
        self._journal.put("stopwatch", b"", reading)


class Term(Struct, kw_only=True):
    """A stored record that lasts for a limited time."""

    deadline: int = 0  # Unix time.
    lasts: int = MAX_TERM
    boot: bytes = b""
    ends: float = 0  # At this uptime of that boot.

    def begin(self, world: World, seconds: float) -> None:
        self.lasts = math.ceil(min(seconds, MAX_TERM))
        self.deadline = math.ceil(max(0, world.wall())) + self.lasts
        self.boot, self.ends = world.boot, world.uptime() + self.lasts

    def left(self, world: World) -> float:
        """Seconds, which are negative once it is over."""
        if self.boot == world.boot:
            return self.ends - world.uptime()
        left = self.deadline - world.wall()
        return left if left <= self.lasts + 1 else -1
