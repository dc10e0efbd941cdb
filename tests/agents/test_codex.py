"""The real Codex. These need launches that the conformance suite does not make."""

import os
import re
import signal
import threading

import psutil

from tests.agents.codex import (
    answer,
    first_codex,
    new_session,
    submit,
    switch_session,
    trust_hooks,
    with_codex,
)
from tests.agents.model import Call, Run, Say
from tests.agents.rig import until
from tests.devices import alive


def mcp_send(words):
    return Call("mcp__hcom.send", {"to": ["bigboss"], "text": words})


def outside_the_sandbox(command):
    asks = {"sandbox_permissions": "require_escalated", "justification": "to talk"}
    return Call("exec_command", {"cmd": command, "login": False, **asks})


def sandbox_of(heard):
    return re.findall('"sandbox_mode":"([^"]*)', heard.everything)[-1]


def family(machine, name):
    """The agent's processes, among which is its app server."""
    root = psutil.Process(machine.session(name)["pid"])
    pids = [each.pid for each in (root, *root.children(recursive=True))]
    assert machine.session(name)["host"] in pids
    return pids


def have_ended(pids):
    until(lambda: not any(map(alive, pids)), "the agent's processes to end")


def test_a_launched_agent_is_woken_and_steered_and_keeps_its_sandbox(rig, model):
    desk = with_codex(rig.machine(), 'developer_instructions = "The user wrote this."')
    desk("config", "codex_system_prompt", "Look for faults.")
    launch = desk.spawn("codex", "--as", "nova")
    until(lambda: "/hooks" in desk.agents().get("nova", {}).get("status_detail", ""))
    assert "trusted them" in desk("send", "@nova ping")
    model.on("@nova ping", Run("hcom send @bigboss -- 'no'"), Run('echo "HCOM_SEND:@bigboss pong"'))
    trust_hooks(desk, "nova")
    assert launch.communicate()[0] == "nova: ready\n"
    assert desk.letters() == [("nova", "@bigboss pong")]
    refusal = model.hears("cannot be reached from this sandbox").new
    assert "MCP tools" in refusal and "HCOM_SEND:" in refusal
    assert "hcom send" not in model.hears("@nova ping").everything  # Neither primer nor mail.
    for words in ("You are nova", "Look for faults.", "The user wrote this."):
        assert words in model.hears("@nova ping").everything

    desk.reaches("nova", "waiting")
    waits = "await tools.exec_command({cmd: 'until [ -e go ]; do sleep .02; done', login: false})"
    model.on("@nova work", Call("exec", waits), mcp_send("asked first"))
    desk("send", "@nova work", "--wait")
    until(lambda: desk.agents()["nova"]["status_detail"] == "Bash")
    sent = desk.json("send", "@nova meanwhile")["event_id"]
    (desk.project / "go").touch()
    desk.reaches("nova", "blocked")
    assert model.hears("@nova meanwhile") and desk.states(sent) == {"nova": "delivered"}
    answer(desk, "nova", 'run tool "send"')
    assert desk.letters() == [("nova", "asked first")]

    long = desk.json("send", f"@nova {'z' * 12_000} the end", "--intent", "ack")["short_id"]
    model.on("is cut here", Call("mcp__hcom.events", {"id": long}))
    desk.reaches("nova", "waiting")
    submit(desk, "nova", "read on")
    assert f"`events` MCP tool, id={long}" in model.hears("is cut here").new
    model.hears("z the end")
    desk.reaches("nova", "waiting")

    errand = {"task_name": "kid", "message": "an errand", "fork_turns": "none"}
    model.on("@nova delegate", Call("collaboration.spawn_agent", errand))
    model.on("an errand", Run('echo "HCOM_SEND:@bigboss from below"'))
    desk("send", "@nova delegate")
    ((child, _),) = desk.letters()
    assert child != "nova"
    desk("send", f"@{child} for the child", "--wait")
    assert model.hears("for the child").conversation != model.hears("@nova delegate").conversation
    desk("stop", child)

    assert 'Bash: echo "HCOM_SEND:@bigboss pong"' in desk("transcript", "nova", "all")
    desk.reaches("nova", "waiting")
    new_session(desk, "nova", "read on")
    desk("send", "@nova afresh", "--wait")  # Before any prompt of its user's.
    heard = model.hears("afresh").everything
    assert "You are nova" in heard and "read on" not in heard
    pids = family(desk, "nova")
    os.kill(pids[0], signal.SIGKILL)
    desk.reaches("nova", None)
    have_ended(pids)


def test_settings_and_memory_carry_through_resume_fork_and_headless(rig, model):
    desk = with_codex(rig.machine())
    desk("config", "codex_args", "-m configured -c model_reasoning_effort=low")
    desk("config", "codex_sandbox_mode", "read-only")
    desk("config", "auto_approve", "true")
    rules = desk.home / ".codex" / "rules" / "own.rules"
    rules.parent.mkdir()
    rules.write_text('prefix_rule(pattern=["hcom", "events"], decision="forbidden")')
    model.on(
        "the word is plum",
        mcp_send("unasked"),
        outside_the_sandbox("hcom events"),
        outside_the_sandbox("hcom send @bigboss -- 'unasked too'"),
        outside_the_sandbox("hcom config tag stolen"),
    )
    first_codex(desk, "nova", "--model", "gpt-6-sol", "the word is plum")
    desk.reaches("nova", "blocked")
    assert desk.letters() == [("nova", "unasked"), ("nova", "unasked too")]
    assert model.hears("policy forbids")
    first = model.hears("the word is plum")
    assert (first.body["model"], first.body["reasoning"]["effort"]) == ("gpt-6-sol", "low")
    assert sandbox_of(first) == "read-only"
    pids = family(desk, "nova")
    desk("kill", "nova")
    assert "nova" not in desk.windows()
    have_ended(pids)

    assert desk("resume", "nova", "-s", "workspace-write") == "nova: ready\n"
    # Before its next turn no hook has run, and it still has its memory and its new sandbox.
    assert "the word is plum" in desk("transcript", "nova")
    desk("kill", "nova")
    assert desk("resume", "nova") == "nova: ready\n"
    desk.sees("nova", "GPT-6-Sol")
    desk("send", "@nova again", "--wait")
    again = model.hears("@nova again")
    assert again.conversation == first.conversation and "plum" in again.everything
    assert sandbox_of(again) == "workspace-write"
    desk.reaches("nova", "waiting")

    model.on("be a twin", outside_the_sandbox("sleep 60"))
    assert desk("fork", "nova", "--as", "pear", "-s", "read-only", "be a twin") == "pear: ready\n"
    answer(desk, "pear", "Would you like to run")
    twin = model.hears("be a twin")
    assert twin.conversation != first.conversation and sandbox_of(twin) == "read-only"
    desk.reaches("pear", "executing")
    pids = family(desk, "pear")
    desk("kill", "pear")
    have_ended(pids)

    model.on(
        "@kiwi copy", outside_the_sandbox("touch ../escaped"), Run("touch made"), mcp_send("done")
    )
    (desk.project / "sub").mkdir()
    assert "kiwi: ready" in desk(
        "fork", "nova", "--as", "kiwi", "--headless", "-s", "workspace-write", "--dir", "sub"
    )
    desk("send", "@kiwi copy", "--wait")
    desk("deny", desk.json("pending", "--wait")[0]["id"])
    assert desk.letters() == [("kiwi", "done")]
    copy = model.hears("@kiwi copy")
    assert copy.conversation != first.conversation and "plum" in copy.everything
    assert (desk.project / "sub/made").exists() and not (desk.project / "escaped").exists()
    assert "stolen" not in desk("config", "tag")
    desk.kill_daemon()
    desk("send", "@kiwi after a restart", "--wait")
    pids = family(desk, "kiwi")
    os.kill(pids[0], signal.SIGKILL)
    desk.reaches("kiwi", None)
    have_ended(pids)

    (desk.home / "unknown" / ".git").mkdir(parents=True)
    desk("codex", "--as", "lime", "--dir", desk.home / "unknown", "--ready-wait", "0", code=1)
    desk.sees("lime", "Trust this folder?")


def test_plain_sessions_on_one_server_are_told_apart_by_thread(rig, model):
    desk = with_codex(rig.machine())
    desk("config", "auto_approve", "true")
    # With --add-dir Codex runs as one process, which only its slow queue can wake.
    first_codex(desk, "kiwi", "--add-dir", desk.home / "tmp")
    until(lambda: "give it a prompt" in desk("list", "kiwi"), "kiwi to be shown as unwakeable")
    finish = threading.Event()
    model.on("hello kiwi", Say("hello you", until=finish))
    submit(desk, "kiwi", "hello kiwi")
    model.hears("hello kiwi")
    desk("send", "@kiwi before you go")
    finish.set()
    assert "<hook_prompt" in model.hears("@kiwi before you go").new
    desk.reaches("kiwi", "waiting")
    desk("send", "@kiwi by the queue")
    desk("hooks", "add", "codex")
    # As if an agent's shell had started the server that all plain sessions share.
    desk.window("one", "env", f"HCOM_LAUNCH={desk.session('kiwi')['token']}", "codex")
    trust_hooks(desk, "one")
    desk.window("two", "codex")
    model.on("join by shell", outside_the_sandbox("hcom start --as nova"))
    model.on("join by tool", mcp_send("hello"))
    for title, words, question in (
        ("one", "join by shell", "Would you like to run"),
        ("two", "join by tool", 'run tool "send"'),
    ):
        desk.sees(title, "GPT-6-Sol")
        submit(desk, title, words)
        answer(desk, title, question)
        assert "[hcom]" not in model.hears(words).everything
    ((other, _),) = desk.letters()
    assert other not in ("nova", "kiwi", "bigboss")
    assert desk.session(other)["host"] == desk.session("nova")["host"]

    desk.reaches("nova", "waiting")
    desk.type("one", "half a thought")
    model.on("@nova to one", outside_the_sandbox("hcom send @bigboss -- 'from one'"))
    desk("send", "@nova to one", "--wait")
    assert desk.letters() == [("nova", "from one")]
    assert model.hears("@nova to one").conversation == model.hears("join by shell").conversation
    desk.sees("one", "half a thought")

    model.on(" to two\n", mcp_send("from two"))
    desk("send", f"@{other} to two", "--wait")
    assert desk.letters() == [(other, "from two")]

    desk.reaches(other, "waiting")
    desk("connect")
    new_session(desk, "two", "to two")
    until(lambda: other not in desk.agents(), "the agent that was left to end")
    assert "nova" in desk.agents()
    assert "its own terminal" in desk.fails("kill", "nova")
    item = desk.json("board", "add", "Streak counter")["id"]
    model.on("claim the streak", Call("mcp__hcom.board_claim", {"id": item}))
    submit(desk, "two", "claim the streak")
    claimer = until(lambda: desk.json("show", item)["claimed_by"], "the claim")
    assert claimer != other and f"You are {claimer}" in model.hears("claim the streak").everything
    desk.reaches(claimer, "waiting")
    resume = f"/resume {desk.session(other)['session_id']}"
    switch_session(desk, "two", resume, lambda screen: "to two" in screen)
    submit(desk, "two", "I am back")
    model.hears("I am back")
    desk.reaches(other, "waiting")
    desk("send", f"@{other} welcome back", "--wait")
    until(lambda: claimer not in desk.agents(), "the agent that was left to end")
    assert "[hcom] You have mail" in model.hears("@kiwi by the queue").new


def test_a_plain_session_ends_with_its_own_terminal_and_comes_back_when_resumed(rig, model):
    desk = with_codex(rig.machine())
    desk("connect")
    names = {}
    for title in ("one", "two"):
        desk.window(title, "codex")
        if not names:
            trust_hooks(desk, title)
        desk.sees(title, "GPT-6-Sol")
        submit(desk, title, f"hello {title}")
        names[title] = re.search(
            r"You are (\w+) in hcom", model.hears(f"hello {title}").everything
        )[1]
        desk.reaches(names[title], "waiting")
    thread = desk.session(names["one"])["session_id"]
    desk("send", f"@{names['one']} by the courier", "--wait")
    desk.reaches(names["one"], "waiting")
    submit(desk, "one", "/quit")
    until(lambda: "one" not in desk.windows())
    until(lambda: list(desk.agents()) == [names["two"]], timeout=40)  # Codex would take 60 s.
    desk.fails("send", f"@{names['one']} anyone there")

    desk.window("back", "codex", "resume", thread)
    desk.sees("back", "hello one")
    desk.sees("back", "GPT-6-Sol")
    submit(desk, "back", "carry on")
    model.hears("carry on")
    desk.reaches(names["one"], "waiting")
    desk("send", f"@{names['one']} welcome", "--wait")
    desk.reaches(names["one"], "waiting")
    submit(desk, "back", "/quit")
    until(lambda: list(desk.agents()) == [names["two"]], timeout=40)
