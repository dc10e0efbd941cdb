"""The commits that an agent has left behind in its worktree, by a checkout or a stash.

They are never merged for it, as they may be an attempt that it gave up.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from hcom.git import reflog
from hcom.git.runner import Git

# Of those that a bookmark names, since a time in whole seconds cannot tell which came before it.
_NEWEST_STASHES = 20


def bookmark(folder: str) -> str:
    git = Git(folder)
    stashes = [each.commit[:12] for each in reflog.read(git, "refs/stash")[-_NEWEST_STASHES:]]
    return f"{','.join(stashes)};{reflog.bookmark(reflog.read(git))}"


def since(folder: str, mark: str, saved: str) -> list[str]:
    """Those whose changes HEAD lacks, of `saved` and of all that were made after the bookmark."""
    git = Git(folder)
    entries, (older, _, mark) = reflog.read(git), mark.partition(";")
    start = reflog.position(entries, mark)
    made = reflog.made_since(entries, start, "")
    unmerged = set(git.run("rev-list", saved, *(each.commit for each in made), "^HEAD").split())
    found = []
    for commit in filter(unmerged.__contains__, dict.fromkeys([saved, *(e.commit for e in made)])):
        # hcom's own branch may be at the commit that was saved.
        at = "branch", "--format=%(refname:short)", f"--points-at={commit}"
        branch = "" if commit == saved else git.run(*at).partition("\n")[0]
        if (branch or not reflog.was_rewritten(entries, commit)) and not _is_in_head(git, commit):
            found.append(f"commit {commit[:12]}" + f" ({branch})" * bool(branch))
    stashes = _stashes(git, entries[max(start - 1, 0) :])
    return found + [f"stash {each}" for each in stashes if each not in older]


def _stashes(git: Git, visited: Sequence[reflog.Entry]) -> Iterator[str]:
    """Those with changes that HEAD lacks. `visited` is the reflog from the bookmark on.

    A clone's worktrees share one list, which does not say where each was made. One from here is on
    a commit and a branch that HEAD was on, and making it rewrote its files here.
    """

    def changed(*trees: str) -> set[str]:
        listing = "diff-tree", "-r", "-z", "--name-only", "--no-commit-id", "--root"
        return set(git.run(*listing, *trees).split("\0")) - {""}

    commits = {each.commit for each in visited}
    branches = {"branch)", *(each.message.rpartition(" ")[2] for each in visited)}
    for stash in reflog.read(git, "refs/stash") if visited else ():
        if int(stash.second) < int(visited[0].second):
            continue
        # As in "WIP on main: ..." and "On (no branch): ...".
        branch = stash.message.partition(":")[0].rpartition(" ")[2]
        base, *parts = git.run("rev-parse", f"{stash.commit}^@").split()
        if base in commits and branch in branches:
            lacking = changed(base, stash.commit) & changed("HEAD", stash.commit)
            for untracked in parts[1:]:
                lacking |= changed(untracked) & changed("HEAD", untracked)
            times = [_written_at(Path(git.folder, each)) for each in lacking]
            if times and min(times) >= int(stash.second) - 1:
                yield stash.commit[:12]


def _written_at(path: Path) -> float:
    """For a file that is gone, when its folder last changed."""
    return os.lstat(next(filter(os.path.lexists, (path, *path.parents)))).st_mtime


def _is_in_head(git: Git, commit: str) -> bool:
    """As after a cherry-pick or a squash."""

    def changed(*between: str) -> set[str]:
        return set(git.run("diff-tree", "-r", "--name-only", *between).splitlines())

    if not git.run("rev-list", "--cherry-pick", "--right-only", "--no-merges", f"HEAD...{commit}"):
        return True
    fork = git.maybe("merge-base", "HEAD", commit)
    return bool(fork) and changed(fork, commit).isdisjoint(changed("HEAD", commit))
