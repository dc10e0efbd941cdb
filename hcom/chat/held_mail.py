"""Mail that waits for a stopped agent until it is resumed.

A resumed session is a new agent, with a new uid. Its device says in a `Resumed` event which stopped
agent it carries on, and every device then moves the held deliveries to it. Names play no part in
that, so a later agent of the same name gets nothing. An agent that moves to another device has a
successor in the same way.
"""

from collections.abc import Callable

from hcom import text
from hcom.agents.table import HUMAN, SHELL, SYSTEM, Agent, AgentTable
from hcom.chat.records import Resumed
from hcom.devices.registry import Devices
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE
from hcom.store import Store
from hcom.store.signals import Signal

# In a query of `deliveries`.
IS_HELD = (
    "EXISTS (SELECT 1 FROM held_mail h"
    " WHERE h.agent = deliveries.agent AND h.event = deliveries.event)"
)


class HeldDeliveries:
    def __init__(
        self, store: Store, events: EventLog, devices: Devices, agents: AgentTable
    ) -> None:
        self._store, self._events, self._devices, self._agents = store, events, devices, agents
        # Of an agent of this device. Only the sessions know, so the wiring sets it.
        self.can_resume: Callable[[Agent], bool] = lambda agent: False
        # A resumed agent, and the messages that have become its mail.
        self.handed_on: Signal[[Agent, list[int]]] = Signal()

    def stopped(self, address: str) -> list[Agent]:
        """Whom `hcom resume` would bring back for this address, at most one on each device.

        Only an agent's own device knows for sure, and it refuses mail that it cannot hold.
        """
        name, _, device = text.repaired(address).lower().partition(":")
        rows = self._store.all(
            "SELECT max(id) FROM agents WHERE ? IN (name, tag || '-' || name)"
            " AND tool != ? AND uid NOT IN (?, ?) GROUP BY device",
            *(name, SHELL, HUMAN, SYSTEM),
        )
        return [
            agent
            for agent in (self._agents.get(agent_id) for (agent_id,) in rows)
            if not agent.live and device in ("", self._devices.name(agent.device))
            if self.may_resume(agent) and (device or not self.is_elsewhere_now(agent))
        ]

    def last_holders(self, address: str) -> list[Agent]:
        """As `stopped`, but nobody if a shell agent had the name last: mail may be for that."""
        name, _, device = text.repaired(address).lower().partition(":")
        sql = "SELECT id FROM agents WHERE ? IN (name, tag || '-' || name) AND tool = ? AND id > ?"

        def is_last(agent: Agent) -> bool:
            later = (self._agents.get(n) for (n,) in self._store.all(sql, name, SHELL, agent.id))
            return not any(not device or each.device == agent.device for each in later)

        found = self.stopped(address)
        return found if any(map(is_last, found)) else []

    def is_elsewhere_now(self, agent: Agent) -> bool:
        """What an agent leaves on a device as it moves on is no second agent of its name."""
        return not agent.live and self.latest(agent.id).device != agent.device

    def may_resume(self, agent: Agent) -> bool:
        if agent.is_bot:
            return False
        if agent.device == HERE:
            return self.can_resume(agent)
        return agent.device in self._devices.members and agent.tool != SHELL

    def latest(self, agent_id: int) -> Agent:
        """The agent that has carried this one on, through any number of resumes; or itself."""
        while row := self._store.one("SELECT successor FROM successors WHERE agent = ?", agent_id):
            (agent_id,) = row
        return self._agents.get(agent_id)

    def hold(self, agent_id: int, event_id: int) -> None:
        self._store.run("INSERT OR IGNORE INTO held_mail VALUES (?, ?)", agent_id, event_id)

    def holds(self, agent: Agent, event_id: int) -> bool:
        sql = "SELECT 1 FROM held_mail WHERE agent = ? AND event = ?"
        return bool(self._store.one(sql, agent.id, event_id))

    def drop_unless_resumable(self, agent: Agent) -> None:
        """For an agent of this device that has stopped."""
        if not self.can_resume(agent):
            self._store.run("DELETE FROM held_mail WHERE agent = ?", agent.id)

    def resumed(self, earlier: Agent, successor: Agent) -> None:
        """It is told even if nothing is held yet, as mail may be on its way."""
        if self._may_follow(earlier.id, successor.id):
            self._events.emit(Resumed(agent=earlier.uid, successor=successor.actor))

    def _may_follow(self, earlier: int, successor: int) -> bool:
        """An agent has one successor, and no chain of them loops."""
        return self.latest(earlier).id == earlier != self.latest(successor).id

    def on_resumed(self, entry: StoredEvent, resumed: Resumed) -> None:
        earlier, successor = (
            self._agents.id_for(entry.origin, uid, resumed.successor.name)
            for uid in (resumed.agent, resumed.successor.uid)
        )
        if self._may_follow(earlier, successor):
            self._hand_on(earlier, successor)

    def moved(self, earlier: Agent, successor: Agent) -> bool:
        """One that goes on at another device takes all its unread mail. False for a repeat."""
        if not self._may_follow(earlier.id, successor.id):
            return False
        self._store.run(
            "INSERT OR IGNORE INTO held_mail SELECT agent, event FROM deliveries"
            " JOIN events ON id = event WHERE agent = ? AND state < 2 AND actor != ?",
            *(earlier.id, self._agents.find_id(HERE, SYSTEM)),  # Notices stay on their device.
        )
        # It is queued again, until the new device says that it has it. The count of an agent
        # of this device cannot follow such a step back, so it is made on the other's rows.
        again = f"UPDATE deliveries SET state = 0 WHERE agent = ? AND state = 1 AND {IS_HELD}"
        if earlier.device != HERE:
            self._store.run(again, earlier.id)
        self._hand_on(earlier.id, successor.id)
        if earlier.device == HERE:
            self._store.run(again, successor.id)
        return True

    def has_moved(self, agent_id: int) -> bool:
        """From or to any device. All its mail is held, as it may be restarted on arriving."""
        sql = (
            "SELECT 1 FROM successors JOIN agents a ON a.id = agent"
            " JOIN agents b ON b.id = successor"
            " WHERE (agent = ?1 OR successor = ?1) AND a.device != b.device"
        )
        return bool(self._store.one(sql, agent_id))

    def _hand_on(self, earlier: int, successor: int) -> None:
        self._store.run("INSERT INTO successors VALUES (?, ?)", earlier, successor)
        waiting = f"agent = ?1 AND state < 2 AND {IS_HELD}"
        moved = self._store.all(f"SELECT event FROM deliveries WHERE {waiting}", earlier)
        sql = f"UPDATE OR IGNORE deliveries SET agent = ?2 WHERE {waiting}"
        self._store.run(sql, earlier, successor)
        self._store.run(
            "UPDATE OR REPLACE held_mail SET agent = ? WHERE agent = ?", successor, earlier
        )
        self.handed_on.send(self._agents.get(successor), [event_id for (event_id,) in moved])
