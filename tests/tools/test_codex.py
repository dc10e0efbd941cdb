"""The Codex adapter, where the real program is not needed."""

import json
import tomllib
from pathlib import Path
from unittest import mock

import pytest

from hcom import tools
from hcom.config import ConfigFile
from hcom.errors import HcomError
from hcom.tools.codex import launching
from hcom.tools.codex.mcp_entry import mcp_patch
from hcom.tools.launching import Plan
from hcom.tools.session import Session, SessionOrigin
from tests.systems import needs_sh

CODEX = tools.get("codex")
CONFIGS = [
    b'# mine\nmodel = "x"  # no newline at the end',
    b'model = "x"\r\n\r\n[mcp_servers.docs]\r\ncommand = "docs"\r\n\r\n[tui]\r\ntheme = "a"\r\n',
    b'mcp_servers = { docs = { command = "docs" } }\n',
    b'mcp_servers.docs.command = "docs"\n',
    b'\xef\xbb\xbfmodel = "x"\n',
]


def read(path):
    return tomllib.loads(path.read_text("utf-8-sig"))


@pytest.fixture
def folder(hcom):
    (hcom.home / ".codex").mkdir()
    return hcom.home / ".codex"


def test_the_users_files_come_back_byte_for_byte(hcom, folder):
    own = b'{"hooks":{"Stop":[{"hooks":[{"type":"command","command":"beep"}]}]}}'
    (folder / "hooks.json").write_bytes(own)
    (folder / "config.toml").write_bytes(CONFIGS[1])
    hcom("hooks", "add", "codex")
    assert [row["state"] for row in hcom.json("hooks", "status", "codex")][:2] == ["installed"] * 2
    assert "beep" in (folder / "hooks.json").read_text()
    hcom("hooks", "remove", "codex")
    assert [path.read_bytes() for path in sorted(folder.iterdir())] == [CONFIGS[1], own]


def config_patch(path):
    return mcp_patch(path, launching.mcp_server('/it\'s "here"/hcom'))


@pytest.mark.parametrize("before", CONFIGS)
def test_what_codex_writes_later_survives_removal(tmp_path, before):
    path = tmp_path / "config.toml"
    patch, own = config_patch(path), tomllib.loads(before.decode("utf-8-sig"))
    path.write_bytes(patch.add(before) + b'\n[hooks.state.one]\ntrusted_hash = "h"\n')
    assert read(path)["mcp_servers"]["hcom"]["command"] == '/it\'s "here"/hcom'
    assert patch.state() == "installed"
    path.write_bytes(patch.remove(path.read_bytes()))
    assert read(path) == own | {"hooks": {"state": {"one": {"trusted_hash": "h"}}}}


def test_a_server_that_the_user_named_hcom_is_left_alone(tmp_path):
    patch, own = config_patch(tmp_path), b'[mcp_servers.hcom]\ncommand = "hcom"\nargs = ["mcp"]\n'
    assert patch.add(own) == patch.remove(own) == own


def test_another_server_under_hcoms_name_is_named(hcom, folder):
    (folder / "config.toml").write_text(own := '[mcp_servers.hcom]\ncommand = "mine"\n')
    assert "[mcp_servers.hcom] in" in hcom.fails("hooks", "add", "codex")
    hcom("hooks", "remove", "codex")
    assert [path.read_text() for path in folder.iterdir()] == [own]


@pytest.mark.parametrize("broken", ["model = ", "mcp_servers = 3", "a = 1\na = 2"])
def test_a_broken_config_stops_every_change(hcom, folder, broken):
    (folder / "config.toml").write_text(broken)
    assert "config.toml" in hcom.fails("hooks", "add", "codex")
    assert [path.read_text() for path in folder.iterdir()] == [broken]


def planned(tmp_path, *words, headless=False, **environ):
    asked = CODEX.launching.understand(CODEX.launching.syntax.parse(words))
    settings = ConfigFile(tmp_path).load().overlay(environ)
    how = asked.arguments, asked.prompt, headless or asked.headless
    with mock.patch("hcom.platform.WINDOWS", False):  # There Codex has no server.
        return launching.describe(Plan("nova", *how, Path(), settings, {}, "/bin/hcom", tmp_path))


@pytest.mark.parametrize(
    ("words", "sandbox"),
    [
        ([], "read-only"),
        (["-s", "workspace-write"], "workspace-write"),
        (["-c", 'sandbox_mode="workspace-write"'], "workspace-write"),
        (["--yolo"], "danger-full-access"),
    ],
)
def test_launch_arguments_override_the_configured_sandbox(tmp_path, words, sandbox):
    thread = planned(tmp_path, "exec", *words, "go", HCOM_CODEX_SANDBOX_MODE="read-only").thread
    assert (thread.params["sandbox"], thread.prompt) == (sandbox, "go")


def test_no_permission_is_asked_for_by_default(tmp_path):
    assert planned(tmp_path, "--", "--yolo $(x)").terminal == ["--", "--yolo $(x)"]
    assert planned(tmp_path, headless=True).thread.params == {}


@pytest.mark.parametrize(
    "words", [["login"], ["--cd", "x"], ["exec", "--add-dir", "x"], ["-c", "hooks.Stop=[]"]]
)
def test_arguments_that_would_be_lost_are_refused(tmp_path, words):
    with pytest.raises(HcomError):
        planned(tmp_path, *words)


def test_the_launchs_own_instructions_replace_the_configured_ones(tmp_path):
    settings = ConfigFile(tmp_path).load().overlay({"HCOM_CODEX_SYSTEM_PROMPT": "Be brief."})
    for args, expected in ([], "Be brief."), (["-c", "developer_instructions=Ramble."], ""):
        session = Session(1, "codex", SessionOrigin.LAUNCH, "token", args=args)
        assert CODEX.instructions(session, settings) == expected


def test_only_a_patch_that_applied_counts_as_an_edit():
    patch = "*** Update File: a b.py\n*** Move to: c.py\n+*** Add File: no\n*** Delete File: d\n"

    def edits(response):
        fields = {"session_id": "s", "tool_name": "apply_patch", "tool_response": response}
        payload = json.dumps(fields | {"tool_input": {"command": patch}}).encode()
        return list(CODEX.events.parse("PostToolUse", payload).edits)

    assert edits("Success. Updated the following files:\nM c.py") == ["a b.py", "c.py", "d"]
    assert edits("Failed to find expected lines") == []


@needs_sh
@pytest.mark.parametrize(("then", "state"), [("exit(7)", "failed"), ("time.sleep(99)", "ready")])
def test_one_with_no_server_is_ready_only_if_it_runs(hcom, then, state):
    hcom.install("codex", f"import sys, time\n'--version' in sys.argv or {then}")
    hcom("config", "terminal", "sh {script} >/dev/null 2>&1 &")
    launched = hcom.json("codex", "--no-daemon", code=None)
    hcom("kill", "all", code=None)
    assert [each["state"] for each in launched] == [state]
