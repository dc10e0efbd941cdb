"""Answering what agents ask of their user, and interrupting them."""

from typing import TYPE_CHECKING

from hcom import text
from hcom.agents.records import Status
from hcom.chat.sending import Outgoing, check
from hcom.config import keys
from hcom.errors import BadInput, HcomError, NotAllowed, NotFound
from hcom.eventlog.records import HERE
from hcom.operations import chat
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Seconds, operation
from hcom.steering.records import Choice, Decision, Interrupted, Pending, is_id

if TYPE_CHECKING:
    from hcom.agents.table import Agent


@operation(Access.HUMAN)
def pending(ctx: Context, seconds: Seconds = 0) -> list[Pending]:
    """What agents are waiting on, on all devices. It waits up to `seconds` for there to be any."""
    found = ctx.hub.approvals.fetch(ctx.caller, seconds)
    ctx.hub.approvals.mark_seen(found)
    return found


@operation(Access.HUMAN)
def unheard(ctx: Context) -> list[str]:
    """After `pending`: a sentence for each device whose requests it could not include."""
    return list(ctx.hub.approvals.unheard().values())


@operation(Access.HUMAN)
def unseen(ctx: Context, which: str) -> Pending | None:
    """The request that an agent's name stands for, if it must be shown before it is approved."""
    found = None if is_id(which) else _of_agent(ctx, which)
    return None if not found or found.obstacle or ctx.hub.approvals.was_seen(found.id) else found


@operation(Access.HUMAN)
def decide(
    ctx: Context, which: str, choice: Choice, words: list[str], digest: str | None = None
) -> Pending:
    """Answer the request with this id, or this agent's only one, and return it.

    An id stands for one text, whose `digest` a front end that holds it gives too. A name stands for
    no text, so by name only what `pending` has shown on this device can be allowed.
    """
    approvals = ctx.hub.approvals
    request = _with_id(ctx, which.lower()) if is_id(which) else _of_agent(ctx, which)
    if request and not (is_id(which) or choice is Choice.DENY or approvals.was_seen(request.id)):
        if not request.obstacle:
            raise HcomError(
                f"you have not been shown what {request.agent} asks now, so nothing was done. "
                "See `hcom pending`."
            )
        digest = ""  # Its device says why not, and allows nothing if the obstacle has just gone.
    by = ctx.hub.agents.signature(ctx.me, ctx.caller.settings)
    if not request:  # No digest is empty, so its device can only say what became of it.
        try:
            approvals.decide(ctx.caller, by, Decision(which.lower(), "", choice))
        except NotFound as error:
            raise NotFound(" ".join([str(error), *unheard(ctx)])) from None
        raise NotFound(f"no agent is waiting on {which}. See `hcom pending`.")
    shown = request.digest if digest is None else digest
    approvals.decide(ctx.caller, by, Decision(request.id, shown, choice, words))
    return request


def _with_id(ctx: Context, key: str) -> Pending | None:
    approvals = ctx.hub.approvals
    known = next((each for each in approvals.listed() if each.id == key and each.digest), None)
    return known or next((each for each in approvals.fetch(ctx.caller) if each.id == key), None)


def _of_agent(ctx: Context, address: str) -> Pending:
    """Its own request or, if it has none, that of a subagent of its."""
    agent, approvals = _one_agent(ctx, address), ctx.hub.approvals
    label, every = ctx.hub.agents.label_of(agent), approvals.fetch(ctx.caller, only=agent.device)
    found = [each for each in every if each.agent == label]
    found = found or [each for each in every if each.parent == label]
    if len(found) > 1:
        ids = ", ".join(each.id for each in found)
        raise BadInput(f"{label} has {len(found)} requests. Name one: {ids}. See `hcom pending`.")
    if not found and (why := approvals.unheard().get(agent.device)):
        raise HcomError(f"{why} Nothing was done.")
    if not found:
        raise NotFound(f"{label} is not waiting for an answer, so nothing was done.")
    return found[0]


def _one_agent(ctx: Context, address: str) -> "Agent":
    """Never a tag's agents, or all. One of this device comes before its namesakes."""
    book, wanted = ctx.hub.chat.address_book(), address.removeprefix("@").lower()
    name = wanted.partition(":")[0]
    found = [
        each
        for each in book.candidates(wanted)
        if name in (each.name, each.full_name) and not each.is_human
    ]
    found = [each for each in found if each.device == HERE] or found
    if len(found) > 1:
        raise BadInput(f"{address!r} could be {' or '.join(map(book.qualified, found))}.")
    if not found:
        near = text.suggestion(name, (each.full_name for each in ctx.hub.agents.live()))
        raise NotFound(f"there is no agent {address!r}.{near or ' See `hcom list`.'}")
    return found[0]


@operation(Access.IN_PERSON)
def interrupt(ctx: Context, address: str, words: str = "") -> Interrupted:
    """End the agent's turn, and then send it `words`. If the first fails, nothing is sent."""
    agent = _one_agent(ctx, address)
    if agent.id == ctx.me.id:
        raise BadInput("an agent cannot interrupt itself. End your turn instead.")
    if agent.device != HERE:
        ctx.check(Access.HUMAN)
    elif agent.status == Status.BLOCKED and not ctx.is_surely_human:  # That would be a denial.
        raise NotAllowed(f"{agent.full_name} is waiting for the human's answer.")
    if words:
        check(Outgoing(words), ctx.caller.settings[keys.MAX_MESSAGE_SIZE])
    by = ctx.hub.agents.signature(ctx.me, ctx.caller.settings)
    was_busy = ctx.hub.interrupts.interrupt(ctx.caller, by, agent)
    to = [ctx.hub.chat.address_book().address_of(agent)]
    label = ctx.hub.agents.label_of(agent)
    if not words:
        return Interrupted(label, was_busy)
    (sent,) = chat.send(ctx, [Outgoing(words, to)])
    return Interrupted(label, was_busy, sent.event_id, sent.render())
