"""Which items are ready, and for whom, by what this device knows.

An item is ready if no prerequisite holds it back, and it is open or its holder is gone. It is
ready only for its assignee, for as long as that agent is there.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from hcom import text
from hcom.agents.table import Agent
from hcom.board.claims import Claims
from hcom.board.ledger import Ledger, Project
from hcom.board.merge import LATER, Item
from hcom.board.views import Views
from hcom.store import Store

_AMONG = "IN (SELECT value FROM json_each(?))"


@dataclass
class Readiness:
    _store: Store
    _ledger: Ledger
    _claims: Claims
    _views: Views

    def is_ready_for(self, item: Item, uid: str) -> bool:
        free = self._claims.is_abandoned(item) if item.holder else item.state == "open"
        if not free or item.is_question or self._ledger.dependencies.is_blocked(item.key):
            return False
        assignee = self._claims.assignee(item)
        return assignee is None or assignee.uid == uid

    def first_for(
        self, agent: Agent, project: Project, only: str | None, skipped: Collection[str] = ()
    ) -> Item | None:
        """Its own come first, then those that others left unfinished, then the lists in order."""
        where = f"key NOT {_AMONG} AND list = coalesce(?, list)"
        for source, *values in self._sources(agent, project):
            rows = self._store.all(
                f"SELECT key FROM board_items {source} AND {where} ORDER BY rank, key LIMIT 1",
                *(*values, text.json_line(list(skipped)), only),
            )
            if rows:
                return self._ledger.item(rows[0][0])
        return None

    def _sources(self, agent: Agent, project: Project) -> Iterator[tuple[str, ...]]:
        """The ends of queries, each with its values."""
        assignees = self._views.assignees(project)
        if own := [uid for uid, now in assignees.items() if now.uid == agent.uid]:
            yield (
                "INDEXED BY board_assigned"
                f" WHERE assignee != '' AND project = ? AND state = 'open' AND assignee {_AMONG}",
                *(project.key, text.json_line(own)),
            )
        others = text.json_line([uid for uid in assignees if uid not in own])
        holders = self._store.all("SELECT DISTINCT holder FROM board_items WHERE holder > 0")
        if gone := [holder for (holder,) in holders if self._claims.is_gone(holder)]:
            yield (
                f"INDEXED BY board_held WHERE holder > 0 AND holder {_AMONG} AND project = ?"
                f" AND NOT blocked AND heading != ? AND assignee NOT {_AMONG}",
                *(text.json_line(gone), project.key, LATER, others),
            )
        for list_name, heading in self._views.places_of_ready(project):
            yield (
                "WHERE (project, list, heading, state) = (?, ?, ?, 'open')"
                f" AND assignee NOT {_AMONG}",
                *(project.key, list_name, heading, others),
            )
