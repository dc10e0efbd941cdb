"""Opening the embedded broker's port on one address, and saying why that fails."""

import errno
import socket
import time

from relay.errors import EmbeddedBrokerError, PortTaken, Remedy


def open_port(host: str, port: int, patience: float = 0.0) -> socket.socket:
    """`patience` is the seconds to wait for a port that is in use."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    deadline = time.monotonic() + patience
    while True:
        try:
            return socket.create_server(
                (host, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=host == "::"
            )
        except (OSError, ValueError) as error:
            code = getattr(error, "errno", None)
            if code == errno.EADDRINUSE and time.monotonic() < deadline:
                time.sleep(0.02)
                continue
            kind = PortTaken if code == errno.EADDRINUSE else EmbeddedBrokerError
            if code == errno.EADDRINUSE:
                problem = f"port {port} is in use"
            elif code == errno.EACCES:
                problem = f"this user may not use port {port}"
            else:
                problem = f"{host} is not an address of this machine"
            listen = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            raise kind(
                f"The broker cannot listen on {listen}: {problem}.", Remedy.LISTEN_ELSEWHERE
            ) from None
