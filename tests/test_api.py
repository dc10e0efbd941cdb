from concurrent.futures import ThreadPoolExecutor

import pytest

import hcom as api
from tests.devices import until


@pytest.fixture(autouse=True)
def device(hcom, monkeypatch):
    hcom("daemon", "start")
    monkeypatch.setenv("HCOM_DIR", str(hcom.dir))


def test_a_conversation(hcom):
    with api.join("nova", tag="dev") as nova, ThreadPoolExecutor() as pool:
        waiting = pool.submit(nova.listen)
        sent = api.send("@dev ready?", intent="request", wait=30)
        (letter,) = waiting.result()
        assert sent.delivered
        assert (letter.sender, letter.text) == ("bigboss", "@dev ready?")
        nova.send("yes", reply_to=letter.event_id)
        assert [each.text for each in api.listen()] == ["yes"]
        assert [card.name for card in api.list()] == ["dev-nova"]
        assert [line.data["text"] for line in api.events(sender="nova", type="message")] == ["yes"]
        assert nova.listen(0) == []
    assert api.list() == []


def test_each_filter_of_events_takes_one_value_or_several():
    nova, _ = api.join("nova"), api.join("luna")
    watch = nova.subscribe(intent="request", once=True)
    assert nova.subscriptions()[-1] == watch
    for intent in ("inform", "request", "ack"):
        api.send(intent, "nova", intent=intent)
    found = api.events(sender="bigboss", intent=["request", "ack"], thread=None)
    assert [each.data["text"] for each in found] == ["request", "ack"]
    assert [each.instance for each in api.events(action="created")] == ["nova", "luna"]
    for filters in ({"agent": []}, {"colour": "red"}, {"file": 1}, {"search": None}):
        with pytest.raises(api.HcomError, match="a bad argument"):
            api.events(**filters)


def test_a_batch_keeps_its_order_and_is_all_or_nothing(hcom):
    nova = api.join("nova")
    with pytest.raises(api.HcomError, match="empty"):
        api.send_many(["fine", ""], "nova")
    texts = [f"@{number}" for number in range(1200)]
    assert len(api.send_many(texts, "nova")) == 1200
    assert [len(api.events(type="message", since=time)) for time in (None, "1h")] == [20, 1200]
    hcom.kill_daemon()
    assert [each.text for each in nova.listen(limit=2000)] == texts


def test_a_bad_argument_is_the_callers_mistake_and_sends_nothing():
    for arguments in ({"to": ""}, {"to": []}, {"to": "nobody"}, {"intent": "shout"}):
        with pytest.raises(api.HcomError):
            api.send("hi", **arguments)
    with pytest.raises(api.HcomError, match="list of texts"):
        api.send_many("hello")
    for call, wrong in (
        (api.listen, "1"),
        (api.events, 10**30),
        *((api.receipts, each) for each in (1.5, 2**70, -(2**70))),
    ):
        with pytest.raises(api.HcomError, match="a bad argument"):
            call(wrong)
    assert api.events() == []


def test_a_long_wait_outlives_any_number_of_restarts_that_are_far_apart(hcom, monkeypatch):
    monkeypatch.setattr("hcom.ipc.client.QUICK_S", 0)
    monkeypatch.setattr("hcom.ipc.client.MAX_QUICK_RETRIES", 0)
    nova = api.join("nova")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(nova.listen, 30)
        until(lambda: hcom.agents()["nova"]["status"] == "waiting")
        hcom.kill_daemon()
        hcom("send", "@nova", "hello")
        assert [letter.text for letter in waiting.result()] == ["hello"]
