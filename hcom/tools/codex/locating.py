"""Where Codex keeps things, and which of its processes is which."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

# Ends the name of each launched agent's socket.
SOCKET_SUFFIX = ".hcom.sock"
# Set only in the supervisor of a launched agent's server: that server's pid.
SERVER_VARIABLE = "HCOM_CODEX_SERVER"


def home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("CODEX_HOME") or Path(environ.get("HOME") or Path.home(), ".codex"))


def shared_socket(environ: Mapping[str, str]) -> Path:
    return home(environ) / "app-server-control" / "app-server-control.sock"


def arguments_of(pid: int) -> list[str]:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).cmdline()[1:]
    return []


def is_private_server(arguments: Sequence[str]) -> bool:
    return "app-server" in arguments and any(word.endswith(SOCKET_SUFFIX) for word in arguments)
