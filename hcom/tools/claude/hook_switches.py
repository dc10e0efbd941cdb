"""The settings of Claude Code that turn hcom's hooks off, or that may forbid its MCP server.

The strongest source that names a key decides. Managed settings outrank all others, and of their
sources only the first that holds anything counts, unless it says to merge the rest.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hcom.git.checkout import checkout_at
from hcom.platform import managed_settings
from hcom.tools.arguments import Arguments

_NAMES = managed_settings.Names("claude-code", "ClaudeCode", "com.anthropic.claudecode")
_ALL_OFF, _ONLY_MANAGED = "disableAllHooks", "allowManagedHooksOnly"
# Any key about MCP, so that a new one counts too, but for those about a project's .mcp.json; and
# those whose effect hcom cannot work out.
_MCP_POLICY = re.compile(r'"(?!enable)(\w*Mcp(?!json)\w*|policyHelpers?|strictPluginOnly\w*)"\s*:')
# What /mcp writes as it switches the server off for a folder.
_SWITCHED_OFF = re.compile(r'"disabledMcpServers"\s*:\s*\[[^\]]*"plugin:hcom:')
# After the server has once failed to start, Claude Code notes it, and does not try for a while.
_FAILED_LATELY = re.compile('"plugin:hcom:')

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


def may_forbid_mcp(config_dir: Path, cwd: Path, arguments: Arguments) -> bool:
    """Whether any source, of any rank, has a say on MCP servers. A wrong yes costs only speed."""
    managed, given = managed_settings.folder(_NAMES), arguments.value("--settings")
    folders = [cwd, *cwd.parents]
    folders += [Path(found.home) for each in folders if (found := checkout_at(str(each)))]
    files = [
        *(managed / "managed-settings.json", *managed.glob("managed-settings.d/*.json")),
        *(config_dir / "remote-settings.json", config_dir / "settings.json"),
        *(at / ".claude" / f"settings{kind}.json" for at in folders for kind in ("", ".local")),
        *([cwd / given] if given and not given.lstrip().startswith("{") else []),
    ]
    texts = [*arguments.words, json.dumps(managed_settings.policies(_NAMES), default=str)]
    return (
        os.path.lexists(managed / "managed-mcp.json")
        or any(map(_MCP_POLICY.search, texts))
        or any(_may_hold(_MCP_POLICY, each) for each in files)
        or _may_hold(_FAILED_LATELY, config_dir / "mcp-needs-auth-cache.json")
        or any(
            _may_hold(_SWITCHED_OFF, at / ".claude.json") for at in (config_dir, config_dir.parent)
        )
    )


def _may_hold(pattern: re.Pattern[str], path: Path) -> bool:
    """Searched as text, even in UTF-16: Claude Code may understand a file that hcom does not."""
    try:
        return bool(pattern.search(path.read_bytes().replace(b"\0", b"").decode("latin-1")))
    except OSError:
        return os.path.exists(path)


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
