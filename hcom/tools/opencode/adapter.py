"""OpenCode as a `Tool`: how it is launched, woken and set up."""

import contextlib
import json
import os
import secrets
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

import msgspec

from hcom import plugins
from hcom.errors import HcomError
from hcom.platform.files import write_atomic
from hcom.tools import plugged
from hcom.tools.abilities import Abilities, all_but
from hcom.tools.arguments import Arguments
from hcom.tools.installing import Installing, InstallScope, Patch, json_file
from hcom.tools.launching import Asked, Invocation, Launching, Plan, refuse_commands
from hcom.tools.moving import Moving
from hcom.tools.opencode import PLACE_VARIABLES, hooks, options, transcript
from hcom.tools.opencode.metering import OpenCodeMetering
from hcom.tools.opencode.moving import OpenCodeMoving
from hcom.tools.profiles import Profiles
from hcom.tools.session import Environ, Session
from hcom.tools.tool import Tool, Waking
from hcom.tools.transcripts import Turn

_PLUGIN = Path(__file__).with_name("plugin.js")
_TUI_SOURCE = _PLUGIN.with_name("tui.js")
# Beside the settings file that names it. In `plugins`, the server would try to load it.
_TUI_PLUGIN = "./hcom-tui.js"
_SESSION_OPTIONS = ("--session", "--continue", "--fork")
# `opencode acp` has no such options, so in a headless agent the plugin carries them out.
_PLUGIN_OPTIONS = (*_SESSION_OPTIONS, "--agent", "--model", "--variant", "--auto")
# The last two only shape what `opencode run` prints.
_NOT_PASSED = ("--prompt", "--format", "--thinking")
# OpenCode's and Kilo's, which need no option.
_USUAL_AGENTS = ("build", "code")
_OTHER_COMMANDS = """
    acp agent attach auth completion config console daemon db debug export github import mcp models
    plugin providers remote serve session stats uninstall upgrade web
"""


@dataclass(frozen=True)
class Brand:
    """OpenCode, or a fork of it that has renamed its program, folders and variables."""

    name: str

    @property
    def title(self) -> str:
        return str(plugins.part(self.name).TITLE)

    @property
    def wanted(self) -> str:
        """The variable that gives the plugin the launch's options, as JSON."""
        return f"HCOM_{self.name.upper()}"

    def variable(self, ending: str) -> str:
        return f"{self.name.upper()}_{ending}"


def _has_own_tui_config(brand: Brand, environ: Environ) -> bool:
    """The variable takes one file. If the user has named one, only `hooks add` loads tui.js."""
    named = environ.get(brand.variable("TUI_CONFIG"))
    return bool(named and not (Path(named).parent / _TUI_PLUGIN).exists())


def _tui_config(brand: Brand, plan: Plan) -> dict[str, str]:
    if _has_own_tui_config(brand, plan.agent_environ):
        return {}
    write_atomic(plan.files / _TUI_PLUGIN, plugged.source(_TUI_SOURCE, brand.name).encode())
    write_atomic(plan.files / "tui.json", json.dumps({"plugin": [_TUI_PLUGIN]}).encode())
    return {brand.variable("TUI_CONFIG"): str(plan.files / "tui.json")}


def _tui_patch(folder: Path) -> Patch:
    """OpenCode reads both files. A new tui.json would stop it from moving the user's theme and
    keys there from opencode.json, so that one is used only where 0.1.0 chose it."""

    def add(config: Any) -> None:
        if _TUI_PLUGIN not in config.setdefault("plugin", []):
            config["plugin"].append(_TUI_PLUGIN)

    def remove(config: Any) -> None:
        if _TUI_PLUGIN in config.get("plugin", ()):
            config["plugin"].remove(_TUI_PLUGIN)
            if not config["plugin"]:
                del config["plugin"]

    older = json_file(folder / "tui.json", add, remove, comments=True)
    with contextlib.suppress(OSError):
        if f'"{_TUI_PLUGIN}"'.encode() in (older.read() or b""):
            return older
    return json_file(folder / "tui.jsonc", add, remove, comments=True)


def _config_with(variable: str, plugin: Path, plan: Plan) -> str:
    """The user's own inline settings, if any, and our plugin."""
    theirs = plan.agent_environ.get(variable)
    try:
        config = json.loads(theirs or "{}")
        others = [each for each in config.get("plugin", []) if each != plugin.as_uri()]
    except (ValueError, AttributeError, TypeError):
        raise HcomError(
            f"{variable} is not a plain JSON object. Correct it, or unset it."
        ) from None
    return json.dumps(config | {"plugin": [*others, plugin.as_uri()]})


class OpenCodeLaunching(Launching):
    syntax = options.SYNTAX
    can_move = False

    def __init__(self, brand: Brand, always: Environ) -> None:
        self._brand, self._always = brand, always
        others = map(brand.variable, ("CONFIG", "CONFIG_DIR", "DB"))
        self.profiles = Profiles(
            "XDG_DATA_HOME", ".local/share", brand.name, ["XDG_CONFIG_HOME", *others]
        )

    def understand(self, arguments: Arguments) -> Asked:
        if arguments.has("--pure"):
            raise HcomError("--pure turns off the plugin that hcom needs. Leave it out.")
        refuse_commands(self._brand.name, arguments, _OTHER_COMMANDS)
        headless = arguments.positional[:1] == ("run",)
        prompt = " ".join(arguments.positional[headless:]) or arguments.value("--prompt")
        if (prompt in (".", "..") or os.sep in prompt) and os.path.isdir(prompt):
            raise HcomError(
                f"to start {self._brand.title} in {prompt}, name that folder with --dir."
            )
        return Asked(Arguments(arguments.options).without(*_NOT_PASSED), prompt, headless)

    def present_mode(self, session: Session, screen: str | None) -> list[str]:
        """Its terminal's plugin reports each change, as in "auto build". `--mini` has none."""
        if session.headless:
            return []
        launch = options.wanted(self.syntax.parse(session.args))
        approval, _, agent = session.mode.partition(" ")
        usual = [launch.agent] if launch.agent else _USUAL_AGENTS
        words = [f"--agent={agent}"] if agent and agent not in usual else []
        return words + ["--auto=false"] * (launch.auto and approval != "auto")

    def taken_back(self, session: Session) -> Collection[str]:
        """With no --agent, a session goes on as that of its last prompt."""
        is_plan = self.syntax.parse(session.args).value("--agent") == "plan"
        return () if session.headless or session.mode or is_plan else ["--agent"]

    def command(self, plan: Plan) -> Invocation:
        arguments, brand = plan.arguments, self._brand
        if plan.earlier:
            session = ["--session", plan.earlier.session_id, *(["--fork"] if plan.fork else [])]
            arguments = self.syntax.parse(session).over(arguments.without(*_SESSION_OPTIONS))
        wanted = options.wanted(arguments)
        wanted.headless, wanted.prompt = plan.headless, plan.prompt
        if arguments.has(self.worktree_option) and (plan.headless or not wanted.worktree):
            raise HcomError("--worktree needs a full terminal. Use --own-worktree.")
        if plan.piped:
            wanted.piped = str(plan.files / f"piped-{plan.name}.txt")
            write_atomic(Path(wanted.piped), plan.piped.encode())
        plugin = plan.files / "hcom.js"
        write_atomic(plugin, plugged.source(_PLUGIN, brand.name, plan.hcom).encode())
        config = brand.variable("CONFIG_CONTENT")
        env = {**self._always, config: _config_with(config, plugin, plan)}
        env[brand.wanted] = json.dumps(msgspec.to_builtins(wanted))
        session_id = "" if wanted.fork else wanted.session
        if not plan.headless:
            env |= _tui_config(brand, plan)
            return Invocation([brand.name, *arguments.without("--variant").words], env, session_id)
        # It listens on a port, where any user of the machine could otherwise run commands.
        env[brand.variable("SERVER_PASSWORD")] = secrets.token_urlsafe()
        # Left to itself it takes 4096, where the user's own `opencode serve` is expected.
        with socket.create_server(("127.0.0.1", 0)) as spare:
            listen = ["--hostname", "127.0.0.1", "--port", str(spare.getsockname()[1])]
        arguments = arguments.without(*_PLUGIN_OPTIONS).over(self.syntax.parse(listen))
        argv = [brand.name, "acp", *arguments.words]
        return Invocation(argv, env, session_id, stdin=b"")


class OpenCodeWaking(Waking):
    def __init__(self, brand: Brand) -> None:
        self._brand, name = brand, brand.name
        self.why_ignored = (
            f"{brand.title} refused the prompt; `{name} debug paths` shows where its log is"
        )
        self.why_not_listening = (
            "it gets its mail at its next prompt. If hcom's plugins have not both loaded, "
            f"run `hcom hooks add {name}` and restart it"
        )

    def fix(self, environ: Environ) -> str:
        brand = self._brand
        added = OpenCodeInstalling(brand).patches(InstallScope(None, environ, "hcom"))[0]
        if not _has_own_tui_config(brand, environ) or _TUI_PLUGIN.encode() in (added.read() or b""):
            return ""
        return f"run `hcom hooks add {brand.name}`, as {brand.variable('TUI_CONFIG')} is set"


class OpenCodeInstalling(Installing):
    place_variables = PLACE_VARIABLES

    def __init__(self, brand: Brand) -> None:
        self._name = brand.name

    def patches(self, place: InstallScope) -> Sequence[Patch]:
        home, name = place.environ.get("HOME") or Path.home(), self._name
        folder = Path(place.environ.get("XDG_CONFIG_HOME") or Path(home, ".config"), name)
        if place.project:
            folder = place.project / f".{name}"
        return [
            _tui_patch(folder),
            plugged.patch(folder / _TUI_PLUGIN, _TUI_SOURCE, name, place),
            plugged.patch(folder / "plugins" / "hcom.js", _PLUGIN, name, place),
        ]


class OpenCode(Tool):
    name = "opencode"
    install_hint = "npm install -g opencode-ai"
    abilities = Abilities("1.19.5", all_but())
    minimum_version = (1, 15, 0)
    launched_with_mcp = True
    events = hooks.OpenCodeEvents()
    metering = OpenCodeMetering()
    # Variables that every launch sets.
    always: Environ = MappingProxyType({})

    def __init__(self) -> None:
        self._brand = brand = Brand(self.name)
        # Its forks set OPENCODE too, so that does not tell whose shell it is.
        self.shell_mark = self.host_variable = brand.variable("PID")
        own = self.name.upper(), self.host_variable, brand.variable("CLIENT"), brand.wanted
        self.session_variables = own
        self.waking = OpenCodeWaking(brand)

    @property
    def launching(self) -> Launching:
        return OpenCodeLaunching(self._brand, self.always)

    @property
    def installing(self) -> Installing:
        return OpenCodeInstalling(self._brand)

    @property
    def moving(self) -> Moving:
        return OpenCodeMoving(self.name)

    def transcript(self, session: Session) -> list[Turn]:
        return transcript.read(session.transcript, session.subagent or session.session_id)

    def transcript_end(self, session: Session, size: int) -> list[Turn] | None:
        return transcript.read_end(session.transcript, session.subagent or session.session_id, size)


TOOL = OpenCode()
