"""Which agent a session is, with no daemon."""

import pytest

from hcom.sessions import recognition
from hcom.sessions.recognition import Arrival, Ruling, Sighting
from hcom.tools.events import HookEvent, HookKind
from hcom.tools.session import Session, SessionOrigin


def session(agent=1, **fields):
    return Session(agent, "claude", SessionOrigin.LAUNCH, **fields)


def test_a_token_binds_only_the_first_process_that_shows_it():
    launched = session(token="t")
    assert recognition.of_hook([launched], Sighting("claude", "a", 10, "t")) is launched
    assert recognition.learn(launched, HookEvent(HookKind.START, "a"), 10)
    assert recognition.of_hook([launched], Sighting("claude", "b", 11, "t")) is None
    assert recognition.of_hook([launched], Sighting("codex", "a", 10, "t")) is None


def test_a_process_with_many_sessions_is_one_agent_only_if_it_swapped_them():
    first, other = session(session_id="a", host=10), Sighting("claude", "b", 10)
    assert recognition.of_hook([first], other) is None
    assert recognition.of_hook([first], other, continues=True) is first


def test_a_shell_is_known_by_its_first_id_after_a_clear_and_by_no_other():
    cleared = session()
    for session_id in "ab":
        recognition.learn(cleared, HookEvent(HookKind.START, session_id), 10)
    found = [recognition.of_shell([cleared], Sighting("claude", each, 10)) for each in "abc"]
    assert found == [[cleared], [cleared], []]


def test_a_subagents_hook_teaches_nothing_about_its_parent():
    parent = session(session_id="a", transcript="own", host=10, ready=True)
    started = HookEvent(HookKind.START, "b", transcript="childs", subagent="s")
    assert not recognition.learn(parent, started, 10)


def test_of_nested_tools_the_newest_is_the_caller():
    assert recognition.innermost([session(3), None, session(7), session(5)]).agent == 7


@pytest.mark.parametrize(
    ("arrival", "earlier", "is_live", "ruling"),
    [
        (Arrival.STARTS, None, False, Ruling.IGNORE),
        (Arrival.STARTS_IN_PROJECT, None, False, Ruling.JOIN),
        (Arrival.STARTS, session(), False, Ruling.REJOIN),
        (Arrival.STARTS_IN_PROJECT, session(), True, Ruling.IGNORE),
        (Arrival.STARTS_IN_PROJECT, session(dismissed=True), False, Ruling.IGNORE),
        (Arrival.ASKS, session(dismissed=True), False, Ruling.REJOIN),
        (Arrival.ASKS_FOR_NAME, session(), False, Ruling.JOIN),
    ],
)
def test_who_is_admitted(arrival, earlier, is_live, ruling):
    assert recognition.admit(arrival, earlier, is_live) is ruling
