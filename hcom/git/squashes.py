"""Recognising a squash whose conflicts were resolved by hand, which no patch id can do.

Either git's own message names the last commit, or one commit makes the branch's whole change:
exactly where the default branch had left the lines alone, and somehow where it had not.
"""

from hcom.git import hunks
from hcom.git.hunks import MAX_FILES, MAX_LINES, Change, FileChange, Hunk, Span
from hcom.git.runner import Git

MAX_CANDIDATES = 20
# One line in common could be chance.
MIN_LINES_KEPT = 2


def is_named(git: Git, tip: str, paths: set[str], span: tuple[str, ...]) -> bool:
    """Whether a commit in `span` has the message that `git merge --squash` wrote for `tip`.

    It must change one of `paths`, if any are known, or it took nothing but the message.
    """
    wanted = "--grep=^Squashed commit of the following:$", f"--grep=^commit {tip}\\( (.*\\)*$"
    named = git.maybe("rev-list", "--basic-regexp", "--all-match", *wanted, *span, "--").split()
    return any(not paths or paths & git.differing(f"{each}^", each) for each in named)


def is_resolved(git: Git, base: str, tip: str, paths: set[str], span: tuple[str, ...]) -> bool:
    """Whether a commit in `span` makes the change from `base` to `tip`, which is in `paths`."""
    if len(paths) > MAX_FILES:
        return False
    # It changes all of the paths, so the history of any one of them has it.
    candidates = git.run("rev-list", "--no-merges", *span, "--", min(paths)).split()
    if not candidates or git.lines_changed(base, tip) > MAX_LINES:
        return False
    work = hunks.between(git, base, tip, paths)
    for commit in candidates[:MAX_CANDIDATES]:
        if not (parent := git.commit(f"{commit}^")):
            continue
        landed = hunks.between(git, parent, commit, paths)
        if _keeps_most(work, landed):
            meanwhile = hunks.between(git, base, parent, paths)
            if all(
                _covers(landed.get(name, FileChange()), file, meanwhile.get(name, FileChange()))
                for name, file in work.items()
            ):
                return True
    return False


def _keeps_most(work: Change, landed: Change) -> bool:
    ours = hunks.telling_lines(work)
    kept = len(ours & hunks.telling_lines(landed))
    return kept >= MIN_LINES_KEPT and 2 * kept >= len(ours)


def _covers(landed: FileChange, work: FileChange, meanwhile: FileChange) -> bool:
    if work.blob and work.blob == landed.blob:
        return True
    made = {tuple(hunk.lines) for hunk in landed.hunks}

    def has_landed(hunk: Hunk) -> bool:
        conflicts = (each.after for each in meanwhile.hunks if _touch(each.before, hunk.before))
        return tuple(hunk.lines) in made or any(
            _touch(conflict, each.before) for conflict in conflicts for each in landed.hunks
        )

    return bool(work.hunks) and all(map(has_landed, work.hunks))


def _touch(one: Span, other: Span) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]
