"""Attachments between devices: `python -m bench.files [SCENARIO...]`.

`slow_link` needs root on Linux, for a network namespace and its TUN devices.
"""

import hashlib
import os
import sys
import time

import psutil

from bench import lab as labs
from bench.slow_link import SlowLink
from hcom.chat.sending import Outgoing
from hcom.operations import chat, files
from tests import brokers, groups
from tests.devices import until

MB = 1_000_000


def make(device, size):
    path, block = device.home / "big.bin", os.urandom(MB)
    with path.open("wb") as file:
        while file.tell() < size:
            file.write((os.urandom(16) + block)[: size - file.tell()])
    return path


def send(client, path, to):
    """The message's id, and when it was accepted. Copying the file in comes before that."""
    (staged,) = client.call(files.stage, [str(path)])
    began = time.monotonic()
    (sent,) = client.call(chat.send, [Outgoing("big", [to], attachments=[staged.attachment])])
    return sent.event_id, began


def receive(client, name, source):
    """When the letter came."""
    client.acts_as = name
    (letter,) = client.call(chat.take, 600, 1).letters
    ended = time.monotonic()
    client.call(chat.confirm, [letter.event_id])
    with open(letter.attachments[0].path, "rb") as got, source.open("rb") as sent:
        assert len({hashlib.file_digest(each, "sha256").digest() for each in (got, sent)}) == 1
    return ended


def done(client, event_id):
    """Bytes that the recipient has, or None once it has all."""
    progress = client.call(chat.receipts, event_id).recipients[0].progress
    return progress and progress[0]


def chat_delay(sender, reader, name):
    began = time.monotonic()
    labs.send_batches(sender, name, ["meanwhile"])
    assert labs.take(reader, name) == ["meanwhile"]
    return time.monotonic() - began


def loopback(lab, devices=None):
    a, b = devices or lab.group(2)
    path = make(a, 500 * MB)
    _, began = send(lab.client(a), path, "a1")
    return {"mb_per_s": round(500 / (receive(lab.client(b), "a1", path) - began), 1)}


def loopback_embedded(lab):
    devices = {"d0": lab.device("d0"), "d1": lab.device("d1")}
    devices["d1"].join("a1")
    groups.form(devices)
    groups.sees(devices["d0"], "a1:d1")
    return loopback(lab, list(devices.values()))


def slow_link(lab, size=100 * MB, kbit=20_000, round_trip_ms=80):
    """The sender is behind the link, and the recipient beside the broker."""
    link = lab.enter_context(SlowLink(kbit, round_trip_ms))
    a, b = lab.device("d0"), lab.device("d1")
    a.prefix, b.prefix = link.far, link.near
    b.join("a1", "chatty")
    token = b.json("relay", "new", "--device", "d1", "--listen", f"{link.address}:8883")["token"]
    a("relay", "join", token, "--device", "d0")
    groups.sees(a, "a1:d1", "chatty:d1")
    sender, reader, path = lab.client(a), lab.client(b), make(a, size)
    idle = [chat_delay(sender, reader, "chatty") for _ in range(10)]
    event_id, began = send(sender, path, "a1")
    busy = []
    while done(sender, event_id) is not None:
        busy.append(chat_delay(sender, reader, "chatty"))
        time.sleep(0.1)
    seconds = receive(reader, "a1", path) - began
    return {
        "share_of_link": round(size * 8 / 1000 / seconds / kbit, 3),
        "chat_idle": labs.percentiles(idle),
        "chat_meanwhile": labs.percentiles(busy) | {"max_ms": round(max(busy) * 1000)},
    }


def very_slow_link(lab):
    return slow_link(lab, 2 * MB, 1000, 200)


def cut(lab):
    """The recipient's daemon is killed half way."""
    a, b = lab.group(2)
    sender, path, pid = lab.client(a), make(a, 200 * MB), b.daemon_pid()
    before, (event_id, _) = lab.broker_bytes()[0], send(sender, path, "a1")
    at = until(lambda: (had := done(sender, event_id)) > 100 * MB and had)
    psutil.Process(pid).kill()
    b("list")
    receive(lab.client(b), "a1", path)
    again = (lab.broker_bytes()[0] - before) / (200 * MB) - 1
    return {"cut_at": round(at / (200 * MB), 2), "sent_again": round(again, 4)}


def memory(lab):
    a, b = lab.group(2)
    pids, path = [a.daemon_pid(), b.daemon_pid()], make(a, 1024**3)
    before = [psutil.Process(pid).memory_info().rss / 1024**2 for pid in pids]
    send(lab.client(a), path, "a1")
    receive(lab.client(b), "a1", path)
    added = [round(labs.peak_mb(pid) - had, 1) for pid, had in zip(pids, before, strict=True)]
    return dict(zip(("sender_added_mb", "recipient_added_mb"), added, strict=True))


class _Counting(brokers.Meddler):
    downloaded = 0

    def passes(self, packet, from_client, memory):
        self.downloaded += 0 if from_client else len(packet)
        return True


def third_device(lab):
    a, b, c = lab.group(3)
    proxy = lab.enter_context(_Counting(lab.server.broker))
    c("config", "relay", proxy.broker.urls[0])
    until(lambda: proxy.downloaded)
    groups.settle(a, b, c)
    before, path = proxy.downloaded, make(a, 100 * MB)
    send(lab.client(a), path, "a1")
    receive(lab.client(b), "a1", path)
    groups.settle(a, b, c)
    return {"third_device_got_bytes": proxy.downloaded - before}


def never_together(lab):
    a, b = lab.group(2)
    b("daemon", "stop")
    path = make(a, 10 * MB)
    _, began = send(lab.client(a), path, "a1")
    a("daemon", "stop")
    parked = time.monotonic()
    b("list")
    ended = receive(lab.client(b), "a1", path)
    return {"park_s": round(parked - began, 2), "start_and_collect_s": round(ended - parked, 2)}


if __name__ == "__main__":
    SCENARIOS = (
        *(loopback, loopback_embedded, slow_link, very_slow_link),
        *(cut, memory, third_device, never_together),
    )
    labs.main({each.__name__: each for each in SCENARIOS}, sys.argv[1:])
