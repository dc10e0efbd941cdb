"""Putting hooks into a tool's own files for good, and taking exactly those out again.

A record in HCOM_DIR remembers each file as it was. One that nobody has changed since gets its old
bytes back; from any other, only our part is removed. A file that cannot be parsed is never written.
"""

import contextlib
import copy
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

import msgspec

from hcom import platform
from hcom.errors import HcomError
from hcom.platform.files import write_atomic
from hcom.platform.home import make_home
from hcom.tools.session import Environ

LEDGER = "hooks.json"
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

    def read(self) -> Content:
        try:
            return self.path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def state(self) -> PatchState:
        with self.explained():
            now = self.read()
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


def own_file(path: Path, content: str) -> Patch:
    """A file that is wholly hcom's."""
    return Patch(path, lambda _: content.encode(), lambda _: None)


def _json_like(source: str, document: object) -> bytes:
    """`document` with the indentation and line ends of `source`."""
    indent = re.search(r"^[ \t]+", source, re.MULTILINE)
    written = json.dumps(document, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"
    written = written.replace("\n", "\r\n") if "\r\n" in source else written
    return written.encode("utf-8", "backslashreplace")  # JSON can hold half a surrogate pair.


def json_file(path: Path, add: Callable[[Any], object], remove: Callable[[Any], object]) -> Patch:
    """A change to a JSON file. Both functions edit the document in place."""

    def change(old: Content, edit: Callable[[Any], object]) -> bytes:
        source = (old or b"").decode("utf-8-sig")
        before, document = (json.loads(source.strip() or "{}") for _ in range(2))
        try:
            edit(document)
        except (AttributeError, TypeError, KeyError):
            raise ValueError("it is not laid out as the tool documents") from None
        return (old or b"") if document == before else _json_like(source, document)

    return Patch(path, lambda old: change(old, add), lambda old: change(old, remove))


def json_hooks(path: Path, tool: str, ours: Mapping[str, list[Any]]) -> Patch:
    """Groups of handlers under `hooks.EVENT` in a JSON file, beside the user's own."""
    mark = re.compile(rf"""hcom(\.exe)?['"]? hook {tool} """)

    def is_ours(handler: dict[str, Any]) -> bool:
        words = [handler.get("command", ""), *handler.get("args", ())]
        return bool(mark.search(" ".join(map(str, words))))

    def replace_ours(document: dict[str, Any], added: Mapping[str, list[Any]]) -> None:
        hooks = copy.deepcopy(document.get("hooks", {}))
        found: dict[str, list[Any]] = {}
        for event, groups in list(hooks.items()):
            if not isinstance(groups, list):  # A setting about hooks.
                continue
            for group in [each for each in groups if isinstance(each, dict)]:
                if any(map(is_ours, group.get("hooks", ()))):
                    found[event] = [*found.get(event, ()), dict(group)]
                    group["hooks"] = [each for each in group["hooks"] if not is_ours(each)]
                    if not group["hooks"]:
                        groups.remove(group)
            if event in found and not groups:
                del hooks[event]
        if found != added:
            for event, groups in added.items():
                hooks.setdefault(event, []).extend(groups)
            document["hooks"] = hooks
            if not hooks:
                del document["hooks"]

    return json_file(path, lambda old: replace_ours(old, ours), lambda old: replace_ours(old, {}))


class InstalledFile(msgspec.Struct):
    tool: str
    project: str | None
    # The variables that decided where the file is.
    environ: dict[str, str]
    before: bytes | None
    after: bytes
    # The folders that were made for it, innermost first.
    folders: list[str]

    @property
    def folder(self) -> Path | None:
        return Path(self.project) if self.project else None


class InstallRecord:
    def __init__(self, home: Path, name: str = LEDGER) -> None:
        self._home, self._name = home, name

    def entries(self) -> dict[str, InstalledFile]:
        try:
            return msgspec.json.decode(
                (self._home / self._name).read_bytes(), type=dict[str, InstalledFile]
            )
        except (FileNotFoundError, msgspec.DecodeError):  # Removal works without it.
            return {}

    def untouched(self, patches: Sequence[Patch]) -> list[Patch]:
        """Those whose files are still exactly as hcom wrote them."""
        written = {Path(path): entry.after for path, entry in self.entries().items()}
        readable = (each for each in patches if os.access(each.path, os.R_OK))
        return [each for each in readable if written.get(each.path) == each.read()]

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[str, InstalledFile]]:
        make_home(self._home)
        with platform.locked(self._home / f"{self._name}.lock"):
            entries = self.entries()
            try:
                yield entries
            finally:
                write_atomic(self._home / self._name, msgspec.json.encode(entries))

    def add(
        self, tool: str, project: Path | None, environ: Environ, patches: Sequence[Patch]
    ) -> list[Path]:
        """Returns the files that changed."""
        changed = []
        with self._editing() as entries:
            for patch in patches:  # All are understood before any is written.
                patch.state()
            for patch in patches:
                with patch.explained():
                    now, known = patch.read(), entries.get(str(patch.path))
                    after, before = patch.add(now), _without(patch, now, known)
                if after != now:
                    folders = [str(each) for each in patch.path.parents if not each.exists()]
                    write_atomic(patch.path, after, mode=None)
                    folders = known.folders if known else folders
                    where = str(project) if project else None
                    entries[str(patch.path)] = InstalledFile(
                        tool, where, dict(environ), before, after, folders
                    )
                    changed.append(patch.path)
        return changed

    def remove(self, patches: Sequence[Patch]) -> list[Path]:
        """Returns the files that changed."""
        changed = []
        with self._editing() as entries:
            for patch in reversed(patches):
                with patch.explained():
                    now, known = patch.read(), entries.get(str(patch.path))
                    before = _without(patch, now, known)
                if before != now:
                    if before is None:
                        patch.path.unlink()
                    else:
                        write_atomic(patch.path, before, mode=None)
                    changed.append(patch.path)
                for folder in entries.pop(str(patch.path)).folders if known else ():
                    with contextlib.suppress(OSError):  # It has come to hold something else.
                        os.rmdir(folder)
        return changed


def _without(patch: Patch, now: Content, known: InstalledFile | None) -> Content:
    if known and known.after == now:
        return known.before
    return None if now is None else patch.remove(now)
