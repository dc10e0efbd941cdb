"""Frames that wait for their transaction to commit and, on a public broker, for their turn."""

from collections import deque
from collections.abc import Callable

from relay.packets import BrokerMessage

PUBLIC_RATE = 8  # Publishes in any second. Free brokers cut clients off at 10.
MAX_QUEUED = 512  # Past this, live frames are dropped: members fetch what they miss.


class Outbox:
    def __init__(self, now: Callable[[], float]) -> None:
        self.capped = False
        self._now = now
        self._queue: deque[BrokerMessage] = deque()
        self._recent: deque[float] = deque(maxlen=PUBLIC_RATE)

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, topic: str, payload: bytes, retain: bool) -> None:
        if retain:  # It would replace an earlier one at the broker anyway.
            self._queue = deque(queued for queued in self._queue if queued.topic != topic)
        if retain or len(self._queue) < MAX_QUEUED:
            self._queue.append(BrokerMessage(topic, payload, retain))

    def clear(self) -> None:
        self._queue.clear()

    def next(self) -> float | None:
        """When `take` will next have something."""
        if not self._queue:
            return None
        return self._recent[0] + 1 if len(self._recent) == PUBLIC_RATE else self._now()

    def take(self) -> list[BrokerMessage]:
        taken = []
        while (due := self.next()) is not None and due <= self._now():
            taken.append(self._queue.popleft())
            if self.capped:
                self._recent.append(self._now())
        return taken
