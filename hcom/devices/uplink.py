"""Keeping the relay's link and the embedded broker as config.toml says they should be.

`apply` may be called at any time, but never with the store's lock held: stopping a link waits for
its thread, which needs that lock.
"""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from hcom.config import ConfigFile, Settings, keys
from hcom.devices import advice
from hcom.devices.registry import RELAY_STATE
from hcom.store import Store
from relay import Broker, RelayError, parse_url, read_ca

if TYPE_CHECKING:
    from hcom.devices.replication import Replication
    from relay import EmbeddedBroker

BROKER_FOLDER = "broker"
# What the embedded broker keeps there. `relay broker-config` may have written beside them.
BROKER_FILES = (
    *("password", "server.crt", "server.key", "roster.json"),
    *("retained.db", "retained.db-wal", "retained.db-shm", "retained.db-journal"),
)
NO_GROUP = "This device is in no group. Run `hcom relay new`, or `hcom relay join TOKEN`."
OFF = "The relay is off. Run `hcom relay on`."


def configured_broker(settings: Settings, home: Path) -> Broker:
    password, ca = settings[keys.RELAY_TOKEN], settings[keys.RELAY_CA]
    named = password or settings.source(keys.RELAY_USERNAME) != "default"
    return Broker(
        settings[keys.RELAY],
        settings[keys.RELAY_USERNAME] if named else "",
        password,
        read_ca(home / Path(ca).expanduser()) if ca else "",
        *client_certificate(settings, home),
    )


def client_certificate(settings: Settings, home: Path) -> tuple[str, str]:
    """The paths of this device's certificate and key. Each may be empty."""
    paths = settings[keys.RELAY_CERT], settings[keys.RELAY_KEY]
    cert, key = (path and str(home / Path(path).expanduser()) for path in paths)
    return cert, key


class Uplink:
    def __init__(
        self, home: Path, config: ConfigFile, store: Store, replication: "Replication"
    ) -> None:
        self._home, self._config, self._store, self._replication = home, config, store, replication
        self._node = replication.node
        # Held while the group or its settings change. Taken before the store's lock.
        self.lock = threading.RLock()
        self.embedded: EmbeddedBroker | None = None
        self._linked_to: Broker | None = None
        self._obstacle = "The daemon is starting."
        self._applied = config.last_good()  # The daemon applies these as it starts.
        self._closed = False

    def problem(self) -> str:
        """Why this device can reach no other, or ''."""
        trouble = self._obstacle or self._link_trouble()
        return f"{advice.STORE_LOST} {trouble}".strip() if self._node.lost else trouble

    def _link_trouble(self) -> str:
        status = self._node.status()
        if status.removed:
            return advice.REMOVED
        if status.connected:
            return ""
        embedded = self.embedded
        trouble = (embedded and embedded.failure) or status.trouble
        return advice.explain(trouble) if trouble else ""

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

    def broker_for_others(self) -> Broker:
        if embedded := self.embedded:
            return embedded.broker
        return configured_broker(self._config.load(), self._home)

    def follow_config(self) -> None:
        """Return once a change of the file has been applied, by this thread or another."""
        if self._config.last_good() is not self._applied:
            self.apply()

    def apply(self) -> None:
        with self.lock:
            if self._closed:
                return
            settings = self._config.last_good()
            try:
                self._follow_relay_id(settings)
                self._link(self._wanted(settings))
                self._obstacle = ""
            except RelayError as error:
                self._link(None)
                self._obstacle = advice.explain(error)
            if (old := self.embedded) and not self._hosts(settings, old):
                self.host(None)
                old.forget_retained()  # This device has left, or the group has moved.
            self._applied = settings
            self._store.announce(RELAY_STATE)

    def host(self, embedded: "EmbeddedBroker | None") -> None:
        """Take over an embedded broker, and stop the one before it."""
        old, self.embedded = self.embedded, embedded
        if old:
            old.stop()

    def new_embedded(self, listen: str) -> "EmbeddedBroker":
        from relay import EmbeddedBroker

        return EmbeddedBroker(self._home / BROKER_FOLDER, listen)

    def leave(self) -> None:
        self._node.leave()
        self._linked_to = None

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._replication.close()
            self.host(None)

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
            self.leave()
        with self._store.transaction():
            node.adopt(wanted, name)
            self._replication.introduce()

    def _wanted(self, settings: Settings) -> Broker:
        """The broker to be linked to. Raises the reason if there is none."""
        if not self._node.relay_id:
            raise RelayError(NO_GROUP)
        if not settings[keys.RELAY]:
            raise RelayError("No broker is set. Run `hcom config relay URL`.")
        # The embedded broker serves the other devices too, so it runs while our own link is off.
        listen = settings[keys.RELAY_LISTEN]
        if listen and not self._hosts(settings, self.embedded):
            candidate = self.new_embedded(listen)
            if self._hosts(settings, candidate):
                self._link(None)
                self.host(candidate)
                candidate.start(keep_trying=True)
        if not settings[keys.RELAY_ENABLED]:
            raise RelayError(OFF)
        if self.embedded and self._hosts(settings, self.embedded):
            return self.embedded.local
        return configured_broker(settings, self._home)

    def _hosts(self, settings: Settings, embedded: "EmbeddedBroker | None") -> bool:
        """Whether the group meets on this broker: a group that has moved pins another, or none."""
        if not (embedded and self._node.relay_id) or settings[keys.RELAY_LISTEN] != embedded.listen:
            return False
        pins = {parse_url(url).pin for url in settings[keys.RELAY]}
        return parse_url(embedded.local.urls[0]).pin in pins

    def _link(self, broker: Broker | None) -> None:
        if broker != self._linked_to:
            self._linked_to = None
            if broker:
                self._node.connect(broker)
            else:
                self._node.disconnect()
            self._linked_to = broker
