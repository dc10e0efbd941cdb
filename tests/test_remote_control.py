import time

import msgspec
import pytest

from hcom.daemon.wiring import assemble
from hcom.devices import remote_control
from hcom.devices.remote_control import ControlRequest, ControlStep
from tests.devices import until
from tests.groups import peers, sees
from tests.test_clocks import let_pass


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
    assert laptop.json("kill", "rex:desktop") == {"killed": ["rex:desktop"]}
    assert not desktop.agents()
    assert "nobody" in laptop.fails("transcript", "nobody:desktop")
    assert "Claude Code is not on PATH" in laptop.fails("2", "claude", "--device=desktop")
    assert "only on this" in laptop.fails("claude", "--device=desktop", "--terminal=here", code=2)
    ran = desktop.lines("events", "--action", "remote-control")
    assert ran[0]["data"]["reason"] == "hcom stop --json -- nova, for laptop"
    desktop("relay", "off")
    until(lambda: not peers(laptop)["desktop"]["online"])
    assert "desktop is offline" in laptop.fails("stop", "all:desktop")


@pytest.fixture
def target(tmp_path, monkeypatch):
    """A hub that hears events from the member "peer", and records what it would run."""
    (tmp_path / "config.toml").write_text("[relay]\ncontrol = true\n")
    hub = assemble(tmp_path)
    hub.devices.members, hub.devices.own_fingerprint = frozenset({"peer"}), "me"
    hub.ran, hub.said = [], []
    hub.events.made.connect(lambda uid, body, *_: hub.said.append(body))
    monkeypatch.setattr(hub.remote_control, "_execute", lambda *args: hub.ran.append(args[2]))
    yield hub
    hub.replication.node.close()
    hub.store.close()


def hear(hub, body, uid=b"1" * 16, origin="peer"):
    with hub.store.transaction():
        hub.events.apply(origin, uid, body.kind, msgspec.json.encode(body))
    return hub.said[-1] if hub.said else None


def ask(*argv):
    return ControlRequest(ts=0, by=("human", "bigboss"), device="me", argv=list(argv))


def go(offer):
    return ControlStep(device="me", ask=offer.ask, stage="go", nonce=offer.nonce)


def test_a_request_runs_once_however_often_it_is_replayed(target):
    offer = hear(target, ask("stop", "nova"))
    assert target.ran == []
    hear(target, go(offer))
    until(lambda: target.ran)
    hear(target, ask("stop", "nova"))
    assert "too late" in hear(target, go(offer)).err
    assert target.ran == [["stop", "nova"]]


def test_a_step_of_the_clock_does_not_end_an_offer(target, monkeypatch):
    offer = hear(target, ask("stop", "nova"))
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
    assert hear(target, go(offer)) is offer
    until(lambda: target.ran)


def test_a_go_that_comes_after_a_sleep_does_not_run(target):
    offer = hear(target, ask("stop", "nova"))
    let_pass(target, remote_control.OFFER_LASTS + 1)
    assert "too late" in hear(target, go(offer)).err
    assert target.ran == []


def test_only_members_and_only_the_listed_commands(target):
    assert hear(target, ask("stop", "nova"), origin="removed") is None
    assert "cannot be run" in hear(target, ask("relay", "invite")).err
