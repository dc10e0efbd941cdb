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
from hcom.platform.windows_commands import TYPOGRAPHIC_QUOTES
from hcom.tools import shell
from hcom.tools.gemini.courier import COMMAND
from hcom.tools.gemini.hooks import SHELL

Rule = Mapping[str, Any]
# Patterns are RE2, and match the arguments as JSON with a NUL round each. Gemini CLI refuses long
# ones and nested quantifiers, so a command may have only so many options and quoted strings.
MAX_PARTS = 7
# In PowerShell more quotes end a string, and `--%` has variables filled in.
_BARE = "@+=:,./ " if platform.WINDOWS else "@%+=:,./ "
_ENDS = TYPOGRAPHIC_QUOTES if platform.WINDOWS else ""


def _quoted(banned: str, *, any_start: bool) -> str:
    """One that is empty or begins with a dash could make an option of its word."""
    single, double = rf"'{_ENDS}{banned}\x00", rf'"{_ENDS}{banned}$`\\\x00'
    inner = [f"[^{each}]*" if any_start else f"[^{each}-][^{each}]*" for each in (single, double)]
    return rf"""'{inner[0]}'|\\"{inner[1]}\\\""""


def _arguments(safe: shell.SafeCommand) -> str:
    """A dash stands only in an allowed option, inside a word, or after the -- that begins text."""
    bare = "".join(each for each in _BARE if each not in safe.banned)
    option = f"--({'|'.join(each[2:] for each in safe.allowed if each.startswith('--'))})"
    option += "".join(f"|{each}" for each in safe.allowed if not each.startswith("--"))
    part = rf"[\w{bare}]*(|({option})[ =]|\w-|{_quoted(safe.banned, any_start=False)})"
    text = rf"[\w{bare}-]*"
    quoted = f"(|{_quoted('', any_start=True)}){text}"
    tail = f"(| -- {text}{quoted * 3})" if safe.takes_text else ""
    return rf"{part * MAX_PARTS}[\w{bare}]*(|{option}){tail}"


def rules(outranked: Sequence[Rule] = ()) -> str:
    """The policy file, without any rule that could overrule one of `outranked`."""
    commands = [
        *(f"hcom {name}(| {_arguments(safe)})" for name, safe in shell.SAFE_COMMANDS.items()),
        *(f"hcom ({form})" for form in shell.safe_forms()),
        COMMAND,
    ]
    matches: list[dict[str, object]] = []
    if not any(map(_may_cover_commands, outranked)):
        patterns = (rf'\x00"command":"{each}"\x00' for each in commands)
        matches += [{"toolName": SHELL, "argsPattern": each} for each in patterns]
    if not any(map(_may_cover_mcp, outranked)):
        matches += [{"mcpName": "hcom", "toolName": each} for each in shell.SAFE_MCP_TOOLS]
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
