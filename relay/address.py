"""Where a broker is, how to log in to it, and the ways in which reaching it fails.

- A certificate pin is part of its URL, so changing the URL drops the pin.
- No error repeats a credential that was typed into a URL.
- A password never goes in clear to another host.
- A client certificate and an SSH destination are one device's own, and no URL can name either.
- Importing `relay` imports this module, so it loads nothing heavy.
"""

import base64
import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from relay.errors import BadCa, BadDestination, BadUrl, ClearPassword, LoginRefused, Remedy

# The ports on which these brokers show certificates from public authorities.
PUBLIC_BROKERS = (
    "mqtts://broker.emqx.io:8883",
    "mqtts://broker.hivemq.com:8883",
    "mqtts://test.mosquitto.org:8886",
)
DEFAULT_PORTS = {"mqtts": 8883, "wss": 443, "mqtt": 1883, "ws": 80}
# Where nearly every broker serves WebSockets.
DEFAULT_PATH = "/mqtt"
# MQTT 3.1.1 has no password without a user name. Existing brokers expect this one.
DEFAULT_USERNAME = "hcom"
# A frame of 64 KiB, with room for its topic and MQTT's header.
MAX_PACKET = 66 * 1024
# All of a broker's addresses are dialled at about the same time.
MAX_URLS = 16
# A user name or password. Some hosted brokers take a signed token as the password.
MAX_CREDENTIAL = 8 * 1024
# A whole system bundle of roots is about 300 KiB.
MAX_CA_FILE = 1024 * 1024
# The private ranges, and the shared one from which Tailscale and other VPNs take addresses.
_NEARBY_RANGES = tuple(
    ipaddress.ip_network(each)
    for each in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
)
_NEARBY_DOMAINS = (".local", ".lan", ".home.arpa", ".internal", ".localdomain", ".localhost")
# No part can start an option, or means anything to the shell that runs a ProxyCommand.
_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@+-]{0,127})@)?"
    r"(?:(?P<host>\w[\w.+-]{0,252})|\[(?P<ipv6>[0-9A-Fa-f:.]{2,45})\])(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Address:
    """A parsed URL. As text it leaves out the pin, for showing to people."""

    scheme: str
    host: str
    port: int
    path: str = ""
    pin: str = ""

    @property
    def tls(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def websocket(self) -> bool:
        return self.scheme in ("wss", "ws")

    @property
    def url(self) -> str:
        """The whole URL, pin included."""
        return f"{self}#pin={self.pin}" if self.pin else str(self)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.path}"


@dataclass(frozen=True)
class Broker:
    """The addresses of one broker or cluster, and what is needed to log in."""

    urls: tuple[str, ...]
    username: str = ""
    password: str = field(default="", repr=False)
    # PEM text. Empty means the system's roots and certifi's.
    ca: str = field(default="", repr=False)
    # The rest is this device's own. These are the paths of a client certificate and its key, in
    # PEM. Without `key`, the certificate's file holds both.
    cert: str = ""
    key: str = ""
    # A machine, as `[USER@]HOST[:PORT]`, on whose loopback the broker can be reached by SSH.
    ssh: str = ""
    # Gives the broker with this device's key login. It is called for each connection: at once if
    # `by_key`, and otherwise only when a broker with a pin asks for a key.
    signer: "Callable[[Broker], Broker] | None" = field(default=None, compare=False, repr=False)
    by_key: bool = False

    @property
    def shared(self) -> "Broker":
        """What may be told to another device, or taken from one."""
        return replace(self, cert="", key="", ssh="", signer=None, by_key=False)

    @property
    def marks(self) -> frozenset[str]:
        """Two settings that share one of these are for the same broker."""
        return frozenset(address.pin or str(address) for address in map(parse_url, self.urls))

    @property
    def public(self) -> bool:
        """Whether strangers share it. Any port of a public broker counts."""
        hosts = {parse_url(url).host for url in PUBLIC_BROKERS}
        return any(parse_url(url).host in hosts for url in self.urls)

    @property
    def pinned(self) -> bool:
        """Whether it is one that the relay set up, which limits nobody's rate."""
        return all(parse_url(url).pin for url in self.urls)

    @property
    def display(self) -> str:
        """The URLs without their pins."""
        return ", ".join(display_url(url) for url in self.urls)

    def addresses(self) -> list[Address]:
        """Parse the URLs, and refuse settings that are unusable or unsafe."""
        if not 1 <= len(self.urls) <= MAX_URLS:
            raise BadUrl(f"Give between 1 and {MAX_URLS} broker URLs, not {len(self.urls)}.")
        for credential in (self.username, self.password):
            if len(credential) > MAX_CREDENTIAL or not credential.isprintable():
                raise LoginRefused(
                    "The broker's user name and password must each be one line of at most "
                    f"{MAX_CREDENTIAL} printable characters."
                )
        addresses = [parse_url(url) for url in self.urls]
        for address in addresses:
            if self.password and not address.tls and not is_loopback(address.host):
                raise ClearPassword(
                    f"{address} is not encrypted, so the password would cross the network in "
                    f"clear. Use the broker's {address.scheme}s:// address."
                )
        return addresses


@dataclass(frozen=True)
class SshDestination:
    """A machine as `ssh` knows it. What is not given is left to the user's SSH config."""

    host: str
    user: str = ""
    port: int | None = None

    @property
    def arguments(self) -> list[str]:
        """For `ssh`, after its other options."""
        return [*self._port_option, "--", self._login]

    @property
    def command(self) -> str:
        """What the user would type to log in."""
        return " ".join(["ssh", *self._port_option, self._login])

    @property
    def _port_option(self) -> list[str]:
        return ["-p", str(self.port)] if self.port else []

    @property
    def _login(self) -> str:
        return f"{self.user}@{self.host}" if self.user else self.host

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.user}{'@' * bool(self.user)}{host}{f':{self.port}' * bool(self.port)}"


def parse_destination(text: str) -> SshDestination:
    """Read `[USER@]HOST[:PORT]`. The host may be an alias from the user's SSH config."""
    user, at, host = text.strip().rpartition("@")
    if ":" in host and ip_address(host):
        host = f"[{host}]"
    found = _DESTINATION.fullmatch(user + at + host)
    port = int(found["port"]) if found and found["port"] else None
    if not found or not (port is None or 0 < port < 2**16):
        shown = f"...@{host}" if ":" in user else text  # That may be a password.
        raise BadDestination(
            f"{shown[:100]!r} is not an SSH destination. Give HOST or USER@HOST, with :PORT if "
            "need be. Anything more goes in your SSH config."
        )
    return SshDestination(found["host"] or found["ipv6"], found["user"] or "", port)


def parse_url(text: str) -> Address:
    """Read `scheme://host[:port][/path][#pin=...]`."""
    text = text.strip()
    if "@" in text:
        raise BadUrl("A broker URL must not hold a user name or password.", Remedy.GIVE_LOGIN_APART)

    def bad(problem: str) -> BadUrl:
        # A query may hold an access token.
        return BadUrl(f"{text.partition('?')[0][:100]!r} is not a broker URL: {problem}.")

    if text.partition("://")[0].lower() not in DEFAULT_PORTS or "://" not in text:
        raise bad("start it with mqtts://, wss://, mqtt:// or ws://, as in mqtts://host:8883")
    if not text.isprintable() or " " in text or "," in text:
        raise bad("it holds a space, a comma or a control character")
    try:
        parts = urlsplit(text)
        port = DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
    except ValueError:
        port = 0
    if not port:
        raise bad("the port must be from 1 to 65535, and an IPv6 address goes in [brackets]")
    if not is_host(parts.hostname or ""):
        raise bad("it has no valid host name or address")
    path = parts.path + (f"?{parts.query}" if parts.query else "")
    if parts.scheme in ("wss", "ws"):
        path = quote(path if parts.path else DEFAULT_PATH + path, safe="/?&=%+:;~!$'()*")
    elif path in ("", "/"):
        path = ""
    else:
        raise bad("only wss:// and ws:// take a path")
    if parts.fragment and not re.fullmatch(r"pin=[A-Za-z0-9_-]{43}=?", parts.fragment):
        raise bad("after # comes pin= and 43 characters; copy the whole URL again")
    pin = parts.fragment.removeprefix("pin=").rstrip("=")
    address = Address(parts.scheme, parts.hostname or "", port, path, pin)
    if pin and not address.tls:
        raise bad("a certificate pin needs mqtts:// or wss://")
    return address


def display_url(url: str) -> str:
    """A URL without its pin."""
    return url.partition("#")[0]


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """The host as an address, or None if it is a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_host(text: str) -> bool:
    """Whether the text is an IP address or a well-formed host name."""
    if ip_address(text):
        return True
    try:
        name = text.encode("idna")
    except UnicodeError:
        return False
    return re.fullmatch(rb"[A-Za-z0-9_][A-Za-z0-9_.-]{0,253}", name) is not None


def is_loopback(host: str) -> bool:
    address = ip_address(host)
    return address.is_loopback if address else host == "localhost"


def is_nearby(host: str) -> bool:
    """Whether the address, or the form of the name, is that of this machine, a LAN or a VPN."""
    if ip := ip_address(host):
        return ip.is_loopback or ip.is_link_local or any(ip in each for each in _NEARBY_RANGES)
    name = host.lower().rstrip(".")
    return "." not in name or name.endswith(_NEARBY_DOMAINS)


def pin_of(certificate: bytes) -> str:
    """The pin of a DER certificate."""
    import hashlib

    return base64.urlsafe_b64encode(hashlib.sha256(certificate).digest()).decode().rstrip("=")


def read_ca(path: str | Path) -> str:
    """The certificates in a PEM or DER file, as clean PEM.

    The result goes into tokens, so all else in the file, such as a private key, is left out.
    """
    import ssl

    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_CA_FILE + 1)
    except OSError as error:
        raise BadCa(f"Cannot read the CA file {path}: {error.strerror}.") from None
    if len(data) > MAX_CA_FILE:
        raise BadCa(f"{path} is over {MAX_CA_FILE // 1024} KiB, too large for a CA file.")
    # Decoding base64 skips what is not in its alphabet: any line ending, indentation or padding.
    blocks = re.findall(
        rb"-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----", data.replace(b"\0", b"")
    )
    try:
        certificates = [base64.b64decode(block) for block in blocks] or [data]
        pem = "".join(ssl.DER_cert_to_PEM_cert(der) for der in certificates)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ValueError, ssl.SSLError):
        found = "a private key, not a" if b"PRIVATE KEY" in data and not blocks else "no readable"
        raise BadCa(
            f"{path} holds {found} certificate. Give the certificate of the authority that "
            "signed the broker's, in PEM or DER form (often ca.crt)."
        ) from None
    return pem
