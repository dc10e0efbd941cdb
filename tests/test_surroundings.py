"""The daemon dials with its user's proxy, SSH agent and client certificate."""

import os
from types import SimpleNamespace

from hcom.devices.surroundings import Surroundings
from relay import variables
from tests.brokers import HOST, ChoosyMosquitto, Mosquitto, TinyProxy, distant, free_port
from tests.devices import until


def caller(pid, env, terminal=False, tool=False):
    origin = SimpleNamespace(pid=pid, stdin_is_terminal=terminal, stderr_is_terminal=terminal)
    return SimpleNamespace(origin=origin, env=env, is_in_a_tool=tool)


def test_whose_proxy_counts(tmp_path, monkeypatch):
    office, other = {"https_proxy": "office"}, {"HTTP_PROXY": "other"}
    tor = {"ALL_PROXY": "socks5://127.0.0.1:9050"}
    monkeypatch.setenv("https_proxy", "office")
    surroundings = Surroundings(tmp_path)
    assert "https_proxy" not in os.environ
    dashboard = caller(1, office, terminal=True)
    for who, expected in [
        (caller(2, {}), office),
        (caller(6, {"NO_PROXY": "localhost"}), office),
        (caller(3, other, tool=True), office),
        (dashboard, office),
        (caller(4, other), other),
        (caller(5, {}, terminal=True), {}),
        (dashboard, {}),
        (caller(7, tor), tor),
        (caller(8, other), tor),
        (caller(9, tor | {"no_proxy": "*"}), tor),
        (caller(10, other, terminal=True), other),
    ]:
        surroundings.follow(who)
        assert variables.current() == expected


def test_the_newest_ssh_agent_that_still_runs_is_used(tmp_path):
    surroundings, sockets = Surroundings(tmp_path), [tmp_path / name for name in "abc"]
    for pid, path in enumerate(sockets):
        path.touch()
        surroundings.follow(caller(pid, {"SSH_AUTH_SOCK": str(path)}, tool=path.name == "c"))
    surroundings.follow(caller(9, {}, tool=True))
    for path in (sockets[1], sockets[0], sockets[2]):
        assert variables.current() == {"SSH_AUTH_SOCK": str(path)}
        path.unlink()
    assert variables.current() == {}


def test_a_daemon_follows_the_proxy_and_a_new_one_remembers_and_names_it(new_device, tmp_path):
    hcom = new_device("laptop")
    with (
        Mosquitto(tmp_path / "broker") as server,
        TinyProxy(tmp_path / "proxy", "BasicAuth me secret") as tiny,
    ):
        new = "relay", "new", "--broker", distant(server.broker).urls[0]
        dead = {"ALL_PROXY": f"socks5://me:secret@{HOST}:{free_port()}"}
        complaint = new_device("other").fails(*new, env=dead)
        assert "(ALL_PROXY): connection refused" in complaint and "at a terminal" in complaint
        proxy = f"http://{HOST}:{tiny.port}"
        hcom(*new, env={"http_proxy": proxy.replace("//", "//me:secret@")})
        hcom.kill_daemon()
        before = tiny.tunnels()
        until(lambda: hcom.json("relay", "status", code=None)["connected"])
        until(lambda: tiny.tunnels() > before > 0)
        status, checks = hcom("relay", "status"), hcom("doctor", code=None)
        assert all(f" through the proxy {proxy}" in each for each in (status, checks))
    assert "secret" not in complaint + status + checks + hcom.log()


def test_each_device_shows_its_own_client_certificate(new_device, tmp_path):
    laptop, desktop = new_device("laptop"), new_device("desktop")
    with ChoosyMosquitto(tmp_path) as server:

        def equip(device):
            device("config", "relay_cert", server.cert.name, cwd=server.cert.parent)
            device("config", "relay_key", server.key)

        equip(laptop)
        options = "--broker", server.broker.urls[0], "--ca", server.ca_file
        token = laptop.json("relay", "new", *options, "--device", "laptop")["token"]
        assert "relay_cert and relay_key" in desktop.fails("relay", "join", token)
        equip(desktop)
        assert "Joined" in desktop("relay", "join", token, "--device", "desktop")
