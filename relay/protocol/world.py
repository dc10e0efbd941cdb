"""Clocks, randomness and timers, passed to the protocol so that a simulation can replace them."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random, SystemRandom


def _uptime() -> float:
    """Unlike `time.monotonic` on Linux and macOS, this goes on while the machine sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    if sys.platform == "win32":
        return time.monotonic()
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def _boot() -> bytes:
    """Where the system does not name its boots, each process counts as one."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        return os.urandom(16)


@dataclass(frozen=True)
class World:
    now: Callable[[], float] = time.monotonic
    wall: Callable[[], float] = time.time  # Never decides whether an event is accepted.
    random: Random = field(default_factory=SystemRandom)
    uptime: Callable[[], float] = _uptime
    boot: bytes = field(default_factory=_boot)  # Uptimes of one boot can be compared.


class Timers:
    """Deadlines for calls. A call, with its arguments, is pending at most once."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._due: dict[tuple[Callable[..., None], tuple[bytes, ...]], float] = {}

    def within(self, delay: float, action: Callable[..., None], *args: bytes) -> None:
        """Call after `delay`, unless the call is already due sooner."""
        when = self._now() + delay
        self._due[action, args] = min(when, self._due.get((action, args), when))

    def after(self, delay: float, action: Callable[..., None], *args: bytes) -> None:
        """Call after `delay`, and not before."""
        self._due[action, args] = self._now() + delay

    def cancel(self, action: Callable[..., None], *args: bytes) -> bool:
        return self._due.pop((action, args), None) is not None

    def pending(self, action: Callable[..., None], *args: bytes) -> bool:
        return (action, args) in self._due

    def next(self) -> float | None:
        return min(self._due.values(), default=None)

    def run(self) -> None:
        now = self._now()
        for call in [call for call, when in self._due.items() if when <= now]:
            if self._due.get(call, now + 1) <= now:  # An earlier call may have moved this one.
                del self._due[call]
                call[0](*call[1])
