"""The rules of handing over mail, with no daemon and no clock."""

import pytest

from hcom.agents.records import Status
from hcom.sessions.handover_machine import (
    CONFIRM_WAIT_S,
    COURIER_WAIT_S,
    Fate,
    HandoverMachine,
    Obstacle,
    Offer,
    Route,
)
from hcom.tools.events import HookEvent, HookKind

ROUTE = Route(limit=1000, doorbell=False, burst=0, interval=0)
TYPED = HookEvent(HookKind.PROMPT, by_person=True)


def idle(route=ROUTE):
    machine = HandoverMachine(Status.WAITING, since=0)
    machine.courier_came(route)
    return machine


@pytest.mark.parametrize(
    ("offer", "event", "carries_mail", "fate"),
    [
        (Offer.MID_TURN, HookEvent(HookKind.BEFORE_TOOL), False, Fate.DELIVERED),
        (Offer.MID_TURN, HookEvent(HookKind.INTERRUPTED), False, Fate.DELIVERED),
        (Offer.MID_TURN, HookEvent(HookKind.TOOL_RAN), False, Fate.OPEN),
        (Offer.MID_TURN, HookEvent(HookKind.END), False, Fate.OPEN),
        (Offer.TURN_END, HookEvent(HookKind.TURN_END), False, Fate.DELIVERED),
        (Offer.TURN_END, HookEvent(HookKind.INTERRUPTED), False, Fate.WITHDRAWN),
        (Offer.TURN_END, TYPED, False, Fate.WITHDRAWN),
        (Offer.CARRIED, TYPED, False, Fate.OPEN),
        (Offer.CARRIED, HookEvent(HookKind.AFTER_TOOL), False, Fate.OPEN),
        (Offer.CARRIED, TYPED, True, Fate.WITHDRAWN),
        (Offer.DOORBELL, TYPED, False, Fate.WITHDRAWN),
        (Offer.DOORBELL, HookEvent(HookKind.START), False, Fate.OPEN),
    ],
)
def test_what_the_tool_does_next_settles_an_offer(offer, event, carries_mail, fate):
    machine = idle()
    machine.offered(offer, 1)
    assert machine.hear(event, carries_mail, 2) is fate
    assert machine.offer is (offer if fate is Fate.OPEN else None)


def test_a_busy_agent_is_never_woken_and_its_offer_never_lapses():
    machine = idle()
    machine.hear(TYPED, False, 1)
    assert not machine.may_wake(2, unread=1)
    machine.offered(Offer.MID_TURN, 2)
    assert machine.tick(10_000, unread=1) is Fate.OPEN


def test_an_ignored_offer_is_tried_again_only_for_new_mail_or_after_a_prompt():
    machine = idle()
    machine.offered(Offer.DOORBELL, 10)
    assert not machine.may_wake(11, unread=2)
    assert machine.next_tick(11) == 10 + CONFIRM_WAIT_S
    assert machine.tick(11, unread=1) is Fate.OPEN
    assert machine.tick(10 + CONFIRM_WAIT_S, unread=1) is Fate.WITHDRAWN
    assert machine.obstacle(100) is Obstacle.IGNORED
    assert (machine.may_wake(100, unread=1), machine.may_wake(100, unread=2)) == (False, True)
    for event in (TYPED, HookEvent(HookKind.TURN_END)):
        machine.hear(event, False, 101)
    assert (machine.obstacle(102), machine.may_wake(102, unread=1)) == (None, True)


@pytest.mark.parametrize("late", [HookKind.RESPONDING, HookKind.UNBLOCKED, HookKind.START])
def test_a_late_hook_does_not_make_an_idle_agent_busy(late):
    machine = idle()
    machine.hear(HookEvent(late), False, 5)
    assert (machine.status, machine.since) == (Status.WAITING, 0)


def test_a_missing_courier_is_reported_only_after_it_had_time_to_come():
    machine = idle()
    machine.courier_left(50)
    assert machine.obstacle(50.1) is None
    assert machine.obstacle(50 + COURIER_WAIT_S) is Obstacle.NO_COURIER
    machine.set_hook_waiting(True)
    assert machine.obstacle(100) is None


def test_a_route_takes_a_burst_and_then_one_batch_each_interval():
    machine, woken = idle(Route(1000, False, burst=2, interval=10)), []
    for now in range(100, 125):
        if machine.may_wake(now, unread=1):
            woken.append(now)
            machine.offered(Offer.CARRIED, now)
            machine.hear(HookEvent(HookKind.PROMPT), True, now)
            machine.hear(HookEvent(HookKind.TURN_END), False, now)
    assert woken == [100, 101, 102, 110, 120]


def test_delegation_lasts_until_its_last_call_or_the_turn_ends():
    machine = idle()
    for kind in (HookKind.BEFORE_TOOL, HookKind.BEFORE_TOOL, HookKind.AFTER_TOOL):
        machine.hear(HookEvent(kind, delegates=True), False, 1)
    assert machine.is_delegating
    machine.hear(HookEvent(HookKind.INTERRUPTED), False, 2)
    assert not machine.is_delegating


def test_a_slow_tool_keeps_its_time_to_answer_when_the_courier_that_rang_has_left():
    machine = idle(Route(limit=0, doorbell=True, burst=0, interval=0, patience=CONFIRM_WAIT_S + 5))
    machine.offered(Offer.DOORBELL, 0)
    machine.courier_left(1)
    assert machine.tick(CONFIRM_WAIT_S + 1, unread=1) is Fate.OPEN
    assert machine.tick(CONFIRM_WAIT_S + 5, unread=1) is Fate.WITHDRAWN


def test_mail_that_may_be_in_the_tools_queue_is_not_carried_there_again():
    machine = idle()
    machine.offered(machine.way_to_wake, 0)
    for lapse in (1, 2):
        machine.tick(lapse * CONFIRM_WAIT_S, unread=lapse)
        assert machine.way_to_wake is Offer.DOORBELL
        machine.offered(Offer.DOORBELL, lapse * CONFIRM_WAIT_S)
    machine.hear(HookEvent(HookKind.PROMPT), True, 100)
    assert machine.way_to_wake is Offer.CARRIED
