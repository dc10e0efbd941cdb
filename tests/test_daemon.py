import contextlib
import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from hcom import ipc, platform
from hcom.errors import HcomError
from hcom.ipc.calls import Call
from hcom.ipc.client import Client, describe_process
from hcom.platform.files import is_private
from tests.devices import alive, until
from tests.systems import WINDOWS, moves_open_files


def test_twenty_first_commands_at_once_share_one_daemon(hcom):
    children = [hcom.spawn("start", "--as", f"agent{number}") for number in range(20)]
    assert [child.communicate()[1] for child in children] == [""] * 20
    assert len(hcom.agents()) == 20
    assert hcom.log().count("started as process") == 1


@pytest.mark.skipif(WINDOWS, reason="Windows allows no such long path by default")
def test_a_very_long_hcom_dir(new_device, tmp_path):
    folder = "long name " * 15
    assert "shorter" in new_device(hcom_dir=tmp_path.joinpath(*[folder] * 5)).fails("list")
    device = new_device(hcom_dir=tmp_path / folder / folder)
    device.env["XDG_RUNTIME_DIR"] = str(device.home)
    device.home.chmod(0o700)
    device.join("nova")
    device("send", "@nova", "hi")
    assert device.texts("nova") == ["hi"]


def test_status_starts_nothing_and_stop_ends_waiting_clients(hcom):
    assert hcom.json("daemon", "status")["running"] is False
    assert hcom.json("daemon", "stop")["running"] is False
    pid = hcom.json("daemon", "start")["pid"]
    hcom.join("nova")
    listener = hcom.listener("nova")
    hcom("daemon", "stop")
    assert "was stopped" in listener.communicate()[1]
    until(lambda: not alive(pid))
    assert hcom.daemon_pid() is None


def test_a_wait_that_a_stop_cuts_off_says_that_its_message_was_sent(hcom):
    hcom.join("nova")
    script = "import hcom\ntry: hcom.{}\nexcept hcom.SentButUnconfirmed as error: print(error)"
    options = {"env": hcom.env, "stdout": subprocess.PIPE, "text": True}
    waiting = [
        hcom.spawn("send", "@nova", "hi", "--wait", stderr=subprocess.STDOUT),
        *(
            subprocess.Popen([sys.executable, "-c", script.format(call)], **options)
            for call in ("send('@nova hi', wait=60)", "ask('@nova hi')")
        ),
    ]
    until(lambda: hcom.agents()["nova"]["unread_count"] == 3)

    def all_have_ended():  # One that had yet to begin its wait starts the next daemon.
        hcom("daemon", "stop")
        return all(each.poll() is not None for each in waiting)

    until(all_have_ended)
    named = {each.communicate()[0].partition("hcom receipts ")[2][:-3] for each in waiting}
    assert (
        named == {letter["short_id"] for letter in hcom.mail("nova")} and waiting[0].returncode == 3
    )


def test_a_listener_restarts_a_killed_daemon(hcom):
    hcom.join("nova")
    listener = hcom.listener("nova")
    hcom.kill_daemon()
    until(hcom.daemon_pid)
    hcom("send", "@nova", "still here")
    assert json.loads(listener.communicate()[0])["text"] == "still here"


def test_a_send_that_is_retried_after_a_crash_sends_once(hcom):
    hcom.join("nova")
    sender = hcom.spawn("send", "@nova", "--wait", stdin=subprocess.PIPE)
    sender.stdin.write("once")
    sender.stdin.close()
    until(lambda: hcom.agents()["nova"]["unread_count"])
    hcom.kill_daemon()
    assert hcom.texts("nova") == ["once"]
    assert sender.wait() == 0
    assert len(hcom.lines("events", "--type", "message")) == 1


def test_only_a_newer_installation_replaces_the_daemon(hcom):
    pid = hcom.json("daemon", "start")["pid"]

    def ask_as(version):
        channel = ipc.connect(str(hcom.dir))
        caller = describe_process({}, []) | {"build": (version, 0.0)}
        channel.send(("call", caller, "daemon.status", [], {}))
        try:
            return channel.receive()
        finally:
            channel.close()

    assert ask_as([0, 0, 1])[1]["pid"] == pid
    assert ask_as([99, 0, 0]) is None
    assert hcom.json("daemon", "start")["pid"] != pid


def test_a_process_from_before_an_upgrade_finds_the_daemon_and_is_told_why_a_call_fails(hcom):
    hcom("daemon", "start")
    record = (hcom.dir / "daemon.addr").read_bytes()
    channel = ipc.Channel(platform.connect(record[32:].decode()), record[:32])
    caller = describe_process({}, []) | {"build": ([0, 1, 0], 0.0)}
    try:
        channel.send(("call", caller, "daemon.status", {}))
        assert "upgraded after this program started" in channel.receive()[1]
    finally:
        channel.close()


def test_the_daemon_keeps_nothing_of_its_starter_and_its_files_are_private(hcom):
    hcom.dir.mkdir(mode=0o755)
    hcom("list", env={"API_KEY": "made-up", "HCOM_TAG": "x"})
    daemon = psutil.Process(hcom.daemon_pid())
    assert not {"API_KEY", "HCOM_TAG"} & daemon.environ().keys()
    assert os.path.dirname(daemon.cwd()) == daemon.cwd()
    assert WINDOWS or daemon.terminal() is None
    for path in (hcom.dir, *hcom.dir.iterdir()):
        assert is_private(path), path


def test_a_connection_without_the_secret_is_dropped(hcom):
    hcom("list")
    address = (hcom.dir / ipc.ADDRESS_FILE).read_text()[ipc.SECRET_LENGTH :]
    with contextlib.closing(platform.connect(address)) as sock:
        sock.sendall(b"x" * ipc.SECRET_LENGTH)
        assert sock.recv(1) == b""


def test_only_operations_can_be_called(hcom):
    hcom("list")
    with Client(str(hcom.dir), start=False) as client:
        for name in ("daemon.DaemonStatus", "agents._cards", "nothing.here"):
            with pytest.raises(HcomError, match="no call"):
                client.call(Call(name))


def test_no_daemon_is_started_from_a_sandbox(hcom):
    assert "MCP" in hcom.fails("list", env={"CODEX_SANDBOX_NETWORK_DISABLED": "1"})
    assert hcom.daemon_pid() is None


def test_an_unusable_hcom_dir_is_named(hcom):
    hcom.dir.write_text("a file")
    assert f"cannot use {hcom.dir}" in hcom.fails("list")
    hcom.dir.unlink()


@moves_open_files
def test_the_daemon_survives_losing_its_socket_but_not_its_folder(hcom):
    pid = hcom.json("daemon", "start")["pid"]
    (hcom.dir / "daemon.sock").unlink()
    assert until(hcom.daemon_pid) == pid
    shutil.rmtree(hcom.dir)
    until(lambda: not alive(pid))


def test_a_copy_of_a_running_daemons_folder_never_reaches_that_daemon(hcom, new_device, tmp_path):
    hcom.join("nova")
    copy = new_device("copy")
    copy.dir.mkdir(mode=0o700)
    for command in ("daemon status", "daemon stop", "list"):
        shutil.copy(hcom.dir / "daemon.addr", copy.dir)
        assert "nova" not in copy.run(*command.split()).stdout
    assert copy.daemon_pid() != hcom.daemon_pid() and "nova" in hcom.agents()


def test_a_damaged_store_is_reported_and_left_alone(hcom):
    hcom.dir.mkdir()
    (hcom.dir / "store.db").write_text("not a database, but someone's" * 10)
    assert "cannot open" in hcom.fails("list")
    assert (hcom.dir / "store.db").read_text().startswith("not a database")
