"""TLS: checking who the broker is, and showing this device's certificate if it has one."""

import contextlib
import functools
import os
import socket
import ssl
from typing import NoReturn

from relay import errors
from relay.address import MAX_CA_FILE, Address, Broker, pin_of
from relay.errors import BadCertificate, BadClientCertificate, BrokerError, Remedy

# OpenSSL's X509_V_ERR codes.
_OUTSIDE_DATES = (9, 10)
_WRONG_NAME = (62, 64)
# The ends of OpenSSL's names for the alerts by which a server turns down a client's certificate.
_REJECTIONS = {
    "ALERT_UNKNOWN_CA": "it does not know the authority that signed it",
    "ALERT_CERTIFICATE_EXPIRED": "it has expired",
    "ALERT_CERTIFICATE_REVOKED": "it was revoked",
    "ALERT_UNSUPPORTED_CERTIFICATE": "it is not meant for a client",
    "ALERT_CERTIFICATE_UNKNOWN": "it gave no reason",
    "ALERT_BAD_CERTIFICATE": "it gave no reason",
    "ALERT_DECRYPT_ERROR": "its signature is not that of the authority",
}


def context_for(address: Address, broker: Broker) -> ssl.SSLContext:
    """The files are looked at each time, so a renewed certificate is used at the next dial."""
    if Broker((address.url,)).public:  # A certificate names its holder.
        broker = broker.shared
    if broker.key and not broker.cert:
        raise BadClientCertificate("There is a client key, but no certificate.", Remedy.GIVE_CERT)
    files = {"certificate": broker.cert, "key": broker.key}
    contents = tuple(_read(what, path) for what, path in files.items() if path)
    return _context(bool(address.pin), broker.ca, broker.cert, broker.key, contents)


def secure(sock: socket.socket, address: Address, context: ssl.SSLContext) -> ssl.SSLSocket:
    try:
        secured = context.wrap_socket(sock, server_hostname=address.host)
    except ssl.SSLCertVerificationError as error:
        raise _certificate_error(address, error) from None
    except (ssl.SSLError, ConnectionError) as error:
        raise refusal(address, error) or errors.TlsNotOffered(
            f"{address} did not complete a TLS handshake. The port may be a plain one: check "
            "which port the broker has for TLS."
        ) from None
    if address.pin and pin_of(secured.getpeercert(binary_form=True) or b"") != address.pin:
        secured.close()
        raise errors.PinMismatch(
            f"The certificate of {address} is not the pinned one, so this may be another "
            "machine. If the broker was set up anew, get its new URL or a new token."
        )
    return secured


def forget_failure() -> None:
    """Empty this thread's queue of OpenSSL errors, as Python does for a bad list of ciphers.

    OpenSSL 3.2 and later leave a reset there, and Python does not clear it. Every later read that
    would block, on any connection, then fails with that same reset.
    """
    with contextlib.suppress(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")


def refusal(address: Address, error: OSError) -> BrokerError | None:
    """What the broker said against the client's certificate. TLS 1.3 says it at the first read."""
    alert = getattr(error, "reason", None) or ""
    if alert.endswith("ALERT_CERTIFICATE_REQUIRED"):
        return BadClientCertificate(f"{address} demands a client certificate.", Remedy.GIVE_CERT)
    if alert.endswith("ALERT_HANDSHAKE_FAILURE"):  # All that TLS 1.2 says.
        return BadClientCertificate(
            f"{address} refused the TLS handshake, and probably demands a client certificate.",
            Remedy.GIVE_CERT,
        )
    for ending, why in _REJECTIONS.items():
        if alert.endswith(ending):
            cause = f"{address} refused this device's client certificate: {why}."
            return BadClientCertificate(cause, Remedy.GIVE_CERT)
    return None


def _read(what: str, path: str) -> bytes:
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe would block for ever.
            raise OSError(0, "It is not a file")
        with open(path, "rb") as file:
            return file.read(MAX_CA_FILE)
    except OSError as error:
        cause = f"Cannot read the client {what} {path}: {str(error.strerror).lower()}."
        raise BadClientCertificate(cause, Remedy.GIVE_CERT) from None


@functools.lru_cache(maxsize=16)
def _context(
    pinned: bool, ca: str, cert: str, key: str, contents: tuple[bytes, ...]
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if cert:
        _load_client(context, cert, key or cert, contents)
    if pinned:
        # The handshake still proves that the peer holds the key; `secure` checks whose it is.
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


def _load_client(context: ssl.SSLContext, cert: str, key: str, contents: tuple[bytes, ...]) -> None:
    def ask_for_passphrase() -> NoReturn:  # Left to itself, OpenSSL would prompt at a terminal.
        raise BadClientCertificate(
            f"The client key {key} is encrypted, and nobody is there to type its passphrase. "
            "Use a plain copy, which `openssl pkey -in KEY -out COPY` writes."
        )

    if b"CERTIFICATE-----" not in contents[0]:
        raise BadClientCertificate(f"{cert} holds no certificate in PEM form.", Remedy.GIVE_CERT)
    if b"PRIVATE KEY-----" not in contents[-1]:
        raise BadClientCertificate(f"{key} holds no private key in PEM form.", Remedy.GIVE_CERT)
    try:
        context.load_cert_chain(cert, key, ask_for_passphrase)
    except OSError as error:
        reason = getattr(error, "reason", None) or "a file is damaged"
        cause = f"Cannot use {cert} with the key {key}: {reason.lower().replace('_', ' ')}."
        if reason.endswith(("MISMATCH", "NO_CERTIFICATE_ASSIGNED")):
            cause = f"The key {key} does not belong to the certificate {cert}."
        raise BadClientCertificate(cause, Remedy.GIVE_CERT) from None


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
