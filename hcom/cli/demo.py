"""`hcom demo`: two throwaway devices on loopback, driven through the real command line."""

import contextlib
import json
import os
import queue
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from hcom import platform
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.config import ConfigFile, keys
from hcom.devices import advice
from hcom.errors import HcomError
from hcom.platform.home import KEYS_FILE
from relay import Broker, BrokerLink, BrokerMessage, as_device

PATIENCE_S = 30
WORDS = ("tests are green", "deploy when you are back")
MAX_SHOWN = 100


class _Device:
    def __init__(self, request: Request, root: Path, name: str) -> None:
        self._request, self._name = request, name
        self.home = root / name
        self.home.mkdir()
        # Nothing of the user's own hcom, or of an agent that runs the demo, may reach it.
        kept = {key: os.environ[key] for key in ("PATH", "SYSTEMROOT") if key in os.environ}
        self._env = kept | {"HOME": str(self.home), "HCOM_DIR": str(self.home)}

    def quietly(self, *args: str) -> str:
        done = subprocess.run(
            platform.python_module("hcom", *args),
            env=self._env,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode:
            raise HcomError(f"the demo failed on {self._name}: {done.stderr.strip()}")
        return done.stdout

    def show(self, *args: str, only: str = "") -> str:
        """Run a command, and print it with its output, or `only` the lines with those words."""
        self._say(f"{self._name}$ hcom {shlex.join(args)}")
        output = self.quietly(*args)
        for line in output.splitlines():
            if line and only in line:
                self._say(f"    {line.strip()}")
        return output

    def _say(self, line: str) -> None:
        self._request.out(line if len(line) <= MAX_SHOWN else f"{line[: MAX_SHOWN - 3]}...")
        self._request.flush()


class _Eavesdropper:
    """Sees frames as the broker does."""

    def __init__(self) -> None:
        self.frames: list[BrokerMessage] = []
        self.news: queue.SimpleQueue[str] = queue.SimpleQueue()

    def link_up(self) -> None:
        self.news.put("")

    def link_down(self, reason: Exception) -> None:
        self.news.put(advice.explain(reason))

    def link_confirmed(self, topics: list[str]) -> None:
        """It publishes nothing."""

    def link_congested(self) -> None:
        """It has no timeouts to hold."""

    def link_received(self, messages: list[BrokerMessage]) -> None:
        self.frames += messages


@contextlib.contextmanager
def _eavesdropping(home: Path) -> Iterator[list[BrokerMessage]]:
    """The broker lets in only members, and shows each what is meant for it or for all."""
    listener, settings = _Eavesdropper(), ConfigFile(home).load()
    broker = as_device(Broker(settings[keys.RELAY]), settings[keys.RELAY_ID], home / KEYS_FILE)
    link = BrokerLink(broker, ["hcom/#"], listener)
    link.start()
    try:
        if reason := listener.news.get():
            raise HcomError(f"the demo cannot watch its broker: {reason}")
        yield listener.frames
    finally:
        link.stop()


def _until_listed(device: _Device, address: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while address not in device.quietly("list", "--names").split():
        if time.monotonic() > deadline:
            raise HcomError(f"the demo gave up waiting for {address} to appear.")
        time.sleep(0.02)


@parsing.command(json=False)
def demo(request: Request) -> None:
    """Watch two throwaway devices talk, all on this machine.

    It leaves your own hcom alone, sends nothing beyond loopback, and cleans up.

    \b
      hcom demo
    """
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hcom-demo-")))
        laptop, desktop = (_Device(request, root, name) for name in ("laptop", "desktop"))
        for device in (laptop, desktop):
            stack.callback(device.quietly, "daemon", "stop")
        with socket.create_server(("127.0.0.1", 0)) as spare:
            listen = f"127.0.0.1:{spare.getsockname()[1]}"

        request.out("1. The laptop makes a group, and the desktop joins it.\n")
        made = laptop.show("relay", "new", "--listen", listen, "--device", "laptop", only=" join h")
        token = made.partition("relay join ")[2].split()[0]
        desktop.show("relay", "join", "--device", "desktop", token)
        views = [stack.enter_context(_eavesdropping(each.home)) for each in (laptop, desktop)]

        request.out("\n2. A mention finds its agent on the other device.\n")
        desktop.show("start", "--as", "nova", only="Joined")
        _until_listed(laptop, "nova:desktop")
        laptop.show("send", f"@nova {WORDS[0]}")
        desktop.show("listen", str(PATIENCE_S), "--name", "nova")

        request.out("\n3. Mail waits for a device that is away.\n")
        desktop.show("relay", "off")
        sent = laptop.show("send", f"@nova {WORDS[1]}").split()[0].lstrip("#")
        desktop.show("relay", "on")
        desktop.show("listen", str(PATIENCE_S), "--name", "nova")
        laptop.show("receipts", sent, "--wait", str(PATIENCE_S))

        _show_ciphertext(request, list(dict.fromkeys(f for view in views for f in view[:])))
    request.out("\nBoth devices are gone again. For real ones, start with `hcom relay new`.")


def _show_ciphertext(request: Request, frames: list[BrokerMessage]) -> None:
    sealed = [frame for frame in frames if frame.payload]
    request.out(f"\n4. The broker saw {len(sealed)} frames. The last three:\n")
    for frame in sealed[-3:]:
        request.out(f"    {len(frame.payload):4} bytes  {frame.payload[-36:].hex()}")
    seen = b"\n".join(frame.topic.encode() + frame.payload for frame in frames)
    secrets = (*WORDS, "laptop", "desktop")
    if leaked := [secret for secret in secrets if secret.encode() in seen]:
        raise HcomError(f"the broker could read {', '.join(leaked)}. Please report this.")
    request.out(f"\n    None holds any of: {', '.join(map(json.dumps, secrets))}.")
