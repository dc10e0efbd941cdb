"""When the human is told, and by which device. The clock is the test's, and nothing is run."""

import dataclasses
import itertools

import pytest

from hcom.agents.records import Status
from hcom.config import keys
from hcom.notifications import notifier
from hcom.notifications.notifier import LAG_S, LONGEST_S, TICK_S, TURN_S
from hcom.platform.errands import ErrandFailed
from tests.chat.people import Computer, computers, sync

PHONE = "ntfy://127.0.0.1:9/topic"
QUESTION = "Which port?", None, None, ""
_clock = itertools.count(0, TICK_S)


def equip(computer, **settings):
    """Gives the list of what it tells."""
    computer.hub.config.update({keys.find(name): value for name, value in settings.items()})
    outlets, told = computer.hub.notifier.outlets, []
    usable = outlets.usable
    outlets.usable = lambda given: [dataclasses.replace(o, send=told.append) for o in usable(given)]
    return told


def wait(*devices, seconds=LAG_S + 3 * TURN_S, linked=True):
    for now in itertools.islice(_clock, int(seconds / TICK_S)):
        before = [len(each.log) for each in devices]
        for each in devices:
            each.hub.notifier.step(now)
            for batch in each.hub.notifier._batches.values():
                if batch.sender:
                    batch.sender.join()
        if linked and before != [len(each.log) for each in devices]:
            sync(*devices)


@pytest.fixture
def three(tmp_path):
    with computers(tmp_path, "laptop", "desktop", "server") as made:
        made[2].start("nova")
        sync(*made)
        yield made


def test_each_need_of_an_agent_on_another_device_is_told_once(three, tmp_path):
    laptop, _, server = three
    told, agents = equip(laptop, notify_command="true"), server.hub.agents
    (folder := tmp_path / "project").mkdir()
    server.connect(folder)
    rex = server.join("rex", folder)

    def fail():
        agents.set_status(rex, Status.WAITING, "API error: overloaded")
        agents.record(rex, "failed", "API error: overloaded")

    for cause, title, body in [
        (lambda: agents.set_status(rex, Status.BLOCKED, "Bash"), "is blocked", "Bash"),
        (fail, "failed", "API error: overloaded"),
        (lambda: server.send("a\nb\x1b", "rex", to=["bigboss"]), "wrote to you", "a b\\u001b"),
        (lambda: server.send("ok?", "rex", to=["bigboss"], intent="request"), "asks you", "ok?"),
        (lambda: server.desk(folder, rex).ask(*QUESTION), "asks you", "Which port?"),
    ]:
        cause()
        sync(*three)
        wait(laptop)
        assert [(one.title, one.body) for one in told] == [(f"rex:server {title}", body)]
        told.clear()
    assert laptop.hub.notifier.bells == 5


def test_what_has_been_dealt_with_is_not_told(three, tmp_path):
    laptop, desktop, server = three
    told, nova = equip(laptop, notify_command="true"), server.hub.agents.named_here("nova")
    (folder := tmp_path / "project").mkdir()
    server.connect(folder)
    question = server.desk(folder, server.join("rex", folder)).ask(*QUESTION)
    server.send("@bigboss read", "nova")
    answered = server.send("@bigboss:laptop answered", "nova")
    server.hub.agents.set_status(nova, Status.BLOCKED)
    sync(*three)
    wait(laptop, seconds=1.5)
    server.desk(folder).answer(question.id, "80")
    server.send("fine", reply_to=answered.event_id)
    sync(*three)
    assert desktop.listen(for_a_person=True) == ["@bigboss read"]
    server.hub.agents.set_status(nova, Status.THINKING)
    server.send("@bigboss thanks", "nova", intent="ack")
    sync(*three)
    wait(laptop)
    assert (told, laptop.hub.notifier.bells) == ([], 0)


def test_a_catch_up_is_one_notification_and_a_steady_stream_few(three):
    laptop, _, server = three
    told = equip(laptop, notify_command="true")
    for number in range(100):
        server.send(f"@bigboss {number}", "nova")
    sync(laptop, server)
    wait(laptop)
    assert [len(one.alerts) for one in told] == [100]
    assert told.pop().body.endswith("\nand 95 more")
    for _ in range(int(LONGEST_S * 1.5)):
        laptop.send("@bigboss more")
        wait(laptop, seconds=1)
    wait(laptop)
    assert (len(told), sum(len(one.alerts) for one in told)) == (2, LONGEST_S * 1.5)


@pytest.mark.parametrize(("have_it", "pushes"), [((0, 1, 2), [0, 0, 1]), ((0, 1), [0, 1])])
def test_one_phone_hears_once_from_all_devices(three, have_it, pushes):
    told = [equip(three[n], notify_url=PHONE) for n in have_it]
    three[2].send("@bigboss done", "nova")
    sync(*three)
    wait(*three)
    assert [len(each) for each in told] == pushes
    assert told[-1][0].title == "nova:server wrote to you"


def test_urls_that_differ_only_in_their_options_each_get_it(three):
    told = equip(three[2], notify_url=f"{PHONE}?to=phone {PHONE}?to=tablet")
    three[2].send("@bigboss done", "nova")
    wait(three[2])
    assert len(told) == 2


@pytest.mark.parametrize("heard_at_once", [True, False])
@pytest.mark.parametrize("able", [0, 1])
def test_another_device_takes_over_a_push_that_fails(three, able, heard_at_once):
    def run(argv, env, given):
        raise ErrandFailed("the network is down")

    for each in three:
        each.hub.config.update({keys.NOTIFY_URL: PHONE})
        each.hub.notifier.outlets.errands.run = run
    told, server = equip(three[able]), three[2]
    server.send("@bigboss done", "nova")
    sync(*three)
    if not heard_at_once:  # The others have left it to the server by the time that it fails.
        wait(*three, seconds=2)
        wait(*three[:2], seconds=3 * TURN_S)
    wait(*three)
    later = equip(server)
    wait(*three, seconds=90)
    assert (len(told), later) == (1, [])


def test_a_device_that_was_away_tells_its_own_phone_and_not_the_shared_one(three):
    laptop, desktop, server = three
    first = equip(laptop, notify_url=PHONE)
    late = equip(desktop, notify_url=f"{PHONE} {PHONE}2")
    server.send("@bigboss done", "nova")
    sync(laptop, server)
    wait(laptop, server)
    sync(*three)
    wait(*three)
    assert (len(first), len(late)) == (1, 1)


def test_nothing_is_told_again_when_a_restored_device_gets_its_events_back(three, tmp_path):
    laptop, _, server = three
    told = equip(laptop, notify_command="true")
    server.send("@bigboss old", "nova")
    sync(*three)
    wait(laptop)
    server.send("@bigboss new", "nova")
    restored = Computer(tmp_path / "restored" / "laptop")
    told_again = equip(restored, notify_command="true")
    restored.hub.devices.recovering = True
    restored.hear(server)
    wait(restored)
    restored.take("", laptop.log)
    restored.hub.devices.recovering = False
    wait(restored)
    restored.close()
    assert [one.body for one in told + told_again] == ["@bigboss old", "@bigboss new"]


def test_a_request_stands_for_the_block_that_comes_with_it_and_has_a_link(three):
    server = three[2]
    told, nova = equip(server, notify_command="true"), server.hub.agents.named_here("nova")
    server.hub.notifier.link_to = lambda alert: f"http://127.0.0.1/{alert.id}"
    server.hub.agents.set_status(nova, Status.BLOCKED, "Bash")
    server.hub.causes.asks(nova.device, nova.name, "request-1", "to run Bash", lambda: True)
    wait(server)
    (one,) = told
    assert (one.title, one.body) == ("nova asks you", "to run Bash")
    assert one.link == "http://127.0.0.1/request-1"


@pytest.mark.parametrize(("failures", "tries"), [(1, 2), (9, 4)])
def test_a_push_that_fails_is_tried_again_and_not_for_ever(three, monkeypatch, failures, tries):
    monkeypatch.setattr(notifier, "RETRIES_S", (6, 7, 8))
    laptop, sent = three[0], []
    laptop.hub.config.update({keys.NOTIFY_URL: PHONE})

    def run(argv, env, given):
        sent.append(given)
        if len(sent) <= failures:
            raise ErrandFailed("the network is down")

    laptop.hub.notifier.outlets.errands.run = run
    laptop.send("@bigboss done")
    wait(laptop)
    assert sent == sent[:1] * tries


@pytest.mark.parametrize("fails", [True, False])
def test_a_push_that_was_failing_is_made_after_a_restart(tmp_path, fails):
    def run(argv, env, given):
        if fails:
            raise ErrandFailed("the network is down")

    first = Computer(tmp_path / "laptop")
    first.hub.config.update({keys.NOTIFY_URL: PHONE})
    first.hub.notifier.outlets.errands.run = run
    first.send("@bigboss done")
    wait(first, seconds=5)
    first.close()
    for expected in (["@bigboss done"] * fails, []):
        later = Computer(tmp_path / "laptop")
        told = equip(later)
        later.hub.causes.resume()
        wait(later)
        later.close()
        assert [one.body for one in told] == expected


def test_one_setting_turns_all_off(three):
    told = equip(three[2], notify_command="true", notify=False)
    three[2].send("@bigboss done", "nova")
    wait(three[2])
    assert (told, three[2].hub.notifier.bells) == ([], 0)
