"""The part of a tool that turns a launch into a command line."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hcom.config import Settings, keys
from hcom.errors import HcomError
from hcom.tools.arguments import Arguments, Syntax
from hcom.tools.profiles import Profiles
from hcom.tools.session import Environ, Session

NO_TURN = "that agent had no turn, so there is nothing to carry on from."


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
    # That session's profile variables, with '' for unset.
    profile: Environ = field(default_factory=dict)
    # Headless only: the user's standard input. It is too long and too private for a command line.
    piped: str = ""

    @property
    def whole_prompt(self) -> str:
        return "\n".join(filter(None, (self.prompt, self.piped)))

    def to_carry_on(self) -> Session | None:
        """`earlier`, for a tool that keeps a session in its transcript."""
        if self.earlier and not os.path.exists(self.earlier.transcript):
            raise HcomError(NO_TURN)
        return self.earlier

    @property
    def agent_environ(self) -> Environ:
        """The variables that the agent will have of the user's."""
        given = {**self.environ, **self.settings[keys.ENV_OVERRIDES], **self.profile}
        return {name: value for name, value in given.items() if value or name not in self.profile}


@dataclass(frozen=True)
class Invocation:
    argv: Sequence[str]
    env: Environ = field(default_factory=dict)
    # If it is known in advance.
    session_id: str = ""
    # Headless only: written to standard input, which then stays open. None closes it.
    stdin: bytes | None = None
    # In place of that: standard input that ends after these bytes.
    whole_stdin: bytes = b""


@dataclass(frozen=True)
class Asked:
    """What the user's arguments for a tool amount to."""

    arguments: Arguments
    prompt: str = ""
    headless: bool = False


def refuse_commands(tool: str, arguments: Arguments, commands: str) -> None:
    """One of the tool's other commands would be taken for a prompt, and start an agent on it."""
    if (words := " ".join(arguments.positional)) in commands.split():
        raise HcomError(f"`{tool} {words}` starts no agent. Run it without hcom.")


class Launching(ABC):
    syntax: Syntax
    profiles: Profiles | None = None
    # Whether a session can be carried on in another folder.
    can_move = True
    # The option with which it makes a git worktree of its own, and works there.
    worktree_option = "--worktree"
    # Patterns for a project's files that may limit it, in which {agent} is the value of --agent;
    # and those files of a clone's main worktree that it reads in the other worktrees too.
    project_settings: Sequence[str] = ()
    shared_settings: Sequence[str] = ()
    # False if it is always headless.
    has_terminal = True
    # Finds the mode on its screen, or else '', if nothing else tells of a key that changes it.
    read_mode: Callable[[str], str] | None = None

    @abstractmethod
    def understand(self, arguments: Arguments) -> Asked:
        """Take the prompt and the tool's own switch for headless mode out of the arguments."""

    def resumed(self, arguments: Arguments) -> str:
        """The id of the session that the user's own arguments carry on, if they name one."""
        return ""

    def present_mode(self, session: Session, screen: str | None) -> list[str]:
        """Options over its launch's, so that it goes on with no more permission than it has now.

        `screen` is None unless it is running in a terminal, and '' if that cannot be read.
        """
        return []

    def taken_back(self, session: Session) -> Collection[str]:
        """The names of options that its user has or may have undone, and that have no opposite."""
        return ()

    def restrictions(
        self, session: Session, environ: Environ, folders: Sequence[Path]
    ) -> list[str]:
        """Options for what its settings forbid, as it leaves its folder and those of its clone."""
        return []

    def role(self, name: str, cwd: Path, environ: Environ) -> list[str]:
        """The arguments that start a named agent of the user's."""
        raise HcomError("this tool has no named agents that hcom can start.")

    @abstractmethod
    def command(self, plan: Plan) -> Invocation:
        """How to start it. This may write under `plan.files`, and nowhere else."""
