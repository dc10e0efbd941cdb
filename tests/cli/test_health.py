import os
import subprocess
import sys

import pytest

from hcom.ipc.client import Client
from hcom.operations import doctor
from tests import brokers
from tests.devices import PATIENCE_S, until
from tests.groups import peers
from tests.systems import frozen, let_others_read, needs_modes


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
    monkeypatch.setattr(doctor, "HEALTH_PATIENCE_S", 0.1)
    pid = hcom.json("daemon", "start")["pid"]
    with frozen(pid), Client(str(hcom.dir)) as client:
        found = next(f for f in doctor.examine(hcom.dir, client) if f.check == "daemon")
    assert (found.state, found.detail) == ("fail", "it does not answer")


@pytest.mark.parametrize("command", ["status", "daemon status", "daemon stop"])
def test_asking_after_a_frozen_daemon_names_the_remedy(hcom, command):
    impatient = "from hcom.ipc import client; client.HEALTH_PATIENCE_S = 0.1"
    program = f"{impatient}; from hcom.entry import main; main()"
    with frozen(hcom.json("daemon", "start")["pid"]):
        argv = [sys.executable, "-c", program, *command.split()]
        done = subprocess.run(
            argv, env=hcom.env, capture_output=True, text=True, timeout=PATIENCE_S
        )
    assert done.returncode == 1
    assert f"does not answer: end the process that {hcom.dir}" in done.stderr


@needs_modes
def test_doctor_reports_a_folder_that_it_may_not_enter(new_device):
    no_override = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    hcom = new_device(prefix=no_override if os.geteuid() == 0 else [])
    hcom.dir.mkdir(mode=0)
    try:
        assert findings(hcom, code=1)["daemon"]["state"] == "fail"
    finally:
        hcom.dir.chmod(0o700)
