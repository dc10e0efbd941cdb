import pytest


@pytest.fixture
def asked(hcom):
    hcom.join("nova")
    sent = hcom.json("send", "@nova", "--intent", "request", "well?")
    hcom.mail("nova")
    return f"{sent['event_id']} {sent['short_id']}"


def test_the_sender_is_told_once_when_the_recipient_goes_idle(hcom, asked):
    hcom.mail("nova", wait=0)
    hcom.mail("nova", wait=0)
    assert hcom.texts() == [f"nova went idle without answering #{asked}."]


def test_an_ack_is_no_answer(hcom, asked):
    hcom("send", "--name", "nova", "--reply-to", asked, "--intent", "ack", "on it")
    hcom("stop", "nova")
    assert hcom.texts() == ["on it", f"nova stopped without answering #{asked}."]


def test_an_answer_ends_the_watch(hcom, asked):
    hcom("send", "--name", "nova", "@bigboss", "done")
    hcom("stop", "nova")
    assert hcom.texts() == ["done"]
