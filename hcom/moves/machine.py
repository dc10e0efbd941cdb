"""Which device has an agent while it moves. There is no input or output here.

The source alone decides. It hands over only once the target has the agent running, and until then
may call the move off at any time, so a cut never keeps an agent from the device that it is on.

The decision is an event in the source's log, made in the transaction that ends its agent. It is
never taken back, and it reaches the target however long either is away.

The target's agent is hidden, and gets no mail, until that event comes. The target may give up
until it has said that it is ready. After that it only waits, through restarts too.

A copy takes nothing from the source, so it needs no decision: it is there once it is ready.
"""

from enum import Enum, StrEnum, auto
from typing import Generic, NamedTuple, TypeVar


class MoveState(StrEnum):
    """At the source."""

    WAITING = auto()  # For the agent's turn to end.
    SENDING = auto()
    STARTING = auto()  # The target has it all, and is starting the agent.
    HANDED_OVER = auto()  # The agent has ended here, and the target has yet to say that it heard.
    DONE = auto()
    FAILED = auto()


class ArrivalState(StrEnum):
    """At the target."""

    FETCHING = auto()
    STARTING = auto()
    READY = auto()
    ARRIVED = auto()
    DROPPED = auto()


class Happening(Enum):
    TURN_ENDED = auto()
    FETCHED = auto()
    READY = auto()
    COPY_READY = auto()
    HANDED_OVER = auto()
    CONFIRMED = auto()
    # Any failure of this device's own, its daemon's restart among them.
    FAILED = auto()
    # The source's word that it keeps the agent, or its leaving the group.
    CALLED_OFF = auto()


class Effect(Enum):
    """What must be done in the transaction that stores the new state."""

    NOTHING = auto()
    HAND_OVER = auto()  # Tell the group, and end the agent.
    CALL_OFF = auto()  # Tell the target, and give the agent its mail again.
    TAKE_OVER = auto()  # Show the agent, and give it its mail and its claims.
    DROP = auto()  # End the hidden agent.


State = TypeVar("State", MoveState, ArrivalState)


class MoveStep(NamedTuple, Generic[State]):
    state: State
    effect: Effect = Effect.NOTHING


# A pair that is not here changes nothing, so any happening may be repeated, or come late.
AT_SOURCE: dict[tuple[MoveState, Happening], MoveStep[MoveState]] = {
    (MoveState.WAITING, Happening.TURN_ENDED): MoveStep(MoveState.SENDING),
    (MoveState.SENDING, Happening.FETCHED): MoveStep(MoveState.STARTING),
    (MoveState.STARTING, Happening.READY): MoveStep(MoveState.HANDED_OVER, Effect.HAND_OVER),
    (MoveState.STARTING, Happening.COPY_READY): MoveStep(MoveState.DONE),
    (MoveState.HANDED_OVER, Happening.CONFIRMED): MoveStep(MoveState.DONE),
    (MoveState.WAITING, Happening.FAILED): MoveStep(MoveState.FAILED, Effect.CALL_OFF),
    (MoveState.SENDING, Happening.FAILED): MoveStep(MoveState.FAILED, Effect.CALL_OFF),
    (MoveState.STARTING, Happening.FAILED): MoveStep(MoveState.FAILED, Effect.CALL_OFF),
}
_DROP = MoveStep(ArrivalState.DROPPED, Effect.DROP)
AT_TARGET: dict[tuple[ArrivalState, Happening], MoveStep[ArrivalState]] = {
    (ArrivalState.FETCHING, Happening.FETCHED): MoveStep(ArrivalState.STARTING),
    (ArrivalState.STARTING, Happening.READY): MoveStep(ArrivalState.READY),
    (ArrivalState.STARTING, Happening.COPY_READY): MoveStep(ArrivalState.ARRIVED),
    (ArrivalState.READY, Happening.HANDED_OVER): MoveStep(ArrivalState.ARRIVED, Effect.TAKE_OVER),
    (ArrivalState.FETCHING, Happening.FAILED): _DROP,
    (ArrivalState.STARTING, Happening.FAILED): _DROP,
    (ArrivalState.FETCHING, Happening.CALLED_OFF): _DROP,
    (ArrivalState.STARTING, Happening.CALLED_OFF): _DROP,
    (ArrivalState.READY, Happening.CALLED_OFF): _DROP,
}
UNDECIDED = (MoveState.WAITING, MoveState.SENDING, MoveState.STARTING)
UNSETTLED = (ArrivalState.FETCHING, ArrivalState.STARTING, ArrivalState.READY)
