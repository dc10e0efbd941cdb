"""Boards converge, whatever the order, repetition and origin of their events."""

from contextlib import closing, suppress
from typing import get_args

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hcom.agents.table import AgentTable
from hcom.board import merge
from hcom.board.audience import Audience
from hcom.board.ledger import Ledger
from hcom.board.records import Action, Change, ProjectLink, Work
from hcom.eventlog.log import EventLog
from hcom.eventlog.records import Actor
from hcom.store import Store

# Few values, so that ids, clocks, marks and turns often coincide.
ITEMS = ["bbbb0000000000", "bbbb1000000000", "cccc0000000000"]
PROJECTS = ["p" * 14, "q" * 14, "r" * 14]
SIZE = 40


def uid(number):
    return bytes([number])


def any_event(random):
    def some(*values):
        return random.choice(values)

    def marks():
        return tuple(
            random.sample(
                ("root:1", "root:1/a", "root:1/b", "root:2", "name:app"), some(0, 1, 1, 2)
            )
        )

    common = {
        "ts": some(1.0, 1.0, 2.0),
        "by": some(Actor("a1", "nova"), Actor("b2", "luna")),
        "clock": random.randrange(4),
        "project": some(*PROJECTS),
    }
    if random.random() < 0.15:
        return ProjectLink(
            **common, name=some("", "app", "web"), repository=marks(), founded_on=marks()
        )
    return Change(
        **common,
        action=some("add", "set", "claim", *get_args(Action)),
        item=some(*ITEMS),
        title=some(None, "one", "two"),
        list_name=some(None, "todo", "bugs"),
        heading=some(None, "", "Later"),
        state=some(None, None, None, "open", "done", "dropped"),
        text=some("", "a note"),
        turn=some("", uid(random.randrange(SIZE)).hex()),
        work=some(None, Work(("root:1",), "a"), Work(("root:1",), "b")),
    )


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as made:
        yield made


class Undo(Exception):
    """Rolls the store back, so that the next example finds it empty."""


def board_after(store, deliveries):
    events = EventLog(store, AgentTable(store).id_for)
    ledger = Ledger(store, events, Audience(store, lambda: None))
    events.register(Change, ledger.on_change)
    events.register(ProjectLink, ledger.on_link)
    with suppress(Undo), store.transaction():
        for origin, (number, body) in deliveries:
            events.apply(origin, uid(number), body.kind, msgspec.json.encode(body))
        uids = dict(store.all("SELECT id, uid FROM agents"))
        items = ledger._select("1 ORDER BY key")
        for item in items:
            item.author, item.claimant = uids[item.author], uids.get(item.claimant)
        groups = "project, list, heading, state"
        board = {
            "items": items,
            "rows": store.all(
                "SELECT key, id, project, changed, notes FROM board_items ORDER BY 1"
            ),
            "counts": store.all("SELECT * FROM board_counts WHERE size"),
            "recounted": store.all(f"SELECT {groups}, count(*) FROM board_items GROUP BY {groups}"),
            "projects": ledger.projects(),
            "owners": [ledger.owner([mark]) for mark in ("root:1", "root:2")],
        }
        raise Undo
    return board


@settings(max_examples=100, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(random=st.randoms(use_true_random=True))
def test_any_order_of_events_gives_the_same_board_and_loses_no_note(store, random):
    bodies = [any_event(random) for _ in range(SIZE)]
    events = list(enumerate(bodies))
    one = board_after(store, [("", event) for event in events])
    repeated = events + random.sample(events, len(events) // 2)
    random.shuffle(repeated)
    assert one == board_after(store, [(random.choice("xyz"), event) for event in repeated])
    assert one["counts"] == one["recounted"]
    assert len({row[1] for row in one["rows"]}) == len(one["rows"])
    for key, *_, notes in one["rows"]:
        assert notes == sum(
            isinstance(b, Change) and b.item == key and bool(b.text) for b in bodies
        )


def replayed(*steps):
    """Each step is (id, action, fields); clocks follow the order given."""
    base = {"ts": 0, "by": Actor("a", "a"), "item": ITEMS[0]}
    return merge.replay(
        merge.Revision(name, clock + 1, Change(**base, clock=clock, action=action, **fields))
        for clock, (name, action, fields) in enumerate([("0", "add", {}), *steps])
    )


def test_a_losers_release_and_work_do_not_touch_the_winners_claim():
    item = replayed(
        ("winner", "claim", {}),
        ("loser", "claim", {}),
        ("w", "work", {"turn": "loser", "work": Work((), "theirs")}),
        ("r", "release", {"turn": "loser"}),
    )
    assert (item.state, item.turn, item.work) == ("claimed", "winner", None)


def test_of_two_takeovers_of_one_claim_the_first_wins():
    over = {"turn": "old"}
    assert replayed(("old", "claim", {}), ("a", "claim", over), ("b", "claim", over)).turn == "a"


def test_a_late_report_of_a_merge_does_not_close_an_item_that_was_reopened():
    work = {"work": Work((), "feature")}
    steps = [("w", "work", work), ("m", "merged", work), ("o", "set", {"state": "open"})]
    assert replayed(*steps[:2]).state == "merged"
    assert replayed(*steps, ("again", "merged", work)).state == "open"
