import subprocess
from pathlib import PurePath

import pytest

from hcom.cli import panel
from hcom.devices import broker_settings, hosting
from hcom.errors import HcomError
from hcom.ipc import hook
from hcom.platform import home
from hcom.platform.home import make_home, purge
from hcom.tools import connecting, install_record, own_command
from hcom.tui import saved
from tests.brokers import program


@pytest.mark.parametrize("first", [["list"], ["config", "relay_token", "secret"]])
def test_git_takes_nothing_from_an_hcom_dir_inside_a_repository(hcom, first):
    def git(*args):
        return subprocess.check_output(
            [program("git"), *args], cwd=hcom.home, env=hcom.env, text=True
        )

    git("init", "--quiet")
    hcom(*first)
    (hcom.home / "mine.txt").touch()
    assert git("add", "--dry-run", ".") == "add 'mine.txt'\n"


@pytest.mark.parametrize("ignored", [None, "*.tmp"])
def test_git_takes_only_the_users_files_from_an_hcom_dir_that_was_in_use(hcom, ignored):
    theirs = {"mine.txt": "mine"} | ({".gitignore": ignored} if ignored else {})
    hcom.dir.mkdir(exist_ok=True)
    for name, words in theirs.items():
        (hcom.dir / name).write_text(words)
    subprocess.run([program("git"), "init", "--quiet"], cwd=hcom.home, env=hcom.env, check=True)
    hcom("config", "notify_command", "secret")
    hcom("config", "--reset")  # Its backups hold the secret.
    hcom("config", "relay_token", "secret")
    hcom("list")
    untracked = [program("git"), "ls-files", "--others", "--exclude-standard"]
    listed = subprocess.check_output(untracked, cwd=hcom.dir, env=hcom.env, text=True)
    assert set(listed.split()) == set(theirs)
    hcom("uninstall", "--purge")
    assert {path.name: path.read_text() for path in hcom.dir.iterdir()} == theirs


def test_files_that_only_some_commands_make_are_known_to_be_ours():
    names = [
        hook.LOG_FILE,
        connecting.LEDGER,
        install_record.LEDGER,
        panel.FILE_NAME,
        saved.FILE_NAME,
    ]
    names += [f"{hosting.BROKER_FOLDER}/{each}" for each in hosting.BROKER_FILES]
    names += [broker_settings.CA_FILE]
    assert [name for name in names if not any(map(PurePath(name).match, home.OWN_FILES))] == []


def test_files_that_are_new_in_a_release_are_hidden_too(tmp_path):
    (tmp_path / "mine").touch()
    make_home(tmp_path)
    ignore = tmp_path / ".gitignore"
    ignore.write_text(ignore.read_text().replace("/relay.toml\n", ""))
    make_home(tmp_path), make_home(tmp_path)
    assert ignore.read_text().count("/relay.toml\n") == 1
    purge(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_a_purge_leaves_a_file_that_had_one_of_our_names_before_we_came(tmp_path):
    (tmp_path / "hooks.json").write_text("mine")
    for _ in range(2):
        make_home(tmp_path)
        (tmp_path / "views.json").touch()
    purge(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["hooks.json"]


def test_a_purge_leaves_earlier_files_in_subfolders_and_those_that_fit_a_pattern(tmp_path):
    mine = {tmp_path / name for name in ("logs/hcom-é x.log", "tools/hcom", "config.toml.1.bak")}
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    make_home(tmp_path)
    (tmp_path / "logs/hcom-nova.log").touch()
    purge(tmp_path)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == mine


@pytest.mark.skipif(own_command.NAMES_A_PATH, reason="hooks need no link on this system")
def test_the_link_to_the_program_replaces_no_file(tmp_path):
    (theirs := tmp_path / home.PROGRAM_LINK).parent.mkdir()
    theirs.write_text("mine")
    with pytest.raises(HcomError, match="Move it away"):
        own_command.link(tmp_path, "hcom")
    assert theirs.read_text() == "mine"
