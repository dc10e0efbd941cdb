"""Bringing files to this device, from any member that has them or from a broker.

One file comes from each device at a time, the smallest first: a large one steps aside, and goes on
afterwards from where it was. What has come stays on the disk through any break or restart. No
method but `state` may be called under the store's lock.
"""

import contextlib
import hashlib
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from hcom.devices.registry import Devices
from hcom.errors import BadInput, HcomError, unexpected
from hcom.files.records import Attachment, Content, FileTicket
from hcom.files.shelf import MB, Shelf, reporting_a_full_disk
from hcom.store import Store
from relay import disk
from relay.bulk import Bulk, Declined, Parcel, Silent, TransferStopped

# Announced when a download has ended, well or badly.
FILES = "files"
# Seconds between looks, for those who show progress.
LOOK_S = 0.25
# Seconds between tries, doubling from the first. A full disk is looked at again sooner.
FIRST_RETRY, LAST_RETRY, ROOM_RETRY = 0.5, 300.0, 5.0
# Tries in a row on which every holder declines. One may only have yet to hear of the message.
LOST_AFTER = 3
# Whole copies from one source that fail the hash, before it is no longer asked.
MAX_DAMAGED = 2

log = logging.getLogger(__name__)
_Write = Callable[[bytes], None]
_Stop = Callable[[], bool]


class Wish(NamedTuple):
    attachment: Attachment
    # The fingerprint of the device that sent it, and the uid of its message. A loan has none.
    origin: str
    message: bytes = b""
    # Whether it was sent to this device, so that it may be waiting at a broker.
    is_ours: bool = False


class Snag(Enum):
    UNTRIED = auto()
    NONE = auto()
    AWAY = auto()
    NO_ROOM = auto()
    # No further try will help.
    LOST = auto()


class DownloadState(NamedTuple):
    done: int
    snag: Snag = Snag.UNTRIED
    why: str = ""
    # The lack of room is from before somebody last asked, and is being looked into again.
    is_stale: bool = False


@dataclass(eq=False)
class _Download:
    wish: Wish
    # Who wants it, and until when.
    wanted: dict[Hashable, float] = field(default_factory=dict)
    snag: Snag = Snag.UNTRIED
    why: str = ""
    is_stale: bool = False
    retry_at: float = 0.0
    failures: int = 0
    refusals: int = 0
    damaged: Counter[str] = field(default_factory=Counter)

    @property
    def is_wanted(self) -> bool:
        return max(list(self.wanted.values()), default=0.0) > time.monotonic()


class _Part:
    """The start of a file, and its hash so far."""

    def __init__(self, shelf: Shelf, content: Content) -> None:
        self._shelf, self._content, self._path = shelf, content, shelf.part(content.sha256)
        self._hash, self.size = hashlib.sha256(), 0

    @contextlib.contextmanager
    def opened(self, stop: Callable[[], bool]) -> Iterator[None]:
        with self._path.open("a+b") as self._file:
            if not self.size <= self._file.tell() <= self._content.size:
                self._restart()
            self._file.seek(self.size)
            while data := self._file.read(MB):
                self._take(data)
                if stop():
                    raise TransferStopped("The transfer was stopped.")
            yield

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
        self._take(data)

    def finish(self) -> bool:
        """With all its bytes: whether they are the right ones. If not, it starts again."""
        if self._hash.hexdigest() != self._content.sha256:
            self._restart()
            return False
        disk.sync(self._file.fileno())
        self._file.close()
        self._shelf.keep(self._path, self._content)
        return True

    def _take(self, data: bytes) -> None:
        self._hash.update(data)
        self.size += len(data)

    def _restart(self) -> None:
        self._file.truncate(0)
        self._hash, self.size = hashlib.sha256(), 0


class Downloads:
    def __init__(self, store: Store, devices: Devices, shelf: Shelf, bulk: Bulk) -> None:
        self._store, self._devices, self._shelf, self._bulk = store, devices, shelf, bulk
        self._changed = threading.Condition()  # Never held with another lock.
        self._jobs: dict[Wish, _Download] = {}
        self._threads: dict[str, threading.Thread] = {}  # One for each origin.
        self._busy: set[str] = set()  # Hashes.
        self._parts: dict[Content, _Part] = {}
        self._version = 0  # Grows when a job may have become able to run.
        self._closed = False

    def want(self, who: Hashable, wishes: Iterable[Wish], seconds: float = math.inf) -> None:
        """Replace what `who` wants. Unless it says so again in time, it wants nothing."""
        wanted, until = dict.fromkeys(wishes), time.monotonic() + seconds
        with self._changed:
            for wish, job in self._jobs.items():
                if wish not in wanted:
                    job.wanted.pop(who, None)
            for wish in wanted:
                job = self._jobs.setdefault(wish, _Download(wish))
                if who not in job.wanted:
                    self._version += 1
                    if job.snag is Snag.NO_ROOM:  # Whoever asks may just have made some.
                        job.is_stale, job.retry_at = True, 0.0
                job.wanted[who] = until
                if not (wish.origin in self._threads or self._closed):
                    thread = threading.Thread(target=self._run, args=[wish.origin], daemon=True)
                    self._threads[wish.origin] = thread
                    thread.start()
            self._changed.notify_all()

    def retry(self) -> None:
        """Devices, brokers or settings have changed."""
        with self._changed:
            for job in self._jobs.values():
                job.retry_at, job.failures = 0.0, 0
            self._version += 1
            self._changed.notify_all()

    def state(self, wish: Wish) -> DownloadState:
        attachment, done = wish.attachment, 0
        with contextlib.suppress(OSError):
            done = min(attachment.size, self._shelf.part(attachment.sha256).stat().st_size)
        if self._shelf.has(attachment.content):
            done = attachment.size
        job = self._jobs.get(wish)
        if not job:
            return DownloadState(done)
        is_stale = job.is_stale  # First: it is cleared only once the snag is up to date.
        return DownloadState(done, job.snag, job.why, is_stale)

    def wanted(self) -> set[str]:
        """The hashes of what is on its way."""
        return {job.wish.attachment.sha256 for job in list(self._jobs.values()) if job.is_wanted}

    def await_end(self, sha256: str) -> None:
        """If nobody wants that file any more, return once nothing is writing it."""
        with self._changed:
            self._changed.wait_for(lambda: sha256 not in self._busy or sha256 in self.wanted())

    def close(self) -> None:
        with self._changed:
            self._closed, threads = True, list(self._threads.values())
            self._changed.notify_all()
        for thread in threads:
            thread.join()

    def _ready(self, origin: str) -> list[_Download]:
        now = time.monotonic()
        return [
            job
            for job in list(self._jobs.values())
            if job.wish.origin == origin and job.snag is not Snag.LOST and job.retry_at <= now
            if job.is_wanted and job.wish.attachment.sha256 not in self._busy
        ]

    def _next(self, origin: str) -> _Download | None:
        with self._changed:
            while not self._closed:
                for job in [job for job in self._jobs.values() if job.wish.origin == origin]:
                    if not job.is_wanted:
                        del self._jobs[job.wish]
                        self._parts.pop(job.wish.attachment.content, None)
                if ready := self._ready(origin):
                    job = min(ready, key=lambda job: job.wish.attachment.size)
                    self._busy.add(job.wish.attachment.sha256)
                    return job
                jobs = [job for job in self._jobs.values() if job.wish.origin == origin]
                if not jobs:
                    break
                waits = (job.retry_at - time.monotonic() for job in jobs)
                self._changed.wait(min((each for each in waits if each > 0), default=ROOM_RETRY))
            del self._threads[origin]
            return None

    def _run(self, origin: str) -> None:
        while job := self._next(origin):
            version = self._version
            is_whole = self._attempt(job)
            with self._changed:
                self._busy.discard(job.wish.attachment.sha256)
                job.is_stale &= version != self._version  # It was asked for in mid-attempt.
                if is_whole:
                    del self._jobs[job.wish]
                    self._parts.pop(job.wish.attachment.content, None)
                self._changed.notify_all()
            self._store.announce(FILES)

    def _stopper(self, job: _Download) -> Callable[[], bool]:
        seen = self._version

        def stop() -> bool:
            nonlocal seen
            if seen != (now := self._version):
                left = job.wish.attachment.size - self.state(job.wish).done
                if any(each.wish.attachment.size < left for each in self._ready(job.wish.origin)):
                    return True
                seen = now
            return self._closed or not job.is_wanted

        return stop

    def _attempt(self, job: _Download) -> bool:
        attachment, shelf, longest = job.wish.attachment, self._shelf, LAST_RETRY
        version, before = self._version, self.state(job.wish).done
        try:
            with shelf.using(attachment.sha256), reporting_a_full_disk():
                shelf.set_aside_if_changed(attachment)
                if not shelf.has(attachment.content):
                    with shelf.room(attachment.sha256, attachment.weight, patient=True):
                        shelf.touch(attachment.sha256)
                        self._download(job)
                shelf.name(attachment, patient=True)
                shelf.touch(attachment.sha256)
            return True
        except TransferStopped:
            return False
        except Silent:
            job.snag, job.why, job.refusals = Snag.AWAY, "", 0
        except Declined:
            job.refusals += 1
            job.snag = Snag.LOST if job.refusals >= LOST_AFTER else Snag.AWAY
            job.why = "no device has it any more" if job.snag is Snag.LOST else ""
        except BadInput as error:
            job.snag, job.why = Snag.LOST, str(error)
        except (OSError, HcomError) as error:
            why = (
                f"it cannot be written ({error.strerror})" if isinstance(error, OSError) else error
            )
            job.snag, job.why, longest = Snag.NO_ROOM, str(why), ROOM_RETRY
        except Exception as error:
            job.snag, job.why = Snag.AWAY, unexpected(log, error)
        has_news = version != self._version or self.state(job.wish).done > before
        job.failures = 0 if has_news else min(job.failures + 1, 16)
        job.retry_at = time.monotonic() + min(longest, FIRST_RETRY * 2**job.failures)
        return False

    def _download(self, job: _Download) -> None:
        """Raises Declined if its sender, and every other holder in reach, lacks it for good."""
        content, stop = job.wish.attachment.content, self._stopper(job)
        part = self._parts.setdefault(content, _Part(self._shelf, content))

        def write(data: bytes) -> None:
            part.write(data)
            had, job.snag, job.why, job.refusals = job.snag, Snag.NONE, "", 0
            if had is Snag.NO_ROOM:
                self._store.announce(FILES)

        with part.opened(stop):
            if part.size == content.size and part.finish():
                return
            try:
                self._from_members(job, part, write, stop)
            except (Declined, Silent):
                if job.refusals or not self._from_brokers(job, part, write, stop):
                    raise

    def _from_members(self, job: _Download, part: _Part, write: _Write, stop: _Stop) -> None:
        wish, devices, content = job.wish, self._devices, job.wish.attachment.content
        online, holders = devices.online, [wish.origin]
        holders += sorted(online - {wish.origin}) if wish.message else []
        if wish.origin == devices.own_fingerprint or wish.origin in devices.departed():
            holders.remove(wish.origin)
        may_come = not holders and bool(devices.members)
        for holder in holders:
            try:
                while job.damaged[holder] < MAX_DAMAGED:
                    ticket = FileTicket(content.sha256, wish.message, doubted=holder in job.damaged)
                    span = range(part.size, content.size)
                    self._bulk.transfers.fetch(holder, ticket.encode(), span, write, stop)
                    if part.finish():
                        return
                    job.damaged[holder] += 1
            except Declined:
                continue
            except Silent:
                may_come = True
        raise Silent("No holder is in reach.") if may_come else Declined("Nobody has it.")

    def _from_brokers(self, job: _Download, part: _Part, write: _Write, stop: _Stop) -> bool:
        """Looking for what is not there takes seconds, so a sender that comes back ends it."""
        wish, parcels, content = job.wish, self._bulk.parcels, job.wish.attachment.content
        was_away = wish.origin not in self._devices.online

        def gives_up() -> bool:
            return stop() or (was_away and wish.origin in self._devices.online)

        for place in parcels.places(wish.origin) if wish.is_ours else ():
            if content.size > place.allowance or job.damaged[place.broker] >= MAX_DAMAGED:
                continue
            parcel = Parcel(wish.origin, content.name, content.size, place.broker, incoming=True)
            with contextlib.suppress(Silent):
                parcels.collect(parcel, part.size, write, gives_up, tries=2 if was_away else 1)
                if part.finish():
                    self._erase_later(parcel)
                    return True
                job.damaged[place.broker] += 1
        return False

    def _erase_later(self, parcel: Parcel) -> None:
        """Its sender does so too, but may never come back."""

        def erase() -> None:
            with contextlib.suppress(Silent, TransferStopped):
                self._bulk.parcels.erase(parcel, lambda: self._closed)

        threading.Thread(target=erase, daemon=True).start()
