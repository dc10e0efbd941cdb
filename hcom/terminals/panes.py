"""Closing what a launch opened.

Terminals reuse ids: after tmux restarts, %3 is somebody's editor. So a pane is closed only while
the script that hcom started is still running in it.
"""

import os
import subprocess
from contextlib import suppress

import msgspec
import psutil

from hcom.platform.programs import safe_folder
from hcom.terminals.presets import Reach

# For the terminal's own close command, and again for the processes to end.
CLOSE_WAIT_S = 3.0


class Pane(msgspec.Struct, frozen=True):
    """It holds no secret, and survives JSON: `msgspec.to_builtins`, `msgspec.convert`."""

    terminal: str
    pid: int  # The script's, whose child is the program. 0 if its command was only printed.
    script: str  # Random, and in that process's arguments, so a reused pid is told apart.
    id: str = ""  # The terminal's own name for the pane, where it gives one.
    close_command: str = ""
    env: dict[str, str] = {}  # What the terminal's commands need: PATH, and its socket.
    reach: Reach | None = None  # None if it cannot be read or typed into.
    title: str = ""

    @property
    def place(self) -> str:
        """What its terminal calls it, as the script saw from inside."""
        return self.env[self.reach] if self.reach else ""

    def is_open(self) -> bool:
        try:
            return bool(self.pid) and self.script in psutil.Process(self.pid).cmdline()
        except psutil.Error:
            return False


def close(pane: Pane) -> bool:
    """Close the pane, ending the program in it. False if it had already ended.

    Call this before ending the program in any other way, or a terminal that is set to keep
    finished panes will keep this one.
    """
    if not pane.pid:  # If nobody has run it, the script still holds the launch's variables.
        with suppress(OSError):
            os.unlink(pane.script)
            os.rmdir(os.path.dirname(pane.script))
    if not pane.is_open():
        return False
    with suppress(psutil.Error):
        script = psutil.Process(pane.pid)
        processes = [script, *script.children()]
        if pane.close_command:
            with suppress(subprocess.TimeoutExpired):
                subprocess.run(
                    pane.close_command,
                    shell=True,
                    cwd=safe_folder(),
                    env={**os.environ, **pane.env},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    timeout=CLOSE_WAIT_S,
                )
        # Any terminal closes a window whose program ends. The program goes first, so that the
        # script ends cleanly after it.
        for process in reversed(processes):
            _end(process)
    return True


def _end(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        process.terminate()
        process.resume()  # After Ctrl-Z it would not act on that.
        # Its parent may be slow to collect it, so a zombie counts as ended.
        for _ in range(int(CLOSE_WAIT_S / 0.01)):
            if process.status() == psutil.STATUS_ZOMBIE:
                return
            with suppress(psutil.TimeoutExpired):
                process.wait(0.01)
                return
        process.kill()
