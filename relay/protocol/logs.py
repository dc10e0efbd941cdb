"""The hash-chained logs that this device holds, its own and copies of others'.

- What is held of a log is contiguous, from `floor` (exclusive) to `head`.
- The author signs only the end of a run; the chain extends that to every entry before it. A holder
  keeps those signatures, so it can pass on any run that ends at one.
- A log that is not permanent is read by a member only from the `Opening` that names it.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto

from msgspec import Struct, field

from relay.errors import EventTooLarge
from relay.interface import Event
from relay.protocol import frames
from relay.protocol.elapsed import Stopwatch
from relay.protocol.frames import (
    PART_SIZE,
    Entry,
    Head,
    Opening,
    Piece,
    Position,
    Run,
    decode,
    encode,
)
from relay.protocol.identity import DEVICE_SIZE, Identity, scope, verify
from relay.protocol.journal import EntryRow, Journal
from relay.protocol.world import World

MAX_LOGS = 256  # For each author. It has two, and more only after a restore from backup.
MAX_COUNTS = 512  # Backlogs whose size is remembered.
PRUNE_PAGE = 64  # Entries dropped at once: at most about 1.4 MiB.
RUN_OVERHEAD = 160  # Bytes in a frame beside a run's entries.


class ReaderStart(Struct, array_like=True):
    """A member may read what follows `after`. If `first`, it can begin its copy there."""

    after: int
    first: bool


class ChainedLog(Struct, array_like=True):
    name: bytes
    number: int  # In the journal.
    head: int = 0
    hash: bytes = b""
    floor: int = 0
    floor_hash: bytes = b""
    applied: int = 0
    active: bool = False  # This device writes here.
    readers: dict[bytes, ReaderStart] = field(default_factory=dict)

    @property
    def author(self) -> bytes:
        return author_of(self.name)

    @property
    def permanent(self) -> bool:
        return self.name[DEVICE_SIZE] == 1

    def start_for(self, device: bytes) -> ReaderStart | None:
        reads_all = self.permanent or device == self.author
        return ReaderStart(0, True) if reads_all else self.readers.get(device)

    def advert(self) -> Head:
        return Head(self.name, self.head, self.hash[: frames.MARK_SIZE])


class RunOutcome(Enum):
    """What became of a run."""

    STORED = auto()
    OLD = auto()
    EARLY = auto()  # Entries before it are missing.
    FORKED = auto()  # Truly the author's, and not a continuation of our copy.
    INVALID = auto()


def author_of(log: bytes) -> bytes:
    return log[:DEVICE_SIZE]


def chain(previous: bytes, entries: Iterable[bytes]) -> list[bytes]:
    """The hash after each entry. Before the first of a log it is empty."""
    hashes = []
    for data in entries:
        previous = hashlib.sha256(bytes([len(previous)]) + previous + data).digest()
        hashes.append(previous)
    return hashes


def pieces(event: Event, after: Position | None) -> list[Entry]:
    if len(event.id) != frames.ID_SIZE or len(event.kind) > frames.MAX_KIND:
        raise ValueError("an event needs a 16-byte id and a short kind")
    if len(event.body) > frames.MAX_EVENT:
        raise EventTooLarge(
            f"This is too large for the relay, which carries up to {frames.MAX_EVENT >> 20} MiB "
            "at once. Send less, or send a path."
        )
    starts = range(0, len(event.body) or 1, PART_SIZE)
    return [
        Piece(event.id, event.kind, event.body[at : at + PART_SIZE], after, part, len(starts))
        for part, at in enumerate(starts)
    ]


class Logs:
    def __init__(
        self, me: Identity, relay_id: str, journal: Journal, world: World, stopwatch: Stopwatch
    ) -> None:
        self._me, self._journal, self._world, self._stopwatch = me, journal, world, stopwatch
        self._scope = scope(relay_id)
        self.reload()

    def reload(self) -> None:
        self.held = self._journal.records("log", ChainedLog)
        self.own = [log for log in self.held.values() if log.author == self._me.device]
        self.own.sort(key=lambda log: log.number)
        self._counts: dict[tuple[bytes, int], tuple[int, int]] = {}  # Up to where, and how many.

    def save(self, log: ChainedLog) -> None:
        self._journal.put("log", log.name, log)

    def head(self, name: bytes) -> int:
        return self.held[name].head if name in self.held else 0

    def hash_at(self, log: ChainedLog, seq: int) -> bytes | None:
        if seq == log.head:
            return log.hash
        if seq == log.floor:
            return log.floor_hash
        return next((row.hash for row in self.rows(log, seq - 1, seq)), None) if seq else None

    def passes_through(self, log: ChainedLog, head: Head) -> bool:
        """Whether that head is on our copy, as far as we can still tell."""
        ours = self.hash_at(log, head.seq)
        return head.seq < log.floor or (ours is not None and ours[: frames.MARK_SIZE] == head.mark)

    def rows(self, log: ChainedLog, after: int, last: int) -> Iterator[EntryRow]:
        return self._journal.read(log.number, after, last)

    def count_events(self, log: ChainedLog, after: int) -> int:
        """Asked after every send, so only what is new is counted."""
        if len(self._counts) >= MAX_COUNTS:
            self._counts.clear()
        counted, count = self._counts.get((log.name, after)) or self._count_from(log, after)
        count += self._journal.count_events(log.number, counted, log.head)
        self._counts[log.name, after] = log.head, count
        return count

    def _count_from(self, log: ChainedLog, after: int) -> tuple[int, int]:
        """A backlog shrinks from the front, so take what has gone off an earlier count."""
        known = [at for name, at in self._counts if name == log.name and log.floor <= at < after]
        counted, count = self._counts[log.name, max(known)] if known else (after, 0)
        if counted - after <= after - max(known, default=0):
            return after, 0
        return counted, count - self._journal.count_events(log.number, max(known), after)

    def locate(self, author: bytes, event_id: bytes) -> list[tuple[ChainedLog, int]]:
        return [
            (log, seq)
            for number, seq in self._journal.find(event_id)
            for log in self.held.values()
            if log.number == number and log.author == author
        ]

    def writable(self, permanent: bool) -> ChainedLog:
        for log in self.own:
            if log.active and log.permanent == permanent:
                return log
        log = self.begin(permanent)
        log.active = True
        return log

    def begin(self, permanent: bool) -> ChainedLog:
        return self._create(self._me.device + bytes([permanent]) + self._world.random.randbytes(7))

    def write(self, log: ChainedLog, entries: Sequence[Entry]) -> None:
        data = [encode(entry) for entry in entries]
        log.applied = log.head + len(entries)
        self._extend(log, entries, data, chain(log.hash, data), None)

    def read(self, log: ChainedLog, after: int, budget: int = frames.MAX_RUN) -> Run | None:
        """The longest run from `after` within `budget` that a receiver could verify."""
        ours = log.author == self._me.device
        previous = self.hash_at(log, after)
        if previous is None:
            return None
        entries: list[bytes] = []
        count, end, signature = 0, previous, b""
        for row in self.rows(log, after, log.head):
            budget -= len(row.data) + 3
            if budget < 0:
                break
            entries.append(row.data)
            if ours or row.signature:
                count, end, signature = len(entries), row.hash, row.signature or b""
        floor = 0 < after == log.floor
        if not count and not (ours and floor and after == log.head):
            return None
        if ours:
            signature = self._me.sign("log", self._checkpoint(log.name, after + count, end))
        return Run(log.name, after, previous, entries[:count], signature, floor)

    def resume(self, log: ChainedLog, reader: bytes, holds: int) -> int | None:
        """After which entry to send to a reader that holds this much; None if we must not."""
        start = log.start_for(reader)
        if start is None or (holds < start.after and not start.first):
            return None
        after = max(holds, start.after)
        if after < log.floor and log.author not in (self._me.device, reader):
            return None
        return max(after, log.floor)

    def fill(self, reader: bytes, holds: dict[bytes, int]) -> list[Run]:
        """One frame's worth of what the reader lacks of these logs. Advances `holds`."""
        runs, budget = [], frames.MAX_RUN + RUN_OVERHEAD
        for name, seq in holds.items():
            log = self.held[name]
            after = self.resume(log, reader, seq) if seq < log.head else None
            if after is None or budget < RUN_OVERHEAD:
                continue
            if run := self.read(log, after, budget - RUN_OVERHEAD):
                runs.append(run)
                holds[name] = run.last
                budget -= run.size + RUN_OVERHEAD
        return runs

    def accept(
        self, run: Run, keys: bytes, from_author: bool
    ) -> tuple[RunOutcome, list[Entry | None]]:
        """Store what is new in a run and return it, with None for entries of unknown kinds."""
        log = self.held.get(run.log)
        head = log.head if log else 0
        if run.last <= head:
            return RunOutcome.OLD, []
        if run.size > frames.MAX_RUN or run.last > frames.MAX_SEQ:
            return RunOutcome.INVALID, []
        jump = run.after > head
        if jump and not (self.starts_anew(run, from_author) or self._opens_for_us(run)):
            return RunOutcome.EARLY, []
        hashes = [run.previous, *chain(run.previous, run.entries)]
        if not verify(keys, "log", self._checkpoint(run.log, run.last, hashes[-1]), run.signature):
            return RunOutcome.INVALID, []
        if log is None:
            if sum(author_of(name) == author_of(run.log) for name in self.held) >= MAX_LOGS:
                return RunOutcome.INVALID, []
            log = self._create(run.log)
        if log.active or not (jump or hashes[head - run.after] == log.hash):
            return RunOutcome.FORKED, []
        if jump:
            self._journal.delete(log.number, log.floor, log.head)
            log.head = log.floor = log.applied = run.after
            log.hash = log.floor_hash = run.previous
        known = log.head - run.after
        data = run.entries[known:]
        entries = [decode(frames.ENTRY, item) for item in data]
        self._extend(log, entries, data, hashes[known + 1 :], run.signature)
        return RunOutcome.STORED, entries

    def starts_anew(self, run: Run, from_author: bool) -> bool:
        """Whether to believe that what came before is gone. Of our own log, any holder may say."""
        return run.floor and (from_author or author_of(run.log) == self._me.device)

    def prune(self, age: float) -> list[bytes] | None:
        """Drop one page of the entries that have been held for `age` seconds.

        Returns the ids of our own events in it, or None if there was nothing to drop.
        """
        before = self._stopwatch.read() - age
        for log in self.held.values():
            if log.permanent:
                continue
            last = min(log.applied, log.floor + PRUNE_PAGE)
            floor = self._journal.stored_before(log.number, log.floor, last, before)
            if floor > log.floor:
                span = log.number, log.floor, floor
                ours = self._journal.event_ids(*span) if log.author == self._me.device else []
                log.floor_hash = self.hash_at(log, floor) or b""
                self._journal.delete(*span)
                log.floor = floor
                self.save(log)
                return ours
        return None

    def truncate(self, log: ChainedLog, head: int) -> None:
        log.hash = self.hash_at(log, head) or b""
        self._counts.clear()
        self._journal.delete(log.number, head, log.head)
        log.head, log.applied = head, min(log.applied, head)
        log.readers = {device: at for device, at in log.readers.items() if at.after < head}
        self.save(log)

    def _opens_for_us(self, run: Run) -> bool:
        first = decode(frames.ENTRY, run.entries[0]) if run.entries else None
        return isinstance(first, Opening) and self._me.device in first.new

    def _checkpoint(self, log: bytes, seq: int, end: bytes) -> bytes:
        return self._scope + log + seq.to_bytes(8) + end

    def _create(self, name: bytes) -> ChainedLog:
        log = self.held[name] = ChainedLog(name, len(self.held) + 1)
        if log.author == self._me.device:
            self.own.append(log)
        self.save(log)
        return log

    def _extend(
        self,
        log: ChainedLog,
        entries: Sequence[Entry | None],
        data: list[bytes],
        hashes: list[bytes],
        signature: bytes | None,
    ) -> None:
        rows = []
        for seq, (entry, item, end) in enumerate(zip(entries, data, hashes, strict=True), log.head):
            completes = entry.id if type(entry) is Piece and entry.part + 1 == entry.parts else None
            rows.append(EntryRow(completes, end, None, item))
            if type(entry) is Opening:
                for device in (*entry.new, *entry.old):
                    log.readers.setdefault(device, ReaderStart(seq, device in entry.new))
        if rows:
            rows[-1] = rows[-1]._replace(signature=signature)
            self._journal.add(log.number, log.head, rows, self._stopwatch.read())
            log.head, log.hash = log.head + len(rows), hashes[-1]
        self.save(log)
