"""One client's connection to the embedded broker, standing between it and amqtt.

amqtt reads packets of any size, never enforces keep-alive, and queues without limit. So:

- Until it has logged in, a peer may send one small packet and nothing else.
- amqtt is given only whole packets of a bounded size.
- A peer that falls silent is dropped, and one that stops reading loses messages.
"""

import asyncio
from collections.abc import Callable
from typing import cast

from amqtt.adapters import WriterAdapter

from relay.address import MAX_CREDENTIAL
from relay.packets import Splitter, packet_size

# Bytes in a CONNECT: a client id, a will, a user name and a password.
MAX_CONNECT = MAX_CREDENTIAL + 1024
# Bytes waiting for one client, past which messages for it are dropped.
MAX_BACKLOG = 16 * 1024 * 1024
# Seconds. This also applies to a client that asks for no keep-alive.
MAX_KEEPALIVE = 600


class ClientConnection(asyncio.Protocol, WriterAdapter):
    def __init__(self, on_packet: Callable[["ClientConnection", bytes], None]) -> None:
        self._event_loop = asyncio.get_running_loop()
        self._on_packet = on_packet
        # The first packet, or b"" if the peer went away or sent something else.
        self.hello: asyncio.Future[bytes] = self._event_loop.create_future()
        # What amqtt reads.
        self.reader = asyncio.StreamReader()
        self.keepalive = 0
        self.said_goodbye = False
        self._early = bytearray()
        self._splitter: Splitter | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._heard = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.hello.done():
            self.hello.set_result(b"")
        if self._timer:
            self._timer.cancel()
        self.reader.feed_eof()
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        self._heard = self._event_loop.time()
        try:
            if self._splitter is None:
                self._receive_hello(data)
            else:
                for packet in self._splitter.feed(data):
                    self._on_packet(self, packet)
        except (ConnectionError, ValueError):
            self.transport.abort()

    def _receive_hello(self, data: bytes) -> None:
        self._early += data
        if self.hello.done():
            return
        size = packet_size(self._early)
        if self._early[0] != 0x10 or (size or 0) > MAX_CONNECT:
            raise ConnectionError("not a CONNECT")
        if size and size <= len(self._early):
            self.transport.pause_reading()
            self.hello.set_result(bytes(self._early[:size]))
            del self._early[:size]

    def admit(self) -> None:
        """Start on what follows the CONNECT."""
        if self.transport.is_closing():
            return
        self._splitter = Splitter()
        self.data_received(bytes(self._early))
        self._early.clear()
        self._check_silence(1.5 * min(self.keepalive or MAX_KEEPALIVE, MAX_KEEPALIVE))
        self.transport.resume_reading()

    def _check_silence(self, limit: float) -> None:
        if self._event_loop.time() >= self._heard + limit:
            self.transport.abort()
        else:
            self._timer = self._event_loop.call_at(self._heard + limit, self._check_silence, limit)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    # What amqtt writes to. Each write is one whole packet, so dropping one corrupts nothing.

    def write(self, data: bytes) -> None:
        transport = self.transport
        if not transport.is_closing() and transport.get_write_buffer_size() < MAX_BACKLOG:
            transport.write(data)

    async def drain(self) -> None:
        """Never waits: amqtt would pile up a task for each packet that did."""

    async def writable(self) -> bool:
        """Wait until the client has caught up, and say whether it is still there."""
        await self._writable.wait()
        return not self.transport.is_closing()

    async def close(self) -> None:
        self.transport.abort()

    def get_peer_info(self) -> tuple[str, int]:
        return ("", 0)  # amqtt only logs it.

    def get_ssl_info(self) -> None:
        return None
