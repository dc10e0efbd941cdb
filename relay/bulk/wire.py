"""The frames of bulk transfer, and their sealing.

Each direction between two devices has a key that only those two can derive. So a frame needs no
signature: whoever can open it knows its sender, and the application checks the file's hash.
"""

import hmac
import os
from typing import Annotated, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from msgspec import Meta, Struct, msgpack

from relay.protocol.identity import Device, Identity, device_of, labelled
from relay.protocol.topics import TAG_SIZE

BULK = b"\x83"
MAX_PIECE = 60 * 1024  # It still fits a frame when it is carried through members.
MAX_SPANS = 128
MAX_TICKET = 256
MAX_HOPS = 8

_NONCE = 12
_HEADER = len(BULK) + TAG_SIZE + _NONCE
Number = Annotated[int, Meta(ge=0, le=2**62)]
Span = tuple[Number, Annotated[int, Meta(ge=1, le=MAX_PIECE)]]  # An offset and a size.


class Pull(Struct, array_like=True, tag=0):
    transfer: Number
    # The recipient's run, and the sender's run and count, so that a replay is not served.
    run: Number
    number: tuple[Number, Number]
    ticket: Annotated[bytes, Meta(max_length=MAX_TICKET)]  # The application's name for the file.
    held: Number  # Bytes that the sender has.
    spans: Annotated[list[Span], Meta(max_length=MAX_SPANS)]
    dropped: bool  # Pieces are being lost while others pass.


class Chunk(Struct, array_like=True, tag=1):
    transfer: Number
    count: Number  # Of the pull that it answers.
    offset: Number
    data: bytes
    paced: bool  # Its sender may publish only so often, so small pieces would waste that.


class Decline(Struct, array_like=True, tag=2):
    transfer: Number


class Carry(Struct, array_like=True, tag=3):
    ahead: Annotated[list[Device], Meta(min_length=1, max_length=MAX_HOPS)]
    payload: bytes


BulkFrame = Pull | Chunk | Decline | Carry
_decode = msgpack.Decoder(BulkFrame).decode


class OneWay(NamedTuple):
    sender: bytes
    secret: bytes

    def seal(self, frame: BulkFrame, context: bytes = b"") -> bytes:
        nonce = os.urandom(_NONCE)
        sealed = ChaCha20Poly1305(self._key).encrypt(nonce, msgpack.encode(frame), context)
        return b"".join((BULK, self.sender[:TAG_SIZE], nonce, sealed))

    def open(self, payload: bytes, context: bytes = b"") -> BulkFrame | None:
        nonce, sealed = payload[_HEADER - _NONCE : _HEADER], memoryview(payload)[_HEADER:]
        try:
            frame: BulkFrame = _decode(ChaCha20Poly1305(self._key).decrypt(nonce, sealed, context))
        except (InvalidTag, ValueError):
            return None
        return frame

    def blind(self, name: bytes) -> str:
        """A word for a topic, from which the broker cannot tell or test what it stands for."""
        return self._derive("bulk topic", name)[:12].hex()

    @property
    def _key(self) -> bytes:
        return self._derive("bulk key", b"")

    def _derive(self, purpose: str, data: bytes) -> bytes:
        return hmac.digest(self.secret, labelled(purpose, data), "sha256")


class PairKeys(NamedTuple):
    outward: OneWay
    inward: OneWay

    @classmethod
    def between(cls, me: Identity, keys: bytes) -> "PairKeys":
        shared = me.opening.exchange(X25519PublicKey.from_public_bytes(keys[32:]))

        def way(sender: bytes, recipient: bytes) -> OneWay:
            secret = hmac.digest(labelled("bulk", sender + recipient), shared, "sha256")
            return OneWay(device_of(sender), secret)

        return cls(way(me.keys, keys), way(keys, me.keys))


def sender_tag(payload: bytes) -> bytes:
    return payload[len(BULK) : len(BULK) + TAG_SIZE]
