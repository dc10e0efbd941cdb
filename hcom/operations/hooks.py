"""What the processes inside a coding tool ask: its hooks, its courier and its runner.

Only the daemon imports this module. Those processes use the declarations in `ipc.calls`.
"""

from dataclasses import replace

import msgspec

from hcom import model_text, text, tools
from hcom.board import briefing
from hcom.board.actions import BoardActions
from hcom.errors import BadInput, HcomError
from hcom.ipc import calls
from hcom.ipc.caller import LAUNCH_TOKEN
from hcom.operations.context import Context
from hcom.operations.dispatch import serves
from hcom.sessions import recognition
from hcom.sessions.handover_machine import Route
from hcom.sessions.sighting import sight
from hcom.sessions.table import SESSIONS
from hcom.tools.events import HookEvent, HookKind, Reply
from hcom.tools.session import Session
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
    return {"output": _render(ctx, adapter, event, reply) if reply else "", "hold": not reply}


@serves(calls.HOLD)
def hold(ctx: Context, tool: str, name: str, payload: bytes, /) -> str:
    adapter = tools.get(tool)
    event = _parse(adapter, name, payload)
    if not event:
        return ""
    if not event.ask:
        return _render(ctx, adapter, event, ctx.hub.hooks.hold(ctx.caller, adapter, event))
    session = ctx.hub.hooks.asker(ctx.caller, adapter, event)
    verdict = session and ctx.hub.requests.hold(ctx.caller, session, event)
    return _render(ctx, adapter, event, Reply(verdict=verdict)) if verdict else ""


def _parse(tool: Tool, name: str, payload: bytes) -> HookEvent | None:
    try:
        return tool.events.parse(name, payload)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the payload is not understood: {error}") from None


def _render(ctx: Context, tool: Tool, event: HookEvent, reply: Reply) -> str:
    context = model_text.defused(ctx.hub.agent_files.lay_out(reply.context))
    return tool.events.render(event, replace(reply, context=context))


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
    if not (session and (collected := ctx.hub.handover.collect(ctx.caller, session))):
        return None
    words, senders, current_id = collected
    return ctx.hub.agent_files.lay_out(words), senders, current_id


@serves(calls.INTERRUPTION)
def interruption(ctx: Context, tool: str, session_id: str, /) -> bool:
    session = _parent_session(ctx, tool, session_id)
    return bool(session and ctx.hub.interrupts.listen(ctx.caller, session))


def _attached(ctx: Context, tool: str, session_id: str, route: dict[str, object]) -> Session | None:
    """The session whose courier the caller now is."""
    session, wanted = _parent_session(ctx, tool, session_id), msgspec.convert(route, Route)
    return session if session and ctx.hub.handover.attach(ctx.caller, session, wanted) else None


def _parent_session(ctx: Context, tool: str, session_id: str) -> Session | None:
    """The session that a courier serves."""
    hub, caller = ctx.hub, ctx.caller
    seen = sight(caller, tools.get(tool), session_id)

    def is_ours(session: Session) -> bool:
        """/clear changes the id under a courier, and not every courier is the host's child."""
        launched = seen.token == session.token != "" and caller.origin.pid == session.pid
        return launched or hub.handover.of(session).courier is caller.waiter

    def find() -> Session | None:
        live = hub.sessions.live()
        return recognition.of_hook(live, seen) or next(filter(is_ours, live), None)

    return hub.store.wait(caller.waiter, [SESSIONS], find, caller.deadline(BIND_WAIT_S))


@serves(calls.STARTED)
def started(ctx: Context, /) -> str:
    return str(ctx.hub.sessions.log_of(ctx.hub.sessions.started(ctx.caller)))


@serves(calls.READINESS)
def readiness(ctx: Context, obstacle: str, /) -> None:
    with ctx.hub.store.lock:
        for session in ctx.hub.sessions.live():
            if session.token and session.token == ctx.caller.env.get(LAUNCH_TOKEN):
                ctx.hub.handover.report_readiness(session, obstacle)
