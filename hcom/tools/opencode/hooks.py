"""What the plugin's calls mean, and how they are answered."""

from collections.abc import Mapping, Sequence
from typing import Any

from hcom.model_text import confirmed
from hcom.tools import asking
from hcom.tools.asking import Answering, Ask, AskKind
from hcom.tools.events import API_ERROR, HookEvent, HookEvents, HookKind, HookPayload, Reply

_KINDS = {
    "SessionStart": HookKind.START,
    "Prompt": HookKind.PROMPT,
    "Responding": HookKind.RESPONDING,
    "BeforeTool": HookKind.BEFORE_TOOL,
    "Blocked": HookKind.BLOCKED,
    "Unblocked": HookKind.UNBLOCKED,
    "ToolRan": HookKind.TOOL_RAN,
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
    # The model's last message, or the error's.
    words: str = ""
    # The properties of `permission.asked` or `question.asked`.
    request: Mapping[str, Any] = {}


def _ask(request: Mapping[str, Any]) -> Ask:
    if "questions" in request:
        return asking.questions("question", request["questions"], "multiple")
    facts, patterns = request.get("metadata") or {}, request.get("patterns") or []
    key = next((each for each in ("command", "diff") if each in facts), "")
    # `files` repeats the diff, for each file.
    detail = asking.described(facts[key] if key else "\n".join(patterns), facts, key, "files")
    summary = facts.get("command") or ", ".join(patterns)
    tool, always = request["permission"], ", ".join(request.get("always") or ())
    return Ask(AskKind.PERMISSION, tool, summary, detail, for_session=always and f"{tool} {always}")


class OpenCodeEvents(HookEvents[OpenCodePayload]):
    kinds = _KINDS
    payload_type = OpenCodePayload
    context_limit = 40_000  # It cuts an MCP tool's result at 50 KiB.
    answering = Answering.BY_COURIER

    def size(self, words: str) -> int:
        """Bytes, but it also cuts at 2,000 lines."""
        return max(len(words.encode()), 25 * words.count("\n"))

    def translate(self, name: str, kind: HookKind, payload: OpenCodePayload) -> HookEvent:
        words = payload.words
        if kind is HookKind.INTERRUPTED:
            words = "" if payload.error == _ESC else f"{API_ERROR}{words or payload.error}"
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
            ask=_ask(payload.request) if payload.request else None,
            last_words=words,
        )

    def answer(self, event: HookEvent, reply: Reply) -> Mapping[str, object]:
        if verdict := reply.verdict:
            if verdict.allows:
                how = "always" if verdict.for_session else "once"
                return {"reply": how, "answers": verdict.answers}
            # A rejection with no message would end the turn.
            return {"reply": "reject", "message": verdict.refusal, "reason": verdict.reason}
        return {"context": reply.context, "approve": reply.approve}
