"""What a launch hands to the tool. Here that is a script which notes it and starts one hook."""

import json
import os
import subprocess
import tempfile

import pytest

from hcom import tools
from hcom.cli.launch import FIRST_BYTE_WAIT_S
from hcom.ipc.client import Client
from hcom.operations import sessions
from hcom.tools.session import Session, SessionOrigin
from tests.brokers import program
from tests.devices import PATIENCE_S, alive, until
from tests.systems import WINDOWS

RECORDER = """
import json, os, subprocess, sys
if sys.argv[1:] == ["--version"]:
    sys.exit()
seen = dict(args=sys.argv[1:], env=dict(os.environ), cwd=os.getcwd())
with open(os.environ["HOME"] + "/launches", "a") as file:
    file.write(json.dumps(seen) + "\\n")
if "--mute" not in sys.argv:
    payload = json.dumps({"session_id": str(os.getpid()), "transcript_path": __file__})
    subprocess.run(["hcom", "hook", "claude", "SessionStart"], input=payload, text=True)
sys.stdin.read()
"""


@pytest.fixture
def desk(hcom):
    hcom.install("claude", RECORDER)
    yield hcom
    hcom("kill", "all")


def launches(desk):
    return [json.loads(line) for line in (desk.home / "launches").read_text().splitlines()]


def test_settings_reach_the_agent_and_a_parent_s_session_does_not(desk):
    desk("config", "tag", "dev")
    desk("config", "name_export", "AGENT_NAME")
    desk("config", "env_overrides", "TZ='a b'")
    desk("config", "claude_args", "--model=opus --effort low --add-dir /a")
    parent = {"CLAUDE_CODE_SESSION_ID": "x", "HCOM_RELAY_TOKEN": "secret", "KEPT": "1"}
    folder = desk.home / "it's $(here)"
    folder.mkdir()
    made = desk.json(
        "2", "claude", "-p", "--dir", folder, "--model", "haiku", "--add-dir=/b", env=parent
    )
    assert [each["state"] for each in made] == ["ready"] * 2
    assert {each["env"]["AGENT_NAME"] for each in launches(desk)} == set(desk.agents())
    first = launches(desk)[0]
    assert first["env"]["AGENT_NAME"].startswith("dev-")
    assert first["args"][-7:] == [
        "--effort",
        "low",
        "--add-dir",
        "/a",
        "--model",
        "haiku",
        "--add-dir=/b",
    ]
    assert "--model=opus" not in first["args"]
    assert (first["cwd"], first["env"]["TZ"]) == (str(folder), "a b")
    assert parent.keys() & first["env"].keys() == {"KEPT"}


def test_a_resumed_agent_keeps_its_name_tag_and_arguments_but_not_its_prompt(desk):
    desk("claude", "--as", "nova", "--tag", "qa", "-p", "--model", "haiku", "do it once")
    assert "still running" in desk.fails("resume", "nova")
    session = desk.json("list")[0]
    desk("kill", "nova")
    assert "already ended" in desk.fails("kill", "nova")
    assert desk("resume", "qa-nova").startswith(f"{session['name']}: ready")
    args = launches(desk)[1]["args"]
    assert ("--resume" in args, "--print" in args, args[-2:]) == (True, True, ["--model", "haiku"])


@pytest.mark.parametrize("profile", [{"CLAUDE_CONFIG_DIR": "/work"}, {}])
def test_resume_and_fork_keep_the_profile_whatever_the_shell_has(desk, profile):
    desk("claude", "--as", "nova", "-p", env=profile)
    desk("kill", "nova")
    desk("resume", "nova", env={"CLAUDE_CONFIG_DIR": "/other"})
    desk("fork", "nova")
    used = [each["env"].get("CLAUDE_CONFIG_DIR") for each in launches(desk)]
    assert used == [profile.get("CLAUDE_CONFIG_DIR")] * 3


@pytest.mark.parametrize(
    ("tool", "transcript", "folder"),
    [
        ("claude", "/projects/work/projects/-a/1.jsonl", "/projects/work"),
        ("claude", "/home/ann/.claude/projects/-a/1.jsonl", ""),
        ("codex", "/work/sessions/2026/01/02/1.jsonl", "/work"),
        ("gemini", "/work/.gemini/tmp/a/chats/1.jsonl", "/work"),
        ("gemini", "/home/ann/.gemini/tmp/opencode/chats/1.jsonl", ""),
        ("opencode", "/work/opencode/opencode.db", "/work"),
    ],
)
def test_the_profile_of_a_session_that_nobody_launched_is_its_transcripts(tool, transcript, folder):
    profiles = tools.get(tool).launching.profiles
    session = Session(1, tool, SessionOrigin.START, transcript=transcript)
    shell = {"HOME": "/home/ann", profiles.variable: "/other"}
    assert profiles.of(session, shell) == {profiles.variable: folder and os.path.normpath(folder)}


def test_a_window_has_its_own_shells_variables_and_no_other_launchs(desk):
    program("tmux")

    def tmux(*args):
        return subprocess.check_output([program("tmux"), *args], env=desk.env, text=True)

    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:  # They need a short path.
        desk.env |= {"TMUX_TMPDIR": sockets, "HCOM_TERMINAL": "tmux"}
        desk("claude", env={"API_KEY": "first"})
        try:
            assert "API_KEY" not in tmux("show-environment", "-g")
            tmux("set-environment", "-g", "OF_THE_SERVER", "1")
            desk("claude", env={"OWN": "second"})
        finally:
            tmux("kill-server")
    names = {"API_KEY", "OWN", "OF_THE_SERVER", "TMUX_PANE", "HCOM_OWN_VARIABLES"}
    first, second = (each["env"].keys() & names for each in launches(desk))
    assert (first, second) == ({"API_KEY", "TMUX_PANE"}, {"OWN", "TMUX_PANE"})
    until(lambda: desk.agents() == {})


def test_the_tool_s_own_resume_option_neither_renames_nor_doubles_an_agent(desk):
    desk("claude", "--as", "nova", "-p")
    with Client(str(desk.dir), start=False) as client:
        session_id = client.call(sessions.named, "nova").session.session_id
    assert "still running" in desk.fails("claude", "-p", "--resume", session_id)
    desk("kill", "nova")
    assert desk("claude", "-p", "-r", session_id).startswith("nova: ready")


def test_timeout_ends_an_idle_headless_agent_unless_it_has_its_own(desk):
    desk("claude", "--as", "nova", "-p")
    inside = {"HCOM_LAUNCH": launches(desk)[0]["env"]["HCOM_LAUNCH"]}
    desk("config", "-i", "self", "timeout", "3600", env=inside)
    desk("claude", "--as", "luna", "-p")
    desk("config", "timeout", "1")
    until(lambda: "luna" not in desk.agents())
    assert "within its timeout" in desk("list", "luna")
    assert list(desk.agents()) == ["nova"]


@pytest.mark.parametrize("in_a_turn", [False, True])
def test_a_stopped_headless_agent_ends_when_it_is_in_no_turn(desk, in_a_turn):
    desk("claude", "--as", "nova", "-p")
    with Client(str(desk.dir), start=False) as client:
        session = client.call(sessions.named, "nova").session

    def hook(event):
        inside = {"HCOM_LAUNCH": session.token, "CLAUDE_PID": str(session.pid)}
        payload = {"session_id": session.session_id, "prompt": "go"}
        desk("hook", "claude", event, input=json.dumps(payload), env=inside)

    if in_a_turn:
        hook("UserPromptSubmit")
    desk("stop", "nova")
    if in_a_turn:
        assert not desk.agents() and alive(session.pid)
        hook("Stop")
    until(lambda: not alive(session.pid))


def test_an_agent_that_never_reports_in_is_not_called_ready(desk):
    done = desk.run("claude", "--as", "nova", "-p", "--mute", "--ready-wait", "0.3", code=1)
    assert "has not reported in" in done.stdout
    assert "nova: arrived (starting)" in desk("send", "@nova hello")
    until((desk.home / "launches").exists)


@pytest.mark.parametrize(
    ("prompt", "ending"), [(None, ["--", "Say hi"]), ("-x", ["--", "-x"]), ("", ["--model", "x"])]
)
def test_a_printed_command_starts_the_agent_with_the_initial_prompt(desk, prompt, ending):
    env = {"HCOM_TERMINAL_MODE": "show_commands"}
    env |= {} if prompt is None else {"HCOM_INITIAL_PROMPT": prompt}
    command = desk("open", "--as", "nova", "--claude-args", "--model x", env=env).splitlines()[1]
    assert not (desk.home / "launches").exists()
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(command, shell=True, env=desk.env, **streams):
        until(lambda: desk.agents()["nova"]["status"] == "waiting")
    assert launches(desk)[0]["args"][-2:] == ending
    until(lambda: desk.agents() == {})


def test_here_runs_the_agent_in_this_very_process(desk):
    child = desk.spawn("claude", "--as", "nova", "--terminal", "here", stdin=subprocess.PIPE)
    until(lambda: desk.agents().get("nova", {}).get("status") == "waiting")
    desk("stop", "nova")
    assert alive(child.pid)
    desk("kill", "nova")
    if WINDOWS:  # There the agent is its child, which it outlives by a moment.
        child.wait(PATIENCE_S)
    assert not alive(child.pid)


def test_a_launch_that_cannot_work_starts_nothing(desk):
    for args, cause in [
        (["0", "claude", "-p"], "from 1 to 50"),
        (["open", "99999999999", "--headless"], "from 1 to 50"),
        (["2", "claude", "-p", "--as", "nova"], "a name fits one agent"),
        (["2", "claude", "--terminal", "here"], "only one agent"),
        (["claude", "-p", "--dir", "nowhere"], "no folder"),
        (["claude", "-p", "--tag", "a b"], "cannot be a tag"),
        (["claude", "-p", "--bare"], "turns off the hooks"),
        (["claude", "-p", "--settings", '{"disableAllHooks": true}'], "turns off the hooks"),
        (["claude", "--bg"], "Use --headless"),
        (["open", "nobody", "--headless"], "no agent 'nobody' in .claude/agents"),
        (["resume", "nobody"], "no agent 'nobody'"),
    ]:
        assert cause in desk.fails(*args), args
    for data, cause in (b"caf\xe9", "not UTF-8, at byte 4"), (b"x" * (2**20 + 1), "over 1 MiB"):
        (desk.home / "input").write_bytes(data)
        with open(desk.home / "input") as file:
            assert cause in desk.fails("claude", "-p", stdin=file)
    assert desk.agents() == {} and not (desk.home / "launches").exists()


@pytest.mark.skipif(WINDOWS, reason="it is about a Unix shell")
def test_a_launch_waits_for_a_shells_slow_pipe(desk):
    script = f"(sleep {FIRST_BYTE_WAIT_S + 1}; printf 'caf\\351') | hcom claude -p review"
    argv, patience = [program("sh"), "-c", script], 2 * PATIENCE_S
    done = subprocess.run(argv, env=desk.env, cwd=desk.home, capture_output=True, timeout=patience)
    assert b"not UTF-8, at byte 4" in done.stderr


@pytest.mark.skipif(WINDOWS, reason="it is about a Unix shell")
def test_a_launch_takes_nothing_of_a_loops_input(desk):
    (desk.home / "tasks").write_text("one\ntwo\n")
    script = """
        while read task; do hcom claude -p --as "$task" go; done < tasks
        cat tasks | { hcom claude -p go; cat; }
        printf 'caf\\351' | { cat | hcom claude -p go; }
    """
    argv = [program("sh"), "-c", script]
    done = subprocess.run(argv, env=desk.env, cwd=desk.home, capture_output=True, text=True)
    assert set(desk.agents()) == {"one", "two"} and done.stdout.endswith("\none\ntwo\n")
    assert "nothing was launched" in done.stderr and "not UTF-8" in done.stderr


def test_a_launch_does_not_go_on_without_a_programs_silent_pipe(desk):
    launch = desk.spawn("claude", "-p", "review", stdin=subprocess.PIPE)
    assert launch.wait(2 * PATIENCE_S) == 1 and "nothing was launched" in launch.stderr.read()
    assert desk.agents() == {}


def test_a_missing_tool_is_named_with_how_to_install_it(hcom):
    path = hcom.env["PATH"].partition(":")[0]
    assert "npm install" in hcom.fails("claude", "-p", env={"PATH": path})


def test_help_runs_nothing_whatever_follows_it(desk):
    assert "Usage: hcom claude" in desk("help", "claude", "--headless", "--", "a prompt")
    assert "Usage: hcom config" in desk("--help", "config", "claude_args", "--", "--model=x")
    assert "Usage: hcom relay invite" in desk("help", "relay", "invite", "--expires")
    assert (desk.agents(), desk("config", "claude_args").strip()) == ({}, "")
