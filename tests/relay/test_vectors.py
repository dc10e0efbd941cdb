"""The test vectors in docs/protocol.md, against the code and against that page's own formulas."""

import hashlib
import hmac
import re
from pathlib import Path

from relay import Broker, Token
from relay.protocol.frames import FRAME, Frame, Opening, Piece, Run, Signed, decode, encode
from relay.protocol.identity import Identity, printable
from relay.protocol.roster import Admit, Roster
from relay.protocol.sealing import unseal
from relay.protocol.tokens import proof
from tests.relay.simulation import Net

PAGE = (Path(__file__).parents[2] / "docs/protocol.md").read_text(encoding="utf-8")
BLOCK = re.sub(r"\n +", "", PAGE.split("```vectors\n")[1].split("```")[0])
TEXT = dict(re.findall(r"(\w+) = ?(\S+)", BLOCK))
A, B = Identity(bytes(range(64))), Identity(bytes(range(64, 128)))
LOG = A.device + bytes(8)


def vector(name):
    return bytes.fromhex(TEXT[name])


def test_fingerprints():
    assert A.keys == vector("a_keys")
    assert A.device == hashlib.sha256(b"hcom/1 device\0" + A.keys).digest()[:16]
    assert printable(A.device) == TEXT["a_fingerprint"]
    assert printable(B.device) == TEXT["b_fingerprint"]


def test_token_and_proof():
    broker = Broker(("mqtts://broker.example:8883",), "hcom", "password")
    assert Token.parse(TEXT["token"]) == Token(broker, "example", A.keys, bytes(16), 2_000_000_000)
    by_hand = hmac.digest(bytes(16), b"hcom/1 join\0" + A.device + B.device + b"example", "sha256")
    assert proof(bytes(16), "example", A.device, B.device) == vector("proof") == by_hand


def test_roster():
    roster = Roster(A, "example", [])
    roster.sign(Admit(B.keys, "desktop"))
    assert roster.since(0) == [Signed(A.device, vector("statement"), vector("statement_signature"))]
    assert roster.digest == vector("roster_digest")


def test_log():
    entries = [encode(Opening([B.device], [])), encode(Piece(bytes(16), "chat", b"hello"))]
    assert entries == [vector("entry_1"), vector("entry_2")]
    first = hashlib.sha256(b"\0" + entries[0]).digest()
    assert hashlib.sha256(b"\x20" + first + entries[1]).digest() == vector("hash_2")
    checkpoint = b"example\0" + LOG + (2).to_bytes(8) + vector("hash_2")
    assert A.sign("log", checkpoint) == vector("log_signature")


def test_the_frame_opens_and_its_event_is_applied():
    opened = unseal(B, TEXT["topic"], vector("frame"))
    assert opened.signed_by(A.keys)
    assert decode(FRAME, opened.body) == Frame(
        stamp=1,
        digest=vector("roster_digest"),
        roster=[Signed(A.device, vector("statement"), vector("statement_signature"))],
        runs=[Run(LOG, 0, b"", [vector("entry_1"), vector("entry_2")], vector("log_signature"))],
    )
    device = Net().device()
    device.me = B
    device.boot()
    with device.step():
        device.replica.adopt("example", "desktop")
        device.sync.membership.trust(A.device)
    device.connect()
    device.receive((TEXT["topic"], vector("frame"), False))
    assert device.texts() == ["hello"]
