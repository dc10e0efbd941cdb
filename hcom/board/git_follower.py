"""The one thread that runs git. It exists only while there is something to look at.

Nothing polls: a clone is looked at when an agent acts in it, or when someone reads or changes its
board, and then only if its refs have moved. A hook asks for a look and returns at once. A command
may wait a moment for one, holding no lock, so that it shows a merge that was made just before it.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from hcom.agents.table import HCOM
from hcom.board.folders import Folders, Location
from hcom.board.ledger import Ledger, Project
from hcom.board.merge import Item, Revision
from hcom.board.repository import Repository
from hcom.board.work_tracker import WorkTracker
from hcom.errors import HcomError
from hcom.git.runner import GitError
from hcom.platform.waiting import Waiter
from hcom.store import Store

# After a look that a hook asked for, the next waits this many times as long as that one took,
# so that a busy agent in a huge checkout costs a bounded share of a core.
REST_FACTOR = 5
_LOOKED = "looked"
_progress = attrgetter("work", "state", "turn")

log = logging.getLogger(__name__)


@dataclass
class _Clone:
    top: str
    # When the next look is wanted, on the monotonic clock; 0 if a command may wait for it.
    due: float = math.inf
    rested: float = field(default_factory=time.monotonic)
    looking: bool = False
    # What must happen at the end of that look, by a key that makes repeats count once.
    errands: dict[object, Callable[[], None]] = field(default_factory=dict)
    # Each checkout's stamp at the last look. Emptied to force the next.
    stamps: dict[str, int] = field(default_factory=dict)
    default_tips: tuple[str, ...] | None = None
    root: str = ""
    problem: str = ""


class GitFollower:
    def __init__(
        self, store: Store, ledger: Ledger, folders: Folders, tracker: WorkTracker
    ) -> None:
        self._store, self._ledger, self._folders, self._tracker = store, ledger, folders, tracker
        self._clones: dict[str, _Clone] = {}
        self._bell = threading.Event()
        self._running = self._closed = False
        # The projects that a transaction has changed: while it is open, and once it is committed.
        self._changed: set[str] = set()
        self._to_refresh: set[str] = set()

    def later(self, place: Location, key: object, errand: Callable[[], None]) -> None:
        """Look at a clone soon, and then run `errand` on the same thread."""
        with self._store.lock:
            clone = self._clone(place)
            clone.top, clone.errands[key] = place.top, errand
            self._want(clone, clone.rested)

    def refresh(self, project: Project | None, *also: Location) -> list[str]:
        """Look now at those of a project's checkouts that have moved. Returns their clones."""
        tops = {checkout.top for checkout in self._tracker.checkouts(project)}
        tops.update(self._folders.connected_to(project) if project else ())
        others = map(self._folders.recall, tops - {place.top for place in also})
        homes = []
        for place in (*also, *(each for each in others if each.project == project)):
            if place.checkout and (not place.off or not project):
                stamp = place.checkout.stamp()
                with self._store.lock:
                    clone = self._clone(place)
                    if clone.stamps.get(place.top) != stamp:
                        clone.top = place.top
                        self._want(clone, 0)
                homes.append(place.home)
        return homes

    def settle(self, waiter: Waiter, homes: Iterable[str], seconds: float) -> bool:
        """Wait for the looks that `refresh` asked for. Returns whether they are over."""
        clones = [self._clones[home] for home in homes]

        def over() -> bool:
            return all(clone.due and not clone.looking for clone in clones)

        return bool(self._store.wait(waiter, [_LOOKED], over, time.monotonic() + seconds))

    def forget(self, place: Location) -> None:
        """Make the next look at a clone a whole one, though its refs have not moved."""
        with self._store.lock:
            self._clone(place).stamps = {}

    def problem(self, place: Location) -> str:
        """Why the last look at a clone failed, or ''."""
        with self._store.lock:
            return self._clone(place).problem

    def close(self) -> None:
        self._closed = True
        self._bell.set()

    def _clone(self, place: Location) -> _Clone:
        return self._clones.setdefault(place.home, _Clone(place.top))

    def _want(self, clone: _Clone, due: float) -> None:
        clone.due = min(clone.due, due)
        self._ring()

    def _ring(self) -> None:
        self._bell.set()
        if not self._running:
            self._running = True
            threading.Thread(target=self._work, name="git", daemon=True).start()

    def on_change(self, operation: Revision, before: Item | None, after: Item) -> None:
        """New work may have landed here already, and a watch acts on its item's new state."""
        if before and _progress(before) == _progress(after):
            return
        ours = threading.current_thread().name == "git"
        if not ours and (after.awaits_merge or self._tracker.of(after)):
            self._store.after_commit(self._look_again)
            self._store.after_rollback(self._changed.clear)
            self._changed.add(after.project)

    def _look_again(self) -> None:
        """Under the lock, so finding the checkouts and their stamps is left to the thread."""
        self._to_refresh |= self._changed
        self._changed.clear()
        for clone in self._clones.values():
            clone.stamps = {}
        self._ring()

    def _work(self) -> None:
        while not self._closed:
            with self._store.lock:
                keys, self._to_refresh = self._to_refresh, set()
            for key in keys:
                self._attempt(self._refresh_project, key)
            with self._store.lock:
                if self._to_refresh:
                    continue
                clone = min(self._clones.values(), key=lambda each: each.due, default=None)
                if not clone or clone.due == math.inf:
                    self._running = False
                    return
                self._bell.clear()
                began = time.monotonic()
                if (delay := clone.due - began) <= 0:
                    errands, clone.errands, clone.due = clone.errands, {}, math.inf
                    clone.looking = True
            if delay > 0:
                self._bell.wait(delay)
                continue
            self._attempt(self._look, clone)
            for errand in errands.values():
                self._attempt(errand)
            clone.rested = time.monotonic() + REST_FACTOR * (time.monotonic() - began)

    def _refresh_project(self, key: str) -> None:
        if project := self._ledger.project(key):
            self.refresh(project)

    def _attempt(self, step: Callable[..., None], *args: object) -> None:
        try:
            step(*args)
        except (GitError, HcomError) as error:
            log.warning("cannot follow git: %s", error)
        except Exception:
            if not self._closed:
                log.exception("following git failed")

    def _look(self, clone: _Clone) -> None:
        try:
            place = self._folders.locate(clone.top)
            watched = set(self._tracker.checkouts(place.project))
            # One worktree can lie in a folder that is off while the others do not.
            off = {each for each in watched if self._folders.locate(each.top).off}
            checkouts = filter(None, {place.checkout, *(watched - off)})
            stamps = {each.top: each.stamp() for each in checkouts if each.home == place.home}
            if not place.checkout or stamps.items() <= clone.stamps.items():
                return
            clone.stamps, clone.problem = clone.stamps | stamps, ""
            repository = Repository(place.checkout)
            if clone.default_tips != repository.default_tips:
                clone.root, clone.default_tips = repository.root(), repository.default_tips
            self._folders.learn_root(place, clone.root, HCOM)
            place = self._folders.locate(clone.top)
            if place.followed:
                self._tracker.look(place, place.followed, repository, {each.top for each in off})
        except GitError as error:
            clone.problem = str(error)
            raise
        finally:
            with self._store.lock:
                clone.looking = False
                self._store.announce(_LOOKED)
