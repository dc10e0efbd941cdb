"""The embedded broker's retained messages: small ones in memory, large ones in a scratch file.

A group's parked mail can be far larger than a laptop should give up of its memory. The file has no
name and ends with the process. What it holds is sealed, like all that the broker sees.
"""

import contextlib
import heapq
import tempfile
from pathlib import Path
from typing import NamedTuple

from relay.address import MAX_PACKET

# Bytes, past either of which the oldest messages go.
MAX_MEMORY = 128 * 1024 * 1024
MAX_FILE = 4 * 1024 * 1024 * 1024
# Bytes of memory that each message costs beyond its content.
OVERHEAD = 512
# Bytes up to which a message is not worth a cell of the file.
SMALL = 4096


class _Cell(NamedTuple):
    offset: int
    size: int


class Retained:
    def __init__(self, directory: Path, memory: int = MAX_MEMORY, disk: int = MAX_FILE) -> None:
        self._memory_left, self._disk = memory, disk
        self._messages: dict[str, bytes | _Cell] = {}  # Oldest first.
        self._free: list[int] = []  # A heap of the offsets of cells that were used before.
        self._end = 0
        self._file = None
        with contextlib.suppress(OSError):  # Memory serves, up to its own limit.
            self._file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115

    def topics(self) -> list[str]:
        return list(self._messages)

    def get(self, topic: str) -> bytes | None:
        message = self._messages.get(topic)
        if not isinstance(message, _Cell):
            return message
        assert self._file
        self._file.seek(message.offset)
        return self._file.read(message.size)

    def put(self, topic: str, payload: bytes) -> None:
        """An empty payload erases."""
        self._forget(topic)
        if payload:
            message = self._messages[topic] = self._shelve(payload) or payload
            self._memory_left -= _cost(topic, message)
        while self._memory_left < 0:
            self._forget(next(iter(self._messages)))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _shelve(self, payload: bytes) -> _Cell | None:
        if len(payload) <= SMALL or self._file is None:
            return None
        if not self._free and self._end + MAX_PACKET > self._disk:
            self._forget(next(at for at, kept in self._messages.items() if isinstance(kept, _Cell)))
        if not self._free:
            self._free.append(self._end)
            self._end += MAX_PACKET
        with contextlib.suppress(OSError):  # The disk is full.
            self._file.seek(self._free[0])
            if self._file.write(payload) == len(payload):
                return _Cell(heapq.heappop(self._free), len(payload))
        return None

    def _forget(self, topic: str) -> None:
        if (old := self._messages.pop(topic, None)) is None:
            return
        self._memory_left += _cost(topic, old)
        if isinstance(old, _Cell):
            heapq.heappush(self._free, old.offset)
            if self._file and len(self._free) * MAX_PACKET == self._end:
                self._free, self._end = [], 0
                self._file.truncate(0)


def _cost(topic: str, message: bytes | _Cell) -> int:
    return len(topic) + OVERHEAD + (0 if isinstance(message, _Cell) else len(message))
