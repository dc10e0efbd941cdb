"""OpenCode as a `Tool`: how it is launched, woken and set up."""

import contextlib
import json
import os
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from hcom.errors import HcomError
from hcom.platform.files import write_atomic
from hcom.tools import own_command
from hcom.tools.arguments import Arguments
from hcom.tools.installing import Installing, InstallScope, Patch, json_file, own_file
from hcom.tools.launching import Asked, Invocation, Launching, Plan
from hcom.tools.opencode import PLACE_VARIABLES, hooks, options, transcript
from hcom.tools.profiles import Profiles
from hcom.tools.session import Environ, Session
from hcom.tools.tool import Tool, Waking
from hcom.tools.transcripts import Turn

CONFIG = "OPENCODE_CONFIG_CONTENT"
TUI_CONFIG = "OPENCODE_TUI_CONFIG"
# Beside the settings file that names it. In `plugins`, the server would try to load it.
_TUI_PLUGIN = "./hcom-tui.js"
# The variable that gives the plugin the launch's options, as JSON.
WANTED = "HCOM_OPENCODE"
_SESSION_OPTIONS = ("--session", "--continue", "--fork")
# `opencode acp` has no such options, so in a headless agent the plugin carries them out.
_PLUGIN_OPTIONS = (*_SESSION_OPTIONS, "--agent", "--model", "--variant", "--auto")
# The last two only shape what `opencode run` prints.
_NOT_PASSED = ("--prompt", "--format", "--thinking")


def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _plugin(hcom: str) -> str:
    return _source("plugin.js").replace("const HCOM = find()", f"const HCOM = {json.dumps(hcom)}")


def _is_our_plugin(content: bytes) -> bool:
    return b"// hcom's plugin for OpenCode" in content and b"hcom hooks remove opencode" in content


def _has_own_tui_config(environ: Environ) -> bool:
    """The variable takes one file. If the user has named one, only `hooks add` loads tui.js."""
    named = environ.get(TUI_CONFIG)
    return bool(named and not (Path(named).parent / _TUI_PLUGIN).exists())


def _tui_config(plan: Plan) -> dict[str, str]:
    if _has_own_tui_config(plan.agent_environ):
        return {}
    write_atomic(plan.files / _TUI_PLUGIN, _source("tui.js").encode())
    write_atomic(plan.files / "tui.json", json.dumps({"plugin": [_TUI_PLUGIN]}).encode())
    return {TUI_CONFIG: str(plan.files / "tui.json")}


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


def _config_with(plugin: Path, plan: Plan) -> str:
    """The user's own inline settings, if any, and our plugin."""
    theirs = plan.agent_environ.get(CONFIG)
    try:
        config = json.loads(theirs or "{}")
        others = [each for each in config.get("plugin", []) if each != plugin.as_uri()]
    except (ValueError, AttributeError, TypeError):
        raise HcomError(f"{CONFIG} is not a plain JSON object. Correct it, or unset it.") from None
    return json.dumps(config | {"plugin": [*others, plugin.as_uri()]})


class OpenCodeLaunching(Launching):
    profiles = Profiles(
        "XDG_DATA_HOME",
        ".local/share",
        "opencode",
        ["XDG_CONFIG_HOME", "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_DB"],
    )
    syntax = options.SYNTAX
    can_move = False

    def understand(self, arguments: Arguments) -> Asked:
        if arguments.has("--pure"):
            raise HcomError("--pure turns off the plugin that hcom needs. Leave it out.")
        headless = arguments.positional[:1] == ("run",)
        prompt = " ".join(arguments.positional[headless:]) or arguments.value("--prompt")
        if (prompt in (".", "..") or os.sep in prompt) and os.path.isdir(prompt):
            raise HcomError(f"to start OpenCode in {prompt}, name that folder with --dir.")
        return Asked(Arguments(arguments.options).without(*_NOT_PASSED), prompt, headless)

    def command(self, plan: Plan) -> Invocation:
        arguments = plan.arguments
        if plan.earlier:
            session = ["--session", plan.earlier.session_id, *(["--fork"] if plan.fork else [])]
            arguments = self.syntax.parse(session).over(arguments.without(*_SESSION_OPTIONS))
        wanted = options.wanted(arguments)
        wanted.headless, wanted.prompt = plan.headless, plan.prompt
        if plan.piped:
            wanted.piped = str(plan.files / f"piped-{plan.name}.txt")
            write_atomic(Path(wanted.piped), plan.piped.encode())
        plugin = plan.files / "hcom.js"
        write_atomic(plugin, _plugin(plan.hcom).encode())
        env = {CONFIG: _config_with(plugin, plan), WANTED: json.dumps(msgspec.to_builtins(wanted))}
        session_id = "" if wanted.fork else wanted.session
        if not plan.headless:
            env |= _tui_config(plan)
            return Invocation(["opencode", *arguments.without("--variant").words], env, session_id)
        # It listens on a port, where any user of the machine could otherwise run commands.
        env["OPENCODE_SERVER_PASSWORD"] = secrets.token_urlsafe()
        # Left to itself it takes 4096, where the user's own `opencode serve` is expected.
        with socket.create_server(("127.0.0.1", 0)) as spare:
            listen = ["--hostname", "127.0.0.1", "--port", str(spare.getsockname()[1])]
        arguments = arguments.without(*_PLUGIN_OPTIONS).over(self.syntax.parse(listen))
        argv = ["opencode", "acp", *arguments.words]
        return Invocation(argv, env, session_id, stdin=b"")


class OpenCodeWaking(Waking):
    why_ignored = "OpenCode refused the prompt; `opencode debug paths` shows where its log is"
    why_not_listening = (
        "it gets its mail at its next prompt. If hcom's plugins have not both loaded, "
        "run `hcom hooks add opencode` and restart it"
    )

    def fix(self, environ: Environ) -> str:
        added = OpenCodeInstalling().patches(InstallScope(None, environ, "hcom"))[0]
        if _has_own_tui_config(environ) and _TUI_PLUGIN.encode() not in (added.read() or b""):
            return f"run `hcom hooks add opencode`, as {TUI_CONFIG} is set"
        return ""


class OpenCodeInstalling(Installing):
    place_variables = PLACE_VARIABLES

    def patches(self, place: InstallScope) -> Sequence[Patch]:
        home = place.environ.get("HOME") or Path.home()
        folder = Path(place.environ.get("XDG_CONFIG_HOME") or Path(home, ".config"), "opencode")
        if place.project:
            folder = place.project / ".opencode"
        plugin = _plugin(place.hcom) if own_command.NAMES_A_PATH else _source("plugin.js")
        return [
            _tui_patch(folder),
            own_file(folder / _TUI_PLUGIN, _source("tui.js"), _is_our_plugin),
            own_file(folder / "plugins" / "hcom.js", plugin, _is_our_plugin),
        ]


class OpenCode(Tool):
    name = "opencode"
    install_hint = "npm install -g opencode-ai"
    minimum_version = (1, 15, 0)
    session_variables = ("OPENCODE", "OPENCODE_PID", "OPENCODE_CLIENT", WANTED)
    shell_mark = "OPENCODE"
    host_variable = "OPENCODE_PID"
    launched_with_mcp = True
    launching = OpenCodeLaunching()
    events = hooks.OpenCodeEvents()
    waking = OpenCodeWaking()
    installing = OpenCodeInstalling()

    def transcript(self, session: Session) -> list[Turn]:
        return transcript.read(session.transcript, session.session_id)

    def transcript_end(self, session: Session, size: int) -> list[Turn] | None:
        return transcript.read_end(session.transcript, session.session_id, size)


TOOL = OpenCode()
