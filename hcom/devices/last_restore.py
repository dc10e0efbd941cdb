"""When this device last noticed a restore. Mail from before then may have been read already."""

import contextlib
import math
import time
from pathlib import Path

import msgspec

from hcom.platform.home import RESTORED_FILE


class LastRestore:
    def __init__(self, home: Path) -> None:
        self._path = home / RESTORED_FILE
        self._newest_id, self._at = 0, -math.inf
        with contextlib.suppress(OSError, ValueError):
            noted = msgspec.json.decode(self._path.read_bytes(), type=tuple[int, float])
            self._newest_id, self._at = noted

    def note(self, newest_id: int) -> None:
        self._newest_id, self._at = newest_id, time.time()
        with contextlib.suppress(OSError):  # On a full disk, it holds for this run.
            self._path.write_bytes(msgspec.json.encode((self._newest_id, self._at)))

    def forget(self) -> None:
        """The store is new, and gives its ids out again."""
        self._newest_id, self._at = 0, -math.inf
        self._path.unlink(missing_ok=True)

    def found(self, event_id: int) -> bool:
        """Whether the event was in the store then."""
        return event_id <= self._newest_id

    def came_after(self, own_time: float) -> bool:
        return own_time < self._at
