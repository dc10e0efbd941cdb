"""The moves that are booked at this device, and whether it can have each agent."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hcom import names, text, tools
from hcom.agents.registry import Agents
from hcom.board.parts import Board
from hcom.config import ConfigFile, keys
from hcom.config.kinds import Control
from hcom.devices.permissions import Permissions
from hcom.devices.registry import Devices
from hcom.errors import HcomError, NotAllowed
from hcom.eventlog.records import HERE
from hcom.git import snapshots
from hcom.git.checkout import Checkout
from hcom.moves.records import Booking, Traveller
from hcom.platform.files import real_path
from hcom.platform.programs import find_program
from hcom.store import Store
from hcom.tools.session import Environ

MAX_BOOKINGS = 200
# Seconds that a booking outlasts the wait for the agent's turn.
MARGIN_S = 3600.0


@dataclass
class Expected:
    booking: Booking
    # The device that booked it.
    asker: str
    # For starting the agent. It is kept in memory only.
    environ: Environ
    lapses: float
    # Known once the agent has been announced. There is no checkout outside a repository.
    folder: str = ""
    checkout: Checkout | None = None


@dataclass(eq=False)
class Reception:
    """A booking does not outlast the daemon, so a move that has not begun to arrive fails."""

    _config: ConfigFile
    _store: Store
    _devices: Devices
    _permissions: Permissions
    _agents: Agents
    _board: Board
    _elapsed: Callable[[], float]
    _last_folder: Callable[[str], str]
    _expected: dict[str, Expected] = field(default_factory=dict)

    def book(self, asker: str, booking: Booking, environ: Environ) -> None:
        now = self._elapsed()
        with self._store.lock:
            self._expected = {k: v for k, v in self._expected.items() if v.lapses > now}
            if len(self._expected) >= MAX_BOOKINGS:
                del self._expected[next(iter(self._expected))]
            lapses = now + booking.order.turn_wait + MARGIN_S
            self._expected.setdefault(booking.id, Expected(booking, asker, environ, lapses))

    def forget(self, source: str, move_id: str) -> None:
        with self._store.lock:
            if (found := self._expected.get(move_id)) and found.booking.source == source:
                del self._expected[move_id]

    def expected(self, source: str, move_id: str) -> Expected:
        found = self._expected.get(move_id)
        if not found or found.booking.source != source or found.lapses < self._elapsed():
            here = self._devices.own_name
            raise NotAllowed(f"{here} expects no such agent, and may have restarted. Try again.")
        if found.asker != HERE and (why := self._permissions.refusal(found.asker, Control.ALL)):
            raise NotAllowed(why)
        return found

    def announce(self, source: str, traveller: Traveller) -> list[str]:
        """Raises unless the agent can come. Returns those of its commits that are here."""
        expected, here = self.expected(source, traveller.id), self._devices.own_name
        order, tool = expected.booking.order, tools.get(traveller.tool)
        _ = tool.moving  # Raises if this tool's sessions cannot move.
        path = {**expected.environ, **self._config.load()[keys.ENV_OVERRIDES]}.get("PATH")
        if not find_program(tool.name, path=path):
            raise HcomError(
                f"{tool.title} is not on PATH on {here}. Install it: {tool.install_hint}"
            )
        name = order.name if order.copy else traveller.name
        taken = name is not None and self._agents.table.live_here(names.checked(name))
        if taken and taken.id not in self._agents.table.hidden:
            raise HcomError(f"{here} has an agent called {taken.name} already.")
        if name and self._agents.is_a_persons(name):
            raise HcomError(f"{name} is the human's name, so no agent can have it.")
        expected.folder, expected.checkout = self._find(order.folder, traveller)
        commits = traveller.commits or []
        return snapshots.held(expected.checkout, commits) if expected.checkout else []

    def _find(self, named: str, traveller: Traveller) -> tuple[str, Checkout | None]:
        here, commits = self._devices.own_name, traveller.commits
        problem = (
            f"{here} has no connected clone of its repository. Run `hcom connect` in one there, "
            "or name it with --dir."
            if commits is not None
            else f"it works in no git repository. Name its folder on {here} with --dir."
        )
        given = [os.path.join(Path.home(), os.path.expanduser(named))]
        for folder in given if named else self._candidates(traveller):
            if not os.path.isdir(folder):
                why = f"there is no folder {text.one_line(folder)} on {here}."
            elif commits is None:
                return real_path(folder), None
            elif not (checkout := self._board.folders.locate(folder).checkout):
                why = f"{folder} on {here} is in no git repository. Clone the agent's there first."
            elif lack := snapshots.why_unrelated(checkout, commits, of_shallow=traveller.shallow):
                why = f"{folder} on {here} {lack}"
                problem = why if traveller.shallow else problem  # It is connected, but behind.
            else:
                return checkout.top, checkout
            problem = why if named else problem
        raise HcomError(problem)

    def _candidates(self, traveller: Traveller) -> Iterator[str]:
        """Where an agent that has been here left from, and the folders of its project."""
        ledger, earlier = self._board.ledger, self._last_folder(traveller.name)
        project = ledger.project(traveller.project) or ledger.owner(traveller.marks)
        if earlier and self._board.folders.locate(earlier).project in (None, project):
            yield earlier
        yield from self._board.folders.connected_to(project) if project else ()
