"""A node's part in key logins: its own login, its tickets, and the roster for its own broker."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from relay.address import Broker
from relay.errors import LoginRefused
from relay.logins import invite_id, key_login, make_ticket
from relay.protocol import Identity, Replica, Token
from relay.protocol.identity import parse_fingerprint

if TYPE_CHECKING:
    from relay.brokers import BrokerRoster

# The holder of such a token may still log in, to be told the reason by its inviter.
_NOT_REVOKED = ("", "used", "expired")


class Keyring:
    def __init__(
        self, lock: AbstractContextManager[object], replica: Callable[[], Replica]
    ) -> None:
        self._lock, self._replica = lock, replica

    def sign(self, broker: Broker) -> Broker:
        """For `Broker.signer`. Each dial calls it, so a login has the Admits that are known now."""
        with self._lock:
            replica = self._replica()
            if not replica.sync:
                raise LoginRefused("This device is in no group.")
            state = replica.sync.state
            hosts = (e.host for e in replica.brokers() if e.broker.marks & broker.marks)
            host = next((parse_fingerprint(each) for each in hosts if each), b"")
            statements, removed = state.roster.since(0), set(state.roster.banned)
        relay_id = state.group.relay_id
        return key_login(broker, state.me, relay_id, statements, host=host, removed=removed)

    def ticket(self, token: Token) -> str:
        """The password, in a token of this device's, for the brokers that members host."""
        return make_ticket(self._replica().me, token.relay_id, token.secret, token.lasts)

    def open_invites(self) -> frozenset[bytes]:
        """By `invite_id`."""
        with self._lock:
            if not (sync := self._replica().sync):
                return frozenset()
            unused = (each for each in sync.state.group.invites if not each.refusal)
            return frozenset(invite_id(e.secret) for e in unused if e.left(sync.state.world) >= 0)

    def roster(self, pairing_password: str | None = "") -> "BrokerRoster":
        """A device that is joining knows only its inviter, who may have to come to it."""
        from relay.brokers import BrokerRoster

        with self._lock:
            state = self._replica().require().state
            roster, group = state.roster, state.group
            members = {roster.keys[device] for device in roster.members} | {state.me.keys}
            if group.joining:
                members.add(group.joining.inviter_keys)
            invites = {invite_id(each.secret): each for each in group.invites}
            return BrokerRoster(
                group.relay_id,
                frozenset(members),
                frozenset(device for device in roster.keys if device not in roster.members),
                {name: each.left(state.world) for name, each in invites.items()},
                frozenset(n for n, each in invites.items() if each.refusal not in _NOT_REVOKED),
                pairing_password,
            )


def as_guest(broker: Broker, relay_id: str) -> Broker:
    """With keys made for the occasion, to try a member's broker with a ticket before joining."""
    return _by_key(broker, Identity(os.urandom(64)), relay_id)


def as_device(broker: Broker, relay_id: str, keys_path: Path) -> Broker:
    """For a process that has a member's key file, and no node."""
    return _by_key(broker, Identity.load(keys_path), relay_id)


def _by_key(broker: Broker, me: Identity, relay_id: str) -> Broker:
    return replace(broker, by_key=True, signer=lambda each: key_login(each, me, relay_id))
