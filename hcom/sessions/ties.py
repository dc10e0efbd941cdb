"""Whose each shell agent is, where it is somebody's.

An agent that no hook serves is tied to the tool's session or the process that joined it. The tie
tells who may act as it, and ends it with that process, even one that went down with the machine.
"""

import threading

import msgspec

from hcom import tools
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.sessions.recognition import Sighting
from hcom.store import Store
from hcom.store.signals import attempted


class Tie(msgspec.Struct, frozen=True):
    # The tool's session that it joined from, if any.
    session: Sighting | None
    # The process that stands for it, and when that began; or 0.
    pid: int = 0
    born: float = 0.0
    # Whether it is who that session or process is, and not just an agent that a script there runs.
    speaks: bool = False
    ends_with_process: bool = False

    @property
    def process_lives(self) -> bool:
        from hcom.platform import processes  # A daemon with no ties does without psutil.

        return bool(processes.find(self.pid, self.born))

    def is_from(self, sightings: list[Sighting]) -> bool:
        """/clear changes a session's id. But a process that hosts many sessions tells nothing."""
        return self.session is not None and any(
            seen.session_id == self.session.session_id != ""
            or (seen.host == self.session.host != 0 and tools.get(seen.tool).trusts_token)
            for seen in sightings
            if seen.tool == self.session.tool
        )


class Ties:
    def __init__(self, store: Store, agents: Agents) -> None:
        self._store, self._agents = store, agents
        self._ties = {
            agent: msgspec.json.decode(record, type=Tie)
            for agent, record in store.all("SELECT agent, record FROM ties")
        }

    def start(self) -> None:
        """Those that ended while no daemon ran are stopped before anyone can write to them."""
        for agent_id, tie in list(self._ties.items()):
            if tie.ends_with_process and not tie.process_lives:
                attempted(self._end, agent_id, tie)
            else:
                self._watch(agent_id, tie)

    def of(self, agent: Agent) -> Tie | None:
        return self._ties.get(agent.id)

    def speakers(self) -> list[tuple[int, Tie]]:
        """The newest first."""
        with self._store.lock:
            return [
                (at, self._ties[at]) for at in sorted(self._ties)[::-1] if self._ties[at].speaks
            ]

    def speaker(self, sightings: list[Sighting]) -> Agent | None:
        """The agent that one of these sessions is."""
        for agent_id, tie in self.speakers():
            if tie.is_from(sightings) and (not tie.pid or tie.process_lives):
                return self._agents.get(agent_id)
        return None

    def tie(self, agent: Agent, tie: Tie) -> None:
        def remember() -> None:
            self._ties[agent.id] = tie
            self._watch(agent.id, tie)

        if self.of(agent) != tie:
            with self._store.transaction():
                self._store.run(
                    "REPLACE INTO ties VALUES (?, ?)", agent.id, msgspec.json.encode(tie)
                )
                self._store.after_commit(remember)

    def untie(self, agent: Agent) -> None:
        if agent.id in self._ties:
            self._store.run("DELETE FROM ties WHERE agent = ?", agent.id)
            self._store.after_commit(lambda: self._ties.pop(agent.id, None))

    def _watch(self, agent_id: int, tie: Tie) -> None:
        def wait() -> None:
            from hcom.platform import processes

            processes.wait_for_end(tie.pid, tie.born)
            attempted(self._end, agent_id, tie)

        if tie.ends_with_process:
            threading.Thread(target=wait, daemon=True).start()

    def _end(self, agent_id: int, tie: Tie) -> None:
        with self._store.lock:
            if self._ties.get(agent_id) == tie:
                self._agents.stop(self._agents.get(agent_id), "its process ended")
