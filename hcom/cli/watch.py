"""`hcom watch`: the dashboard here, and its forms for scripts in the daemon."""

import click
import msgspec

from hcom.chat.history import Filter, Line
from hcom.chat.letters import Letter
from hcom.chat.records import Message
from hcom.cli import parsing
from hcom.cli.agents import listing
from hcom.cli.request import Request
from hcom.errors import HcomError
from hcom.operations import agents, history
from hcom.platform import console

_MESSAGES = Filter(types=[Message.kind])


@parsing.command()
@click.argument("tab", required=False, metavar="[TAB]")
@click.option("--logs", is_flag=True, help="Print the conversation.")
@click.option("--last", type=parsing.COUNT, metavar="N", help="Only the last N of it.")
@click.option("--status", is_flag=True, help="Print the agents.")
@parsing.wait_option("--wait", default=60, help="Print the next messages, or exit 1")
def watch(
    request: Request,
    tab: str | None,
    logs: bool,
    last: int | None,
    status: bool,
    wait: float | None,
) -> None:
    """Open the dashboard: every agent, on every device.

    So does `hcom` alone. TAB is the name of a tab or of a saved view. The options are for scripts:
    they print and exit, and mark no mail as read.

    \b
      hcom watch
      hcom watch agents
      hcom watch --logs --last 20
      hcom watch --wait=300
    """
    follows = logs or wait is not None
    if last is not None and not logs:
        raise click.UsageError("--last goes with --logs.")
    if status and follows:
        raise click.UsageError("--status goes with neither --logs nor --wait.")
    if tab is not None and (status or follows):
        raise click.UsageError("a tab is for the dashboard, not for --logs, --status or --wait.")
    if status:
        _status(request)
    elif follows:
        _messages(request, last if logs else 0, wait)
    elif request.as_json or not request.interactive:
        raise click.UsageError(
            "the dashboard needs a terminal. In a script, add --logs, --status or --wait."
        )
    else:
        _dashboard(request, tab)


def _dashboard(request: Request, tab: str | None) -> None:
    import gc
    from concurrent.futures import ThreadPoolExecutor

    if not console.obeys_escapes():
        raise HcomError(
            "this console does not obey VT sequences, which the dashboard is drawn with. "
            "Use Windows Terminal, or `hcom web`."
        )
    gc.disable()  # What imports make lives for good, and walking it takes a sixth of their time.
    from hcom.operations import dashboard

    with ThreadPoolExecutor() as pool:  # The daemon starts while Textual loads.
        admitted = pool.submit(lambda: request.call(dashboard.admit))
        from hcom.tui.app import run

        admitted.result()
    gc.freeze()
    gc.enable()
    request.client.close()
    run(request.home, tab)


def _status(request: Request) -> None:
    cards = request.call(agents.cards)
    request.report(cards, lambda: listing(request, cards, request.call(agents.whoami)))


def _messages(request: Request, last: int | None, wait: float | None) -> None:
    # After a restart: the last message printed, and the newest event when the command began.
    span = history.Span(*(request.resumed or request.call(history.span, _MESSAGES, last)))
    if span.after > span.upto:  # The awaited messages were printed before the daemon died.
        return
    for page in history.pages(request, _MESSAGES, span):
        _print(request, page, span.upto)
    if wait is None:
        return
    request.flush(resume=(span.upto, span.upto))

    def next_page(seconds: float) -> list[Line]:
        return request.call(history.next_page, _MESSAGES, span.upto, seconds)

    if not (page := request.patiently("Waiting for a message", next_page, wait)):
        raise HcomError(f"no new message within {wait:g} s.")
    _print(request, page, span.upto)


def _print(request: Request, page: list[Line], began: int) -> None:
    for line in page:
        letter = msgspec.convert(line.data | {"event_id": line.id, "ts": line.ts}, Letter)
        if request.as_json:
            request.out_json(letter)
        else:
            request.out(f"{letter.ts[:19]}Z {letter.render()}")
    request.flush(resume=(page[-1].id, began))
