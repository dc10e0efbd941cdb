import contextlib
import os
import socket
import ssl
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from hcom.platform.files import is_private
from relay import EmbeddedBroker, probe
from relay.brokers.credentials import own_hosts
from relay.brokers.embedded import parse_listen
from relay.brokers.embedded.retained import MAX_MEMORY, Retained
from relay.brokers.embedded.server import MAX_STRANGERS
from relay.errors import BadListen, EmbeddedBrokerError, LoginRefused, PortTaken, TlsExpected
from tests.brokers import HOST, Embedded, Sniffer, free_port
from tests.devices import alive, until
from tests.systems import KILL, descriptors

FRAME = bytes(65536)
MB = 1024 * 1024


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("embedded")) as server:
        pid = server.embedded.pid
        yield server
        assert server.embedded.pid == pid, "the broker crashed"


def memory(server):
    return psutil.Process(server.embedded.pid).memory_info().rss


def text(value):
    return len(value).to_bytes(2) + value.encode()


def packet(kind, body):
    assert len(body) < 128
    return bytes([kind, len(body)]) + body


def tls(server):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(server.embedded.directory / "server.crt")
    sock = socket.create_connection((HOST, server.port), timeout=30)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return context.wrap_socket(sock, server_hostname=HOST)


def hello(password, name="raw", keepalive=0):
    header = text("MQTT") + b"\x04\xc2" + keepalive.to_bytes(2)
    return packet(0x10, header + text(name) + text("hcom") + text(password))


def logged_in(server, subscribe=None, **options):
    sock = tls(server)
    sock.sendall(hello(server.broker.password, **options))
    assert sock.recv(4) == b"\x20\x02\x00\x00"
    if subscribe:
        sock.sendall(packet(0x82, b"\0\1" + text(subscribe) + b"\0"))
        assert sock.recv(5) == b"\x90\x03\0\1\0"
    return sock


def dropped(sock):
    with sock, contextlib.suppress(ConnectionError, ssl.SSLError):
        return sock.recv(1) == b""
    return True


def test_it_takes_only_tls_and_the_password(server):
    for wrong in ({"password": "wrong"}, {"username": "other"}, {"username": "", "password": ""}):
        with pytest.raises(LoginRefused):
            probe(replace(server.broker, **wrong))
    with pytest.raises(TlsExpected):
        probe(replace(server.broker, urls=(f"mqtt://{HOST}:{server.port}",)))


def test_secrets_stay_in_a_private_folder(server):
    child, folder = psutil.Process(server.embedded.pid), server.embedded.directory
    assert server.broker.password not in f"{child.cmdline()} {child.environ()}"
    assert [path for path in (folder, *folder.iterdir()) if not is_private(path)] == []


def test_a_refused_login_neither_disturbs_its_namesake_nor_publishes(server):
    with logged_in(server, "name/#", name="same") as member, tls(server) as stranger:
        stranger.sendall(hello("wrong", name="same") + packet(0x30, text("name/x") + b"forged"))
        assert stranger.recv(4) == b"\x20\x02\x00\x05"
        assert dropped(stranger)
        real = packet(0x30, text("name/x") + b"real")
        member.sendall(real)
        assert member.recv(100) == real
        with logged_in(server, name="same"):
            assert dropped(member)


@pytest.mark.parametrize("junk", [b"\x10\xff\xff\xff\x7f", b"\x30\x7f", b"\x10\x02\xff\xff"])
def test_a_strangers_junk_is_not_waited_for(server, junk):
    sock = tls(server)
    sock.settimeout(4)  # Under the login's deadline, which would end it anyway.
    sock.sendall(junk)
    assert dropped(sock)


@pytest.mark.parametrize(
    "publish",
    [
        packet(0x30, text("a/\0")),  # MQTT-1.5.3-2
        packet(0x38, text("a")),  # MQTT-3.3.1-2: a duplicate at QoS 0.
        packet(0x32, text("a") + b"\0\0"),  # MQTT-2.3.1-1: packet id 0.
    ],
)
def test_a_publish_that_mqtt_forbids_is_not_passed_on(server, publish):
    sock = logged_in(server, "a/#")
    sock.sendall(publish)
    assert dropped(sock)


def test_making_credentials_leaves_no_certificate_code_in_the_parent(tmp_path):
    code = (
        "import pathlib, sys; from relay import EmbeddedBroker\n"
        "assert EmbeddedBroker(pathlib.Path(sys.argv[1]), '127.0.0.1:1').local.password\n"
        "print('cryptography.x509' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, tmp_path / "broker"]).strip()
        == b"False"
    )


def test_a_crowd_of_strangers_keeps_no_member_out(server):
    before = memory(server)
    with contextlib.ExitStack() as crowd:
        for _ in range(3 * MAX_STRANGERS):
            crowd.enter_context(socket.create_connection((HOST, server.port)))
        assert probe(server.broker) > 0
        assert descriptors(server.embedded.pid) < MAX_STRANGERS + 20
        assert memory(server) - before < 15 * MB


def test_an_oversized_publish_is_not_buffered(server):
    before = memory(server)
    with logged_in(server, "big") as sock:
        sock.sendall(b"\x30\x80\x80\x80\x10" + text("big") + bytes(32 * MB - 6))
        assert memory(server) - before < 8 * MB
        after = packet(0x30, text("big") + b"small")
        sock.sendall(b"\0" + after)
        assert sock.recv(100) == after


def test_queues_and_retained_frames_are_bounded(tmp_path):
    count = MAX_MEMORY // len(FRAME) + 300
    with Embedded(tmp_path) as server, logged_in(server, "box/#"), logged_in(server, name="w") as w:
        before = memory(server)
        for index in range(count):
            # The length is that of an eight-letter topic and FRAME.
            w.sendall(b"\x31\x8a\x80\x04" + text(f"box/{index:04}") + FRAME)
        w.sendall(b"\xc0\x00")
        assert w.recv(2) == b"\xd0\x00"
        # The subscriber has read nothing, and a queue of it all would be three times this.
        assert memory(server) - before < 50 * MB
        with Sniffer(server.broker, "box/0000", f"box/{count - 1}") as late:
            assert [message.payload for message in late.wait_for(2)] == [FRAME, FRAME]


def contents(kept):
    return {topic: kept.get(topic) for topic in kept.topics()}


@pytest.mark.parametrize("folder", ["", "missing"], ids=["file", "memory"])
def test_the_oldest_retained_frames_go_past_the_limit(tmp_path, folder):
    kept = Retained(tmp_path / folder, pytest.fail, memory=5000, disk=3500)
    for number in range(5):
        kept.put(str(number), bytes([number]) * 1000)
    kept.put("3", b"")
    expected = {str(number): bytes([number]) * 1000 for number in (2, 4)}
    assert contents(kept) == expected
    kept.close()
    with contextlib.closing(Retained(tmp_path / folder, pytest.fail)) as again:
        assert contents(again) == ({} if folder else expected)


def test_erased_frames_give_their_room_back(tmp_path):
    with contextlib.closing(Retained(tmp_path, pytest.fail)) as kept:
        for payload in (FRAME, b""):
            for number in range(100):
                kept.put(str(number), payload)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < MB


@pytest.mark.parametrize("spared", [0, 8 * 4096], ids=["header", "frames"])
def test_a_damaged_file_of_retained_frames_is_replaced(tmp_path, spared):
    with contextlib.closing(Retained(tmp_path, pytest.fail)) as kept:
        kept.put("old", FRAME)
    path, reports = tmp_path / "retained.db", []
    whole = path.read_bytes()
    path.write_bytes(whole[:spared].ljust(len(whole), b"\xff"))
    with contextlib.closing(Retained(tmp_path, lambda: reports.append(1))) as kept:
        assert (kept.get("old"), reports) == (None, [1])
        kept.put("new", b"x")
        assert kept.get("new") == b"x"
    with contextlib.closing(Retained(tmp_path, pytest.fail)) as kept:
        assert kept.get("old") is None


def test_frames_sent_just_before_a_disconnect_arrive(server):
    with Sniffer(server.broker, "last") as reader:
        with logged_in(server) as sock:
            sock.sendall(packet(0x30, text("last") + b"words") * 300 + b"\xe0\x00")
        assert len(reader.wait_for(300)) == 300


def test_retained_frames_go_only_to_those_who_ask(server):
    with Sniffer(server.broker, "theirs") as other:
        other.publish("theirs", b"private", retain=True)
        other.wait_for(1)
        with Sniffer(server.broker, "mine") as newcomer:
            newcomer.publish("mine", b"own")
            assert [message.topic for message in newcomer.wait_for(1)] == ["mine"]


def test_it_comes_back_after_a_crash_and_says_why_it_cannot(tmp_path):
    with Embedded(tmp_path) as server, Sniffer(server.broker) as client:
        embedded = server.embedded
        key = (embedded.directory / "server.key").rename(tmp_path / "aside")
        os.kill(embedded.pid, KILL)
        until(lambda: "certificate and password" in embedded.error)
        key.rename(embedded.directory / "server.key")
        until(lambda: client.ups == 2)
        until(lambda: embedded.error == "")
        pid = embedded.pid
    assert not alive(pid)
    assert embedded.pid is None


def test_the_child_dies_with_its_parent_and_the_next_one_has_the_same_identity(tmp_path):
    listen = f"{HOST}:{free_port()}"
    code = (
        "import pathlib, sys; from relay import EmbeddedBroker\n"
        "b = EmbeddedBroker(pathlib.Path(sys.argv[1]), sys.argv[2]); b.start()\n"
        "print(b.pid, b.broker.urls[0], b.broker.password, flush=True); input()"
    )
    command = [sys.executable, "-c", code, tmp_path / "broker", listen]
    embedded = EmbeddedBroker(tmp_path / "broker", listen)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pid, url, password = parent.stdout.readline().decode().split()
        with Sniffer(embedded.local):
            parent.kill()
            try:
                embedded.start()
                assert probe(replace(embedded.broker, urls=(url,), password=password)) > 0
            finally:
                embedded.stop()
    until(lambda: not alive(int(pid)))


def test_a_taken_port_is_named_and_can_be_waited_for(tmp_path):
    port = free_port()
    embedded = EmbeddedBroker(tmp_path / "broker", f"{HOST}:{port}")
    try:
        with socket.create_server((HOST, port)):
            embedded.start(keep_trying=True)
            assert isinstance(embedded.failure, PortTaken)
            assert f"port {port} is in use" in embedded.error
        until(lambda: not embedded.error)
        assert probe(embedded.local) > 0
    finally:
        embedded.stop()


def test_an_address_of_another_machine_is_named(tmp_path):
    with pytest.raises(EmbeddedBrokerError, match="not an address of this machine"):
        EmbeddedBroker(tmp_path / "broker", "192.0.2.1:18883").start()


def test_damaged_credentials_are_reported_and_not_replaced(tmp_path):
    (tmp_path / "server.crt").write_text("junk")
    (tmp_path / "password").write_text("secret")
    with pytest.raises(EmbeddedBrokerError, match="Restore the folder"):
        EmbeddedBroker(tmp_path, f"{HOST}:1").start()
    assert (tmp_path / "server.crt").read_text() == "junk"


def test_listen_addresses():
    assert parse_listen(" 10.0.0.1:80") == ("10.0.0.1", 80)
    assert parse_listen("[::0]:80") == ("::", 80)
    assert parse_listen(":80") == parse_listen("80") == ("0.0.0.0", 80)
    for bad in ("", "host", "host:", "host:0", "host:70000", "::1:80", "mqtts://host:80"):
        with pytest.raises(BadListen):
            parse_listen(bad)


def test_tokens_name_real_interfaces_first_and_no_container_bridge(tmp_path, monkeypatch):
    interfaces = {
        "lo": "127.0.0.1",
        "docker0": "172.17.0.1",
        "tailscale0": "100.64.0.5",
        "br-1f2e": "172.18.0.1",
        "eth8": "169.254.1.1",
        "eth9": "10.9.9.9",
        "wlan0": "192.168.1.5",
    }
    entries = {
        n: [SimpleNamespace(family=socket.AF_INET, address=a)] for n, a in interfaces.items()
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: {"eth9": SimpleNamespace(isup=False)})
    monkeypatch.setattr(socket, "gethostname", lambda: "Laptop")
    embedded = EmbeddedBroker(tmp_path / "broker", "0.0.0.0:1")
    assert (
        embedded.broker.display == "mqtts://192.168.1.5:1, mqtts://100.64.0.5:1, mqtts://laptop:1"
    )
    assert embedded.local.display == "mqtts://127.0.0.1:1"
    entries.clear()
    assert own_hosts() == ["127.0.0.1", "laptop"]


@pytest.fixture(scope="module", autouse=True)
def idlers(tmp_path_factory):
    """Connections that fall silent. They are made first, so their time runs out meanwhile."""
    with Embedded(tmp_path_factory.mktemp("idle")) as server, Sniffer(server.broker) as member:
        bare = socket.create_connection((HOST, server.port), timeout=30)
        with bare, tls(server) as partial, logged_in(server, keepalive=1) as lapsed:
            partial.sendall(b"\x10\x20\x00")
            yield member, [bare, partial, lapsed]


def test_silence_ends_a_connection_before_and_after_the_login(idlers):
    member, sockets = idlers
    assert [dropped(sock) for sock in sockets] == [True] * 3
    # Its link redials by itself when another test fakes this machine's addresses.
    assert set(member.reasons) <= {"Reconnecting."}
