"""Reading, archiving and subscribing to the history. None of it marks mail as read."""

import math
import time
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec

from hcom.chat import times
from hcom.chat.archives import Archive
from hcom.chat.history import Filter, Line
from hcom.chat.short_ids import MessageId
from hcom.chat.subscriptions import Subscription
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Count, Operator, Seconds, operation

MAX_THREADS = 200
MAX_RECENT = 200
DEFAULT_LAST = 20


class Span(NamedTuple):
    """The events with after < id <= upto."""

    after: Count
    upto: Count


def _readable(ctx: Context, wanted: Filter) -> Filter:
    return msgspec.structs.replace(wanted, reader=ctx.reader.id if ctx.reader else 0)


def _shown(ctx: Context, lines: list[Line], *, as_they_come: bool = False) -> list[Line]:
    """Nobody has seen what a nameless script reads, or what scrolls by in some other window."""
    name = ctx.caller.name
    reader = ctx.reader or (ctx.hub.agents.table.live_here(name) if name else None)
    if reader or (ctx.caller.origin.stdout_is_terminal and not as_they_come):
        ctx.hub.crossings.glimpsed(reader, [each.id for each in lines])
    return lines


@operation(Access.ANYONE)
def number(ctx: Context, event_id: MessageId) -> int:
    """This device's number for a short id. Other operations take that."""
    return ctx.hub.letters.ids.number(event_id)


@operation(Access.ANYONE)
def in_period(ctx: Context, wanted: Filter, since: str | None, until: str | None) -> Filter:
    """`wanted`, narrowed to times as a person types them, such as `10m` or `yesterday`."""
    start, end = times.period(since, until, time.time(), ctx.caller.env.get("TZ", ""))
    return msgspec.structs.replace(wanted, since=start, until=end)


@operation(Access.ANYONE)
def span(
    ctx: Context,
    wanted: Filter,
    last: Count | None,
    after: Count | None = None,
    upto: Count | None = None,
) -> Span:
    """Where the `last` matches lie. The bounds default to those of what is not archived."""
    history = ctx.hub.history
    query = history.compile(_readable(ctx, wanted))
    after = history.floor() if after is None else after
    newest = ctx.hub.events.newest_id()
    upto = newest if upto is None else min(upto, newest)
    return Span(after if last is None else history.start_of_last(query, last, after, upto), upto)


@operation(Access.ANYONE)
def page(ctx: Context, wanted: Filter, within: Span) -> list[Line]:
    """The first matches, oldest first. It is empty only if there are none."""
    history = ctx.hub.history
    return _shown(ctx, next(history.between(history.compile(_readable(ctx, wanted)), *within), []))


def pages(operator: Operator, wanted: Filter, within: Span) -> Iterator[list[Line]]:
    """All matches, asked for a page at a time, so that the daemon never holds more."""
    while within.after < within.upto and (found := operator.call(page, wanted, within)):
        yield found
        within = within._replace(after=found[-1].id)


@operation(Access.ANYONE)
def next_page(
    ctx: Context, wanted: Filter, after: Count, seconds: Seconds = math.inf
) -> list[Line]:
    """As `page`, but it waits for a match."""
    deadline = ctx.caller.deadline(seconds)
    coming = ctx.hub.history.follow(_readable(ctx, wanted), after, ctx.caller.waiter, deadline)
    return _shown(ctx, next(coming, []), as_they_come=True)


@operation(Access.ANYONE)
def recent(
    ctx: Context, wanted: Filter, last: Annotated[int, msgspec.Meta(ge=0, le=MAX_RECENT)]
) -> list[Line]:
    """In one answer, so long texts are cut. `pages` gives them whole."""
    return _shown(ctx, ctx.hub.history.recent(_readable(ctx, wanted), last))


@operation(Access.ANYONE)
def threads(ctx: Context) -> list[str]:
    return ctx.hub.history.threads(MAX_THREADS)


@operation(Access.ANYONE)
def clear(ctx: Context) -> Archive | None:
    return ctx.hub.archives.clear()


@operation(Access.ANYONE)
def archives(ctx: Context) -> list[Archive]:
    return ctx.hub.archives.all()


@operation(Access.ANYONE)
def archive(ctx: Context, number: int) -> Archive:
    return ctx.hub.archives.get(number)


@operation(Access.ANYONE)
def subscriptions(ctx: Context) -> list[Subscription]:
    return ctx.hub.subscriptions.of(ctx.me)


@operation(Access.ANYONE)
def subscribe(ctx: Context, wanted: Filter, once: bool) -> Subscription:
    """A model reads the notices of a live session or client, whoever has subscribed it."""
    reader = ctx.me.id if ctx.reader or ctx.is_taken(ctx.me) else 0
    return ctx.hub.subscriptions.add(ctx.me, msgspec.structs.replace(wanted, reader=reader), once)


@operation(Access.ANYONE)
def subscribe_to_preset(ctx: Context, preset: str) -> None:
    ctx.hub.subscriptions.add_presets(ctx.me, [preset])


@operation(Access.ANYONE)
def unsubscribe(ctx: Context, subscription_id: str) -> None:
    if not ctx.hub.triggers.remove(ctx.me, subscription_id):
        ctx.hub.subscriptions.remove(ctx.me, subscription_id)
