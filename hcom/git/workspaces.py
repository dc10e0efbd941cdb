"""Worktrees whose work hcom itself commits, and carrying commits between clones.

A workspace is on a detached HEAD, so it holds no branch that its user might want to check out. An
agent can write to it, its `.git` file included. So before any filter is run there, that file must
still lead to the clone's own settings.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from hcom import text
from hcom.errors import BadInput, HcomError
from hcom.git import loose_ends, overlooked, packs, snapshots, worktrees
from hcom.git.checkout import Checkout, checkout_at
from hcom.git.runner import WritingGit

_NOBODY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "hcom"), ("EMAIL", "hcom@localhost"))
}
_MERGE = "merge", "--ff", "--no-edit", "--no-gpg-sign", "--no-verify-signatures"


def make(clone: Checkout, name: str, commit: str) -> str:
    """Returns its folder."""
    tree = worktrees.plan_copy(clone, name, "", commit)
    worktrees.make(tree)
    return tree.path


def _git(clone: Checkout, folder: str) -> WritingGit:
    found = checkout_at(folder)
    own = Path(clone.common_dir, "worktrees").resolve()
    if not (
        found
        and Path(folder).parent.name == worktrees.FOLDER
        and Path(found.git_dir).resolve().parent == own
    ):
        raise HcomError(f"{text.one_line(folder)} is no longer a worktree of {clone.top}.")
    variables = {"GIT_DIR": found.git_dir, "GIT_WORK_TREE": folder}
    if not WritingGit(clone.top).maybe("var", "GIT_COMMITTER_IDENT"):
        variables |= _NOBODY
    return WritingGit(folder, variables, filters=True)


def commit_all(
    clone: Checkout, folder: str, message: str, since: str = "HEAD"
) -> tuple[str, list[str]]:
    """Commit whatever has changed and is not ignored. No branch is moved.

    Returns HEAD, and where there is work that it lacks. Repositories inside it stay as at `since`,
    or the commit would point to one that no other clone can get.
    """
    git = _git(clone, folder)
    inner = loose_ends.left_out(git, since)
    head = _commit_all(git, message, since, inner)
    return head, [*loose_ends.unseen(git), *inner]


def _commit_all(git: WritingGit, message: str, since: str = "", kept: Sequence[str] = ()) -> str:
    overlooked.look_again(git)
    if snapshots.check_size(git):  # Adding reads the whole tree three more times.
        snapshots.add_all(git)
    if kept:
        git.do("reset", "--quiet", since, "--", *kept)
    head, tree = git.do("rev-parse", "HEAD"), git.do("write-tree")
    merged = git.commit("MERGE_HEAD")
    if tree != git.do("rev-parse", "HEAD^{tree}") or merged:
        parents = "-p", head, *(["-p", merged] if merged else [])
        head = git.do("commit-tree", "--no-gpg-sign", *parents, tree, feed=f"{message}\n".encode())
        git.do("update-ref", "--no-deref", "-m", "hcom", "HEAD", head)
        git.do("merge", "--quit")
    return head


def can_switch(clone: Checkout, folder: str, since: str, commits: Sequence[str]) -> bool:
    """False if work that no commit holds would be lost, or carry over into the next."""
    git = _git(clone, folder)
    overlooked.look_again(git)
    is_whole = not (loose_ends.left_out(git, since) or loose_ends.unseen(git))
    return is_whole and loose_ends.has_submodules_at(git, commits)


def switch(clone: Checkout, folder: str, commits: Sequence[str]) -> tuple[str, list[str]]:
    """Put it at a merge of these commits. Returns that, and the files with conflict markers.

    What it held before stays in its reflog.
    """
    git, conflicts = _git(clone, folder), list[str]()
    _commit_all(git, "Keep what was left in the worktree")
    git.do("checkout", "--quiet", "--detach", "--force", commits[0], "--")
    for commit in commits[1:]:
        try:
            git.do(*_MERGE, commit)
        except HcomError:
            unmerged = git.names("diff-files", "--name-only", "--diff-filter=U")
            if not unmerged:
                raise
            conflicts += unmerged
            _commit_all(git, f"Merge {commit[:12]}, with its conflicts marked")
    return git.do("rev-parse", "HEAD"), list(dict.fromkeys(conflicts))


def remove(clone: Checkout, folder: str, commit: str) -> bool:
    """Only if it is at `commit` and holds nothing else, not even a file that git ignores."""
    git = _git(clone, folder)
    overlooked.look_again(git)
    listing = "status", "--porcelain", "--ignored", "--untracked-files=normal"
    if git.commit("HEAD") != commit or git.do(*listing, "--ignore-submodules=dirty"):
        return False
    if snapshots.submodules(git, folder):  # They may hold commits that are nowhere else.
        return False
    if loose_ends.left_out(git, commit) or loose_ends.unseen(git):
        return False
    worktrees.take_back(worktrees.Worktree(clone.top, folder, "", commit, False))
    return not os.path.lexists(folder)


def pack(clone: Checkout, commits: Sequence[str], theirs: Sequence[str], path: Path) -> None:
    """Write what a clone with the commits `theirs` lacks of `commits`."""
    revisions = [*commits, *(f"^{each}" for each in snapshots.held(clone, theirs))]
    packs.write(WritingGit(clone.top), revisions, path)


def unpack(clone: Checkout, path: Path) -> None:
    packs.take_in(WritingGit(clone.top), path)


def check_branch(clone: Checkout, branch: str) -> None:
    if not worktrees.is_branch_name(clone, branch):
        raise BadInput(f"{branch!r} cannot be the name of a branch.")


def keep(clone: Checkout, branch: str, commit: str) -> str:
    """Make or advance the branch, and return its name.

    One that is checked out, or that would lose a commit, stays as it is, and the name is another.
    """
    check_branch(clone, branch)
    git = WritingGit(clone.top)
    branches = worktrees.list_branches(git)
    tip, used_in = branches.get(branch, ("", ""))
    if tip == commit:
        return branch
    if used_in or not tip or git.maybe("merge-base", tip, commit) != tip:
        if any(branch.casefold().startswith(f"{each.casefold()}/") for each in branches):
            branch = branch.replace("/", "-")  # No number frees `a/b` while there is an `a`.
        branch, tip = worktrees.free_branch(branches, branch), ""
    git.do("update-ref", "-m", "hcom", f"refs/heads/{branch}", commit, tip)
    return branch
