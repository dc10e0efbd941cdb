"""What the plugin's calls mean, and how they are answered."""

from collections.abc import Mapping, Sequence

from hcom.model_text import confirmed
from hcom.tools.events import API_ERROR, HookEvent, HookEvents, HookKind, HookPayload, Reply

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


class OpenCodePayload(HookPayload):
    transcript: str = ""
    prompt: str = ""
    tool: str = ""
    command: str = ""
    output: str = ""
    edits: Sequence[str] = ()
    error: str = _ESC


class OpenCodeEvents(HookEvents[OpenCodePayload]):
    kinds = _KINDS
    payload_type = OpenCodePayload
    context_limit = 40_000  # It cuts an MCP tool's result at 50 KiB.

    def size(self, words: str) -> int:
        """Bytes, but it also cuts at 2,000 lines."""
        return max(len(words.encode()), 25 * words.count("\n"))

    def translate(self, name: str, kind: HookKind, payload: OpenCodePayload) -> HookEvent:
        return HookEvent(
            kind,
            transcript=payload.transcript,
            takes_context=kind in (HookKind.START, HookKind.PROMPT, HookKind.AFTER_TOOL),
            continues=True,
            detail=payload.tool if payload.error == _ESC else f"{API_ERROR}{payload.error}",
            prompt=payload.prompt,
            by_person=kind is HookKind.PROMPT and not confirmed(payload.prompt),
            command=payload.command,
            outputs=[(payload.command, payload.output)] if kind in _RAN else (),
            edits=payload.edits,
        )

    def answer(self, event: HookEvent, reply: Reply) -> Mapping[str, object]:
        return {"context": reply.context, "approve": reply.approve}
