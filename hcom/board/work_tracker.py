"""Deciding which commits are an item's work, and noticing when they are merged.

A claim starts a watch on the claimant's checkout. The item's branch is the last one, other than
the default, that got a commit there since; until one does, it is the branch that is checked out.
It is settled when the item is finished or released, or when its holder moves on to another item.
Commits from before the claim count only if they are the branch's own, no other item's, and not
merged already. Work is recorded in the log, so any device with the repository can see it land.
"""

import logging
import os
from collections.abc import Iterable
from typing import NamedTuple

from hcom.agents.registry import Agents
from hcom.agents.table import HCOM, Agent
from hcom.board.folders import Location
from hcom.board.ledger import Ledger, Project
from hcom.board.merge import Item, Revision
from hcom.board.records import Work
from hcom.board.repository import Repository
from hcom.board.repository_marks import one_repository
from hcom.git import reflog
from hcom.git.checkout import Checkout, checkout_at
from hcom.git.runner import GitError
from hcom.store import Store

log = logging.getLogger(__name__)


class Watch(NamedTuple):
    """A row of board_watches. Paths, names and reflog entries are bytes, as git has them."""

    item: str
    turn: str
    agent: int
    home: bytes
    top: bytes
    # The last entry in the checkout's reflog when the watch began.
    bookmark: bytes
    # None until the checkout is seen off the default branch; empty on a detached HEAD.
    branch: bytes | None = None
    has_commits: bool = False
    settled: bool = False


class WorkTracker:
    def __init__(self, store: Store, agents: Agents, ledger: Ledger) -> None:
        self._store, self._agents, self._ledger = store, agents, ledger
        # What each item was last judged on, by clone. The same facts need no second look.
        self._judged: dict[tuple[str, str, str], int] = {}

    def start(self, item: Item, agent: Agent, place: Location, branch: str | None = None) -> None:
        """Watch `place` for the item's work, on `branch` if it is given. Needs a transaction."""
        if not place.checkout or place.off or place.project != self._ledger.project(item.project):
            return
        top = os.fsencode(place.top)
        self._store.run(
            "UPDATE board_watches SET settled = 1 WHERE agent = ? AND top = ? AND has_commits",
            *(agent.id, top),
        )
        self._save(
            Watch(
                item.key,
                item.turn,
                agent.id,
                os.fsencode(place.home),
                top,
                os.fsencode(place.checkout.reflog()[-1]),
                None if branch is None else os.fsencode(branch),
                settled=branch is not None,
            )
        )

    def of(self, item: Item) -> Watch | None:
        return next(iter(self._select("item = ?", item.key)), None)

    def resume(self, item: Item) -> None:
        """Carry on with a watch, for an agent that has its item back."""
        if watch := self.of(item):
            self._save(watch._replace(turn=item.turn, agent=item.holder))

    def follow(self, agent: Agent, place: Location) -> None:
        """An agent works in another checkout. Items with no commits yet go there with it."""
        where = "agent = ? AND top != ? AND NOT has_commits AND NOT settled"
        for watch in self._select(where, agent.id, os.fsencode(place.top)):
            with self._store.transaction(durable=False):
                if (item := self._ledger.item(watch.item)) and item.holder == agent.id:
                    self.start(item, agent, place)

    def checkouts(self, project: Project | None) -> list[Checkout]:
        """Those that are watched for a project's items, and still exist."""
        sql = "SELECT DISTINCT top FROM board_watches w CROSS JOIN board_items ON key = w.item"
        rows = self._store.all(f"{sql} WHERE project = ?", project and project.key)
        return [checkout for row in rows if (checkout := checkout_at(os.fsdecode(row[0])))]

    def look(self, place: Location, project: Project, repository: Repository) -> None:
        """Record new work in a clone, and then the merges that it shows. Runs git."""
        for watch in self._select("home = ? ORDER BY rowid", os.fsencode(place.home)):
            try:
                self._track(watch, place, repository)
            except GitError as error:
                log.warning("cannot follow %s: %s", self._ledger.id_of(watch.item), error)
        for item in self._ledger.unmerged(project):
            work = item.work
            if not (work and one_repository(work.repository, place.marks)):
                continue
            memo, facts = (place.home, item.key, "merge"), hash((work, repository.default_tips))
            try:
                if self._judged.get(memo) != facts and repository.has_landed(work):
                    with self._store.transaction():
                        if self._ledger.item(item.key) == item:
                            self._ledger.record(HCOM, "merged", item.key, work=work)
                else:
                    self._judged[memo] = facts
            except GitError as error:
                log.warning("cannot check %s: %s", self._ledger.id_of(item.key), error)

    def _track(self, watch: Watch, place: Location, repository: Repository) -> None:
        item = self._ledger.item(watch.item)
        # The watch is kept: a claim that has lost can win after all, when more events arrive.
        if not item or item.turn != watch.turn:
            return
        branch, made, head = self._whereabouts(watch, repository)
        memo = place.home, item.key, "work"
        tips = repository.tips(branch) if branch else ()
        facts = hash((watch, item.state, branch, made, head, tips, repository.default_tips))
        if self._judged.get(memo) == facts:
            return
        work = item.work
        if branch is not None and repository.default_tips:
            tip = repository.tip(branch) if branch else made or head
            work = self._work(item, place, repository, branch, tip, made)
        with self._store.transaction():
            if self._ledger.item(item.key) != item or self.of(item) != watch:
                return  # It changed while git ran, and that change asks for another look.
            if work != item.work:
                by = self._agents.get(watch.agent).actor
                self._ledger.record(by, "work", item.key, turn=item.turn, work=work)
            if not item.holder and not watch.settled and not (work and _will_last(item, work)):
                self._store.run("DELETE FROM board_watches WHERE item = ?", item.key)
                return
            seen = watch._replace(
                branch=None if branch is None else os.fsencode(branch),
                has_commits=watch.has_commits or bool(made),
                settled=watch.settled or not item.holder,
            )
            if seen != watch:
                self._save(seen)
        self._judged[memo] = facts

    def _whereabouts(self, watch: Watch, repository: Repository) -> tuple[str | None, str, str]:
        """The item's branch, the last commit made there during the watch, and a detached HEAD."""
        branch = None if watch.branch is None else os.fsdecode(watch.branch)
        checkout = checkout_at(os.fsdecode(watch.top))
        if not checkout:
            return branch, "", ""
        current, head = repository.head(checkout)
        commits = reflog.made_since(checkout.reflog(), os.fsdecode(watch.bookmark), current)
        commits = [each for each in commits if each.branch != repository.default]
        if not watch.settled:
            if new := [each for each in commits if each.is_new]:
                branch = new[-1].branch
            elif not watch.has_commits and current not in ("", repository.default):
                branch = current
            elif branch is None and head and repository.is_ahead(head):
                branch = ""
        made = [each.commit for each in commits if each.branch == branch]
        return branch, made[-1] if made else "", "" if watch.settled else head

    def _work(
        self, item: Item, place: Location, repository: Repository, branch: str, tip: str, made: str
    ) -> Work | None:
        """What to record, given the branch's `tip` and the last commit `made` there."""
        empty = repository.describe(place.marks, branch, "")
        nothing = empty if branch else None
        known = item.work if item.work and item.work.branch == empty.branch else None
        if known and known.tip == tip == made:
            return known
        if not repository.is_ahead(tip):
            # The branch is merged, reset or gone: what was made on it is what counts.
            if made and not (known and known.tip == made):
                return repository.describe(place.marks, branch, made)
            return known or nothing
        if not made and item.holder and self._is_anothers(item, tip):
            return nothing
        if known and known.tip == tip:
            return known
        work = repository.describe(place.marks, branch, tip)
        if made or (known and known.tip):
            return work
        own = repository.began_on(branch, tip) and not repository.has_landed(work)
        return work if own else nothing

    def _is_anothers(self, item: Item, tip: str) -> bool:
        already_ours = item.work and item.work.tip == tip
        return any(
            other.work and other.work.tip == tip and not (other.holder and already_ours)
            for other in self._ledger.unmerged()
            if other.key != item.key
        )

    def on_change(self, operation: Revision, before: Item | None, after: Item) -> None:
        if watch := self.of(after):
            if after.state in ("merged", "dropped"):
                self._store.run("DELETE FROM board_watches WHERE item = ?", after.key)
            elif before and before.holder == watch.agent and after.state == "done":
                self._restart(self._select("agent = ? AND top = ?", watch.agent, watch.top), watch)

    def _restart(self, watches: Iterable[Watch], finished: Watch) -> None:
        """The commits so far were for the item that is finished, not for others held with it."""
        checkout = checkout_at(os.fsdecode(finished.top))
        for watch in watches:
            if checkout and watch != finished and not watch.settled:
                bookmark = os.fsencode(checkout.reflog()[-1])
                self._save(watch._replace(bookmark=bookmark, has_commits=False))

    def _select(self, where: str, *values: object) -> list[Watch]:
        rows = self._store.all(f"SELECT * FROM board_watches WHERE {where}", *values)
        return [Watch(*row) for row in rows]

    def _save(self, watch: Watch) -> None:
        columns, marks = ", ".join(Watch._fields), ", ".join(f"?{n + 1}" for n in range(len(watch)))
        self._store.run(
            f"INSERT INTO board_watches VALUES ({marks})"
            f" ON CONFLICT (item) DO UPDATE SET ({columns}) = ({marks})",
            *watch,
        )


def _will_last(item: Item, work: Work) -> bool:
    """A finished item's commits may still be to come. A released item's are not."""
    return item.state == "done" or bool(work.tip)
