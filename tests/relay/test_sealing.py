from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from hypothesis import given, settings
from hypothesis import strategies as st

from relay.protocol import sealing
from relay.protocol.identity import Identity
from relay.protocol.sealing import MAX_FRAME, room, seal, unseal

A, B, C = (Identity(bytes([number]) * 64) for number in (1, 2, 3))


def test_only_recipients_can_open_and_nobody_else_learns_the_sender():
    frame = seal(A, [B.keys], "topic", b"text", introduce=True)
    opened = unseal(B, "topic", frame)
    assert (opened.sender, opened.body, opened.signed_by(A.keys)) == (A.device, b"text", True)
    assert unseal(C, "topic", frame) is unseal(B, "other", frame) is None
    assert not any(part in frame for part in (b"text", A.device, A.keys[:32], opened.signature))


def test_a_recipient_cannot_pass_a_frame_on_as_if_it_were_sent_to_another():
    opened = unseal(B, "topic", seal(A, [B.keys], "topic", b"text"))
    key = bytes(32)
    header = b"\x02\x01" + C.device[:2] + sealing._wrap(key, C.keys)
    inner = b"\x10" + A.device + opened.signature + opened.body
    forged = header + ChaCha20Poly1305(key).encrypt(bytes(12), inner, b"topic\0" + header)
    assert not unseal(C, "topic", forged).signed_by(A.keys)


def test_room_is_exact():
    assert len(seal(A, [B.keys, C.keys], "t", bytes(room(2)), introduce=True)) == MAX_FRAME


@settings(max_examples=100, deadline=None, database=None)
@given(st.binary(max_size=300), st.integers(0, 255))
def test_junk_with_our_hint_is_refused(junk, count):
    assert unseal(B, "topic", bytes([1, count]) + B.device[:2] + junk) is None
