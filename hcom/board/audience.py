"""Which projects and items the group of this device has been given.

Each group has its own record, so a new one starts with nothing and an old one is remembered. An
item is the group's if it came from there, was added to a shared project, or has been copied in.
"""

from collections.abc import Callable

from hcom.store import Store

_NEWEST = "(SELECT coalesce(max(seq), 0) FROM board_changes)"


class Audience:
    def __init__(self, store: Store, relay_id: Callable[[], str | None]) -> None:
        self._store, self._relay_id = store, relay_id
        # The migration that made these rows could not read which group the device is in.
        for table in ("shared_projects", "shared_items"):
            if store.one(f"SELECT 1 FROM {table} WHERE relay_id = ''"):
                with store.transaction():
                    store.run(f"UPDATE {table} SET relay_id = ? WHERE relay_id = ''", self.group)
                    store.run(f"DELETE FROM {table} WHERE relay_id = ''")

    @property
    def group(self) -> str:
        """Its id, or '' if there is none."""
        return self._relay_id() or ""

    def has_project(self, key: str) -> bool:
        sql = "SELECT 1 FROM shared_projects WHERE relay_id = ? AND project = ?"
        return bool(self._store.one(sql, self.group, key))

    def add_project(self, key: str) -> None:
        """It now gets this group's items, so an earlier group must be agreed to anew."""
        if self.group:
            sql = "DELETE FROM shared_projects WHERE relay_id != ? AND project = ?"
            self._store.run(sql, self.group, key)
            self._store.run("INSERT OR IGNORE INTO shared_projects VALUES (?, ?)", self.group, key)

    def follows(self, item: str) -> bool:
        """Whether changes to an item go to the relay. With no group, that takes them nowhere."""
        sql = "SELECT 1 FROM shared_items WHERE relay_id = ? AND item = ?"
        return not self.group or bool(self._store.one(sql, self.group, item))

    def has_change(self, item: str, change_id: str) -> bool:
        """Whether a change was made since the group has had the item."""
        sql = (
            "SELECT 1 FROM shared_items s, board_changes c"
            " WHERE relay_id = ? AND s.item = ? AND c.id = ? AND seq > since"
        )
        return not self.group or bool(self._store.one(sql, self.group, item, change_id))

    def add_item(self, item: str, *, with_notes: bool = False) -> None:
        """The group gets its changes from now on, and is owed its notes if `with_notes`."""
        if self.group:
            self._store.run(
                f"INSERT OR IGNORE INTO shared_items VALUES (?, ?, {_NEWEST}, ?, {_NEWEST})",
                *(self.group, item, 0 if with_notes else None),
            )

    def lacking(self, project: str) -> list[str]:
        """A project's items that the group has not been given."""
        rows = self._store.all(
            "SELECT key FROM board_items WHERE project = ? AND NOT EXISTS"
            " (SELECT 1 FROM shared_items s WHERE relay_id = ? AND s.item = key)",
            *(project, self.group),
        )
        return [key for (key,) in rows]

    def owe_everything(self) -> None:
        """For a device that returns to a group, as its old log was lost when it left."""
        sql = f"UPDATE shared_items SET owed = 0, owed_until = {_NEWEST} WHERE relay_id = ?"
        self._store.run(sql, self.group)

    def next_owed(self) -> tuple[str, int, int, int] | None:
        """An item, its `since`, and the first and last `seq` of the changes that are owed."""
        sql = (
            "SELECT item, since, owed, owed_until FROM shared_items INDEXED BY shared_items_owed"
            " WHERE relay_id = ? AND owed IS NOT NULL"
        )
        row: tuple[str, int, int, int] | None = self._store.one(sql, self.group)
        return row

    def owe_from(self, item: str, seq: int | None) -> None:
        sql = "UPDATE shared_items SET owed = ? WHERE relay_id = ? AND item = ?"
        self._store.run(sql, seq, self.group, item)
