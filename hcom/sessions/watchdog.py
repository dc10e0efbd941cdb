"""Noticing what no hook reports: Esc, mail that was ignored, and time running out.

It sleeps until something is due. Only a busy agent is looked at regularly.
"""

import contextlib
import math
import time
from dataclasses import dataclass

from hcom import tools
from hcom.agents.records import Status
from hcom.agents.registry import SETTINGS
from hcom.config import keys
from hcom.platform.waiting import Waiter
from hcom.sessions.handover import Handover
from hcom.sessions.registry import Sessions
from hcom.sessions.table import SESSIONS
from hcom.store import Store
from hcom.store.signals import attempted
from hcom.tools.events import API_ERROR, UNREADABLE, HookEvent, HookKind
from hcom.tools.session import Session

PROBE_EVERY_S = 0.5
# A launch whose process has not appeared by then gives its name back, until it does appear.
START_WAIT_S = 120.0
# After a failure, such as a full disk.
RETRY_S = 5.0


@dataclass
class Watchdog:
    _store: Store
    _sessions: Sessions
    _handover: Handover

    def run(self, waiter: Waiter) -> None:
        """Until `waiter` is cancelled."""
        due = math.inf

        def look() -> bool:
            nonlocal due
            found = [attempted(self._tend, session) for session in self._sessions.live()]
            soonest = min((each or time.monotonic() + RETRY_S for each in found), default=math.inf)
            # End the wait only when something is due, or its deadline must be brought forward.
            sooner, due = soonest < due or due <= time.monotonic(), soonest
            return sooner

        for session in self._sessions.live():
            attempted(self._handover.look_for_doubted, session)
        while True:
            self._store.wait(waiter, [SESSIONS, SETTINGS], look, due)
            for session in filter(_can_be_probed, self._sessions.live()):
                attempted(self._probe, session)

    def _tend(self, session: Session) -> float:
        """Returns when to look at this session again."""
        machine, now = self._handover.of(session).machine, time.monotonic()
        if not self._sessions.is_live(session):
            return math.inf
        if not session.ready:
            if not session.pid and now >= machine.since + START_WAIT_S:
                self._sessions.end(session, "it was never started")
            return math.inf if session.pid else machine.since + START_WAIT_S
        if not machine.is_idle:
            return (
                now - now % PROBE_EVERY_S + PROBE_EVERY_S if _can_be_probed(session) else math.inf
            )
        due = self._handover.tick(session)
        if not session.headless or self._sessions.children(session.agent):
            return due
        ends = machine.since + self._sessions.settings(session)[keys.TIMEOUT]
        if now >= ends:
            self._sessions.end(session, "no mail came within its timeout")
            self._sessions.end_if_headless(session)
        return min(due, ends)

    def _probe(self, session: Session) -> None:
        """This reads transcripts and walks processes, which it does without the lock."""
        with self._store.lock:
            live = self._handover.of(session)
            heard, blocked = live.heard, live.machine.status is Status.BLOCKED
            if live.machine.is_idle:
                return
        events = tools.get(session.tool).events
        kind = events.probe(session, heard)
        if not kind and blocked and events.was_approved(session, heard):
            kind = HookKind.UNBLOCKED
        error = ""
        if kind is HookKind.INTERRUPTED:
            attempted(self._handover.look_for_doubted, session)
            with contextlib.suppress(*UNREADABLE):
                error = events.error_in(session.transcript)
        with self._store.lock:
            if live.heard != heard:  # A hook has come meanwhile, and knows better.
                return
            if kind is HookKind.INTERRUPTED and session.parent:
                self._sessions.end(session, "it was interrupted")
            elif kind is HookKind.INTERRUPTED:
                # Every device sees the detail, so it holds none of the error's own words.
                detail = f"{API_ERROR}request failed" * error.startswith(API_ERROR)
                self._handover.hear(session, HookEvent(kind, detail=detail, last_words=error))
            elif kind is HookKind.BLOCKED:
                # A subagent's dialog is in its parent's terminal, and is shown as the subagent's.
                family = [session, *self._sessions.children(session.agent)]
                if all(self._sessions.agent(each).status != Status.BLOCKED for each in family):
                    self._handover.hear(session, HookEvent(kind, detail=live.machine.detail))
                    live.heard = heard  # It may have been answered since the probe looked.
            elif kind and blocked:
                self._handover.hear(session, HookEvent(kind, detail=live.machine.detail))


def _can_be_probed(session: Session) -> bool:
    return session.ready and tools.get(session.tool).events.has_probe
