"""The real OpenCode. Starting it is slow, so each test follows one agent through a lot."""

import os
import signal
import sys
import threading

import psutil

from tests.agents.model import Call, Fail, Run, Say
from tests.agents.rig import with_opencode
from tests.devices import alive, until

PLAN_MODE = "Plan mode"
ASK_FOR_SESSIONS = """
import http.client, sys
server = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
server.request("GET", "/session")
print(server.getresponse().status)
"""
RULES = {"bash": {"*": "ask", "hcom events*": "deny"}}


def input_box(machine, title):
    """Its last line, which names the mode."""
    return [line for line in machine.screen(title).splitlines() if "┃" in line][-1]


def test_a_woken_agent_keeps_its_draft_its_mode_and_its_users_rules(rig, model):
    desk = with_opencode(rig.machine(), permission=RULES)
    desk("config", "auto_approve", "true")
    desk("config", "opencode_args", "--", "--agent plan --model mock/m1")
    desk("config", "opencode_system_prompt", "You keep the docs true")
    assert desk("opencode", "--as", "nova", "-m", "mock/m2") == "nova: ready\n"
    desk.sees("nova", "Ask anything")
    desk.type("nova", "half a thought")

    model.on("ping", Run("hcom send @bigboss -- 'pong'"), Run("hcom events"))
    desk("send", "@nova ping", "--wait")
    assert desk.letters() == [("nova", "pong")]
    woken = model.hears("ping")
    assert PLAN_MODE in woken.new and "You are nova" in woken.everything
    assert woken.body["model"] == "m2"
    assert "You keep the docs true" in woken.body["messages"][0]["content"]
    model.hears("a rule which prevents you")
    desk.reaches("nova", "waiting")
    desk.sees("nova", "half a thought")

    # Now the session, and not the launch, says what the mode is.
    model.on("again", Run("hcom list; touch made"))
    desk("send", "@nova again", "--wait")
    assert PLAN_MODE in model.hears("again").new and model.hears("again").body["model"] == "m2"
    desk.reaches("nova", "blocked")
    desk("send", "@nova meanwhile")
    desk.sees("nova", "Allow once")
    assert not (desk.project / "made").exists()
    desk.press("nova", "Enter")
    assert model.hears("meanwhile").body["messages"][-1]["role"] == "tool"
    desk.reaches("nova", "waiting")

    model.on("ramble", Say("well", until=(never := threading.Event())))
    desk("send", "@nova ramble")
    desk.reaches("nova", "responding")
    desk.press("nova", "Escape")
    desk.sees("nova", "again to interrupt")
    desk.press("nova", "Escape")
    assert not desk.reaches("nova", "waiting")["status_detail"]
    never.set()
    desk("send", "@nova after Esc", "--wait")
    desk.reaches("nova", "waiting")

    # A mode that is picked with Tab counts at once, with no prompt in between.
    def woken_after_tab(mode, words):
        desk.press("nova", "Tab")
        until(lambda: mode in input_box(desk, "nova"), f"{mode} in the input box")
        model.on(words, Call("write", {"filePath": f"{mode}.txt", "content": "hi\n"}))
        desk("send", f"@nova {words}", "--wait")
        desk.reaches("nova", "waiting")
        return model.hears(words)

    assert PLAN_MODE not in woken_after_tab("Build", "first write").new
    assert PLAN_MODE in woken_after_tab("Plan", "second write").new
    assert [each.name for each in desk.project.glob("*.txt")] == ["Build.txt"]

    os.kill(desk.session("nova")["pid"], signal.SIGKILL)
    desk.reaches("nova", None)
    assert desk("resume", "nova") == "nova: ready\n"
    desk("send", "@nova remember", "--wait")
    resumed = model.hears("remember")
    assert "pong" in resumed.everything and PLAN_MODE in resumed.new

    # With no way to learn the mode on its screen, it is not woken, and hcom says so.
    desk.env["OPENCODE_TUI_CONFIG"] = str(desk.home / "mine.json")
    assert desk("fork", "nova", "--as", "luna", "branch off") == "luna: ready\n"
    assert "pong" in model.hears("branch off").everything
    assert "You are luna" in model.hears("branch off").everything
    assert desk.session("luna")["session_id"] != desk.session("nova")["session_id"]
    until(lambda: "hcom hooks add opencode" in desk("list", "luna"), "list to give the fix")
    assert "cannot be woken" in desk("send", "@luna in which mode?")
    assert "OPENCODE_TUI_CONFIG" in desk("doctor", code=None)
    desk("kill", "all")
    assert desk.windows() == ["cat"]


def test_a_headless_agent_delegates_and_waits_for_what_needs_asking(rig, model):
    desk = with_opencode(rig.machine(), permission={"bash": "ask"})
    write = Call("write", {"filePath": "notes.txt", "content": "hi\n"})
    edit = Call("edit", {"filePath": "old.txt", "oldString": "hi", "newString": "ho"})
    (desk.project / "old.txt").write_text("hi\n")
    errand = Call("task", {"description": "x", "prompt": "an errand", "subagent_type": "general"})

    def while_delegating(_):
        desk("send", "@nova for the parent")
        return edit

    model.on("an errand", while_delegating)
    model.on("begin", write, errand, Run("hcom send @bigboss -- 'unapproved'"))
    assert desk("opencode", "--as", "nova", "run", input="begin").startswith("nova: ready")
    until(lambda: "bash: hcom send" in desk("transcript", "nova", code=None), "the command")
    desk("deny", desk.json("pending", "--wait")[0]["id"])
    desk.reaches("nova", "waiting")
    assert desk.mail(wait=0) == []
    assert model.hears("for the parent").conversation == model.hears("begin").conversation
    assert model.hears("an errand").conversation != model.hears("begin").conversation
    for name in ("notes.txt", "old.txt"):
        assert desk("events", "--file", name, "--agent", "nova")

    model.on("fail", lambda _: Fail())
    desk("send", "@nova fail", "--wait")
    until(lambda: "API error" in desk.agents()["nova"]["status_detail"], "the error to show")
    model.on("by MCP", Call("hcom_send", {"text": "@bigboss sent"}))
    desk("send", "@nova by MCP")
    assert desk.letters() == [("nova", "@bigboss sent")]
    desk.reaches("nova", "waiting")
    said = [(each["role"], each["text"]) for each in desk.lines("transcript", "nova", "all")]
    assert said[:2] == [("user", "begin"), ("tool", "write: notes.txt")]
    assert [role for role, _ in said[-3:]] == ["peer", "tool", "assistant"]

    def before_a_long_result(_):
        desk("send", "@nova not cut off")
        return Call("hcom_events", {"id": long})

    long = desk.json("send", "@nova", "z" * 60_000, "--wait")["event_id"]
    desk.reaches("nova", "waiting")
    model.on("read it again", before_a_long_result)
    desk("send", "@nova read it again")
    model.hears("not cut off")
    desk.reaches("nova", "waiting")

    pid = desk.session("nova")["pid"]
    port = int(psutil.Process(pid).cmdline()[-1])
    assert desk.shell(sys.executable, "-c", ASK_FOR_SESSIONS, str(port)) == "401\n"
    desk("kill", "nova")
    assert not alive(pid)
    assert "keeps a session in its folder" in desk.fails("fork", "nova", "--dir", desk.home)
    desk("fork", "nova", "--as", "luna", "--agent", "plan")
    desk("send", "@luna remember", "--wait")
    forked = model.hears("remember")
    assert "by MCP" in forked.everything and PLAN_MODE in forked.new
    assert "remember" not in desk("transcript", "nova")


def test_a_plain_session_hears_nothing_until_it_joins(rig, model):
    desk = with_opencode(rig.machine())
    desk("hooks", "add", "opencode")
    desk.window("plain", "opencode")
    desk.sees("plain", "Ask anything")
    desk.submit("plain", "hello")
    assert "hcom" not in model.hears("hello").everything
    assert desk.agents() == {}
    model.on("join in", Run("hcom start --as nova"))
    desk.submit("plain", "join in")
    model.hears("You are nova")
    assert desk.reaches("nova", "waiting")["tool"] == "opencode"

    desk.submit("plain", "/new")
    desk.sees("plain", "Ask anything")
    desk.submit("plain", "think")
    assert PLAN_MODE not in model.hears("think").new
    desk.reaches("nova", "waiting")
    desk.press("plain", "Tab")
    until(lambda: "Plan" in input_box(desk, "plain"), "Plan in the input box")
    model.on("ping", Run('echo "HCOM_SEND:@bigboss pong"'))
    desk("send", "@nova ping")
    assert [each["from"] for each in desk.mail()] == ["nova"]
    woken = model.hears("ping")
    assert PLAN_MODE in woken.new and "join in" not in woken.everything
    assert "You are nova" in woken.everything
    desk.submit("plain", "/exit")
    desk.reaches("nova", None)
