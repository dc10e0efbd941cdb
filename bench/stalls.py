"""The longest that `hcom list` waits during each kind of heavy work, and the daemon's memory.

    python -m bench.stalls [SCENARIO ...]

`hcom list` runs again and again, as a whole process, so `idle` is the floor.
"""

import contextlib
import itertools
import os
import random
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from functools import partial

import hcom
from bench import lab as kit
from bench.across import texts
from bench.local import Mcp, fill
from hcom.board.actions import Edits
from hcom.chat import search
from hcom.daemon.wiring import assemble
from hcom.operations import agents, board, chat, dashboard
from hcom.operations.dashboard_views import Cursor, View
from tests.devices import until

MB = 1_048_000
HOSTILE = {
    "dots": "@nova" + "." * MB + "x",
    "mentions": "@nova " * (MB // 6),
    "strangers": "@nova " + " ".join(f"@n{number}" for number in range(MB // 9)),
    "ats": "@nova " + "@" * MB,
    "backticks": "@nova " + "` " * (MB // 2),
    "spaces": "@nova <" + " " * MB + "x",
    "brackets": "@nova " + "<" * MB,
    "controls": "@nova " + "\x01" * MB,
}


def during(device, *works):
    """Runs each work while another process times `hcom list`."""
    waits = []

    def watch():
        waits.extend(map(float, timer.stdout))

    # A process of its own, so that waiting for this one's interpreter is not timed.
    script = (
        "import select, subprocess, time\n"
        "while not select.select([0], [], [], 0.01)[0]:\n"
        "    began = time.perf_counter()\n"
        "    subprocess.run(['hcom', 'list'], stdout=subprocess.DEVNULL, check=True)\n"
        "    print(time.perf_counter() - began, flush=True)\n"
    )
    options = {"env": device.env, "cwd": device.home, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, **options
    ) as timer:
        try:
            timer.stdout.readline()
            watcher = threading.Thread(target=watch)
            watcher.start()
            began = time.perf_counter()
            for work in works:
                work()
            seconds, seen = time.perf_counter() - began, len(waits)
            until(lambda: len(waits) > seen + 1, "the last `hcom list`")
        finally:
            timer.stdin.close()  # Killing it could leave an `hcom list` to start a new daemon.
        watcher.join()
    return {
        "longest_wait_ms": round(1000 * max(waits)),
        "seconds": round(seconds, 1),
        "peak_mb": round(kit.peak_mb(device.daemon_pid())),
    }


def ready(lab, device=None):
    device = device or lab.device("d")
    device.join("nova")
    device("config", "max_message_size", 1024 * 1024)
    os.environ["HCOM_DIR"] = str(device.dir)
    return device


def quietly(device, *args, **options):
    return partial(device.run, *args, stdout=subprocess.DEVNULL, **options)


def idle(lab):
    return during(ready(lab), partial(time.sleep, 2))


def indexing(lab):
    """5 messages of 1 MB, 100 of 60 kB and 5,000 short ones, all random."""
    device = ready(lab)
    large = [random.randbytes(size // 2).hex() for size in [MB] * 5 + [60_000] * 100]
    last = hcom.send_many([*large, *texts(5000)], "nova")[-1].event_id

    def indexed():
        uri = f"{(device.dir / search.FILE_NAME).as_uri()}?mode=ro"
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(sqlite3.connect(uri, uri=True)) as db,
        ):
            return db.execute("SELECT id FROM reach").fetchone()[0] >= last

    return during(device, partial(until, indexed, timeout=120))


def hostile_text(lab):
    """1 MB of each text that is hard on a pattern, sent, printed, and read through MCP."""
    device = ready(lab)
    sends = [quietly(device, "send", input=text, code=None) for text in HOSTILE.values()]

    def read():
        mcp = Mcp(device, "nova")
        for _ in HOSTILE:
            mcp.call("inbox")

    return during(device, *sends, quietly(device, "events"), read)


def subscriptions(lab):
    """45 searches stand while 5 messages of 1 MB and 2,000 short ones are sent."""
    device = ready(lab)
    for number in range(45):
        device("events", "sub", "--name", "nova", "--search", f"absent{number}")
    return during(device, partial(hcom.send_many, ["é" * (MB // 2)] * 5 + texts(2000), "nova"))


def probe(lab):
    """`relay new` waits for a silent broker while the config is edited by hand."""
    device = ready(lab)
    server = lab.enter_context(socket.create_server(("127.0.0.1", 0)))
    device.spawn("relay", "new", "--broker", f"mqtt://127.0.0.1:{server.getsockname()[1]}")
    lab.enter_context(server.accept()[0])
    edit = partial((device.dir / "config.toml").write_text, '[launch]\ntag = "qa"\n')
    return during(device, edit, partial(time.sleep, 3))


def _connect(device):
    subprocess.run(["git", "init", "-q", device.home / "repo"], check=True)
    device("connect", cwd=device.home / "repo")


def edits(lab):
    """Two devices that are apart each edit one item 1,500 times, in turns, and then meet."""
    a, b = lab.group(2)
    _connect(a)
    ours, theirs = lab.client(a), lab.client(b)
    item = ours.call(board.add, "an item", "repo").id
    until(lambda: b.run("show", item, code=None).returncode == 0)
    b("relay", "off")
    for number in range(1500):
        ours.call(board.edit, item, Edits(title=f"title {number}"))
        theirs.call(board.edit, item, Edits(summary=f"summary {number}"))
    met = partial(until, lambda: theirs.call(board.item, item).title == "title 1499")
    return during(b, partial(b, "relay", "on"), met)


def large_board(lab):
    """Searching 10,000 items, and showing them all."""
    device = lab.device("d")
    _connect(device)
    device("daemon", "stop")
    with contextlib.closing(assemble(device.dir)) as hub, hub.store.transaction():
        ledger, human = hub.board.ledger, hub.agents.human().actor
        (project,) = ledger.projects()
        for title in texts(10_000):
            fields = {"project": project.key, "title": title[:80], "summary": title[:2000]}
            ledger.record(human, "add", ledger.free_key(), **fields)
    device("daemon", "start")
    client, view = lab.client(device), View("map", search="absent")
    seek = partial(client.call, dashboard.watch, view, Cursor(), [])
    return during(device, seek, quietly(device, "show", "todo", "--all", cwd=device.home / "repo"))


def large_history(lab):
    """100,000 unread messages with no index: searched, printed, archived, and left by a stop."""
    device = lab.device("d")
    fill(device.dir, 100_000, 100_000, indexed=False)
    device("daemon", "start")
    client = lab.client(device)
    bounced = partial(until, lambda: not client.call(chat.receipts, 100_000).may_yet_arrive)
    commands = (
        ("events", "--search", "äbsent"),
        ("events", "--intent", "ack"),
        ("events", "--last", 30_000),
        ("listen", "--name", "hoarder", "--limit", 100_000),
        ("status",),
        ("clear",),
        ("stop", "hoarder"),
    )
    return during(device, *(quietly(device, *each) for each in commands), bounced)


def batch(lab):
    """`send_many` of 30,000 messages to another device."""
    device = ready(lab, lab.group(2)[0])
    return during(device, partial(hcom.send_many, texts(30_000), "a1"))


def catching_up(sent, lab):
    a, b = lab.group(2)
    ready(lab, a)
    b("relay", "off")
    count, client = len(hcom.send_many(sent(), "a1")), lab.client(b)
    done = partial(until, lambda: client.call(agents.cards, "a1")[0].unread_count == count)
    return during(b, partial(b, "relay", "on"), done)


def large_read(lab):
    """300 messages of 1 MB, sent with `send_many` and read back through every front end."""
    device = ready(lab)
    client, mcp = lab.client(device), Mcp(device, "luna")
    return during(
        device,
        partial(hcom.send_many, itertools.repeat("x" * MB, 300), ["nova", "luna"]),
        partial(hcom.events, 300),
        quietly(device, "events", "--last", 300),
        quietly(device, "watch", "--logs"),
        partial(mcp.call, "events", last=200),
        partial(mcp.call, "inbox"),
        partial(client.call, dashboard.watch, View(), Cursor(), []),
        *[quietly(device, "listen", "--name", "nova")] * 10,
        quietly(device, "clear"),
        quietly(device, "archive", 1),
    )


SCENARIOS = {
    **{each.__name__: each for each in (idle, indexing, hostile_text, subscriptions, probe, edits)},
    **{each.__name__: each for each in (large_board, large_history, batch)},
    "catching_up": partial(catching_up, partial(texts, 30_000)),
    "catching_up_tiny": partial(catching_up, lambda: ["ok"] * 30_000),
    "catching_up_large": partial(catching_up, lambda: ["x" * MB] * 50),
    "large_read": large_read,
}

if __name__ == "__main__":
    kit.main(SCENARIOS, sys.argv[1:])
