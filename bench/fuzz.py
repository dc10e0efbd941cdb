"""Fuzz the relay's token and frame parsers, and the protocol behind them, with atheris.

    pip install atheris
    python -m bench.fuzz -max_total_time=60

Inputs are given right checksums, seals and signatures, or the fuzzer would never get past those.
"""

import base64
import contextlib
import sys
import tempfile
import zlib
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["relay"]):
    from relay import Token
    from relay.errors import BadToken
    from relay.protocol.frames import Frame, Run, Signed, encode
    from relay.protocol.identity import digest
    from relay.protocol.logs import chain
    from relay.protocol.sealing import seal, unseal
    from tests.relay.simulation import Net

LIFETIME = 300  # Inputs to one group, before what they have done to it is discarded.


class Target:
    """A group in which one member sends the other whatever the fuzzer makes."""

    def __init__(self) -> None:
        self.ways = [self.text, self.token, self.payload, self.body, self.entry, self.statement]
        self.reset()

    def reset(self) -> None:
        self.net, self.count = Net(), 0
        self.sender, self.receiver = self.net.group(2)
        self.state = self.sender.sync.state
        self.topic = self.receiver.sync.state.topics.inbox

    def __call__(self, data: bytes) -> None:
        self.count += 1
        if self.count > LIFETIME:
            self.reset()
        if data:
            self.ways[data[0] % len(self.ways)](data[1:])

    def text(self, data: bytes) -> None:
        with contextlib.suppress(BadToken):
            Token.parse(data.decode(errors="surrogateescape")).check(0)

    def token(self, data: bytes) -> None:
        packed = zlib.compress(data)
        self.text(b"hcom2_" + base64.urlsafe_b64encode(packed + digest("token", packed)[:4]))

    def payload(self, data: bytes) -> None:
        self.receiver.receive((self.topic, data, False))
        self.net.run(0.3)

    def body(self, data: bytes) -> None:
        self.payload(seal(self.sender.me, [self.receiver.me.keys], self.topic, data))

    def entry(self, data: bytes) -> None:
        name = self.sender.me.device + bytes([1]) + b"fuzzing"
        log = self.receiver.sync.state.logs.held.get(name)
        head, previous = (log.head, log.hash) if log else (0, b"")
        end = self.state.logs._checkpoint(name, head + 1, chain(previous, [data])[0])
        run = Run(name, head, previous, [data], self.sender.me.sign("log", end))
        self.body(encode(Frame(runs=[run])))

    def statement(self, data: bytes) -> None:
        signature = self.sender.me.sign("roster", self.state.roster._scope + data)
        self.body(encode(Frame(roster=[Signed(self.sender.me.device, data, signature)])))

    def samples(self) -> list[bytes]:
        """Real inputs for each way in."""
        self.sender.set_presence(b"presence")
        self.sender.send("text")
        self.receiver.connect()
        self.net.run(5)
        text = self.sender.invite().text()
        plain = zlib.decompress(base64.urlsafe_b64decode(text[6:] + "==")[:-4])
        frames = [(topic, payload) for _, _, topic, payload, _ in self.net.published]
        devices = (self.sender.me, self.receiver.me)
        opened = [unseal(me, topic, payload) for topic, payload in frames for me in devices]
        rows = self.sender.db.execute("SELECT data FROM relay_entries")
        roster = self.state.roster
        inputs = [
            [text.encode()],
            [plain],
            [payload for _, payload in frames],
            [frame.body for frame in opened if frame],
            [data for (data,) in rows],
            [fact.signed.statement for fact in roster.facts]
            + [encode(roster.removal(me.device)) for me in devices],
        ]
        return [bytes([way]) + data for way, samples in enumerate(inputs) for data in samples]


def main() -> None:
    target = Target()
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(target.samples()):
            Path(corpus, str(number)).write_bytes(sample)
        atheris.Setup([*sys.argv, "-max_len=4096", corpus], lambda data: target(data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
