"""Recognising a squash whose conflicts were resolved by hand, which no patch id can do.

Either git's own message names the last commit, or one commit makes the branch's whole change:
exactly where the default branch had left the lines alone, and somehow where it had not.
"""

import re
from dataclasses import dataclass, field

from hcom.git.runner import Git

# Past these sizes the patches are not read into memory, and only the message can tell.
MAX_FILES, MAX_LINES, MAX_CANDIDATES = 300, 20_000, 20
# One line in common could be chance.
MIN_LINES_KEPT = 2

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
# The first and last gap between lines that a change reaches. Changes that share one conflict.
Span = tuple[int, int]


@dataclass
class _Hunk:
    before: Span
    after: Span
    lines: list[str] = field(default_factory=list)


@dataclass
class _File:
    blob: str = ""
    hunks: list[_Hunk] = field(default_factory=list)


def is_named(git: Git, tip: str, span: tuple[str, ...]) -> bool:
    """Whether a commit in `span` has the message that `git merge --squash` wrote for `tip`."""
    wanted = "--grep=^Squashed commit of the following:$", f"--grep=^commit {tip}\\( (.*\\)*$"
    return bool(git.maybe("rev-list", "--basic-regexp", "--all-match", *wanted, *span, "--"))


def is_resolved(git: Git, base: str, tip: str, paths: set[str], span: tuple[str, ...]) -> bool:
    """Whether a commit in `span` makes the change from `base` to `tip`, which is in `paths`."""
    if len(paths) > MAX_FILES:
        return False
    # It changes all of the paths, so the history of any one of them has it.
    candidates = git.run("rev-list", "--no-merges", *span, "--", min(paths)).split()
    if not candidates or git.lines_changed(base, tip) > MAX_LINES:
        return False
    work = _diff(git, base, tip, paths)
    for commit in candidates[:MAX_CANDIDATES]:
        if not (parent := git.commit(f"{commit}^")):
            continue
        landed = _diff(git, parent, commit, paths)
        if _keeps_most(work, landed):
            meanwhile = _diff(git, base, parent, paths)
            if all(
                _covers(landed.get(name, _File()), file, meanwhile.get(name, _File()))
                for name, file in work.items()
            ):
                return True
    return False


def _keeps_most(work: dict[str, _File], landed: dict[str, _File]) -> bool:
    ours = _lines(work)
    kept = len(ours & _lines(landed))
    return kept >= MIN_LINES_KEPT and 2 * kept >= len(ours)


def _lines(files: dict[str, _File]) -> set[tuple[str, str]]:
    """The changed lines that say something, as a brace or a blank one does not."""
    hunks = ((name, hunk) for name, file in files.items() for hunk in file.hunks)
    return {(name, line) for name, hunk in hunks for line in hunk.lines if re.search(r"\w", line)}


def _covers(landed: _File, work: _File, meanwhile: _File) -> bool:
    if work.blob and work.blob == landed.blob:
        return True
    made = {tuple(hunk.lines) for hunk in landed.hunks}

    def has_landed(hunk: _Hunk) -> bool:
        conflicts = (each.after for each in meanwhile.hunks if _touch(each.before, hunk.before))
        return tuple(hunk.lines) in made or any(
            _touch(conflict, each.before) for conflict in conflicts for each in landed.hunks
        )

    return bool(work.hunks) and all(map(has_landed, work.hunks))


def _touch(one: Span, other: Span) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


def _span(start: str, count: str | None) -> Span:
    first, size = int(start), int(count or 1)
    return (first - 1, first - 1 + size) if size else (first, first)


def _diff(git: Git, old: str, new: str, paths: set[str]) -> dict[str, _File]:
    """By each file's heading, which is the same in every patch."""
    files: dict[str, _File] = {}
    file = _File()
    for line in git.patch(old, new, sorted(paths)).split("\n"):
        if line.startswith("diff --git "):
            file = files[line] = _File()
        elif line.startswith("index "):
            file.blob = line.split()[1].partition("..")[2]
        elif hunk := _HUNK.match(line):
            file.hunks.append(_Hunk(_span(hunk[1], hunk[2]), _span(hunk[3], hunk[4])))
        elif file.hunks and line.startswith(("+", "-")):
            file.hunks[-1].lines.append(line)
    return files
