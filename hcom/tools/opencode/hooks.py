"""What the plugin's calls mean, and how they are answered."""

import msgspec

from hcom.service.wording import confirmed
from hcom.tools.base import Happening, Kind, Reply

_KINDS = {
    "SessionStart": Kind.START,
    "Prompt": Kind.PROMPT,
    "Responding": Kind.RESPONDING,
    "BeforeTool": Kind.BEFORE_TOOL,
    "Blocked": Kind.BLOCKED,
    "Unblocked": Kind.UNBLOCKED,
    "SubagentTool": Kind.TOOL_RAN,
    "AfterTool": Kind.AFTER_TOOL,
    "Idle": Kind.TURN_END,
    "Interrupted": Kind.INTERRUPTED,
}
_RAN = (Kind.TOOL_RAN, Kind.AFTER_TOOL)
_ESC = "MessageAbortedError"


class Payload(msgspec.Struct):
    session_id: str
    cwd: str = ""
    transcript: str = ""
    prompt: str = ""
    tool: str = ""
    command: str = ""
    output: str = ""
    edits: list[str] = []
    error: str = _ESC


def parse(event: str, data: bytes) -> Happening:
    kind = _KINDS.get(event)
    if not kind:
        raise ValueError(f"there is no hook {event[:100]!r}")
    payload = msgspec.json.decode(data, type=Payload)
    return Happening(
        kind,
        payload.session_id,
        payload.cwd,
        payload.transcript,
        takes_context=kind in (Kind.START, Kind.PROMPT, Kind.AFTER_TOOL),
        continues=True,
        detail=payload.tool if payload.error == _ESC else f"API error: {payload.error}",
        prompt=payload.prompt,
        by_person=kind is Kind.PROMPT and not confirmed(payload.prompt),
        command=payload.command,
        outputs=[(payload.command, payload.output)] if kind in _RAN else (),
        edits=payload.edits,
    )


def render(reply: Reply) -> str:
    return msgspec.json.encode({"context": reply.context, "approve": reply.approve}).decode()
