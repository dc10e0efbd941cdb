import socket
import threading
from dataclasses import replace

import pytest
from paho.mqtt import publish

from relay import Broker, BrokerMessage, errors, probe, quickest
from relay.transport import connection, link, probing
from tests.brokers import (
    HOST,
    CaMosquitto,
    Embedded,
    Meddler,
    Mosquitto,
    NatsCluster,
    Proxy,
    Sniffer,
    TlsMosquitto,
    WssMosquitto,
    WssNats,
    free_port,
)
from tests.devices import until
from tests.relay.wording import advised
from tests.systems import frozen, servers_path

FRAME = bytes(range(256)) * 256


@pytest.fixture
def plain(tmp_path):
    with Mosquitto(tmp_path / "plain") as server:
        yield server


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with TlsMosquitto(tmp_path_factory.mktemp("secure")) as server:
        yield server


@pytest.fixture
def mute():
    """The URL of a port that accepts connections and never answers."""
    with socket.create_server((HOST, 0)) as sock:
        yield f"mqtt://{HOST}:{sock.getsockname()[1]}"


def carries_everything(broker, frame=FRAME):
    """Live frames in order, retained ones to a later subscriber and on request, and clearing."""
    slots = {f"hcom/g/box/{index}": frame[:-1] + bytes([index]) for index in range(25)}
    with Sniffer(broker, "hcom/g/live") as reader:
        with Sniffer(broker, "hcom/g/unused") as writer:
            for topic, payload in slots.items():
                writer.publish(topic, payload, retain=True)
            writer.publish("hcom/g/box/0", b"", retain=True)
            for payload in [frame, *(b"%d" % index for index in range(200))]:
                writer.publish("hcom/g/live", payload)
            writer.link.stop(timeout=30)
        payloads = [message.payload for message in reader.wait_for(201)]
        assert payloads == [frame, *(b"%d" % index for index in range(200))]
        assert not any(message.retained for message in reader.messages)
    del slots["hcom/g/box/0"]
    stored = {BrokerMessage(topic, payload, True) for topic, payload in slots.items()}
    with Sniffer(broker, "hcom/g/box/+") as late:
        assert set(late.wait_for(24)) == stored
        late.link.fetch_retained()
        assert set(late.wait_for(48)[24:]) == stored
        assert late.reasons == []


@pytest.mark.parametrize("kind", [Mosquitto, TlsMosquitto, Embedded, WssNats])
def test_every_broker_carries_whole_frames_live_and_retained(kind, tmp_path):
    with kind(tmp_path) as server:
        carries_everything(server.broker)


def test_mosquitto_over_websockets(tmp_path):
    with WssMosquitto(tmp_path) as server:
        carries_everything(server.broker, FRAME[:2000])


def test_a_cluster_that_loses_the_node_in_use(tmp_path):
    with NatsCluster(tmp_path) as cluster:
        carries_everything(cluster.broker)
        with Sniffer(cluster.broker, "hcom/g/live") as client:
            lost = client.link.url
            cluster.kill_node(cluster.broker.urls.index(lost))
            until(lambda: client.ups >= 2, timeout=90)
            assert until(lambda: client.link.url) != lost
            # A node may drop its clients once more while the cluster elects new leaders.
            until(lambda: client.publish("hcom/g/live", b"after") and client.messages, timeout=60)
            assert client.messages[0].payload == b"after"


def test_an_outage_is_explained_and_outlived(plain):
    with Sniffer(plain.broker, "t") as client:
        plain.kill()
        until(lambda: any("connection refused" in reason for reason in client.reasons))
        assert "Lost the connection" in client.reasons[0]
        assert not client.publish("t", b"dropped", retain=True)
        plain.start()
        until(lambda: client.up)
        client.publish("t", b"back")
        assert client.wait_for(1) == [BrokerMessage("t", b"back", False)]


def test_a_broker_that_restarts_behind_a_proxy_is_not_blamed_on_the_url(plain, monkeypatch):
    monkeypatch.setattr(link, "STEADY", 0)
    with Proxy(plain.broker) as proxy, Sniffer(proxy.broker) as client:
        plain.kill()
        until(lambda: len(client.reasons) >= 2)
        assert "may be restarting" in client.reasons[1]


def test_dead_addresses_are_passed_over_and_the_good_one_is_remembered(plain):
    with Proxy(plain.broker) as dead:
        dead.freeze()
        urls = (f"mqtt://{HOST}:{free_port()}", *dead.broker.urls, *plain.broker.urls)
        with Sniffer(Broker(urls)) as client:
            assert (client.link.url, client.reasons) == (urls[2], [])
            dead.thaw()
            client.link._connection.stream.socket.shutdown(socket.SHUT_RDWR)
            until(lambda: client.ups == 2)
            assert client.link.url == urls[2]


@pytest.mark.parametrize("trigger", ["PING_WHEN_IDLE", "PING_WHEN_UNANSWERED"])
def test_a_half_open_link_is_noticed(plain, monkeypatch, trigger):
    for name in ("PING_WHEN_IDLE", "PING_WHEN_UNANSWERED"):
        monkeypatch.setattr(connection, name, 0.05 if name == trigger else 600)
    monkeypatch.setattr(link, "TICK", 0.05)
    monkeypatch.setattr(link, "STEADY", 0)
    with Proxy(plain.broker) as proxy, Sniffer(proxy.broker, "t") as client:
        monkeypatch.setattr(connection, "PING_TIMEOUT", 0.2)
        proxy.freeze()
        proxy.thaw()
        client.publish("t", b"into the void")
        until(lambda: client.ups >= 2)
        assert "stopped answering" in client.reasons[0]


def test_a_silent_broker_gets_a_window_of_retained_frames_and_memory_is_bounded(plain):
    with Proxy(plain.broker) as proxy, Sniffer(proxy.broker) as client:
        with frozen(plain.process):
            for index in range(50):
                assert client.publish(f"slot/{index}", b"old", retain=True)
            for _ in range(1000):
                assert client.publish("slot/49", FRAME, retain=True)
            assert client.publish("slot/20", b"last", retain=True)
            client.publish("marker", b"")
            until(lambda: b"marker" in proxy.sent)
            assert proxy.sent.count(b"slot/") == connection.WINDOW
        assert [m.payload for m in client.wait_for(51) if m.topic == "slot/49"] == [FRAME]
        assert client.messages[-1].payload == b"last"
        proxy.freeze()
        assert not all(client.publish("live", FRAME) for _ in range(1000))
        assert not all(client.publish(f"slot/{i}", FRAME, retain=True) for i in range(1000))
        client.link.stop(timeout=0)


def test_an_oversized_retained_packet_does_not_lock_a_client_out(plain):
    publish.single("t/big", bytes(1_000_000), qos=1, retain=True, hostname=HOST, port=plain.port)
    with Sniffer(plain.broker, "t/#") as client:
        client.publish("t/small", b"fine")
        assert client.wait_for(1) == [BrokerMessage("t/small", b"fine", False)]
        assert client.reasons == []


def test_a_listener_may_fail_publish_and_fall_behind(plain, caplog):
    release = threading.Event()

    class Awkward(Sniffer):
        def link_received(self, messages):
            super().link_received(messages)
            if len(self.batches) == 1:
                self.publish("t", b"from the listener")
                release.wait(30)
                raise RuntimeError("a bug in the listener")

    with Awkward(plain.broker, "t") as client, Sniffer(plain.broker, "t") as witness:
        client.publish("t", b"first")
        witness.wait_for(2)
        for _ in range(100):
            assert client.publish("t", b"while it is busy")
        witness.wait_for(102)
        release.set()
        client.wait_for(102)
        assert max(client.batches) > 1
        assert "a bug in the listener" in caplog.text


def test_stop_delivers_even_while_the_listener_is_stuck(plain):
    release = threading.Event()
    with Sniffer(plain.broker, "t") as client, Sniffer(plain.broker, "slot/#") as witness:
        client.link_received = lambda messages: (client.batches.append(1), release.wait(30))
        client.publish("t", b"")
        until(lambda: client.batches)
        for index in range(30):
            client.publish(f"slot/{index}", b"x", retain=True)
        stopper = threading.Thread(target=client.link.stop, args=(30,))
        stopper.start()
        assert len(witness.wait_for(30)) == 30
        release.set()
        stopper.join()


def test_stop_does_not_wait_for_a_connection_in_progress(mute):
    client = Sniffer(Broker((mute,)))
    client.link.start()
    until(lambda: any(thread.name == "dial" for thread in threading.enumerate()))
    client.link.stop(timeout=5)
    assert not client.link._thread.is_alive()
    assert client.reasons == []


@pytest.mark.parametrize("kind", [Mosquitto, Embedded])
def test_the_will_is_published_only_for_a_lost_connection(kind, tmp_path):
    with kind(tmp_path) as server, Sniffer(server.broker, "will") as witness:
        with Sniffer(server.broker, will=("will", b"polite")):
            pass
        with Proxy(server.broker) as proxy, Sniffer(proxy.broker, will=("will", b"cut off")):
            proxy.stop()
            assert [message.payload for message in witness.wait_for(1)] == [b"cut off"]


@pytest.mark.parametrize("hangs_up", [False, True])
def test_the_subscription_follows_the_login_at_once_unless_the_broker_minds(
    plain, monkeypatch, hangs_up
):
    monkeypatch.setattr(connection, "RESUBSCRIBE", 0.05)

    class Formal(Meddler):
        """Answers the first login only once a SUBSCRIBE has come, which it does not accept."""

        early = None

        def passes(self, packet, from_client, memory):
            if self.early is None and packet[0] == 0x10:
                memory.append(packet)
                return False
            if self.early is None:
                self.early = packet[0]
                if hangs_up:
                    raise ConnectionResetError
                return memory.pop()
            return True

    with Formal(plain.broker) as formal, Sniffer(formal.broker, "t") as client:
        client.publish("t", b"heard")
        assert client.wait_for(1) and (formal.early, client.reasons) == (0x82, [])


def test_unsafe_settings_are_reported_without_dialling():
    client = Sniffer(Broker((f"mqtt://0.0.0.0:{free_port()}",), password="secret"))
    client.link.start()
    assert "in clear" in until(lambda: client.reasons)[0]
    client.stop()


def test_a_password_alone_logs_in_as_hcom(secure):
    assert probe(replace(secure.broker, username="")) > 0


def test_a_wrong_password_outranks_dead_addresses(secure, mute):
    with pytest.raises(errors.LoginRefused):
        probe(replace(secure.broker, urls=(mute, *secure.broker.urls), password="wrong"))


def test_an_impostor_is_sent_no_login(tmp_path):
    with TlsMosquitto(tmp_path) as server:
        url = server.broker.urls[0][:-43] + "A" * 43
        with pytest.raises(errors.PinMismatch):
            probe(replace(server.broker, urls=(url,)))
        probe(server.broker)
    assert (tmp_path / "broker.log").read_text().count("New client connected") == 1


def test_a_url_without_its_pin_is_not_trusted(secure):
    with pytest.raises(errors.UntrustedCertificate, match="--ca"), advised():
        probe(replace(secure.broker, urls=(secure.broker.display,)))


@pytest.mark.parametrize(
    ("certificate", "error"),
    [
        ({"name": "other.example"}, errors.WrongCertificateName),
        ({"expired": True}, errors.ExpiredCertificate),
    ],
)
def test_a_bad_certificate_from_a_trusted_ca(tmp_path, certificate, error):
    with CaMosquitto(tmp_path, **certificate) as server, pytest.raises(error):
        probe(server.broker)


def test_the_wrong_scheme_for_a_port(plain, secure):
    for url, error in {
        f"mqtts://{HOST}:{plain.port}": errors.TlsNotOffered,
        f"mqtt://{HOST}:{secure.port}": errors.TlsExpected,
        f"ws://{HOST}:{plain.port}": errors.WrongProtocol,
        secure.broker.urls[0].replace("mqtts", "wss"): errors.WrongProtocol,
    }.items():
        with pytest.raises(error):
            probe(Broker((url,)))


def test_an_acl_that_swallows_messages(tmp_path, monkeypatch):
    monkeypatch.setattr(probing, "RESEND", 0.02)
    (tmp_path / "acl").write_text("topic readwrite other/#\n")
    with (
        Mosquitto(tmp_path, f"acl_file {servers_path(tmp_path)}/acl") as server,
        pytest.raises(errors.AccessDenied),
    ):
        probe(server.broker)


def test_a_broker_that_refuses_the_protocol_version_is_not_taken_for_a_tls_port():
    with socket.create_server((HOST, 0)) as server:

        def refuse():
            with server.accept()[0] as client:
                client.recv(1024)
                client.sendall(b"\x20\x02\x00\x01")

        threading.Thread(target=refuse, daemon=True).start()
        with pytest.raises(errors.BrokerError, match=r"does not offer MQTT 3\.1\.1"):
            probe(Broker((f"mqtt://{HOST}:{server.getsockname()[1]}",)))


def test_nobody_there(mute):
    with pytest.raises(errors.Unreachable, match="refused"):
        probe(Broker((f"mqtt://{HOST}:{free_port()}",)))
    with pytest.raises(errors.Unreachable, match="no answer"):
        probe(Broker((mute,) * 16), timeout=0.3)


def test_a_name_that_is_unknown_or_never_resolves(monkeypatch):
    release = threading.Event()

    def resolve(host, *_, **__):
        if host == "slow.invalid":
            release.wait(60)
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with pytest.raises(errors.UnknownHost):
        probe(Broker(("mqtts://typo.invalid",)))
    with pytest.raises(errors.Unreachable):
        probe(Broker(("mqtts://slow.invalid",)), timeout=0.1)
    release.set()


def test_quickest_takes_the_broker_that_answers(plain, mute):
    refused = f"mqtt://{HOST}:{free_port()}"
    assert quickest([mute, refused, *plain.broker.urls]) == plain.broker
    with pytest.raises(errors.Unreachable, match=refused):
        quickest([mute, refused], timeout=0.2)
