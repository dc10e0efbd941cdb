"""Slow links and rate limits, on the simulation's clock."""

import pytest

from relay.protocol import pace
from tests.relay.simulation import Net

SIZE = 60_000


def run_until(net, condition):
    began = net.now
    while not condition():
        assert net.now - began < 600
        net.run(0.1)
    return net.now - began


@pytest.mark.parametrize(
    ("slow", "count", "kbit", "rtt"),
    [
        ("receiver", 10, 1000, 0.1),
        ("receiver", 5, 128, 0.3),
        ("receiver", 25, 1000, 1.5),
        ("senders", 10, 1000, 1.5),
        ("senders", 25, 512, 0.1),
    ],
)
def test_a_burst_crosses_once_and_holds_up_nothing_afterwards(slow, count, kbit, rtt):
    net = Net()
    *senders, z = net.group(3)
    for device in [z] if slow == "receiver" else senders:
        device.shape(kbit, rtt)
        device.connect()
    net.run(15)
    lines = [z.down] if slow == "receiver" else [sender.up for sender in senders]
    before = sum(line.carried for line in lines)
    for sender in senders:
        for _ in range(count):
            sender.send(bytes(SIZE))
    last = "SELECT count(*) FROM applied"
    run_until(net, lambda: z.db.execute(last).fetchone()[0] == 2 * count)
    if slow == "receiver":
        senders[0].send("next")
        assert run_until(net, lambda: z.db.execute(last).fetchone()[0] > 2 * count) < 1 + 2 * rtt
    net.run(60)
    # Past the window, each of a sender's two readers fetches the rest for itself.
    copies = 2 if slow == "senders" and count > 10 else 1
    assert sum(line.carried for line in lines) - before < 1.15 * copies * 2 * count * SIZE


def test_parking_on_a_slow_link_leaves_room_for_live_mail():
    net = Net()
    a, b, away = net.group(3)
    away.disconnect()
    b.disconnect()
    for _ in range(40):
        a.send(bytes(SIZE))
    net.run(5)
    b.connect()
    net.run(5)
    a.shape(1000, 0.1)
    net.restart_broker()
    net.run(8)
    assert a.status().members[1].unparked
    a.send("live")
    assert run_until(net, lambda: len(b.bodies()) == 41) < 1.5


def test_timeouts_follow_a_long_round_trip():
    net = Net()
    a, b = net.group(2)
    b.shape(rtt=5)
    a.connect()
    net.run(60)
    began = net.now
    a.send("once")
    net.run(30)
    assert b.texts() == ["once"]
    assert [by for when, by, *_ in net.published if when >= began].count(a) <= 2


def chatter(net, device, seconds):
    for _ in range(seconds * 25):
        device.send("x")
        net.run(0.04)


@pytest.mark.parametrize("hangs_up", [True, False], ids=["hangs up", "drops"])
def test_a_rate_limit_is_learnt_and_kept(hangs_up):
    net = Net()
    a, b = net.group(2)
    learner = a.sync.link("").outbox.pace
    learner.begin(None, ceiling=None, learns=True)
    net.rate_limit, net.hangs_up = 10, hangs_up
    chatter(net, a, 15)
    assert learner.rate == 8
    net.refusals = 0
    chatter(net, a, 5)
    net.run(10)
    assert (net.refusals, len(b.bodies())) == (0, 500)


def test_one_loss_sets_no_limit_and_a_limit_is_lifted_after_a_calm():
    now = 0.0
    learner = pace.Pace(lambda: now)
    learner.begin(None, ceiling=None, learns=True)
    rates = []
    for _ in range(2):
        now += 5
        for _ in range(150):
            learner.published()
        learner.strike()
        rates.append(learner.rate)
    now += pace.CALM + 1
    learner.published()
    assert [*rates, learner.rate] == [None, 80, None]
