"""A connection to the daemon, and the one loop that repeats a request which a dying daemon cut off.

The entry point loads this module on every run, so it imports no library.
"""

import os
import time

from hcom import errors, ipc
from hcom.errors import HcomError, NotAnswering, NotRunning
from hcom.platform import hang_up, is_piped, is_terminal

# A daemon that dies this often within a few seconds of one request is being killed by it.
MAX_QUICK_RETRIES = 4
QUICK_S = 5.0
# After this much silence a command asks whether the daemon hangs, and gives that as long again.
HANG_S = 20.0

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, ParamSpec, Self, TypeVar

    from hcom.ipc.calls import Call

    P = ParamSpec("P")
    R = TypeVar("R")


def _current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def describe_process(env: "Mapping[str, str]", wanted: "list[str]") -> "dict[str, Any]":
    """The fields of `caller.Origin` for this process, with the `wanted` variables of `env`."""
    return {
        "build": ipc.build(),
        "request_id": ipc.new_id(),
        "cwd": _current_folder(),
        "env": {name: env[name] for name in env if name[:5] == "HCOM_" or name in wanted},
        "pid": os.getpid(),
        "stdin_is_terminal": is_terminal(0),
        "stdin_is_piped": is_piped(),
        "stdout_is_terminal": is_terminal(1),
        "stderr_is_terminal": is_terminal(2),
    }


def introduce(env: "Mapping[str, str]", home: str) -> "dict[str, Any]":
    """What the daemon of that folder is told of this process."""
    return describe_process(env, ipc.wanted_variables(home)) | {"home": home}


def reach(home: str) -> ipc.Channel:
    """A connection to the daemon, which is started if need be. Raises HcomError."""
    try:
        if channel := ipc.connect(home):
            return channel
    except OSError:
        pass  # Trying again, `start` puts the cause into words.
    from hcom.ipc.starter import start

    return start(home)


class Client:
    """Makes one request at a time. Closing it cancels a wait and returns any mail that it holds."""

    def __init__(
        self, home: str | None = None, *, start: bool = True, env: "Mapping[str, str] | None" = None
    ) -> None:
        self.home = home or ipc.home_dir()
        # Whether it may start a daemon; and if not, whether it may still replace an outdated one.
        self.starts, self.follows_upgrades = start, False
        # The joined agent or the bot to act as, if not whoever this process is.
        self.acts_as: str | None = None
        self.bot: str | None = None
        # Seconds after which a silent daemon raises NotAnswering.
        self.patience: float | None = None
        self._waits_on: Callable[[], bool] | None = None
        self.cancelled = False
        # Set it to make several calls count as tries of one request.
        self.request_id: bytes | None = None
        self._env = os.environ if env is None else env
        self._origin: dict[str, Any] = {}
        self._channel: ipc.Channel | None = None

    def give_up_on_a_hang(self, unless: "Callable[[], bool]" = lambda: False) -> "Self":
        """Wait for an answer only as long as the daemon answers a second connection."""
        self.patience, self._waits_on = HANG_S, lambda: self._is_only_busy() or unless()
        return self

    def _is_only_busy(self) -> bool:
        from hcom.ipc import calls

        with Client(self.home, start=False, env=self._env) as other:
            other.patience = self.patience
            try:
                other.call(calls.PING)
            except (HcomError, OSError) as error:  # One that is stopping takes no new connection.
                return not isinstance(error, NotAnswering)
        return True

    def call(self, call: "Call[P, R]", /, *args: "P.args", **kwargs: "P.kwargs") -> "R":
        """Raises HcomError with the daemon's words."""
        arguments = call.encode((args, kwargs))

        def ask(channel: ipc.Channel, origin: object) -> "Any":
            channel.send(("call", origin, call.name, *arguments))
            return channel.receive()

        answer = self.request(ask)
        if answer[0] != "ok":
            raise errors.BY_NAME.get(answer[2], HcomError)(answer[1])
        return call.decode(answer[1])

    def request(self, converse: "Callable[[ipc.Channel, dict[str, Any]], R | None]") -> "R":
        """Run `converse` with a channel and an origin, until it returns something.

        It returns None if the daemon has made way for another. Every try has the same request id.
        """
        began, request_id = time.monotonic(), self.request_id or ipc.new_id()
        quick_retries, replaced = 0, False
        while quick_retries <= MAX_QUICK_RETRIES:
            channel = self._open(self.starts or (replaced and self.follows_upgrades))
            attempt = time.monotonic()
            this_try = {"request_id": request_id, "elapsed": attempt - began, "name": self.acts_as}
            this_try |= {"bot": self.bot, "cwd": _current_folder()}  # A script may change folder.
            try:
                if (outcome := converse(channel, self._origin | this_try)) is not None:
                    return outcome
                replaced = True
            except TimeoutError:
                self.close()
                raise NotAnswering(
                    "the daemon does not answer, but may yet act on this. Run `hcom doctor`."
                ) from None
            except BaseException as error:
                if not isinstance(error, OSError if self.cancelled else ConnectionError):
                    self.close()  # Interrupted: a late answer must not reach the next request.
                    raise
            self.close()
            quick_retries = quick_retries + 1 if time.monotonic() - attempt < QUICK_S else 0
        raise HcomError(f"the daemon keeps stopping. See {os.path.join(self.home, ipc.LOG_FILE)}.")

    def cancel(self) -> None:
        """From any thread: make the request in progress, and every later one, raise HcomError."""
        self.cancelled = True
        try:
            if channel := self._channel:
                hang_up(channel.sock)
        except OSError:
            pass

    def _open(self, may_start: bool) -> ipc.Channel:
        if not (self._channel or self.cancelled):
            self._channel = reach(self.home) if may_start else ipc.connect(self.home)
            if not self._channel:
                raise NotRunning("the daemon is not running. Start it with `hcom daemon start`.")
            if self._waits_on:
                self._channel.waits_on = self._waits_on
            self._origin = introduce(self._env, self.home)
        if self.cancelled or not self._channel:  # `cancel` may have come while it connected.
            self.close()
            raise HcomError("the call was cancelled.")
        if self._channel.sock.gettimeout() != self.patience:
            self._channel.sock.settimeout(self.patience)
        return self._channel

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
