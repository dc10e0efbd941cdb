"""Devices in network namespaces of their own, whose hosts vanish and move."""

import contextlib

import pytest

from tests import groups
from tests.devices import until
from tests.groups import collect, peers, sees
from tests.relay.lan import Lan, NoNamespaces

LISTENING = "import psutil; [c.laddr.ip for c in psutil.net_connections() if c.status == 'LISTEN']"


@pytest.fixture
def on_lan(new_device):
    try:
        lan = Lan()
    except NoNamespaces as why:
        pytest.skip(str(why))

    def make(name):
        machine = lan.machine()
        device = new_device(name, prefix=lan.entering(machine))
        device.machine = machine
        device.join(f"x{name}")
        return device

    with contextlib.closing(lan):
        yield make


def talk(sender, name, recipient):
    sent = [f"{number} to {name}" for number in range(3)]
    for text in sent:
        sender("send", f"@x{name}", "--", text)
    assert collect(recipient, f"x{name}", 3) == sent


def test_the_group_outlives_its_host_and_follows_everyone_to_a_new_network(on_lan):
    laptop, desktop, server = map(on_lan, ("laptop", "desktop", "server"))
    made = laptop.json("relay", "new", "--device", "laptop")
    desktop("relay", "join", made["code"], "--device", "desktop")
    server("relay", "join", laptop.json("relay", "invite", "--no-code")["token"], "--device=server")
    groups.settle(laptop, desktop, server)
    until(lambda: peers(desktop)["server"]["stands_by"] and peers(server)["desktop"]["stands_by"])
    sees(desktop, "xserver:server", "xlaptop:laptop"), sees(server, "xdesktop:desktop")

    laptop.machine.ip("link set eth0 down")
    talk(desktop, "server", server)
    hosts = [each for each in (desktop, server) if each.json("relay")["hosts_broker"]]
    assert hosts
    for host in hosts:
        assert set(host.machine(LISTENING)) == {"127.0.0.1", host.machine.address}
    until(lambda: "which no other has reached" in laptop("relay"))

    for number, device in enumerate((laptop, desktop, server), 1):
        device.machine.move(f"10.2.0.{number}")
    laptop.machine.ip("link set eth0 up")
    talk(desktop, "laptop", laptop)
    talk(server, "desktop", desktop)


def test_a_wrong_code_is_spent_and_its_maker_is_told(on_lan):
    laptop, desktop = map(on_lan, ("laptop", "desktop"))
    made = laptop.json("relay", "new")
    number, first, second = made["code"].split("-")
    wrong = f"{number}-{first}-{'maple' if second == 'otter' else 'otter'}"
    assert "wrong" in desktop.fails("relay", "join", wrong)
    assert desktop.json("relay")["relay_id"] is None
    assert "spent by a wrong try" in laptop.texts()[-1]
    desktop("relay", "join", made["token"])
