"""What one clone lacks of another's history, as one file: the content that LFS keeps, then a pack.

Git has only a pointer to such content, and a commit that came without it could be neither checked
out nor pushed. Each piece is a line with its hash and size, and then its bytes.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from hcom.errors import HcomError
from hcom.git import filtered
from hcom.git.runner import WritingGit

_POINTER = re.compile(r"^oid sha256:([0-9a-f]{64})\r?\nsize \d+", re.MULTILINE)
_MAX_POINTER_BYTES, _CHUNK_BYTES = 1024, 2**20
_HEADING = re.compile(rb"([0-9a-f]{64}) (\d+)\n")


def write(git: WritingGit, revisions: Sequence[str], path: Path, *, with_lfs: bool = True) -> None:
    """`revisions` are as `git rev-list` takes them."""
    feed = "".join(f"{each}\n" for each in revisions).encode()
    with path.open("wb") as file:
        for content in _lfs_content(git, feed) if with_lfs else ():
            file.write(f"{content.name} {content.stat().st_size}\n".encode())
            with content.open("rb") as source:
                shutil.copyfileobj(source, file)
        file.flush()
        packing = "pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset"
        git.do(*packing, feed=feed, into=file)


def take_in(git: WritingGit, path: Path) -> None:
    """The commits come last, as a clone that has them is not sent their content again."""
    with path.open("rb", buffering=0) as file:  # Git goes on reading from where this stops.
        start, store = 0, None
        while heading := _HEADING.fullmatch(file.readline(100)):
            if not (store or filtered.is_set_up(git.folder, "lfs")):
                raise HcomError(
                    f"{git.folder} lacks Git LFS, which this work needs. "
                    "Run `git lfs install` there."
                )
            store = store or _lfs_store(git)
            _keep(file, int(heading[2]), _place_in(store, heading[1].decode()))
            start = file.tell()
        file.seek(start)
        git.do("index-pack", "--stdin", feed=file)


def pointers_in(top: str) -> list[str]:
    """The files of a worktree that hold LFS's pointer, in place of their content."""
    git = WritingGit(top)

    def is_pointer(path: Path) -> bool:
        try:
            is_small = path.is_file() and path.lstat().st_size <= _MAX_POINTER_BYTES
            is_small = is_small and not path.is_symlink()
            return is_small and bool(_POINTER.search(path.read_text("latin-1")))
        except OSError:
            return False

    filters = filtered.filters_of(git, git.names("ls-files"))
    return [path for path, name in filters.items() if name == "lfs" and is_pointer(Path(top, path))]


def _lfs_store(git: WritingGit) -> Path:
    common = git.do("rev-parse", "--git-common-dir")
    return Path(git.folder, common, git.maybe("config", "lfs.storage") or "lfs", "objects")


def _place_in(store: Path, sha256: str) -> Path:
    return store / sha256[:2] / sha256[2:4] / sha256


def _lfs_content(git: WritingGit, revisions: bytes) -> list[Path]:
    """What this clone has never fetched is on the server, where the other gets it too."""
    if not (store := _lfs_store(git)).is_dir():
        return []
    objects = git.do("rev-list", "--objects", "--no-object-names", "--stdin", feed=revisions)
    rows = map(str.split, git.do("cat-file", "--batch-check", feed=objects.encode()).splitlines())
    small = [row[0] for row in rows if row[1] == "blob" and int(row[2]) <= _MAX_POINTER_BYTES]
    hashes = _POINTER.findall(git.do("cat-file", "--batch", feed="\n".join(small).encode()))
    return [*filter(Path.is_file, (_place_in(store, each) for each in dict.fromkeys(hashes)))]


def _keep(source: IO[bytes], size: int, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        digest, part = hashlib.sha256(), Path(scratch, "part")
        with part.open("wb") as file:
            while chunk := source.read(min(size - file.tell(), _CHUNK_BYTES)):
                file.write(chunk)
                digest.update(chunk)
        if digest.hexdigest() != path.name:
            raise HcomError(
                f"the LFS object {path.name} is damaged. Run `git lfs fsck` where it came from."
            )
        os.replace(part, path)
