"""What each other device may do here: `relay_control`, narrowed by `relay_control_from`.

Any member can rename itself, so a name in `relay_control_from` is pinned to one device: the one
that has the name when it is listed or, failing that, the first to join under it.
"""

import re
import shlex

from hcom.config import ConfigError, ConfigFile, Settings, keys
from hcom.config.kinds import Control
from hcom.devices.registry import Devices
from hcom.store import Store

_FINGERPRINT = re.compile("[a-z2-7]{26}")
_DOING = {
    Control.READ: "read its agents' work",
    Control.STEER: "steer its agents",
    Control.ALL: "start or end its agents",
}


class Permissions:
    def __init__(self, config: ConfigFile, store: Store, devices: Devices) -> None:
        self._config, self._store, self._devices = config, store, devices

    def level_of(self, device: str) -> Control:
        settings = self._settings()
        is_listed = self._is_listed(device, settings[keys.RELAY_CONTROL_FROM])
        return settings[keys.RELAY_CONTROL] if is_listed else Control.NONE

    def refusal(self, device: str, needed: Control) -> str:
        """Why that device may not do what takes this level, and how to allow it; or ''."""
        if self.level_of(device) >= needed:
            return ""
        settings, name, changes = self._settings(), self._devices.name(device), []
        if not self._is_listed(device, listed := settings[keys.RELAY_CONTROL_FROM]):
            entries = ",".join([*listed, device if name in listed else name])
            changes.append(f"hcom config relay_control_from {shlex.quote(entries)}")
        if settings[keys.RELAY_CONTROL] < needed:
            changes.append(f"hcom config relay_control {keys.RELAY_CONTROL.format(needed)}")
        return (
            f"{self._devices.own_name} does not let {name} {_DOING[needed]}. "
            f"To allow it, run `{' && '.join(changes)}` there."
        )

    def pin(self) -> None:
        """Judge each member once for each listed name, by what it is called now."""
        listed = self._config.last_good()[keys.RELAY_CONTROL_FROM]
        with self._store.lock:
            rows = self._store.all("SELECT name, device, is_meant FROM control_pins")
            judged = {(name, device) for name, device, _ in rows}
            pinned = {name for name, _, is_meant in rows if is_meant}
            new = [
                (name, device, name not in pinned and called == name)
                for name in listed
                for device in self._devices.members
                # A device goes by the start of its fingerprint until its name has arrived.
                if (called := self._devices.name(device)) != device[:8]
                and (name, device) not in judged
                and not _FINGERPRINT.fullmatch(name)
            ]
            # A broken file lists nothing, and must not undo the pins.
            dropped = {name for name, _ in judged}.difference(listed) if self._is_sound() else set()
            if new or dropped:
                with self._store.transaction():
                    for name in dropped:
                        self._store.run("DELETE FROM control_pins WHERE name = ?", name)
                    for row in new:
                        self._store.run("INSERT INTO control_pins VALUES (?, ?, ?)", *row)

    def _is_listed(self, device: str, listed: tuple[str, ...]) -> bool:
        if not listed or device in listed:
            return True
        self.pin()
        sql = "SELECT 1 FROM control_pins WHERE device = ? AND is_meant"
        return bool(self._store.one(sql, device))

    def _is_sound(self) -> bool:
        try:
            return bool(self._config.load())
        except ConfigError:
            return False

    def _settings(self) -> Settings:
        """A file that cannot be read allows nothing."""
        return self._config.last_good() if self._is_sound() else Settings()
