"""What hcom adds to Claude Code's own files: hooks, /hcom, the MCP server and the status line.

Each is a `Patch`, so it can be taken out exactly. What the user has put under the same name stays,
and is an error unless it does the same job.
"""

import contextlib
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hcom.errors import HcomError
from hcom.tools import jsonc, own_command
from hcom.tools.arguments import Arguments
from hcom.tools.claude import PLACE_VARIABLES, hook_switches, hooks
from hcom.tools.installing import (
    Content,
    Installing,
    InstallScope,
    Patch,
    json_file,
    json_hooks,
    not_ours,
)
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
_SHARED_SERVER = {"command": "hcom", "args": ["mcp"]}
# The user's command is kept whole inside ours, so that it can be restored with no other record.
_BEFORE = 'input=$(cat); own=$(printf %s "$input" | eval '
_AFTER = '); [ -z "$own" ] || printf \'%s\\n\' "$own"; printf %s "$input" | '


def config_dir(environ: Environ) -> Path:
    home = environ.get("HOME") or Path.home()
    return Path(environ.get("CLAUDE_CONFIG_DIR") or Path(home, ".claude"))


class ClaudeInstalling(Installing):
    place_variables = PLACE_VARIABLES
    after_connect = "start it here, and type /hcom to see the lists."

    def patches(self, place: InstallScope) -> Sequence[Patch]:
        path = config_dir(place.environ) / "settings.json"
        if place.project:
            path = place.project / ".claude" / "settings.local.json"
        return [json_hooks(path, "claude", hooks.table(place.hcom, standing=True))]

    def obstacle(self, environ: Environ, cwd: Path) -> str:
        return hook_switches.obstacle(config_dir(environ), cwd, Arguments())

    def slash_command(self, place: InstallScope) -> Sequence[Patch]:
        path = config_dir(place.environ) / "commands" / "hcom.md"

        def add(old: Content) -> bytes:
            if old and b"hcom show" not in old:
                raise not_ours(path)
            return old or _COMMAND.encode()

        def remove(now: bytes) -> Content:
            return None if now == _COMMAND.encode() else now

        return [Patch(path, add, remove)]

    def shared_tools(self, folder: str) -> Sequence[Patch]:
        path = Path(folder, ".mcp.json")

        def add(document: JsonObject) -> None:
            _refuse_another_server(document, str(path))
            document.setdefault("mcpServers", {}).setdefault("hcom", _SHARED_SERVER)

        def remove(document: JsonObject) -> None:
            _remove_server(document, lambda server: server == _SHARED_SERVER)

        return [json_file(path, add, remove)]

    def folder_tools(self, place: InstallScope, folders: list[str] | None) -> Sequence[Patch]:
        # Claude Code writes a folder with forward slashes, on Windows too.
        folders = folders and [Path(each).as_posix() for each in folders]
        home = place.environ.get("CLAUDE_CONFIG_DIR") or config_dir(place.environ).parent
        path = Path(home, ".claude.json")

        def add(document: JsonObject) -> None:
            known = document.get("projects", {}).items()
            having = [
                at for at, each in known if _is_ours(each.get("mcpServers", {}).get("hcom", {}))
            ]
            for folder in folders or ():
                own = document.get("projects", {}).get(folder, {})
                _refuse_another_server(own, f"{path}, for {folder},")
                # Ours would hide these in that folder.
                _refuse_another_server(document, str(path))
                shared = Path(folder, ".mcp.json")
                with contextlib.suppress(OSError, ValueError, AttributeError):
                    theirs = jsonc.loads(shared.read_text("utf-8"), comments=True)
                    _refuse_another_server(theirs, str(shared))
            for folder in having if folders is None else folders:
                _add_server(document.setdefault("projects", {}).setdefault(folder, {}), place.hcom)

        def remove(document: JsonObject) -> None:
            projects = document.get("projects", {})
            for folder in list(projects) if folders is None else folders:
                if _remove_server(projects.get(folder, {}), _is_ours) and not projects[folder]:
                    del projects[folder]
                    if not projects:
                        del document["projects"]

        return [json_file(path, add, remove)]

    def status_line(self, place: InstallScope, *, below: bool = False) -> Sequence[Patch]:
        ours = own_command.line_for_either_shell(own_command.argv(place.hcom, "statusline"))

        def remove(settings: JsonObject) -> None:
            command = (settings.get("statusLine") or {}).get("command", "")
            if own_command.arguments(command) == ["statusline"]:
                del settings["statusLine"]
            elif _is_wrapped(command):
                (own,) = shlex.split(command.removeprefix(_BEFORE).rpartition(_AFTER)[0])
                settings["statusLine"]["command"] = own

        def add(settings: JsonObject) -> None:
            line = settings.get("statusLine") or {}
            if own_command.arguments(line.get("command")) == ["statusline"]:
                line["command"] = ours  # What else is there is the user's choice.
                return
            was_below = _is_wrapped(line.get("command", ""))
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


def _is_wrapped(command: str) -> bool:
    last = command.rpartition(_AFTER)[2]
    return command.startswith(_BEFORE) and own_command.arguments(last) == ["statusline"]


def _is_ours(server: JsonObject) -> bool:
    """One that the user added with `claude mcp add` has more fields."""
    bare = server.keys() == {"command", "args"}
    return bare and own_command.arguments(server["command"], server["args"]) == ["mcp"]


def _refuse_another_server(owner: JsonObject, where: str) -> None:
    server = owner.get("mcpServers", {}).get("hcom")
    if server is not None and not own_command.runs_mcp(server):
        raise not_ours(f"mcpServers.hcom in {where}")


def _add_server(owner: JsonObject, hcom: str) -> None:
    server = owner.setdefault("mcpServers", {}).setdefault(
        "hcom", {"command": hcom, "args": ["mcp"]}
    )
    if _is_ours(server):
        server["command"] = hcom


def _remove_server(owner: JsonObject, is_ours: Callable[[JsonObject], bool]) -> bool:
    servers = owner.get("mcpServers", {})
    if not is_ours(servers.get("hcom", {})):
        return False
    del servers["hcom"]
    # We add the table last. One that stands earlier was there already, empty.
    if not servers and next(reversed(owner)) == "mcpServers":
        del owner["mcpServers"]
    return True
