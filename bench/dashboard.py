"""The dashboard on a pseudo-terminal, with 100 agents and 100,000 or 1,000,000 messages.

A time runs until the text has been written to the terminal.
"""

import fcntl
import os
import pty
import random
import select
import struct
import sys
import termios
import time
from functools import partial

import psutil

from bench import lab as kit
from hcom.chat.sending import Outgoing
from hcom.operations import agents, chat

AGENTS = 100
COLUMNS, ROWS = 120, 40
IDLE_S = 35  # Long enough to take in one redrawing of the ages.


class Terminal:
    def __init__(self, device):
        self.fd, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = device.spawn(env={"TERM": "xterm-256color"}, **streams)
        os.close(theirs)

    def shows(self, words):
        seen = b""
        while words.encode() not in seen:
            assert select.select([self.fd], [], [], 30)[0], f"{words!r} was never drawn"
            seen = seen[-200:] + os.read(self.fd, 1 << 16)

    def rest(self, seconds):
        deadline = time.monotonic() + seconds
        while select.select([self.fd], [], [], max(0, deadline - time.monotonic()))[0]:
            os.read(self.fd, 1 << 16)

    def until(self, words, action):
        start = time.perf_counter()
        action()
        self.shows(words)
        return time.perf_counter() - start

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def quit(self):
        self.type("q")
        self.shows("\x1b[?1049l")
        self.process.wait()
        os.close(self.fd)


def fill(client, messages):
    """Agents write to each other, and one message in a hundred is a broadcast. None is read."""
    rng = random.Random(0)
    names = [client.call(agents.start, f"agent{n}", None).name for n in range(AGENTS)]
    words = ["the", "tests", "pass", "on", "my", "branch", "please", "review", "`store.py`", "now"]
    for batch in range(messages // 1000):
        notes = [
            {
                "text": " ".join(rng.choices(words, k=rng.randint(4, 40))),
                "to": ["all" if n % 100 == 0 else rng.choice(names)],
            }
            for n in range(1000)
        ]
        notes[0]["text"] = f"first{batch:03}"
        notes[-1]["text"] = f"last{batch:03}"
        client.acts_as = names[batch % AGENTS]
        client.call(chat.send, [Outgoing(**note) for note in notes])


def measure(messages, lab):
    device = lab.device("large")
    device("daemon", "start")
    client = lab.client(device)
    fill(client, messages)

    def opening(cold):
        if cold:
            device.kill_daemon()
        start = time.perf_counter()
        terminal = Terminal(device)
        terminal.shows(f"last{messages // 1000 - 1:03}")
        taken = time.perf_counter() - start
        terminal.quit()
        return taken

    figures = {
        "open_with_no_daemon": kit.percentiles([opening(cold=True) for _ in range(5)]),
        "open": kit.percentiles([opening(cold=False) for _ in range(10)]),
    }
    terminal, samples = Terminal(device), []
    terminal.rest(2)
    for number in range(100):
        note = {"text": f"news{number:03}", "to": ["agent1"]}

        def send(note=note):
            client.acts_as = "agent0"
            client.call(chat.send, [Outgoing(**note)])

        samples.append(terminal.until(note["text"], send))
        terminal.rest(random.uniform(0.05, 0.15))
    figures["new_message"] = kit.percentiles(samples)
    terminal.type("/FIRST000")
    terminal.rest(0.5)
    figures["search_ms"] = round(1000 * terminal.until("first000", lambda: terminal.type("\r")))
    terminal.type("\x1b")
    terminal.rest(1)
    figures["agents_tab_ms"] = round(1000 * terminal.until("STATUS", lambda: terminal.type("2")))
    terminal.type("1")
    terminal.rest(2)
    processes = {"dashboard": terminal.process.pid, "daemon": device.daemon_pid()}
    watched = {name: psutil.Process(pid) for name, pid in processes.items()}
    for process in watched.values():
        process.cpu_percent()
    terminal.rest(IDLE_S)
    figures["idle_cpu_percent"] = {name: each.cpu_percent() for name, each in watched.items()}
    figures["peak_mb"] = {name: kit.peak_mb(pid) for name, pid in processes.items()}
    terminal.quit()
    return figures


if __name__ == "__main__":
    sizes = {"large": 100_000, "huge": 1_000_000}
    kit.main({name: partial(measure, size) for name, size in sizes.items()}, sys.argv[1:])
