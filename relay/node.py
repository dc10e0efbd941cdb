"""The relay as an application uses it: the protocol joined to links, a clock and a database.

The application's lock guards everything here. Frames are published only after the transaction
that produced them has committed, and a rollback reloads the protocol from the journal. A link is
never started or stopped with the lock held, since its thread needs that lock.
"""

import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from relay.address import Broker
from relay.errors import BadBrokerList, RelayError
from relay.interface import DeviceKey, Event, GroupBroker, Host, Member, Pruned, RelayStatus
from relay.linking import CONNECTING, LinkDriver
from relay.protocol import Identity, Journal, Replica, Sync, Token, World
from relay.protocol.identity import application_purpose, parse_fingerprint, printable
from relay.protocol.links import ONLY

MAX_DIALLED = 96  # Every outside broker, and one for each member.
RECOVERY = 1.0  # Seconds of rest after a failed transaction, so that a full disk does not spin.
PRUNE_TIME = 0.003  # Seconds after which a batch of pruning starts on no further page.
PRUNE_EVENTS = 256  # Or this many own events, each of which the application may act on.
FAREWELL = 5.0  # Most seconds spent parking unasked, and again on the last frames.
JUST_NOW = 0.5  # Seconds for which a `park` that ran out of time is not tried again unasked.
PARK_RECHECK = 0.25  # Seconds between looks at whether members' answers have ended a wait to park.
OFF = RelayError("The relay is off.")

log = logging.getLogger(__name__)


class Node:
    def __init__(self, db: sqlite3.Connection, keys_path: Path, app: Host) -> None:
        self._app, self._keys_path, self._journal = app, keys_path, Journal(db)
        self._world = World()
        self._drivers: dict[str, LinkDriver] = {}
        self._stopping: list[threading.Thread] = []
        self._connecting = threading.RLock()  # Taken before the application's lock.
        self._failure: RelayError | None = None  # Of a transaction, until the protocol resumes.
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
        self._brokers = self._replica.brokers()  # As the application last heard.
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

    def invite(self, broker: Broker | None = None, *, expires: float = 3600, uses: int = 1) -> str:
        """A token with the group's running brokers. `broker` goes first, login and all."""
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
            self._stop_links(leaving=True)
            with self._app.lock:
                with self._app.transaction():
                    self._journal.wipe()
                try:
                    self._replica.me = Identity.create(self._keys_path)
                finally:
                    self._reload()

    def brokers(self) -> list[GroupBroker]:
        """The group's brokers, and those of a token until its maker has been heard."""
        with self._app.lock:
            return self._replica.brokers()

    def add_broker(self, broker: Broker) -> None:
        """List an outside broker for the whole group, in place of any with one of its URLs.

        Only its URLs, login and CA are shared.
        """
        with self._change():
            self._replica.change_brokers(lambda directory: directory.add(broker))

    def remove_broker(self, url: str) -> None:
        with self._change():
            self._replica.change_brokers(lambda directory: directory.remove(url))

    def announce_hosting(self, urls: Sequence[str], *, running: bool) -> None:
        """Say where this device's own broker is, or would be. No URLs withdraw that.

        Each URL has the pin. Saying the same again changes nothing.
        """
        with self._change():
            self._replica.change_brokers(lambda directory: directory.announce(urls, running))

    def follow_token(self, token: Token) -> None:
        """Add the brokers in a token of this group to `brokers`, on this device alone."""
        with self._change():
            self._replica.follow(token)

    def connect(self, broker: Broker) -> None:
        """Use this one broker alone, starting afresh. Needs the lock free."""
        with self._connecting:
            self._stop_links(leaving=False)
            self.dial({ONLY: broker})

    def dial(self, brokers: Mapping[str, Broker]) -> None:
        """Be connected to just these, each under its `GroupBroker.key` or a name of your own.

        A link whose key and settings are the same as before is not disturbed. This waits for no
        broker, but needs the lock free.
        """
        if len(brokers) > MAX_DIALLED:
            raise BadBrokerList(f"A device may dial {MAX_DIALLED} brokers at once.")
        with self._connecting:
            with self._app.lock:
                sync = self._replica.require()
                if not self._drivers:
                    sync.paused = False
                old = [d for key, d in self._drivers.items() if brokers.get(key) != d.broker]
                for driver in old:
                    self._retire(driver)
                parts = self._app.lock, self._sync, self._attempt, self._confirmation
                new = [
                    LinkDriver(key, broker, *parts)
                    for key, broker in brokers.items()
                    if key not in self._drivers
                ]
                self._drivers.update({driver.key: driver for driver in new})
                if old or new:
                    self._announce()
            for driver in new:
                driver.transport.start()
            self._stop_in_background(old)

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
        """Park for a few seconds at most, say goodbye and stop the links. Needs the lock free."""
        with self._connecting:
            self._stop_links(leaving=False)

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

    def device_keys(self) -> list[DeviceKey]:
        """Of every device that was ever admitted, this one included."""
        with self._app.lock:
            return self._replica.device_keys()

    def sign(self, purpose: str, data: bytes) -> bytes:
        """Sign with this device's key, for `verify_statement`. It serves no other purpose."""
        return self._replica.me.sign(application_purpose(purpose), data)

    def status(self) -> RelayStatus:
        with self._app.lock:
            sync, drivers = self._replica.sync, self._drivers.values()
            brokers = tuple(driver.status(sync) for driver in drivers) if sync else ()
            troubles = [driver.trouble for driver in drivers] or [OFF]
            trouble = next((each for each in troubles if each is not CONNECTING), CONNECTING)
            return replace(self._replica.status(self._failure or trouble), brokers=brokers)

    def _sync(self) -> Sync | None:
        return self._replica.sync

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
        if self._drivers:
            self._resume_at = time.monotonic() + RECOVERY
        self._wake.set()
        self._announce()

    def _flush(self) -> None:
        """Publish what is ready, and make sure that the clock wakes for the rest."""
        if (sync := self._replica.sync) is None:
            return
        for link, message in sync.outgoing():
            if driver := self._drivers.get(link.key):
                driver.send(message)
        for driver in self._drivers.values():
            driver.follow(sync)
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
            if (brokers := self._replica.brokers()) != self._brokers:
                self._brokers = brokers
                self._app.brokers_changed()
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
            self._failure = RelayError(f"The relay could not store a change: {error}")
            self._resume_at = time.monotonic() + RECOVERY
            self._reload()

    def _resume(self, sync: Sync) -> None:
        self._failure = None
        for driver in self._drivers.values():
            driver.bring_up(sync)
            # What was parked for us may have been rolled back.
            self._app.after_commit(driver.transport.fetch_retained)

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

    def _retire(self, driver: LinkDriver) -> None:
        def step(sync: Sync) -> None:
            driver.keep_pace(sync)
            for message in sync.retire(sync.link(driver.key)):
                self._app.after_commit(partial(driver.send, message))

        driver.detach()
        del self._drivers[driver.key]
        self._attempt(step, durable=False)

    def _stop_in_background(self, drivers: list[LinkDriver]) -> None:
        """Hanging up waits for the broker, and a silent one must hold up nothing."""
        self._stopping = [thread for thread in self._stopping if thread.is_alive()]
        for driver in drivers:
            self._stopping.append(threading.Thread(target=driver.stop, name="hang-up", daemon=True))
            self._stopping[-1].start()

    def _stop_links(self, *, leaving: bool) -> None:
        if drivers := list(self._drivers.values()):
            self._say_goodbye(drivers, leaving)
        self._stop_in_background(drivers)
        for thread in self._stopping:
            thread.join()

    def _say_goodbye(self, drivers: list[LinkDriver], leaving: bool) -> None:
        if time.monotonic() > self._gave_up_at + JUST_NOW:
            self.park(FAREWELL)
        with self._app.lock:
            for driver in drivers:
                driver.detach()
                self._attempt(driver.keep_pace, durable=False)
            self._attempt(lambda sync: sync.say_goodbye(leaving=leaving))
        patience = time.monotonic() + FAREWELL
        while time.monotonic() < patience:
            with self._app.lock:
                self._flush()
                links = self._replica.sync.state.links.values() if self._replica.sync else ()
                due = min(filter(None, (link.outbox.next() for link in links)), default=None)
            if due is None:
                break
            time.sleep(max(0, due - time.monotonic()))
        with self._app.lock:
            self._drivers, self._failure = {}, None
            if sync := self._replica.sync:
                for link in sync.state.links.values():
                    sync.link_down(link)
                self._flush()
