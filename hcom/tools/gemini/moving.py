"""Gemini CLI takes a session from any file, with `--session-file`."""

import re
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from hcom.config.reading import dig
from hcom.tools import restraints
from hcom.tools.arguments import Arguments
from hcom.tools.gemini import settings
from hcom.tools.moving import Moving, NextStart, SessionCopy, answer_of
from hcom.tools.restraints import Restraint
from hcom.tools.session import Environ

# With no way chosen, with a way whose variables are missing, and with no Google login.
_NO_LOGIN = re.compile("Please set an Auth method|you must specify|authorization is required")
_LIMITS = "tools.sandbox", "tools.core", "tools.exclude", "security.toolSandboxing"
_POLICIES, _POLICY_PATHS = ("--policy", "--admin-policy"), ("policyPaths", "adminPolicyPaths")


class GeminiMoving(Moving):
    options = ("--model", "--approval-mode", "--yolo", "--allowed-tools", "--sandbox")
    starts_as_fork = True
    asking, narrower, grants = ("--approval-mode=default",), ("plan",), ("--allowed-tools",)

    def restraints(
        self, arguments: Arguments, environ: Environ, folders: Sequence[Path]
    ) -> Iterator[Restraint]:
        places = [settings.folder(environ), *(each / ".gemini" for each in folders)]
        paths = restraints.files(places, "settings.json", "extensions/*/hooks/hooks.json")
        sources = [*restraints.settings_in(paths)]
        yield from restraints.hooks(sources, ["BeforeTool"])
        yield from restraints.keys(sources, *_LIMITS, *_POLICY_PATHS)
        extensions = restraints.files(places, "extensions/*/gemini-extension.json")
        yield from restraints.keys(restraints.settings_in(extensions), "excludeTools")
        policies = restraints.files(places, "policies/*.toml", "extensions/*/policies/*.toml")
        named: list[object] = [
            each.value.split(",") for each in arguments.options if each.name in _POLICIES
        ]
        named += (dig(each, (key,)) for _, each in sources for key in _POLICY_PATHS)
        home = f"{environ.get('HOME') or Path.home()}/"
        for name in (str(each) for names in named if isinstance(names, list) for each in names):
            path = folders[0] / (home + name[2:] if name.startswith("~/") else name)
            policies += [path, *restraints.files([path], "*.toml")]
        yield from restraints.matching(policies, r"decision\s*=\s*.(deny|ask_user)")
        yield from restraints.options(arguments, *_POLICIES, "--allowed-mcp-server-names")
        if (sandbox := environ.get("GEMINI_SANDBOX", "")) not in ("", "0", "false"):
            yield Restraint("GEMINI_SANDBOX", sandbox)

    def lacks_login(self, start: NextStart) -> bool:
        """It has no command for this, but logs in before it lists its extensions."""
        if settings.uses_a_given_key(start.environ):
            return False
        environ = {**start.environ, "NO_BROWSER": "true", "GEMINI_CLI_NO_RELAUNCH": "true"}
        answer = answer_of(["gemini", "--list-extensions", "--debug"], environ, start.folder)
        return bool(_NO_LOGIN.search(answer))

    def place(self, environ: Environ, folder: Path, scratch: Path) -> SessionCopy:
        return SessionCopy(str(uuid.uuid4()), str(scratch / "gemini-session.jsonl"))
