"""The group's list of brokers."""

import dataclasses

import pytest

from relay import Broker, Token
from relay.errors import AlreadyInGroup, BadBrokerList, BadUrl, LastBroker
from relay.interface import outside_key
from relay.protocol import directory
from relay.protocol.directory import Delisting, Directory, Enlisting, Hosting
from relay.protocol.frames import Frame, Signed, encode
from tests.relay.simulation import Net

PIN = "#pin=" + "A" * 43
HOME, OFFICE = (f"mqtts://10.0.{number}.1:8883{PIN}" for number in (1, 2))


def outside(name):
    return Broker((f"mqtts://{name}.example:8883",), "user", f"secret-of-{name}")


ONE, TWO = outside("one"), outside("two")


def add(device, broker):
    device.change_brokers(Directory.add, broker)


def remove(device, broker):
    device.change_brokers(Directory.remove, broker.urls[0])


def announce(device, *urls, running=True):
    device.change_brokers(Directory.announce, urls, running)


def hosts(device):
    return {each.host: each.broker.urls for each in device.replica.brokers() if each.host}


def signed(device, says):
    statement, scope = encode(says), device.sync.state.group.relay_id.encode() + b"\0"
    return Signed(device.me.device, statement, device.me.sign("broker", scope + statement))


def replay(net, device, until):
    for when, _, topic, payload, retained in list(net.published):
        if when <= until:
            device.receive((topic, payload, retained))
    net.run(10)


@pytest.fixture
def group():
    net = Net()
    devices = net.group(3)
    add(devices[0], ONE)
    net.run(5)
    return net, *devices


def test_any_members_change_reaches_all_sealed_and_is_announced(group):
    net, a, b, c = group
    c.disconnect()
    add(b, TWO)
    remove(b, ONE)
    net.run(0.1)
    assert a.listed() == [TWO]
    assert a.noticed("brokers") == [
        "The device d1 added the broker mqtts://two.example:8883.",
        "The device d1 removed the broker mqtts://one.example:8883.",
    ]
    a.drop()
    b.drop()
    c.connect()
    net.run(1)
    c.crash()
    assert c.listed() == [TWO]
    assert not any(b"secret" in each[3] or b"example" in each[3] for each in net.published)


def test_a_joiner_gets_the_list_with_its_admission(group):
    net, a, *_ = group
    joiner = net.device()
    joiner.join(a.invite())
    net.run(1)
    assert [(each.broker, each.listed) for each in joiner.replica.brokers()] == [(ONE, True)]


def test_nothing_that_names_a_file_or_a_program_is_shared(group):
    net, a, b, _ = group
    own = dataclasses.replace(TWO, cert="/cert", key="/key", ssh="server")
    add(a, own)
    net.run(1)
    assert set(a.listed()) == set(b.listed()) == {ONE, TWO}
    with a.step():
        assert Token.parse(a.replica.invite(own, 60, 1)).broker == TWO


@pytest.mark.parametrize(
    "says",
    [
        Enlisting(1, ("ssh://-oProxyCommand=x",)),
        Enlisting(1, ("file:///etc/passwd",)),
        Enlisting(1, ()),
        Enlisting(1, ("mqtt://clear.example",), "user", "password"),
        Enlisting(1, TWO.urls, ca="x" * directory.MAX_LISTING),
        (0, 1, TWO.urls, "", "", "", "/cert", "/key", "server"),
        Hosting(1, ("mqtts://10.0.0.1:8883",), True),
        Delisting(9, "host:anyone"),
    ],
    ids=["ssh", "file", "empty", "clear", "large", "extra", "unpinned", "another's host"],
)
def test_an_unsafe_statement_changes_nothing(group, says):
    net, a, b, _ = group
    before = a.sync.state.brokers_digest
    b.forge(Frame(brokers=[signed(b, says)]), a)
    net.run(1)
    assert a.sync.state.brokers_digest == before


def test_only_a_device_itself_says_where_it_hosts(group):
    net, a, b, c = group
    announce(a, HOME)
    forged, stranger = signed(b, Hosting(9, (OFFICE,), True)), net.device()
    forged.signer = a.me.device
    with stranger.step():
        stranger.replica.adopt(a.sync.state.group.relay_id, "stranger")
    b.forge(Frame(brokers=[forged, signed(stranger, Enlisting(1, TWO.urls))]), c)
    net.run(1)
    assert c.listed() == [ONE, Broker((HOME,))]
    assert hosts(c) == {a.fingerprint: (HOME,)}


def test_stale_and_replayed_statements_change_nothing(group):
    net, a, b, c = group
    announce(a, HOME)
    net.run(5)
    old, then = list(a.sync.state.brokers), net.now
    net.run(1)
    announce(a, OFFICE)
    remove(a, ONE)
    net.run(5)
    b.forge(Frame(brokers=old), c)
    replay(net, c, then)
    assert c.listed() == [Broker((OFFICE,))]


def test_a_replay_cannot_list_a_broker_whose_removal_is_forgotten(group, monkeypatch):
    monkeypatch.setattr(directory, "MAX_REMEMBERED", 3)
    net, a, _, c = group
    for number in range(8):
        add(a, outside(f"n{number}"))
        net.run(1)
        remove(a, outside(f"n{number}"))
        net.run(1)
    assert (c.listed(), len(c.sync.state.brokers)) == ([ONE], 3)
    told = len(c.notices)
    replay(net, c, net.now)
    assert (c.listed(), c.notices[told:]) == ([ONE], [])


def test_a_removed_device_loses_its_own_broker_and_its_say(group):
    net, a, b, c = group
    announce(b, HOME)
    add(b, TWO)
    net.run(5)
    old = list(b.sync.state.brokers)
    b.drop()
    a.remove(b)
    net.run(5)
    add(b, outside("evil"))
    b.connect()
    a.forge(Frame(brokers=old), c)
    net.run(10)
    assert set(a.listed()) == set(c.listed()) == {ONE, TWO}


def test_a_restored_host_outbids_what_it_said_before(group):
    net, a, b, _ = group
    backup = b.backup()
    for url in (OFFICE, HOME, OFFICE):
        announce(b, url)
    net.run(5)
    b.restore(backup)
    announce(b, HOME)
    b.connect()
    net.run(10)
    assert hosts(a) == hosts(b) == {b.fingerprint: (HOME,)}


def test_the_last_broker_stays_unless_a_member_is_hosting(group):
    net, a, b, _ = group
    announce(b, HOME, running=False)
    net.run(1)
    with pytest.raises(LastBroker):
        remove(a, ONE)
    announce(b, HOME)
    net.run(1)
    remove(a, ONE)
    net.run(1)
    assert b.listed() == [Broker((HOME,))]


def test_members_that_each_remove_the_others_last_broker_keep_both(group):
    net, a, b, c = group
    add(a, TWO)
    net.run(5)
    remove(a, ONE)
    remove(b, TWO)
    net.run(10)
    assert a.listed() == b.listed() == c.listed()
    assert set(a.listed()) == {ONE, TWO}


def test_a_removal_that_crosses_the_hosts_withdrawal_is_undone(group):
    net, a, b, c = group
    announce(b, HOME)
    net.run(5)
    remove(a, ONE)
    announce(b)
    net.run(10)
    assert a.listed() == b.listed() == c.listed() == [ONE]


def test_the_list_is_bounded_and_a_refusal_changes_nothing(group):
    net, a, b, _ = group
    for number in range(directory.MAX_BROKERS - 1):
        add(a, dataclasses.replace(outside(f"n{number}"), ca="x" * 30_000))
    with pytest.raises(BadBrokerList, match="may list 8"):
        add(a, TWO)
    with pytest.raises(BadUrl, match="32 KiB"):
        add(a, dataclasses.replace(ONE, ca="x" * 40_000))
    with pytest.raises(BadBrokerList, match="not one of"):
        remove(a, TWO)
    add(a, changed := dataclasses.replace(ONE, password="new"))
    net.run(10)
    assert (len(b.listed()), changed in b.listed()) == (directory.MAX_BROKERS, True)


def test_a_fresh_token_yields_the_brokers_that_a_member_missed(group):
    net, a, b, _ = group
    b.drop()
    add(a, TWO)
    remove(a, ONE)
    with a.step():
        token = Token.parse(a.replica.invite(None, 60, 1))
    with pytest.raises(AlreadyInGroup), b.step():
        b.replica.follow(dataclasses.replace(token, relay_id="another"))
    with b.step():
        b.replica.follow(token)
    b.crash()
    assert {each.broker: each.listed for each in b.replica.brokers()} == {ONE: True, TWO: False}
    b.connect()
    net.run(5)
    assert [(each.broker, each.listed) for each in b.replica.brokers()] == [(TWO, True)]


def test_the_first_broker_is_announced_but_not_to_a_joiner(group):
    net, a, b, _ = group
    assert b.noticed("brokers") == ["The device d0 added the broker mqtts://one.example:8883."]
    joiner = net.device()
    joiner.join(a.invite())
    net.run(5)
    assert (joiner.listed(), joiner.noticed("brokers")) == ([ONE], [])


def test_a_stale_token_takes_away_no_address_and_no_login_that_works(group):
    net, a, b, c = group
    announce(c, HOME)
    net.run(1)
    with a.step():
        token = Token.parse(a.replica.invite(None, 60, 1))
    announce(c, OFFICE)
    add(a, changed := dataclasses.replace(ONE, password="new"))
    net.run(5)
    a.disconnect()
    with b.step() as sync:
        sync.link_up(sync.link(outside_key(ONE)), 0)
        b.replica.follow(token)
    assert hosts(b) == {c.fingerprint: (HOME, OFFICE)}
    assert changed in b.listed()
