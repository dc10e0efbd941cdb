"""Stored messages as their readers see them."""

from typing import TYPE_CHECKING

import msgspec

from hcom import text
from hcom.agents.registry import Agents
from hcom.agents.table import HUMAN, SYSTEM, Agent, is_a_bots, sending_bots_uid
from hcom.chat.records import Intent, Message
from hcom.chat.short_ids import ShortIds, cited
from hcom.devices.registry import Devices
from hcom.errors import NotFound
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE
from hcom.files.records import Attachment, LocalFile
from hcom.names import BIGBOSS
from hcom.store import Store

if TYPE_CHECKING:
    from hcom.files.shelf import Shelf

# SQLite's largest integer.
MAX_ID = 2**63 - 1
MAY_BE_REPEAT = (
    "  + may be a repeat: this device was restored from a backup. "
    "Check whether it was already dealt with."
)


class Letter(msgspec.Struct, frozen=True):
    """One line of `listen --json`. Numbers are this device's own, and short ids everyone's."""

    event_id: int
    sender: str = msgspec.field(name="from")
    # "agent", "human", "bot" for a script, or "hcom" for a notice from this device's daemon.
    sender_kind: str
    to: list[str]
    text: str
    intent: Intent | None
    thread: str | None
    reply_to: int | None
    broadcast: bool
    ts: str
    short_id: str = ""
    reply_to_short_id: str | None = None
    attachments: list[LocalFile] = []
    # It may have been handed over before this device was restored from a backup.
    may_be_repeat: bool = False

    def render(self) -> str:
        """For a terminal or a prompt. Only this method can start a line with `[`."""
        marks = [cited(self.event_id, self.short_id), self.intent]
        marks.append("from a script" if self.sender_kind == "bot" else None)
        if self.sender_kind == "human" and self.sender.partition(":")[0].lower() != BIGBOSS:
            marks.append("from the human")  # Any other name could be an agent's.
        marks.append(self.thread and f"thread {text.json_line(self.thread)}")
        if parent := self.reply_to_short_id:
            marks.append(f"reply to {cited(self.reply_to, parent) if self.reply_to else parent}")
        to = "all" if self.broadcast else ", ".join(self.to)
        head = f"[{' '.join(filter(None, marks))}] {self.sender} -> {to}: {text.quoted(self.text)}"
        files = map(self.render_file, self.attachments)
        return "\n".join([head, *files, *[MAY_BE_REPEAT] * self.may_be_repeat])

    def render_file(self, file: LocalFile) -> str:
        why = f"not copied for you, as {file.no_copy}" if file.no_copy else "not here yet"
        where = f"at {file.path}" if file.path else f"{why}: hcom get {self.short_id}"
        return f"  + attached {file.attachment.render()} {text.printable(where)}"


class Letters:
    def __init__(
        self, store: Store, events: EventLog, devices: Devices, agents: Agents, shelf: "Shelf"
    ) -> None:
        self._shelf = shelf
        self._store, self._events, self._devices, self._agents = store, events, devices, agents
        self.ids = ShortIds(store)

    def stored(self, event_id: int) -> tuple[StoredEvent, Message]:
        row = 0 < event_id <= MAX_ID and self._store.one(
            "SELECT id, origin, uid, actor, body FROM events WHERE id = ? AND kind = 'message'",
            event_id,
        )
        if not row:
            raise NotFound(
                f"there is no message #{event_id} on this device. Each device numbers its own: "
                "use its short id, or see `hcom events --type message`."
            )
        return StoredEvent(*row[:4]), self._events.decode(Message.kind, row[4])

    def get(self, event_id: int) -> Letter:
        return self.read(*self.stored(event_id))

    def read(self, entry: StoredEvent, message: Message) -> Letter:
        origin, label, stored = entry.origin, self._agents.label, self._devices.stored
        parent = message.reply_to
        uid = message.by.uid
        kind = "human" if uid == HUMAN else "bot" if is_a_bots(uid) else "agent"
        return Letter(
            entry.id,
            label(origin, message.by.name),
            "hcom" if (origin, uid) == (HERE, SYSTEM) else kind,
            [label(stored(each.device, origin), each.name) for each in message.to],
            message.text,
            message.intent,
            message.thread,
            self._events.find(stored(parent.device, origin), parent.uid) if parent else None,
            message.broadcast,
            text.timestamp(message.ts),
            self.ids.of(entry.uid),
            self.ids.of(parent.uid) if parent else None,
            [self.local(each) for each in message.attachments],
        )

    def has_files(self, message: Message) -> bool:
        """Whether all of its files, if any, are on this device."""
        return all(map(self._shelf.named, message.attachments))

    def note_use(self, event_id: int) -> None:
        """Its reader has just been told where its files are."""
        sql = "SELECT sha256 FROM attachments WHERE event = ?"
        for (sha256,) in self._store.all(sql, event_id):
            self._shelf.touch(sha256)

    def local(self, attachment: Attachment) -> LocalFile:
        path = self._shelf.named(attachment)
        return LocalFile.of(attachment, text.repaired(str(path)) if path else None)

    def index(self, entry: StoredEvent, message: Message, involved: set[int]) -> None:
        """Note what a new message teaches about addresses."""
        if message.by.uid in (HUMAN, sending_bots_uid(message.by.name)):
            self._agents.table.add_alias(entry.actor, message.by.name)
        if message.thread is not None:
            for agent_id in involved:
                sql = "INSERT OR IGNORE INTO thread_members VALUES (?, ?)"
                self._store.run(sql, message.thread, agent_id)

    def thread_partners(self, thread: str, insiders: set[int]) -> set[int]:
        """Everyone who lately shared a message of the thread with one of `insiders`."""
        sql = (
            "SELECT DISTINCT actor || ',' || group_concat(agent) FROM (SELECT id, actor FROM events"
            " WHERE thread = ? ORDER BY id DESC LIMIT 1000)"
            " JOIN deliveries ON event = id GROUP BY id"
        )
        casts = ({*map(int, ids.split(","))} for (ids,) in self._store.all(sql, thread))
        return insiders.union(*(cast for cast in casts if cast & insiders))

    def thread_members(self, thread: str) -> list[Agent]:
        sql = "SELECT agent FROM thread_members WHERE thread = ? ORDER BY agent"
        return [self._agents.get(agent_id) for (agent_id,) in self._store.all(sql, thread)]

    def recent_threads(self, reader: Agent) -> set[str]:
        """An agent is told only of its own, since a thread's name can be private."""
        sql = (
            "SELECT thread FROM (SELECT thread FROM events ORDER BY id DESC LIMIT 1000) e"
            " WHERE thread IS NOT NULL AND (? OR EXISTS"
            " (SELECT 1 FROM thread_members m WHERE m.thread = e.thread AND agent = ?))"
        )
        return {thread for (thread,) in self._store.all(sql, reader.is_human, reader.id)}
