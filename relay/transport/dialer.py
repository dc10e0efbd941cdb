"""Racing the routes to a broker until one of them is logged in.

The caller's thread keeps the time, and makes the TCP connections to numeric addresses, so one that
is dead costs no thread. Whatever may block has a thread while it lasts: a name's look-up, a proxy,
ssh, and the handshakes. So no route holds up another, or whoever cancels the race.
"""

import logging
import math
import random
import selectors
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from relay import errors, variables
from relay.address import ip_address, is_nearby
from relay.errors import BrokerError, SshFailed, WrongProtocol
from relay.poller import Poller
from relay.transport import proxy, tcp
from relay.transport.connection import Connection, Login
from relay.transport.routes import BrokerRoute, DialAttempt

log = logging.getLogger(__name__)

# Seconds of head start that the first route has, and each later one over the next.
HEAD_START, STAGGER = 0.25, 0.05
# Seconds for one attempt, from the name's look-up to the last SUBACK.
ATTEMPT_TIMEOUT = 10.0
# An outage is short for this many seconds. Meanwhile attempts are at most SHORT_RETRY apart, and
# an unanswered SYN is given up before TCP's own back-off grows.
SHORT_OUTAGE = 120.0
SHORT_RETRY = 1.2
SHORT_TCP_TIMEOUT = 2.0
FIRST_RETRY = 0.2
# Seconds between attempts in a long outage, or when the broker has said no.
LONG_RETRY = 8.0
# Seconds between knocks, in a long outage, at a LAN or VPN address where a device may start to
# host. They fall on multiples of this, so that all the links of a process wake together.
NEARBY_RETRY = 1.8
# ssh may have jump hosts to pass. It is tried less often, since servers ban a client that keeps
# connecting, and sooner one that keeps failing to log in.
SSH_TIMEOUT = 30.0
SSH_FIRST_RETRY, SSH_SHORT_RETRY, SSH_LONG_RETRY = 1.0, 10.0, 30.0
SSH_FIRST_REFUSED, SSH_LAST_REFUSED = 30.0, 600.0
REFUSALS = (errors.AccessDenied, errors.LoginRefused, errors.BadClientCertificate)
# The further an attempt got, the more its error says about the broker.
_MOST_TELLING = (
    *(*REFUSALS, SshFailed, errors.BadCertificate, WrongProtocol, errors.ProxyFailed),
    *(errors.Unreachable, BrokerError),
)


@dataclass
class _Lane:
    """One route's part in the race. It waits, knocks with `socket`, or makes an `attempt`."""

    route: BrokerRoute
    # Where to knock, if the route needs no look-up, proxy or ssh.
    target: tcp.Target | None
    nearby: bool
    due: float  # When to stop waiting or knocking.
    began: float = 0.0
    pause: float = 0.0
    socket: "socket.socket | None" = None
    attempt: DialAttempt | None = None
    error: BrokerError | None = None


class Dialer:
    """One thread calls `wait` until it returns a connection, and then always `cancel`."""

    def __init__(
        self,
        login: Login,
        routes: Sequence[BrokerRoute],
        poller: Poller,
        once_within: float | None = None,
    ) -> None:
        """With `once_within`, each route gets one attempt, and all end in that many seconds."""
        self._login, self._poller, self._once_within = login, poller, once_within
        self._started = time.monotonic()
        starts = [0.0, *(HEAD_START + STAGGER * index for index in range(len(routes) - 1))]
        self._lanes = [
            _Lane(route, _target(route), is_nearby(route.address.host), self._started + start)
            for route, start in zip(routes, starts, strict=True)
        ]
        # Guards what the attempts' threads hand over.
        self._lock = threading.Lock()
        self._over = False
        self._outcomes: list[tuple[_Lane, Connection | BrokerError]] = []

    def wait(self, timeout: float = math.inf) -> tuple[BrokerRoute, Connection] | None:
        """Return when there may be news. The winning connection is the caller's to close."""
        now = time.monotonic()
        ready = self._poller.wait(min(timeout, *(lane.due - now for lane in self._lanes)))
        while self._outcomes:
            lane, outcome = self._outcomes.pop(0)
            lane.attempt = None
            if isinstance(outcome, Connection):
                return lane.route, outcome
            self._fail(lane, outcome)
        for lane in self._lanes:
            try:
                self._advance(lane, lane.socket in ready)
            except OSError as error:
                self._fail(lane, tcp.unreachable(lane.route.address, error), knocked=True)
        return None

    def retry(self) -> None:
        """Start each route that is waiting, and forget how long the outage has lasted."""
        self._started = time.monotonic()
        for lane in self._lanes:
            self._stop_knocking(lane)
            lane.pause = 0.0
            if not lane.attempt:
                lane.due = self._started

    @property
    def failed(self) -> bool:
        """Whether every route has failed at least once, or the broker itself has said no."""
        failures = [lane.error for lane in self._lanes]
        return all(failures) or any(isinstance(error, REFUSALS) for error in failures)

    @property
    def error(self) -> BrokerError:
        """The most telling failure so far."""
        failures = [lane.error or tcp.silent(lane.route.address) for lane in self._lanes]
        return next(e for kind in _MOST_TELLING for e in failures if isinstance(e, kind))

    def cancel(self) -> None:
        with self._lock:
            self._over = True
        for _, outcome in self._outcomes:
            if isinstance(outcome, Connection):
                outcome.close()
        for lane in self._lanes:
            self._stop_knocking(lane)
            if lane.attempt:
                lane.attempt.abort()

    def _advance(self, lane: _Lane, answered: bool) -> None:
        now = time.monotonic()
        if answered and (sock := lane.socket):
            self._poller.selector.unregister(sock)
            lane.socket = None
            tcp.finish(sock)
            self._begin_attempt(lane, sock)
        elif now >= lane.due:
            if lane.socket:
                self._stop_knocking(lane)
                raise TimeoutError
            lane.began = now
            if lane.target:
                lane.socket = tcp.begin(lane.target)
                self._poller.selector.register(lane.socket, selectors.EVENT_WRITE)
                lane.due = now + self._patience(lane)
            else:
                self._begin_attempt(lane, None)

    def _stop_knocking(self, lane: _Lane) -> None:
        if lane.socket:
            self._poller.selector.unregister(lane.socket)
            lane.socket.close()
            lane.socket = None

    def _is_short(self, lane: _Lane) -> bool:
        return lane.began - self._started < SHORT_OUTAGE

    def _patience(self, lane: _Lane) -> float:
        if self._once_within is not None:
            return self._started + self._once_within - lane.began
        if self._is_short(lane):
            return SHORT_TCP_TIMEOUT
        return _next_knock(lane) - lane.began if lane.nearby else ATTEMPT_TIMEOUT

    def _begin_attempt(self, lane: _Lane, sock: socket.socket | None) -> None:
        deadline = lane.began + (SSH_TIMEOUT if lane.route.ssh else ATTEMPT_TIMEOUT)
        if self._once_within is not None:
            deadline = self._started + self._once_within
        patience = max(SHORT_TCP_TIMEOUT, self._patience(lane) / 2)
        lane.attempt = attempt = DialAttempt(lane.route, self._login, deadline, patience)
        lane.due = math.inf
        threading.Thread(
            target=self._run, args=(lane, attempt, sock), name="dial", daemon=True
        ).start()

    def _run(self, lane: _Lane, attempt: DialAttempt, sock: socket.socket | None) -> None:
        outcome: Connection | BrokerError
        try:
            outcome = attempt.run(sock)
        except BrokerError as error:
            outcome = error
        except Exception as error:
            log.exception("Connecting to %s failed unexpectedly", lane.route.address)
            outcome = WrongProtocol(f"Cannot talk to {lane.route.address}: {error!r}.")
        with self._lock:
            if not self._over:
                self._outcomes.append((lane, outcome))
                self._poller.wake()
                return
        if isinstance(outcome, Connection):
            outcome.close()

    def _fail(self, lane: _Lane, error: BrokerError, knocked: bool = False) -> None:
        lane.error = error
        if self._once_within is not None:
            lane.due = math.inf
        elif knocked and lane.nearby and not self._is_short(lane):
            lane.due = _next_knock(lane)
        else:
            first, last = self._pauses(lane)
            lane.pause = min(max(first, 2 * lane.pause), last)
            # The jitter keeps a group from arriving at a restarted broker all at once.
            lane.due = lane.began + lane.pause * random.uniform(0.6, 1.0)
        # A route's head start ends when it fails.
        following = next((each for each in self._lanes if not each.error), None)
        if following and not following.began:
            following.due = 0.0

    def _pauses(self, lane: _Lane) -> tuple[float, float]:
        """The first pause after this failure, and the longest that doubling it may give."""
        short = self._is_short(lane) and not isinstance(lane.error, REFUSALS)
        if isinstance(lane.error, errors.SshRefused):
            return SSH_FIRST_REFUSED, SSH_LAST_REFUSED
        if lane.route.ssh:
            return SSH_FIRST_RETRY, SSH_SHORT_RETRY if short else SSH_LONG_RETRY
        return FIRST_RETRY, SHORT_RETRY if short else LONG_RETRY


def _next_knock(lane: _Lane) -> float:
    return (round(lane.began / NEARBY_RETRY) + 1) * NEARBY_RETRY


def _target(route: BrokerRoute) -> tcp.Target | None:
    address = route.address
    ip = ip_address(address.host)
    # An IPv6 address with a zone needs a look-up too, of its interface.
    if (
        not ip
        or "%" in address.host
        or route.ssh
        or proxy.variable_for(address, variables.current())
    ):
        return None
    return socket.AF_INET if ip.version == 4 else socket.AF_INET6, (address.host, address.port)
