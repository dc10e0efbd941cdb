"""What the benchmarks share: throwaway devices on a default Mosquitto, and reporting.

Run each from the checkout as `python -m bench.NAME`, with the `test` extra installed.
"""

import contextlib
import json
import math
import tempfile
import time
from pathlib import Path

import psutil

from hcom.chat.sending import Outgoing
from hcom.ipc.client import Client
from hcom.operations import chat
from tests import brokers, groups
from tests.devices import Device


class Lab(contextlib.ExitStack):
    def __enter__(self):
        super().__enter__()
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="hcom-bench-")))
        return self

    def device(self, name):
        device = Device(self.root / name)
        self.callback(device.close)
        return device

    def group(self, count):
        """Devices d0, d1, ... with agents a0, a1, ..., which all know of each other."""
        self.server = self.enter_context(brokers.Mosquitto(self.root / "broker"))
        devices = {f"d{number}": self.device(f"d{number}") for number in range(count)}
        for number, device in enumerate(devices.values()):
            device.join(f"a{number}")
        groups.form(devices, self.server.broker)
        for name, device in devices.items():
            groups.sees(device, *(f"a{other[1:]}:{other}" for other in devices if other != name))
        return list(devices.values())

    def client(self, device):
        return self.enter_context(Client(str(device.dir), start=False))

    def broker_bytes(self):
        """Read and written so far by the broker, which does no other I/O."""
        counters = psutil.Process(self.server.process.pid).io_counters()
        return counters.read_chars, counters.write_chars


def send_batches(client, to, texts):
    for start in range(0, len(texts), 1000):
        notes = [Outgoing(text, [to]) for text in texts[start : start + 1000]]
        client.acts_as = None
        client.call(chat.send, notes)


def take(client, name, limit=1000):
    client.acts_as = name
    letters = client.call(chat.take, 60, limit).letters
    assert letters, "no mail came"
    client.call(chat.confirm, [each.event_id for each in letters])
    return [each.text for each in letters]


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) / 1024, 1)


def timed(action, runs, warmup=3):
    samples = []
    for _ in range(warmup + runs):
        start = time.perf_counter()
        action()
        samples.append(time.perf_counter() - start)
    return percentiles(samples[warmup:])


def percentiles(seconds):
    ranked = sorted(seconds)
    points = {"p50_ms": 0.5, "p95_ms": 0.95}
    return {k: round(ranked[math.ceil(q * len(ranked)) - 1] * 1000, 2) for k, q in points.items()}


def main(scenarios, names):
    """Run the named scenarios, or all, and print a JSON line for each."""
    for name in names or scenarios:
        with Lab() as lab:
            print(json.dumps({name: scenarios[name](lab)}), flush=True)
