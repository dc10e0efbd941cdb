"""A device is two key pairs, made locally, and is known by the hash of their public halves.

Private keys exist only in an `Identity` and in its owner-only file. Everything signed starts with
a label that names its purpose, so a signature made for one purpose serves no other.
"""

import base64
import hashlib
import os
import re
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Self

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from relay import disk
from relay.errors import BadFingerprint, BadKeyFile, NewerKeyFile, Remedy

DEVICE_SIZE = 16  # A 128-bit fingerprint: matching a given one is out of reach.
KEYS_SIZE = 64  # The Ed25519 key, then the X25519 key.
SIGNATURE_SIZE = 64
KEY_FILE_VERSION = 1

Device = Annotated[bytes, msgspec.Meta(min_length=DEVICE_SIZE, max_length=DEVICE_SIZE)]
Keys = Annotated[bytes, msgspec.Meta(min_length=KEYS_SIZE, max_length=KEYS_SIZE)]


def labelled(purpose: str, data: bytes = b"") -> bytes:
    # Fingerprints and stored signatures depend on this, so it does not follow the wire's version.
    return b"hcom/1 " + purpose.encode() + b"\0" + data


def scope(relay_id: str) -> bytes:
    """Starts what is signed for one group, so that the signature serves in no other."""
    return relay_id.encode() + b"\0"


def digest(purpose: str, data: bytes) -> bytes:
    return hashlib.sha256(labelled(purpose, data)).digest()


def device_of(keys: bytes) -> bytes:
    return digest("device", keys)[:DEVICE_SIZE]


def verify(keys: bytes, purpose: str, data: bytes, signature: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(keys[:32]).verify(signature, labelled(purpose, data))
    except InvalidSignature:
        return False
    return True


def application_purpose(purpose: str) -> str:
    """No purpose of the protocol's starts this way, so an application can sign nothing of its."""
    if not purpose or "\0" in purpose:
        raise ValueError("a purpose is some text with no NUL")
    return f"application {purpose}"


def verify_statement(signing_key: bytes, purpose: str, data: bytes, signature: bytes) -> bool:
    """Whether this came from `Node.sign` on the device with that key."""
    return verify(signing_key, application_purpose(purpose), data, signature)


@lru_cache(maxsize=256)
def printable(device: bytes) -> str:
    return base64.b32encode(device).decode().rstrip("=").lower()


@lru_cache(256)  # Every receipt names a device.
def parse_fingerprint(text: str) -> bytes:
    """Read a printed fingerprint in either case, however it was grouped or quoted."""
    letters = re.sub(r"[\W_]", "", text).lower().translate(str.maketrans("018", "olb"))
    if re.fullmatch("[a-z2-7]{26}", letters):
        device = base64.b32decode(letters + "======", casefold=True)
        if printable(device) == letters:
            return device
    raise BadFingerprint(f"{text[:40]!r} is not a device fingerprint.", Remedy.COPY_FINGERPRINT)


class _KeyFile(msgspec.Struct):
    version: int
    secret: bytes = b""


class Identity:
    def __init__(self, secret: bytes) -> None:
        self._signing = Ed25519PrivateKey.from_private_bytes(secret[:32])
        self.opening = X25519PrivateKey.from_private_bytes(secret[32:])
        self.keys = (
            self._signing.public_key().public_bytes_raw()
            + self.opening.public_key().public_bytes_raw()
        )
        self.device = device_of(self.keys)

    def sign(self, purpose: str, data: bytes) -> bytes:
        return self._signing.sign(labelled(purpose, data))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the key file, or make one if there is none."""
        try:
            stored = msgspec.json.decode(path.read_bytes(), type=_KeyFile)
            if stored.version > KEY_FILE_VERSION:
                raise NewerKeyFile(f"{path} is from a newer version. Upgrade.", subject=str(path))
            return cls(stored.secret)
        except FileNotFoundError:
            return cls.create(path)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise BadKeyFile(
                f"Cannot read this device's keys in {path} ({error}).", Remedy.RESTORE_KEYS
            ) from error

    @classmethod
    def create(cls, path: Path) -> Self:
        """Make new keys, replacing the file whole or not at all."""
        secret = os.urandom(KEYS_SIZE)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=path.name)  # Mode 0600.
        try:
            with open(descriptor, "wb") as file:
                file.write(msgspec.json.encode(_KeyFile(KEY_FILE_VERSION, secret)))
                file.flush()
                disk.sync(descriptor)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        return cls(secret)
