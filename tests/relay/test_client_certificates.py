import shutil
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives import serialization

from relay import PUBLIC_BROKERS, Broker, errors, parse_url, probe
from relay.transport.tls import context_for
from tests.brokers import ChoosyMosquitto, Sniffer, private_ca
from tests.devices import until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ChoosyMosquitto(tmp_path_factory.mktemp("choosy")) as server:
        yield server


def fails(broker, words):
    with pytest.raises(errors.BadClientCertificate, match=words):
        probe(broker, 60)


def test_not_even_a_probe_has_one_for_a_public_broker():
    broker, address = Broker(PUBLIC_BROKERS[:1]), parse_url(PUBLIC_BROKERS[0])
    assert context_for(address, replace(broker, cert="me.crt")) is context_for(address, broker)


def test_in_two_files_or_in_one(server, tmp_path):
    assert probe(server.broker, 60)
    (both := tmp_path / "both.pem").write_text(server.key.read_text() + server.cert.read_text())
    assert probe(replace(server.broker, cert=str(both), key=""), 60)


def test_what_the_broker_refuses(server, tmp_path):
    fails(server.broker.shared, "demands a client certificate")
    private_ca(tmp_path)
    files = {"cert": str(tmp_path / "server.crt"), "key": str(tmp_path / "server.key")}
    fails(replace(server.broker, **files), "refused this device's client certificate")


def test_files_that_cannot_be_used(server, tmp_path):
    private_ca(tmp_path)
    key = serialization.load_pem_private_key(server.key.read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    locked = key.private_bytes(*form, serialization.BestAvailableEncryption(b"passphrase"))
    (tmp_path / "locked").write_bytes(locked)
    for words, files in {
        "Cannot read the client key": {"key": tmp_path / "missing"},
        "Cannot read the client certificate": {"cert": tmp_path},
        "is encrypted": {"key": tmp_path / "locked"},
        "does not belong": {"key": tmp_path / "server.key"},
        "holds no private key": {"key": ""},
        "holds no certificate": {"cert": server.key},
        "but no certificate": {"cert": ""},
    }.items():
        fails(replace(server.broker, **{name: str(path) for name, path in files.items()}), words)


def test_a_renewed_certificate_is_used_without_a_restart(server, tmp_path):
    private_ca(tmp_path)
    cert, key = tmp_path / "server.crt", tmp_path / "server.key"
    client = Sniffer(replace(server.broker, cert=str(cert), key=str(key)))
    client.link.start()
    try:
        until(lambda: client.reasons)
        shutil.copy(server.cert, cert), shutil.copy(server.key, key)
        until(lambda: client.up)
    finally:
        client.stop()
