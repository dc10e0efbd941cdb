"""The part of a tool that translates its hooks into events, and hcom's replies into its output."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Generic, TypeVar

import msgspec

from hcom.tools.asking import Answering, Ask, Dialog, UserVerdict
from hcom.tools.metering import Spent
from hcom.tools.session import Session

# What reading a tool's file can raise while it is missing or half written.
UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError)
# The `detail` of a turn that an error ended starts so.
API_ERROR = "API error: "


class HookKind(Enum):
    START = auto()  # Also after a resume, /clear or a compaction: the model needs its primer.
    PROMPT = auto()
    MODE = auto()  # Only its `mode` counts.
    RESPONDING = auto()
    BEFORE_TOOL = auto()
    BLOCKED = auto()  # It waits for its user's approval.
    UNBLOCKED = auto()
    TOOL_RAN = auto()  # Only its `outputs` and `edits` count.
    AFTER_TOOL = auto()  # As TOOL_RAN, and the model is asked again.
    TURN_END = auto()
    INTERRUPTED = auto()  # The turn ended by Esc or an error.
    END = auto()
    SHOW_BOARD = auto()  # The user typed /hcom, and `prompt` is what followed.


@dataclass(frozen=True)
class HookEvent:
    """One hook call."""

    kind: HookKind
    session_id: str = ""
    cwd: str = ""
    transcript: str = ""
    # The tool's id for the subagent that this is about. Its START creates it, and TURN_END ends it.
    subagent: str = ""
    # The agent definition that the session runs as, if this hook says. Never a subagent's.
    role: str = field(default="", kw_only=True)
    # The tool's name for its permission mode, if this hook says.
    mode: str = field(default="", kw_only=True)
    # Whether `Reply.context` reaches the model. At TURN_END, that makes the turn go on.
    takes_context: bool = False
    # At START: the process has swapped its session for this one, and is still the same agent.
    continues: bool = False
    # At BEFORE_TOOL and AFTER_TOOL: the tool runs a subagent whose hooks look like its parent's.
    delegates: bool = field(default=False, kw_only=True)
    # At BEFORE_TOOL: the call starts a subagent, whose START may come after this turn's end.
    starts_subagent: bool = field(default=False, kw_only=True)
    # The conversation was compacted with no START, so the model has lost its primer.
    compacted: bool = field(default=False, kw_only=True)
    # Shown beside the status on every device: a tool's name or a kind of error, never a command.
    detail: str = ""
    prompt: str = ""
    by_person: bool = False
    # The shell command that is about to run, or that waits for approval.
    command: str = ""
    # Afterwards: each shell command that was asked for, and what it printed.
    outputs: Sequence[tuple[str, str]] = field(default=(), kw_only=True)
    # At BEFORE_TOOL of one of hcom's MCP tools: an id that the call's `_meta` will hold too.
    mcp_call: str = ""
    # At BEFORE_TOOL or BLOCKED: the file or folder, if all that the call does is read it.
    reads: str = field(default="", kw_only=True)
    # Files that were changed; a relative path is under `cwd`.
    edits: Sequence[str] = ()
    # At TURN_END, if the tool says: the subagents that are still at work.
    running_subagents: Sequence[str] | None = None
    # At BLOCKED: what it asks its user.
    ask: Ask | None = field(default=None, kw_only=True)
    # The tool draws no dialog until this hook has ended, so in a terminal it must not wait.
    delays_dialog: bool = field(default=False, kw_only=True)
    # Words by which its dialog can be told from another's, if there are any.
    dialog_mark: str = field(default="", kw_only=True)
    # At TURN_END, the model's last message. At INTERRUPTED, the API's error if there was one.
    last_words: str = field(default="", kw_only=True)
    # At END: why the tool failed, if it did.
    failure: str = field(default="", kw_only=True)
    # For `answer`: the tool's own name for the hook, and the arguments of its tool call.
    name: str = ""
    tool_input: Mapping[str, object] = field(default_factory=dict)
    # For `answer` too: whatever else of the payload it needs to word a verdict.
    asked_with: Any = field(default=None, kw_only=True)

    def specific_output(self, **fields: object) -> dict[str, object]:
        """The form of answer that several tools share. Empty fields are left out."""
        given = {key: value for key, value in fields.items() if value}
        return {"hookSpecificOutput": {"hookEventName": self.name, **given}} if given else {}


@dataclass(frozen=True)
class Reply:
    context: str = ""
    # At SHOW_BOARD: for the user's eyes, in place of a turn.
    shown: str = field(default="", kw_only=True)
    # At BEFORE_TOOL or BLOCKED: `auto_approve` covers the command.
    approve: bool = False
    # At BEFORE_TOOL in a subagent: the command to run instead, which says who is calling hcom.
    command: str = ""
    # At BLOCKED: the user's answer to the event's `ask`.
    verdict: UserVerdict | None = field(default=None, kw_only=True)


class HookPayload(msgspec.Struct):
    """What every tool's hooks are given. `parse` copies it into the event."""

    session_id: str
    cwd: str = ""


Payload = TypeVar("Payload", bound=HookPayload)


class StatusLineInput(msgspec.Struct):
    session_id: str = ""
    cwd: str = ""
    spent: Spent | None = None


class HookEvents(ABC, Generic[Payload]):
    # What each of the tool's hooks means, by its name; and the type that their JSON is decoded to.
    kinds: Mapping[str, HookKind]
    payload_type: type[Payload]
    # The greatest `size` that `Reply.context` carries whole.
    context_limit: int
    # Whether the model is shown each < and > of `Reply.context` as &lt; and &gt;.
    escapes_angles = False
    # Whether the tool begins a turn by itself when a subagent ends after its parent's turn.
    takes_up_results = False
    # Whether the hook of a prompt that is typed during a turn fires at once, ahead of its own turn.
    prompts_early = False
    # Whether `has_dropped` is to be asked even of a turn that got past its prompt.
    drops_whole_turns = False
    answering = Answering.IN_TERMINAL
    # Finds the dialog on its screen, for requests that no hook waits for.
    dialog: Callable[[str], Dialog | None] | None = None

    def size(self, words: str) -> int:
        """The length of text, as the tool counts it when it cuts a result."""
        return len(words)

    def parse(self, name: str, data: bytes) -> HookEvent | None:
        """None for a hook that means nothing to hcom. Raises ValueError for a bad payload."""
        if name not in self.kinds:
            raise ValueError(f"there is no hook {name[:100]!r}")
        payload = msgspec.json.decode(data, type=self.payload_type)
        try:
            event = self.translate(name, self.kinds[name], payload)
        except (LookupError, TypeError, AttributeError) as error:  # In a part that has no type.
            raise ValueError(f"a field is missing or malformed ({type(error).__name__})") from None
        return event and replace(event, name=name, session_id=payload.session_id, cwd=payload.cwd)

    def render(self, event: HookEvent, reply: Reply) -> str:
        """What the hook prints."""
        answer = self.answer(event, reply)
        return msgspec.json.encode(answer).decode() if answer else ""

    @abstractmethod
    def translate(self, name: str, kind: HookKind, payload: Payload) -> HookEvent | None: ...

    @abstractmethod
    def answer(self, event: HookEvent, reply: Reply) -> Mapping[str, object]:
        """The JSON object that the hook prints. If it is empty, nothing is printed."""

    def parse_status_line(self, data: bytes) -> StatusLineInput:
        """Which session a status line is drawn for, from what the tool gives it."""
        return StatusLineInput()

    @property
    def has_probe(self) -> bool:
        return type(self).was_interrupted is not HookEvents.was_interrupted

    def probe(self, session: Session, since: float) -> HookKind | None:
        """INTERRUPTED, BLOCKED or UNBLOCKED, if that fired no hook after the time `since`.

        Asked twice a second while the agent is busy.
        """
        with contextlib.suppress(*UNREADABLE):
            if self.was_interrupted(session.transcript, since):
                return HookKind.INTERRUPTED
        return None

    def was_interrupted(self, path: str, since: float) -> bool:
        """Where Esc or an error fires no hook: whether this transcript ends in one."""
        return False

    def error_in(self, path: str) -> str:
        """Where an error fires no hook: the one that this transcript ends in, or ''."""
        return ""

    def has_dropped(self, session: Session, mark: str) -> bool:
        """Whether what a hook gave it in the last turn, with `mark` in it, has left its context.

        It may raise one of `UNREADABLE`.
        """
        return False

    def was_answered(self, session: Session, event: HookEvent, since: float) -> bool:
        """Whether the terminal has answered what was asked at `since`.

        For a subagent's request, `session` is its parent's. It may raise one of `UNREADABLE`.
        """
        return False

    def was_approved(self, session: Session, since: float) -> bool:
        """The part of `probe` that is too costly to ask of an agent that is not blocked."""
        return False
