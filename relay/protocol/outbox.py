"""Frames on their way to one broker: waiting for their commit, their turn, or its confirmation."""

import math
from collections import deque
from collections.abc import Callable

from relay.packets import BrokerMessage
from relay.protocol.pace import Pace

MAX_QUEUED = 512  # Past this, live frames are dropped: members fetch what they miss.
# Retained frames that may be unconfirmed before parking pauses.
MIN_WINDOW, MAX_WINDOW = 2, 10
QUEUEING = 0.25  # Seconds that parking may add to a live frame's way before its window shrinks.


class Outbox:
    def __init__(self, now: Callable[[], float]) -> None:
        self.pace = Pace(now)
        self.round_trip = 0.0  # Seconds to the broker and back, when nothing is queued.
        self.congested_at = -math.inf  # When the link last said that bytes are queued on it.
        self._now = now
        self._queue: deque[BrokerMessage] = deque()
        # For each topic, when its unconfirmed retained frames were queued.
        self._unconfirmed: dict[str, deque[float]] = {}
        self._window = MIN_WINDOW

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def has_room(self) -> bool:
        """Whether another retained frame can go without holding up live ones."""
        return len(self._unconfirmed) < self._window

    def takes(self, frames: int) -> bool:
        """Whether so many frames that can wait would leave room for the others."""
        return len(self._queue) + frames <= MAX_QUEUED // 2

    def awaits(self, topic: str) -> bool:
        return topic in self._unconfirmed

    def add(self, topic: str, payload: bytes, retain: bool) -> None:
        if retain:
            waiting = self._unconfirmed.setdefault(topic, deque())
            if waiting and (old := next((m for m in self._queue if m.topic == topic), None)):
                self._queue.remove(old)  # It would be replaced at the broker anyway.
                waiting.pop()
            waiting.append(self._now())
        if retain or len(self._queue) < MAX_QUEUED:
            self._queue.append(BrokerMessage(topic, payload, retain))

    def confirm(self, topic: str) -> None:
        """The broker has taken the oldest retained frame that was published there."""
        if waiting := self._unconfirmed.get(topic):
            quick = self._now() - waiting.popleft() < 2 * self.round_trip + QUEUEING
            self._window = max(MIN_WINDOW, min(MAX_WINDOW, self._window + (1 if quick else -1)))
            if not waiting:
                del self._unconfirmed[topic]

    def clear(self) -> None:
        self._queue.clear()
        self._unconfirmed.clear()

    def rush(self) -> list[BrokerMessage]:
        """All that is queued, whatever the pace."""
        taken = list(self._queue)
        self.clear()
        return taken

    def next(self) -> float | None:
        """When `take` will next have something."""
        return self.pace.next() if self._queue else None

    def take(self) -> list[BrokerMessage]:
        taken = []
        while (due := self.next()) is not None and due <= self._now():
            taken.append(self._queue.popleft())
            self.pace.published()
        return taken
