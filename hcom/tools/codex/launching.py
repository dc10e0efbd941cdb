"""Turning a launch into the arguments of Codex's terminal and of its app server."""

import contextlib
import tomllib
from collections.abc import Mapping
from typing import Any

import msgspec

from hcom import platform
from hcom.config import keys
from hcom.errors import HcomError
from hcom.tools.arguments import Arguments, Option, Syntax
from hcom.tools.codex import hooks, permissions
from hcom.tools.launching import Asked, Invocation, Launching, Plan, refuse_commands
from hcom.tools.profiles import Profiles
from hcom.tools.session import Session

UNTRUSTED = "Codex runs hcom's hooks only once you have reviewed and trusted them"

_NO_LIMITS = "--dangerously-bypass-approvals-and-sandbox"
_NO_REVIEW = "--dangerously-bypass-hook-trust"
_FOR_THE_SERVER = ("--config", "--enable", "--disable", "--strict-config")
# Codex refuses these, or honours only part of them, when its terminal is given a server.
_NEED_ONE_PROCESS = (
    *("--add-dir", "--profile", "--oss", "--local-provider", "--worktree", "--no-daemon"),
    _NO_REVIEW,
)
_CHOOSE_A_SESSION = ("--last", "--all", "--include-non-interactive")
# Each option's key in config.toml, and its field in the request that opens a thread.
_THREAD_FIELDS = {
    "--model": ("model", "model"),
    "--sandbox": ("sandbox_mode", "sandbox"),
    "--ask-for-approval": ("approval_policy", "approvalPolicy"),
}
_OF_THE_THREAD = (*_FOR_THE_SERVER, *_THREAD_FIELDS, _NO_LIMITS, "--approve-for-me", "--search")
# They shape only what a terminal or `codex exec` shows and checks.
_MOOT_HEADLESS = ("--no-alt-screen", "--no-daemon", "--skip-git-repo-check", "--color")
_OTHER_COMMANDS = """
    agents app-server archive completion debug delete doctor exec-server features login logout mcp
    plugin queue remote-control review sandbox unarchive update
"""


def _keys_set_by(option: Option) -> list[str]:
    if option.name in (_NO_LIMITS, "--approve-for-me"):
        return ["sandbox_mode", "approval_policy"]
    known = {name: key for name, (key, _) in _THREAD_FIELDS.items()} | {"--search": "web_search"}
    known |= dict.fromkeys(("--enable", "--disable"), f"features.{option.value}")
    known["--config"] = option.value.partition("=")[0].strip()
    return [known[option.name]] if option.name in known else []


SYNTAX = Syntax(
    subjects=_keys_set_by,
    flags=(
        *(_NO_LIMITS, _NO_REVIEW, *_CHOOSE_A_SESSION, "--approve-for-me", "--strict-config"),
        *("--oss", "--worktree", "--search", "--no-alt-screen", "--no-daemon", "--cloud"),
        *("--skip-git-repo-check", "--ephemeral", "--trust"),
    ),
    lists=("--image",),
    repeatable=("--config", "--enable", "--disable", "--add-dir", "--image"),
    aliases={
        "-a": "--ask-for-approval",
        "-C": "--cd",
        "-c": "--config",
        "-i": "--image",
        "-m": "--model",
        "-p": "--profile",
        "-s": "--sandbox",
        "--yolo": _NO_LIMITS,
    },
)


class ThreadRequest(msgspec.Struct, frozen=True):
    """The request that opens the thread, where hcom does that and not the terminal."""

    method: str
    params: dict[str, object]
    prompt: str


class CodexLaunch(msgspec.Struct, frozen=True):
    folder: str
    # None if Codex must run as one process, which only its queue can wake.
    server: list[str] | None
    # None if it is headless.
    terminal: list[str] | None
    thread: ThreadRequest | None = None


class CodexLaunching(Launching):
    profiles = Profiles("CODEX_HOME", ".codex", "sessions", ["CODEX_SQLITE_HOME"])
    syntax = SYNTAX
    project_settings = (".codex/config.toml",)
    shared_settings = (".codex/hooks.json",)

    def understand(self, arguments: Arguments) -> Asked:
        """`resume ID` and `fork ID` stay positional."""
        if arguments.has("--remote", "--cloud"):
            raise HcomError(
                "hcom cannot reach a Codex on another server. Leave out --remote, --cloud."
            )
        if arguments.has("--cd"):
            raise HcomError("name the agent's folder with --dir, not with --cd.")
        refuse_commands("codex", arguments, _OTHER_COMMANDS)
        words = list(arguments.positional)
        headless = words[:1] in (["exec"], ["e"])
        words = words[headless:]
        kept = (1 if arguments.has("--last") else 2) if words[:1] in (["resume"], ["fork"]) else 0
        return Asked(
            Arguments(arguments.options, tuple(words[:kept])), " ".join(words[kept:]), headless
        )

    def present_mode(self, session: Session, screen: str | None) -> list[str]:
        launched = _thread_fields(SYNTAX.parse(session.args))
        return permissions.present_mode(session.transcript, launched)

    def command(self, plan: Plan) -> Invocation:
        earlier = plan.to_carry_on()
        described = msgspec.json.encode(describe(plan)).decode()
        return Invocation(
            platform.python_module("hcom.tools.codex.supervisor", described),
            session_id=earlier.session_id if earlier and not plan.fork else "",
            whole_stdin=plan.piped.encode(),
        )


def setting(arguments: Arguments, key: str) -> object:
    """The value that the last `-c` gives this key of Codex's, or None."""
    for option in reversed(arguments.options):
        name, _, value = option.value.partition("=")
        if option.name == "--config" and name.strip() == key:
            with contextlib.suppress(tomllib.TOMLDecodeError):  # Then it is a bare string.
                return tomllib.loads(f"value = {value}")["value"]
            return value.strip()
    return None


def mcp_server(hcom: str) -> dict[str, Any]:
    return {"command": hcom, "args": ["mcp"], "env_vars": ["HCOM_DIR"]}


def describe(plan: Plan) -> CodexLaunch:
    arguments, session = plan.arguments, list(plan.arguments.positional)
    mode = plan.settings[keys.find("codex_sandbox_mode")]
    if mode != "off":
        arguments = arguments.over(SYNTAX.parse(["--sandbox", mode]))
    if plan.earlier:
        arguments = arguments.without(*_CHOOSE_A_SESSION)
        session = ["fork" if plan.fork else "resume", plan.earlier.session_id]
    events = hooks.table(plan.hcom, standing=False)
    ours = _overrides({f"hooks.{event}": groups for event, groups in events.items()})
    # Unless they are required, a first turn starts without hcom's tools.
    ours += _overrides({"mcp_servers.hcom": mcp_server(plan.hcom) | {"required": True}})
    if taken := [event for event in events if setting(arguments, f"hooks.{event}") is not None]:
        raise HcomError(f"-c hooks.{taken[0]} would replace hcom's hook. Put yours in hooks.json.")
    shared = Arguments(tuple(each for each in arguments.options if each.name in _FOR_THE_SERVER))
    folder, server = str(plan.files), [*ours, *shared.words]
    server += _overrides({"web_search": "live"}) if arguments.has("--search") else []
    if plan.headless and platform.WINDOWS:
        raise HcomError("Codex cannot run headless on Windows, where hcom cannot reach its server.")
    # An old thread goes back to its own folder unless told, and Codex's --worktree tells it.
    cwd = str(plan.cwd) if session and not arguments.has("--worktree") else ""
    if plan.headless:
        if others := arguments.without(*_OF_THE_THREAD, *_MOOT_HEADLESS).options:
            raise HcomError(
                f"a headless Codex agent cannot take {others[0].name}. "
                "Set it with -c KEY=VALUE, or launch the agent in a terminal."
            )
        return CodexLaunch(folder, server, None, _thread(arguments, session, plan.prompt, cwd))
    prompt = ["--", plan.prompt] if plan.prompt else []
    # A terminal that is given a server refuses to change the permissions of an old thread.
    changes = _thread_fields(arguments).keys() - {"model"}
    # Its server listens on a Unix socket, which Python on Windows cannot open.
    alone = platform.WINDOWS or arguments.has(*_NEED_ONE_PROCESS)
    if alone or (session and changes and not plan.earlier):
        words = ["--no-daemon", *ours, *arguments.without("--no-daemon").words]
        words += ["--cd", cwd] if cwd else []
        return CodexLaunch(folder, None, [*session, *words, *prompt])
    if plan.earlier:
        terminal = [*arguments.without(*_OF_THE_THREAD).words, *prompt]
        return CodexLaunch(folder, server, terminal, _thread(arguments, session, "", cwd))
    return CodexLaunch(folder, server, [*session, *arguments.words, *prompt])


def _thread_fields(arguments: Arguments) -> dict[str, object]:
    """These go in the request, because a resumed thread ignores its server's settings for them."""
    fields: dict[str, object] = {}
    for option, (key, field) in _THREAD_FIELDS.items():
        if value := arguments.value(option) or setting(arguments, key):
            fields[field] = value
    if arguments.has("--approve-for-me"):
        fields |= {"sandbox": "workspace-write", "approvalsReviewer": "auto_review"}
        fields["approvalPolicy"] = "on-request"
    if arguments.has(_NO_LIMITS):
        fields |= {"sandbox": "danger-full-access", "approvalPolicy": "never"}
    return fields


def _thread(arguments: Arguments, session: list[str], prompt: str, cwd: str) -> ThreadRequest:
    params = _thread_fields(arguments) | ({"cwd": cwd} if cwd else {})
    if not session:
        return ThreadRequest("thread/start", params, prompt)
    if len(session) < 2:
        raise HcomError(f"give the id of the session to {session[0]}, or use `hcom {session[0]}`.")
    params |= {"threadId": session[1], "excludeTurns": True}
    return ThreadRequest(f"thread/{session[0]}", params, prompt)


def _overrides(values: Mapping[str, object]) -> list[str]:
    return [word for key, value in values.items() for word in ("-c", f"{key}={inline(value)}")]


def inline(value: object) -> str:
    """As TOML, on one line. JSON's strings, numbers and booleans are also TOML's."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}={inline(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(inline, value)) + "]"
    return msgspec.json.encode(value).decode()
