"""What each other device may do here: `relay_control`, narrowed by `relay_control_from`.

Any member can rename itself, so a name in `relay_control_from` is pinned to one device: the one
that has the name when it is listed or, failing that, the first to join under it. The pins are kept
in a file beside the keys, so that a lost or restored store gives no name to another device. A
name that has no pin by then means nobody.
"""

import re
import shlex

import msgspec

from hcom.config import ConfigError, ConfigFile, Settings, keys
from hcom.config.kinds import Control
from hcom.devices.registry import Devices
from hcom.platform.files import write_atomic
from hcom.platform.home import PINS_FILE
from hcom.store import Store

_FINGERPRINT = re.compile("[a-z2-7]{26}")
_DOING = {
    Control.READ: "read its agents' work",
    Control.STEER: "steer its agents",
    Control.ALL: "start or end its agents",
}


class _Pin(msgspec.Struct, frozen=True):
    """Which device a listed name means."""

    # Its fingerprint. None until one is found, and '' if that is no longer known.
    device: str | None = None
    # The members that had another name when they were first met, and so cannot take this one.
    passed_over: frozenset[str] = frozenset()


class Permissions:
    def __init__(self, config: ConfigFile, store: Store, devices: Devices) -> None:
        self._config, self._store, self._devices = config, store, devices
        self._path = config.path.with_name(PINS_FILE)
        self._pins: dict[str, _Pin] = {}
        self._is_damaged = False
        try:
            self._pins = msgspec.json.decode(self._path.read_bytes(), type=dict[str, _Pin])
        except FileNotFoundError:
            pass
        except (OSError, ValueError):
            self._is_damaged = True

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
        with self._store.lock:
            try:
                listed = self._config.load()[keys.RELAY_CONTROL_FROM]
            except ConfigError:  # A broken file lists nothing, and must not undo the pins.
                if self._is_damaged:
                    return
                listed = tuple(self._pins)
            pins = {name: self._judged(name) for name in listed if not _FINGERPRINT.fullmatch(name)}
            if pins != self._pins or self._is_damaged:
                write_atomic(self._path, msgspec.json.encode(pins))
                self._pins, self._is_damaged = pins, False

    def pin_if_forgetful(self) -> None:
        """Before any member has told a lost or restored store what it is called now."""
        if self._has_forgotten:
            self.pin()

    @property
    def _has_forgotten(self) -> bool:
        return self._devices.store_lost or self._devices.recovering

    def _judged(self, name: str) -> _Pin:
        pin = _Pin("") if self._is_damaged else self._pins.get(name, _Pin())
        if pin.device is not None:
            return pin
        if self._has_forgotten:
            return _Pin("")  # Nothing shows any more who had the name, or who has since taken it.
        called = {each: self._devices.name(each) for each in self._devices.members}
        # A device goes by the start of its fingerprint until its name has arrived.
        met = {each for each in called if called[each] != each[:8]} - pin.passed_over
        if meant := min((each for each in met if called[each] == name), default=None):
            return _Pin(meant)
        return _Pin(None, pin.passed_over | met)

    def _is_listed(self, device: str, listed: tuple[str, ...]) -> bool:
        if not listed or device in listed:
            return True
        self.pin()
        return any(pin.device == device for pin in self._pins.values())

    def _settings(self) -> Settings:
        """A file that cannot be read allows nothing."""
        try:
            return self._config.load()
        except ConfigError:
            return Settings()
