"""Which of the files that this device has sent could arrive while it is away.

One could if it is parked at a broker that its recipient uses, or if another member holds it.
"""

import time
from collections import defaultdict
from dataclasses import dataclass

from hcom import text
from hcom.devices.registry import Devices
from hcom.devices.report import HeldUpFiles
from hcom.files.records import Content
from hcom.files.shelf import Shelf
from hcom.files.uploads import Parcelling, Serving
from relay import Node
from relay.bulk import ALLOWANCE

# Seconds for which a device that is about to go waits for a member to ask for more of a file.
ASKING_S = 3.0
_WHY = {
    "sending": "still on the way.",
    "link_down": "this device's link is down.",
    "full": "no broker has room. Have both devices online together.",
    "lost": "this device no longer has it. Attach it again.",
    "out_of_reach": "that device is not known to use any broker that this one reaches.",
}


@dataclass
class Whereabouts:
    _node: Node
    _devices: Devices
    _shelf: Shelf
    _serving: Serving
    _parcelling: Parcelling

    def parked(self, device: str, content: Content) -> int:
        """Bytes that wait where that device will look."""
        parked = self._parcelling.parked_for(device, content)
        return max((size for at, size in parked.items() if self._uses(device, at)), default=0)

    def holder(self, content: Content) -> str:
        """The name of a member that has fetched all of it from here, or ''."""
        devices, held = self._devices, self._serving.held_by
        holders = (each for each in devices.members if held(each, content) == content.size > 0)
        return min(map(devices.name, holders), default="")

    def unparked(self) -> dict[str, HeldUpFiles]:
        return {device: self._summary(device, left) for device, left in self._left().items()}

    def hand_over(self) -> bool:
        """As `Parcelling.hand_over`. It also waits for members that are fetching what is left."""
        if not self._parcelling.hand_over():
            return False
        left = [content for contents in self._left().values() for content in contents]
        if not (left and self._devices.online):
            return True
        last = max(self._parcelling.grew_at, *map(self._serving.asked_at, left))
        return time.monotonic() > last + ASKING_S

    def _uses(self, device: str, broker: str) -> bool:
        if broker in self._node.bulk.parcels.last_on(device):
            return True
        # A broker forgets greetings when it restarts, but the only one is everybody's.
        return sum(each.running for each in self._node.brokers()) <= 1

    def _left(self) -> dict[str, list[Content]]:
        left = defaultdict(list)
        for content, device in self._parcelling.outstanding:
            is_parked = self.parked(device, content) == content.size
            if device in self._devices.members and not (is_parked or self.holder(content)):
                left[device].append(content)
        return left

    def _summary(self, device: str, left: list[Content]) -> HeldUpFiles:
        size = sum(
            each.size - max(self.parked(device, each), self._serving.held_by(device, each))
            for each in left
        )
        why = self._why(device, left)
        files = f"{text.plural(len(left), 'file')} ({text.size(size)} to go)"
        note = f"{files} for {self._devices.name(device)} not parked: {_WHY[why]}"
        return HeldUpFiles(len(left), size, why, note)

    def _why(self, device: str, left: list[Content]) -> str:
        is_linked = bool(self._node.bulk.parcels.places())
        if is_linked and (device in self._devices.online or self._parcelling.is_busy):
            return "sending"
        if any(each.size in self._parcelling.parked_for(device, each).values() for each in left):
            return "out_of_reach"
        if is_linked and not any(map(self._shelf.has, left)):
            return "lost"
        return "full" if is_linked or any(each.size > ALLOWANCE for each in left) else "link_down"
