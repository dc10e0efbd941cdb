"""Running a program that should be over in a moment, and ending it if it is not."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence

from hcom import platform, text

PATIENCE_S = 20.0
# Of the end of a failed program's output.
_SHOWN_BYTES = 300


class ErrandFailed(Exception):
    def __init__(self, why: str, *, timed_out: bool = False) -> None:
        super().__init__(why)
        self.timed_out = timed_out


def shell_command(line: str) -> Sequence[str]:
    if sys.platform == "win32":  # As one string, since cmd does not undo a list's quoting.
        return f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /s /c "{line}"'
    return ["/bin/sh", "-c", line]


class Errands:
    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()

    def run(self, argv: Sequence[str], env: Mapping[str, str], given: bytes = b"") -> None:
        """Its streams are files, so neither it nor a child that it leaves can block us on one."""
        folder = os.path.expanduser("~")
        try:
            with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as output:
                stdin.write(given)
                stdin.seek(0)
                started = platform.spawn_apart(argv, env, folder, stdin.fileno(), output.fileno())
                if code := self._wait(started):
                    output.seek(max(0, output.seek(0, os.SEEK_END) - _SHOWN_BYTES))
                    said = text.one_line(output.read().decode(errors="replace"))
                    raise ErrandFailed(f"exit {code}: {said}" if said else f"exit {code}")
        except (OSError, ValueError) as error:
            raise ErrandFailed(f"it could not be run: {error}") from None

    def _wait(self, process: "subprocess.Popen[bytes]") -> int:
        self._running.add(process)
        try:
            return process.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            _end(process)
            raise ErrandFailed(f"it was ended after {PATIENCE_S:g} s", timed_out=True) from None
        finally:
            self._running.discard(process)

    def close(self) -> None:
        for process in list(self._running):
            _end(process)


def _end(process: "subprocess.Popen[bytes]") -> None:
    from hcom.platform import processes

    processes.end(process.pid, processes.birth(process.pid), grace=0)
    process.wait()
