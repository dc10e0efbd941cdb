"""Who takes part: the agents and the human of this device, and those of the others.

An agent's `uid` lasts from joining to stopping and is never used again, so mail cannot reach a
later agent of the same name. A device is the only authority on its own agents.
"""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import msgspec

from hcom import names, text
from hcom.config import Settings, keys
from hcom.devices.registry import AGENTS, HERE, Devices
from hcom.errors import HcomError
from hcom.events.log import EventLog
from hcom.events.records import MAX_THREAD, Actor, Life, Listing
from hcom.git.checkout import branch_of
from hcom.ipc.caller import Caller
from hcom.store import Store, StoreError

# The uids of each device's human, and of hcom itself.
HUMAN, SYSTEM = "human", "hcom"
# The tool of an agent that joined from a plain shell or a script.
SHELL = "shell"
# Every live agent goes in one presence frame.
MAX_LOCAL_AGENTS = 500
# The names of this many past agents are not made up again, as they may yet be resumed.
NAMES_KEPT = 300
# Announced when an agent's own settings change.
SETTINGS = "settings"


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

    @property
    def full_name(self) -> str:
        return f"{self.tag}-{self.name}" if self.tag else self.name

    @property
    def is_human(self) -> bool:
        return self.uid == HUMAN

    @property
    def actor(self) -> Actor:
        return Actor(self.uid, self.full_name)


COLUMNS = ", ".join(Agent.__struct_fields__)
# Queries write `+device` so that SQLite walks the live agents, and not all that there ever were.
_SELECT = f"SELECT {COLUMNS} FROM agents"
_LISTED = Listing.__struct_fields__


class Agents:
    def __init__(self, store: Store, events: EventLog, devices: Devices) -> None:
        self._store, self._events, self._devices = store, events, devices
        # Called in the transaction that changed this device's presence, with whether it is urgent.
        self.on_change: list[Callable[[bool], None]] = []
        # Called in the transaction that adds one, with the settings that it starts under.
        self.on_join: list[Callable[[Agent, Settings], None]] = []
        # Called, under the lock, when one has a new status.
        self.on_status: list[Callable[[Agent, str], None]] = []
        # Called in the transaction that ends one of this device's agents.
        self.on_stop: list[Callable[[Agent], None]] = []
        # Each finds the agent that a caller is running inside, if it can.
        self.recognisers: list[Callable[[Caller], Agent | None]] = []
        self.parent_of: Callable[[Agent], Agent | None] = lambda agent: None
        self._listeners: Counter[int] = Counter()
        events.register(Life, lambda entry, body: None)
        with store.transaction(durable=False):
            self._human_id = events.agent_id(HERE, HUMAN, names.BIGBOSS)
            store.run("UPDATE agents SET live = 1 WHERE id = ? AND NOT live", self._human_id)
            # Nobody is listening to a daemon that has just started.
            store.run(
                "UPDATE agents SET status = 'idle'"
                " WHERE live AND +device = '' AND tool = ? AND status = 'waiting'",
                SHELL,
            )

    def select(self, where: str, *values: object) -> list[Agent]:
        return [Agent(*row) for row in self._store.all(f"{_SELECT} WHERE {where}", *values)]

    def get(self, agent_id: int) -> Agent:
        return self.select("id = ?", agent_id)[0]

    def live(self) -> list[Agent]:
        """Everyone who can be addressed, humans included."""
        return self.select("live ORDER BY id")

    def local(self) -> list[Agent]:
        return self.select("live AND +device = '' AND uid != ? ORDER BY id", HUMAN)

    def human(self) -> Agent:
        return self.get(self._human_id)

    def label(self, device: str, name: str) -> str:
        """`nova` for a name on this device, `nova:laptop` for one on another."""
        return name if device == HERE else f"{name}:{self._devices.name(device)}"

    def label_of(self, agent: Agent) -> str:
        return self.label(agent.device, agent.full_name)

    def named_here(self, name: str) -> Agent:
        """The live agent of this device that `name` means."""
        wanted = name.removeprefix("@").lower().removesuffix(f":{self._devices.own_name}")
        found = self.select(
            "live AND +device = '' AND ? IN (name, tag || '-' || name) ORDER BY name != ?",
            *(text.repaired(wanted),) * 2,
        )
        if found:
            return found[0]
        if wanted == names.BIGBOSS:
            return self.human()
        if ":" in wanted:
            raise HcomError(f"{name!r} is on another device. Run this command there.")
        if near := text.suggestion(wanted, (agent.full_name for agent in self.local())):
            raise HcomError(f"no agent {name!r} has joined on this device.{near}")
        raise HcomError(f"no agent {name!r} has joined on this device. Use `hcom start --as NAME`.")

    def inside(self, caller: Caller) -> Agent | None:
        """The agent whose shell, hook or tool made this request."""
        return next(filter(None, (recognise(caller) for recognise in self.recognisers)), None)

    def identify(self, caller: Caller, name: str | None) -> Agent:
        """Whom a request speaks for: the agent it names, the one it is inside, or the human."""
        inside = self.inside(caller)
        if name is None:
            return inside or self.human()
        named = self.named_here(name)
        if inside and named.tool != SHELL and not self._is_own(inside, named):
            raise HcomError(
                f"you are {inside.full_name}, and cannot act as {named.full_name}. "
                "Leave out --name."
            )
        return named

    def _is_own(self, agent: Agent, other: Agent) -> bool:
        """Whether `other` is `agent` or its subagent."""
        return agent.id in (other.id, (self.parent_of(other) or other).id)

    def check_may_stop(self, caller: Caller, chosen: Sequence[Agent]) -> None:
        inside = self.inside(caller)
        if inside and (parent := self.parent_of(inside)) and parent.id in (a.id for a in chosen):
            raise HcomError(f"a subagent cannot end its parent, {parent.full_name}.")

    def chosen(self, names: Sequence[str]) -> list[Agent]:
        """The agents of this device that these names, `tag:TAG` or `all` stand for."""
        chosen: list[Agent] = []
        for name in names:
            if name.lower().removeprefix("@") == "all":
                chosen += self.local()
            elif name.lower().startswith("tag:"):
                tagged = [agent for agent in self.local() if agent.tag == name[4:].lower() != ""]
                if not tagged:
                    raise HcomError(f"no agent on this device has the tag {name[4:]!r}.")
                chosen += tagged
            else:
                chosen.append(self.named_here(name))
        return list(dict.fromkeys(chosen))

    def join(
        self,
        name: str | None,
        settings: Settings,
        *,
        tool: str,
        directory: str,
        tag: str = "",
        status: str = "idle",
    ) -> Agent:
        """Add an agent to this device, under a made-up name if it has none."""
        with self._store.transaction():
            everyone = self.live()
            here = [agent for agent in everyone if agent.device == HERE]
            if len(here) > MAX_LOCAL_AGENTS:
                raise HcomError(
                    f"this device already has {MAX_LOCAL_AGENTS} agents, which is the limit. "
                    "End some with `hcom stop NAME`."
                )
            if name is None:
                recent = self.select("1 ORDER BY id DESC LIMIT ?", NAMES_KEPT)
                name = names.invent({word for a in everyone + recent for word in (a.name, a.tag)})
            name = names.checked(name)
            if any(name in (agent.name, agent.full_name) for agent in here):
                raise HcomError(f"the name {name!r} is taken on this device. Choose another.")
            agent_id = self._events.agent_id(HERE, os.urandom(8).hex(), name)
            self.update(
                agent_id,
                live=True,
                tag=tag and names.checked(tag, "a tag"),
                tool=tool,
                directory=text.repaired(directory),
                branch=branch_of(directory),
                status=status,
                since=int(time.time()),
            )
            agent = self.get(agent_id)
            self.record(agent, "created")
            for action in self.on_join:
                action(agent, settings)
            return agent

    def join_from_shell(self, caller: Caller, name: str | None, tag: str | None) -> Agent:
        """Join, or find the shell agent that has already joined under `name`."""
        directory = caller.origin.cwd
        with self._store.transaction():
            name = None if name is None else names.checked(name)
            same = [a for a in self.local() if name in (a.name, a.full_name) and a.tool == SHELL]
            if not same:
                tag = caller.settings[keys.TAG] if tag is None else tag
                return self.join(name, caller.settings, tool=SHELL, directory=directory, tag=tag)
            self.update(same[0].id, directory=text.repaired(directory), branch=branch_of(directory))
            if tag is not None:
                self.set_override(same[0], "tag", tag or None)
            return self.get(same[0].id)

    @contextlib.contextmanager
    def listening(self, agent: Agent) -> Iterator[None]:
        """A shell agent shows as waiting for as long as some process listens for it."""

        def count(change: int) -> None:
            # Mail must still flow when the disk has no room for a status.
            with self._store.lock, contextlib.suppress(StoreError):
                self._listeners[agent.id] += change
                if agent.tool == SHELL:
                    self.set_status(agent, "waiting" if self._listeners[agent.id] else "idle")

        count(+1)
        try:
            yield
        finally:
            count(-1)

    def stop(self, agent: Agent, reason: str = "") -> None:
        with self._store.transaction():
            if self.get(agent.id).live:
                self.update(
                    agent.id,
                    live=False,
                    status="inactive",
                    detail=reason[:MAX_THREAD],
                    since=int(time.time()),
                )
                self.record(agent, "stopped", reason)
                for action in self.on_stop:
                    action(agent)

    def record(self, agent: Agent, action: str, reason: str = "") -> None:
        """Put a step in an agent's life into the history."""
        self._events.emit(
            Life(ts=time.time(), by=agent.actor, action=action, reason=reason[:MAX_THREAD])
        )

    def set_status(self, agent: Agent, status: str, detail: str = "") -> None:
        """Status is a passing fact, not worth a wait for the disk. Only `blocked` is logged."""
        detail = detail[:MAX_THREAD]
        with self._store.lock:
            now = self.get(agent.id)
            if not now.live or (now.status, now.detail) == (status, detail):
                return
            with self._store.transaction(durable=False):
                self.update(agent.id, status=status, detail=detail, since=int(time.time()))
            if now.status != status:
                if status == "blocked":
                    self.record(now, "blocked")
                for action in self.on_status:
                    action(now, status)

    def update(self, agent_id: int, **fields: object) -> None:
        """Change columns of one of this device's agents, inside a transaction."""
        columns = ", ".join(f"{column} = ?" for column in fields)
        self._store.run(f"UPDATE agents SET {columns} WHERE id = ?", *fields.values(), agent_id)
        if fields.get("tag") is not None:
            self._refuse_clash(self.get(agent_id))
        self._store.announce(AGENTS)
        for action in self.on_change:
            action(not fields.keys().isdisjoint({"live", "name", "tag"}))

    def _refuse_clash(self, agent: Agent) -> None:
        """The agent z with the tag y is printed y-z, which must not be another's address."""
        name = agent.full_name
        if any(name in (a.name, a.full_name) for a in self.local() if a.id != agent.id):
            raise HcomError(f"another agent here answers to {name!r}. Choose another name or tag.")

    def rename_human(self, name: str) -> None:
        if self.human().name != name.lower():
            with self._store.transaction():
                self.update(self._human_id, name=name.lower())

    def overrides(self, agent: Agent) -> dict[str, str]:
        """The settings given to this agent alone, by key name."""
        sql = "SELECT key, value FROM agent_settings WHERE agent = ?"
        return dict(self._store.all(sql, agent.id))

    def settings(self, agent: Agent, base: Settings) -> Settings:
        overrides = self.overrides(agent)
        return base.overlay({}, overrides) if overrides else base

    def set_override(self, agent: Agent, key: str, value: str | None) -> None:
        with self._store.transaction():
            if value is None:
                sql = "DELETE FROM agent_settings WHERE agent = ? AND key = ?"
                self._store.run(sql, agent.id, key)
            else:
                self._store.run(
                    "REPLACE INTO agent_settings VALUES (?, ?, ?)", agent.id, key, value
                )
            self._store.announce(SETTINGS)
            if key == "tag":
                self.update(agent.id, tag=names.checked(value, "a tag") if value else "")

    def presence(self) -> list[Listing]:
        sql = f"SELECT {', '.join(_LISTED)} FROM agents WHERE live AND +device = ''"
        return [Listing(*row) for row in self._store.all(sql)]

    def set_presence(self, device: str, listings: Sequence[Listing]) -> None:
        """Replace what is known of another device's agents, inside a transaction."""
        self._store.run("UPDATE agents SET live = 0 WHERE live AND +device = ?", device)
        fields = ", ".join(_LISTED)
        for listing in listings[: MAX_LOCAL_AGENTS + 1]:
            lowered = msgspec.structs.replace(
                listing, name=listing.name.lower(), tag=listing.tag.lower()
            )
            self._store.run(
                f"INSERT INTO agents (device, live, {fields}) VALUES (?, 1{', ?' * len(_LISTED)})"
                f" ON CONFLICT DO UPDATE SET (live, {fields}) ="
                f" (1, {', '.join(f'excluded.{field}' for field in _LISTED)})",
                device,
                *msgspec.structs.astuple(lowered),
            )
        self._store.announce(AGENTS)
