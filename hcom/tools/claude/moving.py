"""Claude Code keeps a session in one file, in a folder that is named after where it works."""

import contextlib
import json
import re
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from hcom.tools import restraints
from hcom.tools.arguments import Arguments
from hcom.tools.claude import hook_switches, roles
from hcom.tools.claude.installing import config_dir
from hcom.tools.claude.permissions import MODE, RULES
from hcom.tools.moving import Moving, NextStart, SessionCopy, answer_of
from hcom.tools.restraints import Restraint
from hcom.tools.session import Environ, Session

# It shortens a longer name, and then finds the session by searching.
_MAX_SLUG = 200
_PLUGIN = "--plugin-dir"
_WORKTREE = "worktree-state"


def _worktree_in(transcript: str) -> str:
    """The one that `--worktree` or EnterWorktree has put it in, and that it has not left."""
    path, mark = "", f'"{_WORKTREE}"'.encode()
    with contextlib.suppress(OSError), open(transcript, "rb") as file:
        for line in (each for each in file if mark in each):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                if (row := json.loads(line))["type"] == _WORKTREE:
                    state = row["worktreeSession"]
                    path = str(state["worktreePath"]) if state else ""
    return path


class ClaudeMoving(Moving):
    options = (
        *("--model", "--fallback-model", "--effort", "--agent", "--permission-mode", "--tools"),
        *("--dangerously-skip-permissions", "--allowedTools", "--disallowedTools", "--restricted"),
        *("--strict-mcp-config", "--max-budget-usd", RULES),
    )
    asking, narrower, grants = (f"{MODE}=default",), ("plan", "dontAsk"), ("--allowedTools",)
    built_in_roles = ("general-purpose", "Explore", "Plan")

    def restraints(
        self, arguments: Arguments, environ: Environ, folders: Sequence[Path]
    ) -> Iterator[Restraint]:
        own = config_dir(environ)
        sources = hook_switches.of_administrator(own)
        yield from restraints.keys(sources, "permissions.deny", "permissions.ask")
        yield from restraints.options(arguments, "--plugin-url")
        sources += [each for at in folders for each in hook_switches.own(own, at, arguments)]
        plugins = [folders[0] / each.value for each in arguments.options if each.name == _PLUGIN]
        for _, settings in sources:
            if isinstance(enabled := settings.get("enabledPlugins"), dict):
                for name, _, market in (k.partition("@") for k, on in enabled.items() if on):
                    plugins += (own / "plugins" / "cache" / market / name).glob("*")
        sources += restraints.settings_in(each / "settings.json" for each in plugins)
        chosen = (
            str(each["agent"])
            for _, each in sources
            if isinstance(each, dict) and each.get("agent")
        )
        if name := arguments.value("--agent") or next(chosen, ""):
            places = [*roles.folders(folders[0], own), *(each / "agents" for each in plugins)]
            yield from self._role(name, arguments, places)
        sources += restraints.settings_in(each / "hooks" / "hooks.json" for each in plugins)
        yield from restraints.hooks(sources, ("PreToolUse", "PermissionRequest"))
        if any(restraints.keys(sources, "sandbox.enabled")):
            yield from restraints.keys(sources, "sandbox")

    def _role(self, name: str, arguments: Arguments, places: Sequence[Path]) -> list[Restraint]:
        """Without its definition, a session goes on with every tool and says nothing."""
        if f'"{name}"' in (inline := arguments.value("--agents")):
            return [Restraint("--agents", [name, inline], is_role=True)]
        short = name.rpartition(":")[2]  # A plugin's has the plugin's name before it.
        paths = (at for declared, at in roles.declared_in(places) if (declared or at.stem) == short)
        if found := next(restraints.matching(paths, ""), None):
            return [found._replace(is_role=True)]
        return [Restraint(f"the agent {name}", name, is_role=True)] * (name in self.built_in_roles)

    def lacks_login(self, start: NextStart) -> bool:
        if start.arguments.has("--settings"):  # They may hold a key.
            return False
        answer = answer_of(["claude", "auth", "status"], start.environ, start.folder)
        return bool(re.search(r'"loggedIn":\s*false', answer))

    def place(self, environ: Environ, folder: Path, scratch: Path) -> SessionCopy:
        session_id, slug = str(uuid.uuid4()), re.sub("[^A-Za-z0-9]", "-", str(folder))[:_MAX_SLUG]
        path = config_dir(environ) / "projects" / slug / f"{session_id}.jsonl"
        return SessionCopy(session_id, str(path))

    def worktree_of(self, session: Session) -> str:
        return _worktree_in(session.transcript)

    def install(
        self, exported: Path, old_id: str, copy: SessionCopy, environ: Environ, folder: Path
    ) -> None:
        """With the rows of ExitWorktree, or it would go back to any folder at the old path."""
        super().install(exported, old_id, copy, environ, folder)
        if _worktree_in(copy.transcript):
            with open(copy.transcript, "ab") as file:
                for row in (
                    {"type": "relocated", "relocatedCwd": str(folder)},
                    {"type": _WORKTREE, "worktreeSession": None},
                ):
                    line = json.dumps({**row, "sessionId": copy.session_id}, separators=(",", ":"))
                    file.write(f"{line}\n".encode())
