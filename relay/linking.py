"""One link to a broker, joined to the protocol: publishing its frames, and telling it the news.

Everything here is guarded by the application's lock, except that a link is never started or
stopped with that lock held, since its thread needs it.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Protocol

from relay.address import Broker
from relay.errors import CutOff, RelayError
from relay.interface import HOST_KEY, BrokerStatus
from relay.packets import BrokerMessage
from relay.protocol import Sync
from relay.protocol.arrivals import Inbound
from relay.protocol.audit import ReadBack
from relay.protocol.collector import Fetch
from relay.protocol.identity import printable
from relay.protocol.links import PING, Durability, Link
from relay.protocol.pace import PUBLIC_RATE

# Catching up commits after this many bytes of entries, and then leaves the application's lock free
# for this many seconds: the lock is not fair, and would come straight back to the link's thread.
STEP_BYTES, REST = 32 * 1024, 0.001
CONNECTING = RelayError("Connecting to the broker.")


class Attempt(Protocol):
    def __call__(self, step: Callable[[Sync], None], *, durable: bool = True) -> None:
        """Run a step in a transaction, and then publish what it made."""


class Tap(Protocol):
    """Bulk transfer, which shares the links. It is called without the application's lock."""

    def takes(self, message: BrokerMessage) -> bool: ...

    def confirms(self, topic: str) -> bool: ...

    def hand_over(self) -> bool:
        """As `Sync.hand_over`."""


class LinkDriver:
    """Joins one `BrokerLink` to the protocol, until it is `detach`ed."""

    def __init__(
        self,
        key: str,
        broker: Broker,
        lock: AbstractContextManager[object],
        sync: Callable[[], Sync | None],
        attempt: Attempt,
        confirmation: threading.Event,
        tap: Tap,
    ) -> None:
        from relay.transport import BrokerLink, Inspector  # These load paho and ssl.

        self.key, self.broker = key, broker
        self._lock, self._sync, self._attempt = lock, sync, attempt
        self._confirmation, self._tap = confirmation, tap
        self.connected_at, self.broke_at = 0.0, -math.inf
        self.up, self._attached = False, True
        self.trouble = CONNECTING
        self._fetch: Fetch | None = None
        self._reading: ReadBack | None = None
        self._prepared: Sync | None = None
        self._cut_off = False  # By the broker, with no failure to reach it since.
        self._inspector = Inspector(broker, lambda: self._tell(self._inspected))
        current = sync()
        assert current
        topics, self.relay_id = current.state.topics, current.state.group.relay_id
        self.transport = BrokerLink(broker, topics.subscriptions, self, topics.will)

    def detach(self) -> None:
        self.up = self._attached = False

    def stop(self) -> None:
        self._inspector.stop()
        self.transport.stop()

    def status(self, sync: Sync) -> BrokerStatus:
        status = BrokerStatus(self.key, self.broker.display, unfit=self._inspector.lack)
        link = sync.state.links.get(self.key)
        if not (link and link.up):
            return replace(status, trouble=self.trouble)
        peers = sync.state.online_on(link)
        others = {other for other in sync.state.live if not other.pulse.stalled} - {link}
        return replace(
            status,
            url=self.transport.url or status.url,
            connected=True,
            answering=not link.pulse.stalled,
            round_trip=link.pulse.round_trip,
            rate_limit=link.outbox.pace.rate,
            members=tuple(printable(peer.device) for peer in peers),
            only_here=tuple(printable(p.device) for p in peers if others.isdisjoint(p.on)),
            proxy=self.transport.proxy,
        )

    def bring_up(self, sync: Sync) -> None:
        """Tell the protocol what is known of this broker, and that it can be used."""
        link, broker = sync.link(self.key), self.broker
        if not self.up or link.up:
            return
        if self._prepared is not sync:
            self._prepared = sync
            rate = sync.state.journal.records("pace", int).get(broker.display.encode())
            ceiling = PUBLIC_RATE if broker.public else None
            link.outbox.pace.begin(rate, ceiling=ceiling, learns=not broker.pinned)
        if self._cut_off:
            self._cut_off = False
            link.outbox.pace.strike()
        self.keep_pace(sync)
        link.durability = self._durability(sync)
        is_hosted = self.key.startswith(HOST_KEY)
        link.pulse.constant = is_hosted and link.durability is Durability.EMBEDDED
        sync.link_up(link, self.transport.round_trip)

    def keep_pace(self, sync: Sync) -> None:
        if self._prepared is not sync:  # Its pace is not this broker's.
            return
        if rate := sync.link(self.key).outbox.pace.rate:
            sync.state.journal.put("pace", self.broker.display.encode(), rate)
        else:
            sync.state.journal.drop("pace", self.broker.display.encode())

    def send(self, message: BrokerMessage) -> None:
        if message is PING:
            self.transport.ping(self._answered)
        else:
            self.transport.publish(message.topic, message.payload, retain=message.retained)

    def follow(self, sync: Sync) -> None:
        """Fetch the pages that the protocol wants, and look into frames that it found lost."""
        if (link := sync.state.links.get(self.key)) is None:
            return
        fetch, pace = sync.repair.collectors[link].fetch, link.outbox.pace
        if fetch is not self._fetch:
            self._fetch = fetch
            self.transport.watch(fetch.topics if fetch else "")
        if (reading := sync.parking.at[link].audit.reading) is not self._reading:
            if self._reading:
                self.transport.unsubscribe(self._reading.topics)
            if reading:
                self.transport.subscribe(reading.topics)
            self._reading = reading
        if self._inspector.lack:
            pace.acquit()
        elif pace.losses > 1:  # One may be a restart of the broker.
            pace.losses = 0
            self._inspector.suspect()

    def _durability(self, sync: Sync) -> Durability:
        if self.key == HOST_KEY + printable(sync.state.me.device):
            return Durability.OWN
        if self.broker.public:
            return Durability.PUBLIC
        listed = any(each.key == self.key and not each.host for each in sync.directory.brokers)
        embedded = self.key.startswith(HOST_KEY) or (self.broker.pinned and not listed)
        return Durability.EMBEDDED if embedded else Durability.OUTSIDE

    def _inspected(self, sync: Sync, link: Link) -> None:
        link.outbox.pace.acquit()
        sync.state.journal.drop("pace", self.broker.display.encode())
        sync.state.changed = True

    def _answered(self) -> None:
        self._tell(Sync.answered)

    def _tell(self, step: Callable[[Sync, Link], None]) -> None:
        with self._lock:
            if self._attached:
                self._attempt(lambda sync: step(sync, sync.link(self.key)), durable=False)

    # What the link calls, on its own thread.

    def link_up(self) -> None:
        with self._lock:
            if self._attached:
                self.up, self.connected_at = True, time.monotonic()
                self._attempt(self.bring_up)

    def link_down(self, reason: RelayError) -> None:
        with self._lock:
            if self.up:
                self.broke_at = time.monotonic()
            self.up, self._cut_off, self.trouble = False, isinstance(reason, CutOff), reason
            self._tell(Sync.link_down)

    def link_confirmed(self, topics: list[str]) -> None:
        if topics := [topic for topic in topics if not self._tap.confirms(topic)]:
            self._tell(lambda sync, link: sync.confirmed(link, topics))
        self._confirmation.set()

    def link_congested(self) -> None:
        self._tell(lambda sync, link: sync.liveness.congested(link))

    def link_received(self, messages: list[BrokerMessage]) -> None:
        if not (messages := [each for each in messages if not self._tap.takes(each)]):
            return
        with self._lock:
            sync = self._sync()
            if not (self._attached and sync and (link := sync.state.links.get(self.key))):
                return
            steps = _in_steps(sync.open(link, messages))
            if self._reading:
                self._confirmation.set()
        for inbound, size in steps:
            with self._lock:
                if self._attached and self._sync() is sync:
                    durable = any(item.matters for item in inbound)
                    self._attempt(partial(Sync.receive, inbound=inbound), durable=durable)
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
