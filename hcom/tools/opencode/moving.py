"""OpenCode keeps all sessions in one database, and exports and imports them itself."""

import contextlib
import json
import re
import secrets
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from hcom import text
from hcom.config.reading import dig
from hcom.errors import HcomError
from hcom.platform.files import read_or_empty
from hcom.platform.programs import located
from hcom.tools import restraints
from hcom.tools.arguments import Arguments
from hcom.tools.moving import Moving, NextStart, SessionCopy
from hcom.tools.restraints import Restraint
from hcom.tools.session import Environ, Session

TIMEOUT_S = 120.0
# An id begins with its time, which gives the order, and ends in this many random characters.
_RANDOM = 14
_LIMIT = re.compile(r"""["'](deny|ask)["']|: False""")
_ROLE_FOLDERS = ("agent", "agents", "mode", "modes")
_NAME = re.compile(r"\w[\w ./-]*")
_PROVIDER = re.compile(r"\w[\w.-]*")


class OpenCodeMoving(Moving):
    options = ("--model", "--variant", "--agent", "--auto")
    asking, can_ask = ("--auto=false",), False

    def __init__(self, tool: str) -> None:
        self._tool = tool
        self.built_in_roles = ("code" if tool == "kilo" else "build", "plan", "general", "explore")

    def restraints(
        self, arguments: Arguments, environ: Environ, folders: Sequence[Path]
    ) -> Iterator[Restraint]:
        tool, prefix = self._tool, self._tool.upper()
        above = [*folders, Path(environ.get("HOME") or Path.home())]
        places = [self._config(environ), *restraints.files(above, f".{tool}", f".{tool}code")]
        places += map(Path, filter(None, [environ.get(f"{prefix}_CONFIG_DIR")]))
        paths = restraints.files([*places, *folders], f"{tool}.json", f"{tool}.jsonc")
        paths += map(Path, filter(None, [environ.get(f"{prefix}_CONFIG")]))
        sources = [*restraints.settings_in(paths)]
        found = [*restraints.keys(sources, "permission", "tools", "agent", "mode")]
        for name in (f"{prefix}_PERMISSION", f"{prefix}_CONFIG_CONTENT"):
            found.append(Restraint(name, environ.get(name)))
        yield from (each for each in found if _LIMIT.search(str(each.setting)))
        chosen = (dig(each, ("default_agent",)) for _, each in reversed(sources))
        role = arguments.value("--agent") or str(next(filter(None, chosen), ""))
        if role == "plan":  # The tool's own, which a setting may have chosen.
            yield Restraint("default_agent", role)
        # A file that is named after one of the tool's own agents changes that one.
        for name in dict.fromkeys(filter(None, (role, *self.built_in_roles))):
            is_own = name not in self.built_in_roles
            files = (at / kind / f"{name}.md" for at in places for kind in _ROLE_FOLDERS)
            parts = [*restraints.matching(files, "" if is_own else r"\b(deny|ask|false)\b")]
            parts += restraints.keys(sources, f"agent.{name}", f"mode.{name}") if is_own else ()
            yield from (Restraint(each.where, [name, each.setting], is_own) for each in parts)
        # hcom's own plugin is the same on both devices, but for the path of its program.
        plugins = [each for each in restraints.files(places, "plugin*/*") if each.stem != "hcom"]
        yield from restraints.matching(plugins, r"tool\.execute\.before")

    def _config(self, environ: Environ) -> Path:
        home = environ.get("HOME") or Path.home()
        return Path(environ.get("XDG_CONFIG_HOME") or Path(home, ".config"), self._tool)

    def lacks_login(self, start: NextStart) -> bool:
        """For the provider of the session's model. It lists only the providers that it can use."""
        provider = start.arguments.value("--model").partition("/")[0]
        provider = provider or _of_last_prompt(start.exported, "model", "providerID")
        if not _PROVIDER.fullmatch(provider) or self._is_set_up(provider, start.environ):
            return False
        try:
            _run(self._tool, start.environ, start.folder, "models", provider)
        except HcomError as error:
            return "Provider not found" in str(error)
        return False

    def lacks_role(self, start: NextStart) -> str:
        """It would report in as ready, and then refuse every prompt."""
        name = start.arguments.value("--agent") or _of_last_prompt(start.exported, "agent")
        if name in self.built_in_roles or not _NAME.fullmatch(name):
            return ""
        # With its plugins, which can define agents, and which are about to be run anyway.
        try:
            _run(self._tool, start.environ, start.folder, "debug", "agent", name, pure=False)
        except HcomError as error:
            return name if f"{name} not found" in str(error) else ""
        return ""

    def _is_set_up(self, provider: str, environ: Environ) -> bool:
        """Such a provider may need a plugin, and the tool is asked with none."""
        tool, home = self._tool, environ.get("HOME") or Path.home()
        data = Path(environ.get("XDG_DATA_HOME") or Path(home, ".local", "share"), tool)
        config = self._config(environ)
        files = data / "auth.json", config / f"{tool}.json", config / f"{tool}.jsonc"
        entry = re.compile(rf'"{re.escape(provider)}"\s*:')
        return any(entry.search(read_or_empty(each)) for each in files)

    def export(self, session: Session, environ: Environ, folder: Path, into: IO[bytes]) -> None:
        _run(self._tool, environ, folder, "export", session.session_id, into=into)

    def place(self, environ: Environ, folder: Path, scratch: Path) -> SessionCopy:
        return SessionCopy(f"ses_{secrets.token_hex(13)}", "")

    def install(
        self, exported: Path, old_id: str, copy: SessionCopy, environ: Environ, folder: Path
    ) -> None:
        """Messages and parts need new ids too, as an import passes over those that it has."""
        try:
            session = json.loads(exported.read_bytes())
            rows = [row for each in session["messages"] for row in (each["info"], *each["parts"])]
            ids = {row["id"]: row["id"][:-_RANDOM] + copy.session_id[-_RANDOM:] for row in rows}
            ids[session["info"]["id"]] = copy.session_id
            session["info"].pop("share", None)
            renamed = exported.with_name("opencode-session.json")
            renamed.write_text(json.dumps(_renamed(session, ids)))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise HcomError("the session is not as OpenCode exports one.") from None
        _run(self._tool, environ, folder, "import", str(renamed))

    def discard(self, copy: SessionCopy, environ: Environ) -> None:
        with contextlib.suppress(HcomError):  # It was never imported.
            _run(self._tool, environ, Path.home(), "session", "delete", copy.session_id)


def _of_last_prompt(exported: Path, *keys: str) -> str:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        for message in reversed(json.loads(exported.read_bytes())["messages"]):
            if message["info"]["role"] == "user":
                return str(dig(message["info"], keys) or "")
    return ""


def _renamed(value: object, ids: dict[str, str]) -> object:
    if isinstance(value, dict):
        return {key: _renamed(each, ids) for key, each in value.items()}
    if isinstance(value, list):
        return [_renamed(each, ids) for each in value]
    return ids.get(value, value) if isinstance(value, str) else value


def _run(
    tool: str,
    environ: Environ,
    folder: Path,
    *args: str,
    into: IO[bytes] | None = None,
    pure: bool = True,
) -> None:
    """If `pure`, with no plugins, which could be the project's."""
    try:
        # It may exit holding a lock in its state folder, for which the agent would wait a minute.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
            done = subprocess.run(
                located([tool, *args, *["--pure"] * pure], environ.get("PATH")),
                env={**environ, "PWD": str(folder), "XDG_STATE_HOME": state},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=into or subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                timeout=TIMEOUT_S,
            )
    except (OSError, subprocess.SubprocessError) as error:
        raise HcomError(f"cannot run `{tool} {args[0]}`: {error}.") from None
    if done.returncode:
        said = text.one_line(done.stderr.decode(errors="replace").strip())[-300:]
        raise HcomError(f"`{tool} {args[0]}` failed: {said}")
