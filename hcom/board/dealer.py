"""Giving each ready item to one agent, when agents on several devices ask at once.

A device asks the others before it claims, so no claim has to be taken back:

    bid for an item -> a vote from each device that was asked -> claim, if none refused

A device refuses if it does not find the item ready for the bidder, or if it has a bid of its own
that has won or has the lower id. Otherwise it gives up its own bid. So of two devices that hear
each other at most one claims, whatever the clocks and delays, and one whose board is out of date is
corrected. Bids are kept in memory only, since a bid that is forgotten never becomes a claim.

A device that does not vote in time is left out until it is heard from again. That is the one way
in which an item can be given twice, and the claim then says who was not heard.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from hcom import ipc
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.board.audience import Audience
from hcom.board.claims import Claims
from hcom.board.ledger import BOARD, Ledger, Project
from hcom.board.merge import Item, Revision
from hcom.board.readiness import Readiness
from hcom.board.records import Bid, Vote
from hcom.devices.registry import AGENTS, Devices
from hcom.errors import HcomError
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE
from hcom.ipc.caller import Caller
from hcom.store import Store

# Seconds to wait for the vote of a device that seems online, and of one that does not. The second
# gives this device's own link time to come back.
ONLINE_PATIENCE_S, OFFLINE_PATIENCE_S = 15.0, 3.0
# How long an item is left to a device that got this one's vote.
PROMISE_S = 3.0
# After a refusal an item is passed over for the first time, which doubles up to the second.
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 30.0
# However short its wait, a caller stays this long for an item that is ready but contested.
CONTEST_S = 20.0
# Announced when an item that was passed over may be tried again.
_RETRY = "dealing"


class Dealt(NamedTuple):
    key: str
    # The names of the devices that have agents in the project, and did not vote.
    unheard: list[str]


@dataclass(eq=False)
class _OpenBid:
    id: bytes
    item: Item
    awaited: set[str]
    began: float
    won: bool = False
    lost: bool = False


class _Pause(NamedTuple):
    until: float
    length: float = 0.0
    # The device that it is left to, if any.
    promised: str = ""


@dataclass(eq=False)
class Dealer:
    _store: Store
    _events: EventLog
    _devices: Devices
    _agents: Agents
    _ledger: Ledger
    _audience: Audience
    _claims: Claims
    _readiness: Readiness

    def __post_init__(self) -> None:
        self._bids: dict[str, _OpenBid] = {}  # These two are by item.
        self._pauses: dict[str, _Pause] = {}
        # The devices that failed to vote, and whether each seemed online at the last look.
        self._silent: dict[str, bool] = {}
        self._reviewed = time.monotonic()

    def deal(
        self,
        caller: Caller,
        agent: Agent,
        project: Project,
        only: str | None,
        seconds: float,
        prepare: Callable[[], None],
        claim: Callable[[Item], Item],
    ) -> Dealt | None:
        """`prepare` runs with the lock free, and then `claim` in a transaction."""
        deadline = caller.deadline(seconds)
        latest = max(deadline, time.monotonic() + CONTEST_S)
        while bid := self._await_bid(caller, agent, project, only, deadline, latest):
            try:
                if self._await_votes(caller, bid):
                    prepare()
                    if caller.waiter.has_left():
                        return None
                    if dealt := self._conclude(bid, agent, project, claim):
                        return dealt
            finally:
                with self._store.lock:
                    del self._bids[bid.item.key]
                    self._store.announce(_RETRY)
            if time.monotonic() > latest:
                break
        return None

    def promised_to(self, key: str) -> str:
        """The name of the device that is about to claim an item, or ''."""
        pause = self._pauses.get(key)
        if pause and pause.promised and time.monotonic() < pause.until:
            return self._devices.name(pause.promised)
        return ""

    def review(self) -> None:
        """Notice what only time changes. It is called every few seconds."""
        with self._store.lock:
            self._claims.note_absences()
            self._forgive_returned()
            last, now = self._reviewed, time.monotonic()
            self._reviewed = now
            if any(last < pause.until <= now for pause in self._pauses.values()):
                self._store.announce(_RETRY)
            kept = now - 2 * LONGEST_PAUSE_S
            self._pauses = {key: each for key, each in self._pauses.items() if each.until > kept}

    def on_change(self, operation: Revision, before: Item | None, after: Item) -> None:
        if before != after:
            self._pauses.pop(after.key, None)

    def on_bid(self, entry: StoredEvent, bid: Bid) -> None:
        self._silent.pop(entry.origin, None)
        if entry.origin == HERE or self._devices.own_fingerprint not in bid.asked:
            return
        item, own = self._ledger.item(bid.item), self._bids.get(bid.item)
        outbid = own and not own.lost and (own.won or own.id < entry.uid)
        agrees = not outbid and (not item or self._readiness.is_ready_for(item, bid.agent))
        if agrees:
            self._pauses[bid.item] = _Pause(time.monotonic() + PROMISE_S, promised=entry.origin)
            if own:
                own.lost = True
                self._store.announce(own.id)
        self._events.emit(Vote(bid=entry.uid, item=bid.item, agrees=agrees))

    def on_vote(self, entry: StoredEvent, vote: Vote) -> None:
        self._silent.pop(entry.origin, None)
        own = self._bids.get(vote.item)
        if not own or own.id != vote.bid or entry.origin not in own.awaited:
            return
        own.awaited.remove(entry.origin)
        if not (vote.agrees or own.lost):
            own.lost = True
            last = self._pauses.get(vote.item, _Pause(0)).length
            length = min(max(2 * last, FIRST_PAUSE_S), LONGEST_PAUSE_S)
            self._pauses[vote.item] = _Pause(time.monotonic() + length, length)
        self._store.announce(own.id)

    def _await_bid(
        self,
        caller: Caller,
        agent: Agent,
        project: Project,
        only: str | None,
        deadline: float,
        latest: float,
    ) -> _OpenBid | None:
        def attempt() -> _OpenBid | bool:
            """True if there is no point in waiting longer."""
            if not self._agents.get(agent.id).live:
                raise HcomError(f"{agent.full_name} has stopped. Join again with `hcom start`.")
            now = time.monotonic()
            skipped = [*self._bids, *(key for key, p in self._pauses.items() if p.until > now)]
            if item := self._readiness.first_for(agent, project, only, skipped):
                return self._open(item, agent, project)
            if now < deadline:
                return False
            return now >= latest or not (
                skipped and self._readiness.first_for(agent, project, only)
            )

        while True:
            with self._store.lock:
                now, ends = time.monotonic(), [each.until for each in self._pauses.values()]
            wake = min((at for at in (deadline, latest, *ends) if at > now), default=now)
            if found := self._store.wait(caller.waiter, [BOARD, AGENTS, _RETRY], attempt, wake):
                return None if found is True else found

    def _open(self, item: Item, agent: Agent, project: Project) -> _OpenBid:
        self._forgive_returned()
        asked = self._rivals(item, project) - self._silent.keys()
        bid = _OpenBid(ipc.new_id(), item, asked, time.monotonic(), won=not asked)
        if asked:
            self._events.emit(Bid(item=item.key, agent=agent.uid, asked=sorted(asked)), uid=bid.id)
        self._bids[item.key] = bid
        return bid

    def _rivals(self, item: Item, project: Project) -> set[str]:
        """The devices that could give the item to an agent of theirs."""
        if not self._audience.follows(item.key):
            return set()
        return set(self._devices.online) | self._at_work_on(project)

    def _at_work_on(self, project: Project) -> set[str]:
        rooms = self._ledger.keys_of(project)
        return {a.device for a in self._agents.live() if a.room in rooms} & self._devices.members

    def _await_votes(self, caller: Caller, bid: _OpenBid) -> bool:
        def due(device: str) -> float:
            online = self._devices.is_online(device)
            return bid.began + (ONLINE_PATIENCE_S if online else OFFLINE_PATIENCE_S)

        def next_due() -> float:
            return min(map(due, bid.awaited), default=math.inf)

        def decided() -> bool:
            for device in [each for each in bid.awaited if due(each) <= time.monotonic()]:
                bid.awaited.remove(device)
                self._silent[device] = self._devices.is_online(device)
            bid.won = not (bid.lost or bid.awaited)
            return bid.won or bid.lost

        while True:
            with self._store.lock:
                if decided():
                    return bid.won
                wake = next_due()
            self._store.wait(
                caller.waiter,
                [bid.id, AGENTS],
                lambda: decided() or next_due() != wake,  # noqa: B023
                wake,
            )

    def _conclude(
        self, bid: _OpenBid, agent: Agent, project: Project, claim: Callable[[Item], Item]
    ) -> Dealt | None:
        with self._store.transaction():
            item = self._ledger.item(bid.item.key)
            if not (item and item.turn == bid.item.turn and self._agents.get(agent.id).live):
                return None
            if not self._readiness.is_ready_for(item, agent.uid):
                return None
            item = claim(item)
            unheard = self._rivals(item, project) & self._silent.keys()
            if not unheard:
                self._claims.note_agreed(item)
            unheard &= self._at_work_on(project)
            return Dealt(item.key, sorted(map(self._devices.name, unheard)))

    def _forgive_returned(self) -> None:
        for device, was_online in list(self._silent.items()):
            self._silent[device] = online = self._devices.is_online(device)
            if online and not was_online:
                del self._silent[device]
