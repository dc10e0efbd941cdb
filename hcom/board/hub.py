"""The parts of the board, wired to each other and to the rest of the service."""

from typing import TYPE_CHECKING

from hcom.board.activity import Activity
from hcom.board.claims import Claims
from hcom.board.follower import Follower
from hcom.board.ledger import BOARD, Ledger
from hcom.board.news import News
from hcom.board.places import Places
from hcom.board.views import Views
from hcom.board.watches import Watches
from hcom.service.agents import AGENTS, Agent
from hcom.service.mesh import MESH

if TYPE_CHECKING:
    from hcom.service.hub import Service


class Board:
    def __init__(self, service: "Service") -> None:
        self._service = service
        store, events, agents = service.store, service.events, service.agents
        # A claim also turns quiet or firm with no change to the board: wait on all of these.
        self.topics = [BOARD, AGENTS, MESH]
        self.ledger = ledger = Ledger(store, events)
        self.claims = Claims(agents, service.devices, service.mesh.acknowledged)
        self.views = Views(store, agents, service.devices, ledger, self.claims)
        self.places = places = Places(store, ledger)
        self.watches = watches = Watches(store, agents, ledger)
        self.follower = follower = Follower(store, ledger, places, watches)
        self.activity = Activity(
            store, events, agents, service.mail, service.subscriptions, places, watches, follower
        )
        News(store, agents, service.mail, ledger, self.views)
        agents.on_join.append(lambda agent, _: self._return_claims(agent))

    def close(self) -> None:
        self.follower.close()

    def _return_claims(self, agent: Agent) -> None:
        """An agent that joins under its old name, in the same project, has its claims back."""
        agents = self._service.agents
        for item in self.ledger.select(
            "holder > 0 AND holder IN"
            " (SELECT id FROM agents WHERE name = ? AND device = '' AND NOT live)",
            agent.name,
        ):
            here = self.places.locate(agent.directory).project
            same_folder = agents.get(item.holder).directory == agent.directory
            if same_folder or here == self.ledger.project(item.project):
                watch = self.watches.of(item)
                item = self.ledger.record(agent.actor, "claim", item.key, turn=item.turn)
                if watch:
                    self.watches.resume(watch, item)
