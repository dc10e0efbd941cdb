"""Real daemons and brokers."""

import contextlib
import os
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

from hcom.config import ConfigFile, keys
from tests import brokers, groups
from tests.devices import until

MB = 1024 * 1024
PUBLISH, SUBSCRIBE = 3, 8


def attach(device, to, size, name="data.bin"):
    (device.cwd / name).write_bytes(data := os.urandom(size))
    return device.json("send", to, "here it is", "--attach", name), data


def received(device, name):
    letters = []
    while not (found := [each for each in letters if each["attachments"]]):
        letters = device.mail(name)
    return Path(found[0]["attachments"][0]["path"]).read_bytes()


def note(device, sent):
    return device.json("receipts", sent["short_id"])["recipients"][0].get("note", "")


def stored(device):
    return sorted(each.suffix for each in device.dir.glob("hcom-files/*.*"))


class Pieces(brokers.Meddler):
    """Counts the pieces that clients are given, and damages or holds back some."""

    count = size = 0
    damages, most = (), float("inf")

    def passes(self, packet, from_client, memory):
        if from_client:
            self.sent += packet
        if from_client or packet[0] >> 4 != PUBLISH or b"/now\x83" not in packet[:120]:
            return True
        if len(packet) < 500:  # A request for some.
            return True
        if self.size > self.most:
            return False
        self.count, self.size = self.count + 1, self.size + len(packet)
        return packet[:-1] + bytes([packet[-1] ^ 1]) if self.count in self.damages else True


@pytest.fixture
def meddled(new_device, tmp_path):
    """Makes a group on a broker behind a meddler. Each device has an agent named `onNAME`."""
    with brokers.Mosquitto(tmp_path / "broker") as server:
        proxies = []

        def make(kind, *names):
            proxies.append(proxy := kind(server.broker))
            proxy.start()
            devices = {name: new_device(name) for name in names}
            for name, device in devices.items():
                device.join(f"on{name}")
            groups.form(devices, proxy.broker)
            groups.sees(devices[names[0]], *(f"on{name}:{name}" for name in names[1:]))
            return proxy, *devices.values()

        yield make
        for proxy in proxies:
            proxy.stop()


def test_a_file_crosses_and_a_full_quota_is_plain_on_both_sides_and_loses_nothing(pair):
    laptop, desktop = pair
    desktop.join("nova")
    groups.sees(laptop, "nova:desktop")
    desktop("config", "files_quota", "1")
    sent, data = attach(laptop, "@nova", 2 * MB)
    until(lambda: "desktop has no room for its files: the quota" in note(laptop, sent))
    assert "raise `hcom config files_quota`" in desktop.texts()[-1]
    assert "desktop has no room" in laptop.texts()[-1]
    assert "the quota for files, 1 MB, is full" in desktop.fails("get", sent["short_id"])

    # It holds up no later message, and does not count as unread.
    _, small = attach(laptop, "@nova", 1000, "small.bin")
    assert received(desktop, "nova") == small
    assert desktop.agents()["nova"]["unread_count"] == 0
    assert laptop.states(sent["event_id"]) == {"nova:desktop": "queued"}

    desktop("config", "files_quota", "10")
    until(lambda: laptop.states(sent["event_id"]) == {"nova:desktop": "arrived"})
    assert desktop.agents()["nova"]["unread_count"] == 1
    assert received(desktop, "nova") == data
    assert desktop.agents()["nova"]["unread_count"] == 0

    # The way back, to the human, who is not shown it before it is whole.
    _, data = attach(desktop, "@bigboss:laptop", 100_000)
    assert received(laptop, None) == data


def test_only_recipients_download_and_another_device_gets_it_from_any_holder(meddled):
    proxy, a, b, c = meddled(Pieces, "a", "b", "c")
    proxy.damages = {2, 9}
    sent, data = attach(a, "@onb", MB, "secret-name.bin")
    assert received(b, "onb") == data
    groups.settle(a, b, c)
    assert proxy.count > max(proxy.damages) and not stored(c)
    assert b"secret-name" not in proxy.sent and data[:32] not in proxy.sent

    a("daemon", "stop")
    assert Path(c("get", sent["short_id"]).strip()).read_bytes() == data


def test_a_transfer_resumes_after_both_daemons_are_killed(meddled):
    proxy, a, b = meddled(Pieces, "a", "b")
    proxy.most = 10 * MB
    sent, data = attach(a, "@onb", 20 * MB)
    until(lambda: proxy.size > proxy.most)
    (part,) = b.dir.glob("hcom-files/*.part")
    until(lambda: part.stat().st_size > 9 * MB)
    assert " MB of 20 MB" in note(a, sent) and " MB of 20 MB" in note(b, sent)
    a.kill_daemon()
    b.kill_daemon()
    proxy.most = float("inf")
    a("list")
    assert received(b, "onb") == data
    assert proxy.size < 28 * MB


def test_a_file_passes_between_devices_that_are_never_online_together(meddled):
    proxy, a, b = meddled(brokers.Proxy, "a", "b")
    b("daemon", "stop")
    sent, data = attach(a, "@onb", 10 * MB)
    until(lambda: "10 MB of 10 MB parked" in note(a, sent))
    a("daemon", "stop")
    assert received(b, "onb") == data

    def is_erased():
        with brokers.Sniffer(proxy.broker, "hcom/+/box/#", "hcom/+/hi/#") as sniffer:
            return "/hi/" in sniffer.wait_for(1)[0].topic

    until(is_erased)


def test_pieces_that_a_broker_lost_are_parked_again(meddled):
    proxy, a, b = meddled(brokers.Proxy, "a", "b")
    b("daemon", "stop")
    sent, data = attach(a, "@onb", 200_000)

    def erase(chosen, greetings):
        with brokers.Sniffer(proxy.broker, "hcom/+/box/#", "hcom/+/hi/#") as stranger:
            until(lambda: len({each.topic for each in stranger.messages}) == 4 + greetings)
            for topic in (
                topics := {each.topic for each in stranger.messages if chosen(each.topic)}
            ):
                stranger.publish(topic, b"", retain=True)
            until(lambda: topics <= {each.topic for each in stranger.messages if not each.payload})

    def is_parked():
        return "195.3 KB of 195.3 KB parked" in note(a, sent)

    until(is_parked)
    erase(lambda topic: True, greetings=2)
    until(lambda: not is_parked())
    until(is_parked)
    erase(lambda topic: topic.endswith("/1"), greetings=1)  # Nothing tells the sender of this.
    a("relay", "off")
    assert received(b, "onb") == data


class LosesAPiece(brokers.Meddler):
    """Confirms a file's second piece, the first time, but keeps it under another name."""

    has_lost = False

    def passes(self, packet, from_client, memory):
        is_piece = from_client and packet[0] >> 4 == PUBLISH and len(packet) > 30_000
        found = is_piece and re.search(rb"/f[0-9a-f]+/1", packet[:200])
        if self.has_lost or not found:
            return True
        self.has_lost = True
        return packet[: found.end() - 1] + b"x" + packet[found.end() :]


def test_a_file_that_is_parked_while_going_offline_is_read_back(meddled):
    proxy, a, b = meddled(LosesAPiece, "a", "b")
    b("config", "files_quota", "1")  # So b stays online without it, and nothing is parked yet.
    sent, data = attach(a, "@onb", MB + 1)
    until(lambda: "no room" in note(a, sent))
    assert not proxy.has_lost
    a("relay", "off")
    assert proxy.has_lost
    b("config", "files_quota", "10")
    assert received(b, "onb") == data


class HangsUp(brokers.Meddler):
    """On whoever reads its parked mail back, so many times."""

    times = 0

    def passes(self, packet, from_client, memory):
        is_reading = packet[0] >> 4 == SUBSCRIBE and b"/hi/" not in packet
        if self.times and is_reading:
            self.times -= 1
            raise ConnectionResetError
        return True


def test_going_offline_outlasts_a_broker_that_hangs_up(meddled):
    proxy, a, b = meddled(HangsUp, "a", "b")
    b("daemon", "stop")
    proxy.times = 3
    a("send", "@onb", "parked in the end")
    a("relay", "off")
    assert not proxy.times
    assert b.texts("onb") == ["parked in the end"]


def test_a_restored_sender_finds_the_file_that_it_had_parked(meddled):
    _, a, b = meddled(brokers.Proxy, "a", "b")
    b("daemon", "stop")
    sent, _ = attach(a, "@onb", 1024)
    a("daemon", "stop")
    shutil.rmtree(a.dir / "hcom-files")
    with contextlib.closing(sqlite3.connect(a.dir / "store.db")) as store, store:
        store.execute("DELETE FROM file_parcels")
    until(lambda: "1 KB of 1 KB parked" in note(a, sent))
    assert "not parked" not in a("relay", "status")


def test_a_file_that_its_sender_has_lost_ends_the_wait(pair):
    laptop, desktop = pair
    desktop.join("nova")
    groups.sees(laptop, "nova:desktop")
    desktop("config", "files_quota", "1")
    sent, _ = attach(laptop, "@nova", 2 * MB)
    (copy,) = laptop.dir.glob("hcom-files/*.data")
    copy.chmod(0o600)
    copy.write_bytes(bytes(2 * MB))
    until(lambda: "no room" in note(laptop, sent))
    assert groups.peers(desktop)["laptop"]["awaited_files"]["why"] == "no_room"
    desktop("config", "files_quota", "10")
    # Asked at once, it does not repeat that there was no room.
    assert "no device has it any more" in desktop.fails("get", sent["short_id"], "--wait")
    assert "no device has it any more" in desktop.texts("nova")[0]
    until(lambda: laptop.states(sent["event_id"]) == {"nova:desktop": "undeliverable"})
    assert "no device has it any more" in note(laptop, sent)
    assert groups.peers(desktop)["laptop"]["awaited_files"] is None


def test_going_offline_or_leaving_names_a_file_that_no_broker_has_room_for(pair):
    laptop, desktop = pair
    desktop.join("nova")
    groups.sees(laptop, "nova:desktop")
    desktop("daemon", "stop")
    attach(laptop, "@nova", 65 * MB)
    left = "1 file (65 MB to go) for desktop not parked"
    until(lambda: f"{left}: no broker has room" in laptop("relay", "status"))
    assert "1 queued message" in laptop.fails("relay", "leave")
    assert f"{left}: no broker has room" in laptop.fails("relay", "off")
    assert groups.peers(laptop)["desktop"]["unparked_files"]["bytes"] == 65 * MB
    waits = "1 message from laptop waiting for 1 file (65 MB to go): laptop is offline."
    until(lambda: waits in desktop("relay", "status"))


def test_a_member_between_two_brokers_holds_a_file_for_one_that_is_away(new_device, tmp_path):
    a, b, c = (new_device(name) for name in "abc")
    c.join("nova")
    with brokers.Embedded(tmp_path / "1") as first, brokers.Embedded(tmp_path / "2") as second:
        groups.form({"a": a, "b": b, "c": c}, first.broker)
        groups.sees(a, "nova:c")
        login = f"--password={second.broker.password}"
        b("relay", "brokers", "add", second.broker.urls[0], login)
        until(lambda: all(len(each.json("relay", "brokers")) == 2 for each in (a, c)))
        # A wrong password keeps each end off one of the brokers.
        for device, barred in ((a, second), (c, first)):
            device("daemon", "stop")
            ConfigFile(device.dir).update({keys.RELAY: barred.broker.urls, keys.RELAY_TOKEN: "no"})
        until(lambda: c("list") and (groups.peers(a)["c"]["path"] or {}).get("through") == ["b"])
        c("daemon", "stop")
        b("config", "files_quota", "1")
        sent, data = attach(a, "@nova", 2 * MB)
        until(lambda: "not known to use any broker" in a("relay", "status"))
        assert " parked" not in note(a, sent)
        b("config", "files_quota", "10")
        until(lambda: "held by b" in note(a, sent))
        a("daemon", "stop")
        assert "held by b" in note(a, sent)
        a("relay", "off")
        assert received(c, "nova") == data
