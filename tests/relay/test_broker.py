import ssl
import subprocess
import sys

import pytest

from relay import PUBLIC_BROKERS, Broker, parse_url, read_ca
from relay.errors import BadCa, BadUrl, ClearPassword
from tests.brokers import private_ca
from tests.relay.wording import advised

PIN = "A" * 43


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("mqtts://Example.com", "mqtts://example.com:8883"),
        (" MQTT://host/ \n", "mqtt://host:1883"),
        ("wss://host", "wss://host:443/mqtt"),
        ("wss://host/", "wss://host:443/"),
        ("ws://host:81/a/b?c=d", "ws://host:81/a/b?c=d"),
        ("mqtts://[::1]:9", "mqtts://[::1]:9"),
        (f"mqtts://host#pin={PIN}=", f"mqtts://host:8883#pin={PIN}"),
    ],
)
def test_urls_get_their_defaults_and_read_back_the_same(text, url):
    assert parse_url(text).url == url
    assert parse_url(url) == parse_url(text)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "start it with"),
        ("host:8883", "start it with"),
        ("https://host", "start it with"),
        ("mqtts://", "host name"),
        ("mqtts://a..b", "host name"),
        ("mqtts://host:0", "port"),
        ("mqtts://host:99999", "port"),
        ("mqtts://::1:8883", "brackets"),
        ("mqtts://[::1", "brackets"),
        ("mqtts://ho\x1bst", "control"),
        ("mqtts://host/path", "take a path"),
        ("mqtts://host#pin=short", "43 characters"),
        (f"mqtt://host#pin={PIN}", "needs mqtts"),
    ],
)
def test_a_bad_url_says_what_is_wrong(text, complaint):
    with pytest.raises(BadUrl, match=complaint):
        parse_url(text)


@pytest.mark.parametrize("text", ["mqtts://me:hunter2@host", "me:hunter2/#@host"])
def test_a_password_in_a_url_is_refused_and_not_repeated(text):
    with pytest.raises(BadUrl, match="--password") as error, advised():
        parse_url(text)
    assert "hunter2" not in str(error.value)


def test_a_password_goes_in_clear_only_to_this_machine():
    for url in ("mqtt://127.0.0.1", "ws://localhost", "mqtt://[::1]", "mqtts://example.com"):
        assert Broker((url,), password="secret").addresses()
    for url in ("mqtt://192.0.2.1", "ws://localhost.example.com"):
        assert Broker((url,)).addresses()
        with pytest.raises(ClearPassword):
            Broker(("mqtts://example.com", url), password="secret").addresses()


def test_showing_a_broker_leaves_out_password_and_pin():
    broker = Broker((f"mqtts://a:1#pin={PIN}", "mqtts://b:2"), "me", "hunter2")
    assert "hunter2" not in repr(broker)
    assert broker.display == "mqtts://a:1, mqtts://b:2"


def test_a_public_broker_is_known_however_it_is_spelled():
    assert Broker(("mqtts://mine", PUBLIC_BROKERS[0])).public
    assert Broker(("wss://Broker.EMQX.io:8084",)).public
    assert not Broker(("mqtts://mine",)).public


def test_a_ca_file_reads_the_same_however_it_was_saved(tmp_path):
    pem, path = private_ca(tmp_path), tmp_path / "ca"
    for data in (
        pem.encode(),
        ssl.PEM_cert_to_DER_cert(pem),
        pem.replace("\n", "\r\n").encode("utf-8-sig"),
        pem.encode("utf-16"),
        ("Issuer: Zoë\n" + pem.replace("\n", "\n  ")).encode("latin-1"),
        (tmp_path / "server.key").read_bytes() + pem.encode(),
    ):
        path.write_bytes(data)
        assert read_ca(path) == pem
    path.write_text(pem + (tmp_path / "server.crt").read_text())
    assert read_ca(path) == path.read_text()


def test_a_file_that_is_no_ca_is_named(tmp_path):
    pem = private_ca(tmp_path)
    (tmp_path / "cut").write_text(pem[:200] + pem[300:])
    (tmp_path / "empty").touch()
    (tmp_path / "huge").write_bytes(bytes(2_000_000))
    for name, complaint in {
        "missing": "Cannot read",
        "server.key": "private key",
        "cut": "no readable",
        "empty": "no readable",
        "huge": "too large",
    }.items():
        with pytest.raises(BadCa, match=complaint):
            read_ca(tmp_path / name)


@pytest.mark.parametrize(
    ("modules", "heavy"),
    [
        ("relay", "ssl paho hashlib msgspec cryptography"),
        ("relay.transport, relay.brokers", "amqtt asyncio psutil cryptography certifi websockets"),
        ("relay.lan", "zeroconf spake2 asyncio psutil cryptography"),
    ],
)
def test_heavy_libraries_load_only_when_used(modules, heavy):
    code = f"import sys, {modules}; print(*set({heavy.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
