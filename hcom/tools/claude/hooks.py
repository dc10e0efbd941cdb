"""Claude Code's hooks: which ones hcom installs, what they mean, and how they are answered."""

import contextlib
import functools
import json
import logging
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hcom.errors import HcomError
from hcom.tools import forms, own_command, shell
from hcom.tools.asking import Answering, mark
from hcom.tools.claude import asking, transcript
from hcom.tools.claude.metering import running_total
from hcom.tools.events import (
    API_ERROR,
    UNREADABLE,
    HookEvent,
    HookEvents,
    HookKind,
    HookPayload,
    Reply,
    StatusLineInput,
)
from hcom.tools.installing import QUICK_S, UNTIL_ENDED
from hcom.tools.metering import tokens
from hcom.tools.session import Session
from hcom.tools.transcripts import rows_after

# The plugin's MCP server, and what its tools' names begin with.
SERVER = "hcom"
MCP_TOOLS = f"mcp__plugin_hcom_{SERVER}"
EDITORS = ("Edit", "Write", "MultiEdit", "NotebookEdit")
# These tools finish faster than a hook would run, so their start is not reported.
_INSTANT = (*EDITORS, "Read", "Glob", "Grep")
_SHELLS = ("Bash", "PowerShell")

_KINDS = {
    "SessionStart": HookKind.START,
    "SubagentStart": HookKind.START,
    "UserPromptSubmit": HookKind.PROMPT,
    "MessageDisplay": HookKind.RESPONDING,
    "PreToolUse": HookKind.BEFORE_TOOL,
    "PermissionRequest": HookKind.BLOCKED,
    "PostToolUse": HookKind.TOOL_RAN,
    "PostToolBatch": HookKind.AFTER_TOOL,
    "Stop": HookKind.TURN_END,
    "SubagentStop": HookKind.TURN_END,
    "StopFailure": HookKind.INTERRUPTED,
    "SessionEnd": HookKind.END,
}
_SLASH = "UserPromptExpansion"
# Only when headless: a terminal would show no form for as long as this hook waited.
_FORM = "Elicitation"
# Frequent hooks that never wait, and the fields that they need.
_FOR_THE_RESIDENT = {
    "UserPromptSubmit": ("prompt", "permission_mode"),
    "MessageDisplay": (),
    "PreToolUse": ("tool_name", "tool_input", "tool_use_id"),
    "PostToolUse": ("tool_name", "tool_input"),
    "PostToolBatch": ("tool_calls", "permission_mode"),
}
_TAKE_CONTEXT = (HookKind.START, HookKind.PROMPT, HookKind.AFTER_TOOL, HookKind.TURN_END)
_PROBED = {"idle": HookKind.INTERRUPTED, "busy": HookKind.UNBLOCKED}
# Seconds by which a dialog's opening or closing and its hook may be apart.
_HOOK_DUE_S = 1.0
# Seconds after a call's hook by which Claude Code has opened any dialog about that call.
_WITH_A_CALL_S = 5.0
# A headless session that is no agent any more has nobody to ask.
_NOBODY: Mapping[str, Mapping[str, object]] = {
    "PermissionRequest": {
        "decision": {"behavior": "deny", "message": "Nobody is here to approve this."}
    },
    _FORM: {"action": "decline"},
}
# What the state file says of a dialog for a permission, and of an MCP server's form.
_WAITING_FOR = ("permission prompt", "input needed")
# Prompts that Claude Code makes up itself.
_NOT_A_PERSON = ("<cross-session-message", "<task-notification>")


def table(
    hcom: str, *, standing: bool = False, resident: bool = False, headless: bool = False
) -> dict[str, list[Any]]:
    """The `hooks` of a plugin or, with `standing`, of a settings file."""

    def process(event: str, timeout: int, more: Mapping[str, object]) -> dict[str, object]:
        words = ["hook", "claude", event]
        if headless and event in _NOBODY:
            refusal = {"hookSpecificOutput": {"hookEventName": event, **_NOBODY[event]}}
            words += ["--patient", json.dumps(refusal)]
        command, *args = (
            own_command.argv(hcom, *words, "--standing") if standing else [hcom, *words]
        )
        return {"type": "command", "command": command, "args": args, "timeout": timeout, **more}

    def handler(event: str) -> dict[str, object]:
        if not (resident and event in _FOR_THE_RESIDENT):
            waits = _KINDS[event] in (HookKind.TURN_END, HookKind.BLOCKED)
            return process(event, UNTIL_ENDED if waits else QUICK_S, {})
        fields = ("hook_event_name", "session_id", "cwd", "agent_id", *_FOR_THE_RESIDENT[event])
        given = {field: f"${{{field}}}" for field in fields}
        call = {"server": f"plugin:hcom:{SERVER}", "tool": "hook", "input": given}
        return {"type": "mcp_tool", **call, "timeout": QUICK_S}

    hooks: dict[str, list[Any]] = {event: [{"hooks": [handler(event)]}] for event in _KINDS}
    if not resident:  # It fires for each line of an answer, which is not worth a process.
        del hooks["MessageDisplay"]
    hooks["PreToolUse"][0]["matcher"] = f"^(?!({'|'.join(_INSTANT)})$)"
    # PostToolBatch does not say whether an edit was made or refused.
    hooks["PostToolUse"][0]["matcher"] = "|".join(EDITORS)
    # These run again at each turn's end to replace a courier that died. A spare one exits at once.
    labels = {"rewakeMessage": "Mail", "rewakeSummary": "Mail from hcom"}
    rewake = process("rewake", UNTIL_ENDED, {"asyncRewake": True, **labels})
    courier = process("courier", UNTIL_ENDED, {"async": True})
    hooks["SessionStart"][0]["hooks"] += [rewake] if resident else [rewake, courier]
    for event in ("Stop", "StopFailure"):
        hooks[event][0]["hooks"] += [rewake, courier]
    if headless:
        hooks[_FORM] = [{"hooks": [process(_FORM, UNTIL_ENDED, {})]}]
    if standing:
        hooks[_SLASH] = [{"matcher": "hcom", "hooks": [process(_SLASH, QUICK_S, {})]}]
    return hooks


class Task(msgspec.Struct):
    id: str = ""


class ToolCall(msgspec.Struct):
    tool_name: str = ""
    tool_input: Mapping[str, Any] = {}
    # Decoded only for a shell: it may be a whole PDF.
    tool_response: msgspec.Raw = msgspec.Raw(b'""')

    def output(self) -> tuple[str, str]:
        return str(self.tool_input.get("command", "")), str(msgspec.json.decode(self.tool_response))


class ClaudePayload(HookPayload):
    transcript_path: str = ""
    agent_id: str = ""
    agent_type: str = ""
    permission_mode: str = ""
    source: str = ""
    reason: str = ""
    prompt: str = ""
    tool_name: str = ""
    tool_input: Mapping[str, Any] = {}
    tool_use_id: str = ""
    tool_calls: Sequence[ToolCall] = ()
    permission_suggestions: Sequence[Mapping[str, Any]] | None = None
    last_assistant_message: str | None = None
    error: str = ""
    command_args: str = ""
    background_tasks: list[Task] | None = None
    mcp_server_name: str = ""
    message: str = ""
    url: str = ""
    requested_schema: Mapping[str, Any] = {}


class ClaudeStatusLine(msgspec.Struct):
    session_id: str = ""
    cwd: str = ""
    cost: dict[str, object] | None = None
    context_window: object = None


class ClaudeEvents(HookEvents[ClaudePayload]):
    kinds = _KINDS | {_SLASH: HookKind.SHOW_BOARD, _FORM: HookKind.BLOCKED}
    payload_type = ClaudePayload
    context_limit = 10_000
    takes_up_results = True
    prompts_early = True
    answering = Answering.BY_HOOK
    dialog = staticmethod(asking.dialog)
    was_interrupted = staticmethod(transcript.interrupted_after)

    def translate(self, name: str, kind: HookKind, payload: ClaudePayload) -> HookEvent | None:
        if kind is HookKind.SHOW_BOARD:
            return HookEvent(kind, prompt=payload.command_args.strip())
        if kind is HookKind.END and payload.reason in ("clear", "resume"):
            return None  # The process goes on with another session.
        path, given = payload.transcript_path, payload.tool_input
        if payload.agent_id and path:
            folder = os.path.join(path.removesuffix(".jsonl"), "subagents")
            path = os.path.join(folder, f"agent-{payload.agent_id}.jsonl")
        edited = payload.tool_name in EDITORS and kind is HookKind.TOOL_RAN
        file = edited and (given.get("file_path") or given.get("notebook_path"))
        tool = payload.tool_name.rpartition("__")[2]
        command = shell.of_mcp_tool(payload.tool_name)
        if payload.tool_name in _SHELLS:
            command = str(given.get("command", ""))
        if payload.tool_name == "PowerShell" and not shell.is_plain_in_powershell(command):
            command = ""
        tasks = payload.background_tasks if name == "Stop" else None
        suggestions, ask = asking.mended(payload.permission_suggestions or (), given), None
        if name == _FORM:
            given = payload.requested_schema.get("properties", {})
            ask = asking.form(payload.mcp_server_name, payload.message, given, payload.url)
        elif kind is HookKind.BLOCKED:
            ask = asking.ask(payload.tool_name, given, suggestions)
        return HookEvent(
            kind,
            transcript=path,
            subagent=payload.agent_id,
            role="" if payload.agent_id else payload.agent_type,
            mode=payload.permission_mode,
            takes_context=kind in _TAKE_CONTEXT,
            continues=payload.source in ("clear", "resume", "fork"),
            detail=f"{API_ERROR}{payload.error}" if name == "StopFailure" else tool,
            prompt=payload.prompt,
            by_person=kind is HookKind.PROMPT and not payload.prompt.startswith(_NOT_A_PERSON),
            # Not at BLOCKED: if it asks despite our approval, a rule of the user's says to ask.
            command=command if kind is HookKind.BEFORE_TOOL else "",
            outputs=[call.output() for call in payload.tool_calls if call.tool_name in _SHELLS],
            mcp_call=payload.tool_use_id if "hcom" in payload.tool_name else "",
            reads=_read_by(payload.tool_name, given) if kind is HookKind.BLOCKED else "",
            edits=[str(file)] if file else (),
            starts_subagent=kind is HookKind.BEFORE_TOOL and payload.tool_name == "Agent",
            running_subagents=None if tasks is None else [task.id for task in tasks],
            ask=ask,
            delays_dialog=bool(payload.agent_id),
            dialog_mark=mark(given),
            last_words=payload.last_assistant_message or "",
            tool_input=given,
            asked_with=suggestions,
        )

    def answer(self, event: HookEvent, reply: Reply) -> Mapping[str, object]:
        if reply.shown:
            return {"decision": "block", "reason": reply.shown}
        if reply.verdict and event.ask and event.name == _FORM:
            result = forms.result(event.ask, event.tool_input, reply.verdict)
            return {"hookSpecificOutput": {"hookEventName": _FORM, **result}}
        if reply.verdict and event.ask:
            decision = asking.decision(event.ask, event.tool_input, event.asked_with, reply.verdict)
            return event.specific_output(decision=decision)
        if reply.approve and event.reads:
            return event.specific_output(decision={"behavior": "allow"})
        # The user's own deny and ask rules still apply after this.
        allow = reply.approve and not event.tool_input.get("dangerouslyDisableSandbox")
        return event.specific_output(
            additionalContext=reply.context,
            updatedInput=reply.command and {**event.tool_input, "command": reply.command},
            permissionDecision=allow and "allow",
            permissionDecisionReason=allow and "hcom's auto_approve setting",
        )

    def parse_status_line(self, data: bytes) -> StatusLineInput:
        try:
            given = msgspec.json.decode(data.strip() or b"{}", type=ClaudeStatusLine)
        except (ValueError, RecursionError) as error:
            raise HcomError(
                f"the input is not what Claude Code gives a status line: {error}"
            ) from None
        cost = (given.cost or {}).get("total_cost_usd")
        window = tokens(given.context_window, "context_window_size")
        spent = running_total(given.session_id, cost, window)
        return StatusLineInput(given.session_id, given.cwd, spent)

    def probe(self, session: Session, since: float) -> HookKind | None:
        """Esc fires no hook, but each process keeps its state in a file beside the transcripts.

        That file says busy while any subagent runs, and then only the transcript tells. It says
        idle just before the hook that reports an API error, which must be given its time.
        """
        kind = super().probe(session, since) or _change_of_state(session, since, _HOOK_DUE_S)
        return kind or (HookKind.BLOCKED if _asks_with_no_hook(session, since) else None)

    def has_dropped(self, session: Session, mark: str) -> bool:
        """Esc before any answer puts the prompt back in the input box, and leaves no note."""
        if session.headless:
            return False
        rows = rows_after(session.transcript, mark)
        return not any(each.text for row in rows for each in transcript.turns_in(row))

    def was_answered(self, session: Session, event: HookEvent, since: float) -> bool:
        """While a second dialog is open the state stays as it is, and only a result tells."""
        if _change_of_state(session, since):
            return True
        return asking.has_result(event.transcript, event.tool_input, since)


def _read_by(tool: str, given: Mapping[str, Any]) -> str:
    pattern = str(given.get("pattern", ""))
    if tool == "Glob" and (".." in pattern or not re.fullmatch(r"[\w*][\w*/.-]*", pattern)):
        return ""  # It could lead out of `path`.
    return str(given.get({"Read": "file_path", "Grep": "path", "Glob": "path"}.get(tool, ""), ""))


def _state_file(session: Session) -> Path:
    return Path(session.transcript).parents[2] / "sessions" / f"{session.host}.json"


def _asks_with_no_hook(session: Session, since: float) -> bool:
    """As for a form, or an action that auto mode cannot check. A Notification comes 6 s late."""
    with contextlib.suppress(*UNREADABLE):
        path = _state_file(session)
        if time.time() - max(since, opened := path.stat().st_mtime) > _HOOK_DUE_S:
            match json.loads(path.read_bytes()):
                case {"status": "waiting", "waitingFor": "dialog open"}:
                    # Its user's menus are called that too. Its own opens as a call begins.
                    is_prompt = abs(opened - since) < _WITH_A_CALL_S
                    return is_prompt and transcript.ends_in_a_call(session.transcript)
                case {"status": "waiting", "waitingFor": what}:
                    return what in _WAITING_FOR
    return False


def _change_of_state(session: Session, since: float, idle_for: float = 0) -> HookKind | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        path = _state_file(session)
        if (changed := path.stat().st_mtime) > since:
            state = json.loads(path.read_bytes())
            if "status" not in state:
                _report_new_format(path)
            if not (idle_for and state["status"] == "idle" and time.time() - changed < idle_for):
                return _PROBED.get(state["status"])
    return None


@functools.lru_cache(64)
def _report_new_format(path: Path) -> None:
    """Once for each session. The file is undocumented."""
    words = f"{path} has no status, so an interrupted Claude Code may be shown as busy"
    logging.getLogger(__name__).warning(words)
