"""`hcom events`."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import click
import msgspec

from hcom import text
from hcom.chat.history import Filter, Line
from hcom.chat.subscriptions import PRESETS, Subscription
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.errors import HcomError

DEFAULT_LAST = 20
_FILTERS = (
    ("--type", "types", "TYPE", "Of this type, such as message or life."),
    ("--agent", "agents", "NAME", "By or to this agent."),
    ("--from", "senders", "NAME", "By this agent."),
    ("--thread", "threads", "NAME", "In this thread."),
    ("--intent", "intents", "INTENT", "With this intent."),
    ("--action", "actions", "ACTION", "An agent was created, stopped or blocked."),
    ("--file", "files", "PATH", "Edits of a path that ends so; * is a wildcard."),
    ("--search", "words", "WORDS", "Messages with all of these words, in any case."),
)


def filter_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for flag, field, metavar, words in reversed(_FILTERS):
        function = click.option(flag, field, multiple=True, metavar=metavar, help=words)(function)
    return function


def filter_from(options: dict[str, tuple[str, ...]]) -> Filter:
    if any(not value.strip() for values in options.values() for value in values):
        raise click.UsageError("a filter is empty. Is a variable unset?")
    return Filter(**options | {"words": " ".join(options["words"]).split()})


@click.group(cls=parsing.CommandGroup, invoke_without_command=True)
@click.option("--last", type=parsing.COUNT, metavar="N", help="How many (default 20).")
@click.option("--after-id", type=parsing.EVENT_ID, help="Only events after this one.")
@click.option("--id", "only", type=parsing.EVENT_ID, help="Only this event.")
@click.option("--all", "everything", is_flag=True, help="Archived events too.")
@filter_options
@parsing.wait_option("--wait", default=60, help="Print the next match, or exit 1")
@click.option("--follow", is_flag=True, help="Keep printing matches as they happen.")
@parsing.json_option
@click.pass_context
def events(
    ctx: click.Context,
    /,
    last: int | None,
    after_id: int | None,
    only: int | None,
    everything: bool,
    wait: float | None,
    follow: bool,
    **filters: tuple[str, ...],
) -> None:
    """Print the history as JSON lines, oldest first.

    Repeats of one filter are alternatives; different filters must all hold. Looking never marks
    mail as read.

    \b
      hcom events --last 50 --type message
      hcom events --from nova --search 'tests failed' --wait 300
    """
    if ctx.invoked_subcommand:
        return
    request: Request = ctx.obj
    history, wanted = request.service.history, filter_from(filters)
    query = history.compile(wanted)
    if only is not None:
        print_pages(request, history.between(query, only - 1, only))
        return
    only_next = wait is not None and not follow
    cursor = request.resumed
    if cursor is None:
        cursor = history.newest_id()
        if only_next:
            cursor = cursor if after_id is None else after_id
        elif last is None and after_id is not None:
            print_pages(request, history.between(query, after_id, cursor))
        else:
            count = DEFAULT_LAST if last is None else last
            if after_id is None:
                after_id = 0 if everything else history.floor()
            print_pages(request, history.last(query, count, after_id, cursor))
    elif not (follow or only_next):
        print_pages(request, history.between(query, cursor, history.newest_id()))
    if not (follow or only_next):
        return

    request.flush(resume=cursor)
    deadline = request.caller.deadline(math.inf if wait is None else wait)
    pages = history.follow(wanted, cursor, request.caller.waiter, deadline)
    if follow:
        print_pages(request, pages)
    elif page := next(pages, None):
        request.out(text.json_line(page[0]))
    else:
        raise HcomError(f"nothing matched within {wait:g} s.")


def print_pages(request: Request, pages: Iterable[list[Line]]) -> None:
    for page in pages:
        request.out("\n".join(map(text.json_line, page)))
        request.flush(resume=page[-1].id)


@parsing.subcommand(events)
@click.argument("preset", required=False, type=click.Choice(["list", *PRESETS]))
@filter_options
@click.option("--once", is_flag=True, help="End after the first match.")
@parsing.name_option
@parsing.json_option
def sub(
    request: Request, preset: str | None, once: bool, name: str | None, **filters: tuple[str, ...]
) -> None:
    """Get a message whenever a matching event happens, on any device.

    Give filters or a preset. With neither, or with `list`, show your subscriptions.

    \b
      hcom events sub --from nova --search deployed --once
      hcom events sub blocked
    """
    subscriptions = request.service.subscriptions
    agent, wanted = request.service.agents.identify(request.caller, name), filter_from(filters)
    if any(filters.values()) or once:
        if preset or not any(filters.values()):
            raise click.UsageError("give either a preset, or filters with or without --once.")
        made = subscriptions.add(agent, wanted, once)
        request.report(_shown(made), lambda: f"Subscribed as {made.id}.")
    elif preset in PRESETS:
        subscriptions.add_presets(agent, [preset])
        request.report({"id": preset}, lambda: f"Subscribed as {preset}.")
    else:
        held = [_shown(each) for each in subscriptions.of(agent)]
        request.report(held, lambda: "\n".join(map(text.json_line, held)) or "No subscriptions.")


def _shown(subscription: Subscription) -> dict[str, object]:
    filters = msgspec.to_builtins(subscription.filter) or {}
    wanted = {field: values for field, values in filters.items() if values}
    return {"id": subscription.id, "filter": wanted, "once": subscription.once}


@parsing.subcommand(events)
@click.argument("subscription_id", metavar="ID")
@parsing.name_option
@parsing.json_option
def unsub(request: Request, subscription_id: str, name: str | None) -> None:
    """End a subscription.

    \b
      hcom events unsub sub-3fa9c1
    """
    agent = request.service.agents.identify(request.caller, name)
    request.service.subscriptions.remove(agent, subscription_id)
    request.report({"removed": subscription_id}, lambda: f"Ended {subscription_id}.")
