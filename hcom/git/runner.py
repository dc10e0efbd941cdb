"""Running git. `Git` only reads, and `WritingGit` is for what a user has asked to be changed.

A repository's config can name programs: a file monitor, hooks, filters, diff drivers, and the
transports through which a partial clone fetches what it lacks. Whoever can write to a checkout,
such as an agent in a sandbox, must not get them run by the daemon, so all are turned off here.
"""

import contextlib
import copy
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO

from hcom import platform, text
from hcom.errors import HcomError
from hcom.platform.programs import located

# Enough for `status` in a very large checkout with a cold cache.
TIMEOUT_S = 60.0
# Enough to check out or pack a very large repository.
WRITING_TIMEOUT_S = 1800.0

_SETTINGS = {"core.fsmonitor": "false", "core.hooksPath": os.devnull, "log.showSignature": "false"}
_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}
# They say where the user's own settings are, and so which files are ignored and must not travel.
_USERS_CONFIG = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")
_DIFF = ("diff-tree", "--stdin", "-p", "--root", "--full-index", "--no-renames")
# Lists those of the commits on its input that the clone has.
LIST_HELD = ("rev-list", "--no-walk", "--ignore-missing", "--stdin")
_NO_DRIVERS = ("--no-ext-diff", "--no-textconv", "--submodule=short")


class GitError(Exception):
    """Git is missing, refused the repository, lacks an object, or took too long."""


class Git:
    def __init__(self, folder: str, timeout: float = TIMEOUT_S) -> None:
        self.folder, self._timeout = folder, timeout
        self._settings, self._variables = dict(_SETTINGS), dict(_VARIABLES)

    def run(self, *args: str) -> str:
        with self._start(args, subprocess.DEVNULL) as process:
            return self._output(process)

    def maybe(self, *args: str) -> str:
        """The output, or '' if git fails, as it does for a name that is not there."""
        try:
            return self.run(*args)
        except GitError:
            return ""

    def commit(self, name: str) -> str:
        return self.maybe("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")

    def turn_filters_off(self) -> None:
        for name in self.maybe("config", "-z", "--name-only", "--list").split("\0"):
            if name.startswith("filter."):
                self._settings[name] = "false" if name.endswith(".required") else ""

    def has_changes(self) -> bool:
        return bool(self.changes())

    def changes(self) -> list[str]:
        """The paths with uncommitted changes."""
        self.turn_filters_off()
        # Looking inside a submodule would run git under that one's config.
        listing = "--porcelain=2", "-z", "--no-renames", "--ignore-submodules=dirty"
        fields = {"1": 8, "u": 10, "?": 1}
        lines = self.run("status", *listing).split("\0")
        return [each.split(" ", fields[each[0]])[-1] for each in lines if each[:1] in fields]

    def differing(self, one: str, other: str) -> set[str]:
        names = self.run("diff-tree", "-r", "-z", "--name-only", "--no-renames", one, other)
        return set(filter(None, names.split("\0")))

    def lines_changed(self, base: str, tip: str) -> int:
        summary = self.run("diff-tree", "-r", "--shortstat", *_NO_DRIVERS, base, tip)
        return sum(int(part.split()[0]) for part in summary.split(",")[1:])

    def fed(self, lines: Iterable[str], *args: str) -> str:
        """As `run`, with these lines on standard input."""
        with _file_of(lines) as file, self._start(args, file.fileno()) as process:
            return self._output(process)

    def patches(self, commits: Sequence[str], paths: Sequence[str]) -> str:
        """With no lines of context, each after a line that names its commit."""
        return self.fed(commits, *_DIFF, "-U0", *_NO_DRIVERS, "--", *paths)

    def patch_ids(
        self, commits: Sequence[str], context: int, paths: Iterable[str] = ()
    ) -> dict[str, str]:
        """Commit -> patch id, for those that change something.

        "COMMIT BASE" stands for all that changed from BASE to COMMIT.
        """
        with _file_of(commits) as names:
            # The patches go from one git to the other, and never through the daemon's memory.
            diffing = *_DIFF, f"-U{context}", *_NO_DRIVERS, "--", *paths
            with self._start(diffing, names.fileno()) as differ:
                assert differ.stdout
                try:
                    with self._start(("patch-id", "--stable"), differ.stdout.fileno()) as hasher:
                        lines = self._output(hasher).splitlines()
                    self._output(differ)
                finally:
                    differ.kill()
        return {commit: patch for patch, commit in map(str.split, lines)}

    def _environment(self) -> dict[str, str]:
        env = {
            k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k in _USERS_CONFIG
        }
        env |= self._variables | {"GIT_CONFIG_COUNT": str(len(self._settings))}
        for index, (name, value) in enumerate(self._settings.items()):
            env |= {f"GIT_CONFIG_KEY_{index}": name, f"GIT_CONFIG_VALUE_{index}": value}
        return env

    def _start(self, args: Sequence[str], stdin: int) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                located(["git", "-C", self.folder, *args]),
                env=self._environment(),
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            raise GitError(f"cannot run git: {error.strerror}") from None

    def _output(self, process: "subprocess.Popen[bytes]") -> str:
        try:
            output, _ = process.communicate(timeout=self._timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            raise GitError(f"git took over {self._timeout:g} s") from None
        if process.returncode:
            raise GitError(f"git exited with {process.returncode}")
        return os.fsdecode(output).rstrip("\n")


@contextlib.contextmanager
def _file_of(lines: Iterable[str]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode("".join(f"{line}\n" for line in lines)))
        file.seek(0)
        yield file


class WritingGit(Git):
    """It runs no hook. Its failures are HcomErrors, in git's own words."""

    def __init__(
        self,
        folder: str,
        variables: Mapping[str, str] | None = None,
        *,
        filters: bool = False,
        umask: int | None = None,
    ) -> None:
        """With `filters` it checks files out as the user's git would, through LFS and the like."""
        super().__init__(folder, WRITING_TIMEOUT_S)
        self._umask = umask
        # Either would write to the repository beside a scratch index.
        self._settings |= {"core.splitIndex": "false", "index.sparse": "false"}
        self._settings["core.safecrlf"] = "false"
        if filters:
            del self._variables["GIT_ALLOW_PROTOCOL"], self._variables["GIT_NO_LAZY_FETCH"]
            # The rest is still of use. `worktrees.missing_content` tells of what this leaves.
            self._variables["GIT_LFS_SKIP_DOWNLOAD_ERRORS"] = "1"
        else:
            self.turn_filters_off()
        self._variables |= variables or {}

    def do(self, *args: str, feed: bytes | IO[bytes] = b"", into: IO[bytes] | None = None) -> str:
        try:
            done = subprocess.run(
                located(["git", "-C", self.folder, *args]),
                env=self._environment(),
                input=feed if isinstance(feed, bytes) else None,
                stdin=None if isinstance(feed, bytes) else feed,
                stdout=into or subprocess.PIPE,
                stderr=subprocess.PIPE,
                timeout=self._timeout,
                umask=self.umask(),
            )
        except OSError as error:
            raise HcomError(f"cannot run git in {self.folder}: {error.strerror}.") from None
        except subprocess.TimeoutExpired:
            raise HcomError(f"`git {args[0]}` took over {self._timeout:g} s.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().splitlines()[-2:]
            raise HcomError(f"`git {args[0]}` failed: {text.one_line(' '.join(said))[-400:]}")
        return os.fsdecode(done.stdout or b"").rstrip("\n")

    def with_index(self, path: str) -> "WritingGit":
        other = copy.copy(self)
        other._variables = self._variables | {"GIT_INDEX_FILE": path}
        return other

    def umask(self) -> int:
        """The one that its folder was made under. The daemon's would make every file private."""
        if platform.WINDOWS:
            return -1
        return ~os.stat(self.folder).st_mode & 0o077 if self._umask is None else self._umask

    def names(self, command: str, *args: str, feed: bytes = b"") -> list[str]:
        """The output of a command that lists paths."""
        return [each for each in self.do(command, "-z", *args, feed=feed).split("\0") if each]


def nul_separated(paths: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
