"""A real daemon dies, or loses its link, just before or after each step of a move is stored."""

import subprocess
import sys

import psutil
import pytest

from hcom.moves.records import MoveOrder
from hcom.operations import moving, relay
from hcom.platform.files import write_atomic
from tests.devices import until
from tests.groups import sees
from tests.moves.rig import form
from tests.moves.trees import everything

# The daemon, but with a trap: as a move is about to be saved in a state, or once it has been. A
# file sets it, so the daemon that recovers from one death can die the next.
TRAPPED = """
import contextlib, os, sys
from pathlib import Path
from hcom.daemon import life
from hcom.moves import table

home, trap = map(Path, sys.argv[1:])
changing = table.MoveTable.changing

@contextlib.contextmanager
def trapped(self, record):
    with changing(self, record):
        yield
        when, condition = trap.read_text().split(" ", 1)
        if eval(condition):
            if when == "before":
                os._exit(9)
            # Ahead of the relay's own action, so that nobody hears of it.
            store = self._store
            store._after_commit = {lambda: os._exit(9): None, **store._after_commit}

table.MoveTable.changing = trapped
life.main(home, False)
"""


class Trap:
    """A desk's daemon, replaced by one that dies when it is told to."""

    def __init__(self, desk):
        self._desk, self._file = desk, desk.home / "trap"
        desk.kill_daemon()
        self.restart()

    def restart(self):
        self.set("never", "False")
        argv = sys.executable, "-c", TRAPPED, self._desk.dir, self._file
        while True:
            self._daemon = subprocess.Popen(argv, env=self._desk.env, stdout=subprocess.PIPE)
            self._desk._children.append(self._daemon)
            self._daemon.stdout.readline()
            if self._desk.daemon_pid() == self._daemon.pid:
                return
            self._desk.kill_daemon()  # A hook that was under way has started an ordinary one.

    def set(self, when, condition):
        write_atomic(self._file, f"{when} {condition}".encode())

    def springs(self):
        return self._daemon.wait(60) == 9


def both_online(laptop, server):
    for desk in (laptop, server):
        until(lambda d=desk: d.call(relay.status).devices[0].online)


def begin(laptop, name="nova"):
    return laptop.call(moving.start, MoveOrder(agent=name, device="server"))


STAYS = {
    "source": [
        ("after", "record.state == 'sending'"),
        ("after", "record.parcel"),
        ("after", "record.state == 'starting'"),
        ("before", "record.state == 'handed_over'"),
    ],
    "target": [
        ("before", "record.state == 'fetching'"),
        ("after", "record.state == 'starting'"),
        ("before", "record.copy"),
        ("after", "record.session"),
        ("before", "record.state == 'ready'"),
    ],
}


@pytest.mark.parametrize("side", STAYS)
def test_a_death_before_the_decision_leaves_everything_as_it_was(desks, side):
    laptop, server = desks
    trap = Trap(laptop if side == "source" else server)
    before, (pid,) = (everything(laptop.repo), everything(server.repo)), laptop.running()
    for number, step in enumerate(STAYS[side]):
        both_online(laptop, server)
        trap.set(*step)
        laptop("send", f"@nova {number}")
        begin(laptop)
        assert trap.springs(), step
        trap.restart()
        assert (laptop.own_agents(), server.own_agents()) == (["dev-nova"], []), step
        laptop.reaches("failed")
        until(lambda: server.is_tidy() and laptop.is_tidy() and not server.running(), step)
        assert (everything(laptop.repo), everything(server.repo)) == before, step
        assert laptop.running() == [pid] and not list(server.home.glob(".claude/projects/*/*"))
        assert [each["text"] for each in laptop.mail_of("nova")] == [f"@nova {number}"]


# By the name of the agent that each is tried on.
GOES = {
    "nova": ("source", "after", "record.state == 'handed_over'"),
    "kiwi": ("target", "after", "record.state == 'ready'"),
    "fig": ("target", "before", "record.state == 'arrived'"),
    "rex": ("target", "after", "record.state == 'arrived' and not record.tidy"),
}


def test_a_death_around_the_decision_ends_with_the_agent_there(desks):
    laptop, server = desks
    traps = {"source": Trap(laptop), "target": Trap(server)}
    for count, (name, (side, when, condition)) in enumerate(GOES.items(), 1):
        if count > 1:
            laptop("claude", "--headless", "--as", name, "--tag", "dev")
        item = laptop.json("board", "add", f"Work for {name}")["id"]
        laptop.as_agent(name, "board", "claim", item)
        traps[side].set(when, condition)
        both_online(laptop, server)
        sees(server, f"dev-{name}:laptop")
        laptop("send", f"@{name}", "early")
        begin(laptop, name)
        assert traps[side].springs(), name
        if side == "source":  # Its lid is shut, and the server has yet to hear.
            assert not server.own_agents()
        (server if side == "source" else laptop)("send", f"@{name}", "late")
        if when == "before":  # As at a reboot.
            psutil.Process(server.running()[-1]).kill()
        traps[side].restart()
        laptop.reaches("done")
        until(lambda n=name: server.unread().get(f"dev-{n}") == 3, name)
        until(server.is_tidy)
        assert (laptop.own_agents(), laptop.running(), len(server.running())) == ([], [], count)
        texts = sorted(each["text"].split()[-1] for each in server.mail_of(name))
        assert texts == ["early", "late", "turn."]
        assert server.json("show", item)["claimed_by"] == f"dev-{name}"


def test_what_stays_behind_is_told_and_so_is_a_start_that_fails_there(new_desk, broker):
    laptop, server = new_desk("laptop"), new_desk("server")
    (private := laptop.home / "private").mkdir()
    laptop("connect", cwd=private)
    item = laptop.json("board", "add", "Unshared", cwd=private)["id"]
    form({"server": server, "laptop": laptop}, broker)
    server("config", "relay_control", "true")
    laptop("claude", "--headless", "--as", "nova", cwd=private)
    laptop.as_agent("nova", "board", "claim", item)
    laptop("start", "--as", "rex", cwd=private)
    laptop.as_agent("nova", "events", "sub", "--stopped", "rex", "--then=go on", "--to=bigboss")
    trap = Trap(server)
    trap.set("before", "record.state == 'arrived'")
    both_online(laptop, server)
    laptop.call(moving.start, MoveOrder(agent="nova", device="server", folder="app"))
    assert trap.springs()
    psutil.Process(server.running()[-1]).kill()
    (server.home / "fail").touch()
    trap.restart()
    until(lambda: "has moved to server, but did not start" in str(laptop.mail()))
    (server.home / "fail").unlink()
    server("resume", "nova")
    for told in (str(server.mail_of("nova")), laptop.call(moving.recent)[0].render()):
        assert f"not share their project: {item}." in told and "go on" in told
        assert "still hold" not in told and "Unshared" not in told


def test_a_turn_that_begins_while_the_link_is_cut_keeps_the_agent_and_no_work_is_deleted(desks):
    laptop, server = desks
    (server.home / "hold").touch()
    begin(laptop)
    until(server.running)
    laptop("relay", "off")
    (server.home / "hold").unlink()
    edited = server.repo.path / ".hcom-worktrees/nova/mine"
    edited.write_text("someone's work")
    laptop.as_agent("nova", "hook", "claude", "UserPromptSubmit")
    laptop.reaches("failed")
    assert (laptop.own_agents(), server.own_agents()) == (["dev-nova"], [])
    laptop("relay", "on")
    until(lambda: server.is_tidy() and not server.running())
    assert edited.exists() and "so it is kept" in server.texts()[-1]
