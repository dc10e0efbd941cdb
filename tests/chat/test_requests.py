import pytest

from hcom.ipc.client import Client
from hcom.operations import chat
from tests.devices import until
from tests.groups import sees
from tests.sessions.played import Played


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


def test_a_reader_that_finds_more_mail_has_not_gone_idle(hcom, asked):
    hcom("send", "@nova", "one more thing")
    assert hcom.texts("nova") == ["one more thing"]
    assert hcom.texts(wait=0) == []


def test_an_ack_is_no_answer(hcom, asked):
    hcom("send", "--name", "nova", "--reply-to", asked, "--intent", "ack", "on it")
    hcom("stop", "nova")
    assert hcom.texts() == ["on it", f"nova stopped without answering #{asked}."]


def test_an_answer_ends_the_watch(hcom, asked):
    hcom("send", "--name", "nova", "@bigboss", "done")
    hcom("stop", "nova")
    assert hcom.texts() == ["done"]


def test_a_wait_passes_over_an_ack_and_what_was_said_before_the_request_was_shown(hcom):
    nova = Played(hcom).join("nova")
    nova.fire("UserPromptSubmit", prompt="work")
    asker = hcom.spawn("send", "@nova may I deploy?", "--intent", "request", "--wait-reply")
    until(lambda: hcom.agents()["nova"]["unread_count"])
    nova.run("send", "@bigboss", "yes, the linter is installed")
    assert "may I deploy?" in nova.context()
    (question,) = hcom.lines("events", "--intent", "request")
    nova.run("send", "--reply-to", question["id"], "--intent", "ack", "on it")
    nova.fire("Stop")
    assert "went idle without answering" in hcom("events", "--type", "message")
    nova.run("send", "@bigboss", "no")
    assert asker.communicate()[0].endswith("nova -> bigboss: no\n")


def test_what_was_written_while_a_question_was_on_its_way_is_no_answer(pair):
    laptop, desktop = pair
    desktop.join("nova")
    sees(laptop, "nova:desktop")
    desktop("relay", "off")
    desktop("send", "--name", "nova", "@bigboss", "yes, the linter is installed")
    asker = laptop.spawn("send", "@nova may I deploy?", "--wait-reply")
    until(lambda: "may I deploy?" in laptop("events"))
    desktop("relay", "on")
    desktop.mail("nova")
    desktop("send", "--name", "nova", "@bigboss", "no")
    assert asker.communicate()[0].endswith(": no\n")


@pytest.mark.parametrize(
    ("asked", "look"), [("bigboss", "listen"), ("luna", "listen"), ("luna", "events")]
)
def test_what_is_written_by_someone_who_has_not_seen_the_question_is_no_answer(hcom, asked, look):
    hcom.join("nova"), hcom.join("luna")
    as_them = ("--name", asked) if asked == "luna" else ()
    words = f"@{asked} may I drop the db?", "--intent", "request"
    question = hcom.json("send", "--name", "nova", *words)
    assert "may I drop the db?" in hcom("events")  # A script that logs everything.
    assert question["short_id"] in hcom("send", *as_them, "@nova yes, do the docs too")
    assert "may I drop the db?" in hcom(look, *as_them)
    assert question["short_id"] not in hcom("send", *as_them, "@nova no")
    with Client(str(hcom.dir), start=False, env=hcom.env) as nova:
        nova.acts_as = "nova"
        assert nova.call(chat.wait_reply, question["event_id"], 0).text.endswith("no")
