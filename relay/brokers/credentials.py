"""What a broker of our own needs: a certificate, its key, a password and addresses to give out.

Clients trust the certificate by its pin, so it outlives changes of name and address.
`cryptography.x509` is loaded only by the function that needs it.
"""

import datetime
import json
import os
import secrets
import socket
import ssl
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from relay import disk
from relay.address import DEFAULT_USERNAME, Address, Broker, ip_address, is_host, pin_of
from relay.network import own_addresses

CERTIFICATE_FILE = "server.crt"
KEY_FILE = "server.key"
# Only other MQTT clients read the dates: a pin ignores them.
CERTIFICATE_DAYS = 20 * 365
# Every address lengthens the token.
MAX_OWN_ADDRESSES = 5


def make_password() -> str:
    """128 random bits, in characters that no shell or option parser treats specially."""
    return secrets.token_hex(16)


def make_certificate(hosts: Sequence[str]) -> tuple[str, str]:
    """A self-signed certificate and its key, as PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "hcom broker")])
    names = [
        x509.IPAddress(ip) if (ip := ip_address(h)) else x509.DNSName(h.encode("idna").decode())
        for h in hosts
    ]
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    end = start + datetime.timedelta(days=CERTIFICATE_DAYS)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), start, end
        )
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), secret.decode()


def make_certificate_apart(host: str) -> tuple[str, str]:
    """The same from a child process, since loading `cryptography.x509` costs 4 MB for good."""
    code = f"import json, {__name__} as c; print(json.dumps(c.make_certificate([{host!r}])))"
    command = [sys.executable, "-P", "-c", code]
    child = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, cwd=os.sep)
    if child.returncode:
        raise OSError("making the certificate failed, as the log explains")
    certificate, key = json.loads(child.stdout)
    return certificate, key


def certificate_pin(certificate: str) -> str:
    return pin_of(ssl.PEM_cert_to_DER_cert(certificate.strip()))


def pinned_broker(hosts: Sequence[str], port: int, certificate: str, password: str) -> Broker:
    pin = certificate_pin(certificate)
    urls = tuple(Address("mqtts", host, port, pin=pin).url for host in hosts)
    return Broker(urls, DEFAULT_USERNAME, password)


def write_new(path: Path, text: str, mode: int) -> None:
    """Create a file that must not exist yet, durably, with exactly this mode."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        path.chmod(mode)
        file.write(text.encode())
        file.flush()
        disk.sync(file.fileno())


def own_hosts(*, ipv6: bool = False) -> list[str]:
    """How other computers may reach this one: LAN addresses, VPN addresses, then its name."""
    found = own_addresses(ipv6=ipv6)
    hosts = found[:MAX_OWN_ADDRESSES]
    name = socket.gethostname().lower()
    if is_host(name) and name != "localhost":
        hosts.append(name)
    # With no network, other devices on this same machine can still join.
    return list(dict.fromkeys(hosts if found else ["127.0.0.1", *hosts]))
