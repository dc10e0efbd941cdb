"""Mail that the group does not get: that of a project which is not shared, or a folder that is off.

Such a message leaves this device only for a recipient on another. That includes one who moves away
before reading it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from hcom.agents.records import Exposure
from hcom.agents.table import Agent
from hcom.chat.letters import Letters
from hcom.chat.rooms import ALL_ROOMS, NO_PROJECT
from hcom.eventlog.log import EventLog
from hcom.eventlog.records import HERE


@dataclass(frozen=True)
class Seclusion:
    _events: EventLog
    _letters: Letters
    # Whether there is a group, which does not share that project.
    _is_withheld: Callable[[str], bool]

    def covers(self, room: str, people: Sequence[Agent], hidden: bool) -> bool:
        """Whether a message that is written in `room`, by and to `people`, stays here.

        It is `hidden` if the human or a bot wrote it in a folder that is off or kept back.
        """
        if any(each.device != HERE for each in people):
            return False
        agents = [each for each in people if not (each.is_human or each.is_bot)]
        projects = {room, *(each.room for each in agents)} - {ALL_ROOMS, NO_PROJECT}
        is_off = hidden or any(each.exposure == Exposure.NOTHING for each in agents)
        return is_off or any(map(self._is_withheld, projects))

    def on_handed_on(self, successor: Agent, event_ids: list[int]) -> None:
        """A device that an agent moves to lacks its secluded mail, and any from before it joined.

        Each sender's device cannot tell when that was, so it offers all of that mail again.
        """
        if successor.device == HERE:
            return
        for entry, message in map(self._letters.stored, sorted(event_ids)):
            has_it = any(each.device == successor.device for each in message.to)
            if entry.origin == HERE and not has_it:
                self._events.publish(entry, msgspec.structs.replace(message, secluded=False))
