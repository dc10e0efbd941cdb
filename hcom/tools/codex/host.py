"""`python -m hcom.tools.codex.host SETUP`: a launched Codex agent and its app server.

This process becomes Codex's terminal or, headless, only waits. A child of it, the tender, runs the
server and is the courier. The tender has no terminal, and ends the server when this process ends,
however that happens.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import msgspec
import psutil

from hcom import platform
from hcom.errors import HcomError
from hcom.ipc.client import Client
from hcom.platform import processes
from hcom.tools.codex import places
from hcom.tools.codex.courier import ThreadFollower
from hcom.tools.codex.server import AppServer, Fields
from hcom.tools.codex.setup import UNTRUSTED, Setup

# Codex creates or upgrades its databases before it listens.
LISTEN_WAIT_S = 60.0
# Asked to stop, an idle server goes at once, and a busy one would first finish its turn.
STOP_WAIT_S = 0.5
# While hcom's hooks await the user's review, how often to ask whether they have had it.
TRUST_CHECK_S = 0.5


def main(argv: list[str]) -> None:
    setup = msgspec.json.decode(argv[0], type=Setup)
    if argv[1:]:
        _Tender(setup, Path(argv[1])).run()
    codex = shutil.which("codex") or "codex"
    if setup.server is None:
        _report("")
        platform.become([codex, *(setup.terminal or ())], os.environ)
    socket = _new_socket(Path(setup.folder))
    tender = subprocess.Popen(
        [*sys.orig_argv, str(socket)],
        stdin=subprocess.DEVNULL,
        stdout=None if setup.terminal is None else subprocess.PIPE,
        start_new_session=True,
    )
    opened = tender.stdout and tender.stdout.readline().decode()
    if not opened or setup.terminal is None:
        sys.exit(tender.wait())
    thread = ["resume", opened.strip()] if setup.thread else []
    # Given a server, Codex asks whether to trust a folder only if that is named.
    server = ["--remote", f"unix://{socket}", "--cd", os.getcwd()]
    platform.become([codex, *thread, *server, *setup.terminal], os.environ)


def _new_socket(folder: Path) -> Path:
    """Also clears away those whose tender was killed with its agent."""
    platform.make_private_dir(folder)
    for old in folder.glob(f"*{places.SOCKET_SUFFIX}"):
        owner = int(old.name.removesuffix(places.SOCKET_SUFFIX))
        if owner == os.getpid() or not psutil.pid_exists(owner):
            old.unlink(missing_ok=True)
    return folder / f"{os.getpid()}{places.SOCKET_SUFFIX}"


def _report(obstacle: str) -> None:
    with contextlib.suppress(HcomError), Client() as client:  # Codex works without hcom.
        client.call("sessions.stands", obstacle=obstacle)


class _Tender:
    def __init__(self, setup: Setup, socket: Path) -> None:
        self._setup, self._socket = setup, socket
        self._headless = setup.terminal is None
        self._over = threading.Event()
        self._failure = ""

    def run(self) -> NoReturn:
        parent = os.getppid()
        self._beside(processes.wait_for_end, parent, processes.birth(parent))
        argv = ["codex", "app-server", "--listen", f"unix://{self._socket}"]
        argv += self._setup.server or ()
        with tempfile.TemporaryFile() as said:  # On the terminal, it would spoil Codex's screen.
            process = subprocess.Popen(argv, stdout=said, stderr=said)
            born = processes.birth(process.pid)
            self._beside(process.wait)
            self._beside(self._serve, process.pid)
            self._over.wait()
            if process.returncode:
                said.seek(0)
                self._failure = said.read().decode(errors="replace")
            processes.end(process.pid, born, STOP_WAIT_S)
        self._socket.unlink(missing_ok=True)
        print(self._failure, end="", file=sys.stderr, flush=True)
        os._exit(bool(self._failure))

    def _beside(self, work: Callable[..., object], *arguments: object) -> None:
        """Everything ends as soon as one such piece of work does."""

        def run() -> None:
            try:
                work(*arguments)
            except (HcomError, OSError) as error:
                self._failure = "" if self._over.is_set() else f"{error}\n"
            finally:
                self._over.set()

        threading.Thread(target=run, daemon=True).start()

    def _serve(self, pid: int) -> None:
        server = self._connect()
        # npm's `codex` may be a script whose child is the server.
        family = [psutil.Process(pid), *psutil.Process(pid).children()]
        servers = [each for each in family if "app-server" in places.arguments_of(each.pid)]
        os.environ[places.SERVER_VARIABLE] = str(servers[-1].pid)
        watch = ThreadFollower(server)

        def hear(method: str, params: Fields) -> None:
            watch.hear(method, params)
            if self._headless:
                _log(method, params)

        if self._headless and not self._is_trusted(server):
            raise HcomError(f"{UNTRUSTED}. Run `hcom codex` in a terminal once, to do that.")
        if thread := self._setup.thread:
            watch.thread = server.call(thread.method, **thread.params)["thread"]["id"]
            if thread.prompt:
                watch.start_turn(thread.prompt)
        if not self._headless:
            print(watch.thread, flush=True)  # The terminal starts once it has this line.
        threading.Thread(target=self._deliver, args=(server, watch), daemon=True).start()
        server.follow(hear)

    def _connect(self) -> AppServer:
        deadline = time.monotonic() + LISTEN_WAIT_S
        while True:
            try:
                return AppServer(str(self._socket), declines=self._headless)
            except (FileNotFoundError, ConnectionRefusedError):
                if time.monotonic() > deadline:
                    raise HcomError("Codex's app server did not begin to listen.") from None
                time.sleep(0.01)

    def _deliver(self, server: AppServer, watch: ThreadFollower) -> None:
        """Without its hooks, a woken agent would be given the same mail again and again."""
        with contextlib.suppress(OSError):  # The server has gone, which ends everything.
            if not self._is_trusted(server):
                _report(f"{UNTRUSTED}: answer in its terminal, or use /hooks there")
                while not self._is_trusted(server):
                    time.sleep(TRUST_CHECK_S)
            watch.wait_for_thread()
            while True:  # After `hcom stop`, the agent may come back with `hcom start`.
                watch.carry_mail()
                watch.wait_for_change()

    def _is_trusted(self, server: AppServer) -> bool:
        ours = [
            hook
            for hook in server.call("hooks/list", cwds=[os.getcwd()])["data"][0]["hooks"]
            if hook["source"] == "sessionFlags" and " hook codex " in hook.get("command", "")
        ]
        return bool(ours) and all(
            hook["enabled"] and hook["trustStatus"] == "trusted" for hook in ours
        )


def _log(method: str, params: Fields) -> None:
    """What a headless agent says goes to its log."""
    match method, params:
        case "item/completed", {"item": {"type": "agentMessage", "text": words}}:
            print(words, flush=True)
        case "error", {"error": {"message": words}}:
            print(f"error: {words}", flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except OSError as error:
        sys.exit(f"hcom: {error}")
