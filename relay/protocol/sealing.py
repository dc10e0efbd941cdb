"""Sign, then encrypt, one frame for a list of recipients.

Each frame has a fresh key, wrapped with HPKE for each recipient, so there is no group key and no
nonce to keep. The signature covers the topic and the wrapped keys: a frame that is moved, or
re-addressed by a recipient, no longer verifies. The sender's identity is inside the ciphertext.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from relay.protocol import identity
from relay.protocol.identity import DEVICE_SIZE, KEYS_SIZE, SIGNATURE_SIZE, Identity

VERSION = 2
MAX_FRAME = 64 * 1024  # Fits every hosted broker's packet limit.
HINT_SIZE = 2  # The start of a recipient's fingerprint, which marks its wrapped key.
SLOT_SIZE = HINT_SIZE + 80
MAX_TRIES = 4  # Bounds the work that junk with our hint in every slot can cause.

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
_WRAP = identity.labelled("frame key")
_NONCE = bytes(12)  # Safe because each key encrypts one message.


@dataclass(frozen=True, slots=True)
class Opened:
    """A decrypted frame. Nothing in it is authentic until `signed_by` says so."""

    sender: bytes
    keys: bytes  # The sender's, if it introduced itself; otherwise empty.
    body: bytes
    signature: bytes
    context: bytes

    def signed_by(self, keys: bytes) -> bool:
        return identity.verify(keys, "frame", self.context + self.body, self.signature)


def room(recipients: int) -> int:
    """The largest body that fits a frame."""
    return MAX_FRAME - (2 + recipients * SLOT_SIZE + 1 + KEYS_SIZE + SIGNATURE_SIZE + 16)


def usable(keys: bytes) -> bool:
    """Whether frames can be sealed for these keys. HPKE refuses low-order points."""
    try:
        _wrap(bytes(32), keys)
    except (ValueError, InvalidTag):
        return False
    return True


def seal(
    me: Identity, recipients: Sequence[bytes], topic: str, body: bytes, *, introduce: bool = False
) -> bytes:
    """`introduce` includes our public keys, for recipients that may not have them yet."""
    key = ChaCha20Poly1305.generate_key()
    slots = [identity.device_of(keys)[:HINT_SIZE] + _wrap(key, keys) for keys in recipients]
    header = bytes([VERSION, len(slots)]) + b"".join(slots)
    context = _context(topic, header)
    sender = me.keys if introduce else me.device
    inner = bytes([len(sender)]) + sender + me.sign("frame", context + body) + body
    return header + ChaCha20Poly1305(key).encrypt(_NONCE, inner, context)


def unseal(me: Identity, topic: str, payload: bytes) -> Opened | None:
    """None for anything that was not sealed for this device on this topic."""
    if not 2 <= len(payload) <= MAX_FRAME or payload[0] != VERSION:
        return None
    end = 2 + payload[1] * SLOT_SIZE
    hint = me.device[:HINT_SIZE]
    ours = [at for at in range(2, end, SLOT_SIZE) if payload.startswith(hint, at)]
    context = _context(topic, payload[:end])
    for at in ours[:MAX_TRIES]:
        try:
            key = _SUITE.decrypt(payload[at + HINT_SIZE : at + SLOT_SIZE], me.opening, _WRAP)
            inner = ChaCha20Poly1305(key).decrypt(_NONCE, payload[end:], context)
        except (InvalidTag, ValueError):
            continue
        return _parse(inner, context)
    return None


def _wrap(key: bytes, keys: bytes) -> bytes:
    return _SUITE.encrypt(key, X25519PublicKey.from_public_bytes(keys[32:]), _WRAP)


def _context(topic: str, header: bytes) -> bytes:
    return topic.encode() + b"\0" + header


def _parse(inner: bytes, context: bytes) -> Opened | None:
    if not inner or inner[0] not in (DEVICE_SIZE, KEYS_SIZE):
        return None
    start = 1 + inner[0]
    end = start + SIGNATURE_SIZE
    if len(inner) < end:
        return None
    name, signature, body = inner[1:start], inner[start:end], inner[end:]
    if len(name) == KEYS_SIZE:
        return Opened(identity.device_of(name), name, body, signature, context)
    return Opened(name, b"", body, signature, context)
