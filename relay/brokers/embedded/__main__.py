"""The embedded broker's process. Its orders come on stdin.

It listens before it loads amqtt, so a bad address is reported quickly, and clients that arrive
early wait in the kernel's queue instead of being refused.
"""

import gc
import ssl
import sys
from pathlib import Path

from relay.brokers.credentials import CERTIFICATE_FILE, KEY_FILE, certificate_pin
from relay.brokers.embedded import PASSWORD_FILE, damaged, parse_listen
from relay.brokers.embedded.listening import open_port
from relay.brokers.embedded.orders import BrokerOrders, BrokerReport, BrokerTrouble
from relay.child import ParentProcess
from relay.errors import EmbeddedBrokerError

# Seconds to wait for the port, which the child of a parent that was just killed may still hold.
PORT_PATIENCE = 0.5


def _credentials(directory: Path) -> tuple[ssl.SSLContext, str, str]:
    """The TLS context, the password and the pin."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.num_tickets = 0  # No client resumes a session.
    try:
        context.load_cert_chain(directory / CERTIFICATE_FILE, directory / KEY_FILE)
        pin = certificate_pin((directory / CERTIFICATE_FILE).read_text())
        return context, (directory / PASSWORD_FILE).read_text().strip(), pin
    except (OSError, ValueError) as error:
        raise damaged(directory, error) from None


def main() -> None:
    parent = ParentProcess(BrokerOrders)
    try:
        credentials = _credentials(Path(parent.first.directory))
        listener = open_port(*parse_listen(parent.first.listen), PORT_PATIENCE)
    except EmbeddedBrokerError as error:
        parent.reports.send(BrokerReport(failure=BrokerTrouble.of(error)))
        parent.reports.close()
        sys.exit(1)
    gc.disable()  # Imports make no garbage worth looking for.
    from relay.brokers.embedded.service import run

    gc.freeze()
    gc.enable()
    run(parent, listener, *credentials)


if __name__ == "__main__":
    main()
