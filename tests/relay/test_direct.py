import pytest

from relay.errors import EventTooLarge
from relay.protocol import direct
from relay.protocol.frames import MAX_DIRECT, DirectPart, Frame
from relay.protocol.state import BOOT_SHIFT
from tests.relay.simulation import Net


def test_the_largest_message_reaches_one_member_once_in_any_order():
    net = Net()
    a, b, c = net.group(3)
    net.duplication = net.reordering = 0.5
    body = net.random.randbytes(MAX_DIRECT)
    assert a.send_direct(b, body) and a.send_direct(b, b"")
    net.run(5)
    assert sorted(b.directs) == [(a.fingerprint, "call", b""), (a.fingerprint, "call", body)]
    assert not c.directs
    with pytest.raises(EventTooLarge, match="2 MiB"):
        a.send_direct(b, body + b"!")


def test_a_message_is_not_kept_for_an_absent_member_and_cannot_be_replayed():
    net = Net()
    a, b = net.group(2)
    backup = b.backup()
    a.send_direct(b, b"approve")
    frame = net.published[-1][1:]
    for interruption in (b.drop, b.crash, lambda: b.restore(backup)):
        net.run(5)
        interruption()
        b.connect()
        net.publish(*frame)
        net.run(5)
        net.publish(*frame)
    b.disconnect()
    net.run(1)
    assert not a.send_direct(b, b"late")
    b.connect()
    net.run(5)
    assert a.send_direct(b, b"again")
    net.run(1)
    assert [body for _, _, body in b.directs] == [b"approve", b"again"]


def test_messages_that_are_never_completed_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(direct, "MAX_PARTIAL", 3 * direct.DIRECT_PART)
    net = Net()
    a, b = net.group(2)
    run = b.sync.state.stamp >> BOOT_SHIFT
    for number, part in [(1, 0), (2, 0), (3, 0), (4, 0), (4, 1), (1, 1)]:
        a.forge(Frame(direct=DirectPart(run, number, "call", b"%d" % number, part, 2)), b)
        net.run(0.1)
    assert [body for _, _, body in b.directs] == [b"44"]
