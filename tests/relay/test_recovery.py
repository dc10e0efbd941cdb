"""Restores, lost stores and wrong clocks, in the simulation."""

import pytest

from relay import SCHEMA
from relay.protocol.frames import Frame, Head
from relay.protocol.recovery import STALLED, Recovery
from tests.relay.simulation import APPLIED, Net
from tests.relay.storms import Storm

DAY = 86400
YEAR = 365 * DAY


def prune(device, age):
    with device.step() as sync:
        while sync.prune(age) is not None:
            pass


def doubted(device):
    """The start of each event that may be a repeat. Its own are for the application to judge."""
    covers = device.sync.recovery.repeats.covers
    authors = {each.fingerprint: each.me.device for each in device.net.devices}
    rows = device.db.execute("SELECT author, id, body FROM applied").fetchall()
    return {
        body[:6]
        for author, event_id, body in rows
        if author == device.fingerprint or covers(authors[author], event_id)
    }


class Reading(Storm):
    """Devices read as soon as they may, and are restored once the others hold their receipts."""

    def __init__(self, seed, steps):
        self.handed = set()  # Outside the databases, as a reader's memory is.
        self.repeats = set()
        super().__init__(seed, steps)

    def read(self, device):
        receipts = [body for body in device.bodies(device) if body.startswith(b"read ")]
        read = {number for body in receipts for number in body.split()[1:]}
        mail = {body[:6] for body in device.bodies(kind="chat") if not body.startswith(b"read ")}
        if (unread := mail - read) and not device.sync.recovery.active:
            letters = {(device, number) for number in unread}
            for _, number in letters & self.handed:
                assert number in doubted(device), "mail was handed over twice, and unmarked"
                self.repeats.add(number)
            self.handed |= letters
            device.send(b" ".join([b"read", *sorted(unread)]))

    def send(self, device):
        super().send(device)
        self.read(self.random.choice(self.members))

    def jump(self, device):
        """Nothing here is a day old, whatever the clock says after a reboot."""
        device.skew, device.boots = self.random.choice((-YEAR, 0, YEAR)), device.boots + 1
        self.crash(device)
        prune(device, DAY)

    def join(self, _):
        """The members stay the same, so that some member always holds the receipts."""

    remove = join

    def restore(self, device):
        if device not in self.backups:
            self.backups[device] = device.backup()
            return
        net = self.net
        faults = net.loss, net.duplication, net.reordering, net.crashes
        self.calm()
        self.restored.add(device)
        device.restore(self.backups[device])
        with device.step() as sync:
            sync.doubt()
        device.connect()
        for step in [0.001] * 50 + [0.5] * 10:
            self.read(device)
            net.run(step)
        net.loss, net.duplication, net.reordering, net.crashes = faults

    def check(self):
        for device in self.members:
            assert not device.sync.recovery.active, "mail is held for ever"
            for (author, kind), sent in self.sent.items():
                got = set(device.bodies(author, kind))
                assert {body for body, _, _ in sent} <= got, "an event was lost"


@pytest.mark.parametrize("seed", range(1, 3))
def test_nothing_is_read_twice_or_lost_under_restores_and_wrong_clocks(seed):
    assert not Reading(seed, 120).repeats


def test_handing_over_at_once_after_a_restore_fails_the_simulation(monkeypatch):
    monkeypatch.setattr(Recovery, "review", lambda _: None)
    assert any(Reading(seed, 120).repeats for seed in range(1, 5))


@pytest.mark.parametrize("is_suspected", [True, False])
def test_what_may_have_been_read_is_known_when_the_members_go_in_mid_recovery(is_suspected):
    net = Net()
    a, b = net.group(2)
    backup = b.backup()
    a.send("old")
    net.run(5)
    b.send("read it")
    net.run(5)
    assert b"old" not in doubted(b)
    b.restore(backup)
    a.sync.repair.serve = lambda *_: None
    if is_suspected:
        with b.step() as sync:
            sync.doubt()
    b.connect()
    net.run(1)
    assert b.sync.recovery.active
    a.disconnect()
    net.run(2 * STALLED)
    assert not (b.sync.recovery.active or b.texts(b))
    a.boot()
    b.crash()
    for device in (a, b):
        device.connect()
    net.run(5)
    a.send("new")
    net.run(5)
    newcomer = net.device()
    newcomer.join(a.invite())
    b.drop()
    net.run(5)
    newcomer.send("hello")
    net.run(5)
    b.connect()
    net.run(5)
    assert {b"old", b"new", b"hello"} - doubted(b) == {b"new", b"hello"} <= set(b.bodies())


def test_a_restore_that_nobody_suspected_is_found_before_any_mail_comes_again():
    net = Net()
    a, b = net.group(2)
    backup = b.backup()
    for _ in range(20):
        a.send(bytes(30_000))
    net.run(5)
    b.send("read them all")
    net.run(5)
    b.restore(backup)
    b.connect()
    while len(b.bodies(a)) < 20:
        net.run(0.001)
        assert not b.bodies(a) or b.bodies(b) or b.sync.recovery.active
    net.run(1)
    assert not b.sync.recovery.active


def test_a_restored_device_waits_for_answers_that_are_queued_behind_parked_mail():
    net = Net()
    a, b = net.group(2)
    backup = b.backup()
    b.send("read it")
    net.run(5)
    b.disconnect()
    for _ in range(40):
        a.send(bytes(40_000))
    net.run(5)
    b.restore(backup)
    b.shape(128, 0.1)
    with b.step() as sync:
        sync.doubt()
    b.connect()
    while b.sync.recovery.active:
        net.run(0.5)
    assert b.texts(b) == ["read it"]


def test_a_break_of_the_link_does_not_end_recovering():
    net = Net()
    _, b = net.group(2)
    backup = b.backup()
    b.send("read it")
    net.run(5)
    b.restore(backup)
    b.connect()
    while not b.sync.recovery.active:
        net.run(0.0001)
    b.drop()
    net.run(1)
    b.connect()
    while b.sync.recovery.active:
        net.run(0.0001)
    assert b.texts(b) == ["read it"]


def test_a_member_cannot_keep_a_device_recovering():
    net = Net()
    a, b = net.group(2)
    a.sync.repair.serve = lambda *_: None
    a.forge(Frame(heads=[Head(b.me.device + bytes(8), 5, b"")]), b)
    net.run(1)
    assert b.sync.recovery.active
    net.run(STALLED)
    assert not b.sync.recovery.active


def test_entries_age_while_the_program_is_stopped_but_not_by_the_wall_clock():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    a.drop()
    a.send("old")
    net.run(1)
    net.now += 3 * DAY
    a.skew = -YEAR
    a.boot()
    a.send("new")
    prune(a, 2 * DAY)
    a.connect()
    b.connect()
    net.run(5)
    assert b.texts() == ["new"]


def lose_store(device):
    relay_id = device.replica.group.relay_id
    device.drop()
    device.db.executescript(
        f"DROP TABLE relay_records; DROP TABLE relay_entries; DROP TABLE applied; {SCHEMA}{APPLIED}"
    )
    device.boot()
    with device.step():
        device.replica.reclaim(relay_id, "host")


@pytest.mark.parametrize("which", [0, 2])
def test_a_lost_store_is_recovered_from_members_that_it_never_meets(which):
    net = Net()
    devices = net.group(3)
    lost, other = devices[which], devices[1]
    lost.send("pruned")
    net.run(100)
    lost.send("kept")
    lost.send("board", permanent=True)
    net.run(5)
    for device in devices:
        prune(device, 50)
        device.disconnect()
    lose_store(lost)
    for device in (lost, other, lost):
        device.connect()
        net.run(5)
        device.disconnect()
    assert (lost.replica.group.name, len(lost.names())) == (lost.name, 2)
    for device in devices:
        device.connect()
    net.run(5)
    lost.send("new")
    net.run(5)
    assert sorted(lost.texts()) == ["board", "kept", "new"]
    assert other.texts()[-1] == "new"
    assert all("/hi/" in topic for topic in net.retained)


@pytest.mark.parametrize("lost", [False, True])
def test_pages_reach_a_device_that_has_forgotten_what_came_before_them(lost):
    net = Net()
    a, b = net.group(2)
    backup = b.backup()
    bodies = [bytes([number]) * 40_000 for number in range(45)]
    for number, body in enumerate(bodies):
        a.send(body)
        if number == 5:
            net.run(5)
            b.disconnect()
    a.disconnect()
    lose_store(b) if lost else b.restore(backup)
    for device in (b, a) * 3 + (b,):
        device.connect()
        net.run(10)
        device.disconnect()
    assert b.bodies() == bodies


@pytest.mark.parametrize(("lost", "more"), [(True, 0), (False, 0), (False, 1), (False, 20)])
def test_pages_that_their_sender_has_forgotten_are_erased(lost, more):
    net = Net()
    a, b = net.group(2)
    backup = a.backup()
    b.disconnect()
    old = [bytes([number]) * 40_000 for number in range(60)]
    for body in old:
        a.send(body)
    a.disconnect()
    net.run(5)
    lose_store(a) if lost else a.restore(backup)
    a.connect()
    net.run(1)
    new = [bytes([100 + number]) * 40_000 for number in range(more)]
    for body in new:
        a.send(body)
    for device in (a, b) * 4:
        device.link or device.connect()
        net.run(20)
        device.disconnect()
    assert set(b.bodies()) >= set(new or old)
    assert not b.status().members[0].awaited
    assert [topic for topic in net.retained if "/box/" in topic or "index" in topic] == []


@pytest.mark.parametrize("younger", [[], ["kept"], ["x" * 20_000] * 50], ids="012")
def test_what_is_pruned_is_taken_off_the_broker(younger):
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    a.send("given up")
    net.run(100)
    for each in younger:
        a.send(each)
    a.connect()  # So that the old and the young share a slot.
    net.run(10)
    prune(a, 50)
    net.run(10)
    a.drop()
    b.connect()
    net.run(5)
    assert b.texts() == younger


def test_losing_its_store_does_not_bring_a_removed_device_back():
    net = Net()
    a, stolen = net.group(2)
    a.remove(stolen)
    a.send("secret", permanent=True)
    net.run(10)
    net.retained.clear()
    lose_store(stolen)
    stolen.connect()
    net.run(10)
    assert stolen.status().removed
    assert not a.names() + stolen.texts()


def test_a_forged_version_is_overruled_by_the_member_itself():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    net.run(1)
    topic = a.sync.state.topics.greeting(b.me.device)
    for payload, outdated in ((b"\x01", None), (b"\x82junk", None), (b"\x03", "here")):
        a.receive((topic, payload, True))
        assert a.replica.members()[0].outdated == outdated
    b.connect()
    net.run(1)
    assert a.replica.members()[0].outdated is None
