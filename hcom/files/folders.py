"""A folder as one file: a plain tar of its regular files and folders.

It is never compressed, and a sparse file is refused, so no archive unpacks to more than its own
size. It holds no time, owner or mode, so the same folder always has the same hash.
"""

import contextlib
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO, cast

from hcom import text
from hcom.errors import BadInput
from hcom.files import labels
from hcom.files.originals import Original
from hcom.git import worktrees
from hcom.platform.beneath import is_link

MAX_ENTRIES = 20_000
MAX_DEPTH = 40
# tarfile reads a header whole, however long it claims to be.
MAX_READ = 64 * 1024


class BadFolder(BadInput):
    """Not an archive that `pack` could have made."""


def pack(root: Path, folder: Path, barred: Path, out: IO[bytes]) -> list[str]:
    """Write `folder`, which is beneath `root`, without `barred`. Returns what was left out.

    It raises `Rewritten` if a file in it was.
    """
    left_out: list[str] = []
    with tarfile.open(fileobj=out, mode="w|", bufsize=MAX_READ, encoding="utf-8") as archive:
        for count, (path, is_folder) in enumerate(_walk(folder, barred.stat(), left_out)):
            name = path.relative_to(folder)
            if count >= MAX_ENTRIES or len(name.parts) > MAX_DEPTH:
                raise BadInput(
                    f"it holds over {MAX_ENTRIES} files, or is over {MAX_DEPTH} folders deep. "
                    "Attach a part of it, or an archive"
                )
            entry = tarfile.TarInfo(name.as_posix())
            if is_folder:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(entry)
                continue
            with _reading(path), Original(root, path) as original:
                entry.size = original.size
                archive.addfile(entry, original)
    return [Path(each).relative_to(folder).as_posix() for each in left_out]


def renamed(file: IO[bytes]) -> list[str]:
    """The entries of an archive from `pack` to which `unpack` gives another name."""
    tree, found = _Tree(Path()), []
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
        for entry in archive:
            parent, _, name = entry.name.rpartition("/")
            if tree.unused(Path(parent), name).name != name:
                found.append(entry.name)
    return found


def _walk(folder: Path, barred: os.stat_result, left_out: list[str]) -> Iterator[tuple[Path, bool]]:
    """`barred` is known by identity, since a disk may take several spellings for its name."""
    entries = []
    with _reading(folder):
        for path in sorted(folder.iterdir()):
            with _reading(path):
                entries.append((path, path.lstat()))
    for path, found in entries:
        is_folder = stat.S_ISDIR(found.st_mode)
        is_plain = (is_folder or stat.S_ISREG(found.st_mode)) and not is_link(found)
        is_private = os.path.samestat(found, barred) or path.name in (".git", worktrees.FOLDER)
        if is_private or not is_plain:
            left_out.append(str(path))
            continue
        yield path, is_folder
        if is_folder:
            yield from _walk(path, barred, left_out)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    """What has just been deleted, as a running build's files are, is no longer in the folder."""
    try:
        with contextlib.suppress(FileNotFoundError):
            yield
    except PermissionError:
        raise BadInput(f"{text.one_line(text.repaired(str(path)))} may not be read") from None


class _SmallReads:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_READ:
            raise tarfile.ReadError("a header is too long")
        return self._file.read(size)


def unpack(file: BinaryIO, target: Path) -> None:
    """Fill the new, empty folder `target`. Links and devices are passed over."""
    tree, left = _Tree(target), os.fstat(file.fileno()).st_size
    try:
        reads = cast(BinaryIO, _SmallReads(file))
        with tarfile.open(fileobj=reads, mode="r:", encoding="utf-8") as archive:
            for count, entry in enumerate(archive):
                parts = [each for each in entry.name.split("/") if each not in ("", ".")]
                left -= entry.size + len(entry.name)
                if max(count, len(tree)) > MAX_ENTRIES or len(parts) > MAX_DEPTH:
                    raise tarfile.ReadError("it holds too many files")
                if entry.issparse() or entry.size < 0 or left < 0:
                    raise tarfile.ReadError("it unpacks to more than its size")
                if entry.isdir():
                    tree.folder(parts)
                elif entry.isreg() and parts and (source := archive.extractfile(entry)):
                    with open(tree.unused(tree.folder(parts[:-1]), parts[-1]), "xb") as out:
                        shutil.copyfileobj(source, out, MAX_READ // 2)
                # tarfile keeps every entry in memory, so drop the parts that can be long.
                entry.name, entry.linkname, entry.pax_headers = "", "", {}
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise BadFolder(f"it is not a folder that hcom packed ({error})") from None


class _Tree:
    """Gives each entry a harmless name that no other has, in any case."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[tuple[Path, str], Path] = {}
        self._taken: set[tuple[Path, str]] = set()
        self._variants: dict[tuple[Path, str], Iterator[str]] = {}

    def __len__(self) -> int:
        return len(self._taken)

    def folder(self, parts: list[str]) -> Path:
        path = self._root
        for part in parts:
            key = path, part[: 2 * labels.MAX_NAME]
            if key not in self._folders:
                self._folders[key] = self.unused(*key)
                self._folders[key].mkdir()
            path = self._folders[key]
        return path

    def unused(self, parent: Path, label: str) -> Path:
        name = labels.harmless(label[: 2 * labels.MAX_NAME])
        if (parent, labels.folded(name)) in self._taken:
            names = self._variants.setdefault((parent, labels.folded(name)), labels.variants(name))
            name = next(each for each in names if (parent, labels.folded(each)) not in self._taken)
        self._taken.add((parent, labels.folded(name)))
        return parent / name
