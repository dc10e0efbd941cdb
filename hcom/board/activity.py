"""What agents' hooks report: where they work and which paths they edit, never what is in them.

Each entry point returns at once, and leaves what needs git to the follower. Nothing is reported
from a folder that is off. Two live agents that edit one path of one repository are each told once,
by their own device.
"""

import os
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

import msgspec

from hcom import text
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.board.folders import Folders, Location
from hcom.board.git_follower import GitFollower
from hcom.board.ledger import BOARD
from hcom.board.records import MAX_PROMPT, Edit, Workplace
from hcom.board.repository_marks import one_repository
from hcom.board.work_tracker import WorkTracker
from hcom.chat.mail import Mail
from hcom.chat.subscriptions import Subscriptions
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE
from hcom.git.checkout import MAX_BRANCH
from hcom.git.runner import Git
from hcom.store import Store

MAX_PATH = 4096
# Edits further apart than this are no collision, however long both agents live.
COLLISION_WINDOW_S = 86400
# How long the board lists an edited path.
EDITS_KEPT_S = 7 * 86400


@dataclass
class Activity:
    _store: Store
    _events: EventLog
    _agents: Agents
    _mail: Mail
    _subscriptions: Subscriptions
    _folders: Folders
    _tracker: WorkTracker
    _follower: GitFollower
    _directories: dict[int, str] = field(default_factory=dict)
    _prompts: dict[int, str] = field(default_factory=dict)

    def directory(self, agent: Agent) -> str:
        """Where the agent last was."""
        return self._directories.get(agent.id, agent.directory)

    def stepped(self, agent: Agent, directory: str) -> None:
        place = self._folders.locate(directory)
        moved = self._directories.get(agent.id) != directory
        self._directories[agent.id] = directory
        if place.followed:
            if moved:
                self._tracker.follow(agent, place)
            self._follower.later(place, agent.id, lambda: self._report(agent))

    def prompted(self, agent: Agent, prompt: str) -> None:
        """Keep the start of a prompt for the next report, if it is given in a connected folder."""
        place = self._folders.locate(self.directory(agent))
        if place.followed:
            first = next(iter(prompt.strip().splitlines()), "")
            self._prompts[agent.id] = text.repaired(first[:MAX_PROMPT])
            self.stepped(agent, self.directory(agent))

    def forget_prompt(self, agent: Agent) -> None:
        self._prompts.pop(agent.id, None)

    def edited(self, agent: Agent, path: str, parent: Agent | None = None) -> None:
        if not os.path.isabs(path) or "\0" in path or len(path) > MAX_PATH:
            return
        path = os.path.realpath(path)
        place = self._folders.locate(os.path.dirname(path))
        if not (place.off or self._folders.locate(self.directory(agent)).off):
            for each in filter(None, (agent, parent)):
                self._tracker.follow(each, place)
            record = partial(self._record_edit, agent, parent, path)
            self._follower.later(place, (agent.id, path), record)

    def _report(self, agent: Agent) -> None:
        place = self._folders.locate(self.directory(agent))
        if not place.followed:
            return
        git = Git(place.top) if place.checkout else None
        now = Workplace(
            agent=agent.uid,
            project=place.followed.key,
            folder=text.repaired(place.top),
            repository=place.address,
            branch=_branch(place),
            commit=git.commit("HEAD") if git else "",
            uncommitted=bool(git and git.has_changes()),
            prompt=self._prompts.get(agent.id, ""),
        )
        with self._store.lock:
            last = self._store.one("SELECT body FROM workplaces WHERE agent = ?", agent.id)
            if self._agents.get(agent.id).live and last != (msgspec.json.encode(now),):
                self._events.emit(now, urgent=False)

    def _record_edit(self, agent: Agent, parent: Agent | None, path: str) -> None:
        place = self._folders.locate(os.path.dirname(path))
        edit = Edit(
            ts=round(time.time(), 3),
            by=agent.actor,
            parent=parent.actor if parent else None,
            folder=text.repaired(place.top),
            path=text.repaired(PurePath(path).relative_to(place.top).as_posix()),
            repository=place.marks,
            project=place.project.key if place.project else None,
            branch=_branch(place),
        )
        # A file in no repository or project, such as one in ~/.ssh, is nobody else's business.
        self._events.emit(edit, private=not (place.checkout or place.project))

    def on_workplace(self, entry: StoredEvent, workplace: Workplace) -> None:
        agent_id = self._agents.table.id_for(entry.origin, workplace.agent, workplace.agent)
        sql = "REPLACE INTO workplaces VALUES (?, ?)"
        self._store.run(sql, agent_id, msgspec.json.encode(workplace))
        self._store.announce(BOARD)

    def on_edit(self, entry: StoredEvent, edit: Edit) -> None:
        parent = edit.parent and self._agents.table.id_for(
            entry.origin, edit.parent.uid, edit.parent.name
        )
        # A subagent that has finished leaves its edits to its parent, and never collides with it.
        for other_id, marks, branch, folder in self._store.all(
            "SELECT iif(own.live, agent, parent) AS other, marks, edits.branch, folder FROM edits"
            " JOIN agents own ON own.id = agent JOIN agents ON agents.id = other AND agents.live"
            " WHERE path = ?1 AND other NOT IN (?2, ?3) AND parent != ?2 AND abs(ts - ?4) < ?5",
            *(edit.path, entry.actor, parent or 0, edit.ts, COLLISION_WINDOW_S),
        ):
            shared = one_repository(marks.split(), edit.repository)
            pair = sorted((entry.actor, other_id))
            sql = "INSERT OR IGNORE INTO collisions VALUES (?, ?, ?)"
            if shared and self._store.run(sql, *pair, edit.path).rowcount:
                editor, other = self._agents.get(entry.actor), self._agents.get(other_id)
                same = (editor.device, edit.folder) == (other.device, folder)
                self._warn(editor, other, edit.path, "" if same else branch or folder)
                self._warn(other, editor, edit.path, "" if same else edit.branch or edit.folder)
        self._store.run(
            "REPLACE INTO edits VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *(edit.path, entry.actor, edit.folder, " ".join(edit.repository)),
            *(edit.project, edit.branch, edit.ts, parent or 0),
        )
        self._store.run("DELETE FROM edits WHERE ts < ?", time.time() - EDITS_KEPT_S)
        self._store.announce(BOARD)

    def _warn(self, agent: Agent, other: Agent, path: str, elsewhere: str) -> None:
        if agent.device == HERE and agent.live and self._subscriptions.wants(agent, "collision"):
            name = self._agents.label_of(other)
            where = (
                f"another checkout ({text.json_line(elsewhere)})" if elsewhere else "your folder"
            )
            self._mail.notify(
                agent,
                f"You and {name} have both edited {text.json_line(path)}; {name} did so in "
                f"{where}. Agree with @{name} who changes what.",
            )

    def on_stop(self, agent: Agent) -> None:
        self._directories.pop(agent.id, None)
        self.forget_prompt(agent)
        self._store.run("DELETE FROM collisions WHERE ? IN (one, other)", agent.id)


def _branch(place: Location) -> str:
    return text.repaired(place.checkout.branch())[:MAX_BRANCH] if place.checkout else ""
