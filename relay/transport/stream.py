"""A verified byte stream to one address: TCP, then TLS and WebSocket if the URL asks for them.

- `dial` returns only after the certificate has passed (pin, CA or roots), so nothing secret can
  reach an impostor.
- Once dialled, a stream never blocks. It is not thread-safe.
"""

import contextlib
import errno
import functools
import socket
import ssl
import sys
import time

from relay import errors
from relay.address import Address, is_loopback, pin_of
from relay.errors import BadCertificate, BrokerError, Remedy

# Above a TLS record (16 KiB), so no decrypted bytes stay behind where a selector cannot see them.
CHUNK = 64 * 1024
# A broker may put many packets in one WebSocket frame, which is read whole.
MAX_WEBSOCKET_FRAME = 8 * 1024 * 1024
# Milliseconds that sent bytes may go unacknowledged by TCP, where the system lets us say. Past
# this its retries are over two seconds apart, and dialling again gets through sooner.
TCP_PATIENCE_MS = 4500
# OpenSSL's X509_V_ERR codes.
_OUTSIDE_DATES = (9, 10)
_WRONG_NAME = (62, 64)
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# macOS answers "no route to host" to a program that it keeps off the local network.
GUARDS_THE_LAN = sys.platform == "darwin"
_ALLOW_THE_LAN = (
    "Allow Python or your terminal under Privacy & Security > Local Network in System Settings."
)


class Stream:
    """A socket, and the bytes that it has not taken yet. Failures are raised as OSError."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.unsent = bytearray()

    def write(self, data: bytes | bytearray) -> None:
        self.unsent += data

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent[:CHUNK])]
        except _WOULD_BLOCK:
            pass

    def read(self) -> bytes | None:
        """Some bytes, or None if the socket has no more for now."""
        try:
            data = self.socket.recv(CHUNK)
        except _WOULD_BLOCK:
            return None
        if not data:
            raise ConnectionError("closed by the broker")
        return data

    def acknowledge(self) -> None:
        """Send TCP's delayed ACK now. A broker with Nagle on holds its next packet for it."""
        _tune(self.socket, "TCP_QUICKACK", 1)


class WebSocketStream(Stream):
    """Replaces paho's wrapper, which buffers frames of any size and masks a byte at a time."""

    def __init__(self, sock: socket.socket, address: Address) -> None:
        from websockets.client import ClientProtocol
        from websockets.typing import Subprotocol
        from websockets.uri import parse_uri

        super().__init__(sock)
        self._protocol = ClientProtocol(
            parse_uri(str(address)),
            subprotocols=[Subprotocol("mqtt")],
            max_size=MAX_WEBSOCKET_FRAME,
        )

    def handshake(self, address: Address, deadline: float) -> None:
        protocol = self._protocol
        protocol.send_request(protocol.connect())
        self.socket.sendall(b"".join(protocol.data_to_send()))
        while not protocol.events_received() and not protocol.handshake_exc:
            self.socket.settimeout(_left(deadline))
            protocol.receive_data(super().read() or b"")
        if protocol.handshake_exc:
            raise errors.WrongProtocol(
                f"{address} does not serve MQTT over WebSocket. Check the port, and the path "
                "(often /mqtt)."
            )

    def write(self, data: bytes | bytearray) -> None:
        self._check_open()
        self._protocol.send_binary(bytes(data))
        super().write(b"".join(self._protocol.data_to_send()))

    def read(self) -> bytes | None:
        from websockets.frames import DATA_OPCODES, Frame

        self._check_open()
        data = super().read()
        if data is None:
            return None
        self._protocol.receive_data(data)
        super().write(b"".join(self._protocol.data_to_send()))  # Answers to pings.
        return b"".join(
            event.data
            for event in self._protocol.events_received()
            if isinstance(event, Frame) and event.opcode in DATA_OPCODES
        )

    def _check_open(self) -> None:
        if self._protocol.state.name != "OPEN":
            raise ConnectionError("the WebSocket was closed")


def dial(address: Address, ca: str, deadline: float, tcp_timeout: float) -> Stream:
    """Connect by `deadline`, on the monotonic clock. Only the name's look-up can outlast it."""
    sock = _connect(address, deadline, tcp_timeout)
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _tune(sock, "TCP_USER_TIMEOUT", TCP_PATIENCE_MS)
        sock.settimeout(_left(deadline))
        if address.tls:
            sock = _secure(sock, address, ca)
        stream = Stream(sock)
        if address.websocket:
            stream = WebSocketStream(sock, address)
            stream.handshake(address, deadline)
        sock.setblocking(False)
    except (OSError, BrokerError) as error:
        sock.close()
        if isinstance(error, BrokerError):
            raise
        raise (silent if isinstance(error, TimeoutError) else hung_up)(address) from None
    return stream


def silent(address: Address) -> BrokerError:
    return errors.Unreachable(
        f"Cannot reach {address}: no answer in time. Check that its host is awake, and that no "
        "firewall blocks the port."
    )


def hung_up(address: Address) -> BrokerError:
    """The error for a peer that ends the connection without a word of MQTT."""
    if address.tls:
        return errors.WrongProtocol(
            f"{address} closed the connection without answering. Check the port, whether it is "
            "for mqtts:// or wss://, and that it asks for no client certificate."
        )
    return errors.TlsExpected(
        f"{address} closed the connection without answering. The port may expect TLS: "
        f"try {address.scheme}s://."
    )


def _tune(sock: socket.socket, name: str, value: int) -> None:
    """Set a TCP option that only some systems have."""
    if option := getattr(socket, name, None):
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, option, value)


def _left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


def _connect(address: Address, deadline: float, tcp_timeout: float) -> socket.socket:
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except OSError:
        raise errors.UnknownHost(
            f"Cannot find the host {address.host}. Check its spelling, and that this machine is "
            "online."
        ) from None
    if is_loopback(address.host):
        # "localhost" may get a password in clear, so a resolver must not send it elsewhere.
        found = [entry for entry in found if is_loopback(str(entry[4][0]))]
    failure = silent(address)
    for index, (family, kind, protocol, _, target) in enumerate(found):
        try:
            with contextlib.ExitStack() as cleanup:
                sock = cleanup.enter_context(socket.socket(family, kind, protocol))
                # A dead IPv6 route must leave time for the addresses after it.
                sock.settimeout(min(tcp_timeout, _left(deadline) / (len(found) - index)))
                sock.connect(target)
                if sock.getsockname() == sock.getpeername():
                    # A socket can connect to itself on a free local port, and so block that port.
                    raise ConnectionRefusedError(0, "Connection refused")
                cleanup.pop_all()
                return sock
        except TimeoutError:
            failure = silent(address)
        except OSError as error:
            advice = "Check the address, and that the broker is running."
            if GUARDS_THE_LAN and error.errno == errno.EHOSTUNREACH:
                advice = f"{_ALLOW_THE_LAN} {advice}"
            failure = errors.Unreachable(
                f"Cannot reach {address}: {str(error.strerror).lower()}. {advice}"
            )
    raise failure


@functools.lru_cache(maxsize=4)
def _context(pinned: bool, ca: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if pinned:
        # The handshake still proves that the peer holds the key; `_secure` checks whose it is.
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif ca:
        # What the user names is the anchor, even if it is an intermediate.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            context.load_verify_locations(cadata=ca)
        except (ssl.SSLError, TypeError, ValueError):
            raise errors.BadCa("The broker's CA is not a certificate.", Remedy.REPLACE_CA) from None
    else:
        import certifi

        context.load_default_certs()
        context.load_verify_locations(certifi.where())  # Some systems have no roots of their own.
    return context


def _secure(sock: socket.socket, address: Address, ca: str) -> ssl.SSLSocket:
    try:
        secure = _context(bool(address.pin), ca).wrap_socket(sock, server_hostname=address.host)
    except ssl.SSLCertVerificationError as error:
        raise _certificate_error(address, error) from None
    except (ssl.SSLError, ConnectionError):
        raise errors.TlsNotOffered(
            f"{address} did not complete a TLS handshake. The port may be a plain one: check "
            "which port the broker has for TLS."
        ) from None
    if address.pin and pin_of(secure.getpeercert(binary_form=True) or b"") != address.pin:
        secure.close()
        raise errors.PinMismatch(
            f"The certificate of {address} is not the pinned one, so this may be another "
            "machine. If the broker was set up anew, get its new URL or a new token."
        )
    return secure


def _certificate_error(address: Address, error: ssl.SSLCertVerificationError) -> BadCertificate:
    subject = f"The certificate of {address}"
    if error.verify_code in _OUTSIDE_DATES:
        return errors.ExpiredCertificate(
            f"{subject} has expired or is not valid yet. Renew it, or correct this machine's clock."
        )
    if error.verify_code in _WRONG_NAME:
        return errors.WrongCertificateName(
            f"{subject} is not for {address.host}. Use the host name that it was issued for."
        )
    return errors.UntrustedCertificate(
        f"{subject} is not trusted ({error.verify_message}).", Remedy.GIVE_CA
    )
