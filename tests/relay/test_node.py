import os
import shutil
import sqlite3

import pytest

from hcom.platform.files import is_private
from relay import Broker, Token
from relay.errors import AlreadyInGroup, NoGroup
from tests.brokers import Mosquitto, Sniffer
from tests.devices import until
from tests.relay.apps import App
from tests.relay.wording import advised


@pytest.fixture
def server(tmp_path):
    with Mosquitto(tmp_path / "broker") as server:
        yield server


@pytest.fixture
def start(tmp_path, server):
    apps = []

    def start(name):
        apps.append(App(tmp_path / name))
        return apps[-1]

    yield start
    for app in apps:
        app.close()


@pytest.fixture
def pair(start, server):
    a, b = start("a"), start("b")
    a.node.create("secret-laptop")
    a.node.set_presence(b"secret luna", urgent=True)
    a.node.connect(server.broker)
    b.node.set_presence(b"secret nova", urgent=True)
    b.node.join(Token.parse(a.node.invite(server.broker)), "secret-desktop")
    b.node.connect(server.broker)
    a.sees(1)
    b.sees(1)
    return a, b


def test_joined_devices_exchange_presence_events_and_acknowledgements(pair):
    a, b = pair
    assert a.presences == {b.node.fingerprint: b"secret nova"}
    assert b.presences == {a.node.fingerprint: b"secret luna"}
    assert b.node.status().joining is None
    event = a.send(b"one", b"two")
    b.wait(lambda: b.events == [b"one", b"two"])
    assert a.node.status().members[0].backlog == 2
    b.send(b"receipt", urgent=False)
    a.wait(lambda: a.node.acknowledged(event.id) == {b.node.fingerprint})
    assert a.events == [b"receipt"]


def test_a_direct_message_of_the_largest_size_crosses(pair):
    a, b = pair
    body = os.urandom(2 * 1024 * 1024)
    assert a.node.send_direct(b.node.fingerprint, "screen", body)
    b.wait(lambda: b.directs)
    assert list(b.directs) == [(a.node.fingerprint, "screen", body)]


def test_the_broker_sees_no_text_or_name(server, request):
    with Sniffer(server.broker) as sniffer:
        a, b = request.getfixturevalue("pair")
        b.node.disconnect()
        a.send(b"secret text")
        a.node.disconnect()
        seen = b"".join(m.topic.encode() + m.payload for m in sniffer.wait_for(8))
    assert b"secret" not in seen


def test_devices_that_are_never_online_together_talk(pair, server):
    a, b = pair
    b.node.disconnect()
    bodies = [b"%d" % number + bytes(300) for number in range(200)]
    event = a.send(*bodies)
    a.node.disconnect()
    b.node.connect(server.broker)
    b.wait(lambda: b.events == bodies)
    b.node.disconnect()
    a.node.connect(server.broker)
    a.wait(lambda: a.node.acknowledged(event.id))


@pytest.mark.parametrize("loss", ["restarted", "wiped"])
def test_mail_that_a_broker_lost_is_parked_again(pair, server, loss, monkeypatch):
    monkeypatch.setattr("relay.protocol.state.MIN_PATIENCE", 0.3)
    a, b = pair
    b.node.disconnect()
    bodies = [bytes([number]) * 22_400 for number in range(6)]
    a.send(*bodies)

    def await_slots():
        with Sniffer(server.broker, "hcom/+/to/+/+/+") as sniffer:
            until(lambda: len({each.topic for each in sniffer.messages if each.payload}) >= 3)
        return [each.topic for each in sniffer.messages]

    slots = await_slots()
    with a.lock:  # The sender hears of the loss only once it is complete.
        if loss == "restarted":
            server.kill()
            server.start()
        else:
            greeting = a.node._replica.sync.state.topics.greeting(a.node._replica.me.device)
            with Sniffer(server.broker) as stranger:
                for topic in (greeting, *slots):
                    stranger.publish(topic, b"", retain=True)
    await_slots()
    a.node.disconnect()
    b.node.connect(server.broker)
    b.wait(lambda: b.events == bodies)


def test_the_largest_event_crosses_a_broker_that_was_killed(pair, server):
    a, b = pair
    body = os.urandom(8 * 1024 * 1024)
    server.kill()
    a.wait(lambda: not a.node.status().connected)
    assert a.node.status().reason
    a.send(body, b"after")
    server.start()
    b.wait(lambda: len(b.events) == 2)
    assert b.events == [body, b"after"]


def test_an_append_that_is_rolled_back_is_never_sent(pair):
    a, b = pair
    with pytest.raises(ZeroDivisionError), a.transaction():
        a.send(b"undone")
        raise ZeroDivisionError
    a.send(b"kept")
    b.wait(lambda: b.events)
    assert b.events == [b"kept"]


def test_a_full_disk_acknowledges_nothing_and_then_loses_nothing(pair):
    a, b = pair
    with b.lock:
        b.db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(sqlite3.OperationalError, match="full"):
        b.send(bytes(50_000))
    event = a.send(bytes(40_000))
    b.wait(lambda: "full" in b.node.status().reason)
    assert not b.events
    assert not a.node.acknowledged(event.id)
    with b.lock:
        b.db.execute("PRAGMA max_page_count = 100000")
    b.wait(lambda: b.events == [bytes(40_000)])
    assert not a.events


def test_a_group_moves_to_another_broker_without_rejoining(pair, tmp_path):
    a, b = pair
    with Mosquitto(tmp_path / "other") as other:
        a.node.connect(other.broker)
        a.send(b"moved")
        b.node.connect(other.broker)
        b.wait(lambda: b.events == [b"moved"])


def test_a_device_that_leaves_can_join_again(pair, server, tmp_path):
    a, b = pair
    with pytest.raises(AlreadyInGroup, match="relay leave"), advised():
        b.node.create("again")
    before = b.node.fingerprint
    b.node.leave()
    a.wait(lambda: not a.node.members())
    assert [notice.kind for notice in a.notices] == ["joined", "left"]
    assert (b.node.relay_id, b.node.fingerprint != before) == (None, True)
    assert is_private(tmp_path / "b/device.keys")
    with pytest.raises(NoGroup):
        b.node.invite(server.broker)
    b.node.join(Token.parse(a.node.invite(server.broker)), "again")
    b.node.connect(server.broker)
    a.sees(1)
    assert a.presences[b.node.fingerprint] == b"secret nova"


def test_a_copy_pauses_and_its_leaving_spares_the_original(pair, start, server, tmp_path):
    a, b = pair
    with b.lock:
        shutil.copytree(tmp_path / "b", tmp_path / "copy")
    copy = start("copy")
    copy.node.connect(server.broker)
    copy.wait(lambda: copy.node.status().cloned)
    copy.node.leave()
    b.send(b"still here")
    a.wait(lambda: a.events == [b"still here"])
    assert [member.fingerprint for member in a.node.members()] == [b.node.fingerprint]


def test_a_pace_that_changed_with_the_link_up_is_kept(pair, server):
    node = pair[0].node
    for rate in (20, None):  # As after dropped frames, and after a calm spell.
        node._replica.sync.link("").outbox.pace.rate = rate
        node.connect(server.broker)
        pair[0].wait(lambda: node.status().connected)
        assert node.status().rate_limit == rate


def test_a_goodbye_at_a_public_brokers_pace_parks_everything(pair, server, monkeypatch):
    a, b = pair
    b.node.disconnect()
    monkeypatch.setattr(Broker, "public", True)
    a.node.connect(server.broker)
    a.wait(lambda: a.node.status().connected)
    bodies = [bytes([number]) * 40_000 for number in range(10)]
    a.send(*bodies)
    a.node.disconnect()
    b.node.connect(server.broker)
    b.wait(lambda: b.events == bodies)


def test_a_lost_key_file_is_reported_and_the_journal_kept(pair, start, tmp_path):
    _, b = pair
    relay_id = b.node.relay_id
    b.close()
    (tmp_path / "b/device.keys").unlink()
    again = start("b").node
    assert (again.relay_id, again.status().removed) == (relay_id, True)
    assert "key file" in again.status().reason
    again.leave()
    assert again.create("fresh") != relay_id
