"""Deciding when the human is told of an alert, and by which device.

An alert is *claimed* for an outlet, by an event, before it is sent. So it is told at most once: the
claim outlasts a restart, comes back from the group after a restore, and tells another device with
the same phone to keep quiet. Devices take turns to claim a shared outlet, the alert's own first.
One whose push fails gives its claim back. It tries again unless another has taken over, and claims
again only once it has succeeded, so that no claim is left with a device that cannot push.

Claimed alerts gather in each outlet's `AlertBatch` until the news has died down. One that has been
dealt with by then is dropped. Each send has a thread of its own, and only a daemon that is stopping
waits for it.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec

from hcom.config import ConfigFile, keys
from hcom.devices.registry import AGENTS, Devices
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE
from hcom.notifications.outlets import COMMAND, DESKTOP, Outlet, Outlets
from hcom.notifications.records import MAX_CLAIMED, Alert, Need, Notification, Notified
from hcom.platform.waiting import Waiter
from hcom.store import Store
from hcom.store.signals import attempted

# What is read or approved this soon is not even claimed.
FIRST_WAIT_S = 1.0
# How long each device leaves the one before it to claim a shared outlet.
TURN_S = 5.0
# A batch goes once nothing has joined it for the first time, or else after the second; and no
# sooner than the third after the last one.
QUIET_S, LONGEST_S, GAP_S = 1.5, 20.0, 5.0
# Another device's list of agents can lag this far behind its events.
LAG_S = 30.0
TICK_S = 0.25
# The pauses before each further try of a push that failed, as while the network is coming up.
RETRIES_S = (10.0, 60.0, 600.0)
# How often a device takes one alert over, so that two that fail do not pass it to and fro for ever.
MAX_TAKEOVERS = 3
# How long a daemon that is stopping waits for what it still has to tell.
FINISH_S = 3.0
# Past these, the oldest go.
MAX_WAITING, MAX_CLAIMS_KEPT = 1000, 50_000
_ALERTS, _BELL = "alerts", "bell"
# Before an outlet's key in the table `notified`: the last push of that alert failed.
_OWED = "owed "

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Candidate:
    alert: Alert
    origin: str
    is_current: Callable[[], bool]
    # For how long it may yet become current.
    patience: float
    rings: bool
    came: float | None = None
    current_since: float | None = None
    settled: set[str] = field(default_factory=set)
    # The outlets whose claim this device has given back.
    given_back: set[str] = field(default_factory=set)
    # If it is taken over from `origin`: the one outlet that this is for, and how often it has been.
    only: str = ""
    takeovers: int = 0


@dataclass
class AlertBatch:
    waiting: deque[_Candidate] = field(default_factory=lambda: deque(maxlen=MAX_WAITING))
    first: float = 0.0
    last: float = 0.0
    sent: float = -math.inf
    sender: threading.Thread | None = None
    # What was sent last, and how many sends in a row have failed.
    taken: list[_Candidate] = field(default_factory=list)
    failures: int = 0

    @property
    def is_sending(self) -> bool:
        return bool(self.sender and self.sender.is_alive())

    @property
    def owed(self) -> list[_Candidate]:
        return self.taken if 0 < self.failures <= len(RETRIES_S) else []

    def note(self, has_failed: bool) -> None:
        self.failures = self.failures + 1 if has_failed else 0

    def add(self, candidate: _Candidate, now: float) -> None:
        self.first, self.last = self.first if self.waiting else now, now
        self.waiting.append(candidate)

    def take(self, now: float, is_ours: Callable[[_Candidate], bool] = bool) -> list[Alert]:
        """Those that still matter, if it is time."""
        if self.is_sending or not (self.waiting or self.owed):
            return []
        if self.waiting:
            due = max(min(self.last + QUIET_S, self.first + LONGEST_S), self.sent + GAP_S)
        else:
            due = self.sent + RETRIES_S[self.failures - 1]
        if now < due:
            return []
        if self.waiting:  # What is new gets all its tries.
            self.waiting, self.failures = deque([*self.owed, *self.waiting], MAX_WAITING), 0
        self.taken = [c for c in self.waiting or self.owed if c.is_current() and is_ours(c)]
        self.waiting.clear()
        if self.taken:
            self.sent = now
        return [each.alert for each in self.taken]


class Notifier:
    def __init__(
        self, config: ConfigFile, store: Store, events: EventLog, devices: Devices, outlets: Outlets
    ) -> None:
        self._config, self._store, self._events, self._devices = config, store, events, devices
        self.outlets = outlets
        # Gives the page on which an alert can be dealt with, or ''.
        self.link_to: Callable[[Alert], str] = lambda alert: ""
        # How often the dashboards have been told to ring.
        self.bells = 0
        self._new: deque[_Candidate] = deque(maxlen=MAX_WAITING)
        # By outlet and alert, what another device has claimed. It is under the store's lock.
        self._left_to_others: dict[tuple[str, str], _Candidate] = {}
        # Only `step` touches these.
        self._stepping = threading.Lock()
        self._candidates: deque[_Candidate] = deque(maxlen=MAX_WAITING)
        self._batches: dict[str, AlertBatch] = {}
        self._bell = AlertBatch()

    def add(
        self, alert: Alert, origin: str, is_current: Callable[[], bool], *, lags: bool = False
    ) -> None:
        """Tell the human of something from the device `origin`, in a transaction or not.

        `is_current` is asked until then whether it still needs them, and must be quick. If it
        `lags`, it may say no for a while before it first says yes.
        """
        rings = not self._devices.recovering  # Otherwise it may have rung before the restore.
        candidate = _Candidate(
            alert, origin, lambda: bool(attempted(is_current)), LAG_S if lags else 0, rings
        )
        with self._store.transaction(durable=False):
            self._store.after_commit(lambda: self._new.append(candidate))
            self._store.announce(_ALERTS)

    def take_owed(self) -> list[str]:
        """The alerts whose push was failing when the last daemon ended. Each can be added again."""
        with self._store.transaction():
            rows = self._store.all("SELECT outlet, alert FROM notified WHERE outlet GLOB 'owed *'")
            for owed, alert in rows:
                self._forget(owed, [alert])
        return list(dict.fromkeys(alert for _, alert in rows))

    def note_caller(self, env: Mapping[str, str]) -> None:
        self.outlets.desktop.note(env)

    def test(self) -> None:
        """Send through every outlet at once, and wait. The reports then say how it went."""
        words = "This is a test. Notifications work."
        alert = Alert("test", Need.WROTE, "hcom", self._devices.own_name, words)
        told, outlets = Notification.of([alert]), self.outlets.usable(self._config.load())
        senders = [self._send(each, told, AlertBatch()) for each in outlets]
        self._ring()
        for sender in senders:
            sender.join()

    def run(self, waiter: Waiter) -> None:
        while True:
            self._store.wait(waiter, [_ALERTS], lambda: bool(self._new))
            while attempted(self.step, time.monotonic()) is not False:
                self._store.wait(waiter, [], lambda: None, time.monotonic() + TICK_S)

    def finish(self) -> None:
        """Send all that waits now: the daemon is stopping, and the next would not know of it."""
        now = time.monotonic()
        deadline = now + FINISH_S
        while attempted(self.step, now) and time.monotonic() < deadline:
            now += LONGEST_S
            for sender in filter(None, [each.sender for each in self._batches.values()]):
                sender.join(max(0, deadline - time.monotonic()))
            if self._devices.recovering:
                return

    def step(self, now: float) -> bool:
        """Do what is due at `now`. Returns whether anything is left."""
        with self._stepping:
            return self._step(now)

    def _step(self, now: float) -> bool:
        with self._store.lock:
            self._candidates += self._new
            self._new.clear()
        if self._devices.recovering:  # This device's own claims may be on their way back.
            return bool(self._candidates)
        settings = self._config.last_good()
        if not settings[keys.NOTIFY]:
            self._candidates.clear()
        outlets = {each.key: each for each in self.outlets.usable(settings)}
        self._batches = {key: self._batches.get(key) or AlertBatch() for key in outlets}
        self._claim_what_is_due(outlets, now)
        if (alerts := self._bell.take(now)) and self._remember(_BELL, [a.id for a in alerts]):
            self._ring()
        for key, batch in self._batches.items():
            if alerts := batch.take(now, partial(self._is_ours, key)):
                fitted = [self._fitted(each, outlets[key]) for each in alerts]
                batch.sender = self._send(outlets[key], Notification.of(fitted), batch)
        batches = self._bell, *self._batches.values()
        return bool(self._candidates) or any(b.is_sending or b.waiting or b.owed for b in batches)

    def _fitted(self, alert: Alert, outlet: Outlet) -> Alert:
        """A phone hears from every device, so there even this one's agents are given theirs."""
        agent = alert.agent
        if outlet.shared_as and self._devices.members and ":" not in agent:
            agent = f"{agent}:{alert.device}"
        return msgspec.structs.replace(alert, agent=agent, link=self.link_to(alert))

    def _claim_what_is_due(self, outlets: dict[str, Outlet], now: float) -> None:
        due: dict[str, list[_Candidate]] = {key: [] for key in outlets}
        left = []
        for each in self._candidates:
            each.came = now if each.came is None else each.came
            if not each.is_current():
                if each.current_since is None and now < each.came + each.patience:
                    left.append(each)
                continue
            if each.current_since is None:
                each.current_since = now
            waited = now - each.current_since - FIRST_WAIT_S
            if waited >= 0 and each.rings:
                each.rings = False
                self._bell.add(each, now)
            if each.only:
                each.settled |= outlets.keys() - {each.only}
                waited += TURN_S  # The device before it has had its turn.
            for key in outlets.keys() - each.settled:
                if waited >= (self._turn(each.origin) if outlets[key].shared_as else 0):
                    each.settled.add(key)
                    due[key].append(each)
            if waited < 0 or outlets.keys() - each.settled:
                left.append(each)
        self._candidates = deque(left, MAX_WAITING)
        for key, candidates in due.items():
            for each in self._claim(key, candidates) if candidates else ():
                self._batches[key].add(each, now)

    def _turn(self, origin: str) -> float:
        if origin == HERE:
            return 0
        own, others = self._devices.own_fingerprint, self._devices.online - {origin}
        return TURN_S * (1 + sum(other < own for other in others))

    def _claim(self, outlet: str, candidates: list[_Candidate]) -> list[_Candidate]:
        """Those that nobody had claimed."""
        with self._store.transaction():
            free = {each.alert.id: each for each in candidates if self._is_free(outlet, each)}
            self._tell_devices(outlet, list(free))
        return list(free.values())

    def _tell_devices(self, outlet: str, alerts: list[str], *, failed: bool = False) -> None:
        for start in range(0, len(alerts), MAX_CLAIMED):
            ids = alerts[start : start + MAX_CLAIMED]
            self._events.emit(Notified(outlet=outlet, alerts=ids, failed=failed))

    def _is_ours(self, outlet: str, candidate: _Candidate) -> bool:
        return outlet not in candidate.given_back or self._is_free(outlet, candidate)

    def _is_free(self, outlet: str, candidate: _Candidate) -> bool:
        """One that is not is kept, in case its claim is given back."""
        with self._store.lock:
            if not self._was_told(outlet, candidate.alert.id):
                return True
            if candidate.takeovers < MAX_TAKEOVERS:
                self._left_to_others[outlet, candidate.alert.id] = candidate
            if len(self._left_to_others) > MAX_WAITING:
                del self._left_to_others[next(iter(self._left_to_others))]
            return False

    def _take_over(self, outlet: str, alerts: list[str], origin: str) -> None:
        for alert in alerts:
            if left := self._left_to_others.pop((outlet, alert), None):
                again = _Candidate(left.alert, origin, left.is_current, patience=0, rings=False)
                again.only, again.takeovers = outlet, left.takeovers + 1
                self._new.append(again)

    def on_notified(self, entry: StoredEvent, claim: Notified) -> None:
        if entry.origin != HERE and claim.outlet in (DESKTOP, COMMAND):
            return  # Each device has its own.
        # Each is kept with its device, which can then give back no claim but its own.
        claims = [f"{alert} {entry.origin}" for alert in claim.alerts]
        if not claim.failed:
            self._remember(claim.outlet, claims)
            return
        self._forget(claim.outlet, claims)
        if entry.origin != HERE:
            self._store.after_commit(
                lambda: self._take_over(claim.outlet, claim.alerts, entry.origin)
            )
            self._store.announce(_ALERTS)

    def _was_told(self, outlet: str, alert: str) -> bool:
        """The range takes in the alert with a space and any device after it."""
        sql = "SELECT 1 FROM notified WHERE outlet = ?1 AND alert >= ?2 AND alert < ?2 || '!'"
        return bool(self._store.one(sql, outlet, alert))

    def _remember(self, outlet: str, alerts: Sequence[str]) -> bool:
        """Returns whether any was new to that outlet."""
        with self._store.transaction(durable=False):
            sql = "SELECT 1 FROM notified WHERE outlet = ? AND alert = ?"
            new = [each for each in dict.fromkeys(alerts) if not self._store.one(sql, outlet, each)]
            for alert in new:
                self._store.run("INSERT INTO notified VALUES (?, ?)", outlet, alert)
            sql = "DELETE FROM notified WHERE rowid <= (SELECT max(rowid) FROM notified) - ?"
            self._store.run(sql, MAX_CLAIMS_KEPT)
        return bool(new)

    def _forget(self, outlet: str, alerts: Sequence[str]) -> None:
        with self._store.transaction(durable=False):
            for alert in alerts:
                self._store.run(
                    "DELETE FROM notified WHERE (outlet, alert) = (?, ?)", outlet, alert
                )

    def _ring(self) -> None:
        self.bells += 1
        self._store.announce(AGENTS)

    def _note_push(self, outlet: str, pushed: list[_Candidate], has_failed: bool) -> None:
        """The first failure gives a claim back, and a success after that makes it again."""
        with self._store.transaction():
            note = self._remember if has_failed else self._forget
            note(_OWED + outlet, [each.alert.id for each in pushed])
            changed = [each for each in pushed if (outlet in each.given_back) != has_failed]
            self._tell_devices(outlet, [each.alert.id for each in changed], failed=has_failed)
        for each in changed:
            each.given_back ^= {outlet}

    def _send(self, outlet: Outlet, told: Notification, batch: AlertBatch) -> threading.Thread:
        def send() -> None:
            if failure := self.outlets.attempt(outlet, told):
                log.warning("%s failed: %s", outlet.name, failure)
            # A command that fails may have done its work, and so may a push that timed out.
            is_owed = bool(failure and outlet.shared_as and not failure.timed_out)
            if outlet.shared_as:
                attempted(self._note_push, outlet.key, batch.taken, is_owed)
            batch.note(is_owed)

        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        return sender
