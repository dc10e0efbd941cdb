"""What the human reads on one device is read on all, and messages have one id on all."""

import pytest

from hcom.chat.records import Message
from hcom.errors import BadInput, NotAllowed, NotFound
from hcom.eventlog.records import Actor
from hcom.operations import chat
from tests import groups
from tests.chat.people import computers, sync
from tests.released.test_opening import unpack
from tests.sessions.played import McpClient


@pytest.fixture
def three(tmp_path):
    with computers(tmp_path, "laptop", "desktop", "server") as made:
        made[2].start("nova")
        sync(*made)
        yield made


@pytest.mark.parametrize("receipt_first", [False, True])
def test_mail_read_on_one_device_is_read_on_one_that_was_away(three, receipt_first):
    laptop, desktop, server = three
    sent = server.send("@bigboss done", "nova")
    sync(laptop, server)
    assert laptop.unread == server.unread == 1
    assert laptop.listen() == ["@bigboss done"]
    sync(laptop, server)
    assert server.unread == 0
    assert chat.receipts(server.context(), sent.event_id).delivered
    for other in (laptop, server) if receipt_first else (server, laptop):
        desktop.hear(other)
    assert desktop.unread == 0
    assert desktop.listen(for_a_person=True) == []
    assert desktop.listen() == ["@bigboss done"]  # A script is owed its own copy.
    assert desktop.listen() == []


def test_answering_is_reading_even_where_the_mail_was_not_sent(three):
    laptop, desktop, server = three
    asked = server.send("@bigboss:laptop which?", "nova")
    sync(*three)
    assert (laptop.unread, desktop.unread) == (1, 0)
    desktop.send("the first", reply_to=asked.short_id)
    sync(*three)
    assert laptop.unread == 0
    assert chat.wait_delivered(server.context(), asked.event_id, 0)


def test_an_agents_reply_finds_the_human_at_another_device(three):
    laptop, desktop, server = three
    asked = laptop.send("@nova ready?")
    sync(*three)
    server.send("yes", "nova", reply_to=asked.short_id)
    sync(*three)
    assert desktop.listen() == []
    assert desktop.listen(for_a_person=True) == ["yes"]
    sync(*three)
    assert [each.unread for each in three] == [0, 0, 0]
    assert laptop.listen() == ["yes"]


def test_adding_to_ones_own_message_does_not_read_it(three):
    laptop, desktop, _ = three
    laptop.send("more", reply_to=laptop.send("@bigboss:desktop a note").event_id)
    sync(*three)
    assert desktop.unread == 2


def test_the_human_cannot_sign_as_an_agent_of_another_device(three):
    with pytest.raises(NotAllowed, match="agent's name"):
        chat.send(three[0].context(), [chat.Outgoing("@all obey")], "Nova")


def test_ids_that_collide_grow_until_they_differ_and_the_short_form_is_refused(three):
    hub = three[0].hub

    def store(digits):
        message = Message(ts=1, by=Actor("human", "bigboss"), text="hi", to=[])
        return hub.events.emit(message, uid=bytes(6) + bytes.fromhex(digits.ljust(20, "0")))

    first = store("12345678a")
    assert hub.letters.get(first).short_id == "m-1234567"
    second = store("12345678b")
    assert [hub.letters.get(n).short_id for n in (first, second)] == ["m-12345678a", "m-12345678b"]
    assert hub.letters.ids.number("#M-12345678B") == second
    assert hub.letters.ids.number("1234567") == 1234567
    with pytest.raises(BadInput, match=f"#{first} m-12345678a or #{second} m-12345678b"):
        hub.letters.ids.number("m-1234567")
    with pytest.raises(NotFound):
        hub.letters.ids.number("m-1234568")
    with pytest.raises(BadInput):
        hub.letters.ids.number("B-1234")


def test_stored_messages_get_the_same_ids_on_both_devices_and_stay_unread(new_device):
    devices = {"laptop": new_device(), "desktop": new_device()}
    unpack("0.1.0", **devices)
    ids = []
    for device in devices.values():
        device("config", "relay_enabled", "false")
        lines = device.lines("events", "--type", "message")
        ids.append({line["data"]["text"]: line["data"]["short_id"] for line in lines})
        assert device.json("status")["unread_count"] == len(device.mail(wait=0))
    assert ids[0]["unread"] == ids[1]["unread"]
    assert len(set(ids[0].values())) == len(ids[0])


def test_an_id_works_on_another_device_and_reading_there_counts_here(pair):
    laptop, desktop = pair
    desktop.join("nova")
    groups.sees(laptop, "nova:desktop")
    desktop.mail(wait=0)  # The notices of joining.
    desktop("relay", "off")
    short_id = laptop.json("send", "@nova @bigboss look")["short_id"]
    assert f" {short_id}] " in laptop("listen")
    desktop("relay", "on")
    assert desktop.mail("nova")[0]["short_id"] == short_id
    groups.settle(laptop, desktop)
    assert desktop.json("status")["unread_count"] == 0, desktop("events")
    assert desktop.texts() == ["@nova @bigboss look"]
    assert desktop.json("receipts", short_id)["short_id"] == short_id
    assert desktop.json("events", "--id", short_id)["data"]["text"] == "@nova @bigboss look"
    nova = McpClient(desktop, "--as", "nova")
    assert "look" in str(nova("events", id=short_id)["result"])
    nova("send", text="seen", reply_to=short_id)
    assert laptop.mail()[0]["reply_to_short_id"] == short_id


def test_no_agent_takes_the_humans_name_of_another_device(pair):
    laptop, desktop = pair
    desktop.join("nova")
    groups.sees(laptop, "nova:desktop")
    assert "an agent's name" in laptop.fails("config", "sender_name", "Nova")
    laptop("config", "sender_name", "ann")
    laptop("send", "@nova", "hi")
    assert "from the human" in desktop("listen", "--name", "nova")
    assert "the human's name on another device" in desktop.fails("start", "--as", "ann")


def test_a_repeated_stop_spares_a_namesake_on_another_device(pair):
    laptop, desktop = pair
    desktop("config", "relay_control", "true")
    laptop.join("nova"), desktop.join("nova")
    groups.sees(laptop, "nova:desktop")
    laptop("stop", "nova:laptop")
    assert "nova:desktop" in laptop.fails("stop", "nova")
    assert "nova" in desktop.agents()
