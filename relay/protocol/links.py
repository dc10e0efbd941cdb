"""One device's connection to one broker, and noticing quickly that the broker has gone silent."""

import math
from collections import deque
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from relay.packets import BrokerMessage
from relay.protocol.frames import MAX_ROUND_TRIP, Hail
from relay.protocol.outbox import Outbox
from relay.protocol.world import Timers

ONLY = ""  # The key of the link of an application that uses a single broker.
PING = BrokerMessage("", b"", False)  # Among what is to be published, this stands for MQTT's ping.
# All in seconds.
PING_AFTER = 0.15  # From a publish to the ping that vouches for it and for those that follow it.
PING_IDLE = 3.0  # Between pings to a member's broker, whose lid may close at any time.
PING_SPARE = 10.0  # Between pings to any other, while a second could take over its mail.
STALLED_AFTER = 0.25  # Of silence after a ping, beyond two round trips.
MAX_SLOWEST = 4.0


class Durability(IntEnum):
    """How likely a broker is to keep mail until its recipient comes. Higher is likelier."""

    OWN = 0  # It goes when the sender goes.
    EMBEDDED = 1
    PUBLIC = 2
    OUTSIDE = 3


class Link:
    def __init__(self, key: str, now: Callable[[], float], timers: Timers) -> None:
        self.key = key  # The application's name for it. It means nothing to other devices.
        self.up = False
        self.durability = Durability.OUTSIDE
        self.outbox = Outbox(now)
        self.pulse = Pulse(now, timers)
        self.greetings: dict[bytes, int] = {}  # The stamp of each member's newest one here.
        self.reaches: list[list[bytes]] = []  # As in `Hail`.
        self.told_round_trip = 0.0
        # When the broker was last seen to be wiped, and when what it held is written again.
        self.wiped_at = self.rewrite_at = -math.inf

    def hail(self, since: int) -> Hail:
        self.told_round_trip = self.pulse.round_trip
        return Hail(since, min(MAX_ROUND_TRIP, round(self.told_round_trip * 1000)), self.reaches)


class MemberRoute(NamedTuple):
    link: Link
    through: tuple[bytes, ...] = ()  # The members that carry the frames, in order.


class Pulse:
    """Pings a broker after publishing to it. TCP takes many seconds to report a silent end."""

    def __init__(self, now: Callable[[], float], timers: Timers) -> None:
        self._now, self._timers = now, timers
        self.on_stall: Callable[[], None] = lambda: None
        self.constant = False  # Ping even when nothing is published.
        self.spared = False  # Another link is up.
        self.stalled = False
        self.due = False  # A ping is to go out.
        self.heard_at = -math.inf
        self._sent_at: float | None = None
        self._again = False
        self._samples: deque[float] = deque([0.0], maxlen=8)
        self._slowest = 0.0  # Of late. On a slow link, a ping waits behind frames.

    @property
    def round_trip(self) -> float:
        return min(self._samples)

    def start(self, round_trip: float) -> None:
        self.stop()
        self._samples.clear()
        self._samples.append(round_trip)
        self._rest()

    def stop(self) -> None:
        self.stalled = self.due = self._again = False
        self._sent_at, self._slowest = None, 0.0
        self._timers.cancel(self._ping)
        self._timers.cancel(self._expire)

    def check(self) -> None:
        if self._sent_at is None:
            self._timers.within(PING_AFTER, self._ping)
        else:
            self._again = True

    def answered(self) -> None:
        if self._sent_at is None:
            return
        took = self._now() - self._sent_at
        self._samples.append(took)
        self._slowest = min(MAX_SLOWEST, max(took, self._slowest * 0.7))
        self._sent_at, self.stalled = None, False
        self._timers.cancel(self._expire)
        self._rest()
        if self._again:
            self.check()

    @property
    def _allowance(self) -> float:
        return max(STALLED_AFTER + 2 * self.round_trip, 1.5 * self._slowest)

    def _rest(self) -> None:
        if self.constant or self.spared:
            self._timers.within(PING_IDLE if self.constant else PING_SPARE, self._ping)

    def _ping(self) -> None:
        self._sent_at, self.due, self._again = self._now(), True, False
        self._timers.after(self._allowance, self._expire)

    def _expire(self) -> None:
        if (left := self.heard_at + self._allowance - self._now()) > 0.001:
            self._timers.after(left, self._expire)
        else:
            self.stalled = True
            self.on_stall()
