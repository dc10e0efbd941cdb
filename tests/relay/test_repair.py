from relay.protocol.pace import PUBLIC_RATE
from tests.relay.simulation import Net


def test_one_member_repairs_a_gap_when_its_author_is_gone():
    net = Net()
    author, late, *others = net.group(6)
    late.disconnect()
    bodies = [bytes([number]) * 10_000 for number in range(100)]
    for body in bodies:
        author.send(body)
    net.run(5)
    author.drop()
    net.restart_broker()
    net.run(10)
    began = net.now
    late.connect()
    net.run(1)
    assert late.bodies() == others[0].bodies() == bodies
    assert net.traffic(began) < 1.1 * sum(map(len, bodies))


def test_a_lost_last_frame_is_noticed():
    net = Net()
    a, b = net.group(2)
    net.loss = 1
    a.send("last")
    net.loss = 0
    net.run(3)
    assert b.texts() == ["last"]


def test_a_flood_waits_for_a_receiver_that_is_not_acknowledging():
    net = Net()
    a, b = net.group(2)
    net.cut, began = {b}, net.now
    for _ in range(300):
        a.send(bytes(20_000))
        net.run(0.003)
    assert net.traffic(began) < 1.2e6
    net.cut = set()
    net.run(5)
    assert len(b.bodies()) == 300


def test_a_public_broker_is_never_sent_more_than_its_rate():
    net = Net()
    a, b = net.group(2)
    a.sync.link("").outbox.pace.begin(None, ceiling=PUBLIC_RATE, learns=True)
    began = net.now
    for number in range(400):
        a.send(bytes(500_000 if number == 100 else 100))
        net.run(0.01)
    net.run(10)
    assert len(b.bodies()) == 400
    times = [when for when, sender, *_ in net.published if sender is a and when >= began]
    assert min(y - x for x, y in zip(times, times[PUBLIC_RATE:], strict=False)) > 0.999


def test_a_receiver_starts_at_the_floor_of_what_was_pruned():
    net = Net()
    a, b = net.group(2)
    a.send("seen")
    net.run(1)
    b.disconnect()
    a.drop()
    a.send("expired")
    a.send("board", permanent=True)
    net.run(100)
    a.send("recent")
    with a.step() as sync:
        sync.state.logs.prune(50)
    a.connect()
    b.connect()
    net.run(5)
    assert sorted(b.texts()) == ["board", "recent", "seen"]
    assert a.status().members[0].backlog == 0


def test_a_log_that_was_pruned_whole_carries_on():
    net = Net()
    a, b = net.group(2)
    a.drop()
    a.send("expired")
    with a.step() as sync:
        sync.state.logs.prune(-1)
    assert not a.db.execute("SELECT * FROM relay_entries").fetchall()
    a.connect()
    net.run(5)
    a.send("next")
    net.run(0.1)
    assert b.texts() == ["next"]


def test_status_does_not_count_a_long_backlog_again_after_each_event():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    for _ in range(300):
        a.send("old")
    assert a.status().members[0].backlog == 300
    a.send("new")
    steps = []
    a.db.set_progress_handler(lambda: steps.append(1), 1)
    assert a.status().members[0].backlog == 301
    assert len(steps) < 100
    b.connect()
    net.run(5)
    assert a.status().members[0].backlog == 0
