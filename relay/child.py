"""Work done in a child process, whose libraries and memory then cost the parent nothing.

- The parent gives orders and the child gives reports, as lines of JSON on the child's streams.
- Each is a whole state, so only the newest matters, and neither side ever waits for the other.
- The child exits when its stdin closes, which happens however the parent dies.
- No secret is on its command line or in its environment.
"""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, Generic, TypeVar

import msgspec

log = logging.getLogger(__name__)

T = TypeVar("T")


class LineWriter:
    """Writes the newest value that it was given, on a thread of its own."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._news = threading.Condition()
        self._line = b""
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="pipe", daemon=True)
        self._thread.start()

    def send(self, value: object) -> None:
        with self._news:
            self._line = msgspec.json.encode(value) + b"\n"
            self._news.notify()

    def close(self) -> None:
        """Return once the last value is written, or its reader is gone."""
        with self._news:
            self._closing = True
            self._news.notify()
        self._thread.join()

    def _run(self) -> None:
        with contextlib.suppress(OSError), self._stream:
            while True:
                with self._news:
                    self._news.wait_for(lambda: self._line or self._closing)
                    line, self._line = self._line, b""
                if not line:
                    return
                self._stream.write(line)
                self._stream.flush()


class ChildProcess(Generic[T]):
    """The parent's end. The callbacks run on one thread, and `ended` is the last of them."""

    def __init__(
        self,
        module: str,
        report: type[T],
        reported: Callable[["ChildProcess[T]", T], None],
        ended: Callable[["ChildProcess[T]"], None],
    ) -> None:
        # -P: a folder named relay in the working directory must not be imported.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=os.sep,
        )
        assert self.process.stdin
        self._orders = LineWriter(self.process.stdin)
        self._report, self._reported, self._ended = report, reported, ended
        threading.Thread(target=self._read, name="child", daemon=True).start()

    def order(self, value: object) -> None:
        self._orders.send(value)

    def end(self) -> None:
        """Return once it is gone, without waiting for a callback."""
        self.process.kill()
        self.process.wait()
        self._orders.close()

    def _read(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                try:
                    if line.endswith(b"\n"):  # Otherwise it was killed as it wrote.
                        self._reported(self, msgspec.json.decode(line, type=self._report))
                except Exception:
                    log.exception("A child process's report was not taken")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(1)  # For its own exit status.
        self.end()
        self._ended(self)


class ParentProcess(Generic[T]):
    """The child's end. Making it waits for the first order."""

    def __init__(self, order: type[T]) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
        self._order = order
        # Streams of our own, since Python aborts if a thread holds a standard one as it exits.
        self._orders = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
        self.reports = LineWriter(open(sys.stdout.fileno(), "wb", closefd=False))  # noqa: SIM115
        self.first = self._next()

    def follow(self, take: Callable[[T], object]) -> None:
        """Pass on each later order, from another thread."""

        def run() -> None:
            while True:
                take(self._next())

        threading.Thread(target=run, daemon=True).start()

    def _next(self) -> T:
        line = self._orders.readline()
        if not line.endswith(b"\n"):
            os._exit(0)
        return msgspec.json.decode(line, type=self._order)
