"""Requests and their answers, with real daemons and hooks that are fired by hand."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

import hcom as api
from hcom.agents.records import Placement
from hcom.daemon.wiring import assemble
from hcom.errors import HcomError
from hcom.ipc.caller import BY_DAEMON
from hcom.ipc.client import Client
from hcom.operations import steering
from hcom.platform.home import make_home
from hcom.platform.waiting import Waiter
from hcom.steering.elsewhere import own_caller
from hcom.steering.records import Choice
from hcom.tools.asking import Ask, AskKind
from hcom.tools.claude.hooks import table
from hcom.tools.events import HookEvent, HookKind
from hcom.tools.session import Session, SessionOrigin
from tests.devices import HCOM, until
from tests.notifications.test_notifier import equip, wait
from tests.sessions.played import Played, decision

ALLOW = {"behavior": "allow"}


@pytest.fixture
def nova(hcom):
    return Played(hcom).join("nova")


def listed(device, count=1):
    def found():
        requests = device.json("pending", "--wait")
        return requests if len(requests) == count else None

    return until(found, f"{count} requests")


def stored_anywhere(device, words):
    files = (path for pattern in ("store.db*", "*.log") for path in device.dir.glob(pattern))
    return [each.name for each in files if words.encode() in each.read_bytes()]


def test_an_answer_works_once_and_only_for_what_was_shown(hcom, nova):
    assert hcom("pending") == "No agent is waiting.\n"
    hcom.fails("pending", "--wait", "0.01")
    hook = nova.asks(command="make test\n\x1b[2K\u202eok\u200b", run_in_background=True)
    until(lambda: "req-" in hcom.fails("approve", "nova"))
    assert hook.poll() is None  # Nobody had been shown it.
    (request,) = listed(hcom)
    assert "  | make test\n  | \\u001b[2K\\u202eok\\u200b\n" in hcom("pending")
    assert "run_in_background: true" in request["detail"]
    assert hcom.agents()["nova"]["status"] == "blocked"
    assert "no question" in hcom.fails("answer", request["id"], "yes")
    assert "only once" in hcom.fails("approve", request["id"], "--session")
    with Client(str(hcom.dir)) as client, pytest.raises(HcomError, match="not what was shown"):
        client.call(steering.decide, request["id"], Choice.APPROVE, [], "0" * 64)

    hcom("approve", "nova")
    assert decision(hook) == ALLOW
    assert hcom.agents()["nova"]["status"] == "executing"
    again = nova.asks(command="make test\n\x1b[2K\u202eok\u200b", run_in_background=True)
    until(lambda: "req-" in hcom.fails("approve", "nova"), "the same command to be asked anew")
    assert "approved by bigboss" in hcom.fails("approve", request["id"])
    hcom("deny", "nova", "not", "twice")
    assert decision(again)["message"].endswith("not twice")
    assert "Bash, approved by bigboss" in hcom("events")
    assert not stored_anywhere(hcom, "make test")


def test_no_agent_can_see_or_answer_a_request(hcom, nova):
    hook = nova.asks(command="rm -r build")
    key = listed(hcom)[0]["id"]
    for words in (["pending"], ["approve", key], ["deny", key], ["answer", key, "yes"]):
        assert "only the human" in nova.run(*words, code=1).stderr
        call = {"tool_name": "Bash", "tool_input": {"command": f"hcom {' '.join(words)}"}}
        assert not nova.fire("PreToolUse", **call)  # auto_approve does not cover it.
    nova.run("board", "answer", key, "yes", code=1)
    hcom.join("script")
    assert "only the human" in hcom.fails("answer", key, "yes", "--name", "script")
    assert "human's answer" in hcom.fails("interrupt", "nova", "--name", "script")

    # A tool's child that has none of its variables.
    run = f"import subprocess; input(); subprocess.run([{str(HCOM)!r}, 'approve', {key!r}])"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", run], env=hcom.env, **pipes) as tool:
        Played(hcom, env={"CLAUDE_PID": str(tool.pid)}).join("luna")
        assert "only the human" in tool.communicate("\n")[1]
    assert hook.poll() is None and listed(hcom)[0]["id"] == key


def test_notify_command_is_not_the_human(hcom, nova):
    hook = nova.asks(command="rm -r build")
    tries = [["approve", listed(hcom)[0]["id"]], ["config", "relay_control", "true"]]
    (script := hcom.home / "script.py").write_text(
        "import os, subprocess\n"
        f"del os.environ[{BY_DAEMON!r}]\n"
        f"for words in {tries}:\n"
        f"    done = subprocess.run([{str(HCOM)!r}, *words], capture_output=True)\n"
        "    assert b'only the human' in done.stderr\n"
    )
    hcom("config", "notify_command", f'"{sys.executable}" "{script}"')
    hcom("notify", "test")
    assert hook.poll() is None and hcom("config", "relay_control") == "false\n"


def test_several_at_once_are_answered_one_by_one(hcom, nova, monkeypatch):
    monkeypatch.setenv("HCOM_DIR", str(hcom.dir))
    colours = [{"label": "Red"}, {"label": "Blue\u200b"}]
    questions = [
        {"question": "Colours?", "options": colours, "multiSelect": True},
        {"question": "Name?", "options": []},
    ]
    rule = {"type": "addRules", "rules": [{"toolName": "Bash", "ruleContent": "make *"}]}
    saved = {"permission_suggestions": [rule | {"destination": "localSettings"}]}
    asking = nova.asks("AskUserQuestion", questions=questions)
    running = nova.asks(more=saved, command="make")
    huge = nova.asks("Write", file_path="a", content="line\n" * 300_000)
    listed(hcom, 3)
    assert "has 3 requests" in hcom.fails("deny", "nova")
    found = {each.tool: each for each in api.pending()}

    assert "Bash(make *)" in found["Bash"].render()
    api.approve(found["Bash"], session=True)
    assert decision(running)["updatedPermissions"] == [rule | {"destination": "session"}]
    assert hcom.agents()["nova"]["status"] == "blocked"
    assert "over 1 MiB" in hcom.fails("approve", found["Write"].id)
    api.deny(found["Write"].id)
    assert decision(huge)["behavior"] == "deny"
    assert "2 questions" in hcom.fails("answer", found["AskUserQuestion"].id, "Red")
    assert "is empty" in hcom.fails("answer", found["AskUserQuestion"].id, "", "")
    api.answer(found["AskUserQuestion"], "red, Blue\\u200b", "Pebble")
    answers = {"Colours?": "Red, Blue\u200b", "Name?": "Pebble"}
    assert decision(asking)["updatedInput"] == {"questions": questions, "answers": answers}


def test_a_request_ends_unanswered_with_its_turn_its_hook_or_its_agent(hcom, nova):
    hook = nova.asks(command="one")
    key = listed(hcom)[0]["id"]
    nova.fire("PostToolBatch")
    assert decision(hook) is None and "in its terminal" in hcom.fails("approve", key)

    hook = nova.asks(command="two")
    key = listed(hcom)[0]["id"]
    hook.kill()
    until(lambda: key not in hcom("pending"), "it to be withdrawn")
    (left,) = listed(hcom)  # Its dialog is still open.
    assert "Only its terminal" in hcom.fails("approve", left["id"])

    hook = nova.asks(command="three")
    until(lambda: "three" in hcom("pending"))
    hcom("stop", "nova")
    assert decision(hook) is None and hcom.json("pending") == []
    # A headless Claude Code that has left would otherwise wait for ever.
    flags = table("hcom", headless=True)["PermissionRequest"][0]["hooks"][0]["args"][3:]
    assert decision(nova.asks(command="four", flags=flags))["behavior"] == "deny"


def test_a_plan_with_no_text_says_so(hcom, nova):
    nova.asks("ExitPlanMode")
    assert "has a plan\n  (no text)\n" in hcom("pending", "--wait")


def test_a_scripts_own_run_is_not_kept_waiting(hcom):
    script = Played(hcom, env={"CLAUDE_CODE_SESSION_ATTENDED": "0"}).join("nova")
    assert decision(script.asks(command="make")) is None


def test_losing_the_daemon_answers_nothing(hcom, nova):
    hook, patient = nova.asks(command="one"), nova.asks(command="two", flags=["--patient"])
    before = {each["id"] for each in listed(hcom, 2)}
    hcom.kill_daemon()
    assert {each["id"] for each in listed(hcom, 2)} == before
    hcom("daemon", "stop")
    assert decision(hook) is None
    (again,) = until(lambda: [r for r in hcom.json("pending") if r["detail"]])
    assert again["id"] in before
    hcom("approve", again["id"])
    assert decision(patient) == ALLOW


def test_another_device_sees_and_answers_as_far_as_its_level(pair):
    laptop, desktop = pair
    hook = Played(desktop).join("nova").asks(command="deploy --token hunter2")
    (request,) = listed(laptop)
    assert (request["agent"], request["tool"], request["detail"]) == ("nova:desktop", "Bash", "")
    assert all(f"relay_control {each}" in request["obstacle"] for each in ("read", "steer"))
    until(lambda: "nova:desktop" in laptop.agents())
    for which in (request["id"], "nova"):
        assert "`hcom config relay_control steer`" in laptop.fails("approve", which)

    desktop("config", "relay_control", "read")
    (request,) = listed(laptop)
    assert (request["detail"], request["options"]) == ("deploy --token hunter2", [])
    assert "relay_control steer" in request["obstacle"]
    for words in (["approve", "nova"], ["deny", "nova"], ["interrupt", "nova", "stop"]):
        assert "`hcom config relay_control steer`" in laptop.fails(*words)
    assert hook.poll() is None

    desktop("config", "relay_control", "steer")
    until(lambda: not listed(laptop)[0]["obstacle"], "the new level to show")
    laptop("approve", "nova")
    assert decision(hook) == ALLOW
    for device in pair:
        assert "approved by bigboss:laptop" in device.fails("deny", request["id"])
        until(lambda d=device: "Bash, approved by bigboss:laptop" in d("events"))
        assert not stored_anywhere(device, "hunter2")


def test_a_device_that_is_away_is_not_said_to_have_no_requests(pair):
    laptop, desktop = pair
    desktop("config", "relay_control", "steer")
    hook = Played(desktop).join("nova").asks(command="make")
    key = listed(laptop)[0]["id"]
    until(lambda: "nova:desktop" in laptop.agents())
    desktop("relay", "off")
    unknown = "desktop is offline, so its requests are unknown"
    until(lambda: unknown in laptop.run("pending").stderr)
    assert unknown in laptop.fails("approve", "nova")
    assert "Nothing was asked" in laptop.fails("approve", key)
    desktop("relay", "on")
    assert listed(laptop)[0]["id"] == key and hook.poll() is None


def test_an_answer_that_is_held_up_on_its_way_never_takes_effect_later(pair):
    laptop, desktop = pair
    desktop("config", "relay_control", "steer")
    hook = Played(desktop).join("nova").asks(command="make")
    (request,) = listed(laptop)
    daemon = psutil.Process(desktop.daemon_pid())
    daemon.suspend()
    try:
        answering = laptop.spawn("approve", request["id"], stderr=subprocess.PIPE)
        assert "desktop does not answer, so its requests are" in laptop.run("pending").stderr
        said = answering.communicate()[1]
        assert "will not start later" in said or "nothing will" in said
    finally:
        daemon.resume()
    until(lambda: not laptop.run("pending").stderr, "the desktop to answer again")
    laptop("deny", request["id"])
    assert decision(hook)["behavior"] == "deny"


def test_answer_still_takes_a_board_question(hcom):
    hcom.enter()
    hcom("connect")
    hcom.join("nova")
    item = hcom.json("ask", "Do weekends count?", "--name", "nova")["id"]
    assert hcom.json("answer", item, "They", "do.")["id"] == item
    assert "They do." in hcom.texts("nova")[0]


@contextlib.contextmanager
def launched(tmp_path, **fields):
    """A daemon's parts, an agent that they have reserved, and a way to make it ask."""
    make_home(tmp_path / "own")
    hub, waiter = assemble(tmp_path / "own"), Waiter()
    session = Session(0, "opencode", SessionOrigin.LAUNCH, "token", **fields)
    with contextlib.closing(hub), ThreadPoolExecutor(8) as pool, contextlib.ExitStack() as stack:
        stack.callback(waiter.cancel)
        pool.submit(hub.approvals.run, waiter)
        session = hub.sessions.reserve(session, "nova", "", Placement(str(tmp_path)))

        def asks(tool, caller=None):
            """Returns its call. Given an earlier one, it tries that again."""
            caller = caller or own_caller(hub.config, stack)
            caller = caller.again(caller.origin.request_id, Waiter(), {})
            stack.callback(caller.waiter.cancel)
            event = HookEvent(HookKind.BLOCKED, ask=Ask(AskKind.PERMISSION, tool, "make", "make"))
            pool.submit(hub.requests.hold, caller, session, event)
            return caller

        yield hub, session, asks


def test_each_request_is_told_of_once_and_its_block_never(tmp_path):
    with launched(tmp_path) as (hub, _, asks):
        here, changes = SimpleNamespace(hub=hub, log=[]), []
        told = equip(here, notify_command="true")
        hub.approvals.changed.connect(lambda at, brief, is_open: changes.append(is_open))

        def after(count):
            until(lambda: len(changes) == count)
            wait(here)
            return [[alert.text for alert in each.alerts] for each in told]

        first = asks("bash")
        assert after(1) == [["to use bash"]]
        first.waiter.cancel()  # As when the daemon restarts.
        after(2)
        asks("bash", first)
        assert after(3) == [["to use bash"]]
        asks("edit")
        assert after(4) == [["to use bash"], ["to use edit"]]
        assert hub.notifier.bells == 2


def test_a_launch_that_stalls_in_its_terminal_is_listed_until_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr("hcom.steering.requests.START_S", 0)
    with launched(tmp_path, pane={"id": "%1"}) as (hub, session, _):
        (stalled,) = until(hub.approvals.listed)
        assert "nova has not started" in stalled.render() and "hcom screen nova" in stalled.obstacle
        hub.handover.report_readiness(session)
        assert not hub.approvals.listed()
