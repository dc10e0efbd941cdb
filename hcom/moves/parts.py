"""Both sides of moving, and the calls that they answer."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from hcom.agents.registry import Agents
from hcom.board.parts import Board
from hcom.chat.mail import Mail
from hcom.config import ConfigFile
from hcom.devices.calls import Calls, RemoteCaller
from hcom.devices.permissions import Permissions
from hcom.devices.registry import Devices
from hcom.devices.remote_control import RemoteControl
from hcom.errors import NotFound
from hcom.eventlog.log import EventLog
from hcom.files.loans import Loans
from hcom.moves import records
from hcom.moves.arrivals import MoveArrivals
from hcom.moves.belongings import Belongings
from hcom.moves.departures import Departures
from hcom.moves.reception import Reception
from hcom.moves.records import Booking, Following, Move
from hcom.moves.relaunch import Relaunch
from hcom.moves.table import Departure, Incoming, MoveTable
from hcom.platform.waiting import Waiter
from hcom.sessions.handover import Handover
from hcom.sessions.registry import Sessions
from hcom.store import Store
from hcom.tools.session import Session

# Seconds for which another device's question about a move waits for news.
FOLLOW_WAIT_S = 2.0


class Moves:
    def __init__(
        self,
        home: Path,
        config: ConfigFile,
        store: Store,
        events: EventLog,
        devices: Devices,
        permissions: Permissions,
        calls: Calls,
        control: RemoteControl,
        loans: Loans,
        agents: Agents,
        mail: Mail,
        board: Board,
        sessions: Sessions,
        handover: Handover,
        belongings: Belongings,
        elapsed: Callable[[], float],
        *,
        launch: Callable[[Relaunch], object],
        end_process: Callable[[Session], object],
    ) -> None:
        self._devices, self._control = devices, control
        self.departures = Departures(
            MoveTable(home, store, Departure),
            *(config, store, events, devices, calls, loans),
            *(agents, mail, board, sessions, handover, belongings),
            end_process,
        )
        self.reception = Reception(
            config, store, devices, permissions, agents, board, elapsed, self.departures.last_folder
        )
        self.arrivals = MoveArrivals(
            MoveTable(home, store, Incoming),
            *(self.reception, config, store, events, devices, loans),
            *(agents, mail, board, sessions, launch, end_process),
        )
        calls.serve(records.BOOK, self._on_book)
        calls.serve(records.DEPART, self._on_depart)
        calls.serve(records.FOLLOW, self._on_follow)
        calls.serve(records.CANCEL, lambda _, asked: self.departures.cancel(asked.id))
        calls.serve(records.ANNOUNCE, lambda by, who: self.reception.announce(by.device, who))
        calls.serve(records.DELIVER, lambda by, what: self.arrivals.deliver(by.device, what))

    def start(self) -> None:
        self.departures.start()
        self.arrivals.start()

    def _on_book(self, asker: RemoteCaller, booking: Booking) -> bool:
        self._record(asker, booking, "from", booking.source)
        self.reception.book(asker.device, booking, dict(os.environ))
        return True

    def _on_depart(self, asker: RemoteCaller, booking: Booking) -> Move:
        self._record(asker, booking, "to", booking.target)
        return self.departures.begin(booking, dict(os.environ))

    def _on_follow(self, _: RemoteCaller, asked: Following) -> Move:
        deadline = time.monotonic() + FOLLOW_WAIT_S
        with contextlib.closing(Waiter()) as waiter:
            return self.departures.follow(waiter, asked.id, asked.seen, deadline)

    def _record(self, asker: RemoteCaller, booking: Booking, way: str, other: str) -> None:
        if other not in self._devices.members:
            raise NotFound(f"{self._devices.own_name} does not know the other device yet.")
        verb = "copy" if booking.order.copy else "move"
        self._control.record(
            asker, f"{verb} {booking.order.agent} {way} {self._devices.name(other)}"
        )
