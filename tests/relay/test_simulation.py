"""A few storms, and proof that they notice a broken core. `bench/simulate.py` runs more."""

import pytest

from relay.protocol.delivery import EventDelivery
from relay.protocol.logs import ChainedLog, ReaderStart
from relay.protocol.mailbox import Mailbox
from relay.protocol.repair import Repair
from relay.protocol.roster import Roster
from relay.protocol.routes import Routes
from tests.relay.storms import ManyBrokers, Storm, TakingTurns

STEPS = 80


@pytest.mark.parametrize("seed", range(6))
def test_members_converge_and_get_each_event_once_in_order(seed):
    Storm(seed, STEPS)


@pytest.mark.parametrize("seed", range(2))
def test_the_mailbox_alone_delivers_everything(seed):
    TakingTurns(seed, STEPS)


@pytest.mark.parametrize("seed", range(8, 12))
def test_members_converge_while_brokers_come_and_go(seed):
    ManyBrokers(seed, STEPS)


def test_members_that_carry_nothing_fail_the_simulation(monkeypatch):
    monkeypatch.setattr(Routes, "carry", lambda *_: None)
    with pytest.raises(AssertionError, match="not in step"):
        for seed in (11, 9):
            ManyBrokers(seed, STEPS)


def test_a_mailbox_that_is_never_filled_fails_the_simulation(monkeypatch):
    monkeypatch.setattr(Mailbox, "_top_up", lambda *_: True)
    with pytest.raises(AssertionError, match="not in step"):
        TakingTurns(1, STEPS)


def backwards(apply):
    def broken(self, log, entries, patient):
        apply(self, log, entries[::-1], patient)

    return broken


def forgetful(apply):
    def broken(self, log, entries, patient):
        apply(self, log, [None, *entries[1:]] if len(entries) > 2 else entries, patient)

    return broken


@pytest.mark.parametrize(
    ("owner", "method", "breakage", "complaint"),
    [
        (Repair, "request", lambda _: lambda self: None, "not in step"),
        (EventDelivery, "_apply", backwards, "out of order|twice|boards differ"),
        (EventDelivery, "_apply", forgetful, "was lost|boards differ"),
        (ChainedLog, "start_for", lambda _: lambda self, device: ReaderStart(0, True), "outsider"),
        (Roster, "since", lambda since: lambda self, n: since(self, n)[:4], "rosters|unheard|step"),
    ],
    ids=["no repair", "reversed", "skipped", "no privacy", "roster withheld"],
)
def test_a_broken_core_fails_the_simulation(monkeypatch, owner, method, breakage, complaint):
    monkeypatch.setattr(owner, method, breakage(getattr(owner, method)))
    with pytest.raises(AssertionError, match=complaint):
        for seed in (2, 1, 4, 5, 7, 8):
            Storm(seed, STEPS)
