"""The SQLite store: one writer, one lock, and waking whoever waits for a commit.

The lock also guards what the subjects keep in memory. Nobody sleeps or talks to a client while
holding it. Work that grows with its input does not hold it throughout: a read uses `scan`, and a
write `in_steps`.
"""

import contextlib
import logging
import math
import os
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hcom.errors import HcomError
from hcom.platform.waiting import Waiter
from hcom.store.migrations import STEPS, migrate
from hcom.store.readers import Readers, add_functions

T = TypeVar("T")
R = TypeVar("R")
Action = Callable[[], object]

FILE_NAME = "store.db"
# SQLite allows 512 bytes for the paths of a database and its side files.
MAX_HOME_BYTES = 490
# The system caches the file too, so a larger cache of SQLite's own would only add to our memory.
CACHE_KIB = 512
# SQLite reuses its write-ahead log from 4 MB on, but by itself never shrinks one that a large
# transaction or another program's long read has stretched.
MAX_IDLE_WAL_BYTES = 8 * 1024 * 1024
SHRINK_PAGES = 256
# The first to accept ON CONFLICT DO UPDATE with no conflict target.
OLDEST_SQLITE = (3, 35)
# The system's timed waits overflow past about 24 days.
MAX_SLEEP_S = 86400.0
# Long work commits every STEP_S, and then leaves the lock free for REST_S. Python's locks are not
# fair: without a rest, the thread that has just let go would take it again.
STEP_S, REST_S = 0.02, 0.002

_DISK_FAILURES = (
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN),
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PERM, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB),
)

log = logging.getLogger(__name__)


class StoreError(HcomError):
    """The disk refused. The transaction left no trace."""


def is_disk_failure(error: BaseException) -> bool:
    """Whether the disk or the file is at fault, and not the statement or its values."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, StoreError) or code in _DISK_FAILURES


def _check_sqlite() -> None:
    """Python uses whichever SQLite the system has, and a build may leave out FTS5 and JSON."""
    lack = "is too old" if sqlite3.sqlite_version_info < OLDEST_SQLITE else ""
    if not lack:
        try:
            with contextlib.closing(sqlite3.connect(":memory:")) as db:
                db.executescript("CREATE VIRTUAL TABLE t USING fts5 (text); SELECT json('1')")
        except sqlite3.OperationalError as error:
            lack = f"lacks a part ({error})"
    if lack:
        raise StoreError(
            f"this Python's SQLite {sqlite3.sqlite_version} {lack}. hcom needs SQLite "
            f"{'.'.join(map(str, OLDEST_SQLITE))} or newer, with FTS5 and JSON. Install hcom with "
            "another Python, such as one from `uv python install`."
        )


class Store:
    def __init__(self, home: Path) -> None:
        self.path = home / FILE_NAME
        self.lock = threading.RLock()
        self._open = False
        self._writer = 0  # The thread that has the open transaction.
        self._durable = True
        self._before_commit: list[Action] = []
        # Ordered sets: a transaction of 10,000 events asks for the same action 10,000 times.
        self._after_commit: dict[Action, None] = {}
        self._after_rollback: dict[Action, None] = {}
        self._news: set[Hashable] = set()
        self._waiters: defaultdict[Hashable, set[Waiter]] = defaultdict(set)
        if len(os.fsencode(home.resolve())) > MAX_HOME_BYTES:
            raise StoreError(
                f"HCOM_DIR is longer than {MAX_HOME_BYTES} bytes, which SQLite cannot open. "
                "Choose a shorter one."
            )
        _check_sqlite()
        try:
            self.db = sqlite3.connect(
                self.path, isolation_level=None, check_same_thread=False, cached_statements=256
            )
            self.db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            self.db.execute("PRAGMA journal_mode = WAL")
            self.db.execute("PRAGMA synchronous = FULL")
            self.db.execute("PRAGMA fullfsync = ON")  # On macOS, fsync alone reaches only a cache.
            self.db.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
            self.db.execute(f"PRAGMA journal_size_limit = {MAX_IDLE_WAL_BYTES}")
            add_functions(self.db)
            migrate(self.db)
            # An older store takes that setting only by being rewritten, for which there may be no
            # room. It is whole either way.
            if self.db.execute("PRAGMA auto_vacuum").fetchone() == (0,):
                with contextlib.suppress(sqlite3.OperationalError):
                    self.db.execute("VACUUM")
        except sqlite3.DatabaseError as error:
            raise StoreError(f"cannot open {self.path}: {error}. It is left as it is.") from error
        self._identity = self.path.stat()
        self._readers, self._wal = Readers(self.path), self._wal_inode()

    def _wal_inode(self) -> int | None:
        try:
            return os.stat(f"{self.path.resolve()}-wal").st_ino
        except OSError:
            return None

    def in_place(self) -> bool:
        """Whether the file that is open is still the one in HCOM_DIR."""
        try:
            return os.path.samestat(self.path.stat(), self._identity)
        except OSError:
            return False

    @property
    def change_count(self) -> int:
        """Grows with every write."""
        return self.db.total_changes

    def all(self, sql: str, *values: object) -> list[Any]:
        with self.lock:
            return self.db.execute(sql, values).fetchall()

    def one(self, sql: str, *values: object) -> Any:
        """The first row, or None."""
        with self.lock:
            return self.db.execute(sql, values).fetchone()

    @contextlib.contextmanager
    def scan(self, sql: str, *values: object) -> Iterator[sqlite3.Cursor]:
        """The rows of a query that may take long, read without the lock.

        It sees what is committed and, inside a transaction, what that has written.
        """
        db = None if self._writer == threading.get_ident() else self._reader()
        if not db:
            with self.lock, contextlib.closing(self.db.execute(sql, values)) as rows:
                yield rows
            return
        try:
            with contextlib.closing(db.execute(sql, values)) as rows:
                yield rows
        finally:
            self._readers.give_back(db)

    def _reader(self) -> sqlite3.Connection | None:
        """None once the files are deleted or replaced: only the writer has them open then."""
        if db := self._readers.idle():
            return db
        return self._readers.open() if self.in_place() and self._wal_inode() == self._wal else None

    def scanned(self, sql: str, *values: object) -> list[Any]:
        """As `all`, by `scan`."""
        with self.scan(sql, *values) as rows:
            return rows.fetchall()

    def in_steps(self, items: Sequence[T], write: Callable[[T], R]) -> Iterator[list[R]]:
        """Write each item, in short transactions. Gives the results of each as it commits."""
        done = 0
        while done < len(items):
            if done:
                self.rest()
            results: list[R] = []
            with self.transaction():
                deadline = time.monotonic() + STEP_S
                while done < len(items) and (not results or time.monotonic() < deadline):
                    results.append(write(items[done]))
                    done += 1
            yield results

    def shrink(self) -> bool:
        """Give a few unused pages back to the system. Returns whether there may be more."""
        with self.transaction(durable=False):
            before = self.one("PRAGMA freelist_count")[0]
            # Python steps a statement only as far as its first row, which frees one page.
            for _ in range(min(before, SHRINK_PAGES)):
                self.run("PRAGMA incremental_vacuum(1)")
            return bool(0 < self.one("PRAGMA freelist_count")[0] < before)

    def rest(self) -> None:
        """Let those who wait for the lock have it, between two steps of long work."""
        if self._writer != threading.get_ident():
            time.sleep(REST_S)

    def run(self, sql: str, *values: object) -> sqlite3.Cursor:
        assert self._open, "writes belong in a transaction"
        return self.db.execute(sql, values)

    @contextlib.contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        """All or nothing. A nested one joins the outer, and shares its durability.

        With `durable=False` a power cut may undo the commit, but never tears it.
        """
        with self.lock:
            if self._open:
                yield
                return
            # The write would be lost, and the relay would speak for a device that has a new daemon.
            if not self.in_place():
                raise StoreError(f"{self.path} was replaced or deleted. Run the command again.")
            self._set_durable(durable)
            try:
                self.db.execute("BEGIN IMMEDIATE")
                self._open, self._writer = True, threading.get_ident()
                yield
                while self._before_commit:
                    self._before_commit.pop(0)()
                self.db.execute("COMMIT")
            except BaseException as error:
                self.db.rollback()
                self._news.clear()
                self._finish(reversed(self._after_rollback))
                if isinstance(error, sqlite3.Error) and is_disk_failure(error):
                    raise StoreError(
                        f"cannot write to {self.path}: {error}. Nothing was saved or sent.\n"
                        "Check the free space on that disk, or run `hcom doctor`."
                    ) from error
                raise
            self._finish(self._after_commit)

    def make_durable(self) -> None:
        """Have the open transaction reach the disk before anyone hears of it, however it began."""
        if not self._durable:
            self._after_commit = {self._sync: None, **self._after_commit}

    def _sync(self) -> None:
        # SQLite fixes `synchronous` at BEGIN. A durable write that follows syncs the whole log.
        self._set_durable(True)
        self.db.execute(f"PRAGMA user_version = {len(STEPS)}")

    def _set_durable(self, durable: bool) -> None:
        if durable != self._durable:
            self.db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable

    def _finish(self, actions: Iterable[Action]) -> None:
        self._open, self._writer = False, 0
        self._before_commit, self._after_commit, self._after_rollback = [], {}, {}
        news, self._news = self._news, set()
        self.announce(*news)
        for action in actions:
            try:
                action()
            except Exception:  # The outcome stands, and the caller must hear the true one.
                log.exception("an action after a transaction failed")

    def before_commit(self, action: Action) -> None:
        self._before_commit.append(action)

    def after_commit(self, action: Action) -> None:
        self._after_commit[action] = None

    def after_rollback(self, action: Action) -> None:
        self._after_rollback[action] = None

    def announce(self, *topics: Hashable) -> None:
        """Wake those who wait on any of `topics`; inside a transaction, once it commits."""
        with self.lock:
            if self._open:
                self._news.update(topics)
                return
            for topic in topics:
                for waiter in self._waiters.get(topic, ()):
                    waiter.wake()

    def wait(
        self,
        waiter: Waiter,
        topics: Sequence[Hashable],
        check: Callable[[], T | None],
        deadline: float = math.inf,
    ) -> T | None:
        """The first true result of `check`, or None at `deadline` on the monotonic clock.

        `check` runs under the lock, at once and after each announcement of one of `topics`.
        """
        try:
            while True:
                with self.lock:
                    if result := check():
                        return result
                    if (left := deadline - time.monotonic()) <= 0:
                        return None
                    waiter.arm()
                    for topic in topics:
                        self._waiters[topic].add(waiter)
                waiter.sleep(min(left, MAX_SLEEP_S))
        finally:
            self._unwatch(waiter, topics)

    @contextlib.contextmanager
    def watching(self, waiter: Waiter, topics: Sequence[Hashable]) -> Iterator[None]:
        """`waiter.sleep` ends at news of `topics`. For a check that cannot run under the lock."""
        with self.lock:
            waiter.arm()
            for topic in topics:
                self._waiters[topic].add(waiter)
        try:
            yield
        finally:
            self._unwatch(waiter, topics)

    def _unwatch(self, waiter: Waiter, topics: Sequence[Hashable]) -> None:
        with self.lock:
            for topic in topics:
                self._waiters[topic].discard(waiter)
                if not self._waiters[topic]:
                    del self._waiters[topic]

    def close(self) -> None:
        self._readers.close()  # First, since only the writer can fold the log into the file.
        with self.lock:
            self.db.close()
