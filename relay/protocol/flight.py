"""What is on its way to one member, and how long its answers take."""

import math
from collections import deque
from typing import NamedTuple

from relay.protocol.frames import Run

WINDOW = 1024 * 1024  # Bytes that may be pushed to a member and not yet acknowledged.
MAX_QUESTIONS = 8  # That are remembered, to time their answers.


class _Push(NamedTuple):
    last: int
    size: int
    stamp: int
    time: float


class Flight:
    def __init__(self) -> None:
        self.size = 0  # Bytes pushed and not acknowledged.
        # For a log that is no longer pushed: the last entry that was sent.
        self.stopped: dict[bytes, int] = {}
        self.replied = 0  # The stamp of our last reply to its wants.
        self.round_trip = 0.0  # Smoothed seconds from a question to its answer.
        self.congested_until = -math.inf  # Its link, by what it last said.
        self._pushed: dict[bytes, deque[_Push]] = {}
        self._asked: dict[int, float] = {}

    def takes(self, log: bytes, after: int) -> bool:
        """Whether to push what follows `after`. Once one run is held back, so are later ones."""
        if self.stopped.get(log, after) < after or self.size >= WINDOW:
            self.stopped.setdefault(log, after)
            return False
        self.stopped.pop(log, None)
        return True

    def pushed(self, run: Run, stamp: int, now: float) -> None:
        push = _Push(run.last, run.size, stamp, now)
        self._pushed.setdefault(run.log, deque()).append(push)
        self.size += push.size

    def reached(self, log: bytes, seq: int) -> None:
        """The member holds the log this far, or has been sent it in a reply."""
        if log in self.stopped:
            self.stopped[log] = max(seq, self.stopped[log])

    def acknowledged(self, log: bytes, seq: int) -> None:
        self.reached(log, seq)
        pushed = self._pushed.get(log)
        while pushed and pushed[0].last <= seq:
            self.size -= pushed.popleft().size

    def dropped(self, log: bytes, holds: int, seen: int) -> float | None:
        """When the next run that it needs was pushed, if a later frame has reached it instead."""
        push = next((push for push in self._pushed.get(log, ()) if push.last > holds), None)
        return push.time if push and push.stamp < seen else None

    def clear(self) -> None:
        """One of the two has a new connection, so nothing earlier is still on its way."""
        self._pushed.clear()
        self.stopped.clear()
        self.size = self.replied = 0

    def asked(self, stamp: int, now: float) -> None:
        if len(self._asked) >= MAX_QUESTIONS:
            del self._asked[next(iter(self._asked))]
        self._asked[stamp] = now

    def answered(self, stamp: int, now: float) -> None:
        if (asked := self._asked.pop(stamp, None)) is not None:
            took = now - asked
            # Quick to grow, since too short a timeout sends everything twice.
            self.round_trip = max(took, (self.round_trip + took) / 2)
