"""The board's additions to Claude Code's own files: /hcom, the tools, and the status line.

Each is a `Patch`, so it can be taken out exactly. What the user has put under the same name stays.
"""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from hcom.errors import HcomError
from hcom.tools.claude.adapter import config_dir
from hcom.tools.installing import Content, Patch, json_file
from hcom.tools.session import Environ

Document = dict[str, Any]

# A hook answers /hcom before the model is asked. This text is for when the hook has not.
_COMMAND = """\
---
description: Show the hcom board
argument-hint: "[LIST|ID]"
disable-model-invocation: true
---
Run `hcom show $ARGUMENTS`, and show me what it prints, unchanged.
"""
_OUR_LINE = re.compile(r"""(?:'[^']*|\S*)hcom(?:\.exe)?'? statusline""")
# The user's command is kept whole inside ours, so that it can be restored with no other record.
_BEFORE = 'input=$(cat); own=$(printf %s "$input" | eval '
_AFTER = '); [ -z "$own" ] || printf \'%s\\n\' "$own"; printf %s "$input" | '


def slash_command(environ: Environ) -> Patch:
    def add(old: Content) -> bytes:
        return old or _COMMAND.encode()

    def remove(now: bytes) -> Content:
        return None if now == _COMMAND.encode() else now

    return Patch(config_dir(environ) / "commands" / "hcom.md", add, remove)


def shared_tools(folder: str) -> Patch:
    """For everyone who clones the repository, so it names no path and holds no secret."""
    return json_file(Path(folder, ".mcp.json"), lambda at: _add_server(at, "hcom"), _remove_server)


def project_tools(environ: Environ, folders: list[str] | None, hcom: str) -> Patch:
    """hcom's MCP server for these folders. With None, for every folder that has it."""

    def add(document: Document) -> None:
        known = document.get("projects", {}).items()
        having = [at for at, each in known if _is_ours(each.get("mcpServers", {}).get("hcom", {}))]
        for folder in having if folders is None else folders:
            _add_server(document.setdefault("projects", {}).setdefault(folder, {}), hcom)

    def remove(document: Document) -> None:
        projects = document.get("projects", {})
        for folder in list(projects) if folders is None else folders:
            if _remove_server(projects.get(folder, {})) and not projects[folder]:
                del projects[folder]
                if not projects:
                    del document["projects"]

    home = config_dir(environ) if environ.get("CLAUDE_CONFIG_DIR") else config_dir(environ).parent
    return json_file(home / ".claude.json", add, remove)


def _is_ours(server: Document) -> bool:
    program = os.path.basename(server.get("command", "")).removesuffix(".exe")
    return program == "hcom" and server.get("args") == ["mcp"]


def _add_server(owner: Document, hcom: str) -> None:
    server = owner.setdefault("mcpServers", {}).setdefault(
        "hcom", {"command": hcom, "args": ["mcp"]}
    )
    if _is_ours(server):
        server["command"] = hcom


def _remove_server(owner: Document) -> bool:
    servers = owner.get("mcpServers", {})
    if not _is_ours(servers.get("hcom", {})):
        return False
    del servers["hcom"]
    # We add the table last. One that stands earlier was there already, empty.
    if not servers and next(reversed(owner)) == "mcpServers":
        del owner["mcpServers"]
    return True


def status_line(environ: Environ, hcom: str, *, below: bool = False) -> Patch:
    ours = f"{shlex.quote(hcom)} statusline"

    def remove(settings: Document) -> None:
        command = (settings.get("statusLine") or {}).get("command", "")
        if _OUR_LINE.fullmatch(command):
            del settings["statusLine"]
        elif command.startswith(_BEFORE) and _AFTER in command:
            (own,) = shlex.split(command.removeprefix(_BEFORE).rpartition(_AFTER)[0])
            settings["statusLine"]["command"] = own

    def add(settings: Document) -> None:
        was_below = (settings.get("statusLine") or {}).get("command", "").startswith(_BEFORE)
        remove(settings)
        if not (own := settings.get("statusLine")):
            settings["statusLine"] = {"type": "command", "command": ours}
        elif below or was_below:
            own["command"] = f"{_BEFORE}{shlex.quote(own['command'])}{_AFTER}{ours}"
        else:
            raise HcomError(
                "you have a status line of your own, and it is left alone. "
                "`hcom statusline on --below` keeps it and puts hcom's under it."
            )

    return json_file(config_dir(environ) / "settings.json", add, remove)
