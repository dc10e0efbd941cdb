"""What holds an agent back, in settings that a move does not carry: hooks, sandboxes and policies.

Each is known by a digest, so that the other device can tell whether it has the same, and learns
nothing else of it.
"""

import contextlib
import hashlib
import json
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hcom.config.reading import dig
from hcom.tools import jsonc, own_command
from hcom.tools.arguments import Arguments

# Begins the digest of the definition of the named agent that it runs as. No mode replaces that.
ROLE = "role:"
_BEFORE_A_CALL = (
    "PreToolUse",
    "preToolUse",
    "BeforeTool",
    "PermissionRequest",
    "permissionRequest",
)
_COMMAND_KEYS = ("command", "args", "bash", "powershell", "cwd")
_LIMITING_NAME = re.compile(
    r"(?i)den(y|ied)|\bask|exclude|disable|sandbox|approval|permission|polic|block|restrict"
    r"|tools|extensions|packages|^agent$"
)
_LIMITING_VALUES = (False, "deny", "ask", "disabled")
# What only grants or only shows, what `hooks` reads, and what `hcom connect` adds.
_NO_LIMIT = {"allow", "allowed", "additionalDirectories", "ui", "hooks", "hcom"}


class Restraint(NamedTuple):
    where: str
    setting: object
    is_role: bool = False
    # What a hook runs.
    commands: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        spelt = json.dumps(self.setting, sort_keys=True, default=str)
        return ROLE * self.is_role + hashlib.sha256(spelt.encode()).hexdigest()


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
                    for each in group.get("hooks", [group]):
                        if not own_command.arguments(each.get("command"), each.get("args")):
                            setting = [event, group.get("matcher"), each]
                            yield Restraint(where, setting, commands=_commands(each))


def _commands(handler: object) -> tuple[str, ...]:
    return tuple(str(value) for name, value in _leaves(handler) if name in _COMMAND_KEYS)


def keys(sources: Iterable[tuple[str, Any]], *names: str) -> Iterator[Restraint]:
    for where, settings in sources:
        found = ((name, dig(settings, tuple(name.split(".")))) for name in names)
        yield from (Restraint(where, each) for each in found if each[1])


def options(arguments: Arguments, *names: str) -> Iterator[Restraint]:
    return (Restraint(o.name, [o.name, o.value]) for o in arguments.options if o.name in names)


def matching(paths: Iterable[Path], pattern: str) -> Iterator[Restraint]:
    """Whole files, in a language that is not looked into."""
    for path in paths:
        with contextlib.suppress(OSError):
            if re.search(pattern, content := path.read_text("utf-8-sig", "replace")):
                yield Restraint(str(path), content)


def possible(paths: Sequence[Path]) -> Iterator[Restraint]:
    """All in these files that may be a limit, going by its name. Any but JSON or TOML is, whole."""
    structured = [each for each in paths if each.suffix in (".json", ".jsonc", ".toml")]
    sources = [*settings_in(structured)]
    yield from hooks(sources, _BEFORE_A_CALL)
    for where, settings in sources:
        for name, value in _leaves(settings):
            if _LIMITING_NAME.search(name) or value in _LIMITING_VALUES:
                yield Restraint(where, [name, value])
    others = (each for each in paths if each not in structured and each.stem != "hcom")
    yield from matching(others, r"\S")


def _leaves(value: object, *names: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name in value.keys() - _NO_LIMIT:
            yield from _leaves(value[name], *names, name)
    else:
        yield from (
            (".".join(names), each) for each in (value if isinstance(value, list) else [value])
        )
