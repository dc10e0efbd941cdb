"""Measure the relay alone, without the rest of hcom, and print JSON.

    python -m bench.relay_core [SCENARIO ...]

Times come from two nodes in this one process, with real databases and a default Mosquitto, so
they add up the work of both sides. Byte counts come from the simulation, and include MQTT's own.
"""

import json
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from relay import Broker, Token
from tests.brokers import Mosquitto, Proxy
from tests.relay.apps import App
from tests.relay.simulation import Net

BODY = 250  # Bytes in a chat message's event.


@contextmanager
def pair() -> Iterator[tuple[App, App, Broker]]:
    with tempfile.TemporaryDirectory() as root, Mosquitto(Path(root, "broker")) as server:
        a, b = App(Path(root, "a")), App(Path(root, "b"))
        try:
            a.node.create("a")
            a.node.connect(server.broker)
            b.node.join(Token.parse(a.node.invite(server.broker)), "b")
            b.node.connect(server.broker)
            a.sees(1)
            b.sees(1)
            time.sleep(1.5)  # For the greetings.
            yield a, b, server.broker
        finally:
            a.close()
            b.close()


def milliseconds(since: float) -> float:
    return round((time.perf_counter() - since) * 1000, 2)


def latency() -> object:
    """From the start of the sender's transaction to the end of the receiver's: two fsyncs."""
    samples = []
    with pair() as (a, b, _):
        for count in range(1, 101):
            time.sleep(0.06)
            began = time.perf_counter()
            a.send(bytes(BODY))
            b.wait(lambda count=count: len(b.events) == count)
            samples.append(milliseconds(began))
    return {"p50_ms": statistics.median(samples), "p95_ms": sorted(samples)[94]}


def catch_up(count: int) -> object:
    with pair() as (a, b, broker):
        b.node.disconnect()
        for _ in range(count // 100):
            a.send(*[bytes(BODY)] * 100)
        time.sleep(1)
        b.apply = lambda _, events: b.events.extend([None] * len(events))
        began = time.perf_counter()
        b.node.connect(broker)
        b.wait(lambda: len(b.events) == count, timeout=60)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return {"ms": milliseconds(began), "peak_rss_mb": peak // 1024}


def sustained() -> object:
    with pair() as (a, b, _):
        began = time.perf_counter()
        for _ in range(2000):
            a.send(*[bytes(BODY)] * 10)
        b.wait(lambda: len(b.events) == 20_000, timeout=60)
        return {"events_per_s": round(20_000_000 / milliseconds(began))}


def failover(silently: bool) -> object:
    """The longest delay of any message in a burst, in which the broker in use goes."""
    return [worst_delay(silently) for _ in range(5)]


def worst_delay(silently: bool) -> float:
    with tempfile.TemporaryDirectory() as root, ExitStack() as stack:
        servers = [stack.enter_context(Mosquitto(Path(root, name))) for name in "xy"]
        proxies = {str(n): stack.enter_context(Proxy(s.broker)) for n, s in enumerate(servers)}
        a, b = (stack.enter_context(closing(App(Path(root, name)))) for name in "ab")
        a.node.create("a")
        b.node.join(Token.parse(a.node.invite(servers[0].broker)), "b")
        for app in (a, b):
            app.node.dial({key: proxy.broker for key, proxy in proxies.items()})
        a.shares(2)
        b.shares(2)
        time.sleep(1.5)
        sent: list[float] = []
        came: list[float] = []
        b.apply = lambda _, events: came.extend([time.perf_counter()] * len(events))
        for number in range(150):
            if number == 50:
                victim = proxies[a.path().broker]
                victim.freeze() if silently else victim.kill()
            sent.append(time.perf_counter())
            a.send(bytes(BODY))
            time.sleep(0.01)
        b.wait(lambda: len(came) == len(sent))
        return round(1000 * max(end - start for start, end in zip(sent, came, strict=True)), 1)


def chat(size: int, brokers: int = 1) -> object:
    """Each message brings two receipts and two changes of status from its one recipient."""
    net = Net(delays=(0, 0.04)[:brokers])
    a, b, *_ = devices = net.group(size)
    for device in devices:
        device.set_presence(os.urandom(150))
    net.run(10)
    began = net.now
    for _ in range(50):
        a.send(bytes(BODY))
        net.run(0.002)
        b.send(bytes(120), urgent=False)
        b.set_presence(os.urandom(150), urgent=False)
        net.run(0.03)  # Too late to share a frame with the first receipt.
        b.send(bytes(120))
        b.set_presence(os.urandom(150), urgent=False)
        net.run(0.3)
    net.run(5)
    assert all(len(device.bodies()) == 150 for device in devices), "they did not converge"
    quiet = net.now
    net.run(600)
    times = [when for when, *_ in net.published if when >= quiet]
    return {
        "bytes_per_message": net.traffic(began, quiet) // 50,
        "bytes_per_idle_minute": net.traffic(quiet) // 10,
        "worst_idle_15_s": max(net.traffic(when, when + 15) for when in times),
    }


SCENARIOS = {
    "latency": latency,
    "backlog": lambda: {count: catch_up(count) for count in (500, 10_000, 100_000)},
    "sustained": sustained,
    "traffic": lambda: {size: chat(size) for size in (2, 5, 10, 25)},
    "traffic_with_two_brokers": lambda: {size: chat(size, 2) for size in (2, 5, 10)},
    "failover": lambda: {"killed_ms": failover(False), "silent_ms": failover(True)},
}

if __name__ == "__main__":
    print(json.dumps({name: SCENARIOS[name]() for name in sys.argv[1:] or SCENARIOS}, indent=2))
