"""git-annex, which keeps content in a store of its own, and leaves git a link or a pointer.

It puts every file under its filter, though it keeps only some.
"""

import os
import re
from collections.abc import Sequence

from hcom.errors import HcomError
from hcom.git.runner import Git, WritingGit

FILTER = "annex"
_STAND_IN = re.compile(r"(?:/|(?:\.\./)*\.git/)annex/objects/")
_MAX_STAND_IN_BYTES = 4096


def is_set_up(top: str) -> bool:
    return bool(Git(top).maybe("config", "annex.uuid"))


def refuse_move(top: str) -> None:
    if is_set_up(top):
        raise HcomError(
            f"{top} uses git-annex, whose content hcom cannot carry. Bring the work over with "
            "`git annex sync --content`, and hand it on with `hcom send --attach-context`."
        )


def stand_ins(git: WritingGit, blobs: Sequence[str]) -> set[str]:
    """Those of these objects that are its links or pointers."""
    if not blobs:
        return set()
    sizes = git.do("cat-file", "--batch-check", feed="\n".join(blobs).encode()).splitlines()
    rows = (row for row in map(str.split, sizes) if row[1] == "blob")
    small = [row[0] for row in rows if int(row[2]) <= _MAX_STAND_IN_BYTES]
    contents = git.do("cat-file", "--batch", feed="\n".join(small).encode())
    return set(re.findall(rf"(?m)^(\w+) blob \d+\n(?={_STAND_IN.pattern})", contents))


def absent_in(top: str) -> list[str]:
    """The files of a worktree that are a link to nothing or a pointer, in place of content."""

    def is_absent(path: str) -> bool:
        try:
            if os.path.islink(path):
                return bool(_STAND_IN.match(os.readlink(path))) and not os.path.exists(path)
            if not os.path.isfile(path) or os.path.getsize(path) > _MAX_STAND_IN_BYTES:
                return False
            with open(path, encoding="latin-1") as file:
                return bool(_STAND_IN.match(file.read()))
        except OSError:
            return False

    paths = WritingGit(top).names("ls-files") if is_set_up(top) else []
    return [each for each in paths if is_absent(os.path.join(top, each))]
