"""Real brokers on loopback, and tools for watching and disturbing them.

Every broker takes a folder of its own, has `.broker` and `.port`, and can be started again after
`stop()` or `kill()` on the same port. `with` starts and stops it.
"""

import contextlib
import datetime
import ipaddress
import os
import random
import select
import shutil
import socket
import subprocess
import threading
from collections import deque
from dataclasses import replace
from pathlib import Path

import pytest

from relay import Broker, BrokerLink, EmbeddedBroker, parse_url, probe, write_config
from relay.errors import BrokerError
from relay.packets import Splitter
from tests.devices import until
from tests.systems import WINE, LinuxProcess, servers_path

HOST = "127.0.0.1"
# A name for loopback that does not look like one, and so is given to a proxy.
DISTANT = "127.1"
_claims = []


def free_port():
    """A TCP port that stays ours until this process ends, even while nothing listens on it.

    It lies below the range that the kernel hands out, and is claimed against other test
    processes by holding the UDP port of the same number.
    """
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((HOST, port))
            socket.create_server((HOST, port)).close()
        except OSError:
            claim.close()
            continue
        _claims.append(claim.detach())
        return port


def program(name):
    """The path of a program. Without it the test is skipped, or under CI fails."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def server_program(name):
    """Under Wine, servers are borrowed from Linux."""
    places = [f"Z:/usr/{folder}/{name}" for folder in ("sbin", "bin") if WINE]
    return next(filter(os.path.exists, places), None) or program(name)


def accepts(port):
    with socket.socket() as sock:
        return sock.connect_ex((HOST, port)) == 0


def serves(broker):
    with contextlib.suppress(BrokerError):
        return probe(broker, timeout=1)


def distant(broker):
    return replace(broker, urls=tuple(url.replace(HOST, DISTANT) for url in broker.urls))


def private_ca(directory, name=HOST, expired=False):
    """Write server.crt and server.key for `name`, and return the PEM of the CA that signed it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN=test {n}") for n in ("ca", "server"))

    def sign(subject, key, end, extension):
        serial = x509.random_serial_number()
        draft = x509.CertificateBuilder(
            issuer, subject, key.public_key(), serial, now - 2 * day, end
        )
        signed = draft.add_extension(extension, critical=False).sign(ca_key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM).decode()

    host = x509.IPAddress(ipaddress.ip_address(name)) if name == HOST else x509.DNSName(name)
    end = now - day if expired else now + day
    (directory / "server.crt").write_text(
        sign(subject, key, end, x509.SubjectAlternativeName([host]))
    )
    (directory / "server.key").write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
    )
    return sign(issuer, ca_key, now + day, x509.BasicConstraints(ca=True, path_length=0))


class assemble:
    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()


class Server(assemble):
    """One broker process."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.place = servers_path(self.directory)
        self.port = free_port()
        self.process = None

    def start(self):
        log = self.directory / "broker.log"
        if WINE:
            self.process = LinuxProcess(self.command, log)
        else:
            with log.open("ab") as output:
                self.process = subprocess.Popen(
                    self.command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
                )
        until(lambda: self.process.poll() is not None or accepts(self.port))
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        if self.process:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
            self.kill()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None


class Mosquitto(Server):
    """Default settings: no TLS, no login, no persistence, Nagle on. `settings` adds lines."""

    def __init__(self, directory, settings=""):
        super().__init__(directory)
        self.broker = Broker((f"mqtt://{HOST}:{self.port}",))
        self.configure(f"listener {self.port} {HOST}\nallow_anonymous true\n{settings}")

    def configure(self, text):
        # Started as root, it would change to a user that cannot enter pytest's folders.
        conf = self.directory / "mosquitto.conf"
        conf.write_text(f"user root\n{text}\n")
        self.command = [server_program("mosquitto"), "-c", str(conf)]


class TlsMosquitto(Mosquitto):
    """What `write_config` writes (pin, password, ACL, persistence), moved to loopback."""

    def __init__(self, directory):
        super().__init__(directory)
        self.broker = write_config(self.directory / "broker", [HOST], self.port)
        config = self.directory / "broker" / "config"
        self.configure(
            (config / "mosquitto.conf")
            .read_text()
            .replace("/mosquitto/config", servers_path(config))
            .replace("/mosquitto/data", self.place)
            .replace(f"listener {self.port}", f"listener {self.port} {HOST}")
        )


class CaMosquitto(Mosquitto):
    """TLS with a private CA, whose certificate is in `.ca_file`."""

    def __init__(self, directory, **certificate):
        super().__init__(directory)
        self.ca_file = self.directory / "ca.crt"
        self.ca_file.write_text(private_ca(self.directory, **certificate))
        self.broker = Broker((f"mqtts://{HOST}:{self.port}",), ca=self.ca_file.read_text())
        self.tls = f"certfile {self.place}/server.crt\nkeyfile {self.place}/server.key"
        self.configure(f"allow_anonymous true\nlistener {self.port} {HOST}\n{self.tls}")


class ChoosyMosquitto(CaMosquitto):
    """Demands a client certificate. `.broker` has one, which is in `.cert` and `.key`."""

    def __init__(self, directory):
        super().__init__(directory)
        (client := self.directory / "client").mkdir()
        (client / "ca.crt").write_text(private_ca(client, name="client"))
        self.cert, self.key = client / "server.crt", client / "server.key"
        self.broker = replace(self.broker, cert=str(self.cert), key=str(self.key))
        self.configure(
            f"allow_anonymous true\nlistener {self.port} {HOST}\n{self.tls}\n"
            f"cafile {self.place}/client/ca.crt\nrequire_certificate true"
        )


class WssMosquitto(CaMosquitto):
    """WebSockets over TLS with a private CA.

    Debian's 2.0.11 takes 0.1 s for each 4 KiB of a larger packet. For those, use WssNats.
    """

    def __init__(self, directory):
        super().__init__(directory)
        self.broker = Broker((f"wss://{HOST}:{self.port}/mqtt",), ca=self.broker.ca)
        # Mosquitto 2.0 does not start with a WebSocket listener alone.
        self.configure(
            f"allow_anonymous true\nlistener {free_port()} {HOST}\n"
            f"listener {self.port} {HOST}\nprotocol websockets\nsocket_domain ipv4\n{self.tls}"
        )


class WssNats(Server):
    """One NATS node, with MQTT on WebSockets over TLS with a private CA."""

    def __init__(self, directory):
        super().__init__(directory)
        self.broker = Broker((f"wss://{HOST}:{self.port}/mqtt",), ca=private_ca(self.directory))
        conf = self.directory / "nats.conf"
        tls = f'cert_file: "{self.place}/server.crt", key_file: "{self.place}/server.key"'
        conf.write_text(
            f'server_name: one\nlisten: "{HOST}:{free_port()}"\n'
            f'jetstream {{ store_dir: "{self.place}" }}\n'
            f'mqtt {{ listen: "{HOST}:{free_port()}" }}\n'
            f'websocket {{ listen: "{HOST}:{self.port}", tls {{ {tls} }} }}\n'
        )
        self.command = [server_program("nats-server"), "-c", str(conf)]

    def start(self):
        super().start()
        until(lambda: serves(self.broker))


class TinyProxy(Server):
    """An HTTP proxy. `settings` adds lines."""

    def __init__(self, directory, settings=""):
        super().__init__(directory)
        conf = self.directory / "tinyproxy.conf"
        conf.write_text(
            f"Listen {HOST}\nPort {self.port}\nLogLevel Connect\n{settings}\n", newline="\n"
        )
        self.command = [server_program("tinyproxy"), "-d", "-c", str(conf)]

    def tunnels(self):
        """How many it has been asked for."""
        return (self.directory / "broker.log").read_text().count(": CONNECT ")

    def stop(self):
        self.kill()


class Embedded(assemble):
    """The embedded broker. Unlike in the daemon, it stays down after `kill()`."""

    def __init__(self, directory):
        self.port = free_port()
        self.embedded = EmbeddedBroker(Path(directory) / "embedded", f"{HOST}:{self.port}")
        self.broker = self.embedded.broker

    def start(self):
        self.embedded.start()

    def stop(self):
        self.embedded.stop()

    def kill(self):
        if pid := self.embedded.pid:
            os.kill(pid, 9)
        self.embedded.stop()


class NatsCluster(assemble):
    """Three NATS nodes with MQTT on. `.broker` has the address of each."""

    def __init__(self, directory):
        executable = server_program("nats-server")
        self.nodes = [Server(Path(directory) / f"node{index}") for index in range(3)]
        self.port = self.nodes[0].port
        self.broker = Broker(tuple(f"mqtt://{HOST}:{node.port}" for node in self.nodes))
        ports = [free_port() for _ in self.nodes]
        routes = ", ".join(f'"nats://{HOST}:{port}"' for port in ports)
        for node, port in zip(self.nodes, ports, strict=True):
            conf = node.directory / "nats.conf"
            conf.write_text(
                f'server_name: {node.directory.name}\nlisten: "{HOST}:{free_port()}"\n'
                f'jetstream {{ store_dir: "{node.place}" }}\n'
                f'cluster {{ name: hcom, listen: "{HOST}:{port}", routes: [{routes}] }}\n'
                f'mqtt {{ listen: "{HOST}:{node.port}" }}\n'
            )
            node.command = [executable, "-c", str(conf)]

    def start(self):
        """Start the nodes that are down, and wait until each one serves MQTT."""
        for node in self.nodes:
            if node.process is None:
                node.start()
        # A node that is asked before there is a leader refuses clients for several seconds.
        logs = [node.directory / "broker.log" for node in self.nodes]
        until(lambda: any("metadata leader" in log.read_text() for log in logs), timeout=60)
        for url in self.broker.urls:
            until(lambda url=url: serves(Broker((url,))), timeout=60)

    def kill_node(self, index):
        self.nodes[index].kill()

    def kill(self):
        for node in self.nodes:
            node.kill()

    stop = kill


class Sniffer(assemble):
    """A client that records what it sees under the filters, and what happens to its link."""

    def __init__(self, broker, *filters, will=None):
        self.messages = []
        self.batches = []
        self.reasons = []
        self.ups = 0
        self.up = False
        self.link = BrokerLink(broker, filters or ["#"], self, will)
        self.publish = self.link.publish

    def start(self):
        self.link.start()
        try:
            until(lambda: self.ups)
        except AssertionError:
            pytest.fail(f"the link did not come up: {self.reasons}")

    def stop(self):
        self.link.stop()

    def wait_for(self, count, timeout=15.0):
        """Wait until there are `count` messages, and return all."""
        until(lambda: len(self.messages) >= count, f"{count} messages", timeout)
        return list(self.messages)

    def link_up(self):
        self.up = True
        self.ups += 1

    def link_down(self, reason):
        self.up = False
        self.reasons.append(str(reason))

    def link_received(self, messages):
        self.batches.append(len(messages))
        self.messages += messages

    def link_confirmed(self, topics):
        pass

    def link_congested(self):
        pass


class Proxy(assemble):
    """A TCP proxy to a broker's first address. `.sent` holds all that clients wrote."""

    def __init__(self, broker):
        self.target = parse_url(broker.urls[0]).port
        self.port = free_port()
        url = broker.urls[0].replace(f":{self.target}", f":{self.port}", 1)
        self.broker = replace(broker, urls=(url,))
        self.sent = bytearray()
        self.connections = 0
        self._frozen = False
        self._era = 0
        self._sockets = []

    def start(self):
        listener = socket.create_server((HOST, self.port))
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def freeze(self):
        """Pass nothing and close nothing. Connections made before `thaw` stay dead for good."""
        self._frozen = True
        self._era += 1

    def thaw(self):
        self._frozen = False

    def stop(self):
        sockets, self._sockets = self._sockets, []
        for sock in sockets:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()

    kill = stop

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                self._sockets.append(client)
                self.connections += 1
                if not self._frozen:
                    threading.Thread(
                        target=self._pass, args=(client, self._era), daemon=True
                    ).start()

    def _pass(self, client, era):
        server = socket.socket()
        self._sockets.append(server)
        with contextlib.suppress(OSError, ValueError):
            server.connect((HOST, self.target))
            for sock in (client, server):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(65536)
                if era != self._era:
                    return
                if not data:
                    break
                if source is client:
                    self.sent += data
                (server if source is client else client).sendall(data)
        client.close()
        server.close()


class Meddler(Proxy):
    """Makes a Mosquitto behave as a hosted broker does, by the packets that it lets through."""

    def passes(self, packet, from_client, memory):
        """Whether to pass the packet on, or other bytes to pass in its place."""
        raise NotImplementedError

    def _pass(self, client, era):
        server, memory = socket.create_connection((HOST, self.target)), deque()
        ends = {client: (server, Splitter()), server: (client, Splitter())}
        with client, server, contextlib.suppress(OSError, ValueError):
            while data := (source := select.select(ends, [], [])[0][0]).recv(65536):
                target, splitter = ends[source]
                for packet in splitter.feed(data):
                    if passed := self.passes(packet, source is client, memory):
                        target.sendall(packet if passed is True else passed)
