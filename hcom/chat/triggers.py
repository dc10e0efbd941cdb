"""Acting when an agent on any device becomes idle or blocked, or stops.

The agent's device keeps a lookout and reports; this one keeps the trigger, and tells its owner or
sends the owner's text. Both are stored, so neither a restart nor an outage loses a transition. A
wait is a trigger too, which a request that is tried again finds by its id. An agent that moves to
another device has not stopped: its triggers follow it there.
"""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import msgspec

from hcom import ipc, text
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.chat import mentions
from hcom.chat.addressing import AddressBook, means_the_room
from hcom.chat.lookouts import AgentState, Lookout, LookoutReport
from hcom.chat.mail import Mail
from hcom.chat.naming import one_named
from hcom.chat.sending import Chat, Outgoing
from hcom.config import ConfigFile, keys
from hcom.devices.registry import Devices
from hcom.errors import BadInput, HcomError, NotFound
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE
from hcom.ipc.caller import Caller, Origin
from hcom.platform.waiting import Waiter
from hcom.store import Store, is_disk_failure

MAX_PER_OWNER = 500
MAX_THEN_BYTES = 64 * 1024
# However short a wait, another device that is online gets this long to say how things stand.
ROUND_TRIP_S = 2.0
# A wait whose client has gone is kept this long, in case that client comes back. So is a trigger
# whose agent is no longer listed, in case its device's reports are still on their way.
GRACE_S = 30.0

_HAPPENED = {
    AgentState.IDLE: "is idle",
    AgentState.BLOCKED: "is blocked, waiting for its user",
    AgentState.STOPPED: "has stopped",
}


class Trigger(msgspec.Struct, frozen=True):
    id: str
    # The address of the agent that is watched.
    agent: str
    state: AgentState
    once: bool
    # The text to send and its recipients. With none, the owner gets a notice.
    then: str | None
    to: list[str]
    # False if it has already fired for the last time.
    active: bool = True

    def render(self) -> str:
        does = f"send {', '.join(self.to)} {text.json_line(self.then)}" if self.then else "tell you"
        return f"{'When' if self.once else 'Whenever'} {self.agent} is {self.state}, {does}."

    def confirmation(self) -> str:
        if self.active:
            return f"Subscribed as {self.id}. {self.render()}"
        return f"{self.agent} is {self.state} already, so {self.id} has fired and ended."


class StateReached(msgspec.Struct, frozen=True):
    agent: str
    state: AgentState

    def render(self) -> str:
        return f"{self.agent} {_HAPPENED[self.state]}."


class _Record(msgspec.Struct):
    """A trigger as it is stored. Agents are rows, so a later namesake is someone else."""

    id: str
    owner: int
    agent: int
    state: AgentState
    once: bool
    then: str | None = None
    to: list[int] = []
    is_wait: bool = False
    # How many reports were acted on, and how many of them came before the agent last moved.
    reports: int = 0
    earlier_reports: int = 0
    # For a wait, what the last one said.
    outcome: AgentState | None = None
    # It has ended because the agent's device left the group. The agent may well be running.
    is_cut_off: bool = False
    # Where the human or a bot wrote the text, as for `Seclusion.covers`. An agent's row says it.
    room: str = ""
    hidden: bool = False
    # Each folder in which it was asked for, since one may be turned off later.
    folders: set[bytes] = set()
    # The uid of the event that asked the agent's device to look out.
    asked_by: bytes = b""

    @property
    def purpose(self) -> tuple[object, ...]:
        return self.agent, self.state, self.once, self.then, self.to


@dataclass
class Triggers:
    _config: ConfigFile
    _store: Store
    _events: EventLog
    _devices: Devices
    _agents: Agents
    _mail: Mail
    _chat: Chat
    # The waits that a client is in, and since when each other trigger has seemed to be orphaned.
    _attended: set[str] = field(default_factory=set)
    _orphaned: dict[str, float] = field(default_factory=dict)

    def of(self, owner: Agent) -> list[Trigger]:
        return [self._shown(each) for each in self._standing(owner)]

    def add(
        self,
        caller: Caller,
        owner: Agent,
        room: str,
        address: str,
        state: AgentState,
        then: str | None,
        to: Sequence[str] | None,
        once: bool,
        *,
        hidden: bool,
    ) -> Trigger:
        """Asking twice for the same thing is harmless. `hidden` is as for `Seclusion.covers`."""
        agent, book = self._watched(address, room), self._chat.address_book(room)
        if not agent.live and state is not AgentState.STOPPED:
            raise NotFound(self._never(agent, state))
        if then is None and to:
            raise BadInput("recipients are named, but no text to send them.")
        recipients = [] if then is None else self._recipients(caller, owner, book, then, to)
        if then is not None and not recipients:
            recipients = [agent if state is AgentState.IDLE else owner]
        if state is AgentState.STOPPED and agent in recipients:
            raise BadInput(f"{agent.full_name} can read nothing once it has stopped.")
        # Each text would start a turn, whose end would send the next.
        once = once or state is AgentState.STOPPED or agent in (owner, *recipients)
        ids, uid = [each.id for each in recipients], caller.origin.request_id
        record = _Record(f"sub-{uid[-4:].hex()}", owner.id, agent.id, state, once, then, ids)
        if owner.is_human or owner.is_bot:
            record.room, record.hidden = room, hidden
            record.folders = {os.fsencode(caller.origin.cwd)} if then else set()
        with self._store.transaction():
            held = self._standing(owner)
            for each in held:
                if each.purpose == record.purpose:
                    each.hidden |= hidden
                    each.folders |= record.folders
                    self._save(each)
                    return self._shown(each)
            if len(held) >= MAX_PER_OWNER:
                raise HcomError(
                    f"{owner.full_name} has {MAX_PER_OWNER} triggers, which is the limit. "
                    "Drop some with `hcom events unsub`."
                )
            self._begin(record)
            return self._shown(record, active=bool(self._find(record.id)))

    def hide_where(self, is_hidden: Callable[[str], bool]) -> None:
        """The texts that were written in such folders stay here, as if those had always been so."""
        for each in self._select("owner != ?", 0):
            if not each.hidden and any(is_hidden(os.fsdecode(at)) for at in each.folders):
                with self._store.transaction():
                    if record := self._find(each.id):  # It may have fired meanwhile.
                        record.hidden = True
                        self._save(record)

    def remove(self, owner: Agent, trigger_id: str) -> bool:
        with self._store.transaction():
            found = [each for each in self._standing(owner) if each.id == trigger_id]
            for record in found:
                self._cancel(record)
            return bool(found)

    def wait(
        self, caller: Caller, room: str, address: str, state: AgentState, seconds: float
    ) -> StateReached | None:
        """None if time runs out. Raises HcomError if the agent stops instead."""
        key, deadline = f"wait-{caller.origin.request_id[-8:].hex()}", caller.deadline(seconds)

        def outcome() -> AgentState | None:
            return now.outcome if (now := self._find(key)) else None

        try:
            with self._store.transaction():
                self._attended.add(key)
                if not (record := self._find(key)):
                    watched = self._watched(address, room)
                    record = _Record(key, 0, watched.id, state, True, is_wait=True)
                    self._begin(record)
            agent = self._agents.get(record.agent)
            if agent.device in self._devices.online:
                deadline = max(deadline, caller.deadline(ROUND_TRIP_S))
            found = self._store.wait(caller.waiter, [key], outcome, deadline)
        finally:
            self._attended.discard(key)
        with self._store.transaction():
            self._cancel(record := self._find(key) or record)
        agent = self._agents.get(record.agent)
        if record.is_cut_off:
            raise HcomError(self._unknown(agent))
        if found and found is not state:
            raise HcomError(self._never(agent, state))
        return StateReached(self._agents.label_of(agent), state) if found else None

    def on_stop(self, agent: Agent) -> None:
        for record in self._standing(agent):
            self._cancel(record)

    def on_report(self, entry: StoredEvent, report: LookoutReport) -> None:
        if self._devices.stored(report.device, entry.origin) != HERE:
            return
        record = self._find(report.id)
        if not record or self._agents.get(record.agent).device != entry.origin:
            return
        number = record.earlier_reports + report.number
        if number > record.reports and report.state in (record.state, AgentState.STOPPED):
            record.reports = number
            self._fire(record, report.state)

    def ask_again(self, expired: Collection[bytes]) -> None:
        """A device that has been away for so long never gets these events."""
        for record in self._select("agent != ?", 0) if expired else ():
            if record.asked_by in expired and not record.outcome:
                self._ask(record, record.state)

    def review(self) -> None:
        """End what would otherwise wait for ever, as when an agent's device has left the group."""
        with self._store.lock:
            now = time.monotonic()
            rows = self._store.all(
                "SELECT t.id, owner, live FROM triggers t JOIN agents ON agents.id = agent"
            )
            self._orphaned = {
                key: self._orphaned.get(key, now)
                for key, owner, live in rows
                if not live or not (owner or key in self._attended)
            }
            for key, since in list(self._orphaned.items()):
                if now - since >= GRACE_S and (record := self._find(key)):
                    with self._store.transaction():
                        if record.is_wait and key not in self._attended:
                            self._cancel(record)
                        else:
                            record.reports += 1
                            record.is_cut_off = self._has_left(self._agents.get(record.agent))
                            self._fire(record, AgentState.STOPPED)

    def _watched(self, address: str, room: str) -> Agent:
        """A live agent, or else the last that had this name."""
        try:
            agent = one_named(self._chat.address_book(room), address)
        except NotFound:
            past = AddressBook(self._agents.recent(), (), self._devices, rooms=())
            if not (found := past.candidates(address.removeprefix("@"))):
                raise
            agent = found[0]
        if agent.is_human:
            raise BadInput(f"{agent.name} is the human, who has no status. Name an agent.")
        if self._has_left(agent):
            raise HcomError(self._unknown(agent))
        return agent

    def _has_left(self, agent: Agent) -> bool:
        return not agent.live and agent.device in self._devices.departed()

    def _recipients(
        self, caller: Caller, owner: Agent, book: AddressBook, then: str, to: Sequence[str] | None
    ) -> list[Agent]:
        """They are settled now, so that a mistake is an error while someone is there to see it."""
        limit = min(MAX_THEN_BYTES, caller.settings[keys.MAX_MESSAGE_SIZE])
        if not then.strip():
            raise BadInput("the text to send is empty. Is a variable unset?")
        if len(then.encode()) > limit:
            raise BadInput(f"the text to send is over the limit of {limit} bytes.")
        try:
            draft = mentions.compose(then, to or None)
            if any(map(means_the_room, draft.required)):
                raise BadInput("a trigger's text goes to names, tags or @all, and not to a room.")
            return book.recipients(draft, owner, lambda _: [], hold=False) or []
        except (BadInput, NotFound) as error:
            words = str(error).replace(mentions.AS_TEXT, "name who gets it with --to")
            raise type(error)(words) from None

    def _begin(self, record: _Record) -> None:
        agent = self._agents.get(record.agent)
        # An agent's mail can outrun its presence, so its own device judges if it can be asked.
        if agent.live or agent.device in self._devices.online:
            self._ask(record, record.state)
        else:
            self._save(record)
            self._fire(record, AgentState.STOPPED)

    def _cancel(self, record: _Record) -> None:
        self._store.run("DELETE FROM triggers WHERE id = ?", record.id)
        if not record.outcome:
            self._ask(record, None)

    def _ask(self, record: _Record, state: AgentState | None) -> None:
        agent = self._agents.get(record.agent)
        asked = Lookout(
            device=agent.device, id=record.id, agent=agent.uid, state=state, once=record.once
        )
        record.asked_by = ipc.new_id()
        if state:  # First, as a report from this device comes at once, and may end it.
            self._save(record)
        self._events.emit(asked, uid=record.asked_by, private=agent.device == HERE)

    def _follows_move(self, record: _Record) -> bool:
        later = self._mail.held.latest(record.agent)
        if later.id == record.agent or not self._mail.held.has_moved(record.agent):
            return False
        record.agent, record.earlier_reports, record.is_cut_off = later.id, record.reports, False
        self._orphaned.pop(record.id, None)
        self._ask(record, record.state)
        return True

    def _fire(self, record: _Record, state: AgentState) -> None:
        if state is AgentState.STOPPED and self._follows_move(record):
            return
        if record.is_wait:
            record.outcome = record.outcome or state
            self._save(record)
            self._store.announce(record.id)
            return
        if record.once or state is AgentState.STOPPED:
            self._store.run("DELETE FROM triggers WHERE id = ?", record.id)
        else:
            self._save(record)
        agent = self._agents.get(record.agent)
        words = StateReached(self._agents.label_of(agent), state).render()
        is_reached = state is record.state and not record.is_cut_off
        if not is_reached:
            why = self._unknown(agent) if record.is_cut_off else self._never(agent, record.state)
            words = f"{why} This trigger has ended."
        was_sent_before = not is_reached and record.reports > 1
        if record.then and not was_sent_before:
            if is_reached:
                if not (problem := self._send(record, record.then)):
                    return
                words += f" But {problem}"
            words += f" Not sent: {text.json_line(record.then)}"
        about = f"trigger {record.id} {record.reports}".encode()
        self._mail.notify(self._agents.get(record.owner), f"{record.id}: {words}", about)

    def _send(self, record: _Record, words: str) -> str:
        """As the owner, so that answers go to it. Returns why it went to nobody, or ''."""
        book, owner = self._chat.address_book(), self._agents.get(record.owner)
        present = [agent for agent in map(self._mail.held.latest, record.to) if agent.live]
        if not present:
            return "whoever your text was for has stopped."
        # The same for a report that is fetched again after a restore, which then sends nothing new.
        origin = Origin(f"{record.id} {owner.uid} {record.reports}".encode(), "", {}, 0)
        with contextlib.ExitStack() as holdings:
            caller = Caller(origin, self._config, Waiter(), holdings)
            caller.settings = self._config.last_good()
            try:
                outgoing = Outgoing(
                    words, [book.qualified(agent) for agent in present], by_trigger=True
                )
                room = record.room or owner.room
                self._chat.send(caller, owner, room, [outgoing], hidden=record.hidden)
            except HcomError as error:
                if is_disk_failure(error):
                    raise
                return text.one_line(str(error))
        return ""

    def _never(self, agent: Agent, state: AgentState) -> str:
        return f"{self._agents.label_of(agent)} has stopped, so it will not become {state}."

    def _unknown(self, agent: Agent) -> str:
        who = self._agents.label_of(agent)
        return f"{who}'s device is no longer in a group with this one, so its state is unknown."

    def _shown(self, record: _Record, *, active: bool = True) -> Trigger:
        agent, *to = (
            self._agents.label_of(self._agents.get(n)) for n in (record.agent, *record.to)
        )
        return Trigger(record.id, agent, record.state, record.once, record.then, to, active)

    def _standing(self, owner: Agent) -> list[_Record]:
        return self._select("owner = ? ORDER BY rowid", owner.id)

    def _find(self, trigger_id: str) -> _Record | None:
        return next(iter(self._select("id = ?", trigger_id)), None)

    def _select(self, where: str, value: object) -> list[_Record]:
        rows = self._store.all(f"SELECT record FROM triggers WHERE {where}", value)
        return [msgspec.json.decode(row[0], type=_Record) for row in rows]

    def _save(self, record: _Record) -> None:
        self._store.run(
            "INSERT INTO triggers VALUES (?1, ?2, ?3, ?4)"
            " ON CONFLICT DO UPDATE SET agent = ?3, record = ?4",
            *(record.id, record.owner, record.agent, msgspec.json.encode(record)),
        )
