"""How a device logs in to a broker that knows the roster.

- A login is signed for one group and one certificate, and is sent only to the holder of that
  certificate. So the host that reads it can use it nowhere else.
- It carries the Admits that lead to its device, for a host that has not heard of them yet.
- A device that is not admitted shows a ticket, which a member signed for an invite, or else the
  broker's pairing password.
"""

import base64
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Protocol, TypeVar

import msgspec

from relay.address import Broker
from relay.errors import BadUrl
from relay.protocol.elapsed import MAX_TERM
from relay.protocol.frames import Record, Short, Signed, decode, encode
from relay.protocol.identity import Device, Keys, device_of, digest, scope, verify
from relay.protocol.roster import Admit

USERNAME = "hcom-key"
TICKET_PREFIX = "ticket_"
# With the longest names, this many Admits still fit in `MAX_CREDENTIAL`.
MAX_ADMITS = 16

T = TypeVar("T")


class Signer(Protocol):
    """This device's public keys, and a way to sign with the private one."""

    @property
    def keys(self) -> bytes: ...

    def sign(self, purpose: str, data: bytes) -> bytes: ...


class Ticket(Record):
    inviter: Device
    invite: Annotated[bytes, msgspec.Meta(min_length=8, max_length=8)]
    lasts: Annotated[int, msgspec.Meta(ge=0, le=MAX_TERM)]  # Seconds.
    signature: Short

    def signed_by(self, keys: bytes, relay_id: str) -> bool:
        return verify(keys, "ticket", _terms(relay_id, self.invite, self.lasts), self.signature)


class KeyLogin(Record):
    keys: Keys
    signature: Short
    admits: Annotated[list[Signed], msgspec.Meta(max_length=MAX_ADMITS)]
    password: str  # A ticket, the pairing password, or nothing.

    def is_for(self, relay_id: str, pin: str) -> bool:
        return verify(self.keys, "login", scope(relay_id) + pin.encode(), self.signature)

    def is_vouched_for(
        self, relay_id: str, members: Mapping[bytes, bytes], removed: Collection[bytes]
    ) -> bool:
        """Whether its Admits lead from one of the members to it, through nobody removed."""
        known = dict(members)
        for signed in self.admits:
            says = decode(_ADMIT, signed.statement)
            if not says or signed.signer not in known or signed.signer in removed:
                continue
            data = scope(relay_id) + signed.statement
            if not verify(known[signed.signer], "roster", data, signed.signature):
                return False
            known[device_of(says.keys)] = says.keys
        return device_of(self.keys) in known


_ADMIT = msgspec.msgpack.Decoder(Admit)
_TICKET = msgspec.msgpack.Decoder(Ticket)
_LOGIN = msgspec.msgpack.Decoder(KeyLogin)


def key_login(
    broker: Broker,
    me: Signer,
    relay_id: str,
    statements: Iterable[Signed] = (),
    *,
    host: bytes = b"",
    removed: Collection[bytes] = (),
) -> Broker:
    """The broker with this device's login, which wraps the password that it had.

    `statements` are the roster's, and `host` is the device that runs the broker, if that is known.
    """
    pins = {address.pin for address in broker.addresses()}
    if len(pins) > 1 or not all(pins):
        raise BadUrl("Every address of a device's broker must have the same certificate pin.")
    signature = me.sign("login", scope(relay_id) + pins.pop().encode())
    admits = _admits(statements, device_of(me.keys), host, removed)
    login = KeyLogin(me.keys, signature, admits, broker.password)
    return replace(broker, username=USERNAME, password=_text(login))


def make_ticket(me: Signer, relay_id: str, secret: bytes, lasts: float) -> str:
    """The password for a token's brokers. It is good at any member's, for asking this device."""
    invite, seconds = invite_id(secret), math.ceil(min(lasts, MAX_TERM))
    signature = me.sign("ticket", _terms(relay_id, invite, seconds))
    return TICKET_PREFIX + _text(Ticket(device_of(me.keys), invite, seconds, signature))


def invite_id(secret: bytes) -> bytes:
    """Names an invite to a host, which must not learn its secret."""
    return digest("invite", secret)[:8]


def read_login(password: str) -> KeyLogin | None:
    return _read(_LOGIN, password)


def read_ticket(password: str) -> Ticket | None:
    word = password.removeprefix(TICKET_PREFIX)
    return _read(_TICKET, word) if word != password else None


def _admits(
    statements: Iterable[Signed], me: bytes, host: bytes, removed: Collection[bytes]
) -> list[Signed]:
    """The shortest chain from the host to us, or else those of our nearest sponsors.

    Each comes before the Admits that its subject signed, so that a host reads them in one pass.
    """
    sponsoring: dict[bytes, list[Signed]] = {}
    for signed in statements:
        if signed.signer not in removed and (says := decode(_ADMIT, signed.statement)):
            sponsoring.setdefault(device_of(says.keys), []).append(signed)
    steps: dict[bytes, tuple[Signed, bytes]] = {}  # Each device's Admit of the next one towards us.
    reached = [me]
    for device in reached:
        for signed in sponsoring.get(device, ()):
            if signed.signer != me and signed.signer not in steps:
                steps[signed.signer] = signed, device
                reached.append(signed.signer)
    if host != me and host not in steps:
        return [signed for signed, _ in steps.values()][:MAX_ADMITS][::-1]
    chain = []
    while host != me:
        signed, host = steps[host]
        chain.append(signed)
    return chain[-MAX_ADMITS:]


def _terms(relay_id: str, invite: bytes, lasts: int) -> bytes:
    return scope(relay_id) + invite + lasts.to_bytes(4)


def _text(record: Record) -> str:
    return base64.urlsafe_b64encode(encode(record)).decode().rstrip("=")


def _read(decoder: msgspec.msgpack.Decoder[T], word: str) -> T | None:
    try:
        return decode(decoder, base64.urlsafe_b64decode(word + "=="))
    except ValueError:
        return None
