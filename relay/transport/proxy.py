"""Reaching a broker through the HTTP or SOCKS proxy that the usual variables name.

- Loopback, LAN and VPN addresses are never given to a proxy.
- A proxy that cannot be reached is passed by, since a laptop leaves the network that it served.
  A SOCKS proxy on this machine may be there to hide its user, as Tor's is, so it never is.
- A proxy's refusal stands, except for a name that turns out to be on the LAN or VPN.
- No error repeats a proxy's user name or password.
"""

import contextlib
import ipaddress
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from relay import variables
from relay.address import Address, ip_address, is_host, is_loopback, is_nearby
from relay.errors import ProxyFailed
from relay.transport import tcp

# The first that is set is used, and its lower-case name before its upper-case one.
_FOR_TLS = ("https_proxy", "all_proxy", "http_proxy")
_FOR_PLAIN = ("http_proxy", "all_proxy", "https_proxy")
_DEFAULT_PORTS = {"http": 80, "socks5": 1080, "socks4": 1080}
_SPELLINGS = {"socks": "socks5", "socks5h": "socks5", "socks4a": "socks4"}
_WANTS_LOGIN = (401, 407)
_FORBIDS = 403


@dataclass(frozen=True)
class ProxyServer:
    variable: str
    scheme: str
    host: str
    port: int
    username: str = field(repr=False)
    password: str = field(repr=False)

    @property
    def hides_the_user(self) -> bool:
        return self.scheme != "http" and is_loopback(self.host)

    @property
    def url(self) -> str:
        """Without its login."""
        return str(Address(self.scheme, self.host, self.port))

    def __str__(self) -> str:
        return f"the proxy {self.url} ({self.variable})"


def variable_for(address: Address, env: Mapping[str, str]) -> str | None:
    """The variable that names this address's proxy, or None if it is dialled directly."""
    exempt = env.get("no_proxy") or env.get("NO_PROXY") or ""
    if is_nearby(address.host) or any(_exempts(e, address) for e in re.split(r"[,;\s]+", exempt)):
        return None
    names = _FOR_TLS if address.tls else _FOR_PLAIN
    spellings = (spelling for name in names for spelling in (name, name.upper()))
    return next((name for name in spellings if env.get(name, "").strip()), None)


def _exempts(entry: str, address: Address) -> bool:
    """An entry is `*`, a domain with its subdomains, an address or a range; a port may follow."""
    entry = entry.lower()
    if not ip_address(entry):
        entry = entry.removesuffix(f":{address.port}").strip("[]")
    if ip := ip_address(address.host):
        with contextlib.suppress(ValueError):
            return ip in ipaddress.ip_network(entry, strict=False)
    domain = entry.lstrip("*").strip(".")
    return entry == "*" or f".{address.host.rstrip('.')}".endswith(f".{domain}")


def parse_proxy(variable: str, text: str) -> ProxyServer:
    text = text.strip()
    with contextlib.suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"http://{text}")
        scheme, host = _SPELLINGS.get(parts.scheme, parts.scheme), parts.hostname or ""
        # After a bare / or # in a password, the start of the login would be taken for the host.
        whole = "@" not in parts.path + parts.query + parts.fragment
        if scheme in _DEFAULT_PORTS and is_host(host) and whole:
            login = unquote(parts.username or ""), unquote(parts.password or "")
            return ProxyServer(variable, scheme, host, parts.port or _DEFAULT_PORTS[scheme], *login)
    raise ProxyFailed(
        f"{variable} names no usable proxy. Write it as http://HOST:PORT or socks5://HOST:PORT, "
        "with any USER:PASSWORD@ before the host and percent-encoded."
    )


def hides_the_user(env: Mapping[str, str]) -> bool:
    """Whether any of these variables names a proxy such as Tor's."""
    for name, value in env.items():
        with contextlib.suppress(ProxyFailed):
            if name.lower() in _FOR_TLS and parse_proxy(name, value).hides_the_user:
                return True
    return False


def connect(address: Address, deadline: float, patience: float) -> tuple[socket.socket, str]:
    """A TCP connection that leads to the address, and the URL of the proxy that it took, or ''."""
    env = variables.current()
    if not (variable := variable_for(address, env)):
        try:
            return tcp.connect(address.host, address.port, deadline, patience), ""
        except OSError as error:
            raise tcp.unreachable(address, error) from None
    proxy, reached = parse_proxy(variable, env[variable]), False
    try:
        sock = tcp.connect(proxy.host, proxy.port, deadline, patience)
        reached = True
        return _ask(proxy, sock, address, deadline), proxy.url
    except ProxyFailed as error:
        failure = error
    except OSError as error:
        nor = "" if proxy.hides_the_user else f" Nor can {address} be reached without it."
        failure = ProxyFailed(
            f"Cannot reach {proxy}: {tcp.cause(error)}.{nor} Check that variable."
        )
    if not proxy.hides_the_user:
        with contextlib.suppress(OSError):
            only = is_nearby if reached else bool
            return tcp.connect(address.host, address.port, deadline, patience, only), ""
    raise failure


def _ask(
    proxy: ProxyServer, sock: socket.socket, address: Address, deadline: float
) -> socket.socket:
    from python_socks import ProxyError, ProxyType
    from python_socks.sync import Proxy

    class AlreadyConnected(Proxy):
        def connect(self, *_: Any, **__: Any) -> socket.socket:
            return sock

    where = ProxyType[proxy.scheme.upper()], proxy.host, proxy.port
    client = Proxy(*where, proxy.username, proxy.password, True, forward=AlreadyConnected(*where))
    try:
        sock.settimeout(tcp.left(deadline))
        return client.connect(address.host.encode("idna").decode(), address.port)
    except ProxyError as error:
        failure = _refusal(proxy, address, str(error), error.error_code)
    except OSError as error:
        failure = _refusal(proxy, address, tcp.cause(error), None)
    except ValueError:  # Its text could quote the password.
        failure = ProxyFailed(
            f"Cannot log in to {proxy}: the login holds a character that it bars."
        )
    sock.close()
    raise failure


def _refusal(proxy: ProxyServer, address: Address, words: str, code: int | None) -> ProxyFailed:
    if code in _WANTS_LOGIN or "authentication" in words.lower():
        return ProxyFailed(
            f"Cannot log in to {proxy}: the user name or password is wrong or missing. "
            "Put USER:PASSWORD@ before the host in that variable."
        )
    advice = "Check that the broker is running, or add its host to NO_PROXY."
    if code == _FORBIDS:
        advice = (
            "Many allow only port 443: use a wss:// address there, or add the host to NO_PROXY."
        )
    elif code is None and proxy.scheme != "http":  # It gave no SOCKS answer.
        advice = f"Check that it is a SOCKS proxy; an HTTP one takes http://. {advice}"
    words = "".join(filter(str.isprintable, words))[:100]
    return ProxyFailed(f"Cannot reach {address} through {proxy}: {words}. {advice}")
