"""Devices in this process, whose events a test carries by hand, and real git repositories."""

import contextlib
import itertools
import os
import subprocess
import uuid

from hcom import ipc
from hcom.board.actions import BoardActions
from hcom.daemon.wiring import assemble
from hcom.ipc.caller import Caller, Origin
from hcom.operations import folders, joining
from hcom.operations.context import Context
from hcom.platform.waiting import Waiter
from tests.brokers import program
from tests.devices import until

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 2\n"
_numbers = itertools.count()


class Site:
    """One device's hub, with no daemon around it."""

    def __init__(self, home):
        home.mkdir(parents=True, exist_ok=True)
        self.name = home.name
        self.hub = assemble(home)
        self.hub.store.db.execute("PRAGMA synchronous = OFF")
        self.board = self.hub.board
        self.log = []
        self.hub.events.made.connect(
            lambda uid, body, encoded, *_: self.log.append((uid, body.kind, encoded))
        )
        self._stack = contextlib.ExitStack()

    def caller(self, folder):
        waiter = self._stack.enter_context(contextlib.closing(Waiter()))
        origin = Origin(ipc.new_id(), str(folder), {}, os.getpid())
        return Caller(origin, self.hub.config, waiter, self._stack)

    def connect(self, folder, project=None):
        return folders.connect(Context(self.hub, self.caller(folder)), project).project

    def join(self, name, folder):
        return joining.join(Context(self.hub, self.caller(folder)), joining.Joiner.SHELL, name)

    def desk(self, folder, agent=None):
        agent = agent or self.hub.agents.human()
        return BoardActions(self.board, self.caller(folder), agent, str(folder))

    def take(self, origin, events):
        with self.hub.store.transaction():
            for event in events:
                self.hub.events.apply(origin, *event)

    def hear(self, other):
        """Take in all that `other` has done, and who is there."""
        devices = self.hub.devices
        devices.online |= {other.name}
        self.hub.uplink.problem = lambda: ""
        with self.hub.store.transaction():
            self.hub.agents.table.set_presence(other.name, other.hub.agents.table.presence())
        other.hub.mail.receipts.flush()
        self.take(other.name, list(other.log))

    def enter(self, group):
        """Leave its group, if it has one, and be alone in another."""
        self.rest()
        replication = self.hub.replication
        if replication.node.relay_id:
            replication.node.leave()
        self.log.clear()
        with self.hub.store.transaction():
            replication.node.adopt(str(uuid.uuid5(uuid.NAMESPACE_DNS, group)), self.name)
            replication.introduce()
        self.rest()

    def mail(self, agent):
        return [letter.text for letter in self.hub.mail.peek(agent, 100)]

    def rest(self):
        """Wait until git has been asked everything, and the group has been sent everything."""
        workers = self.board.follower, self.board.sharing
        until(lambda: not any(each._running for each in workers), "the board to rest")

    def close(self):
        self.rest()
        self._stack.close()
        self.hub.close()


class Repo:
    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    @classmethod
    def new(cls, path, default="main", empty=False, options=()):
        path.mkdir(parents=True, exist_ok=True)
        repo = cls(path)
        repo.git("init", "-q", "--template=", "-b", default, *options)
        if not empty:
            repo.commit("README.md")
        return repo

    def git(self, *args, check=True):
        who = {
            f"GIT_{role}_{part}": "t"
            for role in ("AUTHOR", "COMMITTER")
            for part in ("NAME", "EMAIL")
        }
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_EDITOR": "true", **who}
        # Git's upkeep runs in the background, and would change files while a test compares them.
        command = [
            program("git"),
            "-c",
            "maintenance.auto=false",
            "-c",
            "gc.auto=0",
            *map(str, args),
        ]
        done = subprocess.run(command, cwd=self.path, env=env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr + done.stdout
        return done.stdout.strip()

    def commit(self, name=None, content=None):
        number = next(_numbers)
        name = name or f"file{number}"
        (self.path / name).write_text(content or f"line {number} of {self.path}\n")
        self.git("add", name)
        self.git("commit", "-qm", f"commit {number}")

    def switch(self, *args):
        self.git("switch", "-q", *args)

    def squash(self, branch):
        self.git("merge", "--squash", branch)
        self.git("commit", "-qm", f"squash {branch}")

    def clone(self, path, *options):
        self.git("clone", "-q", "--template=", *options, f"file://{self.path}", path)
        return Repo(path)

    def worktree(self, path, branch):
        self.git("worktree", "add", "-q", "-b", branch, path)
        return Repo(path)
