"""Same-file warnings: two live agents that edit one path of one repository are each told once.

Each is told by its own device. That device has its agent's path in the clear, so it can compare
it with another's path, or with the hashes that stand for a path which the group is not told.
"""

from collections.abc import Callable
from dataclasses import dataclass

from hcom import text
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.board.audience import Audience
from hcom.board.ledger import BOARD
from hcom.board.records import Edit, HashedEdit
from hcom.board.repository_marks import hashed, one_repository, same_remote
from hcom.chat.mail import Mail
from hcom.chat.subscriptions import Subscriptions
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE, Actor
from hcom.store import Store

# Edits further apart than this are no collision, however long both agents live.
COLLISION_WINDOW_S = 86400
# How long the board lists an edited path.
EDITS_KEPT_S = 7 * 86400

# A subagent that has finished leaves its edits to its parent, and never collides with it.
_OTHER = "iif(own.live, agent, parent) AS other"
_RIVALS = (
    "JOIN agents own ON own.id = agent JOIN agents ON agents.id = other AND agents.live"
    f" WHERE other NOT IN (?1, ?2) AND parent != ?1 AND ?3 - seen < {COLLISION_WINDOW_S}"
)


@dataclass
class Collisions:
    _store: Store
    _events: EventLog
    _agents: Agents
    _mail: Mail
    _subscriptions: Subscriptions
    _audience: Audience
    # Edits age from their arrival here, since their authors' clocks may be wrong.
    _elapsed: Callable[[], float]

    def send_hashes(self, edit: Edit) -> None:
        """A file in no repository, such as one in ~/.ssh, has none, and so nothing is sent."""
        if hashes := hashed(edit.repository, edit.path, self._audience.group):
            self._events.emit(HashedEdit(ts=edit.ts, by=edit.by, hashes=hashes, parent=edit.parent))

    def on_edit(self, entry: StoredEvent, edit: Edit) -> None:
        self.compare(entry.origin, entry.actor, edit)

    def on_hashed_edit(self, entry: StoredEvent, edit: HashedEdit) -> None:
        if entry.origin != HERE:
            actor, parent = self._id(entry.origin, edit.by), self._id(entry.origin, edit.parent)
            self._compare_hashes(actor, parent, self._elapsed(), edit.hashes, None)

    def compare(self, origin: str, actor: int, edit: Edit) -> None:
        """Warn of an edit whose path is known, and keep it to compare later ones with."""
        parent, now = self._id(origin, edit.parent), self._elapsed()
        for other_id, marks, branch, folder in self._store.all(
            f"SELECT {_OTHER}, marks, edits.branch, folder FROM edits {_RIVALS} AND path = ?4",
            *(actor, parent, now, edit.path),
        ):
            shared = one_repository(marks.split(), edit.repository)
            if shared and self._is_news(actor, other_id, edit.path):
                editor, other = self._agents.get(actor), self._agents.get(other_id)
                same = (editor.device, edit.folder) == (other.device, folder)
                theirs, ours = _checkout(branch or folder), _checkout(edit.branch or edit.folder)
                self._warn(editor, other, edit.path, "your folder" if same else theirs)
                self._warn(other, editor, edit.path, "your folder" if same else ours)
        self._store.run(
            "REPLACE INTO edits VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(edit.path, actor, edit.folder, " ".join(edit.repository)),
            *(edit.project, edit.branch, edit.ts, parent, now),
        )
        self._store.run("DELETE FROM edits WHERE seen < ?", now - EDITS_KEPT_S)
        if origin == HERE:
            hashes = hashed(edit.repository, edit.path, self._audience.group)
            self._compare_hashes(actor, parent, now, hashes, edit.path)
        self._store.announce(BOARD)

    def _compare_hashes(
        self, actor: int, parent: int, now: float, hashes: dict[str, str], path: str | None
    ) -> None:
        """Match this device's edits, which have a `path`, against other devices' hashed ones."""
        for digest, remote in hashes.items():
            for other_id, their_remote, their_path in self._store.all(
                f"SELECT {_OTHER}, remote, path FROM hashed_edits {_RIVALS}"
                " AND hash = ?4 AND (path IS NULL) != (?5 IS NULL)",
                *(actor, parent, now, digest, path),
            ):
                known = path or their_path
                if same_remote(remote, their_remote) and self._is_news(actor, other_id, known):
                    ours, theirs = (actor, other_id) if path else (other_id, actor)
                    get = self._agents.get
                    self._warn(get(ours), get(theirs), known, "another checkout")
            sql = "REPLACE INTO hashed_edits VALUES (?, ?, ?, ?, ?, ?)"
            self._store.run(sql, digest, actor, remote, path, now, parent)
        self._store.run("DELETE FROM hashed_edits WHERE seen < ?", now - EDITS_KEPT_S)

    def _id(self, origin: str, actor: Actor | None) -> int:
        return self._agents.table.id_for(origin, actor.uid, actor.name) if actor else 0

    def _is_news(self, one: int, other: int, path: str) -> bool:
        sql = "INSERT OR IGNORE INTO collisions VALUES (?, ?, ?)"
        return bool(self._store.run(sql, *sorted((one, other)), path).rowcount)

    def _warn(self, agent: Agent, other: Agent, path: str, where: str) -> None:
        if agent.device == HERE and agent.live and self._subscriptions.wants(agent, "collision"):
            name = self._agents.label_of(other)
            self._mail.notify(
                agent,
                f"You and {name} have both edited {text.json_line(path)}; {name} did so in "
                f"{where}. Agree with @{name} who changes what.",
                about=text.json_line(["collision", other.uid, path]).encode(),
            )

    def on_stop(self, agent: Agent) -> None:
        self._store.run("DELETE FROM collisions WHERE ? IN (one, other)", agent.id)


def _checkout(name: str) -> str:
    return f"another checkout ({text.json_line(name)})"
