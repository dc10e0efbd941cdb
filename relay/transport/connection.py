"""One logged-in MQTT connection. paho speaks the protocol; the socket and the clock are ours.

- Each connection has a new paho client and a random id, so nothing is resent on the next one.
- Any thread may call any method. The lock is held only round work that cannot block.
- Sending never raises: a failure is kept, and raised by the next `poll`.
- Subscriptions are QoS 0, since the relay's own acknowledgements repair losses.
- A ping follows each large transfer, either way. Its answer waits behind what is queued, in the
  system and at the broker, so a late one shows that the link is congested.
"""

import contextlib
import io
import math
import os
import selectors
import ssl
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from relay.address import DEFAULT_USERNAME, MAX_PACKET, Address, Broker
from relay.errors import (
    AccessDenied,
    BrokerError,
    CutOff,
    KeyRefused,
    LoginRefused,
    Remedy,
    Unreachable,
    WrongProtocol,
)
from relay.packets import (
    CLIENT_ID_MARK,
    PINGREQ,
    PINGRESP,
    REFUSALS,
    WRONG_VERSION,
    BrokerMessage,
    Splitter,
)
from relay.transport.stream import Stream, hung_up
from relay.transport.tcp import silent
from relay.transport.tunnel import Tunnel

# Seconds. The broker may drop a client that is silent for one and a half times this.
KEEPALIVE = 60
# Seconds of sending nothing before a ping.
PING_WHEN_IDLE = 50.0
# Seconds of hearing nothing, after sending something, before a ping.
PING_WHEN_UNANSWERED = 2.0
# Seconds of silence after a ping, beyond a few round trips, before the connection counts as dead.
PING_TIMEOUT = 5.0
# The same after a change of network, when it is likely to be dead.
DOUBTED_TIMEOUT = 1.0
# Seconds, beyond a few round trips, after which a SUBSCRIBE sent behind the CONNECT is sent again.
RESUBSCRIBE = 2.0
# A ping waits behind earlier data. Allow for an uplink this slow, in bytes a second.
SLOWEST_UPLINK = 8 * 1024
# Bytes, in either direction, after which a ping marks how far the link has got.
MARK_EVERY = 16 * 1024
# Seconds that such a ping may take, beyond a few round trips, before the link counts as congested.
CONGESTED_AFTER = 0.5
# Seconds on a link that is not congested, after which a retained publish will not be acknowledged.
ACK_TIMEOUT = 15.0
# Unacknowledged retained publishes. HiveMQ allows no more by default.
WINDOW = 10
# Bytes waiting for the socket, and again for the window. Past this, publishes are dropped.
MAX_QUEUED = 16 * 1024 * 1024
# Bytes that a `BrokerMessage` costs beyond its content.
MESSAGE_OVERHEAD = 200
# Bytes read before what they hold is handed over.
MAX_BATCH = 256 * 1024


class Login(NamedTuple):
    broker: Broker
    subscriptions: Sequence[str]
    will: tuple[str, bytes] | None = None


class _Ping(NamedTuple):
    sent: float
    marks: bool  # It follows a large transfer.


class _Retained(NamedTuple):
    sent: float
    topics: list[str]  # Its topic, once for itself and once for each publish that it replaced.
    acknowledged: Callable[[], bool]


class _Paho(Client):
    """A paho client whose socket is a pair of buffers.

    paho has no public way to take a socket, so this overrides `_create_socket`. That is the only
    private name of paho's in use.
    """

    def __init__(self, write: Callable[[bytes], None]) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2,
            # Brokers need accept only 23 characters.
            client_id=CLIENT_ID_MARK + os.urandom(10).hex(),
            clean_session=True,
            protocol=MQTTv311,
            reconnect_on_failure=False,
        )
        self._pipe = _Pipe(write)

    def _create_socket(self) -> Any:
        return self._pipe

    def handle(self, packet: bytes) -> None:
        self._pipe.incoming = io.BytesIO(packet)
        if self.loop_read():
            raise ConnectionError("the broker broke the MQTT protocol")


class _Pipe:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self.incoming = io.BytesIO()

    def recv(self, size: int) -> bytes:
        if data := self.incoming.read(size):
            return data
        raise BlockingIOError

    def send(self, data: bytes) -> int:
        self._write(data)
        return len(data)

    def setblocking(self, flag: bool) -> None:
        """It never blocks."""

    def close(self) -> None:
        """The connection closes the real socket."""


class Connection:
    def __init__(self, address: Address, stream: Stream, tunnel: Tunnel | None, proxy: str) -> None:
        self.address = address
        self.stream = stream
        self.tunnel = tunnel
        self.proxy = proxy  # Its URL, if the stream goes through one.
        self._lock = threading.RLock()
        self._splitter = Splitter()
        self._failure: BrokerError | None = None
        self._accepted = False
        self._inbox: list[BrokerMessage] = []
        self._inbox_bytes = 0
        self._subscribed = False
        self._retained: dict[str, bytes] = {}
        self._retained_bytes = 0
        self._replaced: Counter[str] = Counter()
        self._in_flight: list[_Retained] = []
        self._confirmed: list[str] = []
        self._watched = ""
        self.round_trip = 0.0  # Seconds, as the login measured them.
        self._unmarked = 0  # Bytes moved since the last ping.
        self._congested_at = 0.0
        self._last_sent = time.monotonic()
        # Since the broker was last heard: when we first sent, how much, and when we pinged.
        self._unanswered_since: float | None = None
        self._unanswered_bytes = 0
        self._pinged_at: float | None = None
        self._doubted = False
        self._pings: deque[_Ping] = deque()
        self._paho = _Paho(self._write)
        self._paho.on_connect = self._take_connack
        self._paho.on_subscribe = self._take_suback
        self._paho.on_message = self._take_publish

    def log_in(self, login: Login, deadline: float, *, eager: bool) -> None:
        """Block until the broker has accepted the login and every subscription.

        If `eager`, subscribe without waiting for the answer to the login, as MQTT allows.
        """
        broker, subscriptions, will = login
        if broker.username or broker.password:
            self._paho.username_pw_set(broker.username or DEFAULT_USERNAME, broker.password or None)
        if will:
            self._paho.will_set(*will)
        began = time.monotonic()
        self._paho.connect(self.address.host, self.address.port, KEEPALIVE)
        if eager and subscriptions:
            self.subscribe(subscriptions)
        self._await(lambda: self._accepted, deadline)
        if self.tunnel and not self.address.tls:  # That time included ssh's own login.
            began = time.monotonic()
            self.ping()
            self._await(lambda: self.answered, deadline)
        self.round_trip = time.monotonic() - began
        soon = min(deadline, time.monotonic() + RESUBSCRIBE + 4 * self.round_trip)
        if subscriptions and not (eager and self.wait(lambda: self._subscribed, soon)):
            self.subscribe(subscriptions)
            self._await(lambda: self._subscribed, deadline)

    def _await(self, done: Callable[[], bool], deadline: float) -> None:
        if not self.wait(done, deadline):
            raise silent(self.address)

    @property
    def local_address(self) -> str:
        """This end's IP address. Empty if ssh holds the connection, or it is closed."""
        with contextlib.suppress(OSError, IndexError):
            return str(self.stream.socket.getsockname()[0])
        return ""

    def doubt(self) -> None:
        """Ping now, and have `keep_alive` give up soon unless the broker is heard."""
        with self._lock:
            self.ping()
            self._doubted, self._pinged_at = True, self._pinged_at or time.monotonic()

    def subscribe(self, topics: Sequence[str]) -> None:
        """Subscribing again makes the broker send what it retains again (MQTT-3.8.4-3)."""
        with self._lock:
            self._paho.subscribe([(topic, 0) for topic in topics])

    def unsubscribe(self, topic: str) -> None:
        with self._lock:
            self._paho.unsubscribe(topic)

    def watch(self, topics: str) -> None:
        """Replace the one subscription that comes and goes. Empty means none."""
        with self._lock:
            if self._watched:
                self._paho.unsubscribe(self._watched)
            if topics:
                self.subscribe([topics])
            self._watched = topics

    def send(self, topic: str, payload: bytes, qos: int, retain: bool) -> Callable[[], bool]:
        """Publish at once, outside the window. The result says whether it is acknowledged."""
        with self._lock:
            return self._paho.publish(topic, payload, qos, retain).is_published

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> bool:
        """Return whether there was room for it."""
        with self._lock:
            if self._failure:
                return False
            if not retain:
                if len(self.stream.unsent) + len(payload) > MAX_QUEUED:
                    return False
                self._paho.publish(topic, payload)
                self._mark(len(payload))
                return True
            old = self._retained.get(topic)
            growth = len(payload) + (len(topic) if old is None else -len(old))
            if self._retained_bytes + growth > MAX_QUEUED:
                return False
            if old is not None:
                self._replaced[topic] += 1
            self._retained.pop(topic, None)  # It must not overtake what was published before it.
            self._retained[topic] = payload
            self._retained_bytes += growth
            self._fill_window()
            return True

    @property
    def needs_poll(self) -> bool:
        """Whether there is work that no incoming byte will announce."""
        return bool(self.stream.unsent or self._failure)

    @property
    def congested_from(self) -> float:
        """When the link counts as congested, unless the broker answers first."""
        with self._lock:
            marked = next((ping.sent for ping in self._pings if ping.marks), math.inf)
        return marked + CONGESTED_AFTER + 2 * self.round_trip

    @property
    def events(self) -> int:
        """What to wait for on the socket."""
        return selectors.EVENT_READ | (selectors.EVENT_WRITE if self.needs_poll else 0)

    def poll(self) -> None:
        """Read and write what the socket allows now, or raise why the connection is over."""
        with self._lock:
            if self._failure:
                raise self._failure
            try:
                self._read()
                self._fill_window()
                self.stream.flush()
            except OSError as error:
                self._fail(error)

    def take(self) -> list[BrokerMessage]:
        """The messages that `poll` has read."""
        with self._lock:
            messages, self._inbox, self._inbox_bytes = self._inbox, [], 0
        return messages

    def take_confirmed(self) -> list[str]:
        """The topic of each retained publish that the broker has acknowledged since last time."""
        with self._lock:
            topics, self._confirmed = self._confirmed, []
        return topics

    def keep_alive(self) -> float:
        """Ping if it is time, or raise if the broker is gone. Return when to call this again."""
        with self._lock:
            now = time.monotonic()
            if now >= self.congested_from:
                self._congested_at = now
            oldest = self._in_flight[0].sent if self._in_flight else now
            if now - max(oldest, self._congested_at) > ACK_TIMEOUT:
                raise CutOff(f"{self.address} stopped acknowledging messages.")
            if self._pinged_at is None:
                due = self._last_sent + PING_WHEN_IDLE
                if self._unanswered_since is not None:
                    due = min(due, self._unanswered_since + PING_WHEN_UNANSWERED)
                if now < due:
                    return due
                self.ping()
                self._pinged_at = now
            # A ping follows every frame that is large, so an answer is due after one at most.
            ahead = MAX_PACKET if self.congested_from < math.inf else self._unanswered_bytes
            delay = min(ahead, MAX_PACKET) / SLOWEST_UPLINK + 4 * self.round_trip
            due = self._pinged_at + (DOUBTED_TIMEOUT if self._doubted else PING_TIMEOUT) + delay
            if now >= due:
                raise Unreachable(f"{self.address} stopped answering.")
            return due

    def wait(self, done: Callable[[], bool], deadline: float) -> bool:
        """Poll until `done()`, and return False if the deadline comes first."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.stream.socket, self.events)
            while not done():
                left = deadline - time.monotonic()
                if left <= 0:
                    return False
                selector.modify(self.stream.socket, self.events)
                selector.select(left)
                self.poll()
                self.stream.acknowledge()
        return True

    def ping(self, *, marks: bool = False) -> None:
        with self._lock:
            self._pings.append(_Ping(time.monotonic(), marks))
            self._write(PINGREQ)

    @property
    def answered(self) -> bool:
        """Whether every ping and every retained publish has had its answer."""
        return not (self._in_flight or self._pings)

    @property
    def pings_answered(self) -> bool:
        """Leaving out those that only mark a transfer."""
        return all(ping.marks for ping in self._pings)

    @property
    def is_mid_packet(self) -> bool:
        return self._splitter.is_mid_packet

    def drain(self, deadline: float) -> None:
        """Wait until the broker has read everything, and acknowledged what is retained."""
        self.ping()
        self.wait(lambda: self.answered, deadline)

    def close(self) -> None:
        """Hang up. If the broker hears the goodbye, it does not publish the will."""
        with self._lock:
            if self._accepted and not self._failure:
                self._paho.disconnect()
            self._failure = self._failure or Unreachable(f"Disconnected from {self.address}.")
            self.stream.socket.close()
            # paho's callbacks make a cycle, so do not leave these for the collector.
            self.stream.unsent.clear()
            self._retained.clear()
        if self.tunnel:
            self.tunnel.close()

    # The rest runs with the lock held.

    def _write(self, data: bytes) -> None:
        if self._failure:
            return
        try:
            self.stream.write(data)
            self.stream.flush()
        except OSError as error:
            self._fail(error)
        self._last_sent = time.monotonic()
        self._unanswered_bytes += len(data)
        if self._unanswered_since is None:
            self._unanswered_since = self._last_sent

    def _mark(self, size: int) -> None:
        self._unmarked += size
        if self._unmarked >= MARK_EVERY:
            self._unmarked = 0
            self.ping(marks=True)

    def _read(self) -> None:
        size = 0
        while size < MAX_BATCH and (data := self.stream.read()) is not None:
            size += len(data) or 1
            self._unanswered_since = self._pinged_at = None
            self._doubted = False
            self._unanswered_bytes = len(self.stream.unsent)
            for packet in self._splitter.feed(data):
                if packet == PINGRESP:
                    if self._pings:
                        self._pings.popleft()
                elif packet == WRONG_VERSION:  # The one refusal that paho does not report.
                    self._failure = WrongProtocol(
                        f"{self.address} does not offer MQTT 3.1.1. Enable it, or use another "
                        "broker."
                    )
                elif len(packet) == 4 and packet in REFUSALS:
                    self._failure = KeyRefused(str(self.address), REFUSALS[packet])
                else:
                    self._paho.handle(packet)
        if self.congested_from == math.inf:
            self._mark(size)

    def _fill_window(self) -> None:
        for sent in [sent for sent in self._in_flight if sent.acknowledged()]:
            self._in_flight.remove(sent)
            self._confirmed += sent.topics
        while self._retained and len(self._in_flight) < WINDOW and not self._failure:
            topic = next(iter(self._retained))
            payload = self._retained.pop(topic)
            self._retained_bytes -= len(topic) + len(payload)
            topics = [topic] * (1 + self._replaced.pop(topic, 0))
            acknowledged = self.send(topic, payload, qos=1, retain=True)
            self._in_flight.append(_Retained(time.monotonic(), topics, acknowledged))
            self._mark(len(payload))

    def _fail(self, error: OSError) -> None:
        if self._failure is None and self._accepted:
            cause = str(error.strerror or error).lower()
            kind = CutOff if isinstance(error, ConnectionError | ssl.SSLError) else Unreachable
            self._failure = kind(f"Lost the connection to {self.address}: {cause}.")
        self._failure = self._failure or hung_up(self.address, self.stream.socket, error)

    def _take_connack(self, _c: Client, _u: Any, _f: Any, reason: ReasonCode, _p: Any) -> None:
        if not reason.is_failure:
            self._accepted = True
        elif reason in ("Bad user name or password", "Not authorized"):
            self._failure = LoginRefused(
                f"{self.address} refused the login: the user name or password is wrong or missing.",
                Remedy.CHECK_LOGIN,
            )
        else:
            self._failure = Unreachable(f"{self.address} refused the connection: {reason}.")

    def _take_suback(self, _c: Client, _u: Any, _m: int, codes: list[ReasonCode], _p: Any) -> None:
        if any(code.is_failure for code in codes):
            self._failure = access_denied(self.address)
        else:
            self._subscribed = True

    def _take_publish(self, _c: Client, _u: Any, message: MQTTMessage) -> None:
        # Nobody takes messages during a login or a drain, and a broker may flood either.
        if self._inbox_bytes < MAX_QUEUED:
            with contextlib.suppress(UnicodeDecodeError):
                topic, payload = message.topic, bytes(message.payload)
                self._inbox.append(BrokerMessage(topic, payload, bool(message.retain)))
                self._inbox_bytes += len(topic) + len(payload) + MESSAGE_OVERHEAD


def access_denied(address: Address) -> AccessDenied:
    return AccessDenied(
        f"{address} accepted the login but passes no messages under hcom/. "
        "Let this user read and write hcom/# in the broker's ACL."
    )
