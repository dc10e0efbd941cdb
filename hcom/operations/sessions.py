"""What hooks, couriers and the launcher ask about coding tools' sessions."""

import contextlib
import os
import time
from dataclasses import replace

import msgspec

from hcom import model_text, platform, text, tools
from hcom.agents.table import Agent
from hcom.board import briefing
from hcom.board.actions import BoardActions
from hcom.config import keys
from hcom.errors import BadInput, HcomError, NotFound
from hcom.ipc import calls
from hcom.ipc.caller import LAUNCH_TOKEN
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Count, Seconds, operation, serves
from hcom.sessions import recognition
from hcom.sessions.handover_machine import Route
from hcom.sessions.records import SessionInfo
from hcom.sessions.table import SESSIONS
from hcom.tools.events import HookEvent, HookKind, Reply
from hcom.tools.session import Session, SessionOrigin
from hcom.tools.tool import Tool

# A courier starts beside the hook that binds its session, and may be the first to arrive.
BIND_WAIT_S = 1.0


@serves(calls.HOOK)
def hook(ctx: Context, tool: str, name: str, payload: bytes, standing: bool, /) -> calls.HookAnswer:
    adapter = tools.get(tool)
    if not (event := _parse(adapter, name, payload)):
        return {"output": "", "hold": False}
    if event.kind is HookKind.SHOW_BOARD:
        reply: Reply | None = Reply(shown=_board_for_the_user(ctx, event.cwd, event.prompt))
    else:
        reply = ctx.hub.hooks.answer(ctx.caller, adapter, event, standing)
    return {"output": _render(adapter, event, reply) if reply else "", "hold": not reply}


@serves(calls.HOLD)
def hold(ctx: Context, tool: str, name: str, payload: bytes, /) -> str:
    adapter = tools.get(tool)
    event = _parse(adapter, name, payload)
    return _render(adapter, event, ctx.hub.hooks.hold(ctx.caller, adapter, event)) if event else ""


def _parse(tool: Tool, name: str, payload: bytes) -> HookEvent | None:
    try:
        return tool.events.parse(name, payload)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the payload is not understood: {error}") from None


def _render(tool: Tool, event: HookEvent, reply: Reply) -> str:
    return tool.events.render(event, replace(reply, context=model_text.defused(reply.context)))


def _board_for_the_user(ctx: Context, directory: str, what: str) -> str:
    actions = BoardActions(
        ctx.hub.board, ctx.caller, ctx.hub.agents.human(), directory, waits=False
    )
    try:
        if what and actions.is_item(what):
            return briefing.of_item(actions.show(what))
        return briefing.of_board(actions.overview(actions.project(), what or None))
    except HcomError as error:
        return f"hcom: {text.printable(str(error))}"


@serves(calls.ATTACH)
def attach(ctx: Context, tool: str, session_id: str, route: dict[str, object], /) -> bool:
    return bool(_attached(ctx, tool, session_id, route))


@serves(calls.COLLECT)
def collect(
    ctx: Context, tool: str, session_id: str, route: dict[str, object], /
) -> tuple[str, list[str], str] | None:
    session = _attached(ctx, tool, session_id, route)
    return ctx.hub.handover.collect(ctx.caller, session) if session else None


def _attached(ctx: Context, tool: str, session_id: str, route: dict[str, object]) -> Session | None:
    """The session whose courier the caller now is."""
    hub, caller = ctx.hub, ctx.caller
    seen = hub.sessions.sight(caller, tools.get(tool), session_id)

    def is_ours(session: Session) -> bool:
        """/clear changes the id under a courier, and not every courier is the host's child."""
        launched = seen.token == session.token != "" and caller.origin.pid == session.pid
        return launched or hub.handover.of(session).courier is caller.waiter

    def find() -> Session | None:
        live = hub.sessions.live()
        return recognition.of_hook(live, seen) or next(filter(is_ours, live), None)

    session = hub.store.wait(caller.waiter, [SESSIONS], find, caller.deadline(BIND_WAIT_S))
    wanted = msgspec.convert(route, Route)
    return session if session and hub.handover.attach(caller, session, wanted) else None


@serves(calls.STARTED)
def started(ctx: Context, /) -> str:
    return str(ctx.hub.sessions.log_of(ctx.hub.sessions.started(ctx.caller)))


@serves(calls.READINESS)
def readiness(ctx: Context, obstacle: str, /) -> None:
    with ctx.hub.store.lock:
        for session in ctx.hub.sessions.live():
            if session.token and session.token == ctx.caller.env.get(LAUNCH_TOKEN):
                ctx.hub.handover.report_readiness(session, obstacle)


def _info(ctx: Context, session: Session) -> SessionInfo:
    agent, log = ctx.hub.sessions.agent(session), str(ctx.hub.sessions.log_of(session))
    return SessionInfo(
        agent.name, agent.full_name, agent.tag, agent.directory, bool(agent.live), log, session
    )


def _session(ctx: Context, agent_id: int) -> Session:
    if session := ctx.hub.sessions.table.of_agent(agent_id):
        return session
    raise NotFound("there is no such session.")


@operation(Access.ANYONE)
def reserve(
    ctx: Context, session: Session, name: str | None, tag: str, cwd: str, earlier: Session | None
) -> SessionInfo:
    """Make the agent that a launch will become, and its log. Logs past their time are deleted."""
    sessions = ctx.hub.sessions
    with ctx.hub.store.transaction():
        made = sessions.reserve(session, name, tag, cwd)
        if earlier:
            sessions.inherit(made, earlier)
    log = sessions.log_of(made)
    platform.make_private_dir(log.parent)
    log.write_bytes(b"")
    oldest = time.time() - ctx.hub.config.last_good()[keys.RETENTION_DAYS] * 86400
    for other in set(log.parent.glob("*.log")) - set(map(sessions.log_of, sessions.live())):
        with contextlib.suppress(FileNotFoundError):  # Another launch was quicker.
            if other.stat().st_mtime < oldest:
                other.unlink()
    return _info(ctx, made)


@operation(Access.ANYONE)
def amend(
    ctx: Context, agent_id: int, session_id: str = "", pane: dict[str, object] | None = None
) -> None:
    """What the launcher has learnt since it reserved the agent. A hook knows better."""
    with ctx.hub.store.lock:
        session = _session(ctx, agent_id)
        session.session_id, session.pane = session.session_id or session_id, pane or session.pane
        ctx.hub.sessions.table.save(session)


@operation(Access.ANYONE)
def outcome(ctx: Context, agent_id: int, seconds: Seconds) -> SessionInfo:
    """The launched agent, once it is ready or has ended, or else after `seconds`."""
    session = _session(ctx, agent_id)
    ctx.hub.store.wait(
        ctx.caller.waiter,
        [SESSIONS],
        lambda: session.ready or not ctx.hub.sessions.is_live(session),
        ctx.caller.deadline(seconds),
    )
    return _info(ctx, session)


@operation(Access.ANYONE)
def end(ctx: Context, agent_id: int, reason: str) -> None:
    if session := ctx.hub.sessions.table.of_agent(agent_id):
        ctx.hub.sessions.end(session, reason)


@operation(Access.ANYONE)
def named(ctx: Context, name: str) -> SessionInfo:
    """An agent of this device, live or not, by its name or session id; or "self"."""
    name = ctx.inside.name if name == "self" and ctx.inside else name
    return _info(ctx, ctx.hub.sessions.named(name))


@operation(Access.ANYONE)
def recent(ctx: Context, most: Count) -> list[SessionInfo]:
    return [_info(ctx, session) for session in ctx.hub.sessions.table.recent(most)]


@operation(Access.ANYONE)
def to_kill(ctx: Context, names: list[str]) -> list[SessionInfo]:
    """The sessions that these names stand for. Agents with no process are simply stopped."""
    sessions, found = ctx.hub.sessions, []
    chosen = {agent.id: agent for name in names for agent in _running(ctx, name)}
    ctx.check_may_stop(list(chosen.values()))
    with ctx.hub.store.transaction():
        spared = {each.pid for each in sessions.live() if each.agent not in chosen}
        for agent in chosen.values():
            session = sessions.table.of_agent(agent.id)
            session = session or Session(agent.id, agent.tool, SessionOrigin.START)
            if not session.pid or session.pid in spared:  # One server can host many sessions.
                ctx.hub.agents.stop(agent, "hcom kill")
                session = msgspec.structs.replace(session, pid=0)
            found.append(_info(ctx, session))
    return found


def _running(ctx: Context, name: str) -> list[Agent]:
    from hcom.platform import processes

    try:
        return ctx.hub.agents.chosen([name])
    except HcomError:  # One that has left the conversation may still be running.
        if name.lower().startswith("tag:"):
            raise
    session = ctx.hub.sessions.named(name)
    may_yet_start = session.pane and os.path.exists(str(session.pane["script"]))
    if not (may_yet_start or processes.find(session.pid, session.born)):
        raise HcomError(f"{name} has already ended. `hcom resume {name}` starts it again.")
    return [ctx.hub.sessions.agent(session)]
