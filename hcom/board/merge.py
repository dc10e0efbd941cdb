"""The merge rules: what a set of events means, whatever order they came in.

An item is its changes replayed in order of (clock, id), so every device that holds the same
changes has the same item. For one field the last change wins. Of claims that did not know of each
other the first wins. Where an event came from decides nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import msgspec

from hcom.board.records import (
    MAX_PREREQUISITES,
    Assignee,
    Change,
    ProjectLink,
    Standing,
    State,
    Work,
)
from hcom.board.repository_marks import one_repository, respelt, roots

TODO, QUESTIONS, LATER = "todo", "questions", "Later"
UNFINISHED = ("open", "claimed")
# The mark of a project whose name someone chose.
NAME_MARK = "name:"
_FIELDS = ("project", "title", "summary", "list_name", "heading", "rank", "assignee")
_WORDS = ("title", "summary")


class Revision(NamedTuple):
    id: str
    # The author's row in this device's table of agents. Carried along, never compared.
    actor: int
    change: Change


class Item(msgspec.Struct, array_like=True):
    key: str
    author: int
    created: float
    rank: int
    about: str | None = None
    project: str = ""
    title: str = ""
    summary: str = ""
    list_name: str = TODO
    heading: str = ""
    state: State = "open"
    # The id of the last claim or reopening that took effect. A change that depends on who has the
    # item names the turn that its author saw, and does nothing in any other.
    turn: str = ""
    # Who made that claim, and when. They hold the item while its state is `claimed`.
    claimant: int = 0
    claimed: float = 0
    answer: str = ""
    work: Work | None = None
    # Its work was given up unfinished, and nobody has added to it since.
    released: bool = False
    # The state that it goes back to if its merge is undone.
    before_merge: State = "done"
    # The id of the change that last undid the merge of this work.
    undone: str = ""
    # The key of each prerequisite, and the clock of the change that made it one.
    after: dict[str, int] = {}
    assignee: Assignee | None = None
    # When it was last set to done.
    ticked: float = 0

    @property
    def holder(self) -> int:
        return self.claimant if self.state == "claimed" else 0

    @property
    def is_question(self) -> bool:
        return self.list_name == QUESTIONS

    @property
    def awaits_merge(self) -> bool:
        return self.work is not None and self.state in (*UNFINISHED, "done")


def replay(operations: Iterable[Revision]) -> Item | None:
    """The item, or None until the change that adds it has arrived."""
    item = None
    for operation in sorted(operations, key=lambda each: (each.change.clock, each.id)):
        change = operation.change
        if item is None and change.action == "add":
            created = change.standing.created if change.standing else change.ts
            item = Item(change.item, operation.actor, created, change.clock, change.about)
        if item:
            _apply(item, operation)
    return item


def followed_by(item: Item, operation: Revision) -> Item:
    """What `replay` gives with one more operation, which comes after all of the item's."""
    item = msgspec.structs.replace(item)
    _apply(item, operation)
    return item


def _apply(item: Item, operation: Revision) -> None:
    change = operation.change
    current = change.turn == item.turn
    match change.action:
        case "set" if item.answer:
            _copy(change, item, ("heading", "rank"))
        case "add" | "set":
            if change.standing:
                item.after, item.assignee = {}, None
            _copy(change, item, _FIELDS)
            _schedule(change, item)
            if change.standing:
                _stand(item, change.standing)
            elif change.state == "open":
                if item.state not in UNFINISHED:
                    item.state, item.turn, item.claimant = "open", operation.id, 0
                    item.work, item.released = None, False
            elif (item.state, change.state) == ("merged", "done"):
                item.before_merge = "done"
            elif change.state:
                if change.turn and not current and item.state in UNFINISHED:
                    # Its holder finished it, not knowing that the claim had been taken.
                    item.turn, item.claimant, item.work = change.turn, operation.actor, change.work
                item.state = change.state
                item.ticked = change.ts if change.state == "done" else item.ticked
        case "claim" if item.state == "open" or (item.state == "claimed" and current):
            item.state, item.turn = "claimed", operation.id
            item.claimant, item.claimed = operation.actor, change.ts
        case "release" if item.state == "claimed" and current:
            item.state, item.claimant, item.released = "open", 0, True
            _schedule(change, item)
        case "answer":
            item.state, item.answer = "answered", change.text
            _copy(change, item, _WORDS)  # As the human read them, whatever was changed meanwhile.
        case "work" if current and item.state != "merged":
            item.work, item.released = change.work, item.released and not item.holder
            item.undone = ""
        case "merged" if item.awaits_merge and item.work == change.work:
            item.state, item.before_merge = "merged", item.state
        case "unmerged" if item.state == "merged" and item.work == change.work:
            item.state, item.undone = item.before_merge, operation.id


def _copy(change: Change, item: Item, names: Iterable[str]) -> None:
    for name in names:
        if (value := getattr(change, name)) is not None:
            setattr(item, name, value)


def _schedule(change: Change, item: Item) -> None:
    """Each prerequisite is a field of its own, so devices that add different ones keep them all."""
    if change.after or change.not_after:
        removed = set(change.not_after)
        kept = {key: clock for key, clock in item.after.items() if key not in removed}
        kept |= {key: change.clock for key in change.after if key not in kept}
        item.after = dict(islice(kept.items(), MAX_PREREQUISITES))
    if change.unassign:
        item.assignee = None


def _stand(item: Item, standing: Standing) -> None:
    """A copy names no holder, so it leaves an item claimed only where that claim is known."""
    if item.turn != standing.turn:
        item.turn, item.claimant = standing.turn, 0
    unheld = standing.state == "claimed" and not item.claimant
    item.state = "open" if unheld else standing.state
    item.work, item.answer, item.released = standing.work, standing.answer, standing.released
    item.before_merge = "open" if standing.unticked else "done"


@dataclass(frozen=True)
class Catalogue:
    """The projects. Each goes by the key of its first founding."""

    names: dict[str, str] = field(default_factory=dict)
    # The key of any founding -> the key of its project.
    keys: dict[str, str] = field(default_factory=dict)
    # A repository's mark -> the key of the project that it was last linked to.
    owners: dict[str, str] = field(default_factory=dict)

    def owner(self, mark: str) -> str | None:
        """A first commit also belongs to a project that has it under no other remote."""
        if mark in self.owners or not roots([mark]):
            return self.owners.get(mark)
        by_project: dict[str, list[str]] = {}
        for each, key in self.owners.items():
            by_project.setdefault(key, []).append(each)
        return next((key for key, held in by_project.items() if one_repository(held, [mark])), None)


def catalogue(links: Iterable[ProjectLink]) -> Catalogue:
    ordered = sorted(links, key=attrgetter("clock", "project", "name", "founded_on", "repository"))
    foundings = [link for link in ordered if link.name]
    groups = _groups(ordered)
    result = Catalogue()
    for link in foundings:
        if link.project not in result.keys:
            group = next(each for each in groups if link.project in each)
            same = [each for each in foundings if each.project in group]
            result.keys.update({each.project: link.project for each in same})
            chosen = (each for each in same if name_mark(each.name) in each.founded_on)
            result.names[link.project] = _unused(next(chosen, link).name, result.names.values())
    for link in ordered:
        if key := result.keys.get(link.project):
            result.owners.update(dict.fromkeys(link.repository, key))
    for mark, key in list(result.owners.items()):  # 0.1.0 linked a remote as it was spelt.
        result.owners.setdefault(respelt(mark), key)
    return result


def _groups(ordered: Iterable[ProjectLink]) -> list[set[str]]:
    """For each project, the keys of its foundings and the marks that they were founded on."""
    groups: list[set[str]] = []
    for link in ordered:
        if link.name:
            group = {link.project, *link.founded_on}
            touching = [other for other in groups if other & group]
            # A clone with no remote joins one project, and is no bridge between two.
            touching = touching or [each for each in groups if one_repository(each, group)][:1]
            groups = [other for other in groups if other not in touching] + [group.union(*touching)]
        for group in (each for each in groups if link.project in each):
            # A repository that gains a remote is no longer kin to those with another.
            group |= {mark for mark in roots(link.repository) if one_repository(group, [mark])}
    return groups


def name_mark(name: str) -> str:
    return NAME_MARK + name.casefold()


def _unused(name: str, names: Iterable[str]) -> str:
    taken = {each.casefold() for each in names}
    candidate, number = name, 1
    while candidate.casefold() in taken:
        number += 1
        candidate = f"{name}-{number}"
    return candidate
