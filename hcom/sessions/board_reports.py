"""The board's part in coding tools' sessions: who joins, what they hear, and what they report."""

from dataclasses import dataclass

from hcom.agents.table import Agent
from hcom.board import briefing
from hcom.board.parts import Board
from hcom.config import ConfigFile, keys


@dataclass
class BoardReports:
    _board: Board
    _config: ConfigFile

    def takes_part(self, directory: str) -> bool:
        """Whether a session that starts there joins by itself."""
        place = self._board.folders.locate(directory)
        return bool(place.project) and not place.off

    def briefing(self, agent: Agent, parent: Agent | None, *, first: bool) -> str:
        place = self._board.folders.locate(agent.directory)
        if not place.project or place.off:
            return ""
        if parent:
            return briefing.for_subagent(self._board.views, place.project, parent)
        if first:
            self._board.succeed(agent)
        return briefing.at_start(self._board.views, place.project, agent)

    def stepped(self, agent: Agent, directory: str) -> None:
        if not self._config.last_good()[keys.PROMPTS]:
            self._board.activity.forget_prompt(agent)
        self._board.activity.stepped(agent, directory)

    def prompted(self, agent: Agent, prompt: str) -> None:
        if self._config.last_good()[keys.PROMPTS]:
            self._board.activity.prompted(agent, prompt)

    def edited(self, agent: Agent, path: str, parent: Agent | None) -> None:
        self._board.activity.edited(agent, path, parent)
