"""`python -m hcom.tools.codex.supervisor LAUNCH`: a launched Codex agent and its app server.

This process becomes Codex's terminal or, headless, only waits. A child of it, the supervisor, runs
the server and wakes the agent for mail. The supervisor has no terminal, and ends the server when
this process ends, however that happens.
"""

import contextlib
import os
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
from hcom.ipc import calls
from hcom.ipc.client import Client
from hcom.platform import processes
from hcom.platform.programs import located
from hcom.tools.codex import locating
from hcom.tools.codex.app_server import AppServer, Fields
from hcom.tools.codex.courier import ThreadFollower
from hcom.tools.codex.launching import UNTRUSTED, CodexLaunch

# Codex creates or upgrades its databases before it listens.
LISTEN_WAIT_S = 60.0
# Asked to stop, an idle server goes at once, and a busy one would first finish its turn.
STOP_WAIT_S = 0.5
# While hcom's hooks await the user's review, how often to ask whether they have had it.
TRUST_CHECK_S = 0.5
# With no server, Codex gives no sign before its first prompt. One that cannot start ends by then.
SETTLE_S, _SETTLE = 2.0, "--settle"


def main(argv: list[str]) -> None:
    launch = msgspec.json.decode(argv[0], type=CodexLaunch)
    if argv[1:] == [_SETTLE]:
        time.sleep(SETTLE_S)
        _report("")
        return
    if argv[1:]:
        _Supervisor(launch, Path(argv[1])).run()
    (codex,) = located(["codex"])
    if launch.server is None:
        settle = platform.python_module("hcom.tools.codex.supervisor", argv[0], _SETTLE)
        platform.spawn_detached(settle, os.environ)
        platform.become([codex, *(launch.terminal or ())], os.environ)
    socket = _new_socket(Path(launch.folder))
    supervisor = subprocess.Popen(
        [*sys.orig_argv, str(socket)],
        stdin=None if launch.terminal is None else subprocess.DEVNULL,
        stdout=None if launch.terminal is None else subprocess.PIPE,
        start_new_session=True,
    )
    opened = supervisor.stdout and supervisor.stdout.readline().decode()
    if not opened or launch.terminal is None:
        sys.exit(supervisor.wait())
    thread = ["resume", opened.strip()] if launch.thread else []
    # Given a server, Codex asks whether to trust a folder only if that is named.
    server = ["--remote", f"unix://{socket}", "--cd", os.getcwd()]
    platform.become([codex, *thread, *server, *launch.terminal], os.environ)


def _new_socket(folder: Path) -> Path:
    """Also deletes old sockets whose supervisor was killed with its agent."""
    platform.make_private_dir(folder)
    for old in folder.glob(f"*{locating.SOCKET_SUFFIX}"):
        owner = int(old.name.removesuffix(locating.SOCKET_SUFFIX))
        if owner == os.getpid() or not psutil.pid_exists(owner):
            old.unlink(missing_ok=True)
    return folder / f"{os.getpid()}{locating.SOCKET_SUFFIX}"


def _with_piped(prompt: str, piped: str) -> str:
    """As `codex exec` joins them."""
    if not piped or prompt in ("", "-"):
        return piped or prompt
    ending = "" if piped.endswith("\n") else "\n"
    return f"{prompt}\n\n<stdin>\n{piped}{ending}</stdin>"


def _report(obstacle: str) -> None:
    with contextlib.suppress(HcomError), Client(start=False) as client:  # Codex needs no hcom.
        client.call(calls.READINESS, obstacle)


class _Supervisor:
    def __init__(self, launch: CodexLaunch, socket: Path) -> None:
        self._launch, self._socket = launch, socket
        self._headless = launch.terminal is None
        self._piped = sys.stdin.buffer.read().decode()
        self._over = threading.Event()
        self._failure = ""

    def run(self) -> NoReturn:
        # The socket is named after it. By now, another process may have adopted this one.
        parent = int(self._socket.name.removesuffix(locating.SOCKET_SUFFIX))
        self._run_in_thread(processes.wait_for_end, parent, processes.birth(parent))
        argv = ["codex", "app-server", "--listen", f"unix://{self._socket}"]
        argv += self._launch.server or ()
        with tempfile.TemporaryFile() as said:  # On the terminal, it would spoil Codex's screen.
            process = subprocess.Popen(argv, stdout=said, stderr=said)
            born = processes.birth(process.pid)
            self._run_in_thread(process.wait)
            self._run_in_thread(self._serve, process.pid)
            self._over.wait()
            if process.returncode:
                said.seek(0)
                self._failure = said.read().decode(errors="replace")
            processes.end(process.pid, born, STOP_WAIT_S)
        self._socket.unlink(missing_ok=True)
        print(self._failure, end="", file=sys.stderr, flush=True)
        os._exit(bool(self._failure))

    def _run_in_thread(self, work: Callable[..., object], *arguments: object) -> None:
        """When any such thread ends, the supervisor stops the server and exits."""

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
        servers = [each for each in family if "app-server" in locating.arguments_of(each.pid)]
        os.environ[locating.SERVER_VARIABLE] = str(servers[-1].pid)
        watch = ThreadFollower(server, headless=self._headless)

        def hear(method: str, params: Fields) -> None:
            watch.hear(method, params)
            if self._headless:
                _log(method, params)

        if self._headless and not self._is_trusted(server):
            raise HcomError(f"{UNTRUSTED}. Run `hcom codex` in a terminal once, to do that.")
        if thread := self._launch.thread:
            watch.thread = server.call(thread.method, **thread.params)["thread"]["id"]
            if prompt := _with_piped(thread.prompt, self._piped):
                watch.start_turn(prompt)
        if not self._headless:
            print(watch.thread, flush=True)  # The terminal starts once it has this line.
        threading.Thread(target=self._deliver, args=(server, watch), daemon=True).start()
        server.follow(hear, watch.steering.take)

    def _connect(self) -> AppServer:
        deadline = time.monotonic() + LISTEN_WAIT_S
        while True:
            try:
                return AppServer(str(self._socket))
            except (FileNotFoundError, ConnectionRefusedError):
                if time.monotonic() > deadline:
                    raise HcomError("Codex's app server did not begin to listen.") from None
                time.sleep(0.01)

    def _deliver(self, server: AppServer, watch: ThreadFollower) -> None:
        """Waits for the hooks to be trusted: only they confirm mail, or it would be sent again."""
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
    except (HcomError, OSError) as error:
        sys.exit(f"hcom: {error}")
