"""Following the user's proxy and SSH agent, which change while the daemon lives.

| A command run by | Its proxy variables | Its SSH_AUTH_SOCK |
|---|---|---|
| A person at a terminal | Replace the old, even if it has none | Comes first |
| A script, or the daemon's starter | Replace the old, if they name a proxy | Comes first |
| A coding tool | Are ignored: they may be a sandbox's, or a model's choice | Comes last |

Only a person can take away a proxy that hides its user, as Tor's does. They are saved, since a
daemon that starts at boot is given none.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Mapping
from pathlib import Path

import msgspec

from hcom.ipc.caller import Caller
from hcom.platform.files import write_atomic
from hcom.platform.home import SURROUNDINGS_FILE
from relay import use_variables
from relay.variables import DIALLING_VARIABLES, PROXY_VARIABLES, SSH_SOCKET

# Several logins may be open at once, and the newest may end first.
MAX_SSH_SOCKETS = 8
# Characters in one value. A company's NO_PROXY can run to a few thousand.
MAX_VALUE = 64 * 1024
_REMEMBERED_CALLERS = 256

_Variables = tuple[tuple[str, str], ...]


class _WaysOut(msgspec.Struct, frozen=True):
    proxies: dict[str, str] = {}
    ssh_sockets: tuple[str, ...] = ()


class Surroundings:
    def __init__(self, home: Path) -> None:
        """Takes these variables out of the environment, so that no launched agent inherits them."""
        self._path = home / SURROUNDINGS_FILE
        self._lock = threading.Lock()
        self._ways = _WaysOut()
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            self._ways = msgspec.json.decode(self._path.read_bytes(), type=_WaysOut)
        use_variables(self._ways.proxies, self._ways.ssh_sockets)
        # Each process counts once, or an old dashboard would keep undoing what a new shell says.
        self._take_once = functools.lru_cache(_REMEMBERED_CALLERS)(self._take)
        inherited = {name: os.environ.pop(name, "") for name in DIALLING_VARIABLES}
        self._take(os.getpid(), _usable(inherited), in_a_tool=False, at_terminal=False)

    def follow(self, caller: Caller) -> None:
        origin = caller.origin
        at_terminal = origin.stdin_is_terminal or origin.stderr_is_terminal
        self._take_once(origin.pid, _usable(caller.env), caller.is_in_a_tool, at_terminal)

    def _take(self, _pid: int, variables: _Variables, in_a_tool: bool, at_terminal: bool) -> None:
        proxies = {name: value for name, value in variables if name in PROXY_VARIABLES}
        socket = [value for name, value in variables if name == SSH_SOCKET]
        with self._lock:
            old = self._ways
            names_one = any(name.lower() != "no_proxy" for name in proxies)
            may_replace = at_terminal or (names_one and not _hide_the_user(old.proxies))
            if in_a_tool or not may_replace:
                proxies = old.proxies
            sockets = [*socket, *old.ssh_sockets]
            if in_a_tool and socket:
                sockets = [*old.ssh_sockets[: MAX_SSH_SOCKETS - 1], *socket]
            new = _WaysOut(proxies, tuple(dict.fromkeys(sockets))[:MAX_SSH_SOCKETS])
            if new != old:
                self._ways = new
                use_variables(new.proxies, new.ssh_sockets)
                with contextlib.suppress(OSError):  # A full disk must not fail every command.
                    write_atomic(self._path, msgspec.json.encode(new))


def _hide_the_user(proxies: Mapping[str, str]) -> bool:
    if not proxies:  # Then a daemon in no group loads no MQTT client.
        return False
    from relay import hides_the_user

    return hides_the_user(proxies)


def _usable(env: Mapping[str, str]) -> _Variables:
    values = ((n, " ".join(env[n].splitlines())) for n in DIALLING_VARIABLES if n in env)
    return tuple(
        (n, v) for n, v in values if 0 < len(v) <= MAX_VALUE and v.expandtabs().isprintable()
    )
