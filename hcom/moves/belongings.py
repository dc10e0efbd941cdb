"""What an agent has in hcom that does not move with it."""

from dataclasses import dataclass

from hcom import text
from hcom.agents.table import Agent
from hcom.board.parts import Board
from hcom.chat.subscriptions import PRESETS, Subscriptions
from hcom.chat.triggers import Triggers
from hcom.moves.records import MAX_WORDS


@dataclass(eq=False)
class Belongings:
    _board: Board
    _triggers: Triggers
    _subscriptions: Subscriptions

    def left_behind(self, agent: Agent) -> str:
        """For the agent and its user, or ''. Of an unshared board, only ids leave the device."""
        ledger = self._board.ledger
        held = (row.id for row in self._board.views.held_by(agent))
        projects = {each: ledger.project(ledger.find(each).project) for each in held}
        claims = [each for each, at in projects.items() if not (at and ledger.is_shared(at))]
        watches = [each.id for each in self._subscriptions.of(agent) if each.id not in PRESETS]
        triggers = [f"{each.id} ({each.render()})" for each in self._triggers.of(agent)]
        said = (
            f"{what}: {', '.join(which)}."
            for what, which in (
                ("These claims stayed behind, as the group does not share their project", claims),
                ("These subscriptions ended with the move", watches),
                ("These triggers ended with the move", triggers),
            )
            if which
        )
        return text.repaired(" ".join(said))[:MAX_WORDS]
