"""Claude Code's hooks: which ones hcom installs, what they mean, and how they are answered."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec

from hcom.tools import shell
from hcom.tools.base import QUICK_S, UNTIL_ENDED, HookEvent, HookKind, Reply

# The plugin's MCP server, and what its tools' names begin with.
SERVER = "hcom"
MCP_TOOLS = f"mcp__plugin_hcom_{SERVER}"
EDITORS = ("Edit", "Write", "MultiEdit", "NotebookEdit")
# Claude Code spends longer on a hook than on one of these, so their start is not reported.
_INSTANT = (*EDITORS, "Read", "Glob", "Grep")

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
# Frequent hooks that never wait, and the fields that they need.
_FOR_THE_RESIDENT = {
    "UserPromptSubmit": ("prompt",),
    "MessageDisplay": (),
    "PreToolUse": ("tool_name", "tool_input", "tool_use_id"),
    "PostToolUse": ("tool_name", "tool_input"),
    "PostToolBatch": ("tool_calls",),
}
_TAKE_CONTEXT = (HookKind.START, HookKind.PROMPT, HookKind.AFTER_TOOL, HookKind.TURN_END)
# Prompts that Claude Code makes up itself.
_NOT_A_PERSON = ("<cross-session-message", "<task-notification>")


def table(hcom: str, *, standing: bool = False, resident: bool = False) -> dict[str, list[Any]]:
    """The `hooks` of a plugin or, with `standing`, of a settings file."""

    def process(event: str, timeout: int, more: Mapping[str, object]) -> dict[str, object]:
        args = ["hook", "claude", event, *(["--standing"] if standing else [])]
        return {"type": "command", "command": hcom, "args": args, "timeout": timeout, **more}

    def handler(event: str) -> dict[str, object]:
        if not (resident and event in _FOR_THE_RESIDENT):
            return process(
                event, UNTIL_ENDED if _KINDS[event] is HookKind.TURN_END else QUICK_S, {}
            )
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
    # Each exits at once unless it is needed, so a courier that has died is replaced.
    labels = {"rewakeMessage": "Mail", "rewakeSummary": "Mail from hcom"}
    rewake = process("rewake", UNTIL_ENDED, {"asyncRewake": True, **labels})
    courier = process("courier", UNTIL_ENDED, {"async": True})
    hooks["SessionStart"][0]["hooks"] += [rewake] if resident else [rewake, courier]
    for event in ("Stop", "StopFailure"):
        hooks[event][0]["hooks"] += [rewake, courier]
    if standing:
        hooks[_SLASH] = [{"matcher": "hcom", "hooks": [process(_SLASH, QUICK_S, {})]}]
    return hooks


class Task(msgspec.Struct):
    id: str = ""


class ToolCall(msgspec.Struct):
    tool_name: str = ""
    tool_input: dict[str, Any] = {}
    # Decoded only for Bash: it may be a whole PDF.
    tool_response: msgspec.Raw = msgspec.Raw(b'""')


class ClaudePayload(msgspec.Struct):
    session_id: str
    hook_event_name: str = ""
    cwd: str = ""
    transcript_path: str = ""
    agent_id: str = ""
    source: str = ""
    reason: str = ""
    prompt: str = ""
    tool_name: str = ""
    tool_input: dict[str, Any] = {}
    tool_use_id: str = ""
    tool_calls: list[ToolCall] = []
    error: str = ""
    command_args: str = ""
    background_tasks: list[Task] | None = None


_decoder = msgspec.json.Decoder(ClaudePayload)


def parse(event: str, data: bytes) -> HookEvent | None:
    if event == _SLASH:
        typed = _decoder.decode(data)
        return HookEvent(HookKind.SHOW_BOARD, cwd=typed.cwd, prompt=typed.command_args.strip())
    kind = _KINDS.get(event)
    if not kind:
        raise ValueError(f"there is no hook {event[:100]!r}")
    payload = _decoder.decode(data)
    payload.hook_event_name = event
    if kind is HookKind.END and payload.reason in ("clear", "resume"):
        return None  # The process goes on with another session.
    transcript, given = payload.transcript_path, payload.tool_input
    if payload.agent_id and transcript:
        folder = os.path.join(transcript.removesuffix(".jsonl"), "subagents")
        transcript = os.path.join(folder, f"agent-{payload.agent_id}.jsonl")
    edited = payload.tool_name in EDITORS and kind is HookKind.TOOL_RAN
    path = edited and (given.get("file_path") or given.get("notebook_path"))
    tool = payload.tool_name.rpartition("__")[2]
    command = shell.of_mcp_tool(payload.tool_name)
    if payload.tool_name == "Bash":
        command = str(given.get("command", ""))
    tasks = payload.background_tasks if event == "Stop" else None
    return HookEvent(
        kind,
        payload.session_id,
        payload.cwd,
        transcript,
        payload.agent_id,
        takes_context=kind in _TAKE_CONTEXT,
        continues=payload.source in ("clear", "resume", "fork"),
        detail=f"API error: {payload.error}" if event == "StopFailure" else tool,
        prompt=payload.prompt,
        by_person=kind is HookKind.PROMPT and not payload.prompt.startswith(_NOT_A_PERSON),
        # A question that comes in spite of approval is the user's own rule, and theirs to answer.
        command=command if kind is HookKind.BEFORE_TOOL else "",
        outputs=[
            (str(call.tool_input.get("command", "")), str(msgspec.json.decode(call.tool_response)))
            for call in payload.tool_calls
            if call.tool_name == "Bash"
        ],
        mcp_call=payload.tool_use_id if "hcom" in payload.tool_name else "",
        edits=[str(path)] if path else (),
        running_subagents=None if tasks is None else [task.id for task in tasks],
        payload=payload,
    )


def render(happening: HookEvent, reply: Reply) -> str:
    if reply.shown:
        return msgspec.json.encode({"decision": "block", "reason": reply.shown}).decode()
    payload = happening.payload
    assert isinstance(payload, ClaudePayload)
    output: dict[str, object] = {}
    if reply.context:
        output["additionalContext"] = reply.context
    if reply.command:
        output["updatedInput"] = payload.tool_input | {"command": reply.command}
    # The user's own deny and ask rules still apply after this.
    if reply.approve and not payload.tool_input.get("dangerouslyDisableSandbox"):
        output["permissionDecision"] = "allow"
        output["permissionDecisionReason"] = "hcom's auto_approve setting"
    if not output:
        return ""
    answer = {"hookSpecificOutput": {"hookEventName": payload.hook_event_name, **output}}
    return msgspec.json.encode(answer).decode()
