"""What holds an agent back, in settings that a move does not carry: hooks, sandboxes and policies.

Each is known by a digest, so that the other device can tell whether it has the same, and learns
nothing else of it.
"""

import contextlib
import hashlib
import json
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hcom.config.reading import dig
from hcom.tools import jsonc, own_command


class Restraint(NamedTuple):
    where: str
    setting: object

    @property
    def digest(self) -> str:
        spelt = json.dumps(self.setting, sort_keys=True, default=str)
        return hashlib.sha256(spelt.encode()).hexdigest()


def files(folders: Iterable[Path], *patterns: str) -> list[Path]:
    return [path for folder in folders for each in patterns for path in sorted(folder.glob(each))]


def settings_in(paths: Iterable[Path]) -> Iterator[tuple[str, Any]]:
    for path in paths:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            read = tomllib.loads if path.suffix == ".toml" else jsonc.loads
            yield str(path), read(path.read_text("utf-8-sig", "replace"))


def hooks(sources: Iterable[tuple[str, Any]], events: Collection[str]) -> Iterator[Restraint]:
    """The handlers of these events that are not hcom's."""
    for where, settings in sources:
        for event in events:
            with contextlib.suppress(LookupError, TypeError, AttributeError):
                for group in settings["hooks"][event]:
                    for each in group.get("hooks", ()):
                        if not own_command.arguments(each.get("command"), each.get("args")):
                            yield Restraint(where, [event, group.get("matcher"), each])


def keys(sources: Iterable[tuple[str, Any]], *names: str) -> Iterator[Restraint]:
    for where, settings in sources:
        found = ((name, dig(settings, tuple(name.split(".")))) for name in names)
        yield from (Restraint(where, each) for each in found if each[1])


def matching(paths: Iterable[Path], pattern: str) -> Iterator[Restraint]:
    """Whole files, in a language that is not looked into."""
    for path in paths:
        with contextlib.suppress(OSError):
            if re.search(pattern, content := path.read_text("utf-8-sig", "replace")):
                yield Restraint(str(path), content)
