"""What a command has in place of its process's streams, folder and environment.

In the daemon those belong to nobody, so commands never use `print`, `click.echo`, `os.environ`,
`envvar=` or a relative path. Output is held until the command flushes or ends.
"""

import contextlib
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hcom import calls, ipc, text
from hcom.config import ConfigError, keys
from hcom.errors import HcomError
from hcom.ipc.client import Client, NotRunning

if TYPE_CHECKING:
    from hcom.daemon.wiring import Service
    from hcom.ipc.caller import Caller

Step = tuple[str, Any]
# Sends steps to `entry.Stdio`, and returns its answer if the second argument asks for one.
Exchange = Callable[[list[Step], bool], Any]

# A wait shorter than this needs no explaining.
PATIENCE_S = 1.0


class Request:
    def __init__(
        self,
        caller: "Caller",
        exchange: Exchange,
        service: "Service | None" = None,
        resumed: Any = None,
    ) -> None:
        self.caller = caller
        self.origin = caller.origin
        # What the last `flush` of an earlier try recorded, if the daemon died under it.
        self.resumed = resumed
        self.as_json = False
        self.argv: list[str] = []
        self._exchange = exchange
        self._service = service
        self._steps: list[Step] = []

    @property
    def service(self) -> "Service":
        """For commands in `entry.IN_DAEMON`. The others use `client`."""
        if not self._service:
            raise HcomError("--help and -h cannot be an option's value. Write --option=VALUE.")
        return self._service

    @cached_property
    def home(self) -> Path:
        return self._service.home if self._service else Path(ipc.home_dir())

    @cached_property
    def client(self) -> Client:
        """A connection that starts the daemon on its first call."""
        return self.caller.holdings.enter_context(Client(str(self.home)))

    def call(self, function: str, /, **arguments: Any) -> Any:
        """A function of `hcom.calls`, for code that both kinds of command share."""
        if self._service:
            return calls.find(function)(self._service, self.caller, **arguments)
        return self.client.call(function, **arguments)

    def call_if_running(self, function: str) -> Any:
        """As `call`, but it starts no daemon, and gives None if there is none."""
        with contextlib.suppress(NotRunning), Client(str(self.home), start=False) as client:
            return client.call(function)
        return None

    @property
    def colour(self) -> bool:
        env = self.caller.env
        wanted = not env.get("NO_COLOR") and env.get("TERM") != "dumb"
        return self.origin.stdout_is_terminal and wanted

    @property
    def interactive(self) -> bool:
        """Whether a person is at a terminal that a program can take over."""
        at_terminal = self.origin.stdin_is_terminal and self.origin.stdout_is_terminal
        return at_terminal and self.caller.env.get("TERM") != "dumb"

    def out(self, line: str) -> None:
        self._steps.append(("out", f"{line}\n"))

    def err(self, line: str) -> None:
        self._steps.append(("err", f"{line}\n"))

    def report(self, data: object, words: Callable[[], str]) -> None:
        """The outcome of a command: `data` under --json, else its wording."""
        if self.as_json:
            self.out(text.json_line(data))
            return
        self.out(words())
        with contextlib.suppress(ConfigError):  # The work is done, so it must not exit 1.
            if hints := self.caller.settings[keys.CLI_HINTS]:
                self.out(text.printable(hints))

    def flush(self, resume: object = None) -> None:
        """Return once the client has written all output so far, or raise ConnectionError."""
        if resume is not None:
            self._steps.append(("resume", resume))
        self._send(("confirm", None), True)

    def read(self, path: str, limit: int) -> bytes:
        """Up to `limit` bytes of a file, or of stdin for "-", read with the client's rights."""
        if path == "-" and self.origin.stdin_is_terminal:
            self.err("Type or paste it, then press Enter and Ctrl-D.")
        data: bytes | str = self._send(("read", (path, limit)), True)
        if isinstance(data, str):
            raise HcomError(f"cannot read {'standard input' if path == '-' else path}: {data}.")
        return data

    def patiently(self, doing: str, wait: Callable[[float], Any], seconds: float) -> Any:
        """`wait(seconds)`, telling a person what for if it does not return something soon.

        `wait` counts its seconds from the start of the request, as `Caller.deadline` does.
        """
        if self.origin.stderr_is_terminal and seconds > 2 * PATIENCE_S:
            if result := wait(PATIENCE_S):
                return result
            if time.monotonic() >= self.caller.deadline(PATIENCE_S):
                self.err(f"{doing} (Ctrl-C stops waiting)")
                self.flush()
        return wait(seconds)

    def finish(self, exit_code: int) -> None:
        self._send(("exit", exit_code), False)

    def _send(self, last: Step, answered: bool) -> Any:
        steps, self._steps = [*self._steps, last], []
        return self._exchange(steps, answered)
