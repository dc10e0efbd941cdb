"""Where the page is served: its sockets, its certificate, and the names that it answers to."""

import contextlib
import errno
import hashlib
import ipaddress
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from hcom.errors import BadUsage, HcomError
from hcom.operations.browsers import WebOptions
from hcom.platform.files import read_or_empty, write_atomic
from hcom.platform.home import WEB_CERTIFICATE
from relay import is_loopback

# "hcom" on a telephone's keys. If a default port is taken, the next few are tried.
PORT, PHONE_PORT, PORTS_TRIED = 4266, 4366, 20
_LOOPBACK = "127.0.0.1"
_EVERY_ADDRESS = ("", "0.0.0.0", "::")
_USUAL_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Site:
    # Each as a browser writes it in an Origin header. Sign-in links use the first.
    origins: tuple[str, ...]
    sockets: tuple[socket.socket, ...] = ()
    # A file with the certificate and its key, if it serves TLS.
    certificate: Path | None = None

    @property
    def url(self) -> str:
        return self.origins[0]

    @property
    def fingerprint(self) -> str:
        """As a browser shows it."""
        if not self.certificate:
            return ""
        pem = self.certificate.read_text()
        own = pem[pem.index(ssl.PEM_HEADER) : pem.index(ssl.PEM_FOOTER)] + ssl.PEM_FOOTER
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(own)).digest().hex(":").upper()

    def answers_to(self, host: str) -> bool:
        return any(host.lower() == each.partition("://")[2] for each in self.origins)


def checked(options: WebOptions) -> WebOptions:
    """In their usual spelling. Raises BadUsage for any that would serve others without TLS."""
    host, _ = _listen_address(options)
    if options.listen and not options.phone and not is_loopback(host):
        raise BadUsage(
            "beyond loopback the page is served only over TLS. Add --phone, or listen on "
            "127.0.0.1 behind a proxy and give --public-url."
        )
    public_url = options.public_url and _public_origin(options.public_url)
    return msgspec.structs.replace(options, public_url=public_url)


def addresses(options: WebOptions) -> list[str]:
    """Those to listen on now. A phone's are this machine's on a LAN or VPN, never a public one."""
    from relay import lan_addresses

    host, _ = _listen_address(options)
    if not options.phone:
        return [_LOOPBACK if host in ("", "localhost") else host]
    return [*lan_addresses(), _LOOPBACK] if host in _EVERY_ADDRESS else [host]


def open_site(home: Path, options: WebOptions, hosts: list[str]) -> Site:
    sockets = _bind(hosts, options)
    port, scheme = sockets[0].getsockname()[1], "https" if options.phone else "http"
    names = [*hosts, *(["localhost"] if any(map(is_loopback, hosts)) else [])]
    if options.phone:
        machine = socket.gethostname().lower()
        names += [machine, f"{machine.partition('.')[0]}.local"]
    origins = [options.public_url, *(_origin(scheme, name, port) for name in names)]
    certificate = _certificate(home, hosts) if options.phone else None
    return Site(tuple(filter(None, origins)), sockets, certificate)


def _listen_address(options: WebOptions) -> tuple[str, int | None]:
    if not options.listen:
        return "", None
    host, colon, port = options.listen.rpartition(":")
    host = host.removeprefix("[").removesuffix("]").lower() if colon else _LOOPBACK
    with contextlib.suppress(ValueError):
        if host not in ("", "localhost"):
            host = str(ipaddress.ip_address(host))
        if 0 <= int(port) <= 65535:
            return ("" if options.phone and not colon else host), int(port)
    raise BadUsage(
        f"{options.listen[:80]!r} is not an address to listen on. Give an IP address and a port, "
        f"as in {_LOOPBACK}:{PORT}."
    )


def _public_origin(url: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        host, more = parts.hostname or "", parts.path.strip("/") + parts.query + parts.fragment
        is_safe = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(host))
        if host and is_safe and not more and parts.username is None:
            return _origin(parts.scheme, host.encode("idna").decode(), parts.port)
    raise BadUsage("--public-url is https://HOST or https://HOST:PORT, with no path.")


def _origin(scheme: str, host: str, port: int | None) -> str:
    host = f"[{host}]" if ":" in host else host
    return f"{scheme}://{host}" + ("" if port in (None, _USUAL_PORTS[scheme]) else f":{port}")


def _bind(hosts: list[str], options: WebOptions) -> tuple[socket.socket, ...]:
    _, chosen = _listen_address(options)
    first = PHONE_PORT if options.phone else PORT
    for port in range(first, first + PORTS_TRIED) if chosen is None else [chosen]:
        sockets: list[socket.socket] = []
        try:
            for host in hosts:
                family = socket.AF_INET6 if ":" in host else socket.AF_INET
                sockets.append(socket.create_server((host, port), family=family))
                # Or the end of a small answer waits 40 ms for an acknowledgement.
                sockets[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                port = sockets[0].getsockname()[1]
            return tuple(sockets)
        except OSError as error:
            for each in sockets:
                each.close()
            in_use = error.errno == errno.EADDRINUSE
            why = f"cannot listen on {host}:{port}: {'it is in use' if in_use else error.strerror}"
            if not in_use:
                break
    raise HcomError(f"{why}. Choose another with --listen HOST:PORT.")


def _certificate(home: Path, hosts: list[str]) -> Path:
    """It is kept when the addresses change, since its user knows it by its fingerprint."""
    from relay.brokers.credentials import make_certificate

    path = home / WEB_CERTIFICATE
    if ssl.PEM_FOOTER not in read_or_empty(path):
        write_atomic(path, "".join(make_certificate(hosts)).encode())
    return path
