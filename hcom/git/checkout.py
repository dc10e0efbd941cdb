"""What a git checkout's own files say about it, so that nobody has to wait for git.

Nothing here raises: a file that is missing, damaged or not a regular file says nothing.
"""

import contextlib
import os
import re
from dataclasses import dataclass

from hcom import text

# The end of a reflog that is read: some thousands of entries. Other files are far smaller.
MAX_READ = 1024 * 1024
# Characters of a branch's name that are reported.
MAX_BRANCH = 200

_REMOTE = re.compile(r'^\s*\[remote "([^"\n]*)"\][^[]*?^\s*url\s*=\s*"?(.*?)"?\s*$', re.M | re.I)
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://", re.I)
_ADDRESS = re.compile(r"([\w.-]+)(?::\d+(?=/))?[:/]/*([\w./~%+-]+?)(?:\.git)?/*(?:[?#].*)?")


@dataclass(frozen=True)
class Checkout:
    top: str
    # This worktree's own git folder, and the one that all worktrees of the clone share.
    git_dir: str
    common_dir: str

    @property
    def home(self) -> str:
        """The same for all worktrees of a clone: the main one, or the bare repository."""
        if self.git_dir == self.common_dir:
            return self.top
        return _without_dot_git(self.common_dir)

    def branch(self) -> str:
        """The branch, or the short commit when HEAD is detached."""
        head = _read(self.git_dir, "HEAD")
        name = head.removeprefix("ref: refs/heads/")
        if name == ".invalid":  # The refs are in a reftable, which only git reads.
            return ""
        return (name if name != head else head[:8])[:MAX_BRANCH]

    def remote(self) -> str:
        """The URL of `origin`, or else of the first remote. It may hold credentials."""
        urls = dict(_REMOTE.findall(_read(self.common_dir, "config")))
        return str(urls.get("origin") or next(iter(urls.values()), ""))

    def source(self) -> str:
        """The `home` of the repository on this machine that this one was cloned from, or ''."""
        url = self.remote()
        path = url.removeprefix("file://")
        if not url or "\0" in path or (":" in path.partition("/")[0] and not os.path.isabs(path)):
            return ""
        return _without_dot_git(os.path.realpath(os.path.join(self.home, path)))

    def reflog(self, branch: str | None = None) -> list[str]:
        """The entries for HEAD or for a branch, oldest first."""
        if branch is None:
            return _read(self.git_dir, "logs", "HEAD").split("\n")
        return _read(self.common_dir, "logs", "refs", "heads", branch).split("\n")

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
        for path in files:
            with contextlib.suppress(OSError):
                found = os.stat(path)
                facts += found.st_ino, found.st_mtime_ns, found.st_size
        return hash(tuple(facts))


def lineage(directory: str) -> list[str]:
    """A folder's real path, and then those of the folders above it."""
    if not os.path.isabs(directory) or "\0" in directory:
        return []
    folders = [os.path.realpath(directory)]
    while (parent := os.path.dirname(folders[-1])) != folders[-1]:
        folders.append(parent)
    return folders


def checkout_at(top: str) -> Checkout | None:
    git_dir = os.path.join(top, ".git")
    if pointer := _read(git_dir).removeprefix("gitdir:").strip():  # A worktree or a submodule.
        git_dir = os.path.realpath(os.path.join(top, pointer))
    if not _read(git_dir, "HEAD"):
        return None
    common_dir = os.path.normpath(os.path.join(git_dir, _read(git_dir, "commondir")))
    return Checkout(top, git_dir, common_dir)


def branch_of(directory: str) -> str:
    """The branch, the short commit when HEAD is detached, or '' outside a checkout."""
    checkout = next(filter(None, map(checkout_at, lineage(directory))), None)
    return text.repaired(checkout.branch()) if checkout else ""


def public_address(url: str) -> str:
    """`host/path`, the same for every way to reach a remote, or '' for a local or odd one.

    The user, the password and the query, any of which can be a credential, are left out.
    """
    scheme = _SCHEME.match(url)
    rest = url[scheme.end() :] if scheme else url
    if url.startswith("file:") or os.path.isabs(url):
        return ""
    if not scheme and ":" not in rest.partition("/")[0]:
        return ""
    user, _, rest = rest.rpartition("@")
    match = _ADDRESS.fullmatch(rest)
    if not match or ("?" in user and "=" in user):  # That @ was in the query.
        return ""
    return f"{match[1]}/{match[2]}".lower()


def _without_dot_git(path: str) -> str:
    return os.path.dirname(path) if os.path.basename(path) == ".git" else path


def _read(*parts: str) -> str:
    path = os.path.join(*parts)
    if not os.path.isfile(path):  # Opening a pipe would wait for ever.
        return ""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - MAX_READ))
            return os.fsdecode(file.read(MAX_READ)).replace("\0", "").strip()
    except OSError:
        return ""
