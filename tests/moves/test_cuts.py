"""A real daemon dies, or loses its link, just before or after each step of a move is stored."""

import subprocess
import sys

import psutil
import pytest

from hcom.moves.records import MoveOrder
from hcom.operations import moving
from tests.devices import until
from tests.groups import sees
from tests.moves.trees import everything

# The daemon, but with a trap: as a move is about to be saved in a state, or once it has been.
TRAPPED = """
import contextlib, os, sys
from pathlib import Path
from hcom.daemon import life
from hcom.moves import table

home, when, condition = sys.argv[1:]
changing = table.MoveTable.changing

@contextlib.contextmanager
def trapped(self, record):
    with changing(self, record):
        yield
        if eval(condition):
            if when == "before":
                os._exit(9)
            # Ahead of the relay's own action, so that nobody hears of it.
            store = self._store
            store._after_commit = {lambda: os._exit(9): None, **store._after_commit}

table.MoveTable.changing = trapped
life.main(Path(home), False)
"""


def trap(desk, when, condition):
    desk.kill_daemon()
    daemon = subprocess.Popen(
        [sys.executable, "-c", TRAPPED, desk.dir, when, condition],
        env=desk.env,
        stdout=subprocess.PIPE,
    )
    desk._children.append(daemon)
    daemon.stdout.readline()
    return daemon


def both_online(laptop, server):
    for desk in (laptop, server):
        until(lambda d=desk: d.json("relay", "status")["devices"][0]["online"])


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
    victim = laptop if side == "source" else server
    before, (pid,) = (everything(laptop.repo), everything(server.repo)), laptop.running()
    for number, step in enumerate(STAYS[side]):
        daemon = trap(victim, *step)
        both_online(laptop, server)
        laptop("send", f"@nova {number}")
        begin(laptop)
        assert daemon.wait(60) == 9, step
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
    for count, (name, (side, when, condition)) in enumerate(GOES.items(), 1):
        if count > 1:
            laptop("claude", "--headless", "--as", name, "--tag", "dev")
        item = laptop.json("board", "add", f"Work for {name}")["id"]
        laptop.as_agent(name, "board", "claim", item)
        daemon = trap(laptop if side == "source" else server, when, condition)
        both_online(laptop, server)
        sees(server, f"dev-{name}:laptop")
        laptop("send", f"@{name}", "early")
        begin(laptop, name)
        assert daemon.wait(60) == 9, name
        if side == "source":  # Its lid is shut, and the server has yet to hear.
            assert not server.own_agents()
        (server if side == "source" else laptop)("send", f"@{name}", "late")
        if when == "before":  # As at a reboot.
            psutil.Process(server.running()[-1]).kill()
        server("daemon", "start"), laptop("daemon", "start")
        laptop.reaches("done")
        until(lambda n=name: server.agents().get(f"dev-{n}", {}).get("unread_count") == 3, name)
        until(server.is_tidy)
        assert (laptop.own_agents(), laptop.running(), len(server.running())) == ([], [], count)
        texts = sorted(each["text"].split()[-1] for each in server.mail_of(name))
        assert texts == ["early", "late", "turn."]
        assert server.json("show", item)["claimed_by"] == f"dev-{name}"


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
