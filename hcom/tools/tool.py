"""One coding tool: how its sessions are recognised, and which parts hcom has for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from hcom import plugins
from hcom.config import Settings, keys
from hcom.errors import HcomError
from hcom.tools.abilities import Abilities
from hcom.tools.events import HookEvents
from hcom.tools.installing import Installing
from hcom.tools.launching import Launching
from hcom.tools.metering import Metering
from hcom.tools.moving import Moving
from hcom.tools.session import Environ, Session
from hcom.tools.shell import SUBAGENT_VARIABLE
from hcom.tools.subagent_calls import SubagentCall
from hcom.tools.transcripts import Turn, json_lines, json_tail

Part = Literal["launching", "events", "installing", "moving", "transcript", "subagent_calls"]


class Waking:
    """What is said about waking an idle session. The tool's `courier` module does the waking."""

    # Shown when mail was handed to the tool and started no turn: the likely cause.
    why_ignored = "it started no turn for its mail"
    # Shown when no courier is waiting for an idle session: the likely cause, and the fix.
    why_not_listening = "nothing is listening for its mail, which it gets at its next prompt"

    def arming(self, session: Session) -> str:
        """Where only the model can start the courier: the words that ask it to."""
        return ""

    def fix(self, environ: Environ) -> str:
        """What the user must do before mail can wake it in a terminal, or ''."""
        return ""

    def why_unwakeable(self, session: Session) -> str:
        return self.why_not_listening


class Tool:
    """A subclass sets the parts that its tool has. Using any other raises a one-line error."""

    name: str  # Also its program's, and the command that launches it.
    install_hint: str
    # False if it has no program of its own, and each launch names one.
    has_program = True
    # A launch refuses an older one, and `doctor` reports it.
    minimum_version: tuple[int, ...] = ()
    # What a session puts in its children's environment. A launched agent must not inherit it.
    session_variables: Sequence[str] = ()
    # Two of its manifest's variables: one that its shell always has, and one with the session's id.
    shell_mark: str
    session_variable: str = ""
    # The variable in which a subagent's shell has that subagent's id.
    subagent_variable: str = SUBAGENT_VARIABLE
    # The variable in which it gives its hooks its pid, if it does.
    host_variable: str = ""
    # False if a session's shell may have another's environment, so that only its id names it.
    trusts_token: bool = True
    # The key in an MCP call's `_meta` that holds the session's id.
    mcp_session_key: str = ""
    # Whether its shell is usually kept from the daemon's socket.
    sandboxed: bool = False
    # Whether a launched agent has hcom's MCP tools, which the primer then prefers.
    launched_with_mcp: bool = False
    # What ends a turn in its terminal, unless a child of it takes `courier.interruptions`.
    interrupt_keys: Sequence[str] = ()
    waking = Waking()
    abilities: Abilities | None = None
    # Without one, what its agents use is shown as unknown.
    metering: Metering | None = None

    @property
    def title(self) -> str:
        return str(plugins.part(self.name).TITLE)

    @property
    def launching(self) -> Launching:
        raise HcomError(f"hcom cannot launch {self.title}. Start it yourself.")

    @property
    def events(self) -> HookEvents[Any]:
        raise HcomError(f"{self.title} has no hooks that hcom understands.")

    @property
    def installing(self) -> Installing:
        raise HcomError(f"hcom has nothing to install in {self.title}.")

    @property
    def moving(self) -> Moving:
        raise HcomError(
            f"hcom cannot carry a session of {self.title} to another device. "
            "Have the agent hand its work over with `hcom send --attach-context`."
        )

    def transcript(self, session: Session) -> Iterable[Turn]:
        """Oldest first; empty turns are dropped later. Raises OSError if the session has none."""
        raise HcomError(f"hcom cannot read the transcripts of {self.title}.")

    def transcript_end(self, session: Session, size: int) -> Iterable[Turn] | None:
        """The turns in about its last `size` bytes, or None to have the whole of it read."""
        return None

    def subagent_calls(self, session: Session) -> Iterable[SubagentCall]:
        """Where no hook or variable tells subagents from their parent: what they are running."""
        return ()

    def has(self, part: Part) -> bool:
        return getattr(type(self), part) is not getattr(Tool, part)

    def has_mcp(self, session: Session) -> bool:
        return self.launched_with_mcp and bool(session.token)

    def stands_for(self, env: Environ) -> str:
        """The tool whose session a hook, courier or command with these variables belongs to."""
        return self.name

    def host(self, env: Environ, pid: int) -> int:
        """The tool's process, given a hook, courier or command that it started."""
        from hcom.platform.processes import nearest_program

        named = env.get(self.host_variable, "")
        return int(named) if named.isdecimal() else nearest_program(pid)

    def is_scripted(self, env: Environ) -> bool:
        """Whether a hook's variables show a one-shot run, whose script must not wait for a user."""
        return False

    def garbles(self, mail: str) -> bool:
        """Whether this text would not reach a headless agent's model as it was sent."""
        return False

    def readable_folder(self, session: Session) -> Path | None:
        """If it refuses to read outside its workspace: a folder of its own that it does read."""
        return None

    def shares_process(self, session: Session) -> bool:
        """Whether its process also runs other sessions, and so is not hcom's to end."""
        return False

    def instructions(self, session: Session, settings: Settings) -> str:
        """The user's system prompt, if it goes with the primer and not with the launch."""
        key = keys.SYSTEM_PROMPTS.get(self.name)
        return settings[key] if key else ""


class JsonLinesTool(Tool, ABC):
    """A tool whose transcript is a file of JSON lines, each of which can be read by itself."""

    @abstractmethod
    def turns_in(self, row: dict[str, Any]) -> Iterable[Turn]: ...

    def transcript(self, session: Session) -> list[Turn]:
        return [turn for row in json_lines(session.transcript) for turn in self.turns_in(row)]

    def transcript_end(self, session: Session, size: int) -> Iterable[Turn] | None:
        rows = json_tail(session.transcript, size)
        return (turn for row in rows for turn in self.turns_in(row)) if rows else None
