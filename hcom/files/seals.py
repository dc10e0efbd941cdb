"""Noticing, without reading it, that a file or anything in a folder has been changed.

All of it is given one old time. Writing to a file, or adding, replacing or removing an entry, sets
the present time, even for a user whom no mode binds.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from hcom.platform import beneath

# In 2001, and an even second, so that every file system stores it exactly.
_TIME = 1_000_000_000


def seal(path: Path) -> None:
    for each in map(Path, _tree(path)):
        if each.is_file():
            beneath.protect(each)
        os.utime(each, (_TIME, _TIME))


def is_intact(path: Path) -> bool:
    try:
        return all(os.lstat(each).st_mtime == _TIME for each in _tree(path))
    except OSError:
        return False


def _tree(path: Path) -> Iterator[str]:
    yield str(path)
    for parent, folders, files in os.walk(path):
        yield from (os.path.join(parent, name) for name in (*folders, *files))
