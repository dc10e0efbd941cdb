"""Making a file outlast a power cut."""

import os
import sys


def sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There fsync reaches only the drive's cache.
        import contextlib
        import fcntl

        with contextlib.suppress(OSError):  # Network file systems can do no more.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
