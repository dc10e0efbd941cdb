"""What the daemon tells the launcher about an agent."""

import msgspec

from hcom.ipc.client import Client
from hcom.tools.session import Session


class SessionInfo(msgspec.Struct, frozen=True):
    name: str
    full_name: str
    tag: str
    directory: str
    live: bool
    # Holds what the tool wrote to standard error and, if it is headless, to standard output.
    log: str
    session: Session


def named(client: Client, name: str) -> SessionInfo:
    return msgspec.convert(client.call("sessions.named", name=name), SessionInfo)
