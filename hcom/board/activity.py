"""What agents' hooks report: where they work and which paths they edit, never what is in them.

Each entry point returns at once, and leaves what needs git to the follower. The group hears of a
place only if it is connected, on and shared. Of an edit anywhere else it gets only hashes.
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
from hcom.board.audience import Audience
from hcom.board.collisions import Collisions
from hcom.board.folders import Folders, Location
from hcom.board.git_follower import GitFollower
from hcom.board.ledger import BOARD, Ledger
from hcom.board.records import MAX_PROMPT, Edit, Workplace
from hcom.board.work_tracker import WorkTracker
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE
from hcom.git.checkout import MAX_BRANCH, Checkout
from hcom.git.runner import Git
from hcom.platform.files import real_path
from hcom.store import Store

MAX_PATH = 4096


@dataclass
class Activity:
    _store: Store
    _events: EventLog
    _agents: Agents
    _ledger: Ledger
    _audience: Audience
    _collisions: Collisions
    _folders: Folders
    _tracker: WorkTracker
    _follower: GitFollower
    _directories: dict[int, str] = field(default_factory=dict)
    _prompts: dict[int, str] = field(default_factory=dict)
    # Each agent's last report, and the group that got it.
    _reports: dict[int, tuple[Workplace, str]] = field(default_factory=dict)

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
        path = real_path(path)
        place = self._folders.locate(os.path.dirname(path))
        off = place.off or self._folders.locate(self.directory(agent)).off
        for each in () if off else filter(None, (agent, parent)):
            self._tracker.follow(each, place)
        record = partial(self._record_edit, agent, parent, path, off)
        self._follower.later(place, (agent.id, path), record)

    def _report(self, agent: Agent) -> None:
        place = self._folders.locate(self.directory(agent))
        if not place.followed:
            return
        git = Git(place.top) if place.checkout and not _is_bare(place.checkout) else None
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
            private = self._ledger.is_withheld(now.project)
            report = now, "" if private else self._audience.group
            if self._agents.get(agent.id).live and self._reports.get(agent.id) != report:
                self._events.emit(now, urgent=False, private=private)
                self._reports[agent.id] = report

    def _record_edit(self, agent: Agent, parent: Agent | None, path: str, off: bool) -> None:
        place = self._folders.locate(os.path.dirname(path))
        off |= place.off
        edit = Edit(
            ts=round(time.time(), 3),
            by=agent.actor,
            parent=parent.actor if parent else None,
            folder=text.repaired(place.top),
            path=text.repaired(PurePath(path).relative_to(place.top).as_posix()),
            repository=place.marks,
            project=place.project.key if place.project and not off else None,
            branch=_branch(place),
        )
        with self._store.transaction():
            private = not edit.project or self._ledger.is_withheld(edit.project)
            if off:  # Not even this device's history keeps it.
                self._collisions.compare(HERE, agent.id, edit)
            else:
                self._events.emit(edit, private=private)
            if private:
                self._collisions.send_hashes(edit)

    def on_workplace(self, entry: StoredEvent, workplace: Workplace) -> None:
        agent_id = self._agents.table.id_for(entry.origin, workplace.agent, workplace.agent)
        sql = "REPLACE INTO workplaces VALUES (?, ?)"
        self._store.run(sql, agent_id, msgspec.json.encode(workplace))
        self._store.announce(BOARD)

    def on_stop(self, agent: Agent) -> None:
        self._directories.pop(agent.id, None)
        self.forget_prompt(agent)
        self._reports.pop(agent.id, None)


def _is_bare(checkout: Checkout) -> bool:
    return checkout.git_dir == checkout.common_dir and checkout.configuration().bare


def _branch(place: Location) -> str:
    return text.repaired(place.checkout.branch())[:MAX_BRANCH] if place.checkout else ""
