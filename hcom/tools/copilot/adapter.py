"""GitHub Copilot CLI as a `Tool`: how it is launched and read, and what it asks."""

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from hcom.errors import HcomError
from hcom.platform.files import write_atomic
from hcom.tools import asking, forms, plugged, shell
from hcom.tools.abilities import Abilities, Can, all_but
from hcom.tools.acp.job import AcpJob, to_load
from hcom.tools.acp.transcript import prompted
from hcom.tools.arguments import Arguments, Syntax
from hcom.tools.asking import Ask, AskKind
from hcom.tools.copilot import permissions
from hcom.tools.copilot.metering import CopilotMetering
from hcom.tools.events import HookEvent, HookKind, Reply
from hcom.tools.launching import Asked, Invocation, Launching, Plan
from hcom.tools.profiles import Profiles
from hcom.tools.session import Session
from hcom.tools.tool import JsonLinesTool, Waking
from hcom.tools.transcripts import Turn, mail_in, tool_call, tool_output

_EXTENSION = Path(__file__).with_name("extension.mjs")
# `--experimental` would turn extensions on too, but Copilot CLI saves that in the user's settings.
_FEATURES = "COPILOT_CLI_ENABLED_FEATURE_FLAGS"
_PROFILES = Profiles("COPILOT_HOME", ".copilot", "session-state")
_SESSION_OPTIONS = ("--resume", "--continue", "--session-id", "--name")
_LISTS = ("--allow-tool", "--deny-tool", "--allow-url", "--deny-url")
_FLAGS = """
    --allow-all --allow-all-paths --allow-all-tools --allow-all-urls --autopilot --banner --continue
    --disable-builtin-mcps --disallow-temp-dir --experimental --fleet --no-ask-user --no-auto-update
    --no-color --no-custom-instructions --no-experimental --no-mouse --no-remote --plain-diff --plan
    --remote --screen-reader --yolo --acp --assisted-approval
"""
_FORM = "requestedSchema"
# What a request holds for Copilot CLI's own use, or repeats.
_NOT_SHOWN = """
    kind toolCallId canOfferSessionApproval commands commandSegments fileEdits newFileContents
    hasWriteFileRedirection
"""


class CopilotLaunching(Launching):
    profiles = _PROFILES
    syntax = Syntax(
        flags=frozenset(_FLAGS.split()),
        lists=(*_LISTS, "--available-tools", "--excluded-tools"),
        repeatable=(*_LISTS, "--add-dir", "--plugin-dir", "--additional-mcp-config"),
        aliases={"-p": "--prompt", "-i": "--interactive", "-r": "--resume", "-n": "--name"},
        subjects=permissions.subjects,
    )
    can_move = False
    project_settings = (
        *(".github/copilot/settings*.json", ".github/hooks/*.json", ".github/extensions/*/*.mjs"),
        *(".github/agents/{agent}.*md", ".claude/agents/{agent}.md", ".claude/settings*.json"),
    )

    def understand(self, arguments: Arguments) -> Asked:
        given = map(arguments.value, ("--prompt", "--interactive"))
        prompt = " ".join(filter(None, (*given, *arguments.positional)))
        options = Arguments(arguments.options).without("--prompt", "--interactive", "--acp")
        return Asked(options, prompt, arguments.has("--prompt", "--acp"))

    def resumed(self, arguments: Arguments) -> str:
        return arguments.value("--resume")

    def present_mode(self, session: Session, screen: str | None) -> list[str]:
        return permissions.present_mode(session, self.syntax.parse(session.args))

    def taken_back(self, session: Session) -> Collection[str]:
        return permissions.taken_back(session)

    def command(self, plan: Plan) -> Invocation:
        if plan.fork:
            raise HcomError("Copilot CLI cannot be started on a copy of a session. Use `resume`.")
        server = {"type": "local", "command": plan.hcom, "args": ["mcp"], "tools": ["*"]}
        servers = {"mcpServers": {"hcom": server | {"env": {"COPILOT_CLI": "1"}}}}
        ours = ["--additional-mcp-config", json.dumps(servers)]  # It ignores those of ACP.
        ours += [f"--allow-tool=hcom({each})" for each in shell.SAFE_MCP_TOOLS]
        earlier, others = plan.to_carry_on(), plan.arguments.without(*_SESSION_OPTIONS).words
        if plan.headless:
            events = _PROFILES.folder(plan.agent_environ) / "session-state/{id}/events.jsonl"
            argv, session = ["copilot", "--acp", *others, *ours], to_load(plan, _SESSION_OPTIONS)
            job = AcpJob(argv, plan.hcom, plan.whole_prompt, session, transcript=str(events))
            return job.invocation(plan, "hcom.tools.copilot.headless")
        words = [*others, f"--resume={earlier.session_id}"] if earlier else plan.arguments.words
        plugin = plan.files / "plugin"
        write_atomic(plugin / "plugin.json", b'{"name": "hcom"}')
        source = plugged.source(_EXTENSION, "copilot", plan.hcom)
        write_atomic(plugin / "extensions" / "hcom" / _EXTENSION.name, source.encode())
        words += ["--plugin-dir", str(plugin), *ours]
        words += [f"--interactive={plan.prompt}"] if plan.prompt else []
        features = ",".join(filter(None, (plan.agent_environ.get(_FEATURES), "EXTENSIONS")))
        return Invocation(["copilot", *words], {_FEATURES: features})


class CopilotEvents(plugged.PluginEvents):
    context_limit = 9_000  # It cuts what a hook adds at 10 KiB.
    # The primer comes with a later hook's mail, so that the two together keep to that limit.
    takes_context_at = (HookKind.PROMPT, HookKind.AFTER_TOOL)

    def size(self, words: str) -> int:
        return len(words.encode())

    def ask(self, request: Mapping[str, Any]) -> Ask | None:
        if _FORM in request:
            return forms.ask(request["message"], forms.fields_of(request))
        main = next((key for key in ("fullCommandText", "diff") if key in request), "")
        detail = asking.described(request.get(main, ""), request, main, *_NOT_SHOWN.split())
        named = (request.get(key) for key in ("fullCommandText", "fileName", "path", "url"))
        tool = request.get("toolName") or request["kind"]
        return Ask(AskKind.PERMISSION, tool, next(filter(None, named), tool), detail)

    def answer(self, event: HookEvent, reply: Reply) -> Mapping[str, object]:
        if reply.verdict and event.ask and _FORM in event.asked_with:
            fields = forms.fields_of(event.asked_with)
            return {"result": forms.result(event.ask, fields, reply.verdict)}
        return super().answer(event, reply)


class CopilotWaking(Waking):
    why_not_listening = "allow hcom's extension in its terminal, which asks again after /clear"


class Copilot(JsonLinesTool):
    name = "copilot"
    install_hint = "npm install -g @github/copilot"
    minimum_version = (1, 0, 102)
    abilities = Abilities(
        "1.0.102",
        all_but(Can.FORK, Can.JOIN, Can.SUBAGENTS),
        "Allow hcom's extension when it asks",
        frozenset({Can.MID_TURN_MAIL, Can.QUESTIONS}),
    )
    shell_mark = "COPILOT_CLI"
    host_variable = "COPILOT_HCOM_PID"  # The extension sets it, for its own calls.
    session_variables = (shell_mark, "COPILOT_AGENT_SESSION_ID")
    launched_with_mcp = True
    launching = CopilotLaunching()
    events = CopilotEvents()
    metering = CopilotMetering()
    waking = CopilotWaking()

    def turns_in(self, row: dict[str, Any]) -> Iterator[Turn]:
        ts = str(row.get("timestamp", ""))
        data = row.get("data") or {}
        match "" if row.get("agentId") else row.get("type"), data:
            case "user.message", {"content": str(words)}:
                yield from prompted(words, ts)
            case "assistant.message", {"content": str(words)}:
                yield Turn("assistant", words.strip(), ts)
            case "tool.execution_start", {"toolName": str(name), "toolCallId": str(call)}:
                yield tool_call(name, data.get("arguments"), ts, call)
            case "tool.execution_complete", {"toolCallId": str(call), "result": {"content": words}}:
                yield tool_output(words, call)
            case "hook.end", {"output": {"additionalContext": str(words)}}:
                yield Turn("peer", mail_in(words), ts)


TOOL = Copilot()
