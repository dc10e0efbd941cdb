"""What lets one test run on Linux, macOS, Windows and Wine. Each skip names what is lacking."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path, PureWindowsPath

import psutil
import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and "WINEPREFIX" in os.environ
KILL = signal.SIGTERM if WINDOWS else signal.SIGKILL

needs_sh = pytest.mark.skipif(WINDOWS, reason="Windows has no Unix shell")
needs_modes = pytest.mark.skipif(WINDOWS, reason="Windows has no Unix file modes")
moves_open_files = pytest.mark.skipif(WINDOWS, reason="Windows moves or deletes no file in use")
needs_links = pytest.mark.skipif(WINE, reason="Wine makes no symbolic links")
needs_namespaces = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has namespaces")


@contextlib.contextmanager
def pseudo_terminal():
    """The descriptors of its two ends: ours, and the one for a program."""
    if WINDOWS:
        pytest.skip("Windows has no Unix terminals")
    ends = os.openpty()
    try:
        yield ends
    finally:
        for end in ends:
            os.close(end)


def let_others_read(path):
    if not WINDOWS:
        path.chmod(0o755 if path.is_dir() else 0o644)
        return
    import win32security as security

    from hcom.platform import windows_access

    rules = security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        f"D:(A;;FA;;;{windows_access.user()})(A;;FR;;;WD)", security.SDDL_REVISION_1
    )
    security.SetFileSecurity(str(path), security.DACL_SECURITY_INFORMATION, rules)


def descriptors(pid):
    """How many it has open. On Windows only sockets, since its handles include threads and more."""
    process = family(pid)[-1]
    return len(process.net_connections()) if WINDOWS else process.num_fds()


def family(pid):
    """On Windows, a program that was started is a launcher and the Python below it."""
    members = [psutil.Process(pid)]
    while WINDOWS and Path(members[-1].exe()).parent == Path(sys.executable).parent:
        if not (children := members[-1].children()):
            break
        members += children
    return members


@contextlib.contextmanager
def frozen(process):
    """Keep a process from running. It is a pid, or what started one."""
    borrowed = isinstance(process, LinuxProcess)
    members = [process] if borrowed else family(getattr(process, "pid", process))
    for each in members:
        each.suspend()
    try:
        yield
    finally:
        for each in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.resume()


def servers_path(path):
    """As a server names it in its arguments and settings. Under Wine, that is a Linux program."""
    return PureWindowsPath(path).as_posix().removeprefix("Z:") if WINE else str(path)


class LinuxProcess:
    """Enough of Popen for a Linux server under Wine, which starts one but gives no handle to it."""

    def __init__(self, command, log):
        note = log.with_suffix(".pid")
        note.write_text("")
        script = 'echo $$ >"$1"; log=$2; shift 2; exec "$@" </dev/null >>"$log" 2>&1'
        self._shell(script, *map(servers_path, (note, log, *command)))
        while not note.read_text():
            time.sleep(0.01)
        self.pid = int(note.read_text())

    @staticmethod
    def _shell(script, *arguments):
        import _winapi

        line = subprocess.list2cmdline(["sh", "-c", script, "sh", *arguments])
        start = subprocess.STARTUPINFO()
        _winapi.CreateProcess(r"Z:\bin\sh", line, None, None, False, 0, None, "Z:\\", start)

    def _state(self):
        try:
            return Path(f"Z:/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[0]
        except (OSError, IndexError):
            return "Z"

    def _signal(self, name):
        if self.poll() is None:
            self._shell(f"kill -{name} {self.pid} 2>/dev/null")

    def poll(self):
        return 0 if self._state() == "Z" else None

    def wait(self, timeout=30):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.01)

    def terminate(self):
        self._signal("TERM")

    def kill(self):
        self._signal("KILL")

    def suspend(self):
        self._signal("STOP")
        while self._state() not in "TZ":
            time.sleep(0.01)

    def resume(self):
        self._signal("CONT")
