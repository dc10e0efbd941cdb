"""The protocol as a state machine: messages and time go in, frames and events come out.

It does no I/O beyond its journal. The caller wraps each call in a transaction, and only after the
commit collects frames with `outgoing`, so no frame tells of a change that a crash could undo.

Entries, roster facts and presence are signed or versioned, so any member's frame may bring them.
Claims about the present (heads, wants, being online) are taken only from its newest frame.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial

from relay.errors import Remedy
from relay.packets import BrokerMessage
from relay.protocol import contests, forks
from relay.protocol.arrivals import Arrivals, Inbound
from relay.protocol.collector import Collector
from relay.protocol.delivery import EventDelivery
from relay.protocol.direct import DirectMessages
from relay.protocol.directory import Directory
from relay.protocol.feed import Feed
from relay.protocol.frames import FRAME, MARK_SIZE, MAX_PRESENCE, Frame, Head, Run, decode, inflate
from relay.protocol.identity import printable
from relay.protocol.links import ONLY, PING, Link, Route
from relay.protocol.liveness import Liveness
from relay.protocol.logs import ChainedLog, RunOutcome, author_of, chain
from relay.protocol.membership import Membership
from relay.protocol.parking import Parking
from relay.protocol.recovery import Recovery
from relay.protocol.repair import Repair
from relay.protocol.sealing import VERSION, Opened, unseal
from relay.protocol.state import BOOT_SHIFT, GroupState, PeerState
from relay.protocol.topics import KNOCK, TAG_SIZE, WILL
from relay.protocol.versions import Versions

MAX_LINKS = 128  # That are remembered, with what is parked at each.
MAX_DEFERRED = 32  # Frames kept to try again once the roster changes.
CLONED = "Another machine is using this device's keys, so the relay here is paused."
REPARK_DELAY = 5.0  # Seconds for pruning to finish, so that a mailbox is written again only once.
SEEK_DELAY = 0.3  # Seconds for an awaited entry to come by itself before its holder is asked.


class Sync:
    def __init__(self, state: GroupState) -> None:
        self.state = state
        self.parking = Parking(state)
        self.directory = Directory(state)
        self.repair = Repair(state)
        self.delivery = EventDelivery(state)
        self.liveness = Liveness(state, self.parking, self.repair)
        self.routes = self.liveness.routes
        self.membership = Membership(
            state, self.liveness, self.parking, self.repair, self.directory
        )
        self.feed = Feed(state, self.liveness, self.parking)
        self.recovery = Recovery(state, self.repair)
        self.versions = Versions(state)
        self.direct = DirectMessages(state)
        self.paused = False
        self._deferred: deque[Inbound] = deque(maxlen=MAX_DEFERRED)
        self._arrivals: dict[Link, Arrivals] = {}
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
            self._arrivals[link] = Arrivals(state, self._settle, self._take_all)
        return link

    def link_up(self, link: Link, round_trip: float) -> None:
        state = self.state
        if self.paused:
            return
        link.up, link.outbox.round_trip = True, round_trip
        link.pulse.start(round_trip)
        state.live.append(link)
        state.save()
        self._remember(link)
        self.membership.admission.start_asking()
        self.membership.await_parting_mail()
        self._arrivals[link].expect(set(state.peers))
        self.recovery.plead()
        if state.group.joining:
            return
        if len(state.live) == 1:
            self.liveness.begin()
        else:
            self.liveness.extend(link)

    def _remember(self, link: Link) -> None:
        journal = self.state.journal
        if link.key != ONLY and not journal.has("link", link.key.encode()):
            journal.put("link", link.key.encode(), None)
            keys = [key.decode() for key in journal.records("link", type(None))]
            for key in [key for key in keys if not self.link(key).up][MAX_LINKS:]:
                journal.drop("link", key.encode())
                self.parking.at[self.link(key)].discard()

    def doubt(self) -> None:
        """The journal may be from a backup, which knows of no token's use since it was made."""
        self.membership.admission.void_invites("restored")
        self.recovery.doubt()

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

    def _stalled(self, link: Link) -> None:
        self.state.changed = True
        if link not in self.state.answering():
            self._avoid(link)

    def _avoid(self, link: Link) -> None:
        self.repair.collectors[link].link_down()
        self.routes.left(link)
        self.parking.reconsider()
        self.repair.request()

    def hand_over(self) -> bool:
        """Park what is unacknowledged. Call it until it returns True, and then say goodbye."""
        self.feed.push()
        return self.parking.hand_over()

    def say_goodbye(self, *, leaving: bool = False) -> None:
        """Park what there is still room for, then tell the members that we are going."""
        self.hand_over()
        if leaving:
            self.membership.leave()
        self.liveness.greet(going=True)
        self._fall_silent()

    def prune(self, age: float) -> list[bytes] | None:
        """As `Logs.prune`. What is given up must not be delivered from the broker after all."""
        if self.parking.in_use and not self.state.up:
            return None  # It could not be erased there.
        if ours := self.state.logs.prune(age):
            for device in self.state.peers:
                self.parking.schedule(device, REPARK_DELAY)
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
                if link.up and (len(self.state.live) > 1 or link.pulse.constant):
                    link.pulse.check()
            if link.pulse.due:
                link.pulse.due = False
                outgoing.append((link, PING))
        return outgoing

    def open(self, link: Link, messages: Iterable[tuple[str, bytes, bool]]) -> list[Inbound]:
        """Decrypt and authenticate. This writes nothing, so junk costs no transaction."""
        link.pulse.heard_at = self.state.world.now()
        return [item for m in messages for item in self._open(link, *m)] if link.up else []

    def _open(
        self, link: Link, topic: str, payload: bytes, retained: bool, carried: bool = False
    ) -> list[Inbound]:
        state, item = self.state, partial(Inbound, link, topic, payload, retained, carried=carried)
        if payload and payload[0] != VERSION:
            if carried:
                return []
            if payload.startswith((WILL, KNOCK)) or self._greeter(topic):
                return [item()]
            if state.topics.is_greeting(topic) and state.group.joining:
                self._deferred.append(item())
        elif opened := unseal(state.me, topic, payload):
            keys = opened.keys or state.roster.keys.get(opened.sender)
            if keys is None:
                self._deferred.append(item())
            elif opened.signed_by(keys) and (frame := decode(FRAME, opened.body)):
                inner = None if carried or opened.sender not in state.peers else frame.carried
                if inner and not inner.ahead:
                    held = self._open(link, state.topics.inbox, inner.payload, retained, True)
                    return [item(opened, frame), *held]
                return [item(opened, frame)]
        return []

    def receive(self, inbound: Sequence[Inbound]) -> None:
        self._take_all(item for item in inbound if not self._arrivals[item.link].holds(item))

    def _settle(self, held: list[Inbound]) -> None:
        """Work out who is a member before taking anything else that these bring."""
        state, digest = self.state, self.state.roster.digest
        if state.peers:
            offers = [(i.opened.sender, i.frame.roster) for i in held if i.opened and i.frame]
            contests.merge_together(state, [o for o in offers if o[0] != state.me.device])
            self.membership.changed()
            self._follow_up(digest)

    def _take_all(self, inbound: Iterable[Inbound]) -> None:
        digest = self.state.roster.digest
        for item in inbound:
            if not self.state.up:
                return
            self._take(item)
        self._follow_up(digest)

    def _take(self, item: Inbound) -> None:
        if item.opened and item.frame:
            self._frame(item, item.opened, item.frame)
        elif item.payload.startswith(KNOCK):
            self.membership.admission.take_knock(item.topic, item.payload)
        elif greeter := self._greeter(item.topic):
            self._unsealed_greeting(greeter, item)
        elif not item.retained:
            for peer in self.state.online():
                if item.payload == WILL + peer.device[:TAG_SIZE]:
                    self.liveness.suspect(peer, item.link)

    def _follow_up(self, digest: bytes) -> None:
        if self.state.roster.digest != digest and self._deferred:
            waiting = list(self._deferred)
            self._deferred.clear()
            for item in waiting:
                self.receive(
                    self._open(item.link, item.topic, item.payload, item.retained, item.carried)
                )
        self.repair.request()
        self.recovery.review()

    def _greeter(self, topic: str) -> bytes | None:
        """The other device whose greeting goes to this topic."""
        state = self.state
        devices = state.roster.keys if state.topics.is_greeting(topic) else ()
        found = (d for d in devices if d != state.me.device and state.topics.greeting(d) == topic)
        return next(found, None)

    def _unsealed_greeting(self, device: bytes, item: Inbound) -> None:
        peer = self.state.peers.get(device)
        if not self.recovery.is_plea(device, item.topic, item.payload):
            if peer:
                self.versions.greeted(peer, item.payload[0])
        elif peer:
            self.recovery.answer_plea(peer)
        elif not self.state.roster.excluded:
            self.membership.dismiss(device)

    def _close(self, link: Link) -> None:
        link.up = False
        link.pulse.stop()
        self.state.live.remove(link)
        self._arrivals[link].expect(set())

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

    def _frame(self, item: Inbound, opened: Opened, frame: Frame) -> None:
        state, sender, admission = self.state, opened.sender, self.membership.admission
        live = state.topics.is_live(item.topic) and not item.retained
        if sender == state.me.device:
            if live:
                self._own_frame(frame)
            elif item.retained and state.topics.is_greeting(item.topic):
                self.parking.at[item.link].greeting_survived(frame.stamp)
            elif item.retained and frame.index:
                self.parking.at[item.link].index_survived(item.topic, frame.index)
            return
        if frame.petition:
            if opened.keys:
                admission.take_petition(item.topic, opened, frame.petition)
            return
        admitted = bool(frame.verdict and admission.take_verdict(item.topic, opened, frame.verdict))
        if state.group.joining:
            if not frame.verdict:
                self._deferred.append(item)
            return
        if opened.keys and sender in state.group.trusted and sender not in state.roster.keys:
            admission.trusted_by(opened.keys)  # It has had our knock, and we missed its own.
        if frame.roster or admitted:
            alone = not state.peers
            state.roster.merge(frame.roster, sender)
            self.membership.changed()
            if sender in state.peers:
                self.recovery.take_answer(item.topic, sender)
                if alone and self.recovery.has_pleaded and not admitted:
                    self.recovery.doubt()
                    self.liveness.begin()
        if peer := state.peers.get(sender):
            self._member_frame(peer, frame, item, live)
        elif self.membership.just_left(sender, item.retained):
            self._runs(frame, item, sender)
        elif sender in state.roster.keys and not state.roster.excluded:
            self.membership.turn_away(item.link, item.topic, sender, frame)
        elif frame.ask and state.roster.sponsors.get(sender) == state.me.device:
            self.membership.dismiss(sender)  # No other member knows of it, to tell it.
        if admitted:
            self.liveness.begin()

    def _own_frame(self, frame: Frame) -> None:
        """Tell a live copy of this device from a replay, by whether it echoes our session."""
        state, ours = self.state, self.liveness.session
        if not frame.session or frame.session == ours:
            return
        reply = Frame(session=ours, echo=frame.session)
        if not frame.echo:
            if state.at_most_every(0.2, "copy"):
                state.publish(state.topics.inbox, reply, [state.me.keys])
        elif frame.echo == ours and frame.going:
            if state.at_most_every(600, "copied"):
                text = "A copy of this device connected and has paused itself."
                state.notify("cloned", state.me.device, text, Remedy.REMOVE_IF_COPIED)
            if state.skip_past(frame.stamp):
                self.liveness.hello()
        elif frame.echo == ours:
            reply.going = state.group.copied = self.paused = True
            state.publish(state.topics.inbox, reply, [state.me.keys])
            state.save()
            state.notify("cloned", state.me.device, CLONED, Remedy.REJOIN_AS_COPY)
            self._fall_silent()

    def _member_frame(self, peer: PeerState, frame: Frame, item: Inbound, live: bool) -> None:
        state, known = self.state, peer.known
        self.versions.heard(peer)
        if state.skip_past(frame.seen):
            self.liveness.hello()
            self.liveness.greet_soon()
        if frame.presence and frame.version > known.presence:
            presence = inflate(frame.presence, MAX_PRESENCE)
            known.presence = frame.version
            if presence is not None:
                state.app.presence(printable(peer.device), presence)
        if frame.brokers:
            self._take_brokers(frame)
        link = None if item.carried else item.link
        if live:
            self.routes.heard(peer, frame, link)
        elif state.topics.is_greeting(item.topic):
            self.parking.greeted(peer, item.link, frame.stamp)
        fresh, aside = frame.stamp > known.stamp, bool(frame.hail and frame.hail.aside)
        restarted = frame.stamp >> BOOT_SHIFT != known.stamp >> BOOT_SHIFT
        # Ignore a parked frame's claims, or its stamp could make a greeting read later look stale.
        claims = fresh and not aside and (live or state.topics.is_greeting(item.topic))
        if claims and restarted:
            peer.heads.clear()
            self.repair.forget(peer.device)
        self._runs(frame, item, peer.device)
        self.repair.replied(peer, frame)
        if frame.spent is not None:
            self.parking.at[item.link].sweep(peer.device, frame.spent)
            state.erase(item.topic, item.link)
        if claims:
            known.stamp = frame.stamp
            self._claims(peer, frame, live, item.retained)
            self.recovery.heard(peer, frame)
        if live:
            self._show_presence(peer, frame, link, claims, stale=restarted and not fresh)
        unexpected = fresh and not (item.retained or peer.online or frame.going or frame.verdict)
        if unexpected and state.at_most_every(1, "nudge", peer.device):
            self.liveness.ask(peer)
        state.journal.put("peer", peer.device, known)
        if frame.direct and live:
            self.direct.take(peer, frame.stamp, frame.direct)
        if frame.carried and frame.carried.ahead and live and link:
            self.routes.carry(peer, frame.stamp, frame.carried)

    def _take_brokers(self, frame: Frame) -> None:
        digest = self.state.brokers_digest
        if self.directory.merge(frame.brokers):
            self.liveness.spread_brokers()
        elif digest != self.state.brokers_digest:
            self.liveness.greet_soon()

    def _show_presence(
        self, peer: PeerState, frame: Frame, link: Link | None, claims: bool, *, stale: bool
    ) -> None:
        """Reply on the broker that a question came by, unless the answer has gone that way."""
        state, seen = self.state, peer.known.stamp
        if claims:
            if frame.ask and link and peer.route != Route(link):
                self.routes.hail(link, [peer])
        elif stale or frame.ask or (frame.hail and frame.hail.reply):
            # It may be a replay. Or its sender was restored, and needs to know `seen`.
            if not state.at_most_every(0.5, f"reply {link and link.key}", peer.device):
                return
            if link:
                self.routes.hail(link, [peer], seen=seen)
            else:
                state.send(Frame(seen=seen), [peer])

    def _claims(self, peer: PeerState, frame: Frame, live: bool, retained: bool) -> None:
        state, known = self.state, peer.known
        self.membership.admission.stop_knocking(peer.device)
        # An unknown digest counts as no facts held, since the member may have been restored.
        count = state.roster.prefixes.get(frame.digest, 0)
        if count != known.roster:
            known.roster, state.changed = count, True
        known.listed = frame.listed
        if not retained:
            known.see(state.world)
        self._heads(peer, frame)
        if frame.going:
            peer.gone = True
            self.liveness.lost(peer)
        elif live:
            self.liveness.heard(peer, frame)
            if (frame.roster or frame.brokers) and not frame.ask:
                self.liveness.owe_acknowledgement(peer, 0)  # To tell it our digests.
            if frame.listed == state.brokers_digest:
                self.directory.agreed(peer.device)
            if frame.wants:
                self.repair.serve(peer, frame)

    def _heads(self, peer: PeerState, frame: Frame) -> None:
        state, acked = self.state, peer.known.acked
        before = dict(acked)
        if frame.complete:
            for name in acked.keys() - {head.log for head in frame.heads}:
                del acked[name]
        for head in frame.heads:
            self.repair.advertised(peer, head)
            log = state.logs.held.get(head.log)
            if log and log.author == state.me.device:
                self._acknowledged(peer, log, head)
        if acked != before:
            state.changed = True
            if any(acked.get(name, 0) < seq for name, seq in before.items()):
                self.parking.repark(peer.device)
            self.parking.acknowledged(peer)
            self.liveness.expect(peer, progress=True)

    def _acknowledged(self, peer: PeerState, log: ChainedLog, head: Head) -> None:
        ours = self.state.logs.hash_at(log, head.seq)
        if head.seq < log.floor or (ours is not None and ours[:MARK_SIZE] == head.mark):
            peer.known.acked[log.name] = head.seq
            peer.flight.acknowledged(log.name, head.seq)
        elif ours is not None or log.active or self.state.journal.has("rescued", head.mark):
            self._forked(peer, log, head.mark)

    def _forked(self, peer: PeerState, log: ChainedLog, mark: bytes) -> None:
        self.delivery.drain(log, patient=False)
        logs_before = len(self.state.logs.own)
        forks.heal(self.state, log, peer, mark)
        for other in self.state.peers.values():
            head = other.heads.get(log.name)
            if head and self.state.journal.has("rescued", mark if other is peer else head.mark):
                self.repair.give_up(other.device, log.name)  # We have left that branch.
        if len(self.state.logs.own) > logs_before:
            for other in self.state.peers.values():
                self.parking.repark(other.device)
                self.liveness.owe_acknowledgement(other, 0)  # That carries our new heads.
                self.liveness.expect(other)

    def _runs(self, frame: Frame, item: Inbound, carrier: bytes) -> None:
        state = self.state
        collector = self.repair.collectors[item.link]
        collector.heard(item.topic)
        if frame.index:
            collector.take(carrier, frame.stamp, frame.index)
        if frame.barred:
            out = (state.roster.keys.keys() | state.roster.banned) - state.peers.keys()
            if not {device[:TAG_SIZE] for device in out}.issuperset(frame.barred):
                # We have yet to hear of a removal, and perhaps of the join before it, so we might
                # hand these entries to the removed device.
                self._deferred.append(item)
                return
        for run in frame.runs:
            self._run(run, carrier)

    def _run(self, run: Run, carrier: bytes) -> None:
        state, author = self.state, author_of(run.log)
        # A removed author's entries count when a member carries them: they were applied there.
        if author not in state.roster.keys:
            return
        peer = state.peers.get(carrier)
        outcome = self._store(run, from_author=carrier == author)
        if outcome is RunOutcome.EARLY:
            self.repair.keep(run)
        if peer and outcome not in (RunOutcome.STORED, RunOutcome.OLD):
            if run.log not in peer.heads or peer.heads[run.log].seq < run.last:
                self.repair.advertised(peer, Head(run.log, run.last, b""))
            if outcome is RunOutcome.FORKED and author == state.me.device:
                mark = chain(run.previous, run.entries)[-1][:MARK_SIZE] if run.entries else b""
                self._forked(peer, state.logs.held[run.log], mark)
            elif outcome is not RunOutcome.EARLY:
                self.repair.give_up(carrier, run.log)
        while outcome is RunOutcome.STORED and (early := self.repair.take(run.log)):
            self._store(early, from_author=False)
        if peer and outcome is RunOutcome.STORED and self.delivery.is_held_up():
            state.timers.within(SEEK_DELAY, self._ask_for_parent, carrier)
        if author in state.peers and (outcome is RunOutcome.STORED or carrier == author):
            size = run.size if outcome is RunOutcome.STORED else 0
            self.liveness.owe_acknowledgement(state.peers[author], size)

    def _ask_for_parent(self, carrier: bytes) -> None:
        """Ask for the heads of whoever brought a waiting entry: it probably holds the parent."""
        peer = self.state.peers.get(carrier)
        if peer and peer.online and self.delivery.is_held_up():
            self.liveness.ask(peer)

    def _store(self, run: Run, from_author: bool) -> RunOutcome:
        logs = self.state.logs
        log = logs.held.get(run.log)
        if log and logs.starts_anew(run, from_author) and run.after > log.head:
            self.delivery.drain(log, patient=False)  # Starting at the floor drops what we hold.
        outcome, entries = logs.accept(run, self.state.roster.keys[author_of(run.log)], from_author)
        if outcome is RunOutcome.STORED:
            self.delivery.stored(logs.held[run.log], entries)
        return outcome
