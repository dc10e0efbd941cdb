"""The `hcom mcp` process: carries lines between an MCP client and the daemon.

The client never notices a daemon restart. The next daemon is given the handshake again, and every
unanswered request under its first id, so that a message is sent once.
"""

import contextlib
import os
import sys
import threading

from hcom import ipc
from hcom.errors import HcomError
from hcom.ipc import jsonrpc
from hcom.ipc.client import MAX_QUICK_RETRIES, introduce, reach
from hcom.platform import write_whole

# Six bytes of JSON for each byte of the largest message, and room to spare.
MAX_LINE = 16 * 1024 * 1024
_HANDSHAKE = ("initialize", "notifications/initialized")

Frame = tuple[str, bytes, bytes]


class Pipe:
    max_line = MAX_LINE

    def __init__(self, name: str | None) -> None:
        self._name = name
        self._lock = threading.Lock()  # Guards the fields below, and sending.
        self._channel: ipc.Channel | None = None
        self._handshake: list[Frame] = []
        self._unanswered: dict[object, Frame] = {}
        self._settled = threading.Condition(self._lock)
        self._failures = 0

    def run(self) -> None:
        """Until the client closes its end."""
        with self._lock:
            self._connect()
        while line := sys.stdin.buffer.readline(self.max_line):
            if len(line) == self.max_line:
                raise HcomError(f"an MCP message is over the limit of {self.max_line} bytes.")
            if line.strip():
                self.forward(line)
        with self._lock:  # Give answers a moment to come, but do not sit out a long wait.
            self._settled.wait_for(lambda: not self._unanswered, 2.0)

    def forward(self, line: bytes) -> None:
        frame, (method, request_id) = ("line", ipc.new_id(), line), jsonrpc.peek(line)
        with self._lock:
            if method == "notifications/cancelled":
                self._unanswered.pop(request_id, None)
            elif method in _HANDSHAKE:
                self._handshake.append(frame)
            if method and method != "notifications/cancelled" and request_id is not None:
                self._unanswered[request_id] = frame
            if self._channel:
                self._send(frame)
            else:
                self._reconnect()

    def _send(self, frame: object) -> None:
        if self._channel:
            with contextlib.suppress(OSError):  # The reader notices too, and reconnects.
                self._channel.send(frame)

    def _connect(self) -> None:
        home = ipc.home_dir()
        channel = self._channel = reach(home)
        origin = introduce(os.environ, home)
        self._send(("mcp", origin, self._name))
        for frame in dict.fromkeys([*self._handshake, *self._unanswered.values()]):
            self._send(frame)
        threading.Thread(target=self._read, args=(channel,), daemon=True).start()

    def _reconnect(self) -> None:
        try:
            self._connect()
        except HcomError as error:
            self._fail_unanswered(str(error))

    def _read(self, channel: ipc.Channel) -> None:
        refusal = ""
        with contextlib.suppress(ConnectionError):
            while not refusal and (frame := channel.receive()):
                if frame[0] == "line":
                    self._answer(*frame[1:])
                else:
                    refusal = frame[1]
        with self._lock:
            channel.close()
            self._channel = None
            self._failures += 1
            if refusal or self._failures > MAX_QUICK_RETRIES:  # Try again at the next request.
                self._fail_unanswered(refusal or "the daemon keeps stopping. See daemon.log.")
            else:
                self._reconnect()

    def _answer(self, request_id: object, ticket: int, line: bytes) -> None:
        with self._lock:
            # A repeated handshake's answer is not for the client.
            if request_id is None or request_id in self._unanswered:
                self._settle(request_id, line)
                self._failures = 0
                if ticket:
                    self._send(("written", ticket))
            elif ticket:
                self._send(("unwanted", ticket))

    def _fail_unanswered(self, reason: str) -> None:
        for request_id in list(self._unanswered):
            refusal = jsonrpc.error(request_id, jsonrpc.INTERNAL_ERROR, f"hcom: {reason}")
            self._settle(request_id, refusal.encode())

    def _settle(self, request_id: object, line: bytes) -> None:
        request = self._unanswered.pop(request_id, None)
        # The next daemon would accept it, and then speak a protocol that the client has given up.
        if request in self._handshake and jsonrpc.is_error(line):
            self._handshake.remove(request)
        write_line(line)
        self._settled.notify()


def write_line(line: bytes) -> None:
    write_whole(sys.stdout, line + b"\n")
