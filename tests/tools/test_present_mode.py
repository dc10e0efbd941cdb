import json
import re

import pytest

from hcom import tools
from hcom.errors import HcomError
from hcom.sessions.options import narrowing, to_carry_on
from hcom.tools.claude import permissions
from hcom.tools.session import Session, SessionOrigin
from tests.board.rig import Repo

LAUNCHING = tools.get("claude").launching
SKIP, EDITS = "--dangerously-skip-permissions", "--permission-mode=acceptEdits"
BOX = "  ⏵⏵ bypass permissions on\n" + "─" * 40 + "\n  "


@pytest.mark.parametrize(
    ("launched", "hook", "written", "screen", "mode"),
    [
        (EDITS, "acceptEdits", "acceptEdits", None, ""),
        (EDITS, "acceptEdits", "plan", None, "plan"),  # Shift-Tab, and then it ended.
        (SKIP, "plan", "bypassPermissions", None, "plan"),  # It was killed in mid-turn.
        (SKIP, "bypassPermissions", "", BOX + "⏸ manual mode on", "default"),
        (SKIP, "plan", "plan", BOX + "⏵⏵ bypass permissions on (shift+tab to cycle)", ""),
        (SKIP, "bypassPermissions", "", BOX, "default"),  # A menu hides the mode.
        (SKIP, "bypassPermissions", "", "", "default"),
        ("--permission-mode=manual", "acceptEdits", "", None, ""),
        ("--verbose", "default", "", None, "default"),  # Or another device's default would hold.
        ("--verbose", "bypassPermissions", "", None, ""),
    ],
)
def test_a_session_goes_on_in_no_wider_mode(tmp_path, launched, hook, written, screen, mode):
    rows = ({"type": "permission-mode", "permissionMode": each} for each in ("auto", written))
    (path := tmp_path / "transcript").write_text("\n".join(map(json.dumps, rows)) * bool(written))
    session = Session(1, "claude", SessionOrigin.LAUNCH, transcript=str(path), args=[launched])
    session.mode = hook
    assert LAUNCHING.present_mode(session, screen) == [f"--permission-mode={mode}"] * bool(mode)


def test_only_restrictions_follow_a_session_out_of_its_folder(tmp_path):
    folder, environ = tmp_path / "app", {"HOME": str(tmp_path)}
    (folder / ".claude").mkdir(parents=True), (tmp_path / ".claude").mkdir()
    local = {"permissions": {"deny": ["Read(~/app/key)"], "allow": ["Bash"]}, "env": {"K": "v"}}
    (folder / ".claude/settings.local.json").write_text(json.dumps(local))
    (tmp_path / ".claude/settings.json").write_text('{"permissions": {"ask": ["Edit"]}}')
    session = Session(1, "claude", SessionOrigin.LAUNCH, args=['--kept-rules={"deny": ["Grep"]}'])
    assert to_carry_on(session, environ).words == session.args

    arguments = to_carry_on(session, environ, leaves=str(folder))
    rules = {"deny": ["Grep", "Read(~/app/key)", "Read(/key)"], "ask": ["Edit"]}
    assert json.loads(arguments.value(permissions.RULES)) == rules
    beside_own = LAUNCHING.syntax.parse(["--settings", "mine.json"]).over(arguments)
    assert "--disallowedTools=Edit" in permissions.enforcing(beside_own, folder)
    (tmp_path / ".claude/settings.json").write_text('{"permissions": {"ask": "Edit"}}')
    with pytest.raises(HcomError, match=r"settings\.json cannot be read"):
        to_carry_on(session, environ, leaves=str(folder))


def test_a_session_that_was_started_by_hand_keeps_its_role(tmp_path):
    (path := tmp_path / "transcript").write_text('{"type":"agent-setting","agentSetting":"rev"}\n')
    session = Session(1, "claude", SessionOrigin.START, transcript=str(path))
    assert to_carry_on(session, {"HOME": str(tmp_path)}, str(tmp_path)).value("--agent") == "rev"


def test_a_rules_path_holds_where_it_did_and_in_the_new_folder(tmp_path):
    old, environ = Repo.new(tmp_path / "app").path, {"HOME": str(tmp_path)}
    new = Repo.new(tmp_path / "b (2)").path
    for folder, deny in (old, ["Read(/secrets/**)", "Bash(/bin/rm *)"]), (tmp_path, ["Edit(/own)"]):
        (folder / ".claude").mkdir()
        (folder / ".claude/settings.json").write_text(json.dumps({"permissions": {"deny": deny}}))
    session = Session(1, "claude", SessionOrigin.LAUNCH)
    for _ in range(2):  # The second time, they are kept rules.
        arguments = to_carry_on(session, environ, leaves=str(old))
        deny = json.loads(permissions.enforcing(arguments, new / "src")[1])["permissions"]["deny"]
        assert {"Read(~/app/secrets/**)", "Bash(/bin/rm *)", "Edit(~/.claude/own)"} < set(deny)
        assert any(re.fullmatch(r"Read\(//.*/b \*2\*/secrets/\*\*\)", each) for each in deny)
        session.args = arguments.words
        (old / ".claude/settings.json").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("launched", "bar", "mode"),
    [
        ("--yolo", "YOLO Ctrl+Y", ""),
        ("--yolo", "Shift+Tab to accept edits", "default"),
        ("--yolo", "auto-accept edits Shift+Tab to plan", "auto_edit"),
        ("--debug", "plan Shift+Tab to manual", "plan"),
        ("--debug", "YOLO Ctrl+Y", ""),
        ("--yolo", None, "default"),
    ],
)
def test_gemini_goes_on_in_the_mode_on_its_screen(launched, bar, mode):
    session = Session(1, "gemini", SessionOrigin.LAUNCH, args=[launched])
    screen = bar and f"> hello\n{'─' * 80}\n {bar}     1 MCP server\n > Type your message"
    words = tools.get("gemini").launching.present_mode(session, screen)
    assert words == [f"--approval-mode={mode}"] * bool(mode)


@pytest.mark.parametrize(
    ("access", "sandbox"), [("write", "workspace-write"), ("read", "read-only")]
)
def test_codex_goes_on_with_the_permissions_last_chosen(tmp_path, access, sandbox):
    path = tmp_path / "rollout"
    session = Session(1, "codex", SessionOrigin.LAUNCH, transcript=str(path), args=["--yolo"])
    full = {"approval_policy": "never", "permission_profile": {"type": "disabled"}}
    path.write_text(first := json.dumps({"type": "turn_context", "payload": full}) + "\n")
    assert to_carry_on(session, {}).words == ["--yolo"]
    profile = {"type": "managed", "file_system": {"entries": [{"access": access}]}}
    chosen = {"approval_policy": "on-request", "permission_profile": profile}
    event = {"type": "thread_settings_applied", "thread_settings": chosen}
    path.write_text(first + json.dumps({"type": "event_msg", "payload": event}) + "\n")
    words = to_carry_on(session, {}).words
    assert words == [f"--sandbox={sandbox}", "--ask-for-approval=on-request"]


def carried(tool, launched, **fields):
    session = Session(1, tool, SessionOrigin.LAUNCH, args=launched.split(), **fields)
    return " ".join(to_carry_on(session, {}).words)


@pytest.mark.parametrize(
    ("launched", "hook", "bar", "mode"),
    [
        ("--yolo", "Stop plan", "YOLO mode", ""),
        ("--yolo", "Stop yolo", "⏸ Ask permissions", "default"),
        ("--approval-mode=auto-edit", "Stop auto", "Auto mode", ""),
        ("--approval-mode=plan", "SessionEnd default", None, ""),
        ("--yolo", "SessionEnd yolo", None, ""),
        ("--yolo", "SessionEnd auto_edit", None, "auto-edit"),
        ("--yolo", "Stop yolo", None, "plan"),  # Shift-Tab may have followed.
        ("--debug", "Stop default", None, "plan"),
    ],
)
def test_qwen_goes_on_in_the_mode_that_it_is_or_ended_in_or_else_plans(launched, hook, bar, mode):
    name, said = hook.split()
    payload = json.dumps({"session_id": "s", "permission_mode": said}).encode()
    session = Session(1, "qwen", SessionOrigin.LAUNCH, args=[launched])
    session.mode = tools.get("qwen").events.parse(name, payload).mode
    screen = bar and f"> Type\n{'─' * 80}\n  ➜ project · m1\n  {bar} (shift + tab to cycle)"
    words = tools.get("qwen").launching.present_mode(session, screen)
    assert words == [f"--approval-mode={mode}"] * bool(mode)


def test_gemini_asks_again_though_its_settings_would_let_it_edit(tmp_path):
    transcript = str(tmp_path / "tmp/project/chats/session.jsonl")
    assert carried("gemini", "", transcript=transcript) == ""
    (tmp_path / "settings.json").write_text('{"general": {"defaultApprovalMode": "auto_edit"}}')
    assert carried("gemini", "", transcript=transcript) == "--approval-mode=default"


def test_gemini_stays_in_the_plan_mode_that_it_was_killed_in():
    assert carried("gemini", "--yolo", mode="plan") == "--approval-mode=plan"
    assert carried("gemini", "--yolo", mode="yolo") == "--approval-mode=default"


@pytest.mark.parametrize("tool", ["opencode", "kilo"])
def test_opencode_goes_on_as_its_terminal_last_reported(tool):
    assert carried(tool, "--auto", mode="auto build") == "--auto"
    assert carried(tool, "--yolo --agent build", mode="normal plan") == "--agent=plan --auto=false"
    assert carried(tool, "--auto --agent build --mini") == "--mini --auto=false"
    assert carried(tool, "--agent plan --mini") == "--agent plan --mini"


def test_copilot_keeps_only_what_its_file_shows_that_it_still_had(tmp_path):
    def after(launched, allows_all, mode):
        rows = [
            {"type": "session.permissions_changed", "data": {"allowAllPermissions": True}},
            {"type": "session.permissions_changed", "data": {"allowAllPermissions": allows_all}},
            {"type": "session.mode_changed", "data": {"newMode": mode}},
        ]
        (path := tmp_path / "events").write_text("\n".join(map(json.dumps, rows)))
        return carried("copilot", launched, transcript=str(path))

    assert after("--yolo", True, "autopilot") == "--yolo"
    assert after("--yolo --autopilot", False, "plan") == "--mode=plan"
    assert carried("copilot", "--allow-all-tools --allow-tool=write") == "--allow-tool=write"


@pytest.mark.parametrize(
    ("tool", "launched"),
    [("qwen", "--yolo"), ("kilo", "--auto"), ("copilot", "--yolo"), ("acp", "-- agent --yolo")],
)
def test_nobody_can_narrow_a_headless_agent_so_it_keeps_its_options(tool, launched):
    assert carried(tool, launched, headless=True) == launched


def test_the_user_is_told_what_was_left_out_unless_they_have_chosen_anew():
    session = Session(1, "qwen", SessionOrigin.LAUNCH, args=["--yolo", "-m", "big"])
    parse, arguments = tools.get("qwen").launching.syntax.parse, to_carry_on(session, {})
    line = narrowing(session, arguments, parse(["-m", "small"]))
    assert "with --approval-mode=plan and without --yolo," in line
    assert not narrowing(session, arguments, parse(["--yolo"]))
    session.args = []
    assert "with --approval-mode=plan, to" in narrowing(session, arguments, parse([]))
