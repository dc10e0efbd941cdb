"""Waking Codex: by a turn on its app server or, where it has none, through its queue.

A turn is started with text alone, so the thread keeps its model, mode and permissions.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable

import psutil

from hcom import platform
from hcom.errors import HcomError
from hcom.ipc import calls
from hcom.ipc.client import Client
from hcom.ipc.hook import note
from hcom.platform import processes
from hcom.tools.codex import hooks, locating, terminal
from hcom.tools.codex.app_server import AppServer, Fields, ServerError
from hcom.tools.codex.steering import Steering
from hcom.tools.courier import batches

# hcom hears of a turn's end from a hook inside that turn. The user's own hooks may prolong it.
TURN_END_WAIT_S = 5.0
# Codex looks at its queue every ten seconds.
QUEUE_WAIT_S = 14.0
_SHOWN = ("thread/started", "thread/goal/cleared", "thread/goal/updated")


class ThreadFollower:
    """Follows one thread on a server. Given none, it follows the one that the terminal shows."""

    def __init__(self, server: AppServer, thread: str = "", *, headless: bool = False) -> None:
        self.thread = thread
        self._server, self._fixed = server, bool(thread)
        self._states: dict[str, Fields] = {}
        self._changed = threading.Condition()
        self.steering = Steering(server, lambda: self.thread, shared=self._fixed, headless=headless)

    def hear(self, method: str, params: Fields) -> None:
        thread = params.get("threadId") or params.get("thread", {}).get("id", "")
        if method == "thread/status/changed":
            with self._changed:
                before, self._states[thread] = self._states.get(thread, {}), params["status"]
                self._changed.notify_all()
            answered = before.get("activeFlags") and not params["status"].get("activeFlags")
            if thread == self.thread and answered and self._is_active(thread):
                self._report(hooks.ANSWERED)
        # Opening a thread, even one that is loaded already, announces its goal.
        shown = method in _SHOWN or (method == "thread/status/changed" and self._is_active(thread))
        if shown and not self._fixed and thread != self.thread:
            about = self._server.call("thread/read", threadId=thread)["thread"]
            if not about["ephemeral"] and not about.get("parentThreadId"):
                with self._changed:
                    self.thread = thread
                    self._changed.notify_all()
        elif method in _SHOWN and self._fixed and self._gives_way_to(thread, params.get("thread")):
            threading.Thread(target=self.report_end, daemon=True).start()
        self.steering.hear(method, params)

    def _gives_way_to(self, thread: str, started: Fields | None) -> bool:
        """Whether its terminal has left it for that thread, as after /new or /resume."""
        if thread == self.thread:
            return False
        other = started or self._server.call("thread/read", threadId=thread)["thread"]
        # A turn that was left running can announce its goal too.
        is_left_running = not started and other["status"]["type"] == "active"
        if is_left_running or other.get("ephemeral") or other.get("parentThreadId"):
            return False
        ours = terminal.port_of(self._server, self.thread)
        return bool(ours) and ours == terminal.port_of(self._server, thread)

    def _is_active(self, thread: str) -> bool:
        return self._states.get(thread, {}).get("type") == "active"

    def _report(self, hook: str) -> None:
        payload = json.dumps({"session_id": self.thread}).encode()
        with contextlib.suppress(HcomError), Client(start=False) as client:
            client.call(calls.HOOK, "codex", hook, payload, False)

    def report_end(self) -> None:
        """It has lost its terminal. A turn that was left running is the agent's last."""
        with self._changed:
            self._changed.wait_for(lambda: not self._is_active(self.thread))
        self._report("SessionEnd")

    def wait_for_thread(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.thread)

    def wait_for_change(self) -> None:
        with self._changed:
            self._changed.wait()

    def start_turn(self, words: str) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_active(self.thread), TURN_END_WAIT_S)
        words_in = [{"type": "text", "text": words}]
        self._server.call("turn/start", threadId=self.thread, input=words_in)

    def carry_mail(self, also: Callable[[], None] = lambda: None) -> None:
        """For as long as the agent lives. If another process does, not even `also` is called."""

        def begin() -> None:
            also()
            threading.Thread(target=self.steering.carry_interruptions, daemon=True).start()

        for batch in batches("codex", self.thread if self._fixed else "", begin=begin):
            try:
                self.start_turn(batch.text)
            except ServerError as error:
                note(f"waking codex: {error}")

    def follow_shared(self) -> None:
        """Take up a thread that is loaded already, on the server that Codex's terminals share."""
        status = self._server.call("thread/read", threadId=self.thread)["thread"]["status"]
        self.hear("thread/status/changed", {"threadId": self.thread, "status": status})
        listeners = self.hear, self.steering.take
        threading.Thread(target=self._server.follow, args=listeners, daemon=True).start()
        terminal.when_it_quits(self._server, self.thread, self.report_end)


def courier() -> int:
    """A hook, for sessions that have no app server of hcom's to do this."""
    payload = json.load(sys.stdin)
    thread, host = payload["session_id"], processes.nearest_program(os.getpid())
    words = locating.arguments_of(host)
    if locating.is_private_server(words) or words[:1] in (["exec"], ["e"]):
        return 0
    with contextlib.suppress(OSError):
        reachable = "app-server" in words and not platform.WINDOWS
        server = AppServer(str(locating.shared_socket(os.environ))) if reachable else None
        if server and thread in server.call("thread/loaded/list")["data"]:
            watch = ThreadFollower(server, thread)
            watch.carry_mail(watch.follow_shared)
            return 0
    # Queued text cannot be taken back, so it holds no mail: the prompt's hook brings that.
    for batch in batches("codex", thread, doorbell=True, patience=QUEUE_WAIT_S):
        argv = [psutil.Process(host).exe(), "queue", "--thread", thread, "--message", batch.text]
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace")
        if done.returncode:
            note(f"waking codex: cannot queue: {done.stderr}")
    return 0
