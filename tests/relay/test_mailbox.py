import pytest

from relay.protocol.mailbox import MAX_SLOTS, REWRITE_AFTER
from tests.relay.simulation import Net


def slots(net):
    return [topic for topic in net.retained if topic.rpartition("/")[2].isdigit()]


def test_slots_are_erased_once_acknowledged_even_after_a_restart():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    for number in range(40):
        a.send(str(number))
        net.run(1)
    a.crash()
    assert 0 < len(slots(net)) <= MAX_SLOTS
    b.connect()
    net.run(3)
    assert b.texts() == [str(number) for number in range(40)]
    b.drop()
    a.connect()
    net.run(5)
    assert not slots(net)
    assert a.status().members[0].backlog == 0


def test_slots_are_refilled_after_the_broker_forgets():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    a.send("parked")
    net.run(5)
    net.restart_broker()
    net.run(5)
    a.drop()
    b.connect()
    net.run(1)
    assert b.texts() == ["parked"]


def test_mail_for_a_member_that_died_silently_is_parked():
    net = Net()
    a, b = net.group(2)
    b.link = None
    a.send("parked")
    net.run(3)
    a.drop()
    b.connect()
    net.run(1)
    assert b.texts() == ["parked"]


def test_more_than_a_mailbox_holds_crosses_in_turns_oldest_first():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    bodies = [bytes([number]) * 20_000 for number in range(80)]
    for body in bodies:
        a.send(body)
    for _ in range(3):
        assert b.bodies() == bodies[: len(b.bodies())] != bodies
        for device in (a, b):
            device.connect()
            net.run(3)
            device.disconnect()
    assert b.bodies() == bodies


def test_a_member_that_is_gone_for_good_costs_ever_less_and_starves_nobody():
    net = Net()
    a, b, gone = net.group(3)
    gone.drop()
    for _ in range(50):
        a.send(bytes(20_000))
    net.run(7200)
    began = net.now
    for number in range(30):
        a.set_presence(b"%d" % number, urgent=False)
        a.send("more")
        net.run(20)
    assert b.bodies().count(b"more") == 30
    later = [entry for entry in net.published if entry[0] >= began]
    assert not [topic for _, _, topic, _, retain in later if retain]


def test_presence_is_known_before_the_mail_that_needs_it():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    net.run(1)
    a.set_presence(b"a new agent", urgent=False)
    a.send("from it")
    net.run(0.5)
    a.drop()
    seen = []
    b.apply = lambda *_: seen.append(dict(b.presences))
    b.connect()
    net.run(1)
    assert seen == [{a.fingerprint: b"a new agent"}]


def test_parked_mail_stays_readable_when_its_oldest_slot_expires():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    a.send("expired")
    net.run(100)
    a.send("kept")
    net.run(1)
    with a.step() as sync:
        sync.state.logs.prune(50)
    a.send("new")
    a.disconnect()
    b.connect()
    net.run(1)
    assert b.texts() == ["kept", "new"]


def with_a_full_mailbox():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    for _ in range(50):
        a.send(bytes(20_000))
    net.run(5)
    a.connect()
    net.run(5)
    return net, a, b


def test_reconnecting_does_not_write_a_full_mailbox_again():
    net, a, b = with_a_full_mailbox()
    began = net.now
    for _ in range(5):
        a.connect()
        net.run(5)
    assert net.traffic(began) < 20_000
    a.drop()
    b.connect()
    net.run(1)
    assert len(b.bodies()) == 2 * MAX_SLOTS


@pytest.mark.parametrize("loss", ["amnesia", "amnesia, then a brief connection", "erased"])
def test_a_full_mailbox_that_the_broker_lost_is_written_again(loss):
    net, a, b = with_a_full_mailbox()
    if loss == "erased":
        del net.retained[slots(net)[0]]
        net.run(REWRITE_AFTER)
    else:
        net.retained.clear()
    if "brief" in loss:  # Long enough for a greeting, and not for the slots.
        a.connect()
        net.run(1.5)
    a.connect()
    net.run(5)
    a.drop()
    b.connect()
    net.run(1)
    assert len(b.bodies()) == 2 * MAX_SLOTS
