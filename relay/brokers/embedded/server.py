"""amqtt, with the guards that it lacks.

- The password is checked before amqtt sees a connection, since amqtt deletes the session of any
  client whose id is named. Strangers, who have not logged in, are limited in number and in time.
- amqtt keeps the sessions, subscriptions and wills. PUBLISH packets skip its
  queues, which have no bound and are emptied at a disconnect, and are passed on as they are read.
- Every session is clean and every delivery is QoS 0, which is all that the relay uses.
- Retained messages are bounded, and sent only when asked for.
- No other module uses amqtt's private names. Its plugins cannot replace routing or clean-up.
"""

import asyncio
import asyncio.sslproto
import collections
import contextlib
import hmac
import logging
import os
import socket
import ssl
from collections.abc import Callable
from pathlib import Path

from amqtt.adapters import BufferReader, StreamReaderAdapter
from amqtt.broker import Broker
from amqtt.contexts import BrokerConfig, ListenerConfig, ListenerType
from amqtt.mqtt.connack import NOT_AUTHORIZED, SERVER_UNAVAILABLE, ConnackPacket
from amqtt.mqtt.connect import ConnectPacket
from amqtt.mqtt.packet import DISCONNECT, PUBLISH
from amqtt.mqtt.puback import PubackPacket
from amqtt.mqtt.publish import PublishPacket
from amqtt.plugins.base import BaseAuthPlugin
from amqtt.session import Session

from relay.address import DEFAULT_USERNAME
from relay.brokers.embedded.client import ClientConnection
from relay.brokers.embedded.retained import Retained

log = logging.getLogger(__name__)

# Seconds from the TCP connection to the end of the CONNECT.
LOGIN_TIMEOUT = 5.0
# Connections that have not logged in. Past this, the busiest address loses its oldest.
MAX_STRANGERS = 64
# Logged-in clients. With the strangers, this stays under macOS's 256 open files.
MAX_CLIENTS = 160
# Bytes of TLS read buffer for each connection. With asyncio's 256 KiB, strangers cost too much.
TLS_BUFFER = 32 * 1024
# What else amqtt keeps for members has no bound. Past this many bytes the process ends, and its
# parent starts another. Memory is looked at once in so many packets handed to amqtt.
MAX_MEMORY = 512 * 1024 * 1024
MEMORY_CHECK_EVERY = 1000


class AlreadyLoggedIn(BaseAuthPlugin):
    async def authenticate(self, *, session: Session) -> bool:
        return True  # `GuardedBroker._serve` has checked the password.


class GuardedBroker(Broker):
    def __init__(self, context: ssl.SSLContext, password: str, directory: Path) -> None:
        listeners = {"default": ListenerConfig(type=ListenerType.EXTERNAL)}
        plugin = f"{__name__}.{AlreadyLoggedIn.__name__}"
        super().__init__(BrokerConfig(listeners=listeners, plugins={plugin: {}}))
        self._context = context
        self._login = f"{DEFAULT_USERNAME}\0{password}".encode()
        self._tasks: set[asyncio.Task[None]] = set()
        self._strangers: dict[asyncio.Task[None] | None, str] = {}
        # Clients by the id that amqtt knows, which is ours and unique, and by the one they gave.
        self._peers: dict[str | None, ClientConnection] = {}
        self._named: dict[str | None, ClientConnection] = {}
        self._kept = Retained(directory, self._start_over)
        self._handed_over = 0

    def _start_over(self) -> None:
        log.warning("The broker's retained messages were damaged, and are deleted")
        if self._peers:  # Its parent starts another, and they publish theirs again.
            os._exit(1)

    async def accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                sock, (host, *_) = await loop.sock_accept(listener)
            except OSError:  # Out of descriptors, or the peer has left already.
                await asyncio.sleep(0.1)
                continue
            if len(self._strangers) >= MAX_STRANGERS:
                busiest = collections.Counter(self._strangers.values()).most_common(1)[0][0]
                oldest = next(t for t, at in self._strangers.items() if t and at == busiest)
                del self._strangers[oldest]
                oldest.cancel()
            task = asyncio.create_task(self._serve(sock))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            self._strangers[task] = host
            await asyncio.sleep(0)  # A flood of connections must not starve the members.

    async def _serve(self, sock: socket.socket) -> None:
        loop, peer = asyncio.get_running_loop(), ClientConnection(self._on_packet)
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(sock)
            try:
                async with asyncio.timeout(LOGIN_TIMEOUT):
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    cleanup.pop_all()  # The transport owns the socket from here.
                    await loop.connect_accepted_socket(lambda: peer, sock, ssl=self._context)
                    cleanup.callback(peer.transport.abort)
                    hello = await ConnectPacket.from_stream(BufferReader(await peer.hello))
                    login = f"{hello.username}\0{hello.password}".encode()
            except Exception:  # A stranger's junk, in whatever way it trips the parser.
                return
            finally:
                self._strangers.pop(asyncio.current_task(), None)
            if not hmac.compare_digest(login, self._login):
                peer.write(ConnackPacket.build(0, NOT_AUTHORIZED).to_bytes())
            elif len(self._peers) >= MAX_CLIENTS:
                peer.write(ConnackPacket.build(0, SERVER_UNAVAILABLE).to_bytes())
            elif not peer.transport.is_closing():
                await self._run_session(peer, hello)

    async def _run_session(self, peer: ClientConnection, hello: ConnectPacket) -> None:
        name, unique = hello.client_id, os.urandom(8).hex()
        if older := self._named.get(name):
            older.transport.abort()
        self._peers[unique] = self._named[name] = peer
        peer.keepalive = hello.keep_alive
        hello.client_id, hello.clean_session_flag, hello.keep_alive = unique, True, 0
        try:
            peer.reader.feed_data(hello.to_bytes())
            await self.external_connected(StreamReaderAdapter(peer.reader), peer, "default")
        finally:
            del self._peers[unique]
            if self._named.get(name) is peer:
                del self._named[name]
            await self._cleanup_session(unique)

    def _on_packet(self, peer: ClientConnection, packet: bytes) -> None:
        kind = packet[0] >> 4
        if kind == PUBLISH:
            self._on_publish(peer, packet)
            return
        peer.said_goodbye |= kind == DISCONNECT
        peer.reader.feed_data(packet)
        self._handed_over += 1
        if self._handed_over % MEMORY_CHECK_EVERY == 0:
            import psutil

            if psutil.Process().memory_info().rss > MAX_MEMORY:
                log.warning("The broker is over its memory limit")
                os._exit(1)

    def _on_publish(self, peer: ClientConnection, packet: bytes) -> None:
        duplicate, qos, retain = packet[0] & 8, packet[0] >> 1 & 3, packet[0] & 1
        start = next(index for index in range(1, 5) if packet[index] < 0x80) + 3
        end = start + int.from_bytes(packet[start - 2 : start])
        topic = packet[start:end].decode()
        packet_id = int.from_bytes(packet[end : end + 2 * qos])
        if not topic or "#" in topic or "+" in topic or "\0" in topic:
            raise ValueError("a topic that MQTT forbids")
        if qos > 1 or end + 2 * qos > len(packet) or (not packet_id if qos else duplicate):
            raise ValueError("a malformed PUBLISH, or one at QoS 2")
        payload = packet[end + 2 * qos :]
        self._forward(topic, _publish(topic, payload) if qos or retain else packet)
        if retain:
            self._kept.put(topic, payload)
        if qos:
            peer.write(PubackPacket.build(packet_id).to_bytes())

    def _forward(self, topic: str, packet: bytes) -> None:
        clients = {
            session.client_id
            for pattern, subscribers in self.subscriptions.items()
            if subscribers and self._matches(topic, pattern)
            for session, _ in subscribers
        }
        for client in clients:
            if peer := self._peers.get(client):
                peer.write(packet)

    # The rest replaces methods of amqtt's.

    async def _publish_session_retained_messages(self, session: Session) -> None:
        """amqtt calls this once it has sent the CONNACK and is reading."""
        self._peers[session.client_id].admit()

    async def _session_monitor(self) -> None:
        """Disabled, since it wakes every second and `_run_session` already cleans up."""

    async def add_subscription(self, subscription: tuple[str, int], session: Session) -> int:
        return await super().add_subscription((subscription[0], 0), session)

    async def _broadcast_message(
        self,
        session: Session | None,
        topic: str | None,
        data: bytes | bytearray | None,
        force_qos: int | None = None,
    ) -> None:
        """Only wills come this way."""
        if session and topic and not self._peers[session.client_id].said_goodbye:
            self._forward(topic, _publish(topic, bytes(data or b"")))

    async def retain_message(
        self,
        source_session: Session | None,
        topic_name: str | None,
        data: bytes | bytearray | None,
        qos: int | None = None,
    ) -> None:
        self._kept.put(topic_name or "", bytes(data or b""))

    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Session
    ) -> None:
        pattern, peer = subscription[0], self._peers[session.client_id]
        # amqtt also calls this for each newcomer with everyone else's filters.
        if all(other is not session for other, _ in self.subscriptions.get(pattern, ())):
            return
        for topic in [topic for topic in self._kept.topics() if self._matches(topic, pattern)]:
            if not await peer.writable():
                return
            if payload := self._kept.get(topic):
                peer.write(_publish(topic, payload, retain=True))


def _publish(topic: str, payload: bytes, retain: bool = False) -> bytes:
    return bytes(PublishPacket.build(topic, payload, None, False, 0, retain).to_bytes())


def run(
    listener: socket.socket,
    context: ssl.SSLContext,
    password: str,
    directory: Path,
    ready: Callable[[], None],
) -> None:
    async def serve() -> None:
        broker = GuardedBroker(context, password, directory)
        await broker.start()
        ready()
        await broker.accept(listener)

    # amqtt logs an ordinary disconnect as a failure, and a stranger must not fill the log.
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    asyncio.sslproto.SSLProtocol.max_size = TLS_BUFFER
    asyncio.run(serve())
