"""What an earlier release stored opens whole, and its devices carry on with each other."""

import tarfile
from pathlib import Path

import pytest

from tests import brokers, groups
from tests.released.make import FILES

RELEASES = ["0.1.0"]


@pytest.mark.parametrize("version", RELEASES)
def test_a_released_store_keys_and_config(version, new_device, tmp_path):
    laptop, desktop = new_device(), new_device()
    with tarfile.open(Path(__file__).with_name(f"{version}.tar.gz")) as archive:
        for name, device in (("laptop", laptop), ("desktop", desktop)):
            device.dir.mkdir()
            for file in FILES:
                (device.dir / file).write_bytes(archive.extractfile(f"{name}/{file}").read())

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
