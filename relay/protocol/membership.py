"""Acting on the roster: storing it, telling the user and the group, and dropping members."""

from collections.abc import Sequence

from relay.errors import LOST, BadName, CannotTrust, NotAMember, Remedy
from relay.protocol import contests
from relay.protocol.directory import Directory
from relay.protocol.frames import Frame
from relay.protocol.identity import printable
from relay.protocol.joining import Admission
from relay.protocol.links import Link
from relay.protocol.liveness import Liveness
from relay.protocol.parking import Parking
from relay.protocol.repair import Repair
from relay.protocol.roster import Fact, check_name
from relay.protocol.state import GroupState, PeerRecord, PeerState

LAST_WORDS = 60.0  # Connected seconds for which mail parked by a device that left is still taken.
LAST_PAGES = 1800.0  # Or up to this many, while pages are coming: a full mailbox at 256 kbit/s.
REMOVED = "This device was removed from its group."


class Membership:
    def __init__(
        self,
        state: GroupState,
        liveness: Liveness,
        parking: Parking,
        repair: Repair,
        directory: Directory,
    ) -> None:
        self._state, self._liveness, self._parking, self._repair = state, liveness, parking, repair
        self._directory = directory
        self.admission = Admission(state, self.changed)
        self._parting = state.journal.records("parting", type(None))  # They have just left.
        self._awaiting_since = 0.0
        self._remember()

    def require(self) -> None:
        if self._state.group.joining:
            raise NotAMember("This device has not been admitted yet.", Remedy.SEE_STATUS)
        if self._state.group.lost:
            raise NotAMember(LOST, Remedy.AWAIT_MEMBER)
        if self._state.roster.excluded:
            raise NotAMember(REMOVED, Remedy.REJOIN)

    def trust(self, device: bytes) -> None:
        self.require()
        if device == self._state.me.device:
            raise CannotTrust(
                "That is this device's own fingerprint.", Remedy.GIVE_OTHER_FINGERPRINT
            )
        if device in self._state.roster.banned:
            raise CannotTrust("That device was removed for good.", Remedy.LEAVE_THERE)
        self.admission.trust(device)

    def remove(self, device: bytes, others: Sequence[bytes] = ()) -> None:
        """All in one step, so that none hears of another's removal while it is still a member."""
        self.require()
        state, devices = self._state, dict.fromkeys((device, *others))
        for each in devices:
            if each == state.me.device:
                raise NotAMember("That is this device.", Remedy.LEAVE_INSTEAD)
            if each not in state.peers and each not in state.group.trusted:
                raise NotAMember(f"No member is {printable(each)}.", Remedy.SEE_STATUS)
        for each in devices:
            self.admission.stop_knocking(each)
            if each in state.peers:
                state.roster.sign(state.roster.removal(each))
        self.changed()

    def rename(self, name: str) -> None:
        self.require()
        check_name(name)
        roster = self._state.roster
        if roster.is_taken(name, self._state.me.device):
            raise BadName(f"Another device is called {name}. Choose a different name.")
        roster.sign(roster.renaming(name))
        self.changed()

    def leave(self) -> None:
        """Sign our own removal, for the last greeting to carry. A copy must spare the original."""
        state = self._state
        self.admission.withdraw()
        if state.peers and not state.group.copied:
            state.roster.sign(state.roster.removal(state.me.device))

    def just_left(self, device: bytes, retained: bool) -> bool:
        """Whether a frame still counts as its parting mail."""
        in_time = retained or self._state.world.now() - self._awaiting_since < LAST_WORDS
        return in_time and device in self._parting and self._state.roster.has_left(device)

    def await_parting_mail(self) -> None:
        """The wait starts again on each connection, so that no crash or outage cuts it short."""
        if self._parting:
            self._awaiting_since = self._state.world.now()
            self._state.timers.after(LAST_WORDS, self._stop_awaiting_mail)

    def _stop_awaiting_mail(self) -> None:
        state = self._state
        if self._repair.fetching and state.world.now() - self._awaiting_since < LAST_PAGES:
            state.timers.after(LAST_WORDS, self._stop_awaiting_mail)
            return
        while state.up and self._parting:
            state.journal.drop("parting", self._parting.popitem()[0])

    def unheard(self, peer: PeerState) -> list[bytes]:
        """The devices whose removal the member is not known to have heard of."""
        roster = self._state.roster
        news = set(roster.facts[peer.known.roster :])
        return [r.subject for r in roster.removals if r in news and r.signer != r.subject]

    def turn_away(self, link: Link, topic: str, sender: bytes, frame: Frame) -> None:
        """Answer a former member's frame, and clear it from the broker."""
        state = self._state
        live = state.topics.is_live(topic)
        if (contests.warn(state, frame.roster) and live) or frame.ask:
            self.dismiss(sender)
        if frame.index and not self._repair.collectors[link].discard(sender, frame.index):
            return
        if not (live or (state.topics.is_greeting(topic) and self._greeting_is_needed(sender))):
            state.erase(topic, link)

    def _greeting_is_needed(self, device: bytes) -> bool:
        """Whether a member may still need a former member's greeting.

        It tells that the device left. Or it tells that this device, in a thief's hands, was removed
        first: then even those that this device has dropped need it.
        """
        state = self._state
        if not state.peers:
            return not state.roster.has_left(device)
        return any(peer.known.roster < len(state.roster.facts) for peer in state.peers.values())

    def dismiss(self, device: bytes) -> None:
        """Tell a former member that it is out, and nothing of what came later."""
        state, roster = self._state, self._state.roster
        if roster.removals and state.at_most_every(5, "dismiss", device):
            reasons = [r for r in roster.removals if r.subject == device] or roster.removals
            news = roster.since(0)[: max(map(roster.facts.index, reasons)) + 1]
            topic = state.topics.outgoing(device, "verdict")
            state.publish(topic, Frame(roster=news), [roster.keys[device]], retain=True)

    def changed(self) -> None:
        """Store, announce and act on the facts that were just added to the roster."""
        state, roster = self._state, self._state.roster
        news = roster.facts[self._stored :]
        if not news:
            return
        for number, fact in enumerate(news, self._stored):
            state.journal.put("roster", number.to_bytes(4), fact.signed)
        removals = [r for r in roster.removals if r not in self._removals]
        if any(removal.signer != removal.subject for removal in removals):
            self.admission.void_invites("void")
        for removal in removals:
            if roster.has_left(removal.subject):
                self._parting[removal.subject] = None
                state.journal.put("parting", removal.subject, None)
                self.await_parting_mail()
        self._announce(removals)
        others = state.others()
        ours = any(removal.signer == state.me.device for removal in removals)
        for device in [device for device in state.peers if device not in others]:
            self._drop_member(device)
            if ours and not roster.has_left(device):
                self.dismiss(device)
        # Neither party to a conflict takes the other's word for it.
        for removal in removals:
            if removal in roster.contested and not roster.excluded:
                self.dismiss(removal.subject)
        for device in others:
            if device not in state.peers:
                state.peers[device] = PeerState(device, roster.keys[device], PeerRecord())
                self._liveness.look_for_members()
                self._parking.schedule(device, 2)
                if device in state.group.trusted:
                    self._liveness.ask(state.peers[device])
        self._directory.members_changed()
        self._liveness.routes.choose()
        if state.group.lost and len(roster.keys) > 1:
            state.group.lost = False
            if others:
                text = "This device is back in its group, and is fetching what the others hold."
                state.notify("restored", state.me.device, text)
        if any(fact.signer == state.me.device for fact in news):
            state.send(Frame(roster=state.roster_news(state.online())), state.online())
        if ours:
            self._liveness.greet()  # At once, in case the lid closes next.
        self._liveness.greet_soon()
        state.group.name = roster.names.get(state.me.device, state.group.name)
        state.save()
        self._remember()

    def _remember(self) -> None:
        roster = self._state.roster
        self._stored, self._removals = len(roster.facts), roster.removals
        self._names = {d: roster.names[d] for d in roster.members if d in roster.names}
        self._excluded, self._known = roster.excluded, set(roster.keys)

    def _drop_member(self, device: bytes) -> None:
        state = self._state
        del state.peers[device]
        state.journal.drop("peer", device)
        self.admission.stop_knocking(device)
        self._repair.forget(device)
        self._parking.schedule(device, 0)

    def _announce(self, removals: list[Fact]) -> None:
        state, roster, me = self._state, self._state.roster, self._state.me.device
        if contested := [removal for removal in removals if removal in roster.contested]:
            self._announce_conflict(contested[0].subject)
        if roster.excluded:
            if not self._excluded:
                by = self._removers(me)
                text = f"This device was removed from its group by {by}." if by else REMOVED
                state.notify("removed", me, text, Remedy.REJOIN)
            return
        if self._excluded:
            text = "This device is back in its group: the device that removed it was removed."
            state.notify("joined", me, text)
        # A device may have come and gone while we were away. To a joiner, all that is history.
        missed = [d for d in roster.keys if d not in self._known] if len(self._known) > 1 else []
        for device in (*state.peers, *missed):
            if device not in roster.members and all(r.subject != device for r in contested):
                self._announce_exit(device)
        for device in roster.members:
            before, name = self._names.get(device), roster.names.get(device)
            if name and before and name != before:
                state.notify("renamed", device, f"The device {before} is now called {name}.")
            elif name and not before and device != me:
                sponsor = roster.sponsors.get(device)
                by = f", admitted by {roster.name(sponsor)}" if sponsor else ""
                text = f"The device {name} ({printable(device)}) is in the group{by}."
                state.notify("joined", device, text)

    def _announce_conflict(self, device: bytes) -> None:
        state, roster, me = self._state, self._state.roster, self._state.me.device
        parties = {removal.subject for removal in roster.contested}
        names = " and ".join(sorted(map(roster.name, parties - {me})))
        if me in parties:  # Our removal may have reached the members too late to count.
            text = f"This device and {names} removed each other."
            state.notify("conflict", device, text, Remedy.REMOVE_ELSEWHERE, names)
        else:
            text = (
                f"{names} removed each other, so both are out. One may be stolen: change the "
                "broker's password."
            )
            state.notify("conflict", device, text, Remedy.REJOIN_IF_HELD)

    def _removers(self, device: bytes) -> str:
        roster = self._state.roster
        signers = {r.signer for r in roster.removals if r.subject == device != r.signer}
        return " and ".join(sorted(map(roster.name, signers)))

    def _announce_exit(self, device: bytes) -> None:
        state, roster = self._state, self._state.roster
        name = self._names.get(device) or roster.name(device)
        if roster.has_left(device):
            state.notify("left", device, f"The device {name} left the group.")
        elif removers := self._removers(device):
            text = f"The device {name} was removed by {removers}."
            by_member = removers in map(roster.name, state.others())
            remedy = Remedy.REMOVE_IF_UNMEANT if by_member else None
            state.notify("removed", device, text, remedy, removers)
        else:
            text = f"The device {name} is out, because the device that admitted it was removed."
            state.notify("removed", device, text)
