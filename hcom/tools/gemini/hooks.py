"""Gemini CLI's hooks: which ones hcom installs, what they mean, and how they are answered."""

import shlex
from typing import Any

import msgspec

from hcom.tools.base import HookEvent, HookKind, Reply
from hcom.tools.gemini import resuming

SHELL, DELEGATE = "run_shell_command", "invoke_agent"
EDITORS = ("write_file", "replace")
QUICK_MS = 10_000
# The longest timer that Node has, 24 days. The daemon ends the wait.
UNTIL_ENDED_MS = 2**31 - 1

# SessionEnd is left out: it also fires when Gemini CLI restarts itself.
_KINDS = {
    "SessionStart": HookKind.START,
    "PreCompress": HookKind.START,
    "BeforeAgent": HookKind.PROMPT,
    "BeforeTool": HookKind.BEFORE_TOOL,
    "Notification": HookKind.BLOCKED,
    "AfterTool": HookKind.AFTER_TOOL,
    "AfterAgent": HookKind.TURN_END,
}
_NOT_A_PERSON = ("[hcom]", "[#", "User steering update:", "System: ")


def table(hcom: str) -> dict[str, list[Any]]:
    def group(event: str) -> dict[str, Any]:
        command = f"{shlex.quote(hcom)} hook gemini {event}"
        timeout = UNTIL_ENDED_MS if event == "AfterAgent" else QUICK_MS
        handler = {"name": "hcom", "type": "command", "command": command, "timeout": timeout}
        # The automatic PreCompress fires before every request, whether or not it compresses.
        return {"hooks": [handler]} | ({"matcher": "manual"} if event == "PreCompress" else {})

    return {event: [group(event)] for event in _KINDS}


class Response(msgspec.Struct):
    error: object = None
    told: object = msgspec.field(default="", name="llmContent")


class GeminiPayload(msgspec.Struct):
    session_id: str
    hook_event_name: str = ""
    cwd: str = ""
    transcript_path: str = ""
    prompt: str = ""
    notification_type: str = "ToolPermission"
    tool_name: str = ""
    tool_input: dict[str, Any] = {}
    tool_response: Response = msgspec.field(default_factory=Response)


def parse(event: str, data: bytes) -> HookEvent | None:
    kind = _KINDS.get(event)
    if not kind:
        raise ValueError(f"there is no hook {event[:100]!r}")
    payload = msgspec.json.decode(data, type=GeminiPayload)
    payload.hook_event_name = event
    if payload.notification_type != "ToolPermission":
        return None
    transcript = payload.transcript_path
    if kind in (HookKind.START, HookKind.PROMPT):
        transcript = resuming.real_transcript(transcript, payload.session_id)
    if kind is HookKind.PROMPT and transcript != payload.transcript_path:
        resuming.wait_for_history(transcript)
    tool, prompt = payload.tool_name, payload.prompt
    given = {} if payload.tool_response.error else payload.tool_input
    path = kind is HookKind.AFTER_TOOL and tool in EDITORS and given.get("file_path")
    command = str(given.get("command", "")) if tool == SHELL else ""
    output = str(payload.tool_response.told).replace("Output: ", "", 1)
    return HookEvent(
        kind,
        payload.session_id,
        payload.cwd,
        transcript,
        # What a resumed session is told at its start is lost in the swap.
        takes_context=kind in (HookKind.PROMPT, HookKind.AFTER_TOOL, HookKind.TURN_END),
        continues=True,
        delegates=tool == DELEGATE,
        detail=tool if kind is HookKind.BEFORE_TOOL else "",
        prompt=prompt,
        by_person=kind is HookKind.PROMPT and not prompt.startswith(_NOT_A_PERSON),
        command=command,
        outputs=[(command, output)] if command and kind is HookKind.AFTER_TOOL else (),
        edits=[str(path)] if path else (),
        payload=payload,
    )


def render(happening: HookEvent, reply: Reply) -> str:
    """A hook cannot approve a command here: `policy` does that."""
    assert isinstance(happening.payload, GeminiPayload)
    if not reply.context:
        return ""
    output = {
        "hookEventName": happening.payload.hook_event_name,
        "additionalContext": reply.context,
    }
    if happening.kind is HookKind.TURN_END:
        return msgspec.json.encode({"decision": "deny", "reason": reply.context}).decode()
    return msgspec.json.encode({"hookSpecificOutput": output}).decode()
