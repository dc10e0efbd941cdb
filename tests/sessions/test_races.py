"""Unlucky orders of events, forced on a hub with no daemon around it."""

import contextlib
import os

import pytest

from hcom.errors import NotAllowed
from hcom.operations import agents
from hcom.operations.context import Context
from hcom.platform import processes
from hcom.sessions import recognition
from hcom.sessions.sighting import sight
from hcom.store import StoreError
from hcom.tools.claude.adapter import TOOL
from hcom.tools.events import HookEvent, HookKind
from tests.board.rig import Site

SHELL = {"CLAUDECODE": "1", "CLAUDE_PID": str(os.getpid()), "CLAUDE_CODE_SESSION_ID": "s"}


@pytest.fixture
def site(tmp_path):
    with contextlib.closing(Site(tmp_path / "desk")) as made:
        yield made


@pytest.fixture
def caller(site, tmp_path):
    made = site.caller(tmp_path)
    made.env.update(SHELL)
    return made


def start(sessions, caller, *, in_project):
    event = HookEvent(HookKind.START, "s", caller.origin.cwd)
    return sessions.bind(caller, sight(caller, TOOL, "s"), event, lambda _: in_project)


def test_a_session_that_asks_to_join_as_its_hook_joins_it_is_one_agent(site, caller, monkeypatch):
    sessions, callers = site.hub.sessions, site.hub.callers
    enclosing = callers.enclosing
    start(sessions, caller, in_project=False)

    def overtaken(caller):
        found = enclosing(caller)
        start(sessions, caller, in_project=True)
        return found

    monkeypatch.setattr(callers, "enclosing", overtaken)
    assert [callers.opt_in(caller, None, None)] == sessions.live()


def test_a_session_that_is_joining_passes_for_no_other_of_its_process(site, caller, monkeypatch):
    sessions, taken_for = site.hub.sessions, []
    add_live, other = sessions.table.add_live, sight(caller, TOOL, "another")

    def seen_at_once(session):
        add_live(session)
        taken_for.append(recognition.of_hook([session], other))

    monkeypatch.setattr(sessions.table, "add_live", seen_at_once)
    assert start(sessions, caller, in_project=True).first_id == "s"
    assert taken_for == [None]


def test_a_session_resumed_under_its_old_pid_follows_the_new_process(site, caller):
    sessions = site.hub.sessions
    earlier = start(sessions, caller, in_project=True)
    earlier.born -= 100
    site.hub.agents.stop(sessions.agent(earlier))
    assert site.hub.callers.opt_in(caller, None, None).born == processes.birth(os.getpid())


def test_a_mode_that_is_reported_after_its_process_has_ended_is_kept(site, caller):
    sessions = site.hub.sessions
    sessions.end(start(sessions, caller, in_project=True), "its process ended")
    site.hub.hooks.answer(caller, TOOL, HookEvent(HookKind.MODE, "s", mode="plan"), False)
    assert (sessions.named("s").mode, sessions.live()) == ("plan", [])


def test_turning_idle_wakes_the_courier_though_the_last_status_was_not_saved(
    site, caller, monkeypatch
):
    hub, topics = site.hub, []
    session = start(hub.sessions, caller, in_project=True)
    hub.handover.hear(session, HookEvent(HookKind.START))

    def full_disk(*_):
        raise StoreError("full")

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(hub.agents, "set_status", full_disk)
        hub.handover.hear(session, HookEvent(HookKind.PROMPT))
    monkeypatch.setattr(hub.store, "announce", lambda *news: topics.extend(news))
    hub.handover.hear(session, HookEvent(HookKind.TURN_END))
    assert ("inbox", session.agent) in topics


def test_a_setting_that_ends_its_agent_at_once_is_reported_as_made(site, caller, monkeypatch):
    hub, set_override = site.hub, site.hub.agents.set_override
    session = start(hub.sessions, caller, in_project=True)

    def times_out(*change):
        set_override(*change)
        hub.sessions.end(session, "no mail came within its timeout")

    monkeypatch.setattr(hub.agents, "set_override", times_out)
    name = hub.sessions.agent(session).name
    made = agents.set_setting(Context(hub, caller), name, "timeout", "1")
    assert (made.name, made.values) == (name, {"timeout": "1"})


def test_a_subagent_with_no_name_cannot_end_its_parent(site, caller):
    agent = site.hub.sessions.agent(start(site.hub.sessions, caller, in_project=True))
    site.hub.hooks.answer(caller, TOOL, HookEvent(HookKind.BEFORE_TOOL, "s", delegates=True), False)
    with pytest.raises(NotAllowed, match="cannot end its parent"):
        Context(site.hub, caller).check_may_stop([agent])
    site.hub.hooks.answer(caller, TOOL, HookEvent(HookKind.TOOL_RAN, "s", delegates=True), False)
    Context(site.hub, caller).check_may_stop([agent])
