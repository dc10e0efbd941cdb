"""The protocol, with no threads or sockets. It is given its messages, clock and journal."""

from relay.protocol.identity import Identity, verify_statement
from relay.protocol.journal import SCHEMA, Journal
from relay.protocol.replica import Replica
from relay.protocol.sync import Sync
from relay.protocol.tokens import MAX_TOKEN, Token
from relay.protocol.world import World

__all__ = ["MAX_TOKEN", "SCHEMA", "Identity", "Journal", "Replica", "Sync", "Token", "World"]
__all__ += ["verify_statement"]
