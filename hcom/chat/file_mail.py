"""Messages that wait for their files.

A delivery to this device stays `queued` until every file of its message is whole here, and mail
that comes later passes it. This watches those deliveries, and the queued ones that this device has
sent, and tells the files' subject what to fetch and what to park. It also fetches for an absent
member whose only way to the sender may be through this device.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from hcom import text
from hcom.agents.registry import Agents
from hcom.agents.table import HUMAN
from hcom.chat.human_mail import Reading
from hcom.chat.letters import Letters
from hcom.chat.mail import DELIVERIES, Mail
from hcom.chat.records import Message, Stalled
from hcom.config import ConfigFile, keys
from hcom.devices.registry import RELAY_STATE, Devices
from hcom.devices.report import HeldUpFiles
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE, MAX_SHORT, Act, EventRef
from hcom.files.downloads import FILES, Snag, Wish
from hcom.files.parts import Files
from hcom.files.records import HOW_TO_MAKE_ROOM, Content
from hcom.files.uploads import Due
from hcom.platform.waiting import Waiter
from hcom.store import Store
from hcom.store.signals import attempted

DAY_S = 86400
# Seconds between looks while anything is pending: at least, and at most.
REST_S, LOOK_S = 0.02, 5.0

_DELIVERIES = (
    "FROM attachments CROSS JOIN deliveries USING (event) CROSS JOIN agents ON agents.id = agent"
    " CROSS JOIN events ON events.id = event"
)
# The human's delivery on each device stays open after they have read it on another.
_UNDELIVERED = (
    f"(state = 0 OR state = 1 AND NOT (agents.uid = '{HUMAN}' AND EXISTS (SELECT 1 FROM human_mail"
    f" WHERE human_mail.event = events.id AND human_mail.state = {Reading.READ:d})))"
)


class FileProgress(NamedTuple):
    done: int
    total: int
    note: str


@dataclass
class FileMail:
    _config: ConfigFile
    _store: Store
    _events: EventLog
    _devices: Devices
    _agents: Agents
    _letters: Letters
    _mail: Mail
    _files: Files
    _elapsed: Callable[[], float]

    def __post_init__(self) -> None:
        self._surroundings: object = None

    def undelivered(self) -> set[str]:
        """The hashes of the files that must stay on this device."""
        sql = f"SELECT sha256 {_DELIVERIES} WHERE '' IN (origin, device) AND {_UNDELIVERED}"
        return {sha256 for (sha256,) in self._store.scanned(sql)}

    def due(self) -> set[Due]:
        sql = f"SELECT sha256, size, device {_DELIVERIES} WHERE origin = '' AND state = 0"
        rows = self._store.scanned(f"{sql} AND device != ''")
        return {(Content(sha256, size), device) for sha256, size, device in rows}

    def awaited(self) -> dict[str, HeldUpFiles]:
        """The files that keep mail to this device waiting, by the device that sent them."""
        by_origin = defaultdict[str, list[tuple[int, Wish]]](list)
        sql = f"SELECT DISTINCT origin, event {_DELIVERIES} WHERE device = '' AND state = 0"
        for origin, event_id in self._store.scanned(sql):
            by_origin[origin] += [(event_id, wish) for wish in self.wishes(event_id)]
        return {origin: self._hold_up(origin, left) for origin, left in by_origin.items() if left}

    def _hold_up(self, origin: str, left: list[tuple[int, Wish]]) -> HeldUpFiles:
        states = {wish.attachment.content: self._files.downloads.state(wish) for _, wish in left}
        size = sum(content.size - state.done for content, state in states.items())
        name, snags = self._devices.name(origin), {each.snag: each.why for each in states.values()}
        if Snag.NO_ROOM in snags:
            why, words = "no_room", f"{snags[Snag.NO_ROOM]}. {HOW_TO_MAKE_ROOM}"
        elif self._devices.is_online(origin) or Snag.NONE in snags:
            why, words = "sending", "still on the way."
        else:
            why, words = "offline", f"{name} is offline."
        mail = text.plural(len({event_id for event_id, _ in left}), "message")
        files = f"{text.plural(len(states), 'file')} ({text.size(size)} to go)"
        return HeldUpFiles(
            len(states), size, why, f"{mail} from {name} waiting for {files}: {words}"
        )

    def wishes(self, event_id: int) -> list[Wish]:
        """For the files of a message that are not here."""
        entry, message = self._letters.stored(event_id)
        origin = entry.origin or self._devices.own_fingerprint
        devices = (self._devices.stored(each.device, entry.origin) for each in message.to)
        is_ours = entry.origin != HERE and HERE in devices
        missing = (each for each in message.attachments if not self._files.shelf.named(each))
        return [Wish(each, origin, entry.uid, is_ours) for each in missing]

    def observe(self, entry: StoredEvent, act: Act) -> None:
        if isinstance(act, Message) and act.attachments:
            for each in act.attachments:
                sql = "INSERT OR IGNORE INTO attachments VALUES (?, ?, ?, ?)"
                self._store.run(sql, each.sha256, entry.id, each.size, self._elapsed())
            self._store.announce(FILES)

    def run(self, waiter: Waiter) -> None:
        """With nothing pending, no other mail wakes it."""
        attempted(self._files.shelf.sweep)
        was_pending = False
        while True:
            topics = [FILES, DELIVERIES, RELAY_STATE] if was_pending else [FILES]
            with self._store.watching(waiter, topics):  # From before the look, to miss nothing.
                is_pending = attempted(self._review) is not False
                if is_pending == was_pending:
                    time.sleep(REST_S if is_pending else 0)
                    waiter.sleep(LOOK_S if is_pending else DAY_S)
            was_pending = is_pending

    def _review(self) -> bool:
        """Returns whether anything is pending."""
        downloads, settings = self._files.downloads, self._config.last_good()
        if (now := (self._devices.online, self._files.brokers(), settings)) != self._surroundings:
            self._surroundings = now
            downloads.retry()
        wanted: list[Wish] = []
        for event_id, is_awaited, since in self._store.scanned(
            f"SELECT event, NOT min(state), min(attachments.since) {_DELIVERIES}"
            f" WHERE device = '' AND {_UNDELIVERED} GROUP BY event"
        ):
            wishes = self.wishes(event_id)
            is_late = self._elapsed() - since > settings[keys.RETENTION_DAYS] * DAY_S
            if not is_awaited or self._goes_on(event_id, wishes, is_late):
                wanted += wishes
        downloads.want("mail", wanted)
        self._files.serving.forget_delivered()
        is_passing = self._carry(settings[keys.RETENTION_DAYS])
        return self._files.parcelling.review() or bool(wanted) or is_passing

    def _carry(self, days: float) -> bool:
        """Returns whether any file is on its way between two other members."""
        devices, wanted = self._devices, list[Wish]()
        rows = self._store.scanned(
            f"SELECT event, origin, device, sha256, size {_DELIVERIES} WHERE state = 0"
            " AND '' NOT IN (origin, device) AND origin != device AND attachments.since > ?",
            self._elapsed() - days * DAY_S,
        )
        rows = [row for row in rows if devices.members.issuperset(row[1:3])]
        for event_id, origin, device, sha256, size in rows:
            if device not in devices.online and self._files.carries(origin, device, size):
                wanted += (w for w in self.wishes(event_id) if w.attachment.sha256 == sha256)
        self._files.downloads.want("others", wanted)
        return bool(rows)

    def _goes_on(self, event_id: int, wishes: list[Wish], is_late: bool) -> bool:
        """End the wait for a message's files, or say why it lasts."""
        if not wishes:
            with self._store.transaction():
                self._report(event_id, "")
                self._mail.files_came(event_id)
            return False
        states = {wish: self._files.downloads.state(wish) for wish in wishes}
        for wish, state in states.items():
            if state.snag is Snag.LOST or is_late:
                why = state.why or "its sender was away for too long"
                self._give_up(event_id, f"a file of it cannot be had, as {why}", wish)
                return False
        why = next((each.why for each in states.values() if each.snag is Snag.NO_ROOM), "")
        is_tried = any(each.snag is not Snag.UNTRIED for each in states.values())
        if is_tried and why[:MAX_SHORT] != self._mail.stall(event_id, HERE):
            with self._store.transaction():
                self._report(event_id, why)
                if why:
                    self._tell_human(event_id, why)
        return True

    def _tell_human(self, event_id: int, why: str) -> None:
        letter, uid = self._letters.get(event_id), self._letters.stored(event_id)[0].uid
        size = text.size(sum(each.size for each in letter.attachments))
        words = f"{letter.short_id} from {letter.sender} waits with {size} of files: {why}."
        self._mail.notify(self._agents.human(), f"{words} {HOW_TO_MAKE_ROOM}", b"room" + uid)

    def _give_up(self, event_id: int, why: str, wish: Wish) -> None:
        letter = self._letters.get(event_id)
        with self._store.transaction():
            self._report(event_id, why, is_final=True)
            for agent in self._mail.files_lost(event_id):
                self._mail.notify(
                    agent,
                    f"{letter.short_id} from {letter.sender} is undeliverable: {why}. "
                    f"Read its text with: hcom events --id {letter.short_id}",
                    b"lost" + wish.message,
                )

    def _report(self, event_id: int, why: str, is_final: bool = False) -> None:
        if (why := why[:MAX_SHORT]) != self._mail.stall(event_id, HERE):
            entry = self._letters.stored(event_id)[0]
            about = EventRef(entry.origin, entry.uid)
            self._events.emit(Stalled(message=about, why=why, final=is_final), after=about)

    def on_stalled(self, entry: StoredEvent, stalled: Stalled) -> None:
        origin = self._devices.stored(stalled.message.device, entry.origin)
        if not (event_id := self._events.find(origin, stalled.message.uid)):
            return
        self._store.run(
            "REPLACE INTO file_stalls VALUES (?, ?, ?)", event_id, entry.origin, stalled.why
        )
        self._store.announce(DELIVERIES)
        sender = self._agents.get(self._letters.stored(event_id)[0].actor)
        if origin == HERE != entry.origin and stalled.why and sender.live and not stalled.final:
            self._mail.notify(
                sender,
                f"{self._letters.ids.cite(event_id)} waits, since "
                f"{self._devices.name(entry.origin)} has no room for its files: "
                f"{text.json_line(stalled.why)}. It goes on by itself once that device "
                "has more free space, or a higher `files_quota`.",
                b"stalled" + entry.origin.encode() + stalled.message.uid,
            )

    def progress(self, event_id: int, message: Message, device: str) -> FileProgress:
        """Of a message's files towards a device, as far as this one knows."""
        files, total = self._files, sum(each.size for each in message.attachments)
        contents = [each.content for each in message.attachments]
        if device == HERE:
            done = sum(files.downloads.state(Wish(each, "")).done for each in message.attachments)
        else:
            done = sum(files.serving.held_by(device, each) for each in contents)
        note = f"files: {text.share(done, total)}"
        if why := self._mail.stall(event_id, device):
            note = f"{self._devices.name(device)} has no room for its files: {why}"
        elif (origin := self._letters.stored(event_id)[0].origin) != HERE:
            if device != HERE:
                note = "its files are on their way"
            elif not self._devices.is_online(origin):
                note += f"; {self._devices.name(origin)} is offline"
        elif not self._devices.is_online(device):
            note = self._where_they_wait(device, contents)
        return FileProgress(done, total, note)

    def _where_they_wait(self, device: str, contents: list[Content]) -> str:
        where, total = self._files.whereabouts, sum(each.size for each in contents)
        parked = [where.parked(device, each) for each in contents]
        holders = {where.holder(c) for c, n in zip(contents, parked, strict=True) if n < c.size}
        if holders and all(holders):
            return f"files: held by {' and '.join(sorted(holders))}, to pass on"
        if any(parked) or not total:
            return f"files: {text.share(sum(parked), total)} parked"
        return "its files go when both devices are online, unless a broker parks them"
