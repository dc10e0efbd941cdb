"""What keeps a commit from being a worktree's whole and finished work."""

import os
import re
from collections.abc import Sequence

from hcom.git import overlooked, snapshots
from hcom.git.checkout import Checkout, checkout_at
from hcom.git.runner import WritingGit

_MARKER = re.compile(r"^(<{7,}|>{7,}) ", re.MULTILINE)


def unresolved(clone: Checkout, base: str, commit: str) -> list[str]:
    """The files that have gained conflict markers since `base`, by a merge or in any other way."""
    git = WritingGit(clone.top)
    marked = "-r", "--name-only", "--text", "--no-textconv", f"-G{_MARKER.pattern}"

    def has_gained(path: str) -> bool:
        before, now = (git.maybe("cat-file", "blob", f"{at}:{path}") for at in (base, commit))
        old, new = _MARKER.findall(before), _MARKER.findall(now)
        # A new file may only speak of a marker, as a manual does. A conflict has both ends.
        return len(new) > len(old) and bool(before or len({each[0] for each in new}) == 2)

    return [*filter(has_gained, git.names("diff-tree", *marked, base, commit))]


def left_out(git: WritingGit, since: str) -> list[str]:
    """The submodules and nested repositories with work that no commit of this one can hold."""
    untracked = git.names("ls-files", "--others", "--exclude-standard")
    nested = [each.rstrip("/") for each in untracked if each.endswith("/")]
    return nested + [path for path in snapshots.gitlinks(git) if _has_work(git, path, since)]


def unseen(git: WritingGit) -> list[str]:
    """Work that `git add` passes over: commits that a rebase has yet to apply, and marked files."""
    checkout = checkout_at(git.folder)
    doing = snapshots.under_way(checkout) if checkout else ""
    # A commit finishes a merge.
    return [f"an unfinished {doing}"] * (doing not in ("", "merge")) + overlooked.edited(git)


def has_submodules_at(git: WritingGit, commits: Sequence[str]) -> bool:
    """Whether each that is checked out is where all these commits have it. Git moves none."""
    for path in snapshots.submodules(git, git.folder):
        head = WritingGit(os.path.join(git.folder, path)).commit("HEAD")
        if any(_linked(git, commit, path) != head for commit in commits):
            return False
    return True


def _has_work(git: WritingGit, path: str, since: str) -> bool:
    folder = os.path.join(git.folder, path)
    if not checkout_at(folder):  # Git sees no file in a submodule that is not checked out.
        return os.path.isdir(folder) and bool(os.listdir(folder))
    inner = WritingGit(folder)
    has_moved = inner.commit("HEAD") != _linked(git, since, path)
    return bool(
        inner.do("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=dirty")
        or (has_moved and inner.maybe("rev-list", "-1", "HEAD", "--not", "--remotes"))
        or left_out(inner, "HEAD")
    )


def _linked(git: WritingGit, commit: str, path: str) -> str:
    return git.maybe("rev-parse", "--quiet", "--verify", f"{commit}:{path}")
