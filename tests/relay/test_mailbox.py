import pytest

from relay import Hindrance, Waiting
from relay.protocol import mailbox
from relay.protocol.links import Durability
from relay.protocol.mailbox import REWRITE_AFTER
from relay.protocol.parking import WIPE_GAP
from relay.protocol.topics import PAGE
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
    assert 0 < len(slots(net)) <= PAGE
    b.connect()
    net.run(3)
    assert b.texts() == [str(number) for number in range(40)]
    b.drop()
    a.connect()
    net.run(5)
    assert not slots(net)
    assert a.status().members[0].backlog == 0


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
    net.hubs[0].durability = a.sync.link("").durability = Durability.PUBLIC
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


def test_a_member_that_is_gone_for_good_costs_ever_less_and_starves_nobody(monkeypatch):
    monkeypatch.setattr(mailbox, "CAPACITY", 800_000)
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
    assert sum(retain for *_, retain in later) <= 2  # Its index, as what is left doubles.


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


def with_a_full_mailbox(durability=Durability.OUTSIDE):
    net = Net()
    net.hubs[0].durability = durability
    a, b = net.group(2)
    b.disconnect()
    for _ in range(50):
        a.send(bytes(22_400))
    net.run(5)
    a.connect()
    net.run(5)
    return net, a, b


def test_reconnecting_does_not_write_a_full_mailbox_again():
    net, a, b = with_a_full_mailbox()
    began = net.now
    for _ in range(5):
        a.crash()
        a.connect()
        net.run(5)
    assert net.traffic(began) < 20_000
    a.drop()
    b.connect()
    net.run(1)
    assert len(b.bodies()) == 50


@pytest.mark.parametrize("loss", ["amnesia", "amnesia, then a brief connection", "one slot"])
def test_a_mailbox_lost_while_its_sender_was_away_is_unparked_until_written_again(loss):
    net, a, b = with_a_full_mailbox()
    a.disconnect()
    if loss == "one slot":
        del net.retained[slots(net)[0]]
        net.run(REWRITE_AFTER)
    else:
        net.retained.clear()
    if "brief" in loss:  # Long enough for a greeting, and not for the slots.
        a.connect()
        net.run(1.5)
    a.connect()
    net.run(0.5)
    assert a.status().members[0].unparked == Waiting(50, Hindrance.SENDING)
    net.run(5)
    assert not a.status().members[0].unparked
    a.drop()
    b.connect()
    net.run(1)
    assert len(b.bodies()) == 50


@pytest.mark.parametrize("durability", [Durability.OUTSIDE, Durability.PUBLIC])
def test_a_mailbox_that_vanishes_under_a_connected_sender_is_back_in_a_day(durability):
    net, _, _ = with_a_full_mailbox(durability)
    mailbox_topics = {topic for topic in net.retained if "/hi/" not in topic}
    for _ in range(2):
        net.retained.clear()
        net.run(REWRITE_AFTER + 5)
        assert mailbox_topics <= net.retained.keys()


def test_a_sender_that_sees_the_broker_wiped_parks_again_ever_more_slowly():
    net, a, b = with_a_full_mailbox()

    def wipe():
        for topic in list(net.retained):
            net.publish(b, topic, b"", True)
        net.run(1)
        assert a.status().members[0].unparked == Waiting(50, Hindrance.SENDING)

    for wait, is_parked in ((2, True), (4, True), (4, False), (WIPE_GAP * 2, True), (2, True)):
        wipe()
        net.run(wait)
        assert bool(slots(net)) == is_parked != bool(a.status().members[0].unparked)
    wipe()
    a.hand_over()
    a.drop()
    b.connect()
    net.run(1)
    assert len(b.bodies()) == 50


@pytest.mark.parametrize(("lost", "visits"), [(slice(None), 2), (slice(3, 4), 3)])
def test_a_mailbox_that_its_recipient_found_wanting_is_written_again(lost, visits):
    net, a, b = with_a_full_mailbox()
    for topic in slots(net)[lost]:
        del net.retained[topic]
    a.disconnect()  # Its last greeting vouches for slots that are gone.
    take_turns(net, b, *[a, b] * (visits - 1))
    assert len(b.bodies()) == 50


def test_a_mailbox_that_its_recipient_has_begun_on_is_not_written_again():
    net, a, b = with_a_full_mailbox()
    a.disconnect()
    b.shape(kbit=1000)
    b.connect()
    net.run(4)
    b.disconnect()
    assert 0 < len(b.bodies()) < 50
    began = net.now
    take_turns(net, a)
    assert net.traffic(began) < 20_000


def parked_in_pages(count=100):
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    bodies = [bytes([number % 256]) * 20_000 for number in range(count)]
    for body in bodies:
        a.send(body)
    a.disconnect()
    return net, a, b, bodies


def test_pages_come_in_order_once_and_are_erased_however_the_broker_orders_them():
    net, a, b, bodies = parked_in_pages(300)
    net.retained = dict(reversed(net.retained.items()))
    before = b.down.carried
    b.connect()
    net.run(5)
    assert b.bodies() == bodies
    assert b.down.carried - before < 1.05 * sum(map(len, bodies))
    b.disconnect()
    a.connect()
    net.run(5)
    assert not [topic for topic in net.retained if "/hi/" not in topic]


def test_both_sides_know_what_did_not_fit(monkeypatch):
    monkeypatch.setattr(mailbox, "CAPACITY", 1_200_000)
    net, a, b, bodies = parked_in_pages()
    assert a.status().members[0].unparked == Waiting(40, Hindrance.FULL)
    b.connect()
    net.run(5)
    assert b.bodies() == bodies[:60]
    assert b.status().members[0].awaited == Waiting(40, Hindrance.FULL)
    b.disconnect()
    for device in (a, b):
        device.connect()
        net.run(5)
        device.disconnect()
    assert b.bodies() == bodies
    assert not a.status().members[0].unparked
    assert not b.status().members[0].awaited


def test_a_page_that_the_broker_lost_is_reported_and_then_asked_of_its_author():
    net, a, b, bodies = parked_in_pages()
    del net.retained[a.sync.state.topics.outgoing(b.me.device, PAGE + 1)]
    b.connect()
    net.run(10)
    assert b.status().members[0].awaited.why is Hindrance.LOST
    a.connect()
    net.run(10)
    assert b.bodies() == bodies


@pytest.mark.parametrize("lost", [0, 2], ids=["first", "last"])
def test_a_slot_that_the_broker_lost_is_reported_with_no_index(lost):
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    net.run(1)
    for body in (bodies := [bytes([number]) * 20_000 for number in range(6)]):
        a.send(body)
    a.disconnect()
    del net.retained[a.sync.state.topics.outgoing(b.me.device, lost)]
    for _ in range(2):
        b.crash()
        b.connect()
        net.run(1)
        assert not b.status().members[0].awaited  # It may be on its way.
        net.run(5)
        assert b.status().members[0].awaited == Waiting(0, Hindrance.LOST)
    take_turns(net, a)
    assert b.bodies() == bodies
    assert not b.status().members[0].awaited


def test_chat_from_before_a_device_joined_is_not_awaited():
    net = Net()
    a, _ = net.group(2)
    a.send("earlier")
    late = net.device()
    late.join(a.invite())
    net.run(5)
    a.disconnect()
    net.run(10)
    assert [member.awaited for member in late.status().members] == [None, None]


def test_the_pages_of_a_removed_device_are_erased():
    net, a, b, _ = parked_in_pages()
    b.remove(a)
    b.connect()
    net.run(5)
    assert not b.bodies()
    assert not [topic for topic in net.retained if "/box/" in topic]


def test_a_trickle_behind_many_pages_shares_slots():
    net, a, b, bodies = parked_in_pages()
    a.connect()
    for number in range(200):
        a.send(str(number))
        net.run(1)
    assert len(slots(net)) < 50 + 2 * PAGE
    a.drop()
    b.connect()
    net.run(5)
    assert b.bodies() == bodies + [b"%d" % number for number in range(200)]


def test_a_burst_between_two_trickles_is_parked_once():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    trickle = [b"%d" % number for number in range(PAGE + 4)]
    burst = [bytes([number]) * 20_000 for number in range(100)]
    for bodies in (*zip(trickle), burst, *zip(trickle)):
        for body in bodies:
            a.send(body)
        net.run(1)
    parked = sum(len(payload) for *_, payload, retain in net.published if retain)
    assert parked < 1.15 * sum(map(len, burst))
    a.drop()
    b.connect()
    net.run(5)
    assert b.bodies() == trickle + burst + trickle


def take_turns(net, *devices):
    for device in devices:
        if not device.link:
            device.connect()
        net.run(15)
        device.disconnect()


@pytest.mark.parametrize("count", [3, 300], ids=["one page", "pages"])
@pytest.mark.parametrize("suspected", [True, False], ids=["suspected", "snapshot"])
def test_a_restored_sender_leaves_what_it_had_parked_for_its_recipient(suspected, count):
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    a.send("before")
    net.run(5)
    backup, parked = a.backup(), [f"{number} {'x' * 10_000}" for number in range(count)]
    for each in parked:
        a.send(each)
    net.run(10)
    a.crash() if suspected else a.disconnect()
    a.restore(backup)
    if suspected:
        with a.step() as sync:
            sync.doubt()
    a.send("after")
    take_turns(net, a)
    a.crash()
    take_turns(net, a)
    assert a.status().members[0].unparked.why is Hindrance.RESTORED
    take_turns(net, b)
    assert b.texts() == ["before", *parked]
    take_turns(net, a, b)
    assert b.texts() == ["before", *parked, "after"]


def test_a_store_that_only_looks_restored_parks_at_once():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    a.send("before")
    a.disconnect()
    a.restore(a.backup())
    with a.step() as sync:
        sync.doubt()
    a.send("after")
    take_turns(net, a, b)
    assert b.texts() == ["before", "after"]


def parked_pages():
    """A sender whose absent member has more than a page parked, and the bodies."""
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    sent = [a.send(net.random.randbytes(40_000)).body for _ in range(PAGE + 6)]
    net.run(10)
    return net, a, b, sent


@pytest.mark.parametrize("ending", ["/2", "/index", "/1/1"])
@pytest.mark.parametrize("left", [None, b"an older frame"])
def test_what_the_broker_lost_in_silence_is_parked_again_before_going(ending, left):
    net, a, b, sent = parked_pages()
    topic = next(topic for topic in net.retained if topic.endswith(ending))
    net.publish(None, topic, left or b"", True)
    a.disconnect()
    assert a.status().members[0].unparked is None
    b.connect()
    net.run(5)
    assert b.bodies() == sent


@pytest.mark.parametrize("ending", ["/2", "/index"])
def test_what_the_broker_confirms_and_never_keeps_is_not_parked(ending):
    net, a, b, sent = parked_pages()

    class Leaky(dict):
        def __setitem__(self, topic, payload):
            if not topic.endswith(ending):
                super().__setitem__(topic, payload)

    net.retained = Leaky({t: p for t, p in net.retained.items() if not t.endswith(ending)})
    a.disconnect()
    b.connect()
    net.run(30)
    assert a.status().members[0].unparked.events == len(sent) - len(b.bodies()) > 0


def test_a_whole_mailbox_is_not_written_again_and_is_read_anew_for_each_departure():
    net, a, b, sent = parked_pages()
    began = net.now
    a.hand_over()
    assert net.traffic(began) < 1000
    net.run(10)
    del net.retained[slots(net)[0]]
    a.disconnect()
    b.connect()
    net.run(5)
    assert b.bodies() == sent
