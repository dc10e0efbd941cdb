"""Each agent's totals, on every device. Only an agent's own device counts.

It remembers each response that it has met, by a hash of its key, and adds only what that response
has grown by. So reading a transcript again, or any copy of it, adds nothing.

It tells the others the totals themselves and not the additions, so a lost or repeated report is
harmless. A report holds numbers, agents' names, and the keys of items that the group already has.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, structs

from hcom import text
from hcom.agents.records import Exposure
from hcom.agents.table import AgentTable
from hcom.board.audience import Audience
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import Actor, Body, Short
from hcom.store import Store
from hcom.tools.metering import Spent

# Costs are kept as whole numbers, so that they add up alike everywhere.
PER_DOLLAR = 10**9
# In place of an item's key: all that the agent has used.
WHOLE = ""
# Announced when any totals change.
USAGE = "usage"
MAX_REPORTED = 200
MAX_AMOUNT = 2**53
# In the column `owed`, which is otherwise 0 or 1: its agent had ended before this group began.
_FROM_BEFORE = 2

Amount = Annotated[int, Meta(ge=0, le=MAX_AMOUNT)]


class MeterReading(Struct, array_like=True):
    """A row of usage_totals, less its agent."""

    item: Short
    input: Amount = 0
    cached: Amount = 0
    output: Amount = 0
    cost: Amount = 0
    # Some of its tokens have no cost.
    unpriced: bool = False
    context: Amount = 0
    window: Amount = 0


class Metered(Body, kw_only=True):
    kind = "usage"

    readings: Annotated[list[tuple[Actor, MeterReading]], Meta(max_length=MAX_REPORTED)]


class _Counts(NamedTuple):
    """A row of usage_responses, less its key."""

    input: int = 0
    cached: int = 0
    output: int = 0
    cost: int = 0


COLUMNS = ", ".join(f'"{name}"' for name in MeterReading.__struct_fields__)
_SAVE = f"REPLACE INTO usage_totals (agent, owed, {COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"


@dataclass
class UsageTotals:
    _store: Store
    _events: EventLog
    _agents: AgentTable
    _audience: Audience

    def count(self, agent_id: int, item: str, batch: Sequence[Spent]) -> bool:
        """Returns whether the totals changed. One thread at a time, with the store's lock free."""
        grown, additions = self._growth(batch)
        before = self._reading(agent_id, WHOLE)
        whole, share = structs.replace(before), self._reading(agent_id, item)
        for spent, added in zip(batch, additions, strict=True):
            whole.context = spent.context or whole.context
            whole.window = spent.window or whole.window
            _add(whole, added)
            if spent.input or spent.output:
                _add(share, added)
            elif spent.dollars:  # A running total covers all so far, and says nothing of items.
                whole.unpriced = False
        if not grown and whole == before:
            return False
        with self._store.transaction(durable=False):
            self._remember(grown)
            self._save(agent_id, whole, owed=True)
            if item != WHOLE and (share.input or share.output):
                self._save(agent_id, share, owed=True)
        return True

    def pass_over(self, batch: Sequence[Spent]) -> None:
        """These were counted on another device."""
        grown, _ = self._growth(batch)
        with self._store.transaction():
            self._remember(grown)

    def forget_context(self, agent_id: int) -> None:
        with self._store.transaction(durable=False):
            sql = "UPDATE usage_totals SET context = 0, owed = 1 WHERE agent = ? AND context"
            self._store.run(sql, agent_id)

    def owe_the_living(self) -> None:
        """A group that this device enters is told of no agent that it could not have seen."""
        self._store.run(
            "UPDATE usage_totals SET owed = iif(agent IN"
            f" (SELECT id FROM agents WHERE live AND device = ''), 1, {_FROM_BEFORE})"
        )

    def owe_again(self) -> None:
        """A new member's copy of the log begins at its joining, so it lacks all earlier reports."""
        with self._store.transaction(durable=False):
            self._store.run(
                "UPDATE usage_totals SET owed = 1"
                " WHERE NOT owed AND agent IN (SELECT id FROM agents WHERE device = '')"
            )

    def report(self) -> bool:
        """Tell the other devices some of what has changed. Returns whether there was any."""
        owed = f"owed AND owed != {_FROM_BEFORE}"
        sql = f"SELECT agent, {COLUMNS} FROM usage_totals WHERE {owed} LIMIT {MAX_REPORTED}"
        with self._store.lock:
            if not (rows := self._store.all(sql)):
                return False
            with self._store.transaction(durable=False):
                readings = []
                for agent_id, *values in rows:
                    agent, reading = self._agents.get(agent_id), reading_of(values)
                    self._save(agent_id, reading, owed=False)
                    is_shared = reading.item == WHOLE or self._audience.follows(reading.item)
                    if is_shared and agent.exposure > Exposure.NOTHING:
                        readings.append((agent.actor, reading))
                if readings:
                    self._events.emit(Metered(readings=readings), urgent=False)
            return True

    def on_metered(self, entry: StoredEvent, metered: Metered) -> None:
        for actor, reading in metered.readings:
            agent_id = self._agents.id_for(entry.origin, actor.uid, actor.name)
            known = self._reading(agent_id, reading.item)
            if known != reading and _progress(reading) >= _progress(known):
                self._save(agent_id, reading, owed=False)

    def _growth(self, batch: Sequence[Spent]) -> tuple[dict[int, _Counts], list[_Counts]]:
        """The responses that are new or larger, and what each of the batch adds."""
        keys = [_hashed(each.key) for each in batch]
        rows = self._store.scanned(
            "SELECT * FROM usage_responses WHERE key IN (SELECT value FROM json_each(?))",
            text.json_line(keys),
        )
        known, grown, additions = {key: _Counts(*rest) for key, *rest in rows}, {}, []
        for key, spent in zip(keys, batch, strict=True):
            had = now = known.get(key, _Counts())
            if spent.key:
                cost = round(spent.dollars * PER_DOLLAR)
                now = _Counts(*map(max, had, (spent.input, spent.cached, spent.output, cost)))
            if now != had:
                known[key] = grown[key] = now
            additions.append(_Counts(*(new - old for new, old in zip(now, had, strict=True))))
        return grown, additions

    def _remember(self, grown: dict[int, _Counts]) -> None:
        for key, counts in grown.items():
            self._store.run("REPLACE INTO usage_responses VALUES (?, ?, ?, ?, ?)", key, *counts)

    def _reading(self, agent_id: int, item: str) -> MeterReading:
        sql = f"SELECT {COLUMNS} FROM usage_totals WHERE agent = ? AND item = ?"
        return reading_of(self._store.one(sql, agent_id, item) or [item])

    def _save(self, agent_id: int, reading: MeterReading, *, owed: bool) -> None:
        self._store.run(_SAVE, agent_id, owed, *structs.astuple(reading))
        self._store.announce(USAGE)


def reading_of(values: Iterable[Any]) -> MeterReading:
    reading = MeterReading(*values)
    reading.unpriced = bool(reading.unpriced)
    return reading


def _add(reading: MeterReading, added: _Counts) -> None:
    reading.input += added.input
    reading.cached += added.cached
    reading.output += added.output
    reading.cost = min(reading.cost + added.cost, MAX_AMOUNT)
    reading.unpriced |= bool(added.input or added.output) and not added.cost


def _progress(reading: MeterReading) -> int:
    """Never less in a later report."""
    return reading.input + reading.output + reading.cost


def _hashed(key: str) -> int:
    digest = hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
