"""Giving files to other devices: on request to one that is online, and parked for one that is not.

A device may have a file that was lent to it, or that is in a message which it can name. Only a
device that may read a message knows both its uid and its files' hashes.
"""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from hcom.devices.registry import Devices
from hcom.errors import unexpected
from hcom.files.loans import Loans
from hcom.files.records import Content, FileTicket
from hcom.files.shelf import Shelf
from hcom.store import Store
from relay.bulk import Bulk, Parcel, ParcelPlace, Silent, TransferStopped

# Seconds for which a device that is about to go parks for those that are online too.
LEAVING = 2.0
# Seconds between tries to park, doubling from the first.
FIRST_RETRY, LAST_RETRY = 1.0, 300.0
# Seconds for which a parcel is believed to last.
BELIEVED = 86400.0
# How often a device that is going writes a parcel which does not all come back.
MAX_WRITES = 3
MAX_REMEMBERED = 1000
_IS_QUEUED = (
    "EXISTS (SELECT 1 FROM attachments CROSS JOIN deliveries USING (event)"
    " WHERE sha256 = {} AND state = 0)"
)

log = logging.getLogger(__name__)
# A file, and the fingerprint of a device that it has yet to reach.
Due = tuple[Content, str]


class Serving:
    def __init__(self, store: Store, devices: Devices, shelf: Shelf, loans: Loans) -> None:
        self._store, self._devices, self._shelf, self._loans = store, devices, shelf, loans
        self._held: dict[tuple[str, str], int] = {}
        self._asked_at: dict[str, float] = {}

    def open(self, device: str, encoded: bytes) -> BinaryIO | None:
        if self._devices.recovering:  # To decline would say that the file is lost.
            raise BlockingIOError
        ticket = FileTicket.decode(encoded)
        if not (ticket and self._allows(device, ticket)):
            return None
        if ticket.doubted:
            self._shelf.verify(ticket.sha256)
        try:
            return self._shelf.data(ticket.sha256).open("rb")
        except FileNotFoundError:
            return None

    def _allows(self, device: str, ticket: FileTicket) -> bool:
        if not ticket.message:
            return self._loans.is_lent(ticket.sha256, device)
        sql = "SELECT 1 FROM attachments JOIN events ON id = event WHERE sha256 = ? AND uid = ?"
        return bool(self._store.scanned(sql, ticket.sha256, ticket.message))

    def served(self, device: str, encoded: bytes, held: int) -> None:
        if len(self._held) > MAX_REMEMBERED:
            self._held, self._asked_at = {}, {}
        if ticket := FileTicket.decode(encoded):
            self._held[device, ticket.sha256] = held
            self._asked_at[ticket.sha256] = time.monotonic()
            if self._shelf.has(Content(ticket.sha256, held)):
                sql = f"REPLACE INTO file_holders SELECT ?1, ?2 WHERE {_IS_QUEUED.format('?1')}"
                with self._store.transaction(durable=False):
                    self._store.run(sql, ticket.sha256, device)

    def forget_delivered(self) -> None:
        """A member holds a file for another only until that one has it."""
        rows = f"FROM file_holders WHERE NOT {_IS_QUEUED.format('file_holders.sha256')}"
        if self._store.scanned(f"SELECT 1 {rows} LIMIT 1"):
            with self._store.transaction(durable=False):
                self._store.run(f"DELETE {rows}")

    def asked_at(self, content: Content) -> float:
        """When any device last asked for some of it."""
        return self._asked_at.get(content.sha256, -math.inf)

    def held_by(self, device: str, content: Content) -> int:
        """How much of it that device had when it last asked for more."""
        if (key := (device, content.sha256)) in self._held:
            return min(content.size, self._held.get(key, 0))
        sql = "SELECT 1 FROM file_holders WHERE (device, sha256) = (?, ?)"
        return content.size if self._store.one(sql, *key) else 0


class _Proof(NamedTuple):
    """When all of a parcel was last written or read back, and its recipient's greeting then."""

    at: float
    greeting: int


class Parcelling:
    """Keeps what is parked at the brokers in step with what is due, on a thread of its own.

    A broker may lose any piece. So all count as lost when it is seen to be wiped, and they are read
    back after a day, when their recipient has come and not taken them, and before this device goes.
    """

    def __init__(self, store: Store, devices: Devices, shelf: Shelf, bulk: Bulk) -> None:
        self._store, self._devices, self._shelf = store, devices, shelf
        self._parcels = bulk.parcels
        self.due: Callable[[], set[Due]] = set
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stirred = threading.Event()
        self._settled = True
        self._due: set[Due] = set()
        self.grew_at = -math.inf  # When something last became due.
        self._leaving_since = self._leaving_until = 0.0
        # The connection on which each parcel was last known to be at its broker.
        self._seen_on: dict[Parcel, float] = {}
        self._proofs: dict[Parcel, _Proof] = {}
        self._wipes: dict[str, float] = {}  # The last that was acted on, by broker.
        self._closed = False

    def review(self) -> bool:
        """Act on any change. Returns whether there is anything to keep an eye on."""
        before, self._due = self._due, self.due()
        if self._due - before:
            self.grew_at = time.monotonic()
        if not (self._due or self._parked()):
            return False
        with self._lock:
            self._stirred.set()
            self._settled = False
            if not (self._thread or self._closed):
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()
        return True

    def hand_over(self) -> bool:
        """Before going offline. Call it until it returns True."""
        is_news, self._leaving_until = not self._is_leaving, time.monotonic() + LEAVING
        if is_news:
            self._leaving_since = time.monotonic()
        if is_news or self._newly_wiped():
            self.review()
        return self._settled or not self._due or self._closed

    @property
    def outstanding(self) -> set[Due]:
        """What was due at the last review."""
        return self._due

    @property
    def is_busy(self) -> bool:
        return not self._settled

    def parked_for(self, device: str, content: Content) -> dict[str, int]:
        """Bytes, by the key of their broker."""
        sql = "SELECT broker, parked FROM file_parcels WHERE (device, sha256) = (?, ?)"
        return dict(self._store.all(sql, device, content.sha256))

    def close(self) -> None:
        with self._lock:
            self._closed, thread = True, self._thread
            self._stirred.set()
        if thread:
            thread.join()

    @property
    def _is_leaving(self) -> bool:
        return time.monotonic() < self._leaving_until

    def _parked(self) -> dict[tuple[Content, str, str], int]:
        rows = self._store.scanned("SELECT sha256, size, device, broker, parked FROM file_parcels")
        return {(Content(*row[:2]), row[2], row[3]): row[4] for row in rows}

    def _run(self) -> None:
        pause = FIRST_RETRY
        while True:
            self._stirred.clear()
            try:
                is_done = self._pass()
            except Exception as error:
                is_done = False
                unexpected(log, error)
            with self._lock:
                self._settled = is_done and not self._stirred.is_set()
                if self._settled or self._closed:
                    self._thread = None
                    return
            if not is_done:
                self._stirred.wait(pause)
                pause = min(2 * pause, LAST_RETRY)

    def _newly_wiped(self) -> list[ParcelPlace]:
        places = self._parcels.places()
        return [each for each in places if each.wiped_at > self._wipes.get(each.broker, -math.inf)]

    def _pass(self) -> bool:
        for place in self._newly_wiped():
            with self._store.transaction(durable=False):
                self._store.run("UPDATE file_parcels SET parked = 0 WHERE broker = ?", place.broker)
            self._wipes[place.broker] = place.wiped_at
        # What is known to be missing goes first, since a daemon that is stopping has little time.
        is_done = self._erase_delivered() & self._park_all(reading_back=False)
        return self._park_all(reading_back=True) and is_done and not self._newly_wiped()

    def _erase_delivered(self) -> bool:
        is_done = True
        for content, device, broker in self._parked():
            if (content, device) not in self._due:
                is_done &= self._tried(self._erase, content, device, broker)
        return is_done

    def _park_all(self, *, reading_back: bool) -> bool:
        is_done, used = True, Counter[tuple[str, str]]()
        for content, device, broker in (parked := self._parked()):
            used[device, broker] += content.size
        for content, device in sorted(self._due, key=lambda due: due[0].size):
            for place in self._parcels.places(device) if self._needs(content, device) else ():
                is_begun = (content, device, place.broker) in parked
                if is_begun or used[device, place.broker] + content.size <= place.allowance:
                    used[device, place.broker] += 0 if is_begun else content.size
                    done = parked.get((content, device, place.broker), 0)
                    parcel = Parcel(device, content.name, content.size, place.broker)
                    if place.is_resting and not self._is_leaving:
                        is_done = False
                    elif not reading_back:
                        is_done &= self._tried(self._park, content, parcel, place, done, False)
                    elif self._is_doubted(content, parcel, place, done):
                        is_done &= self._tried(self._park, content, parcel, place, done, True)
                    break
        return is_done

    def _needs(self, content: Content, device: str) -> bool:
        is_away = device not in self._devices.online or self._is_leaving
        is_due = (content, device) in self._due and not self._closed
        return is_away and is_due and content.size > 0 and device in self._devices.members

    def _tried(self, work: Callable[..., None], *arguments: object) -> bool:
        try:
            work(*arguments)
        except (TransferStopped, FileNotFoundError):
            pass
        except (Silent, OSError):
            return False
        return True

    def _is_doubted(self, content: Content, parcel: Parcel, place: ParcelPlace, done: int) -> bool:
        now = time.monotonic()
        if not (proof := self._proofs.get(parcel)):
            # A restored device may have parked it, and have neither the record nor the file.
            if self._is_leaving or not (done or self._shelf.has(content)):
                return True
            proof = self._proofs[parcel] = _Proof(now, place.greeting)
        oldest = self._leaving_since if self._is_leaving else now - BELIEVED
        return proof.at < oldest or proof.greeting != place.greeting

    def _park(
        self, content: Content, parcel: Parcel, place: ParcelPlace, done: int, reading_back: bool
    ) -> None:
        device = parcel.member

        def stop() -> bool:
            return not self._needs(content, device) or bool(self._newly_wiped())

        def note(size: int) -> None:
            nonlocal done
            done += size
            with self._store.transaction(durable=False):
                sql = "REPLACE INTO file_parcels VALUES (?, ?, ?, ?, ?)"
                self._store.run(sql, device, content.sha256, place.broker, content.size, done)

        if reading_back:
            note(self._parcels.read_back(parcel, content.size, stop) - done)
            self._proofs[parcel] = _Proof(time.monotonic(), place.greeting)
        elif self._seen_on.get(parcel) != place.connected_at:
            note(0 if done and self._parcels.holds(parcel, done, stop) else -done)
            self._seen_on[parcel] = place.connected_at
            if not done:
                self._proofs.pop(parcel, None)
        is_proved = reading_back or not done
        for _ in range(MAX_WRITES):
            if done == content.size:
                break
            with self._shelf.data(content.sha256).open("rb") as file:
                self._parcels.park(parcel, file, done, note, stop)
            if self._is_leaving:  # There will be no later chance to find a piece missing.
                note(self._parcels.read_back(parcel, content.size, stop) - done)
            if is_proved:
                self._proofs[parcel] = _Proof(time.monotonic(), place.greeting)

    def _erase(self, content: Content, device: str, broker: str) -> None:
        parcel = Parcel(device, content.name, content.size, broker)
        if broker not in (place.broker for place in self._parcels.places()):
            return  # It is erased when that broker is in reach again.
        try:
            self._parcels.erase(parcel, lambda: self._closed)
        except Silent:
            if device in self._devices.members:  # Otherwise this may be another group by now.
                raise
        self._seen_on.pop(parcel, None)
        self._proofs.pop(parcel, None)
        with self._store.transaction(durable=False):
            sql = "DELETE FROM file_parcels WHERE (device, sha256, broker) = (?, ?, ?)"
            self._store.run(sql, device, content.sha256, broker)
