"""Telling the sender of a request that its recipient stopped or went idle without answering.

The recipient's device judges, since only it sees every change of status. The sender is told once.
The sender of any mail that a tool dropped for good is told in the same way.
"""

import time
from dataclasses import dataclass

from hcom import text
from hcom.agents.records import Status
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.chat.deliveries import DeliveryState
from hcom.chat.mail import Mail
from hcom.chat.records import Message, Silence, Unanswered
from hcom.chat.short_ids import ShortIds
from hcom.devices.registry import Devices
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE, Act, EventRef
from hcom.store import Store


@dataclass
class OpenRequests:
    _store: Store
    _events: EventLog
    _devices: Devices
    _agents: Agents
    _mail: Mail

    def observe(self, entry: StoredEvent, act: Act) -> None:
        if not isinstance(act, Message):
            return
        if entry.origin == HERE and act.intent != "ack":  # Any word to the asker is an answer.
            unread = ", ".join("?" * len(act.unread))
            self._store.run(
                "DELETE FROM open_requests WHERE agent = ?"
                " AND (? OR asker IN (SELECT agent FROM deliveries WHERE event = ?))"
                f" AND (SELECT uid FROM events WHERE id = event) NOT IN ({unread})",
                *(entry.actor, act.broadcast, entry.id, *act.unread),
            )
        if act.intent == "request":
            self._store.run(
                "INSERT INTO open_requests SELECT agent, event, ?1"
                " FROM deliveries JOIN agents ON id = agent"
                " WHERE event = ?2 AND device = '' AND live AND tool != '' AND agent != ?1",
                *(entry.actor, entry.id),
            )

    def on_handed_on(self, agent: Agent, event_ids: list[int]) -> None:
        if agent.device == HERE:
            self._store.run(
                "INSERT OR IGNORE INTO open_requests SELECT ?, id, actor FROM events"
                " WHERE id IN (SELECT value FROM json_each(?))"
                " AND json_extract(body, '$.intent') = 'request'",
                *(agent.id, text.json_line(event_ids)),
            )

    def on_stop(self, agent: Agent) -> None:
        self._report(agent, "stopped")

    def on_status(self, agent: Agent, status: Status) -> None:
        if status is Status.WAITING:
            self._report(agent, "went idle")
        elif status is Status.INACTIVE:
            self._report(agent, "became inactive")

    def on_dropped(self, agent: Agent, event_id: int) -> None:
        if row := self._store.one("SELECT origin, uid FROM events WHERE id = ?", event_id):
            message = EventRef(*row)
            report = Unanswered(ts=time.time(), by=agent.actor, request=message, reason="dropped")
            self._events.emit(report, private=message.device == HERE)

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

    def on_unanswered(self, entry: StoredEvent, report: Unanswered) -> None:
        if self._devices.stored(report.request.device, entry.origin) != HERE:
            return
        asked = self._store.one(
            "SELECT id, actor FROM events JOIN deliveries ON event = id"
            " WHERE uid = ? AND origin = '' AND agent = ?",
            *(report.request.uid, entry.actor),
        )
        if not asked:
            return
        sender, request = self._agents.get(asked[1]), ShortIds(self._store).cite(asked[0])
        who, reader = (
            self._agents.label(entry.origin, report.by.name),
            self._mail.hearing_for(sender),
        )
        words = f"{who} {report.reason} without answering {request}."
        if report.reason == "dropped":  # Its receipt says `delivered`, so someone must be told.
            reader = reader or self._agents.human()
            words = (
                f"{who} did not get {request} from {self._agents.label_of(sender)} after all: "
                "its tool dropped it, and it has stopped."
            )
        if reader:
            about = b"unanswered" + entry.origin.encode() + entry.uid
            self._mail.notify(reader, words, about=about)
