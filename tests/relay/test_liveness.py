from relay.protocol.frames import MAX_PACKED_PRESENCE
from tests.relay.simulation import Net


def online(device):
    return [member.online for member in device.status().members]


def test_a_will_is_only_a_hint():
    net = Net()
    a, b = net.group(2)
    net.publish(b, *b.sync.state.topics.will, False)
    net.run(10)
    assert online(a) == [True]
    b.drop()
    net.run(3)
    assert online(a) == [False]


def test_a_partition_is_noticed_and_heals_with_no_reconnection():
    net = Net()
    a, b = net.group(2)
    net.cut = {a}
    net.run(110)
    assert online(a) == online(b) == [False]
    net.cut = set()
    net.run(110)
    assert online(a) == online(b) == [True]


def test_lost_presence_is_fetched():
    net = Net()
    a, b = net.group(2)
    net.loss = 1
    a.set_presence(b"missed", urgent=False)
    net.run(1)
    net.loss = 0
    a.send("anything")
    net.run(2)
    assert b.presences == {a.fingerprint: b"missed"}


def test_the_largest_presence_reaches_an_absent_member():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    state = net.random.randbytes(MAX_PACKED_PRESENCE - 32)  # zlib adds a little.
    a.set_presence(state)
    net.run(2)
    a.drop()
    b.connect()
    net.run(1)
    assert b.presences == {a.fingerprint: state}
    assert online(b) == [False]


def test_two_idle_devices_say_little():
    net = Net()
    a, b = net.group(2)
    for device in (a, b):
        device.send("chat")
        device.send("board", permanent=True)
    net.run(3)
    quiet = net.now
    net.run(1800)
    times = [when for when, *_ in net.published if when >= quiet]
    assert max(net.traffic(when, when + 15) for when in times) <= 600
    assert online(a) == online(b) == [True]


def test_acknowledgements_ride_on_replies():
    net = Net()
    a, b = net.group(2)
    before = len(net.published)
    for _ in range(20):
        a.send("message")
        net.run(0.002)
        b.send("arrived", urgent=False)
        b.set_presence(net.random.randbytes(9), urgent=False)
        net.run(0.01)
        b.send("delivered")
        net.run(0.3)
    assert len(net.published) - before == 40


def test_a_large_group_converges_with_one_acknowledgement_from_each_member():
    net = Net()
    author, *others = net.group(12)
    before = len(net.published)
    event = author.send("to all")
    net.run(5)
    assert author.replica.acknowledged(event.id) == {other.fingerprint for other in others}
    assert len(net.published) - before == 12


def test_a_heartbeat_goes_to_one_member_and_tells_it_what_it_missed():
    net = Net()
    a, b, c = net.group(3)
    net.cut = {c}
    a.send("missed")
    net.run(0.1)
    a.drop()  # Before it parks.
    net.cut = set()
    net.run(70)
    assert c.texts() == ["missed"]
    a.connect()
    net.run(10)
    before = len(net.published)
    net.run(300)
    assert all(topic.endswith("/now") for _, _, topic, _, _ in net.published[before:])
    assert online(a) == online(b) == online(c) == [True, True]
