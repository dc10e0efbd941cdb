"""How a client talks to the daemon of its HCOM_DIR.

Frames are length-prefixed `marshal` values, because that module is built in and `json` with
`socket` would double a command's run time. A connection opens with the secret from the owner-only
address file, and the daemon decodes nothing until it has seen it.

A client sends one of these; `caller` is what `describe_caller` returns:

    ("run", caller, argv, resume)     run a command
    ("call", caller, name, arguments) call a function of `hcom.calls`
    ("mcp", caller, identity)         begin a session as `hcom.mcp` describes

The daemon answers a call with ("ok", value) or ("error", text), and a run with lists of the steps
that `hcom.entry.Stdio` carries out. A daemon older than the client answers None and exits.
"""

import marshal
import os
import sys
import time

from hcom import __version__, platform

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from typing import Any

ADDRESS_FILE = "daemon.addr"
SECRET_LENGTH = 32
# Far above the largest message, hook payload or page of history.
MAX_FRAME = 256 * 1024 * 1024
# Beside HCOM_*, all that the daemon learns of a client's environment.
FORWARDED = frozenset(
    {
        "NO_COLOR",
        "TERM",
        "CLAUDECODE",
        "CLAUDE_CODE_SESSION_ID",
        "CLAUDE_PID",
        "CODEX_THREAD_ID",
        "GEMINI_CLI",
        "GEMINI_SESSION_ID",
        "OPENCODE",
        "OPENCODE_PID",
    }
)


class Channel:
    """Frames over a socket. Both directions raise ConnectionError once the peer has gone."""

    def __init__(self, sock: "_socket.socket", greeting: bytes = b"") -> None:
        self.sock = sock
        self._greeting = greeting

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
            count = self.sock.recv_into(rest)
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


def describe_caller() -> "dict[str, Any]":
    """This process, as the fields of `hcom.ipc.caller.Origin`."""
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        cwd = ""
    env = os.environ
    return {
        "build": build(),
        "request_id": new_id(),
        "cwd": cwd,
        "env": {name: env[name] for name in env if name[:5] == "HCOM_" or name in FORWARDED},
        "pid": os.getpid(),
        "stdin_is_terminal": os.isatty(0),
        "stdout_is_terminal": os.isatty(1),
        "stderr_is_terminal": os.isatty(2),
    }


def connect(home: str) -> "Channel | None":
    """A connection to the running daemon, or None."""
    try:
        with open(os.path.join(home, ADDRESS_FILE), "rb", buffering=0) as file:
            record = file.read()
        address = record[SECRET_LENGTH:].decode(sys.getfilesystemencoding(), "surrogateescape")
        return Channel(platform.connect(address), record[:SECRET_LENGTH])
    except (FileNotFoundError, NotADirectoryError, ConnectionError):
        return None


def reach(home: str) -> Channel:
    """A connection to the daemon, which is started if need be. Raises HcomError."""
    try:
        channel = connect(home)
    except OSError:
        channel = None  # Trying again, `start` puts the cause into words.
    if channel:
        return channel
    from hcom.ipc.starter import start

    return start(home)
