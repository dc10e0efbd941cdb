"""Which commits were made in a checkout, and on which branch, from the reflog of its HEAD.

Refs alone cannot tell a branch that was merged by fast-forward from one that never had a commit,
and say nothing of a branch that has been deleted.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

_NEW = re.compile(r"(commit( \((initial|amend)\))?|am|revert): ")
_COPIED = re.compile(
    r"cherry-pick: |[^:]*\((pick|reword|edit|squash|fixup|continue|cherry-pick)\): "
)
_SWITCH = re.compile(r"checkout: moving from (\S+) to (\S+)")
_REBASE = re.compile(r"[^:]*\((start|finish|abort)\): (?:returning to refs/heads/(\S+))?")
_RENAME = re.compile(r"Branch: renamed refs/heads/(\S+) to refs/heads/(\S+)")
_COMMIT = re.compile(r"[0-9a-f]{40,64}")


class Made(NamedTuple):
    # '' on a detached HEAD.
    branch: str
    commit: str
    # False for a copy of an earlier commit, as a rebase makes.
    is_new: bool


def has_commits(entries: Sequence[str]) -> bool:
    return any(_NEW.match(entry.partition("\t")[2]) for entry in entries)


def first_branch(entries: Sequence[str]) -> str:
    """The branch that the checkout started on, if it has ever left it."""
    switches = (_SWITCH.match(entry.partition("\t")[2]) for entry in entries)
    return next((match[1] for match in switches if match), "")


def made_since(entries: Sequence[str], bookmark: str, current: str) -> list[Made]:
    """The commits after the entry `bookmark`, oldest first. HEAD is now on the branch `current`."""
    if bookmark and bookmark not in entries:  # It has expired, so what came after is not known.
        return []
    start = len(entries) - entries[::-1].index(bookmark) if bookmark in entries else 0
    made: list[Made] = []
    # An entry does not name its branch: that is learnt when HEAD next leaves it.
    unnamed: list[Made] = []
    rebasing: list[Made] | None = None

    def named(commits: list[Made], branch: str) -> list[Made]:
        return [each._replace(branch=branch) for each in commits]

    for entry in entries[start:]:
        commits, _, message = entry.partition("\t")
        old, new, *_ = *commits.split(), "", ""
        if (_NEW.match(message) or _COPIED.match(message)) and _COMMIT.fullmatch(new):
            one = Made("", new, bool(_NEW.match(message)))
            (unnamed if rebasing is None else rebasing).append(one)
        elif switch := _SWITCH.match(message):
            detached = _COMMIT.fullmatch(switch[1])
            # Commits on a detached HEAD belong to a branch that is then made at that commit.
            if not (detached and old == new):
                made, unnamed = made + named(unnamed, "" if detached else switch[1]), []
            rebasing = None
        elif rename := _RENAME.match(message):
            made = [e._replace(branch=rename[2]) if e.branch == rename[1] else e for e in made]
        elif rebase := _REBASE.match(message):
            if rebase[1] == "finish" and rebase[2]:
                unnamed += rebasing or []
            rebasing = [] if rebase[1] == "start" else None
    return made if rebasing is not None else made + named(unnamed, current)
