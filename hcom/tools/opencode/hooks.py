"""What the plugin's calls mean, and how they are answered."""

import msgspec

from hcom.model_text import confirmed
from hcom.tools.base import HookEvent, HookKind, Reply

_KINDS = {
    "SessionStart": HookKind.START,
    "Prompt": HookKind.PROMPT,
    "Responding": HookKind.RESPONDING,
    "BeforeTool": HookKind.BEFORE_TOOL,
    "Blocked": HookKind.BLOCKED,
    "Unblocked": HookKind.UNBLOCKED,
    "SubagentTool": HookKind.TOOL_RAN,
    "AfterTool": HookKind.AFTER_TOOL,
    "Idle": HookKind.TURN_END,
    "Interrupted": HookKind.INTERRUPTED,
}
_RAN = (HookKind.TOOL_RAN, HookKind.AFTER_TOOL)
_ESC = "MessageAbortedError"


class OpenCodePayload(msgspec.Struct):
    session_id: str
    cwd: str = ""
    transcript: str = ""
    prompt: str = ""
    tool: str = ""
    command: str = ""
    output: str = ""
    edits: list[str] = []
    error: str = _ESC


def parse(event: str, data: bytes) -> HookEvent:
    kind = _KINDS.get(event)
    if not kind:
        raise ValueError(f"there is no hook {event[:100]!r}")
    payload = msgspec.json.decode(data, type=OpenCodePayload)
    return HookEvent(
        kind,
        payload.session_id,
        payload.cwd,
        payload.transcript,
        takes_context=kind in (HookKind.START, HookKind.PROMPT, HookKind.AFTER_TOOL),
        continues=True,
        detail=payload.tool if payload.error == _ESC else f"API error: {payload.error}",
        prompt=payload.prompt,
        by_person=kind is HookKind.PROMPT and not confirmed(payload.prompt),
        command=payload.command,
        outputs=[(payload.command, payload.output)] if kind in _RAN else (),
        edits=payload.edits,
    )


def render(reply: Reply) -> str:
    return msgspec.json.encode({"context": reply.context, "approve": reply.approve}).decode()
