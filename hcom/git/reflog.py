"""Which commits were made in a checkout, and on which branch, from the reflog of its HEAD.

Refs alone cannot tell a branch that was merged by fast-forward from one that never had a commit,
and say nothing of a branch that has been deleted.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hcom.git.runner import Git

MAX_ENTRIES = 5000
# In place of a bookmark that could not be read: wherever the reflog ends when it is next read.
NEXT_LOOK = "?"

_NEW = re.compile(r"(commit( \((initial|amend)\))?|am|revert): ")
_COPIED = re.compile(
    r"cherry-pick: |[^:]*\((pick|reword|edit|squash|fixup|continue|cherry-pick)\): "
)
_SWITCH = re.compile(r"checkout: moving from (\S+) to (\S+)")
_REBASE = re.compile(r"[^:]*\((start|finish|abort)\): (?:returning to refs/heads/(\S+))?")
_RENAME = re.compile(r"Branch: renamed refs/heads/(\S+) to refs/heads/(\S+)")
_COMMIT = re.compile(r"[0-9a-f]{40,64}")


class Entry(NamedTuple):
    commit: str
    second: str
    # How many entries before it are the same in every other way.
    repeat: int
    message: str


class Made(NamedTuple):
    # '' on a detached HEAD.
    branch: str
    commit: str
    # False for a copy of an earlier commit, as a rebase makes.
    is_new: bool


def read(git: Git, ref: str = "HEAD") -> list[Entry]:
    """Oldest first. Empty for a ref that has no commit or no reflog."""
    options = "--walk-reflogs", "--date=unix", "--format=%H %gd %gs", "--ignore-missing"
    listing = git.run("log", *options, f"-{MAX_ENTRIES}", ref, "--")
    entries, seen = [], Counter[str]()
    for line in filter(None, reversed(listing.split("\n"))):
        commit, selector, message = line.split(" ", 2)
        entries.append(Entry(commit, selector.rpartition("{")[2].rstrip("}"), seen[line], message))
        seen[line] += 1
    return entries


def bookmark(entries: Sequence[Entry]) -> str:
    """Names the last of `entries`, in a way that outlasts the expiry of older ones."""
    return "{} {} {}\t{}".format(*entries[-1]) if entries else ""


def position(entries: Sequence[Entry], mark: str) -> int:
    """How many entries there are up to a bookmark. All, if it has expired."""
    if not mark:
        return 0
    head, _, message = mark.partition("\t")
    match head.split():
        case [commit, second, repeat]:
            wanted = Entry(commit, second, int(repeat), message)
        case [_, commit, *_, second, _]:  # hcom 0.1.0 kept a whole line of git's file.
            wanted = Entry(commit, second, 0, message)
        case _:
            return len(entries)
    return entries.index(wanted) + 1 if wanted in entries else len(entries)


def has_commits(entries: Sequence[Entry]) -> bool:
    return any(_NEW.match(entry.message) for entry in entries)


def was_rewritten(entries: Sequence[Entry], commit: str) -> bool:
    """Whether HEAD went on from a commit on the same branch, as by an amend or a reset."""
    steps = itertools.pairwise(entries)
    return any(
        old.commit == commit != new.commit and not _SWITCH.match(new.message) for old, new in steps
    )


def has_just_switched(entries: Sequence[Entry]) -> bool:
    return bool(entries and _SWITCH.match(entries[-1].message))


def first_branch(entries: Sequence[Entry]) -> str:
    """The branch that the checkout started on, if it has ever left it."""
    switches = (_SWITCH.match(entry.message) for entry in entries)
    return next((match[1] for match in switches if match), "")


def made_since(entries: Sequence[Entry], start: int, current: str) -> list[Made]:
    """The commits from the entry `start` on, oldest first. HEAD is now on the branch `current`."""
    made: list[Made] = []
    # An entry does not name its branch: that is learnt when HEAD next leaves it.
    unnamed: list[Made] = []
    rebasing: list[Made] | None = None

    def named(commits: list[Made], branch: str) -> list[Made]:
        return [each._replace(branch=branch) for each in commits]

    for index, (new, _, _, message) in enumerate(entries[start:], start):
        old = entries[index - 1].commit if index else ""
        if _NEW.match(message) or _COPIED.match(message):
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
