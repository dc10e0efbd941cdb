"""Changes to a tool's own files, each of which knows how to take exactly itself out again.

Only what is provably hcom's is changed or removed. A file that cannot be parsed is never written.
`install_record` carries the changes out.
"""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

from hcom.errors import HcomError
from hcom.tools import jsonc, own_command
from hcom.tools.session import Environ

# Timeouts for hooks, in seconds. The daemon ends a hook that waits, so the first need only be long.
UNTIL_ENDED = 2_000_000
QUICK_S = 10

Content = bytes | None  # None is a file that does not exist.


class PatchState(StrEnum):
    INSTALLED = auto()
    OUTDATED = auto()
    ABSENT = auto()


@dataclass(frozen=True)
class Patch:
    """Both functions leave alone what is already as they want it, and may raise ValueError."""

    path: Path
    add: Callable[[Content], bytes]
    remove: Callable[[bytes], Content]
    # The folder that holds it, if that is hcom's own and goes once it is empty.
    own_folder: Path | None = None

    def read(self) -> Content:
        try:
            return self.path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def may_hold_ours(self) -> bool:
        """A file that never names hcom need not be understood to be left alone."""
        try:
            return b"hcom" in (self.read() or b"")
        except OSError:
            return False

    def state(self) -> PatchState:
        with self.explained():
            now = self.read() if self.may_hold_ours() else None
            if now is None or self.remove(now) == now:
                return PatchState.ABSENT
            return PatchState.INSTALLED if self.add(now) == now else PatchState.OUTDATED

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RecursionError) as error:
            raise HcomError(
                f"cannot understand {self.path}: {error}. It is left as it is; correct it first."
            ) from None
        except OSError as error:
            raise HcomError(f"cannot use {self.path}: {error.strerror}.") from None


@dataclass(frozen=True)
class InstallScope:
    """Where persistent hooks go: a project's folder, or with None the user's own settings."""

    project: Path | None
    environ: Environ
    hcom: str


class Installing(ABC):
    """The part of a tool that knows which of its files hcom adds to."""

    # The variables that `patches` reads to find the tool's settings.
    place_variables: Sequence[str] = ("HOME",)
    # Whether a launch relies on `patches`, as the tool cannot be given hooks for one run.
    needed_to_launch: bool = False
    # What `hcom connect` tells the user to do next.
    after_connect: str = "start it here."

    def places_in(self, environ: Environ) -> dict[str, str]:
        return {name: environ[name] for name in self.place_variables if name in environ}

    @abstractmethod
    def patches(self, place: InstallScope) -> Sequence[Patch]:
        """The changes to the user's files that install hooks for good."""

    def obstacle(self, environ: Environ, cwd: Path) -> str:
        """A setting of the tool's that keeps hcom's hooks from running, and its fix; or ''."""
        return ""

    def slash_command(self, place: InstallScope) -> Sequence[Patch]:
        """/hcom, which shows the board."""
        return ()

    def folder_tools(self, place: InstallScope, folders: list[str] | None) -> Sequence[Patch]:
        """hcom's MCP server, in one file, for these folders or with None for all that have it."""
        return ()

    def shared_tools(self, folder: str) -> Sequence[Patch]:
        """The same for everyone who clones the repository, so with no path and no secret."""
        return ()

    def status_line(self, place: InstallScope, *, below: bool = False) -> Sequence[Patch]:
        """With `below`, a status line of the user's own is kept above hcom's."""
        return ()


def not_ours(what: Path | str) -> HcomError:
    return HcomError(f"{what} is not hcom's, and is left as it is. hcom needs its name: rename it.")


def own_file(path: Path, content: str, is_ours: Callable[[bytes], bool]) -> Patch:
    """A file that is wholly hcom's. Another of that name is the user's, and stays."""

    def add(old: Content) -> bytes:
        if old and not is_ours(old):
            raise not_ours(path)
        # Git may have given it other line ends on its way from another computer.
        return old if old and old.replace(b"\r\n", b"\n") == content.encode() else content.encode()

    return Patch(path, add, lambda now: None if is_ours(now) else now)


Edit = Callable[[Any], object]


def json_file(path: Path, add: Edit, remove: Edit, *, comments: bool = False) -> Patch:
    """A change to a JSON file. Both functions edit the document in place.

    Without `comments` the tool would ignore a file that has some, so nothing is added to one.
    """

    def change(old: Content, edit: Edit, comments: bool) -> bytes:
        source = (old or b"").decode("utf-8", "surrogateescape")
        if "\0" in source:
            raise ValueError("it is not saved as UTF-8")
        before, document = (jsonc.loads(source, comments=comments) for _ in range(2))
        try:
            edit(document)
        except (AttributeError, TypeError, KeyError):
            raise ValueError("it is not laid out as the tool documents") from None
        if document == before:
            return old or b""
        return jsonc.edited(source, document).encode("utf-8", "surrogateescape")

    return Patch(
        path, lambda old: change(old, add, comments), lambda old: change(old, remove, True)
    )


def json_hooks(
    path: Path, tool: str, ours: Mapping[str, list[Any]], *, comments: bool = False
) -> Patch:
    """Groups of handlers under `hooks.EVENT` in a JSON file, beside the user's own."""
    mark = re.compile(rf"hook {tool} \w+( --standing)?")

    def is_ours(handler: dict[str, Any]) -> bool:
        words = own_command.arguments(handler.get("command"), handler.get("args"))
        return bool(mark.fullmatch(" ".join(words)))

    def merged(groups: list[Any], due: list[Any]) -> list[Any]:
        """Ours keep their places, since Codex trusts each hook by its position."""
        result, due = [], list(due)
        for group in groups:
            handlers = group.get("hooks", ()) if isinstance(group, dict) else ()
            theirs = [each for each in handlers if not is_ours(each)]
            if len(theirs) == len(handlers):
                result.append(group)
            elif theirs:
                result.append(group | {"hooks": theirs})
            elif due:
                result.append(due.pop(0))
        return result + due

    def replace_ours(document: dict[str, Any], added: Mapping[str, list[Any]]) -> None:
        old = document.get("hooks", {})
        hooks = dict(old.items())
        for event in [*old, *(each for each in added if each not in old)]:
            groups = old.get(event, [])
            if isinstance(groups, list):
                hooks[event] = merged(groups, added.get(event, []))
                if groups and not hooks[event]:
                    del hooks[event]
            elif event in added:  # Any other is a setting about hooks.
                raise TypeError(event)
        if hooks:
            document["hooks"] = hooks
        elif old:
            del document["hooks"]

    return json_file(
        path,
        lambda old: replace_ours(old, ours),
        lambda old: replace_ours(old, {}),
        comments=comments,
    )
