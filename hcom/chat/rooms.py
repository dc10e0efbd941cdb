"""Who hears a message that names nobody, and what an agent may read.

A connected project is a room, and agents in no project share one more. An agent reads its own mail
and what is filed under its room: broadcasts there, mail among one project's agents, and the
project's board and edits. Other mail, and all that is to or from the human by name, is private.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hcom.agents.table import Agent

ALL_ROOMS = "*"
NO_PROJECT = ""


@dataclass(frozen=True)
class Rooms:
    # Every key of the project that has this one. Devices may have founded it while apart.
    keys_of: Callable[[str], Sequence[str]]

    def occupants(self, room: str, agents: Sequence[Agent]) -> list[Agent]:
        keys = self.keys_of(room)
        return [each for each in agents if room == ALL_ROOMS or each.room in keys]

    def shared_by(self, sender: Agent, recipients: Sequence[Agent]) -> str | None:
        """The room in whose history a message with named recipients belongs, if any."""
        if sender.room == NO_PROJECT:  # The human's room is always this one.
            return None
        everyone_is_in = len(self.occupants(sender.room, recipients)) == len(recipients)
        return sender.room if everyone_is_in else None
