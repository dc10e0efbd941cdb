"""`hcom start`, `hcom stop` and `hcom list`."""

import click

from hcom import text
from hcom.agents.cards import Card
from hcom.agents.registry import Agent
from hcom.cli import parsing, remote
from hcom.cli.request import Request
from hcom.config import keys
from hcom.errors import HcomError


@parsing.command()
@click.option("--as", "name", metavar="NAME", help="The name to take; by default one is made up.")
@click.option("--tag", help="Answer to @TAG as well.")
@parsing.json_option
def start(request: Request, name: str | None, tag: str | None) -> None:
    """Join the conversation from any shell, script or tool.

    The agent stays addressable between commands, until `hcom stop`. Joining twice is harmless. In
    a coding tool that has hcom's hooks (`hcom hooks add`), mail then comes by itself.

    \b
      hcom start --as nova
    """
    service = request.service
    session = service.sessions.opt_in(request.caller, name, tag)
    if session:
        agent = service.sessions.agent(session)
    else:
        agent = service.agents.join_from_shell(request.caller, name, tag)
    card = service.directory.card_of(agent)
    if session:
        request.report(card, lambda: service.hooks.primer(session))
        return
    notes = text.printable(request.caller.settings[keys.NOTES])
    request.report(
        card,
        lambda: (
            f"Joined as {card.address}.\n"
            f"  Read mail: hcom listen --name {agent.name}\n"
            f"  Write:     hcom send --name {agent.name} '@bigboss hello'\n"
            f"  Leave:     hcom stop {agent.name}\n\n{notes}"
        ).rstrip(),
    )


@parsing.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@parsing.name_option
@parsing.json_option
def stop(request: Request, names: tuple[str, ...], name: str | None) -> None:
    """Take agents out of the conversation.

    NAME is an agent of this device, tag:TAG or all; inside an agent it defaults to that agent. Add
    :DEVICE for a device that allows it. Unread mail becomes undeliverable, and its senders hear.

    \b
      hcom stop nova
    """
    agents = request.service.agents

    def here(names: list[str]) -> list[str]:
        with request.service.store.transaction():
            chosen = agents.chosen(names) if names else [agents.identify(request.caller, name)]
            if any(agent.is_human for agent in chosen):
                raise click.UsageError("name an agent to stop, as in: hcom stop nova")
            agents.check_may_stop(request.caller, chosen)
            for agent in chosen:
                agents.stop(agent, "hcom stop")
        return [agent.full_name for agent in chosen]

    stopped = remote.end_each(request, "stop", names, here) if names else here([])
    request.report({"stopped": stopped}, lambda: f"Stopped {', '.join(stopped) or 'nobody'}.")


@parsing.command("list")
@click.argument("address", required=False, metavar="[NAME]")
@parsing.name_option
@click.option("--names", is_flag=True, help="Print only their addresses.")
@parsing.json_option
def list_agents(request: Request, address: str | None, name: str | None, names: bool) -> None:
    """List the agents on all devices.

    NAME narrows the list to an agent or a tag; `self` is the agent that you are.

    \b
      hcom list
      hcom list nova --json
    """
    service = request.service
    me = service.agents.identify(request.caller, name)
    if address == "self" and me.is_human:
        raise HcomError("`self` is not an agent here. Add --name AGENT, or see `hcom list`.")
    directory = service.directory
    cards = [directory.card_of(me)] if address == "self" else directory.cards(address)
    if names:
        for card in cards:
            request.out(card.address)
        return
    request.report(cards, lambda: listing(request, cards, me))


def listing(request: Request, cards: list[Card], me: Agent) -> str:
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
    if not me.is_human:
        return f"{table}\nYou are {me.full_name}."
    emoji = request.caller.settings[keys.SENDER_EMOJI]
    waiting = f": {text.plural(me.unread, 'message')} for you in `hcom listen`" if me.unread else ""
    return f"{table}\n{text.one_line(f'You are {emoji} {me.name}')}{waiting}."
