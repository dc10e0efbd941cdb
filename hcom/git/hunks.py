"""Changes as git's hunks with no context, for comparisons that no patch id can make."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hcom.git.runner import Git

# Past these sizes a change is not read into memory.
MAX_FILES, MAX_LINES = 300, 20_000

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_LABEL = re.compile(r"[0-9a-f]{40,64}")
# The first and last gap between lines that a change reaches. Changes that share one conflict.
Span = tuple[int, int]


@dataclass
class Hunk:
    before: Span
    after: Span
    lines: list[str] = field(default_factory=list)


@dataclass
class FileChange:
    old_blob: str = ""
    blob: str = ""
    hunks: list[Hunk] = field(default_factory=list)


# By each file's heading, which is the same in every patch.
Change = dict[str, FileChange]


def between(git: Git, old: str, new: str, paths: Iterable[str]) -> Change:
    return of_each(git, [f"{new} {old}"], paths).get(new, {})


def of_each(git: Git, commits: Sequence[str], paths: Iterable[str]) -> dict[str, Change]:
    """For those commits that change some of the paths. They are named as for `Git.patch_ids`."""
    changes: dict[str, Change] = {}
    change, file = Change(), FileChange()
    for line in git.patches(commits, sorted(paths)).split("\n") if commits else ():
        if _LABEL.fullmatch(line):
            change = changes[line] = {}
        elif line.startswith("diff --git "):
            file = change[line] = FileChange()
        elif line.startswith("index "):
            file.old_blob, _, file.blob = line.split()[1].partition("..")
        elif hunk := _HUNK.match(line):
            file.hunks.append(Hunk(_span(hunk[1], hunk[2]), _span(hunk[3], hunk[4])))
        elif file.hunks and line.startswith(("+", "-")):
            file.hunks[-1].lines.append(line)
    return changes


def telling_lines(change: Change) -> set[tuple[str, str]]:
    """The changed lines that say something, as a brace or a blank one does not."""
    hunks = ((name, hunk) for name, file in change.items() for hunk in file.hunks)
    return {(name, line) for name, hunk in hunks for line in hunk.lines if re.search(r"\w", line)}


def _span(start: str, count: str | None) -> Span:
    first, size = int(start), int(count or 1)
    return (first - 1, first - 1 + size) if size else (first, first)
