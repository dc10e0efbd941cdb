"""The commits that an agent has left behind in its worktree, by checking out something else.

They are never merged for it, as they may be an attempt that it gave up.
"""

from hcom.git import reflog
from hcom.git.runner import Git


def bookmark(folder: str) -> str:
    return reflog.bookmark(reflog.read(Git(folder)))


def since(folder: str, mark: str, saved: str) -> list[str]:
    """Those whose changes HEAD lacks, of `saved` and of all that were made after the bookmark."""
    git = Git(folder)
    entries = reflog.read(git)
    made = reflog.made_since(entries, reflog.position(entries, mark), "")
    unmerged = set(git.run("rev-list", saved, *(each.commit for each in made), "^HEAD").split())
    found = []
    for commit in filter(unmerged.__contains__, dict.fromkeys([saved, *(e.commit for e in made)])):
        # hcom's own branch may be at the commit that was saved.
        at = "branch", "--format=%(refname:short)", f"--points-at={commit}"
        branch = "" if commit == saved else git.run(*at).partition("\n")[0]
        if (branch or not reflog.was_rewritten(entries, commit)) and not _is_in_head(git, commit):
            found.append(f"commit {commit[:12]}" + f" ({branch})" * bool(branch))
    return found


def _is_in_head(git: Git, commit: str) -> bool:
    """As after a cherry-pick or a squash."""

    def changed(*between: str) -> set[str]:
        return set(git.run("diff-tree", "-r", "--name-only", *between).splitlines())

    if not git.run("rev-list", "--cherry-pick", "--right-only", "--no-merges", f"HEAD...{commit}"):
        return True
    fork = git.maybe("merge-base", "HEAD", commit)
    return bool(fork) and changed(fork, commit).isdisjoint(changed("HEAD", commit))
