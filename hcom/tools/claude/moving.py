"""Claude Code keeps a session in one file, in a folder that is named after where it works."""

import re
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from hcom.tools import restraints
from hcom.tools.arguments import Arguments
from hcom.tools.claude import hook_switches
from hcom.tools.claude.installing import config_dir
from hcom.tools.claude.permissions import MODE, RULES
from hcom.tools.moving import Moving, NextStart, SessionCopy, answer_of
from hcom.tools.restraints import Restraint
from hcom.tools.session import Environ

# It shortens a longer name, and then finds the session by searching.
_MAX_SLUG = 200
_PLUGIN = "--plugin-dir"


class ClaudeMoving(Moving):
    options = (
        *("--model", "--fallback-model", "--effort", "--agent", "--permission-mode", "--tools"),
        *("--dangerously-skip-permissions", "--allowedTools", "--disallowedTools", "--restricted"),
        *("--strict-mcp-config", "--max-budget-usd", RULES),
    )
    asking, narrower, grants = (f"{MODE}=default",), ("plan", "dontAsk"), ("--allowedTools",)

    def restraints(
        self, arguments: Arguments, environ: Environ, folders: Sequence[Path]
    ) -> Iterator[Restraint]:
        own = config_dir(environ)
        sources = hook_switches.of_administrator(own)
        sources += [each for at in folders for each in hook_switches.own(own, at, arguments)]
        plugins = [folders[0] / each.value for each in arguments.options if each.name == _PLUGIN]
        for _, settings in sources:
            if isinstance(enabled := settings.get("enabledPlugins"), dict):
                for name, _, market in (k.partition("@") for k, on in enabled.items() if on):
                    plugins += (own / "plugins" / "cache" / market / name).glob("*")
        sources += restraints.settings_in(each / "hooks" / "hooks.json" for each in plugins)
        yield from restraints.hooks(sources, ("PreToolUse", "PermissionRequest"))
        if any(restraints.keys(sources, "sandbox.enabled")):
            yield from restraints.keys(sources, "sandbox")

    def lacks_login(self, start: NextStart) -> bool:
        if start.arguments.has("--settings"):  # They may hold a key.
            return False
        answer = answer_of(["claude", "auth", "status"], start.environ, start.folder)
        return bool(re.search(r'"loggedIn":\s*false', answer))

    def place(self, environ: Environ, folder: Path, scratch: Path) -> SessionCopy:
        session_id, slug = str(uuid.uuid4()), re.sub("[^A-Za-z0-9]", "-", str(folder))[:_MAX_SLUG]
        path = config_dir(environ) / "projects" / slug / f"{session_id}.jsonl"
        return SessionCopy(session_id, str(path))
