"""Keeps the board's tables equal to what `merge` makes of the events held.

An operation counts once, by its id, however many devices pass it on. An item's id is the shortest
start of its key that no other key has, so an id that two devices gave out while apart becomes two
longer ones, and never means the wrong item.
"""

import secrets
import time
from collections.abc import Iterable
from typing import Any, NamedTuple, get_args

import msgspec

from hcom import text
from hcom.board import merge
from hcom.board.audience import Audience
from hcom.board.dependencies import Dependencies
from hcom.board.merge import Item, Revision
from hcom.board.records import KEY_ALPHABET, KEY_LENGTH, MAX_CLOCK, Action, Change, ProjectLink
from hcom.errors import HcomError, NotFound
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE, Actor
from hcom.store import Store
from hcom.store.signals import Signal, contained

# Announced on every change to anything that the board shows.
BOARD = "board"
ID_PREFIX = "B-"
SHORTEST_ID = 4
# Past this many tries the short ids are nearly used up, and a longer one will do.
KEY_TRIES = 20
# An item with more changes is replayed once in a transaction, however many of them come late.
SHORT_HISTORY = 24
_REPLAYED = ", ".join(f"'{action}'" for action in get_args(Action) if action != "note")

decode_item = msgspec.json.Decoder(Item).decode
decode_change = msgspec.json.Decoder(Change).decode


class Project(NamedTuple):
    key: str
    name: str


def new_key() -> str:
    return "".join(secrets.choice(KEY_ALPHABET) for _ in range(KEY_LENGTH))


def next_clock(seen: int | None) -> int:
    """Follows the wall clock, so that order looks natural, but always passes what was seen."""
    return min(MAX_CLOCK, max(time.time_ns() // 1_000_000, (seen or 0) + 1))


class Ledger:
    def __init__(self, store: Store, events: EventLog, audience: Audience) -> None:
        self._store, self._events, self._audience = store, events, audience
        self._catalogue: merge.Catalogue | None = None
        self._last_clock = 0
        self.dependencies = Dependencies(store)
        # The items that the open transaction has yet to replay, and the change to name as cause.
        self._stale: dict[str, Revision] = {}
        # An operation, and its item before and after.
        self.changed: Signal[[Revision, Item | None, Item]] = Signal()

    def projects(self) -> list[Project]:
        return [Project(*each) for each in self._known().names.items()]

    def project(self, key: str | None) -> Project | None:
        known = self._known()
        key = known.keys.get(key or "")
        return Project(key, known.names[key]) if key else None

    def project_named(self, name: str) -> Project | None:
        wanted = name.strip().casefold()
        return next((each for each in self.projects() if each.name.casefold() == wanted), None)

    def keys_of(self, project: Project) -> list[str]:
        """Every key under which events may name the project."""
        return [key for key, first in self._known().keys.items() if first == project.key]

    def is_shared(self, project: Project) -> bool:
        """Whether the project may cross the relay, in the group that this device is now in.

        One that stayed behind is not shared by becoming one with a project of the group's.
        """
        with self._store.lock:
            keys = self.keys_of(project)
            return bool(keys) and all(map(self._audience.has_project, keys))

    def is_withheld(self, key: str | None) -> bool:
        """Whether there is a group, from which events about this project must be kept."""
        project = self.project(key)
        return bool(self._audience.group and not (project and self.is_shared(project)))

    def owner(self, marks: Iterable[str]) -> Project | None:
        """The project of the first of a repository's marks that has one."""
        return self.project(next(filter(None, map(self._known().owner, marks)), None))

    def is_linked(self, mark: str) -> bool:
        return mark in self._known().owners

    def link(self, by: Actor, project: str, **fields: Any) -> None:
        (seen,) = self._store.one("SELECT max(clock) FROM board_links")
        link = ProjectLink(ts=time.time(), by=by, project=project, clock=next_clock(seen), **fields)
        self._events.emit(link, private=self.is_withheld(project))

    def item(self, key: str) -> Item | None:
        row = self._store.one("SELECT item FROM board_items WHERE key = ?", key)
        return decode_item(row[0]) if row else None

    def _select(self, where: str, *values: object) -> list[Item]:
        rows = self._store.all(f"SELECT item FROM board_items WHERE {where}", *values)
        return [decode_item(row[0]) for row in rows]

    def unmerged(self, project: Project | None = None) -> list[Item]:
        """The items with work that has not landed, in one project or in any."""
        if project:
            return self._select("unmerged AND project = ?", project.key)
        return self._select("unmerged")

    def last_merged(self, project: Project, limit: int) -> list[Item]:
        where = "project = ? AND state = 'merged' ORDER BY changed DESC LIMIT ?"
        return self._select(where, project.key, limit)

    def on_branch(self, branch: str) -> list[Item]:
        """The items, in any state, whose work is on a branch of this name."""
        # Inside a title or a summary these quotes would be escaped.
        return self._select("instr(item, ?)", b'"branch":' + msgspec.json.encode(branch))

    def held_by_stopped(self) -> list[Item]:
        """The items whose holder was on this device."""
        stopped = "SELECT 1 FROM agents WHERE agents.id = holder AND device = '' AND NOT live"
        return self._select(f"holder > 0 AND EXISTS ({stopped})")

    def rank_beyond(self, item: Item, *, first: bool) -> int:
        """A rank before, or else after, that of every item in its project."""
        low, high = self._store.one(
            "SELECT min(rank), max(rank) FROM board_items"
            " WHERE project = (SELECT project FROM board_items WHERE key = ?)",
            item.key,
        )
        return int(low - 1 if first else high + 1)

    def matching(self, item_id: str) -> list[Item]:
        """The items that an id could mean, in any case and with or without its prefix."""
        start = text.repaired(item_id).strip().lower().removeprefix(ID_PREFIX.lower())
        where = "key >= ?1 AND key < ?1 || '~' LIMIT 10"
        return self._select(where, start) if len(start) >= SHORTEST_ID else []

    def find(self, item_id: str) -> Item:
        found = self.matching(item_id)
        if len(found) > 1:
            # With no titles: whoever asks may not be allowed to read one of these items.
            choices = " or ".join(self.id_of(each.key) for each in found)
            raise HcomError(f"{item_id} could be {choices}. Use the longer id, from `hcom show`.")
        if not found:
            raise NotFound(f"there is no item {item_id!r}. `hcom show` lists them.")
        return found[0]

    def id_of(self, key: str) -> str:
        row = self._store.one("SELECT id FROM board_items WHERE key = ?", key)
        return str(row[0]) if row else ID_PREFIX + key

    def free_key(self) -> str:
        for _ in range(KEY_TRIES):
            key = new_key()
            if not self.matching(key[:SHORTEST_ID]):
                break
        return key

    def recorded(self, uid: bytes) -> Item | None:
        """The item that the operation `uid` changed, if it has been made."""
        row = self._store.one("SELECT item FROM board_changes WHERE id = ?", uid.hex())
        return self.item(row[0]) if row else None

    def record(
        self, by: Actor, action: Action, key: str, uid: bytes | None = None, **fields: Any
    ) -> Item:
        """Make a change, and return the item as it then is."""
        with self._store.transaction():
            (seen,) = self._store.one("SELECT max(clock) FROM board_changes WHERE item = ?", key)
            # Items added within one millisecond keep their order.
            clock = next_clock(self._last_clock if seen is None else seen)
            if seen is None:
                self._last_clock = clock
            now = round(time.time(), 3)
            change = Change(ts=now, by=by, action=action, item=key, clock=clock, **fields)
            if seen is None and not self.is_withheld(change.project):
                self._audience.add_item(key)
            self._events.emit(change, uid=uid, private=not self._audience.follows(key))
            item = self.item(key)
            assert item
            return item

    def _known(self) -> merge.Catalogue:
        with self._store.lock:
            if self._catalogue is None:
                rows = self._store.all("SELECT body FROM board_links")
                self._catalogue = merge.catalogue(
                    msgspec.json.decode(row[0], type=ProjectLink) for row in rows
                )
            return self._catalogue

    def _forget_projects(self) -> None:
        self._catalogue = None

    def on_link(self, entry: StoredEvent, link: ProjectLink) -> None:
        before = self._known().keys
        if entry.origin != HERE and link.project not in before:
            self._audience.add_project(link.project)
        sql = "INSERT OR IGNORE INTO board_links VALUES (?, ?, ?)"
        self._store.run(sql, entry.uid.hex(), link.clock, msgspec.json.encode(link))
        self._forget_projects()
        self._store.after_rollback(self._forget_projects)
        # A link can make two projects one, and one that arrives late can part them again.
        for key, first in self._known().keys.items():
            if (was := before.get(key, key)) != first:
                for item in self._select("project = ?", was):
                    if item.project == key:
                        sql = "UPDATE board_items SET project = ? WHERE key = ?"
                        self._store.run(sql, first, item.key)
        self._store.announce(BOARD)

    def on_change(self, entry: StoredEvent, change: Change) -> None:
        operation = Revision(entry.uid.hex(), entry.actor, change)
        if not self._store.run(
            "INSERT OR IGNORE INTO board_changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(operation.id, change.item, change.clock, change.ts, entry.actor, change.action),
            *(bool(change.text), msgspec.json.encode(change)),
        ).rowcount:
            return
        before = self.item(change.item)
        if entry.origin != HERE and not before:
            self._audience.add_item(change.item)
        if after := self._with(before, operation):
            self._save(after, change if before else None)
            if not before:
                self._shorten_ids(after.key)
            self.dependencies.follow(before, after)
            self.changed.send(operation, before, after)
            self._store.announce(BOARD)

    def _with(self, item: Item | None, operation: Revision) -> Item | None:
        """The item, given one more operation. It is replayed only for one that comes late."""
        change = operation.change
        if not item:
            return self._replayed(change.item) if change.action == "add" else None
        if change.action == "note":
            return item
        others = f"SELECT 1 FROM board_changes WHERE item = ? AND action IN ({_REPLAYED})"
        later = f"{others} AND clock >= ? AND id != ?"
        if change.action == "unmerged":  # An item that 0.1.0 stored lacks its earlier state.
            return self._replayed(item.key)
        if not self._store.one(later, item.key, change.clock, operation.id):
            return merge.followed_by(item, operation)
        if not self._store.one(f"{others} LIMIT 1 OFFSET {SHORT_HISTORY}", item.key):
            return self._replayed(item.key)
        if item.key not in self._stale:
            self._store.before_commit(lambda: contained(self._replay_stale, item.key))
            self._store.after_rollback(self._stale.clear)
        if item.key not in self._stale or change.action != "set" or change.state:
            self._stale[item.key] = operation
        return item

    def _replay_stale(self, key: str) -> None:
        cause, before, after = self._stale.pop(key), self.item(key), self._replayed(key)
        if after and after != before:
            self._save(after)
            self.dependencies.follow(before, after)
            # Listeners have had its note already.
            bare = cause._replace(change=msgspec.structs.replace(cause.change, text=""))
            self.changed.send(bare, before, after)

    def _replayed(self, key: str) -> Item | None:
        sql = "SELECT id, actor, body FROM board_changes WHERE item = ? AND action != 'note'"
        rows = self._store.all(sql, key)
        return merge.replay(Revision(row[0], row[1], decode_change(row[2])) for row in rows)

    def _save(self, item: Item, since_saved: Change | None = None) -> None:
        """Knowing the one change `since_saved` spares counting them all."""
        if since_saved:
            sql = "SELECT max(changed, ?), notes + ? FROM board_items WHERE key = ?"
            changed, notes = self._store.one(sql, since_saved.ts, bool(since_saved.text), item.key)
        else:
            sql = "SELECT max(ts), sum(noted) FROM board_changes WHERE item = ?"
            changed, notes = self._store.one(sql, item.key)
        columns = {
            "project": self._known().keys.get(item.project, item.project),
            "list": item.list_name,
            "heading": item.heading,
            "state": item.state,
            "rank": item.rank,
            "holder": item.holder,
            "assignee": item.assignee.uid if item.assignee else "",
            "about": item.about,
            "unmerged": item.awaits_merge,
            "changed": changed,
            "notes": notes,
            "item": msgspec.json.encode(item),
        }
        names, marks = ", ".join(columns), ", ".join(f"?{n + 2}" for n in range(len(columns)))
        self._store.run(
            f"INSERT INTO board_items (key, {names}) VALUES (?1, {marks})"
            f" ON CONFLICT (key) DO UPDATE SET ({names}) = ({marks})",
            *(item.key, *columns.values()),
        )

    def _shorten_ids(self, key: str) -> None:
        sql = "SELECT key FROM board_items WHERE key >= ?1 AND key < ?1 || '~'"
        alike = [row[0] for row in self._store.all(sql, key[:SHORTEST_ID])]
        for one in alike:
            starts = (one[:length] for length in range(SHORTEST_ID, KEY_LENGTH + 1))
            unique = (start for start in starts if sum(k.startswith(start) for k in alike) == 1)
            item_id = ID_PREFIX + next(unique)
            self._store.run("UPDATE board_items SET id = ? WHERE key = ?", item_id, one)
