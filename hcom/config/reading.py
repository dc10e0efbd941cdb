"""From the bytes of config.toml and config.json to `Settings`.

Every error and warning gives the file and, where it can be found, the line. An entry that is not a
setting is only a warning, since another version of hcom may have written it.
"""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hcom.config import keys
from hcom.config.key import Key
from hcom.config.kinds import ConfigError
from hcom.config.settings import Settings, Source

# Far above any real file, and small enough to parse while a hook waits.
MAX_FILE_SIZE = 1024 * 1024
# Finding an entry's line parses the file again, so both the entries and the tries are bounded.
MAX_WARNINGS = 10
MAX_LINE_GUESSES = 10

_BY_PATH = {key.path: key for key in (*keys.ALL, keys.TERMINAL_PRESETS)}
_SECTIONS = {path[:length] for path in _BY_PATH for length in range(1, len(path))}
_MARKER = "hcom_looks_for_this_line"


@dataclass(frozen=True)
class Document:
    """One parsed file."""

    path: Path
    text: str
    table: dict[str, Any]

    @classmethod
    def parse(cls, path: Path, data: bytes) -> "Document":
        if len(data) > MAX_FILE_SIZE:
            raise _broken(path, None, f"it is larger than {MAX_FILE_SIZE} bytes.")
        try:
            text = data.decode("utf-8-sig").replace("\r\n", "\n")
            table = _parser(path)(text) if text.strip() else {}
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise _broken(path, line, "it is not saved as UTF-8.") from None
        except json.JSONDecodeError as error:
            raise _broken(path, error.lineno, f"not valid JSON: {error.msg}.") from None
        except RecursionError:
            raise _broken(path, None, "it is nested too deeply.") from None
        except ValueError as error:
            # Before Python 3.14, tomllib gives the position only in its message.
            reason, _, position = str(error).partition(" (at ")
            number = re.search(r"\d+", position)
            line = int(number[0]) if number else text.rstrip().count("\n") + 1
            raise _broken(path, line, f"not valid {path.suffix[1:].upper()}: {reason}.") from None
        if not isinstance(table, dict):
            raise _broken(path, 1, "it must hold one JSON object.")
        return cls(path, text, table)

    def value(self, key: Key[Any], entry: tuple[str, ...]) -> Any:
        """What the file says at `entry`, or None."""
        raw = dig(self.table, entry)
        try:
            return None if key.is_unset(raw) else key.parse(raw, ".".join(entry))
        except ConfigError as error:
            raise _broken(self.path, self.line(entry), str(error)) from None

    def line(self, entry: tuple[str, ...]) -> int | None:
        """The parsers keep no positions, so rename each likely word and see which one it was."""
        words = re.finditer(rf"""(?<![\w-]){re.escape(entry[-1])}(?=["']?\s*[=:.\]])""", self.text)
        for word in islice(words, MAX_LINE_GUESSES):
            before, after = self.text[: word.start()], self.text[word.end() :]
            try:
                renamed = _parser(self.path)(before + _MARKER + after)
            except ValueError:
                continue
            if dig(renamed, (*entry[:-1], _MARKER)) is not None:
                return before.count("\n") + 1
        return None

    def warning(self, entry: tuple[str, ...]) -> str:
        key = keys.BY_NAME.get(keys.normalize(entry[-1]))
        advice = keys.near(entry[-1])
        if key:
            advice = f" Write it as `{key.path[-1]}` under [{key.section}]."
        where = _where(self.path, self.line(entry))
        return f"{where}: {'.'.join(entry)!r} is not a setting, and is ignored.{advice}"


def settings_from(own: Document, toml: Document, older: Document) -> Settings:
    """This device's own settings, over those of config.toml, over those of the flat config.json."""
    saved: dict[Key[Any], tuple[tuple[Any, Source], ...]] = {}
    unknown = [(toml, entry) for entry in _unknown_entries(toml, (), toml.table)]
    unknown += [
        (older, (name,)) for name in older.table if keys.normalize(name) not in keys.BY_NAME
    ]
    spelling = {keys.normalize(name): name for name in older.table}
    for key in _BY_PATH.values():
        found = [(each.value(key, key.path), Source.TOML) for each in (own, toml)]
        for name in reversed(key.names):
            if name in spelling:
                found.append((older.value(key, (spelling[name],)), Source.JSON))
        saved[key] = tuple(pair for pair in found if pair[0] is not None)
    warnings = [file.warning(entry) for file, entry in unknown[:MAX_WARNINGS]]
    for key in _BY_PATH.values() if own.table else ():
        ours, shared = own.value(key, key.path), toml.value(key, key.path)
        if None not in (ours, shared) and ours != shared:
            where = _where(toml.path, toml.line(key.path))
            warnings.append(f"{where}: {key.name} is ignored, since {own.path} sets it too.")
    return Settings(saved, tuple(warnings))


def _unknown_entries(
    toml: Document, section: tuple[str, ...], table: dict[str, Any]
) -> Iterator[tuple[str, ...]]:
    for name, value in table.items():
        entry = (*section, name)
        if entry in _SECTIONS:
            if not isinstance(value, dict):
                example = next(path for path in _BY_PATH if path[: len(entry)] == entry)
                problem = f"{name} must be a section: [{'.'.join(entry)}], then {example[-1]} = ..."
                raise _broken(toml.path, toml.line(entry), problem)
            yield from _unknown_entries(toml, entry, value)
        elif entry not in _BY_PATH:
            yield entry


def _parser(path: Path) -> Callable[[str], Any]:
    return json.loads if path.suffix == ".json" else tomllib.loads


def dig(table: Any, entry: tuple[str, ...]) -> object:
    for name in entry:
        table = table.get(name) if isinstance(table, dict) else None
    return table


def _where(path: Path, line: int | None) -> str:
    return f"{path}, line {line}" if line else str(path)


def _broken(path: Path, line: int | None, problem: str) -> ConfigError:
    step = "Correct that file." if path.suffix == ".json" else "Fix it with `hcom config --edit`."
    return ConfigError(f"{_where(path, line)}: {problem}\n{step}")
