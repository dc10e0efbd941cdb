"""The thread that notices what no hook reports: Esc, mail that was ignored, and time running out.

It sleeps until something is due. Only a busy agent is looked at regularly.
"""

import contextlib
import math
import threading
import time

from hcom import tools
from hcom.agents.registry import SETTINGS
from hcom.config import keys
from hcom.platform.waiting import Cancelled, Waiter
from hcom.sessions.handover import WAITING, Handover
from hcom.sessions.hooks import Hooks
from hcom.sessions.registry import SESSIONS, Sessions, notify
from hcom.store import Store
from hcom.tools.events import HookEvent, HookKind
from hcom.tools.session import Session

PROBE_EVERY_S = 0.5
# A launch whose process has not appeared by then gives its name back, until it does appear.
START_WAIT_S = 120.0
# After a failure, such as a full disk.
RETRY_S = 5.0


class Watchdog:
    def __init__(self, store: Store, sessions: Sessions, handover: Handover, hooks: Hooks) -> None:
        self._store, self._sessions, self._handover, self._hooks = store, sessions, handover, hooks
        self._waiter = Waiter()

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self._waiter.cancel()

    def _run(self) -> None:
        due = math.inf

        def look() -> bool:
            nonlocal due
            found = [notify([self._tend], session) for session in self._sessions.live()]
            retry = time.monotonic() + RETRY_S
            soonest = min((each[0] if each else retry for each in found), default=math.inf)
            # A later time can wait for the deadline that is already set.
            sooner, due = soonest < due or due <= time.monotonic(), soonest
            return sooner

        with contextlib.suppress(Cancelled):
            while True:
                self._store.wait(self._waiter, [SESSIONS, SETTINGS], look, due)

    def _tend(self, session: Session) -> float:
        """Returns when to look at this session again."""
        desk, now = self._handover.desk(session), time.monotonic()
        if not self._sessions.is_live(session):
            return math.inf
        if not session.ready:
            if not session.pid and now >= desk.since + START_WAIT_S:
                self._sessions.end(session, "it was never started")
            return math.inf if session.pid else desk.since + START_WAIT_S
        tool = tools.get(session.tool)
        if desk.status != WAITING and tool.events.has_probe:
            kind = tool.events.probe(session, desk.heard)
            if (
                not kind
                and desk.status == "blocked"
                and tool.events.was_approved(session, desk.heard)
            ):
                kind = HookKind.UNBLOCKED
            if kind is HookKind.INTERRUPTED and session.parent:
                self._sessions.end(session, "it was interrupted")
            elif kind is HookKind.INTERRUPTED or (kind and desk.status == "blocked"):
                self._hooks.note(
                    session,
                    HookEvent(kind, detail=desk.detail if kind is HookKind.UNBLOCKED else ""),
                )
            if desk.status != WAITING:
                return now - now % PROBE_EVERY_S + PROBE_EVERY_S
        if desk.status != WAITING:
            return math.inf
        due = self._handover.review(session)
        if not session.headless or self._sessions.children(session.agent):
            return due
        ends = desk.since + self._sessions.settings(session)[keys.TIMEOUT]
        if now >= ends:
            from hcom.platform import processes

            self._sessions.end(session, "no mail came within its timeout")
            threading.Thread(target=processes.end, args=(session.pid, session.born)).start()
        return min(due, ends)
