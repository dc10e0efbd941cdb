"""When to ask the LAN for the group's brokers.

Asking takes a process, and most absent members are only asleep. So it is done for a while after
something has changed, and beyond that only now and then, while no member is reached at all.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from relay import Scout

# All in seconds. The first lets the addresses that are known answer.
BEGIN_AFTER, LASTS, REPEAT_EVERY = 1.0, 45.0, 300.0


class Discovery:
    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._scout: Scout | None = None
        self._missing: frozenset[str] = frozenset()
        self._looking_for: frozenset[str] = frozenset()
        self._began = self.due = math.inf

    @property
    def urls(self) -> list[str]:
        """Only the pin in each shows whose it is."""
        return [each.url for each in self._scout.found] if self._scout else []

    def moved(self) -> None:
        """This machine's addresses have changed, or it has slept."""
        self._missing = self._looking_for = frozenset()

    def follow(self, relay_id: str, missing: frozenset[str], now: float, *, alone: bool) -> None:
        """`missing` has the pins of the members that are not reached."""
        from relay import Scout, lan_addresses

        if missing - self._missing:
            self._began = now if self._looking_for else now + BEGIN_AFTER
        self._missing = missing
        if alone and now >= self._began + REPEAT_EVERY:
            self._began = now
        moments = (self._began, self._began + LASTS, self._began + REPEAT_EVERY)
        self.due = min((each for each in moments if missing and each > now), default=math.inf)
        if not (missing and self._began <= now < self._began + LASTS):
            self.stop()
        elif missing - self._looking_for:
            self._scout, self._looking_for = self._scout or Scout(self._changed), missing
            self._scout.look(relay_id, missing, lan_addresses())

    def stop(self) -> None:
        self._looking_for = frozenset()
        if self._scout:
            self._scout.stop()
