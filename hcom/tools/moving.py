"""The part of a tool that carries a session to another device.

A copy always gets a new id. It then overwrites nothing, even where the agent has been before, and
undoing it is only deleting.
"""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from hcom.errors import HcomError
from hcom.platform.programs import located
from hcom.tools.arguments import Arguments
from hcom.tools.launching import NO_TURN
from hcom.tools.restraints import Restraint
from hcom.tools.session import Environ, Session

# Seconds for a tool to say whether it is logged in.
LOGIN_WAIT_S = 20.0


def answer_of(argv: list[str], environ: Environ, folder: Path) -> str:
    """All that a tool prints, in the time that it is given."""
    try:
        return subprocess.run(
            located(argv, environ.get("PATH")),
            env=environ,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=LOGIN_WAIT_S,
        ).stdout.decode(errors="replace")
    except subprocess.TimeoutExpired as late:
        return (late.stdout or b"").decode(errors="replace")
    except OSError:
        return ""


class SessionCopy(msgspec.Struct, frozen=True):
    """Where a copy goes. It is known before anything is written."""

    session_id: str
    transcript: str


class NextStart(NamedTuple):
    """How a session that has come from another device is about to be started."""

    arguments: Arguments
    environ: Environ
    folder: Path
    # What `export` wrote there.
    exported: Path


class Moving(ABC):
    """`environ` is the agent's own, on the device at hand. `folder` is where it works there."""

    # The launch options that go along: its model, and what it may do. Any other could hold a
    # secret, or a path that means nothing there.
    options: Collection[str] = ()
    # Whether the tool reads the copy as it starts, into a session of its own, as for a fork.
    starts_as_fork = False
    # The options for the mode that asks, the modes that allow no more, and what would let a call by
    # unasked all the same. If it cannot ask, `asking` is what a user gives to go on unrestrained.
    asking: Sequence[str] = ()
    narrower: Collection[str] = ()
    grants: Collection[str] = ()
    can_ask = True
    # The named agents that it has with no file to define them, the usual one first.
    built_in_roles: Sequence[str] = ()

    def travelling(self, arguments: Arguments) -> Arguments:
        return Arguments(tuple(each for each in arguments.options if each.name in self.options))

    def restraints(
        self, arguments: Arguments, environ: Environ, folders: Sequence[Path]
    ) -> Iterable[Restraint]:
        """What could stop a tool call in these folders, and is in no option that travels."""
        return ()

    def lacks_login(self, start: NextStart) -> bool:
        """True only if that is sure. A tool may start without one, and then answer nothing."""
        return False

    def lacks_role(self, start: NextStart) -> str:
        """The named agent that the session would run as, if the tool is sure not to know it."""
        return ""

    def export(self, session: Session, environ: Environ, folder: Path, into: IO[bytes]) -> None:
        """By default, its transcript of JSON lines, less a last one that is still being written."""
        try:
            with open(session.transcript, "rb") as file:
                into.writelines(line for line in file if line.endswith(b"\n"))
        except FileNotFoundError:
            raise HcomError(NO_TURN) from None

    @abstractmethod
    def place(self, environ: Environ, folder: Path, scratch: Path) -> SessionCopy:
        """Choose the copy's id and place. `scratch` lasts until the agent has started."""

    def install(
        self, exported: Path, old_id: str, copy: SessionCopy, environ: Environ, folder: Path
    ) -> None:
        """`exported` and `old_id` come from another device."""
        # With its quotes the id matches only a whole value, never a part of what the model said.
        old, new = (f'"{each}"'.encode() for each in (old_id, copy.session_id))
        Path(copy.transcript).parent.mkdir(0o700, parents=True, exist_ok=True)
        with exported.open("rb") as lines, open(copy.transcript, "xb") as file:
            file.writelines(line.replace(old, new) for line in lines)

    def discard(self, copy: SessionCopy, environ: Environ) -> None:
        """Undo `install`, however far it got."""
        Path(copy.transcript).unlink(missing_ok=True)
