import plistlib
import subprocess
import sys

import pytest

from hcom.platform.autostart import unit_for
from tests.brokers import program
from tests.devices import until
from tests.systems import family

needs_systemd = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has systemd")


def test_systemd_accepts_the_unit_for_an_awkward_folder(tmp_path):
    unit = unit_for(tmp_path / 'a "b" 100% $HOME', "linux")
    path = tmp_path / unit.path.name
    path.write_bytes(unit.content)
    verdict = subprocess.run([program("systemd-analyze"), "verify", path], capture_output=True)
    assert (verdict.returncode, verdict.stderr) == (0, b"")
    assert b'/a \\"b\\" 100%% $$HOME"' in unit.content


def test_the_launchd_agents_command_runs_a_daemon_that_exits_0_when_stopped(hcom):
    argv = plistlib.loads(unit_for(hcom.dir, "darwin").content)["ProgramArguments"]
    with subprocess.Popen(argv, env=hcom.env, stdout=subprocess.DEVNULL) as daemon:
        assert until(hcom.daemon_pid) == family(daemon.pid)[-1].pid
        hcom("daemon", "stop")
    assert daemon.returncode == 0


@needs_systemd
def test_install_names_what_it_could_not_do_and_uninstall_removes_the_file(hcom):
    no_service_manager = {"PATH": str(hcom.home)}
    error = hcom.fails("daemon", "install", env=no_service_manager)
    assert "systemctl --user enable --now hcom" in error
    path = hcom.home / ".config/systemd/user/hcom.service"
    assert path.exists()
    hcom("daemon", "uninstall", env=no_service_manager)
    assert not path.exists()
    path.write_text("the user's")
    hcom("daemon", "start")
    assert "not hcom's" in hcom.fails("daemon", "install", env=no_service_manager)
    assert hcom.daemon_pid()


@pytest.fixture
def systemd(hcom):
    """Variables that put stand-ins for systemctl and loginctl on PATH, and the latter's state."""
    folder = hcom.home / "stand-ins"
    folder.mkdir()
    scripts = {
        "systemctl": "",
        "loginctl": 'case $1 in enable-linger) echo yes > "$0.state";;'
        ' disable-linger) echo no > "$0.state";; *) read s < "$0.state"; echo $s;; esac',
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    (folder / "loginctl.state").write_text("no\n")
    return {"PATH": str(folder)}, folder / "loginctl.state"


@needs_systemd
def test_an_edited_unit_is_kept_and_an_outdated_one_replaced(hcom, systemd):
    env, path = systemd[0], hcom.home / ".config/systemd/user/hcom.service"
    hcom("daemon", "install", env=env)
    assert "Wrote" in hcom("daemon", "install", env={"PATH": f"{env['PATH']}:/newer"})
    edited = path.read_text().replace("/newer", "/my/own")
    assert "/my/own" in edited
    path.write_text(edited)
    assert "Kept" in hcom("daemon", "install", env=env)
    assert path.read_text() == edited
    assert "hcom.service.edited" in hcom("daemon", "uninstall", env=env)
    assert {each.name: each.read_text() for each in path.parent.iterdir()} == {
        "hcom.service.edited": edited
    }


@pytest.mark.parametrize("before", ["yes\n", "no\n"])
@needs_systemd
def test_the_last_uninstall_leaves_lingering_as_it_was(hcom, systemd, before):
    env, lingering = systemd
    lingering.write_text(before)
    other = env | {"HCOM_DIR": str(hcom.home / "other")}
    for verb, each in (("install", env), ("install", other), ("uninstall", env)):
        hcom("daemon", verb, env=each)
        assert lingering.read_text() == "yes\n"
    hcom("daemon", "uninstall", env=other)
    assert lingering.read_text() == before
