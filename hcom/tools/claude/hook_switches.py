"""The settings of Claude Code that turn hcom's hooks off.

The strongest source that names a key decides. Managed settings outrank all others, and of their
sources only the first that holds anything counts, unless it says to merge the rest.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hcom.platform import managed_settings
from hcom.tools.arguments import Arguments

_NAMES = managed_settings.Names("claude-code", "ClaudeCode", "com.anthropic.claudecode")
_ALL_OFF, _ONLY_MANAGED = "disableAllHooks", "allowManagedHooksOnly"

# Where some settings are kept, and what they hold.
Source = tuple[str, dict[str, Any]]


def obstacle(config_dir: Path, cwd: Path, arguments: Arguments) -> str:
    """What turns the hooks off for a session in `cwd`, and what to do about it; or ''."""
    managed = of_administrator(config_dir)
    for key in (_ALL_OFF, _ONLY_MANAGED):
        if where := _turned_on(key, managed):
            return (
                f"{key} in {where} turns off the hooks that hcom needs. Ask your administrator, "
                "or start Claude Code yourself and have it use `hcom start` and `hcom listen`."
            )
    if where := _turned_on(_ALL_OFF, [*managed, *own(config_dir, cwd, arguments)]):
        return (
            f"{_ALL_OFF} in {where} turns off the hooks that hcom needs. "
            f"""Remove it, or add --settings '{{"{_ALL_OFF}": false}}'."""
        )
    return ""


def _turned_on(key: str, sources: list[Source]) -> str:
    where, value = next(((at, each[key]) for at, each in sources if key in each), ("", None))
    return where if value is True else ""


def of_administrator(config_dir: Path) -> list[Source]:
    folder = managed_settings.folder(_NAMES)
    parts = sorted(folder.glob("managed-settings.d/[!.]*.json"), reverse=True)
    policies = managed_settings.policies(_NAMES)
    ranked = [
        _files(config_dir / "remote-settings.json"),  # Its copy of what the server manages.
        [each for each in policies if each[1] and isinstance(each[1], dict)][:1],
        _files(*parts, folder / "managed-settings.json"),
    ]
    first = next(filter(None, ranked), [])
    merges = any(each.get("managedSourcesBehavior") == "merge" for _, each in first)
    return [each for sources in ranked for each in sources] if merges else first


def own(config_dir: Path, cwd: Path, arguments: Arguments) -> Iterator[Source]:
    given = arguments.value("--settings")
    if given.lstrip().startswith("{"):
        yield "--settings", _parsed(given.encode(errors="replace"))
    elif given:
        yield from _files(cwd / given)
    files = {
        "local": cwd / ".claude" / "settings.local.json",
        "project": cwd / ".claude" / "settings.json",
        "user": config_dir / "settings.json",
    }
    chosen = arguments.value("--setting-sources") if arguments.has("--setting-sources") else files
    yield from _files(*(path for name, path in files.items() if name in chosen))


def _files(*paths: Path) -> list[Source]:
    """Those that hold any setting."""
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            if settings := _parsed(path.read_bytes()):
                found.append((str(path), settings))
    return found


def _parsed(content: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(settings := json.loads(content), dict):
            return settings
    return {}
