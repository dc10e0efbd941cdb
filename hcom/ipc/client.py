"""A held connection to the daemon, for code that runs in a process of its own."""

import contextlib
import socket
import time
from typing import Any, Self

from hcom import ipc
from hcom.entry import MAX_QUICK_RETRIES, QUICK_S
from hcom.errors import HcomError


class NotRunning(HcomError):
    """There is no daemon, and the client was asked not to start one."""


class Client:
    """Calls the functions of `hcom.calls`, one at a time.

    A call that a dying daemon cuts short is made again under the same request id. Closing the
    connection cancels its wait and returns any mail that it holds.
    """

    def __init__(self, home: str | None = None, *, start: bool = True) -> None:
        self.home = home or ipc.home_dir()
        self.starts = start  # Whether it may start the daemon.
        self._caller = ipc.describe_caller()
        self._channel: ipc.Channel | None = None
        self.cancelled = False

    def call(self, function: str, /, **arguments: object) -> Any:
        """`function` is "module.name". Raises HcomError with the daemon's words."""
        began, request_id = time.monotonic(), ipc.new_id()
        quick_retries = 0
        while quick_retries <= MAX_QUICK_RETRIES:
            channel, attempt = self._open_channel(), time.monotonic()
            caller = self._caller | {"request_id": request_id, "elapsed": attempt - began}
            try:
                channel.send(("call", caller, function, arguments))
                answer = channel.receive()
            except ConnectionError:
                answer = None
            except BaseException:  # Interrupted: a late answer must not reach the next call.
                self.close()
                raise
            if answer is None:
                self.close()
                quick_retries = quick_retries + 1 if time.monotonic() - attempt < QUICK_S else 0
            elif answer[0] == "ok":
                return answer[1]
            else:
                raise HcomError(answer[1])
        raise HcomError(f"the daemon keeps stopping. See daemon.log in {self.home}.")

    def cancel(self) -> None:
        """From any thread: make the call in progress, and every later one, raise HcomError."""
        self.cancelled = True
        if channel := self._channel:
            with contextlib.suppress(OSError):
                channel.sock.shutdown(socket.SHUT_RDWR)

    def _open_channel(self) -> ipc.Channel:
        if not self.cancelled:
            self._channel = self._channel or self._connect()
        if self.cancelled or not self._channel:  # Looked at again: connecting takes time.
            self.close()
            raise HcomError("the call was cancelled.")
        return self._channel

    def _connect(self) -> ipc.Channel:
        channel = ipc.reach(self.home) if self.starts else ipc.connect(self.home)
        if not channel:
            raise NotRunning("the daemon is not running. Start it with `hcom daemon start`.")
        return channel

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
