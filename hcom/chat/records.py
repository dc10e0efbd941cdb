"""The bodies of the conversation's events."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from hcom.eventlog.records import MAX_TEXT, Act, Actor, Body, EventRef, FullName, Name, Short
from hcom.files.records import MAX_ATTACHMENTS, Attachment

MAX_RECIPIENTS = 5000
MAX_UNREAD = 20
MAX_RECEIPT_AGENTS = 500
# Of an agent and a message, since each is work under the lock for a receipt's reader.
MAX_RECEIPT_PAIRS = 2000

Intent = Literal["request", "inform", "ack"]
Silence = Literal["stopped", "went idle", "became inactive", "dropped"]


class Recipient(Struct, array_like=True, frozen=True):
    device: Short
    uid: Name
    name: FullName


class Message(Act, kw_only=True):
    kind = "message"

    text: Annotated[str, Meta(max_length=MAX_TEXT)]
    to: Annotated[list[Recipient], Meta(max_length=MAX_RECIPIENTS)]
    intent: Intent | None = None
    reply_to: EventRef | None = None
    broadcast: bool = False
    # Whose history it is in, as `chat.rooms` describes.
    room: Short | None = None
    # How many agents a broadcast passed over for being in other rooms.
    left_out: Annotated[int, Meta(ge=0, le=MAX_RECIPIENTS * 100)] = 0
    # Whether it waits for a recipient that has stopped, until that one is resumed.
    hold: bool = False
    attachments: Annotated[list[Attachment], Meta(max_length=MAX_ATTACHMENTS)] = field(
        default_factory=list
    )
    # The ids of the newest messages that its author had yet to be shown, and so is not answering.
    unread: Annotated[list[bytes], Meta(max_length=MAX_UNREAD)] = field(default_factory=list)
    # Whether the group has not been given it, as `chat.seclusion` describes.
    secluded: bool = False
    by_trigger: bool = False

    def is_for(self, uid: str) -> bool:
        return any(each.uid == uid for each in self.to)


class PassedOn(Body, kw_only=True):
    """Nobody waits for these messages to one of the author's bots, so they are its human's."""

    kind = "passed-on"

    agent: Name
    # Where they came from.
    device: Short = ""
    messages: list[bytes]


class Resumed(Body, kw_only=True):
    """A stopped agent of the author's goes on as another, which gets the mail held for it."""

    kind = "resumed"

    agent: Name
    successor: Actor


class Unanswered(Act, kw_only=True):
    """The author's agent was handed a request, and gave no answer.

    With `dropped` it is any message, which its tool dropped before the agent stopped.
    """

    kind = "unanswered"

    request: EventRef
    reason: Silence


class Stalled(Body, kw_only=True):
    """Why the author's device is not getting a message's files. With no reason, it is again."""

    kind = "stalled"

    message: EventRef
    why: Short = ""
    # Whether it has given up, and a receipt follows.
    final: bool = False


class Receipt(Body, kw_only=True):
    """What became of some messages from one device to one of the author's agents."""

    kind = "receipt"

    agent: Name
    # More of them, of which the same is true.
    also: Annotated[list[Name], Meta(max_length=MAX_RECEIPT_AGENTS)] = field(default_factory=list)
    state: Literal["arrived", "undeliverable", "delivered"]
    device: Short = ""
    messages: list[bytes]

    def __post_init__(self) -> None:
        if len(self.also) * len(self.messages) > MAX_RECEIPT_PAIRS:
            raise ValueError("a receipt covers too much")
