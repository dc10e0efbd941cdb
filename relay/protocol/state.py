"""What the parts of the protocol share: this device's view of its group, and sending frames.

Memory here mirrors the journal. Whoever rolls back a transaction builds a new `GroupState`.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from relay.errors import Remedy
from relay.interface import GroupListener, Notice, NoticeKind
from relay.protocol.elapsed import Stopwatch, Term
from relay.protocol.flight import Flight
from relay.protocol.frames import MAX_STAMP, Carried, Frame, Hail, Head, Signed, encode, split
from relay.protocol.identity import Identity, printable
from relay.protocol.journal import Journal
from relay.protocol.links import Link, MemberRoute
from relay.protocol.logs import ChainedLog, Logs
from relay.protocol.roster import Roster
from relay.protocol.sealing import room, seal
from relay.protocol.topics import TAG_SIZE, Topics
from relay.protocol.world import Timers, World

BOOT_SHIFT = 28  # A stamp is the number of the device's run, then a count of frames within it.
# A clock that is this many seconds behind the last run cannot tell runs apart, so chance does.
CLOCK_LAG, BOOT_LEAP = 60, 4096
MAX_BARRED = 64  # Removed devices named in each frame that has entries.
ENVELOPE = 512  # Bytes that a frame leaves free for the one that it is carried in.
# Seconds to wait for an answer: this many round trips, within these bounds.
ROUND_TRIPS, MIN_PATIENCE, MAX_PATIENCE = 3, 2.0, 30.0


class Invite(Term):
    secret: bytes
    uses: int = 1  # That are left.
    refusal: str = ""  # Once it has been used up or voided.


class PendingJoin(Term):
    """A join that has not completed."""

    inviter_keys: bytes
    proof: bytes
    refusal: str = ""


class GroupRecord(msgspec.Struct):
    relay_id: str
    owner: bytes  # The device that this journal belongs to.
    name: str
    boot: int = 0
    copied: bool = False  # Another machine has been heard using these keys.
    lost: bool = False  # The journal was lost, and no member has sent the roster yet.
    joining: PendingJoin | None = None
    invites: list[Invite] = []
    trusted: list[bytes] = []  # Named in `trust`, and not yet heard from as members.


class PeerRecord(msgspec.Struct, array_like=True):
    """What is remembered of a member between runs."""

    stamp: int = 0  # Of its newest frame.
    presence: int = 0  # The version that the application has.
    roster: int = 0  # How many of our roster's facts it holds.
    last_seen: float | None = None
    acked: dict[bytes, int] = {}  # How much of each of our logs it holds.
    # The machine's boot at `last_seen`, and when that boot began by the clock of the time.
    boot: bytes = b""
    booted: float = 0
    listed: bytes = b""  # The digest of its broker list.

    def see(self, world: World) -> None:
        self.last_seen, self.boot = world.wall(), world.boot
        self.booted = self.last_seen - world.uptime()

    def seen(self, world: World) -> float | None:
        """`last_seen`, moved by as much as the clock has been set since, where that is known."""
        if self.last_seen is None or self.boot != world.boot:
            return self.last_seen
        return self.last_seen + round(world.wall() - world.uptime() - self.booted)


@dataclass
class Attendance:
    """A member on a broker."""

    round_trip: float  # Seconds between the two.
    stamp: int = 0  # Of its newest frame there.
    reaches: list[list[bytes]] = field(default_factory=list)  # As in `Hail`.


@dataclass
class PeerState:
    device: bytes
    keys: bytes
    known: PeerRecord
    online: bool = False
    gone: bool = False  # It said that it was going, so it will speak when it is back.
    heads: dict[bytes, Head] = field(default_factory=dict)  # What it says it holds.
    unanswered: int = 0  # Questions in a row.
    stalls: int = 0  # Questions since it last acknowledged anything new.
    disagreements: int = 0  # Questions since our rosters and its presence were last in step.
    unacknowledged: int = 0  # Bytes of its logs that we hold and have not told it of.
    told: int = 0  # The version of our presence that it was last sent.
    flight: Flight = field(default_factory=Flight)
    on: dict[Link, Attendance] = field(default_factory=dict)
    since: int = 0  # As in `Hail`.
    link: Link | None = None  # The best of those that it is on.
    route: MemberRoute | None = None  # That link, unless going through a member is better.
    doubts: dict[MemberRoute, float] = field(default_factory=dict)  # As in `Routes.doubt`.
    # For each recipient, the stamp of the last frame that we passed on from this member.
    carried: dict[bytes, int] = field(default_factory=dict)

    @property
    def is_missed(self) -> bool:
        """Whether frames that it should have sent have not come."""
        return bool(self.unanswered or self.stalls or not self.online)

    def round_trip_on(self, link: Link) -> float:
        return link.pulse.round_trip + self.on[link].round_trip


def _next_boot(last: int, world: World) -> int:
    """No two runs may share one, even from the same backup. `skip_past` mends one that is low."""
    clock = min(int(world.wall()), 2**33)
    if clock < last - CLOCK_LAG:
        return last + world.random.randint(1, BOOT_LEAP)
    return max(last + 1, clock)


class GroupState:
    def __init__(
        self,
        me: Identity,
        group: GroupRecord,
        journal: Journal,
        app: GroupListener,
        world: World,
        stopwatch: Stopwatch,
    ) -> None:
        self.me, self.group, self.journal, self.app, self.world = me, group, journal, app, world
        self.stopwatch = stopwatch
        self.topics = Topics(group.relay_id, me.device)
        self.timers = Timers(world.now)
        self.links: dict[str, Link] = {}
        self.live: list[Link] = []  # Those that are up.
        self.logs = Logs(me, group.relay_id, journal, world, stopwatch)
        self.roster = Roster(me, group.relay_id, journal.records("roster", Signed).values())
        known = journal.records("peer", PeerRecord)
        self.peers = {
            device: PeerState(device, self.roster.keys[device], known.get(device) or PeerRecord())
            for device in self.others()
        }
        self.changed = self.acknowledged = False  # Since the application was last told.
        self.stamp = _next_boot(group.boot, world) << BOOT_SHIFT
        self.since = self.stamp  # When this device last lost a broker.
        self.brokers: list[Signed] = []  # `Directory` keeps these two.
        self.brokers_digest = b""
        self.presence = b""  # Compressed.
        self.version = 0
        self._last_done: dict[tuple[str, bytes], float] = {}

    @property
    def up(self) -> bool:
        """Whether frames can be sent."""
        return bool(self.live)

    def answering(self) -> list[Link]:
        """The links whose brokers answer, or all that are up if none does."""
        return [link for link in self.live if not link.pulse.stalled] or list(self.live)

    def links_to(self, peer: PeerState | None) -> list[Link]:
        return [peer.route.link] if peer and peer.route else self.live

    def others(self) -> list[bytes]:
        members = () if self.roster.excluded else self.roster.members
        return [device for device in members if device != self.me.device]

    def online(self) -> list[PeerState]:
        return [peer for peer in self.peers.values() if peer.online]

    def online_on(self, link: Link) -> list[PeerState]:
        return [peer for peer in self.peers.values() if peer.online and link in peer.on]

    def save(self) -> None:
        self.group.boot = self.stamp >> BOOT_SHIFT
        self.journal.put("group", b"", self.group)
        self.stopwatch.save()
        self.changed = True

    def notify(
        self,
        kind: NoticeKind,
        device: bytes,
        news: str,
        remedy: Remedy | None = None,
        subject: str = "",
    ) -> None:
        self.app.notice(Notice(kind, printable(device), news, remedy, subject))

    def at_most_every(self, seconds: float, action: str, device: bytes = b"") -> bool:
        """A rate limit, for actions that replayed frames could otherwise set off endlessly."""
        now = self.world.now()
        if now - self._last_done.get((action, device), -math.inf) < seconds:
            return False
        self._last_done[action, device] = now
        return True

    def patience(self, peer: PeerState | None = None) -> float:
        """Seconds within which the broker, or a member, should answer."""
        round_trip = peer.flight.round_trip if peer else 0
        for link in self.links_to(peer):
            round_trip = max(round_trip, link.outbox.round_trip)
        return min(MAX_PATIENCE, max(MIN_PATIENCE, ROUND_TRIPS * round_trip))

    def congested(self, peer: PeerState | None = None) -> bool:
        """Whether an answer may only be queued, on our link or on the member's."""
        told = peer.flight.congested_until if peer else -math.inf
        for link in self.links_to(peer):
            told = max(told, link.outbox.congested_at)
        return self.world.now() - told < self.patience(peer)

    def next_stamp(self) -> int:
        self.stamp += 1
        return self.stamp

    def skip_past(self, seen: int) -> bool:
        """Move past a stamp that a backup or a copy of this device has used."""
        if not self.stamp < seen < MAX_STAMP:
            return False
        self.stamp = self.since = ((seen >> BOOT_SHIFT) + 1) << BOOT_SHIFT
        if self.presence:
            self.version = self.next_stamp()
        self.save()
        return True

    def owed(self, peer: PeerState) -> list[tuple[ChainedLog, int]]:
        """Our logs that hold something for the member, each with how far it has them."""
        owed = []
        for log in self.logs.own:
            if start := log.start_for(peer.device):
                holds = max(peer.known.acked.get(log.name, 0), start.after, log.floor)
                if holds < log.head:
                    owed.append((log, holds))
        return owed

    def heads(self, author: bytes | None = None) -> list[Head]:
        held = self.logs.held.values()
        return [log.advert() for log in held if log.head and author in (None, log.author)]

    def roster_news(self, peers: Sequence[PeerState]) -> list[Signed]:
        return self.roster.since(min(peer.known.roster for peer in peers)) if peers else []

    def broker_news(self, peers: Sequence[PeerState]) -> list[Signed]:
        return self.brokers if any(p.known.listed != self.brokers_digest for p in peers) else []

    def live_topic(self, peers: Sequence[PeerState]) -> str:
        """A frame for a single member uses its own topic, so no other gets it."""
        return self.topics.direct(peers[0].device) if len(peers) == 1 else self.topics.everyone

    def send(self, frame: Frame, peers: Sequence[PeerState]) -> None:
        """Send a live frame by each member's route, or on every link if it has none."""
        shares: dict[Link, list[PeerState]] = {}
        carried = []
        for peer in peers:
            route = peer.route
            if route and route.through:
                carried.append((peer, route))
            if not (route and peer.online):
                for link in self.live:
                    shares.setdefault(link, []).append(peer)
            elif not route.through:
                shares.setdefault(route.link, []).append(peer)
        # The copies share their stamps, so that a member that gets two acts on one.
        first = last = self.stamp
        for link, some in shares.items():
            self.stamp = first
            if frame.ask or frame.seen:
                frame.hail = link.hail(self.since)
                frame.hail.unanswered = frame.ask and all(peer.is_missed for peer in some)
            self.publish(self.live_topic(some), frame, [p.keys for p in some], links=[link])
            last = max(last, self.stamp)
        for peer, route in carried:
            self.stamp = first
            self._send_through(frame, peer, route)
            last = max(last, self.stamp)
        self.stamp = last

    def publish(
        self,
        topic: str,
        frame: Frame,
        recipients: Sequence[bytes],
        *,
        retain: bool = False,
        links: Sequence[Link] | None = None,
    ) -> int:
        """Seal and queue a frame, on every link unless some are named. Returns its checksum."""
        sealed = b""
        if self.live:
            for where, sealed in self._seal(topic, frame, recipients, retain, 0):
                self.queue(where, sealed, retain, links)
        return zlib.crc32(sealed) if retain else 0

    def queue(
        self, topic: str, payload: bytes, retain: bool, links: Sequence[Link] | None = None
    ) -> None:
        for link in self.live if links is None else links:
            if link.up:
                link.outbox.add(topic, payload, retain)

    def erase(self, topic: str, link: Link | None = None) -> None:
        self.queue(topic, b"", True, [link] if link else None)

    def _send_through(self, frame: Frame, peer: PeerState, route: MemberRoute) -> None:
        if (carrier := self.peers.get(route.through[0])) is None:
            return
        if frame.ask or frame.seen:
            frame.hail = Hail(self.since, unanswered=frame.ask and peer.is_missed)
        inbox, topic = self.topics.direct(peer.device), self.topics.direct(carrier.device)
        for _, sealed in self._seal(inbox, frame, [peer.keys], False, ENVELOPE):
            envelope = Frame(carried=Carried(sealed, [*route.through[1:], peer.device]))
            self.stamp -= 1  # It shares the stamp of what it holds, which replies refer to.
            self.publish(topic, envelope, [carrier.keys], links=[route.link])

    def _seal(
        self, topic: str, frame: Frame, recipients: Sequence[bytes], retain: bool, spare: int
    ) -> Iterator[tuple[str, bytes]]:
        """If the frame must be split, part n > 0 of a retained one gets `/n`."""
        frame.stamp, frame.digest, frame.version = self.stamp, self.roster.digest, self.version
        frame.listed = self.brokers_digest
        if frame.runs:
            frame.barred = [device[:TAG_SIZE] for device in self.roster.expelled[-MAX_BARRED:]]
        introduce = bool(frame.roster or frame.petition or frame.verdict)
        for number, part in enumerate(split(frame, room(len(recipients)) - spare)):
            part.stamp = self.next_stamp()
            where = f"{topic}/{number}" if retain and number else topic
            yield where, seal(self.me, recipients, where, encode(part), introduce=introduce)
