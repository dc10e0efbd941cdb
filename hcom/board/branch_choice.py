"""Which of the branches that got commits during a claim has the item's work."""

import re
from typing import NamedTuple

from hcom.board.merge import Item
from hcom.board.repository import Repository

# A shorter word, such as "fix", could be the name of anybody's branch.
MIN_TELLING_WORD = 4
_WORD = re.compile(r"[^\W_]+")


class Choice(NamedTuple):
    branch: str
    # It is only a guess, so its merge would prove nothing.
    has_rival: bool = False


def choose(
    worked: dict[str, str], current: str, item: Item, item_id: str, repository: Repository
) -> Choice:
    """`worked` has the last new commit of each branch, the latest first.

    A quick fix that was merged along the way is not the item's work, and nor is an attempt that was
    deleted, or a branch that a later one builds on.
    """
    worked = {k: v for k, v in worked.items() if is_named_after(k, item, item_id)} or worked
    if len(worked) == 1:
        return Choice(next(iter(worked)))
    unlanded = [
        branch
        for branch, commit in worked.items()
        if not repository.has_landed(repository.describe((), branch, commit))
    ]
    pending: list[str] = []
    for branch in filter(repository.tips, unlanded):
        if not any(repository.carries(repository.tip(later), worked[branch]) for later in pending):
            pending.append(branch)
    if current in (pending or worked):
        return Choice(current, len(pending) > 1)
    return Choice([*pending, *unlanded, *worked][0], len(pending) > 1)


def is_named_after(branch: str, item: Item, item_id: str) -> bool:
    """Past a prefix such as `feat/`, it has no word but the item's, and one that says something."""
    words = set(_WORD.findall(branch.rpartition("/")[2].casefold()))
    own = set(_WORD.findall(f"{item_id} {item.title}".casefold()))
    return words <= own and any(len(word) >= MIN_TELLING_WORD for word in words)
