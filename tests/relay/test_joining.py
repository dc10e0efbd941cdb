import dataclasses

import pytest

from hcom.devices import advice
from relay.errors import BadToken, TooManyInvites
from relay.protocol.joining import MAX_INVITES, MAX_KNOCKS
from tests.relay.simulation import Net

YEAR = 365 * 86400


def attempt(net, token, name=None):
    device = net.device(name)
    device.join(token)
    net.run(1)
    return device


def refusal(device):
    return advice.join_progress(device.status().joining).refusal


def adopted(net, name):
    device = net.device(name)
    with device.step():
        device.replica.adopt("by-hand", name)
    device.connect()
    return device


def trust(net, device, other):
    with device.step() as sync:
        sync.membership.trust(other.me.device)
    net.run(0.1)


def test_presence_crosses_within_a_few_round_trips_of_joining():
    net = Net()
    (a,) = net.group(1)
    a.set_presence(b"luna")
    b = net.device()
    with b.step():
        b.replica.join(a.invite(), "b")
    b.set_presence(b"nova")
    b.connect()
    net.run(0.0045)  # Four hops.
    assert (a.presences, b.presences) == ({b.fingerprint: b"nova"}, {a.fingerprint: b"luna"})
    assert a.status().members[0].online
    assert b.status().members[0].online
    net.run(5)
    assert all("/hi/" in topic for topic in net.retained)


def test_a_join_completes_between_devices_that_are_never_online_together():
    net = Net()
    (a,) = net.group(1)
    token = a.invite()
    a.disconnect()
    b = attempt(net, token)
    assert b.status().joining.refusal is None
    b.crash()
    a.connect()
    net.run(1)
    a.send("welcome")
    a.disconnect()
    net.run(7200)  # Admitted in time, though it hears so late.
    b.connect()
    net.run(1)
    assert (b.status().joining, b.texts()) == (None, ["welcome"])


@pytest.mark.parametrize("uses", [1, 3])
def test_a_token_admits_as_many_devices_as_it_is_for(uses):
    net = Net()
    (a,) = net.group(1)
    token = a.invite(uses=uses)
    for _ in range(uses):
        assert "d0" in attempt(net, token).names()
    assert "has been used" in refusal(attempt(net, token))
    assert len(a.names()) == uses


@pytest.mark.parametrize("inviter", [-YEAR, 0, YEAR])
@pytest.mark.parametrize("joiner", [-YEAR, YEAR])
def test_a_token_lasts_its_time_whatever_the_clocks_say(inviter, joiner):
    net = Net()
    (a,) = net.group(1)
    token = a.invite(expires=60, uses=2)
    a.skew = inviter
    a.crash()
    a.connect()
    early, late = net.device(), net.device()
    early.skew = late.skew = joiner
    early.join(token)
    net.run(61)
    late.join(token)
    net.run(1)
    assert a.names() == ["d1"]
    assert "expired" in refusal(late)
    late.join(a.invite())
    net.run(1)
    assert "d0" in late.names()


@pytest.mark.parametrize(("skew", "admitted"), [(0, True), (3600, False), (-YEAR, False)])
def test_after_a_reboot_a_token_of_unknown_age_is_refused(skew, admitted):
    net = Net()
    (a,) = net.group(1)
    token = a.invite(expires=60)
    a.skew, a.boots = skew, 1
    a.crash()
    a.connect()
    assert bool(attempt(net, token).names()) == admitted


def test_a_pending_join_gives_up_at_the_deadline():
    net = Net()
    (a,) = net.group(1)
    token = a.invite(expires=100)
    a.disconnect()
    b = attempt(net, token)
    net.run(102)
    assert "expired" in refusal(b)
    assert len(b.noticed("refused")) == 1
    assert not net.retained


def test_a_wrong_secret_or_our_own_token_admits_nobody():
    net = Net()
    (a,) = net.group(1)
    token = a.invite()
    assert "does not know" in refusal(attempt(net, dataclasses.replace(token, secret=bytes(16))))
    assert not a.names()
    with pytest.raises(BadToken, match="made on this device"):
        a.join(token)


def test_a_removal_voids_the_invites_of_every_member():
    net = Net()
    a, b, c = net.group(3)
    token = b.invite()
    a.remove(c)
    net.run(1)
    assert "cancelled" in refusal(attempt(net, token))


def test_a_name_that_is_taken_is_changed_for_the_joiner_alone():
    net = Net()
    (a,) = net.group(1)
    b = attempt(net, a.invite(), "D0")
    assert (a.names(), b.names(), b.replica.group.name) == (["D0-2"], ["d0"], "D0-2")


def test_every_member_is_told_of_a_join_that_it_slept_through():
    net = Net()
    a, b = net.group(2)
    b.disconnect()
    c = attempt(net, a.invite())
    a.drop()
    net.restart_broker()
    b.connect()
    net.run(10)
    assert b.names() == ["d0", "d2"]
    assert f"d2 ({c.fingerprint}) is in the group, admitted by d0" in b.noticed("joined")[-1]


def test_open_invites_are_limited():
    net = Net()
    (a,) = net.group(1)
    for _ in range(MAX_INVITES):
        a.invite(expires=10)
    with pytest.raises(TooManyInvites):
        a.invite()
    net.run(12)
    assert attempt(net, a.invite()).names() == ["d0"]


def test_trust_pairs_only_when_it_is_mutual():
    net = Net()
    a, b = adopted(net, "host"), adopted(net, "host")
    trust(net, a, b)
    assert (a.status().trusted, b.status().knocking) == ((b.fingerprint,), (a.fingerprint,))
    assert not a.names() + b.names()
    trust(net, b, a)
    a.send("paired")
    net.run(5)
    assert b.texts() == ["paired"]
    assert a.names() == [f"host-{b.fingerprint[:4]}"] == [b.replica.group.name]
    assert not a.status().trusted + b.status().knocking
    assert all("/hi/" in topic for topic in net.retained)


def test_a_flood_of_knocks_is_bounded_and_hides_nobody():
    net = Net()
    a, b = adopted(net, "a"), adopted(net, "b")
    trust(net, b, a)
    for _ in range(MAX_KNOCKS + 1):
        stranger = adopted(net, "stranger")
        with stranger.step() as sync:
            sync.membership.trust(a.me.device)
    net.run(0.01)
    assert len(a.status().knocking) == MAX_KNOCKS
    trust(net, a, b)
    assert (a.names(), b.names()) == (["b"], ["a"])
