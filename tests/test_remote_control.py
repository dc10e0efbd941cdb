import json
from contextlib import closing

import pytest

from hcom.config import ConfigFile, keys
from hcom.config.control import guard
from hcom.config.kinds import Control
from hcom.daemon.wiring import assemble
from hcom.devices.calls import RemoteCaller
from hcom.devices.remote_control import RemoteCommand
from hcom.errors import NotAllowed
from hcom.eventlog.records import Actor
from tests import groups
from tests.devices import until
from tests.groups import peers, sees
from tests.sessions.played import Played
from tests.systems import needs_links


def test_another_device_is_refused_until_it_opts_in_locally(pair):
    laptop, desktop = pair
    desktop.join("nova", "rex")
    laptop.join("luna")
    sees(laptop, "nova:desktop")
    for args in (["stop", "nova:desktop"], ["claude", "--device", "desktop"]):
        error = laptop.fails(*args, env={"HCOM_RELAY_CONTROL": "true"})
        assert "hcom config relay_control true" in error
    desktop("config", "relay_control", "true")
    stopped = laptop.json("stop", "nova:desktop", "luna:laptop")["stopped"]
    assert stopped == ["nova:desktop", "luna"]
    laptop("daemon", "stop")  # The next one has yet to hear from the desktop.
    assert laptop.json("kill", "rex:desktop") == {"killed": ["rex:desktop"]}
    assert not desktop.agents()
    assert "nobody" in laptop.fails("transcript", "nobody:desktop")
    assert "Claude Code is not on PATH" in laptop.fails("2", "claude", "--device=desktop")
    assert "only on this" in laptop.fails("claude", "--device=desktop", "--terminal=here", code=2)
    ran = desktop.lines("events", "--action", "remote-control")
    assert ran[0]["data"]["reason"] == "hcom stop --json -- nova, for laptop"
    desktop("send", "@bigboss:laptop", "after those")
    until(lambda: "after those" in laptop("events"))
    assert not laptop.lines("events", "--action", "remote-control")
    desktop("relay", "off")
    until(lambda: not peers(laptop)["desktop"]["online"])
    assert "desktop is offline" in laptop.fails("stop", "all:desktop")


def test_reading_takes_its_own_level_finds_a_bare_name_and_leaves_no_trace(pair):
    laptop, desktop = pair
    said = desktop.home / "said.jsonl"
    said.write_text(json.dumps({"type": "user", "message": {"content": "MADEUP-555"}}) + "\n")
    Played(desktop).join("nova").fire("Stop", transcript_path=str(said))
    sees(laptop, "nova:desktop")
    assert "run `hcom config relay_control read` there" in laptop.fails("transcript", "nova")
    desktop("config", "relay_control", "read")
    assert "MADEUP-555" in laptop("transcript", "nova")
    assert "MADEUP-555" in laptop("transcript", "search", "madeup", "--agent", "nova")
    assert "no pane" in laptop.fails("screen", "nova")
    for device in pair:
        assert not device.lines("events", "--type", "control")
        assert not device.lines("events", "--action", "remote-control")
        assert all(b"MADEUP" not in each.read_bytes() for each in device.dir.glob("store.db*"))
    assert "relay_control true" in laptop.fails("stop", "nova")

    desktop("config", "relay_control", "true")
    assert "not passed on" in laptop.fails("stop", "nova:laptop:desktop")
    assert "names no device" in laptop.fails("stop", "nova:")
    Played(laptop).join("nova")
    assert laptop.json("stop", "nova") == {"stopped": ["nova"]}
    assert "nova:desktop or nova:laptop" in laptop.fails("stop", "nova")
    assert laptop.json("stop", "nova:desktop") == {"stopped": ["nova:desktop"]}
    desktop.join("script"), desktop("stop", "script")
    listed = [(c["address"], c["status"], c["directory"]) for c in laptop.json("list", "--stopped")]
    assert listed == [
        ("nova", "inactive", str(laptop.home)),
        ("nova:desktop", "inactive", ""),  # It was in no shared project.
    ]
    until(lambda: not laptop.agents())
    Played(desktop).join("luna")
    until(lambda: "luna:desktop" in laptop.agents())
    desktop("stop", "luna")
    until(lambda: not laptop.agents())
    assert [each["name"] for each in laptop.json("list", "luna")] == ["luna:desktop"]
    assert laptop("kill", "luna") == "Killed luna:desktop.\n"
    assert "no agent is called 'zzz'" in laptop.fails("kill", "zzz")
    desktop("relay", "off")
    until(lambda: not peers(laptop)["desktop"]["online"])
    assert "desktop is offline" in laptop("list", "--stopped", "nova:desktop")


def test_no_agent_can_widen_trust_run_a_program_or_silence_the_human(hcom):
    agent = Played(hcom)
    hcom("config", "relay_control", "read"), hcom("config", "relay_control_from", "laptop,phone")
    for args in (
        ("config", "relay_control", "steer"),
        ("config", "relay_control_from", "laptop,other"),
        ("config", "relay_control_from", "--unset"),
        ("config", "notify_command", "hcom approve nova"),
        ("config", "notify", "false"),
        ("config", "auto_approve", "true"),
        ("config", "claude_args", "--", "--dangerously-skip-permissions"),
        ("config", "terminal", "kitty", "--setup"),
        ("relay", "join", "TOKEN"),
        ("relay", "new", "--listen", "127.0.0.1:1"),
        ("relay", "invite"),
        ("relay", "invite", "--revoke"),
        ("relay", "remove", "laptop"),
        ("relay", "leave", "--force"),
        ("relay", "off"),
        ("relay", "on"),
        ("config", "relay_enabled", "true"),
        ("config", "relay_host", "off"),
        ("uninstall", "--purge", "--force"),
    ):
        assert "only the human" in agent.run(*args, code=1).stderr
    agent.run("config", "relay_control_from", "laptop"), agent.run("config", "tag", "dev")
    (hcom.dir / "config.json").write_text('{"relay_control": true}')
    assert "only the human" in agent.run("config", "relay_control", "--unset", code=1).stderr
    file = ConfigFile(hcom.dir, guard(lambda: False))  # As `config --edit` saves.
    with pytest.raises(NotAllowed):
        file.replace(file.read(), file.read().replace(b"read", b"steer"))
    assert "names none" in hcom.fails("config", "relay_control_from", ",")
    assert hcom("config", "relay_control") == "read\n"


def test_a_device_sets_its_level_as_it_joins(new_device):
    laptop, server = new_device("laptop"), new_device("server")
    groups.form({"laptop": laptop})
    token = laptop.json("relay", "invite")["token"]
    assert "false, read, steer or true" in server.fails("relay", "join", token, "--allow", "all")
    server("relay", "join", token, "--allow", "steer")
    assert server("config", "relay_control") == "steer\n"


@pytest.mark.parametrize("way", ["leave", "removed", "by hand"])
def test_what_one_group_was_allowed_does_not_pass_to_the_next(hcom, new_device, way):
    hcom("config", "relay_control", "true"), hcom("config", "relay_control_from", "laptop")
    others = {"laptop": new_device("laptop")} if way == "removed" else {}
    groups.form(others | {"server": hcom})
    assert hcom("config", "relay_control") == "true\n"
    if way == "leave":
        assert "has ended" in hcom("relay", "leave")
    else:
        if others:
            others["laptop"]("relay", "remove", "server")
            until(lambda: "was removed" in hcom("relay", "status"))
            groups.form({"server": hcom})
        else:
            hcom("config", "relay_id", "550e8400-e29b-41d4-a716-446655440000")
        until(lambda: "has ended" in str(hcom.texts()))
    assert hcom("config", "relay_control") == "false\n"
    assert "laptop" not in hcom("config", "relay_control_from")


@needs_links
def test_leaving_ends_control_only_here_where_the_settings_are_shared(tmp_path):
    (shared := tmp_path / "dotfile").write_text(before := "[relay]\ncontrol = true\n")
    (tmp_path / "config.toml").symlink_to(shared)
    with closing(assemble(tmp_path)) as hub:
        with hub.store.transaction():
            hub.replication.node.create("laptop")
        assert "has ended" in hub.group.leave()
        assert hub.config.load()[keys.RELAY_CONTROL] is Control.NONE
        hub.config.update({keys.RELAY_CONTROL: "read"})
        assert hub.config.load()[keys.RELAY_CONTROL] is Control.READ
    assert shared.read_text() == before


def test_only_the_listed_commands_run_and_old_steps_run_nothing(tmp_path):
    hub = assemble(tmp_path)
    asker = RemoteCaller("peer", Actor("human", "bigboss"), True)
    for argv in ((), ("relay", "invite"), ("config", "relay_control", "true")):
        with pytest.raises(NotAllowed, match="cannot be run"):
            hub.remote_control._on_run(asker, RemoteCommand(argv))
    old = {
        "control": {"ts": 1, "by": ["human", "bigboss"], "device": "me", "argv": ["stop"]},
        "control-step": {"device": "me", "ask": "AA==", "stage": "go", "arguments": ["all"]},
    }
    with hub.store.transaction():
        for kind, body in old.items():
            hub.events.apply("peer", kind.encode(), kind, json.dumps(body).encode())
    assert hub.store.all("SELECT kind FROM events") == [("control",)]
    assert not hub.store.all("SELECT * FROM unapplied")
    hub.close()
