"""`hcom hook TOOL EVENT [--standing]`: hands a hook's payload to the daemon, and prints the answer.

Whatever goes wrong, it prints nothing, exits 0 soon and writes the reason to hooks.log. It runs on
every tool call, so it imports no more than the entry point does.

`--standing` marks a persistent hook that a launch's own hooks replace.
"""

import os
import sys
import time

from hcom import ipc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOG_FILE = "hooks.log"
LOG_BYTES = 256 * 1024
# An answer takes a millisecond, so a daemon that needs this long is stuck.
PATIENCE_S = 3.0
MAX_TRIES = 3
# Events that run in this process: `hcom.tools.TOOL.courier` has a function for each.
RESIDENTS = ("courier", "rewake", "resident", "options")


def main(argv: list[str]) -> int:
    try:
        tool, event = argv[:2]
        if event in RESIDENTS:
            module = __import__(f"hcom.tools.{tool}.courier", fromlist=[event])
            return int(getattr(module, event)())
        output = Asker().ask(tool, event, sys.stdin.buffer.read(), "--standing" in argv[2:])
        sys.stdout.buffer.write(output.encode("utf-8", "replace"))
        sys.stdout.buffer.flush()
    except Exception as error:
        note(f"{' '.join(argv)}: {type(error).__name__}: {error}")
    return 0


class Asker:
    """Keeps its connection from one hook to the next."""

    def __init__(self) -> None:
        self._home, self._caller = ipc.home_dir(), ipc.describe_caller()
        self._channel: ipc.Channel | None = None

    def ask(self, tool: str, event: str, payload: bytes, standing: bool = False) -> str:
        hook = {"tool": tool, "event": event, "payload": payload, "standing": standing}
        caller = self._caller | {"request_id": ipc.new_id()}
        # A new session starts the daemon. Other hooks would undo `hcom daemon stop` at once.
        starts = event == "SessionStart"
        answer = self._call(caller, "sessions.hook", hook, starts, PATIENCE_S)
        if answer["hold"]:  # The agent has nothing else to do, and waits here for mail.
            answer = self._call(caller, "sessions.hold", hook, False, None)
        return str(answer["output"])

    def _call(
        self, caller: object, name: str, hook: object, starts: bool, patience: float | None
    ) -> "Any":
        for _ in range(MAX_TRIES):
            channel, self._channel = self._channel, None
            channel = channel or (ipc.reach if starts else ipc.connect)(self._home)
            if not channel:
                raise ConnectionError("the daemon is not running")
            answer = None
            try:
                channel.sock.settimeout(patience)
                channel.send(("call", caller, name, hook))
                answer = channel.receive()
            except ConnectionError:
                # A daemon that is stopped for good says so. This one died under a waiting agent.
                starts = starts or patience is None
                continue
            finally:
                if not answer:
                    channel.close()
            if answer:
                self._channel = channel
                if answer[0] != "ok":
                    raise ValueError(answer[1])
                return answer[1]
            starts = True  # It made way for a newer installation.
        raise ConnectionError("the daemon keeps stopping")


def note(line: str) -> None:
    path = os.path.join(ipc.home_dir(), LOG_FILE)
    try:
        with open(path, "a", encoding="utf-8", errors="replace") as log:
            log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {' '.join(line.split())[:1000]}\n")
            full = log.tell() > LOG_BYTES
        if full:
            os.replace(path, f"{path}.1")
    except OSError:
        pass
