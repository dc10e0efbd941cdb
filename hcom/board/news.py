"""What an agent's next turn is told of the board's changes. It never starts a turn."""

from collections.abc import Callable
from dataclasses import dataclass

from hcom import text
from hcom.agents.table import Agent
from hcom.board import briefing
from hcom.board.dependencies import WAITING
from hcom.board.ledger import Project
from hcom.board.views import Views
from hcom.store import Store


@dataclass
class BoardNews:
    _store: Store
    _views: Views

    def whole(self, project: Project, agent: Agent) -> str:
        """The briefing, from which later news is counted."""
        newest = self._newest()
        words = briefing.at_start(self._views, project, agent)
        self._mark(agent, project, newest)
        return words

    def unseen(self, project: Project, agent: Agent, fits: Callable[[str], bool]) -> str:
        """What others have done since the agent was last told, or ''. It waits until it `fits`."""
        sql = "SELECT seq FROM board_seen WHERE agent = ? AND project = ?"
        seen, newest = self._store.one(sql, agent.id, project.key), self._newest()
        if not seen:  # Its folder was connected after it began.
            words = briefing.at_start(self._views, project, agent)
        elif seen[0] == newest:
            return ""
        else:
            words = briefing.of_news(self._views, project, self._changed(project, agent, seen[0]))
        if words and not fits(words):
            return ""
        self._mark(agent, project, newest)
        return words

    def on_stop(self, agent: Agent) -> None:
        self._store.run("DELETE FROM board_seen WHERE agent = ?", agent.id)

    def _changed(self, project: Project, agent: Agent, seen: int) -> briefing.ChangedItems:
        changed = briefing.ChangedItems([], [], [], [])
        for key, state, holder, is_new in self._store.scanned(
            "SELECT key, state, holder, max(action = 'add')"
            " FROM board_changes c NOT INDEXED CROSS JOIN board_items ON key = c.item"
            " WHERE seq > ? AND project = ? AND actor != ? AND action NOT IN ('note', 'work')"
            " GROUP BY key ORDER BY rank",
            *(seen, project.key, agent.id),
        ):
            if state in ("open", WAITING):
                (changed.added if is_new else changed.altered).append(key)
            elif state != "claimed":
                changed.finished.append(key)
            elif holder != agent.id:
                changed.altered.append(key)
        freed = self._store.scanned(
            "SELECT DISTINCT i.key FROM json_each(?) j"
            " CROSS JOIN board_dependencies d ON prerequisite = j.value"
            " CROSS JOIN board_items i ON i.key = d.item WHERE state = 'open' ORDER BY rank",
            text.json_line(changed.finished),
        )
        listed = {*changed.added, *changed.altered}
        changed.freed.extend(key for (key,) in freed if key not in listed)
        return changed

    def _newest(self) -> int:
        return int(self._store.one("SELECT max(seq) FROM board_changes")[0] or 0)

    def _mark(self, agent: Agent, project: Project, seq: int) -> None:
        with self._store.transaction(durable=False):
            self._store.run("REPLACE INTO board_seen VALUES (?, ?, ?)", agent.id, project.key, seq)
