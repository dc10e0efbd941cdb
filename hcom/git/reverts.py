"""Which commits have been reverted: by the line that git writes, or by what they change."""

import re
from collections.abc import Iterable, Sequence

from hcom.git.runner import Git

# Each one costs several runs of git for each item.
MAX_REVERTS = 20

_WORDS = "^This reverts commit "
_TARGET = re.compile(f"{_WORDS}([0-9a-f]{{7,64}})", re.M)


def in_force(git: Git, span: tuple[str, ...]) -> list[tuple[str, str]]:
    """The newest reverts in `span` that are not reverted themselves, each with its target."""
    options = "-z", "--topo-order", "--format=%H%n%B", "--basic-regexp", f"--grep={_WORDS}"
    found: list[tuple[str, str]] = []
    for entry in git.maybe("log", *options, *span, "--").split("\0"):
        commit, _, message = entry.partition("\n")
        if not any(commit.startswith(target) for _, target in found):
            found += [(commit, target) for target in _TARGET.findall(message)]
    return found[:MAX_REVERTS]


def undone_by(
    git: Git, commits: Sequence[str], context: int, paths: Iterable[str] = ()
) -> dict[str, str]:
    """For each commit, the patch id of the change that it takes back: all of it, or in `paths`."""
    if not commits:
        return {}
    rows = map(str.split, git.run("rev-list", "--no-walk", "--parents", *commits, "--").split("\n"))
    children = {row[1]: row[0] for row in rows if row[1:]}
    backwards = [f"{parent} {commit}" for parent, commit in children.items()]
    return {children[at]: patch for at, patch in git.patch_ids(backwards, context, paths).items()}
