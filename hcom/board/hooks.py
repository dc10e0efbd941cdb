"""The board's part in coding tools' sessions: who joins, what they hear, and what they report."""

from typing import TYPE_CHECKING

from hcom import text
from hcom.agents.registry import Agent
from hcom.board import briefing
from hcom.board.actions import Desk
from hcom.config import keys
from hcom.errors import HcomError
from hcom.ipc.caller import Caller

if TYPE_CHECKING:
    from hcom.daemon.wiring import Service


class BoardHooks:
    def __init__(self, service: "Service") -> None:
        self._service, self._board = service, service.board
        sessions = service.sessions
        sessions.auto_join.append(self._takes_part)
        sessions.briefers.append(self._brief)
        sessions.on_activity.append(self._stepped)
        sessions.on_edit.append(self._board.activity.edited)
        sessions.on_prompt.append(self._prompted)
        service.hooks.show_board = self._show

    def _takes_part(self, directory: str) -> bool:
        place = self._board.places.locate(directory)
        return bool(place.project) and not place.off

    def _brief(self, agent: Agent) -> str:
        place = self._board.places.locate(agent.directory)
        if not place.project or place.off:
            return ""
        if parent := self._service.agents.parent_of(agent):
            return briefing.for_subagent(self._board.views, place.project, parent)
        if (session := self._service.sessions.of(agent)) and not session.primed:
            self._board.succeed(agent)
        return briefing.at_start(self._board.views, place.project, agent)

    def _stepped(self, agent: Agent, directory: str) -> None:
        if not self._shares_prompts():
            self._board.activity.forget_prompt(agent)
        self._board.activity.stepped(agent, directory)

    def _prompted(self, agent: Agent, prompt: str) -> None:
        if self._shares_prompts():
            self._board.activity.prompted(agent, prompt)

    def _shares_prompts(self) -> bool:
        return self._service.config.last_good()[keys.PROMPTS]

    def _show(self, caller: Caller, directory: str, what: str) -> str:
        """What /hcom shows the user."""
        desk = Desk(self._service, caller, self._service.agents.human(), directory, waits=False)
        try:
            if what and desk.is_item(what):
                return briefing.of_item(desk.show(what))
            return briefing.of_board(desk.overview(desk.project(), what or None))
        except HcomError as error:
            return f"hcom: {text.printable(str(error))}"
