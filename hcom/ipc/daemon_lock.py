"""The lock that a daemon holds for as long as it lives, so that a store never has two.

It is on HCOM_DIR itself, since a lock file can be deleted while it is held. It is on a file as
well: Windows and some network file systems lock no folders, and hcom 0.1.0 knows only the file.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from hcom import platform
from hcom.ipc import LOCK_FILE

# Between two tries to take it.
RETRY_S = 0.01


@contextlib.contextmanager
def held(home: Path) -> Iterator[None]:
    """Raises BlockingIOError if another process holds it."""
    with contextlib.ExitStack() as locks:
        try:
            locks.enter_context(platform.locked(home, wait=False, folder=True))
        except BlockingIOError:
            raise
        except OSError:
            pass  # This system cannot lock a folder.
        locks.enter_context(platform.locked(home / LOCK_FILE, wait=False))
        yield


def is_held(home: Path) -> bool:
    try:
        with held(home):
            return False
    except BlockingIOError:
        return True
