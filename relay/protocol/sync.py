"""The protocol as a state machine: messages and time go in, frames and events come out.

It does no I/O beyond its journal. The caller wraps each call in a transaction, and only after the
commit collects frames with `outgoing`, so no frame tells of a change that a crash could undo.
"""

from collections.abc import Sequence
from functools import partial

from relay.packets import BrokerMessage
from relay.protocol.arrivals import Inbound
from relay.protocol.collector import Collector
from relay.protocol.copies import Copies
from relay.protocol.intake import Intake
from relay.protocol.links import ONLY, PING, Link
from relay.protocol.parts import Parts
from relay.protocol.state import GroupState

MAX_LINKS = 128  # That are remembered, with what is parked at each.
REPARK_DELAY = 5.0  # Seconds for pruning to finish, so that a mailbox is written again only once.


class Sync(Parts):
    def __init__(self, state: GroupState) -> None:
        super().__init__(state)
        self.paused = False
        self.intake = Intake(self, Copies(state, self.liveness, self._pause))
        for key in (ONLY.encode(), *state.journal.records("link", type(None))):
            self.link(key.decode())

    def link(self, key: str) -> Link:
        """The link that the application knows by this key. It starts out down."""
        state = self.state
        if (link := state.links.get(key)) is None:
            link = state.links[key] = Link(key, state.world.now, state.timers)
            link.pulse.on_stall = partial(self._stalled, link)
            self.parking.add(link)
            self.repair.collectors[link] = Collector(state, link, self.repair.request)
            self.intake.add(link)
        return link

    def link_up(self, link: Link, round_trip: float) -> None:
        state = self.state
        if self.paused:
            return
        link.up, link.outbox.round_trip = True, round_trip
        link.pulse.start(round_trip)
        state.live.append(link)
        self._count_links()
        state.save()
        self._remember(link)
        self.membership.admission.start_asking()
        self.membership.await_parting_mail()
        self.intake.arrivals[link].expect(set(state.peers))
        self.recovery.plead()
        if state.group.joining:
            return
        if len(state.live) == 1:
            self.liveness.begin()
        else:
            self.liveness.extend(link)

    def link_down(self, link: Link) -> None:
        link.outbox.clear()
        self.state.changed = True
        if self.state.live == [link]:
            self._fall_silent()
        elif link.up:
            self._close(link)
            self._avoid(link)
            self.liveness.greet_soon()  # Members park where our newest greeting is.

    def retire(self, link: Link) -> list[BrokerMessage]:
        """Stop using a broker. Returns the last frames, which tell those on it where we are."""
        link.outbox.clear()
        if link.up:
            self.liveness.greet()
            self.routes.take_leave(link)
        last = link.outbox.rush()
        self.link_down(link)
        return last

    def confirmed(self, link: Link, topics: list[str]) -> None:
        """The broker has taken a retained frame on each of these topics."""
        link.pulse.heard_at = self.state.world.now()
        for topic in topics:
            link.outbox.confirm(topic)
        if self.parking.confirmed(link, topics):
            self.liveness.greet_soon()  # On the next connection, it shows that the slots lasted.

    def answered(self, link: Link) -> None:
        """The broker has answered the link's ping."""
        stalled = link.pulse.stalled
        link.pulse.answered()
        if stalled:
            self.routes.choose()
            self.routes.hail(link, self.state.online_on(link))
            self.parking.reconsider()
            self.repair.request()
        elif link.up:
            self.routes.measured(link)

    def doubt(self) -> None:
        """The journal may be from a backup, which knows of no token's use since it was made."""
        self.membership.admission.void_invites("restored")
        self.parking.sparing.suspect()
        self.recovery.doubt()

    def hand_over(self, *, read_back: bool = True) -> bool:
        """Park what is unacknowledged. Call it until it returns True, and then say goodbye."""
        self.feed.push()
        return self.parking.hand_over(read_back)

    def say_goodbye(self, *, leaving: bool = False) -> None:
        """Park what there is still room for, then tell the members that we are going."""
        self.hand_over()
        if leaving:
            self.membership.leave()
        self.liveness.greet(going=True)
        self._fall_silent()

    def prune(self, age: float) -> list[bytes] | None:
        """As `Logs.prune`. What is given up must not be delivered from the broker after all."""
        state = self.state
        if self.parking.in_use and not state.up:
            return None  # It could not be erased there.
        owed = {device: state.owed(peer) for device, peer in state.peers.items()}
        ours = state.logs.prune(age)
        for device, logs in owed.items():
            # Every slot is written again, since one may hold both what is pruned and what is not.
            if any(holds < log.floor for log, holds in logs):
                self.parking.repark(device, REPARK_DELAY)
        return ours

    def tick(self) -> None:
        self.state.timers.run()
        self.recovery.review()

    def deadline(self) -> float | None:
        """When `tick` and `outgoing` next have work."""
        times = [link.outbox.next() for link in self.state.links.values()]
        return min((t for t in (*times, self.state.timers.next()) if t is not None), default=None)

    def outgoing(self) -> list[tuple[Link, BrokerMessage]]:
        self.feed.flush()
        outgoing = []
        for link in self.state.links.values():
            if len(link.outbox):
                outgoing += [(link, message) for message in link.outbox.take()]
                if link.up and (link.pulse.spared or link.pulse.constant):
                    link.pulse.check()
            if link.pulse.due:
                link.pulse.due = False
                outgoing.append((link, PING))
        return outgoing

    def open(self, link: Link, messages: Sequence[tuple[str, bytes, bool]]) -> list[Inbound]:
        for topic, payload, retained in messages:
            if retained:
                self.parking.at[link].audit.heard(topic, payload)
        return self.intake.open(link, messages)

    def receive(self, inbound: Sequence[Inbound]) -> None:
        self.intake.receive(inbound)

    def _remember(self, link: Link) -> None:
        journal = self.state.journal
        if link.key != ONLY and not journal.has("link", link.key.encode()):
            journal.put("link", link.key.encode(), None)
            keys = [key.decode() for key in journal.records("link", type(None))]
            for key in [key for key in keys if not self.link(key).up][MAX_LINKS:]:
                journal.drop("link", key.encode())
                self.parking.at[self.link(key)].discard()

    def _count_links(self) -> None:
        for link in self.state.links.values():
            link.pulse.spared = link.up and len(self.state.live) > 1

    def _stalled(self, link: Link) -> None:
        self.state.changed = True
        if link not in self.state.answering():
            self._avoid(link)

    def _avoid(self, link: Link) -> None:
        self.repair.collectors[link].link_down()
        self.routes.left(link)
        self.parking.reconsider()
        self.repair.request()

    def _close(self, link: Link) -> None:
        link.up = False
        link.pulse.stop()
        self.state.live.remove(link)
        self._count_links()
        self.intake.arrivals[link].expect(set())

    def _pause(self) -> None:
        self.paused = True
        self._fall_silent()

    def _fall_silent(self) -> None:
        self.state.changed = True
        links = list(self.state.live)
        for link in links:
            self._close(link)
        for link in links:
            self.repair.collectors[link].link_down()
            self.routes.left(link)
        for peer in self.state.online():
            self.liveness.lost(peer)
