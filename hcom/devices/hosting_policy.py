"""When this device runs a broker. It is given the facts and the time, and does no I/O.

In `auto`, with the link on:

| Phase | Reaches no other broker | Reaches one, but is relied on | Reaches one |
|---|---|---|---|
| IDLE | CUT_OFF | IDLE | IDLE |
| CUT_OFF | SERVING, once due | IDLE | IDLE |
| SERVING | SERVING | SERVING | SPARE |
| SPARE | SERVING | SERVING | IDLE, once due |

- Devices that are cut off together may all start. Their waits to stop differ, so they stop one by
  one until the last reaches no other.
- A host is a member, so it holds all that was parked on its broker, and passes that on itself. With
  its link off it cannot, so then a broker that runs is not stopped.
"""

import math
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

# All in seconds. The first in line starts sooner, which often spares the others.
FIRST_STARTS_AFTER, OTHERS_START_AFTER = 1.5, 3.5
STOP_AFTER, STOP_STAGGER = 180.0, 20.0


class HostMode(StrEnum):
    ON = auto()
    OFF = auto()
    AUTO = auto()


class HostPhase(Enum):
    IDLE = auto()
    CUT_OFF = auto()
    SERVING = auto()
    SPARE = auto()


@dataclass(frozen=True)
class HostFacts:
    mode: HostMode
    link_on: bool = True
    reaches_another: bool = False
    # A member shares no other broker with this device, or a token that names this one is open.
    relied_on: bool = False
    # An invite is being made, and has no other broker to name.
    wanted_now: bool = False
    first_in_line: bool = False
    # How many of the other devices that are hosting come before this one.
    hosts_before: int = 0


@dataclass(frozen=True)
class HostState:
    phase: HostPhase = HostPhase.IDLE
    due: float = math.inf  # When to `step` again, even if no fact changes.

    @property
    def hosting(self) -> bool:
        return self.phase in (HostPhase.SERVING, HostPhase.SPARE)


_IDLE, _SERVING = HostState(HostPhase.IDLE), HostState(HostPhase.SERVING)


def step(state: HostState, facts: HostFacts, now: float) -> HostState:
    if facts.mode is not HostMode.AUTO:
        return _SERVING if facts.mode is HostMode.ON else _IDLE
    if not facts.link_on:
        return _SERVING if state.hosting else _IDLE
    if facts.wanted_now:
        return _SERVING
    if state.hosting:
        if facts.relied_on or not facts.reaches_another:
            return _SERVING
        if state.phase is HostPhase.SERVING:
            return HostState(HostPhase.SPARE, now + STOP_AFTER + STOP_STAGGER * facts.hosts_before)
        return _IDLE if now >= state.due else state
    if facts.reaches_another:
        return _IDLE
    if state.phase is HostPhase.IDLE:
        wait = FIRST_STARTS_AFTER if facts.first_in_line else OTHERS_START_AFTER
        return HostState(HostPhase.CUT_OFF, now + wait)
    return _SERVING if now >= state.due else state
