"""How firm a claim is. This depends on who can be reached now, so it is never stored."""

from collections.abc import Callable

from hcom.agents.registry import Agents
from hcom.board.merge import Item
from hcom.devices.registry import HERE, Devices


class Claims:
    def __init__(
        self, agents: Agents, devices: Devices, acknowledged: Callable[[bytes], set[str]]
    ) -> None:
        self._agents, self._devices, self._acknowledged = agents, devices, acknowledged

    def why_quiet(self, item: Item) -> str:
        """Why the item's holder is taken to be gone, or ''. Anyone may take over a quiet claim."""
        if not item.holder:
            return ""
        holder = self._agents.get(item.holder)
        if holder.is_human:
            return ""
        if not holder.live:  # Its device may have rejoined under a new fingerprint.
            same = self._agents.select("live AND uid = ?", holder.uid)
            if not same:
                return "stopped"
            holder = same[0]
        # With its own link down, this device cannot tell who else is there.
        if self._devices.is_online(holder.device) or self._devices.link_problem():
            return ""
        return "offline"

    def is_provisional(self, item: Item) -> bool:
        """Whether a claim made here could still meet a rival from a member that is online."""
        devices = self._devices
        if not (item.holder and devices.members) or self._agents.get(item.holder).device != HERE:
            return False
        awaited = devices.members if devices.link_problem() else devices.online
        return not awaited <= self._acknowledged(bytes.fromhex(item.turn))
