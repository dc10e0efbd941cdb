"""A systemd user unit or a launchd agent that keeps the daemon up, across reboots too.

Windows only starts it at each login. Elsewhere the service manager restarts it after a crash. It
leaves it down after `hcom daemon stop`, and after it has made way for a newer installation, whose
client starts the next one.
"""

import hashlib
import os
import plistlib
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from hcom import platform
from hcom.errors import HcomError
from hcom.platform.files import check_writable, write_atomic
from hcom.platform.home import AUTOSTART_FILE

Commands = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Unit:
    path: Path
    content: bytes
    enable: Commands
    disable: Commands

    def check(self) -> None:
        """Raises HcomError if it cannot be installed."""
        if self.path.exists() and not self._is_ours():
            raise HcomError(f"{self.path} is not hcom's, and is left as it is. Rename it first.")
        check_writable(self.path)

    def install(self) -> str:
        """Write and start it. Returns what is left for the user to run, if anything is."""
        self.check()
        write_atomic(self.path, self.content, 0o644)
        return _run(self.enable)

    def _is_ours(self) -> bool:
        """By how hcom quotes its module in a unit, or in a property list."""
        content = self.path.read_bytes()
        return b'"hcom.daemon"' in content or b"<string>hcom.daemon</string>" in content

    def remove(self) -> bool:
        if not (self.path.exists() and self._is_ours()):
            return False
        _run(self.disable)
        self.path.unlink()
        return True


def unit_for(home: Path, system: str = sys.platform) -> Unit:
    argv = platform.python_module("hcom.daemon", str(home), "--foreground")
    name = "hcom"
    if home != Path.home() / ".hcom":
        name += f"-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}"
    # Agents that another device starts here are looked for on this PATH.
    search_path = os.environ.get("PATH", os.defpath)
    if system == "darwin":
        return _launchd(name, argv, search_path)
    if system == "linux":
        return _systemd(name, argv, search_path)
    if system == "win32":
        return _run_key(name, home)
    raise HcomError("only systemd and launchd are supported. Run `hcom daemon start` at login.")


def _systemd(name: str, argv: list[str], search_path: str) -> Unit:
    def quote(word: str) -> str:
        for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("\n", "\\n")):
            word = word.replace(plain, escaped)
        return f'"{word}"'

    command = " ".join([quote(argv[0]), *(quote(word).replace("$", "$$") for word in argv[1:])])
    content = (
        "[Unit]\nDescription=hcom daemon\n\n"
        f"[Service]\nExecStart={command}\nEnvironment={quote(f'PATH={search_path}')}\n"
        # Agents that it has started outlive it.
        "KillMode=process\nRestart=on-failure\nRestartSec=2\n\n"
        "[Install]\nWantedBy=default.target\n"
    )
    systemctl = ("systemctl", "--user")
    return Unit(
        platformdirs.user_config_path("systemd") / "user" / f"{name}.service",
        os.fsencode(content),
        (
            (*systemctl, "daemon-reload"),
            (*systemctl, "enable", "--now", name),
            # Without this a user's units wait for a login, which a server never sees.
            ("loginctl", "enable-linger"),
        ),
        ((*systemctl, "disable", "--now", name),),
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
    return Unit(path, plistlib.dumps(content), (load,), (unload,))


def _run_key(name: str, home: Path) -> Unit:
    path = home / AUTOSTART_FILE
    content = (
        f'# Starts "hcom.daemon".\nfrom hcom.ipc import starter\nstarter.start({str(home)!a})\n'
    )
    start = (str(Path(sys.executable).with_name("pythonw.exe")), "-P", str(path))  # No window.
    value = (r"HKCU\Software\Microsoft\Windows\CurrentVersion\Run", "/v", name, "/f")
    add = ("reg", "add", *value, "/d", subprocess.list2cmdline(start))
    return Unit(path, content.encode(), (add, start), (("reg", "delete", *value),))


def _run(commands: Commands) -> str:
    """Returns the commands from the first that failed, for a shell."""
    for index, command in enumerate(commands):
        try:
            subprocess.run(command, check=True, capture_output=True, timeout=30)
        except (OSError, subprocess.SubprocessError):
            return " && ".join(map(shlex.join, commands[index:]))
    return ""
