"""The embedded broker's process: `python -m relay.brokers.embedded DIRECTORY HOST:PORT`.

It listens before it loads amqtt, so a bad address is reported quickly, and clients that arrive
early wait in the kernel's queue instead of being refused.
"""

import errno
import gc
import os
import signal
import socket
import ssl
import sys
import threading
import time
from pathlib import Path

from relay.brokers.credentials import CERTIFICATE_FILE, KEY_FILE
from relay.brokers.embedded import PASSWORD_FILE, READY, damaged, parse_listen
from relay.errors import EmbeddedBrokerError, Remedy

# Seconds to wait for the port, which the child of a parent that was just killed may still hold.
PORT_PATIENCE = 0.5


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _listen(listen: str) -> socket.socket:
    host, port = parse_listen(listen)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    deadline = time.monotonic() + PORT_PATIENCE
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
            if code == errno.EADDRINUSE:
                problem = f"port {port} is in use"
            elif code == errno.EACCES:
                problem = f"this user may not use port {port}"
            else:
                problem = f"{host} is not an address of this machine"
            raise EmbeddedBrokerError(
                f"The broker cannot listen on {listen}: {problem}.", Remedy.LISTEN_ELSEWHERE
            ) from None


def _credentials(directory: Path) -> tuple[ssl.SSLContext, str]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.num_tickets = 0  # No client resumes a session.
    try:
        context.load_cert_chain(directory / CERTIFICATE_FILE, directory / KEY_FILE)
        return context, (directory / PASSWORD_FILE).read_text().strip()
    except (OSError, ValueError) as error:
        raise damaged(directory, error) from None


def _say(line: str) -> None:
    os.write(sys.stdout.fileno(), f"{line}\n".encode(errors="replace"))


def main(directory: str, listen: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        context, password = _credentials(Path(directory))
        listener = _listen(listen)
    except EmbeddedBrokerError as error:
        _say(f"{error.remedy.name if error.remedy else ''}:{error.cause}")
        sys.exit(1)
    gc.disable()  # Imports make no garbage worth looking for.
    from relay.brokers.embedded.server import run

    gc.freeze()
    gc.enable()
    run(listener, context, password, Path(directory), lambda: _say(READY))


if __name__ == "__main__":
    main(*sys.argv[1:])
