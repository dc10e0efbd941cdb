"""One device's part in the relay, with no threads or sockets: its group, if it has one.

Methods that change anything must be called inside a transaction.
"""

import re
import uuid
from collections.abc import Callable
from dataclasses import replace

from relay.address import Broker
from relay.errors import LOST, AlreadyInGroup, BadRelayId, BadToken, NoGroup, RelayError, Remedy
from relay.interface import (
    DeviceKey,
    GroupBroker,
    GroupListener,
    Joining,
    Member,
    MemberPath,
    MemberStatus,
    RelayStatus,
)
from relay.protocol.copies import CLONED
from relay.protocol.directory import Directory
from relay.protocol.elapsed import Stopwatch
from relay.protocol.identity import Identity, printable
from relay.protocol.joining import refused
from relay.protocol.journal import Journal
from relay.protocol.roster import check_name
from relay.protocol.state import GroupRecord, GroupState, PeerState
from relay.protocol.sync import Sync
from relay.protocol.tokens import RELAY_ID, Token
from relay.protocol.world import World

KEYS_LOST = "This device's key file is not the one that it joined with."
NO_GROUP = "This device is in no group."


class Replica:
    def __init__(self, me: Identity, journal: Journal, app: GroupListener, world: World) -> None:
        self.me, self._journal, self._app, self._world = me, journal, app, world
        self.group = journal.records("group", GroupRecord).get(b"")
        self.stopwatch = Stopwatch(journal, world)
        self.sync: Sync | None = None
        if self.group and self.group.owner == me.device:
            self.sync = Sync(GroupState(me, self.group, journal, app, world, self.stopwatch))

    def require(self) -> Sync:
        if self.sync:
            return self.sync
        if self.group:
            raise NoGroup(KEYS_LOST, Remedy.REJOIN)
        raise NoGroup(NO_GROUP, Remedy.CREATE_OR_JOIN)

    def create(self, name: str) -> str:
        relay_id = str(uuid.UUID(bytes=self._world.random.randbytes(16), version=4))
        self.adopt(relay_id, name)
        return relay_id

    def adopt(self, relay_id: str, name: str) -> None:
        sync = self._enter(relay_id, name)
        sync.state.group.joining = None
        sync.membership.rename(name)

    def reclaim(self, relay_id: str, name: str) -> None:
        """Signs nothing: the roster that members hold has this device's name and place."""
        state = self._enter(relay_id, name).state
        state.group.lost = True
        state.save()
        state.notify("restored", self.me.device, LOST, Remedy.AWAIT_MEMBER)

    def join(self, token: Token, name: str) -> None:
        if token.inviter == self.me.device:
            raise BadToken("This token was made on this device. Use it on the other one.")
        token.broker.addresses()
        sync = self._enter(token.relay_id, name)
        sync.directory.follow(token.inviter, token.brokers)
        sync.membership.admission.apply(token)

    def follow(self, token: Token) -> None:
        sync = self.require()
        if token.relay_id != sync.state.group.relay_id:
            raise AlreadyInGroup("This token is for another group.", Remedy.LEAVE_FIRST)
        if token.inviter in sync.state.roster.banned or token.inviter == self.me.device:
            raise BadToken("This token is not from another member.", Remedy.GET_NEW_TOKEN)
        token.broker.addresses()
        # The token may be the older, and must not replace a login that works.
        working = {link.key for link in sync.state.live if not link.pulse.stalled}
        working &= {each.key for each in self.brokers() if each.listed and not each.host}
        sync.directory.follow(token.inviter, (e for e in token.brokers if e.key not in working))

    def brokers(self) -> list[GroupBroker]:
        return list(self.sync.directory.brokers) if self.sync else []

    def change_brokers(self, change: Callable[[Directory], None]) -> None:
        sync = self.require()
        sync.membership.require()
        digest = sync.state.brokers_digest
        change(sync.directory)
        if digest != sync.state.brokers_digest:
            sync.liveness.spread_brokers()

    def device_keys(self) -> list[DeviceKey]:
        if not self.sync:
            return []
        roster = self.sync.state.roster
        return [
            DeviceKey(printable(device), device, keys[:32], device in roster.members)
            for device, keys in roster.keys.items()
        ]

    def invite(self, broker: Broker | None, expires: float, uses: int) -> str:
        sync = self.require()
        sync.membership.require()
        first, *others = self._for_token(broker)
        invite = sync.membership.admission.invite(expires, uses)
        relay_id, term = sync.state.group.relay_id, (invite.deadline, invite.lasts)
        token = Token(first.broker, relay_id, self.me.keys, invite.secret, *term)
        return replace(token, host=first.host, others=tuple(others)).text()

    def _for_token(self, first: Broker | None) -> list[GroupBroker]:
        """The brokers that are running. The joiner needs one that this device is on."""
        links = self.require().state.links
        listed = [each for each in self.brokers() if each.listed and each.running]
        listed.sort(key=lambda each: not (each.key in links and links[each.key].up))
        if first is None:
            if not listed:
                raise BadToken("The group lists no broker for a token to name. Add one.")
            return listed
        same = next((each for each in listed if each.broker.marks & first.marks), None)
        return [
            GroupBroker(first, same.host if same else None),
            *(e for e in listed if e is not same),
        ]

    def acknowledged(self, event_id: bytes) -> set[str]:
        if not self.sync:
            return set()
        state = self.sync.state
        return {
            printable(peer.device)
            for log, seq in state.logs.locate(self.me.device, event_id)
            for peer in state.peers.values()
            if (start := log.start_for(peer.device))
            and start.after < seq <= peer.known.acked.get(log.name, 0)
        }

    def crowded_out(self, event_id: bytes) -> set[str]:
        if not self.sync:
            return set()
        return {
            printable(peer.device)
            for log, seq in self.sync.state.logs.locate(self.me.device, event_id)
            for peer in self.sync.state.peers.values()
            if self.sync.parking.has_no_room_for(peer, log.name, seq)
        }

    def members(self) -> list[Member]:
        if not self.sync:
            return []
        roster = self.sync.state.roster
        return [
            Member(
                printable(device),
                roster.name(device),
                peer.online,
                peer.known.seen(self._world),
                printable(roster.sponsors[device]) if device in roster.sponsors else None,
                self.sync.versions.outdated(peer),
            )
            for device, peer in self.sync.state.peers.items()
        ]

    def status(self, link_trouble: RelayError) -> RelayStatus:
        if not self.sync:
            reason = NoGroup(KEYS_LOST, Remedy.REJOIN) if self.group else NoGroup(NO_GROUP)
            return RelayStatus(False, reason, False, bool(self.group), None, (), (), ())
        sync, state = self.sync, self.sync.state
        joining = state.group.joining
        refusal = refused(joining.refusal) if joining and joining.refusal else None
        members = zip(self.members(), state.peers.values(), strict=True)
        trouble = RelayError(CLONED, Remedy.REJOIN_AS_COPY) if sync.paused else link_trouble
        return RelayStatus(
            connected=state.up,
            trouble=None if state.up else trouble,
            cloned=sync.paused,
            removed=state.roster.excluded,
            joining=Joining(joining.deadline, refusal) if joining else None,
            members=tuple(self._member_status(sync, member, peer) for member, peer in members),
            trusted=tuple(printable(d) for d in state.group.trusted if d not in state.peers),
            knocking=tuple(
                printable(d) for d in sync.membership.admission.knocks if d not in state.peers
            ),
        )

    def _member_status(self, sync: Sync, member: Member, peer: PeerState) -> MemberStatus:
        count = sync.state.logs.count_events
        return MemberStatus(
            **vars(member),
            backlog=sum(count(log, holds) for log, holds in sync.state.owed(peer)),
            parked_bytes=sync.parking.parked_bytes(peer),
            unparked=sync.parking.unparked(peer),
            awaited=None if peer.online else sync.repair.awaited(peer.device),
            unheard_removals=tuple(map(sync.state.roster.name, sync.membership.unheard(peer))),
            path=_path(peer),
        )

    def _enter(self, relay_id: str, name: str) -> Sync:
        """Start on a group. Only a join that has not completed is given up without `leave`."""
        if not re.match(RELAY_ID, relay_id):
            raise BadRelayId(
                f"{relay_id[:70]!r} cannot be a relay_id. "
                "Use up to 64 letters, digits, '.', '-' and '_', such as a UUID."
            )
        check_name(name)
        if self.group and not self.group.joining:
            raise AlreadyInGroup("This device is already in a group.", Remedy.LEAVE_FIRST)
        if not self.sync or self.sync.state.group.relay_id != relay_id:
            self._journal.wipe()
            self.group = GroupRecord(relay_id, self.me.device, name)
            parts = self._journal, self._app, self._world, self.stopwatch
            self.sync = Sync(GroupState(self.me, self.group, *parts))
        self.sync.state.group.name = name
        return self.sync


def _path(peer: PeerState) -> MemberPath | None:
    if not (peer.online and peer.route):
        return None
    link, through = peer.route
    round_trip = (peer.flight.round_trip or None) if through else peer.round_trip_on(link)
    return MemberPath(link.key, tuple(map(printable, through)), round_trip)
