"""Reading and deleting trees of files that another program may be changing."""

import errno
import os
import shutil
import stat
import sys
from pathlib import Path
from typing import BinaryIO

READ_ONLY = 0o400


def open_beneath(root: Path, path: Path) -> BinaryIO:
    """Open a regular file at or under `root`. No link below `root` is followed, even a new one."""
    if sys.platform == "win32":
        descriptor = os.open(path, os.O_RDONLY | os.O_BINARY)
        real = Path(os.path.realpath(path))
        is_sound = real == path and os.path.samestat(os.fstat(descriptor), real.stat())
    else:
        descriptor, is_sound = os.open(root, os.O_RDONLY | os.O_NONBLOCK), True
        for part in path.relative_to(root).parts:
            parent = descriptor
            try:
                descriptor = os.open(
                    part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent
                )
            finally:
                os.close(parent)
    if not (is_sound and stat.S_ISREG(os.fstat(descriptor).st_mode)):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file", str(path))
    return open(descriptor, "rb")


def is_link(found: os.stat_result) -> bool:
    """By what `lstat` says. Windows has junctions too."""
    junction = getattr(found, "st_reparse_tag", 0) == getattr(
        stat, "IO_REPARSE_TAG_MOUNT_POINT", -1
    )
    return stat.S_ISLNK(found.st_mode) or junction


def protect(path: Path) -> None:
    """Against a careless edit. Windows would then refuse to delete the file."""
    if sys.platform != "win32":
        path.chmod(READ_ONLY)


def link_or_copy(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:  # Another disk, or one with no links.
        shutil.copyfile(source, target)


def delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
