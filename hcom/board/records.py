"""The bodies of the board's events. They come from other devices, so every field is bounded."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from hcom.eventlog.records import Act, Actor, Body, FullName, Name, PathText, Short, Time

MAX_LABEL = 60
MAX_TITLE = 300
MAX_NOTE = 20_000
MAX_PROMPT = 120
MAX_MARKS = 8
MAX_PREREQUISITES = 1000
MAX_VOTERS = 1000
# A longer branch is still recognised by ancestry, and as one squashed change.
MAX_PATCHES = 100
# What JSON numbers hold exactly.
MAX_CLOCK = 2**53

# With no vowels an id spells no word, and nothing in it is mistaken for 0 or 1.
KEY_ALPHABET = "0123456789bcdfghjkmnpqrstvwxz"
KEY_LENGTH = 14

Key = Annotated[str, Meta(pattern=rf"\A[{KEY_ALPHABET}]{{{KEY_LENGTH}}}\Z")]
Keys = Annotated[tuple[Key, ...], Meta(max_length=MAX_PREREQUISITES)]
Label = Annotated[str, Meta(max_length=MAX_LABEL)]
Clock = Annotated[int, Meta(ge=0, le=MAX_CLOCK)]
Marks = Annotated[tuple[Short, ...], Meta(max_length=MAX_MARKS)]
Digest = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})?\Z")]
Action = Literal["add", "set", "note", "claim", "release", "answer", "work", "merged", "unmerged"]
State = Literal["open", "claimed", "done", "merged", "dropped", "answered"]


class Work(Struct, frozen=True, omit_defaults=True):
    """The commits made for an item. With no `tip` there are none yet."""

    repository: Marks
    # '' on a detached HEAD.
    branch: Short
    base: Digest = ""
    tip: Digest = ""
    # Git's patch ids, of the whole and of each commit. They outlast a squash or a rebase, and let
    # a device that never had the commits recognise them.
    whole: Digest = ""
    patches: Annotated[tuple[Digest, ...], Meta(max_length=MAX_PATCHES)] = ()
    # How many lines on either side of a change those ids cover.
    context: Literal[0, 1] = 0
    # In place of a `tip`, the last commit that was made on the default branch itself. It is never
    # merged, but later items build on it.
    direct: Digest = ""


class Standing(Struct, frozen=True, omit_defaults=True):
    """What an item's history has come to, for a group that is not given that history."""

    created: Time
    state: State
    turn: Short = ""
    answer: Annotated[str, Meta(max_length=MAX_NOTE)] = ""
    work: Work | None = None
    released: bool = False
    # It was merged with no tick.
    unticked: bool = False


class Assignee(Struct, array_like=True, frozen=True):
    """An agent on any device, or the human."""

    uid: Name
    name: FullName


class Change(Act, kw_only=True):
    """One operation on one item. A field that is None is left as it was."""

    kind = "board"
    permanent = True

    action: Action
    item: Key
    # Above that of every change to the item that the author had seen.
    clock: Clock
    project: Key | None = None
    title: Annotated[str, Meta(max_length=MAX_TITLE)] | None = None
    summary: Annotated[str, Meta(max_length=MAX_NOTE)] | None = None
    list_name: Label | None = field(default=None, name="list")
    heading: Label | None = None
    rank: Annotated[int, Meta(ge=-MAX_CLOCK, le=MAX_CLOCK)] | None = None
    state: Literal["open", "done", "dropped"] | None = None
    # The item that a question is about.
    about: Key | None = None
    # A note or an answer. Any action can carry one.
    text: Annotated[str, Meta(max_length=MAX_NOTE)] = ""
    # The item's turn as the author saw it: see `merge.Item.turn`.
    turn: Short = ""
    work: Work | None = None
    # Set on the `add` that copies an item into a group.
    standing: Standing | None = None
    # Prerequisites that it gains, and that it loses.
    after: Keys = ()
    not_after: Keys = ()
    assignee: Assignee | None = None
    unassign: bool = False


class Bid(Body, kw_only=True):
    """The author would give an item to one of its agents: see `dealer`."""

    kind = "bid"

    item: Key
    agent: Name
    # The devices that are to vote.
    asked: Annotated[list[Short], Meta(max_length=MAX_VOTERS)]


class Vote(Body, kw_only=True):
    kind = "vote"

    # The id of the bid's event.
    bid: bytes
    item: Key
    agrees: bool


class ProjectLink(Act, kw_only=True):
    """Says which project a repository belongs to, and may found that project."""

    kind = "project"
    permanent = True

    project: Key
    clock: Clock
    repository: Marks = ()
    # Set by the link that founds the project.
    name: Label = ""
    # Projects that were founded on a common mark, by devices that were apart, are one.
    founded_on: Marks = ()


class Edit(Act, kw_only=True):
    """An agent changed a file. `path` is relative to `folder`, with forward slashes."""

    kind = "edit"

    folder: PathText
    path: PathText
    repository: Marks = ()
    project: Key | None = None
    branch: Short = ""
    # Set if the agent is a subagent.
    parent: Actor | None = None


class HashedEdit(Body, kw_only=True):
    """An agent changed a file that the group is not told of: see `repository_marks.hashed`."""

    kind = "hashed-edit"

    ts: Time
    by: Actor
    hashes: Annotated[dict[Short, Short], Meta(max_length=MAX_MARKS)]
    parent: Actor | None = None


class Workplace(Body, kw_only=True):
    """Where one of the author's agents works. The newest replaces the others."""

    kind = "workplace"

    agent: Name
    project: Key
    folder: PathText
    repository: Short = ""
    branch: Short = ""
    commit: Digest = ""
    uncommitted: bool = False
    prompt: Annotated[str, Meta(max_length=MAX_PROMPT)] = ""
