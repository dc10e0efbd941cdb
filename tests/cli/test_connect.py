import json
import os
import subprocess

import pytest

from hcom import tools
from hcom.config import ConfigFile, keys
from hcom.tools import connecting
from hcom.tools.claude import installing
from tests.board.rig import Repo
from tests.devices import until

SETTINGS = (
    '{\r\n\t"model":"opus",\r\n\t"statusLine": {"type": "command", "command": %s, "padding": 2}}'
)
OWN_LINE = json.dumps("""printf "it's %s" "$(cut -c1-8)" # mine""")


@pytest.fixture
def hcom(hcom):
    """A device with a repository, and a program that is never run for each coding tool."""
    (hcom.home / "bin").mkdir()
    for name in tools.ADAPTERS:
        (hcom.home / "bin" / name).touch(0o755)
    hcom.env["PATH"] += f":{hcom.home / 'bin'}"
    hcom.repo = Repo.new(hcom.home / "pebble")
    hcom.settings = hcom.home / ".claude" / "settings.json"
    hcom.settings.parent.mkdir()
    hcom.settings.write_bytes((SETTINGS % OWN_LINE).encode())
    (hcom.home / ".claude.json").write_text('{\n  "theme": "dark"\n}\n')
    return hcom


def files(device):
    found = (path for path in device.home.rglob("*") if device.dir not in (path, *path.parents))
    return {path: path.is_file() and path.read_bytes() for path in found}


def test_connecting_twice_changes_nothing_and_disconnecting_leaves_no_trace(hcom):
    shared = hcom.repo.path / ".mcp.json"
    shared.write_text('{"mcpServers": {"db": {"command": "db"}}}')
    before = files(hcom)
    assert "Undo: hcom disconnect" in hcom("connect", cwd=hcom.repo)
    connected, history = files(hcom), hcom("events")
    changed = {path for path in connected if connected[path] != before.get(path)}
    assert hcom.settings in changed
    assert not any(hcom.repo.path in path.parents for path in changed)
    again = hcom.json("connect", cwd=hcom.repo)
    assert {again["changed"], *(step["outcome"] for step in again["steps"])} == {False, "unchanged"}
    assert (files(hcom), hcom("events")) == (connected, history)

    hcom("connect", "--share", cwd=hcom.repo)
    servers = json.loads(shared.read_text())["mcpServers"]
    assert servers == {"db": {"command": "db"}, "hcom": {"command": "hcom", "args": ["mcp"]}}
    item = hcom.json("board", "add", "Kept", cwd=hcom.repo)["id"]
    hcom("disconnect", cwd=hcom.repo)
    assert "hcom connect" in hcom.fails("board", "add", "Lost", cwd=hcom.repo)
    assert "hooks" in hcom.settings.read_text()
    hcom("connect", cwd=hcom.repo)
    assert item in hcom("show", cwd=hcom.repo)
    hcom("statusline", "on", "--below")
    hcom("disconnect", "--all")
    assert files(hcom) == before


def test_a_broken_settings_file_is_left_alone_and_stops_no_other_step(hcom):
    hcom.settings.write_text("{oops")
    (hcom.home / ".claude.json").unlink()
    done = hcom.run("connect", cwd=hcom.repo, code=1)
    assert "✗ cannot understand" in done.stdout
    assert "added the /hcom command" in done.stdout
    hcom("disconnect", cwd=hcom.repo)
    assert hcom.settings.read_text() == "{oops"
    assert not (hcom.home / ".claude.json").exists()


def test_the_users_own_status_line_keeps_working_and_comes_back_exactly(hcom):
    before = files(hcom)
    assert "--below" in hcom.fails("statusline", "on")
    assert files(hcom) == before
    for _ in range(2):
        hcom("statusline", "on", "--below")
    hcom("connect", cwd=hcom.repo)
    item = hcom.json("board", "add", "Show the week as dots", cwd=hcom.repo)["id"]

    def shown(folder):
        command = json.loads(hcom.settings.read_text())["statusLine"]["command"]
        session = json.dumps({"cwd": str(folder)})
        options = {"env": hcom.env, "input": session, "encoding": "utf-8"}
        return subprocess.check_output(["sh", "-c", command], **options).splitlines()

    own = 'it\'s {"cwd": '
    assert shown(hcom.repo) == [
        own,
        f"hcom  0 for you · 1 ready · next {item} Show the week as dots",
    ]
    assert shown(hcom.home) == [own]
    hcom("statusline", "off")
    assert (
        json.loads(hcom.settings.read_text())["statusLine"]
        == json.loads(SETTINGS % OWN_LINE)["statusLine"]
    )
    connected = files(hcom)
    hcom("statusline", "on", "--below")
    hcom("statusline", "off")
    assert files(hcom) == connected


def test_hooks_report_edits_and_share_a_prompt_only_when_asked_to(hcom):
    hcom("connect", cwd=hcom.repo)

    def hook(event, session="one", **fields):
        payload = json.dumps({"session_id": session, "cwd": str(hcom.repo), **fields})
        env = {"CLAUDE_PID": str(os.getpid())}
        return hcom("hook", "claude", event, "--standing", input=payload, env=env)

    def reported():
        return [worker["prompt"] for worker in hcom.json("show", cwd=hcom.repo)["agents"]]

    assert "The hcom board" in hook("SessionStart")
    hook("UserPromptSubmit", prompt="private")
    hook("PostToolUse", tool_name="Edit", tool_input={"file_path": "app/[id].tsx"})
    edits = until(lambda: hcom.lines("events", "--file", "./app/[id].tsx"), "the edit")
    assert edits == hcom.lines("events", "--file", "*.tsx")
    assert hcom.lines("events", "--file", "id].tsx") == []
    assert reported() == [""]
    # This process plays the tool, so no command that it starts counts as the human's.
    ConfigFile(hcom.dir).update({keys.PROMPTS: True})
    hook("UserPromptSubmit", prompt="x" * 200 + "\nmore")
    until(lambda: reported() == ["x" * 120], "the prompt")
    hcom("off", cwd=hcom.repo)
    assert hook("SessionStart", "two") == ""
    hcom("on", cwd=hcom.repo)
    assert "The hcom board" in hook("SessionStart", "three")


@pytest.mark.parametrize("scope", ["folder", "user", "shared"])
def test_the_users_own_server_or_command_of_that_name_is_named_and_stays(hcom, scope):
    def write(server, words):
        entry = {"mcpServers": {"hcom": server}}
        servers.write_text(
            json.dumps(
                {"projects": {hcom.repo.path.as_posix(): entry}} if scope == "folder" else entry
            )
        )
        command.write_text(words)
        return [each.read_bytes() for each in watched]

    servers = hcom.repo.path / ".mcp.json" if scope == "shared" else hcom.home / ".claude.json"
    command = hcom.settings.with_name("commands") / "hcom.md"
    command.parent.mkdir()
    watched = servers, command, hcom.home / ".claude.json"
    before = write({"command": "mine"}, "Mine")
    said = hcom("connect", "--share", cwd=hcom.repo, code=1)
    assert f"mcpServers.hcom in {servers}" in said and f"{command} is not hcom's" in said
    assert [each.read_bytes() for each in watched] == before
    assert (hcom.home / ".codex" / "hooks.json").exists()
    write({"command": "uvx", "args": ["hcom", "mcp"]}, "Run `hcom show`, briefly.")
    hcom("connect", "--share", cwd=hcom.repo)
    assert "uvx" in servers.read_text() and "briefly" in command.read_text()


def install_everything(hcom, order=1):
    """Returns the user's files as they were."""
    entry = {"allowedTools": [], "mcpServers": {}, "hasTrustDialogAccepted": True}
    theirs = {
        ".claude.json": json.dumps({"projects": {str(hcom.repo): entry}}, indent=2),
        ".codex/config.toml": '# mine\nmodel = "o"',
        "pebble/.mcp.json": '{"mcpServers":{"db":{"command":"db"}}}',
    }
    for name, content in theirs.items():
        (hcom.home / name).parent.mkdir(exist_ok=True)
        (hcom.home / name).write_text(content)
    before = files(hcom)
    commands = ["connect --share", "hooks add", "hooks add --project", "statusline on --below"]
    for command in commands[::order]:
        hcom(*command.split(), cwd=hcom.repo)
    assert {row["state"] for row in hcom.json("hooks", "status")} == {"installed"}
    return before


def test_reset_all_leaves_the_users_files_as_they_were(hcom):
    before = install_everything(hcom, order=-1)
    hcom("reset", "all")
    assert files(hcom) == before
    assert hcom.dir.exists()


def test_so_does_a_purge_which_waits_while_a_file_still_names_hcom(hcom):
    before = install_everything(hcom)
    hcom("hook", "claude", "Stop", input="not what a hook is given")
    shared = hcom.repo.path / ".mcp.json"
    good = shared.read_bytes()
    shared.write_text("<<<<<<< HEAD")
    assert str(shared) in hcom.fails("uninstall", "--purge")
    shared.write_bytes(good)
    hcom("uninstall", "--purge")
    assert files(hcom) == before
    assert not hcom.dir.exists()


def test_update_refreshes_what_an_older_copy_installed(hcom, monkeypatch):
    before = files(hcom)
    with monkeypatch.context() as older:
        older.setenv("HOME", str(hcom.home))
        older.setattr(connecting, "hcom_path", lambda *_: "/older/hcom")
        older.setattr(installing, "_COMMAND", "/older/ words")
        for tool in tools.every("installing"):
            list(connecting.set_up(hcom.dir, tool, str(hcom.repo)))
        list(connecting.status_line_on(hcom.dir, below=True))

    def stale():
        return {path.name for path, data in files(hcom).items() if data and b"/older/" in data}

    assert stale() == {"hcom.md", ".claude.json"}
    hcom("update", "--finish")
    assert stale() == set()
    assert "hcom statusline" in hcom.settings.read_text()
    assert "Refreshed" not in hcom("update", "--finish")
    hcom("uninstall")
    assert files(hcom) == before


@pytest.mark.parametrize("way", ["renamed", "moved"])
def test_a_project_that_has_moved_is_cleaned_whole_or_named(hcom, way):
    hcom("connect", "--share", cwd=hcom.repo.path)
    hcom("hooks", "add", "all", "--project", cwd=hcom.repo.path)
    new = hcom.repo.path.rename(hcom.home / ("new" if way == "renamed" else "bin/new"))
    said = hcom.run("uninstall").stderr
    assert (f"{hcom.repo.path} is gone" in said) == (way == "moved")
    if way == "moved":
        hcom("uninstall", cwd=new)
    assert sorted(os.listdir(new)) == [".git", "README.md"]
