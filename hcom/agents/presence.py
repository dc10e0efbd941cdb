"""Telling the other devices who is here, and hearing who is there. The newest report wins."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from hcom.agents.records import Listing
from hcom.agents.table import AgentTable
from hcom.store import Store

if TYPE_CHECKING:
    from relay import Node

# Every live agent goes in one presence frame.
MAX_LOCAL_AGENTS = 500

_decode = msgspec.json.Decoder(list[Listing]).decode

log = logging.getLogger(__name__)


class Presence:
    def __init__(
        self, store: Store, table: AgentTable, node: "Node", is_withheld: Callable[[str], bool]
    ) -> None:
        """`is_withheld` says of a room that it is no project which the group shares."""
        self._is_withheld = is_withheld
        self._store, self._table, self._node = store, table, node
        # None unless the open transaction owes a report; then, whether that is urgent.
        self._owed: bool | None = None

    def changed(self, *, urgent: bool) -> None:
        """One report covers all that a transaction changes."""
        if not self._node.relay_id:
            return
        if self._owed is None:
            self._store.before_commit(self.send)
            self._store.after_rollback(lambda: setattr(self, "_owed", None))
        self._owed = urgent or bool(self._owed)

    def send(self) -> None:
        urgent, self._owed = self._owed is not False, None
        listings = [self._for_the_group(each) for each in self._table.presence()]
        self._node.set_presence(msgspec.json.encode(listings), urgent=urgent)

    def _for_the_group(self, listing: Listing) -> Listing:
        if not self._is_withheld(listing.room):
            return listing
        return msgspec.structs.replace(listing, directory="", branch="")

    def hear(self, device: str, state: bytes) -> None:
        try:
            listings = _decode(state)
        except (ValueError, RecursionError):
            log.warning("ignored a malformed list of agents from %s", device)
        else:
            self._table.set_presence(device, listings[: MAX_LOCAL_AGENTS + 1])

    def forget(self, devices: list[str]) -> None:
        for device in {agent.device for agent in self._table.live()}.intersection(devices):
            with self._store.transaction():
                self._table.set_presence(device, [])
