"""`hcom start`, `hcom stop` and `hcom list`."""

import click

from hcom import text
from hcom.agents.cards import Card
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.config import keys
from hcom.operations import agents


@parsing.command()
@click.option("--as", "name", metavar="NAME", help="The name to take; by default one is made up.")
@click.option("--tag", help="Answer to @TAG as well.")
def start(request: Request, name: str | None, tag: str | None) -> None:
    """Join the conversation from any shell, script or tool.

    The agent stays addressable between commands, until `hcom stop`. Joining twice is harmless.
    A coding tool's session is one agent until it ends, and --as renames it. If the tool has hcom's
    hooks (`hcom hooks add`), mail then comes by itself.

    \b
      hcom start --as nova
    """
    joined = request.call(agents.start, name, tag)
    card = joined.card
    if joined.primer:
        request.report(card, lambda: joined.primer)
        return
    notes = text.printable(request.caller.settings[keys.NOTES])
    request.report(
        card,
        lambda: (
            f"Joined as {card.address}.\n"
            f"  Read mail: hcom listen --name {joined.name}\n"
            f"  Write:     hcom send --name {joined.name} '@bigboss hello'\n"
            f"  Leave:     hcom stop {joined.name}\n\n{notes}"
        ).rstrip(),
    )


@parsing.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@parsing.name_option
def stop(request: Request, names: tuple[str, ...]) -> None:
    """Take agents out of the conversation.

    NAME is an agent of this device, tag:TAG or all; inside an agent it defaults to that agent. Add
    :DEVICE for a device that allows it. Unread mail becomes undeliverable, and its senders hear.

    \b
      hcom stop nova
    """
    stopped = request.call(agents.stop, list(names))
    request.report({"stopped": stopped}, lambda: f"Stopped {', '.join(stopped) or 'nobody'}.")


@parsing.command("list")
@click.argument("address", required=False, metavar="[NAME]")
@parsing.name_option
@click.option("--names", is_flag=True, help="Print only their addresses.")
def list_agents(request: Request, address: str | None, names: bool) -> None:
    """List the agents on all devices.

    NAME narrows the list to an agent or a tag; `self` is the agent that you are.

    \b
      hcom list
      hcom list nova --json
    """
    me, cards = request.call(agents.whoami), request.call(agents.cards, address)
    if names:
        for card in cards:
            request.out(card.address)
        return
    request.report(cards, lambda: listing(request, cards, me))


def listing(request: Request, cards: list[Card], me: agents.Whoami) -> str:
    rows = [("NAME", "STATUS", "TOOL", "UNREAD", "BRANCH", "FOLDER")]
    rows += [
        (
            card.address,
            card.status + (f" ({card.status_detail})" if card.status_detail else ""),
            card.tool + (f" (under {card.parent})" if card.parent else ""),
            str(card.unread_count),
            card.branch,
            card.directory,
        )
        for card in cards
    ]
    table = text.table(rows) if cards else "No agents yet. Join with `hcom start --as NAME`."
    if not me.name:
        return f"{table}\nYou have not joined: run `hcom start`."
    if not me.is_human:
        return f"{table}\nYou are {me.name}."
    emoji = request.caller.settings[keys.SENDER_EMOJI]
    waiting = f": {text.plural(me.unread, 'message')} for you in `hcom listen`" if me.unread else ""
    return f"{table}\n{text.one_line(f'You are {emoji} {me.name}')}{waiting}."
