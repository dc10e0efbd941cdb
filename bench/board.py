"""Times the board's commands, as whole processes, against an empty Python program.

    python -m bench.board [--items 10000] [--runs 100] [--chain]

With --chain, each item comes after the one before it.

It uses a scratch home and repository, and leaves nothing behind.
"""

import argparse
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from hcom.agents.records import Placement
from hcom.board import briefing
from hcom.config import Settings
from hcom.daemon.wiring import assemble
from hcom.ipc.client import Client
from hcom.operations import daemon as operations

HCOM = str(Path(sysconfig.get_path("scripts")) / "hcom")
LISTS = ("todo", "todo", "bugs", "ideas", "docs")
HEADINGS = ("", "Now", "Soon", "Later", "Later", "API", "Web")
AGENTS = 10


def fill(home: Path, folder: str, count: int, chain: bool) -> list[str]:
    """A third of the items are done, a tenth have a note, and some are claimed. Returns the ids."""
    with closing(assemble(home)) as hub, hub.store.transaction():
        ledger, human = hub.board.ledger, hub.agents.human().actor
        (project,) = ledger.projects()
        began, keys = time.perf_counter(), list[str]()
        for number in range(count):
            key, is_question = ledger.free_key(), number % 500 == 499
            ledger.record(
                human,
                "add",
                key,
                project=project.key,
                title=f"Item {number}, with a title of an ordinary length",
                summary="A sentence or two about what is wanted. " * 4,
                list_name="questions" if is_question else LISTS[number % len(LISTS)],
                heading=HEADINGS[number % len(HEADINGS)],
                after=tuple(keys[-1:]) if chain and not is_question else (),
            )
            keys += [] if is_question else [key]
            if number % 10 == 0:
                ledger.record(human, "note", key, text="A note. " * 20)
            if number < AGENTS:
                agent = hub.agents.join(None, Settings(), tool="shell", where=Placement(folder))
                ledger.record(agent.actor, "claim", key)
            elif number % 3 == 0:
                ledger.record(human, "set", key, state="done")
        print(f"{count} items stored in {time.perf_counter() - began:.1f} s")
        size = len(briefing.at_start(hub.board.views, project, agent))
        print(f"an agent's briefing: {size} characters")
        return [ledger.id_of(key) for key in keys]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--chain", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home, folder = Path(scratch, ".hcom"), str(Path(scratch, "repo"))
        env = {"PATH": os.defpath, "HOME": scratch, "HCOM_DIR": str(home), "LANG": "C.UTF-8"}
        os.mkdir(folder)

        def run(*argv: str) -> float:
            """A command that makes a cycle must be refused, and any other must succeed."""
            began = time.perf_counter()
            session = b'{"session_id": "none"}'
            done = subprocess.run(argv, env=env, cwd=folder, input=session, capture_output=True)
            assert not done.returncode or b"make a cycle" in done.stderr, done
            return (time.perf_counter() - began) * 1000

        run("git", "init")
        run("git", "-c", "user.name=a", "-c", "user.email=a", "commit", "--allow-empty", "-m", "a")
        try:
            run(HCOM, "connect")
            run(HCOM, "daemon", "stop")
            ids = fill(home, folder, options.items, options.chain)
            first, middle, item = ids[0], ids[len(ids) // 2], ids[-1]
            commands = {
                "python -c pass": (sys.executable, "-c", "pass"),
                "hcom show": (HCOM, "show"),
                "hcom show todo": (HCOM, "show", "todo"),
                "hcom show ID": (HCOM, "show", item),
                "hcom statusline": (HCOM, "statusline"),
                "hcom board add": (HCOM, "board", "add", "Another"),
                "hcom board next": (HCOM, "board", "next"),
                "add --after": (HCOM, "board", "add", "Later on", "--after", item),
                "set --after": (HCOM, "board", "set", ids[-2], "--after", middle),
                "set --not-after": (HCOM, "board", "set", ids[-2], "--not-after", middle),
                "hcom board assign": (HCOM, "board", "assign", first, "bigboss"),
                "hcom board tick": (HCOM, "board", "tick", middle),
                "set --state open": (HCOM, "board", "set", middle, "--state", "open"),
            }
            if options.chain:
                commands["a cycle, refused"] = (HCOM, "board", "set", first, "--after", item)
            # In turns, so that load on the machine hits all alike and no read follows a read.
            rounds = [[run(*argv) for argv in commands.values()] for _ in range(options.runs)]
            medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
            for name, median in zip(commands, medians, strict=True):
                print(f"{name:<18}{median:6.1f} ms  {median / medians[0]:.2f}x")
            with Client(str(home)) as client:
                daemon = psutil.Process(client.call(operations.status).pid)
            print(f"daemon: {daemon.memory_info().rss / 1e6:.0f} MB")
        finally:
            run(HCOM, "daemon", "stop")


if __name__ == "__main__":
    main()
