"""Recognising by its lines that a change was taken back, in any number of commits and with others.

Every hunk must be undone exactly, so later work on the same lines is no backout. Nor is a move of
them to other files.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from hcom.git import hunks
from hcom.git.hunks import Change
from hcom.git.reverts import MAX_REVERTS
from hcom.git.runner import LIST_HELD, Git, GitError

# How many of a change's longest lines are looked for in other files.
MAX_SOUGHT = 50
# Code that is moved and edited at once keeps half of its words. A changelog may have a few.
MIN_WORDS_KEPT = 4
_FLIPPED = {"+": "-", "-": "+"}
# Each of the last four overrides a setting that a user may have.
_GREP = (
    *("grep", "-F", "-I", "-h", "-f", "-"),
    *("--no-color", "--no-line-number", "--no-column", "--no-recurse-submodules"),
)


def opposed(git: Git, bases: Mapping[str, str], old: str, new: str, paths: set[str]) -> set[str]:
    """The tips, given with their bases, whose change is partly undone between `old` and `new`."""
    held = set(git.fed([*bases, *bases.values()], *LIST_HELD).split())
    ranges = [f"{tip} {base}" for tip, base in bases.items() if {tip, base} <= held]
    news = hunks.between(git, old, new, paths)
    return {tip for tip, work in hunks.of_each(git, ranges, paths).items() if _undoes(news, work)}


def _undoes(change: Change, work: Change) -> bool:
    """Whether one of its hunks only takes back lines of the work, or a whole file is as it was."""
    for name in change.keys() & work.keys():
        done, now = work[name], change[name]
        back = {_FLIPPED[line[0]] + line[1:] for hunk in done.hunks for line in hunk.lines}
        if now.blob == done.old_blob or any(back.issuperset(hunk.lines) for hunk in now.hunks):
            return True
    return False


def in_force(git: Git, base: str, tip: str, span: tuple[str, ...]) -> list[str]:
    """The commits in `span` that complete a backout, which no later one has made good."""
    if not 0 < len(paths := git.differing(base, tip)) <= hunks.MAX_FILES:
        return []
    commits = git.run("rev-list", "--no-merges", "--topo-order", *span, "--", *paths).split()
    if not commits or git.lines_changed(base, tip) > hunks.MAX_LINES:
        return []
    work, changes = hunks.between(git, base, tip, paths), hunks.of_each(git, commits, paths)
    undoing = [each for each in commits if _undoes(changes.get(each, {}), work)][:MAX_REVERTS]

    def is_made_good(backout: str) -> bool:
        later, lines = commits[: commits.index(backout)], hunks.telling_lines(work)
        # A change with no such lines, as to an image, may come back with any commit.
        alike = [c for c in later if not lines or lines & hunks.telling_lines(changes.get(c, {}))]
        return bool(_making(git, base, tip, paths, [*later[:1], *alike[:MAX_REVERTS]]))

    return [
        each
        for each in _making(git, tip, base, paths, undoing)
        if not (is_made_good(each) or _has_moved(git, base, work, each, paths))
    ]


def _making(git: Git, old: str, new: str, paths: set[str], commits: Sequence[str]) -> list[str]:
    """Those that differ from `old` in every way that `new` does."""
    if not commits:
        return []
    wanted = hunks.between(git, old, new, paths)

    def has_all(change: Change) -> bool:
        for name, file in wanted.items():
            if not (found := change.get(name)):
                return False
            made = {tuple(hunk.lines) for hunk in found.hunks}
            has_hunks = file.hunks and made.issuperset(tuple(hunk.lines) for hunk in file.hunks)
            if not (has_hunks or found.blob == file.blob):
                return False
        return True

    changes = hunks.of_each(git, [f"{each} {old}" for each in commits], paths)
    return [each for each, change in changes.items() if has_all(change)]


def _has_moved(git: Git, base: str, work: Change, commit: str, paths: set[str]) -> bool:
    """Whether the commit renames one of the files, or has the like of the new lines elsewhere."""
    listing = "diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status", "--no-commit-id"
    renamed = git.run(*listing, commit).split("\0")
    # Undoing a change that renamed a file is a rename too, but to another of its paths.
    pairs = zip(renamed[1::3], renamed[2::3], strict=True)
    if any(old in paths and new not in paths for old, new in pairs):
        return True
    added = {line[1:].strip() for _, line in hunks.telling_lines(work) if line[0] == "+"}
    words = _words(added)
    others = sorted(git.differing(f"{commit}^", commit) - paths)[: hunks.MAX_FILES]
    for file in hunks.of_each(git, [commit], others)[commit].values() if others else ():
        new = (line for hunk in file.hunks for line in hunk.lines if line[0] == "+")
        if len(words & _words(new)) >= max(len(words) / 2, MIN_WORDS_KEPT):
            return True
    sought = set(sorted(sorted(added), key=len)[-MAX_SOUGHT:])
    sought -= _found(git, base, sought)
    return bool(sought) and 2 * len(_found(git, commit, sought)) >= len(sought)


def _words(lines: Iterable[str]) -> set[str]:
    return {word for line in lines for word in re.findall(r"\w+", line)}


def _found(git: Git, commit: str, lines: set[str]) -> set[str]:
    """Those of the lines that some file has, however it indents them."""
    try:
        found = git.fed(lines, *_GREP, commit, "--") if lines else ""
    except GitError:  # As it does when it finds none.
        return set()
    return lines & {line.strip() for line in found.split("\n")}
