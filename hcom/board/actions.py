"""Reading and changing the board on someone's behalf.

Each change is checked and made in one transaction, so of simultaneous claims exactly one wins.
A request that is tried again changes things once.
"""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from hcom import text
from hcom.agents.table import Agent
from hcom.board.checks import (
    check_prerequisite_count,
    checked_branch,
    checked_heading,
    checked_line,
    checked_list,
    checked_text,
)
from hcom.board.groundwork import commits_before
from hcom.board.ledger import ID_PREFIX, Project
from hcom.board.merge import QUESTIONS, TODO, Item
from hcom.board.parts import TOPICS, Board
from hcom.board.records import MAX_TITLE, Action, Assignee
from hcom.board.repository import Repository
from hcom.board.rules import BoardRules, TooEarly
from hcom.board.shapes import Detail, Overview
from hcom.board.views import EVERYTHING
from hcom.errors import FOLDER_IS_GONE, HcomError, NotFound
from hcom.git.reflog import NEXT_LOOK
from hcom.git.runner import TIMEOUT_S, GitError
from hcom.ipc.caller import Caller

# How long a claim waits to hear from the online members before it is reported as provisional.
CONFIRM_S = 2.0
# How long a command waits for a look at git before it answers from what is known.
SETTLE_S = 2.0
# Items shown of each list, and of one that is asked for by name.
OVERVIEW_ITEMS, LIST_ITEMS = 15, 100
# Of a cycle that is refused, this many items are named.
MAX_CYCLE_SHOWN = 8
_QUESTIONS_WAIT_FOR_NOTHING = "a question waits for no item. An item can wait for a question."


@dataclass(frozen=True)
class Edits:
    """What `set` changes. None leaves a thing as it is."""

    title: str | None = None
    summary: str | None = None
    list_name: str | None = None
    heading: str | None = None
    state: str | None = None
    branch: str | None = None
    # "top" or "bottom".
    move: str | None = None
    note: str = ""
    # The ids of prerequisites to add, and to remove.
    after: tuple[str, ...] = ()
    not_after: tuple[str, ...] = ()

    @classmethod
    def of_order(cls, had: Sequence[str], wanted: Sequence[str]) -> "Edits":
        """Only the difference, so that a prerequisite which another added meanwhile stays."""
        return cls(
            after=tuple(each for each in wanted if each not in had),
            not_after=tuple(each for each in had if each not in wanted),
        )


class BoardActions:
    """The board as one request sees it: who asks, and from where."""

    def __init__(
        self, board: Board, caller: Caller, agent: Agent, directory: str, *, waits: bool = True
    ) -> None:
        """Unless it `waits`, it answers without giving git a moment, as a hook must."""
        self._board, self._caller, self.agent, self._waits = board, caller, agent, waits
        self._store, self._ledger = board.store, board.ledger
        self.place = board.folders.locate(directory)
        theirs = board.folders.locate(agent.directory)
        if theirs.project and not self.place.project:
            self.place = theirs
        # An agent's project is the one that it joined in, whichever folder it has changed to.
        self._own = theirs.project or self.place.project
        self._rules = BoardRules(board, agent, self._own)
        self._bookmark = NEXT_LOOK

    def project(self, name: str | None = None) -> Project:
        """The project that is named, or else this folder's."""
        known = [each.name for each in self._ledger.projects()]
        choices = f" The projects are {text.one_line(', '.join(known))}." if known else ""
        if name is not None:
            if project := self._ledger.project_named(name):
                return project
            raise NotFound(f"there is no project {name!r}.{choices or ' Run `hcom connect`.'}")
        if not self.place.top:
            raise HcomError(FOLDER_IS_GONE)
        if not self.place.project:
            other = ", or pass --project NAME" if known else ""
            raise HcomError(
                f"this folder is not connected to a project. Run `hcom connect`{other}.{choices}"
            )
        return self.place.project

    def working_project(self, name: str | None) -> Project:
        """As `project`, but an agent's own wherever it is."""
        return (name is None and not self.agent.is_human and self._own) or self.project(name)

    def catch_up(self, project: Project | None, seconds: float = SETTLE_S) -> None:
        """Give git a moment to report what has happened in the project's checkouts."""
        if project:
            here = [self.place] if self.place.project == project else []
            follower = self._board.follower
            homes = follower.refresh(project, *here)
            if self._waits:
                follower.settle(self._caller.waiter, homes, seconds)

    def is_item(self, what: str) -> bool:
        """Whether `what` names an item and not a list. A list's name may look like an id."""
        if self._board.views.has_list(what):
            return False
        return what.upper().startswith(ID_PREFIX) or bool(self._ledger.matching(what))

    def overview(
        self, project: Project, only: str | None, *, whole: bool = False, finished: bool = False
    ) -> Overview:
        """The lists, or `only` one. Unless `whole`, long ones are cut short."""
        self.catch_up(project)
        views = self._board.views
        limit = EVERYTHING if whole else OVERVIEW_ITEMS if only is None else LIST_ITEMS
        with self._store.lock:
            pages = views.lists(
                project, only, limit=limit, later=whole or only is not None, finished=finished
            )
            workers = views.workers(project) if only is None else []
            return Overview(project.name, views.tally(project), pages, workers)

    def show(self, item_id: str) -> Detail:
        item = self._ledger.find(item_id)
        self.catch_up(self._ledger.project(item.project))
        return self._board.views.detail(item.key)

    def work_before(self, item_id: str, base: str) -> list[str]:
        item, place = self._ledger.find(item_id), self.place
        if not item.after:
            return []
        if not place.checkout:
            raise HcomError("this folder is in no git repository.")
        # Work that git has yet to report would be left out.
        self.catch_up(self._ledger.project(item.project), TIMEOUT_S)
        try:
            return commits_before(self._ledger, item, Repository(place.checkout), place.marks, base)
        except GitError as error:
            raise HcomError(f"cannot find the work that it comes after: {error}.") from None

    def add(
        self,
        title: str,
        project: str | None = None,
        list_name: str = TODO,
        heading: str = "",
        summary: str = "",
        about: str | None = None,
        after: Sequence[str] = (),
    ) -> Detail:
        with self._store.transaction():
            subject = None if about is None else self._ledger.find(about)
            key = subject.project if subject else self.project(project).key
            self._rules.require_own(key)
            if after and checked_list(list_name) == QUESTIONS:
                raise HcomError(_QUESTIONS_WAIT_FOR_NOTHING)
            item = self._ledger.recorded(self._caller.origin.request_id) or self._record(
                "add",
                self._ledger.free_key(),
                project=key,
                title=checked_line(title, "the title", MAX_TITLE),
                summary=checked_text(summary, "the summary", required=False) or None,
                list_name=checked_list(list_name),
                heading=checked_heading(heading) or None,
                about=subject.key if subject else None,
                after=self._prerequisites(after, key, shared=not self._ledger.is_withheld(key)),
            )
            return self._board.views.detail(item.key)

    def ask(self, question: str, project: str | None, about: str | None, summary: str) -> Detail:
        return self.add(question, project, QUESTIONS, summary=summary, about=about)

    def claim(self, item_id: str, *, force: bool = False) -> Detail:
        def change(item: Item) -> None:
            if item.holder == self.agent.id:
                return
            if item.is_question:
                raise HcomError(f"{self._id(item)} is a question for the human, not work to claim.")
            self._rules.require_unfinished(item)
            if not (force and self.agent.is_human):
                self._rules.require_free(item, "Pick another, or ask them to release it.")
                self._rules.require_ready(item)
            self._take(item)

        self._prepare_watch()
        with self._store.lock:
            try:
                key = self._change(item_id, change)
            except TooEarly as error:
                self._board.summons.remember(self.agent, self._ledger.find(item_id))
                raise HcomError(str(error)) from None

        def decided() -> bool:
            item = self._ledger.item(key)
            return not (item and self._board.claims.is_provisional(item))

        if not decided() and self._board.claims.hasten():
            deadline = time.monotonic() + CONFIRM_S
            self._store.wait(self._caller.waiter, TOPICS, decided, deadline)
        detail, item = self.show(key), self._ledger.find(key)
        if item.claimant != self.agent.id:
            winner = (
                f"{detail.claimed_by} claimed it first" if item.holder else f"it is {item.state}"
            )
            raise HcomError(f"{detail.id} is not yours: {winner}. Pick another.")
        return detail

    def next(self, project_name: str | None, only: str | None, seconds: float) -> Detail | None:
        """Claim the first item that is ready, waiting up to `seconds` for one."""
        if done := self._ledger.recorded(self._caller.origin.request_id):
            return self.show(done.key)
        project = self.working_project(project_name)
        self._rules.require_own(project.key)
        if only is not None:
            (page,) = self._board.views.lists(project, only, limit=0)  # Refuses an unknown list.
            only = page.name
        dealt = self._board.dealer.deal(
            self._caller, self.agent, project, only, seconds, self._prepare_watch, self._take
        )
        if not dealt:
            return None
        remark = (
            f"No word came from {', '.join(dealt.unheard)}. If an agent there took this first, "
            "you will be told."
        )
        detail = self._board.views.detail(dealt.key)
        return msgspec.structs.replace(detail, remark=remark) if dealt.unheard else detail

    def assign(self, item_id: str, to: Agent, note: str = "") -> Detail:
        def change(item: Item) -> None:
            if item.is_question:
                raise HcomError(f"{self._id(item)} is a question for the human, not work to give.")
            self._rules.require_unfinished(item)
            self._rules.require_reach(item, to)
            if item.holder != to.id:
                self._rules.require_say(item)
                if item.holder:
                    by = self._board.agents.signature(self.agent, self._caller.settings)
                    self._ledger.record(by, "release", item.key, turn=item.turn)
            assignee = Assignee(to.uid, to.full_name)
            self._record("set", item.key, assignee=assignee, text=self._note(note))

        return self._board.views.detail(self._change(item_id, change))

    def release(self, item_id: str, note: str = "") -> Detail:
        """It ends an assignment too."""

        def change(item: Item) -> None:
            if not (item.holder or (item.assignee and item.state == "open")):
                raise HcomError(f"{self._id(item)} is {item.state}, and nobody has claimed it.")
            self._rules.require_say(item)
            self._record(
                "release" if item.holder else "set",
                item.key,
                turn=item.turn,
                unassign=bool(item.assignee),
                text=self._note(note),
            )

        return self.show(self._change(item_id, change))

    def tick(self, item_id: str, note: str = "") -> Detail:
        return self.set(item_id, Edits(state="done", note=note))

    def note(self, item_id: str, words: str) -> Detail:
        words = checked_text(words, "the note")
        key = self._change(item_id, lambda item: self._record("note", item.key, text=words))
        return self._board.views.detail(key)

    def answer(self, item_id: str, words: str) -> Detail:
        def change(item: Item) -> None:
            if not item.is_question:
                raise HcomError(f"{self._id(item)} is not a question. Use `hcom board note`.")
            if not self.agent.is_human:
                raise HcomError("only the human answers a question. Add a note to it instead.")
            answer = checked_text(words, "the answer")
            self._record("answer", item.key, text=answer, title=item.title, summary=item.summary)

        return self._board.views.detail(self._change(item_id, change))

    def set(self, item_id: str, edits: Edits) -> Detail:
        def change(item: Item) -> None:
            fields = self._fields(item, edits)
            if item.is_question:
                self._rules.check_question(item, fields)
            if fields.get("state") == "done":
                self._rules.require_in_order(item)
            if fields.get("state") == "done" and item.holder == self.agent.id:
                fields |= {"turn": item.turn, "work": item.work}
            if note := self._note(edits.note):
                fields["text"] = note
            if fields:
                item = self._record(
                    "set" if fields.keys() - {"text"} else "note", item.key, **fields
                )
            if edits.branch is not None:
                self._follow(item, edits.branch)
            elif fields.get("state") == "done" and (did_it_here or self._did_it_unclaimed(item)):
                self._watch(item)

        if edits == Edits():
            raise HcomError(
                "nothing to change. Give a title, summary, list, heading, state or --after."
            )
        if edits.state == "done" or edits.branch is not None:
            self._prepare_watch()
        did_it_here = edits.state == "done" and self._did_it_unwatched(self._ledger.find(item_id))
        detail = self.show(key := self._change(item_id, change))
        return msgspec.structs.replace(detail, remark=self._remark(key, edits))

    def _remark(self, key: str, edits: Edits) -> str:
        """Why the item's work may never be seen to merge."""
        item, branch = self._ledger.find(key), edits.branch
        if edits.state == "done" and (watch := self._board.tracker.of(item)) and watch.is_undecided:
            return (
                "Several branches have unmerged commits from this claim. Name the one with its "
                f"work, so that its merge is noticed: hcom board set {self._id(item)} --branch NAME"
            )
        if branch is not None and self.place.checkout:
            name = checked_branch(branch)
            with contextlib.suppress(GitError):
                repository = Repository(self.place.checkout)
                if name == repository.default:
                    return f"{name} is the default branch, where work is never marked merged."
                if not repository.tips(name):
                    return f"There is no branch {name} here. It is followed once there is."
        return ""

    def _fields(self, item: Item, edits: Edits) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if edits.title is not None:
            fields["title"] = checked_line(edits.title, "the title", MAX_TITLE)
        if edits.summary is not None:
            fields["summary"] = checked_text(edits.summary, "the summary", required=False)
        if edits.heading is not None:
            fields["heading"] = checked_heading(edits.heading)
        if edits.list_name is not None:
            fields["list_name"] = checked_list(edits.list_name)
            if (fields["list_name"] == QUESTIONS) != item.is_question:
                raise HcomError(f"the list {QUESTIONS!r} holds what `hcom board ask` adds.")
        if edits.move not in (None, "top", "bottom"):
            raise HcomError("an item moves to the top or the bottom.")
        if edits.move:
            fields["rank"] = self._ledger.rank_beyond(item, first=edits.move == "top")
        if edits.state not in (None, "open", "done", "dropped"):
            raise HcomError("a state is open, done or dropped. The others come by themselves.")
        if edits.state == "open" and item.holder:
            raise HcomError(f"{self._id(item)} is claimed. Use `hcom board release`.")
        # The tick of a merged item counts if the merge is undone.
        is_ticked = item.state == "merged" and item.before_merge == edits.state == "done"
        if edits.state and edits.state != item.state and not is_ticked:
            self._rules.require_say_in_work(item)
            fields["state"] = edits.state
        if edits.after or edits.not_after:
            fields |= self._ordering(item, edits)
        return fields

    def _ordering(self, item: Item, edits: Edits) -> dict[str, tuple[str, ...]]:
        if item.is_question:
            raise HcomError(_QUESTIONS_WAIT_FOR_NOTHING)
        added = self._prerequisites(
            edits.after, item.project, shared=self._board.audience.follows(item.key)
        )
        removed = tuple({self._prerequisite_of(item, each) for each in edits.not_after})
        check_prerequisite_count(len({*item.after, *added}.difference(removed)))
        new = [key for key in added if key not in item.after]
        if cycle := self._ledger.dependencies.cycle(item.key, new):
            ids = [self._ledger.id_of(key) for key in cycle[:MAX_CYCLE_SHOWN]]
            ids += ["…", self._id(item)] if cycle[MAX_CYCLE_SHOWN:] else []
            raise HcomError(
                f"that would make a cycle: {' after '.join(ids)}. Nothing was changed. "
                "Remove one of the others with `hcom board set ID --not-after ID`."
            )
        return {"after": added, "not_after": removed}

    def _prerequisites(self, ids: Sequence[str], project: str, *, shared: bool) -> tuple[str, ...]:
        check_prerequisite_count(len(ids))
        found = {item.key: item for item in map(self._ledger.find, ids)}
        for item in found.values():
            if self._ledger.project(item.project) != self._ledger.project(project):
                raise HcomError(
                    f"{self._id(item)} is in another project, and cannot be waited for."
                )
            if shared:  # Other devices would wait for it for ever.
                self._rules.require_shared(item)
        return tuple(found)

    def _prerequisite_of(self, item: Item, item_id: str) -> str:
        """One that has not arrived goes by its whole key."""
        key = item_id.lower().removeprefix(ID_PREFIX.lower())
        if key not in item.after and (key := self._ledger.find(item_id).key) not in item.after:
            raise HcomError(f"{self._id(item)} does not come after {self._ledger.id_of(key)}.")
        return key

    def _take(self, item: Item) -> Item:
        item = self._record("claim", item.key, turn=item.turn)
        self._watch(item)
        return item

    def _follow(self, item: Item, branch: str) -> None:
        branch, place = checked_branch(branch), self.place
        if not place.checkout or place.off or place.project != self._ledger.project(item.project):
            raise HcomError("set a branch from a checkout of the item's project, with hcom on.")
        if item.is_question or item.state in ("merged", "dropped"):
            raise HcomError(f"{self._id(item)} has no work to follow. Reopen it first.")
        self._rules.require_say_in_work(item)
        self._watch(item, branch)

    def _did_it_unclaimed(self, item: Item) -> bool:
        return not (self.agent.is_human or item.is_question or item.claimant or item.work)

    def _did_it_unwatched(self, item: Item) -> bool:
        """Whether its holder ticks in another checkout than it claimed in, with new commits."""
        watch, checkout = self._board.tracker.of(item), self.place.checkout
        if item.holder != self.agent.id or item.work or not (checkout and self.place.followed):
            return False
        with contextlib.suppress(GitError):
            if not watch or os.fsdecode(watch.top) != self.place.top:
                here = Repository(checkout)
                return here.is_ahead("HEAD") and here.committed_at("HEAD") >= int(item.claimed)
        return False

    def _prepare_watch(self) -> None:
        """Settle whose the commits so far are, and note where they end. Needs the lock free."""
        if self.place.checkout and self.place.followed:
            self.catch_up(self.place.project)
            self._bookmark = self.place.checkout.bookmark()

    def _watch(self, item: Item, branch: str | None = None) -> None:
        self._board.tracker.start(item, self.agent, self.place, self._bookmark, branch)
        self._board.follower.forget(self.place)

    def _change(self, item_id: str, change: Callable[[Item], object]) -> str:
        """Returns the item's key."""
        with self._store.transaction():
            if done := self._ledger.recorded(self._caller.origin.request_id):
                return done.key
            item = self._ledger.find(item_id)
            if item.holder != self.agent.id:
                self._rules.require_own(item.project)
            change(item)
            return item.key

    def _record(self, action: Action, key: str, **fields: Any) -> Item:
        uid = self._caller.origin.request_id
        actor = self._board.agents.signature(self.agent, self._caller.settings)
        return self._ledger.record(actor, action, key, uid, **fields)

    def _note(self, words: str) -> str:
        return checked_text(words, "the note", required=False)

    def _id(self, item: Item) -> str:
        return self._ledger.id_of(item.key)
