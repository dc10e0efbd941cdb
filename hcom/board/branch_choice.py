"""Which of the branches that got commits during a claim has the item's work."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hcom.board.merge import Item
from hcom.board.repository import Repository
from hcom.git.checkout import checkout_at
from hcom.git.runner import Git
from hcom.git.worktrees import FOLDER
from hcom.platform.files import real_path

# A shorter word, such as "fix", could be the name of anybody's branch.
MIN_TELLING_WORD = 4
_WORD = re.compile(r"[^\W_]+")


class BranchChoice(NamedTuple):
    branch: str
    # It is only a guess, so its merge would prove nothing.
    has_rival: bool = False


def choose(worked: dict[str, str], current: str, repository: Repository) -> BranchChoice:
    """`worked` has the last commit of each branch, the latest first, or '' for uncommitted work.

    The choice is the one whose merge leaves nothing outstanding. So it is not a quick fix that was
    merged along the way, an attempt that was deleted, or a branch that a later one builds on.
    """
    if len(worked) == 1:
        return BranchChoice(next(iter(worked)))
    unlanded = [
        branch
        for branch, commit in worked.items()
        if not (commit and repository.has_landed(repository.describe((), branch, commit)))
    ]
    pending: list[str] = []
    for branch in filter(repository.tips, unlanded):
        tips = map(repository.tip, pending if worked[branch] else ())
        if not any(repository.carries(later, worked[branch]) for later in tips):
            pending.append(branch)
    if current in (pending or worked):
        return BranchChoice(current, len(pending) > 1)
    return BranchChoice([*pending, *unlanded, *worked][0], len(pending) > 1)


def begun_elsewhere(
    item: Item,
    item_id: str,
    own: str,
    repository: Repository,
    is_taken: Callable[[str], bool],
    *,
    any_worktree: bool = False,
) -> dict[str, str]:
    """As `worked`, the branches that may have its work though `own`, its checkout, shows no commit.

    They are that checkout's, those named after it, and those of worktrees made since its claim.
    With `any_worktree`, so are those of older ones that got a commit since.
    """
    found, claimed = {}, int(item.claimed)
    for branch, top in repository.local_branches().items():
        top = top and real_path(top)
        is_named = is_named_after(branch, item, item_id)
        if branch == repository.default or not (is_named or top) or is_taken(branch):
            continue
        tip = repository.tip(branch)
        is_new = Path(top).parent.name != FOLDER and (
            repository.begun_at(branch) >= claimed
            or (any_worktree and repository.committed_at(tip) >= claimed)
        )
        if not (is_named or is_new or top == own):
            continue
        if top and checkout_at(top) and not is_clean(top):
            found[branch] = ""
        elif repository.is_ahead(tip) and repository.committed_at(tip) >= claimed:
            found[branch] = tip
    return found


def is_clean(top: str) -> bool:
    return bool(checkout_at(top)) and not Git(top).has_changes()


def has_uncommitted_work(top: str, item: Item) -> bool:
    """An edit from before its claim or after its tick is a stray file, or other work."""
    end = item.ticked if item.state == "done" else math.inf
    paths = (Path(top, each) for each in Git(top).changes())
    return any(each.exists() and item.claimed <= each.stat().st_mtime <= end for each in paths)


def is_named_after(branch: str, item: Item, item_id: str) -> bool:
    """Past a prefix such as `feat/`, it has no word but the item's, and one that says something."""
    words = set(_WORD.findall(branch.rpartition("/")[2].casefold()))
    own = set(_WORD.findall(f"{item_id} {item.title}".casefold()))
    return words <= own and any(len(word) >= MIN_TELLING_WORD for word in words)
