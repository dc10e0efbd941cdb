"""What hcom adds to Claude Code's own files: hooks, /hcom, the MCP server and the status line.

Each is a `Patch`, so it can be taken out exactly. What the user has put under the same name stays.
"""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hcom.errors import HcomError
from hcom.tools.claude import hooks
from hcom.tools.installing import Content, Installing, InstallScope, Patch, json_file, json_hooks
from hcom.tools.session import Environ

JsonObject = dict[str, Any]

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


def config_dir(environ: Environ) -> Path:
    home = environ.get("HOME") or Path.home()
    return Path(environ.get("CLAUDE_CONFIG_DIR") or Path(home, ".claude"))


class ClaudeInstalling(Installing):
    place_variables = ("HOME", "CLAUDE_CONFIG_DIR")
    after_connect = "start it here, and type /hcom to see the lists."

    def patches(self, place: InstallScope) -> Sequence[Patch]:
        path = config_dir(place.environ) / "settings.json"
        if place.project:
            path = place.project / ".claude" / "settings.local.json"
        return [json_hooks(path, "claude", hooks.table(place.hcom, standing=True))]

    def slash_command(self, place: InstallScope) -> Sequence[Patch]:
        def add(old: Content) -> bytes:
            return old or _COMMAND.encode()

        def remove(now: bytes) -> Content:
            return None if now == _COMMAND.encode() else now

        return [Patch(config_dir(place.environ) / "commands" / "hcom.md", add, remove)]

    def shared_tools(self, folder: str) -> Sequence[Patch]:
        path = Path(folder, ".mcp.json")
        return [json_file(path, lambda document: _add_server(document, "hcom"), _remove_server)]

    def folder_tools(self, place: InstallScope, folders: list[str] | None) -> Sequence[Patch]:
        def add(document: JsonObject) -> None:
            known = document.get("projects", {}).items()
            having = [
                at for at, each in known if _is_ours(each.get("mcpServers", {}).get("hcom", {}))
            ]
            for folder in having if folders is None else folders:
                _add_server(document.setdefault("projects", {}).setdefault(folder, {}), place.hcom)

        def remove(document: JsonObject) -> None:
            projects = document.get("projects", {})
            for folder in list(projects) if folders is None else folders:
                if _remove_server(projects.get(folder, {})) and not projects[folder]:
                    del projects[folder]
                    if not projects:
                        del document["projects"]

        home = place.environ.get("CLAUDE_CONFIG_DIR") or config_dir(place.environ).parent
        return [json_file(Path(home, ".claude.json"), add, remove)]

    def status_line(self, place: InstallScope, *, below: bool = False) -> Sequence[Patch]:
        ours = f"{shlex.quote(place.hcom)} statusline"

        def remove(settings: JsonObject) -> None:
            command = (settings.get("statusLine") or {}).get("command", "")
            if _OUR_LINE.fullmatch(command):
                del settings["statusLine"]
            elif command.startswith(_BEFORE) and _AFTER in command:
                (own,) = shlex.split(command.removeprefix(_BEFORE).rpartition(_AFTER)[0])
                settings["statusLine"]["command"] = own

        def add(settings: JsonObject) -> None:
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

        return [json_file(config_dir(place.environ) / "settings.json", add, remove)]


def _is_ours(server: JsonObject) -> bool:
    program = os.path.basename(server.get("command", "")).removesuffix(".exe")
    return program == "hcom" and server.get("args") == ["mcp"]


def _add_server(owner: JsonObject, hcom: str) -> None:
    server = owner.setdefault("mcpServers", {}).setdefault(
        "hcom", {"command": hcom, "args": ["mcp"]}
    )
    if _is_ours(server):
        server["command"] = hcom


def _remove_server(owner: JsonObject) -> bool:
    servers = owner.get("mcpServers", {})
    if not _is_ours(servers.get("hcom", {})):
        return False
    del servers["hcom"]
    # We add the table last. One that stands earlier was there already, empty.
    if not servers and next(reversed(owner)) == "mcpServers":
        del owner["mcpServers"]
    return True
