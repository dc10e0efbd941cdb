"""Which agent made a request: the session that it came from, or one of that session's subagents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from hcom import tools
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.board.rooms import ProjectRooms
from hcom.ipc.caller import LAUNCH_TOKEN, Caller
from hcom.sessions import recognition
from hcom.sessions.recognition import Sighting
from hcom.sessions.registry import Sessions, remember
from hcom.sessions.sighting import sight, tools_around
from hcom.store import Store
from hcom.tools.events import HookEvent, HookKind
from hcom.tools.session import Session
from hcom.tools.shell import subagent_around
from hcom.tools.subagent_calls import SubagentCall


@dataclass
class Callers:
    _store: Store
    _agents: Agents
    _rooms: ProjectRooms
    _sessions: Sessions
    # The agent that makes each MCP call which a hook has announced.
    _calls: dict[str, int] = field(default_factory=dict)

    def enclosing(self, caller: Caller) -> Agent | None:
        """The agent whose shell, hook or tool made a request. It may have been told to leave."""
        if not caller.is_in_a_tool:
            return None
        env, live = caller.env, self._sessions.live()
        launched, found = self._sessions.table.by_token(env.get(LAUNCH_TOKEN, "")), []
        for tool in tools_around(caller) if live or launched else ():
            session_id = env.get(tool.session_variable, "")
            if session_id and not tool.trusts_token:
                launched = self._sessions.table.by_either_id(session_id)
                if launched and not (launched.dismissed or self._sessions.is_live(launched)):
                    launched = None
            host = tool.host(env, caller.origin.pid) if tool.host_variable in env else 0
            named = recognition.of_shell(live, Sighting(tool.name, session_id, host))
            if len(named) != 1:
                named = recognition.of_shell(live, sight(caller, tool, session_id)) or named
            found += named
        session = recognition.innermost([launched, *found])
        if not session:
            return None
        told = env.get(tools.get(session.tool).subagent_variable)
        subagent = told or subagent_around(caller.origin.pid, session.host)
        if subagent and (child := self._sessions.table.by_subagent(subagent)):
            session = child if child.parent in (session.agent, session.parent) else session
        elif tools.get(session.tool).has("subagent_calls"):
            from hcom.platform.processes import command_lines_between

            pid, host = caller.origin.pid, session.host
            own = self._sessions.agent(session)
            return self.caller_within(
                own, lambda call: call.is_in(command_lines_between(pid, host))
            )
        return self._sessions.agent(session)

    def opt_in(self, caller: Caller, name: str | None, tag: str | None) -> Session | None:
        """`hcom start` in a tool's shell. None where no hook of ours would deliver its mail."""
        return self._sessions.join_from_shell(caller, self.enclosing(caller), name, tag)

    def caller_within(self, agent: Agent, is_it: Callable[[SubagentCall], bool]) -> Agent:
        """The agent itself, unless its tool shows the call to be a subagent's, which then joins."""
        parent = self._sessions.table.live.get(agent.id)
        calls = tools.get(parent.tool).subagent_calls(parent) if parent else ()
        if not (parent and (call := next(filter(is_it, calls), None))):
            return agent
        start = HookEvent(HookKind.START, transcript=call.transcript, subagent=call.subagent)
        where = self._rooms.placement(agent.directory)
        with self._store.lock:
            child = self._sessions.table.by_subagent(call.subagent) or self._sessions.subagent(
                parent, start, where
            )
        return self._sessions.agent(child or parent)

    def expect_call(self, call: str, session: Session) -> None:
        """A subagent shares its parent's MCP connection, so only a hook tells their calls apart."""
        with self._store.lock:
            remember(self._calls, call, session.agent)

    def maker_of(self, meta: Mapping[str, object]) -> Agent | None:
        """The subagent that makes the MCP call with this `_meta`."""
        with self._store.lock:
            known = (self._calls.get(each) for each in meta.values() if isinstance(each, str))
            return next((self._agents.get(each) for each in known if each), None)
