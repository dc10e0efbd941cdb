"""A hosted broker's advertisement: its address and port, sealed into a name that looks random.

The key comes from the group's id and the broker's pin, so only a device that knows both can read a
name or make one. A stranger can repeat an old one, which leads to where the host once was.
"""

import asyncio
import base64
import hashlib
import os
import socket
from collections.abc import Iterable, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from relay.lan.mdns import Mdns
from relay.lan.orders import FoundBroker, lan_hosts

SERVICE = "_hcom._tcp.local."
NONCE_SIZE = 12
NAME_LENGTH = 55  # Base32 of the nonce, an IPv4 address, a port and a 16-byte tag.
# Seconds for which a name is used, in case a change of network goes unnoticed.
ROTATION = 900.0


def _cipher(relay_id: str, pin: str) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(hashlib.sha256(f"hcom/1 beacon\0{relay_id}\0{pin}".encode()).digest())


def beacon_name(relay_id: str, broker: FoundBroker) -> str:
    nonce, plain = os.urandom(NONCE_SIZE), socket.inet_aton(broker.host)
    sealed = _cipher(relay_id, broker.pin).encrypt(nonce, plain + broker.port.to_bytes(2), None)
    return base64.b32encode(nonce + sealed).decode().rstrip("=").lower()


class BeaconReader:
    def __init__(self, relay_id: str, pins: Iterable[str]) -> None:
        self._ciphers = {pin: _cipher(relay_id, pin) for pin in pins}

    def read(self, name: str) -> FoundBroker | None:
        try:
            data = base64.b32decode(f"{name}=", casefold=True) if len(name) == NAME_LENGTH else b""
        except ValueError:
            return None
        for pin, cipher in self._ciphers.items() if data else ():
            try:
                plain = cipher.decrypt(data[:NONCE_SIZE], data[NONCE_SIZE:], None)
            except InvalidTag:
                continue
            if len(plain) == 6:
                return FoundBroker(pin, socket.inet_ntoa(plain[:4]), int.from_bytes(plain[4:]))
        return None


class Beacon:
    """Advertises one broker, from its own process."""

    def __init__(self, pin: str, port: int) -> None:
        self._pin, self._port = pin, port
        self._mdns = Mdns(SERVICE)
        self._shown: tuple[str, tuple[str, ...], int] | None = None
        self._rotation: asyncio.TimerHandle | None = None

    def show(self, relay_id: str, hosts: Sequence[str], moves: int) -> None:
        """Any change, in `moves` too, brings new names."""
        wanted = relay_id, lan_hosts(hosts), moves
        if wanted != self._shown:
            self._shown = wanted
            self._rename(*wanted[:2])

    def _rename(self, relay_id: str, hosts: Sequence[str]) -> None:
        if self._rotation:
            self._rotation.cancel()
        names = [beacon_name(relay_id, FoundBroker(self._pin, host, self._port)) for host in hosts]
        self._mdns.run(hosts, show=names)
        loop = asyncio.get_running_loop()
        self._rotation = loop.call_later(ROTATION, self._rename, relay_id, hosts)
