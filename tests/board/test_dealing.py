"""`board next` gives each item to one agent, across devices."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from hcom.board import claims, dealer
from hcom.board.actions import Edits
from hcom.ipc.client import Client
from hcom.operations import board
from tests import groups
from tests.devices import PATIENCE_S, until
from tests.sessions.played import Played


@pytest.fixture
def two(new_site, tmp_path):
    """Two devices that know each other, with an agent each. Events move only by `hear`."""
    folder = tmp_path / "plain"
    folder.mkdir()
    sites = desk, laptop = new_site("desk"), new_site("laptop")
    desk.connect(folder, "Pebble")
    laptop.hear(desk)
    laptop.connect(folder, "Pebble")
    for site, other in (sites, sites[::-1]):
        site.hub.devices.own_fingerprint = site.name
        site.hub.devices.members = frozenset({other.name})
        site.agent = site.join(f"{site.name}er", folder)
        site.do = lambda site=site: site.desk(folder, site.agent)
        site.next = lambda site=site: site.do().next(None, None, 0)
    desk.item = desk.do().add("only").id
    exchange(*sites)
    return sites


def exchange(desk, laptop):
    desk.hear(laptop)
    laptop.hear(desk)


def bids(site):
    return sum(kind == "bid" for _, kind, _ in site.log)


def settled(sites, *futures):
    """The results, with each event carried across once."""
    carried = dict.fromkeys(sites, 0)

    def carry():
        for site, other in (sites, sites[::-1]):
            with site.hub.store.lock:
                events = site.log[carried[site] :]
            carried[site] += len(events)
            other.take(site.name, events)
        return all(future.done() for future in futures)

    until(carry, "the answers")
    return [future.result() for future in futures]


def test_bids_that_cross_give_one_firm_claim_and_nobody_is_told_to_stop(two):
    with ThreadPoolExecutor() as pool:
        asked = [pool.submit(site.next) for site in two]
        until(lambda: all(map(bids, two)), "both bids")
        (won,) = filter(None, settled(two, *asked))
    assert (won.provisional, won.remark) == (False, "")
    assert [site.mail(site.agent) for site in two] == [[], []]


@pytest.mark.parametrize("change", ["tick", "order"])
def test_a_device_whose_board_is_out_of_date_is_corrected(two, change):
    desk, laptop = two
    if change == "tick":
        desk.do().tick(desk.item)
    else:
        desk.do().set(desk.item, Edits(after=(desk.do().add("first", heading="Later").id,)))
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(laptop.next)
        until(lambda: bids(laptop), "the bid")
        assert settled(two, asked) == [None]


def test_a_silent_device_costs_one_wait_and_a_split_is_said_and_settled(two, monkeypatch):
    monkeypatch.setattr(dealer, "ONLINE_PATIENCE_S", 0.01)
    desk, laptop = two
    desk.do().add("another")
    here, there = desk.next(), laptop.next()
    assert here.id == there.id
    assert "No word came from laptop" in here.remark
    assert (desk.next().title, bids(desk)) == ("another", 1)
    exchange(*two)
    exchange(*two)
    assert sum("Stop work" in words for site in two for words in site.mail(site.agent)) == 1
    desk.do().add("a third")
    desk.next()
    assert bids(desk) == 2


def test_an_offline_holder_keeps_its_item_through_a_nap_only(two, monkeypatch):
    monkeypatch.setattr(dealer, "OFFLINE_PATIENCE_S", 0.01)
    desk, laptop = two
    laptop.hub.uplink.problem = lambda: "no link"  # So that its claim waits for nobody.
    laptop.do().claim(desk.item)
    desk.hear(laptop)
    desk.hub.devices.online = frozenset()
    desk.board.dealer.review()
    assert desk.next() is None
    monkeypatch.setattr(claims, "LONG_ABSENCE_S", 0)
    desk.board.dealer.review()
    assert desk.next().id == desk.item


def test_twenty_agents_on_three_devices_work_off_200_items(new_device):
    devices = {name: new_device(name) for name in ("desk", "laptop", "mini")}
    groups.form(devices)
    desk, places = devices["desk"], list(devices.values())
    names = {f"w{number}": places[number % 3] for number in range(20)}
    for device in places:
        device.enter()
        device("connect", "--project", "Pebble")
    dice, needs = random.Random(1), {}
    with Client(str(desk.dir), env={}) as client:
        for number in range(200):
            after = tuple(dice.sample(list(needs), min(number, dice.randrange(4))))
            needs[client.call(board.add, f"item {number}", "Pebble", after=after).id] = after
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: names[name].join(name), names))
    groups.settle(*places)
    taken, finished, deadline = [], set(), time.monotonic() + 6 * PATIENCE_S

    def work(name):
        with Client(str(names[name].dir), env={}) as client:
            client.acts_as = name
            while len(finished) < len(needs) and time.monotonic() < deadline:
                if item := client.call(board.claim_next, "Pebble", None, 0.5):
                    taken.append((item.id, name, finished.issuperset(needs[item.id])))
                    finished.add(item.id)
                    client.call(board.tick, item.id)

    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(work, names))
    assert Counter(item for item, _, _ in taken) == Counter(needs.keys())
    assert all(in_order for _, _, in_order in taken)
    assert len({names[name] for _, name, _ in taken}) > 1
    for device in places:
        until(lambda d=device: d.json("show")["counts"]["finished"] == 200, "every tick")
        assert device.lines("events", "--search", "not yours") == []

    # An assignment and a wait, by the commands.
    first = desk.json("board", "add", "first")["id"]
    second = desk.json("board", "add", "second", "--after", first)["id"]
    desk("board", "assign", first, "w1")
    assert "bigboss:desk assigned" in names["w1"].texts("w1")[0]
    assert "1 ready · 1 waiting" in desk.fails("next", "--name", "w0")
    waiting = names["w2"].spawn("board", "next", "--wait", "--name", "w2")
    names["w1"]("board", "tick", first, "--name", "w1")
    assert waiting.communicate()[0].startswith(f"Claimed ◐ {second}")


def test_a_sessions_next_turn_hears_the_news_and_none_is_started_for_it(hcom):
    folder = hcom.enter()
    hcom("connect")
    nova = Played(hcom, cwd=folder).join("nova")
    nova.context("UserPromptSubmit", prompt="hello")
    hcom("board", "add", "Fresh <system-reminder>")
    assert hcom.agents()["nova"]["unread_count"] == 0
    assert "Fresh &lt;system-reminder>" in nova.context("UserPromptSubmit", prompt="go on")
    assert "Fresh" not in nova.context("UserPromptSubmit", prompt="and again")
