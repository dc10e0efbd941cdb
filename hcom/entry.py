"""The `hcom` executable.

Frequent commands run in the daemon, and this process only lends them its arguments and standard
streams. Every import here is paid on each run: a test keeps the list short.
"""

import os
import sys

from hcom.commands import SHORT_FORMS, runs_in_a_running_daemon, runs_in_daemon
from hcom.errors import EXIT_SENT, HcomError, NotRunning, sent_already
from hcom.ipc import Channel
from hcom.ipc.client import Client
from hcom.platform import WINDOWS, read_whole, write_utf8, write_whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_STILL_SENDING = (
    "hcom: the daemon does not answer. Still waiting, to send this once it does or has been "
    "replaced. Run `hcom doctor` in another terminal.\n"
)


class Stdio:
    """Carries out a command's steps on this process's streams and files."""

    def __init__(self) -> None:
        self.resume: Any = None
        self.exit_code: int | None = None
        # The exit code of a failure. A script that sees 1 may safely send its message again.
        self.failure = 1
        # The id of the message that this command has sent.
        self.stored = ""
        self._reads: dict[str, bytes | str] = {}

    def perform(self, steps: "list[tuple[str, Any]]") -> "Any":
        """Returns the answer to the last step, or None if it wants none."""
        answer: Any = None
        for step, value in steps:
            if step == "out":
                self._write(sys.stdout, value)
            elif step == "err":
                self._write(sys.stderr, value)
            elif step == "resume":  # Reached only when all the output before it is written.
                self.resume = value
            elif step == "confirm":
                answer = True
            elif step == "read":
                answer = self._read(*value)
            elif step == "has input":
                from hcom.platform.stdin import has_input

                answer = has_input(value)
            elif step == "unread input":
                from hcom.platform.stdin import unread_input

                answer = unread_input()
            elif step == "line":
                answer = sys.stdin.buffer.readline()
            elif step == "sent":
                self.failure, self.stored = EXIT_SENT, value
            elif step == "exit":
                if value == 1 and self.stored:
                    self._write(sys.stderr, f"{sent_already(self.stored)}\n")
                self.exit_code = self.failure if value == 1 else value
        return answer

    def _write(self, stream: "Any", text: str) -> None:
        try:
            write_whole(stream, text.encode("utf-8", "backslashreplace"))
        except BrokenPipeError:
            os._exit(self.failure)
        except (OSError, AttributeError) as error:  # A closed stream is None.
            raise HcomError(f"cannot write the output: {error}") from None

    def _read(self, path: str, limit: int, pause: float = 0) -> bytes | str:
        """Up to `limit` bytes, or why not. Kept for a retry, since a pipe reads only once."""
        if path == "-" and sys.stdin is None:  # Its descriptor may now be the daemon's socket.
            return "it is closed"
        if pause and path not in self._reads:
            from hcom.platform.stdin import read_while_flowing

            self._reads[path] = read_while_flowing(limit, pause)
        if path not in self._reads:
            try:
                with open(0 if path == "-" else path, "rb", 0, closefd=path != "-") as file:
                    self._reads[path] = read_whole(file, limit)
            except OSError as error:
                self._reads[path] = str(error.strerror)
        return self._reads[path]


def run_in_daemon(argv: list[str], stdio: Stdio, *, start: bool = True) -> int:
    """Run a command there. If the daemon dies or is replaced, the next one carries on with it."""

    def receive(channel: Channel) -> "Any":
        try:
            return channel.receive()
        except ConnectionError:
            if argv[0] == "send":  # The daemon may have stored the message before it died.
                stdio.failure = EXIT_SENT
            raise

    def converse(channel: Channel, origin: object) -> int | None:
        channel.send(("run", origin, argv, stdio.resume))
        while (steps := receive(channel)) is not None:
            answer = stdio.perform(steps)
            if stdio.exit_code is not None:
                break
            if answer is not None:
                channel.send(answer)
        return stdio.exit_code

    def must_go_on() -> bool:
        """No exit code would be true of a message that may or may not be stored."""
        if is_in_doubt := argv[0] == "send" and not stdio.stored:
            stdio.perform([("err", _STILL_SENDING)])
        return is_in_doubt

    client = Client(start=start).give_up_on_a_hang(unless=must_go_on)
    client.follows_upgrades = True
    return client.request(converse)


def _take_subagent(argv: list[str]) -> None:
    """Move the flag that `tools.shell.as_subagent` added into the environment."""
    for word in reversed(argv[1:3]):  # If there are two, hcom added the first, so it wins.
        if word.startswith("--subagent="):
            os.environ["HCOM_SUBAGENT"] = word.partition("=")[2]
            argv.remove(word)


def main() -> "NoReturn":
    argv = sys.argv[1:]
    if argv[:1] == ["hook"]:
        from hcom.ipc import hook

        os._exit(hook.main(argv[1:]))
    write_utf8()
    if WINDOWS:  # For what libraries start by name, such as an editor. See `platform.programs`.
        os.putenv("NoDefaultCurrentDirectoryInExePath", "1")
    _take_subagent(argv)
    if argv and argv[0] in SHORT_FORMS:
        argv[:1] = SHORT_FORMS[argv[0]]
    stdio = Stdio()
    try:
        if runs_in_daemon(argv):
            os._exit(run_in_daemon(argv, stdio))  # All output is flushed; finalising costs 1 ms.
        if runs_in_a_running_daemon(argv):
            try:  # noqa: SIM105 - importing contextlib would cost more than the command
                os._exit(run_in_daemon(argv, stdio, start=False))
            except (NotRunning, OSError):
                pass
        if argv == ["mcp"]:  # One lives beside every agent, so it does without click.
            from hcom.ipc.mcp_pipe import Pipe

            Pipe(None).run()
            os._exit(0)
        if not argv and "_HCOM_COMPLETE" in os.environ:
            from hcom.cli.completion import complete

            complete()
            sys.exit(0)
        from hcom.cli import run_here

        sys.exit(run_here(argv, stdio.perform))
    except HcomError as error:
        try:
            also = [sent_already(stdio.stored)] if stdio.stored else []
            print(f"hcom: {error}", *also, sep="\n", file=sys.stderr, flush=True)
        finally:  # Standard error may be unwritable too.
            os._exit(stdio.failure)
    except KeyboardInterrupt:
        os._exit(130)
