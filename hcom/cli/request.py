"""What a command has in place of its process's streams, folder and environment.

In the daemon those belong to nobody, so commands never use `print`, `click.echo`, `os.environ`,
`envvar=` or a relative path. Output is held until the command flushes or ends.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from hcom import ipc, model_text, text
from hcom.config import ConfigError, keys
from hcom.errors import HcomError, NotRunning
from hcom.ipc.caller import Caller
from hcom.ipc.client import Client
from hcom.operations.context import Context
from hcom.operations.dispatch import Operation
from hcom.platform.pipes import END_OF_INPUT

if TYPE_CHECKING:
    from hcom.chat.letters import Letter

P = ParamSpec("P")
R = TypeVar("R")
Step = tuple[str, Any]
# Sends steps to `entry.Stdio`, and returns its answer if the second argument asks for one.
Exchange = Callable[[list[Step], bool], Any]

# A wait shorter than this needs no explaining.
PATIENCE_S = 1.0
# Characters. A line that wraps cannot be rewritten.
MAX_PROGRESS = 78


class Request:
    def __init__(
        self, caller: Caller, exchange: Exchange, ctx: Context | None = None, resumed: Any = None
    ) -> None:
        """Only a command that runs in the daemon has a `ctx`."""
        self.caller = caller
        self.origin = caller.origin
        # What the last `flush` of an earlier try recorded, if the daemon died under it.
        self.resumed = resumed
        self.as_json = False
        self.argv: list[str] = []
        self._exchange = exchange
        self._ctx = ctx
        self._steps: list[Step] = []

    @cached_property
    def home(self) -> Path:
        return self._ctx.hub.home if self._ctx else Path(ipc.home_dir())

    @cached_property
    def client(self) -> Client:
        """A connection that starts the daemon on its first call."""
        return self.caller.holdings.enter_context(Client(str(self.home)).give_up_on_a_hang())

    def call(self, call: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._ctx:
            return call(self._ctx, *args, **kwargs)
        self.client.acts_as = self.caller.name
        return self.client.call(call, *args, **kwargs)

    def call_if_running(self, call: Operation[[], R]) -> R | None:
        """As `call`, but it starts no daemon, and gives None if there is none."""
        with contextlib.suppress(NotRunning), Client(str(self.home), start=False) as client:
            return client.give_up_on_a_hang().call(call)
        return None

    def is_surely_human(self) -> bool:
        """`Access.HUMAN`, for a command that needs no daemon. Without one, variables must do."""
        from hcom.operations import remote

        return self.caller.is_human and self.call_if_running(remote.is_human) is not False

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
        self._write("out", line)

    def err(self, line: str) -> None:
        self._write("err", line)

    def out_json(self, *values: object) -> None:
        """One line each."""
        self._write("out", "\n".join(map(text.json_line, values)), is_json=True)

    def _write(self, stream: str, words: str, *, is_json: bool = False) -> None:
        if self.caller.is_in_a_tool:
            words = model_text.defused(words, is_json=is_json)
        self._steps.append((stream, f"{words}\n"))

    def report(self, data: object, words: Callable[[], str]) -> None:
        """The outcome of a command: `data` under --json, else its wording."""
        if self.as_json:
            self.out_json(data)
            return
        self.out(words())
        with contextlib.suppress(ConfigError):  # The work is done, so it must not exit 1.
            if hints := self.caller.settings[keys.CLI_HINTS]:
                self.out(text.printable(hints))

    def shown(self, letter: "Letter") -> str:
        """A model is given no more than its tool shows whole, and told how to read on."""
        from hcom.sessions import prompts  # It loads the store, which a launch does without.

        return prompts.as_a_result(letter) if self.caller.is_in_a_tool else letter.render()

    def mark_sent(self, message_id: str) -> None:
        """A message is stored, so from here on the client turns an exit code of 1 into 3."""
        self._steps.append(("sent", message_id))

    def flush(self, resume: object = None) -> None:
        """Return once the client has written all output so far, or raise ConnectionError."""
        if resume is not None:
            self._steps.append(("resume", resume))
        self._send(("confirm", None), True)

    def has_input(self, seconds: float) -> bool:
        """As `platform.stdin.has_input`, of the client."""
        return bool(self._send(("has input", seconds), True))

    def unread_input(self) -> str:
        """As `platform.stdin.unread_input`, of the client."""
        return str(self._send(("unread input", None), True))

    def read(self, path: str, limit: int, pause: float | None = None) -> bytes:
        """Up to `limit` bytes of a file, or of stdin for "-", read with the client's rights.

        With `pause`, it is an error if stdin is silent for that many seconds.
        """
        if path == "-" and self.origin.stdin_is_terminal:
            self.err(f"Type or paste it, then press Enter and {END_OF_INPUT}.")
        data: bytes | str = self._send(
            ("read", (path, limit, pause) if pause else (path, limit)), True
        )
        if isinstance(data, str):
            raise HcomError(f"cannot read {'standard input' if path == '-' else path}: {data}.")
        return data

    def agrees(self, question: str) -> bool:
        """Ask a person at a terminal. For anyone else, and for any answer but yes, it is no."""
        if self.as_json or self.caller.is_in_a_tool or not self.interactive:
            return False
        self._steps.append(("out", f"{question} [y/N] "))
        answer: bytes = self._send(("line", None), True)
        return answer.strip().lower() in (b"y", b"yes")

    def patiently(self, doing: str, wait: Callable[[float], R], seconds: float) -> R:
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

    @contextlib.contextmanager
    def progress(self) -> Iterator[Callable[[str], None]]:
        """Gives a way to rewrite one line for a person, which is erased at the end."""
        shown = ""

        def show(line: str) -> None:
            nonlocal shown
            if self.origin.stderr_is_terminal and line != shown:
                self._steps.append(("err", f"\r{line:<{len(shown)}}" + "\r" * (not line)))
                shown = line
                self.flush()

        try:
            yield lambda line: show(text.one_line(line)[:MAX_PROGRESS])
        finally:
            show("")

    def finish(self, exit_code: int) -> None:
        self._send(("exit", exit_code), False)

    def _send(self, last: Step, answered: bool) -> Any:
        steps, self._steps = [*self._steps, last], []
        return self._exchange(steps, answered)
