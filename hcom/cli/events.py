"""`hcom events`."""

import math

import click
import msgspec

from hcom import model_text, text
from hcom.chat.history import Filter
from hcom.chat.subscriptions import PRESETS, Subscription
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.errors import HcomError
from hcom.operations import history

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
filter_options = parsing.options(
    *(
        click.option(flag, field, multiple=True, metavar=metavar, help=words)
        for flag, field, metavar, words in _FILTERS
    )
)


def filter_from(options: dict[str, tuple[str, ...]]) -> Filter:
    if any(not value.strip() for values in options.values() for value in values):
        raise click.UsageError("a filter is empty. Is a variable unset?")
    return Filter(reader=0, **options | {"words": " ".join(options["words"]).split()})


@click.group(cls=parsing.CommandGroup, invoke_without_command=True)
@click.option("--last", type=parsing.COUNT, metavar="N", help="How many (default 20).")
@click.option("--after-id", type=parsing.EVENT_ID, help="Only events after this one.")
@click.option("--id", "only", type=parsing.EVENT_ID, help="Only this event.")
@click.option("--all", "everything", is_flag=True, help="Archived events too.")
@filter_options
@parsing.wait_option("--wait", default=60, help="Print the next match, or exit 1")
@click.option("--follow", is_flag=True, help="Keep printing matches as they happen.")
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
    wanted, only_next = filter_from(filters), wait is not None and not follow
    if only is not None:
        print_span(request, wanted, history.Span(only - 1, only))
        return
    if request.resumed is not None:
        last, after_id = None, request.resumed
    elif only_next:
        last = 0 if after_id is None else None
    elif after_id is None:
        last = DEFAULT_LAST if last is None else last
        after_id = 0 if everything else None
    span = request.call(history.span, wanted, last, after_id)
    if not only_next:
        print_span(request, wanted, span)
    if not (follow or only_next):
        return
    request.flush(resume=(cursor := span.after if only_next else span.upto))
    seconds = math.inf if wait is None else wait
    while page := request.call(history.next_page, wanted, cursor, seconds):
        if only_next:
            request.out_json(page[0])
            return
        request.out_json(*page)
        request.flush(resume=(cursor := page[-1].id))
    if only_next:
        raise HcomError(f"nothing matched within {wait:g} s.")


def print_span(request: Request, wanted: Filter, span: history.Span) -> None:
    for page in history.pages(request, wanted, span):
        request.out_json(*page)
        request.flush(resume=page[-1].id)


@parsing.subcommand(events)
@click.argument("preset", required=False, type=click.Choice(["list", *PRESETS]))
@filter_options
@click.option("--once", is_flag=True, help="End after the first match.")
@parsing.name_option
def sub(request: Request, preset: str | None, once: bool, **filters: tuple[str, ...]) -> None:
    """Get a message whenever a matching event happens, on any device.

    Give filters or a preset. With neither, or with `list`, show your subscriptions.

    \b
      hcom events sub --from nova --search deployed --once
      hcom events sub blocked
    """
    wanted = filter_from(filters)
    if any(filters.values()) or once:
        if preset or not any(filters.values()):
            raise click.UsageError("give either a preset, or filters with or without --once.")
        made = request.call(history.subscribe, wanted, once)
        request.report(_shown(made), lambda: f"Subscribed as {made.id}.")
    elif preset and preset in PRESETS:
        request.call(history.subscribe_to_preset, preset)
        request.report({"id": preset}, lambda: f"Subscribed as {preset}.")
    else:
        held = [_shown(each) for each in request.call(history.subscriptions)]
        lines = model_text.defused("\n".join(map(text.json_line, held)), is_json=True)
        request.report(held, lambda: lines or "No subscriptions.")


def _shown(subscription: Subscription) -> dict[str, object]:
    filters = msgspec.to_builtins(subscription.filter) or {}
    wanted = {field: values for field, values in filters.items() if values and field != "reader"}
    return {"id": subscription.id, "filter": wanted, "once": subscription.once}


@parsing.subcommand(events)
@click.argument("subscription_id", metavar="ID")
@parsing.name_option
def unsub(request: Request, subscription_id: str) -> None:
    """End a subscription.

    \b
      hcom events unsub sub-3fa9c1
    """
    request.call(history.unsubscribe, subscription_id)
    request.report({"removed": subscription_id}, lambda: f"Ended {subscription_id}.")
