"""Other programs' processes. Each is known by its pid and its start time, as pids are reused."""

import contextlib
import functools
import os
import select
import sys
import time
from collections.abc import Collection, Sequence

import psutil

# How long a program gets to end by itself once it is told to.
GRACE_S = 3.0
RECHECK_S = 5.0
_POWERSHELLS = ("pwsh", "powershell")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "fish", "ksh", "env", "cmd", *_POWERSHELLS})


def _name(process: psutil.Process) -> str:
    return process.name().lower().removesuffix(".exe")


def _is_launcher(process: psutil.Process) -> bool:
    """On Windows, hcom.exe and a venv's python.exe stay, each as the parent of what it starts."""
    if sys.platform != "win32":
        return False
    in_venv = sys.prefix != sys.base_prefix
    is_our_python = in_venv and os.path.normcase(process.exe()) == os.path.normcase(sys.executable)
    return is_our_python or _name(process) == "hcom"


def birth(pid: int) -> float:
    """When it started, or 0 if it has gone. Setting the clock does not change this."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return 0.0
        if psutil.LINUX or psutil.MACOS:
            # The public one follows the boot time, which moves whenever the clock is corrected.
            return float(process._proc.create_time(monotonic=True))  # type: ignore[attr-defined]
        return process.create_time()
    except psutil.Error:
        return 0.0


def find(pid: int, born: float) -> psutil.Process | None:
    with contextlib.suppress(psutil.Error):
        if pid and born and abs(birth(pid) - born) < 0.005:
            return psutil.Process(pid)
    return None


def _starter(pid: int, passed_over: Collection[str] = ()) -> psutil.Process | None:
    """The closest ancestor that is no launcher, and has none of these names."""
    process = psutil.Process(pid).parent()
    while process and (_name(process) in passed_over or _is_launcher(process)):
        process = process.parent()
    return process


def nearest_program(pid: int) -> int:
    """The closest ancestor that is not a shell or a launcher, or 0."""
    with contextlib.suppress(psutil.Error):
        if process := _starter(pid, _SHELLS):
            return process.pid
    return 0


def session_leader(pid: int) -> int:
    """The first process in its terminal, or 0."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            return os.getsid(pid)
    return 0


def starter_of(pid: int, passed_over: Collection[str]) -> tuple[int, str]:
    """The pid and name of the closest ancestor that has none of these names, or 0 and ''."""
    with contextlib.suppress(psutil.Error):
        if process := _starter(pid, passed_over):
            return process.pid, _name(process)
    return 0, ""


def is_shell(name: str) -> bool:
    return name in _SHELLS


def is_run_by_powershell(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        if process := _starter(pid):
            return _name(process) in _POWERSHELLS
    return False


def has_started_shell(pid: int, since: float) -> bool:
    """Whether it, or a copy of itself, has a shell for a child that began after that time."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if sys.platform == "linux":  # Where `birth` counts from the boot.
            since += time.clock_gettime(time.CLOCK_BOOTTIME) - time.time()
        return any(
            _name(each) in _SHELLS and birth(each.pid) > since and parent.exe() == process.exe()
            for each in process.children(recursive=True)
            if (parent := each.parent())
        )
    return False


def wait_for_end(pid: int, born: float) -> None:
    """psutil alone would go on polling a process that has ended until its parent collects it."""
    # Portable builds of Python, as conda's, lack it.
    if sys.platform == "linux" and hasattr(os, "pidfd_open"):
        with contextlib.suppress(OSError), open(os.pidfd_open(pid), "rb", buffering=0) as handle:
            if find(pid, born):
                ended = select.poll()
                ended.register(handle, select.POLLIN)
                ended.poll()
            return
    while process := find(pid, born):
        with contextlib.suppress(psutil.Error):
            process.wait(RECHECK_S)


def variable(pid: int, name: str) -> str:
    """As the process was started with it, or ''."""
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).environ().get(name, "") if pid else ""
    return ""


def family(pid: int, born: float) -> list[psutil.Process]:
    """A process, and then all that it has started but this one. Empty if it has gone."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if process := find(pid, born):
            below = process.children(recursive=True)
            return [process, *(each for each in below if each.pid != os.getpid())]
    return []


def end(pid: int, born: float, grace: float = GRACE_S) -> None:
    """Ask a process to end, then end it and whatever it leaves running."""
    end_all(family(pid, born), grace)


def end_all(members: Sequence[psutil.Process], grace: float = GRACE_S) -> None:
    """The first is asked first. It may be only a launcher, so the rest get a moment too."""
    for asked, seconds in ((members[:1], grace), (members[1:], grace / 3)):
        for each in asked:
            with contextlib.suppress(psutil.Error):
                each.terminate()
        _await_end(asked, seconds)
    for each in members:
        with contextlib.suppress(psutil.Error):
            each.kill()
    _await_end(members, GRACE_S)


def _await_end(members: Sequence[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and any(e.is_running() and birth(e.pid) for e in members):
        time.sleep(0.01)


def nearest_named(pid: int, name: str) -> int:
    """The closest ancestor that is the program `name`, or a script of that name; or 0."""
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).parents():
            with contextlib.suppress(psutil.AccessDenied):  # Such as sudo, on macOS.
                if any(os.path.basename(word).startswith(name) for word in process.cmdline()[:3]):
                    return process.pid
    return 0


def command_lines_between(pid: int, ancestor: int) -> list[str]:
    """Those of the processes above one and below its `ancestor`, the closest first."""
    lines = []
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid).parent()
        while process and process.pid != ancestor:
            with contextlib.suppress(psutil.AccessDenied):
                lines.append(" ".join(process.cmdline()))
            process = process.parent()
        return lines if process else []
    return []


def listener(port: int, name: str) -> int:
    """The process whose name begins so and that listens on a TCP port, or 0."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            sockets = process.net_connections("tcp") if _name(process).startswith(name) else ()
            if any(one.status == psutil.CONN_LISTEN and one.laddr.port == port for one in sockets):
                return process.pid
    return 0


def descends_from(pid: int, ancestors: Collection[int]) -> bool:
    """A process can lose ancestors but never gain one, so only a yes needs a second look."""
    with contextlib.suppress(psutil.Error):
        born = birth(pid)
        if born and _first_ancestry(pid, born).isdisjoint(ancestors):
            return False
        return not _ancestry(pid).isdisjoint(ancestors)
    return False


def _ancestry(pid: int) -> frozenset[int]:
    return frozenset(each.pid for each in psutil.Process(pid).parents())


@functools.lru_cache(maxsize=64)
def _first_ancestry(pid: int, born: float) -> frozenset[int]:
    return _ancestry(pid)
