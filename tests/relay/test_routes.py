"""Many brokers in the simulation: choosing one, losing one, and going through a member."""

import pytest

from relay.protocol.directory import Directory
from relay.protocol.frames import MAX_CARRIERS
from relay.protocol.links import Durability
from tests.relay.simulation import Net

NEAR, FAR = 0.001, 0.04  # Seconds each way.


def mail(hub, device):
    inbox = device.sync.state.topics.inbox.removesuffix("now")
    return [topic for topic in hub.retained if topic.startswith(inbox) and topic[-1].isdigit()]


def frames_since(net, began):
    return [(by, topic) for when, by, topic, *_ in net.published if when >= began]


@pytest.mark.parametrize("delays", [(NEAR, FAR), (FAR, NEAR), (FAR, FAR, NEAR)])
def test_a_frame_goes_once_by_the_quickest_broker(delays):
    net = Net(delays=delays)
    a, b, c = net.group(3)
    began = net.now
    a.send("quick")
    net.run(FAR)
    assert b.texts() == c.texts() == ["quick"]
    assert frames_since(net, began) == [(a, a.sync.state.topics.everyone)]
    assert a.path(b).broker == net.hubs[delays.index(NEAR)].key


def test_each_member_is_reached_by_its_own_best_broker():
    net = Net(delays=(FAR, NEAR))
    a, near, far = net.spread([0, 1], [0, 1], [0])
    a.send("x")
    net.run(FAR)
    assert (near.texts(), far.texts()) == (["x"], [])
    net.run(1)
    assert (far.texts(), near.doubles) == (["x"], 0)


@pytest.mark.parametrize("gap", [0.3, 5])
def test_a_second_broker_adds_at_most_a_tenth_to_the_bytes(gap):
    def cost(delays):
        net = Net(delays=delays)
        a, b = net.group(2)
        began = net.now
        for _ in range(30):
            a.send(bytes(250))
            net.run(0.1)
            b.send(bytes(120))
            net.run(gap)
        assert len(a.bodies()) == len(b.bodies()) == 60
        return net.traffic(began)

    assert cost((NEAR, FAR)) <= 1.1 * cost((NEAR,))


@pytest.mark.parametrize("delays", [(NEAR, NEAR), (NEAR, FAR), (FAR, FAR)])
@pytest.mark.parametrize("silently", [False, True], ids=["killed", "silent"])
@pytest.mark.parametrize("victim", [0, 1])
def test_losing_either_broker_in_a_burst_delays_nothing_by_a_second(victim, silently, delays):
    net = Net(delays=delays)
    a, b, c = net.group(3)
    sent = []
    for number in range(100):
        if number == 20:
            net.hubs[victim].silent = True
            if not silently:
                net.kill(net.hubs[victim])
        if number < 50:
            sent.append(f"{number:02}")
            a.send(sent[-1])
            b.send(sent[-1])
        net.run(0.02)
        due = max(0, number - 48)
        assert b.texts(a)[:due] == c.texts(a)[:due] == a.texts(b)[:due] == sent[:due]
    assert b.texts(a) == c.texts(b) == sent
    assert not any(device.doubles for device in net.devices)


def test_a_lone_message_into_a_silent_broker_is_not_left_there():
    net = Net(delays=(NEAR, FAR))
    a, b = net.group(2)
    net.hubs[0].silent = True
    a.send("alone")
    net.run(1)
    assert b.texts() == ["alone"]
    net.revive(net.hubs[0])
    net.run(2)
    assert a.path(b).broker == b.path(a).broker == net.hubs[0].key


def test_a_member_that_silently_loses_one_broker_is_reached_by_the_other():
    net = Net(delays=(NEAR, FAR))
    a, b = net.group(2)
    b.sessions[net.hubs[0]].broken = True
    a.send("round about")
    net.run(3)
    assert b.texts() == ["round about"]
    net.run(30)
    a.send("at once")
    net.run(0.1)
    assert b.texts() == ["round about", "at once"]


def test_a_dead_broker_holds_up_neither_joining_nor_leaving():
    net = Net(delays=(NEAR, NEAR))
    (a,) = net.group(1)
    net.hubs[0].silent = True
    b = net.device()
    b.join(a.invite())
    net.run(0.1)
    assert a.path(b).broker == net.hubs[1].key
    b.disconnect()
    a.send("parked")
    began = net.now
    a.disconnect()
    assert net.now - began < 1
    b.connect()
    net.run(1)
    assert b.texts() == ["parked"]


def with_one_away(reach=(0, 1)):
    net = Net(delays=(NEAR, FAR))
    net.hubs[0].durability = Durability.EMBEDDED
    a, b = net.spread([0, 1], reach)
    b.disconnect()
    net.run(1)
    a.send("kept")
    net.run(5)
    return net, a, b


def test_mail_is_parked_only_where_it_is_likeliest_to_last():
    net, _, b = with_one_away()
    assert [len(mail(hub, b)) for hub in net.hubs] == [0, 1]


def test_mail_is_also_parked_where_its_recipient_last_was():
    net, a, b = with_one_away(reach=[0])
    a.drop()
    b.connect()
    net.run(1)
    assert b.texts() == ["kept"]
    a.connect()
    net.run(10)
    assert [mail(hub, b) for hub in net.hubs] == [[], []]


@pytest.mark.parametrize("how", ["killed", "unlisted", "silent"])
def test_mail_is_parked_again_when_its_broker_goes(how):
    net, a, b = with_one_away()
    if how == "unlisted":
        a.dial(net.hubs[:1])
    net.hubs[1].silent = True
    if how == "killed":
        net.kill(net.hubs[1])
    net.run(20)
    assert a.status().members[0].unparked is None
    a.drop()
    b.connect()
    net.run(1)
    assert b.texts() == ["kept"]


def test_what_was_parked_before_links_had_keys_is_delivered_and_erased():
    net = Net(delays=(0, 0))
    unnamed, named = net.hubs
    a, b = net.spread([0], [0])
    b.disconnect()
    a.send("old")
    a.disconnect()
    named.retained = unnamed.retained
    assert mail(named, b)
    for device in (b, a):
        device.reach = [named]
        device.crash()
        device.connect()
        net.run(10)
        assert b.texts() == ["old"]
    assert not mail(named, b)


def test_a_device_that_slept_through_a_move_learns_of_it_at_the_old_broker():
    net = Net(delays=(NEAR, NEAR))
    old, new = net.hubs
    a, b = net.spread([0], [0])
    a.change_brokers(Directory.add, old.broker)
    net.run(5)
    b.disconnect()
    a.change_brokers(Directory.add, new.broker)
    a.change_brokers(Directory.remove, old.broker.urls[0])
    a.dial([new])
    b.connect()
    net.run(1)
    assert b.listed() == [new.broker]


def chain(carriers):
    """Neighbours share a broker, and no other two do."""
    net = Net(delays=[NEAR] * (carriers + 1))
    return net, net.spread([0], *([n, n + 1] for n in range(carriers)), [carriers])


@pytest.mark.parametrize("carriers", [1, MAX_CARRIERS])
def test_events_presence_receipts_and_calls_go_through_members(carriers):
    net, (a, *between, z) = chain(carriers)
    assert a.path(z).through == tuple(device.fingerprint for device in between)
    event = a.send("hello")
    z.set_presence(b"here")
    assert z.send_direct(a, bytes(200_000))
    net.run(0.1)
    assert z.texts() == ["hello"]
    assert a.presences[z.fingerprint] == b"here"
    assert a.directs == [(z.fingerprint, "call", bytes(200_000))]
    assert not any(device.directs for device in between)
    net.run(1.5)
    assert z.fingerprint in a.replica.acknowledged(event.id)


def test_a_greeting_does_not_stand_in_for_what_must_be_carried():
    net, (a, _, z) = chain(1)
    event = a.send("hello")
    net.run(0.1)
    z.set_presence(b"idle", urgent=False)
    with z.step() as sync:
        sync.liveness.greet()
    net.run(1.1)
    assert a.presences[z.fingerprint] == b"idle"
    assert z.fingerprint in a.replica.acknowledged(event.id)


def test_one_member_carries_a_frame_to_several():
    net = Net(delays=(NEAR, NEAR))
    a, _, *beyond = net.spread([0], [0, 1], [1], [1], [1])
    a.send("to all")
    net.run(0.1)
    assert [device.texts() for device in beyond] == [["to all"]] * 3


def test_past_the_last_hop_events_still_spread_from_member_to_member():
    net, (a, *_, z) = chain(MAX_CARRIERS + 1)
    assert a.path(z) is None
    a.send("far")
    net.run(150)
    assert z.texts() == ["far"]


def test_a_ring_of_brokers_makes_no_storm_and_survives_a_carrier():
    net = Net(delays=[NEAR] * 4)
    a, left, z, right = net.spread([0, 1], [1, 2], [2, 3], [3, 0])
    began = net.now
    a.send("once")
    net.run(5)
    assert len(frames_since(net, began)) == 8  # Two pushes, two legs, and as many back.
    carrier, other = (left, right) if a.path(z).through == (left.fingerprint,) else (right, left)
    carrier.drop()
    a.send("twice")
    net.run(1)
    assert (z.texts(), a.path(z).through) == (["once", "twice"], (other.fingerprint,))


def test_a_member_goes_offline_with_its_only_carrier():
    net, (a, carrier, z) = chain(1)
    carrier.disconnect()
    net.run(1)
    assert not any(member.online for member in a.status().members)
    assert not a.send_direct(z, b"x")
    a.send("later")
    carrier.connect()
    net.run(1)
    assert z.texts() == ["later"]


def test_a_replayed_frame_is_not_carried_again():
    net, (a, carrier, z) = chain(1)
    began = net.now
    a.send_direct(z, b"once")
    net.run(1)
    (_, _, topic, payload, _), _ = [each for each in net.published if each[0] >= began]
    began = net.now
    for _ in range(20):
        carrier.receive((topic, payload, False))
    net.run(1)
    assert (frames_since(net, began), len(z.directs)) == ([], 1)


def test_a_removal_crosses_a_carrier_and_ends_its_carrying():
    net = Net(delays=(NEAR, NEAR))
    a, carrier, z, removed = net.spread([0], [0, 1], [1], [1])
    a.remove(removed)
    a.send("after")
    net.run(5)
    assert (z.names(), z.texts(), removed.texts()) == (["d0", "d1"], ["after"], [])
    a.remove(carrier)
    net.run(5)
    assert a.path(z) is None


def delays_of(net, a, b, seconds):
    """Of five messages a second."""
    sent, delays = [], []
    for number in range(10 * (seconds + 10)):
        if number % 2 == 0 and number < 10 * seconds:
            sent.append(net.now)
            a.send(str(len(sent)))
        net.run(0.1)
        delays += [net.now - when for when in sent[len(delays) : len(b.bodies(a))]]
    assert b.texts(a) == [str(number + 1) for number in range(len(sent))]
    assert not b.doubles
    return delays


@pytest.mark.parametrize("count", [2, 3])
def test_another_member_takes_over_from_a_carrier_that_falls_silent(count):
    net = Net(delays=(NEAR, NEAR))
    a, *carriers, b = net.spread([0], *[[0, 1]] * count, [1])
    (carrier,) = [each for each in carriers if a.path(b).through == (each.fingerprint,)]
    for session in carrier.sessions.values():
        session.broken = True
    assert max(delays_of(net, a, b, 15)) < 5


@pytest.mark.parametrize("victims", [[0], [1], [0, 1]], ids=["sender", "receiver", "both"])
def test_a_broker_that_answers_pings_and_drops_frames_is_avoided_until_it_mends(victims):
    net = Net(delays=(NEAR, FAR))
    a, b = net.group(2)
    deliver, deaf = net.deliver, [net.devices[n].sessions[net.hubs[0]] for n in victims]
    net.deliver = lambda session, *message: session in deaf or deliver(session, *message)
    delays = delays_of(net, a, b, 30)
    assert max(delays) < 5
    assert max(delays[50:]) < 0.5
    deaf.clear()
    net.run(15)
    assert a.path(b).broker == b.path(a).broker == net.hubs[0].key


@pytest.mark.parametrize("hop", [0, 1])
def test_either_of_two_carriers_in_a_row_is_replaced_when_it_falls_silent(hop):
    net = Net(delays=[NEAR] * 3)
    a, *carriers, b = net.spread([0], [0, 1], [0, 1], [1, 2], [1, 2], [2])
    (carrier,) = [each for each in carriers if a.path(b).through[hop] == each.fingerprint]
    for session in carrier.sessions.values():
        session.broken = True
    assert max(delays_of(net, a, b, 5)) < 10
