"""The smallest application that a `Node` can serve, on a real database."""

import os
import sqlite3
import threading
import time
from contextlib import contextmanager

from relay import Event, Node
from relay.protocol.journal import SCHEMA


class App:
    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        fresh = not (directory / "store.db").exists()
        self.db = sqlite3.connect(
            directory / "store.db", isolation_level=None, check_same_thread=False
        )
        self.db.execute("PRAGMA journal_mode = WAL")
        if fresh:
            self.db.executescript(SCHEMA)
        self.lock = threading.Condition(threading.RLock())
        self.events, self.notices, self.presences = [], [], {}
        self.node = Node(self.db, directory / "device.keys", self)

    @contextmanager
    def transaction(self, *, durable=True):
        with self.lock:
            if self.db.in_transaction:
                yield
                return
            self._committed, self._rolled_back = [], []
            self.db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self.db.execute("BEGIN")
            try:
                with self.db:
                    yield
            except BaseException:
                for action in self._rolled_back:
                    action()
                raise
            for action in self._committed:
                action()
            self.lock.notify_all()

    def locked(self):
        return self.lock

    def after_commit(self, action):
        self._committed.append(action)

    def after_rollback(self, action):
        self._rolled_back.append(action)

    def apply(self, author, events):
        self.after_commit(lambda: self.events.extend(event.body for event in events))

    def presence(self, device, state):
        self.presences[device] = state

    def notice(self, notice):
        self.notices.append(notice)

    def changed(self):
        self.lock.notify_all()

    def send(self, *bodies, **options):
        with self.transaction():
            for body in bodies:
                event = Event(time.time_ns().to_bytes(8) + os.urandom(8), "chat", body)
                self.node.append(event, **options)
        return event

    def wait(self, condition, timeout=15):
        """Woken only by commits and `changed`, so this also checks that the node calls it."""
        with self.lock:
            assert self.lock.wait_for(condition, timeout), self.node.status()

    def sees(self, count):
        self.wait(lambda: sum(member.online for member in self.node.members()) == count)

    def close(self):
        self.node.close()
        self.db.close()
