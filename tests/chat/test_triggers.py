import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from hcom.agents.records import Status
from hcom.chat import times, triggers
from hcom.chat.history import Line
from hcom.chat.lookouts import AgentState
from hcom.chat.sending import Outgoing
from hcom.chat.sentences import sentence
from hcom.errors import BadUsage, HcomError
from hcom.moves.records import Moved
from hcom.operations import chat
from hcom.operations import triggers as operations
from hcom.operations.context import Context
from tests import groups
from tests.board.rig import Site
from tests.devices import until
from tests.sessions.played import Played

IDLE, BLOCKED, STOPPED = AgentState


@pytest.fixture
def new_site(tmp_path):
    made = []

    def make(name):
        made.append(site := Site(tmp_path / name))
        site.hub.devices.own_fingerprint = name
        site.ctx = lambda: Context(site.hub, site.caller(tmp_path))
        site.nova = site.join(f"{name}er", tmp_path)
        site.become = lambda *all: [site.hub.agents.set_status(site.nova, each) for each in all]
        site.told = lambda: [
            words.partition(": ")[2] for words in site.mail(site.hub.agents.human())
        ]
        return site

    yield make
    for site in made:
        site.close()


def test_each_transition_on_another_device_is_told_once_however_brief(new_site):
    desk, far = new_site("desk"), new_site("far")
    far.become(Status.WAITING)
    desk.hear(far)
    for state in (IDLE, IDLE, BLOCKED):
        operations.add(desk.ctx(), "farer", state)
    far.hear(desk)
    far.become(Status.THINKING, Status.WAITING, Status.BLOCKED, Status.WAITING, Status.THINKING)
    desk.hear(far)
    desk.hear(far)
    idle, blocked = "farer:far is idle.", "farer:far is blocked, waiting for its user."
    assert desk.told() == [idle, blocked, idle]
    far.hub.agents.stop(far.nova)
    desk.hear(far)
    assert ["will not become" in words for words in desk.told()[3:]] == [True, True]
    assert operations.standing(desk.ctx()) == []


def test_a_trigger_follows_an_agent_that_moves(new_site):
    desk, far, third = new_site("desk"), new_site("far"), new_site("third")
    desk.hear(far), desk.hear(third)
    operations.add(desk.ctx(), "farer", BLOCKED)
    operations.add(desk.ctx(), "farer", STOPPED)
    operations.add(desk.ctx(), "desker", STOPPED, "@farer carry on")
    far.hear(desk)
    far.become(Status.BLOCKED)
    far.hub.events.emit(
        Moved(move="0" * 32, agent=far.nova.uid, device="third", successor=third.nova.actor)
    )
    far.hub.agents.stop(far.nova, "it moved")
    desk.hear(far), third.hear(desk)
    third.become(Status.BLOCKED)
    desk.hear(third)
    assert [words.partition(",")[0] for words in desk.told()] == [
        "farer:far is blocked",
        "thirder:third is blocked",
    ]
    desk.hub.agents.stop(desk.nova)
    third.hear(desk)
    assert third.mail(third.nova) == ["@farer carry on"]
    third.hub.agents.stop(third.nova)
    desk.hear(third)
    assert "thirder:third has stopped." in desk.told()


def test_an_agent_with_a_message_on_its_way_is_not_idle(new_site):
    desk, far = new_site("desk"), new_site("far")
    far.become(Status.WAITING)
    desk.hear(far)
    chat.send(desk.ctx(), [Outgoing("@farer first this")])
    assert operations.add(desk.ctx(), "farer", IDLE, "then that").once
    far.hear(desk)
    desk.hear(far)
    far.hear(desk)
    assert far.mail(far.nova) == ["@farer first this"]
    far.become(Status.THINKING)
    far.hub.mail.take(far.nova, 10).confirm()
    far.become(Status.WAITING)
    desk.hear(far)
    far.hear(desk)
    (letter,) = far.hub.mail.peek(far.nova, 10)
    assert (letter.sender, letter.text) == ("bigboss:desk", "then that")


@pytest.mark.parametrize("state", [IDLE, STOPPED])
def test_an_agent_whose_device_has_left_has_not_stopped(new_site, monkeypatch, state):
    desk, far = new_site("desk"), new_site("far")
    desk.hear(far)
    operations.add(desk.ctx(), "farer", state, "@desker do this")
    desk.hub.devices.remember("far", "far")
    desk.hub.devices.members = frozenset()
    with desk.hub.store.transaction():
        desk.hub.agents.table.set_presence("far", [])
    desk.hub.triggers.review()
    assert desk.told() == []
    monkeypatch.setattr(triggers, "GRACE_S", 0)
    desk.hub.triggers.review()
    assert desk.told()[0].endswith('unknown. This trigger has ended. Not sent: "@desker do this"')
    assert desk.mail(desk.nova) == []
    with pytest.raises(HcomError, match="its state is unknown"):
        operations.wait(desk.ctx(), "farer", state, 0)


def test_a_text_that_was_sent_is_not_called_unsent_when_its_trigger_ends(new_site, tmp_path):
    desk = new_site("desk")
    luna = desk.join("luna", tmp_path)
    operations.add(desk.ctx(), "desker", IDLE, "@luna deploy")
    desk.become(Status.WAITING)
    desk.hub.agents.stop(desk.nova)
    assert desk.mail(luna) == ["@luna deploy"]
    assert desk.told()[-1].endswith("This trigger has ended.")


def test_mistakes_are_refused_and_leave_no_trigger(new_site):
    desk = new_site("desk")
    for arguments, why in (
        (("deskr", IDLE), "Did you mean desker"),
        (("", IDLE), "empty"),
        (("bigboss", IDLE), "is the human"),
        (("desker", IDLE, " "), "empty"),
        (("desker", IDLE, "x" * 70_000), "over the limit"),
        (("desker", IDLE, "@nobody hi"), "nobody is called"),
        (("desker", IDLE, "use @dataclass"), "name who gets it with --to"),
        (("desker", STOPPED, "@desker hi"), "can read nothing"),
    ):
        with pytest.raises(HcomError, match=why):
            operations.add(desk.ctx(), *arguments)
    assert operations.standing(desk.ctx()) == []


def test_triggers_and_waits_cross_devices_and_outlast_both_daemons(pair):
    laptop, desktop = pair
    nova = Played(laptop).join("nova")
    nova.fire("UserPromptSubmit", prompt="work")
    desktop.join("luna")
    groups.sees(desktop, "nova:laptop")
    assert "was not idle" in desktop.fails("events", "--idle", "nova", "--wait", "0")
    made = desktop.json("events", "sub", "--idle", "nova", "--then", "@luna your turn")
    assert desktop.json("events", "sub", "list") == [made]
    waiting = desktop.spawn("events", "--idle", "nova", "--wait")
    desktop("send", "@bigboss:laptop", "after the request")
    laptop.mail()
    for device in pair:
        device.kill_daemon()
        device("list")
    nova.fire("Stop", stop_hook_active=True)
    until(lambda: laptop.agents()["nova"]["status"] == "waiting", "the turn to end")
    assert json.loads(waiting.communicate()[0]) == {"agent": "nova:laptop", "state": "idle"}
    assert desktop.texts("luna") == ["@luna your turn"]
    desktop("events", "unsub", made["id"])
    laptop("stop", "nova")
    desktop("events", "--stopped", "nova", "--wait")
    assert "will not become idle" in desktop.fails("events", "--idle", "nova", "--wait")
    assert desktop.mail("luna", wait=0) == []


def test_since_and_until_choose_by_time(hcom):
    hcom("send", "@bigboss", "hello")
    (line,) = hcom.lines("events", "--since", "10m", "--type", "message")
    assert hcom.lines("events", "--since", "1h ago", "--type", "message", "--wait", "0") == [line]
    assert hcom.lines("events", "--until", "10 minutes ago") == []
    assert hcom.lines("events", "--since", "now") == []
    assert "not a time" in hcom.fails("events", "--since", "", code=2)
    assert "later than" in hcom.fails("events", "--since", "1h", "--until", "2h", code=2)


NOW = datetime(2026, 3, 4, 12, tzinfo=UTC).timestamp()  # A Wednesday.


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("1h30m", "2026-03-04T10:30Z"),
        ("an hour ago", "2026-03-04T11:00Z"),
        ("2 Days ago", "2026-03-02T12:00Z"),
        ("2026-03-01T14:30Z", "2026-03-01T14:30Z"),
        ("2026-03-01 14:30:00+02:00", "2026-03-01T12:30Z"),
        ("1772625600", "2026-03-04T12:00Z"),
        ("2026-03-01", "2026-03-01T00:00"),
        ("2026-03-01 2:30pm", "2026-03-01T14:30"),
    ],
)
def test_times_as_people_type_them(words, meant):
    assert times.moment(words, NOW) == datetime.fromisoformat(meant).timestamp()


def test_days_and_clock_times_are_local():
    noon = datetime(2026, 3, 4, 12).timestamp()
    for words, end, meant in (
        ("9am", False, (4, 9)),
        ("23:00", False, (3, 23)),
        ("yesterday at 12am", False, (3, 0)),
        ("yesterday", True, (4, 0)),
        ("monday", False, (2, 0)),
        ("wednesday", False, (4, 0)),
    ):
        assert times.moment(words, noon, end_of_day=end) == datetime(2026, 3, *meant).timestamp()
    assert times.moment("last wednesday", noon) == datetime(2026, 2, 25).timestamp()
    for until_when, hours in (("23:30", 0.5), ("1am", 2)):
        start, end = times.period("23:00", until_when, noon)
        assert (start, end) == (noon - 13 * 3600, start + hours * 3600)
    for words in ("30", "soon", "25:00", "13pm", "2026-02-30", "5 parsecs", "9" * 500):
        with pytest.raises(BadUsage, match="not a time"):
            times.moment(words, noon)


@pytest.mark.parametrize("rule", ["JST-9", "CET-1CEST,M3.5.0,M10.5.0/3"])
def test_a_time_zone_can_be_a_rule(rule):
    midnight = "2026-07-01T00:00" + ("+09:00" if "JST" in rule else "+02:00")
    assert times.moment("2026-07-01", NOW, rule) == datetime.fromisoformat(midnight).timestamp()


def test_every_step_in_an_agents_life_has_a_sentence():
    page = (Path(__file__).parents[2] / "docs/events.md").read_text("utf-8")
    actions = re.findall(r"`([\w-]+)`", re.search(r"`life` .*`action` \((.*?)\)", page)[1])
    assert "failed" in actions
    for action in actions:
        line = Line(1, "", "life", "nova", "desk", {"action": action})
        assert "an event of type" not in sentence(line)
