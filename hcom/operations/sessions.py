"""Calls from hooks, couriers and the launcher."""

import contextlib
import os
import time
from typing import Any

import msgspec

from hcom import platform, tools
from hcom.agents.registry import Agent
from hcom.config import keys
from hcom.daemon.wiring import Service
from hcom.errors import HcomError
from hcom.ipc.caller import Caller
from hcom.sessions.handover import Batch, Route
from hcom.sessions.records import SessionInfo
from hcom.sessions.registry import SESSIONS
from hcom.tools.events import HookEvent
from hcom.tools.launching import TOKEN
from hcom.tools.session import Session, SessionOrigin
from hcom.tools.tool import Tool

# A courier starts beside the hook that binds its session, and may be the first to arrive.
BIND_WAIT_S = 1.0


def _parse(tool: Tool, event: str, payload: bytes) -> HookEvent | None:
    try:
        return tool.events.parse(event, payload)
    except (ValueError, RecursionError) as error:
        raise HcomError(f"the payload is not understood: {error}") from None


def hook(
    service: Service, caller: Caller, tool: str, event: str, payload: bytes, standing: bool = False
) -> dict[str, object]:
    adapter = tools.get(tool)
    happening = _parse(adapter, event, payload)
    if not happening:
        return {"output": "", "hold": False}
    reply = service.hooks.answer(caller, adapter, happening, standing)
    return {"output": adapter.events.render(happening, reply) if reply else "", "hold": not reply}


def hold(
    service: Service, caller: Caller, tool: str, event: str, payload: bytes, standing: bool = False
) -> dict[str, object]:
    """The second half of a `hook` that was told to hold."""
    adapter = tools.get(tool)
    happening = _parse(adapter, event, payload)
    output = happening and adapter.events.render(
        happening, service.hooks.hold(caller, adapter, happening)
    )
    return {"output": output or ""}


def attach(
    service: Service, caller: Caller, tool: str, session_id: str, route: dict[str, Any]
) -> int | None:
    """Become a session's courier. Returns its agent's id, or None if no courier is wanted."""
    adapter, sessions = tools.get(tool), service.sessions
    host = adapter.host(caller.env, caller.origin.pid)

    def find() -> Session | None:
        found = sessions.find(caller, adapter, session_id, host)
        # /clear changes the id under a courier, and some tools' couriers are not the host's child.
        token = caller.env.get(TOKEN)
        for session in sessions.live() if not found else ():
            outside = token == session.token and caller.origin.pid == session.pid
            if outside or service.handover.desk(session).courier is caller.waiter:
                return session
        return found

    session = service.store.wait(caller.waiter, [SESSIONS], find, caller.deadline(BIND_WAIT_S))
    wanted = msgspec.convert(route, Route)
    return session.agent if session and service.handover.attach(caller, session, wanted) else None


def collect(
    service: Service, caller: Caller, tool: str, session_id: str, route: dict[str, Any]
) -> Batch | None:
    """The courier's next batch, or None when its work is over."""
    agent = attach(service, caller, tool, session_id, route)
    session = service.sessions.of(service.agents.get(agent)) if agent else None
    return service.handover.collect(caller, session) if session else None


def _known(service: Service, session: Session) -> SessionInfo:
    agent = service.sessions.agent(session)
    log = str(service.sessions.log_of(session))
    return SessionInfo(
        agent.name, agent.full_name, agent.tag, agent.directory, bool(agent.live), log, session
    )


def reserve(
    service: Service,
    caller: Caller,
    session: dict[str, Any],
    name: str | None,
    tag: str,
    cwd: str,
    earlier: dict[str, Any] | None,
) -> SessionInfo:
    wanted = msgspec.convert(session, Session)
    with service.store.transaction():
        made = service.sessions.reserve(wanted, name, tag, cwd)
        if earlier:
            service.sessions.inherit(made, msgspec.convert(earlier, Session))
    known = _known(service, made)
    log = service.sessions.log_of(made)
    platform.make_private_dir(log.parent)
    log.write_bytes(b"")
    oldest = time.time() - service.config.last_good()[keys.RETENTION_DAYS] * 86400
    in_use = set(map(service.sessions.log_of, service.sessions.live()))
    for other in set(log.parent.glob("*.log")) - in_use:
        with contextlib.suppress(FileNotFoundError):  # Another launch was quicker.
            if other.stat().st_mtime < oldest:
                other.unlink()
    return known


def amend(service: Service, caller: Caller, agent: int, changes: dict[str, Any]) -> None:
    """What the launcher has learnt since it reserved the agent. A hook knows better."""
    with service.store.lock:
        session = service.sessions.of(service.agents.get(agent))
        assert session
        session.session_id = session.session_id or changes.get("session_id", "")
        session.pane = changes.get("pane", session.pane)
        service.sessions.save(session)


def started(service: Service, caller: Caller) -> str:
    """Returns the file for the tool's errors."""
    return str(service.sessions.log_of(service.sessions.started(caller)))


def stands(service: Service, caller: Caller, obstacle: str) -> None:
    """From a launched process: its agent is ready or, with an `obstacle`, why it is not."""
    with service.store.lock:
        for session in service.sessions.live():
            if session.token and session.token == caller.env.get(TOKEN):
                service.handover.stands(session, obstacle)


def outcome(service: Service, caller: Caller, agent: int, seconds: float) -> SessionInfo:
    """The launched agent, once it is ready or has ended, or else after `seconds`."""
    session = service.sessions.of(service.agents.get(agent))
    assert session
    service.store.wait(
        caller.waiter,
        [SESSIONS],
        lambda: session.ready or not service.sessions.is_live(session),
        caller.deadline(seconds),
    )
    return _known(service, session)


def end(service: Service, caller: Caller, agent: int, reason: str) -> None:
    if session := service.sessions.of(service.agents.get(agent)):
        service.sessions.end(session, reason)


def named(service: Service, caller: Caller, name: str) -> SessionInfo:
    """An agent of this device, live or not, by its name or session id; or "self"."""
    if name == "self" and (agent := service.agents.inside(caller)):
        name = agent.name
    return _known(service, service.sessions.named(name))


def recent(service: Service, caller: Caller, most: int) -> list[SessionInfo]:
    return [_known(service, session) for session in service.sessions.recent(most)]


def to_kill(service: Service, caller: Caller, names: list[str]) -> list[SessionInfo]:
    """The sessions that these names stand for. Agents with no process are simply stopped."""
    agents, sessions, found = service.agents, service.sessions, []
    with service.store.transaction():
        chosen = list(dict.fromkeys(agent for name in names for agent in _running(service, name)))
        agents.check_may_stop(caller, chosen)
        spared = {each.pid for each in sessions.live() if sessions.agent(each) not in chosen}
        for agent in chosen:
            session = sessions.of(agent) or Session(agent.id, agent.tool, SessionOrigin.START)
            if not session.pid or session.pid in spared:  # One server can host many sessions.
                agents.stop(agent, "hcom kill")
                session = msgspec.structs.replace(session, pid=0)
            found.append(_known(service, session))
    return found


def _running(service: Service, name: str) -> list[Agent]:
    from hcom.platform import processes

    try:
        return service.agents.chosen([name])
    except HcomError:  # One that has left the conversation may still be running.
        if name.lower().startswith("tag:"):
            raise
    session = service.sessions.named(name)
    may_yet_start = session.pane and os.path.exists(str(session.pane["script"]))
    if not (may_yet_start or processes.find(session.pid, session.born)):
        raise HcomError(f"{name} has already ended. `hcom resume {name}` starts it again.")
    return [service.sessions.agent(session)]
