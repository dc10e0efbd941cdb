"""The real Claude Code. These need launches that the conformance suite does not make."""

import json
import re
import sys
import threading
from functools import partial

import pytest

from hcom.sessions.delegation import AWAITING
from hcom.tools.claude.hooks import MCP_TOOLS
from tests.agents import form_server
from tests.agents.codex import answer
from tests.agents.model import Call, Run, Say
from tests.agents.rig import trust_the_folder, until, with_claude
from tests.agents.trial import request
from tests.devices import alive

SEND = f"{MCP_TOOLS}__send"
HOSTILE = """it's "$(touch pwned)" `touch pwned`"""


@pytest.fixture
def desk(rig):
    return with_claude(rig.machine())


def meanwhile(device, message, step):
    """A step of the model's, before which mail arrives."""

    def send(_):
        device("send", message)
        return step

    return send


def test_an_agent_is_launched_read_killed_and_resumed_from_another_device(rig, model):
    desk, server = rig.machine(), with_claude(rig.machine("server"))
    rig.pair(desk, server)
    needed = [f"{name}={value}" for name, value in server.env.items() if name not in desk.env]
    server("config", "env_overrides", *needed)
    server("config", "relay_control", "true")
    model.on(HOSTILE, Call(SEND, {"to": ["bigboss:desk"], "text": "on it"}))
    there = ("--device", "server", "--dir", server.project, "--permission-mode", "manual")
    assert desk("claude", "--as", "nova", *there, HOSTILE).startswith("nova:server: ready")
    until(lambda: ("nova:server", "on it") in desk.letters())
    until(lambda: HOSTILE in desk.run("transcript", "nova:server", code=None).stdout)

    pid = server.session("nova")["pid"]
    assert desk("kill", "nova:server") == "Killed nova:server.\n"
    assert not alive(pid)
    assert desk.json("resume", "nova:server", "carry on")[0]["name"] == "nova:server"
    assert HOSTILE in model.hears("carry on").everything
    assert not list(rig.root.rglob("pwned"))


def test_a_headless_agent_gets_mail_mid_turn_and_after_it_and_resumes(desk, model):
    model.on(
        "begin", meanwhile(desk, "@nova in the middle", Run("echo HCOM_SEND:unsent > /dev/null"))
    )
    either = 'ls no && echo HCOM_SEND:untrue || echo "HCOM_SEND:@bigboss it\'s echoed"; ls no'
    model.on("in the middle", Run(either))
    (launched,) = desk.json("open", "--as", "nova", "--claude-args", "-p begin --model sonnet")
    assert (launched["state"], desk.windows()) == ("ready", ["cat"])
    assert desk.letters() == [("nova", "@bigboss it's echoed")]
    assert "begin" not in model.hears("in the middle").new
    desk.reaches("nova", "waiting")

    desk.kill_daemon()  # The courier starts the next one.
    until(desk.daemon_pid)
    (desk.project / "trap").write_text('echo "HCOM_SEND:@bigboss from a file"\nHCOM_SEND:output')
    model.on("x" * 60_000, Run("cat trap"), Run("hcom list"))
    desk("send", "@nova", "x" * 60_000, "--wait")
    model.hears("HCOM_SEND:output")
    desk("deny", desk.json("pending", "--wait")[0]["id"])  # auto_approve is off.
    assert "You are nova" not in model.hears("Your user denied").new
    desk.reaches("nova", "waiting")
    assert len(desk.lines("events", "--from", "nova", "--type", "message")) == 1

    pid = desk.session("nova")["pid"]
    desk("config", "-i", "nova", "timeout", "1")
    until(lambda: not alive(pid), "its timeout")
    assert desk.agents() == {}
    desk("resume", "nova", "carry on")
    resumed = model.hears("carry on")
    assert "in the middle" in resumed.everything
    assert "sonnet" in resumed.body["model"]

    said = [(each["role"], each["text"]) for each in desk.lines("transcript", "nova", "1-3")]
    assert said[:2] == [("user", "begin"), ("tool", "Bash: echo HCOM_SEND:unsent > /dev/null")]
    assert said[2][0] == "peer"
    assert said[2][1].endswith("bigboss -> nova: @nova in the middle")
    until(lambda: desk.run("transcript", "search", "CARRY ON", code=None).stdout)
    assert {each["agent"] for each in desk.lines("transcript", "search", "carry on")} == {"nova"}


def test_a_subagent_has_its_own_name_and_mail(desk, model):
    task = {"description": "help", "prompt": "subtask", "subagent_type": "general-purpose"}
    model.on("delegate", Call("Agent", task))
    by_shell, by_tool = Run("hcom send @bigboss one"), Call(SEND, {"text": "@bigboss two"})
    (desk.project / "report.sh").write_text('timeout 60 hcom send @bigboss "$1"')
    by_script, stop = Run("sh report.sh three"), Run("hcom stop nova")
    model.on("subtask", by_shell, by_tool, by_script, stop, Say("finished"))
    env = {"HCOM_SUBAGENT_TIMEOUT": "30", "HCOM_AUTO_APPROVE": "1"}
    allowed = "--allowedTools=Bash(hcom stop:*),Bash(sh report.sh three),Bash(sh report.sh four)"
    desk("claude", "--as", "nova", allowed, "delegate", env=env)
    first = model.hears("subtask")
    name = re.search(r"You are (\w+), a subagent of nova", first.everything)[1]
    model.hears("a subagent cannot end its parent")
    assert desk.letters() == [(name, "one"), (name, "@bigboss two"), (name, "three")]
    model.on("@nova report", Run("sh report.sh four"))
    desk("send", "@nova report")
    assert desk.letters() == [("nova", "four")]

    desk.reaches(name, "waiting")
    desk("config", "-i", name, "subagent_timeout", "0")
    desk("send", f"@{name} one more thing", "--wait")
    assert [each.conversation for each in model.all("one more thing")] == [first.conversation]
    desk.reaches(name, None)
    desk.reaches("nova", "waiting")


@pytest.mark.parametrize("background", [True, False], ids=["background", "foreground"])
def test_esc_is_noticed_while_a_subagent_runs(desk, model, background):
    never = Say("on and on\n", until=threading.Event())
    model.on("delegate", Call("Agent", {"description": "help", "prompt": "subtask"}), never)
    model.on("subtask", never)
    env = {} if background else {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}
    desk("claude", "--as", "nova", "delegate", env=env)
    model.hears("subtask")
    desk.reaches("nova", "responding" if background else "executing")
    desk.press("nova", "Escape")
    if background:
        until(lambda: desk.agents()["nova"]["status_detail"] == AWAITING, "its turn to end")
    else:
        desk.reaches("nova", "waiting")
    until(lambda: len(desk.agents()) == (2 if background else 1))


def test_open_starts_named_agents_and_names_survive_clear_and_compaction(desk, model):
    folder = desk.project / ".claude" / "agents"
    folder.mkdir(parents=True)
    (folder / "poet.md").write_text("---\nname: poet\ndescription: rhymes\n---\nSpeak in rhyme.")
    before = {path: path.read_bytes() for path in desk.home.glob("**/.claude/settings*")}
    (poet,) = desk.json("open", "poet", "--prefix", "dev", env={"HCOM_INITIAL_PROMPT": HOSTILE})
    name = poet["name"]
    assert re.fullmatch(r"dev-([^aeiou][aeiou]){2}", name)
    assert "Speak in rhyme." in model.hears(HOSTILE).everything
    assert not list(desk.home.rglob("pwned"))

    for command in ("/compact", "/clear"):
        desk.reaches(name, "waiting")
        old = desk.session(name)["session_id"]
        desk.submit(name, command)
        if command == "/clear":
            until(lambda: desk.session(name)["session_id"] != old)  # noqa: B023
        else:
            desk.sees(name, "Compacted")
        desk("send", f"@dev after {command}", "--wait")
        assert f"You are {name} " in model.hears(f"after {command}").everything
        assert list(desk.agents()) == [name]
    desk("send", "@poet by your role", "--wait")
    assert desk.reaches(name, "waiting")["role"] == "poet"

    pid = desk.session(name)["pid"]
    assert desk("kill", "tag:dev") == f"Killed {name}.\n"
    assert (alive(pid), desk.windows()) == (False, ["cat"])
    assert before == {path: path.read_bytes() for path in desk.home.glob("**/.claude/settings*")}


def test_mail_behind_a_menu_comes_once_and_ctrl_z_is_recoverable(desk, model):
    desk("claude", "--as", "nova")
    desk.submit("nova", "/model")
    desk.sees("nova", "Select model")
    desk("send", "@nova apple-note")
    until(lambda: "cannot be woken" in desk.agents()["nova"]["status_detail"])
    desk("send", "@nova birch-note")
    desk.press("nova", "Escape")
    model.hears("birch-note")
    desk.reaches("nova", "waiting")

    desk.press("nova", "C-z")
    desk.sees("nova", "Press Enter to go on")
    desk("send", "@nova cedar-note")
    desk.press("nova", "Enter")
    model.hears("cedar-note")
    desk.reaches("nova", "waiting")
    desk.submit("nova", "that is all")
    heard = model.hears("that is all").everything
    assert [heard.count(f"{tree}-note") for tree in ("apple", "birch", "cedar")] == [1, 1, 1]


def test_a_failed_launch_says_why_and_leaves_nothing(desk):
    failed = desk.run("claude", "--no-such-option", code=1)
    assert "unknown option '--no-such-option'" in failed.stdout
    assert (desk.agents(), desk.windows()) == ({}, ["cat"])


def test_the_trust_question_is_left_to_the_user_and_mail_waits_for_the_answer(desk, model):
    folder = desk.home / "new"
    folder.mkdir()
    late = desk.run("claude", "--as", "nova", "--dir", folder, "--ready-wait", "0.1", code=1)
    assert "whether to trust the folder" in late.stdout
    desk.sees("nova", "trust this folder")
    desk("send", "@nova write it down")
    assert desk.status("nova") == "inactive"
    look, press = partial(desk.screen, "nova"), partial(desk.press, "nova")
    trust_the_folder(look, press, lambda: desk.status("nova") != "inactive")
    model.hears("write it down")

    desk.reaches("nova", "waiting")
    desk("daemon", "stop")  # The courier leaves it down, and finds the next one.
    desk("send", "@nova still there?", "--wait")


def test_persistent_hooks_are_silent_until_a_plain_session_joins(rig, model):
    own = {"Stop": [{"hooks": [{"type": "command", "command": "touch own-hook-ran"}]}]}
    desk = with_claude(rig.machine(), hooks=own, permissions={"allow": ["Bash(hcom start:*)"]})
    desk("hooks", "add", "claude")
    desk.window("plain", "claude", "--permission-mode", "manual", "hello")
    assert "hcom" not in model.hears("hello").new
    until((desk.project / "own-hook-ran").exists)
    assert desk.agents() == {}

    model.on("join them", Run("hcom start --as nova"))
    desk.submit("plain", "join them")
    model.hears("You are nova")
    assert desk.reaches("nova", "waiting")["tool"] == "claude"
    desk("send", "@nova wake up", "--wait")

    # A launch has both sets of hooks, and must answer only one.
    model.on("echo it", Run('echo "HCOM_SEND:@bigboss once"'))
    desk("claude", "--as", "luna", "-p", input="echo it")
    assert desk.letters() == [("luna", "@bigboss once")]
    desk.reaches("luna", "waiting")
    assert model.hears("echo it").everything.count("You are luna") == 1
    assert desk.mail(wait=0) == []

    plain, headless = (desk.session(name)["pid"] for name in ("nova", "luna"))
    assert "Ended luna (headless)." in desk("uninstall")
    assert alive(plain) and not alive(headless)


@pytest.mark.parametrize("mode", [[], ["-p"]], ids=["interactive", "headless"])
def test_a_session_with_no_inbox_socket_is_still_woken(desk, model, mode):
    # This version always has a socket, so it is hidden from hcom's processes.
    hider = "import os; os.environ.pop('CLAUDE_CODE_MESSAGING_SOCKET', None)"
    (desk.home / "bin" / "sitecustomize.py").write_text(hider)
    desk.env["PYTHONPATH"] = str(desk.home / "bin")
    desk("claude", "--as", "nova", *mode, "hello")
    model.hears("hello")
    for words in ("first call", "second call"):
        desk.reaches("nova", "waiting")
        desk("send", "@nova", words, "--wait")
        assert "cross-session-message" not in model.hears(words).new


def test_mail_that_the_tool_refuses_is_not_called_delivered(rig, model):
    desk = with_claude(rig.machine(), crossSessionInbound="refuse")
    desk("claude", "--as", "nova", "--headless")
    sent = desk.json("send", "@nova anyone there?")
    until(lambda: "cannot be woken" in desk.agents()["nova"]["status_detail"])
    (receipt,) = desk.json("receipts", sent["event_id"])["recipients"]
    assert receipt["state"] == "arrived"
    assert "crossSessionInbound" in receipt["note"]
    assert (
        json.loads((desk.home / ".claude/settings.json").read_text())["crossSessionInbound"]
        == "refuse"
    )


def test_mail_that_came_in_mid_turn_is_not_given_again_by_the_next_daemon(desk, model):
    thought = threading.Event()
    model.on("begin", Run("sh wait.sh"))
    (desk.project / "wait.sh").write_text("until [ -e go ]; do sleep .02; done")
    desk("claude", "--as", "nova", "--allowedTools=Bash(sh wait.sh)", "begin")
    desk.reaches("nova", "executing")
    sent = desk.json("send", "@nova plum pudding")["event_id"]
    model.on("plum pudding", Say("", until=thought))
    (desk.project / "go").touch()
    model.hears("plum pudding")
    until(lambda: "plum pudding" in desk("transcript", "nova"))
    assert desk.states(sent) == {"nova": "arrived"}
    desk.kill_daemon()
    until(lambda: desk.states(sent) == {"nova": "delivered"})
    thought.set()
    desk("send", "@nova and then", "--wait")
    assert model.hears("and then").everything.count("plum pudding") == 1


def test_a_plan_and_two_subagents_asking_at_once(desk, model):
    desk("claude", "--as", "nova")
    errands = [Call("Agent", {"description": "x", "prompt": f"errand {n}"}) for n in "ab"]

    def write_plan(heard):
        path = re.search(r"/\S+/plans/\S+\.md", heard.everything)[0]
        return Call("Write", {"file_path": path, "content": "# Paint\nAll of it."})

    model.on(
        "@nova plan", Call("EnterPlanMode", {}), write_plan, Call("ExitPlanMode", {}), *errands
    )
    for name in "ab":
        model.on(f"errand {name}", Run(f"touch {name}"))
    desk("send", "@nova plan")
    plan = request(desk, "All of it.")
    assert plan["kind"] == "plan"
    desk("approve", plan["id"])
    requests = {name: request(desk, f"touch {name}") for name in "ab"}
    assert len({each["agent"] for each in requests.values()} - {"nova"}) == 2
    assert (requests["a"]["parent"], requests["a"]["summary"]) == ("nova", "touch a")
    assert "nova has 2 requests" in desk.fails("approve", "nova")

    desk.sees("nova", "Do you want to proceed?")
    first, second = "ab" if "touch a" in desk.screen("nova").rpartition("Bash command")[2] else "ba"
    assert f"Answer {requests[first]['id']} first" in desk.fails("approve", requests[second]["id"])
    desk("deny", requests[first]["id"], "not that one")
    model.hears("not that one")
    assert desk.pending() == [requests[second]]
    desk.sees("nova", f"touch {second}")
    answer(desk, "nova", "Do you want to proceed?")
    until((desk.project / second).exists)
    until(lambda: not desk.pending(), "the request to go")
    assert not (desk.project / first).exists()


def test_a_dialog_that_fires_no_hook_is_shown_until_it_is_answered(desk, model):
    """The scripted model has no safety check, so plan mode asks the user in its place."""
    model.on("begin", Run("rm notes"))
    desk("claude", "--as", "nova", "--permission-mode", "plan", "begin")
    desk.sees("nova", "so this one needs your approval")
    assert desk.reaches("nova", "blocked")["status_detail"] == "Bash"
    desk.press("nova", "Escape")
    desk.reaches("nova", "waiting")


def asked_for_a_form(desk, *options):
    servers = {"f": {"command": sys.executable, "args": [form_server.__file__], "alwaysLoad": True}}
    (config := desk.project / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    allowed = "--allowedTools", "mcp__f__form", "--permission-mode", "manual"
    desk("claude", "--as", "nova", *options, "--mcp-config", config, *allowed)
    desk("send", "@nova fill it in")
    (asked,) = until(lambda: desk.json("pending"), "the form")
    desk.reaches("nova", "blocked")
    return asked


def test_a_headless_agents_form_is_answered_and_denied(desk, model):
    model.on("fill it in", Call("mcp__f__form", {}), Call("mcp__f__form", {}))
    asked = asked_for_a_form(desk, "--headless")
    assert "s: Staging" in asked["detail"]
    desk("answer", asked["id"], "Staging")
    model.hears("form got accept s.")
    desk("deny", until(lambda: desk.json("pending"), "the second form")[0]["id"])
    model.hears("form got decline")
    desk.reaches("nova", "waiting")


def test_a_form_in_a_terminal_is_listed_until_it_is_closed_there(desk, model):
    model.on("fill it in", Call("mcp__f__form", {}))
    assert "Only its terminal" in asked_for_a_form(desk)["obstacle"]
    desk.sees("nova", "Where?")
    desk("screen", "nova", "--keys", "Escape")
    model.hears("form got cancel")
    desk.reaches("nova", "waiting")
    assert not desk.json("pending")


def test_mail_flows_where_a_policy_forbids_the_mcp_server(desk, model):
    (desk.project / ".claude").mkdir(exist_ok=True)
    (desk.project / ".claude" / "settings.json").write_text('{"allowedMcpServers": []}')
    desk("claude", "--headless", "--as", "nova")
    for words in ("first letter", "second letter"):
        desk("send", f"@nova {words}", "--wait")
        assert "hcom send --reply-to" in model.hears(words).everything
