"""`hcom move` of an idle agent between two devices, and back, with a script in the tool's place."""

import os
import sys
import time
from functools import partial

from bench import lab as kit
from bench.teams import commit_many
from tests import brokers
from tests.moves.rig import Desk, form

ROUNDS = 3


def move(lab, files, changed_mb):
    """The server's clone lacks all the committed files the first time, and has them after that."""
    laptop, server = desks = [Desk(lab.device(name)) for name in ("laptop", "server")]
    for desk in desks:
        lab.callback(desk.end_tools)
    broker = lab.enter_context(brokers.Mosquitto(lab.root / "broker")).broker
    form({"laptop": laptop, "server": server}, broker)
    commit_many(laptop.repo, files)
    (laptop.repo.path / "unfinished.bin").write_bytes(os.urandom(int(changed_mb * 1e6)))
    laptop("claude", "--headless", "--as", "nova")
    samples = []
    for target in ("server", "laptop") * ROUNDS:
        began = time.perf_counter()
        laptop("move", "nova", target)
        samples.append(time.perf_counter() - began)
    return {"first_ms": round(samples[0] * 1000), "later": kit.percentiles(samples[1:])}


if __name__ == "__main__":
    sizes = {"small": (10, 0.01), "large": (20_000, 50)}
    scenarios = {name: partial(move, files=n, changed_mb=mb) for name, (n, mb) in sizes.items()}
    kit.main(scenarios, sys.argv[1:])
