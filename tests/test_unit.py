import plistlib
import subprocess

from hcom.platform.autostart import unit_for
from tests.brokers import program
from tests.devices import until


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
        assert until(hcom.daemon_pid) == daemon.pid
        hcom("daemon", "stop")
    assert daemon.returncode == 0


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
