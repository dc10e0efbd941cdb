"""Who takes part: the agents and the human of this device, and those of the others.

An agent's `uid` lasts from joining to stopping and is never used again, so mail cannot reach a
later agent of the same name. A device is the only authority on its own agents.
"""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from hcom import names, text
from hcom.agents.presence import MAX_LOCAL_AGENTS, Presence
from hcom.agents.records import Exposure, Life, Placement, Status
from hcom.agents.table import BOT_PREFIX, SHELL, Agent, AgentTable, sending_bots_uid
from hcom.config import Settings, keys
from hcom.devices.registry import Devices
from hcom.errors import HcomError, NotAllowed, NotFound
from hcom.eventlog.log import EventLog
from hcom.eventlog.records import HERE, MAX_SHORT, Actor
from hcom.store import Store, StoreError
from hcom.store.signals import Signal

# The names of this many past agents are not made up again, as they may yet be resumed.
NAMES_KEPT = 300
# Announced when an agent's settings change, its own or the device's.
SETTINGS = "settings"
# The columns that decide whom an address means.
_ADDRESSING = ("live", "name", "tag", "role", "room")


class Agents:
    def __init__(
        self,
        store: Store,
        table: AgentTable,
        events: EventLog,
        devices: Devices,
        presence: Presence,
    ) -> None:
        self._store, self._events, self._devices, self._presence = store, events, devices, presence
        self.table = table
        self.get, self.human = table.get, table.human
        self.live, self.local = table.live, table.local
        # These are about this device's agents. One that joins comes with its settings.
        self.joined: Signal[[Agent, Settings]] = Signal()
        self.stopped: Signal[[Agent]] = Signal()
        self.status_changed: Signal[[Agent, Status]] = Signal()
        self._listeners: Counter[int] = Counter()

    def label(self, device: str, name: str) -> str:
        """`nova` for a name on this device, `nova:laptop` for one on another."""
        return name if device == HERE else f"{name}:{self._devices.name(device)}"

    def label_of(self, agent: Agent) -> str:
        return self.label(agent.device, agent.full_name)

    def named_here(self, name: str) -> Agent:
        """The live agent of this device that `name` means."""
        wanted = name.removeprefix("@").lower().removesuffix(f":{self._devices.own_name}")
        if found := self.table.live_here(wanted):
            return found
        if wanted == names.BIGBOSS:
            return self.human()
        if ":" in wanted:
            raise HcomError(f"{name!r} is on another device. Run this command there.")
        if near := text.suggestion(wanted, (agent.full_name for agent in self.local())):
            raise NotFound(f"no agent {name!r} has joined on this device.{near}")
        raise NotFound(f"no agent {name!r} has joined on this device. Use `hcom start --as NAME`.")

    def sending_bot(self, name: str) -> Agent:
        """The script that speaks under `name` without joining."""
        name = names.checked(name, "a bot's name")
        with self._store.transaction(durable=False):
            return self.get(self.table.id_for(HERE, sending_bots_uid(name), name))

    def signature(self, agent: Agent, settings: Settings) -> Actor:
        """The human signs with the caller's `sender_name`."""
        if not agent.is_human:
            return agent.actor
        if (name := settings[keys.SENDER_NAME]).lower() != names.BIGBOSS:
            names.checked(name, "your name (sender_name)")
        if (namesake := self.table.live_here(name.lower())) and not namesake.is_human:
            raise NotAllowed(
                f"sender_name is {name!r}, which is an agent's name. "
                "Choose another, or speak as that agent with --name."
            )
        return Actor(agent.uid, name)

    def chosen(self, names: Sequence[str]) -> list[Agent]:
        """The agents of this device that these names, `tag:TAG` or `all` stand for."""
        chosen: list[Agent] = []
        for name in names:
            if name.lower().removeprefix("@") == "all":
                chosen += self.local()
            elif name.lower().startswith("tag:"):
                tagged = [agent for agent in self.local() if agent.tag == name[4:].lower() != ""]
                if not tagged:
                    raise NotFound(f"no agent on this device has the tag {name[4:]!r}.")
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
        where: Placement,
        tag: str = "",
        status: Status = Status.IDLE,
        bot: bool = False,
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
                known = everyone + self.recent()
                name = names.invent({word for a in known for word in (a.name, a.tag, a.role)})
            name = self._free(name)
            agent_id = self.table.id_for(HERE, BOT_PREFIX * bot + os.urandom(8).hex(), name)
            self._update(
                agent_id,
                live=True,
                tag=tag and names.checked(tag, "a tag"),
                tool=tool,
                **_columns(where),
                status=status,
                since=int(time.time()),
            )
            agent = self.get(agent_id)
            self.record(agent, "created")
            self.joined.send(agent, settings)
            return agent

    def recent(self) -> list[Agent]:
        """Those whose names are still remembered, stopped or not."""
        return self.table.newest(NAMES_KEPT)

    def relabel(self, agent: Agent, name: str | None, tag: str | None) -> None:
        """For an agent that joins again. Its mail, claims and subscriptions stay its own."""
        with self._store.transaction():
            if name is not None and names.checked(name) not in (agent.name, agent.full_name):
                self._update(agent.id, name=self._free(name), tag=agent.tag)
                self.record(self.get(agent.id), "renamed", f"it was {agent.full_name}")
            if tag is not None:
                self.set_override(agent, "tag", tag or None)

    def _free(self, name: str) -> str:
        name = names.checked(name)
        if self.table.live_here(name):
            raise NotAllowed(f"the name {name!r} is taken on this device. Choose another.")
        if self.is_a_persons(name):
            raise NotAllowed(f"{name!r} is the human's name on another device. Choose another.")
        return name

    def is_a_persons(self, name: str) -> bool:
        return any(each.is_human and each.name == name for each in self.live())

    @contextlib.contextmanager
    def listening(self, agent: Agent) -> Iterator[None]:
        """A shell agent shows as waiting for as long as some process listens for it."""

        def count(change: int) -> None:
            # Mail must still flow when the disk has no room for a status.
            with self._store.lock, contextlib.suppress(StoreError):
                self._listeners[agent.id] += change
                if agent.tool == SHELL:
                    heard = self._listeners[agent.id]
                    self.set_status(agent, Status.WAITING if heard else Status.IDLE)

        count(+1)
        try:
            yield
        finally:
            count(-1)

    def stop(self, agent: Agent, reason: str = "") -> None:
        with self._store.transaction():
            if self.get(agent.id).live:
                self._update(
                    agent.id,
                    live=False,
                    status=Status.INACTIVE,
                    detail=reason[:MAX_SHORT],
                    since=int(time.time()),
                )
                self.record(agent, "stopped", reason)
                self.stopped.send(agent)

    def reveal(self, agent: Agent) -> None:
        """Show an agent that has moved in. Needs a transaction."""
        self.table.hidden.discard(agent.id)
        self._store.after_rollback(lambda: self.table.hidden.add(agent.id))
        self._update(agent.id, live=self.get(agent.id).live)

    def follow_move(self, earlier: Agent, successor: int) -> None:
        """List an agent where it has moved to. A sleeping device's presence may never say so."""
        if earlier.device != HERE:
            self.table.update(earlier.id, live=False)
            if (moved := self.get(successor)).device == HERE and not moved.role:
                self.set_role(moved, earlier.role)
        else:  # The successor is listed at once, so that mail to its name is never refused.
            fields = "name", "tag", "role", "tool", "room"
            kept = {each: getattr(earlier, each) for each in fields}
            self.table.update(
                successor, live=True, status=Status.WAITING, since=earlier.since, **kept
            )

    def record(self, agent: Agent, action: str, reason: str = "", private: bool = False) -> None:
        """Put a step in an agent's life into the history: if `private`, only this device's."""
        life = Life(ts=time.time(), by=agent.actor, action=action, reason=reason[:MAX_SHORT])
        self._events.emit(life, private=private)

    def set_status(self, agent: Agent, status: Status, detail: str = "") -> None:
        """Status is a passing fact, not worth a wait for the disk. Only `blocked` is logged."""
        detail = detail[:MAX_SHORT]
        with self._store.lock:
            now = self.get(agent.id)
            if not now.live or (now.status, now.detail) == (status, detail):
                return
            with self._store.transaction(durable=False):
                self._update(agent.id, status=status, detail=detail, since=int(time.time()))
            if now.status != status:
                if status is Status.BLOCKED:
                    self.record(now, "blocked", detail)
                self.status_changed.send(now, status)

    def set_tool(self, agent: Agent, tool: str) -> None:
        with self._store.transaction():
            self._update(agent.id, tool=tool)

    def set_role(self, agent: Agent, declared: str) -> None:
        if (role := names.of_role(declared)) != agent.role:
            with self._store.transaction():
                self._update(agent.id, role=role)

    def place(self, agent: Agent, where: Placement) -> None:
        if changed := {k: v for k, v in _columns(where).items() if getattr(agent, k) != v}:
            with self._store.transaction(durable=False):
                self._update(agent.id, **changed)

    def hide_stopped_where(self, is_hidden: Callable[[str], bool]) -> None:
        """A stopped agent is not placed again, but mail can still be held for it."""
        exposed = self.table.stopped_and_exposed()
        hidden = set(filter(is_hidden, {each.directory for each in exposed}))
        if due := [each for each in exposed if each.directory in hidden]:
            with self._store.transaction():
                for agent in due:
                    self.table.update(agent.id, exposure=Exposure.NOTHING)

    def _update(self, agent_id: int, **fields: object) -> None:
        self.table.update(agent_id, **fields)
        if "tag" in fields:
            self._refuse_clash(self.get(agent_id))
        self._presence.changed(urgent=not fields.keys().isdisjoint(_ADDRESSING))

    def _refuse_clash(self, agent: Agent) -> None:
        """The agent z with the tag y is printed y-z, which must not be another's address."""
        name = agent.full_name
        if any(name in (a.name, a.full_name) for a in self.local() if a.id != agent.id):
            raise HcomError(f"another agent here answers to {name!r}. Choose another name or tag.")

    def rename_human(self, name: str) -> None:
        if self.human().name != name.lower():
            with self._store.transaction():
                self._update(self.human().id, name=name.lower())

    def settings(self, agent: Agent, base: Settings) -> Settings:
        overrides = self.table.overrides(agent)
        return base.overlay({}, overrides) if overrides else base

    def set_override(self, agent: Agent, key: str, value: str | None) -> None:
        with self._store.transaction():
            self.table.save_override(agent, key, value)
            self._store.announce(SETTINGS)
            if key == "tag":
                self._update(agent.id, tag=names.checked(value, "a tag") if value else "")


def _columns(where: Placement) -> dict[str, object]:
    directory = text.repaired(where.directory)
    return {
        "directory": directory,
        "branch": where.branch,
        "room": where.room,
        "exposure": where.exposure,
    }
