"""Settings that turn Claude Code's hooks off."""

import json

import pytest

from hcom import tools
from hcom.config import ConfigFile
from hcom.errors import HcomError
from hcom.operations import doctor
from hcom.platform import managed_settings
from hcom.tools.launching import Plan

CLAUDE = tools.get("claude")
OFF, ON = {"disableAllHooks": True}, {"disableAllHooks": False}
MAIN, PART, USER = "managed-settings.json", "managed-settings.d/1.json", ".claude/settings.json"
REMOTE, DEVICE = ".claude/remote-settings.json", "device management"


@pytest.mark.parametrize(
    ("sources", "culprit"),
    [
        ({}, None),
        ({USER: OFF}, USER),
        ({MAIN: OFF, USER: ON}, MAIN),
        ({MAIN: ON, USER: OFF}, None),
        ({MAIN: OFF, PART: ON}, None),
        ({PART: {"allowManagedHooksOnly": True}}, PART),
        ({USER: {"allowManagedHooksOnly": True}}, None),
        ({REMOTE: {}, DEVICE: OFF, MAIN: ON}, DEVICE),
        ({REMOTE: {"model": "opus"}, MAIN: OFF}, None),
        ({REMOTE: {"managedSourcesBehavior": "merge"}, MAIN: OFF}, MAIN),
    ],
)
def test_a_launch_and_the_doctor_name_the_setting(tmp_path, monkeypatch, sources, culprit):
    for name, settings in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(settings))
    policies = [(DEVICE, sources[DEVICE])] if DEVICE in sources else []
    monkeypatch.setattr(managed_settings, "folder", lambda _: tmp_path)
    monkeypatch.setattr(managed_settings, "policies", lambda _: policies)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / ".claude"))
    monkeypatch.chdir(tmp_path)
    environ = {"HOME": str(tmp_path)}
    arguments, settings = CLAUDE.launching.syntax.parse([]), ConfigFile(tmp_path / "hcom").load()
    plan = Plan("nova", arguments, "", False, tmp_path, settings, environ, "hcom", tmp_path / "f")
    failures = [each.fix for each in doctor._hooks(CLAUDE) if each.state == "fail"]
    if culprit:
        with pytest.raises(HcomError) as refusal:
            CLAUDE.launching.command(plan)
        (fix,) = failures
        for words in (fix, str(refusal.value)):
            assert f"{culprit} turns off" in words.replace("\\", "/")
    else:
        assert CLAUDE.launching.command(plan) and not failures


LISTED = json.dumps({"allowedMcpServers": [{"serverName": "github"}]})


@pytest.mark.parametrize(
    ("name", "content", "in_doubt"),
    [
        (USER, '{"enableAllProjectMcpServers": true, "disabledMcpjsonServers": []}', False),
        (".claude.json", '{"projects": {"/a": {"disabledMcpServers": ["other"]}}}', False),
        (
            ".claude.json",
            '{"projects": {"/a": {"disabledMcpServers": ["plugin:hcom:hcom"]}}}',
            True,
        ),
        *((name, LISTED, True) for name in (MAIN, PART, REMOTE, USER, DEVICE, "--settings")),
        ("shop/.claude/settings.local.json", '\ufeff{"deniedMcpServers": [],}', True),
        (MAIN, '{"policyHelper": {}}', True),
        ("managed-mcp.json", "{}", True),
        (USER.replace("settings", "mcp-needs-auth-cache"), '{"plugin:hcom:hcom": {}}', True),
    ],
)
def test_no_hook_depends_on_a_server_that_may_be_forbidden(
    tmp_path, monkeypatch, name, content, in_doubt
):
    words = [name, content] if name == "--settings" else []
    policies = [(DEVICE, json.loads(content))] if name == DEVICE else []
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(content.encode())
    monkeypatch.setattr(managed_settings, "folder", lambda _: tmp_path)
    monkeypatch.setattr(managed_settings, "policies", lambda _: policies)
    arguments, settings = CLAUDE.launching.syntax.parse(words), ConfigFile(tmp_path / "hcom").load()
    cwd, environ, files = tmp_path / "shop" / "src", {"HOME": str(tmp_path)}, tmp_path / "f"
    CLAUDE.launching.command(
        Plan("nova", arguments, "", False, cwd, settings, environ, "hcom", files)
    )
    (table,) = files.glob("*/hooks/hooks.json")
    assert ("mcp_tool" not in table.read_text()) == in_doubt
