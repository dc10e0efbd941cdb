"""How a short code carries a token, over TCP.

    joiner    HELLO, the code's number
    inviter   the code's state, the offer's id
    joiner    SPAKE2's message A
    inviter   SPAKE2's message B
    joiner    its proof of the shared key
    inviter   the code's state, and if it was open and the proof right, the sealed token

The inviter says nothing that depends on the key until it has judged the proof. So only a proof is a
guess, and only a proof can spend the code. The token's seal is the inviter's own proof.
"""

import hmac
import re
import secrets
import socket
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from spake2.spake2 import SPAKE2_A, SPAKE2_B

from relay.lan.codes import ShortCode

SERVICE = "_hcom-code._tcp.local."
HELLO = b"hcom code 1\n"
ID_SIZE, MESSAGE_SIZE, PROOF_SIZE = 16, 33, 32
# Bytes: the largest token, and its seal.
MAX_SEALED = 128 * 1024
# Seconds for a whole exchange.
EXCHANGE_TIMEOUT = 15.0
_NONCE = bytes(12)  # Each key seals one message.


class Doorway(NamedTuple):
    """Where a code is offered, as its mDNS name says."""

    number: int
    host: str
    port: int

    def name(self) -> str:
        place = socket.inet_aton(self.host).hex()
        return f"{self.number}-{place}-{self.port}-{secrets.token_hex(4)}"

    @classmethod
    def read(cls, name: str) -> "Doorway | None":
        found = re.fullmatch(r"([0-9]{1,3})-([0-9a-f]{8})-([0-9]{1,5})-[0-9a-f]{8}", name)
        if not (found and 0 < int(found[3]) < 65536):
            return None
        return cls(int(found[1]), socket.inet_ntoa(bytes.fromhex(found[2])), int(found[3]))


class KeyExchange:
    def __init__(self, code: ShortCode, offer_id: bytes, *, inviting: bool) -> None:
        side: Any = SPAKE2_B if inviting else SPAKE2_A
        self._spake = side(str(code).encode(), idA=HELLO, idB=offer_id)
        self.message: bytes = self._spake.start()

    def finish(self, theirs: bytes) -> None:
        try:
            key = self._spake.finish(theirs)
        except Exception as error:  # It has no one class for a bad message.
            raise ValueError("not a SPAKE2 message") from error
        self.proof = hmac.digest(key, b"proof", "sha256")
        self._cipher = ChaCha20Poly1305(hmac.digest(key, b"token", "sha256"))

    def seal(self, token: str) -> bytes:
        return self._cipher.encrypt(_NONCE, token.encode(), None)

    def unseal(self, sealed: bytes) -> str:
        try:
            return self._cipher.decrypt(_NONCE, sealed, None).decode()
        except InvalidTag:
            raise ValueError("not sealed with this key") from None
