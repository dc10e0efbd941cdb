"""Making a caller an agent. One session is one agent, and nobody takes over another's."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import cached_property

from hcom import names, tools
from hcom.agents.records import Placement
from hcom.agents.table import SHELL, Agent
from hcom.config import keys
from hcom.errors import HcomError, NotAllowed
from hcom.operations.context import Context
from hcom.platform.waiting import Waiter
from hcom.sessions.recognition import OTHER_TOOL
from hcom.sessions.ties import Tie


class Joiner(Enum):
    SHELL = auto()  # `hcom start`. In a tool's shell, the agent is that session, and ends with it.
    SCRIPT = auto()  # An agent beside whoever runs the script.
    BOT = auto()  # The same, but others are told that it is a script.
    CLIENT = auto()  # An MCP client with no name, whose agent ends with it.
    NAMED_CLIENT = auto()  # Its agent stays, for the client's next run.

    @property
    def is_script(self) -> bool:
        return self in (Joiner.SCRIPT, Joiner.BOT)


def join(ctx: Context, joiner: Joiner, name: str | None, tag: str | None = None) -> Agent:
    """Join as an agent that no hook serves, or carry on as the one that the caller may be."""
    hub, agents = ctx.hub, ctx.hub.agents
    name = None if name is None else names.checked(name)
    where, tie = hub.board.rooms.placement(ctx.directory), _tie(ctx, joiner)
    inside, sightings = (None, []) if joiner.is_script else (ctx.inside, ctx.sightings)
    with hub.store.lock:
        agent = inside if inside and inside.live else hub.sessions.joined_as(sightings)
        namesake = agent or (agents.table.live_here(name) if name else None)
        if not namesake:
            settings = ctx.caller.settings
            with hub.store.transaction():
                tag = settings[keys.TAG] if tag is None else tag
                agent = agents.join(
                    name, settings, tool=SHELL, where=where, tag=tag, bot=joiner is Joiner.BOT
                )
                if tie:
                    hub.ties.tie(agent, tie)
            return agents.get(agent.id)
    if agent and joiner is not Joiner.NAMED_CLIENT:
        agents.relabel(agent, name, tag)
        return agents.get(agent.id)
    if agent and name not in (agent.name, agent.full_name):
        raise NotAllowed(f"you are {agent.full_name}, and cannot act as {name}. Leave out --as.")
    if agent and agent.tool != SHELL:
        return agent
    where = _carry_on(ctx, joiner, namesake, where)
    with hub.store.transaction():
        agents.place(namesake, where)
        agents.relabel(namesake, None, tag)
        if tie and not ctx.is_taken(namesake):
            hub.ties.tie(namesake, tie)
    return agents.get(namesake.id)


def _tie(ctx: Context, joiner: Joiner) -> Tie | None:
    session = ctx.sightings[0] if ctx.sightings else None
    is_nobody = session in (None, OTHER_TOOL)
    if joiner.is_script or (joiner is Joiner.SHELL and is_nobody):
        return Tie(session) if session else None
    session = None if is_nobody else session
    pid = session.host if session and joiner is Joiner.SHELL else ctx.caller.origin.pid
    born = _birth(pid)
    ends = bool(born) and joiner is not Joiner.NAMED_CLIENT
    return Tie(session, pid if born else 0, born, speaks=True, ends_with_process=ends)


def _birth(pid: int) -> float:
    from hcom.platform import processes

    return processes.birth(pid) if pid else 0


def _carry_on(ctx: Context, joiner: Joiner, agent: Agent, where: Placement) -> Placement:
    """Refuse, unless the caller may be this live agent. Returns where the agent then is."""
    tie, name = ctx.hub.ties.of(agent), agent.full_name
    if joiner is Joiner.NAMED_CLIENT:
        others = tie is not None and tie.pid != ctx.caller.origin.pid and tie.process_lives
    else:
        others = ctx.caller.is_in_a_tool
    is_alike = agent.tool == SHELL and agent.is_bot == (joiner is Joiner.BOT)
    if not is_alike or ((others or ctx.is_taken(agent)) and not ctx.owns(agent)):
        raise NotAllowed(
            f"the name {name!r} is taken on this device. Choose another, or if that agent is gone "
            f"for good, `hcom stop {name}` first."
        )
    was = ctx.hub.board.rooms.placement(agent.directory)
    old, new = was.room or was.repository, where.room or where.repository
    if old and new and old != new:
        raise NotAllowed(
            f"{name} has joined from another project, in {agent.directory}. Choose another name, "
            f"or `hcom stop {name}` first."
        )
    return where if new or not old else was


def end_with_caller(ctx: Context) -> None:
    """Make a script's agent end with its process, however that ends."""
    tie, pid = ctx.hub.ties.of(ctx.me), ctx.caller.origin.pid
    if ctx.me.tool == SHELL and not (tie and tie.speaks):
        session = tie.session if tie else None
        ctx.hub.ties.tie(ctx.me, Tie(session, pid, _birth(pid), ends_with_process=True))


class McpIdentity:
    """Whom an MCP client speaks as. It is never the human: a client that is nobody yet joins."""

    def __init__(self, connection: Context, name: str | None) -> None:
        self._connection, self._name = connection, name
        self._joining = threading.Lock()

    def begin(self) -> None:
        if self._name:
            self._agent(self._connection)

    def end(self) -> None:
        """Its process is watched too, but a client may be slow to collect that."""
        hub, pid = self._connection.hub, self._connection.caller.origin.pid
        for agent_id, tie in hub.ties.speakers() if not hub.shutdown.requested else ():
            if tie.pid == pid and tie.ends_with_process:
                with contextlib.suppress(HcomError):  # The disk is full.
                    hub.agents.stop(hub.agents.get(agent_id), "its MCP client closed")

    def context(
        self,
        request_id: bytes,
        waiter: Waiter,
        meta: Mapping[str, object],
        called: tuple[str, Mapping[str, object]],
    ) -> Context:
        """For one call of a tool. Its `meta` may say which session or subagent makes it."""
        hub = self._connection.hub
        hub.notice_config()
        named = {
            tool.session_variable: str(meta[tool.mcp_session_key])
            for tool in tools.every()
            if tool.mcp_session_key and tool.mcp_session_key in meta
        }
        plain = Context(hub, self._connection.caller.again(request_id, waiter, named))

        def find() -> Agent:
            agent = hub.callers.maker_of(meta) or self._agent(plain)
            return hub.callers.caller_within(agent, lambda call: call.is_mcp(*called))

        return _McpContext(plain, find)

    def _agent(self, ctx: Context) -> Agent:
        hub, pid = ctx.hub, ctx.caller.origin.pid
        with self._joining:
            if not self._name and ctx.inside:
                return ctx.inside
            for agent_id, tie in hub.ties.speakers():
                if tie.pid == pid and (self._name or not tie.session) and tie.process_lives:
                    return hub.agents.get(agent_id)
            if self._name:
                return join(ctx, Joiner.NAMED_CLIENT, self._name)
            if session := hub.callers.opt_in(ctx.caller, None, None):
                return hub.sessions.agent(session)
            return join(ctx, Joiner.CLIENT, None)


class _McpContext(Context):
    def __init__(self, plain: Context, find: Callable[[], Agent]) -> None:
        super().__init__(plain.hub, plain.caller)
        self._find = find

    @cached_property
    def inside(self) -> Agent:
        return self._find()

    @property
    def reader(self) -> Agent:
        return self.me

    @property
    def directory(self) -> str:
        """The client's process stays where it began, while its agent moves about."""
        return self.hub.board.activity.directory(self.me)
