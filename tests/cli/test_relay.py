"""Devices in a group, through the command line."""

import json
import socket

from tests import brokers, groups
from tests.devices import until
from tests.groups import peers, sees, settle


def test_the_main_job(new_device):
    laptop, desktop = new_device(), new_device()
    printed = laptop("relay", "new", "--listen", f"127.0.0.1:{brokers.free_port()}")
    assert "hcom relay brokers add" in printed
    (line,) = [line for line in printed.splitlines() if "hcom relay join" in line]
    desktop(*line.split()[1:])
    desktop("start", "--as", "nova")
    listener = desktop.spawn("listen", "--name", "nova")
    assert "delivered" in laptop("send", "@nova tests are green", "--wait")
    assert listener.communicate()[0].endswith("-> nova: @nova tests are green\n")
    assert laptop.json("relay")["device"] != desktop.json("relay")["device"]


def test_the_broker_sees_no_text_name_host_or_path(new_device, tmp_path):
    laptop, desktop = new_device(), new_device()
    laptop.join("lunaberry")
    with brokers.Embedded(tmp_path) as server, brokers.Sniffer(server.broker, "#") as sniffer:
        token = laptop.json("relay", "new", *groups.broker_options(laptop, server.broker))["token"]
        desktop("relay", "join", token, "--device", "workstation")
        desktop.join("novaberry")
        sees(laptop, "novaberry:workstation")
        desktop("relay", "off")
        laptop("send", "@novaberry", "--thread", "confidential", "the launch code")
        desktop("relay", "on")
        assert desktop.texts("novaberry") == ["the launch code"]
        settle(laptop, desktop)
    seen = b"\n".join(each.topic.encode() + each.payload for each in sniffer.messages)
    assert len(sniffer.messages) > 5
    secrets = ["launch code", "confidential", "lunaberry", "novaberry", "workstation", "bigboss"]
    secrets += [laptop.home.name, desktop.home.name, "pytest"]
    host = socket.gethostname()  # A very short one turns up in random bytes by chance.
    for secret in secrets + [host] * (len(host) > 4):
        assert secret.encode() not in seen, secret


def test_addressing_across_devices(pair):
    laptop, desktop = pair
    laptop("start", "--as", "nova", "--tag", "dev")
    desktop("start", "--as", "luna", "--tag", "dev")
    desktop.join("nova")
    sees(laptop, "dev-luna:desktop", "nova:desktop")

    def names(*args):
        return sorted(one["name"] for one in laptop.json("send", *args)["recipients"])

    assert "@dev-nova:laptop or @nova:desktop" in laptop.fails("send", "@nova hi")
    assert names("@dev hi") == ["dev-luna:desktop", "dev-nova"]
    assert names("@NOVA:Desktop", "hi") == ["nova:desktop"]
    assert names("@bigboss hi", "--name", "nova") == ["bigboss", "bigboss:desktop"]
    for card in laptop.json("list"):
        assert names("@" + card["address"], "hi") == [card["name"]]
    desktop("relay", "rename", "tower")
    sees(laptop, "nova:tower")
    assert "tower" in laptop.fails("relay", "rename", "tower")


def test_a_request_its_reply_and_its_receipts_cross_the_relay(pair):
    laptop, desktop = pair
    desktop.join("nova")
    sees(laptop, "nova:desktop")
    asker = laptop.spawn("send", "@nova ok?", "--thread", "t", "--wait-reply", "--json")
    (asked,) = desktop.mail("nova")
    assert (asked["from"], asked["thread"]) == ("bigboss:laptop", "t")
    desktop("send", "--name", "nova", "--reply-to", asked["event_id"], "yes")
    outcome = json.loads(asker.communicate()[0])
    assert outcome["recipients"] == [{"name": "nova:desktop", "state": "delivered"}]
    assert (outcome["reply"]["text"], outcome["reply"]["reply_to"]) == ("yes", outcome["event_id"])

    laptop.mail(wait=0)
    laptop("events", "sub", "stopped")
    ignored = laptop.json("send", "@nova again?", "--intent", "request")["event_id"]
    desktop.mail("nova")
    desktop("stop", "nova")
    stopped, unanswered = "\n".join(groups.collect(laptop, None, 2)).splitlines()[::-1]
    assert {stopped[:8], unanswered[:8]} == {"stopped:", "nova:des"}
    assert f"without answering #{ignored}" in stopped + unanswered


def test_states_are_never_greener_than_the_facts(pair):
    laptop, desktop = pair
    desktop.join("nova", "rex")
    sees(laptop, "nova:desktop", "rex:desktop")
    desktop("relay", "off")
    until(lambda: laptop.agents()["nova:desktop"]["status"] == "offline")
    assert "queued (desktop is offline)" in laptop("send", "@nova @rex hi")
    event_id = laptop.lines("events", "--from", "bigboss")[-1]["id"]
    assert peers(laptop)["desktop"]["backlog"] == 1
    desktop("stop", "rex")
    desktop("config", "relay_enabled", "true")
    until(lambda: "queued" not in laptop.states(event_id).values())
    assert laptop.states(event_id) == {"nova:desktop": "arrived", "rex:desktop": "undeliverable"}
    assert "could not be delivered to rex:desktop" in laptop.texts()[-1]


def test_the_embedded_broker_is_back_after_a_reboot_and_send_works_meanwhile(pair):
    laptop, desktop = pair
    laptop.join("nova")
    sees(desktop, "nova:laptop")
    laptop.kill_daemon()
    until(lambda: not desktop.json("relay")["connected"])
    assert "127.0.0.1" in desktop.json("relay")["reason"]
    assert "nova:laptop: queued" in desktop("send", "@nova", "hi")
    assert laptop.texts("nova") == ["hi"]


def test_a_joiner_gets_no_earlier_chat_and_everyone_hears_of_the_join(pair, new_device):
    laptop, desktop = pair
    server = new_device()
    laptop("send", "before, on the laptop")
    server("send", "before, on the server")
    settle(laptop, desktop)
    server("relay", "join", desktop.json("relay", "invite")["token"], "--device", "server")
    settle(laptop, desktop, server)
    for device in (laptop, server):
        device("send", "after")
    settle(laptop, desktop, server)

    def said(device):
        return sorted(line["data"]["text"] for line in device.lines("events", "--from", "bigboss"))

    assert said(server) == ["after", "after", "before, on the server"]
    assert said(desktop) == ["after", "after", "before, on the laptop"]
    assert any(
        "server" in line["data"]["text"] for line in laptop.lines("events", "--from", "hcom")
    )


def test_a_removed_device_reads_nothing_more_and_status_says_who_has_not_heard(pair, new_device):
    laptop, desktop = pair
    thief = new_device()
    token = laptop.json("relay", "invite")["token"]
    thief("relay", "join", token, "--device", "stolen")
    thief.join("spy")
    settle(laptop, desktop, thief)
    sees(laptop, "spy:stolen")
    desktop("relay", "off")
    unread = laptop.json("send", "@spy", "early")["event_id"]
    until(lambda: laptop.states(unread) == {"spy:stolen": "arrived"})
    laptop("relay", "remove", "stolen")
    assert laptop.states(unread) == {"spy:stolen": "undeliverable"}
    assert "no further receipt can come" in laptop("receipts", str(unread))
    assert any("may or may not be read by spy:stolen" in each for each in laptop.texts())
    assert thief.texts("spy") == ["early"]
    assert "has not heard that stolen was removed" in laptop("relay")
    laptop("send", "the secret")
    desktop("relay", "on")
    until(lambda: not peers(laptop)["desktop"]["unheard_removals"])
    settle(laptop, desktop)
    assert list(peers(desktop)) == ["laptop"]
    assert desktop.lines("events", "--search", "secret")
    assert not thief.lines("events", "--search", "secret")
    assert "spy:stolen" not in laptop.agents() | desktop.agents()
    latecomer = new_device()
    latecomer.fails("relay", "join", token)
    assert latecomer.json("relay")["relay_id"] is None


def test_leaving_keeps_the_history_and_allows_joining_again(pair):
    laptop, desktop = pair
    token = laptop.json("relay", "invite")["token"]
    assert "in that group already" in desktop("relay", "join", token)
    assert "hcom relay leave" in desktop.fails("relay", "new")
    desktop.join("nova")
    desktop("send", "@nova", "kept")
    desktop("relay", "leave")
    until(lambda: not peers(laptop))
    assert "hcom relay new" in desktop.fails("relay", "on")
    desktop("relay", "join", laptop.json("relay", "invite")["token"], "--device", "desktop")
    sees(laptop, "nova:desktop")
    laptop("send", "@nova", "again")
    assert groups.collect(desktop, "nova", 2) == ["kept", "again"]


def test_a_hand_edit_turns_the_relay_off_and_leaving_is_then_refused_for_queued_mail(pair):
    laptop, desktop = pair
    laptop.join("nova")
    sees(desktop, "nova:laptop")
    path = desktop.dir / "config.toml"
    path.write_text(path.read_text().replace("enabled = true", "enabled = false"))
    until(lambda: not peers(laptop)["desktop"]["online"])  # With no command run on the desktop.
    event_id = desktop.json("send", "@nova", "unsent")["event_id"]
    assert "1 queued message" in desktop.fails("relay", "leave")
    assert "hcom relay remove desktop" in desktop("relay", "leave", "--force")
    assert desktop.states(event_id) == {"nova:laptop": "undeliverable"}
    assert any("may or may not be read by nova:laptop" in each for each in desktop.texts())


def test_four_keys_and_two_fingerprints_pair_two_devices(new_device, tmp_path):
    a, b = new_device(), new_device()
    with brokers.TlsMosquitto(tmp_path / "m") as server:
        for device, name in ((a, "a"), (b, "b")):
            device.join(f"on-{name}")
            device("config", "relay", server.broker.urls[0])
            device("config", "relay_id", "550e8400-e29b-41d4-a716-446655440000")
            device("config", "relay_token", "--", server.broker.password)
            device("config", "relay_enabled", "true")
            device("relay", "rename", name)
        a("relay", "trust", b.json("relay")["fingerprint"])
        until(lambda: b.json("relay")["knocking"])
        assert not peers(a) | peers(b)
        b("relay", "trust", a.json("relay")["fingerprint"])
        sees(a, "on-b:b")
        a("send", "@on-b", "paired")
        assert b.texts("on-b") == ["paired"]


def test_a_group_moves_to_another_broker_by_config_alone(pair, tmp_path):
    laptop, desktop = pair
    desktop.join("nova")
    sees(laptop, "nova:desktop")
    with brokers.CaMosquitto(tmp_path / "m") as server:
        for device in pair:
            device("config", "relay", server.broker.urls[0])
        until(lambda: "certificate" in laptop.json("relay")["reason"])
        for device in pair:
            device("config", "relay_ca", server.ca_file)
        laptop("send", "@nova", "moved")
        assert desktop.texts("nova") == ["moved"]
        assert not laptop.json("relay")["hosts_broker"]


def test_the_demo_runs_and_cleans_up(hcom):
    scratch = hcom.home / "tmp"
    scratch.mkdir()
    output = hcom("demo", env={"TMPDIR": str(scratch)})
    for words in ("tests are green", "queued", "nova:desktop: delivered", "The broker saw"):
        assert words in output
    assert not list(scratch.iterdir())
    assert not hcom.dir.exists()


def test_a_device_named_with_capitals_and_dots_is_addressed_removed_and_let_back_in(pair):
    laptop, desktop = pair
    assert "last '.'" in desktop.fails("relay", "rename", "pc.")
    desktop("relay", "rename", "My.PC")
    desktop.join("nova")
    groups.sees(laptop, "nova:my.pc")
    laptop("send", "thanks, @nova:My.PC.")
    assert desktop.texts("nova") == ["thanks, @nova:My.PC."]
    assert laptop.json("relay", "remove", "My.PC")["removed"] == "my.pc"

    until(lambda: "was removed" in desktop.json("relay")["reason"])
    assert not desktop.json("relay")["connected"]
    assert "relay invite" not in desktop("relay")
    desktop("relay", "join", laptop.json("relay", "invite")["token"])
    assert desktop.json("relay")["connected"]
