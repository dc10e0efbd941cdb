"""Which items wait for which. These tables follow from the items, and so are alike everywhere.

An item is blocked while one of its prerequisites is unfinished, or has yet to arrive. An open one
then has the state `waiting` in board_items, so counting and finding ready items walks no chain.
"""

from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hcom import text
from hcom.board import cycles
from hcom.board.cycles import Dependency
from hcom.board.merge import QUESTIONS, UNFINISHED, Item
from hcom.store import Store
from hcom.store.signals import Signal, contained

WAITING = "waiting"

_WITH_ITEMS = "board_dependencies d LEFT JOIN board_items p ON p.key = d.prerequisite"
_UNMET = f"NOT d.ignored AND coalesce(p.state, 'open') IN ('open', 'claimed', '{WAITING}')"
_BLOCKED = (
    f"(list != '{QUESTIONS}' AND"
    f" EXISTS (SELECT 1 FROM {_WITH_ITEMS} WHERE d.item = board_items.key AND {_UNMET}))"
)
_AMONG = "IN (SELECT value FROM json_each(?))"
_REACHED = (
    "WITH RECURSIVE reached (key) AS (SELECT value FROM json_each(?)"
    " UNION SELECT prerequisite FROM reached CROSS JOIN board_dependencies ON item = key)"
)


class Prerequisite(NamedTuple):
    key: str
    # None until the item has arrived.
    id: str | None
    unmet: bool
    # It closes a cycle.
    ignored: bool


class Dependencies:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Items through which the open transaction may have made or broken a cycle.
        self._suspects: set[str] = set()
        # The dependencies that it has shown to close none.
        self._harmless: set[tuple[str, str]] = set()
        # The keys of items that were blocked, and no longer are.
        self.freed: Signal[[list[str]]] = Signal()

    def of(self, key: str) -> list[Prerequisite]:
        sql = f"SELECT prerequisite, p.id, {_UNMET}, ignored FROM {_WITH_ITEMS} WHERE d.item = ?"
        return [Prerequisite(*row) for row in self._store.scanned(f"{sql} ORDER BY p.rank", key)]

    def needed_by(self, key: str) -> list[str]:
        """The ids of the items that come after this one."""
        rows = self._store.scanned(
            "SELECT id FROM board_dependencies d CROSS JOIN board_items ON key = d.item"
            " WHERE prerequisite = ? ORDER BY rank",
            key,
        )
        return [item_id for (item_id,) in rows]

    def is_blocked(self, key: str) -> bool:
        return bool(self._store.one("SELECT 1 FROM board_items WHERE key = ? AND blocked", key))

    def cycle(self, key: str, prerequisites: Collection[str]) -> list[str]:
        """The shortest that these would close, from the item round to itself; or [].

        It is asked in the transaction that adds them, which then need not look again.
        """
        if not self._leads_to(prerequisites, key):
            self._harmless.update((key, each) for each in prerequisites)
            self._store.after_commit(self._harmless.clear)
            self._store.after_rollback(self._harmless.clear)
            return []
        needs: dict[str, list[str]] = {key: list(prerequisites)}
        for _, item, prerequisite, _ in self._reachable(prerequisites):
            needs.setdefault(item, []).append(prerequisite)
        reached_from, queue = dict[str, str](), deque([key])
        while key not in reached_from:
            for following in needs.get(at := queue.popleft(), ()):
                if following not in reached_from:
                    reached_from[following] = at
                    queue.append(following)
        path = [key, reached_from[key]]
        while path[-1] != key:
            path.append(reached_from[path[-1]])
        return path[::-1]

    def follow(self, before: Item | None, after: Item) -> None:
        """Take account of an item that has just been saved."""
        key, had = after.key, before.after if before else {}
        if had != after.after:
            self._rewrite(key, had, after.after)
        if had or after.after:
            self._refresh("key = ?", key)
        if (not before or before.state in UNFINISHED) != (after.state in UNFINISHED):
            dependents = "SELECT item FROM board_dependencies WHERE prerequisite = ?"
            self._refresh(f"key IN ({dependents})", key)

    def _rewrite(self, key: str, had: dict[str, int], has: dict[str, int]) -> None:
        may_close = any((key, each) not in self._harmless for each in has.keys() - had.keys())
        may_matter = may_close or self._store.one("SELECT 1 FROM board_dependencies WHERE ignored")
        if may_matter and (key in has or self._is_needed(key)):
            if not self._suspects:
                self._store.before_commit(lambda: contained(self._break_cycles))
                self._store.after_rollback(self._suspects.clear)
            self._suspects |= {key, *had}
        for gone in had.keys() - has.keys():
            sql = "DELETE FROM board_dependencies WHERE item = ? AND prerequisite = ?"
            self._store.run(sql, key, gone)
        for prerequisite, clock in has.items() - had.items():
            sql = "REPLACE INTO board_dependencies VALUES (?, ?, ?, 0)"
            self._store.run(sql, key, prerequisite, clock)

    def _break_cycles(self) -> None:
        rows = self._reachable(self._suspects)
        self._suspects.clear()
        was = {Dependency(*row[:3]) for row in rows if row[3]}
        now = cycles.closing(Dependency(*row[:3]) for row in rows)
        for one in was ^ now:
            sql = "UPDATE board_dependencies SET ignored = ? WHERE item = ? AND prerequisite = ?"
            self._store.run(sql, one in now, one.item, one.prerequisite)
        self._refresh(f"key {_AMONG}", text.json_line([one.item for one in was ^ now]))

    def _reachable(self, keys: Collection[str]) -> Sequence[tuple[int, str, str, bool]]:
        """The dependencies of these items, of their prerequisites, and so on."""
        return self._store.scanned(
            f"{_REACHED} SELECT clock, item, prerequisite, ignored"
            " FROM reached CROSS JOIN board_dependencies ON item = key",
            text.json_line(list(keys)),
        )

    def _leads_to(self, keys: Collection[str], key: str) -> bool:
        sql = f"{_REACHED} SELECT 1 FROM reached WHERE key = ? LIMIT 1"
        return key in keys or bool(
            self._is_needed(key) and self._store.one(sql, text.json_line(list(keys)), key)
        )

    def _is_needed(self, key: str) -> bool:
        return bool(self._store.one("SELECT 1 FROM board_dependencies WHERE prerequisite = ?", key))

    def _refresh(self, where: str, value: str) -> None:
        flipped = self._store.run(
            f"UPDATE board_items SET blocked = NOT blocked WHERE {where} AND blocked != {_BLOCKED}"
            " RETURNING key, blocked",
            value,
        ).fetchall()
        wanted = f"iif(blocked, '{WAITING}', 'open')"
        self._store.run(
            f"UPDATE board_items SET state = {wanted}"
            f" WHERE {where} AND state IN ('open', '{WAITING}') AND state != {wanted}",
            value,
        )
        if freed := [key for key, blocked in flipped if not blocked]:
            self.freed.send(freed)
