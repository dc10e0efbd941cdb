"""Making a worktree for an agent, and taking back one that was never used.

They go inside the clone, where a tool that trusts the project's folder trusts them too. No branch
that exists is ever moved.
"""

import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from hcom import text
from hcom.errors import BadInput, HcomError
from hcom.git import annex, overlooked, packs
from hcom.git.checkout import MAX_BRANCH, Checkout, checkout_at, lineage
from hcom.git.runner import WritingGit

FOLDER = ".hcom-worktrees"
_HEADS = "refs/heads/"
# git-crypt looks for its keys in each worktree's own git folder, and puts them in only one.
_CRYPT = "git-crypt"
_MAX_NAMED, _MAX_NAMES_LENGTH = 10, 500


class Worktree(msgspec.Struct, frozen=True):
    """It is planned before it is made, so that a half-made one can be taken back."""

    clone: str
    path: str
    # '' for a detached HEAD, and for a branch with no commit yet.
    branch: str
    commit: str
    makes_branch: bool


def checkout_around(folder: str) -> Checkout:
    if found := next(filter(None, map(checkout_at, lineage(folder))), None):
        return found
    raise HcomError(f"{folder} is in no git repository, so it can have no worktree.")


def is_branch_name(checkout: Checkout, name: str) -> bool:
    if name.startswith("-") or name in ("HEAD", "@") or "\0" in name or len(name) > MAX_BRANCH:
        return False
    return bool(
        WritingGit(checkout.top).maybe("check-ref-format", "--normalize", _HEADS + name)
        == _HEADS + name
    )


def plan_own(checkout: Checkout, agent: str, branch: str) -> Worktree:
    """On `branch`, which is made at HEAD if it is new. By default it is named after the agent."""
    git = WritingGit(checkout.top)
    if branch and not is_branch_name(checkout, branch):
        raise BadInput(f"{branch!r} cannot be the name of a branch.")
    branches = list_branches(git)
    if branch in branches:
        commit, used_in = branches[branch]
        if used_in:
            raise HcomError(f"{branch} is checked out in {used_in}. Name another branch.")
        return Worktree(checkout.top, _free_path(checkout, agent), branch, commit, False)
    # As `git switch` does, a branch that only a remote has begins where that one is.
    remote = git.commit(f"refs/remotes/origin/{branch}") if branch else ""
    if not (commit := remote or git.commit("HEAD")):
        raise HcomError(f"{checkout.top} has no commit for a worktree to begin at. Make one first.")
    branch = branch or free_branch(branches, agent)
    return Worktree(checkout.top, _free_path(checkout, agent), branch, commit, True)


def plan_copy(checkout: Checkout, agent: str, branch: str, commit: str) -> Worktree:
    """At `commit`, on `branch` unless that is in use here or is at another commit."""
    branches, path = list_branches(WritingGit(checkout.top)), _free_path(checkout, agent)
    if branch and not is_branch_name(checkout, branch):
        branch = agent
    if not branch or branches.get(branch) == (commit, ""):
        return Worktree(checkout.top, path, branch, commit, False)
    if _clashes(branches, branch):
        stem = branch.partition(f"-{agent}")[0].replace("/", "-")
        branch = free_branch(branches, agent if stem == agent else f"{stem}-{agent}")
    return Worktree(checkout.top, path, branch, commit, True)


def make(worktree: Worktree, *, with_files: bool = True) -> None:
    """If it fails, nothing of it is left."""
    try:
        _make(worktree, with_files)
    except BaseException:
        take_back(worktree)
        raise


def _make(worktree: Worktree, with_files: bool) -> None:
    git, parent = WritingGit(worktree.clone, filters=True), Path(worktree.path).parent
    parent.mkdir(exist_ok=True)
    parent.chmod(os.stat(worktree.clone).st_mode & 0o7777)
    if not os.path.lexists(parent / ".gitignore"):
        (parent / ".gitignore").write_bytes(b"*\n")
    keys = Path(checkout_around(worktree.clone).common_dir, _CRYPT)
    has_keys = keys.is_dir()
    add = "worktree", "add", "--quiet", *([] if with_files and not has_keys else ["--no-checkout"])
    if not worktree.commit:
        git.do(*add, "--detach", worktree.path, _empty_commit(git))
        WritingGit(worktree.path).do("symbolic-ref", "HEAD", _HEADS + worktree.branch)
    elif worktree.makes_branch:
        git.do(*add, "--no-track", "-b", worktree.branch, worktree.path, worktree.commit)
    elif worktree.branch:
        git.do(*add, worktree.path, worktree.branch)
    else:
        git.do(*add, "--detach", worktree.path, worktree.commit)
    if has_keys:
        _share(keys, Path(checkout_around(worktree.path).git_dir, _CRYPT))
        if with_files:
            filling = "reset", "--hard", "--quiet", "--no-recurse-submodules"
            WritingGit(worktree.path, filters=True).do(*filling)


def missing_content(top: str) -> str:
    """What its user and its agent are told of the files that lack their content, or ''."""
    said = []
    if paths := packs.pointers_in(top):
        said.append(
            f"Git LFS did not download these files, which hold only a pointer: {_named(paths)}. "
            "Run `git lfs pull` in the worktree."
        )
    if paths := annex.absent_in(top):
        said.append(
            f"These files of git-annex lack their content: {_named(paths)}. "
            "Run `git annex get` in the worktree."
        )
    return " ".join(said)


def _named(paths: list[str]) -> str:
    named = text.one_line(text.repaired(", ".join(paths[:_MAX_NAMED])))[:_MAX_NAMES_LENGTH]
    return f"{named} ({len(paths)} in all)" if len(paths) > 1 else named


def _share(keys: Path, link: Path) -> None:
    """With a link, locking the clone leaves no key behind. Windows may allow none."""
    try:
        link.symlink_to(Path("..", "..", keys.name), target_is_directory=True)
    except OSError:
        shutil.copytree(keys, link)


def is_untouched(worktree: Worktree) -> bool:
    """Whether it has no change, and no commit but those that it began with."""
    git = WritingGit(worktree.path, filters=True)
    changes = git.do("status", "--porcelain", "--untracked-files=normal")
    return git.commit("HEAD") == worktree.commit and not (changes or overlooked.edited(git))


def take_back(worktree: Worktree) -> None:
    """Undo `make`, however far it got. The caller knows that it holds nobody's work."""
    git, parent = WritingGit(worktree.clone), Path(worktree.path).parent
    if (link := Path(worktree.path, ".git")).is_symlink():  # git-annex's. Git insists on a file.
        pointer = b"gitdir: %s\n" % os.fsencode(link.resolve())
        link.unlink()
        link.write_bytes(pointer)
    git.maybe("worktree", "remove", "--force", "--force", worktree.path)
    if worktree.makes_branch and list_branches(git).get(worktree.branch) == (worktree.commit, ""):
        git.do("update-ref", "-d", _HEADS + worktree.branch, worktree.commit)
    if not parent.is_symlink() and parent.is_dir() and os.listdir(parent) == [".gitignore"]:
        (parent / ".gitignore").unlink()
        parent.rmdir()


def read_branches(run: Callable[..., str]) -> dict[str, tuple[str, str]]:
    """Name -> its commit, and the worktree that has it checked out. `run` runs git."""
    listing = run(
        "for-each-ref", "--format=%(refname)%00%(objectname)%00%(worktreepath)%00", _HEADS
    )
    rows = (row.removeprefix("\n").split("\0") for row in f"{listing}\n".split("\0\n")[:-1])
    return {name.removeprefix(_HEADS): (commit, path) for name, commit, path in rows}


def list_branches(git: WritingGit) -> dict[str, tuple[str, str]]:
    """As `read_branches`, with every name that is in use."""
    found = read_branches(git.do)
    # A branch with no commit has no ref, and is in use all the same.
    for line in git.do("worktree", "list", "--porcelain").splitlines():
        if line.startswith(f"branch {_HEADS}"):
            found.setdefault(line.removeprefix(f"branch {_HEADS}"), ("", "another worktree"))
    return found


def _clashes(branches: dict[str, tuple[str, str]], name: str) -> bool:
    """Refs are files, so `a` rules out `a/b` and, on some disks, `A`."""
    wanted = f"{name.casefold()}/"
    taken = (f"{each.casefold()}/" for each in branches)
    return any(each.startswith(wanted) or wanted.startswith(each) for each in taken)


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))


def free_branch(branches: dict[str, tuple[str, str]], name: str) -> str:
    return next(each for each in _numbered(name) if not _clashes(branches, each))


def _free_path(checkout: Checkout, agent: str) -> str:
    main = checkout.home if checkout.home != checkout.common_dir else checkout.top
    parent = Path(main, FOLDER)
    if parent.is_symlink():  # A commit can bring one.
        raise HcomError(f"{parent} is a link, and hcom makes no worktree through one. Remove it.")
    listed = WritingGit(checkout.top).do("worktree", "list", "--porcelain").splitlines()
    known = {Path(line.removeprefix("worktree ")) for line in listed}
    paths = (parent / name for name in _numbered(agent))
    return str(next(path for path in paths if not os.path.lexists(path) and path not in known))


def _empty_commit(git: WritingGit) -> str:
    """Before 2.42, git begins a worktree only at a commit. No ref is left on this one."""
    who = "hcom <> 0 +0000"
    body = f"tree {git.do('mktree')}\nauthor {who}\ncommitter {who}\n\nempty\n"
    return git.do("hash-object", "-t", "commit", "-w", "--stdin", feed=body.encode())
