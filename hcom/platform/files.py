"""Writing files that people and other programs also use.

A reader sees the old content or the new, never a part, even after a power cut. A symbolic link
stays a link: what it points to is replaced, so a file kept in a dotfiles repository stays there.
"""

import contextlib
import errno
import os
import re
import shlex
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from hcom.errors import HcomError
from relay import disk

PRIVATE = 0o600
BUSY_TRIES, BUSY_RETRY_S = 100, 0.02
# Linux's FS_IOC_GETVERSION.
_GET_GENERATION = 0x80087601


def write_atomic(path: Path, data: bytes, mode: int | None = PRIVATE) -> None:
    """Replace the content of `path`, making its folder if need be.

    With `mode=None` a file that exists keeps its permissions, and a new one is private.
    """
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    if mode is None:
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else PRIVATE
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.chmod(draft, mode)
            disk.sync(descriptor)
        once_unread(lambda: os.replace(draft, target))
    except BaseException:
        os.unlink(draft)
        raise
    sync_folder(target.parent)


def once_unread(change: Callable[[], object]) -> None:
    """Windows refuses to replace or delete a file for as long as anyone is reading it."""
    for _ in range(BUSY_TRIES if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            change()
            return
        time.sleep(BUSY_RETRY_S)
    change()


def check_writable(path: Path) -> None:
    """A file that is marked read-only is not replaced, even where its folder would allow that."""
    target = Path(os.path.realpath(path))
    nearest = next(each for each in (target, *target.parents) if os.path.exists(each))
    if not (os.access(nearest, os.W_OK) and nearest.stat().st_mode & 0o222):
        cause = "it is" if nearest == path else f"{nearest} is"
        raise HcomError(
            f"cannot change {path}: {cause} read-only. Make it writable, or make the change "
            "where that file is generated."
        )


def write_theirs(path: Path, data: bytes) -> None:
    """Change a file of the user's, keeping its mode, its owner and every link to it."""
    check_writable(path)
    found = path.stat() if path.exists() else None
    foreign = found and sys.platform != "win32" and found.st_uid != os.geteuid()
    if not (found and (found.st_nlink > 1 or foreign)):
        try:
            return write_atomic(path, data, mode=None)
        except OSError as error:  # Its folder may be read-only, or the file a mount of its own.
            if not found or error.errno not in (errno.EACCES, errno.EROFS, errno.EBUSY):
                raise
    with open(path, "r+b") as file:
        file.write(data)
        file.truncate()
        disk.sync(file.fileno())
    return None


def is_private(path: Path) -> bool:
    """Whether its own permissions keep other users out."""
    if sys.platform == "win32":
        from hcom.platform import windows_access

        return not windows_access.admits_others(str(path))
    return not path.stat().st_mode & 0o077


def privacy_command(path: Path) -> str:
    """What the user can run to make it private."""
    if sys.platform == "win32":
        from hcom.platform import windows_access

        rights = f"*{windows_access.user()}:{'(OI)(CI)' if path.is_dir() else ''}F"
        return f'icacls "{path}" /reset, then icacls "{path}" /inheritance:r /grant "{rights}"'
    return f"chmod {700 if path.is_dir() else 600} {shlex.quote(str(path))}"


def real_path(path: Path | str) -> str:
    """With no links, and with its folders spelled as on the disk, so that paths can be compared.

    A Mac's disk ignores case, and there `realpath` keeps whichever case it was given.
    """
    real = Path(os.path.realpath(path))
    if sys.platform == "darwin":
        import fcntl

        for folder in (real, *real.parents):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                spelled = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0]
                return str(Path(os.fsdecode(spelled), real.relative_to(folder)))
    return str(real)


def is_linked(path: Path) -> bool:
    """Whether the file has another name, under which deleting this one would leave it."""
    return path.is_symlink() or (path.exists() and path.stat().st_nlink > 1)


def read_or_empty(path: Path) -> str:
    """Text that `as_read` turns back into the very same bytes."""
    return path.read_bytes().decode("utf-8", "surrogateescape") if path.exists() else ""


def as_read(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def block(begin: str, lines: Iterable[str], end: str) -> str:
    """Lines to append to a file of the user's, between two comments that mark them as ours."""
    return "\n".join(["", begin, *lines, end, ""])


def without_block(text: str, begin: str, end: str) -> str:
    """The line break before a block is ours too, unless the user has since written after it."""
    ours = re.compile(f"\r?\n{re.escape(begin)}\r?\n.*?{re.escape(end)}\r?\n", re.DOTALL)
    return ours.sub(lambda found: "\n" if found.end() < len(text) else "", text)


def sync_folder(folder: Path) -> None:
    """Make a rename durable. Windows cannot open a folder, and journals renames itself."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            disk.sync(descriptor)
        finally:
            os.close(descriptor)


def folder_identity(path: str) -> str:
    """The same after a rename, or '' if the folder is not there."""
    try:
        found = os.stat(path)
    except OSError:
        return ""
    # A new folder is often given the inode of one that was just deleted.
    born = getattr(found, "st_birthtime", "")
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            born = fcntl.ioctl(folder, _GET_GENERATION, bytes(8)).hex()
    return f"{found.st_dev}:{found.st_ino}:{born}"
