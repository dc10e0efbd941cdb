"""The commits that an item builds on: the work of its prerequisites, and of theirs."""

from collections import deque

import msgspec

from hcom import text
from hcom.board.branch_choice import has_uncommitted_work, is_named_after
from hcom.board.ledger import Ledger
from hcom.board.merge import Item
from hcom.board.records import Marks, Work
from hcom.board.repository import Repository
from hcom.board.repository_marks import one_repository, share_root
from hcom.errors import HcomError
from hcom.git.checkout import checkout_at


def commits_before(
    ledger: Ledger, item: Item, repository: Repository, marks: Marks, base: str
) -> list[str]:
    """What must be merged into `base`. It is an error if this clone cannot give some of it.

    An item with no work of its own, such as a sign-off, still passes on that of its prerequisites.
    """
    found, seen = list[str](), {item.key}
    # Each item, with the nearest commit found on the way to it, which likely has its work too.
    queue = deque([(item, base)])
    while queue:
        later, nearest = queue.popleft()
        for each in ledger.dependencies.of(later.key):
            if each.ignored or each.key in seen or not (earlier := ledger.item(each.key)):
                continue
            seen.add(each.key)
            work, commit = earlier.work, ""
            if earlier.state == "done" and not earlier.is_question and _has_none(ledger, work):
                work = Work(marks, "")
            counts = work and earlier.state in ("done", "merged") and _is_of(marks, work)
            if work and counts and (later is item or not _has_undone(later, work, repository)):
                begun = repository.at(tuple({base, nearest}))
                commit = _commit_of(ledger.id_of(each.key), earlier, work, begun)
            found.append(commit)
            queue.append((earlier, commit or nearest))
    return [each for each in dict.fromkeys(found) if each]


def _has_none(ledger: Ledger, work: Work | None) -> bool:
    """A sign-off has only the name of the branch that was looked at, which is another item's."""
    if not work or work.tip or work.direct or not work.branch:
        return not work
    return any(each.work and each.work.tip for each in ledger.on_branch(work.branch))


def _has_undone(item: Item, work: Work, repository: Repository) -> bool:
    """Whether the item was finished with that taken back, as when it removes a scaffold."""
    own = item.work and (item.work.tip or item.work.direct)
    return bool(own and repository.has_commit(own) and repository.at((own,)).is_reverted(work))


def _is_of(marks: Marks, work: Work) -> bool:
    """A project can have several repositories. A fork's work belongs in this one too."""
    return one_repository(work.repository, marks) or share_root(work.repository, marks)


def _check_has_no_work(item_id: str, item: Item, work: Work, begun: Repository) -> None:
    """A branch of which no commit is known to be the item's may have all of its work, or none."""
    if item.state != "done" or work.branch == begun.default:
        return
    namesakes = (each for each in begun.branches() if is_named_after(each, item, item_id))
    for branch in filter(None, (work.branch, *namesakes)):
        if not (tip := begun.tip(branch)) or begun.is_ahead(tip):
            raise HcomError(
                f"it is not known which commits are the work of {item_id}, which may be on the "
                f"branch {text.one_line(branch)}. Have its branch here, and run `hcom board set "
                f"{item_id} --branch NAME`. If it has no commits, name the default branch."
            )


def _check_is_committed(item_id: str, item: Item, branch: str, begun: Repository) -> None:
    top = begun.local_branches().get(branch)
    if top and checkout_at(top) and has_uncommitted_work(top, item):
        raise HcomError(
            f"the branch of {item_id} has uncommitted edits in {text.one_line(top)}. "
            "Commit or stash them."
        )


def _commit_of(item_id: str, item: Item, work: Work, begun: Repository) -> str:
    """'' if there is nothing to add."""
    if work.direct:
        work = msgspec.structs.replace(work, branch="", tip=work.direct)
    # Its branch may have got a fix since, but may also be behind, or a mere namesake.
    branch = begun.tip(work.branch) if item.state == "done" else ""
    if branch and item.claimed and work.branch != begun.default:
        _check_is_committed(item_id, item, work.branch, begun)
    if not work.tip:
        _check_has_no_work(item_id, item, work, begun)
        return ""
    if branch not in ("", work.tip) and begun.at((branch,)).has_landed(work):
        return branch
    if begun.has_landed(work):
        return ""
    if begun.is_shut_out(work):  # Merging it again would bring nothing.
        raise HcomError(
            f"the work of {item_id} was merged and then undone. Restore it, or drop {item_id}."
        )
    if begun.has_commit(work.tip):
        return work.tip
    if item.state == "merged":
        raise HcomError(
            f"{item_id} is merged, but HEAD lacks its work. Pull or merge the default branch."
        )
    where = f" on the branch {text.one_line(work.branch)}" * bool(work.branch)
    raise HcomError(
        f"this repository lacks the work of {item_id}, which is {work.tip[:8]}{where}. "
        "Push it from where it was done, and fetch it here."
    )
