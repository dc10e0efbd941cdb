"""Mail for an agent that has stopped, and that can be resumed."""

import pytest

from hcom.agents.records import Placement
from hcom.errors import HcomError, NotFound
from hcom.operations import chat
from hcom.tools.session import Session, SessionOrigin
from tests import groups
from tests.chat.people import computers, sync
from tests.devices import until
from tests.sessions.played import Played


@pytest.fixture
def two(tmp_path):
    with computers(tmp_path, "laptop", "server") as made:
        yield made


def launch(computer, session_id, ready=True):
    sessions = computer.hub.sessions
    session = Session(0, "claude", SessionOrigin.LAUNCH, session_id=session_id)
    sessions.reserve(session, "nova", "", Placement(str(computer.hub.home)))
    session.ready = ready
    sessions.table.save(session)
    return session


def end(computer, session):
    computer.hub.sessions.end(session, "hcom kill")


def mail(computer, session):
    return computer.mail(computer.hub.sessions.agent(session))


def states(computer, sent):
    return [one.state for one in chat.receipts(computer.context(), sent.event_id).recipients]


def test_it_outlasts_a_namesake_a_failed_launch_and_a_second_stop(two):
    _, server = two
    end(server, launch(server, "one"))
    with pytest.raises(NotFound, match="--hold"):
        server.send("@nova lost")
    sent = server.send("@nova kept", hold=True)
    assert not server.hub.mail.end_leftovers()
    for session_id, ready in ("other", True), ("one", False):
        session = launch(server, session_id, ready)
        assert mail(server, session) == []
        end(server, session)
    assert states(server, sent) == ["held"]
    assert server.hub.deliveries.counts([sent.event_id])[sent.event_id].held == 1
    for _ in range(2):
        session = launch(server, "one")
        assert mail(server, session) == ["@nova kept"]
        assert server.hub.sessions.agent(session).unread == 1
        assert states(server, sent) == ["arrived"]
        end(server, session)


def test_it_follows_an_agent_that_was_resumed_while_it_was_on_its_way(two):
    laptop, server = two
    first = launch(server, "one")
    sync(*two)
    end(server, first)
    sync(*two)
    sent = laptop.send("@nova kept", hold=True)
    assert states(laptop, sent) == ["queued"]
    second = launch(server, "one")
    sync(*two)
    assert mail(server, second) == ["@nova kept"]
    number = server.hub.letters.ids.number(sent.short_id)
    server.hub.mail.mark_delivered(server.hub.sessions.agent(second), [number])
    sync(*two)
    assert states(laptop, sent) == ["delivered"]


def test_what_cannot_be_resumed_holds_nothing(two):
    laptop, server = two
    never_began, shell = launch(server, ""), server.start("rex")
    sync(*two)
    early = server.send("@rex @nova early", hold=True)
    end(server, never_began)
    server.hub.agents.stop(shell)
    sync(*two)
    assert states(server, early) == ["undeliverable"] * 2
    with pytest.raises(NotFound, match="nobody is called"):
        laptop.send("@rex hi", hold=True)
    sent = laptop.send("@nova hi", hold=True)
    sync(server, laptop)
    assert states(laptop, sent) == ["undeliverable"]


def test_a_reply_is_held_for_its_author_and_not_for_a_namesake(two):
    _, server = two
    first = launch(server, "one")
    asked = server.hub.chat.send(
        server.caller("."), server.hub.sessions.agent(first), "", [chat.Outgoing("@bigboss ok?")]
    )[0]
    end(server, first)
    namesake = launch(server, "other")
    with pytest.raises(HcomError, match="--hold"):
        server.send("yes", reply_to=asked)
    assert states(server, server.send("yes", reply_to=asked, hold=True)) == ["held"]
    assert mail(server, namesake) == []


def test_it_is_handed_over_on_another_device_by_the_resumed_sessions_hooks(pair):
    laptop, desktop = pair
    nova = Played(desktop).join("nova")
    groups.sees(laptop, "nova:desktop")
    nova.fire("SessionEnd")
    until(lambda: not laptop.agents())
    sent = laptop.json("send", "--hold", "@nova when you are back")["short_id"]
    until(lambda: laptop.states(sent) == {"nova:desktop": "held"})
    desktop.kill_daemon()
    again = Played(desktop, session_id=nova.session_id)
    again.fire("SessionStart", source="resume")
    assert f"--reply-to {sent}" in again.context("UserPromptSubmit", prompt="go on")
    again.fire("Stop")
    laptop("receipts", sent, "--wait")


@pytest.mark.parametrize("at", [0, 1])
def test_nothing_is_held_for_a_name_that_a_shell_agent_had_last(two, at):
    laptop, server = two
    session = launch(server, "one")
    sync(*two)
    end(server, session)
    sync(*two)
    two[at].hub.agents.stop(two[at].start("nova"), "done")
    with pytest.raises(NotFound):
        two[at].send("@nova not for the session", hold=True)
    if two[at] is laptop:
        assert states(laptop, laptop.send("@nova:server kept", hold=True)) == ["queued"]
