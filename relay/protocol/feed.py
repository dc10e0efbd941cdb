"""Sending our own new entries and presence to the members that are online.

Each entry is pushed once: at once when idle, in batches under load. A member that misses it, or
falls a whole window behind, is only told our heads, and fetches the rest at its own pace.
"""

import math
import zlib
from collections import deque

from relay.errors import PresenceTooLarge
from relay.interface import Event
from relay.protocol import frames
from relay.protocol.frames import Frame, Opening, Position, Run
from relay.protocol.links import Link
from relay.protocol.liveness import Liveness
from relay.protocol.logs import ChainedLog, pieces
from relay.protocol.parking import Parking
from relay.protocol.state import GroupState, PeerState

# In seconds.
GAP = 0.002  # Between pushes; what is written meanwhile shares a frame.
# In a stream, sealing and receipts would cost more than the events, so frames are fewer.
STREAM_GAP = 0.02
STREAM_EVENTS = 10  # This many urgent events within BUSY seconds are a stream.
BUSY = 0.04
PACED_SHARE = 0.6  # Of a broker's rate limit, for pushes. Acknowledgements need the rest.
LINGER = 0.025  # For an event that is not urgent.
PRESENCE_LINGER = 0.5  # For presence that is not urgent.


class Feed:
    def __init__(self, state: GroupState, liveness: Liveness, parking: Parking) -> None:
        self._state, self._liveness, self._parking = state, liveness, parking
        self._unsent: dict[bytes, int] = {}  # For each log, the last entry before the unsent ones.
        # The same for each link with a rate limit, which must not hold up the others.
        self._held: dict[Link, dict[bytes, int]] = {}
        self._free_at: dict[Link, float] = {}
        self._urgent = False
        self._presence_due = 0  # Members that lack this version of presence get it at once.
        self._last = -math.inf
        self._recent: deque[float] = deque(maxlen=STREAM_EVENTS)  # When urgent events came.

    def append(
        self, event: Event, permanent: bool, after: tuple[bytes, bytes] | None, urgent: bool
    ) -> None:
        state = self._state
        parents = state.logs.locate(*after) if after else []
        entries = pieces(event, Position(parents[0][0].name, parents[0][1]) if parents else None)
        log = state.logs.writable(permanent)
        if not permanent and (new := [d for d in state.peers if d not in log.readers]):
            entries.insert(0, Opening(new, [d for d in state.peers if d in log.readers]))
        self._unsent.setdefault(log.name, log.head)
        state.logs.write(log, entries)
        if urgent:
            self._urgent = True
            self._recent.append(state.world.now())
        state.timers.within(LINGER, self.push)

    def set_presence(self, presence: bytes, urgent: bool) -> None:
        state = self._state
        packed = zlib.compress(presence)
        if len(presence) > frames.MAX_PRESENCE or len(packed) > frames.MAX_PACKED_PRESENCE:
            raise PresenceTooLarge("This device's presence is too large to send to the others.")
        if packed == state.presence:
            return
        state.presence, state.version = packed, state.next_stamp()
        self._urgent |= urgent
        state.timers.within(PRESENCE_LINGER, self._push_presence)
        if urgent:
            self._presence_due = state.version
            self._liveness.greet_soon()
        else:
            self._liveness.greet_lazily()

    def flush(self) -> None:
        """Push what is urgent, now that it is committed. This writes nothing."""
        state = self._state
        if self._urgent:
            wait = self._last + self._gap() - state.world.now()
            if wait > 0:
                state.timers.within(wait, self.push)
            else:
                self.push()

    def _gap(self) -> float:
        full = len(self._recent) == STREAM_EVENTS
        return STREAM_GAP if full and self._state.world.now() - self._recent[0] < BUSY else GAP

    def push(self) -> None:
        state = self._state
        state.timers.cancel(self.push)
        unsent, self._unsent = self._unsent, {}
        urgent, self._urgent = self._urgent, False
        if urgent:
            self._last = state.world.now()
        free = []
        for peer in state.peers.values():
            if not peer.online:
                if unsent:
                    self._parking.schedule(peer.device)
            elif peer.route and peer.route.link.outbox.pace.rate:
                self._held[peer.route.link] = unsent | self._held.get(peer.route.link, {})
            else:
                free.append(peer)
        self._push_to(free, unsent)
        if self._held:
            self._push_held()

    def _push_presence(self) -> None:
        self._presence_due = self._state.version
        self.push()

    def _push_held(self) -> None:
        state, now = self._state, self._state.world.now()
        for link in list(self._held):
            gap = 1 / (rate * PACED_SHARE) if (rate := link.outbox.pace.rate) else GAP
            wait = gap if len(link.outbox) else self._free_at.get(link, now) - now
            if wait > 0:
                state.timers.within(wait, self._push_held)
            else:
                peers = [peer for peer in state.online() if peer.route and peer.route.link is link]
                self._push_to(peers, self._held.pop(link))
                if len(link.outbox):
                    self._free_at[link] = now + gap

    def _push_to(self, peers: list[PeerState], unsent: dict[bytes, int]) -> None:
        state = self._state
        missed: set[bytes] = set()
        for name, after in unsent.items():
            if log := state.logs.held.get(name):
                missed |= self._push_log(log, after, peers)
        if stale := [peer for peer in peers if peer.told < self._presence_due]:
            self._send([], stale)
        for peer in peers if unsent else ():
            if peer.device in missed:
                self._liveness.acknowledge(peer.device)
            self._liveness.expect(peer)

    def _push_log(self, log: ChainedLog, after: int, online: list[PeerState]) -> set[bytes]:
        """Returns the members that were not sent all of it."""
        logs = self._state.logs
        readers = [peer for peer in online if logs.resume(log, peer.device, after) == after]
        while after < log.head:
            readers = [peer for peer in readers if peer.flight.takes(log.name, after)]
            run = logs.read(log, after) if readers else None
            if run is None:
                return {peer.device for peer in online}
            self._send([run], readers)
            for peer in readers:
                peer.flight.pushed(run, self._state.stamp, self._state.world.now())
            after = run.last
        return {peer.device for peer in online} - {peer.device for peer in readers}

    def _send(self, runs: list[Run], peers: list[PeerState]) -> None:
        state = self._state
        frame = Frame(runs=runs, heads=self._liveness.piggyback_acks(peers))
        # A large presence would go with every frame while it keeps changing.
        due = state.version if len(state.presence) <= frames.SLIGHT_PRESENCE else self._presence_due
        if any(peer.told < due for peer in peers):
            frame.presence = state.presence
            for peer in peers:
                peer.told = state.version
        state.send(frame, peers)
