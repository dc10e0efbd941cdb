"""Handing stored entries to the application: whole events, once, in each log's order.

An entry that names a position in another log waits for it, but only while that log keeps
arriving, so no log is stalled for good.
"""

from collections.abc import Sequence
from itertools import islice

from relay.interface import Event
from relay.protocol.frames import ENTRY, Entry, Piece, Position, decode
from relay.protocol.identity import printable
from relay.protocol.logs import ChainedLog, author_of
from relay.protocol.state import GroupState

PATIENCE = 10.0  # Seconds to wait on a log that has stopped arriving.
BRIEF_PATIENCE = 2.0  # For one that we hold none of: it may all be from before our admission.
WAIT_AGAIN_AFTER = 60.0  # Seconds after giving up on a log before entries wait for it again.
PAGE = 100  # Entries read back from the journal at once: at most about 2 MiB.


class EventDelivery:
    def __init__(self, state: GroupState) -> None:
        self._state = state
        self._awaited: dict[bytes, tuple[int, float]] = {}  # A log's position, and until when.
        state.timers.within(0, self.release)

    def stored(self, log: ChainedLog, entries: Sequence[Entry | None]) -> None:
        """Apply entries that were just added to the end of a log."""
        if log.applied == log.head - len(entries):
            self._apply(log, entries, patient=True)
        self.release()

    def release(self) -> None:
        """Apply whatever no longer has to wait."""
        held = self._state.logs.held
        # Progress in one log may free another. The application may add a log meanwhile.
        while sum(self.drain(log, patient=True) for log in list(held.values())):
            pass

    def is_held_up(self) -> bool:
        return any(log.applied < log.head for log in self._state.logs.held.values())

    def drain(self, log: ChainedLog, *, patient: bool) -> bool:
        began = log.applied
        while log.applied < log.head:
            before = log.applied
            rows = islice(self._state.logs.rows(log, before, log.head), PAGE)
            self._apply(log, [decode(ENTRY, row.data) for row in rows], patient)
            if log.applied == before:
                break
        return log.applied > began

    def _apply(self, log: ChainedLog, entries: Sequence[Entry | None], patient: bool) -> None:
        events: list[Event] = []
        position = log.applied
        for seq, entry in enumerate(entries, log.applied + 1):
            if seq <= position:
                continue  # A later part of the event before.
            if entry and entry.after and patient and self._must_wait(entry.after):
                break
            if type(entry) is Piece and entry.parts == 1:
                events.append(Event(entry.id, entry.kind, entry.body))
            elif type(entry) is Piece and entry.part == 0:
                if seq + entry.parts - 1 > log.head:
                    break
                if event := self._assemble(log, seq, entry):
                    events.append(event)
                    position += entry.parts - 1
            position += 1
        if position > log.applied:
            log.applied = position
            self._state.logs.save(log)
        if events:
            self._state.app.apply(printable(log.author), events)

    def _assemble(self, log: ChainedLog, seq: int, first: Piece) -> Event | None:
        bodies = []
        for part, row in enumerate(self._state.logs.rows(log, seq - 1, seq - 1 + first.parts)):
            piece = decode(ENTRY, row.data)
            if not isinstance(piece, Piece) or (piece.id, piece.part) != (first.id, part):
                return None
            bodies.append(piece.body)
        return Event(first.id, first.kind, b"".join(bodies))

    def _must_wait(self, wanted: Position) -> bool:
        state = self._state
        log = state.logs.held.get(wanted.log)
        if (log and log.applied >= wanted.seq) or author_of(wanted.log) not in state.roster.keys:
            return False
        now, applied = state.world.now(), log.applied if log else 0
        # Logs that we hold none of share a clock for each author, which bounds this table.
        key = wanted.log if log else author_of(wanted.log)
        position, until = self._awaited.get(key, (None, now))
        if position != applied or now > until + WAIT_AGAIN_AFTER:
            self._awaited[key] = applied, now + (PATIENCE if log else BRIEF_PATIENCE)
        left = self._awaited[key][1] - now
        if left > 0:
            state.timers.within(left, self.release)
        return left > 0
