"""Putting a request's thread to sleep until there is news, or its client has gone."""

import contextlib
import selectors
import socket


class Cancelled(Exception):
    """The client hung up, or the daemon is stopping."""


class Waiter:
    """One thread sleeps on it; any thread may wake or cancel it.

    A client says nothing while its request waits, so a readable `hangup` means that it has gone.
    """

    def __init__(self, hangup: socket.socket | None = None) -> None:
        self._hangup = hangup
        self._cancelled = False
        self._bell: tuple[socket.socket, socket.socket, selectors.BaseSelector] | None = None

    def arm(self) -> None:
        """From here on no wake is missed. Most requests never wait, and so never pay for this."""
        if not self._bell:
            ear, clapper = socket.socketpair()
            clapper.setblocking(False)
            selector = selectors.DefaultSelector()
            for sock in filter(None, (ear, self._hangup)):
                selector.register(sock, selectors.EVENT_READ)
            self._bell = ear, clapper, selector

    def wake(self) -> None:
        if self._bell:
            with contextlib.suppress(OSError):  # Closed, or full of wakes already.
                self._bell[1].send(b"!")

    def cancel(self) -> None:
        self._cancelled = True
        self.wake()

    def sleep(self, timeout: float) -> None:
        if self._client_stirs(timeout):
            raise Cancelled

    def has_left(self) -> bool:
        """Whether the client has given up on the answer."""
        self.arm()
        return self._client_stirs(0)

    def until_readable(self) -> None:
        """For a connection on which the client does keep talking."""
        self.arm()
        while not self._client_stirs(None):
            pass

    def _client_stirs(self, timeout: float | None) -> bool:
        assert self._bell
        ear, _, selector = self._bell
        ready = [] if self._cancelled else [key.fileobj for key, _ in selector.select(timeout)]
        if self._cancelled:
            raise Cancelled
        if ear in ready:
            ear.recv(4096)
        return self._hangup in ready

    def close(self) -> None:
        for part in self._bell or ():
            part.close()


class Shutdown:
    """A request to stop the daemon. Safe to make from a signal handler."""

    def __init__(self) -> None:
        self.requested = False
        # Whether waiting clients should give up, rather than start the next daemon.
        self.final = False
        self.bell, self._clapper = socket.socketpair()

    def request(self, *, final: bool) -> None:
        self.final |= final
        self.requested = True
        self._clapper.send(b"!")
