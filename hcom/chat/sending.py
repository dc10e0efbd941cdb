"""Sending, and following what became of a message.

Recipients are resolved once, here, to agents' uids. A request that is tried again sends once.
"""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from hcom import text
from hcom.agents.records import Status
from hcom.agents.registry import Agents
from hcom.agents.table import SYSTEM, Agent
from hcom.chat import mentions
from hcom.chat.addressing import HOW_TO_HOLD, AddressBook, means_the_room
from hcom.chat.crossings import Crossings
from hcom.chat.deliveries import HELD, Deliveries, DeliveryState
from hcom.chat.human_mail import Reading
from hcom.chat.letters import Letter, Letters
from hcom.chat.mail import DELIVERIES, PARTED, Mail, inbox
from hcom.chat.mentions import Draft
from hcom.chat.records import Intent, Message, Recipient
from hcom.chat.rooms import ALL_ROOMS, Rooms
from hcom.chat.seclusion import Seclusion
from hcom.chat.short_ids import MessageId, cited
from hcom.chat.slips import slip_in
from hcom.config import keys
from hcom.devices.advice import REMOVED, STORE_LOST
from hcom.devices.registry import AGENTS, Devices
from hcom.errors import BadInput, HcomError, NotAllowed, NotFound
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE, MAX_SHORT, Actor, EventRef
from hcom.files.records import MAX_ATTACHMENTS, Attachment
from hcom.ipc.caller import Caller
from hcom.names import EVERYONE, ROOM
from hcom.store import Store

if TYPE_CHECKING:  # A client imports this module for its records.
    from hcom.chat.file_mail import FileMail
    from hcom.devices.uplink import Uplink

_AT_REST = (Status.WAITING, Status.INACTIVE)


class Outgoing(msgspec.Struct, frozen=True):
    text: str
    to: Sequence[str] | None = None
    intent: Intent | None = None
    reply_to: MessageId | None = None
    thread: str | None = None
    # Whether the text's @mentions add recipients. By default they do only if there is no `to`.
    scanned: bool | None = None
    # Whether it waits for a recipient that has stopped, until that one is resumed.
    hold: bool = False
    # From a pipe or a file. It follows the text, and names nobody.
    appended: str = ""
    # Whether the text's first word was an argument of its own.
    first_word_apart: bool = False
    # As `files.stage` gave them. With any, the text may be empty.
    attachments: Sequence[Attachment] = ()
    by_trigger: bool = False

    @property
    def whole_text(self) -> str:
        return f"{self.text}\n\n{self.appended}" if self.appended else self.text

    def draft(self) -> Draft:
        if self.scanned is None:
            return mentions.compose(self.text, self.to)
        to = tuple(self.to or ())
        return mentions.scan(self.text, to) if self.scanned else Draft(self.text, to)


class Delivery(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    state: str
    # Why it may stay in this state for a while.
    note: str = ""
    # Of its files, while it waits for them: the bytes that have come, and those of all.
    progress: tuple[int, int] | None = None


class Receipts(msgspec.Struct, frozen=True, omit_defaults=True):
    event_id: int
    short_id: str
    recipients: list[Delivery]
    # Agents in other rooms, whom a message that named nobody did not go to.
    left_out: int = 0

    @property
    def citation(self) -> str:
        return cited(self.event_id, self.short_id)

    @property
    def delivered(self) -> bool:
        return {one.state for one in self.recipients} == {DeliveryState.delivered.name}

    @property
    def may_yet_arrive(self) -> bool:
        final = DeliveryState.undeliverable.name, DeliveryState.delivered.name
        return any(one.state not in final for one in self.recipients)

    def render(self) -> str:
        outside = (
            f"{text.plural(self.left_out, 'agent')} in other rooms left out; @all reaches them"
        )
        outside = f" ({outside})" if self.left_out else ""
        if not self.recipients:
            nobody = "is in your room" if outside else "has joined"
            return (
                f"{self.citation} is in the history, but nobody else {nobody} to hear it.{outside}"
            )
        each = (
            f"{one.name}: {one.state}" + (f" ({text.one_line(one.note)})" if one.note else "")
            for one in self.recipients
        )
        return f"{self.citation} {', '.join(each)}{outside}"


def too_large(limit: int) -> HcomError:
    return BadInput(
        f"the message is over the limit of {limit} bytes, and nothing was sent. "
        "Send it as a file with --attach, or raise `hcom config max_message_size`."
    )


@dataclass
class Chat:
    _store: Store
    _events: EventLog
    _devices: Devices
    _uplink: "Uplink"
    _agents: Agents
    _letters: Letters
    _deliveries: Deliveries
    _rooms: Rooms
    _mail: Mail
    _file_mail: "FileMail"
    _crossings: Crossings
    _seclusion: Seclusion

    def address_book(self, room: str = ALL_ROOMS) -> AddressBook:
        """A role means the agents that have it in `room`."""
        with self._store.lock:
            rooms = None if room == ALL_ROOMS else self._rooms.keys_of(room)
            table, present = self._agents.table, {HERE, *self._devices.members}
            bots = [each for each in table.sending_bots() if each.device in present]
            return AddressBook(table.live(), table.aliases(), self._devices, rooms, bots)

    def send(
        self,
        caller: Caller,
        sender: Agent,
        room: str,
        batch: Sequence[Outgoing],
        first: int = 0,
        *,
        hidden: bool = False,
    ) -> list[int]:
        """Check all of `batch`, then accept it for good, and return the ids.

        A long one is stored in steps. If a later step fails, the ids of those before are returned.
        One that names nobody goes to `room`. A request that sends several batches
        numbers their messages on from `first`. `hidden` is as for `Seclusion.covers`.
        """
        if conflict := caller.settings.relay_conflict(caller.env):
            raise HcomError(conflict)
        if not (sender.live or caller.bot):
            raise HcomError(
                f"{sender.full_name} has left. Join again with `hcom start`, or if this shell "
                "is not that agent's, unset HCOM_LAUNCH."
            )
        limit = caller.settings[keys.MAX_MESSAGE_SIZE]
        for outgoing in batch:
            check(outgoing, limit)
        drafts = [outgoing.draft() for outgoing in batch]
        book = self.address_book(room)
        # A request that is tried again must finish what it began, whoever has left since.
        if len(batch) > 1 and not self._events.find(HERE, caller.derived_id(first)):
            casts = {(d.required, d.optional, o.hold) for d, o in zip(drafts, batch, strict=True)}
            for required, optional, hold in casts:
                self._resolve(Draft("", required, optional), sender, book, hold)
        # Found here, since reading a long text takes too long for the lock.
        recent = functools.cache(self._agents.recent)
        slips = [
            None
            if draft.required
            else slip_in(one.text, book, sender, recent, one.first_word_apart)
            for draft, one in zip(drafts, batch, strict=True)
        ]
        by = self._agents.signature(sender, caller.settings)
        if sender.is_human:
            self._refuse_an_agents_name(by.name, sender, book)
        elif caller.bot:
            self._refuse_anothers_name(by.name, book)

        def accept(at: int) -> int:
            uid = caller.derived_id(first + at)
            return self._accept(
                uid, sender, room, by, batch[at], drafts[at], slips[at], book, hidden
            )

        ids: list[int] = []
        try:
            for step in self._store.in_steps(range(len(batch)), accept):
                ids += step
        except HcomError:
            if not ids:
                raise
        return ids

    def _refuse_an_agents_name(self, name: str, human: Agent, book: AddressBook) -> None:
        """The human would pass for that agent, and get its mail once it has stopped."""
        is_borrowed = name.lower() != human.name
        if book.is_an_agents(name) or (is_borrowed and self._mail.held.stopped(name)):
            how = "." if is_borrowed else " for yourself: hcom config sender_name NAME"
            raise NotAllowed(
                f"{name!r} is an agent's name, so nothing was sent. Choose another{how}"
            )

    def _refuse_anothers_name(self, name: str, book: AddressBook) -> None:
        """The bot would pass for that agent, tag, role or person."""
        if not book.is_free_for_a_bot(name) or self._mail.held.stopped(name):
            raise NotAllowed(
                f"{name!r} is an agent's name, a tag, a role or yours, so nothing was sent. "
                "Give the bot another."
            )

    def _accept(
        self,
        uid: bytes,
        sender: Agent,
        room: str,
        by: Actor,
        outgoing: Outgoing,
        draft: Draft,
        slip: BadInput | None,
        book: AddressBook,
        hidden: bool,
    ) -> int:
        if sent := self._events.find(HERE, uid):
            return sent
        thread, parent, parent_ref = outgoing.thread, None, None
        if outgoing.reply_to is not None:
            parent, parent_body = self._letters.stored(self._letters.ids.number(outgoing.reply_to))
            parent_ref = EventRef(parent.origin, parent.uid)
            thread = thread or parent_body.thread
        recipients, to_room = self._resolve(draft, sender, book, outgoing.hold)
        if recipients is None and not to_room:
            recipients = self._implied(sender, room, parent, thread, outgoing.hold)
        if recipients is None and outgoing.intent == "ack":
            raise HcomError("an ack answers someone. Add --reply-to ID or @NAME.")
        if slip and recipients is None and not to_room:
            raise slip
        broadcast, left_out, filed = recipients is None, 0, None
        if recipients is None or to_room:
            others = book.others(sender)
            in_room = self._rooms.occupants(room, others)
            if stays_here := self._seclusion.covers(room, [sender], hidden):
                in_room = [each for each in in_room if each.device == HERE]
            recipients = list(dict.fromkeys([*(recipients or ()), *in_room]))
            left_out, filed = len(set(others) - set(recipients)), room
            if not (recipients or stays_here):
                recipients = book.other_humans(sender)
        elif EVERYONE in map(str.lower, (*draft.required, *draft.optional)):
            filed = ALL_ROOMS
        else:
            filed = self._rooms.shared_by(sender, recipients)
        if self._devices.store_lost and (broadcast or to_room or filed == ALL_ROOMS):
            raise HcomError(f"nothing was sent, as it would miss the other devices. {STORE_LOST}")
        message = Message(
            ts=round(time.time(), 3),
            by=by,
            thread=thread,
            text=outgoing.whole_text,
            to=[Recipient(agent.device, agent.uid, agent.full_name) for agent in recipients],
            intent=outgoing.intent,
            reply_to=parent_ref,
            broadcast=broadcast,
            room=filed,
            left_out=left_out,
            hold=outgoing.hold,
            by_trigger=outgoing.by_trigger,
            attachments=list(outgoing.attachments),
            unread=[] if parent or broadcast else self._crossings.unread_by(sender, recipients),
            secluded=self._seclusion.covers(room, [sender, *recipients], hidden),
        )
        after = parent_ref if parent is not None and parent.origin != HERE else None
        return self._events.emit(message, uid=uid, after=after, private=message.secluded)

    def _resolve(
        self, draft: Draft, sender: Agent, book: AddressBook, hold: bool
    ) -> tuple[list[Agent] | None, bool]:
        """Those whom the draft names, and whether it also names the sender's room."""
        named = tuple(each for each in draft.required if not means_the_room(each))
        to_room = named != draft.required
        if to_room and book.candidates(ROOM):
            raise BadInput(f"an agent or a tag is called {ROOM}, as your room is. Stop it first.")
        rest = Draft(draft.text, named) if to_room else draft
        try:
            return book.recipients(rest, sender, self._mail.held.last_holders, hold), to_room
        except HcomError as error:  # It may be only that this device is cut off from its group.
            if self._devices.store_lost:
                raise HcomError(f"{error}\n{STORE_LOST}") from None
            if self._devices.removed and isinstance(error, NotFound):
                raise NotFound(f"{error}\n{REMOVED}") from None
            raise

    def _implied(
        self, sender: Agent, room: str, parent: StoredEvent | None, thread: str | None, hold: bool
    ) -> list[Agent] | None:
        """The recipients of a message that names nobody, or None for a broadcast."""
        if parent and parent.actor != sender.id:
            return [self._author(parent, hold)]
        if parent:  # Adding to one's own message.
            known = [agent for agent, _ in self._deliveries.of(parent.id)]
            what = self._letters.ids.cite(parent.id)
        elif thread:
            known, what = self._in_thread(sender, room, thread), f"thread {thread!r}"
        else:
            return None
        others = [agent for agent in known if agent.id != sender.id]
        if hold:
            others = list(dict.fromkeys(self._mail.held.latest(agent.id) for agent in others))
        present = [
            one
            for one in others
            if one.live or one.is_bot or (hold and self._mail.held.may_resume(one))
        ]
        if others and not present:
            raise HcomError(f"everyone else in {what} has stopped. Name a recipient, or @all.")
        if parent and not others:  # Adding to a note to oneself must not broadcast it.
            return None if self._letters.stored(parent.id)[1].broadcast else [sender]
        if not present:
            near = text.suggestion(thread or "", self._letters.recent_threads(sender) - {thread})
            raise NotFound(
                f"nobody else is in {what}, so nothing was sent.{near}\n"
                f"To begin a thread, name its first recipients: @NAME, @{ROOM} or @{EVERYONE}."
            )
        return present

    def _in_thread(self, sender: Agent, room: str, thread: str) -> list[Agent]:
        """Two rooms may choose one name. Each hears only those who have talked with it there."""
        members = self._letters.thread_members(thread)
        agents = [each for each in members if not (each.is_human or each.is_bot)]
        insiders = self._rooms.occupants(room, agents)
        if len(insiders) == len(agents) > 0 or (
            (sender.is_human or sender.is_bot) and not insiders
        ):
            return members
        partners = self._letters.thread_partners(thread, {each.id for each in insiders})
        return [each for each in members if each.id in partners]

    def _author(self, parent: StoredEvent, hold: bool) -> Agent:
        author, cite = self._mail.held.latest(parent.actor), self._letters.ids.cite
        if author.uid == SYSTEM:
            raise HcomError(f"{cite(parent.id)} is a notice from hcom. Name a recipient.")
        # Another device's presence can lag behind its mail, so that device is left to judge.
        is_there = author.live or (author.is_bot and author.device == HERE)
        if not is_there and author.device not in self._devices.members:
            can_wait = self._mail.held.may_resume(author)
            if not (hold and can_wait):
                has_left = author.device in self._devices.departed()
                what = "is on a device that has left the group" if has_left else "has stopped"
                raise HcomError(
                    f"{self._agents.label_of(author)}, who wrote {cite(parent.id)}, {what}. "
                    + (HOW_TO_HOLD if can_wait else "Name a recipient.")
                )
        return author

    def receipts(self, event_id: int) -> Receipts:
        entry, message = self._letters.stored(event_id)
        recipients = [
            self._delivery(event_id, message, *each) for each in self._deliveries.of(event_id)
        ]
        return Receipts(event_id, self._letters.ids.of(entry.uid), recipients, message.left_out)

    def _delivery(
        self, event_id: int, message: Message, agent: Agent, state: DeliveryState
    ) -> Delivery:
        name, delivered = self._agents.label_of(agent), DeliveryState.delivered
        if agent.is_human and state is not delivered and self._is_read(event_id):
            return Delivery(name, delivered.name, "read elsewhere")
        if state is DeliveryState.arrived and self._awaits_resume(event_id, agent):
            return Delivery(name, HELD, "it has stopped, and gets this when it is resumed")
        note = self._note(event_id, agent, state)
        if state is DeliveryState.queued and message.attachments:
            done, total, files = self._file_mail.progress(event_id, message, agent.device)
            note = f"{note.rstrip('.')}; {files}" if note else files
            return Delivery(name, state.name, note, (done, total))
        if state is DeliveryState.undeliverable and message.attachments:
            note = self._mail.stall(event_id, agent.device)
        if state is DeliveryState.undeliverable and agent.device in self._devices.departed():
            note = note or f"as far as this device knows: {PARTED}"
        return Delivery(name, state.name, note or self._crossed_request(message, agent))

    def _crossed_request(self, message: Message, asker: Agent) -> str:
        for uid in message.unread:
            if event_id := self._events.find(asker.device, uid):
                entry, theirs = self._letters.stored(event_id)
                if entry.actor == asker.id and theirs.intent == "request":
                    return f"no answer to its request {self._letters.ids.of(uid)}, which was unread"
        return ""

    def _is_read(self, event_id: int) -> bool:
        return self._mail.human.state(event_id) is Reading.READ

    def _awaits_resume(self, event_id: int, agent: Agent) -> bool:
        return not agent.live and self._mail.held.holds(agent, event_id)

    def _note(self, event_id: int, agent: Agent, state: DeliveryState) -> str:
        if state is DeliveryState.queued and not self._devices.is_online(agent.device):
            uid = self._letters.stored(event_id)[0].uid
            return self._uplink.why_queued(agent.device, self._devices.name(agent.device), uid)
        if state <= DeliveryState.arrived and agent.status == Status.BLOCKED:
            return "it is waiting for its user's approval"
        # An agent that is not at work has a detail only when something keeps mail from it.
        return agent.detail if state <= DeliveryState.arrived and agent.status in _AT_REST else ""

    def _outcome(self, event_id: int) -> DeliveryState | None:
        """`delivered` or `undeliverable`, once known. A human needs to read on one device only."""
        deliveries = self._deliveries.of(event_id)
        states = [state for agent, state in deliveries if not agent.is_human]
        if human := [state for agent, state in deliveries if agent.is_human]:
            states.append(DeliveryState.delivered if self._is_read(event_id) else min(human))
        worst = min(states, default=DeliveryState.undeliverable)
        return worst if worst >= DeliveryState.undeliverable else None

    def wait_delivered(self, caller: Caller, event_id: int, seconds: float) -> bool:
        outcome = self._store.wait(
            caller.waiter, [DELIVERIES], lambda: self._outcome(event_id), caller.deadline(seconds)
        )
        return outcome is DeliveryState.delivered

    def wait_reply(
        self, caller: Caller, sender: Agent, event_id: int, seconds: float
    ) -> Letter | None:
        """The first reply to a message or, failing that, a recipient's next words to its sender."""
        seen, (question, asking) = event_id, self._letters.stored(event_id)
        # A bot's answer is the human's if it came while nobody was waiting.
        readers = [sender, self._agents.human()] if sender.is_bot else [sender]

        def check() -> Letter | DeliveryState | None:
            nonlocal seen
            deliveries = self._deliveries.of(event_id)  # Held mail changes hands.
            asked = {agent.id for agent, _ in deliveries}
            # A message that waits for its files is looked at again, with all that follows it.
            has_waited = False
            for newer, is_awaited in self._deliveries.to_agents_after(readers, seen):
                has_waited |= is_awaited
                seen = seen if has_waited else newer
                if is_awaited:
                    continue
                entry, message = self._letters.stored(newer)
                if message.intent == "ack" and asking.intent == "request":  # The answer is to come.
                    continue
                if sender.is_bot and not message.is_for(sender.uid):
                    continue
                letter = self._letters.read(entry, message)
                plain = not (message.reply_to or message.broadcast or message.intent == "ack")
                plain = plain and not self._crossings.crossed(question, entry, message)
                if letter.reply_to == event_id or (plain and entry.actor in asked):
                    return letter
            # Another device's presence can run ahead of its mail, so only a stop here is final.
            hopeless = all(
                state is DeliveryState.undeliverable
                or (state is DeliveryState.delivered and agent.device == HERE and not agent.live)
                for agent, state in deliveries
            )
            return DeliveryState.undeliverable if hopeless and not has_waited else None

        topics = [inbox(sender.id), DELIVERIES, AGENTS]
        found = self._store.wait(caller.waiter, topics, check, caller.deadline(seconds))
        return found if isinstance(found, Letter) else None


def check(outgoing: Outgoing, limit: int) -> None:
    words, thread = outgoing.whole_text, outgoing.thread
    if len(outgoing.attachments) > MAX_ATTACHMENTS:
        raise BadInput(f"a message takes {MAX_ATTACHMENTS} attachments. Attach their folder.")
    if not (words.strip() or outgoing.attachments):
        raise BadInput("the message is empty, and nothing was sent.")
    try:
        size = len(words.encode())
    except UnicodeEncodeError:
        raise BadInput("the message is not UTF-8 text, and nothing was sent.") from None
    if size > limit:
        raise too_large(limit)
    if thread is not None and not (
        0 < len(thread) <= MAX_SHORT and thread == text.one_line(text.repaired(thread))
    ):
        raise BadInput(f"a thread's name is one line of 1 to {MAX_SHORT} characters.")
