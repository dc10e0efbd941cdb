"""Catching up: a device that learns it is behind asks one holder for what it lacks.

The receiver drives, so only one member answers for any gap, and a reply is one window at most. Any
member can serve any log, within what the asker may read. What is parked is fetched from the broker
instead. A request that was sent before the last reply had arrived gets no entries, so however slow
the link, asking again never brings the same ones twice.
"""

from dataclasses import dataclass

from relay.interface import Hindrance, Waiting
from relay.protocol.collector import Collector
from relay.protocol.frames import Frame, Head, Position, Run
from relay.protocol.links import Link
from relay.protocol.logs import MAX_LOGS, author_of
from relay.protocol.state import GroupState, PeerState

WINDOW = 8  # Frames in one reply.
MAX_WANTS = 64  # Logs in one request.
MAX_TIMEOUT = 60.0  # Seconds of silence before asking again, perhaps someone else.
MAX_EARLY = 4 * 1024 * 1024  # Bytes of runs kept until the entries before them come.
MAX_EARLY_RUNS = 512
MAX_HEADS = 4 * MAX_LOGS  # Logs that one member can claim to hold.


@dataclass
class _Request:
    stamp: int
    wants: dict[bytes, int]


class Repair:
    def __init__(self, state: GroupState) -> None:
        self._state = state
        self.collectors: dict[Link, Collector] = {}
        self._requests: dict[bytes, _Request] = {}
        self._failures: dict[bytes, int] = {}
        # For a (holder, log): our head when it turned out that the holder could not help.
        self._useless: dict[tuple[bytes, bytes], int] = {}
        self._early: dict[tuple[bytes, int], tuple[Run, int]] = {}
        self._greetings: dict[bytes, tuple[int, list[Head]]] = {}  # Its stamp, and its own logs.

    @property
    def fetching(self) -> bool:
        return any(collector.fetch for collector in self.collectors.values())

    def awaited(self, sender: bytes) -> Waiting | None:
        state = self._state
        waiting = (collector.awaited(sender) for collector in self.collectors.values())
        coming = self.fetching or state.timers.pending(self._settle, sender)
        short = state.up and not coming and self._lacks_greeted(sender)
        lost = Waiting(0, Hindrance.LOST) if short else None
        return min(filter(None, waiting), key=lambda each: each.events, default=lost)

    def greeted(self, sender: bytes, frame: Frame) -> None:
        """A small mailbox has no index, so only the greeting shows what should be in it."""
        if sender not in self._greetings or frame.stamp >= self._greetings[sender][0]:
            own = [head for head in frame.heads if author_of(head.log) == sender]
            self._greetings[sender] = frame.stamp, own
            self._state.timers.after(self._state.patience(), self._settle, sender)

    def _settle(self, sender: bytes) -> None:
        """What is parked has come by now, unless the link is still bringing it."""
        state = self._state
        if self._lacks_greeted(sender):
            state.changed = True
            if state.congested():
                state.timers.after(state.patience(), self._settle, sender)

    def _lacks_greeted(self, sender: bytes) -> bool:
        """A log of which nothing has come does not count: it may be from before we joined."""
        logs, (_, heads) = self._state.logs, self._greetings.get(sender, (0, []))
        ours = {*logs.held, *(log for log, _ in self._early)}
        return any(head.log in ours and head.seq > logs.head(head.log) for head in heads)

    def keep(self, run: Run) -> None:
        """Hold a run that came too soon, if there is room. Otherwise it is fetched again."""
        used = sum(size for _, size in self._early.values())
        if len(self._early) < MAX_EARLY_RUNS and used + run.size <= MAX_EARLY:
            self._early[run.log, run.after] = run, run.size

    def take(self, log: bytes) -> Run | None:
        """A held run that now fits."""
        head = self._state.logs.head(log)
        key = next((key for key in self._early if key[0] == log and key[1] <= head), None)
        return self._early.pop(key)[0] if key else None

    def give_up(self, holder: bytes, log: bytes) -> None:
        if holder in self._state.peers and log in self._state.peers[holder].heads:
            self._useless[holder, log] = self._state.logs.head(log)

    def advertised(self, peer: PeerState, head: Head) -> None:
        room = head.log in peer.heads or len(peer.heads) < MAX_HEADS
        known = author_of(head.log) in self._state.roster.keys
        if room and known and peer.heads.get(head.log) != head:
            peer.heads[head.log] = head
            self._useless.pop((peer.device, head.log), None)

    def forget(self, device: bytes) -> None:
        self._requests.pop(device, None)
        self._failures.pop(device, None)
        self._state.timers.cancel(self._expire, device)

    def can_supply(self, peer: PeerState, log: bytes) -> bool:
        """Whether the member says that it has more of a log, and has not failed to send it."""
        ours = self._state.logs.head(log)
        return peer.heads[log].seq > ours != self._useless.get((peer.device, log))

    def request(self) -> None:
        """Ask for each log that an online member has more of, and nobody is being asked for."""
        state = self._state
        busy = {log for request in self._requests.values() for log in request.wants}
        # One that is fetching goes first, so that no other starts on the same logs.
        for link in sorted(state.live, key=lambda link: not self.collectors[link].fetch):
            self.collectors[link].advance(busy)
            busy |= self.collectors[link].logs
        offers: dict[bytes, list[PeerState]] = {}
        for peer in state.online():
            # Our own come first: after a restore they tell what we had done about the others'.
            for log in sorted(peer.heads, key=lambda log: author_of(log) != state.me.device):
                if self.can_supply(peer, log) and log not in busy:
                    offers.setdefault(log, []).append(peer)
        wanted: dict[bytes, dict[bytes, int]] = {}
        for log, holders in offers.items():
            best = min(holders, key=lambda peer: self._rank(peer, log))
            wants = wanted.setdefault(best.device, {})
            if len(wants) < MAX_WANTS:
                wants[log] = state.logs.head(log)
        for device, wants in wanted.items():
            if device not in self._requests:
                frame = Frame(wants=[Position(log, seq) for log, seq in wants.items()])
                frame.since = state.peers[device].known.stamp
                state.send(frame, [state.peers[device]])
                self._requests[device] = _Request(frame.stamp, wants)
                self._wait(device)

    def replied(self, peer: PeerState, frame: Frame) -> None:
        request = self._requests.get(peer.device)
        if request is None:
            return
        head = self._state.logs.head
        progress = any(head(log) > seq for log, seq in request.wants.items())
        if frame.served == request.stamp:
            for log in frame.lacks:
                self.give_up(peer.device, log)
            if progress or frame.lacks or frame.congested:
                self.forget(peer.device)
        elif any(run.log in request.wants and run.last == head(run.log) for run in frame.runs):
            self._wait(peer.device)  # A slow link is still delivering the window.

    def serve(self, peer: PeerState, frame: Frame) -> None:
        state, logs = self._state, self._state.logs
        if 0 < frame.since < peer.flight.replied:
            state.send(Frame(served=frame.stamp, congested=1), [peer])
            return
        holds, lacks = {}, []
        for want in frame.wants[:MAX_WANTS]:
            sent = peer.flight.dropped(want.log, want.seq, frame.since)
            if sent is not None and peer.route and not peer.route.through:
                peer.route.link.outbox.pace.strike(sent)
            log = logs.held.get(want.log)
            if log and want.seq < log.head and logs.resume(log, peer.device, want.seq) is not None:
                holds[want.log] = want.seq
            else:
                lacks.append(want.log)
        replies = [Frame(runs=logs.fill(peer.device, holds))]
        queued = max((len(link.outbox) for link in state.links_to(peer)), default=0)
        while len(replies) + queued < WINDOW and (runs := logs.fill(peer.device, holds)):
            replies.append(Frame(runs=runs))
        replies[-1].served, replies[-1].lacks = frame.stamp, lacks
        for reply in replies:
            state.send(reply, [peer])
        peer.flight.replied = state.stamp
        for name, seq in holds.items():
            peer.flight.reached(name, seq)

    def _rank(self, peer: PeerState, log: bytes) -> tuple[int, bool]:
        return self._failures.get(peer.device, 0), peer.device != author_of(log)

    def _wait(self, device: bytes) -> None:
        patience = self._state.patience(self._state.peers.get(device))
        delay = min(MAX_TIMEOUT, patience * 1.5 ** min(self._failures.get(device, 0), 10))
        self._state.timers.after(delay, self._expire, device)

    def _expire(self, device: bytes) -> None:
        if self._state.congested(self._state.peers.get(device)):
            self._wait(device)
            return
        del self._requests[device]
        self._failures[device] = self._failures.get(device, 0) + 1
        self.request()
