"""Opening what the brokers deliver, and handing each thing in a frame to the part that it is for.

Entries, roster facts and presence are signed or versioned, so any member's frame may bring them.
Claims about the present (heads, wants, being online) are taken only from its newest frame.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial

from relay.protocol import contests
from relay.protocol.arrivals import FrameArrivals, Inbound
from relay.protocol.copies import Copies
from relay.protocol.frames import FRAME, MAX_PRESENCE, Frame, decode, inflate
from relay.protocol.identity import printable
from relay.protocol.links import Link, MemberRoute
from relay.protocol.log_intake import LogIntake
from relay.protocol.parts import Parts
from relay.protocol.sealing import VERSION, Opened, unseal
from relay.protocol.state import BOOT_SHIFT, PeerState
from relay.protocol.topics import KNOCK, TAG_SIZE, WILL

MAX_DEFERRED = 32  # Frames kept to try again once the roster changes.
CHECK_GAP = 3.0  # Seconds between questions to a carrier that frames are being passed on to.


class Intake:
    def __init__(self, parts: Parts, copies: Copies) -> None:
        self._state, self._copies, self.logs = parts.state, copies, LogIntake(parts)
        self._liveness, self._routes = parts.liveness, parts.routes
        self._directory = parts.directory
        self._membership, self._recovery = parts.membership, parts.recovery
        self._repair, self._parking = parts.repair, parts.parking
        self._versions, self._direct = parts.versions, parts.direct
        self._deferred: deque[Inbound] = deque(maxlen=MAX_DEFERRED)
        self.arrivals: dict[Link, FrameArrivals] = {}

    def add(self, link: Link) -> None:
        self.arrivals[link] = FrameArrivals(self._state, self._settle, self._take_all)

    def open(self, link: Link, messages: Iterable[tuple[str, bytes, bool]]) -> list[Inbound]:
        """Decrypt and authenticate. This writes nothing, so junk costs no transaction."""
        link.pulse.heard_at = self._state.world.now()
        return [item for m in messages for item in self._open(link, *m)] if link.up else []

    def _open(
        self, link: Link, topic: str, payload: bytes, retained: bool, carrier: bytes | None = None
    ) -> list[Inbound]:
        state, item = self._state, partial(Inbound, link, topic, payload, retained, carrier=carrier)
        if payload and payload[0] != VERSION:
            if carrier:
                return []
            if payload.startswith((WILL, KNOCK)) or self._greeter(topic):
                return [item()]
            if state.topics.is_greeting(topic) and state.group.joining:
                self._deferred.append(item())
        elif not payload:
            return [item()] if topic == state.topics.greeting(state.me.device) else []
        elif opened := unseal(state.me, topic, payload):
            keys = opened.keys or state.roster.keys.get(opened.sender)
            if keys is None:
                self._deferred.append(item())
            elif opened.signed_by(keys) and (frame := decode(FRAME, opened.body)):
                inner = None if carrier or opened.sender not in state.peers else frame.carried
                if inner and not inner.ahead:
                    inbox = state.topics.inbox
                    held = self._open(link, inbox, inner.payload, retained, opened.sender)
                    return [item(opened, frame), *held]
                return [item(opened, frame)]
        return []

    def receive(self, inbound: Sequence[Inbound]) -> None:
        self._take_all(item for item in inbound if not self.arrivals[item.link].holds(item))

    def _settle(self, held: list[Inbound]) -> None:
        """Work out who is a member before taking anything else that these bring."""
        state, digest = self._state, self._state.roster.digest
        if state.peers:
            offers = [(i.opened.sender, i.frame.roster) for i in held if i.opened and i.frame]
            contests.merge_together(state, [o for o in offers if o[0] != state.me.device])
            self._membership.changed()
            self._follow_up(digest)

    def _take_all(self, inbound: Iterable[Inbound]) -> None:
        digest = self._state.roster.digest
        for item in inbound:
            if not self._state.up:
                return
            self._take(item)
        self._follow_up(digest)

    def _take(self, item: Inbound) -> None:
        if item.opened and item.frame:
            self._frame(item, item.opened, item.frame)
        elif not item.payload:
            self._parking.own_greeting_erased(item.link)
            self._liveness.replace_greeting()
        elif item.payload.startswith(KNOCK):
            self._membership.admission.take_knock(item.topic, item.payload)
        elif greeter := self._greeter(item.topic):
            self._unsealed_greeting(greeter, item)
        elif not item.retained:
            for peer in self._state.online():
                if item.payload == WILL + peer.device[:TAG_SIZE]:
                    self._liveness.suspect(peer, item.link)

    def _follow_up(self, digest: bytes) -> None:
        if self._state.roster.digest != digest and self._deferred:
            waiting = list(self._deferred)
            self._deferred.clear()
            for item in waiting:
                self.receive(
                    self._open(item.link, item.topic, item.payload, item.retained, item.carrier)
                )
        self._repair.request()
        self._recovery.review()

    def _greeter(self, topic: str) -> bytes | None:
        """The other device whose greeting goes to this topic."""
        state = self._state
        devices = state.roster.keys if state.topics.is_greeting(topic) else ()
        found = (d for d in devices if d != state.me.device and state.topics.greeting(d) == topic)
        return next(found, None)

    def _unsealed_greeting(self, device: bytes, item: Inbound) -> None:
        peer = self._state.peers.get(device)
        if not self._recovery.is_plea(device, item.topic, item.payload):
            if peer:
                self._versions.greeted(peer, item.payload[0])
        elif peer:
            self._recovery.answer_plea(peer)
        elif not self._state.roster.excluded:
            self._membership.dismiss(device)

    def _frame(self, item: Inbound, opened: Opened, frame: Frame) -> None:
        state, sender, admission = self._state, opened.sender, self._membership.admission
        live = state.topics.is_live(item.topic) and not item.retained
        if sender == state.me.device:
            if live:
                self._copies.take(frame)
            elif item.retained and state.topics.is_greeting(item.topic):
                self._parking.own_greeting(item.link, frame)
            elif item.retained and frame.index:
                self._parking.at[item.link].index_survived(item.topic, frame.index)
            return
        if frame.petition:
            if opened.keys:
                admission.take_petition(item.topic, opened, frame.petition)
            if peer := state.peers.get(sender):
                self._take_presence(peer, frame)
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
            self._membership.changed()
            if sender in state.peers:
                self._recovery.take_answer(item.topic, sender)
                if alone and self._recovery.has_pleaded and not admitted:
                    self._recovery.doubt()
                    self._liveness.begin()
        if peer := state.peers.get(sender):
            self._member_frame(peer, frame, item, live)
        elif self._membership.just_left(sender, item.retained):
            self._runs(frame, item, sender)
        elif sender in state.roster.keys and not state.roster.excluded:
            self._membership.turn_away(item.link, item.topic, sender, frame)
        elif frame.ask and state.roster.sponsors.get(sender) == state.me.device:
            self._membership.dismiss(sender)  # No other member knows of it, to tell it.
        if admitted:
            self._liveness.begin()

    def _member_frame(self, peer: PeerState, frame: Frame, item: Inbound, live: bool) -> None:
        state, known = self._state, peer.known
        self._versions.heard(peer)
        if state.skip_past(frame.seen):
            self._liveness.hello()
            self._liveness.greet_soon()
        self._take_presence(peer, frame)
        if frame.brokers and (frame.stamp > known.stamp or not self._directory.forgets):
            self._take_brokers(frame)
        link = None if item.carrier else item.link
        if live:
            self._routes.heard(peer, frame, link)
            self._parking.has_connected(peer)
        elif state.topics.is_greeting(item.topic):
            self._parking.greeted(peer, item.link, frame.stamp, retained=item.retained)
            self._repair.greeted(peer.device, frame)
        fresh, aside = frame.stamp > known.stamp, bool(frame.hail and frame.hail.aside)
        restarted = frame.stamp >> BOOT_SHIFT != known.stamp >> BOOT_SHIFT
        # Ignore a parked frame's claims, or its stamp could make a greeting read later look stale.
        claims = fresh and not aside and (live or state.topics.is_greeting(item.topic))
        if claims and restarted:
            peer.heads.clear()
            self._repair.forget(peer.device)
        self._runs(frame, item, peer.device)
        self._repair.replied(peer, frame)
        if frame.spent is not None:
            self._parking.at[item.link].sweep(peer.device, frame.spent)
            state.erase(item.topic, item.link)
        if claims:
            known.stamp = frame.stamp
            if live and frame.hail and frame.hail.unanswered:
                self._routes.missed(peer, item.link, item.carrier)
            self._claims(peer, frame, live, item.retained)
            self._recovery.heard(peer, frame)
        if live:
            self._reply_in_place(peer, frame, link, claims, stale=restarted and not fresh)
        unexpected = fresh and not (item.retained or peer.online or frame.going or frame.verdict)
        if unexpected and state.at_most_every(1, "nudge", peer.device):
            self._liveness.ask(peer)
        state.journal.put("peer", peer.device, known)
        if frame.direct and live:
            self._direct.take(peer, frame.stamp, frame.direct)
        if frame.carried and frame.carried.ahead and live and link:
            to = self._routes.carry(peer, frame.stamp, frame.carried)
            # The sender knows of no way past a further carrier but the one that we offer.
            further = len(frame.carried.ahead) > 1
            if to and further and state.at_most_every(CHECK_GAP, "next", to.device):
                self._liveness.ask(to)

    def _take_presence(self, peer: PeerState, frame: Frame) -> None:
        if frame.presence and frame.version > peer.known.presence:
            presence = inflate(frame.presence, MAX_PRESENCE)
            peer.known.presence = frame.version
            if presence is not None:
                self._state.app.presence(printable(peer.device), presence)

    def _take_brokers(self, frame: Frame) -> None:
        digest = self._state.brokers_digest
        if self._directory.merge(frame.brokers):
            self._liveness.spread_brokers()
        elif digest != self._state.brokers_digest:
            self._liveness.greet_soon()

    def _reply_in_place(
        self, peer: PeerState, frame: Frame, link: Link | None, claims: bool, *, stale: bool
    ) -> None:
        """Reply on the broker that a question came by, unless the answer has gone that way."""
        state, seen = self._state, peer.known.stamp
        if claims:
            if frame.ask and link and peer.route != MemberRoute(link):
                self._routes.hail(link, [peer])
        elif stale or frame.ask or (frame.hail and frame.hail.reply):
            # It may be a replay. Or its sender was restored, and needs to know `seen`.
            if not state.at_most_every(0.5, f"reply {link and link.key}", peer.device):
                return
            if link:
                self._routes.hail(link, [peer], seen=seen)
            else:
                state.send(Frame(seen=seen), [peer])

    def _claims(self, peer: PeerState, frame: Frame, live: bool, retained: bool) -> None:
        state, known = self._state, peer.known
        self._membership.admission.stop_knocking(peer.device)
        # An unknown digest counts as no facts held, since the member may have been restored.
        count = state.roster.prefixes.get(frame.digest, 0)
        if count != known.roster:
            known.roster, state.changed = count, True
        known.listed = frame.listed
        if not retained:
            known.see(state.world)
        self.logs.take_heads(peer, frame)
        if frame.going:
            peer.gone = True
            self._liveness.lost(peer)
        elif live:
            self._liveness.heard(peer, frame)
            if (frame.roster or frame.brokers) and not frame.ask:
                self._liveness.owe_acknowledgement(peer, 0)  # To tell it our digests.
            if frame.listed == state.brokers_digest:
                self._directory.agreed(peer.device)
            if frame.wants:
                self._repair.serve(peer, frame)

    def _runs(self, frame: Frame, item: Inbound, carrier: bytes) -> None:
        if not self.logs.take_runs(frame, item, carrier):
            self._deferred.append(item)
