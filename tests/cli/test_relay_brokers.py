"""Groups with several brokers, and brokers that come and go, on loopback."""

import sys

import psutil
import pytest

from hcom.config import ConfigFile, keys
from relay import Broker, Token, as_device, probe
from relay.errors import KeyRefused, Refusal
from tests import brokers, groups
from tests.devices import until
from tests.groups import peers, sees


def connected(device):
    return {each["url"] for each in device.json("relay", "brokers") if each["connected"]}


def ports(device):
    daemon = psutil.Process(device.daemon_pid())
    sockets = [s for p in (daemon, *daemon.children()) for s in p.net_connections("tcp")]
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


def test_a_broker_is_added_once_and_then_outlives_the_host(pair, new_device, tmp_path):
    laptop, desktop = pair
    desktop.join("nova")
    sees(laptop, "nova:desktop")
    (own,) = desktop.json("relay", "brokers")
    assert (own["host"], own["devices"]) == ("laptop", ["desktop", "laptop"])
    assert "relay host off" in desktop.fails("relay", "brokers", "remove", own["url"])
    dead = f"mqtt://127.0.0.1:{brokers.free_port()}"
    assert "refused" in desktop.fails("relay", "brokers", "add", dead)
    with brokers.Embedded(tmp_path) as server:
        url, login = server.broker.display, f"--password={server.broker.password}"
        desktop("relay", "brokers", "add", server.broker.urls[0], login)
        until(lambda: connected(laptop) == {own["url"], url})
        until(lambda: all(len(each["devices"]) == 2 for each in laptop.json("relay", "brokers")))
        laptop("relay", "host", "off")
        until(lambda: [each["url"] for each in desktop.json("relay", "brokers")] == [url])
        laptop("send", "@nova", "hi")
        assert desktop.texts("nova") == ["hi"]
        until(lambda: (peers(laptop)["desktop"]["path"] or {}).get("broker") == url)
        assert "last broker" in desktop.fails("relay", "brokers", "remove", url)
        until(lambda: not desktop.json("relay")["stands_by"])
        new_device()("relay", "join", desktop.json("relay", "invite")["token"])


def test_a_host_is_not_turned_off_unawares_and_is_found_when_it_is_back(pair, tmp_path):
    laptop, desktop = pair
    with brokers.Embedded(tmp_path) as server:
        url = server.broker.display
        laptop(
            "relay", "brokers", "add", *server.broker.urls, f"--password={server.broker.password}"
        )
        until(lambda: url in connected(desktop))
        until(lambda: all(len(each["devices"]) == 2 for each in laptop.json("relay", "brokers")))
        laptop("relay", "host", "off")
        until(lambda: [each["url"] for each in desktop.json("relay", "brokers")] == [url])
    until(lambda: not connected(desktop))
    assert "fresh token" in desktop("relay", "status")
    laptop("relay", "host", "on")
    until(lambda: connected(desktop) and url not in connected(laptop))
    assert "off from desktop" in laptop.fails("relay", "host", "off")
    until(lambda: peers(desktop)["laptop"]["online"])
    assert "SSH destinations (none)" in laptop.fails("relay", "brokers", "remove", "far")
    laptop("relay", "host", "off", "--force")
    assert "Ready to host" not in laptop("relay", "status")


def test_an_outside_group_moves_by_one_command_and_opens_no_port(new_device, tmp_path):
    laptop, desktop = new_device(), new_device()
    desktop.join("nova")
    with brokers.Embedded(tmp_path / "a") as old, brokers.Embedded(tmp_path / "b") as new:
        groups.form({"laptop": laptop, "desktop": desktop}, old.broker)
        sees(laptop, "nova:desktop")
        laptop("relay", "brokers", "add", new.broker.urls[0], f"--password={new.broker.password}")
        until(lambda: len(connected(desktop)) == 2)
        until(lambda: all(len(each["devices"]) == 2 for each in laptop.json("relay", "brokers")))
        laptop("relay", "brokers", "remove", old.broker.display)
        for device in (laptop, desktop):
            until(lambda device=device: device.json("relay")["broker"] == new.broker.display)
            assert connected(device) == {new.broker.display}
            assert sys.platform != "linux" or not ports(device)
            assert not device.json("relay")["stands_by"]
        laptop("send", "@nova", "moved")
        assert desktop.texts("nova") == ["moved"]


def test_a_fresh_token_brings_back_a_member_that_missed_a_move(new_device, tmp_path):
    laptop, desktop = new_device(), new_device()
    with brokers.Embedded(tmp_path / "a") as old:
        groups.form({"laptop": laptop, "desktop": desktop}, old.broker)
    before = desktop.json("relay")["fingerprint"]
    with brokers.Embedded(tmp_path / "b") as new:
        laptop("relay", "brokers", "add", new.broker.urls[0], f"--password={new.broker.password}")
        checks = {each["check"]: each["state"] for each in laptop.json("doctor")["checks"]}
        assert checks[f"relay broker {old.broker.display}"] == "warn"
        desktop("relay", "join", laptop.json("relay", "invite")["token"])
        groups.settle(laptop, desktop)
        assert desktop.json("relay")["fingerprint"] == before


def test_a_removed_device_is_thrown_off_and_a_token_holds_no_password(pair):
    laptop, desktop = pair
    settings = ConfigFile(laptop.dir).load()
    token = Token.parse(laptop.json("relay", "invite")["token"])
    assert token.broker.password.startswith("ticket_")
    assert not ConfigFile(desktop.dir).load()[keys.RELAY_TOKEN]
    login = as_device(Broker(settings[keys.RELAY]), token.relay_id, desktop.dir / "device.keys")
    probe(login)
    laptop("relay", "remove", "desktop")
    until(lambda: "was removed" in desktop.json("relay")["reason"])
    until(lambda: not connected(desktop))
    assert not desktop.json("relay")["hosts_broker"]
    assert desktop.json("relay", "brokers") == []

    def refusal():
        try:
            probe(login, 2)
        except Exception as error:
            return isinstance(error, KeyRefused) and error.why

    assert until(refusal) is Refusal.REMOVED


def test_the_pairing_password_follows_the_setting(pair, new_device):
    laptop, newcomer = pair[0], new_device()
    settings = ConfigFile(laptop.dir).load()
    assert "for pairing" in laptop.run("config", "relay_token", "changed").stderr
    for key in (keys.RELAY_ID, keys.RELAY_TOKEN):
        newcomer("config", key.name, "--", settings[key])
    newcomer("config", "relay", settings[keys.RELAY][0])
    newcomer("relay", "on")
    until(lambda: "password" in newcomer.json("relay")["reason"])
    assert not newcomer.run("config", "relay_token", "changed").stderr  # It hosts nothing.
    newcomer("relay", "trust", laptop.json("relay")["fingerprint"])
    laptop("relay", "trust", newcomer.json("relay")["fingerprint"])
    groups.settle(*pair, newcomer)


@pytest.mark.skipif(sys.platform == "win32", reason="The test's sshd is Unix's.")
def test_a_server_is_added_through_ssh_and_reached_again(new_device, new_sshd):
    sshd, laptop = new_sshd(), new_device()
    server = new_device(hcom_dir=sshd.home / ".hcom")
    laptop.env["PATH"] = f"{sshd.bin}:{laptop.env['PATH']}"
    laptop("relay", "new", "--device", "laptop", *groups.broker_options(laptop, None))
    assert "not an SSH destination" in laptop.fails("relay", "add", "--", "-oProxyCommand=x")
    (sshd.home / "path").mkdir()
    (sshd.home / "path/hcom").symlink_to(laptop.executable)
    key = (allowed := sshd.key.with_suffix(".pub")).read_text()
    try:
        allowed.write_text(f"no-port-forwarding {key}")
        assert "AllowTcpForwarding" in laptop.fails("relay", "add", "far", "--device", "server")
        allowed.write_text(key)
        assert laptop.json("relay", "add", "far", "--device", "server")["device"] == "server"
        laptop("relay", "host", "off")  # Or the two would also meet on this machine's loopback.
        server.join("nova")
        laptop.join("luna")
        sees(laptop, "nova:server"), sees(server, "luna:laptop")
        for client in sshd.clients():
            client.kill()
        laptop("send", "@nova", "there")
        server("send", "@luna", "back")
        assert (server.texts("nova"), laptop.texts("luna")) == (["there"], ["back"])
        assert until(lambda: peers(laptop)["server"]["path"])["over_ssh"]
        assert sys.platform != "linux" or ports(server) == {"127.0.0.1"}
        assert "off from server" in laptop.fails("relay", "brokers", "remove", "ssh far")
        assert laptop.json("relay", "add", "far")["device"] == "server"
        laptop("relay", "host", "auto")
        laptop("relay", "remove", "server")
        until(lambda: not sshd.clients())
    finally:
        server.close()  # Before its folder goes.
