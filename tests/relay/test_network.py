"""What links do when the network changes, and what they cost while they wait."""

import itertools
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from relay import Broker, NetworkChange, lan_addresses, network
from relay.transport import connection, dialer, tcp
from tests.brokers import HOST, Mosquitto, Proxy, Sniffer, free_port, program
from tests.devices import until

# Run in a network namespace. Only the system's announcement can end its waits.
MOVING = """
import os, queue
from relay import lan_addresses, network
network.RECHECK = 600
changes = queue.Queue()
network.watch_network(changes.put)
for verb in ("add", "del"):
    assert os.system(f"ip link set lo up && ip addr {verb} 10.9.0.2/32 dev lo") == 0
    change = changes.get(timeout=60)
    print(sorted(change.gained), sorted(change.lost), lan_addresses())
"""


@pytest.fixture
def plain(tmp_path):
    with Mosquitto(tmp_path) as server:
        yield server


@pytest.fixture
def waiting():
    """Starts a link, and returns its client once it has failed."""
    with ExitStack() as stack:

        def start(broker):
            client = Sniffer(broker)
            client.link.start()
            stack.callback(client.stop)
            until(lambda: client.reasons)
            return client

        yield start


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a network namespace")
def test_the_system_announces_an_address_that_comes_or_goes():
    env = os.environ | {"PATH": os.path.dirname(program("ip"))}
    apart = [program("unshare"), "--net", "--map-root-user", sys.executable, "-c"]
    if subprocess.run([*apart, ""], capture_output=True).returncode:
        pytest.skip("this user cannot make a network namespace")
    lines = subprocess.check_output([*apart, MOVING], env=env, text=True).splitlines()
    assert lines == ["['10.9.0.2'] [] ['10.9.0.2']", "[] ['10.9.0.2'] []"]


def test_lan_addresses_leave_out_public_ones_and_containers(monkeypatch):
    assigned = [("tailscale0", "100.64.0.5"), ("eth0", "203.0.113.9"), ("docker0", "172.17.0.1")]
    assigned += [("wlan0", "2001:db8::1"), ("wlan0", "fd00::2"), ("wlan0", "192.168.1.2")]
    monkeypatch.setattr(network, "_assigned", lambda: assigned)
    assert lan_addresses() == ["192.168.1.2", "100.64.0.5"]
    assert lan_addresses(ipv6=True) == ["192.168.1.2", "100.64.0.5", "fd00::2"]


def test_waking_from_sleep_replaces_the_connection(plain, monkeypatch):
    monkeypatch.setattr(network, "TICK", 0.05)
    wakes, hours = [], itertools.count()

    def clock():
        """It leaps until that is noticed once, so no second wake reaches a later test."""
        return time.time() + (0 if wakes else 3600 * next(hours))

    with Sniffer(plain.broker) as client, ExitStack() as stack:
        stack.callback(network.watch_network(lambda change: change.woke and wakes.append(change)))
        monkeypatch.setattr(network, "time", SimpleNamespace(**vars(time) | {"time": clock}))
        until(lambda: client.reasons)
        assert client.reasons[0] == "Reconnecting."
        until(lambda: client.up)


def test_a_change_of_network_drops_only_a_connection_that_it_has_broken(plain, monkeypatch):
    for name in ("PING_TIMEOUT", "DOUBTED_TIMEOUT"):
        monkeypatch.setattr(connection, name, 600)
    with Proxy(plain.broker) as path, Sniffer(path.broker, "t") as client:
        network.announce(NetworkChange(gained={"10.0.0.2"}))
        client.publish("t", b"still here")
        client.wait_for(1)
        assert client.reasons == []
        network.announce(NetworkChange(lost={HOST}))
        until(lambda: client.ups == 2)
        monkeypatch.setattr(connection, "DOUBTED_TIMEOUT", 0.1)
        path.freeze(), path.thaw()
        network.announce(NetworkChange(gained={"10.0.0.3"}))
        until(lambda: client.ups == 3)


@pytest.mark.parametrize("how", ["retry", "change"])
def test_a_waiting_link_can_be_made_to_dial_now(tmp_path, monkeypatch, waiting, how):
    monkeypatch.setattr(dialer.Dialer, "_pauses", lambda *_: (600, 600))
    server = Mosquitto(tmp_path)
    client = waiting(server.broker)
    with server:
        client.link.retry() if how == "retry" else network.announce(NetworkChange())
        until(lambda: client.up)


def test_a_device_that_starts_to_host_is_found_however_long_the_outage(
    tmp_path, monkeypatch, waiting
):
    monkeypatch.setattr(dialer.Dialer, "_pauses", lambda *_: (600, 600))
    monkeypatch.setattr(dialer, "SHORT_OUTAGE", -1)
    monkeypatch.setattr(dialer, "NEARBY_RETRY", 0.2)
    server = Mosquitto(tmp_path)
    client = waiting(server.broker)
    with server:
        until(lambda: client.up)


def test_dead_addresses_cost_no_thread(waiting):
    before = set(threading.enumerate())
    waiting(Broker(tuple(f"mqtts://{HOST}:{free_port()}" for _ in range(4))))
    assert {each.name for each in set(threading.enumerate()) - before} <= {"link", "network"}


@pytest.mark.skipif(sys.platform != "linux", reason="only there does a full backlog go silent")
def test_a_names_dead_addresses_do_not_hold_up_its_live_one(monkeypatch):
    with (
        socket.create_server((HOST, 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
        socket.create_server((HOST, 0)) as live,
    ):
        ports = full.getsockname()[1], free_port(), live.getsockname()[1]
        targets = [(socket.AF_INET, (HOST, port)) for port in ports]
        monkeypatch.setattr(tcp, "resolve", lambda *_: targets)
        with tcp.connect("name", 0, time.monotonic() + 600, 600) as sock:
            assert sock.getpeername() == live.getsockname()
        del targets[1:]
        with pytest.raises(TimeoutError):
            tcp.connect("name", 0, time.monotonic() + 600, 0.05)
