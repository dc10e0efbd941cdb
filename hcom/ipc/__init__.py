"""How a client talks to the daemon of its HCOM_DIR.

Frames are length-prefixed `marshal` values, because that module is built in and `json` with
`socket` would double a command's run time. A connection opens with the secret from the owner-only
address file, and the daemon decodes nothing until it has seen it.

A client sends one of these; `origin` holds the fields of `caller.Origin`:

    ("run", origin, argv, resume)         run a command
    ("call", origin, name, args, kwargs)  call an operation
    ("mcp", origin, name)                 begin a session as `hcom.mcp` describes

The daemon answers a call with ("ok", value) or ("error", text, class), and a run with lists of the
steps that `hcom.entry.Stdio` carries out. A daemon older than the client answers None and exits.
"""

import marshal
import os
import time

from hcom import __version__, platform

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Callable
    from typing import Any

# The secret, then the address. Its format is fixed: processes from before an upgrade read it too.
ADDRESS_FILE = "daemon.addr"
# The variables that the daemon asks to be told beside HCOM_*. It learns no others.
VARIABLES_FILE = "daemon.vars"
# The daemon holds the first lock for as long as it lives, and a client the second to start one.
LOCK_FILE, START_LOCK_FILE = "daemon.lock", "start.lock"
LOG_FILE = "daemon.log"
# The last line that a starting daemon prints, if all went well.
READY = "ready"
SECRET_LENGTH = 32
# Far above the largest message, hook payload or page of history.
MAX_FRAME = 256 * 1024 * 1024


class Channel:
    """Frames over a socket. Both directions raise ConnectionError once the peer has gone."""

    def __init__(self, sock: "_socket.socket", greeting: bytes = b"") -> None:
        self.sock = sock
        self._greeting = greeting
        # Asked whenever a read times out.
        self.waits_on: Callable[[], bool] = lambda: False

    def send(self, value: "Any") -> None:
        data = marshal.dumps(value, 4)
        self.sock.sendall(self._greeting + len(data).to_bytes(4) + data)
        self._greeting = b""

    def receive(self) -> "Any":
        size = int.from_bytes(self.read(4))
        if size > MAX_FRAME:
            raise ConnectionAbortedError(f"a frame of {size} bytes is over the limit")
        return marshal.loads(self.read(size))

    def read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            try:
                count = self.sock.recv_into(rest)
            except TimeoutError:
                if self.waits_on():
                    continue
                raise
            if not count:
                raise ConnectionResetError("the connection closed")
            rest = rest[count:]
        return data

    def close(self) -> None:
        self.sock.close()


def home_dir() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("HCOM_DIR") or "~/.hcom"))


def build() -> "tuple[list[int], float]":
    """Orders installations: by version, then by when they were installed."""
    return [int(part) for part in __version__.split(".")], os.stat(__file__).st_mtime


def new_id() -> bytes:
    """A random id. The time goes first only so that an index of them grows at its end."""
    return (time.time_ns() // 1_000_000).to_bytes(6) + os.urandom(10)


def connect(home: str) -> "Channel | None":
    """A connection to the running daemon, or None."""
    try:
        with open(os.path.join(home, ADDRESS_FILE), "rb", buffering=0) as file:
            record = file.read()
        secret, address = record[:SECRET_LENGTH], os.fsdecode(record[SECRET_LENGTH:])
        return Channel(platform.connect(address), secret)
    except (FileNotFoundError, NotADirectoryError, ConnectionError):
        return None


def wanted_variables(home: str) -> list[str]:
    try:
        with open(os.path.join(home, VARIABLES_FILE), "rb", buffering=0) as file:
            return file.read().decode().split()
    except FileNotFoundError:  # The daemon is older, and will make way.
        return []
