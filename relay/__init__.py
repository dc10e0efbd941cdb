"""An encrypted, replicated event log over MQTT.

The names here and the classes in `relay.errors` are the public interface. Those that need msgspec,
cryptography, paho or ssl are imported on first use, so that checking a URL loads none of them.
"""

import importlib
from typing import TYPE_CHECKING

from relay.address import (
    DEFAULT_USERNAME,
    MAX_CREDENTIAL,
    MAX_URLS,
    PUBLIC_BROKERS,
    Address,
    Broker,
    display_url,
    is_loopback,
    is_nearby,
    parse_destination,
    parse_url,
    read_ca,
)
from relay.errors import RelayError
from relay.variables import use_variables

if TYPE_CHECKING:
    from relay.brokers import BrokerRoster, EmbeddedBroker, default_listen, write_config
    from relay.interface import (
        BrokerStatus,
        DeviceKey,
        Event,
        GroupBroker,
        Hindrance,
        Host,
        Joining,
        Member,
        MemberPath,
        MemberStatus,
        Notice,
        RelayStatus,
        Waiting,
    )
    from relay.keyring import as_device, as_guest
    from relay.lan import (
        ClosedOffer,
        CodeDesk,
        CodeState,
        FoundBroker,
        Scout,
        ShortCode,
        looks_like_code,
        redeem,
    )
    from relay.logins import invite_id, key_login, make_ticket
    from relay.network import NetworkChange, lan_addresses, watch_network
    from relay.node import Node
    from relay.protocol import MAX_TOKEN, SCHEMA, Token, verify_statement
    from relay.sqlite_host import SqliteHost
    from relay.transport import BrokerLink, BrokerMessage, Probe, hides_the_user, probe, quickest
else:  # Hidden from type checkers, which would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(importlib.import_module(f"relay.{module}"), name)
        raise AttributeError(f"module 'relay' has no attribute {name!r}")


_LAZY = {
    "brokers": ("BrokerRoster", "EmbeddedBroker", "default_listen", "write_config"),
    "interface": (
        "Event",
        "Host",
        "Joining",
        "Member",
        "MemberStatus",
        "Notice",
        "RelayStatus",
        "Hindrance",
        "Waiting",
        "BrokerStatus",
        "DeviceKey",
        "GroupBroker",
        "MemberPath",
    ),
    "keyring": ("as_device", "as_guest"),
    "lan": (
        *("ClosedOffer", "CodeDesk", "CodeState", "ShortCode", "looks_like_code", "redeem"),
        *("Scout", "FoundBroker"),
    ),
    "logins": ("invite_id", "key_login", "make_ticket"),
    "network": ("NetworkChange", "lan_addresses", "watch_network"),
    "node": ("Node",),
    "protocol": ("MAX_TOKEN", "SCHEMA", "Token", "verify_statement"),
    "sqlite_host": ("SqliteHost",),
    "transport": ("BrokerLink", "BrokerMessage", "Probe", "hides_the_user", "probe", "quickest"),
}

__all__ = ["SCHEMA", "Host", "Node", "RelayError", "SqliteHost"]
__all__ += ["Event", "Joining", "Member", "MemberStatus", "Notice", "RelayStatus"]
__all__ += ["Hindrance", "Waiting"]
__all__ += ["BrokerStatus", "DeviceKey", "GroupBroker", "MemberPath", "verify_statement"]
__all__ += ["MAX_TOKEN", "Token"]
__all__ += ["Address", "Broker", "display_url", "is_loopback", "parse_url", "read_ca"]
__all__ += ["DEFAULT_USERNAME", "MAX_CREDENTIAL", "MAX_URLS", "PUBLIC_BROKERS"]
__all__ += ["BrokerLink", "BrokerMessage", "Probe", "probe", "quickest"]
__all__ += ["NetworkChange", "is_nearby", "lan_addresses", "watch_network"]
__all__ += ["hides_the_user", "parse_destination", "use_variables"]
__all__ += ["EmbeddedBroker", "default_listen", "write_config"]
__all__ += ["BrokerRoster", "FoundBroker", "Scout", "invite_id", "key_login", "make_ticket"]
__all__ += ["as_device", "as_guest"]
__all__ += ["ClosedOffer", "CodeDesk", "CodeState", "ShortCode", "looks_like_code", "redeem"]
