"""The relay as an application uses it: the protocol joined to a link, a clock and a database.

The application's lock guards everything here. Frames are published only after the transaction
that produced them has committed, and a rollback reloads the protocol from the journal. A link is
never started or stopped with the lock held, since its thread needs that lock.
"""

import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from relay.address import Broker
from relay.errors import CutOff, RelayError
from relay.interface import Event, Host, Member, Pruned, RelayStatus
from relay.packets import BrokerMessage
from relay.protocol import Identity, Journal, Replica, Sync, Token, World
from relay.protocol.arrivals import Inbound
from relay.protocol.collector import Fetch
from relay.protocol.identity import parse_fingerprint, printable
from relay.protocol.pace import PUBLIC_RATE, Pace

if TYPE_CHECKING:
    from relay.transport import BrokerLink


RECOVERY = 1.0  # Seconds of rest after a failed transaction, so that a full disk does not spin.
# Catching up commits after this many bytes of entries, and then leaves the application's lock free
# for this many seconds: the lock is not fair, and would come straight back to the link's thread.
STEP_BYTES, REST = 32 * 1024, 0.001
PRUNE_TIME = 0.003  # Seconds after which a batch of pruning starts on no further page.
PRUNE_EVENTS = 256  # Or this many own events, each of which the application may act on.
FAREWELL = 5.0  # Most seconds spent parking unasked, and again on the last frames.
JUST_NOW = 0.5  # Seconds for which a `park` that ran out of time is not tried again unasked.
PARK_RECHECK = 0.25  # Seconds between looks at whether members' answers have ended a wait to park.
OFF = RelayError("The relay is off.")
CONNECTING = RelayError("Connecting to the broker.")

log = logging.getLogger(__name__)


class Node:
    def __init__(self, db: sqlite3.Connection, keys_path: Path, app: Host) -> None:
        self._app, self._keys_path, self._journal = app, keys_path, Journal(db)
        self._world = World()
        self._connection: _LinkObserver | None = None
        self._connecting = threading.RLock()  # Taken before the application's lock.
        self._trouble = OFF
        self._presence: bytes | None = None
        self._committed_presence: bytes | None = None
        self._resume_at = math.inf  # When to tell a reloaded protocol that the link is up.
        self._wake_at = math.inf
        self._gave_up_at = -math.inf  # When `park` last ran out of time.
        self._wake = threading.Event()
        self._confirmation = threading.Event()
        self._closed = False
        with app.lock:
            self._replica = Replica(Identity.load(keys_path), self._journal, app, self._world)
        self._clock = threading.Thread(target=self._run_timers, name="relay-clock", daemon=True)
        self._clock.start()

    @property
    def fingerprint(self) -> str:
        return printable(self._replica.me.device)

    @property
    def relay_id(self) -> str | None:
        """Set from the start of a join, whether or not it has completed."""
        return self._replica.group.relay_id if self._replica.group else None

    @property
    def name(self) -> str:
        """Empty in no group. It can differ from the name asked for, if that was taken."""
        return self._replica.group.name if self._replica.group else ""

    @property
    def removed(self) -> bool:
        return bool(self._replica.sync and self._replica.sync.state.roster.excluded)

    @property
    def lost(self) -> bool:
        """From `reclaim` until a member has answered."""
        return bool(self._replica.group and self._replica.group.lost)

    @property
    def recovering(self) -> bool:
        """Whether events that this device wrote before a restore may be on their way back."""
        return bool(self._replica.sync and self._replica.sync.recovery.active)

    def elapsed(self) -> float:
        """Seconds by a stopwatch that is kept in the database, and that no wrong clock moves."""
        return self._replica.stopwatch.read()

    def create(self, name: str) -> str:
        with self._entering():
            return self._replica.create(name)

    def adopt(self, relay_id: str, name: str) -> None:
        """Be alone in the group with this id, until `trust`."""
        with self._entering():
            self._replica.adopt(relay_id, name)

    def reclaim(self, relay_id: str, name: str) -> None:
        """Go back to a group with the keys of a member and an empty database."""
        with self._entering():
            self._replica.reclaim(relay_id, name)

    def suspect_restore(self) -> None:
        """Void the open tokens, and be `recovering` until members have had time to answer."""
        with self._change():
            if sync := self._replica.sync:
                sync.doubt()

    def join(self, token: Token, name: str) -> None:
        """Ask to be admitted, once connected and for as long as the token lasts. See `status`."""
        with self._entering():
            self._replica.join(token, name)

    def invite(self, broker: Broker, *, expires: float = 3600, uses: int = 1) -> str:
        with self._change():
            return self._replica.invite(broker, expires, uses)

    def revoke_invites(self) -> int:
        """Void the tokens that this device made. Returns how many were open."""
        with self._change():
            return self._replica.require().membership.admission.void_invites("revoked")

    def trust(self, fingerprint: str) -> None:
        """Pair with a device, once it has trusted this one too."""
        device = parse_fingerprint(fingerprint)
        with self._change():
            self._replica.require().membership.trust(device)

    def admitted_through(self, fingerprint: str) -> list[Member]:
        """The members that a device admitted, at first hand or any other."""
        with self._app.lock:
            roster = self._replica.require().state.roster
            members = {member.fingerprint: member for member in self._replica.members()}
            chain = map(printable, roster.admitted_through(parse_fingerprint(fingerprint)))
            return [members[each] for each in chain if each in members]

    def remove(self, fingerprint: str, others: Sequence[str] = ()) -> None:
        """Ban devices. Those `admitted_through` them stay, unless they are among the `others`."""
        device, *more = map(parse_fingerprint, (fingerprint, *others))
        with self._change():
            self._replica.require().membership.remove(device, more)

    def rename(self, name: str) -> None:
        with self._change():
            self._replica.require().membership.rename(name)

    def leave(self) -> None:
        """Tell the group if the link is up, forget it, and make new keys. Needs the lock free."""
        with self._connecting:
            self._stop_link(leaving=True)
            with self._app.lock:
                with self._app.transaction():
                    self._journal.wipe()
                try:
                    self._replica.me = Identity.create(self._keys_path)
                finally:
                    self._reload()

    def connect(self, broker: Broker) -> None:
        """Start the link, or restart it on another broker. Needs the lock free."""
        from relay.transport import BrokerLink  # Only a device that connects loads paho and ssl.

        with self._connecting:
            self._stop_link(leaving=False)
            with self._app.lock:
                sync = self._replica.require()
                sync.paused = False
                topics = sync.state.topics
                connection = _LinkObserver(self, broker)
                connection.link = BrokerLink(broker, topics.subscriptions, connection, topics.will)
                self._connection, self._trouble = connection, CONNECTING
            connection.link.start()

    def park(self, timeout: float) -> bool:
        """Park what is unacknowledged. False if time ran out first. Needs the lock free.

        True means that no more can be parked: `status` says whether anything is left, and why.
        """
        deadline, done = time.monotonic() + timeout, True

        def step(sync: Sync) -> None:
            nonlocal done
            done = sync.hand_over()

        while True:
            with self._app.lock:
                self._confirmation.clear()
                done = True
                if self._replica.sync and self._replica.sync.state.up:
                    self._attempt(step, durable=False)
            if done or time.monotonic() >= deadline:
                self._gave_up_at = -math.inf if done else time.monotonic()
                return done
            self._confirmation.wait(min(PARK_RECHECK, deadline - time.monotonic()))

    def disconnect(self) -> None:
        """Park for a few seconds at most, say goodbye and stop the link. Needs the lock free."""
        with self._connecting:
            self._stop_link(leaving=False)

    def close(self) -> None:
        self.disconnect()
        self._closed = True
        self._wake.set()
        self._clock.join()

    def append(
        self,
        event: Event,
        *,
        permanent: bool = False,
        after: tuple[str, bytes] | None = None,
        urgent: bool = True,
    ) -> None:
        """Add an event to this device's log, inside the caller's transaction.

        A `permanent` event is never pruned and reaches later members too. `after` names an event,
        by author and id, that receivers apply first if they can get it. An event that is not
        `urgent` waits a moment to share a frame.
        """
        if sync := self._replica.sync:
            self._app.after_rollback(sync.state.logs.reload)
            self._app.after_commit(self._flush)
            parent = (parse_fingerprint(after[0]), after[1]) if after else None
            sync.feed.append(event, permanent, parent, urgent)

    def set_presence(self, state: bytes, *, urgent: bool) -> None:
        """Replace what others are told of this device, inside the caller's transaction or not."""
        with self._app.transaction(durable=False):
            if sync := self._replica.sync:
                sync.feed.set_presence(state, urgent)
            self._presence = state
            self._app.after_commit(self._keep_presence)
            self._app.after_rollback(self._undo_presence)

    def send_direct(self, fingerprint: str, kind: str, body: bytes) -> bool:
        """Send up to 2 MiB to one member, outside the logs. It is never stored, and may be lost.

        False if the member is not online, or too much is queued. Inside a transaction, it goes
        after the commit.
        """
        device = parse_fingerprint(fingerprint)
        with self._change(durable=False):
            sync = self._replica.sync
            return bool(sync and sync.direct.send(device, kind, body))

    def prune(self, age: float) -> Pruned:
        """Drop one brief batch of what is not permanent and has been held for `age` seconds."""
        own: list[bytes] = []
        with self._change(durable=False):
            self._replica.stopwatch.save()
            sync, until = self._replica.sync, time.monotonic() + PRUNE_TIME
            while sync and (page := sync.prune(age)) is not None:
                own += page
                if time.monotonic() > until or len(own) >= PRUNE_EVENTS:
                    return Pruned(own, more=True)
        return Pruned(own, more=False)

    def call_roll(self) -> None:
        """Ask every member to answer, which moves its `last_seen`."""
        with self._change(durable=False):
            if (sync := self._replica.sync) and sync.state.up:
                sync.liveness.hello()

    def acknowledged(self, event_id: bytes) -> set[str]:
        """The members known to hold this event of ours."""
        with self._app.lock:
            return self._replica.acknowledged(event_id)

    def crowded_out(self, event_id: bytes) -> set[str]:
        """The members for which this event of ours is not parked, as their mailbox is full."""
        with self._app.lock:
            return self._replica.crowded_out(event_id)

    def members(self) -> list[Member]:
        """The other devices in the group."""
        with self._app.lock:
            return self._replica.members()

    def status(self) -> RelayStatus:
        with self._app.lock:
            lack = self._connection.inspector.lack if self._connection else None
            return replace(self._replica.status(self._trouble), unfit=lack)

    @contextmanager
    def _change(self, *, durable: bool = True) -> Iterator[None]:
        with self._app.transaction(durable=durable):
            self._app.after_commit(self._flush)
            try:
                yield
            except RelayError:
                raise  # A refusal comes before any change, so memory is still right.
            except BaseException:
                self._app.after_rollback(self._reload)
                raise
            self._app.after_rollback(self._reload)

    @contextmanager
    def _entering(self) -> Iterator[None]:
        with self._change():
            yield
            self._restore_presence()

    def _keep_presence(self) -> None:
        self._committed_presence = self._presence
        self._flush()

    def _undo_presence(self) -> None:
        self._presence = self._committed_presence
        self._restore_presence()

    def _restore_presence(self) -> None:
        if self._replica.sync and self._presence is not None:
            self._replica.sync.feed.set_presence(self._presence, urgent=False)

    def _reload(self) -> None:
        old = self._replica.sync
        self._replica = Replica(self._replica.me, self._journal, self._app, self._world)
        if old and (sync := self._replica.sync):
            sync.paused = old.paused
            sync.state.stamp = max(sync.state.stamp, old.state.stamp)
        self._restore_presence()
        if self._connection:
            self._resume_at = time.monotonic() + RECOVERY
        self._wake.set()
        self._announce()

    def _flush(self) -> None:
        """Publish what is ready, and make sure that the clock wakes for the rest."""
        if (sync := self._replica.sync) is None:
            return
        for topic, payload, retain in sync.outgoing():
            if self._connection:
                self._connection.link.publish(topic, payload, retain=retain)
        if self._connection:
            self._connection.follow(sync.repair.collector.fetch)
            self._connection.explain_losses(sync.state.outbox.pace)
        deadline = sync.deadline()
        if deadline is not None and deadline < self._wake_at:
            self._wake_at = deadline
            self._wake.set()
        if sync.state.changed:
            sync.state.changed = False
            self._announce()

    def _announce(self) -> None:
        try:
            self._app.changed()
        except Exception:  # What is committed stands, and the clock's thread must live on.
            log.exception("The application failed to take in a change of the relay")

    def _attempt(self, step: Callable[[Sync], None], *, durable: bool = True) -> None:
        """Run a step that nobody waits for. If it fails, the protocol retries what was lost."""
        try:
            with self._change(durable=durable):
                if self._replica.sync:
                    step(self._replica.sync)
        except Exception as error:
            log.exception("The relay could not store a change")
            self._trouble = RelayError(f"The relay could not store a change: {error}")
            self._resume_at = time.monotonic() + RECOVERY
            self._reload()

    def _link_up(self, sync: Sync) -> None:
        if self._connection and self._connection.up and not sync.state.up:
            self._connection.prepare(sync)
            sync.link_up()

    def _resume(self, sync: Sync) -> None:
        self._link_up(sync)
        if connection := self._connection:  # What was parked for us may have been rolled back.
            self._app.after_commit(connection.link.fetch_retained)

    def _run_timers(self) -> None:
        while not self._closed:
            with self._app.lock:
                self._wake.clear()
                if self._resume_at <= time.monotonic():
                    self._resume_at = math.inf
                    self._attempt(self._resume)
                if self._next_tick() <= time.monotonic():
                    self._attempt(Sync.tick)
                self._wake_at = min(self._next_tick(), self._resume_at)
                wait = self._wake_at - time.monotonic()
            if not self._closed:
                self._wake.wait(None if wait == math.inf else wait)

    def _next_tick(self) -> float:
        deadline = self._replica.sync.deadline() if self._replica.sync else None
        resting = self._resume_at < math.inf
        return math.inf if deadline is None or resting else deadline

    def _stop_link(self, *, leaving: bool) -> None:
        if (connection := self._connection) is None:
            return
        if time.monotonic() > self._gave_up_at + JUST_NOW:
            self.park(FAREWELL)
        with self._app.lock:
            connection.up = False
            self._attempt(connection.keep_pace, durable=False)
            self._attempt(lambda sync: sync.say_goodbye(leaving=leaving))
        patience = time.monotonic() + FAREWELL
        while time.monotonic() < patience:
            with self._app.lock:
                due = self._replica.sync.state.outbox.next() if self._replica.sync else None
                self._flush()
            if due is None:
                break
            time.sleep(max(0, due - time.monotonic()))
        with self._app.lock:
            self._connection = None
            self._went_down(OFF)
        connection.inspector.stop()
        connection.link.stop()

    def _went_down(self, reason: RelayError) -> None:
        self._trouble = reason
        if self._replica.sync:
            self._replica.sync.link_down()
            self._flush()


class _LinkObserver:
    """Listens to one link, and ignores it once the node has moved on to another."""

    link: "BrokerLink"

    def __init__(self, node: Node, broker: Broker) -> None:
        from relay.transport import Inspector

        self._node, self._broker, self.up = node, broker, False
        self.inspector = Inspector(broker, lambda: self._tell(self._inspected))
        self._fetch: Fetch | None = None
        self._prepared: Sync | None = None
        self._cut_off = False  # By the broker, with no failure to reach it since.

    def prepare(self, sync: Sync) -> None:
        """Tell the protocol what is known of this broker, and keep what it has learnt."""
        broker, outbox = self._broker, sync.state.outbox
        if self._prepared is not sync:
            self._prepared = sync
            rate = sync.state.journal.records("pace", int).get(broker.display.encode())
            ceiling = PUBLIC_RATE if broker.public else None
            outbox.pace.begin(rate, ceiling=ceiling, learns=not broker.pinned)
        if self._cut_off:
            self._cut_off = False
            outbox.pace.strike()
        self.keep_pace(sync)
        outbox.round_trip, sync.mailbox.shared = self.link.round_trip, broker.public

    def keep_pace(self, sync: Sync) -> None:
        if self._prepared is not sync:  # Its pace is not this broker's.
            return
        if rate := sync.state.outbox.pace.rate:
            sync.state.journal.put("pace", self._broker.display.encode(), rate)
        else:
            sync.state.journal.drop("pace", self._broker.display.encode())

    def explain_losses(self, pace: Pace) -> None:
        if self.inspector.lack:
            pace.acquit()
        elif pace.losses > 1:  # One may be a restart of the broker.
            pace.losses = 0
            self.inspector.suspect()

    def _inspected(self, sync: Sync) -> None:
        sync.state.outbox.pace.acquit()
        sync.state.journal.drop("pace", self._broker.display.encode())
        sync.state.changed = True

    def follow(self, fetch: Fetch | None) -> None:
        if fetch is not self._fetch:
            self._fetch = fetch
            self.link.watch(fetch.topics if fetch else "")

    def link_up(self) -> None:
        node = self._node
        with node._app.lock:
            if node._connection is self:
                self.up = True
                node._attempt(node._link_up)

    def link_down(self, reason: RelayError) -> None:
        with self._node._app.lock:
            if self._node._connection is self:
                self.up, self._cut_off = False, isinstance(reason, CutOff)
                self._node._went_down(reason)

    def link_confirmed(self, topics: list[str]) -> None:
        self._tell(lambda sync: sync.confirmed(topics))
        self._node._confirmation.set()

    def link_congested(self) -> None:
        self._tell(lambda sync: sync.liveness.congested())

    def _tell(self, step: Callable[[Sync], None]) -> None:
        with self._node._app.lock:
            if self._node._connection is self:
                self._node._attempt(step, durable=False)

    def link_received(self, messages: list[BrokerMessage]) -> None:
        node = self._node
        with node._app.lock:
            sync = node._replica.sync
            if node._connection is not self or sync is None:
                return
            steps = _in_steps(sync.open(messages))
        for inbound, size in steps:
            with node._app.lock:
                if node._connection is self:
                    durable = any(item.matters for item in inbound)
                    node._attempt(partial(Sync.receive, inbound=inbound), durable=durable)
            if size >= STEP_BYTES:
                time.sleep(REST)


def _in_steps(inbound: list[Inbound]) -> list[tuple[list[Inbound], int]]:
    """What each transaction takes in, and the size of its entries."""
    steps, step, size = [], [], 0
    for item in inbound:
        step.append(item)
        size += sum(run.size for run in item.frame.runs) if item.frame else 0
        if size >= STEP_BYTES:
            steps.append((step, size))
            step, size = [], 0
    return [*steps, (step, size)] if step else steps
