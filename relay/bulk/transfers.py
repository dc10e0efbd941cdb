"""Fetching a file from a member that is online, and serving or carrying one for another.

The fetcher drives. A holder answers each pull with the pieces that it names, and keeps nothing but
an open file, so either side may restart at any point.
"""

import contextlib
import itertools
import logging
import queue
import secrets
import threading
import time
from collections.abc import Callable
from typing import BinaryIO

from relay.bulk.carrier import Carrier
from relay.bulk.exchange import ArrivedPiece, Exchange, Stop
from relay.bulk.window import DelayWindow
from relay.bulk.wire import Carry, Chunk, Decline, Pull, Span, sender_tag
from relay.errors import RelayError
from relay.protocol.identity import parse_fingerprint, printable
from relay.protocol.state import BOOT_SHIFT

# Requests of one member that wait to be served or carried.
MAX_REQUESTS = 160
# Seconds after which a request has been made again, and a thread with none ends.
STALE, IDLE = 5.0, 2.0
# Pieces lost between two pulls that point to a broker's rate limit, and not to chance.
DROPPED = 3

log = logging.getLogger(__name__)
_Request = tuple[float, Pull | Carry]


class Declined(RelayError):
    """The member does not have the file, or will not give it."""


class Transfers:
    def __init__(self, carrier: Carrier) -> None:
        self._carrier = carrier
        # The file that a member's ticket names, or None to decline. An OSError gives no answer.
        self.source: Callable[[str, bytes], BinaryIO | None] = lambda device, ticket: None
        # Told how many bytes of it that member has.
        self.served: Callable[[str, bytes, int], None] = lambda device, ticket, held: None
        self._lock = threading.Lock()
        self._counts = itertools.count(1)
        self._fetches: dict[tuple[bytes, int], Exchange] = {}
        self._newest: dict[bytes, tuple[int, int]] = {}
        self._requests: dict[bytes, queue.Queue[_Request]] = {}

    def fetch(
        self,
        fingerprint: str,
        ticket: bytes,
        span: range,
        write: Callable[[bytes], object],
        stop: Stop,
    ) -> None:
        """Write those bytes of its file, in order. Raises Declined, Silent or TransferStopped."""
        carrier, device = self._carrier, parse_fingerprint(fingerprint)
        transfer = secrets.randbits(62)
        exchange = Exchange(span.start, span.stop, DelayWindow())

        def ask(spans: list[Span]) -> int:
            link, hops = carrier.route(device)
            exchange.window.whole_pieces |= bool(link.outbox.pace.rate)
            carrier.await_turn(link, stop)
            if dropped := exchange.losses >= DROPPED:
                exchange.losses = 0
            run = carrier.peer(device).known.stamp >> BOOT_SHIFT
            with self._lock:  # Pulls must leave in the order of their numbers.
                number = carrier.state.stamp >> BOOT_SHIFT, next(self._counts)
                pull = Pull(transfer, run, number, ticket, exchange.done, spans, dropped)
                carrier.send(link, hops, pull)
            return number[1]

        self._fetches[device, transfer] = exchange
        try:
            exchange.run(ask, lambda size, data: write(data), stop)
            with contextlib.suppress(RelayError):
                ask([])  # So that the holder knows that all has come.
        finally:
            del self._fetches[device, transfer]

    def receive(self, payload: bytes) -> None:
        """On a link's thread, so it never waits."""
        peer = self._carrier.tagged(sender_tag(payload))
        frame = self._carrier.keys(peer.device).inward.open(payload) if peer else None
        if not (peer and frame):
            return
        if isinstance(frame, Pull | Carry):
            self._enqueue(peer.device, frame)
        elif exchange := self._fetches.get((peer.device, frame.transfer)):
            if isinstance(frame, Decline):
                exchange.put(Declined("That device does not have the file."))
            elif frame.data:
                exchange.window.whole_pieces |= frame.paced
                exchange.put(ArrivedPiece(frame.offset, frame.data, time.monotonic(), frame.count))

    def _enqueue(self, device: bytes, frame: Pull | Carry) -> None:
        with self._lock:
            if isinstance(frame, Pull):
                is_ours = frame.run == self._carrier.state.stamp >> BOOT_SHIFT
                if not is_ours or frame.number <= self._newest.get(device, (0, 0)):
                    return
                self._newest[device] = frame.number
            if device not in self._requests:
                self._requests[device] = queue.Queue(MAX_REQUESTS)
                threading.Thread(target=self._work, args=[device], name="bulk", daemon=True).start()
            with contextlib.suppress(queue.Full):
                self._requests[device].put_nowait((time.monotonic(), frame))

    def _next(self, device: bytes) -> _Request | None:
        requests = self._requests[device]
        with contextlib.suppress(queue.Empty):
            return requests.get(timeout=IDLE)
        with self._lock:
            if not requests.empty():
                return requests.get()
            del self._requests[device]
            return None

    def _work(self, device: bytes) -> None:
        transfer, file = -1, None
        with contextlib.ExitStack() as opened:
            while request := self._next(device):
                came, frame = request
                try:
                    if time.monotonic() - came > STALE:
                        continue
                    if isinstance(frame, Carry):
                        self._carry(frame)
                        continue
                    if frame.transfer != transfer:
                        opened.close()
                        transfer = -1
                        if file := self.source(printable(device), frame.ticket):
                            opened.enter_context(file)
                        transfer = frame.transfer
                    self._serve(device, frame, file)
                except (RelayError, OSError):
                    continue  # It is asked for again.
                except Exception:
                    log.exception("Serving a file failed")

    def _serve(self, device: bytes, pull: Pull, file: BinaryIO | None) -> None:
        carrier = self._carrier
        link, hops = carrier.route(device)
        if pull.dropped:
            carrier.strike(link)
        if file:
            self.served(printable(device), pull.ticket, pull.held)
        for offset, size in pull.spans:
            carrier.await_turn(link)
            data = file.read(size) if file and file.seek(offset) == offset else b""
            if len(data) < size:
                carrier.send(link, hops, Decline(pull.transfer))
                return
            paced = bool(link.outbox.pace.rate)
            carrier.send(link, hops, Chunk(pull.transfer, pull.number[1], offset, data, paced))

    def _carry(self, frame: Carry) -> None:
        if link := self._carrier.peer(frame.ahead[0]).link:
            self._carrier.await_turn(link)
            self._carrier.pass_on(link, frame.ahead, frame.payload)
