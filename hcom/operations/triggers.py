"""Waiting for, and acting on, an agent becoming idle or blocked, or stopping."""

from hcom.chat.lookouts import AgentState
from hcom.chat.rooms import NO_PROJECT
from hcom.chat.triggers import StateReached, Trigger
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Seconds, operation


@operation(Access.ANYONE)
def wait(ctx: Context, agent: str, state: AgentState, seconds: Seconds) -> StateReached | None:
    """At once if it is in that state. None if time runs out, and an error if it stops instead."""
    room = ctx.room if ctx.known else NO_PROJECT
    return ctx.hub.triggers.wait(ctx.caller, room, agent, state, seconds)


@operation(Access.IN_PERSON)
def add(
    ctx: Context,
    agent: str,
    state: AgentState,
    then: str | None = None,
    to: list[str] | None = None,
    once: bool = False,
) -> Trigger:
    """Send `then` as the caller, or with no text tell the caller."""
    room, hidden = ctx.whereabouts()
    return ctx.hub.triggers.add(
        ctx.caller, ctx.me, room, agent, state, then, to, once, hidden=hidden
    )


@operation(Access.ANYONE)
def standing(ctx: Context) -> list[Trigger]:
    """The caller's. `history.unsubscribe` ends one."""
    return ctx.hub.triggers.of(ctx.me)
