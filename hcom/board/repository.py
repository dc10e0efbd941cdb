"""What git says of one clone: its default branch, a branch's own work, and whether that has landed.

Everything is judged by what is on this disk. A `Repository` is a snapshot of the refs, made for
one look and thrown away.
"""

import copy
import itertools
from functools import cached_property
from typing import Literal

from hcom import text
from hcom.board.records import MAX_PATCHES, Work
from hcom.git import backouts, hunks, reflog, reverts, squashes, worktrees
from hcom.git.checkout import MAX_BRANCH, Checkout, checkout_at
from hcom.git.runner import Git, GitError

# How far back in the default branch a squashed or rebased copy of some work is looked for.
MAX_SEARCHED_COMMITS = 1000
# With no context, a change keeps its patch id when the lines around it have moved on. But one of up
# to this many lines could be made by someone else too, at another place in the file.
SMALL_CHANGE = 10
_USUAL_DEFAULTS = ("main", "master", "trunk")
_LOCAL, _REMOTE = "refs/heads/", "refs/remotes/"
# How many of the last merges are checked where the lines cannot tell which may be undone.
MAX_DOUBTED = 50
# A remote with any other name may be someone's fork, where nothing counts as merged.
_REMOTES = ("origin", "upstream")


class Repository:
    """Its methods raise GitError."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._git = Git(checkout.top)
        self._refs: dict[str, str] = {}
        self._remote_head = ""
        self._patches: dict[int, dict[str, str]] = {0: {}, 1: {}}
        self._since: dict[str, list[str]] = {}
        self._heads: dict[str, tuple[str, str]] = {}
        self._reflogs: dict[str, list[reflog.Entry]] = {}
        listing = self._git.run(
            "for-each-ref", "--format=%(objectname) %(refname) %(symref)", _LOCAL, _REMOTE
        )
        for line in filter(None, listing.split("\n")):
            commit, name, target = line.split(" ")
            if name == f"{_REMOTE}origin/HEAD":
                self._remote_head = target.removeprefix(f"{_REMOTE}origin/")
            elif not target:
                self._refs[name] = commit

    @cached_property
    def default(self) -> str:
        """The name of the default branch."""
        configured = self._checkout.configuration()
        source = self._checkout.source(configured.url)
        copied = checkout_at(source) if source else None
        # In a clone of a working copy, origin/HEAD is whatever that copy happened to be on.
        told = "" if copied and not copied.configuration().bare else self._remote_head
        main = checkout_at(self._checkout.home) or self._checkout
        # A bare clone has no origin/HEAD, and keeps the remote's default as its own HEAD.
        own = self.head(main)[0] if configured.bare else ""
        names = (told, own, *_USUAL_DEFAULTS, self._remote_head)
        if found := next((name for name in names if self.tips(name)), ""):
            return found
        first = reflog.first_branch(self.reflog(main))
        return first if self.tips(first) else self.head(main)[0]

    @cached_property
    def default_tips(self) -> tuple[str, ...]:
        return self.tips(self.default)

    def root(self) -> str:
        """The first commit, or '' if there is none or the clone is too shallow to have it."""
        tips = self.default_tips or tuple(self._refs.values())
        if not tips or self._git.run("rev-parse", "--is-shallow-repository") == "true":
            return ""
        return self._git.run("rev-list", "--first-parent", "--max-parents=0", tips[0], "--")

    def tip(self, branch: str) -> str:
        """A branch's last commit, counting what others have pushed on top of it."""
        local, *remote = self.tips(branch) or ("",)
        return next((each for each in remote if self._contains(each, local)), local)

    def head(self, checkout: Checkout) -> tuple[str, str]:
        """A worktree's branch and '', or '' and its commit if it is detached."""
        if checkout.top not in self._heads:
            git = Git(checkout.top)
            branch = git.maybe("symbolic-ref", "--quiet", "HEAD").removeprefix(_LOCAL)
            self._heads[checkout.top] = branch, "" if branch else git.commit("HEAD")
        return self._heads[checkout.top]

    def reflog(self, checkout: Checkout) -> list[reflog.Entry]:
        """That of a worktree's HEAD."""
        if checkout.top not in self._reflogs:
            self._reflogs[checkout.top] = reflog.read(Git(checkout.top))
        return self._reflogs[checkout.top]

    def changes_anything(self, first: str, last: str) -> bool:
        """Whether a run of commits is neither empty nor undone by its own end."""
        before = self._git.commit(f"{first}^")
        return not before or bool(self._git.differing(before, last))

    def carries(self, tip: str, commit: str, base: str = "") -> bool:
        """Whether a branch still has a commit, or the copy of it that a rebase made.

        A copy is looked for after `base`, or else beyond the default branch.
        """
        if self._contains(tip, commit):
            return True
        listing = "log", "--format=%at %ae %s", f"-{MAX_SEARCHED_COMMITS}"
        others = (f"^{each}" for each in ((base,) if base else self.default_tips))
        own = self._git.run(*listing, tip, *others, "--").split("\n")
        return self._git.maybe(*listing, "-1", commit, "--") in own

    def is_ahead(self, commit: str) -> bool:
        """Whether it brings anything but merges to the default branch."""
        return bool(commit and self._beyond_default(commit, 1))

    def began_on(self, branch: str, commit: str) -> bool:
        """Whether `commit` is this branch's own, and not one that it took from another."""
        if branch and reflog.has_commits(reflog.read(self._git, _LOCAL + branch)):
            return True
        holders = self._git.run(
            "for-each-ref", "--format=%(refname)", f"--contains={commit}", _LOCAL, _REMOTE
        )
        return all(branch and name.endswith(f"/{branch}") for name in holders.split())

    def describe(self, marks: tuple[str, ...], branch: str, tip: str) -> Work:
        name = text.repaired(branch)[:MAX_BRANCH]
        commits = self._beyond_default(tip, MAX_PATCHES + 1) if tip else []
        base = self._git.maybe("merge-base", tip, *self.default_tips) if commits else ""
        if not base:
            return Work(marks, name, tip=tip)
        context: Literal[0, 1] = 1 if self._git.lines_changed(base, tip) <= SMALL_CHANGE else 0
        whole = self._git.patch_ids([f"{tip} {base}"], context).get(tip, "")
        if not whole:  # Commits that undo each other are no work.
            return Work(marks, name)
        each = self._git.patch_ids(commits, context) if len(commits) <= MAX_PATCHES else {}
        return Work(marks, name, base, tip, whole, tuple(each.values()), context)

    def describe_direct(self, work: Work, first: str, last: str) -> Work:
        """`work`, with the commits that were made on the default branch itself."""
        base = self._git.maybe("rev-parse", "--verify", "--quiet", f"{first}^")
        whole = self._git.patch_ids([last], 0).get(last, "")
        return Work(work.repository, work.branch, base, whole=whole, direct=last)

    def has_landed(self, work: Work) -> bool:
        """Whether the work has reached the default branch, and has not been reverted there."""
        if not self.has_arrived(work):
            return False
        named = reverts.in_force(self._git, self._after(work.base or work.tip))
        undoings = [revert for revert, target in named if self._brought(work, revert, target)]
        undoings = undoings or self._inverses(work, [revert for revert, _ in named])
        if not all(self._has_copy(work, each) for each in undoings):
            return False
        return not (work.whole and self._is_backed_out(work, [target for _, target in named]))

    def is_reverted(self, work: Work) -> bool:
        return self.has_arrived(work) and not self.has_landed(work)

    def is_shut_out(self, work: Work) -> bool:
        """Whether the default branch has the commits without their changes, as after a revert."""
        has_commits = any(self._contains(each, work.tip) for each in self.default_tips)
        return has_commits and not self.has_landed(work)

    def _brought(self, work: Work, revert: str, target: str) -> bool:
        """Whether a revert's target is the commit that brought the work."""
        return (
            self._contains(revert, target)
            and self.at((target,)).has_arrived(work)
            and not self.at((f"{target}^",)).has_arrived(work)
        )

    def _is_backed_out(self, work: Work, reverted: list[str]) -> bool:
        """Whether its lines are gone, by other commits than those `reverted` since."""
        try:
            base, tip = self._as_held(work)
            found = backouts.in_force(self._git, base, tip, (*self._after(base), f"^{tip}"))
        except GitError:  # This clone has no form of it, or is partial.
            return False
        return any(
            not each.startswith(tuple(reverted))
            and self.at((f"{each}^",)).has_arrived(work)
            and not self._has_copy(work, each)
            for each in found
        )

    def _as_held(self, work: Work) -> tuple[str, str]:
        """Its base and tip or, in a clone that never had those, the ends of their copies."""
        if self.has_commit(work.tip):
            return work.base, work.tip
        wanted = {work.whole} & self._patches_since(work.base, work.context) or set(work.patches)
        patches = self._patches[work.context]
        copies = [each for each in self._since[work.base] if patches[each] in wanted]
        copies = copies[-len(wanted) :] or [work.tip]
        return self._git.commit(f"{copies[-1]}^"), copies[0]

    def _inverses(self, work: Work, named: list[str]) -> list[str]:
        """Those of the reverts that take its whole change back. They may do more."""
        try:
            paths = self._git.differing(work.base, work.tip) if work.whole and named else set()
        except GitError:  # This clone has only a copy of the commits.
            paths = set()
        within = paths if len(paths) <= hunks.MAX_FILES else ()
        undone = reverts.undone_by(self._git, named, work.context, within)
        return [commit for commit, patch in undone.items() if patch == work.whole]

    def _has_copy(self, work: Work, since: str) -> bool:
        found = self._patches_since(since, work.context) if work.whole else set()
        return work.whole in found or bool(work.patches and found.issuperset(work.patches))

    def has_arrived(self, work: Work) -> bool:
        """Whether the default branch has the commits, copies of them, or their result."""
        if not (work.tip and self.default_tips):
            return False
        if holders := [each for each in self.default_tips if self._contains(each, work.tip)]:
            return not all(self._discards(each, work.tip) for each in holders)
        if not (work.whole and work.base):
            return False
        if self._has_copy(work, work.base):
            return True
        try:
            changed = self._git.differing(work.base, work.tip)
        except GitError:  # This clone does not have the commits.
            return squashes.is_named(self._git, work.tip, set(), self._after(work.base))
        if squashes.is_named(self._git, work.tip, changed, self._after(work.base)):
            return True
        if any(changed.isdisjoint(self._git.differing(work.tip, at)) for at in self.default_tips):
            return True
        return squashes.is_resolved(self._git, work.base, work.tip, changed, self._after(work.base))

    def at(self, tips: tuple[str, ...]) -> "Repository":
        """The clone as it would be with its default branch at `tips`."""
        other = copy.copy(self)
        other.default_tips, other._since = tips, {}
        return other

    def at_risk(self, earlier: tuple[str, ...], works: list[Work]) -> list[Work]:
        """Those that the default branch may have lost or undone since it was at `earlier`.

        The newest come first. However many there are, it takes the same few runs of git.
        """
        now, then = ([f"^{tip}" for tip in tips] for tips in (self.default_tips, earlier))
        span = *self.default_tips, *then
        is_in_doubt = not earlier or bool(
            self._git.maybe("rev-list", "-1", *earlier, *now, "--")
            or reverts.in_force(self._git, span)
        )
        bases, opposed = {work.tip: work.base for work in works if work.tip and work.base}, set()
        for old, new in itertools.product(earlier if bases else (), self.default_tips):
            if old == new or (old in self.default_tips and new in earlier):
                continue
            try:
                if len(paths := self._git.differing(old, new)) > hunks.MAX_FILES:
                    is_in_doubt = True
                elif paths:
                    opposed |= backouts.opposed(self._git, bases, old, new, paths)
            except GitError:  # The old tip has been pruned, or the clone is partial.
                is_in_doubt = True
        # Of work that this clone has only a copy of, nothing is known but its patch id.
        listing = "rev-list", "--no-merges", f"-{MAX_SEARCHED_COMMITS}", *span, "--"
        commits = self._git.maybe(*listing).split() if earlier else []
        undone = {
            context: set(reverts.undone_by(self._git, commits, context).values())
            for context in {work.context for work in works}
        }
        return [
            work
            for place, work in enumerate(works)
            if work.tip in opposed
            or work.whole in undone[work.context]
            or (is_in_doubt and place < MAX_DOUBTED)
        ]

    def paths(self, first: str, last: str) -> set[str]:
        """Those that a run of commits changes."""
        before = self._git.commit(f"{first}^")
        return self._git.differing(before, last) if before else set()

    def tips(self, branch: str) -> tuple[str, ...]:
        """Where a branch is: here, and then on the remotes."""
        names = [_LOCAL + branch, *(f"{_REMOTE}{remote}/{branch}" for remote in _REMOTES)]
        return tuple(dict.fromkeys(self._refs[name] for name in names if name in self._refs))

    def has_commit(self, commit: str) -> bool:
        return bool(self._git.commit(commit))

    def has_local(self, branch: str) -> bool:
        return _LOCAL + branch in self._refs

    def branches(self) -> list[str]:
        return [name.removeprefix(_LOCAL) for name in self._refs if name.startswith(_LOCAL)]

    def local_branches(self) -> dict[str, str]:
        """Each with the worktree that has it checked out, or ''."""
        return {name: top for name, (_, top) in worktrees.read_branches(self._git.run).items()}

    def begun_at(self, branch: str) -> int:
        """When it was made here. 0 if git no longer knows."""
        return next((int(each.second) for each in reflog.read(self._git, _LOCAL + branch)), 0)

    def committed_at(self, commit: str) -> int:
        return int(self._git.run("log", "-1", "--format=%ct", commit, "--"))

    def is_of_clone(self, home: str) -> bool:
        return self._checkout.home == home

    def _contains(self, commit: str, ancestor: str) -> bool:
        try:
            self._git.run("merge-base", "--is-ancestor", ancestor, commit)
        except GitError:
            return False
        return True

    def _discards(self, default: str, tip: str) -> bool:
        """Whether the merge that brought `tip` took none of its changes, as `-s ours` does."""
        listing = "rev-list", "--ancestry-path", "--merges", "--topo-order", f"{tip}..{default}"
        merge = self._git.run(*listing, "--").rpartition("\n")[2]
        if not merge or self._git.differing(f"{merge}^", merge):
            return False
        base = self._git.maybe("merge-base", tip, f"{merge}^")
        changed = self._git.differing(base, tip) if base else set()
        return all(changed & self._git.differing(tip, at) for at in (merge, default))

    def _beyond_default(self, commit: str, limit: int) -> list[str]:
        others = (f"^{tip}" for tip in self.default_tips)
        return self._git.run("rev-list", "--no-merges", f"-{limit}", commit, *others, "--").split()

    def _after(self, base: str) -> tuple[str, ...]:
        """What makes git list the default branch's commits since `base`."""
        return f"-{MAX_SEARCHED_COMMITS}", *self.default_tips, f"^{base}"

    def _patches_since(self, base: str, context: int) -> set[str]:
        """The patch ids of the default branch after `base`. Empty if this clone lacks that."""
        if base not in self._since:
            span = *self._after(base), "--"
            self._since[base] = self._git.maybe("rev-list", "--no-merges", *span).split()
        commits, patches = self._since[base], self._patches[context]
        if new := [commit for commit in commits if commit not in patches]:
            patches |= dict.fromkeys(new, "") | self._git.patch_ids(new, context)
        return {patches[commit] for commit in commits}
