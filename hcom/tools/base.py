"""What an adapter provides, and the tool-neutral terms that it translates into."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Literal

import msgspec

from hcom.config import Key, Settings, keys
from hcom.errors import HcomError
from hcom.tools.arguments import Arguments, Syntax
from hcom.tools.installing import Patch

Environ = Mapping[str, str]
# The variable that ties a launched process to the agent reserved for it.
TOKEN = "HCOM_LAUNCH"
# A hook that waits is ended by the daemon. This only has to be longer, in seconds.
UNTIL_ENDED = 2_000_000
QUICK_S = 10
NO_TURN = "that agent had no turn, so there is nothing to carry on from."


class HookKind(Enum):
    START = auto()  # Also after a resume, /clear or a compaction: the model needs its primer.
    PROMPT = auto()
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
    # The tool's own id for the subagent that this is about, whose START and TURN_END are its life.
    subagent: str = ""
    # Whether `Reply.context` reaches the model. At TURN_END, that makes the turn go on.
    takes_context: bool = False
    # At START: the process has swapped its session for this one, and is still the same agent.
    continues: bool = False
    # At BEFORE_TOOL and AFTER_TOOL: the tool runs a subagent whose hooks look like its parent's.
    delegates: bool = field(default=False, kw_only=True)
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
    # Files that were changed; a relative path is under `cwd`.
    edits: Sequence[str] = ()
    # At TURN_END, if the tool says: the subagents that are still at work.
    running_subagents: Sequence[str] | None = None
    # Whatever `Tool.render` needs of the payload.
    payload: object = None


@dataclass(frozen=True)
class Reply:
    context: str = ""
    # At SHOW_BOARD: for the user's eyes, in place of a turn.
    shown: str = field(default="", kw_only=True)
    # At BEFORE_TOOL or BLOCKED: `auto_approve` covers the command.
    approve: bool = False
    # At BEFORE_TOOL in a subagent: the command to run instead, which says who is calling hcom.
    command: str = ""


class Session(msgspec.Struct, omit_defaults=True):
    """What ties one agent to its tool. It is stored, and outlives the agent."""

    agent: int
    tool: str
    origin: Literal["launch", "start", "auto"]
    token: str = ""
    session_id: str = ""
    # The id that the process began with. Its MCP server still shows that one after /clear.
    first_id: str = ""
    transcript: str = ""
    # The process whose end is the agent's end, and when it began, since pids are reused.
    pid: int = 0
    born: float = 0.0
    # The process that runs the hooks. Another that shows the same token has only inherited it.
    host: int = 0
    ready: bool = False
    primed: bool = False
    # It was told to leave, so its hooks do not bring it back.
    dismissed: bool = False
    parent: int = 0
    subagent: str = ""
    # How it was launched, for `resume` and `fork`.
    headless: bool = False
    args: list[str] = []
    env: dict[str, str] = {}
    pane: dict[str, object] | None = None


class Turn(msgspec.Struct, frozen=True):
    """One entry of a transcript. Mail is `peer`; a `tool` entry says what was run."""

    role: Literal["user", "peer", "assistant", "tool"]
    text: str
    ts: str = ""


@dataclass(frozen=True)
class Plan:
    """One launch. `arguments` are the user's over the configured ones, and hold no prompt."""

    name: str
    arguments: Arguments
    prompt: str
    headless: bool
    cwd: Path
    settings: Settings
    environ: Environ
    # The `hcom` executable, and a folder under HCOM_DIR for this tool's files.
    hcom: str
    files: Path
    # The session to carry on, or with `fork` to copy.
    earlier: Session | None = None
    fork: bool = False

    @property
    def agent_environ(self) -> Environ:
        """The variables that the agent will have of the user's."""
        return {**self.environ, **self.settings[keys.ENV_OVERRIDES]}


@dataclass(frozen=True)
class Invocation:
    argv: Sequence[str]
    env: Environ = field(default_factory=dict)
    # If it is known in advance.
    session_id: str = ""
    # Headless only: written to standard input, which then stays open. None closes it.
    stdin: bytes | None = None


@dataclass(frozen=True)
class Asked:
    """What the user's arguments for a tool amount to."""

    arguments: Arguments
    prompt: str = ""
    headless: bool = False


@dataclass(frozen=True)
class InstallScope:
    """Where persistent hooks go: a project's folder, or with None the user's own settings."""

    project: Path | None
    environ: Environ
    hcom: str


class Tool(ABC):
    name: str  # Also its program's, and the command that launches it.
    title: str
    install_hint: str
    args_key: Key[tuple[str, ...]]
    # The setting whose text follows the primer, if the tool has one.
    system_prompt_key: Key[str] | None = None
    syntax: Syntax
    # The most characters that `Reply.context` carries whole.
    context_limit: int
    # What a session puts in its children's environment. A launched agent must not inherit it.
    session_variables: Sequence[str] = ()
    # Of those, and listed in `ipc.FORWARDED`: one that its shell always has, and the session's id.
    shell_mark: str
    session_variable: str = ""
    # The variable in which it gives its hooks its pid, if it does.
    host_variable: str = ""
    # False if a session's shell may have another's environment, so that only its id names it.
    trusts_token: bool = True
    # The key in an MCP call's `_meta` that holds the session's id.
    mcp_session_key: str = ""
    # Whether its shell is usually kept from the daemon's socket.
    sandboxed: bool = False
    # The variables that `patches` reads to find the tool's settings.
    place_variables: Sequence[str] = ("HOME",)
    # Whether a launched agent has hcom's MCP tools, which the primer then prefers.
    launched_with_mcp: bool = False
    # Whether a launch relies on `patches`, as the tool cannot be given hooks for one run.
    launch_needs_hooks: bool = False
    # What `hcom connect` tells the user to do next.
    after_connect: str = "start it here."
    # Shown when a courier's text started no turn: the likely cause.
    why_ignored: str = "it did not take the mail that its courier brought"

    @abstractmethod
    def understand(self, arguments: Arguments) -> Asked:
        """Take the prompt and the tool's own switch for headless mode out of the arguments."""

    def resumed(self, arguments: Arguments) -> str:
        """The id of the session that the user's own arguments carry on, if they name one."""
        return ""

    def role(self, name: str, cwd: Path, environ: Environ) -> list[str]:
        """The arguments that start a named agent of the user's."""
        raise HcomError(f"{self.title} has no named agents that hcom can start.")

    @abstractmethod
    def command(self, plan: Plan) -> Invocation:
        """How to start it. This may write under `plan.files`, and nowhere else."""

    def has_mcp(self, session: Session) -> bool:
        return self.launched_with_mcp and bool(session.token)

    @abstractmethod
    def parse(self, event: str, payload: bytes) -> HookEvent | None:
        """None for a hook that means nothing to hcom. Raises ValueError for a bad payload."""

    @abstractmethod
    def render(self, happening: HookEvent, reply: Reply) -> str:
        """What the hook prints."""

    def host(self, env: Environ, pid: int) -> int:
        """The tool's process, given a hook, courier or command that it started."""
        if (named := env.get(self.host_variable, "")).isdecimal():
            return int(named)
        from hcom.platform.processes import nearest_program

        return nearest_program(pid)

    def shares_process(self, session: Session) -> bool:
        """Whether its process also runs other sessions, and so is not hcom's to end."""
        return False

    def probe(self, session: Session, since: float) -> HookKind | None:
        """INTERRUPTED or UNBLOCKED, if that happened after the time `since` and fired no hook.

        Asked twice a second while the agent is busy.
        """
        return None

    def instructions(self, session: Session, settings: Settings) -> str:
        """The user's system prompt, if it goes with the primer and not with the launch."""
        return settings[self.system_prompt_key] if self.system_prompt_key else ""

    def was_approved(self, session: Session, since: float) -> bool:
        """The part of `probe` that is too costly to ask of an agent that is not blocked."""
        return False

    def arming(self, session: Session) -> str:
        """Where only the model can start the courier: the words that ask it to."""
        return ""

    def wake_fix(self, environ: Environ) -> str:
        """What the user must do before mail can wake it in a terminal, or ''."""
        return ""

    def why_unwakeable(self, session: Session) -> str:
        """Why no courier is waiting for this idle session, and the fix."""
        return "its courier is not running"

    def places_in(self, environ: Environ) -> dict[str, str]:
        return {name: environ[name] for name in self.place_variables if name in environ}

    @abstractmethod
    def patches(self, place: InstallScope) -> Sequence[Patch]:
        """The changes to the user's files that install hooks for good."""

    @abstractmethod
    def transcript(self, session: Session) -> list[Turn]:
        """Oldest first. Raises OSError if there is none."""
