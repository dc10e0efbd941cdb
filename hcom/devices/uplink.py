"""Keeping the relay's links and this device's broker as the settings and the group say.

`apply` may be called at any time, but never with the store's lock held: stopping a link waits for
its thread, which needs that lock. A thread of its own calls it when the group or the network
changes. What it leaves in the public fields may be read under any lock.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hcom.config import ConfigFile, Settings, keys
from hcom.devices import advice, dialling
from hcom.devices.broker_settings import BrokerSettings, configured_broker
from hcom.devices.dialling import Dialled
from hcom.devices.discovery import Discovery
from hcom.devices.hosting import OwnBroker, stays_on_loopback
from hcom.devices.hosting_policy import HostMode
from hcom.devices.registry import RELAY_STATE
from hcom.devices.short_codes import ShortCodes
from hcom.store import Store
from hcom.store.signals import attempted
from relay import Broker, GroupBroker, Joining, RelayError, RelayStatus, parse_url
from relay.errors import JoinRefused, KeyRefused, Refusal
from relay.interface import HOST_KEY

if TYPE_CHECKING:
    from hcom.devices.replication import Replication
    from relay import NetworkChange

NO_GROUP = "This device is in no group. Run `hcom relay new`, or `hcom relay join TOKEN`."
OFF = "The relay is off. Run `hcom relay on`."
STANDING_IN = "No other device is reached, so this one hosts a broker for them."
# Between passes, unless the members or the brokers change.
REST_S = 0.25
# Between retries that the user causes, so that a script which polls gets no ban from a server.
RETRY_GAP_S = 10.0
_DEAD_TOKEN = (Refusal.INVITE_EXPIRED, Refusal.INVITE_REVOKED)


class Uplink:
    def __init__(
        self, home: Path, config: ConfigFile, store: Store, replication: "Replication"
    ) -> None:
        self._home, self._config, self._store, self._replication = home, config, store, replication
        self._node = replication.node
        # Held while the group or its settings change. Taken before the store's lock.
        self.lock = threading.RLock()
        self._stirred, self._urgent = threading.Event(), threading.Event()
        self.saved = BrokerSettings(home, config, self._node)
        self.hosting = OwnBroker(home, self._node, self._stirred.set)
        self.codes = ShortCodes(self.tell_human)
        self._discovery = Discovery(self._hurry)
        self.brokers: list[Dialled] = []
        self.linked: dict[str, Broker] = {}
        self._last_hosts: dict[str, Broker] = {}  # How each member's broker was last dialled.
        self._obstacle = "The daemon is starting."
        self._applied = config.last_good()  # The daemon applies these as it starts.
        self._configured: tuple[Settings, Broker] | None = None
        self._stop_watching: Callable[[], object] | None = None
        self._moved = self._closed = False
        self._retried = -math.inf
        replication.stirred.connect(self._stirred.set)
        replication.brokers_moved.connect(self._hurry)
        replication.departed.connect(lambda _: self._hurry())

    def problem(self) -> str:
        """Why this device can reach no other, or ''."""
        trouble = self._obstacle or self._link_trouble()
        return f"{advice.STORE_LOST} {trouble}".strip() if self._node.lost else trouble

    def _link_trouble(self) -> str:
        status, hosting = self._node.status(), self.hosting
        if status.removed:
            return advice.REMOVED
        if status.cloned and status.trouble:
            return advice.explain(status.trouble)
        elsewhere = any(each.connected and each.key != hosting.key for each in status.brokers)
        standing_in = hosting.mode is HostMode.AUTO and not any(m.online for m in status.members)
        if elsewhere or (status.connected and not (standing_in and status.members)):
            return ""
        running = {each.key for each in self.brokers if each.shared.running}
        troubles = [each.trouble for each in status.brokers if each.key in running]
        refusals = [each.trouble for each in status.brokers if isinstance(each.trouble, KeyRefused)]
        if status.trouble and status.trouble not in (each.trouble for each in status.brokers):
            troubles.insert(0, status.trouble)  # The store's, and no broker's.
        trouble = next(filter(None, [hosting.trouble, *refusals, *troubles, status.trouble]), None)
        words = advice.explain(trouble) if trouble else ""
        return f"{words} {STANDING_IN}".strip() if status.connected else words

    def joining(self) -> Joining | None:
        """A member's broker turns a dead token away, so its inviter's refusal cannot come."""
        status = self._node.status()
        if status.joining and not (status.joining.refusal or status.connected):
            for trouble in (each.trouble for each in status.brokers):
                if isinstance(trouble, KeyRefused) and trouble.why in _DEAD_TOKEN:
                    refusal = JoinRefused(trouble.cause, trouble.remedy)
                    return replace(status.joining, refusal=refusal)
        return status.joining

    def why_away(self, device_name: str) -> str:
        named = (each for each in self._node.members() if each.name.lower() == device_name.lower())
        gap = next(map(advice.version_gap, named), "")
        return self.problem() or gap or f"{device_name} is offline"

    def why_queued(self, device: str, device_name: str, uid: bytes) -> str:
        """Why an event has not reached a device that is away."""
        why = self.why_away(device_name)
        if device in self._node.crowded_out(uid):
            return f"{why.rstrip('.')}; {advice.NO_ROOM}"
        return why

    def retry(self) -> None:
        """The user is looking, and may have put something right."""
        if time.monotonic() > self._retried + RETRY_GAP_S:
            self._retried = time.monotonic()
            self._node.retry()

    def follow_config(self) -> None:
        """Return once a change of the file has been applied, by this thread or another."""
        if self._config.last_good() is not self._applied:
            self.apply()

    def apply(self, *, host_now: bool = False) -> None:
        with self.lock:
            if self._closed:
                return
            before = self._obstacle, self.brokers, self.hosting.mode, self.hosting.trouble
            settings = self._config.last_good()
            try:
                self._follow_relay_id(settings)
                settings = self._follow_group(settings, host_now)
                self._obstacle = ""
            except RelayError as error:
                self._unlink()
                self._obstacle = advice.explain(error)
            after = self._obstacle, self.brokers, self.hosting.mode, self.hosting.trouble
            edited, self._applied = settings is not self._applied, settings
            if edited or before != after:
                self._store.announce(RELAY_STATE)

    def leave(self) -> None:
        self._node.leave()
        self.linked, self.brokers, self._last_hosts = {}, [], {}
        self.codes.close()
        self.saved.forget()

    def end_control(self) -> str:
        """What one group was allowed must not pass to the next. Returns what to say, or ''."""
        settings = self._config.load()
        if not (settings[keys.RELAY_CONTROL] or settings[keys.RELAY_CONTROL_FROM]):
            return ""
        self._config.update({keys.RELAY_CONTROL: "false", keys.RELAY_CONTROL_FROM: None}, here=True)
        return advice.CONTROL_ENDED

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._hurry()
            if self._stop_watching:
                self._stop_watching()
            self._replication.close()
            self._discovery.stop()
            self.codes.close()
            self.hosting.stop()

    def _follow_relay_id(self, settings: Settings) -> None:
        """The keys set by hand make a group of one, which `relay trust` can enlarge."""
        wanted, node = settings[keys.RELAY_ID], self._node
        store_is_new, self._replication.store_is_new = self._replication.store_is_new, False
        if store_is_new and wanted and not node.relay_id:
            with self._store.transaction():
                node.reclaim(wanted, self._replication.device_name)
                self._replication.introduce()
        if wanted in ("", node.relay_id) or not (
            settings[keys.RELAY_ENABLED] and settings[keys.RELAY]
        ):
            return
        if node.members():
            raise RelayError(
                f"relay_id is not this group's. Run `hcom config relay_id {node.relay_id}`, "
                "or `hcom relay leave`."
            )
        name = self._replication.device_name
        if node.relay_id:
            self.tell_human(self.end_control())
            self.leave()
        with self._store.transaction():
            node.adopt(wanted, name)
            self._replication.introduce()

    def _follow_group(self, settings: Settings, host_now: bool) -> Settings:
        """Returns the settings that are in force. Raises the reason if nothing is to be dialled."""
        node, hosting = self._node, self.hosting
        if not (node.relay_id and settings[keys.RELAY]):
            hosting.stop()
            self.brokers = []
            no_broker = "No broker is set. Run `hcom config relay URL`."
            raise RelayError(no_broker if node.relay_id else NO_GROUP)
        self._watch()
        if self._moved:
            self._moved = False
            hosting.moved()
            self._discovery.moved()
            self.codes.moved()
            node.doubt_members()  # A link to this device's own broker outlasts any move.
        self.codes.follow(node.keyring.open_invites)
        self.saved.drop_departed()
        status = node.status()
        if status.removed:
            self.codes.close()
        settings = self._updated(settings)
        # The broker here serves the other devices too, so it runs while our own link is off.
        others = [each.shared for each in self._plan(settings) if each.key != hosting.key]
        hosting.follow(settings, status, others, wanted_now=host_now)
        settings = self._updated(settings)
        self.brokers = self._plan(settings)
        if not settings[keys.RELAY_ENABLED]:
            raise RelayError(OFF)
        self._link(status)
        self._look_around(settings, status)
        return settings

    def _updated(self, settings: Settings) -> Settings:
        """A broker of this device's own that is yet to be announced has not gone."""
        self.saved.follow_certificate(self._named_in(settings), self._listed())
        if self.saved.home_key == self.hosting.key and not self.hosting.withdrawn:
            return settings
        changed = self.saved.follow(self._named_in(settings), self._listed())
        return self._config.last_good() if changed else settings

    def _named_in(self, settings: Settings) -> Broker:
        if not (self._configured and self._configured[0] is settings):
            self._configured = settings, configured_broker(settings, self._home)
        return self._configured[1]

    def _listed(self) -> list[GroupBroker]:
        """A device that may not sign yet, as when it is joining, still knows its own broker."""
        listed, own = self._node.brokers(), self.hosting.announced
        return [*(each for each in listed if each.key != own.key), own] if own else listed

    def _plan(self, settings: Settings) -> list[Dialled]:
        known = self._named_in(settings), self.saved.home_key, self.saved.ssh, self._discovery.urls
        loopback, certified = stays_on_loopback(settings), self.saved.certified
        planned = dialling.plan(self._listed(), *known, loopback=loopback, certified=certified)
        others = [each for each in planned if each.key != self.hosting.key]
        if not (own := self.hosting.announced):
            return others
        embedded = self.hosting.embedded
        local = Broker(embedded.local.urls, by_key=True) if embedded else None
        mine = Dialled(own.key, own, local)
        return [mine, *others] if planned[0].key == own.key else [*others, mine]

    def _link(self, status: RelayStatus) -> None:
        answering = {each.key for each in status.brokers if each.answering}
        wanted = {}
        ways = {each.key: each.own for each in self.brokers} | self._former_hosts(status)
        for key, new in ways.items():
            old = self.linked.get(key)
            if new and old and key in answering and _same_host(old, new):
                wanted[key] = old  # New addresses are no reason to drop a link that works.
            elif new:
                wanted[key] = replace(new, signer=self._node.keyring.sign)
        if wanted != self.linked:
            self._node.dial(wanted)
            self.linked = wanted

    def _former_hosts(self, status: RelayStatus) -> dict[str, Broker]:
        """Members that stopped hosting are tried while all else is down, as they may host again."""
        hosts = {HOST_KEY + member.fingerprint for member in status.members}
        for each in self.brokers:
            if each.key in hosts and each.own and not each.own.ssh:
                self._last_hosts[each.key] = each.own
        current = {each.key for each in self.brokers}
        if any(each.answering and each.key in current for each in status.brokers):
            return {}
        gone = hosts - current - {each.key for each in self._node.brokers()}
        return {key: way for key, way in self._last_hosts.items() if key in gone}

    def _unlink(self) -> None:
        self._discovery.follow("", frozenset(), time.monotonic(), alone=False)
        if self.linked:
            self.linked = {}
            self._node.disconnect()

    def _look_around(self, settings: Settings, status: RelayStatus) -> None:
        online = {each.fingerprint for each in status.members if each.online}
        answering = {each.key for each in status.brokers if each.answering}
        missing = frozenset(
            parse_url(each.own.urls[0]).pin
            for each in self.brokers
            if each.own and each.shared.host and each.key not in {*answering, self.hosting.key}
            if each.shared.host not in online and not dialling.is_local(each.own)
        )
        if status.removed or stays_on_loopback(settings):
            missing = frozenset()
        relay_id = self._node.relay_id or ""
        self._discovery.follow(relay_id, missing, time.monotonic(), alone=not online)

    def tell_human(self, news: str) -> None:
        def tell() -> None:
            with self._store.transaction():
                self._replication.noticed.send(news)

        if news:
            attempted(tell)

    def _hurry(self) -> None:
        self._urgent.set()
        self._stirred.set()

    def _watch(self) -> None:
        if not self._stop_watching:
            from relay import watch_network

            self._stop_watching = watch_network(self._network_changed)
            self._stirred.set()
            threading.Thread(target=self._run, name="uplink", daemon=True).start()

    def _network_changed(self, change: "NetworkChange") -> None:
        if change.gained or change.lost or change.woke:
            self._moved = True
            self._hurry()

    def _run(self) -> None:
        while not self._closed:
            with self.lock:  # A pass on another thread may be about to set these.
                left = min(self.hosting.due, self._discovery.due) - time.monotonic()
            self._stirred.wait(None if left == math.inf else max(0.0, left))
            self._stirred.clear()
            self._urgent.clear()
            attempted(self.apply)
            self._urgent.wait(REST_S)


def _same_host(old: Broker, new: Broker) -> bool:
    return old.by_key and new.by_key and (old.marks, old.ssh) == (new.marks, new.ssh)
