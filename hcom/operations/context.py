"""Who is calling, and whether they may. Both are decided here and nowhere else."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

from hcom import tools
from hcom.errors import HcomError, NotAllowed
from hcom.ipc.caller import Caller
from hcom.platform.waiting import Waiter

if TYPE_CHECKING:  # A client imports operations for their types alone.
    from hcom.agents.table import Agent
    from hcom.operations.hub import Hub


class Access(Enum):
    ANYONE = auto()
    # Only under one's own name: never as another agent, or as the human from a tool's shell.
    IN_PERSON = auto()
    HUMAN = auto()


class Context:
    """What an operation is given. Finding the caller may look at processes, so an operation reads
    `me` before it takes the store's lock."""

    def __init__(self, hub: Hub, caller: Caller) -> None:
        self.hub, self.caller = hub, caller

    @cached_property
    def inside(self) -> Agent | None:
        """The agent whose shell, hook or tool made this request."""
        return self.hub.sessions.enclosing(self.caller)

    @cached_property
    def me(self) -> Agent:
        """Whom the request speaks for: the agent it names, the one it is inside, or the human."""
        from hcom.agents.table import SHELL

        inside = self.inside
        if self.caller.name is None:
            return inside or self.hub.agents.human()
        named = self.hub.agents.named_here(self.caller.name)
        parent = self.hub.sessions.parent_of(named) or named
        if inside and named.tool != SHELL and inside.id not in (named.id, parent.id):
            raise NotAllowed(
                f"you are {inside.full_name}, and cannot act as {named.full_name}. "
                "Leave out --name."
            )
        return named

    @property
    def directory(self) -> str:
        return self.caller.origin.cwd

    def check(self, access: Access) -> None:
        if access is Access.ANYONE:
            return
        inside = self.inside
        if access is Access.HUMAN and inside:
            raise NotAllowed(
                f"the dashboard acts as the human, and this is {inside.full_name}'s shell. "
                "Open it beside the agent with `hcom panel`, or read with `hcom watch --logs`."
            )
        if inside and self.me.id != inside.id:
            raise NotAllowed(
                f"this is {inside.full_name}'s shell, so a change here is made as "
                f"{inside.full_name}. Leave out --name."
            )
        if access is Access.IN_PERSON and self.me.is_human and self.caller.is_in_a_tool:
            raise NotAllowed(
                "this is an agent's shell, and an agent never changes the board as the human. "
                "Join with `hcom start`, then pass that name as --name."
            )

    def check_may_stop(self, chosen: Sequence[Agent]) -> None:
        parent = self.inside and self.hub.sessions.parent_of(self.inside)
        if parent and parent.id in (agent.id for agent in chosen):
            raise NotAllowed(f"a subagent cannot end its parent, {parent.full_name}.")


class McpIdentity:
    """Whom an MCP client speaks as. It is never the human: a client that is nobody yet joins."""

    def __init__(
        self, connection: Context, name: str | None, passing: bool, joined: Callable[[str], None]
    ) -> None:
        """A `passing` agent was made up for this client, and ends with it. `joined` is told."""
        self._connection, self._name, self._passing = connection, name, passing
        self._joined = joined
        self._joining = threading.Lock()

    def begin(self) -> None:
        if self._name and not self._passing:
            self._agent(self._connection.caller)

    def end(self) -> None:
        hub = self._connection.hub
        if self._name and self._passing and not hub.shutdown.requested:
            with contextlib.suppress(HcomError):  # Someone has stopped it already.
                hub.agents.stop(hub.agents.named_here(self._name), "its MCP client closed")

    def context(self, request_id: bytes, waiter: Waiter, meta: Mapping[str, object]) -> Context:
        """For one call of a tool. Its `meta` may say which session or subagent makes it."""
        hub = self._connection.hub
        hub.notice_config()
        named = {
            tool.session_variable: str(meta[tool.mcp_session_key])
            for tool in tools.every()
            if tool.mcp_session_key and tool.mcp_session_key in meta
        }
        caller = self._connection.caller.again(request_id, waiter, named)
        return _McpContext(hub, caller, lambda: hub.sessions.maker_of(meta) or self._agent(caller))

    def _agent(self, caller: Caller) -> Agent:
        hub = self._connection.hub
        with self._joining:
            if self._name:
                known = [agent for agent in hub.agents.local() if agent.name == self._name]
                return known[0] if known else hub.agents.join_from_shell(caller, self._name, None)
            if agent := hub.sessions.enclosing(caller):
                return agent
            # Only a call that names its tool's session has more variables than the connection.
            names_session = caller.env != self._connection.caller.env
            if names_session and (session := hub.sessions.opt_in(caller, None, None)):
                return hub.sessions.agent(session)
            agent = hub.agents.join_from_shell(caller, None, None)
            self._name, self._passing = agent.name, True
            self._joined(agent.name)
            return agent


class _McpContext(Context):
    def __init__(self, hub: Hub, caller: Caller, find: Callable[[], Agent]) -> None:
        super().__init__(hub, caller)
        self._find = find

    @cached_property
    def inside(self) -> Agent:
        return self._find()

    @property
    def directory(self) -> str:
        """The client's process stays where it began, while its agent moves about."""
        return self.hub.board.activity.directory(self.me)
