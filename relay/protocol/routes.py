"""Choosing, for each member, the one way by which its live frames go.

- A member is on a broker if its frames come from there, so brokers need no agreed names.
- A device that loses a broker says from which stamp on its frames count as such evidence.
- A device on several brokers offers, on each, to carry frames to the members that are not on it.
  The sender names every carrier, so no frame can go round in a loop.
- Frames by different ways overtake each other, so a change of way is followed by a question.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from relay.protocol.frames import MAX_CARRIERS, Carried, Frame
from relay.protocol.links import Link, MemberRoute
from relay.protocol.state import Attendance, GroupState, PeerState

# In seconds.
DOUBT = 10.0  # For which a way that brought no answer is used only if there is no other.
OFFER_DELAY = 0.1  # So that a member that is connecting to several brokers is not offered at all.
RENEW_GAP = 300.0
NOTICEABLE = 0.005  # Smaller differences between round trips are noise.


class Routes:
    def __init__(self, state: GroupState, moved: Callable[[PeerState], None]) -> None:
        self._state, self._moved = state, moved

    def heard(self, peer: PeerState, frame: Frame, link: Link | None) -> None:
        """Learn from a live frame. There is no `link` if a member carried it."""
        hail, news = frame.hail, False
        if hail and peer.since < hail.since <= frame.stamp:
            peer.since, news = hail.since, True
            peer.on = {each: seen for each, seen in peer.on.items() if seen.stamp > hail.since}
        if link and link.up and frame.stamp > peer.since:
            if (seen := peer.on.get(link)) is None:
                seen = peer.on[link] = Attendance(link.pulse.round_trip)
                news = True
            if hail and frame.stamp > seen.stamp:
                said = hail.round_trip / 1000, hail.reaches
                news |= said != (seen.round_trip, seen.reaches)
                seen.round_trip, seen.reaches = said
            if frame.seen and frame.stamp > seen.stamp:  # A reply, so frames pass both ways.
                news |= self._acquit(peer, MemberRoute(link))
            seen.stamp = max(seen.stamp, frame.stamp)
        if news:
            self.choose()
        if hail:
            self.check_links()  # It may have left a broker because that broker is gone.

    def check_links(self) -> None:
        if len(self._state.live) > 1:
            for link in self._state.live:
                link.pulse.check()

    def doubt(self, peer: PeerState, route: MemberRoute | None) -> None:
        """Avoid a way for a time. If it is a broker, also until a reply has come by it."""
        if route:
            now = self._state.world.now()
            peer.doubts = {way: end for way, end in peer.doubts.items() if self._avoids(way, end)}
            peer.doubts[route] = now + DOUBT
            self._state.timers.after(DOUBT, self._try_doubted, peer.device)
            self.choose()

    def missed(self, peer: PeerState, link: Link, carrier: bytes | None) -> None:
        """The member has turned to this way for want of our frames, so ours may be dead too."""
        if peer.online and (route := peer.route):
            same = route.through[:1] == (carrier,) if carrier else route == MemberRoute(link)
            if not same:
                self.doubt(peer, route)

    def _avoids(self, route: MemberRoute, until: float) -> bool:
        return not route.through or until > self._state.world.now()

    def _acquit(self, peer: PeerState, route: MemberRoute) -> bool:
        if due := peer.doubts.get(route, math.inf) <= self._state.world.now():
            del peer.doubts[route]
        return due

    def _try_doubted(self, device: bytes) -> None:
        """Try each doubted broker with a hail, since trying it with mail would delay that mail."""
        if (peer := self._state.peers.get(device)) is None:
            return
        for way in [way for way in peer.doubts if not way.through]:
            if peer.online and way.link in peer.on and way != peer.route:
                self.hail(way.link, [peer], reply=True)
                self._state.timers.after(DOUBT, self._try_doubted, device)
            else:
                del peer.doubts[way]
        self.choose()

    def forget(self, peer: PeerState) -> None:
        peer.on, peer.doubts = {}, {}
        self.choose()

    def left(self, link: Link) -> None:
        """The link is down, or its broker has stopped answering."""
        state = self._state
        state.since = state.stamp
        if not link.up:
            link.reaches = []
            for peer in state.peers.values():
                peer.on.pop(link, None)
        self.choose()
        for other in state.live:
            if other is not link:
                self.hail(other, state.online_on(other))
                other.pulse.check()

    def hail(
        self, link: Link, peers: Sequence[PeerState], *, reply: bool = False, seen: int = 0
    ) -> None:
        """Show these members that we are on this broker, whichever way their other frames go."""
        if peers:
            state, hail = self._state, link.hail(self._state.since)
            hail.aside, hail.reply = True, reply
            frame, keys = Frame(hail=hail, seen=seen), [peer.keys for peer in peers]
            state.publish(state.live_topic(peers), frame, keys, links=[link])

    def take_leave(self, link: Link) -> None:
        """Tell the members on this broker that we are leaving it."""
        self._state.since = self._state.stamp + 1  # Or this very frame would show us to be there.
        self.hail(link, self._state.online_on(link))

    def renew(self) -> None:
        """Make up for hails that were lost: seldom, unless members rely on our carrying."""
        state = self._state
        if len(state.live) > 1:
            due = state.at_most_every(RENEW_GAP, "hail")
            for link in state.live:
                if due or link.reaches:
                    self.hail(link, state.online())

    def measured(self, link: Link) -> None:
        low, high = sorted((link.pulse.round_trip, link.told_round_trip))
        if len(self._state.live) > 1 and high > 2 * low + NOTICEABLE:
            self.choose()
            self.hail(link, self._state.online_on(link))

    def carry(self, sender: PeerState, stamp: int, carried: Carried) -> PeerState | None:
        """Pass a frame on to the next member named, once. Returns that member, if it did."""
        state, last = self._state, carried.ahead[-1]
        to = state.peers.get(carried.ahead[0])
        if to and to.link and last in state.peers and stamp > sender.carried.get(last, 0):
            sender.carried[last] = stamp
            frame = Frame(carried=Carried(carried.payload, carried.ahead[1:]))
            state.publish(state.topics.direct(to.device), frame, [to.keys], links=[to.link])
            return to
        return None

    def choose(self) -> None:
        state = self._state
        self._choose_links()
        offered = self._offered()
        for peer in state.peers.values():
            ways = [*([MemberRoute(peer.link)] if peer.link else ()), *offered.get(peer.device, ())]
            route = min(ways, key=lambda way: self._rank(peer, way), default=None)
            if route != peer.route:
                peer.route = route
                self._moved(peer)
        state.changed = True
        if len(state.live) > 1 or any(link.reaches for link in state.live):
            state.timers.within(OFFER_DELAY, self._offer)

    def _trouble(self, peer: PeerState, route: MemberRoute) -> tuple[bool, float]:
        """If every way is in doubt, the one that was tried longest ago has its turn."""
        until = peer.doubts.get(route, 0)
        if route.through:
            until = until if self._avoids(route, until) else 0
            carrier = self._state.peers[route.through[0]]
            until = max(until, carrier.doubts.get(MemberRoute(route.link), 0))
        return route.link.pulse.stalled, until

    def _rank(self, peer: PeerState, route: MemberRoute) -> tuple[bool, float, int, bool]:
        return *self._trouble(peer, route), len(route.through), route != peer.route

    def _choose_links(self) -> None:
        """As few links as will do, so that a frame for everyone is published as seldom."""
        peers = self._state.peers
        choices = {device: self._quick_links(peer) for device, peer in peers.items() if peer.on}
        used = Counter(peer.link for peer in peers.values())
        for peer in peers.values():
            peer.link = None
        while choices:
            serves = Counter(link for links in choices.values() for link in links)
            best = max(serves, key=lambda link: (serves[link], used[link], -link.pulse.round_trip))
            for device in [device for device, links in choices.items() if best in links]:
                peers[device].link = best
                del choices[device]

    def _quick_links(self, peer: PeerState) -> list[Link]:
        """Those about as quick as the quickest. The one in use has more leeway."""
        troubles = {link: self._trouble(peer, MemberRoute(link)) for link in peer.on}
        least = min(troubles.values())
        times = {link: peer.round_trip_on(link) for link in peer.on if troubles[link] == least}
        limit = 1.5 * min(times.values()) + NOTICEABLE
        return [link for link in times if times[link] <= limit * (1.5 if link is peer.link else 1)]

    def _offered(self) -> dict[bytes, list[MemberRoute]]:
        state = self._state
        offered: dict[bytes, list[MemberRoute]] = {}
        for carrier in state.online():
            for chain in (chain for seen in carrier.on.values() for chain in seen.reaches):
                way = (carrier.device, *chain)
                if carrier.link and len(set(way) & state.peers.keys()) == len(way):
                    offered.setdefault(way[-1], []).append(MemberRoute(carrier.link, way[:-1]))
        return offered

    def _offer(self) -> None:
        state = self._state
        chains = [[*peer.route.through, peer.device] for peer in state.online() if peer.route]
        for link in state.live:
            here = {peer.device for peer in state.online_on(link)}
            reaches = [c for c in chains if len(c) <= MAX_CARRIERS and here.isdisjoint(c)]
            if reaches != link.reaches:
                link.reaches = reaches
                self.hail(link, state.online_on(link))
