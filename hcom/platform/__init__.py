"""Sockets, locks, streams, starting processes and limits, on Unix and on Windows.

The entry point loads this module on every run, so the rest is imported where it is used.
"""

import _socket
import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    import subprocess
    from collections.abc import Mapping, Sequence
    from pathlib import Path
    from typing import Any, NoReturn

WINDOWS = sys.platform == "win32"
# sun_path holds 104 bytes on macOS and 108 on Linux, with the final NUL.
MAX_SOCKET_PATH = 100
# Each waiting client costs four descriptors, and macOS starts a process with 256.
WANTED_DESCRIPTORS = 8192


def system() -> str:
    """The key to a table that has a row for each system: linux, darwin or win32."""
    return sys.platform


class locked:
    """Hold an exclusive lock on `path`, which the system frees if the process dies.

    With `wait=False`, entering raises BlockingIOError when another process holds it.
    """

    def __init__(self, path: "Path | str", *, wait: bool = True, folder: bool = False) -> None:
        self._path, self._wait = path, wait
        self._flags = os.O_RDONLY if folder else os.O_RDWR | os.O_CREAT

    def __enter__(self) -> None:
        self._fd = os.open(self._path, self._flags, 0o600)
        try:
            self._acquire()
        except BaseException:
            os.close(self._fd)
            raise

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)

    def _acquire(self) -> None:
        if sys.platform == "win32":
            import msvcrt

            while True:  # LK_LOCK gives up after ten seconds.
                try:
                    msvcrt.locking(self._fd, msvcrt.LK_LOCK if self._wait else msvcrt.LK_NBLCK, 1)
                    return
                except OSError:
                    if not self._wait:
                        raise BlockingIOError from None
        else:
            import fcntl

            fcntl.flock(self._fd, fcntl.LOCK_EX | (0 if self._wait else fcntl.LOCK_NB))


def connect(address: str) -> _socket.socket:
    """Open a connection to an address that `listen` returned."""
    target: str | tuple[str, int]
    if sys.platform == "win32":
        sock, target = _socket.socket(_socket.AF_INET), ("127.0.0.1", int(address))
        sock.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
    else:
        # After a reboot, another user can take a path in a shared runtime folder.
        if os.stat(address).st_uid != os.geteuid():
            raise ConnectionRefusedError(f"{address} belongs to another user")
        sock, target = _socket.socket(_socket.AF_UNIX), address
    try:
        sock.connect(target)
    except OSError:
        sock.close()
        raise
    return sock


def hang_up(sock: _socket.socket) -> None:
    """End a connection, and wake the thread that is waiting on it."""
    sock.shutdown(_socket.SHUT_RDWR)
    if sys.platform == "win32":  # There it would wait on until the other end acts.
        import ctypes

        ctypes.windll.kernel32.CancelIoEx(ctypes.c_void_p(sock.fileno()), None)


def listen(home: "Path") -> "tuple[socket.socket, str]":
    """A listening socket for this user's processes, and its address."""
    import socket

    if sys.platform == "win32":
        server = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return server, str(server.getsockname()[1])
    path = home / "daemon.sock"
    if len(os.fsencode(path)) > MAX_SOCKET_PATH:
        import hashlib

        import platformdirs

        folder = platformdirs.user_runtime_path("hcom")
        make_private_dir(folder)
        path = folder / f"{hashlib.sha256(os.fsencode(home)).hexdigest()[:16]}.sock"
    path.unlink(missing_ok=True)
    server = socket.create_server(str(path), family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
    return server, str(path)


def is_listening(address: str) -> bool:
    return sys.platform == "win32" or os.path.exists(address)


def stop_listening(server: "socket.socket", address: str) -> None:
    server.close()
    if sys.platform != "win32" and os.path.lexists(address):
        os.unlink(address)


def make_private_dir(path: "Path | str") -> None:
    """Make `path` a folder that only this user can enter."""
    os.makedirs(path, 0o700, exist_ok=True)
    refusal = PermissionError(0, "the folder is shared or belongs to another user", str(path))
    if sys.platform == "win32":
        from hcom.platform import windows_access

        if not windows_access.is_ours(str(path)):
            raise refusal
        if windows_access.admits_others(str(path)):
            windows_access.shut_out_others(str(path))
    else:
        found = os.stat(path)
        if found.st_uid != os.geteuid() or found.st_mode & stat.S_ISVTX:
            raise refusal
        if found.st_mode & 0o077:
            os.chmod(path, 0o700)


def python_module(name: str, *arguments: str) -> list[str]:
    """The argv that runs a module of this installation, whatever the folder and PATH hold."""
    return [sys.executable, "-P", "-m", name, *arguments]


def spawn_detached(argv: "Sequence[str]", env: "Mapping[str, str]") -> "subprocess.Popen[bytes]":
    """Start a process with no terminal, folder or session of ours. Its output is one pipe."""
    import subprocess

    return spawn_apart(argv, env, os.path.abspath(os.sep), subprocess.DEVNULL, subprocess.PIPE)


def spawn_apart(
    argv: "Sequence[str]",
    env: "Mapping[str, str]",
    cwd: str,
    stdin: int,
    output: int,
    held: "Sequence[int]" = (),
) -> "subprocess.Popen[bytes]":
    """Start a process that outlives our terminal, and keeps the descriptors `held` open."""
    import subprocess

    apart: Any = {"start_new_session": True, "pass_fds": held}
    if sys.platform == "win32":
        import msvcrt

        handles = [msvcrt.get_osfhandle(each) for each in held]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        # With no console at all, each program that it starts would get a visible one.
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
        apart = {"creationflags": flags, "startupinfo": inherited}
    return subprocess.Popen(
        argv, env=env, cwd=cwd, stdin=stdin, stdout=output, stderr=subprocess.STDOUT, **apart
    )


def parent_pid() -> int:
    """The program that started this one."""
    if sys.platform == "win32":
        from hcom.platform.processes import nearest_program

        return nearest_program(os.getpid())
    return os.getppid()


def leave_parent() -> None:
    """Stop being our starter's child: agents' tools kill whole process trees."""
    if sys.platform != "win32" and os.fork():
        os._exit(0)


def reap_starter(process: "subprocess.Popen[bytes]") -> None:
    """Collect the process that `leave_parent` ended."""
    if sys.platform != "win32":
        process.wait()


def raise_descriptor_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = WANTED_DESCRIPTORS
        if hard != resource.RLIM_INFINITY:
            wanted = min(wanted, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def become(argv: "Sequence[str]", env: "Mapping[str, str]") -> "NoReturn":
    """Hand this process and its terminal over to a program."""
    import signal

    if sys.platform == "win32":  # Its exec would give the console back to the shell at once.
        import subprocess

        from hcom.platform.windows_commands import without_cmd

        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(without_cmd(argv, env.get("PATH")), env=env))
    else:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(argv[0], list(argv), env)


def write_whole(stream: "Any", data: bytes) -> None:
    """Write all of `data` or raise, since mail counts as delivered once this returns.

    One write can stop short: when the reader goes, or the parent left the stream non-blocking.
    """
    stream.flush()
    raw, rest = getattr(stream.buffer, "raw", stream.buffer), memoryview(data)
    while rest:
        if (count := raw.write(rest)) is None:
            _until_ready([], [raw])
        else:
            rest = rest[count:]


def write_utf8() -> None:
    """Make `print` write UTF-8. On Windows, a pipe or a file would get the system's code page."""
    if sys.platform == "win32":
        streams: list[Any] = [sys.stdout, sys.stderr]
        for stream in filter(None, streams):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def is_terminal(descriptor: int) -> bool:
    if not os.isatty(descriptor):
        return False
    if sys.platform == "win32":  # There NUL passes for one too, as any device does.
        with open(descriptor, "wb" if descriptor else "rb", 0, closefd=False) as stream:
            return type(stream).__name__ == "_WindowsConsoleIO"
    return True


def is_piped() -> bool:
    """Whether standard input is a pipe or a file, and not a terminal or nothing."""
    try:
        kind = stat.S_IFMT(os.fstat(0).st_mode)
    except OSError:
        return False
    return sys.stdin is not None and kind in (stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFREG)


def read_whole(raw: "Any", limit: int) -> bytes:
    data = bytearray()
    while len(data) < limit and (part := raw.read(limit - len(data))) != b"":
        if part is None:
            _until_ready([raw], [])
        else:
            data += part
    return bytes(data)


def _until_ready(to_read: "list[Any]", to_write: "list[Any]") -> None:
    if sys.platform == "win32":  # Its select takes only sockets.
        import time

        time.sleep(0.01)
    else:
        import select

        select.select(to_read, to_write, [])
