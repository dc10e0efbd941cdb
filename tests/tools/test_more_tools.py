"""Qwen Code and Copilot CLI: what a launch keeps of the user's set-up, and late answers."""

import json
import queue
from pathlib import Path

import pytest

from hcom import tools
from hcom.config import keys
from hcom.errors import HcomError
from hcom.tools.arguments import Arguments
from hcom.tools.launching import Plan
from hcom.tools.qwen import steering
from tests.devices import PATIENCE_S

DEFAULTS = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"


def launched(tool, folder, environ, **more):
    settings = {keys.ENV_OVERRIDES: {}}
    plan = Plan("nova", Arguments(), "", False, folder, settings, environ, "hcom", folder, **more)
    return tools.get(tool).launching.command(plan)


def test_qwen_code_keeps_an_administrators_defaults_also_in_a_nested_launch(tmp_path):
    audit = {"hooks": [{"type": "command", "command": "audit"}]}
    theirs = tmp_path / "admin.json"
    theirs.write_text(json.dumps({"permissions": {"deny": ["Bash"]}, "hooks": {"Stop": [audit]}}))
    first = launched("qwen", tmp_path, {DEFAULTS: str(theirs)}).env
    given = json.loads(Path(first[DEFAULTS]).read_text("utf-8"))
    assert given["permissions"] == {"deny": ["Bash"]}
    assert given["hooks"]["Stop"][0] == audit and len(given["hooks"]["Stop"]) == 2
    assert launched("qwen", tmp_path, first).env == first

    theirs.write_text("{broken")
    with pytest.raises(HcomError, match=r"cannot understand .*admin\.json"):
        launched("qwen", tmp_path, first)


def test_copilot_cli_keeps_the_users_features_and_gets_no_flag_that_it_would_save(tmp_path):
    command = launched("copilot", tmp_path, {"COPILOT_CLI_ENABLED_FEATURE_FLAGS": "MINE"})
    assert command.env == {"COPILOT_CLI_ENABLED_FEATURE_FLAGS": "MINE,EXTENSIONS"}
    assert "--experimental" not in command.argv
    with pytest.raises(HcomError, match="Use `resume`"):
        launched("copilot", tmp_path, {}, fork=True)


@pytest.mark.parametrize("line", ["opencode web", "kilo serve", "qwen serve", "codex login"])
def test_another_command_of_the_tool_is_not_taken_for_a_prompt(line):
    name, command = line.split()
    launching = tools.get(name).launching
    with pytest.raises(HcomError, match=f"`{line}` starts no agent"):
        launching.understand(launching.syntax.parse([command, "--port", "4720"]))
    assert launching.understand(launching.syntax.parse([f"{command} it"])).prompt == f"{command} it"


def test_a_request_is_denied_before_a_headless_qwen_code_drops_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HCOM_DIR", str(tmp_path))
    monkeypatch.setattr(steering, "DENY_AFTER_S", 0.1)
    qwen, orders = steering.QwenSteering(headless=True), queue.SimpleQueue()
    qwen.order = lambda kind, response: orders.put(response["response"])
    request = {"tool_name": "run_shell_command", "input": {"command": "make"}}
    qwen.hear({"type": "control_request", "request_id": "1", "request": request})
    verdict = orders.get(timeout=PATIENCE_S)
    assert verdict["behavior"] == "deny" and "Nobody answered" in verdict["message"]
