"""Passing a file to one other device, outside any message."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from hcom.devices.registry import Devices
from hcom.errors import HcomError
from hcom.files.records import Content
from hcom.files.shelf import MB, Shelf
from hcom.platform.waiting import Waiter
from hcom.store import Store

# Seconds after which a loan that nobody released ends.
LASTS = 86400.0
_PART = 256 * 1024


class Loans:
    """No method may be called under the store's lock."""

    def __init__(
        self,
        store: Store,
        devices: Devices,
        shelf: Shelf,
        elapsed: Callable[[], float],
        send: Callable[[str, str, bytes], bool],
    ) -> None:
        self._store, self._devices, self._shelf, self._elapsed = store, devices, shelf, elapsed
        self._send = send
        self._parts: dict[bytes, bytes] = {}

    def lend(self, path: Path, device: str) -> Content:
        """Copy a file in, and let the member with that fingerprint fetch it until `release`."""
        with path.open("rb") as file, self._shelf.adding() as intake:
            shutil.copyfileobj(file, intake, MB)
            content = intake.finish()
            self._note(content, device)
        return content

    def fetch(
        self,
        device: str,
        content: Content,
        waiter: Waiter,
        progress: Callable[[int], object] = lambda done: None,
        patience: float = 30.0,
    ) -> Path:
        """Get what that device lent, and keep it until `release`. The path is only for reading.

        It raises Cancelled once `waiter` is cancelled, and HcomError after `patience` seconds
        with no progress. `progress` is given the bytes so far.
        """
        self._note(content, device)
        with self._shelf.adding() as intake:
            gives_up = time.monotonic() + patience
            while intake.size < content.size:
                if time.monotonic() > gives_up:
                    raise HcomError(f"{self._devices.name(device)} did not send the file.")
                key = content.sha256.encode() + intake.size.to_bytes(8)
                self._send(device, "loan?", key)
                due = time.monotonic() + 3
                if part := self._store.wait(waiter, [key], lambda: self._parts.pop(key, b""), due):  # noqa: B023
                    intake.write(part)
                    progress(intake.size)
                    gives_up = time.monotonic() + patience
            if intake.finish() != content:
                raise HcomError("the file arrived damaged.")
        return self._shelf.data(content.sha256)

    def receive(self, device: str, kind: str, body: bytes) -> None:
        if kind == "loan?" and self.is_lent(sha256 := body[:64].decode(), device):
            with self._shelf.data(sha256).open("rb") as file:
                file.seek(int.from_bytes(body[64:]))
                self._send(device, "loan!", body + file.read(_PART))
        elif kind == "loan!":
            self._parts[body[:72]] = body[72:]
            self._store.announce(body[:72])

    def release(self, content: Content, device: str) -> None:
        """On either side. The copy is deleted, unless a message has it too."""
        with self._store.transaction():
            sql = "DELETE FROM file_loans WHERE (sha256, device) = (?, ?)"
            self._store.run(sql, content.sha256, device)
        if not self._store.one("SELECT 1 FROM attachments WHERE sha256 = ?", content.sha256):
            self._shelf.discard(content.sha256)

    def is_lent(self, sha256: str, device: str) -> bool:
        sql = "SELECT 1 FROM file_loans WHERE (sha256, device) = (?, ?) AND since > ?"
        return bool(self._store.one(sql, sha256, device, self._elapsed() - LASTS))

    def lent(self) -> set[str]:
        sql = "SELECT sha256 FROM file_loans WHERE since > ?"
        return {sha256 for (sha256,) in self._store.all(sql, self._elapsed() - LASTS)}

    def _note(self, content: Content, device: str) -> None:
        with self._store.transaction():
            sql = "REPLACE INTO file_loans VALUES (?, ?, ?)"
            self._store.run(sql, content.sha256, device, self._elapsed())
