"""`python -m tests.released.make`: keep what this version stores, as VERSION.tar.gz beside this.

Run it once for each release that changes a format, and never again for that version. The archive
holds two stopped devices of one group. Their keys are made for it, and protect nothing.
"""

import subprocess
import tarfile
import tempfile
from pathlib import Path

from hcom import __version__
from tests import brokers, groups
from tests.brokers import program
from tests.devices import Device

FILES = ("config.toml", "device.keys", "store.db")


def fill(laptop, desktop, broker, project):
    laptop("start", "--as", "luna", "--tag", "dev", cwd="/")
    desktop("start", "--as", "nova", cwd="/")
    groups.form({"laptop": laptop, "desktop": desktop}, broker)
    groups.sees(laptop, "nova:desktop")
    for device in (laptop, desktop):
        device("config", "retention_days", "36500")  # Or the unsent message would expire.
    laptop("config", "hints", "Be brief. 日本語")
    laptop("config", "-i", "luna", "timeout", "7200")
    laptop("events", "sub", "stopped", "--name", "luna")
    laptop("send", "@nova", "--thread", "release", "--intent", "request", "archived and read")
    (asked,) = desktop.mail("nova")
    laptop("clear")
    desktop("send", "@luna", "--name", "nova", "--reply-to", asked["event_id"], "unread")
    subprocess.run([program("git"), "init", "-q", project], check=True)
    laptop("connect", "--project", "Pebble", cwd=project)
    item = laptop.json("board", "add", "Count streaks", cwd=project)["id"]
    laptop("board", "note", item, "Mind time zones", cwd=project)
    groups.settle(laptop, desktop)
    laptop("relay", "off")
    laptop("send", "@nova", "--name", "luna", "unsent")


def anonymous(entry):
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    return entry


def main():
    with tempfile.TemporaryDirectory() as scratch, brokers.Mosquitto(Path(scratch, "b")) as server:
        devices = {name: Device(Path(scratch, name)) for name in ("laptop", "desktop")}
        try:
            fill(*devices.values(), server.broker, Path(scratch, "pebble"))
        finally:
            for device in devices.values():
                device("daemon", "stop")
        with tarfile.open(Path(__file__).with_name(f"{__version__}.tar.gz"), "x:gz") as archive:
            for name, device in devices.items():
                for file in FILES:
                    archive.add(device.dir / file, f"{name}/{file}", filter=anonymous)


if __name__ == "__main__":
    main()
