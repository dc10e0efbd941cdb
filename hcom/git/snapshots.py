"""A checkout's unfinished work as git objects, and the same work in another clone's worktree.

Taking a snapshot writes only to a scratch folder. Git itself writes the files at the other end, so
line endings, links and modes follow that side's settings, and no path leaves the worktree.

A filter may keep content outside git, where it might not be found. So a changed file goes as
it is on disk, and is written with no filter.
"""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from hcom import text
from hcom.errors import HcomError
from hcom.git import annex, filtered, overlooked, packs, private_files, worktrees
from hcom.git.checkout import Checkout, checkout_at
from hcom.git.runner import LIST_HELD, WritingGit, nul_separated
from hcom.git.worktrees import Worktree
from hcom.platform.files import real_path

# Two packs. What is not staged may be private, or a filter's plain text, so its pack is never added
# to the other clone, whose objects are not private.
PACK, UNSTAGED = "pack", "unstaged"
# Of changed and untracked files together, before compression.
MAX_CHANGED_BYTES = 2**30
# How many of the newest commits another clone is asked about, and then every so many older ones.
NEWEST_LANDMARKS, MAX_LANDMARKS = 1000, 2000
MAX_LISTED = 1000
MAX_COMMITS_NAMED = 20
TOO_SHALLOW = (
    "has none of the commits of the other clone, which is shallow. If they are of one "
    "repository, run `git fetch` there, or `git fetch --unshallow` in the shallow one."
)
_GITLINK = "160000"
_FROM_INPUT = "--pathspec-from-file=-", "--pathspec-file-nul"
_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "BISECT_LOG": "bisect",
    "MERGE_HEAD": "merge",
}

ObjectId = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]
Landmarks = Annotated[list[ObjectId], Meta(max_length=MAX_LANDMARKS + 1)]
_Paths = Annotated[list[Annotated[bytes, Meta(max_length=4096)]], Meta(max_length=MAX_LISTED)]


class WorkSnapshot(Struct, frozen=True):
    # '' on a detached HEAD.
    branch: Annotated[str, Meta(max_length=4096)]
    # None on a branch with no commit.
    head: ObjectId | None
    # Trees: of the index, and of all files that are not ignored.
    staged: ObjectId
    files: ObjectId
    # Those of `git add --intent-to-add`.
    intended: _Paths = []
    # Submodules and other repositories inside it, whose files do not travel.
    left_out: _Paths = []
    # The files that go as they are on disk, by the filter that they are under.
    filtered: dict[str, _Paths] = {}
    # Files and folders that others cannot read. If they are too many to list, all become so.
    private: _Paths | None = []


class Diffed(NamedTuple):
    # The commit that the diff applies to, if there is one.
    base: str
    # The files under a filter, and the submodules and other repositories inside it.
    left_out: list[str]
    inner: list[str]
    # The changed files outside the folder.
    outside: list[str]
    # The newest commits, if no remote has any of its history. The diff then holds none of them.
    commits: list[str]


def is_home(checkout: Checkout) -> bool:
    """A repository of dotfiles, whose untracked files are all of the user's keys and logins."""
    return Path(real_path(Path.home())).is_relative_to(real_path(checkout.top))


def is_ignored(top: str, folder: str) -> bool:
    """Whether a folder within a checkout has files, and git ignores them all."""
    if folder == top or not os.path.isdir(folder) or not os.listdir(folder):
        return False
    return not WritingGit(top).do("ls-files", "-co", "--exclude-standard", "--", folder)


def under_way(checkout: Checkout) -> str:
    """The operation that was begun there and is not finished, or ''."""
    marks = (name for name in _UNDER_WAY if os.path.exists(os.path.join(checkout.git_dir, name)))
    return _UNDER_WAY.get(next(marks, ""), "")


def check_can_be_taken(checkout: Checkout) -> None:
    """Refuses a checkout whose state a snapshot would not hold."""
    git, top = WritingGit(checkout.top), checkout.top
    annex.refuse_move(top)
    if doing := under_way(checkout):
        raise HcomError(f"a {doing} is under way in {top}. Finish or abort it first.")
    if git.do("ls-files", "--unmerged"):
        raise HcomError(f"{top} has unresolved conflicts. Resolve them first.")
    for path in submodules(git, top):
        inner = WritingGit(os.path.join(top, path))
        if inner.has_changes() or inner.maybe("rev-list", "-1", "HEAD", "--not", "--remotes"):
            raise HcomError(
                f"the submodule {text.one_line(path)} has work that would be left behind. "
                "Commit and push that first."
            )
    check_size(git)


def check_size(git: WritingGit) -> bool:
    """Returns whether any file is untracked, or differs from the index."""
    top = git.folder
    changed = git.names("ls-files", "--others", "--modified", "--exclude-standard")
    sizes = {path: _size(os.path.join(top, path)) for path in changed}
    if sum(sizes.values()) > MAX_CHANGED_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise HcomError(
            f"the uncommitted files in {top} are over 1 GiB; the largest is "
            f"{text.one_line(largest)}. Have git ignore what need not travel."
        )
    return bool(changed)


def landmarks(checkout: Checkout) -> list[str]:
    """Commits of HEAD's history, down to its first, by which to learn what another clone lacks."""
    commits = WritingGit(checkout.top).maybe("rev-list", "HEAD", "--").split()
    newest, older = commits[:NEWEST_LANDMARKS], commits[NEWEST_LANDMARKS:]
    stride = len(older) // (MAX_LANDMARKS - NEWEST_LANDMARKS) + 1
    return list(dict.fromkeys([*newest, *older[::stride], *commits[-1:]]))


def held(checkout: Checkout, commits: Sequence[str]) -> list[str]:
    """Those of `commits` that this clone has."""
    return WritingGit(checkout.top).do(*LIST_HELD, feed=_lines(commits)).split() if commits else []


def is_shallow(checkout: Checkout) -> bool:
    return WritingGit(checkout.top).do("rev-parse", "--is-shallow-repository") == "true"


def why_unrelated(checkout: Checkout, commits: Sequence[str], *, of_shallow: bool) -> str:
    """Words to follow its path, if it has a whole history with none of these commits in it.

    A shallow clone's commits may all be newer than its own, so they prove nothing.
    """
    is_whole = not is_shallow(checkout) and WritingGit(checkout.top).commit("HEAD")
    if not (commits and is_whole) or held(checkout, commits):
        return ""
    return TOO_SHALLOW if of_shallow else "is a clone of another repository."


def take(checkout: Checkout, theirs: Sequence[str], scratch: Path) -> WorkSnapshot:
    """Write to the two packs in `scratch` all that a clone with the commits `theirs` lacks."""
    check_can_be_taken(checkout)
    git, known = _on_scratch(checkout, scratch), [f"^{each}" for each in held(checkout, theirs)]
    snapshot = _describe(git, known)
    # Unless it is named, the tree of a commit that is left out still goes along with another tree.
    known += [f"{known[0]}^{{tree}}"] if known else []
    packs.write(git, [*filter(None, [snapshot.head]), snapshot.staged, *known], scratch / PACK)
    packs.write(git, [snapshot.files, f"^{snapshot.staged}"], scratch / UNSTAGED, with_lfs=False)
    return _with_protections(git, snapshot)


def fingerprint(top: str, scratch: Path) -> str:
    """Changes with any commit, staging, edit or new repository in a worktree."""
    git = _on_scratch(worktrees.checkout_around(top), scratch)
    check_size(git)
    now = _describe(git, None)
    return f"{now.branch} {now.head} {now.staged} {now.files} {now.left_out}"


def write_diff(checkout: Checkout, folder: str, scratch: Path, patch: Path) -> Diffed:
    """The work in a folder that no remote has, untracked files too, as `git apply` takes it.

    Files under a filter are left out: no filter is run, and nothing is known of the reader's clone.
    """
    git = _on_scratch(checkout, scratch)
    check_size(git)
    inner = [*submodules(git, git.folder), *add_all(git)]
    # Only a branch with no commit has no HEAD. One that cannot be read is an error.
    head = git.maybe("rev-parse", "--quiet", "--verify", "HEAD")
    unpushed = git.do("rev-list", "--boundary", head, "--not", "--remotes").split() if head else []
    shared = next((each[1:] for each in unpushed if each.startswith("-")), "")
    base = shared or head
    listing = "rev-list", "--oneline", f"-{MAX_COMMITS_NAMED}", "HEAD", "--"
    commits = git.do(*listing).splitlines() if unpushed and not shared else []
    against = "--cached", base or git.do("mktree"), "--", folder
    raw = git.names("diff-index", "--no-renames", *against)
    changes = dict(zip(raw[1::2], map(str.split, raw[::2]), strict=True))
    everywhere = git.names("diff-index", "--no-renames", "--name-only", *against[:2], "--")
    outside = [path for path in everywhere if path not in changes]
    filters = filtered.filters_of(git, [*changes])
    blobs = {path: changes[path][2:4] for path, name in filters.items() if name == annex.FILTER}
    annexed = annex.stand_ins(git, [each for both in blobs.values() for each in both])
    left_out = [path for path in filters if path not in blobs or annexed.intersection(blobs[path])]
    # Each gets back the mode and the content that it has in the base.
    undoing = [f"{changes[path][0][1:]} {changes[path][2]}\t{path}" for path in left_out]
    git.do("update-index", "-z", "--index-info", feed=nul_separated(undoing))
    options = "-p", "--binary", "--find-renames", "--no-ext-diff", "--no-textconv"
    with patch.open("wb") as file:
        git.do("diff-index", *options, *against, into=file)
    below = [each for each in inner if Path(git.folder, each).is_relative_to(folder)]
    return Diffed(base, left_out, below, outside, commits)


def take_in(checkout: Checkout, snapshot: WorkSnapshot, scratch: Path) -> None:
    """Add the objects to a clone. No ref changes."""
    annex.refuse_move(checkout.top)
    git = WritingGit(checkout.top)
    packs.take_in(git, scratch / PACK)
    # Git fails to read another worktree that is just being made.
    walking = "rev-list", "--quiet", "--objects", "--missing=allow-promisor", "--single-worktree"
    try:
        git.do(*walking, snapshot.staged, *filter(None, [snapshot.head]), "--not", "--all")
    except HcomError:
        raise HcomError(
            f"{checkout.top} lacks older commits that the work builds on, as one of the two "
            "clones is shallow. Run `git fetch` there, or `git fetch --unshallow` in that one."
        ) from None


def restore(worktree: Worktree, snapshot: WorkSnapshot, scratch: Path) -> None:
    """Make the worktree, with the snapshot's files and index."""
    worktrees.make(worktree, with_files=False)
    top, apart = worktree.path, scratch / "unstaged-objects"
    (apart / "pack").mkdir(parents=True)
    with (scratch / UNSTAGED).open("rb") as file:
        WritingGit(top, {"GIT_OBJECT_DIRECTORY": str(apart)}).do("index-pack", "--stdin", feed=file)
    both = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": json.dumps(str(apart), ensure_ascii=False)}
    usual = os.stat(top).st_mode
    umask = 0o077 if snapshot.private is None else WritingGit(top).umask()
    plain = WritingGit(top, both, umask=umask)
    # A filter may make a ref of what it sees, so it never sees an object that the clone lacks.
    filtering = WritingGit(top, filters=True, umask=umask)
    os.chmod(top, usual & ~0o077)  # Until each file in it has its own mode.
    plain.do("read-tree", snapshot.files)
    wanted = {name: [*map(os.fsdecode, paths)] for name, paths in snapshot.filtered.items()}
    filtered.check_kept(plain, worktree.clone, wanted)
    changed, paths = set(_unstaged(plain, snapshot)), plain.names("ls-files")
    # Without --force, one of two names that this disk cannot tell apart is an error, and no loss.
    writing = "checkout-index", "-z", "--stdin"
    as_they_are = nul_separated([each for each in paths if each in changed])
    plain.do(*writing, feed=as_they_are)
    plain.do("update-index", "--force-remove", "-z", "--stdin", feed=as_they_are)
    filtering.do(*writing, feed=nul_separated([each for each in paths if each not in changed]))
    if snapshot.private is not None:
        private = set(map(os.fsdecode, snapshot.private))
        private_files.close(top, paths, private)
        if private_files.TOP not in private:
            os.chmod(top, usual)
    plain.do("read-tree", snapshot.staged)
    if intended := [path for path in map(os.fsdecode, snapshot.intended) if path in changed]:
        adding = "add", "--intent-to-add", "--force", *_FROM_INPUT
        WritingGit(top, umask=umask).do(*adding, feed=nul_separated(intended))
    filtering.maybe("update-index", "-q", "--refresh")


def _unstaged(git: WritingGit, snapshot: WorkSnapshot) -> list[str]:
    comparing = "-r", "--name-only", "--no-renames", "--diff-filter=d"
    return git.names("diff-tree", *comparing, snapshot.staged, snapshot.files)


def _with_protections(git: WritingGit, snapshot: WorkSnapshot) -> WorkSnapshot:
    by_filter: dict[str, list[bytes]] = {}
    for path, name in filtered.filters_of(git, _unstaged(git, snapshot)).items():
        by_filter.setdefault(name, []).append(os.fsencode(path))
    private = [*map(os.fsencode, private_files.among(git.folder, git.names("ls-files")))]
    return replace(
        snapshot,
        filtered={
            text.repaired(name): paths[:MAX_LISTED]
            for name, paths in by_filter.items()
            if filtered.is_set_up(git.folder, name)
        },
        private=private if len(private) <= MAX_LISTED else None,
    )


def _on_scratch(checkout: Checkout, scratch: Path) -> WritingGit:
    """A git with a copy of the index, and a folder of its own for new objects."""
    (scratch / "objects" / "info").mkdir(parents=True, exist_ok=True)
    own = os.fsencode(os.path.join(checkout.common_dir, "objects"))
    (scratch / "objects" / "info" / "alternates").write_bytes(own + b"\n")
    index = Path(checkout.git_dir, "index")
    if index.exists():
        shutil.copy2(index, scratch / "index")  # By its time, git knows which entries to doubt.
    places = {"GIT_INDEX_FILE": scratch / "index", "GIT_OBJECT_DIRECTORY": scratch / "objects"}
    git = WritingGit(checkout.top, {name: str(path) for name, path in places.items()})
    overlooked.look_again(git)
    return git


def _describe(git: WritingGit, known: Sequence[str] | None) -> WorkSnapshot:
    head, staged = git.commit("HEAD"), git.do("write-tree")
    intended = git.names("diff-files", "--name-only", "--diff-filter=A")
    left_out = [*submodules(git, git.folder), *add_all(git)]
    if known is not None:
        _add_filtered(git, head, known)
    branch = git.maybe("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/")
    to_add, inner = ([*map(os.fsencode, each[:MAX_LISTED])] for each in (intended, left_out))
    files = git.do("write-tree")
    return WorkSnapshot(text.repaired(branch), head or None, staged, files, to_add, inner)


def add_all(git: WritingGit) -> list[str]:
    """As `git add -A`, but for untracked repositories, which it returns."""
    untracked = git.names("ls-files", "--others", "--exclude-standard")
    comparing = "diff-files", "--name-only", "--ignore-submodules=dirty"
    gone, changed = (git.names(*comparing, f"--diff-filter={each}") for each in "Dd")
    # These go first, as a link or a file may now stand where their folder was.
    git.do("update-index", "--force-remove", "-z", "--stdin", feed=nul_separated(gone))
    changed += [each for each in untracked if not each.endswith("/")]
    # A file that was deleted in a conflict is among these.
    adding = "--add", "--remove", "--replace", "-z", "--stdin"
    git.do("update-index", *adding, feed=nul_separated(changed))
    return [each.rstrip("/") for each in untracked if each.endswith("/")]


def _add_filtered(git: WritingGit, head: str, known: Sequence[str]) -> None:
    """Take from the disk each filtered file that is staged, or is in a commit that travels."""
    news = set(git.names("diff-index", "--cached", "--name-only", head or git.do("mktree")))
    if head:
        commits = git.do("rev-list", "--stdin", feed=_lines([head, *known])).split()
        listing = "--stdin", "-r", "--root", "--name-only", "--no-commit-id"
        news.update(git.names("diff-tree", *listing, feed=_lines(commits)))
    paths = [each for each in git.names("ls-files") if each in news]
    paths = [*filtered.filters_of(git, paths)]
    if files := [each for each in paths if os.path.isfile(os.path.join(git.folder, each))]:
        git.do("add", "--renormalize", *_FROM_INPUT, feed=nul_separated(files))


def gitlinks(git: WritingGit) -> list[str]:
    entries = (each.partition("\t") for each in git.names("ls-files", "--stage"))
    return [path for about, _, path in entries if about.startswith(_GITLINK)]


def submodules(git: WritingGit, top: str) -> list[str]:
    """Those that are checked out."""
    return [path for path in gitlinks(git) if checkout_at(os.path.join(top, path))]


def _size(path: str) -> int:
    return os.lstat(path).st_size if os.path.lexists(path) else 0


def _lines(words: Sequence[str]) -> bytes:
    return "".join(f"{each}\n" for each in words).encode()
