"""`hcom hook TOOL EVENT [FLAG]`: hands a hook's payload to the daemon, and prints the answer.

Whatever goes wrong, it prints nothing, exits 0 soon and writes the reason to hooks.log. It runs on
every tool call, so it imports no more than the entry point does.

`--standing` marks a persistent hook that a launch's own hooks replace. `--patient [OUTPUT]` marks
one whose agent cannot go on without an answer: it outwaits a daemon that is down, and prints OUTPUT
if the daemon has nothing to say. An EVENT in lower case is no hook: it names a function of the
tool's `courier` module, which runs in this process.
"""

import os
import sys
import time

from hcom import ipc
from hcom.errors import BadInput, HcomError
from hcom.ipc import calls
from hcom.ipc.client import Client

LOG_FILE = "hooks.log"
LOG_BYTES = 256 * 1024
# An answer takes a millisecond, so a daemon that needs this long is stuck.
PATIENCE_S = 3.0
# While the daemon is stopped or cannot start, how often to look for it.
RETRY_S = 1.0


def main(argv: list[str]) -> int:
    try:
        tool, event = argv[:2]
        if event.islower():
            from hcom import plugins

            return int(getattr(plugins.part(tool, "courier"), event)())
        asker, payload = Asker(), sys.stdin.buffer.read()
        if "HCOM_ACP_PID" in os.environ:  # hcom's ACP client runs the tool, and is its hooks.
            return 0
        if argv[2:3] == ["--patient"]:
            output = asker.ask_patiently(tool, event, payload) or "".join(argv[3:])
        else:
            output = asker.ask(tool, event, payload, "--standing" in argv[2:])
        sys.stdout.buffer.write(output.encode("utf-8", "replace"))
        sys.stdout.buffer.flush()
    except Exception as error:
        note(f"{' '.join(argv)}: {type(error).__name__}: {error}")
    return 0


class Asker:
    """Keeps its connection from one hook to the next.

    With `is_host`, this process is the agent's own and no child of it, so its parent may end.
    """

    def __init__(self, *, is_host: bool = False) -> None:
        self._client, self._is_host = Client(), is_host
        self._client.follows_upgrades = True

    def ask(self, tool: str, event: str, payload: bytes, standing: bool = False) -> str:
        client = self._client
        # A new session starts the daemon. Other hooks would undo `hcom daemon stop` at once.
        client.starts, client.patience = event == "SessionStart", PATIENCE_S
        answer = client.call(calls.HOOK, tool, event, payload, standing)
        if not answer["hold"]:
            return answer["output"]
        # A daemon that is stopped for good says so. One that dies under this wait is replaced.
        client.starts, client.patience = True, None
        return client.call(calls.HOLD, tool, event, payload)

    def ask_patiently(self, tool: str, event: str, payload: bytes) -> str:
        """Until there is an answer, `cancel` is called, or the parent ends.

        Every daemon is asked under one id, so the request's own id outlasts a restart.
        """
        parent, self._client.request_id = os.getppid(), ipc.new_id()
        try:
            while (self._is_host or os.getppid() == parent) and not self._client.cancelled:
                try:
                    return self.ask(tool, event, payload)
                except BadInput as error:
                    note(f"{tool} {event}: {error}")
                    break
                except HcomError:
                    self.close()
                    time.sleep(RETRY_S)
        finally:
            self._client.request_id = None
        return ""

    def cancel(self) -> None:
        """From any thread."""
        self._client.cancel()

    def close(self) -> None:
        self._client.close()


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
