"""Calls between two hubs in one process, over a wire that a test can cut, hold and replay."""

import contextlib
import threading
import time

import pytest
from msgspec import msgpack

from hcom.config import keys
from hcom.config.kinds import Control
from hcom.daemon.wiring import assemble
from hcom.devices import calls
from hcom.devices.calls import DeviceCall, NoAnswer
from hcom.errors import HcomError, NotAllowed, NotFound
from hcom.eventlog.records import Actor
from hcom.ipc import new_id
from hcom.ipc.caller import Caller, Origin
from hcom.platform.home import PINS_FILE
from hcom.platform.waiting import Waiter
from tests.devices import until
from tests.test_clocks import let_pass

LAPTOP, SERVER, OTHER = "l" * 26, "s" * 26, "o" * 26
LOOK = DeviceCall("look", str, str, Control.READ)
PRESS = DeviceCall("press", str, str, Control.STEER, changes=True, humans_only=True)


class Wire:
    def __init__(self, folder):
        self.folder, self.hubs, self.sent, self.ran = folder, {}, [], []
        self.passes = lambda sender, frame: True
        self.laptop = self.start(LAPTOP, "laptop")
        self.start_server()
        self.server.config.update({keys.RELAY_CONTROL: "steer"})

    def start(self, fingerprint, name):
        (self.folder / name).mkdir(exist_ok=True)
        hub = self.hubs[fingerprint] = assemble(self.folder / name)
        hub.devices.own_name = name
        hub.devices.members = hub.devices.online = frozenset({LAPTOP, SERVER} - {fingerprint})
        hub.devices.remember(LAPTOP, "laptop"), hub.devices.remember(SERVER, "server")
        hub.calls._send_direct = lambda to, kind, body: self.carry(fingerprint, to, body)
        return hub

    def start_server(self):
        if SERVER in self.hubs:
            self.server.close()
        self.server = self.start(SERVER, "server")
        for call in (LOOK, PRESS):
            self.server.calls.serve(call, self.handle)

    def handle(self, asker, word):
        if word == "missing":
            raise NotFound("no such \x1b[2J thing.")
        self.ran.append(word)
        return f"{word} for {asker.by.name}"

    def carry(self, sender, to, body):
        self.sent.append((sender, body))
        if self.passes(sender, msgpack.decode(body)):
            self.hubs[to].calls.receive(sender, calls.KIND, body)
        return True

    def ask(self, call, word, env=None, request_id=None):
        origin = Origin(request_id or new_id(), "", env or {}, 0)
        with contextlib.closing(Waiter()) as waiter:
            caller = Caller(origin, self.laptop.config, waiter, None)
            return self.laptop.calls.ask(caller, Actor("human", "bigboss"), SERVER, call, word)

    def replay(self):
        for sender, body in list(self.sent):
            if sender == LAPTOP:
                self.server.calls.receive(sender, calls.KIND, body)
        until(lambda: not self.server.calls._running)

    def lose_all_until_the_asker_gives_up(self):
        def passes(sender, frame):
            for hub in self.hubs.values():
                let_pass(hub, calls.PATIENCE + 1)

        self.passes = passes


@pytest.fixture
def wire(tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "FIRST_REPEAT", 0.01)
    wire = Wire(tmp_path)
    let_pass(wire.server, 100)
    yield wire
    for hub in wire.hubs.values():
        hub.close()


def test_a_greeting_tells_the_level_and_saves_a_change_its_first_round_trip(wire):
    assert wire.laptop.calls.level_at(SERVER) is None
    wire.server.calls.greet()
    assert wire.laptop.calls.level_at(SERVER) is Control.STEER
    wire.sent.clear(), wire.server.calls.greet()
    assert wire.sent == []
    assert wire.ask(PRESS, "a") == "a for bigboss"
    assert "untimely" not in [msgpack.decode(body).get("stage") for _, body in wire.sent]


def test_a_change_runs_once_whichever_frames_are_lost_or_replayed(wire):
    seen = set()

    def all_but_the_first_of_each_sort(sender, frame):
        sort = frame.get("stage"), bool(frame.get("run"))
        return sort in seen or seen.add(sort)

    wire.passes, request_id = all_but_the_first_of_each_sort, new_id()
    assert wire.ask(PRESS, "a", request_id=request_id) == "a for bigboss"
    assert wire.ask(PRESS, "a", request_id=request_id) == "a for bigboss"
    wire.replay()
    let_pass(wire.server, calls.REMEMBER_FOR + 1), wire.replay()
    wire.start_server(), wire.replay()
    assert wire.ran == ["a"]


def test_a_change_that_comes_after_the_asker_gave_up_does_not_run(wire):
    wire.server.calls.greet()
    wire.lose_all_until_the_asker_gives_up()
    with pytest.raises(NoAnswer, match="will not start later"):
        wire.ask(PRESS, "a")
    wire.passes = lambda *_: True
    wire.replay()
    assert wire.ran == []


def test_a_step_of_the_wall_clock_or_an_earlier_restart_costs_nothing(wire, monkeypatch):
    wire.server.calls.greet()
    wire.start_server(), let_pass(wire.server, 100)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
    assert wire.ask(PRESS, "a") == "a for bigboss"


def test_a_change_is_not_offered_again_to_a_daemon_that_restarted_under_it(wire):
    def passes(sender, frame):
        if sender == LAPTOP and wire.ran and wire.server is first:
            until(lambda: not first.calls._running)
            wire.start_server()
        return frame.get("stage") != "done"

    first, wire.passes = wire.server, passes
    with pytest.raises(NoAnswer, match="restarted in mid-request"):
        wire.ask(PRESS, "a")
    assert wire.ran == ["a"]


def test_a_slow_handler_holds_no_lock_and_keeps_the_asker_waiting(wire):
    release = threading.Event()

    def passes(sender, frame):
        if frame.get("stage") == "working" and not release.is_set():
            let_pass(wire.laptop, calls.PATIENCE / 3), waits.append(1)
            len(waits) == 4 and release.set()
        return True

    waits, wire.passes = [], passes
    wire.server.calls.serve(LOOK, lambda asker, word: str(release.wait(60)))
    assert wire.ask(LOOK, "") == "True"


def test_refusals_say_why(wire):
    with pytest.raises(NotFound, match=r"no such \\u001b"):
        wire.ask(LOOK, "missing")
    with pytest.raises(HcomError, match="a bad request"):
        wire.ask(LOOK, 7)
    with pytest.raises(HcomError, match="hcom update"):
        wire.ask(DeviceCall("newer", str, str, Control.NONE), "")
    with pytest.raises(NotAllowed, match="only the human"):
        wire.ask(PRESS, "a", env={"HCOM_LAUNCH": "x"})
    wire.server.config.update({keys.RELAY_CONTROL: "read"})
    with pytest.raises(NotAllowed, match="run `hcom config relay_control steer` there"):
        wire.ask(PRESS, "a")
    assert wire.ask(LOOK, "b")
    wire.server.config.path.write_text("[broken")
    with pytest.raises(NotAllowed, match="relay_control read"):
        wire.ask(LOOK, "c")
    assert set(wire.ran) == {"b"}


def test_a_listed_name_stays_with_its_device_and_is_not_won_by_renaming(wire):
    server, level_of = wire.server, wire.server.calls._permissions.level_of
    server.config.update({keys.RELAY_CONTROL_FROM: "phone"})
    with pytest.raises(NotAllowed, match="`hcom config relay_control_from phone,laptop`"):
        wire.ask(LOOK, "a")
    server.devices.remember(LAPTOP, "phone")
    with pytest.raises(NotAllowed, match=f"relay_control_from phone,{LAPTOP}`"):
        wire.ask(LOOK, "a")
    server.devices.remember(LAPTOP, "laptop"), server.devices.remember(OTHER, "phone")
    server.devices.members |= {OTHER}
    assert (level_of(OTHER), level_of(LAPTOP)) == (Control.STEER, Control.NONE)
    server.devices.remember(OTHER, "tablet"), server.devices.remember(LAPTOP, "phone")
    assert (level_of(OTHER), level_of(LAPTOP)) == (Control.STEER, Control.NONE)
    server.config.update({keys.RELAY_CONTROL_FROM: LAPTOP})
    server.devices.remember(OTHER, LAPTOP)
    assert (level_of(OTHER), level_of(LAPTOP)) == (Control.NONE, Control.STEER)


@pytest.mark.parametrize("doubt", ["lost", "recovering"])
def test_a_name_with_no_pin_means_nobody_once_the_store_is_lost_or_restored(
    wire, monkeypatch, doubt
):
    server = wire.server
    server.config.update({keys.RELAY_CONTROL_FROM: "phone"})
    with monkeypatch.context() as patch, server.store.lock:
        patch.setattr(type(server.replication.node), doubt, True)
        server.replication.changed()
    server.devices.store_lost = server.devices.recovering = False
    server.devices.members |= {OTHER}
    server.devices.remember(OTHER, "phone")
    assert server.calls._permissions.level_of(OTHER) is Control.NONE


@pytest.mark.parametrize("pins", ["kept", "damaged"])
def test_a_listed_name_is_not_won_by_renaming_once_the_store_is_lost(wire, pins):
    wire.server.config.update({keys.RELAY_CONTROL_FROM: "laptop,phone"})
    wire.server.devices.remember(OTHER, "other")
    wire.server.devices.members |= {OTHER}
    wire.server.calls.greet()
    wire.hubs.pop(SERVER).close()
    for path in (wire.folder / "server").glob("store.*"):
        path.unlink()
    if pins == "damaged":
        (wire.folder / "server" / PINS_FILE).write_text("{")
    server = wire.start(SERVER, "server")
    server.devices.members |= {OTHER}
    server.devices.remember(LAPTOP, "old-laptop")
    level_of = server.calls._permissions.level_of
    for name in ("laptop", "phone"):
        server.devices.remember(OTHER, name)
        assert level_of(OTHER) is Control.NONE
    assert level_of(LAPTOP) is (Control.STEER if pins == "kept" else Control.NONE)
