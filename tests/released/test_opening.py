"""What an earlier release stored opens whole, and its devices carry on with each other."""

import base64
import contextlib
import hashlib
import json
import os
import sqlite3
import tarfile
from pathlib import Path

import pytest

from relay import Broker, EmbeddedBroker
from relay.protocol.identity import parse_fingerprint
from relay.protocol.topics import Topics
from tests import brokers, groups
from tests.board.rig import Repo
from tests.devices import until
from tests.released.make import FILES

RELEASES = ["0.1.0", "0.2.0"]


def unpack(version, **devices):
    with tarfile.open(Path(__file__).with_name(f"{version}.tar.gz")) as archive:
        for name, device in devices.items():
            device.dir.mkdir()
            for file in FILES:
                (device.dir / file).write_bytes(archive.extractfile(f"{name}/{file}").read())


@pytest.mark.parametrize(("first", "second"), [("laptop", "desktop"), ("desktop", "laptop")])
def test_devices_are_updated_one_at_a_time(first, second, new_device, tmp_path):
    """The JSON holds what each device of the archive left at a broker, when 0.1.0 ran it."""
    devices = {"laptop": new_device(), "desktop": new_device()}
    unpack("0.1.0", **devices)
    retained = json.loads(Path(__file__).with_name("0.1.0-retained.json").read_text())
    updated, behind = devices[first], devices[second]
    agent = {"laptop": "luna", "desktop": "nova"}[second]
    with brokers.Mosquitto(tmp_path / "m") as server, brokers.Sniffer(server.broker) as old:
        for topic, payload in (retained["laptop"] | retained["desktop"]).items():
            old.publish(topic, base64.b64decode(payload), retain=True)

        def update(device):
            device("config", "relay", server.broker.urls[0])
            device("relay", "on")

        update(updated)
        advice = f"{second} runs an older hcom: run `hcom update` there"
        until(lambda: advice in updated("relay", "status"))
        assert advice in updated("send", f"@{agent}", "meanwhile")
        update(behind)
        waiting = {"luna": "unread", "nova": "unsent"}[agent]
        assert groups.collect(behind, agent, 2) == [waiting, "meanwhile"]
        assert second == "desktop" or updated.texts("nova") == ["unsent"]
        groups.settle(updated, behind)
        assert "older" not in updated("relay", "status")


def test_a_group_on_an_embedded_broker_carries_on_and_outlives_its_host(new_device, monkeypatch):
    laptop, desktop = new_device(), new_device()
    unpack("0.1.0", laptop=laptop, desktop=desktop)
    listen = f"127.0.0.1:{brokers.free_port()}"
    old = EmbeddedBroker(laptop.dir / "broker", listen).broker
    laptop("config", "relay_listen", listen)
    for device in (laptop, desktop):
        device("config", "relay", old.urls[0])
        device("config", "relay_token", "--", old.password)
    laptop("relay", "on")

    # 0.1.0 logs in by the password alone, under a client id of hex digits.
    report = laptop.json("relay")
    member = parse_fingerprint(groups.peers(laptop)["desktop"]["fingerprint"])
    monkeypatch.setattr("relay.transport.connection.CLIENT_ID_MARK", "00")
    login = Broker(old.urls, "hcom", old.password)
    behind = brokers.Sniffer(login, will=Topics(report["relay_id"], member).will)
    behind.link.start()
    advice = "desktop runs an older hcom: run `hcom update` there"
    try:
        until(lambda: advice in laptop("relay", "status"))
        assert advice in laptop("send", "@nova", "meanwhile")
    finally:
        behind.stop()

    desktop("relay", "on")
    assert groups.collect(desktop, "nova", 2) == ["unsent", "meanwhile"]
    assert "older" not in laptop("relay", "status")
    until(lambda: groups.peers(laptop)["desktop"]["stands_by"])
    laptop("relay", "leave")
    until(lambda: desktop.json("relay")["hosts_broker"])


@pytest.mark.parametrize("version", RELEASES)
def test_a_folder_that_a_release_connected_is_still_connected(version, hcom):
    unpack(version, laptop=hcom)
    folder = Repo.new(hcom.home / "pebble").path.resolve()
    with contextlib.closing(sqlite3.connect(hcom.dir / "store.db")) as store, store:
        ((was, top),) = store.execute("SELECT home, top FROM board_folders WHERE connected")
        here = os.fsencode(folder)
        store.execute("UPDATE board_folders SET home = ?, top = ?", (was.replace(top, here), here))
        # A path's mark is made from it, with this device's salt.
        (salt,) = store.execute("SELECT salt FROM board_salt").fetchone()
        old, new = (hashlib.blake2s(at, digest_size=12, key=salt).hexdigest() for at in (top, here))
        store.execute("UPDATE board_folders SET marks = replace(marks, ?, ?)", (old, new))
        store.execute("UPDATE board_links SET body = CAST(replace(body, ?, ?) AS BLOB)", (old, new))
    assert "Count streaks" in hcom("show", cwd=folder)
    hcom("start", "--as", "kira", cwd=folder)
    assert "Count streaks" in hcom("board", "next", "--name", "kira", cwd=folder)
    assert "Count streaks" in hcom("show", cwd=folder.rename(hcom.home / "renamed"))


def test_a_folder_that_the_first_release_turned_off_stays_so_when_renamed(hcom):
    unpack("0.1.0", laptop=hcom)
    (folder := hcom.home.resolve() / "private").mkdir()
    with contextlib.closing(sqlite3.connect(hcom.dir / "store.db")) as store, store:
        sql = "INSERT INTO board_folders (home, top, off) VALUES (?, ?, 1)"
        store.execute(sql, [os.fsencode(folder)] * 2)
    hcom("daemon", "start")
    assert "Folder:  off" in hcom("status", cwd=folder.rename(hcom.home / "renamed"))


@pytest.mark.parametrize("version", RELEASES)
def test_a_released_store_keys_and_config(version, new_device, tmp_path):
    laptop, desktop = new_device(), new_device()
    unpack(version, laptop=laptop, desktop=desktop)

    with brokers.Embedded(tmp_path) as server:
        for device in (laptop, desktop):
            device("config", "relay", server.broker.urls[0])
            device("config", "relay_token", "--", server.broker.password)

        assert laptop.json("config")["HCOM_HINTS"] == "Be brief. 日本語"
        assert "7200" in laptop("config", "-i", "luna", "timeout")
        assert "stopped" in laptop("events", "sub", "list", "--name", "luna")
        (old,) = laptop.lines("archive", 1, "--thread", "release")
        assert old["data"]["text"] == "archived and read"
        assert laptop.states(old["id"]) == {"nova:desktop": "delivered"}
        (unread,) = laptop.mail("luna")
        assert (unread["text"], unread["reply_to"]) == ("unread", old["id"])
        (added, _) = desktop.lines("events", "--type", "board")
        shown = desktop("show", "B-" + added["data"]["item"][:4])
        project = desktop.json("show", "B-" + added["data"]["item"][:4])["project"]
        assert "Count streaks" in shown
        assert "Mind time zones" in shown

        laptop("relay", "on")
        assert desktop.texts("nova") == ["unsent"]
        laptop("board", "add", "Still shared", "--project", project)
        groups.settle(laptop, desktop)
        assert "Still shared" in desktop("show", "--project", project)
