"""Links that wait: what they cost, and how soon they notice a new host or a new address.

It needs Linux, `ip`, `unshare` and `mosquitto`, and runs in a network namespace of its own.
"""

import os
import random
import subprocess
import sys
import threading
import time

from bench import lab as kit
from relay import Broker
from relay.transport import dialer
from tests.brokers import Mosquitto, Sniffer
from tests.devices import until

INSIDE = "BENCH_NAMESPACE"


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def waiting(lab, urls):
    """A link whose outage has already been long."""
    dialer.SHORT_OUTAGE = -1
    client = Sniffer(Broker(tuple(urls)))
    client.link.start()
    lab.callback(client.stop)
    until(lambda: client.reasons)
    return client


def idle(lab):
    """Twelve links with four addresses each: one refuses, and three are silent."""
    for link in range(12):
        silent = (f"mqtts://10.9.0.{100 + 3 * link + each}" for each in range(3))
        waiting(lab, [f"mqtts://127.0.0.1:{link + 1}", *silent])
    before = time.process_time()
    time.sleep(20)
    percent = (time.process_time() - before) / 20 * 100
    return {"cpu_percent": round(percent, 2), "threads": threading.active_count()}


def new_host(lab):
    """From a broker's start until a waiting link is logged in."""
    server, samples = Mosquitto(lab.root), []
    client = waiting(lab, server.broker.urls)
    for _ in range(8):
        time.sleep(random.uniform(2, 4))
        with server:
            start = time.perf_counter()
            until(lambda: client.up)
            samples.append(time.perf_counter() - start)
    return kit.percentiles(samples)


def new_address(lab):
    """From the loss of an idle link's own address until it is logged in from the next."""
    server, samples = Mosquitto(lab.root), []
    server.configure(f"listener {server.port} 10.9.0.1\nallow_anonymous true")
    lab.callback(server.stop)
    server.process = subprocess.Popen(server.command, stderr=subprocess.DEVNULL)
    source = "route replace local 10.9.0.1 dev lan table local src 10.9.1.{}"
    ip("addr add 10.9.1.1/32 dev lan", source.format(1))
    client = lab.enter_context(Sniffer(Broker((f"mqtt://10.9.0.1:{server.port}",))))
    for last in range(2, 10):
        time.sleep(1.5)
        start, ups = time.perf_counter(), client.ups
        new, old = f"10.9.1.{last}/32 dev lan", f"10.9.1.{last - 1}/32 dev lan"
        ip(f"addr add {new}", source.format(last), f"addr del {old}")
        until(lambda ups=ups: client.ups > ups)
        samples.append(time.perf_counter() - start)
    return kit.percentiles(samples)


if __name__ == "__main__":
    if INSIDE not in os.environ:
        apart = ["unshare", "--net", "--map-root-user", sys.executable, "-m", __spec__.name]
        sys.exit(subprocess.call([*apart, *sys.argv[1:]], env=os.environ | {INSIDE: "1"}))
    ip("link set lo up", "link add lan type veth peer name hub", "link set hub up")
    ip("link set lan up", "addr add 10.9.0.1/24 dev lan")
    kit.main({each.__name__: each for each in (idle, new_host, new_address)}, sys.argv[1:])
