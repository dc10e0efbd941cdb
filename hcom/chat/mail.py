"""Each recipient's state, and handing mail over.

A state only rises. The recipient's device alone reports it, in a receipt. Mail is leased, and
counts as delivered when the lease is confirmed; a lease that ends any other way, a crash included,
leaves it waiting. An agent has one lease at a time, so that its mail stays in order.

After a restore the receipts that the other devices hold tell what had been read, so nothing is
handed over until they are back. Some may never come, so older mail is marked as a possible repeat.
A notice about an event is named after it, so that its receipt still applies when the event is
fetched again.
"""

import contextlib
import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from hcom import text
from hcom.agents.registry import Agents
from hcom.agents.table import BOT_PREFIX, HCOM, HUMAN, Agent
from hcom.chat.deliveries import DeliveryState
from hcom.chat.held_mail import IS_HELD, HeldDeliveries
from hcom.chat.human_mail import HumanMail, Reading
from hcom.chat.letters import Letter, Letters
from hcom.chat.receipts import ReceiptSender
from hcom.chat.records import Message, Receipt, Recipient
from hcom.devices.registry import AGENTS, Devices
from hcom.errors import HcomError
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE
from hcom.platform.waiting import Waiter
from hcom.store import Store

# A lease stops growing at this many letters or characters, so that a large backlog is neither held
# in memory nor read under the lock.
MAX_LEASE_LETTERS, MAX_LEASE_CHARACTERS = 2000, 1024 * 1024
# What each recipient and each file of a letter counts towards that.
RECIPIENT_CHARACTERS, FILE_CHARACTERS = 50, 1000
# Deliveries that one transaction ends. `end_leftovers` sees to the rest.
MAX_ENDED = 2000
# Messages that one notice names.
MAX_CITED = 10
# Announced when any delivery changes state.
DELIVERIES = "deliveries"
# Mail that is given up for this may have arrived, be parked, or be passed on by another member.
PARTED = "the two devices are no longer in one group, so no further receipt can come"
# Only this device's own copies are sure to go when mail expires.
MAY_YET_ARRIVE = "If another member or a broker still passes it on, you are told"


def inbox(agent_id: int) -> tuple[str, int]:
    """The topic that is announced when an agent may have mail to take."""
    return "inbox", agent_id


def notice_uid(agent: Agent, about: bytes) -> bytes:
    return hashlib.sha256(agent.uid.encode() + b"\0" + about).digest()[:16]


@dataclass(eq=False)
class Lease:
    """Mail that one reader holds. Releasing it returns what was not confirmed."""

    _mail: "Mail"
    agent: Agent
    letters: list[Letter]
    holder: Waiter | None = None
    # What lasts for as long as the lease does.
    duration: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def confirm(self) -> None:
        self._mail.mark_delivered(self.agent, [letter.event_id for letter in self.letters])
        self.release()

    def release(self) -> None:
        self._mail.release(self)


class Mail:
    def __init__(
        self, store: Store, events: EventLog, devices: Devices, agents: Agents, letters: Letters
    ) -> None:
        self._store, self._events, self._devices = store, events, devices
        self._agents, self._letters = agents, letters
        self.human = HumanMail(store, events, devices)
        self.receipts = ReceiptSender(store, events)
        self.held = HeldDeliveries(store, events, devices, agents.table)
        # Agents that are handed nothing for now, because they are moving.
        self.paused: set[int] = set()
        # Given a message and its time: whether it may have been read before a restore.
        self.may_be_repeat: Callable[[StoredEvent, float], bool] = lambda entry, ts: False
        self._leases: dict[int, Lease] = {}
        # The arguments of each `_give_up` that had more to end.
        self._leftovers: set[tuple[Any, ...]] = set()

    def unread_count(self, agent: Agent) -> int:
        return self.human.unread_count() if agent.is_human else agent.unread

    def take(self, agent: Agent, limit: int, *, in_person: bool = False) -> Lease | None:
        """Lease the oldest waiting mail, if nobody else holds any."""
        with self._store.lock:
            if self.is_leased(agent) or not (letters := self.peek(agent, limit, in_person)):
                return None
            lease = self._leases[agent.id] = Lease(self, agent, letters)
            return lease

    def is_leased(self, agent: Agent) -> bool:
        return agent.id in self._leases

    def is_from_a_trigger(self, letter: Letter) -> bool:
        return self._letters.stored(letter.event_id)[1].by_trigger

    def leased_to(self, agent: Agent) -> set[int]:
        lease = self._leases.get(agent.id)
        return {letter.event_id for letter in lease.letters} if lease else set()

    def peek(self, agent: Agent, limit: int, in_person: bool = False) -> list[Letter]:
        """The human `in_person` gets only what they have not read on any device."""
        if self._devices.recovering or agent.id in self.paused:
            return []
        letters, size, limit = [], 0, min(limit, MAX_LEASE_LETTERS)
        sql = (  # `state < 2` chooses the index.
            "SELECT event FROM deliveries WHERE agent = ? AND state < 2 AND state = 1"
            " ORDER BY event LIMIT ?"
        )
        if in_person:
            waiting = self.human.unread(limit)
        else:
            waiting = [event_id for (event_id,) in self._store.all(sql, agent.id, limit)]
        for event_id in waiting:
            entry, message = self._letters.stored(event_id)
            letter = self._letters.read(entry, message)
            if self.may_be_repeat(entry, message.ts):
                letter = replace(letter, may_be_repeat=True)
            letters.append(letter)
            size += len(letter.text) + RECIPIENT_CHARACTERS * len(letter.to)
            size += FILE_CHARACTERS * len(letter.attachments)
            if size > MAX_LEASE_CHARACTERS:
                break
        return letters

    def wait(
        self, agent: Agent, waiter: Waiter, deadline: float, limit: int, in_person: bool = False
    ) -> Lease | None:
        """Like `take`, but waits until `deadline`. Raises HcomError if the agent stops."""

        def check() -> Lease | None:
            lease = self.take(agent, limit, in_person=in_person)
            if lease:
                lease.holder = waiter
            elif not self._agents.get(agent.id).live:
                raise HcomError(f"{agent.full_name} has stopped. Join again with `hcom start`.")
            return lease

        return self._store.wait(waiter, [inbox(agent.id)], check, deadline)

    def resume(self) -> None:
        """Wake the readers that were kept waiting while this device was recovering."""
        self._store.announce(*(inbox(agent.id) for agent in self._agents.live()), AGENTS)

    def release(self, lease: Lease) -> None:
        with self._store.lock:
            if self._leases.get(lease.agent.id) is lease:
                del self._leases[lease.agent.id]
                self._store.announce(inbox(lease.agent.id))
                lease.duration.close()

    def release_held_by(self, waiter: Waiter) -> None:
        with self._store.lock:
            for lease in [each for each in self._leases.values() if each.holder is waiter]:
                self.release(lease)

    def mark_delivered(self, agent: Agent, event_ids: Sequence[int]) -> None:
        for start in range(0, len(event_ids), MAX_ENDED):
            if start:
                self._store.rest()
            self._mark_delivered(agent, event_ids[start : start + MAX_ENDED])

    def _mark_delivered(self, agent: Agent, event_ids: Sequence[int]) -> None:
        with self._store.transaction():
            for event_id in event_ids:
                row = self._store.one(
                    "SELECT origin, uid, EXISTS (SELECT 1 FROM deliveries"
                    " WHERE event = ?1 AND agent != ?2) FROM deliveries JOIN events ON id = event"
                    " WHERE event = ?1 AND agent = ?2 AND state IN (1, 2)",
                    *(event_id, agent.id),
                )
                if not row and agent.is_human and self.human.state(event_id) is Reading.UNREAD:
                    # It was sent to another device, and is being read on this one.
                    sql = "SELECT origin, uid, 0 FROM events WHERE id = ?"
                    row = self._store.one(sql, event_id)
                if not row:
                    continue
                origin, uid, is_for_several = row
                if is_for_several and not agent.is_human:
                    self._raise(agent.id, [event_id], DeliveryState.delivered, "")
                    self.receipts.gather(event_id, agent.id, DeliveryState.delivered)
                else:
                    self.receipts.owe(agent.uid, origin, DeliveryState.delivered, uid)
                self._letters.note_use(event_id)

    def notify(self, agent: Agent, words: str, about: bytes = b"", *, hold: bool = False) -> int:
        """Tell someone on this device something, as hcom. It stays on this device.

        They are told only once `about` the same thing, even across a restore.
        """
        notice = Message(
            ts=time.time(),
            by=HCOM,
            text=words,
            to=[Recipient(HERE, agent.uid, agent.full_name)],
            intent="inform",
            hold=hold,
        )
        uid = notice_uid(agent, about) if about else None
        return self._events.emit(notice, uid=uid, private=True)

    def has_notified(self, agent: Agent, about: bytes) -> bool:
        return self._events.find(HERE, notice_uid(agent, about)) is not None

    def withdraw_notice(self, about: bytes) -> None:
        """What the human was told of is settled, so the notice no longer counts as unread."""
        self.human.mark_read(HERE, [notice_uid(self._agents.human(), about)])

    def holds_early_receipts(self) -> bool:
        """Whether `was_told` is worth asking."""
        return bool(self._store.one("SELECT 1 FROM read_before LIMIT 1"))

    def was_told(self, agent: Agent, about: bytes) -> bool:
        """Whether it read such a notice before a restore."""
        sql = "SELECT 1 FROM read_before WHERE (uid, origin, agent) = (?, '', ?)"
        return bool(self._store.one(sql, notice_uid(agent, about), agent.uid))

    def notify_human(self, words: str) -> None:
        self.notify(self._agents.human(), words)

    def tell_of_lost_agents(self) -> None:
        """The store is from before they joined, or is new."""
        if lost := self._agents.table.lost():
            self.notify(
                self._agents.human(),
                "These agents were lost with this device's store, and must join again: "
                f"{', '.join(agent.name for agent in lost)}. Mail that they had not read is "
                "undeliverable. Read it with: hcom events --type message --agent NAME",
                about=" ".join(["lost", *sorted(agent.uid for agent in lost)]).encode(),
            )

    def give_up_on_devices(self, devices: list[str]) -> None:
        if devices:
            where = "device IN (SELECT value FROM json_each(?))"
            self._give_up(PARTED, where, text.json_line(devices))

    def give_up_on_queued(self, uids: Sequence[bytes], why: str) -> None:
        """These events of this device's can no longer be sent."""
        by_agent = defaultdict(list)
        for uid in uids:
            for agent_id, event_id in self._store.all(
                "SELECT agent, event FROM events JOIN deliveries ON event = id"
                " WHERE uid = ? AND origin = '' AND state = 0",
                uid,
            ):
                by_agent[agent_id].append(event_id)
        why = f"{why}. {MAY_YET_ARRIVE}"
        for agent_id, event_ids in by_agent.items():
            self._raise(agent_id, event_ids, DeliveryState.undeliverable, why, "expired for")

    def _give_up(self, why: str, where: str, *values: object) -> None:
        """End the deliveries to other devices that match `where`, as no receipt will come."""
        with self._store.transaction():
            rows = self._store.all(
                "SELECT agent, event FROM deliveries INDEXED BY deliveries_unread"
                " JOIN agents ON agents.id = agent JOIN events ON events.id = event"
                f" WHERE state < 2 AND device != '' AND {where} LIMIT {MAX_ENDED}",
                *values,
            )
            if len(rows) == MAX_ENDED:
                self._leftovers.add((why, where, *values))
            by_agent = defaultdict(list)
            for agent_id, event_id in rows:
                by_agent[agent_id].append(event_id)
            for agent_id, event_ids in by_agent.items():
                fate = "may or may not be read by"
                self._raise(agent_id, event_ids, DeliveryState.undeliverable, why, fate)

    def end_leftovers(self) -> bool:
        """Go on ending deliveries that were too many at once. Returns whether there were any."""
        with self._store.lock:
            if self._leftovers:
                self._give_up(*self._leftovers.pop())
                return True
            # By the index of unread mail, so that an agent counts only if `bounce` finds some.
            stopped = self._store.one(
                "SELECT id FROM agents WHERE device = '' AND NOT live AND unread > 0"
                f" AND uid NOT GLOB '{BOT_PREFIX}*'"
                " AND EXISTS (SELECT 1 FROM deliveries"
                f" WHERE agent = id AND state < 2 AND NOT {IS_HELD})"
            )
            if stopped:
                with self._store.transaction():
                    self.bounce(self._agents.get(stopped[0]))
            return bool(stopped)

    def on_message(self, entry: StoredEvent, message: Message) -> None:
        involved, is_whole, awaited = {entry.actor}, self._letters.has_files(message), False
        for recipient in message.to:
            device = self._devices.stored(recipient.device, entry.origin)
            agent_id = self._agents.table.id_for(device, recipient.uid, recipient.name)
            uid, hold = recipient.uid, message.hold or self.held.has_moved(agent_id)
            if hold:  # It may have been resumed or moved while the message was on its way.
                successor = self.held.latest(agent_id)
                agent_id, uid, device = successor.id, successor.uid, successor.device
                self.held.hold(agent_id, entry.id)
            involved.add(agent_id)
            has_it = is_whole if device == HERE else device == entry.origin
            state = DeliveryState.arrived if has_it else DeliveryState.queued
            if device == HERE and self._was_read_before(entry, uid):
                state = DeliveryState.delivered
            self._store.run(
                "INSERT OR IGNORE INTO deliveries VALUES (?, ?, ?)", entry.id, agent_id, state
            )
            if device != HERE or state is DeliveryState.delivered:
                continue
            self._store.announce(inbox(agent_id))
            agent = self._agents.get(agent_id)
            if not (agent.live or agent.is_bot or (hold and self.held.can_resume(agent))):
                self.receipts.owe(uid, entry.origin, DeliveryState.undeliverable, entry.uid)
            elif not is_whole:
                awaited |= agent.is_human
            elif entry.origin != HERE:
                self.receipts.gather(entry.id, agent_id, DeliveryState.arrived)
        self._letters.index(entry, message, involved)
        self.human.on_message(entry, message, awaited)
        if message.reply_to and message.by.uid == HUMAN:  # Its parent may have become read.
            self._store.announce(DELIVERIES)

    def files_came(self, event_id: int) -> None:
        """The message that waited for them has arrived."""
        entry, message = self._letters.stored(event_id)
        for agent in self._end_wait(entry, DeliveryState.arrived):
            self._store.announce(inbox(agent.id))
            if agent.is_human:
                self.human.on_whole(entry, message)

    def take_up(self, agent: Agent) -> None:
        """An agent has moved here. What was handed on to it has arrived, once its files have."""
        sql = "SELECT event FROM deliveries WHERE agent = ? AND state < 2 AND state = 0"
        for (event_id,) in self._store.all(sql, agent.id):
            entry, message = self._letters.stored(event_id)
            if self._letters.has_files(message):
                self.receipts.owe(agent.uid, entry.origin, DeliveryState.arrived, entry.uid)

    def files_lost(self, event_id: int) -> list[Agent]:
        """The message that waited for them is undeliverable. Returns to whom."""
        return self._end_wait(self._letters.stored(event_id)[0], DeliveryState.undeliverable)

    def _end_wait(self, entry: StoredEvent, state: DeliveryState) -> list[Agent]:
        sql = "SELECT agent FROM deliveries WHERE event = ? AND state = 0"
        queued = (self._agents.get(agent_id) for (agent_id,) in self._store.all(sql, entry.id))
        ours = [agent for agent in queued if agent.device == HERE]
        for agent in ours:
            self.receipts.owe(agent.uid, entry.origin, state, entry.uid)
        return ours

    def stall(self, event_id: int, device: str) -> str:
        """Why that device is not getting the message's files, or ''."""
        sql = "SELECT why FROM file_stalls WHERE event = ? AND device = ?"
        return str((self._store.one(sql, event_id, device) or [""])[0])

    def on_human_mail(self, entry: StoredEvent, message: Message) -> None:
        self._store.announce(inbox(self._agents.human().id))

    def on_handed_on(self, agent: Agent, event_ids: list[int]) -> None:
        self._store.announce(inbox(agent.id), DELIVERIES)

    def _was_read_before(self, entry: StoredEvent, agent_uid: str) -> bool:
        sql = "DELETE FROM read_before WHERE (uid, origin, agent) = (?, ?, ?)"
        return bool(self._store.run(sql, entry.uid, entry.origin, agent_uid).rowcount)

    def on_receipt(self, entry: StoredEvent, receipt: Receipt) -> None:
        origin = self._devices.stored(receipt.device, entry.origin)
        found = {uid: self._events.find(origin, uid) for uid in receipt.messages}
        event_ids, state = list(filter(None, found.values())), DeliveryState[receipt.state]
        for agent_uid in (receipt.agent, *receipt.also):
            if entry.origin == HERE and state is DeliveryState.delivered:
                # After a restore, a receipt of our own can come back before its message.
                for uid in (uid for uid, event_id in found.items() if not event_id):
                    sql = "INSERT OR IGNORE INTO read_before VALUES (?, ?, ?)"
                    self._store.run(sql, uid, origin, agent_uid)
            # Found under the receipt's author, so a device reports only on its own agents.
            if agent_id := self._agents.table.find_id(entry.origin, agent_uid):
                why = "it has stopped"
                if state is DeliveryState.undeliverable and self._agents.get(agent_id).live:
                    stalls = (self.stall(each, entry.origin) for each in event_ids)
                    why = text.one_line(next(filter(None, stalls), why))
                self._raise(agent_id, event_ids, state, why)
            if agent_uid == HUMAN and state is DeliveryState.delivered:
                self.human.mark_read(origin, receipt.messages)
                self._store.announce(DELIVERIES)

    def _raise(
        self,
        agent_id: int,
        event_ids: Sequence[int],
        state: DeliveryState,
        why: str,
        fate: str = "could not be delivered to",
    ) -> None:
        if state is DeliveryState.delivered:
            sql = "SELECT event FROM json_each(?) CROSS JOIN deliveries ON event = value"
            rows = self._store.all(
                f"{sql} WHERE agent = ? AND state = ?",
                *(text.json_line(event_ids), agent_id, DeliveryState.undeliverable),
            )
            if late := [event_id for (event_id,) in rows]:
                after_all = "delivered after all, so do not send it again"
                self._tell_senders(self._agents.get(agent_id), late, "reached", after_all)
        sql = "UPDATE deliveries SET state = ?1 WHERE event = ?2 AND agent = ?3 AND state < ?1"
        raised = [
            each for each in event_ids if self._store.run(sql, state, each, agent_id).rowcount
        ]
        if raised:
            self._store.announce(DELIVERIES)
        if state is DeliveryState.undeliverable:
            self._tell_senders(self._agents.get(agent_id), raised, fate, why)

    def _tell_senders(
        self, recipient: Agent, event_ids: Sequence[int], fate: str, why: str
    ) -> None:
        lost = defaultdict(list)
        for event_id in event_ids:
            if recipient.is_human and self.human.state(event_id) is Reading.READ:
                continue
            sql = "SELECT actor FROM events WHERE id = ? AND origin = ''"
            if row := self._store.one(sql, event_id):
                lost[row[0]].append(event_id)
        for sender_id, ids in lost.items():
            if sender := self.hearing_for(self._agents.get(sender_id)):
                listed = ", ".join(map(self._letters.ids.cite, ids[:MAX_CITED]))
                listed += ", ..." if len(ids) > MAX_CITED else ""
                self.notify(
                    sender,
                    f"{text.plural(len(ids), 'message')} ({listed}) {fate} "
                    f"{self._agents.label_of(recipient)}: {why}.",
                )

    def hearing_for(self, sender: Agent) -> Agent | None:
        """Who is told what became of a message. The human is, for a bot that has gone."""
        return sender if sender.live else self._agents.human() if sender.is_bot else None

    def refuse(self, agent: Agent, entry: StoredEvent) -> None:
        self.receipts.owe(agent.uid, entry.origin, DeliveryState.undeliverable, entry.uid)

    def bounce(self, agent: Agent) -> None:
        """An agent has stopped, so its unread mail is undeliverable, unless that is held."""
        self._store.announce(inbox(agent.id))
        if agent.is_bot:  # `Bots` sees to its mail.
            return
        self.held.drop_unless_resumable(agent)
        for origin, uid in self._store.all(
            "SELECT origin, uid FROM deliveries JOIN events ON id = event"
            f" WHERE agent = ? AND state < 2 AND NOT {IS_HELD} ORDER BY event LIMIT ?",
            *(agent.id, MAX_ENDED),
        ):
            self.receipts.owe(agent.uid, origin, DeliveryState.undeliverable, uid)
