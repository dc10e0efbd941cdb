"""A socket that leads to a port on another machine's loopback, through `ssh -W`.

Threads carry the bytes between the socket and ssh's pipes, since on Windows a pipe can neither be
selected nor carry TLS.
"""

import contextlib
import socket
import threading

from relay.address import SshDestination
from relay.errors import SshFailed
from relay.transport.ssh import SshProcess

CHUNK = 64 * 1024
# Seconds that ssh gets to pass on the last bytes, or to say why it has stopped.
LINGER = 0.25
LAST_WORDS = 2.0


class Tunnel:
    """Made at once. A failure to connect shows as the end of `socket`, which is the caller's."""

    def __init__(self, destination: SshDestination, port: int, *, shared: bool = False) -> None:
        self._port = port
        self._ssh = SshProcess(destination, ("-W", f"127.0.0.1:{port}"), shared=shared)
        self._heard = self._over = False
        self.socket, inner = socket.socketpair()
        for end in (self.socket, inner):
            with contextlib.suppress(OSError):  # Only on Windows is the pair made of TCP.
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._carry, args=(inner,), name="ssh", daemon=True).start()

    def failure(self) -> SshFailed | None:
        """Why no exchange took place, unless it is the broker that is to blame."""
        destination = self._ssh.destination
        if self._heard:
            return None
        code = self._ssh.wait(LAST_WORDS if self._over else 0)
        if code is None:
            return SshFailed(
                f"Cannot reach {destination} by SSH: no answer in time. Check that it is awake, "
                f"and that `{destination.command}` asks for nothing."
            )
        if code == 0:
            return None
        said = "\n".join(self._ssh.said())
        # A jump host that cannot connect says the same, and then no key exchange takes place.
        refused = "open failed: connect failed" in said and "closed by" not in said
        if refused or "Session open refused by peer" in said:
            return SshFailed(
                f"SSH reaches {destination}, but nothing listens on its port {self._port}. "
                "Start the broker there, and check that its hosting is on."
            )
        return self._ssh.failure()

    def close(self) -> None:
        """Call it once the socket is closed. From any thread, and more than once."""
        if self._heard:
            self._ssh.wait(LINGER)
        self._ssh.end()

    def _carry(self, inner: socket.socket) -> None:
        outwards = threading.Thread(target=self._send, args=(inner,), name="ssh", daemon=True)
        outwards.start()
        with inner, self._ssh.stdout as stdout:
            with contextlib.suppress(OSError):
                while data := stdout.read(CHUNK):
                    self._heard = True
                    inner.sendall(data)
            self._over = True
            with contextlib.suppress(OSError):
                inner.shutdown(socket.SHUT_WR)
            outwards.join()

    def _send(self, inner: socket.socket) -> None:
        with contextlib.suppress(OSError), self._ssh.stdin as stdin:
            while data := memoryview(inner.recv(CHUNK)):
                while data:
                    data = data[stdin.write(data) :]
