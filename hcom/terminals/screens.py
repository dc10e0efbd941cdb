"""Reading a pane, and typing into it, through its terminal's own commands.

Nothing here passes through a shell. Before each key, hcom checks that its own launch still runs in
that very pane, as terminals reuse and reorder their ids.
"""

import os
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hcom import text
from hcom.platform import processes
from hcom.platform.programs import located
from hcom.terminals.keys import Keystroke
from hcom.terminals.panes import Pane
from hcom.terminals.presets import Reach
from hcom.terminals.script import TerminalError

COMMAND_WAIT_S = 5.0
# A key that comes sooner is taken for part of a paste or, after Esc, for a chord with Alt.
BETWEEN_KEYS_S = 0.15
MAX_SCREEN = 256 * 1024
# tmux and screen bound the length of a command.
_BYTES_AT_ONCE = 128
_GONE = "its pane is closed, or holds something else now."


@dataclass(frozen=True)
class _Driver(ABC):
    pane: Pane

    @abstractmethod
    def read(self) -> bytes: ...

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    def check(self) -> None:
        if not self.pane.is_open():
            raise TerminalError(_GONE)

    def press(self, key: Keystroke) -> None:
        self.write(key.data)

    def run(self, *argv: str, given: bytes = b"") -> bytes:
        env = {**os.environ, **self.pane.env}
        try:
            done = subprocess.run(
                located(argv, env.get("PATH")),
                input=given,
                env=env,
                capture_output=True,
                timeout=COMMAND_WAIT_S,
            )
        except subprocess.TimeoutExpired:
            raise TerminalError(f"{argv[0]} did not answer in {COMMAND_WAIT_S:g} s.") from None
        except OSError as error:
            raise TerminalError(f"cannot run {argv[0]}: {error.strerror}.") from None
        if done.returncode:
            said = (done.stderr or done.stdout).decode(errors="replace")
            raise TerminalError(f"{argv[0]} refused: {text.one_line(said)[:300]}")
        return done.stdout


def _pieces(data: bytes) -> list[bytes]:
    return [data[at : at + _BYTES_AT_ONCE] for at in range(0, len(data), _BYTES_AT_ONCE)]


class _Tmux(_Driver):
    def _tmux(self, command: str, *arguments: str) -> bytes:
        return self.run("tmux", "-u", command, "-t", self.pane.place, *arguments)

    def _fact(self, name: str) -> str:
        return self._tmux("display-message", "-p", f"#{{{name}}}").decode().strip()

    def check(self) -> None:
        super().check()
        # A window that was opened from inside tmux inherits the variables of that pane.
        if self._fact("pane_pid") != str(processes.session_leader(self.pane.pid)):
            raise TerminalError(_GONE)

    def read(self) -> bytes:
        return self._tmux("capture-pane", "-p")

    def press(self, key: Keystroke) -> None:
        if self._fact("pane_synchronized") == "1":
            raise TerminalError("its tmux window has synchronize-panes on, so others would get it.")
        self._tmux("copy-mode", "-q")  # Or the keys would scroll.
        if key.name:  # tmux knows in which form the program has asked for it.
            self._tmux("send-keys", key.name)
        else:
            self.write(key.data)

    def write(self, data: bytes) -> None:
        for piece in _pieces(data):
            self._tmux("send-keys", "-H", *piece.hex(" ").split())


class _GnuScreen(_Driver):
    def _screen(self, *arguments: str) -> bytes:
        return self.run("screen", "-S", self.pane.env["STY"], "-p", self.pane.place, *arguments)

    def check(self) -> None:
        super().check()
        if self._screen("-Q", "title").decode(errors="replace").strip() != self.pane.title:
            raise TerminalError("its screen window has been renumbered or renamed.")

    def read(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "screen")
            self._screen("-X", "hardcopy", str(path))
            self.check()  # A query is answered only after the command before it is done.
            return path.read_bytes()

    def write(self, data: bytes) -> None:
        for piece in _pieces(data):  # In octal, as screen would expand ^, $ and \.
            self._screen("-X", "stuff", "".join(f"\\{byte:03o}" for byte in piece))


class _Kitty(_Driver):
    def read(self) -> bytes:
        return self.run("kitty", "@", "get-text", "--match", f"id:{self.pane.place}")

    def write(self, data: bytes) -> None:
        self.run(
            "kitty", "@", "send-text", "--match", f"id:{self.pane.place}", "--stdin", given=data
        )


class _WezTerm(_Driver):
    def read(self) -> bytes:
        return self.run("wezterm", "cli", "get-text", "--pane-id", self.pane.place)

    def write(self, data: bytes) -> None:
        where = "--pane-id", self.pane.place
        self.run("wezterm", "cli", "send-text", *where, "--no-paste", given=data)


class _Zellij(_Driver):
    """Before 0.44 it refuses --pane-id, and could act only on the pane that has the focus."""

    def read(self) -> bytes:
        return self.run("zellij", "action", "dump-screen", "--pane-id", self.pane.place)

    def write(self, data: bytes) -> None:
        self.run("zellij", "action", "write", "--pane-id", self.pane.place, *map(str, data))


_DRIVERS: dict[Reach, type[_Driver]] = {
    Reach.TMUX: _Tmux,
    Reach.SCREEN: _GnuScreen,
    Reach.KITTY: _Kitty,
    Reach.WEZTERM: _WezTerm,
    Reach.ZELLIJ: _Zellij,
}


def _driver(pane: Pane) -> _Driver:
    if not pane.reach:
        raise TerminalError(
            f"hcom cannot reach into its terminal ({pane.terminal}). Use --terminal tmux."
        )
    return _DRIVERS[pane.reach](pane)


def read(pane: Pane) -> str:
    """What the pane shows now, as plain text."""
    driver = _driver(pane)
    driver.check()
    lines = driver.read()[-MAX_SCREEN:].decode(errors="replace").splitlines()
    return "\n".join(line.rstrip() for line in lines).strip("\n")


def press(pane: Pane, keys: Sequence[Keystroke]) -> None:
    """Returns once the program has had a moment to act on the last."""
    driver = _driver(pane)
    for done, key in enumerate(keys):
        try:
            driver.check()
            driver.press(key)
        except TerminalError as error:
            if not done:
                raise
            raise TerminalError(
                f"{done} of {len(keys)} keys were typed, and then {error}"
            ) from None
        time.sleep(BETWEEN_KEYS_S)
