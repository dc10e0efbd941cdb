"""Deciding which commits are an item's work, and noticing when they are merged.

A claim starts a watch on the claimant's checkout. The item's branch is the last one, other than
the default, that got a commit there since; until one does, it is the branch that is checked out.
It is settled when the item is finished or released, or when its holder moves on to another item.

Commits count at once only if they can be nothing but the item's: made during the claim, on one
branch that had none before and is no other item's, with no other item held in that checkout, and,
where hooks report the holder's edits, to a file that it edited. In any doubt only the branch is
recorded, until a tick says that the work is done. Work is recorded in the log, so any device with
the repository can see it land. A clone whose default branch loses it again takes the merge back.

Git cannot say that work is complete, nor who typed a commit. So an item that an agent holds is
merged without a tick in two cases only. The agent ended before the merge, and hooks showed the work
to be its. Or the branch is named after the item, and was deleted after its merge with no more work
in sight.
"""

import logging
import os
from collections.abc import Callable, Container
from functools import partial
from typing import NamedTuple

from hcom import plugins
from hcom.agents.registry import Agents
from hcom.agents.table import HCOM, Agent
from hcom.board.branch_choice import (
    begun_elsewhere,
    choose,
    has_uncommitted_work,
    is_clean,
    is_named_after,
)
from hcom.board.folders import Location
from hcom.board.ledger import Ledger, Project
from hcom.board.merge import Item, Revision
from hcom.board.records import Work
from hcom.board.repository import Repository
from hcom.board.repository_marks import one_repository
from hcom.eventlog.records import HERE
from hcom.git import reflog
from hcom.git.checkout import Checkout, checkout_at
from hcom.git.runner import GitError
from hcom.store import Store
from hcom.store.signals import Signal

# How many of the last merges are looked at when a default branch moves.
MAX_UNDONE = 2000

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
    # None until the checkout is seen off the default branch, and while several could have the
    # work. Empty on a detached HEAD.
    branch: bytes | None = None
    has_commits: bool = False
    settled: bool = False
    # Someone has said that this branch is the item's, which leaves no doubt.
    named: bool = False

    @property
    def is_undecided(self) -> bool:
        return self.has_commits and self.branch is None


class _Sight(NamedTuple):
    """What a watched checkout shows of an item's work."""

    branch: str | None
    # The last commit made on that branch during the watch, and the first there that is no copy.
    made: str = ""
    first_new: str = ""
    # A detached HEAD.
    head: str = ""
    # The commits could be for something else: the branch had some before, or another got some too.
    mixed: bool = False
    # The commits made on the default branch during the watch.
    direct: tuple[str, ...] = ()
    # Another branch is as likely to have the work, and a tick does not say which.
    has_rival: bool = False


class WorkTracker:
    def __init__(self, store: Store, agents: Agents, ledger: Ledger) -> None:
        self._store, self._agents, self._ledger = store, agents, ledger
        # What each item was last judged on, by clone. The same facts need no second look.
        self._judged: dict[tuple[str, str, str], int] = {}
        # The undoings of merges that this process has heard of.
        self._undoings: set[str] = set()
        # An item's commits have landed, and its holder has not said that they are all of it.
        self.awaits_tick: Signal[[Item, Work]] = Signal()
        # Whether its holder was told so. One that then ended without a tick had more to do.
        self.was_asked: Callable[[Item, Work], bool] = lambda item, work: False

    def start(
        self, item: Item, agent: Agent, place: Location, bookmark: str, branch: str | None = None
    ) -> None:
        """Watch `place` from its `bookmark` on, on `branch` if given. Needs a transaction."""
        if not place.checkout or place.off or place.project != self._ledger.project(item.project):
            return
        top, named = os.fsencode(place.top), branch is not None
        if agent.is_bot and not named:  # A workflow has others do the work, away from its folder.
            return
        self._store.run(
            "UPDATE board_watches SET settled = 1 WHERE agent = ? AND top = ? AND has_commits",
            *(agent.id, top),
        )
        # What is committed here from now on is not for an item that was finished with no commits.
        for watch in self._select("top = ? AND settled AND NOT has_commits AND NOT named", top):
            other = self._ledger.item(watch.item)
            if other and not (other.work and other.work.tip):
                self._store.run("DELETE FROM board_watches WHERE item = ?", watch.item)
        self._save(
            Watch(
                item.key,
                item.turn,
                agent.id,
                os.fsencode(place.home),
                top,
                os.fsencode(bookmark),
                None if branch is None else os.fsencode(branch),
                settled=named,
                named=named,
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
        if not (place.checkout and place.followed):
            return
        where = "agent = ? AND top != ? AND NOT has_commits AND NOT settled"
        for watch in self._select(where, agent.id, os.fsencode(place.top)):
            bookmark = place.checkout.bookmark()
            with self._store.transaction(durable=False):
                if (item := self._ledger.item(watch.item)) and item.holder == agent.id:
                    self.start(item, agent, place, bookmark)

    def checkouts(self, project: Project | None) -> list[Checkout]:
        """Those that are watched for a project's items, and still exist."""
        sql = "SELECT DISTINCT top FROM board_watches w CROSS JOIN board_items ON key = w.item"
        rows = self._store.all(f"{sql} WHERE project = ?", project and project.key)
        return [checkout for row in rows if (checkout := checkout_at(os.fsdecode(row[0])))]

    def look(
        self, place: Location, project: Project, repository: Repository, unseen: Container[str]
    ) -> None:
        """Record new work in a clone, but for its `unseen` worktrees, and then its merges."""
        for watch in self._select("home = ? ORDER BY rowid", os.fsencode(place.home)):
            if os.fsdecode(watch.top) in unseen:
                continue
            try:
                self._track(watch, place, repository)
            except GitError as error:
                log.warning("cannot follow %s: %s", self._ledger.id_of(watch.item), error)
        before = self._last_seen(place, repository)
        try:
            if before:
                self._undo_merges(place, project, repository, before)
        except GitError as error:
            log.warning("cannot check for undone merges: %s", error)
        for item in self._ledger.unmerged(project):
            work = item.work
            if not (work and one_repository(work.repository, place.marks)):
                continue
            memo = place.home, item.key, f"merge {item.undone}"
            facts = hash((work, repository.default_tips))
            try:
                if self._judged.get(memo) != facts and repository.has_landed(work):
                    is_old = memo not in self._judged and self._is_behind(item, work, before)
                    if is_old or self._is_unfinished(item, work, repository):
                        continue
                    self._conclude(item, work, self._is_wound_up(item, work, repository))
                else:
                    self._judged[memo] = facts
            except GitError as error:
                log.warning("cannot check %s: %s", self._ledger.id_of(item.key), error)

    def _conclude(self, item: Item, work: Work, is_wound_up: bool) -> None:
        """Its work has landed."""
        with self._store.transaction():
            if self._ledger.item(item.key) != item:
                return
            if not is_wound_up and (self._needs_tick(item) or self.was_asked(item, work)):
                self.awaits_tick.send(item, work)
            else:
                self._ledger.record(HCOM, "merged", item.key, work=work)

    def _needs_tick(self, item: Item) -> bool:
        holder = self._agents.get(item.holder) if item.holder else None
        if not holder or holder.is_human:
            return False
        watch = self.of(item)
        is_its_work = holder.tool in plugins.TOOLS or (watch and watch.named)
        # Only its own device knows for sure that an agent has ended.
        return bool(holder.device != HERE or holder.live or not is_its_work)

    def _is_wound_up(self, item: Item, work: Work, repository: Repository) -> bool:
        """Whether its holder's clone shows, as well as a tick would, that this work was all."""
        watch = self.of(item)
        if not (item.holder and watch and watch.turn == item.turn):
            return False
        if not repository.is_of_clone(os.fsdecode(watch.home)) or repository.has_local(work.branch):
            return False
        if not (watch.named or is_named_after(work.branch, item, self._ledger.id_of(item.key))):
            return False
        checkout = checkout_at(os.fsdecode(watch.top))
        return not checkout or (
            repository.head(checkout)[0] == repository.default and is_clean(checkout.top)
        )

    def _is_unfinished(self, item: Item, work: Work, repository: Repository) -> bool:
        """Whether what has landed is plainly only a part: it was given up, or is going on."""
        watch = self.of(item)
        watch = watch if watch and watch.turn == item.turn else None
        if item.state != "done" and item.released and not (watch and watch.named):
            return True
        if not (watch and (checkout := checkout_at(os.fsdecode(watch.top)))):
            return False
        if (current := repository.head(checkout)[0]) == repository.default:
            is_sure = watch.named or is_named_after(work.branch, item, self._ledger.id_of(item.key))
            return not is_sure and has_uncommitted_work(checkout.top, item)
        if not item.holder or current != work.branch:
            return False
        return reflog.has_just_switched(repository.reflog(checkout)) or not is_clean(checkout.top)

    def _is_behind(self, item: Item, work: Work, before: Repository | None) -> bool:
        """Whether a clone may still have the merge that was undone, and not a new one.

        It must be seen without the work first. Across a restart, the last look stands for that.
        """
        return bool(item.undone) and (
            item.undone in self._undoings
            or not (before and before.default_tips)
            or before.has_landed(work)
        )

    def _last_seen(self, place: Location, repository: Repository) -> Repository | None:
        """The clone as it was at the last look, if its default branch has moved since.

        Before the first look, it had no default branch.
        """
        home, tips = os.fsencode(place.home), " ".join(repository.default_tips)
        row = self._store.one("SELECT tips FROM board_defaults WHERE home = ?", home)
        if not tips or (row and row[0] == tips):
            return None
        with self._store.transaction(durable=False):
            self._store.run("REPLACE INTO board_defaults VALUES (?, ?)", home, tips)
        return repository.at(tuple(row[0].split() if row else ()))

    def _undo_merges(
        self, place: Location, project: Project, repository: Repository, before: Repository
    ) -> None:
        """Only a clone that had the work or has its revert can tell. Any other may be behind."""
        merged = self._ledger.last_merged(project, MAX_UNDONE)
        works = [each.work for each in merged if each.work]
        at_risk = set(repository.at_risk(before.default_tips, works))
        for item in merged:
            work = item.work
            if not work or work not in at_risk or repository.has_landed(work):
                continue
            is_new_revert = repository.has_arrived(work) and not before.is_reverted(work)
            if not (is_new_revert or before.has_landed(work)):
                continue
            with self._store.transaction():
                item = self._ledger.record(HCOM, "unmerged", item.key, work=work)
                agent = self._agents.get(item.claimant) if item.claimant else None
                if agent and agent.device == HERE and work.branch:
                    self.start(item, agent, place, reflog.NEXT_LOOK, work.branch)

    def _track(self, watch: Watch, place: Location, repository: Repository) -> None:
        item = self._ledger.item(watch.item)
        # The watch is kept: a claim that has lost can win after all, when more events arrive.
        if not item or item.turn != watch.turn:
            return
        if self._ledger.project(item.project) != place.project:  # The repository has moved.
            return
        checkout = checkout_at(os.fsdecode(watch.top))
        sight = self._sight(item, watch, checkout, place, repository)
        branch, memo = sight.branch, (place.home, item.key, "work")
        doubted = self._is_doubted(item, watch, sight, place) or (
            item.state != "done" and not watch.named and self._is_unedited(watch, sight, repository)
        )
        tips = repository.tips(branch) if branch else ()
        facts = hash((watch, item.state, sight, doubted, tips, repository.default_tips))
        if self._judged.get(memo) == facts:
            return
        work, bookmark = item.work, watch.bookmark
        if branch is not None and repository.default_tips:
            work = self._work(item, watch, sight, place, repository, doubted=doubted)
        if not (work and work.tip):
            if sight.direct and not watch.settled:
                bare = work or Work(place.marks, "")
                work = repository.describe_direct(bare, sight.direct[0], sight.direct[-1])
            elif item.work and item.work.direct:
                work = item.work
        if checkout and os.fsdecode(bookmark) == reflog.NEXT_LOOK:
            bookmark = os.fsencode(reflog.bookmark(repository.reflog(checkout)))
        with self._store.transaction():
            if self._ledger.item(item.key) != item or self.of(item) != watch:
                return  # It changed while git ran, and that change asks for another look.
            if work != item.work:
                by = self._agents.get(watch.agent).actor
                self._ledger.record(by, "work", item.key, turn=item.turn, work=work)
            if not item.holder and not watch.named and not (work and _will_last(item, work)):
                self._store.run("DELETE FROM board_watches WHERE item = ?", item.key)
                return
            seen = watch._replace(
                branch=None if branch is None or sight.has_rival else os.fsencode(branch),
                bookmark=bookmark,
                has_commits=watch.has_commits or bool(sight.first_new),
                settled=watch.settled or not item.holder,
            )
            if seen != watch:
                self._save(seen)
        self._judged[memo] = facts

    def _sight(
        self,
        item: Item,
        watch: Watch,
        checkout: Checkout | None,
        place: Location,
        repository: Repository,
    ) -> _Sight:
        branch = None if watch.branch is None else os.fsdecode(watch.branch)
        if not checkout:
            return _Sight(branch)
        (current, head), entries = repository.head(checkout), repository.reflog(checkout)
        start = reflog.position(entries, os.fsdecode(watch.bookmark))
        commits = reflog.made_since(entries, start, current)
        direct = [each for each in commits if each.branch == repository.default]
        commits = [each for each in commits if each.branch != repository.default]
        # The last new commit on each branch, the latest first.
        worked: dict[str, str] = {}
        for each in reversed(commits):
            if each.is_new:
                worked.setdefault(each.branch, each.commit)
        has_rival = False
        if not watch.settled:
            is_taken = partial(self._is_taken, item, watch, worked, place)
            item_id = self._ledger.id_of(item.key)
            elsewhere = partial(begun_elsewhere, item, item_id, checkout.top, repository, is_taken)
            is_unplaced = item.state == "done" and not (direct or watch.has_commits)
            if worked:
                worked = elsewhere() | worked
                branch, has_rival = choose(worked, current, repository)
            elif is_unplaced and (found := elsewhere(any_worktree=True)) and current not in found:
                branch, has_rival = choose(found, current, repository)
                has_rival = has_rival or not is_named_after(branch, item, item_id)
            elif not watch.has_commits and current not in ("", repository.default):
                branch = current
            elif branch is None and head and repository.is_ahead(head):
                branch = ""
        made = [each for each in commits if each.branch == branch]
        ever = [each for each in reflog.made_since(entries, 0, current) if each.branch == branch]
        return _Sight(
            branch,
            made[-1].commit if made else "",
            next((each.commit for each in made if each.is_new), ""),
            "" if watch.settled else head,
            len(worked) > 1 or (branch != "" and len(ever) > len(made)),
            tuple(each.commit for each in direct if any(one.is_new for one in direct)),
            has_rival,
        )

    def _is_taken(
        self, item: Item, watch: Watch, seen: Container[str], place: Location, branch: str
    ) -> bool:
        """Whether a branch is accounted for: by its own checkout, another item or another agent."""
        on_it = (each for each in self._agents.local() if each.branch == branch)
        rooms = (each.room for each in on_it if each.id != watch.agent)
        is_in_use = place.project in map(self._ledger.project, rooms)
        return branch in seen or is_in_use or self._is_anothers(item, branch, place)

    def _is_doubted(self, item: Item, watch: Watch, sight: _Sight, place: Location) -> bool:
        """Whether the commits on its branch must wait for a tick to count as the item's."""
        if watch.named or item.state == "done":
            return False
        if sight.mixed or not sight.first_new or self._is_anothers(item, sight.branch, place):
            return True
        rivals = self._select("top = ? AND item != ? AND NOT settled", watch.top, item.key)
        others = (self._ledger.item(rival.item) for rival in rivals if not watch.settled)
        return any(other and other.holder for other in others)

    def _is_unedited(self, watch: Watch, sight: _Sight, repository: Repository) -> bool:
        """Whether the commits have none of an agent's edits, and so could be the human's."""
        if self._agents.get(watch.agent).tool not in plugins.TOOLS:
            return False
        sql = "SELECT path FROM edits WHERE ? IN (agent, parent)"
        with self._store.scan(sql, watch.agent) as rows:
            edited = {path for (path,) in rows}
        return not edited or edited.isdisjoint(repository.paths(sight.first_new, sight.made))

    def _is_anothers(self, item: Item, branch: str | None, place: Location) -> bool:
        return any(
            other.work and other.work.tip and one_repository(other.work.repository, place.marks)
            for other in (self._ledger.on_branch(branch) if branch else ())
            if other.key != item.key
        )

    def _work(
        self,
        item: Item,
        watch: Watch,
        sight: _Sight,
        place: Location,
        repository: Repository,
        *,
        doubted: bool,
    ) -> Work | None:
        """What to record. Once a branch has the item's own work, it is followed without doubt."""
        branch, made = sight.branch or "", sight.made
        describe = partial(repository.describe, place.marks, branch)
        empty = describe("")
        nothing = empty if branch else None
        known = item.work if item.work and item.work.branch == empty.branch else None
        known = known if known and known.tip else None
        if sight.has_rival or (doubted and not known):
            return nothing
        if known and made and watch.settled and not _continues(watch, known, made, repository):
            return known  # The name has been given to another branch.
        if known and repository.is_shut_out(known):
            return known  # Merging the branch again would bring only its later commits.
        if sight.first_new and not repository.changes_anything(sight.first_new, made):
            return nothing
        if not (known or sight.first_new):  # A rebase of earlier commits is no new work.
            made = ""
        tip = repository.tip(branch) if branch else made or sight.head
        if known and known.tip == tip and made in ("", tip):
            return known
        if own := made or (known.tip if known else ""):
            # Of a branch that is merged, gone or reset to other work, what was made on it counts.
            last = tip if repository.is_ahead(tip) and repository.carries(tip, own) else own
            if known and known.tip == last:
                return known
            return describe(last) if last == tip or made else known
        # It has no commit since the claim. Earlier ones count if a tick can mean nothing else.
        if not (repository.is_ahead(tip) and repository.began_on(branch, tip)):
            return nothing
        if not watch.named and (
            watch.settled
            or sight.direct
            or self._is_anothers(item, branch, place)
            or any(each.work and each.work.tip == tip for each in self._ledger.unmerged())
            or not is_clean(os.fsdecode(watch.top))
        ):
            return nothing
        work = describe(tip)
        return nothing if repository.has_landed(work) else work

    def on_change(self, operation: Revision, before: Item | None, after: Item) -> None:
        if before and before.undone != after.undone:
            self._undoings.add(after.undone)
        if watch := self.of(after):
            if after.state in ("merged", "dropped"):
                self._store.run("DELETE FROM board_watches WHERE item = ?", after.key)
            if before and before.holder and after.state == "open":
                self._save(watch._replace(named=False))
            if before and before.holder and after.state in ("done", "dropped"):
                self._restart_others(watch)

    def _restart_others(self, finished: Watch) -> None:
        """The commits so far were for the item that is finished, not for others held with it."""
        for watch in self._select("top = ? AND NOT settled", finished.top):
            item = self._ledger.item(watch.item)
            if item and item.holder and not (item.work and item.work.tip):
                self._save(watch._replace(bookmark=reflog.NEXT_LOOK.encode(), has_commits=False))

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


def _continues(watch: Watch, known: Work, commit: str, repository: Repository) -> bool:
    checkout = checkout_at(os.fsdecode(watch.top))
    entries = repository.reflog(checkout) if checkout else []
    rewritten = reflog.was_rewritten(entries, known.tip)
    return rewritten or repository.carries(commit, known.tip, known.base)


def _will_last(item: Item, work: Work) -> bool:
    """A finished item's commits may still be to come. A released item's are not."""
    return bool(work.tip or (item.state == "done" and work.branch))
