"""Files that wait at a broker for an absent member, as retained pieces.

Their topics follow from the two devices' keys and the file's name, so the recipient needs no index:
it subscribes to one piece after another, as its window allows.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from relay.bulk.carrier import Carrier
from relay.bulk.exchange import ArrivedPiece, Exchange, Silent, Stop
from relay.bulk.window import DelayWindow
from relay.bulk.wire import MAX_PIECE, Chunk, OneWay, Span
from relay.protocol.identity import parse_fingerprint
from relay.protocol.links import Durability, Link
from relay.protocol.state import BOOT_SHIFT
from relay.protocol.topics import tag

# Bytes that one device may have waiting for another at a broker.
ALLOWANCE, PUBLIC_ALLOWANCE = 64 * 1024 * 1024, 1024 * 1024
# A connection has ten retained publishes under way, and mail needs some of them.
MAX_UNCONFIRMED = 7 * MAX_PIECE


class Parcel(NamedTuple):
    member: str  # The other device's fingerprint.
    name: bytes
    size: int
    broker: str  # Its key.
    incoming: bool = False


class ParcelPlace(NamedTuple):
    broker: str
    allowance: int
    connected_at: float  # Differs for each connection, between which a broker may forget.
    wiped_at: float  # Grows whenever the broker is seen to have lost what it held.
    is_resting: bool  # It was wiped so lately that only a device that is going should write.
    greeting: int  # Differs once the member that was asked about has been there again.


class _Work(NamedTuple):
    link: Link
    way: OneWay
    prefix: str
    exchange: Exchange

    def topic(self, offset: int) -> str:
        return f"{self.prefix}/{offset // MAX_PIECE}"


class Parcels:
    """The methods that take a `Parcel` block, and raise Silent or TransferStopped."""

    def __init__(self, carrier: Carrier) -> None:
        self._carrier = carrier
        self._reading: dict[str, _Work] = {}
        self._writing: dict[str, _Work] = {}

    def places(self, fingerprint: str = "") -> list[ParcelPlace]:
        """The brokers in reach, best first: where that member was last, and then the steadiest."""
        device = parse_fingerprint(fingerprint) if fingerprint else b""
        with contextlib.suppress(Silent):
            links, now = list(self._carrier.state.live), self._carrier.state.world.now()
            links.sort(key=lambda link: (link.greetings.get(device, 0), link.durability, link.key))
            limits = {Durability.PUBLIC: PUBLIC_ALLOWANCE}
            return [
                ParcelPlace(
                    link.key,
                    limits.get(link.durability, ALLOWANCE),
                    self._carrier.driver(link).connected_at,
                    link.wiped_at,
                    now < link.rewrite_at,
                    link.greetings.get(device, 0),
                )
                for link in reversed(links)
            ]
        return []

    def last_on(self, fingerprint: str) -> set[str]:
        """The keys of the dialled brokers with that member's newest greeting of its latest run."""
        device = parse_fingerprint(fingerprint)
        stamps = {link.key: link.greetings.get(device, 0) for link in self._links()}
        newest = max(stamps.values(), default=0)
        with contextlib.suppress(Silent):
            run = self._carrier.peer(device).known.stamp >> BOOT_SHIFT
            if newest and newest >> BOOT_SHIFT >= run:
                return {key for key, stamp in stamps.items() if stamp == newest}
        return set()

    def lies_between(self, one: str, other: str) -> bool:
        """Whether this device has several brokers, and those two members share none of them."""
        return len(self._links()) > 1 and self.last_on(one).isdisjoint(self.last_on(other))

    def park(
        self,
        parcel: Parcel,
        file: BinaryIO,
        start: int,
        parked: Callable[[int], object],
        stop: Stop,
    ) -> None:
        """Go on from `start`. `parked` is told each further size that the broker has confirmed."""

        def piece(work: _Work, offset: int, size: int) -> bytes:
            file.seek(offset)
            chunk = Chunk(0, 0, offset, file.read(size), False)
            return work.way.seal(chunk, work.topic(offset).encode())

        self._write(parcel, start, piece, parked, stop)

    def erase(self, parcel: Parcel, stop: Stop) -> None:
        self._write(parcel, 0, lambda *_: b"", lambda size: None, stop)

    def collect(
        self, parcel: Parcel, start: int, write: Callable[[bytes], object], stop: Stop, tries: int
    ) -> None:
        """Write its bytes from `start` on, in order. A piece is asked for `tries` times."""
        skip = start % MAX_PIECE

        def use(size: int, data: bytes) -> None:
            nonlocal skip
            write(data[skip:])
            skip = 0

        self._read(parcel, range(start - skip, parcel.size), use, stop, tries)

    def holds(self, parcel: Parcel, size: int, stop: Stop) -> bool:
        """Whether the first `size` bytes are still there. A broker loses its oldest, or newest."""
        try:
            for start in {0, (size - 1) // MAX_PIECE * MAX_PIECE}:
                span = range(start, min(start + MAX_PIECE, parcel.size))
                self._read(parcel, span, lambda size, data: None, stop, 1)
        except Silent:
            self._carrier.driver(self._link(parcel))  # It says nothing if the link has gone.
            return False
        return True

    def read_back(self, parcel: Parcel, size: int, stop: Stop) -> int:
        """How many of the first `size` bytes are there before any gap. It reads them all."""
        sizes: list[int] = []
        try:
            self._read(parcel, range(size), lambda size, data: sizes.append(size), stop, 1)
        except Silent:
            self._carrier.driver(self._link(parcel))
        return sum(sizes)

    def _write(
        self,
        parcel: Parcel,
        start: int,
        piece: Callable[[_Work, int, int], bytes],
        confirmed: Callable[[int], object],
        stop: Stop,
    ) -> None:
        with self._working(parcel, range(start, parcel.size), self._writing) as work:

            def ask(spans: list[Span]) -> int:
                ((offset, size),) = spans
                self._carrier.await_turn(work.link, stop)
                transport = self._carrier.driver(work.link).transport
                transport.publish(work.topic(offset), piece(work, offset, size), retain=True)
                return 0

            work.exchange.run(ask, lambda size, _: confirmed(size), stop)

    def _read(
        self, parcel: Parcel, span: range, use: Callable[[int, bytes], None], stop: Stop, tries: int
    ) -> None:
        with self._working(parcel, span, self._reading) as work:
            transport, subscribed = self._carrier.driver(work.link).transport, set[str]()

            def ask(spans: list[Span]) -> int:
                self._carrier.await_turn(work.link, stop)
                subscribed.add(topic := work.topic(spans[0][0]))
                transport.subscribe(topic)
                return 0

            def take(size: int, data: bytes) -> None:
                subscribed.discard(topic := work.topic(work.exchange.done))
                transport.unsubscribe(topic)
                use(size, data)

            try:
                work.exchange.run(ask, take, stop, tries)
            finally:
                for topic in subscribed:
                    transport.unsubscribe(topic)

    def _links(self) -> list[Link]:
        with contextlib.suppress(Silent):
            return list(self._carrier.state.links.values())
        return []

    def _link(self, parcel: Parcel) -> Link:
        if (link := self._carrier.state.links.get(parcel.broker)) is None:
            raise Silent("The broker is out of reach.")
        return link

    @contextlib.contextmanager
    def _working(self, parcel: Parcel, span: range, table: dict[str, _Work]) -> Iterator[_Work]:
        state, device = self._carrier.state, parse_fingerprint(parcel.member)
        keys, pair = self._carrier.keys(device), [tag(device), tag(state.me.device)]
        way, pair = (keys.inward, pair[::-1]) if parcel.incoming else (keys.outward, pair)
        prefix = f"hcom/{state.group.relay_id}/box/{'/'.join(pair)}/f{way.blind(parcel.name)}"
        window = DelayWindow(MAX_UNCONFIRMED, whole_pieces=True)
        exchange = Exchange(span.start, span.stop, window, most_spans=1)
        table[prefix] = work = _Work(self._link(parcel), way, prefix, exchange)
        try:
            yield work
        finally:
            table.pop(prefix, None)

    # On a link's thread.

    def receive(self, topic: str, payload: bytes) -> None:
        if work := self._reading.get(topic.rpartition("/")[0]):
            chunk = work.way.open(payload, topic.encode())
            if isinstance(chunk, Chunk) and chunk.data:
                work.exchange.put(ArrivedPiece(chunk.offset, chunk.data, time.monotonic()))

    def confirmed(self, topic: str) -> bool:
        """Whether it is one of ours."""
        prefix, _, number = topic.rpartition("/")
        if work := self._writing.get(prefix):
            work.exchange.put(ArrivedPiece(int(number) * MAX_PIECE, b"", time.monotonic()))
        return bool(work)
