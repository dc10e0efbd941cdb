"""The stored moves. A record is one object, which is changed in a transaction and saved."""

import contextlib
import shutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from hcom import platform
from hcom.files.records import Content
from hcom.git.worktrees import Worktree
from hcom.moves.machine import ArrivalState, MoveState
from hcom.moves.records import ArrivalReport, Booking, Delivering
from hcom.platform.waiting import Cancelled
from hcom.store import Store
from hcom.store.signals import attempted
from hcom.tools.moving import SessionCopy
from hcom.tools.session import Session

# Announced when any move changes.
MOVES = "moves"
# Of the moves that are over, those kept for their outcome and for the way back.
KEPT = 100


class Departure(msgspec.Struct):
    booking: Booking
    session: Session
    state: MoveState = MoveState.WAITING
    parcel: Content | None = None
    # The events of the notices that went with it.
    notices: list[int] = []
    report: ArrivalReport = ArrivalReport(ArrivalState.FETCHING)
    cause: str = ""
    notes: list[str] = []
    # Whether all that follows from its end has been done outside the store.
    tidy: bool = False


class Incoming(msgspec.Struct):
    booking: Booking
    delivering: Delivering
    # That of the agent's launch, by which it is known as it joins.
    token: str
    state: ArrivalState = ArrivalState.FETCHING
    # Each of these is stored before it is made, so that it can be undone after a crash.
    worktree: Worktree | None = None
    copy: SessionCopy | None = None
    folder: str = ""
    # The worktree as it was before anyone could work in it.
    fingerprint: str = ""
    session: Session | None = None
    fetched: int = 0
    cause: str = ""
    unrestrained: str = ""
    missing_content: str = ""
    # The device that booked it.
    asker: str = ""
    tidy: bool = False


Record = TypeVar("Record", Departure, Incoming)


class MoveTable(Generic[Record]):
    def __init__(self, home: Path, store: Store, kind: type[Record]) -> None:
        self._home, self._store, self._side = home, store, kind.__name__
        self._kind: type[Record] = kind
        # Those that are not tidy yet.
        self.open: dict[str, Record] = {}
        self.open = {each.booking.id: each for each in self._select("NOT tidy")}

    def get(self, move_id: str) -> Record | None:
        return self.open.get(move_id) or next(iter(self._select("id = ?", move_id)), None)

    def newest(self) -> list[Record]:
        return self._select("1")

    @contextlib.contextmanager
    def changing(self, record: Record) -> Iterator[None]:
        """A transaction that saves the record, or else leaves it as it was in memory too."""
        move_id = record.booking.id
        with self._store.transaction():
            before, was_open = msgspec.structs.asdict(record), move_id in self.open

            def undo() -> None:
                for name, value in before.items():
                    setattr(record, name, value)
                self._keep(record, was_open)

            self._store.after_rollback(undo)
            yield
            row = self._side, move_id, record.tidy, msgspec.msgpack.encode(record)
            self._store.run("REPLACE INTO moves VALUES (?, ?, ?, ?)", *row)
            self._store.run(
                "DELETE FROM moves WHERE rowid IN"
                " (SELECT rowid FROM moves WHERE tidy ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                KEPT,
            )
            self._keep(record, not record.tidy)
            self._store.announce(MOVES)

    def scratch(self, record: Record) -> Path:
        folder = self._home / "moves" / f"hcom-{record.booking.id}"
        platform.make_private_dir(folder)
        return folder

    def close(self, record: Record) -> None:
        shutil.rmtree(self.scratch(record), ignore_errors=True)
        with self.changing(record):
            record.tidy = True

    def _keep(self, record: Record, is_open: bool) -> None:
        if is_open:
            self.open[record.booking.id] = record
        else:
            self.open.pop(record.booking.id, None)

    def _select(self, where: str, *values: object) -> list[Record]:
        sql = f"SELECT id, record FROM moves WHERE side = ? AND {where} ORDER BY rowid DESC"
        return [
            self.open.get(move_id) or msgspec.msgpack.decode(record, type=self._kind)
            for move_id, record in self._store.all(sql, self._side, *values)
        ]


def in_background(work: Callable[..., object], *args: object) -> None:
    def run() -> None:
        with contextlib.suppress(Cancelled):
            work(*args)

    threading.Thread(target=attempted, args=(run,), daemon=True).start()
