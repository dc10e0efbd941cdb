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
from relay.errors import (
    BadToken,
    BrokerError,
    ExpiredToken,
    NewerToken,
    NotAToken,
    OlderToken,
    Remedy,
)
from relay.interface import GroupBroker
from relay.protocol.elapsed import MAX_TERM
from relay.protocol.frames import Record, Short, decode, encode, inflate
from relay.protocol.identity import (
    Device,
    Keys,
    device_of,
    digest,
    labelled,
    parse_fingerprint,
    printable,
)
from relay.protocol.sealing import usable

VERSION = 2
PREFIX = f"hcom{VERSION}_"
MAX_TOKEN = 64 * 1024  # Characters, and bytes once inflated: room for a long chain of CAs.
MAX_PLAIN = MAX_TOKEN * 2 // 3
MAX_OTHERS = 8  # Brokers besides the first.
CHECKSUM_SIZE = 4
MAX_DEADLINE = 2**35  # About the year 3000, which every platform can print.
RELAY_ID = r"\A[A-Za-z0-9_.-]{1,64}\Z"  # One MQTT topic level, without wildcards.

_NOISE = re.compile(r"[\s\"'`\\<>\u200b\ufeff\u2018\u2019\u201c\u201d]")
_SHAPE = re.compile(r"hcom([0-9]{1,4})_([A-Za-z0-9_-]*)")


class _Other(Record):
    urls: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    host: Device | None = None
    username: str = ""
    password: str = ""
    ca: str = ""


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
    host: Device | None = None
    others: Annotated[tuple[_Other, ...], msgspec.Meta(max_length=MAX_OTHERS)] = ()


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
    host: str | None = None  # The member whose own broker `broker` is.
    others: tuple[GroupBroker, ...] = ()

    @property
    def brokers(self) -> tuple[GroupBroker, ...]:
        return GroupBroker(self.broker, self.host, listed=False), *self.others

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
        fields = (*access, self.relay_id, self.inviter_keys, self.secret, *term)
        others = [_other(each) for each in self.others[:MAX_OTHERS]]
        host = parse_fingerprint(self.host) if self.host else None
        # A joiner needs only one broker, and then gets the whole list.
        while (
            len(plain := encode((*fields, host, others) if host or others else fields)) > MAX_PLAIN
            and others
        ):
            others.pop()
        if len(plain) > MAX_PLAIN:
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
        host, others = _printed(fields.host), tuple(filter(None, map(_lead, fields.others)))
        term = fields.deadline, fields.lasts
        return cls(broker, fields.relay_id, fields.inviter, fields.secret, *term, host, others)


def _printed(host: bytes | None) -> str | None:
    return printable(host) if host else None


def _other(each: GroupBroker) -> _Other:
    broker, host = each.broker, parse_fingerprint(each.host) if each.host else None
    return _Other(broker.urls, host, broker.username, broker.password, broker.ca)


def _lead(other: _Other) -> GroupBroker | None:
    broker = Broker(other.urls, other.username, other.password, other.ca)
    try:
        broker.addresses()
    except BrokerError:
        return None
    return GroupBroker(broker, _printed(other.host), listed=False)


def _read(word: str) -> _Fields | None:
    try:
        raw = base64.urlsafe_b64decode(word + "==")
    except ValueError:
        return None
    data, checksum = raw[:-CHECKSUM_SIZE], raw[-CHECKSUM_SIZE:]
    plain = inflate(data, MAX_TOKEN) if checksum == _checksum(data) else None
    return decode(_FIELDS, plain) if plain else None
