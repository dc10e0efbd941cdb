"""Qwen Code as a `Tool`: how it is launched, set up and read."""

import hashlib
import html
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hcom import platform
from hcom.errors import HcomError
from hcom.platform import managed_settings
from hcom.platform.files import write_atomic
from hcom.tools import modes, shell
from hcom.tools.abilities import Abilities, Can, all_but
from hcom.tools.arguments import Arguments, Syntax
from hcom.tools.installing import Installing, InstallScope, Patch, json_hooks
from hcom.tools.launching import Asked, Invocation, Launching, Plan, refuse_commands
from hcom.tools.profiles import Profiles
from hcom.tools.qwen import LAUNCHER, PLACE_VARIABLES, SUBAGENT, hooks
from hcom.tools.qwen.metering import QwenMetering
from hcom.tools.session import Session
from hcom.tools.tool import JsonLinesTool, Waking
from hcom.tools.transcripts import Turn, mail_in, said, tool_call, tool_output

_DEFAULTS = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
# Where `_DEFAULTS` pointed before a launch, for the launches that its agent makes.
_THEIR_DEFAULTS = "QWEN_HCOM_DEFAULTS"
_SYSTEM = managed_settings.data_folder("qwen-code", "QwenCode")
_PROFILES = Profiles("QWEN_HOME", ".qwen", "projects")
_SESSION_OPTIONS = ("--resume", "--continue", "--session-id", "--fork-session")
_PROMPTS = ("--prompt", "--prompt-interactive")
_STREAMING = ("--input-format", "stream-json", "--output-format", "stream-json")
_REFUSED = (
    "--bare",
    "--safe-mode",
    "--acp",
    "--sandbox",
    "--json-fd",
    "--json-file",
    "--input-file",
)
_LISTS = ("--allowed-tools", "--exclude-tools", "--core-tools", "--include-directories")
_FLAGS = "--bare --continue --debug --fork-session --safe-mode --sandbox --screen-reader --yolo"
_OTHER_COMMANDS = "auth channel extensions hooks mcp sandbox serve sessions update"
# Each mode's words under the input box. The narrowest comes first.
_MODES = {
    "plan": r"plan mode \(.*tab to cycle",
    "default": r"Ask permissions \(.*tab to cycle",
    "auto-edit": r"auto-accept edits \(.*tab to cycle",
    "auto": r"Auto mode \(.*tab to cycle",
    "yolo": r"YOLO mode \(.*tab to cycle",
}


def _defaults(plan: Plan) -> dict[str, str]:
    """The one way to give it hooks for a run. The file holds an administrator's defaults too."""
    environ = plan.agent_environ
    system = Path(environ.get("QWEN_CODE_SYSTEM_SETTINGS_PATH") or Path(_SYSTEM, "settings.json"))
    named = environ.get(_THEIR_DEFAULTS) or environ.get(_DEFAULTS)
    theirs = Path(named or system.with_name("system-defaults.json"))
    patch = json_hooks(theirs, "qwen", hooks.table(plan.hcom), comments=True)
    with patch.explained():
        content = patch.add(patch.read())
    ours = plan.files / f"defaults-{hashlib.sha256(content).hexdigest()[:12]}.json"
    write_atomic(ours, content)
    return {_DEFAULTS: str(ours), _THEIR_DEFAULTS: str(theirs)}


def _read_mode(screen: str) -> str:
    _, box, bar = screen.rpartition("─" * 20)
    return modes.shown_in(box and bar, _MODES)


class QwenLaunching(Launching):
    read_mode = staticmethod(_read_mode)
    profiles = _PROFILES
    syntax = Syntax(
        flags=frozenset(_FLAGS.split()),
        lists=(*_LISTS, "--extensions", "--allowed-mcp-server-names"),
        repeatable=_LISTS,
        aliases={"-p": "--prompt", "-i": "--prompt-interactive", "-m": "--model", "-y": "--yolo"}
        | {"-c": "--continue", "-r": "--resume", "-s": "--sandbox", "-o": "--output-format"}
        | {"-d": "--debug", "-e": "--extensions", "--add-dir": "--include-directories"},
        subjects=modes.subjects,
    )
    can_move = False
    project_settings = (".qwen/settings.json", ".qwenignore")

    def understand(self, arguments: Arguments) -> Asked:
        for option in filter(arguments.has, _REFUSED):
            raise HcomError(f"with {option}, hcom cannot follow Qwen Code. Leave it out.")
        refuse_commands("qwen", arguments, _OTHER_COMMANDS)
        prompt = " ".join(filter(None, (*map(arguments.value, _PROMPTS), *arguments.positional)))
        options = Arguments(arguments.options).without(*_PROMPTS, *_STREAMING)
        return Asked(options, prompt, arguments.has("--prompt"))

    def resumed(self, arguments: Arguments) -> str:
        return "" if arguments.has("--fork-session") else arguments.value("--resume")

    def present_mode(self, session: Session, screen: str | None) -> list[str]:
        """The mode on its screen, or that it ended in. Unseen, it may have been the narrowest."""
        if session.headless:
            return []
        mode = _read_mode(screen or "") or (session.mode if session.mode in _MODES else "plan")
        return modes.present_mode(self.syntax.parse(session.args), list(_MODES), mode)

    def command(self, plan: Plan) -> Invocation:
        words, env = plan.arguments.words, _defaults(plan)
        if earlier := plan.to_carry_on():
            words = plan.arguments.without(*_SESSION_OPTIONS).words
            words += ["--resume", earlier.session_id, *["--fork-session"] * plan.fork]
        if not plan.arguments.has("--mcp-config"):
            server = {"command": plan.hcom, "args": ["mcp"], "alwaysLoadTools": True}
            words += ["--mcp-config", json.dumps({"hcom": server | {"env": {"QWEN_CODE": "1"}}})]
            words += ["--allowed-tools", *(f"mcp__hcom__{each}" for each in shell.SAFE_MCP_TOOLS)]
        if plan.headless:
            words += [*_STREAMING, "--include-partial-messages"]
        elif plan.prompt:
            words.append(f"--prompt-interactive={plan.prompt}")
        folder = "-" if plan.headless else str(plan.files)
        argv = platform.python_module("hcom.tools.qwen.steering", folder, "qwen", *words)
        return Invocation(argv, env, whole_stdin=plan.whole_prompt.encode() * plan.headless)


class QwenInstalling(Installing):
    place_variables = PLACE_VARIABLES

    def patches(self, place: InstallScope) -> Sequence[Patch]:
        own = _PROFILES.folder(place.environ)
        path = (place.project / ".qwen" if place.project else own) / "settings.json"
        return [json_hooks(path, "qwen", hooks.table(place.hcom, "--standing"), comments=True)]


class QwenWaking(Waking):
    why_not_listening = "it gets its mail at its next prompt. Only `hcom qwen` can be woken"


class Qwen(JsonLinesTool):
    name = "qwen"
    install_hint = "npm install -g @qwen-code/qwen-code"
    minimum_version = (0, 24, 4)
    abilities = Abilities("0.24.4", all_but(Can.QUESTIONS))
    shell_mark = "QWEN_CODE"
    host_variable = LAUNCHER
    subagent_variable = SUBAGENT
    session_variables = (shell_mark, host_variable, SUBAGENT, "QWEN_CODE_SESSION_ID")
    interrupt_keys = ("Escape",)
    launching = QwenLaunching()
    events = hooks.QwenEvents()
    metering = QwenMetering()
    waking = QwenWaking()
    installing = QwenInstalling()

    def has_mcp(self, session: Session) -> bool:
        arguments = self.launching.syntax.parse(session.args)
        return bool(session.token) and not arguments.has("--mcp-config")

    def garbles(self, mail: str) -> bool:
        return "@" in mail and ("<" in mail or ">" in mail)

    def turns_in(self, row: dict[str, Any]) -> Iterator[Turn]:
        ts = str(row.get("timestamp", ""))
        for part in (row.get("message") or {}).get("parts", ()):
            match part:
                case {"functionCall": {"name": str(name)} as call}:
                    yield tool_call(name, call.get("args"), ts, str(call.get("id")))
                case {"functionResponse": {"response": dict(result)} as call}:
                    words = "\n".join(map(str, result.values()))
                    yield tool_output(words, str(call.get("id")))
                    yield Turn("peer", html.unescape(mail_in(words)), ts)
                case {"text": str(words)} if words.startswith("<qwen:"):
                    yield Turn("peer", html.unescape(mail_in(words)), ts)
                case {"text": str(words)} if row.get("type") == "user":
                    yield said(words, ts)
                case {"text": str(words)} if not part.get("thought"):
                    yield Turn("assistant", words.strip(), ts)


TOOL = Qwen()
