"""Gemini CLI as a `Tool`: how it is launched, woken and set up."""

import contextlib
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from hcom.config import keys
from hcom.errors import HcomError
from hcom.platform.files import write_atomic
from hcom.tools import modes, own_command
from hcom.tools.abilities import Abilities, Can, all_but
from hcom.tools.acp.job import AcpJob, to_load
from hcom.tools.arguments import Arguments, Syntax
from hcom.tools.gemini import (
    PLACE_VARIABLES,
    hooks,
    policy,
    resuming,
    settings,
    subagents,
    transcript,
)
from hcom.tools.gemini.courier import COMMAND
from hcom.tools.gemini.metering import GeminiMetering
from hcom.tools.gemini.moving import GeminiMoving
from hcom.tools.installing import (
    Installing,
    InstallScope,
    Patch,
    PatchState,
    json_file,
    json_hooks,
    not_ours,
)
from hcom.tools.launching import NO_TURN, Asked, Invocation, Launching, Plan
from hcom.tools.profiles import Profiles
from hcom.tools.session import Environ, Session
from hcom.tools.subagent_calls import SubagentCall
from hcom.tools.tool import Tool, Waking
from hcom.tools.transcripts import Turn, json_tail

# The first prompt of an agent that was given none, but needs a turn before it can be woken.
STAND_BY = "[hcom] There is no task yet. End your turn: mail will wake you."
_ARMING = (
    f"[hcom] So that mail can wake you, call {hooks.SHELL} once with the command `{COMMAND}` and "
    "is_background true. Do not wait for it or read its output."
)
_SESSION_OPTIONS = ("--resume", "--session-id", "--session-file")
_PROMPT_OPTIONS = ("--prompt", "--prompt-interactive")
_FLAGS = """
    --accept-raw-output-risk --acp --debug --raw-output --sandbox --screen-reader --skip-trust
    --yolo
"""
_REPEATABLE = """
    --admin-policy --allowed-mcp-server-names --allowed-tools --extensions --include-directories
    --policy
"""


def _folder_of(session: Session) -> Path:
    """Its transcript is .gemini/tmp/PROJECT/chats/FILE."""
    return Path(session.transcript).parent.parent.parent.parent


# Each mode's words above the input box. The narrowest comes first.
_MODES = {
    "plan": r"^plan \S+ to manual",
    "default": r"^\S+ to accept edits",
    "auto_edit": r"^auto-accept edits \S+ to",
    "yolo": r"^YOLO \S",
}


def _read_mode(screen: str) -> str:
    return modes.shown_in(screen.rpartition("─" * 20 + "\n")[2].lstrip(), _MODES)


class GeminiLaunching(Launching):
    read_mode = staticmethod(_read_mode)
    profiles = Profiles("GEMINI_CLI_HOME", "", ".gemini")
    can_move = False
    project_settings = (".gemini/settings.json", ".geminiignore")
    syntax = Syntax(
        flags=frozenset(_FLAGS.split()),
        repeatable=frozenset(_REPEATABLE.split()),
        subjects=modes.subjects,
        aliases={
            "--experimental-acp": "--acp",
            "-d": "--debug",
            "-e": "--extensions",
            "-i": "--prompt-interactive",
            "-m": "--model",
            "-o": "--output-format",
            "-p": "--prompt",
            "-r": "--resume",
            "-s": "--sandbox",
            "-w": "--worktree",
            "-y": "--yolo",
        },
    )

    def understand(self, arguments: Arguments) -> Asked:
        prompts = [*map(arguments.value, _PROMPT_OPTIONS), *arguments.positional]
        options = Arguments(arguments.options).without(*_PROMPT_OPTIONS, "--acp")
        return Asked(options, " ".join(filter(None, prompts)), arguments.has("--prompt", "--acp"))

    def present_mode(self, session: Session, screen: str | None) -> list[str]:
        """Keys change it, and only the screen ever tells. Unseen, it may have been narrowed."""
        if session.headless:
            return []
        launch = self.syntax.parse(session.args)
        has_option = any(each.subjects for each in launch.options)
        unseen = "default" if has_option or settings.edits_unasked(_folder_of(session)) else ""
        unseen = "plan" if session.mode == "plan" else unseen
        return modes.present_mode(launch, list(_MODES), _read_mode(screen or "") or unseen)

    def command(self, plan: Plan) -> Invocation:
        environ = plan.agent_environ
        if plan.earlier:
            if not resuming.has_a_turn(plan.earlier.transcript):
                raise HcomError(NO_TURN)
            resuming.remove_stand_ins(plan.earlier.transcript, plan.earlier.session_id)
        if plan.headless:
            return self._headless(plan)
        places = (InstallScope(project, environ, plan.hcom) for project in (None, plan.cwd))
        if PatchState.INSTALLED not in (TOOL.installing.patches(at)[-1].state() for at in places):
            raise HcomError(
                "Gemini CLI needs hcom's extension. Run `hcom hooks add gemini` once, then launch "
                f"again. That adds one folder to {settings.folder(environ) / 'extensions'}, and "
                "leaves your settings alone."
            )
        arguments, argv = plan.arguments, ["gemini"]
        if earlier := plan.earlier:
            arguments, copy = arguments.without(*_SESSION_OPTIONS), earlier.transcript
            argv += ["--session-file", copy] if plan.fork else ["--resume", earlier.session_id]
        argv += arguments.words
        if arguments.has("--extensions"):  # That option turns off every extension it does not name.
            argv += ["--extensions", "hcom"]
        argv += self._approval(plan)
        wakeable = not settings.wake_fix(settings.folder(environ))
        if prompt := plan.prompt or (STAND_BY if wakeable else ""):
            argv.append(f"--prompt-interactive={prompt}")
        return Invocation(argv)

    def _headless(self, plan: Plan) -> Invocation:
        words = plan.arguments.without(*_SESSION_OPTIONS).words
        argv = ["gemini", "--acp", *words, *self._approval(plan)]
        copied = plan.earlier.transcript if plan.earlier and plan.fork else ""
        session = copied or to_load(plan, _SESSION_OPTIONS)
        job = AcpJob(argv, plan.hcom, plan.whole_prompt, session, bool(copied))
        return job.invocation(plan, "hcom.tools.gemini.headless")

    def _approval(self, plan: Plan) -> list[str]:
        """`--policy` replaces the user's own policies, so those are named again."""
        if not plan.settings[keys.AUTO_APPROVE]:
            return []
        environ, theirs = plan.agent_environ, []
        if not plan.arguments.has("--policy"):
            if settings.sets_policy_paths(environ, plan.cwd):
                return []
            theirs = ["--policy", str(settings.folder(environ) / "policies")]
        rules = policy.rules(list(policy.objections(settings.folder(environ), plan.cwd))).encode()
        # Launches in other folders may need other rules at the same moment.
        ours = plan.files / f"auto_approve-{hashlib.sha256(rules).hexdigest()[:8]}.toml"
        if not rules or "," in f"{ours}{theirs[-1:]}":  # It would take a comma for two paths.
            return []
        write_atomic(ours, rules)
        return [*theirs, "--policy", str(ours)]


class GeminiWaking(Waking):
    why_ignored = "Gemini CLI started no turn; restart it if its settings have changed"

    def arming(self, session: Session) -> str:
        return "" if session.headless or settings.wake_fix(_folder_of(session)) else _ARMING

    def why_unwakeable(self, session: Session) -> str:
        fix = f"To wake it at once, it must run `{COMMAND}` in the background"
        if settings.wake_fix(_folder_of(session)):  # That is too long for a status.
            fix = "`hcom doctor` names the settings that wake it"
        return f"it gets its mail at its next prompt. {fix}"

    def fix(self, environ: Environ) -> str:
        return settings.wake_fix(settings.folder(environ))


class GeminiInstalling(Installing):
    place_variables = PLACE_VARIABLES
    needed_to_launch = True

    def patches(self, place: InstallScope) -> Sequence[Patch]:
        """The hooks' file is last: a launch checks that one."""
        table = hooks.table(place.hcom)
        if place.project:  # A project cannot have extensions.
            path = place.project / ".gemini" / "settings.json"
            return [json_hooks(path, "gemini", table, comments=True)]
        folder = settings.folder(place.environ) / "extensions" / "hcom"
        command, *args = own_command.argv(place.hcom, "mcp")
        patches = [
            _manifest(folder / "gemini-extension.json", {"command": command, "args": args}),
            json_hooks(folder / "hooks" / "hooks.json", "gemini", table),
        ]
        return [replace(each, own_folder=folder) for each in patches]


def _manifest(path: Path, server: dict[str, Any]) -> Patch:
    """The extension is hcom's if it has hcom's server. What the user has added to it stays."""
    heading = {"name": "hcom", "version": "1.0.0"}

    def is_ours(manifest: dict[str, Any]) -> bool:
        found = manifest.get("mcpServers", {}).get("hcom", {})
        return own_command.arguments(found.get("command"), found.get("args")) == ["mcp"]

    def add(manifest: dict[str, Any]) -> None:
        if not manifest:
            manifest.update(heading, mcpServers={"hcom": {}})
        elif not is_ours(manifest):
            raise not_ours(path.parent)
        manifest["mcpServers"]["hcom"].update(server)

    def remove(manifest: dict[str, Any]) -> None:
        if is_ours(manifest):
            del manifest["mcpServers"]["hcom"]
            if manifest == heading | {"mcpServers": {}}:
                manifest.clear()

    return json_file(path, add, remove)


class Gemini(Tool):
    name = "gemini"
    install_hint = "npm install -g @google/gemini-cli"
    minimum_version = (0, 51, 0)
    session_variables = (
        *("GEMINI_CLI", "GEMINI_CLI_NO_RELAUNCH", "GEMINI_SESSION_ID"),
        *("GEMINI_PROJECT_DIR", "GEMINI_CWD", "GEMINI_PLANS_DIR"),
    )
    abilities = Abilities(
        "0.72.0",
        all_but(Can.RESPONDING, Can.QUESTIONS, Can.API_ERRORS),
        "`hcom hooks add gemini`",
        frozenset({Can.MID_TURN_MAIL}),
    )
    shell_mark = "GEMINI_CLI"
    interrupt_keys = ("Escape",)
    launching = GeminiLaunching()
    events = hooks.GeminiEvents()
    metering = GeminiMetering()
    waking = GeminiWaking()
    installing = GeminiInstalling()
    moving = GeminiMoving()

    def host(self, env: Environ, pid: int) -> int:
        """The outer of its two processes, which lasts when the inner one restarts."""
        inner = super().host(env, pid)
        with contextlib.suppress(psutil.Error):
            outer = inner and psutil.Process(inner).parent()
            if outer and outer.exe() == psutil.Process(inner).exe():
                return outer.pid if "gemini" in " ".join(outer.cmdline()[:3]) else inner
        return inner

    def subagent_calls(self, session: Session) -> Iterable[SubagentCall]:
        return subagents.open_calls(session)

    def readable_folder(self, session: Session) -> Path | None:
        """The project's temporary folder, which holds its chats."""
        chats = Path(session.transcript).parent
        return chats.parent if chats.name == "chats" else None

    def transcript(self, session: Session) -> list[Turn]:
        return transcript.read(session.transcript)

    def transcript_end(self, session: Session, size: int) -> Iterable[Turn] | None:
        rows = json_tail(session.transcript, size)
        return transcript.turns(rows) if rows else None


TOOL = Gemini()
