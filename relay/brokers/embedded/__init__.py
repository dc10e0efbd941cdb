"""The embedded broker, as its parent sees it: a child process to start, watch and stop.

- The folder keeps the certificate, key and password, so tokens stay good over restarts.
- The child reads them from there. No secret is on its command line or in its environment.
- Retained messages are kept there too, until `forget_retained`.
- The child exits when its stdin closes, which happens however the parent dies.
- This module loads neither amqtt nor asyncio. `__main__`, `server` and `client` are the child's.
"""

import contextlib
import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from functools import cached_property
from pathlib import Path

from relay.address import Broker, ip_address, parse_url
from relay.brokers import credentials
from relay.brokers.credentials import (
    CERTIFICATE_FILE,
    KEY_FILE,
    own_hosts,
    pinned_broker,
    write_new,
)
from relay.errors import BadListen, BadUrl, EmbeddedBrokerError, Remedy

log = logging.getLogger(__name__)

PASSWORD_FILE = "password"
RETAINED_FILE = "retained.db"
# One fixed port is one firewall rule. It is not 8883, which a system's own broker may want later.
PREFERRED_PORT = 18883
# Ports tried from there on. They lie below the range that outgoing connections take theirs from.
PORT_CHOICES = 1000
# Seconds that the child has to come up, on a machine that may be busy booting.
START_TIMEOUT = 30.0
# Seconds before a restart. The wait doubles, and starts afresh once a child has outlived it.
FIRST_RESTART = 0.1
LAST_RESTART = 15.0
# The child's one line of output is this, or a failure as `REMEDY:cause`.
READY = "ready"
# Each wildcard address, and the loopback address that reaches it.
WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def parse_listen(text: str) -> tuple[str, int]:
    """Read `HOST:PORT` or `[IPV6]:PORT`. `:PORT` and `PORT` mean every IPv4 address."""
    host, _, port = text.strip().rpartition(":")
    with contextlib.suppress(BadUrl):
        if port.isdecimal() and not any(mark in host for mark in "/#?"):
            address = parse_url(f"mqtts://{host or '0.0.0.0'}:{port}")
            return str(ip_address(address.host) or address.host), address.port
    raise BadListen(
        f"{text[:100]!r} is not an address to listen on. Give HOST:PORT, with a port from 1 to "
        f"65535, as in 0.0.0.0:{PREFERRED_PORT} or [::]:{PREFERRED_PORT}."
    )


def default_listen() -> str:
    """Every IPv4 address, on the first free port from the preferred one."""
    for port in range(PREFERRED_PORT, PREFERRED_PORT + PORT_CHOICES):
        with contextlib.suppress(OSError), socket.socket() as sock:
            sock.bind(("0.0.0.0", port))
            return f"0.0.0.0:{port}"
    raise EmbeddedBrokerError("Found no free port for the broker.", Remedy.CHOOSE_PORT)


class EmbeddedBroker:
    def __init__(self, directory: Path, listen: str) -> None:
        self.directory = directory.absolute()
        self.listen = listen
        self.host, self.port = parse_listen(listen)
        self._own_host = WILDCARDS.get(self.host, self.host)
        # Why it is down although it was started.
        self.failure: EmbeddedBrokerError | None = None
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        # Each start has its own, so a watcher that was stopped cannot be revived by the next.
        self._stopped = threading.Event()
        self._stopped.set()

    @property
    def broker(self) -> Broker:
        """How other devices connect, by the addresses that this machine has now."""
        hosts = own_hosts(ipv6=self.host == "::") if self.host in WILDCARDS else [self.host]
        return pinned_broker(hosts, self.port, *self._credentials)

    @property
    def local(self) -> Broker:
        """How this machine itself connects."""
        return pinned_broker([self._own_host], self.port, *self._credentials)

    @property
    def error(self) -> str:
        return str(self.failure or "")

    @property
    def pid(self) -> int | None:
        process = self._process
        return process.pid if process and process.returncode is None else None

    def start(self, *, keep_trying: bool = False) -> None:
        """Return once it accepts connections, and from then on restart it whenever it dies.

        With `keep_trying`, a failure is put in `failure` and retried instead of raised. That suits
        a start after a reboot, when the address to listen on may not be up yet.
        """
        self.stop()
        stopped = self._stopped = threading.Event()
        process = None
        try:
            process = self._spawn(stopped)
        except EmbeddedBrokerError as error:
            self.failure = error
            if not keep_trying:
                raise
        threading.Thread(
            target=self._watch, args=(process, stopped), name="broker", daemon=True
        ).start()

    def stop(self) -> None:
        """Return once the port is free. The child has nothing left to save."""
        with self._lock:
            self._stopped.set()
            process, self._process = self._process, None
            self.failure = None
        if process:
            _end(process)

    def forget_retained(self) -> None:
        forget_retained(self.directory)

    @cached_property
    def _credentials(self) -> tuple[str, str]:
        """The certificate and the password."""
        try:
            if not self.directory.exists() or not any(self.directory.iterdir()):
                self._make_credentials()
            self.directory.chmod(0o700)
            certificate = (self.directory / CERTIFICATE_FILE).read_text().strip()
            password = (self.directory / PASSWORD_FILE).read_text().strip()
            if not password:
                raise ValueError("the password is empty")
            pinned_broker([], self.port, certificate, password)
        except (OSError, ValueError) as error:
            raise damaged(self.directory, error) from None
        return certificate, password

    def _make_credentials(self) -> None:
        # Made aside and renamed, so that a crash cannot leave half of them.
        self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.directory.parent) as folder:
            draft = Path(folder)
            certificate, key = credentials.make_certificate_apart(self._own_host)
            write_new(draft / CERTIFICATE_FILE, certificate, 0o600)
            write_new(draft / KEY_FILE, key, 0o600)
            write_new(draft / PASSWORD_FILE, credentials.make_password(), 0o600)
            with contextlib.suppress(FileNotFoundError):
                self.directory.rmdir()
            draft.rename(self.directory)

    def _spawn(self, stopped: threading.Event) -> subprocess.Popen[bytes] | None:
        self._credentials  # noqa: B018 - the child needs them on disk.
        with self._lock:
            if stopped.is_set():
                return None
            try:
                # -P: a folder named relay in the working directory must not be imported.
                process = self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, self.directory, self.listen],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    cwd=os.sep,
                )
            except OSError as error:
                raise EmbeddedBrokerError(f"Cannot start the broker: {error}.") from None
        timer = threading.Timer(START_TIMEOUT, process.kill)
        timer.daemon = True
        timer.start()
        assert process.stdout
        with process.stdout:
            answer = process.stdout.readline().decode().strip()
        timer.cancel()
        if answer != READY:
            _end(process)
            remedy, _, cause = answer.partition(":")
            cause = cause or "The broker ended as it started. See the log."
            raise EmbeddedBrokerError(cause, Remedy.__members__.get(remedy))
        self.failure = None
        return process

    def _watch(self, process: subprocess.Popen[bytes] | None, stopped: threading.Event) -> None:
        pause = FIRST_RESTART
        while True:
            if process:
                began = time.monotonic()
                code = process.wait()
                _end(process)
                if time.monotonic() - began > pause:
                    pause = FIRST_RESTART
                cause = f"The broker ended with status {code}, and is restarting."
                self._report(EmbeddedBrokerError(cause), stopped)
            if stopped.wait(pause):
                return
            pause = min(pause * 2, LAST_RESTART)
            try:
                process = self._spawn(stopped)
            except EmbeddedBrokerError as error:
                process = None
                self._report(error, stopped)

    def _report(self, error: EmbeddedBrokerError, stopped: threading.Event) -> None:
        with self._lock:
            if not stopped.is_set() and str(error) != self.error:
                self.failure = error
                log.warning("%s", error)


def forget_retained(directory: Path) -> None:
    """Delete what a broker that has stopped kept for its clients."""
    for suffix in ("-wal", "-shm", "-journal", ""):
        with contextlib.suppress(OSError):
            (directory / f"{RETAINED_FILE}{suffix}").unlink()


def damaged(directory: Path, error: Exception) -> EmbeddedBrokerError:
    return EmbeddedBrokerError(
        f"Cannot use the broker's certificate and password in {directory}: {error}. Restore the "
        "folder, or remove it and give the other devices the new URL and password."
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    assert process.stdin
    process.stdin.close()
