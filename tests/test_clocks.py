"""What expires does so by time that has passed, and never by the wall clock."""

import os
import sys
import time
from contextlib import closing

import pytest
from msgspec.json import encode

from hcom.chat.records import Message, Receipt, Recipient
from hcom.daemon import expiry
from hcom.daemon.wiring import assemble
from hcom.eventlog.records import Actor
from relay import Event, node
from tests import groups
from tests.devices import until

DAY = 86400
YEAR = 365 * DAY
UID = bytes(16)
# Shifts the wall clock, and the machine's uptime, for one device's processes.
SHIFT = """import time
wall, wall_ns, steady = time.time, time.time_ns, time.clock_gettime
time.time, time.time_ns = lambda: wall() + {0}, lambda: wall_ns() + {0} * 10**9
time.clock_gettime = lambda clock: steady(clock) + {1}
"""


def restart(device, wall=0, passed=0):
    device.run("daemon", "stop", code=None)
    (device.home / "sitecustomize.py").write_text(SHIFT.format(wall, passed))
    device.env |= {"PYTHONPATH": str(device.home), "PYTHONDONTWRITEBYTECODE": "1"}
    device("daemon", "start")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names its boots")
def test_wrong_clocks_neither_expire_mail_nor_keep_it_nor_refuse_a_token(new_device):
    laptop, desktop = new_device(), new_device()
    restart(laptop, wall=YEAR)
    restart(desktop, wall=-YEAR)
    groups.form({"desktop": desktop, "laptop": laptop})
    laptop.join("nova")
    groups.sees(desktop, "nova:laptop")
    desktop("config", "retention_days", 2)
    groups.settle(laptop, desktop)
    desktop("relay", "off"), laptop("relay", "off")
    old = desktop.json("send", "@nova", "old")["event_id"]
    desktop("events", "sub", "--stopped", "nova", "--then", "it has stopped")
    restart(desktop, wall=-YEAR, passed=DAY)
    new = desktop.json("send", "@nova", "new")["event_id"]
    restart(desktop, wall=YEAR, passed=2 * DAY + 60)
    until(lambda: desktop.states(old) == {"nova:laptop": "undeliverable"})
    assert desktop.states(new) == {"nova:laptop": "queued"}
    assert groups.peers(desktop)["laptop"]["last_seen_seconds_ago"] // DAY == 2
    for device in (desktop, laptop):
        device("relay", "on")
    assert laptop.texts("nova") == ["new"]
    laptop("stop", "nova")  # A trigger outlasts the event that set it.
    until(lambda: any("it has stopped" in each for each in desktop.texts(wait=0)))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names its boots")
def test_mail_that_cannot_be_taken_off_the_broker_is_not_called_undeliverable(pair):
    laptop, desktop = pair
    desktop.join("nova")
    groups.sees(laptop, "nova:desktop")
    desktop("relay", "off")
    parked = laptop.json("send", "@nova", "parked")["event_id"]
    laptop("relay", "off")
    (log := laptop.dir / "logs" / "hcom-old.log").parent.mkdir()
    log.touch()
    laptop("daemon", "stop")
    with closing(assemble(laptop.dir)) as hub:
        expiry.delete_old_files(hub)
    restart(laptop, passed=YEAR)
    until(lambda: not log.exists(), "old things to expire")
    assert laptop.states(parked) == {"nova:desktop": "queued"}
    desktop("relay", "on")
    assert desktop.texts("nova") == ["parked"]


@pytest.fixture
def hub(tmp_path):
    with closing(assemble(tmp_path)) as made:
        yield made


def let_pass(hub, seconds):
    hub.replication.node._replica.stopwatch._offset += seconds


def test_a_sender_is_told_when_mail_that_expired_is_delivered_after_all(hub):
    hub.replication.start()
    human, device = hub.agents.human(), "d" * 26
    to = [Recipient(device, "far", "nova")]
    hub.events.emit(Message(ts=1, by=Actor(human.uid, human.name), text="old", to=to), uid=UID)
    with hub.store.transaction():
        hub.mail.give_up_on_queued([UID], "its device was away")
        for state in ("arrived", "delivered", "delivered"):
            receipt = Receipt(
                agent="far", device=hub.devices.own_fingerprint, state=state, messages=[UID]
            )
            hub.events.apply(device, os.urandom(16), receipt.kind, encode(receipt))
    expired, late = (letter.text for letter in hub.mail.peek(human, 9))
    assert "expired for nova" in expired and "still passes it on" in expired
    assert "reached nova" in late and "after all" in late


def test_logs_and_unrun_scripts_go_once_they_have_been_idle_for_their_time(hub, monkeypatch):
    log, script = hub.home / "logs/hcom-nova.log", hub.home / "scripts/hcom-launch-1"
    script.mkdir(parents=True)
    log.parent.mkdir()
    log.touch()
    (theirs := log.with_name("my.log")).touch()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + YEAR)
    for days, left in ((0, 2), (6, 2), (2, 1), (80, 1), (3, 0)):
        let_pass(hub, days * DAY)
        expiry.delete_old_files(hub)
        assert log.exists() + script.exists() == left
    assert theirs.exists()


def test_pruning_takes_many_brief_transactions(hub, monkeypatch):
    monkeypatch.setattr(node, "PRUNE_TIME", -1)
    with hub.store.transaction():
        hub.replication.node.create("laptop")
        for _ in range(1000):
            hub.replication.node.append(Event(os.urandom(16), "chat", b""))
    let_pass(hub, 91 * DAY)
    left = [1000]
    while expiry.prune_batch(hub):
        left += hub.store.one("SELECT count(*) FROM relay_entries")
        assert 0 < left[-2] - left[-1] <= 64
    assert left[-1] == 0
