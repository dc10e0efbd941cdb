"""Tracked files whose edits git does not see, as after `update-index --assume-unchanged`."""

import os
import tempfile

from hcom.git.runner import WritingGit, nul_separated

# The tags of `ls-files -v` for assume-unchanged, skip-worktree, and both.
_ASSUMED, _MARKED = "h", "hSs"


def look_again(git: WritingGit) -> None:
    """`core.ignoreStat` marks every file, so a mark is then nobody's wish. Writes the index."""
    if git.maybe("config", "--bool", "core.ignoreStat") == "true":
        paths = [each[2:] for each in git.names("ls-files", "-v") if each[0] == _ASSUMED]
        git.do("update-index", "--no-assume-unchanged", "-z", "--stdin", feed=nul_separated(paths))


def edited(git: WritingGit) -> list[str]:
    """Those that differ from the index. One that is absent, as in a sparse checkout, does not."""
    entries = [each[2:] for each in git.names("ls-files", "-v", "--stage") if each[0] in _MARKED]
    entries = [e for e in entries if os.path.lexists(os.path.join(git.folder, e.split("\t", 1)[1]))]
    if not entries:
        return []
    with tempfile.TemporaryDirectory(prefix="hcom-index-") as scratch:
        unmarked = git.with_index(os.path.join(scratch, "index"))
        unmarked.do("update-index", "-z", "--index-info", feed=nul_separated(entries))
        look_again(unmarked)
        return unmarked.names("ls-files", "--modified")
