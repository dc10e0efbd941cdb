"""Fetching the later pages of what members have parked for this device, in order.

One page is fetched at a time, so what comes out of order fits in memory, and a live frame waits
behind one page at most. A page that brings nothing ends the fetching from its sender, since all
that follows it would come too early.
"""

from collections.abc import Callable
from dataclasses import dataclass

from relay.interface import Hindrance, Waiting
from relay.protocol.frames import Frame, Index, MailboxPage, Position
from relay.protocol.links import Link
from relay.protocol.logs import author_of
from relay.protocol.state import BOOT_SHIFT, GroupState
from relay.protocol.topics import PAGE, SPENT

MAX_TRIES = 2  # Of a page that brings nothing new.
DISCARD_GAP = 600.0  # Seconds between indexes that are taken from a former member.
ERASE_GAP = 0.1  # Seconds between erasures, which go only as fast as the broker confirms them.


@dataclass
class _Parked:
    stamp: int
    index: Index
    tries: int = 0
    failed: int = -1  # The number of the page that was given up.


@dataclass(eq=False)
class Fetch:
    """One subscription to a page. The same page may need another."""

    topics: str
    sender: bytes
    page: MailboxPage
    lacked: int  # Entries, when it began.


class Collector:
    def __init__(self, state: GroupState, link: Link, given_up: Callable[[], None]) -> None:
        self._state, self._link, self._given_up = state, link, given_up
        self._parked: dict[bytes, _Parked] = {}
        self._unwanted: dict[bytes, list[int]] = {}  # Slots of former members, to be erased.
        self.fetch: Fetch | None = None

    @property
    def logs(self) -> set[bytes]:
        """Those that are being fetched, so that no member is asked for them too."""
        return {end.log for end in self.fetch.page.ends} if self.fetch else set()

    def take(self, sender: bytes, stamp: int, index: Index) -> None:
        old = self._parked.get(sender)
        named = [*index.heads, *(end for page in index.pages for end in page.ends)]
        if all(author_of(end.log) == sender for end in named) and not (old and old.stamp >= stamp):
            self._parked[sender] = _Parked(stamp, index)
            self._state.changed = True

    def discard(self, sender: bytes, index: Index) -> bool:
        """Erase the pages of a device that is no longer a member. False if it is too soon."""
        self._parked.pop(sender, None)
        if due := self._state.at_most_every(DISCARD_GAP, f"discard {self._link.key}", sender):
            self._unwanted[sender] = [p.number * PAGE + n for p in index.pages for n in range(PAGE)]
            self._erase(sender)
        return due

    def _erase(self, sender: bytes) -> None:
        state, link, slots = self._state, self._link, self._unwanted[sender]
        while slots and link.up and link.outbox.has_room:
            state.erase(state.topics.incoming(sender, slots.pop()), link)
        if slots:
            state.timers.after(ERASE_GAP if link.up else DISCARD_GAP, self._erase, sender)

    def link_down(self) -> None:
        self._stop()
        for parked in self._parked.values():
            parked.tries, parked.failed = 0, -1

    def heard(self, topic: str) -> None:
        if self.fetch and topic.startswith(self.fetch.topics[:-1]):
            self._wait()

    def advance(self, requested: set[bytes]) -> None:
        """Go on to the next page, unless a member is being asked for the same logs."""
        if self.fetch and not self._lacking(self.fetch.page.ends):
            self._stop()
            self._state.changed = True
        if self.fetch or not self._parked or self._link not in self._state.answering():
            return
        for sender in list(self._parked):
            self._release(sender)
        for sender, parked in self._parked.items():
            page = self._next_page(parked)
            if page and page.number != parked.failed and not requested & {e.log for e in page.ends}:
                topics = self._state.topics.page(sender, page.number)
                self.fetch = Fetch(topics, sender, page, self._lacking(page.ends))
                self._parked[sender] = self._parked.pop(sender)  # Senders take turns.
                self._wait()
                return

    def awaited(self, sender: bytes) -> Waiting | None:
        """What the sender said that it has for us, and that is not here."""
        parked = self._parked.get(sender)
        if parked is None or not self._lacking(parked.index.heads):
            return None
        index, page = parked.index, self._next_page(parked)
        if page and page.number == parked.failed:
            return Waiting(index.left, Hindrance.LOST)
        if index.left:
            return Waiting(index.left, Hindrance.FULL if index.full else Hindrance.LINK_DOWN)
        return None

    def _release(self, sender: bytes) -> None:
        """Name the pages that we have done with, if their sender may have forgotten them since."""
        state, parked = self._state, self._parked[sender]
        peer = state.peers.get(sender)
        if not peer or peer.known.stamp >> BOOT_SHIFT <= parked.stamp >> BOOT_SHIFT:
            return
        if (page := self._next_page(parked)) is None or page.number == parked.failed:
            del self._parked[sender]
            state.changed = True
            frame = Frame(spent=[each.number for each in parked.index.pages])
            topic = state.topics.outgoing(sender, SPENT)
            state.publish(topic, frame, [peer.keys], retain=True, links=[self._link])

    def _next_page(self, parked: _Parked) -> MailboxPage | None:
        return next((page for page in parked.index.pages if self._lacking(page.ends)), None)

    def _lacking(self, ends: list[Position]) -> int:
        return sum(max(0, end.seq - self._state.logs.head(end.log)) for end in ends)

    def _wait(self) -> None:
        self._state.timers.after(self._state.patience(), self._expire)

    def _stop(self) -> None:
        self.fetch = None
        self._state.timers.cancel(self._expire)

    def _expire(self) -> None:
        """Give up the fetch, unless the link is still bringing what was queued before it."""
        fetch = self.fetch
        if fetch is None or self._state.congested():
            self._wait()
            return
        self._stop()
        if parked := self._parked.get(fetch.sender):
            parked.tries = 0 if self._lacking(fetch.page.ends) < fetch.lacked else parked.tries + 1
            if parked.tries >= MAX_TRIES:
                parked.tries, parked.failed = 0, fetch.page.number
                self._state.changed = True
        self._given_up()
