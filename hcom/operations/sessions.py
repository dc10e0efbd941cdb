"""What the launcher and the reader of transcripts ask about coding tools' sessions.

Every launch imports this module, so it loads no subject until an operation runs.
"""

import os
from typing import TYPE_CHECKING

import msgspec

from hcom import platform
from hcom.errors import HcomError, NotAllowed, NotFound
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Seconds, operation
from hcom.sessions.records import SessionInfo
from hcom.tools.session import Session, SessionOrigin

if TYPE_CHECKING:
    from hcom.agents.table import Agent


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
    """Make the agent that a launch will become, and its log."""
    sessions, where = ctx.hub.sessions, ctx.hub.board.rooms.placement(cwd)
    with ctx.hub.store.transaction():
        made = sessions.reserve(session, name, tag, where)
        if earlier:
            sessions.inherit(made, earlier)
    log = sessions.log_of(made)
    platform.make_private_dir(log.parent)
    log.write_bytes(b"")
    return _info(ctx, made)


@operation(Access.ANYONE)
def amend(
    ctx: Context,
    agent_id: int,
    session_id: str = "",
    pane: dict[str, object] | None = None,
    cwd: str = "",
    has_first_prompt: bool | None = None,
    transcript: str = "",
    mode: str = "",
    args: list[str] | None = None,
) -> None:
    """What the launcher has learnt since it reserved the agent, or `kill` has seen last."""
    if cwd:
        ctx.hub.agents.place(ctx.hub.agents.get(agent_id), ctx.hub.board.rooms.placement(cwd))
    with ctx.hub.store.lock:
        session = _session(ctx, agent_id)
        session.session_id, session.pane = session.session_id or session_id, pane or session.pane
        session.transcript = session.transcript or transcript
        session.mode = mode or session.mode
        session.args = session.args if args is None else args
        if has_first_prompt is not None:
            session.has_first_prompt = has_first_prompt
        ctx.hub.sessions.table.save(session)


@operation(Access.ANYONE)
def outcome(ctx: Context, agent_id: int, seconds: Seconds) -> SessionInfo:
    """The launched agent, once it is ready or has ended, or else after `seconds`."""
    from hcom.sessions.table import SESSIONS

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
def recent(ctx: Context) -> list[SessionInfo]:
    """Those whose transcripts the caller may read."""
    found = ctx.hub.sessions.table.recent()
    allowed = [_info(ctx, each) for each in found if ctx.may_read(ctx.hub.sessions.agent(each))]
    return _for_reading(ctx, allowed)


@operation(Access.ANYONE)
def headless(ctx: Context) -> list[str]:
    """The agents that run here with no window, and so are seen only through hcom."""
    from hcom.platform import processes

    sessions = ctx.hub.sessions
    with ctx.hub.store.lock:  # One that was stopped may still be in its last turn.
        known = [each for each in sessions.table.recent() if each.headless and each.pid]
    return [sessions.agent(each).name for each in known if processes.find(each.pid, each.born)]


def _for_reading(ctx: Context, found: list[SessionInfo]) -> list[SessionInfo]:
    """A name is not enough to make mail the reader's own: an earlier agent may have had it."""
    selves = ctx.hub.agents.table.past_selves(ctx.reader) if ctx.reader else None
    return [
        msgspec.structs.replace(each, shows_mail=selves is None or each.session.agent in selves)
        for each in found
    ]


@operation(Access.ANYONE)
def readable(ctx: Context, name: str) -> SessionInfo:
    """As `named`, for reading its transcript, which holds its mail."""
    found = named(ctx, name)
    if not ctx.may_read(ctx.hub.sessions.agent(found.session)):
        raise NotAllowed(f"{found.full_name} works elsewhere. Ask it, or the human, instead.")
    return _for_reading(ctx, [found])[0]


@operation(Access.ANYONE)
def check_readable_there(ctx: Context, device: str, name: str | None) -> None:
    """Another device answers as its human, so an agent's rights are checked on its own."""
    if not (reader := ctx.reader):
        return
    found = ctx.hub.chat.address_book().candidates(f"{name}:{device}") if name else []
    wanted = (name or "").lower()
    named = [each for each in found if wanted in (each.name, each.full_name)]
    if not (reader.room and named and all(map(ctx.may_read, named))):
        raise NotAllowed(f"on {device} you can read only a live agent of your project, by name.")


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


def _running(ctx: Context, name: str) -> "list[Agent]":
    from hcom.platform import processes

    try:
        return ctx.hub.agents.chosen([name])
    except HcomError:  # One that has left the conversation may still be running.
        if name.lower().startswith("tag:"):
            raise
    session = ctx.hub.sessions.last_launched(name)
    may_yet_start = session.pane and os.path.exists(str(session.pane["script"]))
    if not (may_yet_start or processes.find(session.pid, session.born)):
        can_resume = ctx.hub.mail.held.can_resume(ctx.hub.sessions.agent(session))
        again = f" `hcom resume {name}` starts it again." * can_resume
        raise HcomError(f"{name} has already ended.{again}")
    return [ctx.hub.sessions.agent(session)]
