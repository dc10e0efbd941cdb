"""When a device hosts, looks around and dials, with no I/O."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from hcom.devices import discovery, hosting_policy
from hcom.devices.broker_settings import BrokerSettings
from hcom.devices.brokers import BrokerCheck, BrokerStep
from hcom.devices.dialling import Dialled, SshWay, plan
from hcom.devices.hosting_policy import HostFacts, HostMode, HostPhase, HostState, step
from hcom.devices.invites import first_usable
from hcom.devices.reporting import _view
from hcom.devices.stranding import has_successor, stranded
from hcom.operations.doctor import _other_broker
from relay import PUBLIC_BROKERS, Broker, BrokerStatus, FoundBroker, GroupBroker, Token
from relay.errors import Unreachable
from relay.transport.routes import routes_to

CUT_OFF = HostFacts(HostMode.AUTO, first_in_line=True)
SERVED = replace(CUT_OFF, reaches_another=True)
SERVING = HostState(HostPhase.SERVING)


def settled(state, facts, now=0.0):
    state = step(state, facts, now)
    return state if state.due == math.inf else step(state, facts, state.due)


@pytest.mark.parametrize(
    ("facts", "starts", "stays"),
    [
        (CUT_OFF, True, True),
        (SERVED, False, False),
        (replace(SERVED, relied_on=True), False, True),
        (replace(SERVED, wanted_now=True), True, True),
        (replace(CUT_OFF, link_on=False), False, True),
        (replace(SERVED, mode=HostMode.ON, link_on=False), True, True),
        (replace(CUT_OFF, mode=HostMode.OFF, relied_on=True), False, False),
    ],
)
def test_when_a_broker_starts_and_stays(facts, starts, stays):
    assert settled(HostState(), facts).hosting == starts
    assert settled(SERVING, facts).hosting == stays


def test_a_brief_outage_starts_nothing_and_a_brief_calm_stops_nothing():
    waiting = step(HostState(), CUT_OFF, 0)
    assert not step(waiting, CUT_OFF, waiting.due - 0.1).hosting
    assert step(step(waiting, SERVED, 1), CUT_OFF, 60).due > 60
    spare = step(SERVING, SERVED, 0)
    again = step(step(spare, CUT_OFF, 100), SERVED, 101)
    assert step(again, SERVED, spare.due).hosting


def test_devices_that_all_started_end_with_one_host_and_never_none():
    states = [SERVING] * 6
    for now in range(int(3 * hosting_policy.STOP_AFTER)):
        hosts = [number for number, state in enumerate(states) if state.hosting]
        assert hosts
        for number, state in enumerate(states):
            before = sum(host < number for host in hosts)
            facts = HostFacts(HostMode.AUTO, reaches_another=hosts != [number], hosts_before=before)
            states[number] = step(state, facts, now)
    assert len(hosts) == 1


def test_the_lan_is_asked_after_a_change_and_not_for_ever(monkeypatch):
    class Scout:
        found, looking = (), False

        def __init__(self, changed):
            pass

        def look(self, *_):
            Scout.looking = True

        def stop(self):
            Scout.looking = False

    monkeypatch.setattr("relay.Scout", Scout, raising=False)
    finder = discovery.Discovery(lambda: None)

    def looks(now, alone=False):
        finder.follow("group", frozenset({"pin"}), now, alone=alone)
        return Scout.looking

    assert [looks(now) for now in (0, 2, 100, 1000)] == [False, True, False, False]
    assert looks(1001, alone=True)
    finder.moved()
    assert [looks(now) for now in (2000, 2002)] == [False, True]


def url(host, port=18883, pin="a"):
    return f"mqtts://{host}:{port}#pin={pin * 43}"


OUTSIDE = GroupBroker(Broker(("mqtts://one.example:8883",), "team", "old"))
SERVER = GroupBroker(Broker((url("127.0.0.1", 5432), url("10.0.0.2"))), "SERVER")


def test_a_certificate_goes_only_to_the_brokers_that_it_was_set_for(tmp_path):
    public, later = GroupBroker(Broker(PUBLIC_BROKERS[:1])), GroupBroker(Broker(("mqtts://two",)))

    def saved():
        return BrokerSettings(tmp_path, SimpleNamespace(update=lambda changes: None), None)

    def shown(home, *others):
        settings, listed, configured = saved(), [home, *others], replace(home.broker, cert="me.crt")
        settings.save(home.broker, home, {})
        settings.follow_certificate(configured, listed)
        planned = plan(listed, configured, home.key, certified=settings.certified)
        return [each.key for each in planned if each.own.cert]

    assert shown(public) == shown(SERVER) == []
    assert shown(public, OUTSIDE) == shown(OUTSIDE, public, later) == [OUTSIDE.key]
    assert shown(public, later) == shown(later, public) == []
    saved().certify(later.broker)
    assert shown(public, later) == [later.key]


def test_the_settings_say_how_this_device_reaches_its_home():
    second = GroupBroker(Broker(("mqtts://two.example:8883",)))
    mine = replace(OUTSIDE.broker, password="mine")
    assert [e.own for e in plan([second, OUTSIDE], mine, OUTSIDE.key)] == [mine, second.broker]
    moved = Broker(("mqtts://three.example:8883",))
    assert [e.own for e in plan([second, OUTSIDE], moved, OUTSIDE.key)] == [moved, second.broker]


def test_no_member_chooses_where_ssh_leads():
    way = SshWay("SERVER", "far", url("127.0.0.1"))
    other = GroupBroker(Broker((url("127.0.0.1"),)), "OTHER")
    _, server, impostor = plan([OUTSIDE, SERVER, other], OUTSIDE.broker, OUTSIDE.key, [way])
    assert [route.address.port for route in routes_to(server.own) if route.ssh] == [18883]
    assert (server.shared, impostor.own) == (SERVER, None)


def test_a_found_address_counts_only_for_its_own_pin():
    found = [url("10.0.0.7"), url("10.0.0.8", pin="b")]
    _, server = plan([OUTSIDE, SERVER], OUTSIDE.broker, OUTSIDE.key, found=found)
    assert server.own.urls == (found[0], *SERVER.broker.urls)
    assert server.shared == SERVER


@pytest.mark.parametrize(
    ("old", "other", "cut_off"),
    [
        (("near", "far"), ("near", "far"), []),
        (("near", "far"), ("near",), ["far"]),
        (("near", "far"), None, ["asleep", "far", "near"]),
        (None, None, ["asleep", "far", "near"]),
        (None, ("near", "far"), []),
        (None, ("near",), ["far"]),
    ],
)
def test_who_the_loss_of_a_broker_would_cut_off(old, other, cut_off):
    links = [
        BrokerStatus(key, "", answering=on is not None, members=on or ())
        for key, on in (("old", old), ("other", other))
    ]
    members = [
        SimpleNamespace(name=name, fingerprint=name, online=name != "asleep")
        for name in ("near", "far", "asleep")
    ]
    assert stranded(SimpleNamespace(brokers=links, members=members), {"old"}) == cut_off


def test_a_joiner_seeks_a_host_that_has_moved(monkeypatch):
    class Scout:
        found = (FoundBroker("a" * 43, "10.0.0.90", 18883),)

        def __init__(self, changed):
            self.look, self.stop = lambda *_: changed(), lambda: None

    def probe(broker):
        if broker.urls != (url("10.0.0.90"),):
            raise Unreachable("Nothing is there.")

    monkeypatch.setattr("relay.Scout", Scout, raising=False)
    monkeypatch.setattr("relay.lan_addresses", lambda: ["10.0.0.5"], raising=False)
    monkeypatch.setattr("relay.as_guest", lambda broker, _: broker, raising=False)
    monkeypatch.setattr(
        "relay.Probe", lambda broker: SimpleNamespace(begin=lambda: probe(broker)), raising=False
    )
    token = Token(Broker((url("10.0.0.11"),), password="ticket"), "group", b"", b"", 0, host="HOST")
    home, way, _ = first_usable(token, token.broker)
    assert (home.host, way.urls, way.password) == ("HOST", (url("10.0.0.90"),), "ticket")
    with pytest.raises(Unreachable):
        first_usable(token, Broker((url("10.0.0.12"),)))


def test_a_host_with_this_machines_name_is_dialled_by_its_address(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "VM")
    twin = GroupBroker(Broker((url("10.0.0.2"), url("vm"))), "TWIN")
    assert plan([OUTSIDE, twin], OUTSIDE.broker, OUTSIDE.key)[1].own.urls == (url("10.0.0.2"),)


def test_a_broker_out_of_reach_is_no_fault_while_its_host_is_online():
    check = BrokerCheck("mqtts://10.0.0.2:18883", "laptop", True, BrokerStep.TCP, "No route.")
    assert [_other_broker(check, on).state for on in ({"laptop"}, set())] == ["ok", "warn"]
    _, lan = plan([OUTSIDE, SERVER], OUTSIDE.broker, OUTSIDE.key)
    link = BrokerStatus(lan.key, "", trouble=Unreachable("No route."))
    views = [_view(lan, link, {}, "me", online) for online in ({"SERVER"}, set())]
    assert [view.condition for view in views] == ["out of reach", "down"]


def test_only_a_member_that_would_serve_as_well_succeeds_a_host():
    def dialled(host, name, running):
        shared = GroupBroker(Broker((url(host),)), name, running)
        return Dialled(shared.key, shared, shared.broker)

    status = SimpleNamespace(members=[SimpleNamespace(fingerprint="SPARE", online=True)])
    host, spare = dialled("10.0.0.1", "HOST", True), dialled("10.0.0.2", "SPARE", False)
    assert has_successor(status, host, [spare])
    assert not has_successor(status, host, [dialled("10.0.0.3", "ASLEEP", False)])
    assert not has_successor(status, host, [spare, Dialled(OUTSIDE.key, OUTSIDE, OUTSIDE.broker)])
    assert not has_successor(status, dialled("127.0.0.1", "BEHIND_SSH", True), [spare])
