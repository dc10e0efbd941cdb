"""Nodes on several real brokers. `bench/relay_core.py failover` has the times."""

import threading
from contextlib import ExitStack, closing

import pytest

from relay import Broker, Token
from tests.brokers import Embedded, Mosquitto, Proxy, free_port
from tests.relay.apps import App


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack, tmp_path):
    def start(name, brokers, inviter=None):
        app = stack.enter_context(closing(App(tmp_path / name)))
        if inviter:
            app.node.join(Token.parse(inviter.node.invite(next(iter(brokers.values())))), name)
        else:
            app.node.create(name)
        app.node.dial(brokers)
        return app

    return start


@pytest.fixture
def servers(stack, tmp_path):
    return [stack.enter_context(Mosquitto(tmp_path / name)) for name in "xy"]


@pytest.mark.parametrize("end", [Proxy.kill, Proxy.freeze], ids=["killed", "silent"])
def test_a_burst_outlives_the_broker_that_it_was_using(stack, start, servers, end):
    proxies = {str(n): stack.enter_context(Proxy(s.broker)) for n, s in enumerate(servers)}
    brokers = {key: proxy.broker for key, proxy in proxies.items()}
    a = start("a", brokers)
    b = start("b", brokers, a)
    a.shares(2)
    b.shares(2)
    bodies, victim = [b"%d" % number for number in range(60)], a.path().broker
    for body in bodies:
        if body == b"20":
            end(proxies[victim])
        a.send(body)
        b.send(body)
    for app in (a, b):
        app.wait(lambda app=app: len(app.events) >= len(bodies))
        assert app.events == bodies
    a.wait(lambda: [s.key for s in a.node.status().brokers if not s.answering] == [victim])
    proxies[victim].kill()  # Or hanging up would wait for it.


def test_devices_that_share_no_broker_talk_through_a_member(stack, start, tmp_path):
    x, y = (stack.enter_context(Embedded(tmp_path / name)).broker for name in "xy")
    carrier = start("carrier", {"x": x, "y": y})
    a, z = start("a", {"x": x}, carrier), start("z", {"y": y}, carrier)
    a.sees(2)
    z.sees(2)
    paths = {member.name: member.path.through for member in a.node.status().members}
    assert paths == {"carrier": (), "z": (carrier.node.fingerprint,)}
    z.node.set_presence(b"here", urgent=True)
    event = a.send(b"hello")
    assert z.node.send_direct(a.node.fingerprint, "call", bytes(100_000))
    z.wait(lambda: z.events == [b"hello"])
    a.wait(lambda: z.node.fingerprint in a.node.acknowledged(event.id))
    a.wait(lambda: a.presences.get(z.node.fingerprint) == b"here")
    a.wait(lambda: list(a.directs) == [(z.node.fingerprint, "call", bytes(100_000))])
    assert not carrier.directs


def test_a_group_follows_its_list_past_a_dead_broker(start, servers):
    old, new = (server.broker for server in servers)
    dead = Broker((f"mqtt://127.0.0.1:{free_port()}",))
    a = start("a", {"first": old})
    a.node.add_broker(old)
    b = start("b", {"first": old}, a)
    a.sees(1)
    b.sees(1)

    def follow(*expected):
        for app in (a, b):
            app.wait(lambda app=app: {each.broker for each in app.node.brokers()} == {*expected})
            app.node.dial({each.key: each.broker for each in app.node.brokers()})

    told = threading.Event()
    a.brokers_changed = told.set
    b.node.add_broker(dead)
    b.node.add_broker(new)
    follow(old, dead, new)
    assert told.is_set()
    a.shares(2)
    a.node.remove_broker(old.urls[0])
    follow(dead, new)
    servers[0].kill()
    a.send(b"moved")
    b.wait(lambda: b.events == [b"moved"])
    status = b.node.status()
    assert status.connected
    assert [each.url for each in status.brokers if each.trouble] == list(dead.urls)


def test_a_join_that_is_given_up_for_another_group_at_the_same_broker(stack, start, tmp_path):
    brokers = {"x": stack.enter_context(Embedded(tmp_path / "x")).broker}
    absent, present = start("absent", brokers), start("present", brokers)
    absent.node.disconnect()
    joiner, told = start("joiner", brokers, absent), threading.Event()
    joiner.wait(lambda: joiner.node.status().connected)
    joiner.brokers_changed = told.set
    joiner.node.join(Token.parse(present.node.invite(brokers["x"])), "joiner")
    assert told.is_set()
    joiner.node.dial(brokers)
    joiner.sees(1)
