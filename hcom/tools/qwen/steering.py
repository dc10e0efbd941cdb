"""`python -m hcom.tools.qwen.steering FOLDER qwen...`: Qwen Code, with a child that steers it.

This process becomes Qwen Code. In a terminal, events and orders pass through two files in FOLDER.
Headless, FOLDER is `-`, and they pass through its standard output and input.

Only a prompt reaches the model unescaped. But Qwen Code puts the file that `@path` names into one,
and its terminal runs one as a command while in shell mode. So mail goes as a prompt only headless,
and with no `@`. Otherwise a fixed text starts the turn, and its hook brings the mail.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO, Any

import psutil

from hcom import platform
from hcom.ipc.hook import Asker
from hcom.platform.programs import located
from hcom.tools.courier import batches, interruptions, is_child_of
from hcom.tools.qwen import LAUNCHER

MODULE = "hcom.tools.qwen.steering"
HEADLESS = "-"
POLL_S = 0.1
# The longest that a headless Qwen Code lets a request wait.
ASK_MS = 600_000
# It then drops the request without a word, so hcom denies it a little sooner.
DENY_AFTER_S = 590.0
_TOO_LATE = "Nobody answered in ten minutes."


def main(folder: str, *argv: str) -> None:
    steerer = platform.python_module(MODULE, str(os.getpid()))
    if folder == HEADLESS:
        events, theirs_out = os.pipe()
        theirs_in, orders = os.pipe()
        first = json.dumps(sys.stdin.buffer.read().decode()).encode()
        subprocess.Popen([*steerer, folder], stdin=events, stdout=orders)
        with open(theirs_out, "wb", closefd=False) as ahead:
            ahead.write(first + b"\n")
        os.dup2(theirs_in, 0)
        os.dup2(theirs_out, 1)
    else:
        folder = tempfile.mkdtemp(prefix="run-", dir=folder)
        files = [os.path.join(folder, name) for name in ("events", "orders")]
        with open(files[0], "w+b") as events_file, open(files[1], "ab") as orders_file:
            child = [*steerer, folder]
            # In a session of its own, it outlives a closing window and can delete the files.
            subprocess.Popen(child, stdin=events_file, stdout=orders_file, start_new_session=True)
        argv = (argv[0], "--json-file", files[0], "--input-file", files[1], *argv[1:])
    platform.become(located(argv), os.environ)


def _lines(file: IO[bytes], parent: int) -> Iterator[bytes]:
    """Each whole line, for as long as Qwen Code runs."""
    line = b""
    while is_child_of(parent):
        line += file.readline()
        if line.endswith(b"\n"):
            yield line
            line = b""
        else:
            time.sleep(POLL_S)


def _in_background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _inert(words: str) -> str:
    """As a prompt, `@path` reads a file. In the terminal's shell mode, a prompt is a command."""
    return "'" + words.replace("@", "\\@").replace("'", "\u2019") + "'"


def _payload(**fields: object) -> bytes:
    return json.dumps({"session_id": "", **fields}).encode()


class QwenSteering:
    def __init__(self, headless: bool) -> None:
        self._headless, self._writing, self._asker = headless, threading.Lock(), Asker()
        self._asking: dict[str, Asker] = {}
        self._interrupted = False

    def order(self, kind: str, **fields: object) -> None:
        with self._writing:
            platform.write_whole(sys.stdout, f"{json.dumps({'type': kind, **fields})}\n".encode())

    def control(self, subtype: str, **fields: object) -> None:
        request = {"subtype": subtype, **fields}
        self.order("control_request", request_id=f"hcom-{time.monotonic_ns()}", request=request)

    def prompt(self, text: str) -> None:
        if self._headless:
            self.order("user", message={"role": "user", "content": text})
        else:
            self.order("submit", text=text)

    def wake(self) -> None:
        for batch in batches("qwen", doorbell=not self._headless, unsafe="@"):
            self.prompt(batch.text)

    def interrupt(self) -> None:
        for _ in interruptions("qwen"):
            self._interrupted = True
            self.control("interrupt")

    def hear(self, event: Any) -> None:
        match event:
            case {
                "type": "control_request",
                "request_id": key,
                "request": {"tool_name": _} as what,
            }:
                self._asking[key] = Asker()
                _in_background(self._ask, self._asking[key], key, what)
            case {"type": "control_response", "response": {"request_id": key} as response}:
                was_last = list(self._asking) == [key]
                self._withdraw(key)
                if was_last and response.get("response") == {"allowed": False}:
                    self._tell("Cancelled")  # A No in its terminal ends the turn.
            case {"type": "control_cancel_request", "request_id": key}:
                self._withdraw(key)
            case {"type": "result", "is_error": True} if self._headless:
                self._withdraw(*self._asking)
                self._cut_short(event.get("error", {}).get("message", ""))
            case {"type": "result"}:
                self._interrupted = False
                if self._headless and self._asking:  # It has given them up, and fired no hook.
                    self._withdraw(*self._asking)
                    self._tell("Cancelled")
            case {"event": {"type": "content_block_start", "content_block": {"type": "text"}}}:
                self._tell("Responding")

    def _cut_short(self, why: str) -> None:
        if self._interrupted:
            self._interrupted = False
            self._tell("Cancelled")
            return
        # After an error it saves no more turns, so it is ended, by the end of its input.
        with self._writing:
            self._tell("Cancelled", error="request failed", error_details=why)
            os._exit(0)

    def _tell(self, event: str, **fields: object) -> None:
        self._asker.ask_patiently("qwen", event, _payload(**fields))

    def _withdraw(self, *keys: str) -> None:
        for key in keys:
            if asker := self._asking.pop(key, None):
                asker.cancel()

    def _ask(self, asker: Asker, key: str, request: dict[str, Any]) -> None:
        payload = _payload(tool_name=request["tool_name"], tool_input=request["input"])
        deadline, due = threading.Timer(DENY_AFTER_S, asker.cancel), time.monotonic() + DENY_AFTER_S
        if self._headless:
            deadline.start()
        answer = json.loads(asker.ask_patiently("qwen", "Ask", payload) or "{}")
        if not answer and time.monotonic() >= due:
            answer = {"message": _TOO_LATE}
        deadline.cancel()
        asker.close()
        if not self._asking.pop(key, None):
            return
        if self._headless:  # With no answer it is no agent any more, and has nobody else to ask.
            behavior = "allow" if answer.get("allows") else "deny"
            verdict = {"behavior": behavior, "message": answer.get("message")}
            response = {"subtype": "success", "request_id": key, "response": verdict}
            self.order("control_response", response=response)
        elif "allows" in answer:
            self.order("confirmation_response", request_id=key, allowed=answer["allows"])
            if not answer["allows"]:  # That ends the turn, and takes no reason.
                self.prompt(_inert(answer["message"]))


def _launcher() -> str:
    """Its hooks name this process, which is not our parent where a shim has started it."""
    for process in psutil.Process(os.getppid()).children(recursive=True):
        with contextlib.suppress(psutil.Error, KeyError):
            return process.environ()[LAUNCHER]
    return str(os.getppid())


def steer(parent: int, folder: str) -> None:
    # It ends with Qwen Code, and has files to delete.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    steering, lines = QwenSteering(folder == HEADLESS), _lines(sys.stdin.buffer, parent)
    if folder == HEADLESS:
        prompt = json.loads(next(lines, b'""'))
        steering.control("initialize", timeout={"canUseTool": ASK_MS})
        if prompt:
            steering.prompt(prompt)
    if next(lines, None):  # Its first event shows that it takes orders.
        os.environ[LAUNCHER] = _launcher()
        _in_background(steering.wake)
        if folder == HEADLESS:
            _in_background(steering.interrupt)
    for line in lines:
        with contextlib.suppress(ValueError):  # Not all that it prints is an event.
            steering.hear(json.loads(line))
    if folder != HEADLESS:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # An orderly exit would wait for the threads that are in a call.


if __name__ == "__main__":
    steer(int(sys.argv[1]), sys.argv[2]) if sys.argv[1].isdecimal() else main(*sys.argv[1:])
