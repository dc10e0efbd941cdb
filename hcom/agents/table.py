"""The tables of agents, their own settings and people's aliases."""

import hashlib
from collections.abc import Sequence

import msgspec

from hcom import names, text
from hcom.agents.records import Exposure, Listing, Status
from hcom.devices.registry import AGENTS
from hcom.eventlog.records import HERE, Actor
from hcom.store import Store

# The uids of each device's human, and of hcom itself.
HUMAN, SYSTEM = "human", "hcom"
HCOM = Actor(SYSTEM, names.SYSTEM)
# The tool of an agent that joined from a plain shell or a script.
SHELL = "shell"
# A script's uid begins so, which tells every device what it is. An agent's is all hex digits.
BOT_PREFIX = "bot-"


def is_a_bots(uid: str) -> bool:
    return uid.startswith(BOT_PREFIX)


def sending_bots_uid(name: str) -> str:
    """Of a bot that sends without joining. It is the same each time, and is never live."""
    return BOT_PREFIX + hashlib.sha256(name.encode()).hexdigest()[:16]


class Agent(msgspec.Struct, frozen=True):
    """A row of the agents table."""

    id: int
    device: str
    uid: str
    name: str
    tag: str
    tool: str
    status: str
    detail: str
    since: float
    directory: str
    branch: str
    live: bool
    unread: int
    room: str
    exposure: int
    role: str

    @property
    def full_name(self) -> str:
        return f"{self.tag}-{self.name}" if self.tag else self.name

    @property
    def is_human(self) -> bool:
        return self.uid == HUMAN

    @property
    def is_bot(self) -> bool:
        return is_a_bots(self.uid)

    @property
    def actor(self) -> Actor:
        return Actor(self.uid, self.full_name)


_LISTED = Listing.__struct_fields__


class AgentTable:
    """Queries write `+device` so that SQLite walks the live agents, and not all there ever were."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # Agents of this device that are moving in. They hold their names, and nobody sees them.
        self.hidden: set[int] = set()
        with store.transaction(durable=False):
            self._human_id = self.id_for(HERE, HUMAN, names.BIGBOSS)
            store.run("UPDATE agents SET live = 1 WHERE id = ? AND NOT live", self._human_id)
            # Nobody is listening to a daemon that has just started.
            store.run(
                "UPDATE agents SET status = 'idle'"
                " WHERE live AND +device = '' AND tool = ? AND status = 'waiting'",
                SHELL,
            )

    def _select(self, where: str, *values: object) -> list[Agent]:
        sql = f"SELECT {', '.join(Agent.__struct_fields__)} FROM agents WHERE {where}"
        return [Agent(*row) for row in self._store.all(sql, *values)]

    def _shown(self, where: str, *values: object) -> list[Agent]:
        return [each for each in self._select(where, *values) if each.id not in self.hidden]

    def get(self, agent_id: int) -> Agent:
        return self._select("id = ?", agent_id)[0]

    def human(self) -> Agent:
        return self.get(self._human_id)

    def live(self) -> list[Agent]:
        """Everyone who can be addressed, humans included."""
        return self._shown("live ORDER BY id")

    def local(self) -> list[Agent]:
        return self._shown("live AND +device = '' AND uid != ? ORDER BY id", HUMAN)

    def stopped_and_exposed(self) -> list[Agent]:
        """This device's former sessions whose folders were not hidden."""
        where = "device = '' AND NOT live AND tool NOT IN ('', ?) AND exposure > ?"
        return self._select(where, SHELL, Exposure.NOTHING)

    def blocked(self) -> list[Agent]:
        return self._select("live AND status = ?", Status.BLOCKED)

    def newest(self, most: int = -1) -> list[Agent]:
        """Stopped ones too. By default, all that there ever were."""
        return self._select("1 ORDER BY id DESC LIMIT ?", most)

    def lost(self) -> list[Agent]:
        """Those of this device that only the history knows, by which they never stopped."""
        return self._select(
            "device = '' AND tool = '' AND NOT live AND (SELECT json_extract(body, '$.action')"
            " FROM events WHERE actor = agents.id AND +kind = 'life' ORDER BY id DESC LIMIT 1)"
            " != 'stopped' ORDER BY id"
        )

    def with_uid(self, uid: str) -> list[Agent]:
        return self._select("uid = ?", uid)

    def live_with_uid(self, uid: str) -> Agent | None:
        return next(iter(self._select("live AND uid = ?", uid)), None)

    def live_here(self, name: str) -> Agent | None:
        """By its name or, failing that, by its tag and name."""
        where = "live AND +device = '' AND ?1 IN (name, tag || '-' || name) ORDER BY name != ?1"
        return next(iter(self._select(where, text.repaired(name))), None)

    def past_selves(self, agent: Agent) -> list[int]:
        """Its id, and those that it had before each resuming or move. A name proves nothing."""
        sql = (
            "WITH RECURSIVE selves(id) AS (SELECT ? UNION"
            " SELECT agent FROM selves JOIN successors ON successor = id) SELECT id FROM selves"
        )
        return [row[0] for row in self._store.all(sql, agent.id)]

    def naming_stamp(self) -> object:
        """Changes whenever a name may have come to mean someone else, or someone changes rooms."""
        return len(self.hidden), self._store.one(
            "SELECT (SELECT max(id) FROM agents), group_concat(tag || ' ' || name || room || role)"
            " FROM agents WHERE live"
        )

    def find_id(self, device: str, uid: str) -> int:
        row = self._store.one("SELECT id FROM agents WHERE device = ? AND uid = ?", device, uid)
        return row[0] if row else 0

    def id_for(self, device: str, uid: str, name: str) -> int:
        """The row of an agent that an event names. Only presence can make it a live one."""
        sql = "INSERT INTO agents (device, uid, name) VALUES (?, ?, ?)"
        found = self.find_id(device, uid)
        return found or self._store.run(sql, device, uid, name.lower()).lastrowid or 0

    def update(self, agent_id: int, **fields: object) -> None:
        columns = ", ".join(f"{column} = ?" for column in fields)
        self._store.run(f"UPDATE agents SET {columns} WHERE id = ?", *fields.values(), agent_id)
        self._store.announce(AGENTS)

    def aliases(self) -> list[tuple[int, str]]:
        """Every name under which a person or a bot has written, so that each can be answered."""
        return self._store.all("SELECT agent, name FROM aliases")

    def sending_bots(self) -> list[Agent]:
        """Those that have written without joining, on any device."""
        return self._select("id IN (SELECT agent FROM aliases) AND +uid != ?", HUMAN)

    def add_alias(self, human_id: int, name: str) -> None:
        self._store.run("INSERT OR IGNORE INTO aliases VALUES (?, ?)", human_id, name.lower())

    def overrides(self, agent: Agent) -> dict[str, str]:
        """The settings given to this agent alone, by key name."""
        sql = "SELECT key, value FROM agent_settings WHERE agent = ?"
        return dict(self._store.all(sql, agent.id))

    def save_override(self, agent: Agent, key: str, value: str | None) -> None:
        if value is None:
            self._store.run("DELETE FROM agent_settings WHERE agent = ? AND key = ?", agent.id, key)
        else:
            self._store.run("REPLACE INTO agent_settings VALUES (?, ?, ?)", agent.id, key, value)

    def presence(self) -> list[Listing]:
        return [
            Listing(
                *(agent.uid, agent.name, agent.tag, agent.tool),
                *(agent.status, agent.detail, agent.since),
                directory=agent.directory if agent.exposure >= Exposure.FOLDER else "",
                branch=agent.branch if agent.exposure >= Exposure.BRANCH else "",
                room=agent.room,
                role=agent.role if agent.exposure >= Exposure.FOLDER else "",
            )
            for agent in self._shown("live AND +device = ''")
        ]

    def set_presence(self, device: str, listings: Sequence[Listing]) -> None:
        """Replace what is known of another device's agents, inside a transaction."""
        fields, rows = ", ".join(_LISTED), list(map(_row_of, listings))
        known = self._store.all(f"SELECT {fields} FROM agents WHERE live AND +device = ?", device)
        if set(known) == set(rows):  # Often so, when a status has changed and changed back.
            return
        self._store.run("UPDATE agents SET live = 0 WHERE live AND +device = ?", device)
        for row in rows:
            self._store.run(
                f"INSERT INTO agents (device, live, {fields}) VALUES (?, 1{', ?' * len(_LISTED)})"
                f" ON CONFLICT DO UPDATE SET (live, {fields}) ="
                f" (1, {', '.join(f'excluded.{field}' for field in _LISTED)})",
                *(device, *row),
            )
        self._store.announce(AGENTS)


def _row_of(listing: Listing) -> tuple[object, ...]:
    name, tag, role = listing.name.lower(), listing.tag.lower(), names.of_role(listing.role)
    return msgspec.structs.astuple(msgspec.structs.replace(listing, name=name, tag=tag, role=role))
