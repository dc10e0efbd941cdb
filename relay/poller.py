"""Waiting for sockets in a way that another thread can cut short."""

import contextlib
import math
import selectors
import socket


class Poller:
    """Only `wake` may be called from another thread."""

    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.was_woken = False  # During the last wait.
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self.selector.register(self._woken, selectors.EVENT_READ)

    def wait(self, timeout: float) -> list[object]:
        """Returns the registered sockets that are ready. The timeout may be infinite."""
        events = self.selector.select(None if timeout == math.inf else max(timeout, 0.0))
        ready: list[object] = [key.fileobj for key, _ in events]
        self.was_woken = self._woken in ready
        if self.was_woken:
            self._woken.recv(4096)
            ready.remove(self._woken)
        return ready

    def wake(self) -> None:
        with contextlib.suppress(OSError):  # Already full of wake-ups, or closed.
            self._waker.send(b"\0")

    def close(self) -> None:
        self.selector.close()
        self._woken.close()
        self._waker.close()
