"""Codex's hooks: which ones hcom installs, what they mean, and how they are answered.

Codex has its user review every hook that is new or changed, so nothing in one varies by agent.
"""

import re
import shlex
from typing import Any

import msgspec

from hcom.tools import shell
from hcom.tools.base import QUICK_S, UNTIL_ENDED, Happening, Kind, Reply

# Codex allows no more to a hook that runs as a turn or a session is cut off, in seconds.
PARTING_S = 3

_KINDS = {
    "SessionStart": Kind.START,
    "SubagentStart": Kind.START,
    "UserPromptSubmit": Kind.PROMPT,
    "PreToolUse": Kind.BEFORE_TOOL,
    "PermissionRequest": Kind.BLOCKED,
    "PostToolUse": Kind.AFTER_TOOL,
    "Stop": Kind.TURN_END,
    "SubagentStop": Kind.TURN_END,
    "Interrupt": Kind.INTERRUPTED,
    "SessionEnd": Kind.END,
}
# No hook fires when the user approves something. The courier sees it, and reports it as this.
ANSWERED = "Answered"
_ADD_CONTEXT = (Kind.START, Kind.PROMPT, Kind.AFTER_TOOL)
_TIMEOUTS = {Kind.TURN_END: UNTIL_ENDED, Kind.INTERRUPTED: PARTING_S, Kind.END: PARTING_S}
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
_PATCH_APPLIED = "Success. Updated the following files"


def table(hcom: str, *, standing: bool) -> dict[str, list[Any]]:
    """The `hooks` of a launch, or with `standing` of hooks.json."""

    def handler(event: str, timeout: int) -> dict[str, object]:
        words = [hcom, "hook", "codex", event, *(["--standing"] if standing else [])]
        return {"type": "command", "command": shlex.join(words), "timeout": timeout}

    hooks: dict[str, list[Any]] = {}
    for event, kind in _KINDS.items():
        handlers = [handler(event, _TIMEOUTS.get(kind, QUICK_S))]
        if kind in _ADD_CONTEXT:  # Otherwise Codex cuts it at 2,500 tokens.
            handlers[0]["additionalContextLimit"] = 0
        if event in ("SessionStart", "Stop"):
            handlers.append(handler("courier", UNTIL_ENDED) | {"async": True})
        # A launched agent ends with its process, and not with a thread that /new left behind.
        if standing or kind is not Kind.END:
            hooks[event] = [{"hooks": handlers}]
    return hooks


class Payload(msgspec.Struct):
    session_id: str
    hook_event_name: str = ""
    cwd: str = ""
    transcript_path: str | None = ""
    agent_id: str = ""
    prompt: str = ""
    tool_name: str = ""
    tool_input: Any = None
    tool_response: Any = None


_decoder = msgspec.json.Decoder(Payload)


def parse(event: str, data: bytes) -> Happening | None:
    kind = Kind.UNBLOCKED if event == ANSWERED else _KINDS.get(event)
    if not kind:
        raise ValueError(f"there is no hook {event[:100]!r}")
    payload = _decoder.decode(data)
    payload.hook_event_name = event
    if payload.transcript_path is None:
        return None  # A side conversation, which is thrown away.
    tool, given = payload.tool_name, payload.tool_input
    source = str(given.get("command", "")) if isinstance(given, dict) else ""
    command = shell.of_mcp_tool(tool)
    ran = kind is Kind.AFTER_TOOL and tool == "Bash"
    patched = tool == "apply_patch" and _PATCH_APPLIED in str(payload.tool_response)
    return Happening(
        kind,
        payload.session_id,
        payload.cwd,
        payload.transcript_path,
        payload.agent_id,
        takes_context=kind in (*_ADD_CONTEXT, Kind.TURN_END),
        detail=tool,
        prompt=payload.prompt,
        by_person=kind is Kind.PROMPT and not payload.agent_id,
        command=source if tool == "Bash" else command,
        outputs=[(source, str(payload.tool_response))] if ran else (),
        edits=[path.strip() for path in _PATCHED.findall(source)] if patched else (),
        payload=payload,
    )


def render(happening: Happening, reply: Reply) -> str:
    payload = happening.payload
    assert isinstance(payload, Payload)
    output: dict[str, object]
    if happening.kind is Kind.BLOCKED and reply.approve:  # What a rule forbids never gets here.
        output = {"decision": {"behavior": "allow"}}
    elif not reply.context:
        return ""
    elif happening.kind is Kind.TURN_END:
        return msgspec.json.encode({"decision": "block", "reason": reply.context}).decode()
    else:
        output = {"additionalContext": reply.context}
    answer = {"hookSpecificOutput": {"hookEventName": payload.hook_event_name, **output}}
    return msgspec.json.encode(answer).decode()
