"""The script that carries a launch into a terminal, and the placeholders that stand for it.

A terminal's command may pass through a shell, AppleScript and tmux, each with its own quoting. So
users' text goes only into the script, and a placeholder expands only to characters that mean
nothing to any of them.
"""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hcom import platform, text
from hcom.config import keys
from hcom.config.kinds import VARIABLE_NAME
from hcom.errors import HcomError
from hcom.terminals.presets import Reach

# How a later process finds the terminal that a script ran in.
LOCATING_VARIABLES = (
    "TMUX",
    "KITTY_LISTEN_ON",
    "WEZTERM_UNIX_SOCKET",
    "ZELLIJ_SESSION_NAME",
    "STY",
    "SCREENDIR",
    "ZELLIJ_SOCKET_DIR",
    "TMPDIR",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    *(each.value for each in Reach),
)

_FOLDER_PREFIX = "hcom-launch-"
_PLAIN = re.compile(r"[\w.:\\~-]+" if platform.WINDOWS else r"[\w./-]+", re.ASCII)
# `${cwd}` belongs to the shell, and `#{title}` to tmux.
_PLACEHOLDER = re.compile(r"(?<![$#])\{(script|cmd|cwd|title)\}")
# The script sets the variables, so {env} vanishes, with whatever joined it to the command.
_ENV = re.compile(r"(\bexport\s+)?(?<![$#])\{env\}\s*(&&|&|;)?\s*")
_HOLD = "Press Enter to close."
# It calls itself, because bash leaves a loop when a job in it is suspended.
_CONTINUE = """\
go_on() {
  [ "$status" -gt 128 ] || return
  case $(kill -l "$status" 2>/dev/null) in *STOP | *TSTP | *TTIN | *TTOU) ;; *) return ;; esac
  printf '\\nhcom: suspended. Press Enter to go on. '
  read -r _
  fg >/dev/null
  status=$?
  go_on
}
go_on
"""


class TerminalError(HcomError):
    """A terminal is unknown or missing, or did not start the program."""


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # To add.
    unset: Collection[str] = ()  # To remove. `env` wins over it.
    cwd: str | Path = "."
    title: str = "hcom"

    def __post_init__(self) -> None:
        if any("\0" in word for word in (*self.argv, *self.env.values(), str(self.cwd))):
            raise TerminalError("a program cannot be given text that holds a NUL character.")
        for name in (*self.env, *self.unset):
            if not VARIABLE_NAME.fullmatch(name):
                raise TerminalError(f"{name!r} cannot be the name of an environment variable.")

    @property
    def folder(self) -> str:
        return os.path.abspath(self.cwd)

    @property
    def removed(self) -> list[str]:
        return sorted({*self.unset, *keys.SECRET_VARIABLES})

    def inherited(self, environ: Mapping[str, str]) -> dict[str, str]:
        """What may pass from `environ` to the program, and so to a terminal started for it."""
        removed = self.removed
        return {name: value for name, value in environ.items() if name not in removed}


@dataclass(frozen=True)
class StartReport:
    """What a script reports once it runs."""

    pid: int
    location: dict[str, str]


class Script:
    """One launch's private folder, with the script in it. The script deletes itself as it starts.

    In a window it also reports its start, and stays open after a failure so that it can be read.
    """

    def __init__(self, launch: Launch, scripts_dir: Path, *, in_window: bool) -> None:
        self.launch = launch
        self.folder = _new_folder(scripts_dir, plain=in_window or platform.WINDOWS)
        self.path = self.folder / ("launch.cmd" if platform.WINDOWS else "launch.sh")
        self._report = self.folder / "report"
        write = batch_source if platform.WINDOWS else shell_source
        source = write(launch, self.path, self._report if in_window else None)
        self.path.write_bytes(os.fsencode(source))
        self.path.chmod(0o700)

    @property
    def command(self) -> str:
        # Naming the shell makes it run from a file system that is mounted noexec.
        return str(self.path) if platform.WINDOWS else f"/bin/sh {shlex.quote(str(self.path))}"

    def expand(self, template: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self._value(found[1]), _ENV.sub("", template))

    def report(self) -> StartReport | None:
        """None until the script has started."""
        if self.path.exists() or not self._report.exists():
            return None
        pid, *values = os.fsdecode(self._report.read_bytes()).split("\0")
        found = zip(LOCATING_VARIABLES, values, strict=False)
        return StartReport(int(pid), {name: value for name, value in found if value})

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _value(self, placeholder: str) -> str:
        if placeholder == "title":
            return re.sub(r"[^\w-]+", "_", self.launch.title).strip("_-")[:40] or "hcom"
        if placeholder == "cwd":
            return self._plain_cwd()
        return self.command if placeholder == "cmd" else str(self.path)

    def _plain_cwd(self) -> str:
        if _PLAIN.fullmatch(self.launch.folder):
            return self.launch.folder
        link = self.folder / "cwd"
        with suppress(OSError):  # It is there already, or this is Windows, where few may link.
            link.symlink_to(self.launch.folder, target_is_directory=True)
        return str(link if link.exists() else self.folder.parent)


def runs_the_script(template: str) -> bool:
    return bool({"script", "cmd"} & set(_PLACEHOLDER.findall(template)))


def _new_folder(scripts_dir: Path, *, plain: bool) -> Path:
    """A private folder under `scripts_dir`, where old ones expire.

    If its path must be `plain` and that one would need quoting, it is in a temporary folder.
    """
    shared = os.path.expandvars(r"%PUBLIC%") if platform.WINDOWS else "/tmp"
    wanted = os.path.abspath(scripts_dir)
    parent = next(filter(_PLAIN.fullmatch, (wanted, tempfile.gettempdir())), shared)
    if parent == wanted or not plain:
        parent = wanted
        platform.make_private_dir(parent)
    folder = Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX, dir=parent))
    platform.make_private_dir(folder)  # On Windows, older Pythons let it inherit from its parent.
    return folder


def shell_source(launch: Launch, path: Path, report: Path | None) -> str:
    quote = shlex.quote
    # A subshell keeps the launch's variables, PATH above all, from the lines that follow it.
    program = [
        f"cd {quote(launch.folder)} || exit 1",
        f"unset {' '.join(launch.removed)}",
        *(f"export {name}={quote(value)}" for name, value in launch.env.items()),
        f"exec {shlex.join(launch.argv)}",
    ]
    if report is None:
        lines = [f"rm -f {quote(str(path))}", f"rmdir {quote(str(path.parent))}", *program]
    else:
        location = " ".join(f'"${name}"' for name in LOCATING_VARIABLES)
        name = quote(text.one_line(launch.argv[0]))
        lines = [
            f"printf '%s\\0' $$ {location} > {quote(str(report))}",
            f"command -p rm -f {quote(str(path))}",
            f"[ -t 1 ] && printf '\\033]2;%s\\007' {quote(text.one_line(launch.title))}",
            "trap : INT  # Ctrl-C is for the program.",
            "# With no job control, a program that suspends itself could never be continued.",
            "[ -t 0 ] && set -m",
            "# A shell prints the text of a job that stops, so the variables are kept out of that.",
            "agent() {",
            *program,
            "}",
            "(agent)",
            "status=$?",
            *_CONTINUE.splitlines(),
            "# Above 127 it was told to stop, which is no failure.",
            'if [ "$status" -gt 0 ] && [ "$status" -lt 128 ]; then',
            f"  printf '\\nhcom: %s ended with status %s. {_HOLD}' {name} \"$status\"",
            "  read -r _",
            "fi",
            "# Some terminals keep a window whose program did not return 0.",
            "exit 0",
        ]
    return "\n".join(["#!/bin/sh", *lines, ""])


def batch_source(launch: Launch, path: Path, report: Path | None) -> str:
    """For Windows. cmd cannot quote all text, so it hands the rest to Python.

    Python skips the first line, and takes cmd's others for a string. Without `chcp`, cmd would read
    Python's path, which often holds its user's name, in the console's old code page.
    """
    return f"""\
@echo off{"" if sys.executable.isascii() else " & chcp 65001 >nul"}\r
rem = r\"""\r
"{sys.executable.replace("%", "%%")}" -I -x "%~f0" & exit /b\r
\"""\r
import os, shutil, signal, subprocess
report, argv = {report and str(report)!a}, {list(launch.argv)!a}
if report:
    with open(report, "w") as file:
        file.write(str(os.getpid()))
# A deleted file keeps its name for as long as another program has it open.
os.rename({str(path)!a}, old := {f"{path}.old"!a})
os.remove(old)
if not report:
    shutil.rmtree(os.path.dirname(old), ignore_errors=True)
for name in {launch.removed!a}:
    os.environ.pop(name, None)
os.environ.update({dict(launch.env)!a})
signal.signal(signal.SIGINT, lambda *_: None)
try:
    program = shutil.which(argv[0]) or argv[0]
    status = subprocess.call([program, *argv[1:]], cwd={launch.folder!a})
except OSError as error:
    print(error)
    status = 127
if status and report:
    input(f"hcom: {{argv[0]}} ended with status {{status}}. {_HOLD}")
"""
