"""Parking what a member has not acknowledged at the broker, as retained frames.

- Slots hold the oldest entries first, are left alone while full, and are erased once acknowledged.
- The first page of slots reaches the recipient as it subscribes. It fetches the other pages one at
  a time, by an index, so neither its memory nor the broker's queue has to hold them all.
- Slots are written only as fast as the broker confirms them, and count as parked only then.
- The broker may forget them at any time, so they are written again on each connection. Full ones
  are skipped if the broker still has a later greeting of ours: retained frames are published in
  order, so it received those slots too.
- It may also forget them without hanging up. So all are written again after a day, when our
  greeting is erased, and when the recipient has been connected and acknowledged nothing more.
- Before going offline, all are read back, and written again from the first that is missing.
- A restored device has forgotten its pages, and they may hold the only copy of what it wrote. It
  erases them once their recipient has done with them, or once their index is gone.
"""

from collections.abc import Callable
from itertools import takewhile

from msgspec import Struct

from relay.interface import Hindrance, Waiting
from relay.protocol.audit import Audit, Written
from relay.protocol.frames import MAX_RUN, Frame, Index, MailboxPage, Position
from relay.protocol.links import ONLY, Durability, Link
from relay.protocol.sparing import Sparing
from relay.protocol.state import GroupState, PeerState
from relay.protocol.topics import INDEX, PAGE

# Bytes of entries for one recipient. Slots are over half full, so this takes at most 1,700.
CAPACITY = 40 * 1024 * 1024
RETAINED_BUDGET = 1500  # First pages' slots for a whole group. Free brokers retain 2,000 frames.
SMALL_PRESENCE = 4096  # Bytes of presence that still fit beside a full run.
SMALL_FLIGHT = 16 * 1024  # Bytes that are not worth a round trip to save sending twice.
PARK_DELAY = 0.25  # Seconds, so that a burst shares a slot.
REWRITE_AFTER = 86400.0  # Seconds for which a slot is believed to last, since anyone may erase it.


class _Slot(Struct, array_like=True):
    number: int
    reaches: dict[bytes, int]  # The last entry of each log in it.
    size: int
    written: float  # Unix time. A wrong clock only has the slot written again.
    full: bool = False
    stamp: int = 0  # Of its frame.
    confirmed: bool = False
    checksum: int = 0


class _Stock(Struct):
    """What the broker has confirmed of one member's mailbox."""

    slot: _Slot  # All of it, as if it were one.
    full: bool


class Mailbox:
    def __init__(
        self, state: GroupState, link: Link, sparing: Sparing, serves: Callable[[PeerState], bool]
    ) -> None:
        """New entries are parked here only for the members that it `serves`."""
        self._state, self._link, self._outbox, self._serves = state, link, link.outbox, serves
        self._sparing = sparing
        self._parked_kind, self._used_kind = _kinds(link.key)
        self._slots = state.journal.records(self._parked_kind, list[_Slot])
        self._earlier: dict[bytes, list[_Slot]] = {}  # Those of the connection before this one.
        self._connected = 0  # Our stamp when this connection began.
        # Which topics may hold something, even from an earlier run.
        self._used = state.journal.records(self._used_kind, set[int])
        if link.key != ONLY:  # This may be the broker that was used when there was only one.
            self._used = state.journal.records("slots", set[int]) | self._used
        self._indexes: dict[bytes, Index] = {}  # As written on this connection.
        self._index_checksums: dict[bytes, int] = {}
        self._forgotten: dict[str, list[int]] = {}  # The pages in such an index, by its topic.
        self._unconfirmed: dict[str, tuple[bytes, _Slot]] = {}
        self._stocks: dict[bytes, _Stock] = {}
        self._unsaved: set[bytes] = set()
        self._insisting: set[bytes] = set()  # Members to park for although they are online.
        self._doubted: set[bytes] = set()  # Members that came and took nothing from their slots.
        self._paused: dict[bytes, None] = {}  # Those that wait for room, in turn.
        self.audit = Audit(state, self._stayed)

    @property
    def _shared(self) -> bool:
        """Strangers use the broker too, so only the first page is written."""
        return self._link.durability is Durability.PUBLIC

    @property
    def in_use(self) -> bool:
        """Whether the broker may hold anything of ours for a member."""
        return any(map(self._used.get, self._state.peers))

    def discard(self) -> None:
        """The broker is no longer used, and no record of it is kept."""
        for device in self._used:
            self._state.journal.drop(self._parked_kind, device)
            self._state.journal.drop(self._used_kind, device)

    def repark(self, device: bytes, delay: float) -> None:
        """What is parked for this member can no longer be counted on."""
        self._forget_slots(device)
        self.schedule(device, delay)

    def wiped(self, delay: float) -> None:
        """The broker may have lost all that it held, while we stayed connected."""
        self._indexes.clear()
        for device in self._state.peers:
            self.repark(device, delay)
        self._state.changed = True

    def doubt(self, device: bytes) -> None:
        """Write this member's slots again when next we park, unless it acknowledges more first."""
        self._doubted.add(device)

    def _forget_slots(self, device: bytes) -> None:
        self._slots.pop(device, None)
        self._earlier.pop(device, None)
        self._stocks.pop(device, None)
        self._state.journal.drop(self._parked_kind, device)

    def _life_left(self, slot: _Slot) -> float:
        return REWRITE_AFTER - abs(self._state.world.wall() - slot.written)

    def schedule(self, device: bytes, delay: float = PARK_DELAY) -> None:
        self._state.timers.within(delay, self.park, device)

    def acknowledged(self, peer: PeerState) -> None:
        self._insisting.discard(peer.device)
        self._doubted.discard(peer.device)
        self._stocks.pop(peer.device, None)
        if self._used.get(peer.device):
            self.schedule(peer.device)

    def review(self, delay: float) -> None:
        """Start over on a new connection."""
        self._earlier, self._slots, self._connected = self._slots, {}, self._state.stamp
        self._indexes, self._unconfirmed, self._paused, self._insisting = {}, {}, {}, set()
        self._unsaved |= self._earlier.keys()
        self.audit.reset()
        self._stocks.clear()
        for device in {**self._state.peers, **self._used}:
            self.schedule(device, delay)

    def greeting_survived(self, stamp: int) -> None:
        """The broker has returned our greeting with this stamp."""
        if stamp > self._connected:
            return

        def lasts(slot: _Slot) -> bool:
            return slot.full and slot.stamp < stamp and self._life_left(slot) > 0

        earlier, self._earlier = self._earlier, {}
        self._stocks.clear()
        for device, slots in earlier.items():
            for slot in self._slots.setdefault(device, list(takewhile(lasts, slots))):
                slot.confirmed |= slot.stamp < stamp
            self._unsaved.add(device)

    def index_survived(self, topic: str, index: Index) -> None:
        """The broker has returned an index of ours."""
        pages, topics = [page.number for page in index.pages], self._state.topics
        device = next((d for d in self._used if topics.outgoing(d, INDEX) == topic), b"")
        if pages and pages[-1] not in {number // PAGE for number in self._used.get(device, ())}:
            self._forgotten[topic] = pages
            if device in self._indexes:
                self.sweep(device, pages)

    def sweep(self, device: bytes, pages: list[int]) -> None:
        """Erase what we do not need of these pages, the first one and the index."""
        state = self._state
        self._forgotten.pop(state.topics.outgoing(device, INDEX), None)
        slots = {page * PAGE + number for page in (0, *pages) for number in range(PAGE)}
        self._used[device] = self._used.get(device, set()) | slots | {INDEX}
        state.journal.put(self._used_kind, device, self._used[device])
        self.schedule(device, state.patience())

    def save(self) -> None:
        """Record the slots that the next greeting vouches for, so a restart does not redo them."""
        for device in self._unsaved:
            if slots := self._slots.get(device):
                self._state.journal.put(self._parked_kind, device, slots)
            else:
                self._state.journal.drop(self._parked_kind, device)
        self._unsaved.clear()

    def confirmed(self, topics: list[str]) -> bool:
        """Carry on, now that the broker has these. Returns whether a full slot is among them."""
        state, full = self._state, False
        for topic in topics:
            if topic in self._unconfirmed and not self._outbox.awaits(topic):
                device, slot = self._unconfirmed.pop(topic)
                slot.confirmed = state.changed = True
                self._unsaved.add(device)
                self._stocks.pop(device, None)
                full |= slot.full
        for device in list(self._paused):
            if self._outbox.has_room:
                self.park(device)
        return full

    def hand_over(self, read_back: bool) -> bool:
        """Park for every member, online or not. Returns whether nothing more can be done."""
        state = self._state
        for device in state.peers:
            self.park(device, even_if_online=True, exact=True)
        indexes = (state.topics.outgoing(device, INDEX) for device in self._indexes)
        unfinished = self._insisting or self._unconfirmed or any(map(self._outbox.awaits, indexes))
        self.audit.prolong()
        if not self._link.up:
            return True
        if unfinished or not read_back or not all(map(self._read_back, state.peers.values())):
            return False
        self.audit.reading = None
        return True

    def _written(self, device: bytes, slots: list[_Slot]) -> list[Written]:
        """These slots, and then their index if there is one."""
        checksums = {slot.number: slot.checksum for slot in slots}
        if slots and device in self._indexes:
            checksums[INDEX] = self._index_checksums[device]
        return [Written(self._state.topics.outgoing(device, n), c) for n, c in checksums.items()]

    def _read_back(self, peer: PeerState) -> bool:
        """Take the next step. Returns whether there is none."""
        device, audit, slots = peer.device, self.audit, self._still_needed(peer)
        frames = self._written(device, slots)
        gap = audit.found(frames)
        if gap == len(frames) or device in audit.given_up:
            return True
        topics = frames[gap].topic
        if gap < len(slots):
            topics = self._state.topics.outgoing_page(device, slots[gap].number)
        if audit.is_missing(frames[gap:], topics) and audit.is_worth_rewriting(device, gap):
            self._forget_slots(device)
            self._indexes.pop(device, None)
            self._slots[device] = slots[:gap]
            self._unsaved.add(device)
            self.park(device, even_if_online=True, exact=True)
        return False

    def _stayed(self) -> None:
        """After a real departure, what was found stands until the next connection."""
        if self._link.up:
            for device in self.audit.given_up:
                self.repark(device, PARK_DELAY)
            self.audit.reset()
            self._state.changed = True

    def _found(self, peer: PeerState) -> list[_Slot]:
        """The slots that were read back, and that the member would be led to."""
        slots = self._still_needed(peer)
        frames = self._written(peer.device, slots)
        found, index = slots[: self.audit.found(frames)], frames[len(slots) :]
        if self.audit.found(index) < len(index):
            return list(takewhile(lambda slot: slot.number < PAGE, found))
        return found

    def unparked(self, peer: PeerState) -> Waiting | None:
        """Our events that the member can get neither from the broker nor from its own store."""
        stock = self._stock(peer)
        slots = self._found(peer) if self.audit.begun else [stock.slot]
        if not (events := self._events_past(peer, slots)):
            return None
        if stock.full:
            return Waiting(events, Hindrance.FULL)
        if self._sparing.covers(peer.device):
            return Waiting(events, Hindrance.RESTORED)
        if peer.device in self.audit.given_up:
            return Waiting(events, Hindrance.LOST)
        return Waiting(events, Hindrance.SENDING if self._state.up else Hindrance.LINK_DOWN)

    def parked_bytes(self, peer: PeerState) -> int:
        return self._stock(peer).slot.size

    def is_full(self, peer: PeerState) -> bool:
        return self._stock(peer).full

    def has_no_room_for(self, peer: PeerState, log: bytes, seq: int) -> bool:
        stock = self._stock(peer)
        return stock.full and seq > self._reach(peer, [stock.slot]).get(log, seq)

    def _stock(self, peer: PeerState) -> _Stock:
        """Asked after every send, so it is worked out only when the slots have changed."""
        if peer.device not in self._stocks:
            slots = list(takewhile(lambda slot: slot.confirmed, self._still_needed(peer)))
            whole = _Slot(0, self._reach(peer, slots), sum(slot.size for slot in slots), 0)
            self._stocks[peer.device] = _Stock(whole, self._is_full(slots) and slots[-1].full)
        return self._stocks[peer.device]

    def park(self, device: bytes, *, even_if_online: bool = False, exact: bool = False) -> None:
        """With `exact`, the index gets the very number of events that did not fit."""
        state = self._state
        if not self._link.up or self._sparing.covers(device):
            return
        if device in self._earlier and device not in self._slots:
            # Its topics are about to be written over.
            state.journal.drop(self._parked_kind, device)
        self._paused.pop(device, None)
        self._stocks.pop(device, None)
        peer = state.peers.get(device)
        slots = self._still_needed(peer) if peer else []
        if slots != self._slots.get(device, []):
            self._unsaved.add(device)
        self._slots[device] = slots
        used = set(self._used.get(device, ()))
        # Pages before the first that is needed make room for new ones. Others may be written over.
        first = slots[0].number if slots else 0
        self._erase(device, used, {number for number in used if PAGE <= number < first})
        done = True
        wanted = peer and (even_if_online or device in self._insisting or not peer.online)
        if peer and wanted and self._serves(peer):
            if slots and (device in self._doubted or self._life_left(slots[0]) <= 0):
                self._forget_slots(device)
                self._indexes.pop(device, None)
                slots = self._slots[device] = []
                state.changed = True
            self._doubted.discard(device)
            done = self._top_up(peer, slots)
            if slots:
                self.schedule(device, self._life_left(slots[0]) + PARK_DELAY)
            used |= {slot.number for slot in slots}
            self._write_index(peer, slots, used, done, exact)
        if done:
            self._insisting.discard(device)
            needed = {slot.number for slot in slots}
            if peer and (device in self._indexes or max(needed, default=0) >= PAGE) and slots:
                needed.add(INDEX)
            done = self._erase(device, used, used - needed)
        elif even_if_online:
            self._insisting.add(device)
        if not done:
            self._paused[device] = None
        if used != self._used.get(device, set()):
            self._used[device] = used
            state.journal.put(self._used_kind, device, used)
        index = state.topics.outgoing(device, INDEX)
        if index in self._forgotten and self._outbox.awaits(index):  # Replaced or erased just now.
            self.sweep(device, self._forgotten[index])

    def _erase(self, device: bytes, used: set[int], numbers: set[int]) -> bool:
        """Returns whether there was room to erase them all."""
        state = self._state
        for number in sorted(numbers):
            if number >= PAGE and not self._outbox.has_room:
                return False
            topic = state.topics.outgoing(device, number)
            state.erase(topic, self._link)
            used.remove(number)
            self._unconfirmed.pop(topic, None)
            if number == INDEX:
                self._indexes.pop(device, None)
        return True

    def _still_needed(self, peer: PeerState) -> list[_Slot]:
        holds = {log.name: seq for log, seq in self._state.owed(peer)}
        needed = []
        for slot in self._slots.get(peer.device, ()):
            ends = slot.reaches.items()
            if any(seq > holds.get(log, seq) for log, seq in ends):
                needed.append(slot)
            elif any(seq > peer.known.acked.get(log, 0) for log, seq in ends):
                return []  # It was pruned unread, so the rest must start again from the floor.
        return needed

    def _reach(self, peer: PeerState, slots: list[_Slot]) -> dict[bytes, int]:
        """How far the member will hold each log that it lacks, once it has read these slots."""
        reach = {log.name: seq for log, seq in self._state.owed(peer)}
        for slot in slots:
            for log, seq in slot.reaches.items():
                if seq > reach.get(log, seq):
                    reach[log] = seq
        return reach

    def _events_past(self, peer: PeerState, slots: list[_Slot]) -> int:
        logs, reach = self._state.logs, self._reach(peer, slots)
        return sum(logs.count_events(logs.held[log], seq) for log, seq in reach.items())

    @property
    def _first_page(self) -> int:
        return max(2, min(PAGE, RETAINED_BUDGET // (len(self._state.peers) + 1) ** 2))

    def _is_full(self, slots: list[_Slot]) -> bool:
        if self._shared:
            return len(slots) >= self._first_page
        return sum(slot.size for slot in slots) >= CAPACITY

    def _next_number(self, peer: PeerState, slots: list[_Slot]) -> int:
        if slots and slots[-1].number >= PAGE:
            return slots[-1].number + 1
        # The first page is sent to a member that is connected, even behind the same entries.
        if not (self._shared or peer.gone) and peer.flight.size > SMALL_FLIGHT:
            return PAGE
        return min(set(range(self._first_page)) - {slot.number for slot in slots}, default=PAGE)

    def _top_up(self, peer: PeerState, slots: list[_Slot]) -> bool:
        """Returns False if it has to wait for the broker."""
        state, reach = self._state, self._reach(peer, slots)

        def unparked() -> bool:
            return any(seq < state.logs.head(log) for log, seq in reach.items())

        # New entries take a slot of their own, so each is published about once. The part-filled
        # ones are packed together when a page runs out, and before a full one is put behind them,
        # since packing writes again all that follows.
        loose = next((n for n, slot in enumerate(slots) if not slot.full), len(slots))
        page_ends = len(slots) - loose > 1 and self._next_number(peer, slots) % PAGE == 0
        if unparked() and (page_ends or self._is_full(slots)) and self._outbox.has_room:
            del slots[loose:]
            reach = self._reach(peer, slots)
        while unparked() and not self._is_full(slots):
            if not self._outbox.has_room:
                return False
            if not (runs := state.logs.fill(peer.device, reach)):
                break
            size, ends = sum(run.size for run in runs), {run.log: run.last for run in runs}
            full = unparked() or size > MAX_RUN * 0.9
            if full and slots and not slots[-1].full:
                del slots[loose:]
                reach = self._reach(peer, slots)
                continue
            slot = _Slot(self._next_number(peer, slots), ends, size, state.world.wall(), full)
            slots.append(slot)
            # A restored member that is never online with us learns only here which stamps it used.
            frame = Frame(runs=runs, seen=peer.known.stamp)
            if peer.told != state.version and len(state.presence) <= SMALL_PRESENCE:
                frame.presence = state.presence
            topic = state.topics.outgoing(peer.device, slot.number)
            links = [self._link]
            slot.checksum = state.publish(topic, frame, [peer.keys], retain=True, links=links)
            slot.stamp = state.stamp
            self._unconfirmed[topic] = peer.device, slot
            self._unsaved.add(peer.device)
        return not (unparked() and loose < len(slots) and not self._outbox.has_room)

    def _write_index(
        self, peer: PeerState, slots: list[_Slot], used: set[int], done: bool, exact: bool
    ) -> None:
        """List the later pages, and say what is left over. One page with all in it needs none."""
        state, old = self._state, self._indexes.get(peer.device)
        ends: dict[int, dict[bytes, int]] = {}
        for slot in slots:
            if slot.number >= PAGE:
                ends.setdefault(slot.number // PAGE, {}).update(slot.reaches)
        if not (ends or old or self._is_full(slots)):
            return
        if not done and old and len(ends) == len(old.pages):
            return  # While slots are being written, once a page is enough.
        index = Index(
            [MailboxPage(number, _positions(reach)) for number, reach in ends.items()],
            _positions({log.name: log.head for log, _ in state.owed(peer)}),
            self._events_past(peer, slots),
            self._is_full(slots),
        )
        # For a member that never returns, a full mailbox must cost ever less.
        same = old and old.full and index.full and old.pages == index.pages
        if index == old or (old and same and not exact and index.left < 2 * max(1, old.left)):
            return
        self._indexes[peer.device] = index
        used.add(INDEX)
        topic = state.topics.outgoing(peer.device, INDEX)
        readers = [state.me.keys, peer.keys]
        self._index_checksums[peer.device] = state.publish(
            topic, Frame(index=index), readers, retain=True, links=[self._link]
        )


def _kinds(key: str) -> tuple[str, str]:
    """The journal's names for a link's slots, and for the topics that they have used."""
    return ("parked", "slots") if key == ONLY else (f"parked {key}", f"slots {key}")


def _positions(reach: dict[bytes, int]) -> list[Position]:
    return [Position(log, seq) for log, seq in reach.items()]
