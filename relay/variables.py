"""The environment variables that say how this user reaches other machines.

They are the process's own, unless the application gives others: one that outlives the shell that
started it must follow its user from one login to the next.
"""

import os
from collections.abc import Mapping

_PROXIES = ("https_proxy", "http_proxy", "all_proxy", "no_proxy")
PROXY_VARIABLES = (*_PROXIES, *(name.upper() for name in _PROXIES))
SSH_SOCKET = "SSH_AUTH_SOCK"
DIALLING_VARIABLES = (*PROXY_VARIABLES, SSH_SOCKET)

_given: tuple[Mapping[str, str], tuple[str, ...]] | None = None


def use_variables(proxies: Mapping[str, str], ssh_sockets: tuple[str, ...]) -> None:
    """Dial with these from now on. Links that are down try again at once.

    `ssh_sockets` are values of SSH_AUTH_SOCK, the best first. Each goes when its login ends.
    """
    from relay.network import NetworkChange, announce

    global _given
    _given = dict(proxies), ssh_sockets
    announce(NetworkChange())


def current() -> dict[str, str]:
    if _given is None:
        return {name: value for name in DIALLING_VARIABLES if (value := os.environ.get(name))}
    proxies, sockets = _given
    live = next(filter(_is_there, sockets), None)
    return {**proxies, SSH_SOCKET: live} if live else dict(proxies)


def _is_there(path: str) -> bool:
    # To look at one of Windows' named pipes is to connect to it.
    return path.startswith(("\\\\", "//")) or os.path.exists(path)
