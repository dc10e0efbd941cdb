"""Joining, leaving and listing, and an agent's own settings."""

import time

import msgspec

from hcom import text
from hcom.agents.cards import Card
from hcom.agents.records import Status
from hcom.agents.table import Agent
from hcom.chat.addressing import AddressBook
from hcom.errors import BadUsage, NotFound
from hcom.eventlog.records import HERE
from hcom.operations import joining, remote, stopped
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import InProcess, operation


class Joined(msgspec.Struct, frozen=True):
    # As `--name` takes it.
    name: str
    card: Card
    # For a tool's session, whose hooks will bring its mail: what its model needs to know.
    primer: str = ""


class Whoami(msgspec.Struct, frozen=True):
    # '' for a tool's session that has not joined.
    name: str
    is_human: bool
    unread: int


class OwnSettings(msgspec.Struct, frozen=True):
    name: str
    # By key name.
    values: dict[str, str]


@operation(Access.ANYONE)
def start(
    ctx: Context, name: str | None, tag: str | None, *, apart: bool = False, bot: bool = False
) -> Joined:
    """Join. In a tool's shell it is that session which joins, unless the agent is to be `apart`."""
    hub, apart = ctx.hub, apart or bot
    hookless = apart or (ctx.inside is not None and hub.ties.of(ctx.inside) is not None)
    session = None if hookless else hub.callers.opt_in(ctx.caller, name, tag)
    if session:
        agent = hub.sessions.agent(session)
    else:
        script = joining.Joiner.BOT if bot else joining.Joiner.SCRIPT
        agent = joining.join(ctx, script if apart else joining.Joiner.SHELL, name, tag)
    hub.board.return_claims(agent)  # It may have taken its old name again.
    return Joined(agent.name, _cards(ctx, [agent])[0], hub.hooks.primer(session) if session else "")


@operation(Access.ANYONE)
def leave(ctx: Context) -> None:
    """For a script's own agent. Leaving twice is harmless."""
    if ctx.caller.name and ctx.hub.agents.table.live_here(ctx.caller.name):
        ctx.check(Access.IN_PERSON)
        ctx.check_may_stop([ctx.me])
        ctx.hub.agents.stop(ctx.me, "it left")


@operation(Access.IN_PERSON)
def end_with_caller(ctx: Context) -> None:
    joining.end_with_caller(ctx)


@operation(Access.ANYONE)
def stop(ctx: Context, names: list[str]) -> list[str]:
    """Stop these agents, on any device, or with no names the caller. Returns their addresses."""
    agents = ctx.hub.agents

    def here(names: list[str]) -> list[str]:
        chosen = agents.chosen(names) if names else [ctx.me]
        if any(agent.is_human for agent in chosen):
            raise BadUsage("name an agent to stop, as in: hcom stop nova")
        ctx.check_may_stop(chosen)
        with ctx.hub.store.transaction():
            for agent in chosen:
                agents.stop(agent, "hcom stop")
        return [agent.full_name for agent in chosen]

    return remote.end_each(InProcess(ctx), "stop", names, here) if names else here([])


@operation(Access.ANYONE)
def whoami(ctx: Context) -> Whoami:
    me = ctx.known
    unread = ctx.hub.mail.unread_count(me) if me else 0
    return Whoami(me.full_name, me.is_human, unread) if me else Whoami("", False, 0)


@operation(Access.ANYONE)
def humans_unread(ctx: Context) -> int:
    return ctx.hub.mail.human.unread_count()


@operation(Access.ANYONE)
def cards(ctx: Context, address: str | None = None) -> list[Card]:
    """Live agents, this device's first: all of them, or those that `address` could mean."""
    if address == "self":
        if not ctx.known or ctx.known.is_human:
            raise NotFound("`self` is not an agent here. Add --name AGENT, or see `hcom list`.")
        return _cards(ctx, [ctx.me])
    if address is None:
        return _cards(ctx, None)
    hub, everyone = ctx.hub, ctx.hub.agents.live()
    book = AddressBook(everyone, (), hub.devices)
    if found := [each for each in book.candidates(address.removeprefix("@")) if not each.is_human]:
        return _cards(ctx, found)
    if ended := hub.sessions.table.by_name(address):  # It can be resumed, so it can be asked about.
        return _cards(ctx, [hub.sessions.agent(ended)])
    if resumable := stopped.cards(ctx, address):
        return resumable
    near = text.suggestion(address, (book.address_of(a) for a in everyone if not a.is_human))
    raise NotFound(f"no agent is called {address!r}.{near}")


def _cards(ctx: Context, chosen: list[Agent] | None) -> list[Card]:
    hub, everyone, made = ctx.hub, ctx.hub.agents.live(), []
    book = AddressBook(everyone, (), hub.devices)
    for agent in chosen or (each for each in everyone if not each.is_human):
        parent, online = hub.sessions.parent_of(agent), hub.devices.is_online(agent.device)
        card = Card(
            name=hub.agents.label_of(agent),
            address=book.address_of(agent),
            device=hub.devices.name(agent.device),
            local=agent.device == HERE,
            status=agent.status if online else Status.OFFLINE.value,
            status_detail=agent.detail if online else "",
            status_age_seconds=max(0, int(time.time() - agent.since)),
            tool=agent.tool,
            tag=agent.tag,
            directory=agent.directory,
            branch=agent.branch,
            unread_count=agent.unread,
            parent=parent.full_name if parent else "",
            role=agent.role,
        )
        made.append(card)
    return sorted(made, key=lambda card: (not card.local, card.device, card.name))


@operation(Access.ANYONE)
def settings(ctx: Context, name: str) -> OwnSettings:
    """`name` may be "self"."""
    return _own_settings(ctx, _configurable(ctx, name))


def _own_settings(ctx: Context, agent: Agent) -> OwnSettings:
    values = ctx.hub.agents.table.overrides(agent) | ({"tag": agent.tag} if agent.tag else {})
    return OwnSettings(agent.full_name, values)


@operation(Access.ANYONE)
def set_setting(ctx: Context, name: str, key: str, value: str | None) -> OwnSettings:
    """Set a value that the caller has validated, or with None drop it."""
    agent = _configurable(ctx, name)
    ctx.hub.agents.set_override(agent, key, value)
    # By its id, since a shorter timeout may have ended it already.
    return _own_settings(ctx, ctx.hub.agents.get(agent.id))


def _configurable(ctx: Context, name: str) -> Agent:
    agent = ctx.inside if name == "self" else ctx.hub.agents.named_here(name)
    if agent is None or agent.is_human:
        raise NotFound(f"{name!r} is not an agent here. Name one from `hcom list`.")
    return agent
