"""An agent has not finished while a subagent works, or before it has taken up the result."""

import pytest

from tests.devices import until
from tests.sessions.played import Played

NEWS = "<task-notification>"


@pytest.fixture
def nova(hcom):
    """It has ended the turn that luna's request began, and its subagent works on."""
    nova = Played(hcom, {"HCOM_SUBAGENT_TIMEOUT": "0"}).join("nova")
    hcom.join("luna", "vera")
    nova.fire("Stop")
    ask(hcom, nova, "luna")
    nova.fire("PreToolUse", tool_name="Agent")
    nova.fire("Stop", last_assistant_message="I have begun.")
    nova.fire("SubagentStart", agent_id="a1")
    return nova


def ask(hcom, nova, asker):
    sent = hcom.json("send", "@nova why?", "--intent", "request", "--name", asker)["event_id"]
    nova.fire("UserPromptSubmit", prompt=f"[hcom mail #{sent}]")


def is_idle(hcom):
    return hcom.run("events", "--idle", "nova", code=None).returncode == 0


def told(hcom, name):
    return [each["text"] for each in hcom.mail(name, wait=0)]


def take_up_the_result(hcom, nova):
    nova.fire("SubagentStop", agent_id="a1")
    assert not is_idle(hcom)
    nova.fire("UserPromptSubmit", prompt=NEWS)
    nova.fire("Stop", last_assistant_message="A race.")
    assert is_idle(hcom)


def test_the_answer_follows_the_result_and_others_are_answered_meanwhile(hcom, nova):
    assert not is_idle(hcom)
    ask(hcom, nova, "vera")
    nova.fire("Stop", last_assistant_message="Because.")
    assert (told(hcom, "vera"), told(hcom, "luna")) == (["Because."], [])
    take_up_the_result(hcom, nova)
    assert (told(hcom, "vera"), told(hcom, "luna")) == ([], ["A race."])


def test_a_result_that_comes_as_a_turn_ends_is_waited_for(hcom, nova):
    nova.fire("UserPromptSubmit", prompt=NEWS)
    nova.fire("SubagentStop", agent_id="a1")
    nova.fire("Stop", last_assistant_message="Still waiting.")
    assert not is_idle(hcom)
    nova.fire("UserPromptSubmit", prompt=NEWS)
    nova.fire("Stop", last_assistant_message="A race.")
    assert told(hcom, "luna") == ["A race."]


def test_once_its_user_has_typed_its_words_go_to_nobody(hcom, nova):
    nova.fire("UserPromptSubmit", prompt="my own business")
    nova.fire("Stop", last_assistant_message="Private.")
    take_up_the_result(hcom, nova)
    (notice,) = told(hcom, "luna")
    assert "went idle without answering" in notice


def test_a_subagent_that_is_lost_leaves_its_parent_idle_with_no_answer(hcom, nova):
    hcom("stop", *(name for name, card in hcom.agents().items() if card["parent"]))
    (notice,) = until(lambda: told(hcom, "luna"), "luna to be told")
    assert "went idle without answering" in notice and is_idle(hcom)


def test_a_new_daemon_knows_that_it_is_between_turns(hcom, nova):
    hcom("daemon", "stop")
    assert not is_idle(hcom)
    nova.fire("SubagentStop", agent_id="a1")
    nova.fire("Stop")
    assert is_idle(hcom)
