"""Carrying out changes to a tool's own files, and remembering how to undo them.

A record in HCOM_DIR holds each file as it was. One that nobody has changed since gets its old bytes
back; from any other, only our part is removed. A file of hcom's own that someone has edited is
copied aside before it is replaced or deleted.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from hcom import platform
from hcom.platform.files import check_writable, is_linked, write_atomic, write_theirs
from hcom.platform.home import make_home
from hcom.tools.installing import Content, Patch
from hcom.tools.session import Environ

LEDGER = "hooks.json"


class InstalledFile(msgspec.Struct):
    tool: str
    project: str | None
    # The variables that decided where the file is.
    environ: dict[str, str]
    before: bytes | None
    after: bytes
    # The folders that were made for it, innermost first.
    folders: list[str]
    # Of the project's folder, by which it is known after a rename.
    inode: int = 0

    @property
    def folder(self) -> Path | None:
        return Path(self.project) if self.project else None

    @property
    def is_lost(self) -> bool:
        return bool(self.project and not os.path.exists(self.project))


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
        """Returns the files that changed. All are checked before any is written."""
        changed, due = [], []
        with self._editing() as entries:
            for patch in patches:
                with patch.explained():
                    now = patch.read()
                    if (after := patch.add(now)) != now:
                        check_writable(patch.path)
                        due.append((patch, now, after))
            for patch, now, after in due:
                with patch.explained():
                    known = _take_over(entries, patch.path, now)
                    before = _without(patch, now, known)
                    # One that was made for another file goes with whichever is removed last.
                    ours = {each for entry in entries.values() for each in entry.folders}
                    parents = map(str, patch.path.parents)
                    folders = [each for each in parents if each in ours or not os.path.exists(each)]
                    changed += [patch.path, *_save_edits(patch, now, known)]
                    write_theirs(patch.path, after)
                folders = known.folders if known else folders
                where = str(project) if project else None
                entries[str(patch.path)] = InstalledFile(
                    tool, where, dict(environ), before, after, folders, _inode(project)
                )
        return changed

    def lost(self, hints: Sequence[Path]) -> dict[Path, Path | None]:
        """Each project whose path is gone, and where it is: renamed, or one of `hints`."""
        gone = {(e.folder, e.inode) for e in self.entries().values() if e.folder and e.is_lost}
        return {
            old: next((new for new in (*hints, *_renamings(old)) if _inode(new) == inode > 0), None)
            for old, inode in gone
        }

    def follow(self, project: Path, patches: Sequence[Patch]) -> None:
        """Record these files of a project where it has been moved to."""
        with self._editing() as entries:
            for patch in patches:
                with contextlib.suppress(OSError):
                    if known := _take_over(entries, patch.path, patch.read()):
                        known.project = str(project)

    def remove(self, patches: Sequence[Patch]) -> list[Path]:
        """Returns the files that changed."""
        changed = []
        with self._editing() as entries:
            for patch in reversed(patches):
                if str(patch.path) not in entries and not patch.may_hold_ours():
                    continue
                with patch.explained():
                    now = patch.read()
                    known = _take_over(entries, patch.path, now)
                    if (before := _without(patch, now, known)) != now:
                        check_writable(patch.path)
                        changed += [patch.path, *_save_edits(patch, now, known)]
                        put_back(patch, before)
                if not (known and known.is_lost):  # Its project may yet turn up.
                    entries.pop(str(patch.path), None)
                for folder in _folders_made(patch, known):
                    with contextlib.suppress(OSError):  # It has come to hold something else.
                        os.rmdir(folder)
        return changed


def _inode(project: Path | None) -> int:
    return project.stat().st_ino if project and os.path.exists(project) else 0


def _renamings(gone: Path) -> list[Path]:
    """The paths that it would have if it, or a folder above it, had only a new name."""
    with contextlib.suppress(OSError, StopIteration):
        stays = next(filter(os.path.exists, gone.parents))
        return [each.joinpath(*gone.relative_to(stays).parts[1:]) for each in stays.iterdir()]
    return []


def is_blank(content: Content) -> bool:
    return b"".join((content or b"").split()) in (b"", b"{}")


def put_back(patch: Patch, content: Content) -> None:
    """None deletes the file. A link that the user made stays, unless it leads to hcom's own."""
    if content is None and is_linked(patch.path):
        content = patch.remove(patch.read() or b"")
    if content is not None:
        write_theirs(patch.path, content)
    else:
        os.unlink(os.path.realpath(patch.path))
        patch.path.unlink(missing_ok=True)


def _take_over(entries: dict[str, InstalledFile], path: Path, now: Content) -> InstalledFile | None:
    """The record of a file, which follows it if its project has been moved."""
    if str(path) not in entries:
        for old, entry in entries.items():
            if entry.is_lost and entry.after == now and Path(old).name == path.name:
                folders = [str(each) for each in path.parents][: len(entry.folders)]
                del entries[old]
                entries[str(path)] = msgspec.structs.replace(entry, folders=folders)
                break
    return entries.get(str(path))


def _without(patch: Patch, now: Content, known: InstalledFile | None) -> Content:
    if known and known.after == now:
        return known.before
    left = None if now is None else patch.remove(now)
    made_by_us = patch.own_folder or (known and known.before is None)
    return None if made_by_us and left != now and is_blank(left) else left


def _save_edits(patch: Patch, now: Content, known: InstalledFile | None) -> list[Path]:
    """Returns the copy, if one was needed. No tool loads a file of such a name."""
    if not now or patch.remove(now) is not None or now in (known and known.after, patch.add(now)):
        return []
    names = (f"{patch.path}.edited{number or ''}" for number in itertools.count())
    copy = Path(next(name for name in names if not os.path.lexists(name)))
    write_atomic(copy, now)
    return [copy]


def _folders_made(patch: Patch, known: InstalledFile | None) -> list[Path]:
    own = [at for at in patch.path.parents if patch.own_folder in (at, *at.parents)]
    return [*own, *map(Path, known.folders if known else ())]
