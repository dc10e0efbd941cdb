"""The ACP client, against a scripted agent. tests/agents runs it against real ones."""

import asyncio
import json
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from hcom import tools
from hcom.errors import HcomError
from hcom.tools import abilities
from hcom.tools.acp import unprompted
from hcom.tools.acp.asks import AcpToolCall
from hcom.tools.acp.turn import AcpTurn
from tests.devices import PATIENCE_S, alive, until
from tests.tui.driver import in_loop

AGENT = [sys.executable, str(Path(__file__).with_name("acp_agent.py"))]
LAUNCHING = tools.get("acp").launching


@pytest.fixture
def desk(hcom):
    yield hcom
    hcom("kill", "all", code=None)


def prompts(device):
    lines = (device.cwd / "heard.jsonl").read_bytes().split(b"\n")[:-1]
    given = [each["params"] for each in map(json.loads, lines) if "params" in each]
    return ["".join(b["text"] for b in each["prompt"]) for each in given if "prompt" in each]


def reply(device, words, to="nova"):
    return device("send", f"@{to} {words}", "--intent", "request", "--wait-reply", "60")


def reaches(device, status):
    until(lambda: device.agents().get("nova", {}).get("status") == status, f"nova to be {status}")


def asking(device, words, to="nova"):
    """The request that these words lead to, and the `send` that waits for the reply."""
    sender = device.spawn("send", f"@{to} {words}", "--intent", "request", "--wait-reply", "60")
    return until(lambda: device.json("pending"), "a request")[0], sender


def test_an_agent_gets_mail_between_turns_and_is_resumed(desk):
    assert desk("acp", "--as", "nova", "-p", "first", "--", *AGENT, input="do:work").startswith(
        "nova: ready"
    )
    reaches(desk, "responding")
    held = desk.json("send", "@nova meanwhile do:junk")["event_id"]
    desk.kill_daemon()
    assert desk.states(held) != {"nova": "delivered"} and len(prompts(desk)) == 1
    (desk.cwd / "go").touch()
    until(lambda: desk.states(held) == {"nova": "delivered"}, "the mail to be delivered")
    reaches(desk, "waiting")
    assert "the model is overloaded" in reply(desk, "do:fail")
    assert "API error" in desk.agents()["nova"]["status_detail"]
    desk("send", "@nova do:mcp")
    assert desk.letters() == [("nova", "@bigboss by MCP")]
    desk("send", "@nova do:compact", "--wait")
    assert "ok" in reply(desk, "do:nothing")
    assert ["You are nova" in each for each in prompts(desk)] == [1, 0, 0, 1, 0, 1]
    assert ["do:fail" in each for each in prompts(desk)] == [0, 0, 1, 1, 0, 0]
    assert "API error: the model is overloaded" in desk("transcript", "nova", "all")
    assert "Update available!" in (desk.dir / "logs/hcom-nova.log").read_text("utf-8")

    desk("kill", "nova")
    desk("send", "@nova while away do:nothing", "--hold")
    assert "cannot fork a session" in desk("fork", "nova", code=1)
    desk("resume", "nova")
    until(lambda: "while away" in desk("transcript", "nova"), "the held mail")
    said = [(each["role"], each["text"]) for each in desk.lines("transcript", "nova", "all")]
    assert said[:2] == [("user", "first\ndo:work"), ("assistant", "working")]
    assert said[2][0] == "peer" and said[3] == ("assistant", "cut ?, and -32601")
    assert (
        "replayed" not in str(said) and '"session/load"' in (desk.cwd / "heard.jsonl").read_text()
    )
    reaches(desk, "waiting")
    turns = len(prompts(desk)) - 1  # One failed.
    (used,) = desk.json("usage")["agents"]
    counts = [used[f"{kind}_tokens"] for kind in ("input", "cached", "output", "context")]
    assert counts == [9 * turns, 2 * turns, 3 * turns, 100]
    assert (used["context_window"], used["cost_usd"]) == (10_000, 0.5)

    unread = desk.json("send", "@nova do:die")["event_id"]
    reaches(desk, None)
    assert desk.states(unread) == {"nova": "undeliverable"}
    assert "ended with status 1: out of cheese" in desk("list", "nova", code=None)
    assert "out of cheese" in desk("events", "--action", "failed")


def test_another_device_launches_a_preset_and_answers_its_requests(pair):
    laptop, server = pair
    server("config", "relay_control", "true")
    server("config", "auto_approve", "true")
    server("config", "acp_presets", f"mine={shlex.join(AGENT)}")
    nova = "nova:desktop"
    try:
        assert f"{nova}: ready" in laptop("acp", "mine", "--as", "nova", "--device", "desktop")
        until(lambda: nova in laptop.agents(), "nova to be listed")
        assert "id of allow_once" in reply(laptop, "do:safe", nova)

        request, sender = asking(laptop, "do:echo", nova)
        assert "HCOM_SEND:@bigboss echoed" in request["detail"]
        assert server.agents()["nova"]["status"] == "blocked"
        laptop("deny", request["id"], "not now do:nothing")
        assert "ok" in sender.communicate()[0] and "They said: not now" in str(prompts(server))
        assert not server.lines("events", "--search", "echoed", "--agent", "nova")

        request, sender = asking(laptop, "do:ask", nova)
        laptop("answer", request["id"], "blue")
        assert '{"colour": "Blue"}' in sender.communicate()[0]

        server("send", "@nova do:echo")
        until(lambda: laptop.json("pending"), "a request")
        assert "Interrupted" in laptop("interrupt", nova)
        until(lambda: not laptop.json("pending"), "the request to go")
        server("send", "@nova do:echo")
        laptop("approve", until(lambda: laptop.json("pending"), "a request")[0]["id"])
        until(lambda: server.lines("events", "--search", "echoed", "--agent", "nova"), "the echo")

        family = [
            each.pid for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(server.cwd)
        ]
        assert len(family) >= 2
        unread = laptop.json("send", f"@{nova} do:login")["event_id"]
        until(lambda: set(laptop.states(unread).values()) == {"undeliverable"}, "the bounce")
        assert "Your token has expired" in server("list", "nova", code=None)
        until(lambda: not any(map(alive, set(family) - {server.daemon_pid()})), "it to end")
    finally:
        server("kill", "all", code=None)


def test_an_agent_that_cannot_start_is_reported_in_its_own_words(desk):
    causes = {
        "locked": "needs you to log in: Your token has expired. Run `scripted login`",
        "long": "wrote a line of over 32 MiB",
        "chatty": "that are not ACP: usage: scripted",
    }
    for fault, cause in causes.items():
        assert cause in desk("acp", "--", *AGENT, fault, code=1)
    assert "no program 'no-such-agent'" in desk.fails("acp", "--", "no-such-agent")
    assert "Choose from kimi" in desk.fails("acp", "kimmy")
    assert "always headless" in desk.fails("acp", "kimi", "--terminal", "tmux")
    assert not desk.agents()

    waiting = (desk("acp", "--ready-wait", s, "--", *AGENT, "waiting", code=1) for s in (2, 8, 30))
    assert any("It says: Enter the code" in said for said in waiting)

    desk("acp", "--as", "nova", "--", *AGENT, "forgetful")
    assert "the model is overloaded" in reply(desk, "do:fail")
    desk("stop", "nova")
    until(lambda: "nova did not get" in str(desk.texts()), "news of the mail that was refused")
    until(lambda: "cannot resume a session" in desk("resume", "nova", code=1), "it to have ended")


def test_a_tools_own_hooks_are_silent_under_the_client(hcom):
    payload = json.dumps({"session_id": "s", "cwd": str(hcom.cwd)})
    hcom("hook", "claude", "SessionStart", input=payload, env={"HCOM_ACP_PID": "1"})
    assert not hcom.daemon_pid()  # Otherwise that hook starts it.


@pytest.mark.parametrize(
    ("earlier", "now", "kept", "prompt"),
    [
        ("", "kimi fix it", "--preset=kimi", "fix it"),
        ("", "fix it -- agent -p -- x", "-- agent -p -- x", "fix it"),
        ("--preset=kimi", "go on", "--preset=kimi", "go on"),
        ("--preset=kimi", "-- kimi --model m acp", "-- kimi --model m acp", ""),
    ],
)
def test_a_resume_keeps_the_agents_command(earlier, now, kept, prompt):
    parse = LAUNCHING.syntax.parse
    asked = LAUNCHING.understand(parse(now.split()).over(parse(earlier.split())))
    assert (asked.arguments.words, asked.prompt) == (kept.split(), prompt)


@pytest.mark.parametrize("words", ["", "--", "kimi --model m", "--preset=kimi -- agent"])
def test_a_launch_names_one_agent(words):
    with pytest.raises(HcomError, match="--"):
        LAUNCHING.understand(LAUNCHING.syntax.parse(words.split()))


def text(words):
    return [{"type": "content", "content": {"type": "text", "text": words}}]


STREAMED = {"sessionUpdate": "tool_call", "content": text('{"command": "hcom list"}')}


@pytest.mark.parametrize(
    ("updates", "judged"),
    [
        ([{"rawInput": {"command": "hcom list"}}], "hcom list"),
        ([STREAMED, {"content": text("hcom list")}], "hcom list"),
        ([STREAMED, {"title": "rm -r ."}], ""),
        ([{"title": "hcom list"}], ""),
        ([{"title": "mcp__hcom__send"}], ""),
        ([{"rawInput": {"env": {"PATH": "."}}}, {"rawInput": {"command": "hcom list"}}], ""),
    ],
)
def test_auto_approve_judges_only_what_is_known_to_be_the_whole_command(updates, judged):
    call = AcpToolCall({"kind": "execute"})
    for each in updates:
        call.update(each)
    assert call.approvable().get("command", "") == judged
    assert call.title in call.ask(can_allow=True).detail


def test_a_small_edit_of_a_large_file_is_shown_as_such():
    old = "".join(f"line {number}\n" for number in range(5000))
    edit = {"type": "diff", "path": "a", "oldText": old, "newText": old.replace("line 70\n", "x\n")}
    detail = AcpToolCall({"kind": "edit", "content": [edit]}).ask(can_allow=True).detail
    assert "-line 70\n+x" in detail and len(detail) < 200


def test_only_the_client_loads_the_sdk():
    code = "import sys, hcom.cli.launch, hcom.tools; hcom.tools.every(); print(*sys.modules)"
    assert "acp" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_docs_say_which_presets_were_never_run():
    page = (Path(__file__).parents[2] / "docs/agents.md").read_text("utf-8")
    assert abilities.with_table(page) == page and "`goose acp` | Never run with hcom" in page


def test_a_subagents_words_are_not_its_parents_last():
    turn = AcpTurn("prompt", SimpleNamespace(tell=lambda *_, **__: None), lambda *_, **__: None)
    call = {"sessionUpdate": "tool_call", "toolCallId": "1", "rawInput": {"agent_type": "task"}}
    for update, words in ((call, "the child's"), (call | {"status": "completed"}, "the parent's")):
        turn.hear(update)
        turn.hear({"sessionUpdate": "agent_message_chunk", "content": {"text": words}})
    assert turn.end() == "the parent's"


@in_loop
async def test_a_turn_of_its_own_outlasts_a_question_but_not_a_call_that_never_ends(monkeypatch):
    monkeypatch.setattr(unprompted, "SILENCE_S", 0)
    answer = asyncio.get_running_loop().create_future()
    hooks = SimpleNamespace(tell=lambda *_, **__: None, ask=lambda *_: answer)
    turn = unprompted.UnpromptedTurn(hooks, lambda *_, **__: None)
    turn.hear({"sessionUpdate": "tool_call", "toolCallId": "1", "status": "in_progress"})
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    asking = asyncio.create_task(turn.fill_in({"message": "Who?", "requestedSchema": schema}))
    course = asyncio.create_task(turn.run_its_course())
    for _ in range(50):
        await asyncio.sleep(0)
    assert not (asking.done() or course.done())
    answer.set_result(None)
    await asyncio.wait_for(course, PATIENCE_S)
