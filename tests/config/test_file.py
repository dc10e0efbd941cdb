import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hcom.config import ConfigError, ConfigFile, control, keys
from hcom.config import file as module
from hcom.errors import HcomError, NotAllowed
from hcom.platform.files import is_private
from tests.systems import needs_links


def test_an_edit_within_one_tick_of_a_coarse_clock_is_seen(file, monkeypatch):
    file.path.write_text('launch.tag = "a"')
    frozen = module._stamp(file.path)
    monkeypatch.setattr(module, "_stamp", lambda path: frozen)
    first = file.load()
    assert file.load() is first
    file.path.write_text('launch.tag = "b"')
    assert file.load()[keys.TAG] == "b"


def test_a_settled_file_is_not_read_again_until_it_changes(file, monkeypatch):
    monkeypatch.setattr(module, "SETTLE_NS", -(10**9))
    file.path.write_text('launch.tag = "a"')
    first = file.load()
    with monkeypatch.context() as patch:
        patch.setattr(module, "_read", lambda path: pytest.fail("read again"))
        assert file.load() is first
    file.path.write_text('launch.tag = "bb"')
    assert file.load()[keys.TAG] == "bb"


def test_hooks_keep_the_last_good_settings_while_the_file_is_broken(file, tmp_path):
    file.update({keys.TAG: "dev"})
    good = file.load()
    file.path.write_text("[launch")
    assert file.last_good() is good
    assert ConfigFile(tmp_path).last_good()[keys.TAG] == ""
    file.path.unlink()
    file.path.mkdir()
    assert file.last_good() is good


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_write_keeps_comments_unknown_keys_and_line_ends(file, newline):
    text = '# mine\n[launch]\ntag = "a"  # why\nfuture = 1\n'
    file.path.write_bytes(text.replace("\n", newline).encode())
    file.update({keys.TAG: "b", keys.HINTS: None, keys.RELAY_ID: None})
    assert file.path.read_bytes().decode() == text.replace('"a"', '"b"').replace("\n", newline)
    assert is_private(file.path)


@pytest.mark.parametrize(
    "text",
    [
        'launch.tag = "a"',
        'launch = { tag = "a" }',
        '[launch.codex]\nargs = "-x"\n[relay]\n[launch]\ntag = "a"',
        'launch.tag = "a"\nlaunch.codex.args = "-x"\n[relay]',
    ],
)
def test_a_write_fits_any_way_of_spelling_tables(file, text):
    file.path.write_text(text)
    changes = {
        keys.HINTS: 'a "b"\r\n\x1b',
        keys.TOOL_ARGS["claude"]: ("-p",),
        keys.ENV_OVERRIDES: {"A": "1"},
    }
    file.update(changes)
    settings = file.load()
    assert {key: settings[key] for key in changes} == changes
    assert settings[keys.TAG] == "a"


@pytest.mark.parametrize("text", ["[launch", "launch = 1", "preferences.timeout = 'x'"])
def test_a_broken_file_is_never_overwritten(file, text):
    file.path.write_text(text)
    with pytest.raises(ConfigError, match="line 1"):
        file.update({keys.TAG: "dev"})
    assert file.path.read_text() == text


def test_setting_a_key_repairs_its_bad_value(file):
    file.path.write_text("preferences.timeout = 'x'")
    file.update({keys.TIMEOUT: "5"})
    assert file.load()[keys.TIMEOUT] == 5


def test_one_bad_value_saves_none(file):
    with pytest.raises(ConfigError):
        file.update({keys.TAG: "dev", keys.TIMEOUT: "x"})
    assert not file.path.exists()


def test_concurrent_writers_lose_nothing(file, tmp_path):
    def write(key):
        ConfigFile(tmp_path).update({key: key.example})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, keys.ALL))
    assert {file.load().source(key) for key in keys.ALL} == {"toml"}


def test_an_edit_does_not_undo_a_write_made_meanwhile(file):
    before = file.read()
    file.update({keys.RELAY_TOKEN: "new"})
    with pytest.raises(ConfigError, match="meanwhile"):
        file.replace(before, b"")


def test_reset_keeps_the_group_and_every_backup(file):
    file.update({key: key.example for key in keys.ALL})
    file.json_path.write_text('{"sender_name": "me"}')
    before = file.read()
    backups = file.reset()
    assert {key for key in keys.ALL if file.load()[key] != key.default} == set(keys.MEMBERSHIP)
    file.reset()
    assert [path.read_bytes() for path in backups] == [before, b'{"sender_name": "me"}']


def test_a_reset_of_this_devices_own_file_is_guarded_too(file, tmp_path):
    file.own_path.write_text('notify.command = "true"')
    with pytest.raises(NotAllowed, match="notify_command"):
        ConfigFile(tmp_path, control.guard(is_human=lambda: False)).reset()
    assert file.load()[keys.NOTIFY_COMMAND] == "true"
    file.reset()
    assert file.load()[keys.NOTIFY_COMMAND] == ""


def test_reading_loads_nothing_heavy(file, tmp_path):
    file.update({keys.RELAY: "mqtts://localhost"})
    program = (
        "import sys, pathlib, hcom.config as c; c.ConfigFile(pathlib.Path(sys.argv[1])).load();"
        "print({'tomlkit', 'click', 'amqtt'} & set(sys.modules))"
    )
    env = {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        subprocess.check_output([sys.executable, "-c", program, tmp_path], env=env).strip()
        == b"set()"
    )


@needs_links
def test_the_group_stays_out_of_linked_dotfiles(tmp_path):
    file, shared = ConfigFile(tmp_path), tmp_path / "dotfiles.toml"
    shared.write_text("# mine\n")
    shared.chmod(0o444)
    file.path.symlink_to(shared)
    file.update({keys.RELAY_TOKEN: "secret"})
    with pytest.raises(HcomError, match="read-only"):
        file.update({keys.TAG: "dev"})
    assert (file.load()[keys.RELAY_TOKEN], shared.read_text()) == ("secret", "# mine\n")
    assert shared.stat().st_mode & 0o777 == 0o444
    file.update({keys.RELAY_TOKEN: None})
    assert not file.load()[keys.RELAY_TOKEN]


@needs_links
def test_no_secret_goes_into_linked_dotfiles(tmp_path):
    file, shared = ConfigFile(tmp_path), tmp_path / "dotfiles.toml"
    shared.write_text(theirs := '[relay]\nenabled = true\n[launch.env]\nTZ = "UTC"\n')
    file.path.symlink_to(shared)
    secrets = {keys.ENV_OVERRIDES: "KEY=sk-1", keys.NOTIFY_COMMAND: "tell sk-2"}
    file.update(secrets | {keys.RELAY_TOKEN: "sk-3", keys.RELAY_ENABLED: "false"})
    assert shared.read_text() == theirs and not file.load()[keys.RELAY_ENABLED]
    file.update({keys.TAG: "dev"})
    assert "dev" in shared.read_text() and "sk-" not in shared.read_text()
    assert file.load()[keys.ENV_OVERRIDES] == {"KEY": "sk-1"}
    assert "sk-1" in file.reset()[-1].read_text()
    after = file.load()
    assert (after[keys.ENV_OVERRIDES], after[keys.RELAY_TOKEN]) == ({}, "sk-3")


def test_no_secret_goes_into_a_repository_even_from_the_editor(tmp_path):
    (tmp_path / ".git").write_text("gitdir: ../dotfiles.git")
    file = ConfigFile(tmp_path / "hcom")
    file.update({keys.ENV_OVERRIDES: "KEY=sk-1 OTHER=sk-2", keys.TAG: "dev"})
    old = file.read()
    typed = old + b'# mine\n[launch.env]\nKEY = "sk-3"\n'
    assert file.replace(old, typed) == [keys.ENV_OVERRIDES]
    assert b"sk-" not in file.read() and b"dev" in file.read()
    assert file.load()[keys.ENV_OVERRIDES] == {"KEY": "sk-3", "OTHER": "sk-2"}
    file.path.write_bytes(typed)
    assert "env_overrides is ignored, since" in file.load().warnings[0]
