"""Mail between devices that are never online together, and what is said when it cannot pass."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from relay.connections import FAREWELL
from tests import brokers, groups
from tests.devices import until
from tests.groups import peers
from tests.systems import frozen, pseudo_terminal
from tests.tui.driver import dashboard, in_loop

MB = 1_000_000
SEND = """
import hcom, sys
for number in range(int(sys.argv[1])):
    hcom.send(f"{number:02} " + "x" * 999_997, to="nova")
"""


def apart(new_device, broker):
    laptop, desktop = new_device("laptop"), new_device("desktop")
    groups.form({"laptop": laptop, "desktop": desktop}, broker)
    desktop.join("nova")
    groups.sees(laptop, "nova:desktop")
    desktop("relay", "off")
    until(lambda: not peers(laptop)["desktop"]["online"])
    laptop("config", "max_message_size", MB)
    return laptop, desktop


def send_megabytes(device, count):
    command = [sys.executable, "-c", SEND, str(count)]
    subprocess.run(command, env=device.env, cwd=device.home, check=True)


def unread(device):
    return device.agents()["nova"]["unread_count"]


@pytest.mark.parametrize(("kind", "count"), [(None, 33), (brokers.TlsMosquitto, 44)])
def test_over_32_megabytes_pass_and_both_sides_say_what_does_not(new_device, tmp_path, kind, count):
    with kind(tmp_path) if kind else open(os.devnull) as server:
        laptop, desktop = apart(new_device, server.broker if kind else None)
        send_megabytes(laptop, count)
        off = laptop.run("relay", "off", code=None)
        left = peers(laptop)["desktop"]["unparked"]
        fits = count - (left["events"] if left else 0)
        assert (off.returncode, fits) == ((0, 33) if count == 33 else (1, 41))
        desktop("relay", "on")
        until(lambda: unread(desktop) == fits, timeout=60)
        assert psutil.Process(desktop.daemon_pid()).memory_info().rss < 120 * MB
        if left:
            assert left["why"] == "full"
            for said in (off.stderr, laptop("relay"), laptop("doctor", code=None)):
                assert "3 events for desktop not parked: its mailbox on the broker is full" in said
            assert "mailbox on the broker is full" in laptop("send", "@nova later")
            assert peers(desktop)["laptop"]["awaited"]["events"] == 3
            assert "At least 3 events still on laptop" in desktop("relay")
            laptop("relay", "on")
            until(lambda: unread(desktop) == count + 1)
        got = groups.collect(desktop, "nova", count)[:count]
        assert [text[:2] for text in got] == [f"{number:02}" for number in range(count)]


def test_mail_parked_on_the_embedded_broker_outlasts_its_restart_but_not_its_group(new_device):
    laptop, desktop = apart(new_device, None)
    laptop("send", input="@nova " + "x" * 100_000)
    laptop("relay", "off")
    laptop.kill_daemon()
    laptop("daemon", "start")
    desktop("relay", "on")
    assert len(desktop.texts("nova")[0]) == 100_006
    laptop("relay", "leave", "--force")
    assert list((laptop.dir / "broker").iterdir()) == []


def test_off_waits_for_the_broker_and_says_what_is_left(new_device, tmp_path):
    with pseudo_terminal() as (ours, theirs), brokers.Mosquitto(tmp_path) as server:
        laptop, desktop = apart(new_device, server.broker)
        with frozen(server.process):
            send_megabytes(laptop, 1)
            off = laptop.spawn("relay", "off", stderr=theirs)
            assert b"Parking: 0.0 MB done, 1 event to go" in os.read(ours, 1000)
        assert off.wait(30) == 0
        desktop("relay", "on")
        until(lambda: unread(desktop) == 1)
        laptop("send", "@nova too late")
        assert "1 event for desktop not parked" in laptop.fails("relay", "off")


@in_loop
async def test_off_gives_up_at_its_timeout_and_the_dashboard_says_what_is_held_up(
    new_device, tmp_path
):
    with brokers.Mosquitto(tmp_path) as server:
        laptop, _ = apart(new_device, server.broker)
        with frozen(server.process):
            laptop("send", "@nova stuck")
            began = time.monotonic()
            said = laptop.fails("relay", "off", "--timeout", "0")
            assert time.monotonic() - began < FAREWELL
    assert "1 event for desktop not parked" in said
    async with dashboard(laptop) as screen:
        screen.press("escape", "9")
        await screen.sees("BEHIND BY", "for desktop not parked")
        screen.press("down", "enter")
        await screen.sees("last heard", "waiting", "for desktop not parked")


def test_new_join_and_doctor_name_what_a_broker_lacks(new_device, tmp_path):
    laptop, desktop = new_device(), new_device()
    with brokers.Mosquitto(tmp_path) as server:
        url = server.broker.urls[0]
        token = laptop.json("relay", "new", "--broker", url)["token"]
        server.stop()
        listener = f"listener {server.port} {brokers.HOST}\nallow_anonymous true"
        server.configure(f"{listener}\nmax_packet_size 32768")
        server.start()
        lacks = "lacks what the relay needs: messages of 64 KiB"
        assert lacks in desktop.fails("relay", "new", "--broker", url)
        assert desktop.json("relay")["relay_id"] is None
        assert lacks in laptop("doctor", code=1)
        server.stop()  # One that drops the message in silence is found out only after the asking.
        server.configure(f"{listener}\nmessage_size_limit 60000")
        server.start()
        laptop("relay", "off")  # A join probes only when it gets no quick answer.
        assert lacks in desktop.fails("relay", "join", token, "--device", "desktop")
        laptop("relay", "on")
        until(lambda: groups.peers(desktop), "the join that used the token to complete")
        assert list(groups.peers(laptop)) == ["desktop"]


def test_a_packet_limit_that_comes_later_is_not_taken_for_a_rate_limit(new_device, tmp_path):
    with brokers.Mosquitto(tmp_path) as server:
        laptop, _ = apart(new_device, server.broker)
        listener = f"listener {server.port} {brokers.HOST}\nallow_anonymous true"
        server.stop()
        server.configure(f"{listener}\nmax_packet_size 32768")
        server.start()
        laptop("send", "@nova", input="x" * 60_000)
        until(lambda: "lacks what the relay needs: messages of 64 KiB" in laptop("relay"))
        assert laptop.json("relay")["rate_limit"] is None
        assert "messages of 64 KiB" in laptop.fails("relay", "off", "--timeout", "0")
        laptop("relay", "on", code=None)
        server.stop()
        server.configure(listener)
        server.start()
        until(lambda: not laptop.json("relay")["unfit"])
