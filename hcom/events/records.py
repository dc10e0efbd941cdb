"""The bodies of events, as they are stored and sent: JSON, described in docs/events.md.

These come from other devices, so every field is bounded. Fields may be added, with defaults; a
receiver ignores those that it does not know. A device is named by its fingerprint, and '' means
the event's author.
"""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

MAX_NAME = 64
MAX_THREAD = 200
MAX_TEXT = 1024 * 1024
MAX_RECIPIENTS = 5000
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_-]*"

Name = Annotated[str, Meta(pattern=rf"\A{NAME_PATTERN}\Z", max_length=MAX_NAME)]
OptionalName = Annotated[str, Meta(pattern=rf"\A({NAME_PATTERN})?\Z", max_length=MAX_NAME)]
# A tag and a name, joined by a hyphen.
FullName = Annotated[str, Meta(pattern=rf"\A{NAME_PATTERN}\Z", max_length=2 * MAX_NAME + 1)]
Short = Annotated[str, Meta(max_length=MAX_THREAD)]
PathText = Annotated[str, Meta(max_length=4096)]
# From 1970 to well within what `datetime` can show. It is only ever shown.
Time = Annotated[float, Meta(ge=0, le=1e11)]
Intent = Literal["request", "inform", "ack"]
Silence = Literal["stopped", "went idle", "became inactive"]


class Actor(Struct, array_like=True, frozen=True):
    """Someone on the author's own device: nobody can speak for another."""

    uid: Name
    name: FullName


class Recipient(Struct, array_like=True, frozen=True):
    device: Short
    uid: Name
    name: FullName


class EventRef(Struct, array_like=True, frozen=True):
    device: Short
    uid: bytes


class Body(Struct, kw_only=True, omit_defaults=True):
    """What every kind of event has."""

    kind: ClassVar[str]
    # Whether it goes in the log that is never pruned, and that joiners get whole.
    permanent: ClassVar[bool] = False


class Act(Body, kw_only=True):
    """An event that the history shows."""

    ts: Time
    by: Actor
    thread: Short | None = None


class Message(Act, kw_only=True):
    kind = "message"

    text: Annotated[str, Meta(max_length=MAX_TEXT)]
    to: Annotated[list[Recipient], Meta(max_length=MAX_RECIPIENTS)]
    intent: Intent | None = None
    reply_to: EventRef | None = None
    broadcast: bool = False


class Life(Act, kw_only=True):
    kind = "life"

    action: Short
    reason: Short = ""


class Unanswered(Act, kw_only=True):
    """The author's agent was handed a request, and gave no answer."""

    kind = "unanswered"

    request: EventRef
    reason: Silence


class Receipt(Body, kw_only=True):
    """What became of some messages from one device to one of the author's agents."""

    kind = "receipt"

    agent: Name
    state: Literal["arrived", "undeliverable", "delivered"]
    device: Short = ""
    messages: list[bytes]


class Listing(Struct, array_like=True, frozen=True):
    """One agent in a device's presence, which is a JSON list of these."""

    uid: Name
    name: Name
    tag: OptionalName = ""
    tool: Short = ""
    status: Short = ""
    detail: Short = ""
    since: Time = 0
    directory: PathText = ""
    branch: Short = ""
