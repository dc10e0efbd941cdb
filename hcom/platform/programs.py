"""Finding other programs. Windows would look in the current folder first, and that may be a
stranger's repository.
"""

import errno
import os
import shutil
from collections.abc import Sequence

from hcom import platform

_USUAL_ENDINGS = ".COM;.EXE;.BAT;.CMD"


def find_program(name: str, path: str | None = None) -> str | None:
    """In the folders of `path`, which is PATH by default."""
    if not platform.WINDOWS or os.path.dirname(name):
        return shutil.which(name, path=path)  # noqa: TID251
    endings = [*filter(None, (os.environ.get("PATHEXT") or _USUAL_ENDINGS).upper().split(";"))]
    names = [name] if name.upper().endswith(tuple(endings)) else [name + end for end in endings]
    folders = (os.environ.get("PATH", "") if path is None else path).split(os.pathsep)
    files = (os.path.join(top, each) for top in folders if os.path.isabs(top) for each in names)
    return next(filter(os.path.isfile, files), None)


def located(argv: Sequence[str], path: str | None = None) -> list[str]:
    """`argv` with its program's full path. It fails as running a missing program does."""
    if not (program := find_program(argv[0], path)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), argv[0])
    return [program, *argv[1:]]


def safe_folder(wanted: str | None = None) -> str | None:
    """Where to run a shell's line. cmd looks for programs in its folder first."""
    return os.path.abspath(os.sep) if platform.WINDOWS else wanted
