"""Simulated brokers, and the lines and connections by which devices reach them."""

from collections import deque

from relay import Broker
from relay.protocol.links import ONLY, PING, Durability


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

    def __init__(self, number, delay=0):
        self.key = f"hub{number}" if number else ONLY
        self.broker = Broker((f"mqtt://127.0.0.1:{1883 + number}",))
        self.delay = delay  # Seconds each way, on top of a device's own line.
        self.durability = Durability.OUTSIDE
        self.retained = {}
        self.alive, self.silent = True, False


class Session:
    """One connection of a device to a broker."""

    def __init__(self, device, hub):
        self.device, self.hub, self.net = device, hub, device.net
        self.link = device.sync.link(hub.key)
        self.fetch = self.reading = None
        self.watching = False  # For the congestion to end.
        self.recent = deque()  # When the broker got its last second's publishes.
        self.broken = False  # It carries nothing, and neither end knows.

    @property
    def current(self):
        return self.device.sessions.get(self.hub) is self

    @property
    def dead(self):
        return self.hub.silent or self.broken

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
        reading = self.device.sync.parking.at[self.link].audit.reading
        if self.reading is not reading:
            self.reading = reading
            if reading:
                self.net.carry(self, self.device.up, 100, self.subscribe, [reading.topics])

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
