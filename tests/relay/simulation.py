"""The real protocol on simulated devices, with simulated brokers and a clock. One seed, one run."""

import dataclasses
import heapq
import itertools
import sqlite3
from collections import Counter, defaultdict, deque
from contextlib import contextmanager
from random import Random

from hcom.devices import advice
from relay import SCHEMA, Broker, Event, RelayError, Token
from relay.protocol.identity import Identity, printable
from relay.protocol.journal import Journal
from relay.protocol.links import ONLY, PING
from relay.protocol.replica import Replica
from relay.protocol.world import World

BROKER = Broker(("mqtt://127.0.0.1:1883",))
EPOCH = 1_800_000_000
# What the application has applied is in the database, so it is rolled back and restored with it.
APPLIED = "CREATE TABLE applied (author, id, kind, body, UNIQUE (author, id));"


def matches(pattern, topic):
    if "+" in pattern:
        start, _, end = pattern.partition("+")
        return topic.startswith(start) and topic.endswith(end)
    return topic == pattern or (pattern.endswith("#") and topic.startswith(pattern[:-1]))


class Line:
    """One direction of a device's link: bytes cross it in order, at a rate, after a delay."""

    def __init__(self, net):
        self.net = net
        self.rate, self.delay = None, 0  # Bytes a second, and seconds.
        self.free = self.last = 0  # When its queue is empty, and when the last bytes arrive.
        self.carried = 0

    def cross(self, size):
        self.carried += size
        self.free = max(self.free, self.net.now) + (size / self.rate if self.rate else 0)
        self.last = max(self.last, self.free + self.delay)
        return self.last

    def reset(self):
        self.free = self.last = 0


class Hub:
    """A broker. One that is `silent` has gone without closing its connections."""

    def __init__(self, key, delay=0):
        self.key, self.delay = key, delay  # Seconds each way, on top of a device's own line.
        self.retained = {}
        self.alive, self.silent = True, False


class Session:
    """One connection of a device to a broker."""

    def __init__(self, device, hub):
        self.device, self.hub, self.net = device, hub, device.net
        self.link = device.sync.link(hub.key)
        self.fetch = None
        self.watching = False  # For the congestion to end.
        self.recent = deque()  # When the broker got its last second's publishes.
        self.broken = False  # It carries nothing, and neither end knows.

    @property
    def current(self):
        return self.device.sessions.get(self.hub) is self

    @property
    def subscriptions(self):
        topics = self.device.sync.state.topics.subscriptions
        return [*topics, *([self.fetch.topics] if self.fetch else [])]

    def send(self, message):
        if message is PING:
            self.net.pings.append(self.net.now)
            self.net.carry(self, self.device.up, 2, self.pinged)
        else:
            self.net.carry(
                self, self.device.up, len(message.payload), self.net.accept, self, message
            )

    def follow(self):
        fetch = self.device.sync.repair.collectors[self.link].fetch
        if self.fetch is not fetch:
            self.fetch = fetch
            if fetch:
                self.net.carry(self, self.device.up, 100, self.subscribe, [fetch.topics])

    def subscribe(self, patterns):
        for pattern in patterns:
            found = [item for item in self.hub.retained.items() if matches(pattern, item[0])]
            for topic, payload in found:
                self.net.deliver(self, topic, payload, True)

    def pinged(self):
        self.net.carry(self, self.device.down, 2, self.answered, delay=0.001)

    def answered(self):
        with self.device.step() as sync:
            sync.answered(self.link)

    def confirmed(self, topic):
        with self.device.step() as sync:
            sync.confirmed(self.link, [topic])

    def receive(self, message):
        self.device.receive(message, hub=self.hub)

    def watch(self):
        """Report congestion as the real link does."""
        self.watching = max(self.device.up.free, self.device.down.free) > self.net.now
        if self.watching:
            self.net.later(self.net.now + 0.5, self, self.watch)
            with self.device.step() as sync:
                sync.liveness.congested(self.link)

    def cut_off(self):
        self.link.outbox.pace.strike()
        self.device.connect()


class Device:
    def __init__(self, net, name):
        self.up, self.down = Line(net), Line(net)
        self.reach = list(net.hubs)  # The brokers that it dials.
        self.sessions = {}
        self.net, self.name = net, name
        self.me = Identity(net.random.randbytes(64))
        self.db = sqlite3.connect(":memory:", isolation_level=None)
        self.db.executescript(SCHEMA + APPLIED)
        self.skew = 0
        self.boots = 0  # Of the machine, which a crash of the program does not restart.
        self.link = False  # Whether it dials at all.
        self.notices, self.presences = [], {}
        self.doubles, self.directs = 0, []
        self.state = None
        self.boot()

    @property
    def fingerprint(self):
        return printable(self.me.device)

    @property
    def sync(self):
        return self.replica.sync

    def boot(self):
        net = self.net
        world = World(lambda: net.now, lambda: EPOCH + net.now + self.skew, net.random)
        world = dataclasses.replace(world, uptime=world.now, boot=b"%d" % self.boots)
        self.replica = Replica(self.me, Journal(self.db), self, world)
        if self.sync and self.state:
            self.sync.feed.set_presence(self.state, False)

    def apply(self, author, events):
        for event in events:
            row = (author, event.id, event.kind, event.body)
            added = self.db.execute("INSERT OR IGNORE INTO applied VALUES (?, ?, ?, ?)", row)
            self.doubles += not added.rowcount

    def presence(self, device, state):
        self.presences[device] = state

    def direct(self, device, kind, body):
        self.directs.append((device, kind, body))

    def send_direct(self, to, body):
        with self.step() as sync:
            return sync.direct.send(to.me.device, "call", body)

    def notice(self, notice):
        self.notices.append(notice)

    @contextmanager
    def step(self):
        self.db.execute("BEGIN")
        with self.db:
            yield self.sync
        for link, message in self.sync.outgoing() if self.sync else ():
            for session in [each for each in self.sessions.values() if each.link is link]:
                session.send(message)
        for session in list(self.sessions.values()):
            session.follow()

    def shape(self, kbit=None, rtt=0):
        """Put the device behind a link of this speed, with this many seconds to the broker."""
        for line in (self.up, self.down):
            line.rate, line.delay = kbit and kbit * 125, rtt / 2

    def connect(self):
        self.drop()
        self.link = True
        self.up.reset()
        self.down.reset()
        for hub in self.reach:
            self.attach(hub)

    def attach(self, hub):
        if self.link and hub.alive and not hub.silent and hub not in self.sessions:
            session = self.sessions[hub] = Session(self, hub)
            with self.step() as sync:
                sync.link_up(session.link, 2 * (self.up.delay + hub.delay))
            session.subscribe(self.sync.state.topics.subscriptions)

    def detach(self, hub):
        """Lose one connection without a goodbye."""
        if session := self.sessions.pop(hub, None):
            with self.step() as sync:
                sync.link_down(session.link)
            self.net.publish(self, *self.sync.state.topics.will, False, hub)

    def retire(self, hub):
        self.reach.remove(hub)
        if session := self.sessions.pop(hub, None):
            with self.step() as sync:
                last = sync.retire(session.link)
            for message in last:
                self.net.publish(self, *message, hub)

    def drop(self):
        """Lose every connection without a goodbye."""
        sessions, self.sessions, self.link = self.sessions, {}, False
        for hub, session in sessions.items():
            self.sync.link_down(session.link)
            self.net.publish(self, *self.sync.state.topics.will, False, hub)

    def hand_over(self):
        began = self.net.now
        while self.link:
            with self.step() as sync:
                if sync.hand_over():
                    return
            assert self.net.now - began < 600, "parking never ends"
            self.net.run(0.01)

    def disconnect(self, leaving=False):
        self.hand_over()
        with self.step() as sync:
            sync.say_goodbye(leaving=leaving)
        last = max(self.up.last, self.net.now) + max(hub.delay for hub in self.net.hubs)
        if last > self.net.now:
            self.net.run(last - self.net.now + 1e-6)
        sessions, self.sessions, self.link = self.sessions, {}, False
        for session in sessions.values():
            self.sync.link_down(session.link)

    def crash(self):
        self.drop()
        self.boot()

    def forge(self, frame, to, topic=None):
        """Send what this device's own code never would."""
        state = self.sync.state
        with self.step():
            state.publish(topic or state.topics.direct(to.me.device), frame, [to.me.keys])

    def dump(self):
        return list(self.db.iterdump())

    def backup(self):
        return self.db.serialize()

    def restore(self, backup):
        self.drop()
        self.db.deserialize(backup)
        self.boot()

    def receive(self, *messages, hub=None):
        inbound = self.sync.open(self.sync.link((hub or self.net.hubs[0]).key), messages)
        if self.net.chance(self.net.crashes):  # In mid-transaction.
            notices, presences = list(self.notices), dict(self.presences)
            self.db.execute("BEGIN")
            self.sync.receive(inbound)
            self.db.execute("ROLLBACK")
            self.notices, self.presences = notices, presences
            self.crash()
            self.connect()
        else:
            with self.step() as sync:
                sync.receive(inbound)

    def send(self, body, *, permanent=False, after=None, urgent=True):
        body = body.encode() if isinstance(body, str) else body
        event = Event(self.net.random.randbytes(16), "board" if permanent else "chat", body)
        with self.step() as sync:
            self.apply(self.fingerprint, [event])
            sync.feed.append(event, permanent, after, urgent)
        return event

    def set_presence(self, state, urgent=True):
        self.state = state
        with self.step() as sync:
            sync.feed.set_presence(state, urgent)

    def invite(self, expires=3600, uses=1):
        with self.step():
            return Token.parse(self.replica.invite(BROKER, expires, uses))

    def join(self, token):
        with self.step():
            self.replica.join(token, self.name)
        self.connect()

    def remove(self, other):
        with self.step() as sync:
            sync.membership.remove(other.me.device)

    def bodies(self, author=None, kind=None):
        rows = self.db.execute("SELECT author, kind, body FROM applied ORDER BY rowid")
        author = author and author.fingerprint
        return [body for by, of, body in rows if author in (None, by) and kind in (None, of)]

    def texts(self, author=None):
        return [body.decode() for body in self.bodies(author)]

    def status(self):
        status = self.replica.status(RelayError("down"))
        trouble = status.trouble and RelayError(advice.explain(status.trouble))
        return dataclasses.replace(status, trouble=trouble)

    def names(self):
        return sorted(member.name for member in self.replica.members())

    def noticed(self, kind):
        return [advice.notice_text(notice) for notice in self.notices if notice.kind == kind]


class Net:
    def __init__(self, seed=0, delays=(0,)):
        """There is a broker for each of the `delays`."""
        self.random = Random(seed)
        self.now = 0.0
        self.devices = []
        self.hubs = [Hub(f"hub{n}" if n else ONLY, delay) for n, delay in enumerate(delays)]
        self.pings = []
        self.loss = self.duplication = self.reordering = self.crashes = 0
        self.cut = set()  # Devices that hear, and are heard by, only each other.
        self.published = []  # (time, sender, topic, payload, retain)
        self.rate_limit, self.hangs_up = None, True  # Past it, the broker hangs up or drops.
        self.refusals = 0
        self._queue = []
        self._order = itertools.count()

    @property
    def retained(self):
        return self.hubs[0].retained

    @retained.setter
    def retained(self, retained):
        self.hubs[0].retained = retained

    def chance(self, probability):
        return probability and self.random.random() < probability

    def device(self, name=None):
        self.devices.append(Device(self, name or f"d{len(self.devices)}"))
        return self.devices[-1]

    def group(self, size):
        founder = self.device()
        with founder.step():
            founder.replica.create(founder.name)
        founder.connect()
        for _ in range(size - 1):
            self.device().join(founder.invite())
            self.run(1)
        self.run(10)
        return list(self.devices)

    def later(self, when, session, action, *arguments):
        """Unless the connection ends first."""
        heapq.heappush(self._queue, (when, next(self._order), (session, action, arguments)))

    def carry(self, session, line, size, action, *arguments, delay=0):
        if session.hub.silent or session.broken:
            return
        when = line.cross(size) + delay + session.hub.delay
        if when <= self.now:
            action(*arguments)
            return
        self.later(when, session, action, *arguments)
        if line.free > self.now + 0.5 and not session.watching:
            session.watching = True
            self.later(self.now + 0.5 + 4 * line.delay, session, session.watch)

    def accept(self, session, message):
        """A publish has reached the broker."""
        while session.recent and session.recent[0] <= self.now - 1:
            session.recent.popleft()
        if self.rate_limit and len(session.recent) >= self.rate_limit:
            self.refusals += 1
            if self.hangs_up or message.retained:  # The link gives up on an unacknowledged one.
                self.later(self.now + 1, session, session.cut_off)
            return
        session.recent.append(self.now)
        self.publish(session.device, *message, session.hub)
        if message.retained:
            down = session.device.down
            self.carry(session, down, 4, session.confirmed, message.topic, delay=0.001)

    def publish(self, sender, topic, payload, retain, hub=None):
        hub = hub or self.hubs[0]
        assert len(payload) <= 64 * 1024
        if hub.silent or not hub.alive:
            return
        self.published.append((self.now, sender, topic, payload, retain))
        if retain and payload:
            hub.retained[topic] = payload
        elif retain:
            hub.retained.pop(topic, None)
        for device in self.devices:
            session = (device in self.cut) == (sender in self.cut) and device.sessions.get(hub)
            if session and any(matches(p, topic) for p in session.subscriptions):
                self.deliver(session, topic, payload, False)

    def deliver(self, session, topic, payload, retained):
        for _ in range(0 if self.chance(self.loss) else 2 if self.chance(self.duplication) else 1):
            delay = self.random.uniform(0, 3) if self.chance(self.reordering) else 0.001
            message, down = (topic, payload, retained), session.device.down
            self.carry(session, down, len(payload), session.receive, message, delay=delay)

    def kill(self, hub):
        """Its connections end, and it forgets what it retained."""
        hub.alive, hub.silent, hub.retained = False, False, {}
        for device in self.devices:
            device.detach(hub)

    def revive(self, hub):
        if hub.silent:
            self.kill(hub)
        hub.alive = True
        for device in self.devices:
            if hub in device.reach:
                device.attach(hub)

    def heal(self):
        self.loss = self.duplication = self.reordering = self.crashes = 0
        self.cut = set()

    def restart_broker(self):
        """It forgets what it retained, and everyone reconnects."""
        connected = [device for device in self.devices if device.link]
        for device in connected:
            device.drop()
        self.retained.clear()
        for device in connected:
            device.connect()

    def run(self, seconds):
        end = self.now + seconds
        for _ in range(1_000_000):
            due = [
                (when, d)
                for d in self.devices
                if d.sync and (when := d.sync.deadline()) is not None
            ]
            when, device = min(due, key=lambda pair: pair[0], default=(end + 1, None))
            if self._queue and self._queue[0][0] <= min(when, end):
                self.now, _, (session, action, arguments) = heapq.heappop(self._queue)
                if session.current and not (session.hub.silent or session.broken):
                    action(*arguments)
            elif when <= end:
                self.now = max(self.now, when)
                with device.step() as sync:
                    sync.tick()
            else:
                self.now = end
                return
        raise AssertionError("the devices never fall quiet")

    def traffic(self, since=0, until=float("inf")):
        """Bytes into the broker, with MQTT's own."""
        sent = (entry for entry in self.published if since <= entry[0] < until)
        pings = sum(since <= when < until for when in self.pings)
        return 2 * pings + sum(len(topic) + len(payload) + 7 for _, _, topic, payload, _ in sent)


class Storm:
    """Random use under random faults, then calm, then a check of every promise."""

    def __init__(self, seed, steps):
        self.net = net = Net(seed)
        self.random = net.random
        self.members = net.group(self.random.randint(2, 5))
        self.sent = defaultdict(list)  # By author and kind: (body, members then, removed by then).
        self.removed = []
        self.backups, self.restored = {}, set()
        self.with_restores = seed % 3 == 0
        self.counts = Counter()
        net.loss, net.duplication, net.reordering, net.crashes = (
            self.random.choice(rates)
            for rates in ((0, 0.05, 0.3), (0, 0.2), (0, 0.1, 0.5), (0, 0.005))
        )
        actions = {
            self.send: 40, self.flicker: 6, self.toggle: 12, self.crash: 4, self.partition: 3,
            self.jump: 2, self.amnesia: 2, self.join: 3, self.remove: 1, self.restore: 4,
            self.slow_down: 3,
        }  # fmt: skip
        for action in self.random.choices(list(actions), list(actions.values()), k=steps):
            self.counts[action.__name__] += 1
            action(self.random.choice(self.members))
            net.run(self.random.choice((0, 0, 0.01, 0.5, 5)))
        self.calm()
        self.check()

    def send(self, device):
        permanent = self.random.random() < 0.25
        padding = self.random.choice([0] * 20 + [30_000, 120_000])
        body = f"{self.counts['send']:06} ".encode() + bytes(padding)
        known = [d for d in self.net.devices if d.me.device in device.sync.state.peers]
        banned = [d for d in self.removed if d.me.device in device.sync.state.roster.banned]
        parents = device.db.execute("SELECT author, id FROM applied ORDER BY rowid DESC LIMIT 1")
        by = {d.fingerprint: d.me.device for d in self.net.devices}
        after = next(((by[author], event_id) for author, event_id in parents), None)
        event = device.send(body, permanent=permanent, after=after, urgent=self.net.chance(0.7))
        self.sent[device, event.kind].append((body, known, banned))

    def flicker(self, device):
        device.set_presence(self.random.randbytes(20), urgent=self.net.chance(0.5))

    def toggle(self, device):
        self.random.choice((device.drop, device.disconnect, device.connect, device.connect))()

    def crash(self, device):
        device.crash()
        device.connect()

    def partition(self, _):
        self.net.cut = {d for d in self.net.devices if self.net.chance(0.3)}

    def jump(self, device):
        device.skew += self.random.uniform(-1, 1) * 86400 * 400

    def slow_down(self, device):
        device.shape(self.random.choice((None, 256, 1000)), self.random.choice((0, 0.1, 1.5)))

    def amnesia(self, _):
        self.net.restart_broker()

    def join(self, inviter):
        if len(self.net.devices) < 8 and inviter not in self.backups:
            joiner = self.net.device()
            joiner.join(inviter.invite(expires=10**9))
            self.net.run(5)
            self.adopt()

    def adopt(self):
        for device in self.net.devices:
            admitted = not device.status().joining
            if admitted and device not in self.members and device not in self.removed:
                self.members.append(device)

    def remove(self, device):
        """Only the founder removes, and only devices that admitted nobody it does not know."""
        founder = self.members[0]
        known = founder.sync.state.roster
        informed = all(d.me.device in known.keys for d in self.net.devices)
        settled = len(known.facts) == 3 * len(self.net.devices) - 2 + len(self.removed)
        if informed and settled and device is not founder and len(self.members) > 2:
            founder.remove(device)
            self.members.remove(device)
            self.removed.append(device)

    def restore(self, device):
        if not self.with_restores or device is self.members[0]:
            return
        if device not in self.backups:
            if not device.sync.state.group.invites:
                self.backups[device] = device.backup()
            return
        self.restored.add(device)
        device.restore(self.backups[device])
        device.presences.clear()
        device.connect()
        # Nobody is owed what went with the disk, though all must agree on the board.
        kept = set(device.bodies(device))
        for kind in ("chat", "board"):
            self.sent[device, kind] = [
                (body, known if body in kept else None, banned)
                for body, known, banned in self.sent[device, kind]
            ]

    def calm(self):
        net = self.net
        net.heal()
        for device in net.devices:
            if not device.link:
                device.connect()
        net.run(400)
        self.adopt()

    def check(self):
        for device in self.members:
            others = [d for d in self.members if d is not device]
            status = device.status()
            assert device.names() == sorted(d.name for d in others), "rosters differ"
            assert all(m.online and not m.backlog for m in status.members), "not in step"
            assert not any(m.unheard_removals for m in status.members), "a removal went unheard"
            assert self.restored or not device.doubles, "an event was applied twice"
            for other in others:
                if other.state and device not in self.restored:
                    assert device.presences.get(other.fingerprint) == other.state, "stale presence"
            for author in self.net.devices:
                # Only its author heals a fork, so one that was removed first may leave it open.
                if author not in self.restored or author not in self.removed:
                    boards = [set(d.bodies(author, "board")) for d in (device, self.members[0])]
                    assert boards[0] == boards[1], "boards differ"
        self.check_streams()

    def check_streams(self):
        for (author, kind), sent in self.sent.items():
            for device in self.net.devices:
                if device is not author:
                    self.check_stream(author, kind, sent, device)

    def check_stream(self, author, kind, sent, device):
        got = device.bodies(author, kind)
        if kind == "chat":
            allowed = {body for body, known, _ in sent if known is None or device in known}
            assert author in self.restored or set(got) <= allowed, "chat reached an outsider"
        leaked = [body for body, _, banned in sent if device in banned and body in got]
        assert author in self.restored or not leaked, "a removed device read what came after"
        if device in self.members and author in self.members:
            due = [
                b
                for b, known, _ in sent
                if known is not None and (kind == "board" or device in known)
            ]
            assert set(due) <= set(got), "an event was lost"
        if author not in self.restored:
            assert got == sorted(got), "out of order"


class TakingTurns(Storm):
    """After the storm no two devices are online together, so only the mailbox can deliver."""

    def join(self, _):
        """Admission may need more turns than the calm has."""

    def calm(self):
        net = self.net
        net.heal()
        for device in net.devices:
            device.drop()
        for device in self.members:
            self.counts["send"] += 1
            self.send(device)
        for device in self.members * 8:
            net.run(5)
            net.retained = dict(net.random.sample(list(net.retained.items()), len(net.retained)))
            device.connect()
            net.run(15)
            net.random.choice((device.drop, device.disconnect))()

    def check(self):
        for device in self.members:
            assert not any(member.backlog for member in device.status().members), "not in step"
        self.check_streams()
