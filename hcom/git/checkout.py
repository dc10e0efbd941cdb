"""Finding the checkout that a folder is in, and what git says of it.

Finding one runs no git. Its branch, config and reflog may, unless they are unchanged since git was
last asked, so they are never read under the store's lock. Nothing here raises.
"""

import contextlib
import functools
import itertools
import os
import re
from dataclasses import dataclass

from hcom import text
from hcom.git import configuration, reflog
from hcom.git.answers import Answers, stamps
from hcom.git.configuration import Configuration
from hcom.git.runner import Git
from hcom.platform.files import real_path

# Bytes of a file that names a folder or a branch.
MAX_READ = 8192
# Characters of a branch's name that are reported.
MAX_BRANCH = 200
# Folders that are looked at in search of the repositories below one.
MAX_SEARCHED = 2000

# In a reftable repository, the file HEAD names the branch `.invalid`.
_PLAIN_HEAD = re.compile(r"ref: refs/heads/([^.].*)|([0-9a-f]{8})[0-9a-f]{32,56}")
# What a bare repository is called when the folder around it holds its worktrees.
_NAMELESS = (".bare", "bare", ".repo")


def _ask_branch(git: Git) -> tuple[str, tuple[()]]:
    return git.run("branch", "--show-current") or git.commit("HEAD")[:8], ()


_branches = Answers(_ask_branch, "")
_configurations = Answers(configuration.read, Configuration(), lasting=True)
_bookmarks = Answers(lambda git: (reflog.bookmark(reflog.read(git)), ()), reflog.NEXT_LOOK)


@functools.lru_cache(256)
def _holders(commit: str) -> Answers[bool | None]:
    asking = "rev-list", "--no-walk", "--ignore-missing", commit, "--"
    return Answers(lambda git: (bool(git.run(*asking)), ()), None)


@dataclass(frozen=True)
class Checkout:
    top: str
    # This worktree's own git folder, and the one that all worktrees of the clone share.
    git_dir: str
    common_dir: str

    @property
    def home(self) -> str:
        """The main worktree if it is known from here, or else the repository's own folder."""
        return self.top if self.git_dir == self.common_dir else self.clone

    @property
    def clone(self) -> str:
        """The same for all worktrees of a clone, wherever its git folder is kept."""
        return _without_dot_git(self.common_dir)

    @property
    def name(self) -> str:
        around, name = os.path.split(self.home)
        outer = checkout_at(around)
        points_here = outer and outer.common_dir == self.common_dir
        if self.home == self.common_dir and (points_here or name in _NAMELESS):
            name = os.path.basename(around)
        return name.removesuffix(".git")

    def branch(self) -> str:
        """The branch, or the short commit when HEAD is detached."""
        # Spares the hook after each switch a process, where the file says it outright.
        if plain := _PLAIN_HEAD.fullmatch(_read(self.git_dir, "HEAD")):
            return (plain[1] or plain[2])[:MAX_BRANCH]
        return _branches.get(self.top, self._head_files())[:MAX_BRANCH]

    def bookmark(self) -> str:
        """Where the reflog of HEAD now ends."""
        return _bookmarks.get(self.top, self._head_files())

    def configuration(self) -> Configuration:
        own = os.path.join(self.common_dir, "config"), os.path.join(self.git_dir, "config.worktree")
        return _configurations.get(self.top, (*own, *configuration.personal_files()))

    def last_configuration(self) -> Configuration | None:
        """Never runs git, and so may be out of date."""
        return _configurations.last(self.top)

    def has_root(self, commit: str, *, asks: bool) -> bool | None:
        """None if git cannot tell, as in a shallow clone. Unless it `asks`, it never runs git."""
        files = [os.path.join(self.common_dir, each) for each in ("config", "objects/pack")]
        found = _holders(commit).get(self.top, files) if asks else _holders(commit).last(self.top)
        return found or (None if _read(self.common_dir, "shallow") else found)

    def is_part_of(self, outer: "Checkout") -> bool:
        """Whether it is a submodule or a worktree of `outer`."""
        return (self.common_dir + os.sep).startswith(outer.common_dir + os.sep)

    def source(self, url: str) -> str:
        """The `home` of the repository on this machine that a remote's URL names, or ''."""
        path = url.removeprefix("file://")
        if not url or "\0" in path or (":" in path.partition("/")[0] and not os.path.isabs(path)):
            return ""
        return _without_dot_git(real_path(os.path.join(self.home, path)))

    def _head_files(self) -> list[str]:
        names = "HEAD", "logs/HEAD", "reftable/tables.list"
        return [os.path.join(self.git_dir, name) for name in names]

    def stamp(self) -> int:
        """Changes whenever HEAD or a branch does, as git replaces the files that hold them."""
        facts: list[object] = []
        folders = [os.path.join(self.common_dir, "refs", each) for each in ("heads", "remotes")]
        folders += {os.path.join(each, "reftable") for each in (self.common_dir, self.git_dir)}
        files = [os.path.join(self.common_dir, each) for each in ("packed-refs", "config")]
        files += [os.path.join(self.git_dir, each) for each in ("HEAD", "logs/HEAD")]
        for folder in folders:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                files.append(folder)
                for entry in entries:
                    facts.append(entry.inode())
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        return hash((*facts, *stamps(files).values()))


def lineage(directory: str) -> list[str]:
    """A folder's real path, and then those of the folders above it."""
    if not os.path.isabs(directory) or "\0" in directory:
        return []
    folders = [real_path(directory)]
    while (parent := os.path.dirname(folders[-1])) != folders[-1]:
        folders.append(parent)
    return folders


def checkout_at(top: str) -> Checkout | None:
    """The worktree or the bare repository whose top this is."""
    git_dir = os.path.join(top, ".git")
    if pointer := _read(git_dir).removeprefix("gitdir:").strip():  # A worktree or a submodule.
        git_dir = real_path(os.path.join(top, pointer))
    elif os.path.islink(git_dir):  # git-annex puts a link in place of that file.
        git_dir = real_path(git_dir)
    if not _read(git_dir, "HEAD"):
        return Checkout(top, top, top) if _is_bare(top) else None
    common_dir = os.path.normpath(os.path.join(git_dir, _read(git_dir, "commondir")))
    return Checkout(top, git_dir, common_dir)


def checkouts_below(top: str) -> list[Checkout]:
    """The nearest ones. In a large tree, deep ones are missed."""
    found, queue = [], [top]
    for folder in itertools.islice(queue, MAX_SEARCHED):
        if folder != top and (checkout := checkout_at(folder)):
            found.append(checkout)
            continue
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            inner = (each for each in entries if each.is_dir(follow_symlinks=False))
            queue += sorted(each.path for each in inner if not each.name.startswith("."))
    return found


def branch_of(directory: str) -> str:
    """The branch, the short commit when HEAD is detached, or '' outside a checkout."""
    checkout = next(filter(None, map(checkout_at, lineage(directory))), None)
    return text.repaired(checkout.branch()) if checkout else ""


def _is_bare(folder: str) -> bool:
    return (
        os.path.basename(folder) != ".git"
        and all(os.path.isdir(os.path.join(folder, each)) for each in ("objects", "refs"))
        and bool(_read(folder, "HEAD"))
    )


def _without_dot_git(path: str) -> str:
    return os.path.dirname(path) if os.path.basename(path) == ".git" else path


def _read(*parts: str) -> str:
    path = os.path.join(*parts)
    if not os.path.isfile(path):  # Opening a pipe would wait for ever.
        return ""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(MAX_READ)).replace("\0", "").strip()
    except OSError:
        return ""
