"""A systemd user unit or a launchd agent that keeps the daemon, or the web page, up across reboots.

Windows only starts it at each login. Elsewhere the service manager restarts it after a crash. It
leaves it down after `hcom daemon stop`, and after it has made way for a newer installation, whose
client starts the next one.

The file carries a digest of itself, by which hcom knows whether its user has edited it.
"""

import getpass
import hashlib
import os
import plistlib
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from hcom import platform
from hcom.errors import HcomError
from hcom.platform.files import check_writable, write_atomic
from hcom.platform.home import AUTOSTART_FILE, WEB_AUTOSTART_FILE

Commands = tuple[tuple[str, ...], ...]

_SEAL = "Written by hcom, which keeps your edits: "
_SEAL_LINE = re.compile(rf"^.*{_SEAL}(\w+).*\n".encode(), re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    path: Path
    content: bytes
    enable: Commands
    disable: Commands
    # Whether the user's services must be kept running with no login, which a server never sees.
    lingers: bool = False

    def check(self) -> None:
        """Raises HcomError if it cannot be installed."""
        if self.path.exists() and not self._is_ours():
            raise HcomError(f"{self.path} is not hcom's, and is left as it is. Rename it first.")
        if not self.is_edited():
            check_writable(self.path)

    def install(self) -> str:
        """Write it, unless it is edited, and start it. Returns what is left for the user to run."""
        self.check()
        if not self.is_edited():
            write_atomic(self.path, self.content, 0o644)
        turns_on = self.lingers and not _is_lingering()
        left = _run((*self.enable, ("loginctl", "enable-linger")) if turns_on else self.enable)
        if turns_on and not left:
            write_atomic(_linger_note(), b"hcom turned lingering on, and will turn it off.\n")
        return left

    def _is_ours(self) -> bool:
        """By its seal, or by how hcom quotes its module in a unit or in a property list."""
        marks = _SEAL.encode(), b'"hcom.daemon"', b"<string>hcom.daemon</string>"
        return any(mark in self.path.read_bytes() for mark in marks)

    def is_edited(self) -> bool:
        """One from 0.1.0 has no seal, and is unedited only if it is what would be written now."""
        if not self.path.exists():
            return False
        content = self.path.read_bytes()
        if seal := _SEAL_LINE.search(content):
            return seal[1].decode() != _digest(_SEAL_LINE.sub(b"", content))
        return content != _SEAL_LINE.sub(b"", self.content)

    def remove(self) -> str:
        """Returns what was done, for the user; or '' if it was not installed."""
        done = []
        if self.path.exists() and self._is_ours():
            done.append(f"Removed {self.path}.")
            if self.is_edited():
                done.append(f"Your edited version is kept as {self._keep_copy()}.")
            _run(self.disable)
            self.path.unlink(missing_ok=True)  # systemd removes one that is a link.
        if self.lingers and _linger_note().exists() and not self._has_siblings():
            if left := _run((("loginctl", "disable-linger"),)):
                done.append(f"Lingering is still on. Turn it off with: {left}")
            else:
                _linger_note().unlink()
                done.append("Turned lingering off again.")
        return " ".join(done)

    def _keep_copy(self) -> Path:
        copy = Path(f"{self.path}.edited")
        while copy.exists():
            copy = Path(f"{copy}.edited")
        write_atomic(copy, self.path.read_bytes())
        return copy

    def _has_siblings(self) -> bool:
        """Whether the daemon of another HCOM_DIR is installed."""
        units = (replace(self, path=each) for each in self.path.parent.glob("hcom*.service"))
        return any(each.path.exists() and each._is_ours() for each in units)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _sealed(content: bytes, comment: str = "# {}") -> bytes:
    """The seal is the second line, since XML allows nothing before its first."""
    first, _, rest = content.partition(b"\n")
    return b"\n".join([first, comment.format(_SEAL + _digest(content)).encode(), rest])


def _linger_note() -> Path:
    """Lingering is this user's on this computer, whichever HCOM_DIR turned it on."""
    return platformdirs.user_state_path() / "hcom-linger"


def _is_lingering() -> bool:
    """logind does not know a user who neither lingers nor is logged in, and then this fails."""
    asking = "loginctl", "show-user", getpass.getuser(), "--property=Linger", "--value"
    try:
        return subprocess.run(asking, capture_output=True, timeout=30).stdout.strip() == b"yes"
    except (OSError, subprocess.SubprocessError):
        return False


def unit_for(home: Path, system: str = sys.platform) -> Unit:
    name = _name_for(home)
    if system == "win32":
        start = f"from hcom.ipc import starter\nstarter.start({str(home)!a})\n"
        return _run_key(name, home / AUTOSTART_FILE, f'# Starts "hcom.daemon".\n{start}')
    argv = platform.python_module("hcom.daemon", str(home), "--foreground")
    return _service(system, name, "hcom daemon", argv)


def web_unit_for(home: Path, arguments: Sequence[str] = (), system: str = sys.platform) -> Unit:
    """For the web page. `arguments` are those of `python -m hcom.web` that follow the folder."""
    name, argv = f"{_name_for(home)}-web", platform.python_module("hcom.web", str(home), *arguments)
    if system == "win32":
        quiet = "creationflags=CREATE_NO_WINDOW, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL"
        start = f"from subprocess import *\nPopen({argv!a}, {quiet})\n"
        return _run_key(name, home / WEB_AUTOSTART_FILE, f"# Serves hcom's web page.\n{start}")
    return replace(_service(system, name, "hcom web page", argv), lingers=False)


def _name_for(home: Path) -> str:
    if home == Path.home() / ".hcom":
        return "hcom"
    return f"hcom-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}"


def _service(system: str, name: str, description: str, argv: list[str]) -> Unit:
    # Agents that another device or the page starts here are looked for on this PATH.
    search_path = os.environ.get("PATH", os.defpath)
    if system == "darwin":
        return _launchd(name, argv, search_path)
    if system == "linux":
        return _systemd(name, description, argv, search_path)
    raise HcomError("only systemd and launchd are supported. Run `hcom daemon start` at login.")


def _systemd(name: str, description: str, argv: list[str], search_path: str) -> Unit:
    def quote(word: str) -> str:
        for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("\n", "\\n")):
            word = word.replace(plain, escaped)
        return f'"{word}"'

    command = " ".join([quote(argv[0]), *(quote(word).replace("$", "$$") for word in argv[1:])])
    content = (
        f"[Unit]\nDescription={description}\n\n"
        f"[Service]\nExecStart={command}\nEnvironment={quote(f'PATH={search_path}')}\n"
        # Agents that it has started outlive it.
        "KillMode=process\nRestart=on-failure\nRestartSec=2\n\n"
        "[Install]\nWantedBy=default.target\n"
    )
    systemctl = ("systemctl", "--user")
    return Unit(
        platformdirs.user_config_path("systemd") / "user" / f"{name}.service",
        _sealed(os.fsencode(content)),
        ((*systemctl, "daemon-reload"), (*systemctl, "enable", "--now", name)),
        ((*systemctl, "disable", "--now", name),),
        lingers=True,
    )


def _launchd(name: str, argv: list[str], search_path: str) -> Unit:
    path = Path.home() / "Library" / "LaunchAgents" / f"local.{name}.plist"
    content = {
        "Label": path.stem,
        "ProgramArguments": argv,
        "EnvironmentVariables": {"PATH": search_path},
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "AbandonProcessGroup": True,
    }
    load, unload = ("launchctl", "load", "-w", str(path)), ("launchctl", "unload", str(path))
    # `load` exits 0 even when it fails, and does not start an agent that is loaded already.
    enable = load, ("launchctl", "list", path.stem), ("launchctl", "start", path.stem)
    return Unit(path, _sealed(plistlib.dumps(content), "<!-- {} -->"), enable, (unload,))


def _run_key(name: str, path: Path, content: str) -> Unit:
    start = (str(Path(sys.executable).with_name("pythonw.exe")), "-P", str(path))  # No window.
    value = (r"HKCU\Software\Microsoft\Windows\CurrentVersion\Run", "/v", name, "/f")
    add = ("reg", "add", *value, "/d", subprocess.list2cmdline(start))
    return Unit(path, _sealed(content.encode()), (add, start), (("reg", "delete", *value),))


def _run(commands: Commands) -> str:
    """Returns the commands from the first that failed, for a shell."""
    for index, command in enumerate(commands):
        try:
            subprocess.run(command, check=True, capture_output=True, timeout=30)
        except (OSError, subprocess.SubprocessError):
            return " && ".join(map(shlex.join, commands[index:]))
    return ""
