"""Getting back what this device knew, after its store was restored from a backup or lost.

- While members hold entries of ours that we lack, we are *recovering*. What we have done is not
  all known here, so the application must not do anything again that has to happen only once.
- An application that suspects a restore says so, and then we recover until members have answered.
- A restart in the middle of that begins it again, since nothing else would look like a restore.
- The wait cannot last for ever, so `Repeats` tells what may have been done all the same.
- A device with no roster can seal for nobody, so it leaves a signed plea in place of its greeting.
  Members answer with the roster. The device's own Admits are in it, and it trusts only those.
"""

from collections.abc import Callable

from relay.protocol.frames import Frame
from relay.protocol.identity import verify
from relay.protocol.logs import author_of
from relay.protocol.repair import Repair
from relay.protocol.repeats import Repeats
from relay.protocol.state import GroupState, PeerState
from relay.protocol.topics import PLEA

# All in seconds.
FIRST_ANSWER = 10.0  # To connect and hear from some member.
OTHER_ANSWERS = 2.0  # For the rest, after that.
STALLED = 30.0  # With no progress, so that no member can keep us recovering for good.
QUEUED = 120.0  # The most that a wait lasts while answers may be queued behind parked mail.
PLEA_GAP = 30.0
ROSTER_SLOT = "roster"
_UNFINISHED = "recovering", b""


class Recovery:
    def __init__(self, state: GroupState, repair: Repair) -> None:
        self._state, self._repair = state, repair
        self.active = False
        self.repeats = Repeats(state)
        self._unheard: set[bytes] = set()  # Members that may know more of us than we do.
        self._progress: int | None = None  # How much we held when the wait was last renewed.
        self._waiting_since = 0.0
        self._doubted = self.has_pleaded = False
        if state.journal.has(*_UNFINISHED):
            self.active = True
            self._await_answers()

    def doubt(self) -> None:
        self.repeats.begin()
        self._await_answers()
        self.review()

    def _await_answers(self) -> None:
        self._doubted, self._unheard = True, set(self._state.peers)
        self._waiting_since = self._state.world.now()
        self._state.timers.after(FIRST_ANSWER, self._stop_doubting)

    def heard(self, peer: PeerState, frame: Frame) -> None:
        """Take a member's fresh claims."""
        if not (frame.going or (peer.online and frame.complete)):
            return
        self.repeats.heard(peer)
        if peer.device in self._unheard:
            self._unheard.remove(peer.device)
            if peer.online:
                self._state.timers.within(OTHER_ANSWERS, self._stop_doubting)

    def review(self) -> None:
        """Call before each commit that may have applied entries."""
        state, behind = self._state, self._is_behind()
        progress = sum(log.applied for log in state.logs.own if not log.active) if behind else None
        if progress != self._progress:
            self._progress = progress
            if behind:
                self._waiting_since = state.world.now()
                state.timers.after(STALLED, self._stall)
            else:
                state.timers.cancel(self._stall)
        active = bool(self._unheard) or (behind and state.timers.pending(self._stall))
        if active != self.active:
            self.active, state.changed = active, True
            if active:
                state.journal.put(*_UNFINISHED, None)
                if not self._unheard:  # Only a member's claims have shown this restore.
                    self.repeats.begin()
            else:
                state.journal.drop(*_UNFINISHED)

    def plead(self) -> None:
        state = self._state
        if state.up and len(state.roster.keys) == 1 and (state.group.lost or self._doubted):
            self.has_pleaded = True
            topic = state.topics.greeting(state.me.device)
            state.queue(topic, PLEA + state.me.sign("plea", topic.encode()), retain=True)
            if state.group.lost:
                state.timers.after(PLEA_GAP, self.plead)

    def is_plea(self, device: bytes, topic: str, payload: bytes) -> bool:
        keys = self._state.roster.keys[device]
        return payload.startswith(PLEA) and verify(keys, "plea", topic.encode(), payload[1:])

    def answer_plea(self, peer: PeerState) -> None:
        state = self._state
        if state.at_most_every(5, "plea", peer.device):
            topic = state.topics.outgoing(peer.device, ROSTER_SLOT)
            state.publish(topic, Frame(roster=state.roster.since(0)), [peer.keys], retain=True)

    def take_answer(self, topic: str, sender: bytes) -> None:
        """Tidy up after a member's frame whose roster has been merged, if it answers a plea."""
        if topic.startswith(self._state.topics.incoming(sender, ROSTER_SLOT)):
            self._state.erase(topic)

    def _stop_doubting(self) -> None:
        if not self._puts_off(self._stop_doubting):
            self._unheard.clear()

    def _stall(self) -> None:
        self._puts_off(self._stall)

    def _puts_off(self, giving_up: Callable[[], None]) -> bool:
        state = self._state
        if queued := state.congested() and state.world.now() - self._waiting_since < QUEUED:
            state.timers.after(OTHER_ANSWERS, giving_up)
        return queued

    def _is_behind(self) -> bool:
        state, me = self._state, self._state.me.device
        # A member that has said it holds more is waited for, even if a link breaks meanwhile.
        peers = state.online() if self._progress is None else state.peers.values()
        return any(log.applied < log.head for log in state.logs.own) or any(
            self._repair.can_supply(peer, log)
            for peer in peers
            for log in peer.heads
            if author_of(log) == me
        )
