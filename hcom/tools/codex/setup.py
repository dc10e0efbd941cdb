"""Turning a launch into the arguments of Codex's terminal and of its app server."""

from collections.abc import Mapping
from typing import Any

import msgspec

from hcom.config import keys
from hcom.errors import HcomError
from hcom.tools.arguments import Arguments, Syntax
from hcom.tools.base import Asked, Plan
from hcom.tools.codex import hooks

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
_THREAD_FIELDS = {
    "--model": "model",
    "--sandbox": "sandbox",
    "--ask-for-approval": "approvalPolicy",
}
_HEADLESS = (*_FOR_THE_SERVER, *_THREAD_FIELDS, _NO_LIMITS, "--search")
# They shape only what a terminal or `codex exec` shows and checks.
_MOOT_HEADLESS = ("--no-alt-screen", "--no-daemon", "--skip-git-repo-check", "--color")
_OTHER_COMMANDS = """
    agents app-server archive completion debug delete doctor exec-server features login logout mcp
    plugin queue remote-control review sandbox unarchive update
"""

SYNTAX = Syntax(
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


class Thread(msgspec.Struct, frozen=True):
    """The request that opens a headless agent's thread."""

    method: str
    params: dict[str, object]
    prompt: str


class Setup(msgspec.Struct, frozen=True):
    folder: str
    # None if Codex must run as one process, which only its queue can wake.
    server: list[str] | None
    terminal: list[str] = []
    thread: Thread | None = None


def understand(arguments: Arguments) -> Asked:
    """`resume ID` and `fork ID` stay positional."""
    if arguments.has("--remote", "--cloud"):
        raise HcomError("hcom cannot reach a Codex on another server. Leave out --remote, --cloud.")
    if arguments.has("--cd"):
        raise HcomError("name the agent's folder with --dir, not with --cd.")
    words = list(arguments.positional)
    if len(words) == 1 and words[0] in _OTHER_COMMANDS.split():
        raise HcomError(f"`codex {words[0]}` starts no agent. Run it without hcom.")
    headless = words[:1] in (["exec"], ["e"])
    words = words[headless:]
    kept = (1 if arguments.has("--last") else 2) if words[:1] in (["resume"], ["fork"]) else 0
    return Asked(
        Arguments(arguments.options, tuple(words[:kept])), " ".join(words[kept:]), headless
    )


def sets(arguments: Arguments, key: str) -> bool:
    """Whether a `-c` gives this key of Codex's a value."""
    return any(
        each.name == "--config" and each.value.partition("=")[0].strip() == key
        for each in arguments.options
    )


def mcp_server(hcom: str) -> dict[str, Any]:
    return {"command": hcom, "args": ["mcp"], "env_vars": ["HCOM_DIR"]}


def of(plan: Plan) -> Setup:
    arguments, session = plan.arguments, list(plan.arguments.positional)
    mode = plan.settings[keys.CODEX_SANDBOX_MODE]
    chosen = arguments.has(_NO_LIMITS, "--approve-for-me") or sets(arguments, "sandbox_mode")
    if mode != "off" and not chosen:
        arguments = arguments.over(SYNTAX.parse(["--sandbox", mode]))
    if plan.earlier:
        arguments = arguments.without(*_CHOOSE_A_SESSION, "--worktree")
        session = ["fork" if plan.fork else "resume", plan.earlier.session_id]
    events = hooks.table(plan.hcom, standing=False)
    ours = _overrides({f"hooks.{event}": groups for event, groups in events.items()})
    # Unless they are required, a first turn starts without hcom's tools.
    ours += _overrides({"mcp_servers.hcom": mcp_server(plan.hcom) | {"required": True}})
    if taken := [event for event in events if sets(arguments, f"hooks.{event}")]:
        raise HcomError(f"-c hooks.{taken[0]} would replace hcom's hook. Put yours in hooks.json.")
    alone = not plan.headless and arguments.has(*_NEED_ONE_PROCESS)
    if session and not alone and not plan.headless:
        arguments, permissions = _permissions_apart(arguments)
        ours += permissions
    shared = Arguments(tuple(each for each in arguments.options if each.name in _FOR_THE_SERVER))
    folder, server = str(plan.files), [*ours, *shared.words]
    if plan.headless:
        server += _overrides({"web_search": "live"}) if arguments.has("--search") else []
        return Setup(folder, server, thread=_thread(arguments, session, plan.prompt))
    terminal = [*session, *arguments.words, *(["--", plan.prompt] if plan.prompt else [])]
    if alone:
        switch = [] if arguments.has("--no-daemon") else ["--no-daemon"]
        return Setup(folder, None, [*session, *switch, *ours, *terminal[len(session) :]])
    return Setup(folder, server, terminal)


def _permissions_apart(arguments: Arguments) -> tuple[Arguments, list[str]]:
    return arguments.without("--sandbox"), _overrides(
        {"sandbox_mode": arguments.value("--sandbox")}
    )


def _thread(arguments: Arguments, session: list[str], prompt: str) -> Thread:
    if others := arguments.without(*_HEADLESS, *_MOOT_HEADLESS).options:
        raise HcomError(
            f"a headless Codex agent cannot take {others[0].name}. "
            "Set it with -c KEY=VALUE, or launch the agent in a terminal."
        )
    params: dict[str, object] = {
        field: arguments.value(name)
        for name, field in _THREAD_FIELDS.items()
        if arguments.has(name)
    }
    if arguments.has(_NO_LIMITS):
        params |= {"sandbox": "danger-full-access", "approvalPolicy": "never"}
    if not session:
        return Thread("thread/start", params, prompt)
    if len(session) < 2:
        raise HcomError(f"give the id of the session to {session[0]}, or use `hcom {session[0]}`.")
    params |= {"threadId": session[1], "excludeTurns": True}
    return Thread(f"thread/{session[0]}", params, prompt)


def _overrides(values: Mapping[str, object]) -> list[str]:
    return [word for key, value in values.items() for word in ("-c", f"{key}={inline(value)}")]


def inline(value: object) -> str:
    """As TOML, on one line. JSON's strings, numbers and booleans are also TOML's."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}={inline(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(inline, value)) + "]"
    return msgspec.json.encode(value).decode()
