"""What the human has read. They are one person, so that is the same on every device.

A message is read once any device has handed it to the human, or the human has answered it. Every
device works this out from the receipts and replies that it gets anyway, however late.

Each device's own delivery is left as it is, since a script that listens there is owed every
message that was sent to that device.
"""

from collections.abc import Sequence
from enum import IntEnum

from hcom.agents.table import HUMAN
from hcom.chat.records import Message
from hcom.devices.registry import AGENTS, Devices
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE
from hcom.store import Store
from hcom.store.signals import Signal


class Reading(IntEnum):
    UNREAD = 0
    # Unread, and addressed to the human on other devices only, or waiting for its files.
    ELSEWHERE = 1
    READ = 2


class HumanMail:
    def __init__(self, store: Store, events: EventLog, devices: Devices) -> None:
        self._store, self._events, self._devices = store, events, devices
        # A message has come that is unread here.
        self.came: Signal[[StoredEvent, Message]] = Signal()

    def state(self, event_id: int) -> Reading | None:
        """None unless the message is to the human."""
        row = self._store.one("SELECT state FROM human_mail WHERE event = ?", event_id)
        return Reading(row[0]) if row else None

    def unread(self, most: int) -> list[int]:
        """The oldest first."""
        sql = "SELECT event FROM human_mail WHERE state = 0 ORDER BY event LIMIT ?"
        return [event_id for (event_id,) in self._store.all(sql, most)]

    def unread_count(self) -> int:
        return int(self._store.one("SELECT count(*) FROM human_mail WHERE state = 0")[0])

    def unread_but_for_notices(self) -> int:
        ((count,),) = self._store.scanned(
            "SELECT count(*) FROM human_mail JOIN events ON events.id = event"
            " JOIN agents ON agents.id = actor WHERE state = 0 AND agents.uid != 'hcom'"
        )
        return int(count)

    def on_message(self, entry: StoredEvent, message: Message, awaited: bool) -> None:
        """If `awaited`, it is not unread here until `on_whole`."""
        by_human = message.by.uid == HUMAN
        if by_human and (parent := message.reply_to):
            self._answered(entry, self._devices.stored(parent.device, entry.origin), parent.uid)
        humans = (each.device for each in message.to if each.uid == HUMAN)
        if not (devices := {self._devices.stored(each, entry.origin) for each in humans}):
            return
        # An agent's reply goes to the device that the human wrote from, and they may have left it.
        follows = not by_human and (message.reply_to or message.thread is not None)
        state = (
            Reading.UNREAD if (HERE in devices or follows) and not awaited else Reading.ELSEWHERE
        )
        if self._store.run("DELETE FROM read_early WHERE uid = ?", entry.uid).rowcount:
            state = Reading.READ
        self._store.run("INSERT INTO human_mail VALUES (?, ?)", entry.id, state)
        if state is Reading.UNREAD:
            self.came.send(entry, message)

    def on_passed_on(self, entry: StoredEvent, message: Message) -> None:
        """A bot's mail has become the human's, on every device."""
        early = self._store.run("DELETE FROM read_early WHERE uid = ?", entry.uid).rowcount
        state = Reading.READ if early else Reading.ELSEWHERE
        self._store.run("INSERT OR IGNORE INTO human_mail VALUES (?, ?)", entry.id, state)
        self.on_whole(entry, message)

    def on_whole(self, entry: StoredEvent, message: Message) -> None:
        sql = "UPDATE human_mail SET state = 0 WHERE event = ? AND state = 1"
        if self._store.run(sql, entry.id).rowcount:
            self.came.send(entry, message)

    def _answered(self, reply: StoredEvent, origin: str, uid: bytes) -> None:
        sql = "SELECT 1 FROM events WHERE uid = ? AND origin = ? AND actor = ?"
        if not self._store.one(sql, uid, origin, reply.actor):  # Not a reply to oneself.
            self.mark_read(origin, [uid])

    def mark_read(self, origin: str, uids: Sequence[bytes]) -> None:
        """Also for a message that has yet to come.

        Each device makes its own notice of a question, under one uid, so reading any reads all.
        """
        for uid in uids:
            if event_id := self._events.find(origin, uid) or self._events.find(HERE, uid):
                self._store.run("UPDATE human_mail SET state = 2 WHERE event = ?", event_id)
            else:
                self._store.run("INSERT OR IGNORE INTO read_early VALUES (?)", uid)
        self._store.announce(AGENTS)
