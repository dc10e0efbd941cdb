"""The parts of the board, wired to each other and to the rest of the service."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from hcom.agents.registry import Agent
from hcom.board.activity import Activity
from hcom.board.claims import Claims
from hcom.board.folders import Folders
from hcom.board.git_follower import GitFollower
from hcom.board.ledger import BOARD, Ledger
from hcom.board.merge import Item
from hcom.board.notices import BoardNotices
from hcom.board.views import Views
from hcom.board.work_tracker import WorkTracker
from hcom.devices.registry import AGENTS
from hcom.devices.replication import RELAY_STATE

if TYPE_CHECKING:
    from hcom.daemon.wiring import Service


class Board:
    def __init__(self, service: "Service") -> None:
        self._service = service
        store, events, agents = service.store, service.events, service.agents
        # A claim also turns quiet or firm with no change to the board: wait on all of these.
        self.topics = [BOARD, AGENTS, RELAY_STATE]
        self.ledger = ledger = Ledger(store, events)
        self.claims = Claims(agents, service.devices, service.mesh.acknowledged)
        self.views = Views(store, agents, service.devices, ledger, self.claims)
        self.places = places = Folders(store, ledger)
        self.watches = watches = WorkTracker(store, agents, ledger)
        self.follower = follower = GitFollower(store, ledger, places, watches)
        self.activity = Activity(
            store, events, agents, service.mail, service.subscriptions, places, watches, follower
        )
        BoardNotices(store, agents, service.mail, ledger, self.views)
        agents.on_join.append(lambda agent, _: self._return_claims(agent))

    def close(self) -> None:
        self.follower.close()

    def succeed(self, agent: Agent) -> None:
        """A new session carries on where one of its tool stopped: same folder, same work branch."""
        self._reclaim(
            agent,
            lambda item, old: (
                (old.tool, old.directory) == (agent.tool, agent.directory)
                and item.work is not None
                and item.work.branch == agent.branch != ""
            ),
        )

    def _return_claims(self, agent: Agent) -> None:
        """An agent that joins under its old name, in the same project, has its claims back."""

        def is_theirs(item: Item, old: Agent) -> bool:
            return old.name == agent.name and (
                old.directory == agent.directory
                or self.places.locate(agent.directory).project == self.ledger.project(item.project)
            )

        self._reclaim(agent, is_theirs)

    def _reclaim(self, agent: Agent, is_theirs: Callable[[Item, Agent], bool]) -> None:
        stopped = "SELECT 1 FROM agents WHERE agents.id = holder AND device = '' AND NOT live"
        with self._service.store.lock:
            for item in self.ledger.select(f"holder > 0 AND EXISTS ({stopped})"):
                if is_theirs(item, self._service.agents.get(item.holder)):
                    with self._service.store.transaction():
                        item = self.ledger.record(agent.actor, "claim", item.key, turn=item.turn)
                        self.watches.resume(item)
