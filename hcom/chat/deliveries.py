"""Reading how far messages have got with their recipients. `mail` changes that."""

from collections.abc import Sequence
from enum import IntEnum

from msgspec import Struct

from hcom import text
from hcom.agents.table import HUMAN, SYSTEM, Agent, AgentTable
from hcom.store import Store


class DeliveryState(IntEnum):
    queued = 0
    arrived = 1
    undeliverable = 2
    # Above `undeliverable`, since a hand-over that was under way can still succeed.
    delivered = 3


class DeliveryCounts(Struct, frozen=True, array_like=True):
    """How many of a message's recipients are in each state."""

    queued: int = 0
    arrived: int = 0
    undeliverable: int = 0
    delivered: int = 0
    # Whether this device's human is a recipient, and has yet to see it.
    unread: bool = False

    @property
    def settled(self) -> bool:
        return not (self.queued or self.arrived or self.unread)


class Deliveries:
    def __init__(self, store: Store, agents: AgentTable) -> None:
        self._store, self._agents = store, agents

    def of(self, event_id: int) -> list[tuple[Agent, DeliveryState]]:
        rows = self._store.all("SELECT agent, state FROM deliveries WHERE event = ?", event_id)
        return [(self._agents.get(agent), DeliveryState(state)) for agent, state in rows]

    def to_agent_after(self, agent: Agent, event_id: int) -> list[int]:
        sql = "SELECT event FROM deliveries WHERE event > ? AND agent = ?"
        return [newer for (newer,) in self._store.all(sql, event_id, agent.id)]

    def first_unread(self, agent: Agent) -> int | None:
        sql = "SELECT min(event) FROM deliveries WHERE agent = ? AND state < 2"
        return self._store.one(sql, agent.id)[0] or None

    def unread_but_for_notices(self, agent: Agent) -> int:
        ((count,),) = self._store.scanned(
            "SELECT count(*) FROM deliveries JOIN events ON events.id = event"
            " JOIN agents ON agents.id = actor WHERE agent = ? AND state < 2 AND agents.uid != ?",
            *(agent.id, SYSTEM),
        )
        return int(count)

    def queued_here(self) -> int:
        """How many of this device's messages have yet to reach some recipient's device."""
        ((count,),) = self._store.scanned(
            "SELECT count(DISTINCT event) FROM deliveries INDEXED BY deliveries_unread"
            " JOIN events ON id = event WHERE state < 2 AND state = 0 AND origin = ''"
        )
        return int(count)

    def counts(self, event_ids: Sequence[int]) -> dict[int, DeliveryCounts]:
        """The human is a recipient on each device, and counts once, at the best state."""
        humans = [agent.id for agent in self._agents.with_uid(HUMAN)]
        rows = self._store.all(
            "SELECT event, sum(state = 0 AND other), sum(state = 1 AND other),"
            " sum(state = 2 AND other), sum(state = 3 AND other),"
            " max(agent = ? AND state < 2), max(iif(other, NULL, state))"
            " FROM (SELECT *, agent NOT IN (SELECT value FROM json_each(?)) AS other"
            " FROM deliveries WHERE event IN (SELECT value FROM json_each(?))) GROUP BY event",
            *(self._agents.human().id, text.json_line(humans), text.json_line(event_ids)),
        )
        found = {}
        for event_id, *counts, unread, humans_state in rows:
            if humans_state is not None:
                counts[humans_state] += 1
            found[event_id] = DeliveryCounts(
                counts[0], counts[1], counts[2], counts[3], bool(unread)
            )
        return found
