"""What all events' bodies share. They are stored and sent as JSON, described in docs/events.md.

These come from other devices, so every field is bounded. Fields may be added, with defaults; a
receiver ignores those that it does not know. A device is named by its fingerprint, and '' means
the event's author.
"""

from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from hcom.names import MAX_NAME, NAME_PATTERN

# Characters of a short field, such as a branch, a reason or a thread's name.
MAX_SHORT = 200
MAX_TEXT = 1024 * 1024
# In the store, this device. In an event's body, the event's author.
HERE = ""

Name = Annotated[str, Meta(pattern=rf"\A{NAME_PATTERN}\Z", max_length=MAX_NAME)]
OptionalName = Annotated[str, Meta(pattern=rf"\A({NAME_PATTERN})?\Z", max_length=MAX_NAME)]
# A tag and a name, joined by a hyphen.
FullName = Annotated[str, Meta(pattern=rf"\A{NAME_PATTERN}\Z", max_length=2 * MAX_NAME + 1)]
Short = Annotated[str, Meta(max_length=MAX_SHORT)]
PathText = Annotated[str, Meta(max_length=4096)]
# From 1970 to well within what `datetime` can show. It is only ever shown.
Time = Annotated[float, Meta(ge=0, le=1e11)]


class Actor(Struct, array_like=True, frozen=True):
    """Someone on the author's own device: nobody can speak for another."""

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
