"""Telling an answer from a message that crossed the question on its way.

A message that cites nothing may pass for the answer to its recipient's question, unless its author
cannot have seen that. Two devices each know a part. The author's knows what it has yet to be
shown, and says so in the message. The asker's knows what had not reached the author's device, since
that device's receipt would have come first.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from hcom.agents.table import SHELL, Agent
from hcom.chat.mail import Mail
from hcom.chat.records import MAX_UNREAD, Message
from hcom.eventlog.log import StoredEvent
from hcom.eventlog.records import HERE, Act
from hcom.store import Store

# Of messages that crossed others, and of glimpses. Only a wait that is under way asks about one.
MAX_REMEMBERED = 1000
# Stands for a reader with no name, which may be the human or any shell agent.
_A_SHELL = 0


@dataclass
class Crossings:
    _store: Store
    _mail: Mail
    # By message: those that were still on their way to its author.
    _in_flight: dict[int, list[int]] = field(default_factory=dict)
    # Who was last shown which events in the history.
    _glimpses: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=MAX_REMEMBERED))

    def glimpsed(self, reader: Agent | None, event_ids: Sequence[int]) -> None:
        """With no reader, it was on a terminal that may be the human's or any shell agent's."""
        with self._store.lock:
            self._glimpses.extend((reader.id if reader else _A_SHELL, each) for each in event_ids)

    def unread_by(self, author: Agent, recipients: Sequence[Agent]) -> list[bytes]:
        """Their mail to it that it has seen neither as mail nor in the history."""
        eyes = (author.id, _A_SHELL) if author.is_human or author.tool == SHELL else (author.id,)
        offered, senders = self._mail.leased_to(author), {each.id for each in recipients}
        return [
            uid
            for event, uid, sender, _ in self._newest_unread(author.id)
            if sender in senders
            and event not in offered
            and not any((each, event) in self._glimpses for each in eyes)
        ]

    def observe(self, entry: StoredEvent, act: Act) -> None:
        if entry.origin == HERE or not isinstance(act, Message) or act.reply_to or act.broadcast:
            return
        if queued := [event for event, *_, queued in self._newest_unread(entry.actor) if queued]:
            self._in_flight[entry.id] = queued
            if len(self._in_flight) > MAX_REMEMBERED:
                del self._in_flight[next(iter(self._in_flight))]

    def crossed(self, question: StoredEvent, entry: StoredEvent, message: Message) -> bool:
        return question.uid in message.unread or question.id in self._in_flight.get(entry.id, ())

    def _newest_unread(self, agent_id: int) -> list[tuple[int, bytes, int, bool]]:
        return self._store.all(
            "SELECT event, uid, actor, state = 0 FROM deliveries INDEXED BY deliveries_unread"
            " JOIN events ON id = event WHERE agent = ? AND state < 2 ORDER BY event DESC LIMIT ?",
            *(agent_id, MAX_UNREAD),
        )
