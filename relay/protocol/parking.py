"""Choosing the brokers at which each member's mail is parked. Each broker has its own `Mailbox`.

Mail goes to the broker that is likeliest to last. It also goes to the best of those that its
recipient was last on, if that is another, and to the next best if a public one has no more room.
What is parked elsewhere stays there until it is acknowledged.
"""

from relay.interface import Hindrance, Waiting
from relay.protocol.frames import Frame
from relay.protocol.links import Durability, Link
from relay.protocol.mailbox import PARK_DELAY, Mailbox
from relay.protocol.sparing import Sparing
from relay.protocol.state import GroupState, PeerState

# Seconds. Anyone on the broker can feign a wipe, so the wait before a rewrite doubles up to this.
WIPE_GAP = 600.0


class Parking:
    def __init__(self, state: GroupState) -> None:
        self._state = state
        self.at: dict[Link, Mailbox] = {}
        self.sparing = Sparing(state)
        self._wipe_waits: dict[str, float] = {}

    def add(self, link: Link) -> None:
        self.at[link] = Mailbox(
            self._state, link, self.sparing, lambda peer: link in self._places(peer)
        )

    @property
    def in_use(self) -> bool:
        return any(mailbox.in_use for mailbox in self.at.values())

    def schedule(self, device: bytes, delay: float = PARK_DELAY) -> None:
        self._state.timers.within(delay, self.park, device)

    def reconsider(self) -> None:
        """The best place may have changed."""
        for device in self._state.peers:
            self.schedule(device)

    def own_greeting(self, link: Link, frame: Frame) -> None:
        self.at[link].greeting_survived(frame.stamp)
        for device in self.sparing.own_greeting(frame):
            self.schedule(device, self._state.patience())

    def own_greeting_erased(self, link: Link) -> None:
        """Whoever erased it has probably erased our mail too, and may not have finished."""
        now = link.wiped_at = self._state.world.now()
        if now >= link.rewrite_at:
            last = self._wipe_waits.get(link.key, 0) if now - link.rewrite_at < WIPE_GAP else 0
            wait = self._wipe_waits[link.key] = min(WIPE_GAP, max(self._state.patience(), 2 * last))
            link.rewrite_at = now + wait
        self.at[link].wiped(link.rewrite_at - now)

    def has_connected(self, peer: PeerState) -> None:
        if self.sparing.end(peer.device):
            self.schedule(peer.device, self._state.patience())

    def greeted(self, peer: PeerState, link: Link, stamp: int, *, retained: bool) -> None:
        if not retained or self.sparing.is_newer_greeting(peer.device, link, stamp):
            self.has_connected(peer)
        if retained and stamp > peer.known.stamp:  # It has been connected while we were not.
            for mailbox in self.at.values():
                mailbox.doubt(peer.device)
        if stamp > link.greetings.get(peer.device, 0):
            link.greetings[peer.device] = stamp
            if len(self._state.live) > 1 and not peer.online:
                self.schedule(peer.device, self._state.patience())

    def park(self, device: bytes, *, even_if_online: bool = False) -> None:
        for link in self._state.live:
            self.at[link].park(device, even_if_online=even_if_online)

    def repark(self, device: bytes, delay: float = PARK_DELAY) -> None:
        for mailbox in self.at.values():
            mailbox.repark(device, delay)

    def acknowledged(self, peer: PeerState) -> None:
        for mailbox in self.at.values():
            mailbox.acknowledged(peer)

    def save(self) -> None:
        for mailbox in self.at.values():
            mailbox.save()

    def confirmed(self, link: Link, topics: list[str]) -> bool:
        full = self.at[link].confirmed(topics)
        if full and link.durability is Durability.PUBLIC and len(self._state.live) > 1:
            self.reconsider()
        return full

    def hand_over(self, read_back: bool) -> bool:
        done = [self.at[link].hand_over(read_back) for link in self._state.answering()]
        return all(done)

    def unparked(self, peer: PeerState) -> Waiting | None:
        best = self._fullest(peer)
        waiting = best.unparked(peer)
        if waiting and waiting.why is Hindrance.FULL and not self._all_full(peer):
            return Waiting(waiting.events, Hindrance.SENDING)
        return waiting

    def parked_bytes(self, peer: PeerState) -> int:
        return self._fullest(peer).parked_bytes(peer)

    def has_no_room_for(self, peer: PeerState, log: bytes, seq: int) -> bool:
        return self._fullest(peer).has_no_room_for(peer, log, seq) and self._all_full(peer)

    def _all_full(self, peer: PeerState) -> bool:
        return all(self.at[link].is_full(peer) for link in self._places(peer))

    def _fullest(self, peer: PeerState) -> Mailbox:
        """What a broker that has gone may still hold counts only while no other is reached."""
        mailboxes = (self.at[link] for link in self._state.answering() or self.at)
        return max(mailboxes, key=lambda mailbox: mailbox.parked_bytes(peer))

    def _places(self, peer: PeerState) -> list[Link]:
        links = self._state.answering()
        if len(links) < 2:
            return links
        links.sort(key=lambda link: (-link.durability, link.key))
        newest = max(link.greetings.get(peer.device, 0) for link in links)
        last_on = [link for link in links if link.greetings.get(peer.device, 0) == newest]
        if not newest:
            return links  # Nothing shows which of them it can reach.
        return self._best(peer, links) + self._best(peer, last_on)

    def _best(self, peer: PeerState, links: list[Link]) -> list[Link]:
        first = links[0]
        if first.durability is Durability.PUBLIC and self.at[first].is_full(peer):
            return [first, *[link for link in links if link.durability < Durability.PUBLIC][:1]]
        return [first]
