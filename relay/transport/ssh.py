"""Running the user's own `ssh`, with their keys and config, where nobody can answer a prompt.

- The config says how to get there and log in. Whatever else it would do is switched off.
- A connection of our own comes first: the user's shared one may be dead after a sleep. That one is
  used only where it alone gets in, as after a password or a second factor.
- Whoever starts an `SshProcess` ends it, and what it started for a jump host goes with it.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from typing import IO, Any, cast

from relay import variables
from relay.address import SshDestination
from relay.errors import SshDenied, SshFailed, SshRefused

# Seconds to reach the server and hear its greeting.
CONNECT_TIMEOUT = 15
# What ssh exits with when the failure is its own, and not the command's.
FAILED = 255
_OPTIONS = (
    # Older versions lack some of these. A narrower pattern would replace the user's own.
    "IgnoreUnknown=*",
    *("BatchMode=yes", "ControlMaster=no", "ControlPersist=no", "ForkAfterAuthentication=no"),
    *("RemoteCommand=none", "RequestTTY=no", "StdinNull=no", "PermitLocalCommand=no"),
    *("ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no"),
    # Why a forwarding failed is said at this level.
    "LogLevel=INFO",
    # If this process is killed while the network is gone, these end ssh.
    *(f"ConnectTimeout={CONNECT_TIMEOUT}", "ServerAliveInterval=30", "ServerAliveCountMax=2"),
)
# What ssh says, and what that means. `{ssh}` is the command by which the user would log in.
_FAILURES: tuple[tuple[str, type[SshFailed], str], ...] = (
    (
        r"^Host key for .* has changed|^@ +WARNING: REMOTE HOST IDENTIFICATION HAS CHANGED",
        SshRefused,
        "The SSH host key of {host} has changed, so this may be another machine. If it was set "
        "up anew, run `{ssh}` and follow its advice.",
    ),
    (
        r"^Host key verification failed",
        SshRefused,
        "The SSH host key of {host}, or of a host on the way, is not known here. Run `{ssh}` once "
        "and accept it.",
    ),
    (
        r"^\S+: Permission denied \(|^Received disconnect .* Too many authentication failures",
        SshDenied,
        "{host} refused the SSH login: permission denied. It must need no password: install your "
        "key with `ssh-copy-id`, and unlock it with `ssh-add`.",
    ),
    (
        r"open failed: administratively prohibited",
        SshRefused,
        "{host} forbids SSH forwarding. Set AllowTcpForwarding to local in its sshd_config, and "
        "allow port-forwarding for your key in its authorized_keys.",
    ),
    (
        r"^ssh: Could not resolve hostname",
        SshFailed,
        "SSH cannot find the host {host}. Check its spelling, and that this machine is online.",
    ),
)
# Lines kept of what ssh says. A server's banner, of any length, comes before them.
_KEPT_LINES = 30
_MAX_LINE = 300


class SshProcess:
    """Write to `stdin`, and read from `stdout`. Neither is buffered."""

    def __init__(
        self,
        destination: SshDestination,
        options: Sequence[str] = (),
        command: str = "",
        *,
        shared: bool = False,
    ) -> None:
        self.destination = destination
        program = shutil.which("ssh")  # noqa: TID251
        # Windows looks in the current folder first, which may be a stranger's repository.
        if program is None or not os.path.isabs(program):
            raise SshRefused(f"Cannot reach {destination}: ssh is not on PATH. Install OpenSSH.")
        settings = _OPTIONS if shared else (*_OPTIONS, "ControlPath=none")
        argv = [program, *(f"-o{each}" for each in settings), *options, *destination.arguments]
        # Without a terminal no prompt can wait, even that of a jump host, which gets no options.
        apart: Any = {"start_new_session": True}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NO_WINDOW}
        pipes: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            self._process = subprocess.Popen(
                [*argv, command] if command else argv, 0, env=_environment(), **pipes, **apart
            )
        except OSError as error:
            raise SshFailed(f"Cannot run {program}: {error.strerror}.") from None
        self.stdin = cast(IO[bytes], self._process.stdin)
        self.stdout = cast(IO[bytes], self._process.stdout)
        self._said: deque[str] = deque(maxlen=_KEPT_LINES)
        self._listener = threading.Thread(target=self._listen, name="ssh", daemon=True)
        self._listener.start()

    def wait(self, timeout: float) -> int | None:
        """The exit code, or None if it still runs."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        return self._process.returncode

    def end(self) -> None:
        import psutil

        if self._process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        child.kill()
            self._process.kill()
        self._process.wait()

    def said(self) -> list[str]:
        """The last lines of its standard error, once it has ended."""
        self._listener.join(1.0)  # Something that it started may hold the pipe open.
        return list(self._said)

    def failure(self) -> SshFailed:
        """Why it ended, if the failure was its own."""
        said, destination = self.said(), self.destination
        for pattern, kind, words in _FAILURES:
            if any(re.search(pattern, line) for line in said):
                return kind(words.format(host=destination, ssh=destination.command))
        # The last line often tells only that a jump host's connection has closed.
        telling = [line for line in said if line.startswith("ssh: ") or "open failed: " in line]
        why = (telling or said or ["it ended without a word"])[-1].removeprefix("ssh: ")
        return SshFailed(
            f"Cannot reach {destination} by SSH: {why.rstrip('.')}. "
            f"Check that `{destination.command}` works."
        )

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stderr) as stderr:
            while line := stderr.readline(_MAX_LINE):
                if words := "".join(filter(str.isprintable, line.decode(errors="replace"))).strip():
                    self._said.append(words)


def has_shared_connection(destination: SshDestination) -> bool:
    """Whether the user has one open, by ControlMaster. Asking uses no network."""
    ssh = SshProcess(destination, ("-O", "check"), shared=True)
    with ssh.stdin, ssh.stdout:
        code = ssh.wait(CONNECT_TIMEOUT)
        ssh.end()
    return code == 0


def _environment() -> dict[str, str]:
    own = {n: value for n, value in os.environ.items() if n not in variables.DIALLING_VARIABLES}
    # A program that does not exist answers each prompt at once, and opens no window.
    return own | variables.current() | {"SSH_ASKPASS": os.devnull, "SSH_ASKPASS_REQUIRE": "force"}
