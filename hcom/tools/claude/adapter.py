"""Claude Code as a `Tool`, and how it is launched."""

import hashlib
import json
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hcom import platform, text
from hcom.errors import HcomError
from hcom.platform.files import write_atomic
from hcom.tools import shell
from hcom.tools.abilities import Abilities, Can, all_but
from hcom.tools.arguments import Arguments, Syntax
from hcom.tools.claude import ATTENDED, hook_switches, hooks, permissions, roles, transcript
from hcom.tools.claude.installing import ClaudeInstalling, config_dir
from hcom.tools.claude.metering import ClaudeMetering
from hcom.tools.claude.moving import ClaudeMoving
from hcom.tools.launching import Asked, Invocation, Launching, Plan
from hcom.tools.profiles import Profiles
from hcom.tools.session import MCP_IN_DOUBT, Environ, Session
from hcom.tools.tool import JsonLinesTool, Waking
from hcom.tools.transcripts import Turn

# They choose a session, so they are not repeated when an agent is resumed.
_SESSION_OPTIONS = ("--resume", "--continue", "--session-id", "--fork-session", "--from-pr")
_WITHOUT_MCP = ("--strict-mcp-config", "--restricted")
_CLOUD_PROVIDERS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_BLOCK_CAP = "CLAUDE_CODE_STOP_HOOK_BLOCK_CAP"
_STREAMING = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
_LISTS = ("--add-dir", "--allowedTools", "--disallowedTools", "--mcp-config", "--betas", "--file")
_SUBJECTS = {
    **dict.fromkeys((permissions.MODE, permissions.SKIP), ("permissions",)),
    **dict.fromkeys(("--chrome", "--no-chrome"), ("chrome",)),
}
_FLAGS = """
    --allow-account-switch --allow-dangerously-skip-permissions --ax-screen-reader --background
    --bare --brief --chrome --continue --dangerously-skip-permissions --desktop
    --disable-slash-commands --exclude-dynamic-system-prompt-sections --fork-session
    --forward-subagent-text --ide --include-hook-events --include-partial-messages --no-chrome
    --no-session-persistence --print --replay-user-messages --restricted --safe-mode
    --strict-mcp-config --tmux --verbose
"""


class ClaudeLaunching(Launching):
    profiles = Profiles("CLAUDE_CONFIG_DIR", ".claude", "projects")
    project_settings = (".claude/settings.json", ".claude/settings.local.json")
    shared_settings = (".claude/settings.local.json",)
    syntax = Syntax(
        flags=frozenset(_FLAGS.split()),
        lists=(*_LISTS, "--tools"),
        repeatable=(*_LISTS, "--plugin-dir", "--plugin-url"),
        subjects=lambda option: _SUBJECTS.get(option.name, ()),
        aliases={
            "-p": "--print",
            "-c": "--continue",
            "-r": "--resume",
            "-d": "--debug",
            "-n": "--name",
            "-w": "--worktree",
            "--bg": "--background",
            "--allowed-tools": "--allowedTools",
            "--disallowed-tools": "--disallowedTools",
        },
    )

    def understand(self, arguments: Arguments) -> Asked:
        for option in ("--bare", "--safe-mode"):
            if arguments.has(option):
                raise HcomError(f"{option} turns off the hooks that hcom needs. Leave it out.")
        if arguments.has("--background"):
            raise HcomError("--bg starts a session that hcom cannot follow. Use --headless.")
        prompt, options = " ".join(arguments.positional), Arguments(arguments.options)
        return Asked(options.without("--print"), prompt, headless=arguments.has("--print"))

    def resumed(self, arguments: Arguments) -> str:
        return "" if arguments.has("--fork-session") else arguments.value("--resume")

    def present_mode(self, session: Session, screen: str | None) -> list[str]:
        return permissions.present_mode(session, self.syntax.parse(session.args), screen)

    def restrictions(
        self, session: Session, environ: Environ, folders: Sequence[Path]
    ) -> list[str]:
        arguments = self.syntax.parse(session.args)
        role = "" if arguments.has("--agent") else roles.recorded_in(session.transcript)
        rules = permissions.rules_to_keep(arguments, environ, folders)
        return rules + [f"--agent={role}"] * bool(role)

    def role(self, name: str, cwd: Path, environ: Environ) -> list[str]:
        folders = [each / ".claude" / "agents" for each in (cwd, *cwd.parents)]
        known = {}
        for declared, path in roles.declared_in(
            reversed([*folders, config_dir(environ) / "agents"])
        ):
            if declared:
                known[path.stem] = known[declared] = declared
        if name not in known and ":" not in name:  # A plugin's agents are Claude Code's to find.
            near = text.suggestion(name, known) or " Its file must begin with a `name:` field."
            raise HcomError(f"there is no agent {name!r} in .claude/agents.{near}")
        return ["--agent", known.get(name, name)]

    def command(self, plan: Plan) -> Invocation:
        if why := hook_switches.obstacle(config_dir(plan.agent_environ), plan.cwd, plan.arguments):
            raise HcomError(why)
        arguments, session_id = plan.arguments.without(permissions.RULES), str(uuid.uuid4())
        session = ["--session-id", session_id]
        if earlier := plan.to_carry_on():
            arguments = arguments.without(*_SESSION_OPTIONS)
            resume = ["--resume", earlier.session_id]
            session = [*resume, "--fork-session", *session] if plan.fork else resume
            session_id = session_id if plan.fork else earlier.session_id
        elif arguments.has(*_SESSION_OPTIONS):
            session, session_id = [], ""
        in_doubt = hook_switches.may_forbid_mcp(
            config_dir(plan.agent_environ), plan.cwd, plan.arguments
        )
        argv = ["claude", "--plugin-dir", str(self._plugin(plan, in_doubt)), *session]
        argv += permissions.enforcing(plan.arguments, plan.cwd)
        if not arguments.has(*_WITHOUT_MCP):
            safe = ",".join(f"{hooks.MCP_TOOLS}__{each}" for each in shell.SAFE_MCP_TOOLS)
            argv.append(f"--allowedTools={safe}")
            # A connected folder registers the same server. Hide that copy, or tools appear twice.
            argv.append(f"--disallowedTools=mcp__{hooks.SERVER}")
        # With no inbox, hooks start the turns for mail, and Claude Code allows only eight in a row.
        variables = plan.agent_environ
        no_inbox = any(map(variables.get, _CLOUD_PROVIDERS))
        env = {_BLOCK_CAP: variables.get(_BLOCK_CAP, "0")} if no_inbox else {}
        env[MCP_IN_DOUBT] = "1" if in_doubt else "0"
        if not plan.headless:
            prompt = ["--", plan.prompt] if plan.prompt else []
            return Invocation([*argv, *arguments.words, *prompt], env, session_id)
        # With nobody named to ask, it would have no tools for questions and plans.
        if not arguments.has("--permission-prompt-tool", "--permission-prompts"):
            argv += ["--permission-prompt-tool", "stdio"]
        argv = platform.python_module("hcom.tools.claude.headless", *argv)
        argv += ["--print", *_STREAMING, *arguments.without(*_STREAMING).words]
        first = {"type": "user", "message": {"role": "user", "content": plan.whole_prompt}}
        stdin = f"{json.dumps(first)}\n".encode() if plan.whole_prompt else b""
        return Invocation(argv, env, session_id, stdin)

    def _plugin(self, plan: Plan, mcp_in_doubt: bool) -> Path:
        """Named after its content, so that no launch changes what a running agent has loaded."""
        serves = not plan.arguments.has(*_WITHOUT_MCP)
        resident = serves and not mcp_in_doubt  # No hook may depend on a server that never starts.
        server = {"command": plan.hcom, "args": ["hook", "claude", "resident"], "alwaysLoad": True}
        table = hooks.table(plan.hcom, resident=resident, headless=plan.headless)
        files = {
            ".claude-plugin/plugin.json": {"name": "hcom"},
            ".mcp.json": {"mcpServers": {hooks.SERVER: server} if serves else {}},
            "hooks/hooks.json": {"hooks": table},
        }
        folder = plan.files / hashlib.sha256(json.dumps(files).encode()).hexdigest()[:12]
        for name, content in files.items():
            if not (folder / name).exists():
                write_atomic(folder / name, json.dumps(content, indent=2).encode())
        return folder


class ClaudeWaking(Waking):
    why_ignored = "Claude Code is not taking mail (a menu is open, or see crossSessionInbound)"


class Claude(JsonLinesTool):
    name = "claude"
    install_hint = "npm install -g @anthropic-ai/claude-code"
    minimum_version = (2, 1, 139)  # Older ones ignore a hook's `args`.
    session_variables = (
        *("CLAUDECODE", "CLAUDE_PID", "CLAUDE_ENV_FILE", "CLAUDE_PROJECT_DIR"),
        *("CLAUDE_CODE_SESSION_ID", ATTENDED, "CLAUDE_CODE_CHILD_SESSION"),
        *("CLAUDE_CODE_MESSAGING_SOCKET", "CLAUDE_CODE_MESSAGING_TOKEN", "CLAUDE_CODE_ENTRYPOINT"),
        *("CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS", "CLAUDE_CODE_CHILD_NOTES_DIR"),
    )
    abilities = Abilities("2.1.358", all_but(), only_in_terminal=frozenset({Can.RESPONDING}))
    shell_mark = "CLAUDECODE"
    session_variable = "CLAUDE_CODE_SESSION_ID"
    host_variable = "CLAUDE_PID"
    interrupt_keys = ("Escape",)
    launching = ClaudeLaunching()
    events = hooks.ClaudeEvents()
    metering = ClaudeMetering()
    waking = ClaudeWaking()
    installing = ClaudeInstalling()
    moving = ClaudeMoving()

    def is_scripted(self, env: Environ) -> bool:
        return env.get(ATTENDED) == "0"

    def has_mcp(self, session: Session) -> bool:
        arguments = self.launching.syntax.parse(session.args)
        return bool(session.token) and not (session.mcp_in_doubt or arguments.has(*_WITHOUT_MCP))

    def turns_in(self, row: dict[str, Any]) -> Iterable[Turn]:
        return transcript.turns_in(row)


TOOL = Claude()
