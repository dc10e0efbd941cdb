"""How firm a claim is. This depends on who can be reached now, so it is never stored."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.board.audience import Audience
from hcom.board.ledger import Ledger
from hcom.board.merge import Item
from hcom.devices.registry import Devices
from hcom.devices.uplink import Uplink
from hcom.eventlog.records import HERE

if TYPE_CHECKING:
    from hcom.devices.replication import Replication


def inherits(ledger: Ledger, later: Agent, earlier: Agent, item: Item) -> bool:
    """Whether an agent is where it can carry on with an item for one that has stopped."""
    if later.room:
        return ledger.project(later.room) == ledger.project(item.project)
    return later.directory == earlier.directory


@dataclass
class Claims:
    _agents: Agents
    _devices: Devices
    _replication: "Replication"
    _uplink: Uplink
    _audience: Audience

    def why_quiet(self, item: Item) -> str:
        """Why the item's holder is taken to be gone, or ''. Anyone may take over a quiet claim."""
        if not item.holder:
            return ""
        holder = self._agents.get(item.holder)
        if holder.is_human:
            return ""
        if not holder.live:  # Its device may have rejoined under a new fingerprint.
            same = self._agents.table.live_with_uid(holder.uid)
            if not same:
                return "stopped"
            holder = same
        # With its own link down, this device cannot tell who else is there.
        if self._devices.is_online(holder.device) or self._uplink.problem():
            return ""
        return "offline"

    def is_provisional(self, item: Item) -> bool:
        """Whether a claim made here could still meet a rival from a member that is online."""
        devices = self._devices
        if not (item.holder and devices.members) or self._agents.get(item.holder).device != HERE:
            return False
        if not self._audience.has_change(item.key, item.turn):
            return False
        awaited = devices.members if self._uplink.problem() else devices.online
        return not awaited <= self._replication.node.acknowledged(bytes.fromhex(item.turn))

    def hasten(self) -> bool:
        """Ask the members to acknowledge now, not in a second. False if none can be asked."""
        if self._uplink.problem():
            return False
        self._replication.node.call_roll()
        return True
