"""Moving an agent to another device, or starting a copy of it there.

A move runs in the daemons of the two devices, and goes on unless its asker calls it off.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from hcom import text, tools
from hcom.config import ConfigFile, keys
from hcom.errors import BadInput, HcomError, NotAllowed
from hcom.eventlog.records import HERE
from hcom.ipc.client import Client
from hcom.moves import records
from hcom.moves.machine import MoveState
from hcom.moves.records import Booking, Following, Move, MoveOrder
from hcom.moves.relaunch import Relaunch
from hcom.operations import remote, sessions
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Operator, Seconds, operation
from hcom.sessions.records import SessionInfo
from hcom.tools.moving import NextStart
from hcom.tools.session import Environ, Session

# Seconds: for the agent to be ready at the target, and for the target to confirm a hand-over.
READY_WAIT_S, CONFIRM_WAIT_S = 90.0, 30.0
LOOK_S = 1.0


@operation(Access.ANYONE)
def start(ctx: Context, order: MoveOrder, environ: dict[str, str] | None = None) -> Move:
    """Begin a move, for `follow` to tell how it goes.

    `environ` is the human's own, for running the tool on this device. It is sent nowhere.
    """
    from hcom.terminals.presets import SYNONYMS

    hub, name = ctx.hub, ctx.inside.name if order.agent == "self" and ctx.inside else order.agent
    if SYNONYMS.get(order.terminal or "", order.terminal) in ("here", "print"):
        raise BadInput(f"an agent cannot arrive in the terminal {order.terminal!r}. Name another.")
    found = remote.locate(ctx, name)
    source, target = (_fingerprint(ctx, each) for each in (found.device, order.device or "''"))
    if source == target:
        raise HcomError(f"{found.name} is on {hub.devices.name(source)} already.")
    # Where it arrives, it may be in the asker's room, which could then read its transcript.
    if source != HERE:
        sessions.check_readable_there(ctx, found.device, found.name)
    else:
        sessions.readable(ctx, found.name)
        agent = hub.sessions.agent(hub.moves.departures.movable(found.name))
        ctx.check_may_stop([] if order.copy else [agent])
    if target == HERE and ctx.reader:
        _refuse_programs(ctx, order)
    own, folder = hub.devices.own_fingerprint, order.folder
    if target == HERE and folder:
        folder = os.path.join(ctx.directory, os.path.expanduser(folder))
    order = msgspec.structs.replace(order, agent=found.name, folder=folder)
    booking = Booking(ctx.caller.derived_id("move").hex(), source or own, target or own, order)
    # An agent's variables would choose a program for the daemon to run outside its sandbox.
    variables = environ if environ and ctx.caller.is_human else dict(os.environ)
    if target == HERE:
        hub.moves.reception.book(HERE, booking, variables)
    elif not hub.moves.departures.table.get(booking.id):
        hub.calls.ask(ctx.caller, ctx.me.actor, target, records.BOOK, booking)
    if source == HERE:
        return hub.moves.departures.begin(booking, variables)
    return hub.calls.ask(ctx.caller, ctx.me.actor, source, records.DEPART, booking)


def _refuse_programs(ctx: Context, order: MoveOrder) -> None:
    """The daemon starts it, outside the sandbox of the agent that asks."""
    from hcom.terminals.choice import catalogue
    from hcom.terminals.presets import MODES, SYNONYMS

    known = {*MODES, *SYNONYMS, *catalogue(ctx.hub.config.last_good())}
    is_command = order.terminal and order.terminal.strip().lower() not in known
    if is_command or any(word.startswith("-") for word in order.args):
        raise NotAllowed(
            "an agent that brings another to its own device can name a terminal preset and a "
            "prompt, but no command and none of the tool's options."
        )


@operation(Access.ANYONE)
def follow(ctx: Context, move: Move, seconds: Seconds = 0) -> Move:
    """The move as it now is: once its state has changed, or after at most `seconds`."""
    if not remote.is_here(ctx, move.source):
        seen = move.state if seconds > 0 else None
        return remote.ask(ctx, move.source, records.FOLLOW, Following(move.id, seen))
    deadline = ctx.caller.deadline(seconds)
    return ctx.hub.moves.departures.follow(ctx.caller.waiter, move.id, move.state, deadline)


@operation(Access.ANYONE)
def cancel(ctx: Context, move: Move) -> Move:
    """Call it off, unless the agent has been handed over. The result tells which."""
    if not remote.is_here(ctx, move.source):
        return remote.ask(ctx, move.source, records.CANCEL, Following(move.id))
    return ctx.hub.moves.departures.cancel(move.id)


@operation(Access.HUMAN)
def recent(ctx: Context) -> list[Move]:
    """The moves away from this device, the newest first."""
    return ctx.hub.moves.departures.recent()


@operation(Access.ANYONE)
def is_own(ctx: Context, move: Move) -> bool:
    """Whether the move waits for the end of the very turn that is asking."""
    agent = ctx.inside and (ctx.hub.sessions.parent_of(ctx.inside) or ctx.inside)
    is_it = agent and agent.full_name == move.agent and remote.is_here(ctx, move.source)
    return bool(is_it) and not move.copy


@operation(Access.ANYONE)
def tell_of_missing_content(ctx: Context, agent_id: int, human_too: bool) -> str:
    """Tell an agent that is being launched which files of its worktree are only pointers."""
    from hcom.git import worktrees

    hub, session = ctx.hub, ctx.hub.sessions.table.live.get(agent_id)
    if not session or session.ready:
        return ""
    agent = hub.sessions.agent(session)
    checkout = hub.board.folders.locate(agent.directory).checkout
    if words := worktrees.missing_content(checkout.top) if checkout else "":
        hub.mail.notify(agent, words)
        if human_too:
            hub.mail.notify_human(f"{agent.full_name} works in {agent.directory}. {words}")
    return words


def run(
    daemon: Operator,
    order: MoveOrder,
    environ: Environ,
    tell: Callable[[Move], object] = lambda move: None,
) -> Move:
    """See a move through, or raise HcomError. `tell` is given it as it goes.

    An agent that moves itself gets the move as it begins.
    """
    usable = {k: v for k, v in environ.items() if text.repaired(k + v) == k + v}
    move = daemon.call(start, order, usable)
    tell(move)  # At once, so that an interrupted caller knows what to call off.
    if daemon.call(is_own, move):
        return move
    gives_up = None
    while not move.is_over and not (gives_up and time.monotonic() > gives_up):
        try:
            move = daemon.call(follow, move, LOOK_S)
        except HcomError as error:
            raise HcomError(
                f"{error}\nThe move may go on. `hcom list` tells where it is."
            ) from None
        tell(move)
        if move.state is MoveState.HANDED_OVER:
            gives_up = gives_up or time.monotonic() + CONFIRM_WAIT_S
    if move.state is not MoveState.DONE:
        raise HcomError(move.render())
    return move


def _fingerprint(ctx: Context, device: str) -> str:
    is_here = not device or remote.is_here(ctx, device)
    return HERE if is_here else ctx.hub.group.member(device).fingerprint


def relaunch(home: Path, wanted: Relaunch) -> None:
    """Start an agent that has come from another device, and wait until it is ready."""
    from hcom.operations import launching

    order, session = wanted.order, wanted.session
    tool = tools.get(session.tool).launching
    asked = tool.understand(tool.syntax.parse(order.args))
    earlier = SessionInfo(wanted.name or "", "", wanted.tag, wanted.folder, False, "", session)
    launch = launching.LaunchOrder(
        args=asked.arguments.words,
        prompt="\n\n".join(filter(None, (wanted.prompt, asked.prompt))),
        terminal=order.terminal,
        headless=not order.terminal,
        name=wanted.name,
        fork=wanted.as_fork,
        wait=READY_WAIT_S,
    )
    settings = ConfigFile(home).load().overlay(wanted.environ)
    _check_it_can_run(wanted, {**wanted.environ, **settings[keys.ENV_OVERRIDES]})
    with Client(str(home), start=False, env={}) as client:
        (outcome,) = launching.launch(launch, settings, wanted.environ, client, earlier=earlier)
    if outcome.state != "ready":
        raise HcomError(outcome.cause)


def _check_it_can_run(wanted: Relaunch, environ: Environ) -> None:
    """A tool may report in as ready all the same, and the working agent would be ended for it."""
    from hcom.operations import launching

    tool = tools.get(wanted.session.tool)
    arguments = tool.launching.syntax.parse([*wanted.session.args, *wanted.order.args])
    start = NextStart(
        arguments, launching.for_asking(environ), Path(wanted.folder), wanted.exported
    )
    if tool.moving.lacks_login(start):
        raise HcomError(
            f"{tool.title} is not logged in. Log in there, or give it its variables with "
            "`hcom config env_overrides`."
        )
    if role := tool.moving.lacks_role(start):
        raise HcomError(
            f"{tool.title} has no agent {role!r}. Define it there, or add --agent with "
            "another's name."
        )


def end_process(session: Session) -> None:
    from hcom.operations import killing

    killing.end_process(session)
