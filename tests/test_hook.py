"""A hook never breaks the agent."""

import json
import os

import pytest

from hcom.ipc import mcp_pipe
from tests.devices import until
from tests.sessions.played import Played
from tests.systems import frozen


def logged(device):
    return (device.dir / "hooks.log").read_text()


@pytest.mark.parametrize(
    ("args", "payload", "reason"),
    [
        (["claude", "Stop"], "{not json", "not understood"),
        (["claude", "Stop"], '{"session_id": 7}', "not understood"),
        (["claude", "Unheard"], "{}", "no hook 'Unheard'"),
        (["vim", "Stop"], "{}", "no tool 'vim'"),
        ([], "", "ValueError"),
    ],
)
def test_what_is_not_understood_is_logged_and_changes_nothing(hcom, args, payload, reason):
    hcom("list")
    done = hcom.run("hook", *args, input=payload)
    assert (done.stdout, done.stderr) == ("", "")
    assert reason in logged(hcom)


def test_a_dead_daemon_stays_down_until_a_session_starts(hcom):
    nova = Played(hcom).join("nova")
    hcom.kill_daemon()
    assert nova.fire("PostToolBatch") == {}
    assert "not running" in logged(hcom)
    assert hcom.daemon_pid() is None
    assert "You are nova" in nova.context("SessionStart", source="compact")


def test_a_stuck_daemon_neither_holds_the_agent_nor_loses_its_mail(hcom):
    nova, pid = Played(hcom).join("nova"), hcom.daemon_pid()
    nova.fire("PreToolUse", tool_name="Bash")
    hcom("send", "@nova hello")
    with frozen(pid):
        assert nova.fire("PostToolBatch") == {}
    assert "does not answer" in logged(hcom)
    until(lambda: hcom.agents()["nova"]["status"] == "thinking", "the late hook to be answered")
    assert "hello" in nova.context()


def test_mail_flows_while_the_config_is_broken(hcom):
    nova = Played(hcom).join("nova")
    hcom("send", "@nova hello")
    (hcom.dir / "config.toml").write_text("[broken")
    assert "hello" in nova.context()


def test_the_resident_outlives_a_batch_that_holds_a_large_file(hcom):
    nova = Played(hcom, {"CLAUDE_PID": str(os.getpid())}).join("nova")  # The resident's parent.
    hcom("send", "@nova hello")
    calls = json.dumps([{"tool_name": "Read", "tool_response": "x" * mcp_pipe.MAX_LINE}])
    fields = {"hook_event_name": "PostToolBatch", "session_id": "", "tool_calls": calls}
    call = {"id": 1, "method": "tools/call", "params": {"name": "hook", "arguments": fields}}
    assert "hello" in nova.run("hook", "claude", "resident", input=f"{json.dumps(call)}\n").stdout
