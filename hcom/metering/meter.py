"""When transcripts are read for usage, and to whom and to which item what is new is charged.

A hook only marks its session as due. The reading is done on the meter's own thread, which sleeps
while no agent works. How far each file has been read is kept in memory: a new daemon reads the live
agents' transcripts once more, which counts nothing twice.
"""

import itertools
import logging
import math
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from hcom import tools
from hcom.agents.table import Agent
from hcom.board.merge import Item, Revision
from hcom.chat.records import Message
from hcom.errors import HcomError
from hcom.eventlog.log import StoredEvent
from hcom.eventlog.records import Act
from hcom.metering.totals import WHOLE, UsageTotals
from hcom.platform.waiting import Waiter
from hcom.sessions.registry import Sessions
from hcom.store import Store
from hcom.store.signals import attempted
from hcom.tools.events import UNREADABLE, HookEvent, HookKind
from hcom.tools.metering import Bookmarks, Spent
from hcom.tools.session import Session

# Seconds after a hook at which its session is read. A tool may write only after its hook has run,
# or as it exits.
READ_AFTER_S = (0.0, 1.0, 10.0)
# Other devices are told at most this often: once an agent has come to rest, and while all work.
REPORT_AT_REST_S, REPORT_AT_WORK_S = 5.0, 60.0
# Responses in one transaction.
BATCH = 500

_DUE = "metering"
_RESTING = (HookKind.TURN_END, HookKind.INTERRUPTED, HookKind.END)
_READ_AT = (HookKind.START, HookKind.TOOL_RAN, HookKind.AFTER_TOOL, HookKind.BLOCKED, *_RESTING)

log = logging.getLogger(__name__)


@dataclass
class _Trail:
    """One conversation that is being read. /clear begins another, and so does a subagent."""

    # A copy, since the live record moves on to the next conversation.
    session: Session
    marks: Bookmarks = field(default_factory=dict)
    # When it is to be read, on the monotonic clock.
    due: list[float] = field(default_factory=list)
    at_rest: bool = True
    # What its agent held at the last reading. None before the first, whose finds are of no item.
    item: str | None = None
    # The last that was told and is in no file.
    told: list[Spent] = field(default_factory=list)
    has_failed: bool = False

    @property
    def payer(self) -> int:
        return self.session.parent or self.session.agent

    def stir(self) -> None:
        now = time.monotonic()
        self.due = [now + delay for delay in READ_AFTER_S]


class Meter:
    def __init__(self, store: Store, sessions: Sessions, totals: UsageTotals) -> None:
        self._store, self._sessions, self.totals = store, sessions, totals
        # Oldest first, so a response is met in its own session before it is in a fork's copy.
        self._trails: dict[tuple[int, str, str], _Trail] = {}
        # By agent: who made the last request of it, and in which thread.
        self._errands: dict[int, tuple[int, str]] = {}
        self._reading = threading.Lock()
        self._reported, self._report_at = -math.inf, 0.0

    def on_hook(self, session: Session, event: HookEvent) -> None:
        if event.kind in _READ_AT or (event.kind is HookKind.PROMPT and not self._of(session)):
            self._follow(session, at_rest=event.kind in _RESTING)

    def observe(self, entry: StoredEvent, act: Act) -> None:
        """An item's holder can have another agent do the work, as a workflow does."""
        if not (isinstance(act, Message) and act.intent == "request"):
            return
        sql = (
            "SELECT id FROM deliveries JOIN agents ON id = agent"
            " WHERE event = ? AND live AND device = ''"
        )
        for (agent_id,) in self._store.all(sql, entry.id) if act.thread or self._errands else ():
            if self._errands.pop(agent_id, None) or act.thread:
                self._stir({agent_id})
            if act.thread:
                self._errands[agent_id] = entry.actor, act.thread

    def on_stop(self, agent: Agent) -> None:
        self._errands.pop(agent.id, None)
        if session := self._sessions.table.of_agent(agent.id):
            self._follow(session, at_rest=True)

    def on_change(self, operation: Revision, before: Item | None, after: Item) -> None:
        """What was used up to a claim or a release is settled then, and not at the next hook."""
        holders = {before.holder if before else 0, after.holder}
        if len(holders) > 1:
            helpers = {each for each, (asker, _) in self._errands.items() if asker in holders}
            self._stir(holders | helpers)

    def _stir(self, payers: set[int]) -> None:
        for trail in self._trails.values():
            if trail.payer in payers:
                trail.stir()
                self._store.announce(_DUE)

    def on_new_log(self) -> None:
        self.totals.owe_the_living()
        self._report_now()

    def on_new_member(self) -> None:
        self.totals.owe_again()
        self._report_now()

    def _report_now(self) -> None:
        self._report_at = 0.0
        self._store.announce(_DUE)

    def tell(self, session: Session, spent: Spent) -> None:
        with self._store.lock:
            trail = self._of(session)
            if trail := self._follow(session, at_rest=not trail or trail.at_rest):
                trail.told = [spent]

    def pass_over(self, tool: str, exported: Path, transcript: str) -> None:
        """A session has come from another device, which has counted what is in it."""
        if metering := tools.get(tool).metering:
            with self._reading:
                for batch in _batches(metering.in_copy(exported, transcript)):
                    self.totals.pass_over(batch)
                    self._store.rest()

    def catch_up(self) -> None:
        """Read every session now. The store's lock must be free."""
        self._read(everything=True)
        self._store.announce(_DUE)

    def run(self, waiter: Waiter) -> None:
        with self._store.lock:
            for session in sorted(self._sessions.live(), key=lambda each: each.agent):
                self._follow(session, at_rest=True)
        while True:
            self._read(everything=False)
            with self._store.lock:
                wake = self._next()
            self._store.wait(waiter, [_DUE], lambda: self._next() != wake, wake)  # noqa: B023
            if time.monotonic() >= self._report_at:
                self._report()

    def _report(self) -> None:
        self._report_at = math.inf
        while attempted(self.totals.report):
            self._reported = time.monotonic()
            self._store.rest()

    def _next(self) -> float:
        return min([self._report_at, *(each.due[0] for each in self._trails.values() if each.due)])

    def _of(self, session: Session) -> _Trail | None:
        return self._trails.get(_key(session))

    def _follow(self, session: Session, *, at_rest: bool) -> _Trail | None:
        if not (session.transcript and tools.get(session.tool).metering):
            return None
        if not (trail := self._of(session)):
            earlier = [each for key, each in self._trails.items() if key[0] == session.agent]
            for each in earlier:
                each.stir()
            if earlier:
                self.totals.forget_context(session.agent)
            trail = self._trails[_key(session)] = _Trail(structs.replace(session))
        trail.at_rest = at_rest
        trail.stir()
        self._store.announce(_DUE)
        return trail

    def _is_current(self, trail: _Trail) -> bool:
        """Whether it is the conversation that its agent has, or had as it stopped."""
        now = self._sessions.table.of_agent(trail.session.agent)
        return now is not None and _key(now) == _key(trail.session)

    def _read(self, *, everything: bool) -> None:
        with self._reading:
            with self._store.lock:
                now, trails = time.monotonic(), list(self._trails.values())
                # A new one may be a fork, whose parent must be read first.
                if not (everything or any(each.item is None for each in trails)):
                    trails = [each for each in trails if each.due and each.due[0] <= now]
                for trail in trails:
                    trail.due = [at for at in trail.due if at > now]
            for trail in trails:
                attempted(self._count, trail)
            with self._store.lock:
                self._let_go()

    def _count(self, trail: _Trail) -> None:
        session, metering = trail.session, tools.get(trail.session.tool).metering
        assert metering
        with self._store.lock:
            item, trail.item = trail.item or WHOLE, self._held_by(trail.payer)
            told = trail.told
            is_own = not session.parent and self._is_current(trail)
        # The bookmarks move on only once all is stored, so that a full disk loses nothing.
        marks, changed = dict(trail.marks), False
        found = itertools.chain(metering.read(session, self._sessions.log_of(session), marks), told)
        try:
            for batch in _batches(found if is_own else map(Spent.aside, found)):
                changed |= self.totals.count(trail.payer, item, batch)
                self._store.rest()
            trail.marks = marks
        except (*UNREADABLE, HcomError) as error:
            if not trail.has_failed:
                log.warning("cannot count the usage in %s: %r", session.transcript, error)
            trail.has_failed = True
        with self._store.lock:
            if changed or (trail.at_rest and self._report_at < math.inf):
                self._plan_report(at_rest=trail.at_rest and not session.parent)

    def _plan_report(self, *, at_rest: bool) -> None:
        gap = REPORT_AT_REST_S if at_rest else REPORT_AT_WORK_S
        self._report_at = min(self._report_at, self._reported + gap)

    def _held_by(self, agent_id: int) -> str:
        """Of several items, the one that changed last. With none, the one it was asked about."""
        sql = "SELECT key FROM board_items WHERE holder > 0 AND holder = ?"
        row = self._store.one(f"{sql} ORDER BY changed DESC", agent_id)
        if not row and agent_id in self._errands:
            row = self._store.one(f"{sql} AND id = ?", *self._errands[agent_id])
        return str(row[0]) if row else WHOLE

    def _let_go(self) -> None:
        """Of those that are over, once their last reading is done or a resumed agent has them."""
        live = set(map(_key, self._sessions.live()))
        carried_on = {key[1:] for key in live if key in self._trails}
        for key, trail in list(self._trails.items()):
            is_finished = not trail.due or (key[1:] in carried_on and trail.item is not None)
            if key not in live and is_finished:
                del self._trails[key]


def _key(session: Session) -> tuple[int, str, str]:
    return session.agent, session.session_id, session.transcript


def _batches(found: Iterable[Spent]) -> Iterator[list[Spent]]:
    rest = iter(found)
    while batch := list(itertools.islice(rest, BATCH)):
        yield batch
