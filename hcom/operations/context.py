"""Who is calling, and whether they may. Both are decided here and nowhere else."""

from __future__ import annotations

import os
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

from hcom import plugins
from hcom.errors import NotAllowed, NotFound
from hcom.ipc.caller import Caller

if TYPE_CHECKING:  # A client imports operations for their types alone.
    from hcom.agents.table import Agent
    from hcom.eventlog.records import Actor
    from hcom.operations.hub import Hub
    from hcom.sessions.recognition import Sighting


class Access(Enum):
    ANYONE = auto()
    # Speaking, or taking mail: never for an agent that is some other live session or client.
    IN_PERSON = auto()
    # Answering for the human, acting as them, or trusting more: see `Context.is_surely_human`.
    HUMAN = auto()


class Context:
    """What an operation is given.

    Finding the caller may look at processes, so an operation reads `me` before it takes the store's
    lock. A caller inside a coding tool is never the human, whether or not it has joined.
    """

    def __init__(self, hub: Hub, caller: Caller) -> None:
        self.hub, self.caller = hub, caller

    @cached_property
    def sightings(self) -> list[Sighting]:
        """The tools' sessions that the caller is inside."""
        from hcom.sessions.recognition import OTHER_TOOL
        from hcom.sessions.sighting import sightings

        return [OTHER_TOOL] if self._is_in_another_tool else sightings(self.caller)

    @property
    def _is_in_another_tool(self) -> bool:
        marks = self.caller.marks_of_a_tool
        return bool(marks) and set(marks) <= set(plugins.OTHER_TOOLS_MARKS)

    @cached_property
    def inside(self) -> Agent | None:
        """The agent whose shell, hook or tool made this request."""
        hooked = self.hub.callers.enclosing(self.caller)
        if not self.caller.is_in_a_tool or (hooked and hooked.live):
            return hooked
        ties = self.hub.ties
        return (ties.speaker(self.sightings) if ties.speakers() else None) or hooked

    @cached_property
    def known(self) -> Agent | None:
        """As `me`, but None for a tool's session that has not joined."""
        if self.caller.bot is not None:
            return self._bot(self.caller.bot)
        if self.caller.name is None:
            return self.inside or (None if self.caller.is_in_a_tool else self.hub.agents.human())
        named = self.hub.agents.named_here(self.caller.name)
        if self.caller.is_in_a_tool and not self.owns(named):
            who = f"you are {self.inside.full_name}, and" if self.inside else "a tool's session"
            advice = "Leave out --name." if self.inside else "Join with `hcom start`."
            raise NotAllowed(f"{who} cannot act as {named.full_name}. {advice}")
        return named

    def _bot(self, name: str) -> Agent:
        """An agent would hide behind the name, and could read the answers to a real script."""
        if self.caller.is_in_a_tool:
            raise NotAllowed("an agent cannot speak as the human or as a bot. Send it as yourself.")
        if self.caller.name is not None:
            raise NotAllowed("--name cannot speak as the human or as a bot. Leave out one of them.")
        return self.hub.agents.sending_bot(name)

    @property
    def me(self) -> Agent:
        """Whom the request speaks for: whom it names, the agent that it is inside, or the human."""
        if not self.known:
            then = ", and then add --name NAME" * self._is_in_another_tool
            raise NotAllowed(
                "this is a coding tool's shell, where hcom never acts as the human. "
                f"Join with `hcom start`{then}.\nIf this terminal is yours and only inherited the "
                f"tool's variables: unset {' '.join(self.caller.marks_of_a_tool)}"
            )
        return self.known

    @cached_property
    def is_surely_human(self) -> bool:
        """False under an agent's tool or under the daemon, even with their variables dropped."""
        from hcom.platform import processes

        pid, daemon = self.caller.origin.pid, os.getpid()
        hosts = {at for each in self.hub.sessions.live() for at in (each.pid, each.host) if at}
        return self.caller.is_human and (
            pid == daemon or not processes.descends_from(pid, {daemon, *hosts})
        )

    @property
    def actor(self) -> Actor:
        """For what anyone may do, joined or not."""
        from hcom.agents.table import HCOM

        return self.known.actor if self.known else HCOM

    @property
    def reader(self) -> Agent | None:
        """The agent to whose mail and room reading is confined. None for the human."""
        return self.me if self.caller.is_in_a_tool else None

    @property
    def is_confined(self) -> bool:
        """Whether it has a `reader`, or is a tool's session that has yet to join."""
        return self.caller.is_in_a_tool or self.reader is not None

    @property
    def has_hooks(self) -> bool:
        """Whether the caller is a session to which hooks bring its mail."""
        return self.me.id in self.hub.sessions.table.live

    @property
    def directory(self) -> str:
        return self.caller.origin.cwd

    def whereabouts(self) -> tuple[str, bool]:
        """Its room, and `hidden` for `Seclusion.covers`. An agent's row says both."""
        from hcom.agents.records import Exposure
        from hcom.chat.rooms import ALL_ROOMS

        if not (self.me.is_human or self.caller.bot):
            return self.me.room, False
        if not self.directory and self.hub.board.folders.is_any_chosen():
            raise NotFound(
                "this folder was deleted, so its project is not known. Change to one that exists."
            )
        where = self.hub.board.rooms.visit(self.directory)
        return where.room or ALL_ROOMS, where.exposure is Exposure.NOTHING

    @property
    def room(self) -> str:
        return self.whereabouts()[0]

    def owns(self, agent: Agent) -> bool:
        """Whether it is the agent that the caller is inside, its subagent, or its script's."""
        parent, tie = self.hub.sessions.parent_of(agent) or agent, self.hub.ties.of(agent)
        if self.inside and self.inside.id in (agent.id, parent.id):
            return True
        return tie is not None and not tie.speaks and tie.is_from(self.sightings)

    def is_taken(self, agent: Agent) -> bool:
        """Whether it is a live session or client, for which nobody else may stand in."""
        tie = self.hub.ties.of(agent)
        if agent.id in self.hub.sessions.table.live:
            return True
        return tie is not None and tie.speaks and (tie.ends_with_process or tie.process_lives)

    def may_read(self, other: Agent) -> bool:
        """Another's transcript: within one project or, outside any, one folder."""
        if not (reader := self.reader) or self.owns(other):
            return True
        if reader.room:
            return other.room in self.hub.board.rooms.keys_of(reader.room)
        return (other.room, other.directory) == (reader.room, reader.directory)

    def check_may_see(self, event_id: int) -> None:
        """A message's receipts, or an answer to it, would tell who is in it and its thread."""
        from hcom.chat.history import Filter

        if not self.is_confined:
            return
        history, (entry, _) = self.hub.history, self.hub.letters.stored(event_id)
        if self.owns(self.hub.agents.get(entry.actor)):
            return
        if not history.matching(history.compile(Filter(reader=self.me.id)), [event_id]):
            raise NotAllowed(f"{self.hub.letters.ids.cite(event_id)} is other people's mail.")

    def check(self, access: Access) -> None:
        if access is Access.HUMAN and not self.is_surely_human:
            raise NotAllowed(
                f"only the human can do that, and this is {self._instead_of_the_human()}. "
                "They can, from a terminal of their own or from `hcom panel`."
            )
        if access is Access.IN_PERSON and self.is_taken(self.me) and not self.owns(self.me):
            name = self.me.full_name
            raise NotAllowed(
                f"{name} is a live session, and only it can speak or read as {name}. "
                f"Write to @{name}, or look with `hcom events --agent {name}`."
            )

    def _instead_of_the_human(self) -> str:
        if self.caller.is_in_a_tool:
            return f"{self.inside.full_name if self.inside else 'a coding tool'}'s shell"
        if self.caller.bot is not None:
            return "a bot"
        if self.caller.name is not None:
            return "a request made with --name"
        return "a program that an agent or the daemon started"

    def check_may_stop(self, chosen: Sequence[Agent]) -> None:
        if not self.inside:
            return
        # The stored session, since a subagent that has left runs on.
        session = self.hub.sessions.table.of_agent(self.inside.id)
        for agent in chosen:
            if session and session.parent == agent.id:
                raise NotAllowed(f"a subagent cannot end its parent, {agent.full_name}.")
            if agent.id == self.inside.id and self.hub.handover.is_delegating(agent):
                raise NotAllowed(
                    f"{agent.full_name} is running a subagent, and a subagent cannot end its "
                    "parent. Try again once it has finished."
                )
