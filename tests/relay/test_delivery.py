import pytest

from relay.errors import EventTooLarge
from relay.protocol.delivery import PATIENCE
from relay.protocol.frames import MAX_EVENT, PART_SIZE
from tests.relay.simulation import Net


def reply_without_parent(net):
    a, b, c = net.group(3)
    a.send("earlier")
    net.run(5)
    net.cut = {c}
    parent = a.send("parent")
    net.run(0.1)
    a.drop()
    net.run(0.1)
    net.cut = set()
    b.send("reply", after=(a.me.device, parent.id))
    b.send("next")
    net.run(0.1)
    assert c.texts() == ["earlier"]
    return b, c


def test_a_reply_waits_for_a_parent_that_its_sender_can_supply():
    net = Net()
    _, c = reply_without_parent(net)
    net.run(1)
    assert c.texts() == ["earlier", "parent", "reply", "next"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_parent_that_nobody_has_does_not_stall_the_log(restart):
    net = Net()
    b, c = reply_without_parent(net)
    b.drop()
    if restart:
        c.crash()
    net.run(PATIENCE + 1)
    assert c.texts() == ["earlier", "reply", "next"]


def test_bodies_around_the_size_of_a_part_arrive_whole():
    net = Net()
    a, b = net.group(2)
    sizes = (0, PART_SIZE - 1, PART_SIZE, PART_SIZE + 1, 3 * PART_SIZE)
    bodies = [net.random.randbytes(size) for size in sizes]
    for body in bodies:
        a.send(body)
    with pytest.raises(EventTooLarge, match="8 MiB"):
        a.send(bytes(MAX_EVENT + 1))
    assert a.status().members[0].backlog == len(bodies)
    net.run(1)
    assert b.bodies() == bodies
