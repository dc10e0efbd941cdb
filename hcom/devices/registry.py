"""The names and reachability of devices.

In the store this device is `HERE`. In an event's body `HERE` is the event's author, so references
are translated on the way in and out.
"""

import re
import socket
import time

from hcom.errors import BadInput
from hcom.eventlog.records import HERE
from hcom.platform.waiting import Waiter
from hcom.store import Store

MAX_DEVICE_NAME = 32
FIRST_CONTACT_S = 4.0
# Announced when an agent comes, goes or changes, or its device does.
AGENTS = "agents"
# Announced when the link, the members, or what they have acknowledged may have changed.
RELAY_STATE = "relay"


def host_name() -> str:
    """The short host name, reduced to what can follow the colon in an address."""
    short = socket.gethostname().partition(".")[0].lower()
    return re.sub(r"[^a-z0-9]+", "-", short)[:MAX_DEVICE_NAME].strip("-") or "device"


def device_name(wanted: str) -> str:
    """A name that the user chose, as addresses hold it. The relay checks its characters."""
    if wanted.endswith("."):
        raise BadInput(f"{wanted!r} cannot name a device: a mention would lose its last '.'.")
    return wanted.lower()


class Devices:
    """`Replication` keeps these fields current. Names outlive membership, for the history."""

    def __init__(self, store: Store) -> None:
        self._store, self._started = store, time.monotonic()
        self._names: dict[str, str] = dict(store.all("SELECT fingerprint, name FROM devices"))
        self.own_name = host_name()
        self.own_fingerprint = ""
        self.members: frozenset[str] = frozenset()
        self.online: frozenset[str] = frozenset()
        # The store was lost, and with it the list of members, which none has sent again yet.
        self.store_lost = False
        self.removed = False  # From its group.
        # After a restore: this device's own receipts may be on their way back.
        self.recovering = False

    def name(self, device: str) -> str:
        if device == HERE:
            return self.own_name
        return self._names.get(device) or device[:8].lower()

    def is_online(self, device: str) -> bool:
        return device == HERE or device in self.online

    def wait_for_first_contact(self, waiter: Waiter, device: str) -> None:
        """A daemon that has only just started cannot yet tell that a device is offline."""
        deadline = self._started + FIRST_CONTACT_S
        self._store.wait(waiter, [AGENTS], lambda: self.is_online(device), deadline)

    def departed(self) -> list[str]:
        """Former members. One never heard of may be new: mail can outrun its admission."""
        return [device for device in self._names if device not in self.members]

    def set_online(self, online: frozenset[str]) -> None:
        if online != self.online:
            self.online = online
            self._store.announce(AGENTS)

    def remember(self, fingerprint: str, name: str) -> None:
        if self._names.get(fingerprint) != name:
            with self._store.transaction():
                self._store.run("REPLACE INTO devices VALUES (?, ?)", fingerprint, name)
                self._store.announce(AGENTS)
            self._names[fingerprint] = name

    def stored(self, reference: str, origin: str) -> str:
        """The store's word for a device that an event from `origin` refers to."""
        if reference == HERE:
            return origin
        return HERE if reference == self.own_fingerprint else reference
