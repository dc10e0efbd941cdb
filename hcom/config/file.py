"""config.toml on disk.

Reading costs three `stat` calls while nothing changes. A write happens under a lock, keeps comments
and unknown keys, and is refused unless the result loads, so a broken file is never overwritten.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Any

from hcom import platform
from hcom.config import keys
from hcom.config.key import Key
from hcom.config.kinds import ConfigError
from hcom.config.reading import MAX_FILE_SIZE, Document, settings_from
from hcom.config.settings import Settings
from hcom.platform.files import is_linked, write_atomic, write_theirs
from hcom.platform.home import make_home

# File times can be as coarse as two seconds, so a younger file may change again with the same
# size and times. Its bytes are compared instead.
SETTLE_NS = 2_500_000_000


class ConfigFile:
    def __init__(
        self, home: Path, guard: Callable[[Settings, Settings], None] | None = None
    ) -> None:
        """`guard` is given the settings before and after a write, and may refuse it."""
        self._guard = guard
        self.path = home / "config.toml"
        self.json_path = home / "config.json"
        # A config.toml that is linked, or in a repository, is among someone's dotfiles, which other
        # computers read and which may be published. The group and every secret then go here.
        self.own_path = home / "relay.toml"
        self._mutex = threading.Lock()
        self._stamps: object = None  # None while they cannot be trusted.
        self._content: tuple[bytes, bytes, bytes] | None = None
        self._problem: str | None = None
        self._good = Settings()

    def load(self) -> Settings:
        """The current settings: the same object for as long as the files stay the same."""
        with self._mutex:
            now = time.time_ns()
            stamps = (_stamp(self.own_path), _stamp(self.path), _stamp(self.json_path))
            if stamps != self._stamps:
                self._refresh()
                settled = all(now - stamp[0] > SETTLE_NS for stamp in stamps)
                self._stamps = stamps if settled else None
            if self._problem:
                raise ConfigError(self._problem)
            return self._good

    def last_good(self) -> Settings:
        """The newest settings that this object could load, or else the defaults."""
        with suppress(ConfigError):
            self.load()
        return self._good

    def read(self) -> bytes:
        """The bytes of config.toml, broken or not."""
        return _read(self.path)

    def check(self, data: bytes) -> Settings:
        """The settings that config.toml alone would give if it held `data`."""
        return self._parse(b"", data, b"")

    def update(self, changes: Mapping[Key[Any], object], *, here: bool = False) -> None:
        """Set keys, all or none. A value is typed or as a user types it; None unsets the key.

        With `here`, other computers that share config.toml keep their values.
        """
        values = {
            key: None if key.is_unset(raw) else key.parse(raw) for key, raw in changes.items()
        }
        with self._writing():
            self._save(self.read(), values, here=here)

    def replace(self, old: bytes, new: bytes) -> list[Key[Any]]:
        """Save an edit of the whole file, unless it no longer holds `old`.

        Returns the keys that were typed into dotfiles, and have gone to this device's own file.
        """
        with self._writing():
            if self.read() != old:
                raise ConfigError(f"{self.path} was changed by something else meanwhile.")
            self.check(new)
            before = Settings()
            with suppress(ConfigError):
                before = self.check(old)
            typed = self._private_edits(before, new) if self._keeps_apart() else {}
            undone = {key: before[key] if before.saved.get(key) else None for key in typed}
            self._save(self._with(new, undone), typed)
        return list(typed)

    def reset(self) -> list[Path]:
        """Go back to the defaults, but stay in the relay group. Returns the backups made."""
        with self._writing():
            toml = Document.parse(self.path, self.read())
            kept = {key: toml.value(key, key.path) for key in keys.MEMBERSHIP}
            new = _edited(Document.parse(self.path, b""), kept).encode()
            own = Document.parse(self.own_path, _read(self.own_path))
            dropped = [key for key in keys.ALL if key not in kept and own.value(key, key.path)]
            new_own = _edited(own, dict.fromkeys(dropped)).encode()
            self._check_change(self._parse(new_own, new, b""))
            backups = [_back_up(path) for path in (self.path, self.json_path) if path.exists()]
            self._write(new)
            if dropped:
                backups.append(_back_up(self.own_path))
                write_atomic(self.own_path, new_own)
            self.json_path.unlink(missing_ok=True)
        return backups

    def _keeps_apart(self) -> bool:
        above = self.path.resolve().parents
        in_git = any(os.path.isfile(top / name) for top in above for name in (".git/HEAD", ".git"))
        return in_git or is_linked(self.path) or bool(_read(self.own_path))

    def _private_edits(self, before: Settings, new: bytes) -> dict[Key[Any], Any]:
        """The editor did not show this device's own values, so a table of them is added to."""
        toml = Document.parse(self.path, new)
        own = Document.parse(self.own_path, _read(self.own_path))
        typed = {}
        for key in filter(_is_private, keys.ALL):
            if (value := toml.value(key, key.path)) not in (None, before[key]):
                is_table = isinstance(value, Mapping)
                typed[key] = {**(own.value(key, key.path) or {}), **value} if is_table else value
        return typed

    def _save(self, data: bytes, values: dict[Key[Any], Any], *, here: bool = False) -> None:
        """Make config.toml hold `data` with these values, but for those that are kept apart."""
        own, toml, apart = _read(self.own_path), Document.parse(self.path, data), {}
        if self._keeps_apart():
            ours = Document.parse(self.own_path, own)
            # A key that this computer has set for itself would hide any shared value.
            apart = {
                key: value
                for key, value in values.items()
                if here or _is_private(key) or ours.value(key, key.path) is not None
            }
            values = {key: value for key, value in values.items() if key not in apart}
            # Other computers may rely on a shared value. It goes only where it would show through.
            unset = (key for key in apart if apart[key] is None and _is_private(key))
            values |= {key: None for key in unset if toml.value(key, key.path) is not None}
            own = _edited(ours, apart).encode()
        data = self._with(data, values)
        self._check_change(self._parse(own, data, _read(self.json_path)))
        if values or data != self.read():
            self._write(data)
        if apart:
            write_atomic(self.own_path, own)

    def _with(self, data: bytes, values: Mapping[Key[Any], Any]) -> bytes:
        if not values:
            return data
        text = _edited(Document.parse(self.path, data), values)
        return (text.replace("\n", "\r\n") if b"\r\n" in data else text).encode()

    def _check_change(self, after: Settings) -> None:
        if self._guard:
            self._guard(self.last_good(), after)

    def _write(self, data: bytes) -> None:
        (write_theirs if is_linked(self.path) else write_atomic)(self.path, data)

    def _refresh(self) -> None:
        content = (_read(self.own_path), self.read(), _read(self.json_path))
        if content != self._content:
            try:
                self._good, self._problem = self._parse(*content), None
            except ConfigError as error:
                self._problem = str(error)
            self._content = content

    def _parse(self, *content: bytes) -> Settings:
        paths = (self.own_path, self.path, self.json_path)
        return settings_from(*map(Document.parse, paths, content))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            make_home(self.path.parent)
            with platform.locked(self.path.with_suffix(".lock")):
                yield
        except OSError as error:
            raise ConfigError(
                f"cannot write {self.path}: {error.strerror}. Nothing was changed."
            ) from None


def _is_private(key: Key[Any]) -> bool:
    return key.secret or key in keys.MEMBERSHIP


def _stamp(path: Path) -> tuple[int, ...]:
    """What changes when the file does. The first item is the time of its last change."""
    try:
        found = os.stat(path)
    except OSError as error:
        return (0, error.errno or 0)
    changed = max(found.st_mtime_ns, found.st_ctime_ns)
    return (changed, found.st_ctime_ns, found.st_size, found.st_ino)


def _read(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_FILE_SIZE + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None


def _back_up(path: Path) -> Path:
    """Copy `path` beside itself, never over an earlier backup."""
    number = 1
    while (backup := path.with_name(f"{path.name}.{number}.bak")).exists():
        number += 1
    write_atomic(backup, path.read_bytes())
    return backup


def _edited(toml: Document, values: Mapping[Key[Any], Any]) -> str:
    """The libraries are imported here, so that reading a setting does not load them."""
    if toml.text.strip():
        from hcom.config.editing import edited

        return edited(toml, values)
    import tomli_w

    document: dict[str, Any] = {}
    for key, value in values.items():
        if value is not None:
            table = reduce(lambda outer, name: outer.setdefault(name, {}), key.path[:-1], document)
            table[key.path[-1]] = key.kind.dump(value)
    return tomli_w.dumps(document)
