"""Random use of the simulated devices under random faults, and the promises that must survive."""

from collections import Counter, defaultdict
from contextlib import suppress

from relay.errors import BadBrokerList, LastBroker
from relay.protocol.directory import Directory
from relay.protocol.links import Durability
from tests.relay.simulation import Net

PIN = "#pin=" + "A" * 43


class Storm:
    """Random use under random faults, then calm, then a check of every promise."""

    def __init__(self, seed, steps, delays=(0,)):
        self.net = net = Net(seed, delays)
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
        actions = self.prepare()
        for action in self.random.choices(list(actions), list(actions.values()), k=steps):
            self.counts[action.__name__] += 1
            action(self.random.choice(self.members))
            net.run(self.random.choice((0, 0, 0.01, 0.5, 5)))
        self.calm()
        self.check()

    def prepare(self):
        """Returns the actions, each with its weight."""
        return {
            self.send: 40, self.flicker: 6, self.toggle: 12, self.crash: 4, self.partition: 3,
            self.jump: 2, self.amnesia: 2, self.join: 3, self.remove: 1, self.restore: 4,
            self.slow_down: 3,
        }  # fmt: skip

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


class ManyBrokers(Storm):
    """One to three brokers that die, return and are listed or not, each in reach of only some."""

    def __init__(self, seed, steps):
        super().__init__(seed, steps, ((0, 0.04), (0.04, 0.002, 0), (0.002,), (0, 0, 0))[seed % 4])

    def prepare(self):
        for hub in self.net.hubs:
            hub.durability = self.random.choice(list(Durability))
            self.members[0].change_brokers(Directory.add, hub.broker)
        self.net.run(1)
        for device in self.members:
            self.roam(device)
        return super().prepare() | {
            self.roam: 6, self.kill: 3, self.silence: 3, self.revive: 6, self.snap: 3,
            self.relist: 4, self.host: 2, self.call: 4,
        }  # fmt: skip

    def roam(self, device):
        hubs = self.net.hubs
        device.dial(
            self.random.sample(hubs, self.random.choice((1, 1, min(2, len(hubs)), len(hubs))))
        )

    def kill(self, _):
        self.net.kill(self.random.choice(self.net.hubs))

    def silence(self, _):
        self.random.choice(self.net.hubs).silent = True

    def revive(self, _):
        self.net.revive(self.random.choice(self.net.hubs))

    def snap(self, device):
        """One connection dies, and neither end is told."""
        if device.sessions:
            self.random.choice(list(device.sessions.values())).broken = True

    def relist(self, device):
        broker = self.random.choice(self.net.hubs).broker
        with suppress(BadBrokerList, LastBroker):
            if self.net.chance(0.4):
                device.change_brokers(Directory.add, broker)
            else:
                device.change_brokers(Directory.remove, broker.urls[0])

    def host(self, device):
        url = f"mqtts://10.0.0.{self.random.randrange(1, 255)}:8883{PIN}"
        device.change_brokers(Directory.announce, [url], self.net.chance(0.5))

    def call(self, device):
        device.send_direct(self.random.choice(self.members), b"%d" % self.counts["call"])

    def calm(self):
        """Reach stays uneven, and is widened only as far as it takes to join everyone up."""
        net = self.net
        net.heal()
        for hub in net.hubs:
            net.revive(hub)
        for device in net.devices:
            for hub in [hub for hub, session in device.sessions.items() if session.broken]:
                device.detach(hub)
                device.attach(hub)
            if device not in self.members:
                device.dial(net.hubs)  # A petition is not carried.
        joined = set(self.members[0].reach)
        for device in self.members:
            if joined.isdisjoint(device.reach):
                device.dial([*device.reach, next(hub for hub in net.hubs if hub in joined)])
            joined.update(device.reach)
        super().calm()

    def check(self):
        super().check()
        net, first = self.net, self.members[0]
        for device in self.members:
            assert device.listed() == first.listed(), "broker lists differ"
            hosts = {each.host for each in device.replica.brokers()}
            assert hosts.isdisjoint(d.fingerprint for d in self.removed), "a removed host stayed"
            assert len(set(device.directs)) == len(device.directs), "a call came twice"
        assert first.listed() or self.removed, "no broker is left"
        for device in net.devices:
            device.shape()
        net.run(15)
        for device in self.members:
            self.check_prompt(device)
        net.run(15)
        began = len(net.published)
        net.run(60)
        assert len(net.published) - began < 10 * len(net.devices) ** 2, "they never fall quiet"

    def check_prompt(self, device):
        """Every way works at the first try, with no repair."""
        others, body = [d for d in self.members if d is not device], b"last " + device.me.device
        device.send(body)
        for other in others:
            device.send_direct(other, body)
        self.net.run(0.5)
        for other in others:
            assert body in other.bodies(device), "an event was slow"
            assert (device.fingerprint, "call", body) in other.directs, "a call was lost"
