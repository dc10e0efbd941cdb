import contextlib
import os
import subprocess
import sys

import psutil

from hcom import platform
from hcom.ipc import LOCK_FILE
from hcom.ipc.client import Client
from hcom.operations import chat, doctor
from tests import brokers
from tests.devices import PATIENCE_S, until
from tests.groups import peers
from tests.systems import frozen, let_others_read, needs_modes

DEADLOCKED = """
import pathlib, sys, threading, time
from hcom import ipc
from hcom.daemon import life
home, assemble = pathlib.Path(sys.argv[1]), life.assemble

def keep_the_lock(hub):
    while not (home / ipc.ADDRESS_FILE).exists():
        time.sleep(0.01)
    with hub.store.lock:
        (home / "stuck").touch()
        threading.Event().wait()

def doomed(home):
    threading.Thread(target=keep_the_lock, args=[hub := assemble(home)]).start()
    return hub

life.assemble = doomed
life.main(home, True)
"""


def findings(device, code=0):
    return {each["check"]: each for each in device.json("doctor", code=code)["checks"]}


def test_doctor_walks_the_relay_to_each_member(pair, tmp_path):
    laptop, desktop = pair
    found = findings(desktop)
    for step in ("name lookup", "TCP", "TLS", "login", "laptop"):
        assert found[f"relay {step}"]["state"] == "ok"
    assert "1 of 1 other device online" in desktop("status")
    laptop("relay", "off")
    until(lambda: not peers(desktop)["laptop"]["online"])
    assert "hcom relay remove laptop" in findings(desktop)["relay laptop"]["fix"]
    with brokers.Embedded(tmp_path) as server:
        desktop("config", "relay", server.broker.urls[0])
        desktop("config", "relay_token", "wrong")
        found = findings(desktop, code=1)
    assert (found["relay TLS"]["state"], found["relay login"]["state"]) == ("ok", "fail")
    desktop("config", "relay", f"mqtts://127.0.0.1:{brokers.free_port()}")
    assert findings(desktop, code=1)["relay TCP"]["state"] == "fail"


def test_doctor_fails_once_a_join_that_was_waiting_is_refused(pair, new_device):
    laptop, late = pair[0], new_device()
    token = laptop.json("relay", "invite")["token"]
    laptop("relay", "off")
    late.fails("relay", "join", token, "--timeout", "0.1")
    assert findings(late)["relay join"]["state"] == "warn"
    laptop("relay", "invite", "--revoke")
    laptop("send", "@bigboss:desktop", "kept here")
    assert findings(laptop)["relay mail"]["fix"] == "hcom relay on"
    laptop("relay", "on")
    until(lambda: late.json("relay")["joining"]["refusal"])
    assert "revoked" in findings(late, code=1)["relay join"]["detail"]


def test_doctor_works_when_nothing_else_does(hcom):
    hcom.dir.mkdir()
    (hcom.dir / "config.toml").write_text("[launch\n")
    (hcom.dir / "store.db").write_text("not a database" * 20)
    let_others_read(hcom.dir / "store.db")
    found = findings(hcom, code=1)
    for check in ("config", "file modes", "daemon", "store"):
        assert found[check]["state"] == "fail"
        assert found[check]["fix"]
    assert "line 1" in found["config"]["detail"]


def test_doctor_does_not_hang_on_a_frozen_daemon(hcom, monkeypatch):
    monkeypatch.setattr("hcom.ipc.client.HANG_S", 0.1)
    pid = hcom.json("daemon", "start")["pid"]
    with frozen(pid), Client(str(hcom.dir)).give_up_on_a_hang() as client:
        found = next(f for f in doctor.examine(hcom.dir, client) if f.check == "daemon")
    assert (found.state, found.detail) == ("fail", "it does not answer")


IMPATIENT = "from hcom.ipc import client; client.HANG_S = 0.1"
IMPATIENT_HCOM = sys.executable, "-c", f"{IMPATIENT}; from hcom.entry import main; main()"


def impatiently(device, command, code=1):
    """What a command fails with, when it gives the daemon only a moment."""
    options = {"env": device.env, "capture_output": True, "text": True, "timeout": PATIENCE_S}
    done = subprocess.run([*IMPATIENT_HCOM, *command.split()], **options)
    assert done.returncode == code
    return done.stdout + done.stderr


def test_no_command_waits_for_ever_on_a_frozen_daemon(hcom):
    with frozen(hcom.json("daemon", "start")["pid"]):
        for command in ("listen", "daemon status", "kill nova", "daemon stop"):
            said = impatiently(hcom, command)
            assert "does not answer, but may yet act on this. Run `hcom doctor`" in said
        script = [sys.executable, "-c", f"{IMPATIENT}; import hcom; hcom.list()"]
        done = subprocess.run(script, env=hcom.env, capture_output=True, timeout=PATIENCE_S)
        assert b"does not answer" in done.stderr


def test_a_send_outwaits_a_frozen_daemon_and_goes_once_through_the_next(hcom):
    hcom.join("nova")
    send = [*IMPATIENT_HCOM, "send", "@nova", "hi"]
    options = {"env": hcom.env, "stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with contextlib.suppress(psutil.NoSuchProcess), frozen(pid := hcom.daemon_pid()):
        sender = subprocess.Popen(send, **options)
        said = sender.stderr.readline()
        psutil.Process(pid).kill()
    sender.communicate(timeout=PATIENCE_S)
    assert b"Still waiting" in said and sender.returncode == 0
    assert hcom.texts("nova") == ["hi"]


def test_a_long_wait_on_a_well_daemon_goes_on(hcom, monkeypatch):
    hcom.join("nova")
    is_only_busy, asked = Client._is_only_busy, []

    def sends_after_a_while(client):
        client.patience = PATIENCE_S  # Of the second connection, on a slow machine.
        asked.append(is_only_busy(client))
        if len(asked) == 2:
            hcom("send", "@nova at last")
        return asked[-1]

    monkeypatch.setattr("hcom.ipc.client.HANG_S", 0.05)
    monkeypatch.setattr(Client, "_is_only_busy", sends_after_a_while)
    with Client(str(hcom.dir), env=hcom.env).give_up_on_a_hang() as client:
        client.acts_as = "nova"
        (letter,) = client.call(chat.take, PATIENCE_S).letters
    assert letter.text == "@nova at last" and asked[:2] == [True, True]


def test_a_daemon_that_cannot_get_its_own_lock_does_not_pass_for_well(hcom):
    stuck = subprocess.Popen([sys.executable, "-c", DEADLOCKED, hcom.dir], env=hcom.env)
    try:
        until(lambda: (hcom.dir / "stuck").exists())
        for command in ("status", "daemon status", "doctor"):
            assert "does not answer" in impatiently(hcom, command)
    finally:
        stuck.kill()
        stuck.wait()


def test_stopping_a_daemon_that_never_lets_go_ends(hcom):
    hcom("daemon", "start"), hcom("daemon", "stop")
    with platform.locked(hcom.dir / LOCK_FILE):
        assert "does not stop: kill, by force, the process" in impatiently(hcom, "daemon stop")


@needs_modes
def test_doctor_reports_a_folder_that_it_may_not_enter(new_device):
    no_override = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    hcom = new_device(prefix=no_override if os.geteuid() == 0 else [])
    hcom.dir.mkdir(mode=0)
    try:
        assert findings(hcom, code=1)["daemon"]["state"] == "fail"
    finally:
        hcom.dir.chmod(0o700)
