"""Telling the sender of a request that its recipient stopped or went idle without answering.

The recipient's device judges, since only it sees every change of status. The sender is told once.
"""

import time

from hcom.agents.registry import Agent, Agents
from hcom.chat.mail import DeliveryState, Mail
from hcom.devices.registry import HERE, Devices
from hcom.events.log import EventLog, StoredEvent
from hcom.events.records import Act, EventRef, Message, Silence, Unanswered
from hcom.store import Store


class OpenRequests:
    def __init__(
        self, store: Store, events: EventLog, devices: Devices, agents: Agents, mail: Mail
    ) -> None:
        self._store, self._events, self._devices = store, events, devices
        self._agents, self._mail = agents, mail
        events.register(Unanswered, self._on_unanswered)
        events.observers.append(self._observe)
        agents.on_stop.append(lambda agent: self._report(agent, "stopped"))
        agents.on_status.append(self._on_status)

    def _observe(self, entry: StoredEvent, act: Act) -> None:
        if not isinstance(act, Message):
            return
        if entry.origin == HERE and act.intent != "ack":  # Any word to the asker is an answer.
            self._store.run(
                "DELETE FROM open_requests WHERE agent = ?1"
                " AND (?2 OR asker IN (SELECT agent FROM deliveries WHERE event = ?3))",
                *(entry.actor, act.broadcast, entry.id),
            )
        if act.intent == "request":
            self._store.run(
                "INSERT INTO open_requests SELECT agent, event, ?1"
                " FROM deliveries JOIN agents ON id = agent"
                " WHERE event = ?2 AND device = '' AND live AND tool != '' AND agent != ?1",
                *(entry.actor, entry.id),
            )

    def _on_status(self, agent: Agent, status: str) -> None:
        if status == "waiting":
            self._report(agent, "went idle")
        elif status == "inactive":
            self._report(agent, "became inactive")

    def _report(self, agent: Agent, what: Silence) -> None:
        # A request that was never handed over is still waiting, or bounces as undeliverable.
        for event_id, origin, uid in self._store.all(
            "SELECT id, origin, uid FROM open_requests JOIN deliveries USING (event, agent)"
            " JOIN events ON id = event WHERE agent = ? AND state = ?",
            *(agent.id, DeliveryState.delivered),
        ):
            sql = "DELETE FROM open_requests WHERE agent = ? AND event = ?"
            report = Unanswered(
                ts=time.time(), by=agent.actor, request=EventRef(origin, uid), reason=what
            )
            with self._store.transaction():
                self._store.run(sql, agent.id, event_id)
                self._events.emit(report)
        if what == "stopped":
            self._store.run("DELETE FROM open_requests WHERE agent = ?", agent.id)

    def _on_unanswered(self, entry: StoredEvent, report: Unanswered) -> None:
        if self._devices.stored(report.request.device, entry.origin) != HERE:
            return
        asked = self._store.one(
            "SELECT id, actor FROM events JOIN deliveries ON event = id"
            " WHERE uid = ? AND origin = '' AND agent = ?",
            *(report.request.uid, entry.actor),
        )
        if asked and (asker := self._agents.get(asked[1])).live:
            who = self._agents.label(entry.origin, report.by.name)
            self._mail.notify(asker, f"{who} {report.reason} without answering #{asked[0]}.")
