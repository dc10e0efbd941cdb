"""`hcom clear` and `hcom archive`."""

import click

from hcom import text
from hcom.cli import parsing
from hcom.cli.events import filter_from, filter_options, print_span
from hcom.cli.request import Request
from hcom.operations import history


@parsing.command()
def clear(request: Request) -> None:
    """Archive the conversation and start a fresh view.

    Nothing is deleted. Agents, unread and unsent mail, the board and other devices are untouched.

    \b
      hcom clear
    """
    made = request.call(history.clear)
    words = made and (
        f"Archived {text.plural(made.messages, 'message')}. "
        f"Read them with `hcom archive {made.number}`."
    )
    request.report({"archive": made}, lambda: words or "The view is already empty.")


@parsing.command()
@click.argument("number", type=int, required=False, metavar="[N]")
@click.option("--last", type=parsing.COUNT, metavar="N", help="Only the last events.")
@filter_options
def archive(
    request: Request, number: int | None, last: int | None, **filters: tuple[str, ...]
) -> None:
    """List archived conversations, or print one as `events` does.

    \b
      hcom archive
      hcom archive 2 --type message --search deploy
    """
    if number is None:
        if last is not None or any(filters.values()):
            raise click.UsageError("name an archive to search, or use `hcom events --all`.")
        found = request.call(history.archives)
        rows = [(str(each.number), each.cleared[:16], str(each.messages)) for each in found]
        table = text.table([("N", "CLEARED (UTC)", "MESSAGES"), *rows])
        request.report(found, lambda: table if found else "Nothing is archived.")
        return
    chosen, wanted = request.call(history.archive, number), filter_from(filters)
    span = request.call(history.span, wanted, last, chosen.after_id, chosen.last_id)
    print_span(request, wanted, span._replace(after=request.resumed or span.after))
