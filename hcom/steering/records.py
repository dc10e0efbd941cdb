"""A request as people see it, and what devices say to each other about one."""

import hashlib
import re
from enum import StrEnum, auto
from typing import Annotated

from msgspec import Meta, Struct, msgpack

from hcom.eventlog.records import Actor, Name, Short
from hcom.tools.asking import Ask, AskKind, Question

ID_PREFIX, ID_DIGITS = "req-", 10
_ID = rf"\A{ID_PREFIX}[0-9a-f]{{{ID_DIGITS}}}\Z"
# Requests that one device keeps open, and characters of a reason or an answer.
MAX_OPEN, MAX_WORDS = 500, 100_000
# Announced when a request opens or closes, here or elsewhere, or more is known of one.
REQUESTS = "requests"

_DOES = {
    AskKind.PERMISSION: "asks for permission",
    AskKind.QUESTION: "has a question",
    AskKind.PLAN: "has a plan",
    AskKind.START: "has not started, and may be at a dialog",
}

RequestId = Annotated[str, Meta(pattern=_ID)]


def is_id(word: str) -> bool:
    return bool(re.match(_ID, word.lower()))


class Brief(Struct, frozen=True):
    """What every device may know of a request."""

    id: RequestId
    agent: Actor
    kind: AskKind
    tool: Short
    # For a subagent, its parent's name.
    parent: Name | None = None
    # Its tool has said no more than that the agent is blocked.
    is_bare: bool = False


class ShownRequest(Struct, frozen=True):
    """All that a person is shown of a request."""

    id: RequestId
    ask: Ask
    # Only its own terminal can answer it.
    in_terminal: bool = False
    # hcom answers it by pressing a key of its dialog.
    by_keys: bool = False

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgpack.encode(self)).hexdigest()


class Choice(StrEnum):
    APPROVE = auto()
    APPROVE_FOR_SESSION = auto()
    DENY = auto()
    ANSWER = auto()


class Decision(Struct, frozen=True):
    id: RequestId
    digest: Short
    choice: Choice
    # The reason for a denial, or an answer to each question.
    words: list[str] = []


class Pending(Struct, frozen=True, kw_only=True):
    """One entry of `hcom pending --json`. Whatever would not show in its text has been escaped."""

    id: str
    agent: str
    kind: AskKind
    summary: str
    detail: str
    # Those of its first question; for the other kinds, the commands that answer it.
    options: list[str]
    tool: str
    questions: list[Question] = []
    # What `approve --session` would also allow, or '' if it cannot be used.
    for_session: str = ""
    # Why it cannot be approved or answered from here, or ''.
    obstacle: str = ""
    # The hash of what is shown; '' if its device has not shown it.
    digest: str = ""
    # For a subagent, its parent.
    parent: str = ""
    # Whether the reason for a denial follows as mail, which an agent may not read at once.
    mails_reason: bool = False

    @property
    def headline(self) -> str:
        does = _DOES[self.kind]
        if self.kind is AskKind.PERMISSION and self.tool:
            does = f"asks to use {self.tool}"
        return f"(a subagent of {self.parent}) {does}" if self.parent else does

    def render(self) -> str:
        """Each line of the agent's is marked, so that none can pass for one of hcom's."""
        lines = self.detail.split("\n") if self.detail else []
        size = f" ({len(lines)} lines)" if len(lines) > 10 else ""
        out = [f"{self.id}  {self.agent} {self.headline}{size}", *(f"  | {x}" for x in lines)]
        if self.kind is AskKind.PLAN and self.digest and not self.summary:
            out.append("  (no text)")
        if self.obstacle:
            out.append(f"  {self.obstacle}")
        elif self.kind is AskKind.QUESTION:
            out.append(f"  hcom answer {self.id}{' TEXT' * len(self.questions)}")
        else:
            out.append(f"  hcom approve {self.id}, or hcom deny {self.id} [REASON]")
            out += [f"  --session also allows {self.for_session}"] if self.for_session else []
        return "\n".join(out)


class Interrupted(Struct, frozen=True):
    agent: str
    # False if it was in no turn.
    was_busy: bool
    # The message that gave it the text, if there was one.
    event_id: int | None = None
    # How far that has got, as `hcom send` says it.
    delivery: str = ""
