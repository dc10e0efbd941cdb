"""The board's projects as the conversation's rooms."""

from dataclasses import dataclass

from hcom.agents.records import Exposure, Placement
from hcom.agents.registry import Agents
from hcom.board.folders import Folders
from hcom.board.ledger import Ledger
from hcom.board.records import Change, Edit, ProjectLink
from hcom.board.secluded_folders import SecludedFolders
from hcom.chat.records import Message
from hcom.chat.rooms import NO_PROJECT
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import Act
from hcom.git.checkout import branch_of


@dataclass(frozen=True)
class ProjectRooms:
    _events: EventLog
    _agents: Agents
    _ledger: Ledger
    _folders: Folders
    secluded: SecludedFolders

    def keys_of(self, room: str) -> list[str]:
        project = self._ledger.project(room)
        return self._ledger.keys_of(project) if project else [room]

    def placement(self, directory: str, working_in: str = "") -> Placement:
        """This may run git, so it is not for under the store's lock.

        An agent's room is that of the folder that it began in, and its branch that of where it is.
        """
        home = self._folders.locate(directory)
        now = home if working_in in ("", directory) else self._folders.locate(working_in)
        # Presence holds back the agent's own project while it is not shared, but knows no other.
        told = now.followed and (
            now.project == home.project or not self._ledger.is_withheld(now.followed.key)
        )
        exposure = Exposure.BRANCH if told else Exposure.FOLDER
        # Disconnecting a project must not give the group the mail that was kept from it.
        is_hidden = home.off or (
            not home.project and self._folders.is_kept_back(directory, asks=True)
        )
        is_hidden = is_hidden or self._folders.may_be_secluded_elsewhere(directory)
        return Placement(
            directory,
            branch_of(working_in or directory),
            home.project.key if home.project else NO_PROJECT,
            Exposure.NOTHING if is_hidden else exposure,
            home.home if home.checkout else "",
        )

    def visit(self, directory: str) -> Placement:
        """As `placement`, for every message of the human's. It looks at no file if it need not."""
        return self.placement(directory) if self._folders.is_any_chosen() else Placement(directory)

    def is_hidden(self, directory: str) -> bool:
        return self.visit(directory).exposure is Exposure.NOTHING

    def place_all_again(self) -> None:
        """After a folder has been connected, disconnected, or turned off or on."""
        self.secluded.save()
        for agent in self._agents.local():
            self._agents.place(agent, self.placement(agent.directory))

    def on_new_log(self) -> None:
        """A new group has no project yet. Agents in one are kept from it by their room."""
        self.secluded.save()
        for agent in self._agents.local():
            if agent.room == NO_PROJECT and self._folders.is_kept_back(agent.directory, asks=False):
                hidden = Placement(agent.directory, agent.branch, exposure=Exposure.NOTHING)
                self._agents.place(agent, hidden)

    def file(self, entry: StoredEvent, act: Act) -> None:
        """Put a new event in its room's history."""
        room = act.room if isinstance(act, Message) else None
        if isinstance(act, Edit | ProjectLink):
            room = act.project
        elif isinstance(act, Change):
            room = item.project if (item := self._ledger.item(act.item)) else None
        if room is not None:
            self._events.set_room(entry.id, room)
