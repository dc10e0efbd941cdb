"""Putting bulk frames on a node's links, behind the conversation's and within each broker's pace.

The protocol's state is only read here, and a stale reading costs one lost frame. So the
application's lock is taken for nothing but counting a publish.
"""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager

from relay.bulk.exchange import LOOK_EVERY, Silent, Stop, TransferStopped
from relay.bulk.wire import BulkFrame, Carry, PairKeys
from relay.linking import LinkDriver
from relay.protocol.links import Link
from relay.protocol.state import GroupState, PeerState
from relay.runtime import Runtime

# Of a broker's rate limit. The rest is kept for the conversation.
SHARE = 0.7


class Carrier:
    def __init__(self, runtime: Runtime, lock: AbstractContextManager[object]) -> None:
        self._runtime, self._lock = runtime, lock
        self._keys: dict[tuple[bytes, bytes], PairKeys] = {}
        self._last_turn: dict[str, float] = {}

    @property
    def state(self) -> GroupState:
        if (sync := self._runtime.sync()) is None:
            raise Silent("This device is in no group.")
        return sync.state

    def peer(self, device: bytes) -> PeerState:
        if (peer := self.state.peers.get(device)) is None:
            raise Silent("That device is no member.")
        return peer

    def tagged(self, tag: bytes) -> PeerState | None:
        peers = list(self.state.peers.values())
        return next((peer for peer in peers if tag and peer.device.startswith(tag)), None)

    def keys(self, device: bytes) -> PairKeys:
        """Also of a former member, so that what was parked for it can be erased."""
        me, theirs = self.state.me, self.state.roster.keys.get(device)
        if theirs is None:
            raise Silent("That device is no member.")
        if (me.device, device) not in self._keys:
            self._keys[me.device, device] = PairKeys.between(me, theirs)
        return self._keys[me.device, device]

    def driver(self, link: Link) -> LinkDriver:
        driver = self._runtime.drivers.get(link.key)
        if not (driver and link.up):
            raise Silent("The broker is out of reach.")
        return driver

    def route(self, device: bytes) -> tuple[Link, Sequence[bytes]]:
        """The link to leave by, and the devices on the way, the last of which is `device`."""
        peer = self.peer(device)
        if not (peer.online and (route := peer.route)):
            raise Silent("That device is offline.")
        return route.link, (*route.through, device)

    def await_turn(self, link: Link, stop: Stop = lambda: False) -> None:
        """Return once one publish may go, having counted it."""
        pace = link.outbox.pace
        while True:
            self.driver(link)
            with self._lock:
                due, now = 0.0, time.monotonic()
                if pace.rate:
                    due = self._last_turn.get(link.key, 0.0) + 1 / (SHARE * pace.rate)
                    due = max(due, pace.next(), now + LOOK_EVERY if len(link.outbox) else 0.0)
                if due <= time.monotonic():
                    self._last_turn[link.key] = now
                    pace.published()
                    return
            if stop():
                raise TransferStopped("The transfer was stopped.")
            time.sleep(min(LOOK_EVERY, due - now))

    def strike(self, link: Link) -> None:
        with self._lock:
            link.outbox.pace.strike()

    def send(self, link: Link, hops: Sequence[bytes], frame: BulkFrame) -> None:
        """After `await_turn`."""
        self.pass_on(link, hops, self.keys(hops[-1]).outward.seal(frame))

    def pass_on(self, link: Link, hops: Sequence[bytes], payload: bytes) -> None:
        if hops[1:]:
            payload = self.keys(hops[0]).outward.seal(Carry(list(hops[1:]), payload))
        self.peer(hops[-1])  # Nothing more goes to a device once it is removed.
        self.driver(link).transport.publish(self.state.topics.direct(hops[0]), payload)
