"""Standing requests to be told of events, from whichever device they come.

Nobody is told of their own doings, or of a notice. All that one transaction has for a subscriber
goes in one notice, so that catching up does not bury it. After a restore, notices wait for the
receipts that show which had been read.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import msgspec

from hcom import text
from hcom.agents.registry import Agents
from hcom.agents.table import SYSTEM, Agent
from hcom.chat.history import Filter, History, Query
from hcom.chat.mail import Mail
from hcom.chat.sentences import sentence
from hcom.config import Settings, keys
from hcom.devices.registry import Devices
from hcom.errors import HcomError
from hcom.eventlog.log import StoredEvent
from hcom.eventlog.records import HERE, Act
from hcom.store import Store
from hcom.store.signals import contained

MAX_PER_AGENT = 50
MAX_LINES = 10
# The `collision` preset has no filter: whoever finds a collision asks `wants`.
PRESETS: dict[str, Filter | None] = {
    "collision": None,
    **{action: Filter(actions=(action,)) for action in ("created", "stopped", "blocked")},
}


class Subscription(msgspec.Struct, frozen=True):
    # A preset's name, or sub-XXXXXX.
    id: str
    agent: int
    filter: Filter | None
    once: bool


class _Condition(NamedTuple):
    """A filter, with its words apart: SQL would decode and fold a text anew for each of them."""

    query: Query
    words: tuple[str, ...]


_Hit = tuple[int, str]  # An event, and the subscription that it matches.


class Subscriptions:
    def __init__(
        self, store: Store, devices: Devices, agents: Agents, history: History, mail: Mail
    ) -> None:
        self._store, self._devices, self._agents = store, devices, agents
        self._history, self._mail = history, mail
        self._held: defaultdict[int, list[_Hit]] = defaultdict(list)  # While recovering.
        # Filters name agents, so they are compiled again when one comes or gets a new name.
        self._compiled: dict[_Condition, list[Subscription]] | None = None
        self._names: object = None
        # The events of the open transaction that have a condition's words. The rest of it is
        # checked at the end, in one query for them all, and may be compiled again before then.
        self._candidates: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)

    def on_join(self, agent: Agent, settings: Settings) -> None:
        self.add_presets(agent, settings[keys.AUTO_SUBSCRIBE])

    def on_stop(self, agent: Agent) -> None:
        self._delete("agent = ?", agent.id)

    def of(self, agent: Agent) -> list[Subscription]:
        return self._select("agent = ?", agent.id)

    def wants(self, agent: Agent, preset: str) -> bool:
        return bool(self._select("agent = ? AND id = ?", agent.id, preset))

    def add_presets(self, agent: Agent, presets: Iterable[str]) -> None:
        for preset in presets:
            self._insert(Subscription(preset, agent.id, PRESETS[preset], False))

    def add(self, agent: Agent, wanted: Filter, once: bool) -> Subscription:
        """Subscribing twice to the same thing is harmless."""
        self._history.compile(wanted)
        wanted = msgspec.json.decode(msgspec.json.encode(wanted), type=Filter)  # As it is stored.
        with self._store.transaction():
            held = self.of(agent)
            for each in held:
                if (each.filter, each.once) == (wanted, once):
                    return each
            if len(held) >= MAX_PER_AGENT:
                raise HcomError(
                    f"{agent.full_name} has {MAX_PER_AGENT} subscriptions, which is the limit. "
                    "Drop some with `hcom events unsub`."
                )
            made = Subscription(f"sub-{os.urandom(3).hex()}", agent.id, wanted, once)
            self._insert(made)
            return made

    def remove(self, agent: Agent, subscription_id: str) -> None:
        if subscription_id not in {each.id for each in self.of(agent)}:
            raise HcomError(
                f"{agent.full_name} has no subscription {subscription_id!r}. "
                "See `hcom events sub list`."
            )
        self._delete("agent = ? AND id = ?", agent.id, subscription_id)

    def observe(self, entry: StoredEvent, act: Act) -> None:
        if (entry.origin, act.by.uid) == (HERE, SYSTEM):
            return
        folded = None
        for words in {condition.words for condition in self._compiled or self._queries()}:
            if words:
                folded = folded or getattr(act, "text", "").casefold()
                if not all(word in folded for word in words):
                    continue
            if not self._candidates:
                self._store.before_commit(lambda: contained(self._tell_or_hold))
                self._store.after_rollback(self._candidates.clear)
            self._candidates[words].append(entry.id)

    def resume(self) -> None:
        """Tell of what was held back while this device was recovering."""
        held, self._held = self._held, defaultdict(list)
        if held:
            with self._store.transaction():
                self._tell(held)

    def _hits(self) -> dict[int, list[_Hit]]:
        """What to tell each subscriber of."""
        candidates, hits = dict(self._candidates), defaultdict[int, list[_Hit]](list)
        self._candidates.clear()
        for condition, subscribers in self._queries().items():
            ids = candidates.get(condition.words)
            matches = contained(self._history.matching, condition.query, ids) if ids else None
            for each in subscribers if matches else ():
                found = [(hit, each.id) for hit, actor in matches or () if actor != each.agent]
                if found:
                    hits[each.agent] += found[:1] if each.once else found
                if found and each.once:
                    self._delete("agent = ? AND id = ?", each.agent, each.id)
        return hits

    def _queries(self) -> dict[_Condition, list[Subscription]]:
        if self._compiled == {}:
            return {}
        names = self._agents.table.naming_stamp()
        if self._compiled is None or names != self._names:
            self._compiled, self._names = {}, names
            for each in self._select("filter != 'null'"):
                assert each.filter
                words = tuple(word.casefold() for word in each.filter.words)
                rest = msgspec.structs.replace(each.filter, words=())
                if query := contained(self._history.compile, rest, strict=False):
                    self._compiled.setdefault(_Condition(query, words), []).append(each)
        return self._compiled

    def _tell_or_hold(self) -> None:
        hits = self._hits()

        def hold() -> None:
            for agent_id, found in hits.items():
                self._held[agent_id] += found
            if not self._devices.recovering:  # This very commit has ended it.
                self.resume()

        if self._devices.recovering:
            self._store.after_commit(hold)
        else:
            self._tell(hits)

    def _tell(self, hits: dict[int, list[_Hit]]) -> None:
        summary = cache(lambda event_id: sentence(self._history.line(event_id)))
        for agent_id, found in hits.items():
            agent = self._agents.get(agent_id)
            news = self._news(agent, [hit for hit, _ in found])
            fresh = sorted(each for each in found if each[0] in news)
            lines = [f"{name}: {summary(hit)}" for hit, name in fresh[:MAX_LINES]]
            if more := len(fresh[MAX_LINES:]):
                lines.append(f"{text.plural(more, 'more event')}: see `hcom events`.")
            if fresh and agent.live:
                self._mail.notify(agent, "\n".join(lines), about=news[max(news)])

    def _news(self, agent: Agent, event_ids: list[int]) -> dict[int, bytes]:
        """The events that no notice had covered before a restore, each with a name for one.

        A notice is named after its last event, and covers all earlier ones from the same device.
        """
        sql = "SELECT id, origin, uid FROM events WHERE id IN (SELECT value FROM json_each(?))"
        news, covered = {}, set()
        restored = self._mail.holds_early_receipts()
        for event_id, origin, uid in sorted(self._store.all(sql, text.json_line(event_ids)))[::-1]:
            about = origin.encode() + uid
            if origin in covered or (restored and self._mail.was_told(agent, about)):
                covered.add(origin)
            else:
                news[event_id] = about
        return news

    def _select(self, where: str, *values: object) -> list[Subscription]:
        sql = f"SELECT id, agent, filter, once FROM subscriptions WHERE {where}"
        return [
            Subscription(name, agent, _FILTER.decode(wanted), bool(once))
            for name, agent, wanted, once in self._store.all(sql, *values)
        ]

    def _insert(self, made: Subscription) -> None:
        wanted = msgspec.json.encode(made.filter).decode()
        sql = "REPLACE INTO subscriptions VALUES (?, ?, ?, ?)"
        self._change(sql, made.agent, made.id, wanted, made.once)

    def _delete(self, where: str, *values: object) -> None:
        self._change(f"DELETE FROM subscriptions WHERE {where}", *values)

    def _change(self, sql: str, *values: object) -> None:
        with self._store.transaction():
            self._store.run(sql, *values)
            self._forget()
            self._store.after_rollback(self._forget)

    def _forget(self) -> None:
        self._compiled = None


_FILTER: msgspec.json.Decoder[Filter | None] = msgspec.json.Decoder(Filter | None)
