import json
import os

import pytest

from hcom import tools
from hcom.errors import HcomError
from hcom.moves import restraining
from hcom.tools import own_command
from hcom.tools.moving import NextStart
from tests.board.rig import Repo
from tests.moves.rig import form

ROLE = "---\nname: rev\ntools: Read\n---\n"


def hook(event, command="exit 2"):
    return json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}})


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)


def test_an_agent_whose_blocking_hook_stays_behind_arrives_asking(new_desk, broker):
    laptop, server = map(new_desk, ("laptop", "server"))
    form({"laptop": laptop, "server": server}, broker)
    laptop.repo.commit(".gitignore", "*.local.json\n")
    write(laptop.repo.path / ".claude/settings.json", hook("PreToolUse", "this travels"))
    write(local := laptop.repo.path / ".claude/settings.local.json", hook("PreToolUse"))
    laptop("claude", "-p", "--as=nova", "--permission-mode=acceptEdits", "--allowedTools=Bash")
    write(laptop.home / ".claude/agents/rev.md", ROLE)
    laptop("claude", "-p", "--as=luna", "--agent=rev")
    assert "rev.md, and is missing" in laptop.fails("move", "luna", "server")
    assert "luna" in laptop.own_agents()
    said = laptop("move", "nova", "server")
    assert f"limits in {local} do not hold" in said
    assert "goes on with --permission-mode=default and without --allowedTools." in said
    args = set(server.launches()[0]["args"])
    assert "--permission-mode=default" in args
    assert not args & {"--permission-mode=acceptEdits", "--allowedTools=Bash"}
    laptop("move", "luna", "server", "--", "--agent=Plan")
    assert "--agent=Plan" in server.launches()[1]["args"]


def test_so_does_one_that_is_forked_or_resumed_in_a_folder_without_its_hook(new_desk):
    desk, wide = new_desk("laptop"), {"--permission-mode=acceptEdits", "--allowedTools=Bash"}
    Repo.new(desk.repo.path).commit(".gitignore", "*.local.json\n")
    write(desk.repo.path / ".claude/settings.json", hook("PreToolUse", "this is committed"))
    desk.repo.git("add", "."), desk.repo.git("commit", "-m", "Add a hook")
    desk("claude", "-p", "--as=nova", *wide)

    def goes_on(*command):
        said = desk(*command)
        return set(desk.launches()[-1]["args"]) & {*wide, "--permission-mode=default"}, said

    assert goes_on("fork", "nova", "--own-worktree")[0] == wide
    write(local := desk.repo.path / ".claude/settings.local.json", hook("PreToolUse"))
    args, said = goes_on("fork", "nova", "--as=luna", "--own-worktree")
    assert args == {"--permission-mode=default"} and f"limits in {local} do not hold" in said
    write(desk.repo.path / ".claude/settings.json", hook("PreToolUse", "this is not"))
    assert "would not hold in the agent's" in desk.fails("claude", "-p", "--own-worktree=new")
    assert not desk.repo.git("branch", "--list", "new")
    assert goes_on("fork", "luna")[0] == {"--permission-mode=default"}
    desk("kill", "nova")
    (inner := desk.repo.path / "src").mkdir()
    assert goes_on("resume", "nova", f"--dir={inner}")[0] == {"--permission-mode=default"}


MODES = {
    "claude": ("--dangerously-skip-permissions", "--permission-mode=default"),
    "codex": ("--yolo", "--sandbox=read-only --ask-for-approval=on-request"),
    "gemini": ("--yolo", "--approval-mode=default"),
}


def arriving(tmp_path, name, launched, *asked, target="there"):
    tool = tools.get(name)
    arguments = tool.launching.syntax.parse([launched])
    old, new = tmp_path / "here", tmp_path / target
    had = restraining.on_leaving(tool, arguments, {"HOME": str(old)}, str(old / "app"))
    environ, folders = {"HOME": str(new)}, [new / "app"]
    kept, note = restraining.on_arrival(tool, arguments, asked, had, environ, folders)
    return " ".join(kept.words), note


@pytest.mark.parametrize(
    ("tool", "path", "content"),
    [
        ("claude", ".claude/settings.json", '{"sandbox": {"enabled": true}}'),
        ("codex", ".codex/hooks.json", hook("PreToolUse")),
        ("codex", ".codex/rules/a.rules", 'prefix_rule(pattern=["rm"], decision="forbidden")'),
        ("codex", ".codex/config.toml", '[permissions.mine.filesystem]\n"/" = "read"'),
        ("gemini", "app/.gemini/settings.json", hook("BeforeTool")),
        ("gemini", ".gemini/settings.json", '{"tools": {"sandbox": true}} // Always.'),
        ("gemini", ".gemini/policies/a.toml", '[[rule]]\ndecision = "deny"'),
    ],
)
def test_it_asks_unless_the_limit_holds_there_or_its_user_chooses(tmp_path, tool, path, content):
    (wide, asking), file = MODES[tool], tmp_path / "here" / path
    write(file, content)
    words, note = arriving(tmp_path, tool, wide)
    assert words == asking and str(file) in note
    assert arriving(tmp_path, tool, wide, target="here") == (wide, "")
    assert arriving(tmp_path, tool, wide, wide)[0] == wide


def test_a_narrower_mode_is_kept_and_hooks_that_block_nothing_do_not_count(tmp_path):
    settings, plan = tmp_path / "here/.claude/settings.json", "--permission-mode=plan"
    ours = own_command.line(own_command.argv("/bin/hcom", "hook", "claude", "PreToolUse"))
    for content in (hook("Stop"), hook("PreToolUse", ours), '{"hooks": 1}', "broken"):
        write(settings, content)
        assert arriving(tmp_path, "claude", plan) == (plan, "")
    write(settings, hook("PreToolUse"))
    assert arriving(tmp_path, "claude", plan)[0] == plan


def test_a_tool_with_no_mode_that_asks_moves_only_if_its_user_chooses(tmp_path):
    write(tmp_path / "here/.config/kilo/kilo.json", '{"permission": {"bash": {"rm *": "deny"}}}')
    with pytest.raises(HcomError, match=r"kilo\.json .* add --auto=false"):
        arriving(tmp_path, "kilo", "--model=m")
    assert "do not hold" in arriving(tmp_path, "kilo", "--model=m", "--auto=false")[1]


@pytest.mark.parametrize(
    ("tool", "launched", "files"),
    [
        ("claude", "--agent=rev", {".claude/agents/any.md": ROLE}),
        (
            "claude",
            "--verbose",
            {"app/.claude/agents/a.md": ROLE, ".claude/settings.json": '{"agent": "rev"}'},
        ),
        ("opencode", "--agent=rev", {".config/opencode/agents/rev.md": ROLE}),
        (
            "kilo",
            "--auto",
            {"app/kilo.json": '{"default_agent": "rev", "agent": {"rev": {"steps": 1}}}'},
        ),
    ],
)
def test_it_goes_on_only_with_its_role_or_another_that_is_there(tmp_path, tool, launched, files):
    for path, content in files.items():
        write(tmp_path / "here" / path, content)
    for asked in ([], ["--auto=false"], ["--agent=rev"]):
        with pytest.raises(HcomError, match="its role is set in"):
            arriving(tmp_path, tool, launched, *asked)
    usual = tools.get(tool).moving.built_in_roles[0]
    assert arriving(tmp_path, tool, launched, f"--agent={usual}") == (launched, "")
    for path, content in files.items():
        write(tmp_path / "there" / path, content)
    assert arriving(tmp_path, tool, launched) == (launched, "")


@pytest.mark.skipif(os.name == "nt", reason="The tool is a shell script.")
def test_the_tool_is_asked_about_the_role_of_the_sessions_last_prompt(tmp_path):
    write(tmp_path / "kilo", '#!/bin/sh\n[ $3 = ok ] || { echo "Agent $3 not found" >&2; exit 1; }')
    (tmp_path / "kilo").chmod(0o700)
    write(
        export := tmp_path / "export", '{"messages": [{"info": {"role": "user", "agent": "rev"}}]}'
    )
    tool = tools.get("kilo")
    for words, lacking in ([], "rev"), (["--agent=ok"], ""):
        start = NextStart(
            tool.launching.syntax.parse(words), {"PATH": str(tmp_path)}, tmp_path, export
        )
        assert tool.moving.lacks_role(start) == lacking


def test_a_limit_that_an_option_names_is_compared_too(tmp_path):
    codex, environ = tools.get("codex"), {"HOME": str(tmp_path)}
    arguments = codex.launching.syntax.parse(["--profile=careful", "-c", "model=m"])
    had = restraining.on_leaving(codex, arguments, environ, str(tmp_path))
    assert list(had.values()) == ["--profile"]
    write(tmp_path / "here/app/p/a.toml", 'decision = "deny"')
    assert "a.toml" in arriving(tmp_path, "gemini", "--policy=p")[1]


@pytest.mark.parametrize(
    ("name", "path", "content"),
    [
        ("claude", ".claude/settings.json", '{"permissions": {"deny": ["Bash"]}}'),
        ("codex", ".codex/rules/r.rules", 'prefix_rule(pattern=["rm"], decision="forbidden")'),
        ("codex", ".codex/config.toml", 'sandbox_mode = "read-only"'),
        ("codex", ".codex/config.toml", '[[hooks.PreToolUse]]\nhooks = [{command = "exit 2"}]'),
        ("gemini", ".geminiignore", "secrets"),
        ("opencode", ".opencode/agents/build.md", "---\npermission:\n  edit: deny\n---"),
        ("kilo", "kilo.json", '{"tools": {"bash": false}}'),
        ("qwen", ".qwen/settings.json", hook("PreToolUse")),
        ("copilot", ".github/hooks/a.json", '{"hooks": {"preToolUse": [{"bash": "exit 2"}]}}'),
        ("pi", ".pi/extensions/guard.ts", "block()"),
    ],
)
def test_no_new_agent_starts_in_a_worktree_that_lacks_a_limit(tmp_path, name, path, content):
    repo, tool = Repo.new(tmp_path / "app"), tools.get(name)
    repo.git("worktree", "add", "--detach", str(tree := repo.path / ".hcom-worktrees/nova"))
    given = tool, tool.launching.syntax.parse([]), {"HOME": str(tmp_path)}
    write(repo.path / ".qwen/settings.json", '{"model": "m", "permissions": {"allow": ["Bash"]}}')
    write(repo.path / ".claude/settings.local.json", hook("PreToolUse") * (name == "claude"))
    restraining.check_new_agent(*given, repo.path, tree)
    write(repo.path / path, content)
    for asked_for in (repo.path, tree):  # With --own-worktree, and as in a workflow.
        with pytest.raises(HcomError, match="would not hold"):
            restraining.check_new_agent(*given, asked_for, tree)
    write(tree / path, content)
    restraining.check_new_agent(*given, repo.path, tree)


@pytest.mark.parametrize(
    ("name", "path", "event", "command"),
    [
        ("claude", ".claude/settings.json", "PreToolUse", '"$CLAUDE_PROJECT_DIR"/bin/guard.sh'),
        ("claude", ".claude/settings.json", "PreToolUse", "cd bin && sh guard.sh"),
        ("gemini", ".gemini/settings.json", "BeforeTool", "sh -c '${DIR:-.}/bin/guard.sh;'"),
        ("qwen", ".qwen/settings.json", "PreToolUse", "./bin/guard.sh"),
        ("copilot", ".github/hooks/a.json", "preToolUse", "sh bin/guard.sh"),
        ("codex", ".codex/hooks.json", "PreToolUse", '"$(git rev-parse --top)/bin/guard.sh"'),
    ],
)
def test_a_script_that_a_hook_names_is_a_limit_too(tmp_path, name, path, event, command):
    repo, tool = Repo.new(tmp_path / "app"), tools.get(name)
    repo.git("worktree", "add", "--detach", str(tree := repo.path / ".hcom-worktrees/nova"))
    arguments, environ = tool.launching.syntax.parse([]), {"HOME": str(tmp_path)}
    for folder in (repo.path, tree):
        write(folder / path, hook(event, f"{command} >> log"))
    write(repo.path / "bin/guard.sh", "exit 2"), write(repo.path / "log", "only here")

    def told_at_a_move():
        return restraining.on_this_device(tool, arguments, [], environ, str(repo.path), tree)[1]

    for content in ("exit 0", "exit 2"):  # It is missing, and then different.
        with pytest.raises(HcomError, match=r"guard\.sh would not hold"):
            restraining.check_new_agent(tool, arguments, environ, repo.path, tree)
        assert ("guard.sh" in told_at_a_move()) == tool.has("moving")
        write(tree / "bin/guard.sh", content)
    restraining.check_new_agent(tool, arguments, environ, repo.path, tree)
    assert "guard.sh" not in told_at_a_move()
