"""`auto_approve` as a Gemini CLI policy, which a launch names on the command line.

The rules have the lowest priority and are loaded last, so any rule of the user's wins. They would
still outrank an extension's or a project's, so they are left out where one of those could object.
Like `shell.is_safe`, they accept only one plain call of hcom with literal words.
"""

import contextlib
import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from hcom import platform
from hcom.config import keys
from hcom.platform.windows_commands import TYPOGRAPHIC_QUOTES
from hcom.tools import shell
from hcom.tools.gemini.courier import COMMAND
from hcom.tools.gemini.hooks import SHELL

Rule = Mapping[str, Any]
# Patterns are RE2, and match the arguments as JSON with a NUL round each. Gemini CLI refuses
# nested quantifiers, so they are flat, and a command may have only so many quoted strings.
MAX_QUOTED = 6
# In PowerShell more quotes end a string, and `--%` has variables filled in.
_BARE = r"[\w@+=:,./ -]*" if platform.WINDOWS else r"[\w@%+=:,./ -]*"
_ENDS = TYPOGRAPHIC_QUOTES if platform.WINDOWS else ""
_QUOTED = rf"""(|'[^'{_ENDS}\x00]*'|\\"[^"{_ENDS}$`\\\x00]*\\")"""
_WORDS = _BARE + (_QUOTED + _BARE) * MAX_QUOTED


def rules(outranked: Sequence[Rule] = ()) -> str:
    """The policy file, without any rule that could overrule one of `outranked`."""
    readable = [key.name for key in keys.ALL if shell.is_safe(f"hcom config {key.name}")]
    commands = [
        f"hcom ({'|'.join(shell.SAFE_COMMANDS)})(| {_WORDS})",
        *(f"hcom {name}{form}" for name, form in shell.SAFE_FORMS.items()),
        "hcom relay(| status)(| --json)",
        rf"hcom config(| \w+ --info| ({'|'.join(readable)}))(| --json)",
        COMMAND,
    ]
    matches: list[dict[str, object]] = []
    if not any(map(_may_cover_commands, outranked)):
        patterns = (rf'\x00"command":"{each}"\x00' for each in commands)
        matches += [{"toolName": SHELL, "argsPattern": each} for each in patterns]
    if not any(map(_may_cover_mcp, outranked)):
        matches.append({"mcpName": "hcom", "toolName": "*"})
    # Plan mode is read-only through built-in rules, which these would outrank.
    allow = {"decision": "allow", "priority": 0, "modes": ["default", "autoEdit"]}
    return tomli_w.dumps({"rule": [match | allow for match in matches]}) if matches else ""


def objections(gemini_folder: Path, project: Path) -> Iterator[Rule]:
    """The rules of extensions and of the project that deny or ask."""
    folders = [project / ".gemini"]
    for extension in gemini_folder.glob("extensions/*"):
        folders.append(extension)
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            installed = json.loads((extension / ".gemini-extension-install.json").read_bytes())
            folders += [project / installed["source"]] if installed["type"] == "link" else []
    # In the home folder, the project's policies are the user's own.
    folders = [each for each in folders if each.resolve() != gemini_folder.resolve()]
    for path in (path for folder in folders for path in folder.glob("policies/*.toml")):
        try:
            found = tomllib.loads(path.read_text("utf-8-sig")).get("rule", ())
            yield from [rule for rule in found if rule.get("decision") != "allow"]
        except (OSError, ValueError, AttributeError, TypeError):
            yield {}  # Gemini CLI may be able to read it, so it could say anything.


def _values(rule: Rule, field: str, default: str) -> list[str]:
    value = rule.get(field) or default
    return list(map(str, value if isinstance(value, list) else [value]))


def _may_cover_commands(rule: Rule) -> bool:
    """What a regular expression matches is not looked into."""
    starts = (each.strip().partition(" ")[0] for each in _values(rule, "commandPrefix", ""))
    return (
        "mcpName" not in rule
        and not {"*", SHELL}.isdisjoint(_values(rule, "toolName", "*"))
        and any(map("hcom".startswith, starts))
    )


def _may_cover_mcp(rule: Rule) -> bool:
    if "mcpName" in rule:
        return rule["mcpName"] in ("*", "hcom")
    names = _values(rule, "toolName", "*")
    return any(each.startswith(("*", "mcp_*", "mcp_hcom_")) for each in names)
