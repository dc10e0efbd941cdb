"""Learning how many publishes a second a broker allows, and keeping under that.

MQTT 3.1.1 announces no limit. A broker enforces one by hanging up or by dropping publishes, so
either, soon after a burst, is a strike. One strike may be chance. From the second, each lowers the
rate a step. After a calm spell the next step up is tried, ever more rarely if it fails.
"""

import math
from collections import deque
from collections.abc import Callable

PUBLIC_RATE = 8  # Free brokers cut clients off at 10.
RATES = (80, 40, 20, PUBLIC_RATE, 4, 2)  # AWS IoT allows 100.
SMALLEST_BURST = 6  # Publishes in a second that an unpaced device must reach to be blamed.
# In seconds.
BLAME = 20.0  # How long after a burst a loss is put down to it.
SETTLE = 1.0  # Losses this close together come from one burst.
CALM = 600.0
MAX_CALM = 86400.0


class Pace:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.rate: int | None = None  # Publishes in any second.
        self.losses = 0  # Whatever their cause. Whoever looks into them resets this.
        self._ceiling: int | None = None
        self._learns = False
        self._sent: deque[float] = deque(maxlen=2 * RATES[0])
        self._bursts: dict[int, int] = {}  # For each recent second, the most publishes in a second.
        self._struck = self._changed = -math.inf
        self._calm = CALM
        self._trying = False  # The last change was a step up.

    def begin(self, rate: int | None, *, ceiling: int | None, learns: bool) -> None:
        """Start on a broker, at the `rate` that was learnt of it before."""
        self.rate, self._ceiling, self._learns = rate or ceiling, ceiling, learns
        self._changed = self._now()

    def acquit(self) -> None:
        """The losses had another cause than the rate."""
        self.rate, self._struck, self._trying = self._ceiling, -math.inf, False

    def next(self) -> float:
        """When the next publish may go."""
        if self.rate and len(self._sent) >= self.rate:
            return self._sent[-self.rate] + 1
        return self._now()

    def published(self) -> None:
        now = self._now()
        while self._sent and self._sent[0] < now - 1:
            self._sent.popleft()
        self._sent.append(now)
        if int(now) not in self._bursts:
            self._bursts = {at: n for at, n in self._bursts.items() if at > now - BLAME}
        self._bursts[int(now)] = max(len(self._sent), self._bursts.get(int(now), 0))
        if self.rate != self._ceiling and now - self._changed > self._calm:
            higher = [rate for rate in RATES if self.rate and rate > self.rate]
            self.rate, self._changed, self._trying = min(higher, default=None), now, True

    def strike(self, sent: float | None = None) -> None:
        """The broker has hung up on us, or dropped a publish that was `sent` at that time."""
        self.losses += 1
        now = self._now()
        burst = max((n for at, n in self._bursts.items() if at > now - BLAME), default=0)
        needed = min(SMALLEST_BURST, self.rate or SMALLEST_BURST)
        settling = (now if sent is None else sent) - self._struck < SETTLE
        if not self._learns or burst < needed or settling:
            return
        again, self._struck = now - self._struck < CALM, now
        self._bursts = {}
        failed_try = self._trying and now - self._changed < CALM
        if again or failed_try:
            if failed_try:
                self._calm = min(MAX_CALM, self._calm * 4)
            lower = [rate for rate in RATES if rate < min(burst, self.rate or burst)]
            self.rate, self._changed, self._trying = max(lower, default=RATES[-1]), now, False
