"""Who is online, and keeping each of them told of our roster, presence and heads.

- A member is online from its last fresh, signed, live frame until it says that it is going or
  leaves several questions unanswered. A will, or silence, only makes us ask.
- Members that are offline are looked for ever more rarely, and are left a retained greeting.
- Acknowledgements wait briefly to share another frame, and otherwise go to the author alone.
- Timeouts follow the measured round trip, and do not run while either side's link is congested.
"""

import math
from collections.abc import Sequence

from relay.protocol.frames import MAX_CONGESTED, Frame, Head
from relay.protocol.links import Link, MemberRoute
from relay.protocol.logs import author_of
from relay.protocol.parking import Parking
from relay.protocol.repair import Repair
from relay.protocol.routes import Routes
from relay.protocol.state import GroupState, PeerState

# All in seconds. Those marked * are scaled by the group's size, to limit its traffic.
ACK_DELAY = 1.0  # *
FIRST_SEARCH = 2.0
HEARTBEAT = 60.0  # * Between the frames that show a member that this device is still here.
GREET_SOON = 1.0  # *
GREET_LAZILY = 60.0  # Or a tenth of the time that the absent have been away, if that is longer.
STRANDED = 0.5  # For another way to a member to show, once the last has gone.
MAX_SEARCH_GAP = 3600.0
MAX_UNANSWERED = 3
MAX_DOUBLINGS = 6  # How often the wait between questions doubles while answers do not help.
ACK_BYTES = 128 * 1024  # Past this much, the author's window needs the acknowledgement at once.


class Liveness:
    def __init__(self, state: GroupState, parking: Parking, repair: Repair) -> None:
        self._state, self._parking, self._repair = state, parking, repair
        self.routes = Routes(state, self._moved)
        self.session = b""  # Random for each spell online, which tells our frames from a copy's.
        self._search_gap = FIRST_SEARCH
        self._congestion = 0  # Seconds for which we last said that our link is congested.

    @property
    def scale(self) -> float:
        return max(1.0, len(self._state.peers) / 8)

    def begin(self) -> None:
        """This device has come online, or has just become a member."""
        state = self._state
        self.session = state.world.random.randbytes(8)
        for peer in state.peers.values():
            peer.flight.clear()
        self._arrive(state.live)
        self.hello()

    def extend(self, link: Link) -> None:
        """This device is on one more broker."""
        state = self._state
        self._arrive([link])
        self._hello_on([link], [peer for peer in state.peers.values() if not peer.online])
        self.routes.hail(link, state.online(), reply=True)
        self.routes.choose()

    def _arrive(self, links: list[Link]) -> None:
        state = self._state
        for peer in state.peers.values():
            peer.gone = False
        for link in links:
            self._parking.at[link].review(state.patience())
        self.routes.check_links()
        self.look_for_members()
        self.greet_soon()

    def hello(self) -> None:
        """Tell everyone, a copy of ourselves included, all that they may have missed."""
        state = self._state
        self._hello_on(state.live, list(state.peers.values()))
        for peer in self.beyond_our_brokers():
            self.ask(peer)

    def beyond_our_brokers(self) -> list[PeerState]:
        return [peer for peer in self._state.online() if peer.route and peer.route.through]

    def _hello_on(self, links: list[Link], peers: list[PeerState]) -> None:
        state = self._state
        frame = self._summary(peers, ask=True)
        frame.session = self.session
        readers = [state.me.keys, *(peer.keys for peer in peers)]
        for link in links:
            frame.hail = link.hail(state.since)
            state.publish(state.topics.everyone, frame, readers, links=[link])
            for peer in peers:
                peer.flight.asked(state.stamp, state.world.now())

    def spread_brokers(self) -> None:
        """This device has changed the broker list."""
        state = self._state
        state.send(Frame(brokers=state.brokers), state.online())
        self.greet()

    def ask(self, peer: PeerState) -> None:
        state = self._state
        state.timers.cancel(self._resume, peer.device)
        state.send(self._summary([peer], ask=True), [peer])
        peer.flight.asked(state.stamp, state.world.now())
        if peer.online:
            state.timers.within(state.patience(peer), self._silent, peer.device)

    def congested(self, link: Link) -> None:
        """Our link is behind. Senders cannot see that, and would take us for gone."""
        state = self._state
        now = state.world.now()
        if not state.congested():
            self._congestion = 0
        link.outbox.congested_at = now
        # Ever more rarely, since these frames add to the queue.
        if not len(link.outbox) and state.at_most_every(self._congestion, "congested"):
            self._congestion = min(MAX_CONGESTED, 2 * self._congestion or 1)
            state.send(
                Frame(congested=self._congestion),
                [p for p in state.online() if link in (*p.on, *state.links_to(p))],
            )

    def answer(self, peer: PeerState) -> None:
        self._state.timers.cancel(self._resume, peer.device)
        frame = self._summary([peer])
        frame.seen = peer.known.stamp
        frame.heads = self._heads_for(peer)
        self._state.send(frame, [peer])

    def _heads_for(self, peer: PeerState) -> list[Head]:
        """All but those of third members' logs on which the two are known to agree."""
        return [
            head
            for head in self._state.heads()
            if author_of(head.log) in (peer.device, self._state.me.device)
            or peer.heads.get(head.log) != head
        ]

    def heard(self, peer: PeerState, frame: Frame) -> None:
        """Take a fresh live frame as a sign of life, and reply as it needs."""
        state = self._state
        returned, peer.online, peer.gone, peer.unanswered = not peer.online, True, False, 0
        state.timers.after(HEARTBEAT * self.scale * 1.6, self._silent, peer.device)
        if not state.timers.pending(self._heartbeat, peer.device):
            self._await_heartbeat(peer.device)
        state.timers.within(HEARTBEAT * self.scale, self._renew_routes)
        peer.flight.answered(frame.seen, state.world.now())
        if frame.congested:
            peer.flight.congested_until = state.world.now() + frame.congested
        if returned or frame.session:
            peer.flight.clear()
        behind = frame.version > peer.known.presence
        if frame.ask:
            self.answer(peer)
        elif returned and (not frame.seen or peer.told != state.version):
            self.ask(peer)
        elif returned and state.owed(peer):
            self.acknowledge(peer.device)  # Its heads tell of what we wrote since we asked.
        if frame.complete and not (frame.ask or frame.seen) and len(state.peers) == 1:
            # In a group of two, the heartbeats alternate.
            state.timers.after(HEARTBEAT / 2, self._heartbeat, peer.device)
        if returned:
            self.routes.choose()
            self.expect(peer)
        if behind or frame.digest != state.roster.digest or frame.listed != state.brokers_digest:
            wait = ACK_DELAY * self.scale * 2**peer.disagreements
            state.timers.within(wait, self._reconcile, peer.device)
        else:
            peer.disagreements = 0
            state.timers.cancel(self._reconcile, peer.device)

    def suspect(self, peer: PeerState, link: Link) -> None:
        """This broker says that the member's connection to it broke."""
        state = self._state
        if link not in peer.on or not state.at_most_every(5, f"will {link.key}", peer.device):
            return
        self.routes.doubt(peer, MemberRoute(link))
        if not peer.unanswered:
            peer.unanswered, peer.flight.congested_until = MAX_UNANSWERED - 1, -math.inf
            self.ask(peer)

    def lost(self, peer: PeerState) -> None:
        state = self._state
        if peer.online:
            peer.online, state.changed = False, True
            self.routes.forget(peer)
            self._repair.forget(peer.device)
            self._parking.schedule(peer.device)
            self.greet_lazily()
            if state.timers.cancel(self.acknowledge, peer.device):
                self.greet_soon()

    def look_for_members(self) -> None:
        self._search_gap = FIRST_SEARCH
        self._state.timers.within(FIRST_SEARCH, self._search)

    def owe_acknowledgement(self, author: PeerState, size: int) -> None:
        author.unacknowledged += size
        delay = 0 if author.unacknowledged > ACK_BYTES else ACK_DELAY * self.scale
        self._state.timers.within(delay, self.acknowledge, author.device)

    def acknowledge(self, device: bytes) -> None:
        state = self._state
        if peer := state.peers.get(device):
            if peer.online:
                peer.unacknowledged = 0
                state.timers.cancel(self.acknowledge, device)
                heads = state.heads(device) + [log.advert() for log, _ in state.owed(peer)]
                state.send(Frame(heads=heads), [peer])
            else:
                self.greet()

    def piggyback_acks(self, peers: list[PeerState]) -> list[Head]:
        """Take the acknowledgements owed to these members, for a frame that is going anyway."""
        heads = []
        for peer in peers:
            if self._state.timers.cancel(self.acknowledge, peer.device):
                peer.unacknowledged = 0
                heads += self._state.heads(peer.device)
        return heads

    def expect(self, peer: PeerState, *, progress: bool = False) -> None:
        """Keep asking an online member until it has acknowledged all that we wrote."""
        timers = self._state.timers
        if progress:
            timers.cancel(self._overdue, peer.device)
            peer.stalls = 0
        if not timers.pending(self._overdue, peer.device) and self._state.owed(peer):
            wait = ACK_DELAY * (self.scale - 1) + self._state.patience(peer)
            timers.within(wait * 2**peer.stalls, self._overdue, peer.device)

    def greet_soon(self) -> None:
        self._state.timers.within(GREET_SOON * self.scale, self.greet)

    def replace_greeting(self) -> None:
        """It was erased, and the next wipe shows only if there is one to erase."""
        state = self._state
        is_due = state.at_most_every(state.patience(), "replace greeting")
        state.timers.within(0 if is_due else state.patience(), self.greet)

    def greet_lazily(self) -> None:
        state = self._state
        if seen := [p.known.seen(state.world) or 0 for p in state.peers.values() if not p.online]:
            away = state.world.wall() - max(seen)
            state.timers.within(min(max(GREET_LAZILY, away / 10), MAX_SEARCH_GAP), self.greet)

    def greet(self, *, going: bool = False) -> None:
        state = self._state
        state.timers.cancel(self.greet)
        if peers := list(state.peers.values()):
            beyond = self.beyond_our_brokers()  # They see no greeting.
            frame = self._summary(peers, unseen_by=beyond)
            frame.going = going
            if going:
                state.send(frame, beyond)
            self._parking.save()
            topic = state.topics.greeting(state.me.device)
            state.publish(topic, frame, [state.me.keys, *(p.keys for p in peers)], retain=True)

    def _summary(
        self, peers: list[PeerState], *, ask: bool = False, unseen_by: Sequence[PeerState] = ()
    ) -> Frame:
        state, unseen = self._state, {peer.device for peer in unseen_by}
        told = [peer for peer in peers if peer.device not in unseen]
        self.piggyback_acks(told)
        for peer in told:
            peer.told = state.version
        news, heads = state.roster_news(peers), state.heads()
        frame = Frame(roster=news, presence=state.presence, heads=heads, complete=True, ask=ask)
        frame.brokers = state.broker_news(peers)
        return frame

    def _online(self, device: bytes) -> PeerState | None:
        peer = self._state.peers.get(device)
        return peer if peer and peer.online else None

    def _moved(self, peer: PeerState) -> None:
        """What went by the old way may be lost, or be overtaken."""
        timers = self._state.timers
        if peer.route is None:
            if peer.online:
                timers.within(STRANDED, self._stranded, peer.device)
        elif peer.online or peer.route.through:
            peer.flight.clear()
            self._repair.forget(peer.device)
            timers.within(0, self._resume, peer.device)

    def _resume(self, device: bytes) -> None:
        if peer := self._state.peers.get(device):
            self.ask(peer)
            self._repair.request()

    def _stranded(self, device: bytes) -> None:
        if (peer := self._online(device)) and peer.route is None:
            self._give_up(peer)

    def _give_up(self, peer: PeerState) -> None:
        self.lost(peer)
        self.look_for_members()
        self._repair.request()

    def _reconcile(self, device: bytes) -> None:
        if peer := self._online(device):
            peer.disagreements = min(MAX_DOUBLINGS, peer.disagreements + 1)
            self.ask(peer)

    def _overdue(self, device: bytes) -> None:
        if (peer := self._online(device)) and self._state.owed(peer):
            peer.stalls = min(MAX_DOUBLINGS, peer.stalls + 1)
            if not self._state.congested(peer):
                self._parking.park(device, even_if_online=True)
                self.routes.doubt(peer, peer.route)
            self.ask(peer)
            self.expect(peer)

    def _silent(self, device: bytes) -> None:
        if (peer := self._online(device)) is None:
            return
        if self._state.congested(peer):
            self._state.timers.after(self._state.patience(peer), self._silent, device)
            return
        peer.unanswered += 1
        if peer.unanswered < MAX_UNANSWERED:
            self.routes.doubt(peer, peer.route)
            self.ask(peer)
        else:
            self._give_up(peer)

    def _await_heartbeat(self, device: bytes) -> None:
        """The jitter keeps those for many members from being a burst at the broker."""
        jitter = self._state.world.random.uniform(0.9, 1.1)
        self._state.timers.after(HEARTBEAT * self.scale * jitter, self._heartbeat, device)

    def _heartbeat(self, device: bytes) -> None:
        """One for each member. A shared one would bring each of them everyone's key and head."""
        if peer := self._online(device):
            self.piggyback_acks([peer])
            self._state.send(Frame(heads=self._heads_for(peer), complete=True), [peer])
            self._await_heartbeat(device)

    def _renew_routes(self) -> None:
        if self._state.online():
            self.routes.renew()
            self._state.timers.after(HEARTBEAT * self.scale, self._renew_routes)

    def _search(self) -> None:
        state = self._state
        missing = [peer for peer in state.peers.values() if not (peer.online or peer.gone)]
        if missing and state.up:
            state.send(self._summary(missing, ask=True), missing)
            self._search_gap = min(MAX_SEARCH_GAP, self._search_gap * 2)
            state.timers.within(self._search_gap, self._search)
