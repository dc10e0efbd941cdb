"""Dealing, assigning, triggers and what a workflow adds to its agents' time, small and large."""

import contextlib
import importlib
import itertools
import os
import sys
import time
from functools import partial
from unittest import mock

import hcom
from bench import lab as kit
from hcom.chat.lookouts import AgentState
from hcom.chat.triggers import MAX_PER_OWNER
from hcom.operations import board, triggers
from tests import groups
from tests.board.rig import Repo
from tests.workflows.scripted import launcher, with_git

RUNS = 40


def dealing(lab, items):
    """On three devices. Each item comes after the one that is `2 * RUNS` before it."""
    devices = lab.group(3)
    for device in devices:
        device.enter()
        device("connect", "--project", "Pebble")
    human, near, far = lab.client(devices[0]), lab.client(devices[0]), lab.client(devices[1])
    ids = []
    for number in range(items):
        after = tuple(ids[-2 * RUNS - 6 :][:1]) if number >= 2 * RUNS + 6 else ()
        ids.append(human.call(board.add, f"Item {number}", "Pebble", after=after).id)
    groups.settle(*devices)
    for number, device in enumerate(devices):
        device.join(f"w{number}")
    groups.sees(devices[0], "w1:d1", "w2:d2")
    near.acts_as, later = "w0", iter(reversed(ids))

    def assign():
        human.call(board.assign, next(later), "w1")
        assert "assigned" in kit.take(far, "w1")[0]

    def claim_next():
        assert near.call(board.claim_next, "Pebble", None, 0)

    return {"next": kit.timed(claim_next, RUNS), "assign_to_mail": kit.timed(assign, RUNS)}


def trigger(lab, standing):
    """From an agent going idle on one device until it has the text that another device sends."""
    near, far = lab.group(2)
    owner, watched = lab.client(near), lab.client(far)
    for number in range(standing - 1):
        owner.call(triggers.add, "a1", AgentState.BLOCKED, f"@a0 {number}")
    samples = []
    for _ in range(RUNS):
        owner.call(triggers.add, "a1", AgentState.IDLE, "next")
        groups.settle(near, far)
        began = time.perf_counter()
        assert kit.take(watched, "a1") == ["next"]
        samples.append(time.perf_counter() - began)
    return kit.percentiles(samples)


def commit_many(repo, files):
    for number in range(files):
        (path := repo.path / f"part{number // 100}" / f"{number}.py").parent.mkdir(exist_ok=True)
        path.write_text(f"# {number}\n" * 100)
    repo.git("add", ".")
    repo.git("commit", "-qm", "Many files")


def workflow(lab, files, items=20):
    """`hcom run board` with one agent, which changes a file and answers at once."""
    desk, turns = with_git(lab.device("desk")), []
    commit_many(repo := Repo.new(desk.enter()), files)
    desk("daemon", "start")

    def play(turn):
        turns.append(time.perf_counter())
        (turn.folder / "README.md").write_text(turn.request)
        return "DONE"

    with (
        contextlib.chdir(repo),
        mock.patch.dict(os.environ, desk.env, clear=True),
        mock.patch("hcom.api.agents.launch", launcher(play, [])),
        mock.patch("hcom.Team._write"),
        mock.patch("sys.argv", ["board", "--with=claude", "--agents=1", f"--items={items}"]),
    ):
        shared = hcom.connect()
        for number in range(items):
            shared.add(f"Item {number}")
        began = time.perf_counter()
        importlib.import_module("hcom.workflows.board").main()
        ended = time.perf_counter()
    return {
        "start_ms": round((turns[0] - began) * 1000),
        "each_item": kit.percentiles([b - a for a, b in itertools.pairwise(turns)]),
        "end_ms": round((ended - turns[-1]) * 1000),
    }


if __name__ == "__main__":
    scenarios = {
        "dealing_small": partial(dealing, items=100),
        "dealing_large": partial(dealing, items=10_000),
        "trigger_small": partial(trigger, standing=1),
        "trigger_large": partial(trigger, standing=MAX_PER_OWNER),
        "workflow_small": partial(workflow, files=10),
        "workflow_large": partial(workflow, files=20_000),
    }
    kit.main(scenarios, sys.argv[1:])
