"""An invitation as one pasteable word: how to reach the group, whom to trust, and a secret.

A token is `hcom`, its version, `_`, then base64url text that ends in a checksum. It never starts
with `-` and needs no shell quoting.
"""

import base64
import hmac
import re
import time
import zlib
from dataclasses import dataclass, field
from typing import Annotated, Self

import msgspec

from relay.address import Broker
from relay.errors import BadToken, ExpiredToken, NewerToken, NotAToken, OlderToken, Remedy
from relay.protocol.elapsed import MAX_TERM
from relay.protocol.frames import Record, Short, decode, encode, inflate
from relay.protocol.identity import Keys, device_of, digest, labelled
from relay.protocol.sealing import usable

VERSION = 2
PREFIX = f"hcom{VERSION}_"
MAX_TOKEN = 64 * 1024  # Characters, and bytes once inflated: room for a long chain of CAs.
CHECKSUM_SIZE = 4
MAX_DEADLINE = 2**35  # About the year 3000, which every platform can print.
RELAY_ID = r"\A[A-Za-z0-9_.-]{1,64}\Z"  # One MQTT topic level, without wildcards.

_NOISE = re.compile(r"[\s\"'`\\<>\u200b\ufeff\u2018\u2019\u201c\u201d]")
_SHAPE = re.compile(r"hcom([0-9]{1,4})_([A-Za-z0-9_-]*)")


class _Fields(Record):
    urls: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    username: str
    password: str
    ca: str
    relay_id: Annotated[str, msgspec.Meta(pattern=RELAY_ID)]
    inviter: Keys
    secret: Short
    deadline: Annotated[int, msgspec.Meta(ge=0, le=MAX_DEADLINE)]
    lasts: Annotated[int, msgspec.Meta(ge=0, le=MAX_TERM)]


_FIELDS = msgspec.msgpack.Decoder(_Fields)


def proof(secret: bytes, relay_id: str, inviter: bytes, joiner: bytes) -> bytes:
    """Shows that the joiner holds the secret, and is useless to any other device."""
    return hmac.digest(secret, labelled("join", inviter + joiner + relay_id.encode()), "sha256")


def _checksum(data: bytes) -> bytes:
    return digest("token", data)[:CHECKSUM_SIZE]


@dataclass(frozen=True)
class Token:
    broker: Broker
    relay_id: str
    inviter_keys: bytes
    secret: bytes = field(repr=False)
    deadline: int  # Unix time, by the inviter's clock.
    lasts: int = 3600  # Seconds from its making, so the longest that a joiner need wait.

    @property
    def inviter(self) -> bytes:
        return device_of(self.inviter_keys)

    def check(self, now: float) -> None:
        """Explain a join that has failed. Only the inviter can refuse: clocks may be wrong."""
        if now > self.deadline:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.deadline))
            raise ExpiredToken(
                f"By this device's clock, the token expired on {when}.", Remedy.COPY_TOKEN
            )

    def text(self) -> str:
        broker = self.broker
        access = (broker.urls, broker.username, broker.password, broker.ca)
        term = (self.deadline, self.lasts)
        plain = encode((*access, self.relay_id, self.inviter_keys, self.secret, *term))
        if len(plain) > MAX_TOKEN * 2 // 3:
            raise BadToken(
                "The broker's CA file is too large for a token. "
                "Keep only the certificate that signed the broker's."
            )
        data = zlib.compress(plain, 9)
        word = base64.urlsafe_b64encode(data + _checksum(data)).decode().rstrip("=")
        return PREFIX + word

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a token, or a pasted line that ends in one."""
        found = _SHAPE.search(_NOISE.sub("", text)) if len(text) <= 2 * MAX_TOKEN else None
        if not found:
            raise NotAToken(f"A token starts with {PREFIX}.", Remedy.COPY_TOKEN, PREFIX)
        if int(found[1]) > VERSION:
            raise NewerToken("This token is from a newer version. Upgrade here, then join again.")
        if int(found[1]) < VERSION:
            raise OlderToken("This token is from an older version.", Remedy.UPDATE_INVITER)
        fields = _read(found[2])
        if fields is None or not usable(fields.inviter):
            raise BadToken("This token is cut short or damaged.", Remedy.COPY_TOKEN)
        broker = Broker(fields.urls, fields.username, fields.password, fields.ca)
        return cls(
            broker, fields.relay_id, fields.inviter, fields.secret, fields.deadline, fields.lasts
        )


def _read(word: str) -> _Fields | None:
    try:
        raw = base64.urlsafe_b64decode(word + "==")
    except ValueError:
        return None
    data, checksum = raw[:-CHECKSUM_SIZE], raw[-CHECKSUM_SIZE:]
    plain = inflate(data, MAX_TOKEN) if checksum == _checksum(data) else None
    return decode(_FIELDS, plain) if plain else None
