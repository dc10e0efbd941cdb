"""A ready `Host`, for a program that has no database of its own to share with the relay."""

import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from relay.errors import FolderInUse
from relay.interface import Event, Notice
from relay.node import Node
from relay.protocol import SCHEMA

MAX_DIRECTS = 256  # That are kept until the program takes them.
_EVENTS = "CREATE TABLE events (author TEXT, id BLOB, kind TEXT, body BLOB, UNIQUE (author, id))"


class SqliteHost:
    """Keeps a device's keys, logs and events in one folder, which one process may use at a time."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as files:
            _claim(files.enter_context(closing(_connect(directory / "lock"))), directory)
            self.db = files.enter_context(closing(_connect(directory / "store.db")))
            self._open(directory)
            self._files = files.pop_all()

    def _open(self, directory: Path) -> None:
        self.db.execute("PRAGMA journal_mode = WAL")
        if not self.db.execute("SELECT 1 FROM sqlite_master").fetchone():
            self.db.executescript(f"BEGIN; {SCHEMA} {_EVENTS}; COMMIT;")
        self.lock = threading.Condition(threading.RLock())
        self.presences: dict[str, bytes] = {}
        self.notices: list[Notice] = []
        self.directs: deque[tuple[str, str, bytes]] = deque(maxlen=MAX_DIRECTS)
        # What is to follow the open transaction, by whether it commits. Empty if none is open.
        self._after: dict[bool, list[Callable[[], None]]] = {}
        with self.lock:  # The node's clock may call `apply` at once.
            self.node = Node(self.db, directory / "device.keys", self)

    def append(self, kind: str, body: bytes, *, permanent: bool = False) -> Event:
        """Store an event here and send it to the group."""
        event = Event(time.time_ns().to_bytes(8) + os.urandom(8), kind, body)
        with self.transaction():
            self.node.append(event, permanent=permanent)
            self.apply(self.node.fingerprint, [event])
        return event

    def read(self, skip: int = 0) -> list[tuple[str, Event]]:
        """Every device's events with their authors, in the order in which they were stored."""
        with self.lock:
            rows = self.db.execute("SELECT * FROM events WHERE rowid > ? ORDER BY rowid", (skip,))
            return [(author, Event(*fields)) for author, *fields in rows]

    def wait(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Test `condition` after each commit or change of status. False if time ran out."""
        with self.lock:
            return bool(self.lock.wait_for(condition, timeout))

    def close(self) -> None:
        self.node.close()
        self._files.close()

    # The rest is what `Host` asks for.

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        with self.lock:
            if self._after:
                with self._savepoint():
                    yield
                return
            self.db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self.db.execute("BEGIN IMMEDIATE")
            self._after, committed = {True: [], False: []}, False
            try:
                with self.db:
                    yield
                committed = True
            finally:
                actions, self._after = self._after[committed], {}
                self.changed()
                for action in dict.fromkeys(actions):
                    action()

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        outer = self._after
        inner: dict[bool, list[Callable[[], None]]] = {True: [], False: []}
        self.db.execute("SAVEPOINT nested")
        self._after = inner
        try:
            yield
        except BaseException:
            if self.db.in_transaction:  # A full disk ends all of it.
                self.db.execute("ROLLBACK TO nested")
            inner[True].clear()
            for action in dict.fromkeys(inner[False]):
                action()
            raise
        finally:
            # What was reloaded just now is stale again if the outer one is rolled back too.
            outer[True] += inner[True]
            outer[False][:0] = inner[False]
            self._after = outer
            if self.db.in_transaction:
                self.db.execute("RELEASE nested")

    def after_commit(self, action: Callable[[], None]) -> None:
        self._after[True].append(action)

    def after_rollback(self, action: Callable[[], None]) -> None:
        self._after[False].insert(0, action)  # Undo the latest change first.

    def changed(self) -> None:
        self.lock.notify_all()

    def acknowledged(self) -> None:
        self.changed()

    def brokers_changed(self) -> None:
        """`wait` sees it too. Override this to follow the list without waiting."""

    def apply(self, author: str, events: Sequence[Event]) -> None:
        rows = [(author, event.id, event.kind, event.body) for event in events]
        self.db.executemany("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)", rows)

    def presence(self, device: str, state: bytes) -> None:
        self.after_commit(lambda: self.presences.update({device: state}))

    def direct(self, device: str, kind: str, body: bytes) -> None:
        self.directs.append((device, kind, body))

    def notice(self, notice: Notice) -> None:
        self.after_commit(lambda: self.notices.append(notice))


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, check_same_thread=False)


def _claim(lock: sqlite3.Connection, directory: Path) -> None:
    """SQLite's lock works on every system, within one process too, and ends with its holder."""
    try:
        lock.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise FolderInUse(f"{directory} is in use. Close the host that has it open.") from None
