import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hcom import cli
from hcom.cli import reference
from hcom.errors import HcomError
from hcom.operations.browsers import Browsers
from hcom.platform import installation
from tests.devices import PATIENCE_S, until
from tests.groups import peers, sees

SETTINGS = '{\n    "model": "opus",\n  "statusLine": {"type": "command", "command": "mine"}}'


def test_reset_keeps_the_group_and_unsent_mail(pair):
    laptop, desktop = pair
    laptop.join("nova")
    sees(desktop, "nova:laptop")
    laptop("relay", "off")
    desktop("config", "tag", "dev")
    desktop("send", "@nova", "unsent")
    assert "1 queued message" in desktop.fails("uninstall", "--purge")
    pid = desktop.daemon_pid()
    assert "hcom archive 1" in desktop("reset", "all")
    assert desktop.daemon_pid() not in (None, pid)
    assert desktop.lines("events") == []
    assert desktop.json("config")["HCOM_TAG"] == ""
    laptop("relay", "on")
    assert laptop.texts("nova") == ["unsent"]


def test_uninstall_restores_the_users_files_and_keeps_the_data_unless_told(pair):
    laptop, desktop = pair
    settings = desktop.home / ".claude" / "settings.json"
    settings.parent.mkdir()
    settings.write_text(SETTINGS)
    desktop("hooks", "add", "claude")
    assert settings.read_text() != SETTINGS
    desktop("uninstall")
    assert settings.read_text() == SETTINGS
    assert desktop.daemon_pid() is None
    assert list(peers(desktop)) == ["laptop"]
    (desktop.dir / "hcom.db").write_text("another program's")
    assert "are left: hcom.db." in desktop("uninstall", "--purge")
    assert [path.name for path in desktop.dir.iterdir()] == ["hcom.db"]
    until(lambda: not peers(laptop))


def test_uninstall_ends_the_web_page(hcom):
    page = hcom.spawn("web", "--listen", "127.0.0.1:0", "--no-open")
    until(lambda: Browsers(hcom.dir).servers() and hcom.daemon_pid())
    hcom("uninstall", "--purge")
    page.wait(PATIENCE_S)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"url": "file:///", "dir_info": {}}, ["file:///"]),
        ({"url": "file:///", "dir_info": {"editable": True}}, ["--editable", os.sep]),
        (
            {"url": "ssh://host/hcom", "vcs_info": {"vcs": "git", "requested_revision": "main"}},
            ["git+ssh://host/hcom@main"],
        ),
        ({"url": "file:///no/such/clone", "dir_info": {}}, None),
        (None, None),
    ],
)
def test_update_names_the_recorded_source_and_never_the_bare_name(
    record, expected, tmp_path, monkeypatch
):
    info = tmp_path / "hcom-0.1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: hcom\nVersion: 0.1.0\n")
    if record:
        (info / "direct_url.json").write_text(json.dumps(record))
    monkeypatch.syspath_prepend(tmp_path)
    if expected:
        assert installation.source() == expected
    else:
        with pytest.raises(HcomError, match=r"Install it again"):
            installation.source()


def test_update_runs_no_pip_of_the_current_folder(tmp_path):
    (tmp_path / "pip.py").write_text("print('theirs')")
    install = installation.reinstall_commands()[0]
    if install[0] == sys.executable:
        version = [*install[: install.index("install")], "--version"]
        assert b"theirs" not in subprocess.check_output(version, cwd=tmp_path)


def test_with_no_installer_at_hand_only_an_update_is_refused(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert installation.removal_command()[:3] == ["uv", "pip", "uninstall"]
    with pytest.raises(HcomError, match="neither pip nor uv"):
        installation.reinstall_commands()


def test_help_fits_one_screen_and_each_command_has_an_example(hcom):
    lines = hcom("--help").splitlines()
    assert len(lines) <= 23
    assert max(map(len, lines)) <= 80
    for name in cli.COMMANDS:
        for path, words in reference.every_command(f"hcom {name}", cli.load(name)):
            examples = [line for line in words.splitlines() if line.startswith("    ")]
            assert any("hcom" in line for line in examples), path
    assert hcom.daemon_pid() is None


def test_an_unknown_command_points_to_the_one_that_was_meant(hcom):
    assert "`hcom relay join`?" in hcom.fails("join", "TOKEN", code=2)
    assert "Did you mean cleanup?" in hcom.fails("clenup", code=2)


def test_the_command_reference_is_current():
    page = Path(__file__).parents[2] / "docs" / "commands.md"
    assert page.read_text("utf-8") == reference.page() + "\n"


def test_purge_strands_no_group_unless_forced_and_deletes_only_what_hcom_wrote(pair):
    laptop, _ = pair
    theirs = {"config.env", "daemon.py", "tools/build.sh", "broker/config/mosquitto.conf"}
    theirs |= {"logs/my.log", "config.toml.example", "store.db.mine", "tools/claude/notes.md"}
    for name in theirs:
        (laptop.dir / name).parent.mkdir(parents=True, exist_ok=True)
        (laptop.dir / name).write_text("the user's")
    pair[1]("relay", "host", "off")
    until(lambda: not laptop.json("relay")["devices"][0]["stands_by"])
    assert "hosts the broker of desktop" in laptop.fails("relay", "leave")
    assert "hosts the broker of desktop" in laptop.fails("uninstall", "--purge")
    laptop("config", "--reset")
    laptop("uninstall", "--purge", "--force")
    left = (path for path in laptop.dir.rglob("*") if not path.is_dir())
    assert {path.relative_to(laptop.dir).as_posix() for path in left} == theirs
