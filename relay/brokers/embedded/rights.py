"""What each device may read and write, at a broker that knows the roster.

| Topic | Who writes | Who else may erase | Who reads |
|---|---|---|---|
| `all` | Members, without retain | | Members |
| `to/<recipient>/now` | Members, without retain | | The recipient |
| `hi/<sender>` | The sender | Members, once it is removed | Members |
| `to` or `box/<recipient>/<sender>/...` | The sender | The recipient | Those two |

A guest writes only its petition to its inviter, or its knocks, and reads only what is addressed to
it. A removed device writes nothing, and reads only the news of its removal.
"""

import math
from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

# Bytes in a petition or a knock. The largest petition has under 500.
MAX_REQUEST = 1024
REQUESTS = ("petition", "knock")


class Role(Enum):
    MEMBER = auto()
    INVITED = auto()
    PAIRING = auto()
    REMOVED = auto()


class Badge(NamedTuple):
    """Who a client has proved to be. Devices are named by their tags, as in topics."""

    role: Role
    fingerprint: str
    tag: str
    will: bytes  # The only will that it may have.
    inviter: str = ""
    ends: float = math.inf  # The uptime at which its ticket expires.

    @property
    def is_guest(self) -> bool:
        return self.role in (Role.INVITED, Role.PAIRING)


class TopicKind(Enum):
    LIVE = auto()
    GREETING = auto()
    SLOT = auto()
    PROBE = auto()  # A client's test of the broker, which no other client sees.
    FOREIGN = auto()


class TopicParts(NamedTuple):
    kind: TopicKind
    recipient: str = ""  # Empty means every member.
    sender: str = ""
    slot: str = ""
    part: bool = False  # It has levels below the slot.


def parse_topic(topic: str, relay_id: str) -> TopicParts:
    match topic.split("/"):
        case ["hcom", _, "probe", *_]:
            return TopicParts(TopicKind.PROBE)
        case ["hcom", group, *_] if group != relay_id:
            pass
        case ["hcom", _, "all"]:
            return TopicParts(TopicKind.LIVE)
        case ["hcom", _, "to", recipient, "now"] if recipient:
            return TopicParts(TopicKind.LIVE, recipient)
        case ["hcom", _, "hi", sender, *_]:
            return TopicParts(TopicKind.GREETING, sender=sender)
        case ["hcom", _, "to" | "box" as branch, recipient, sender, slot, *more] if recipient:
            name = slot if branch == "to" else ""
            return TopicParts(TopicKind.SLOT, recipient, sender, name, bool(more))
    return TopicParts(TopicKind.FOREIGN)


def may_read(badge: Badge, topic: TopicParts) -> bool:
    if badge.role is Role.REMOVED:
        return topic.recipient == badge.tag and topic.slot == "verdict"
    if topic.recipient == badge.tag:
        return True
    if badge.is_guest or topic.kind in (TopicKind.PROBE, TopicKind.FOREIGN):
        return False
    return not topic.recipient or topic.sender == badge.tag


def may_write(
    badge: Badge, topic: TopicParts, payload: bytes, retain: bool, removed: Collection[str]
) -> bool:
    if badge.role is Role.REMOVED:
        return False
    if topic.kind is TopicKind.SLOT and topic.recipient == badge.tag and not payload:
        return True
    if badge.is_guest:
        invited = badge.role is Role.INVITED
        asks = topic.slot == "petition" and topic.recipient == badge.inviter
        own = topic.sender == badge.tag and not topic.part and len(payload) <= MAX_REQUEST
        return own and (asks if invited else topic.slot == "knock")
    if topic.kind is TopicKind.LIVE:
        others_will = payload[:1] == badge.will[:1] and payload != badge.will
        return not (retain or others_will)
    if topic.kind is TopicKind.GREETING and topic.sender in removed:
        return not payload
    return topic.sender == badge.tag
