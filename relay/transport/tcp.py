"""Making TCP connections, and saying why one could not be made."""

import contextlib
import errno
import os
import selectors
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from relay import congestion, errors
from relay.address import Address, is_loopback
from relay.errors import BrokerError

# Seconds of head start that each of a name's addresses has over the next, unless it fails sooner.
STAGGER = 0.25
# Milliseconds that sent bytes may go unacknowledged by TCP, where the system lets us say. Past
# this its retries are over two seconds apart, and dialling again gets through sooner.
TCP_PATIENCE_MS = 4500
# macOS answers "no route to host" to a program that it keeps off the local network.
GUARDS_THE_LAN = sys.platform == "darwin"
_ALLOW_THE_LAN = (
    "Allow Python or your terminal under Privacy & Security > Local Network in System Settings."
)

# An address family, and an address of that family.
Target = tuple[socket.AddressFamily, Any]


def resolve(host: str, port: int) -> list[Target]:
    """The families take turns, so that a dead IPv6 route costs one head start."""
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    targets = [(entry[0], entry[4]) for entry in found]
    if is_loopback(host):
        # "localhost" may get a password in clear, so a resolver must not send it elsewhere.
        targets = [target for target in targets if is_loopback(str(target[1][0]))]
    first = [target for target in targets if target[0] == targets[0][0]]
    other = [target for target in targets if target not in first]
    return [target for pair in zip_longest(first, other) for target in pair if target]


def begin(target: Target) -> socket.socket:
    """Start to connect. Once the socket is writable, `finish` says how that went."""
    sock = socket.socket(target[0], socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        congestion.avoid_pauses(sock)
        with contextlib.suppress(BlockingIOError):
            sock.connect(target[1])
    except OSError:
        sock.close()
        raise
    return sock


def finish(sock: socket.socket) -> None:
    """Closes the socket if it raises."""
    try:
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise _error_for(code)
        if sock.getsockname() == sock.getpeername():
            # A socket can connect to itself on a free local port, and so block that port.
            raise _error_for(errno.ECONNREFUSED)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tune(sock, "TCP_USER_TIMEOUT", TCP_PATIENCE_MS)
    except OSError:
        sock.close()
        raise


def connect(
    host: str, port: int, deadline: float, patience: float, only: Callable[[str], bool] = bool
) -> socket.socket:
    """Race the host's addresses that pass `only`, giving each `patience` seconds. Raises OSError.

    Only the name's look-up can outlast `deadline`.
    """
    waiting = deque(target for target in resolve(host, port) if only(target[1][0]))
    failure: OSError = socket.gaierror()
    racing: list[socket.socket] = []
    with selectors.DefaultSelector() as selector:
        try:
            while waiting or racing:
                try:
                    if waiting:
                        racing.append(begin(waiting.popleft()))
                        selector.register(racing[-1], selectors.EVENT_WRITE)
                        end = min(deadline, time.monotonic() + patience)
                    ready = selector.select(STAGGER if waiting else left(end))
                    answered = {key.fileobj for key, _ in ready}
                    if sock := next((each for each in racing if each in answered), None):
                        selector.unregister(sock)
                        racing.remove(sock)
                        finish(sock)
                        return sock
                except OSError as error:
                    if racing and not waiting and time.monotonic() >= end:
                        raise TimeoutError from None
                    failure = error
        finally:
            for each in racing:
                each.close()
    raise failure


def left(deadline: float) -> float:
    """Seconds until then, on the monotonic clock. Raises TimeoutError if there are none."""
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise TimeoutError
    return seconds


def tune(sock: socket.socket, name: str, value: int) -> None:
    """Set a TCP option that only some systems have."""
    if option := getattr(socket, name, None):
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, option, value)


def cause(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "its name is unknown"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error.strerror or error).lower().rstrip(".")


def unreachable(address: Address, error: OSError) -> BrokerError:
    if isinstance(error, socket.gaierror):
        return errors.UnknownHost(
            f"Cannot find the host {address.host}. Check its spelling, and that this machine is "
            "online."
        )
    advice = "Check the address, and that the broker is running."
    if isinstance(error, TimeoutError):
        advice = "Check that its host is awake, and that no firewall blocks the port."
    elif GUARDS_THE_LAN and error.errno == errno.EHOSTUNREACH:
        advice = f"{_ALLOW_THE_LAN} {advice}"
    return errors.Unreachable(f"Cannot reach {address}: {cause(error)}. {advice}")


def silent(address: Address) -> BrokerError:
    return unreachable(address, TimeoutError())


def _error_for(code: int) -> OSError:
    if sys.platform == "win32":  # Its C library has no words for the errors of sockets.
        import ctypes

        return ctypes.WinError(code)
    else:  # noqa: RET505 - type checkers skip the branch of another system.
        return OSError(code, os.strerror(code))
