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
# Events that are a resident process and no hook: `hcom.tools.TOOL.courier` has a function for each.
RESIDENTS = ("courier", "rewake", "resident")


def main(argv: list[str]) -> int:
    try:
        tool, event = argv[:2]
        if event in RESIDENTS:
            module = __import__(f"hcom.tools.{tool}.courier", fromlist=[event])
            return int(getattr(module, event)())
        output = _ask(tool, event, "--standing" in argv[2:])
        sys.stdout.buffer.write(output.encode("utf-8", "replace"))
        sys.stdout.buffer.flush()
    except Exception as error:
        note(f"{' '.join(argv)}: {type(error).__name__}: {error}")
    return 0


def _ask(tool: str, event: str, standing: bool) -> str:
    hook = {"tool": tool, "event": event, "payload": sys.stdin.buffer.read(), "standing": standing}
    home, caller = ipc.home_dir(), ipc.describe_caller()
    # A new session starts the daemon. Other hooks would undo `hcom daemon stop` at once.
    starts = event.lower().replace(".", "") in ("sessionstart", "sessioncreated")
    answer = None
    for _ in range(2):  # An older daemon makes way without answering.
        channel = ipc.reach(home) if starts else ipc.connect(home)
        if not channel:
            raise ConnectionError("the daemon is not running")
        channel.sock.settimeout(PATIENCE_S)
        if answer := _call(channel, caller, "sessions.hook", hook):
            break
        starts = True
    if not channel or not answer:
        raise ConnectionError("the daemon is stopping")
    if answer["hold"]:  # The agent has nothing else to do, and waits here for mail.
        channel.sock.settimeout(None)
        answer = _call(channel, caller, "sessions.hold", hook)
    return str(answer["output"])


def _call(channel: ipc.Channel, caller: object, name: str, arguments: object) -> "Any":
    channel.send(("call", caller, name, arguments))
    answer = channel.receive()
    if answer and answer[0] != "ok":
        raise ValueError(answer[1])
    return answer and answer[1]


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
