"""Codex's hooks: which ones hcom installs, what they mean, and how they are answered.

Codex has its user review every hook that is new or changed, so nothing in one varies by agent.
"""

import re
from collections.abc import Mapping
from typing import Any

from hcom.tools import own_command, shell
from hcom.tools.asking import Answering
from hcom.tools.codex import asking, transcript
from hcom.tools.events import HookEvent, HookEvents, HookKind, HookPayload, Reply
from hcom.tools.installing import QUICK_S, UNTIL_ENDED

# The longest timeout, in seconds, that Codex allows its Interrupt and SessionEnd hooks.
CUT_OFF_S = 3

_KINDS = {
    "SessionStart": HookKind.START,
    "SubagentStart": HookKind.START,
    "UserPromptSubmit": HookKind.PROMPT,
    "PreToolUse": HookKind.BEFORE_TOOL,
    "PermissionRequest": HookKind.BLOCKED,
    "PostToolUse": HookKind.AFTER_TOOL,
    "Stop": HookKind.TURN_END,
    "SubagentStop": HookKind.TURN_END,
    "Interrupt": HookKind.INTERRUPTED,
    "SessionEnd": HookKind.END,
}
# No hook fires when the user approves something. The courier sees it, and reports it as this.
ANSWERED = "Answered"
# A hook that waited would keep the dialog from the terminal, so the courier brings requests too.
ASKED = "Asked"
# What the reason for a denial begins with, when it is added to the turn as a prompt.
_TOLD = "[hcom] "
_ADD_CONTEXT = (HookKind.START, HookKind.PROMPT, HookKind.AFTER_TOOL)
_TIMEOUTS = {
    HookKind.TURN_END: UNTIL_ENDED,
    HookKind.INTERRUPTED: CUT_OFF_S,
    HookKind.END: CUT_OFF_S,
}
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
_PATCH_APPLIED = "Success. Updated the following files"


def table(hcom: str, *, standing: bool) -> dict[str, list[Any]]:
    """The `hooks` of a launch, or with `standing` of hooks.json."""

    def handler(event: str, timeout: int) -> dict[str, object]:
        words = ["hook", "codex", event]
        words = own_command.argv(hcom, *words, "--standing") if standing else [hcom, *words]
        return {"type": "command", "command": own_command.line(words), "timeout": timeout}

    hooks: dict[str, list[Any]] = {}
    for event, kind in _KINDS.items():
        handlers = [handler(event, _TIMEOUTS.get(kind, QUICK_S))]
        if kind in _ADD_CONTEXT:  # Otherwise Codex cuts it at 2,500 tokens.
            handlers[0]["additionalContextLimit"] = 0
        if event in ("SessionStart", "Stop"):
            handlers.append(handler("courier", UNTIL_ENDED) | {"async": True})
        # A launch omits SessionEnd, which also fires for the thread that /new leaves behind.
        if standing or kind is not HookKind.END:
            hooks[event] = [{"hooks": handlers}]
    return hooks


class CodexPayload(HookPayload):
    transcript_path: str | None = ""
    agent_id: str = ""
    prompt: str = ""
    tool_name: str = ""
    tool_input: Any = None
    tool_response: Any = None
    last_assistant_message: str | None = None
    # In ASKED: the app server's request.
    method: str = ""
    params: Mapping[str, Any] = {}


class CodexEvents(HookEvents[CodexPayload]):
    kinds = _KINDS | {ANSWERED: HookKind.UNBLOCKED, ASKED: HookKind.BLOCKED}
    payload_type = CodexPayload
    # Codex cuts a Stop hook's reason at about this length.
    context_limit = 9_000
    was_interrupted = staticmethod(transcript.ended_since)  # An API error fires no hook.
    error_in = staticmethod(transcript.last_error)
    answering = Answering.BY_COURIER

    def translate(self, name: str, kind: HookKind, payload: CodexPayload) -> HookEvent | None:
        if payload.transcript_path is None:
            return None  # A side conversation, which is thrown away.
        if name == ASKED:
            request = payload.method, payload.params
            ask = asking.ask(*request)
            return HookEvent(kind, subagent=payload.agent_id, ask=ask, asked_with=request)
        typed = not (payload.agent_id or payload.prompt.startswith(_TOLD))
        tool, given = payload.tool_name, payload.tool_input
        source = str(given.get("command", "")) if isinstance(given, dict) else ""
        command = shell.of_mcp_tool(tool)
        ran = kind is HookKind.AFTER_TOOL and tool == "Bash"
        patched = tool == "apply_patch" and _PATCH_APPLIED in str(payload.tool_response)
        return HookEvent(
            kind,
            transcript=payload.transcript_path,
            subagent=payload.agent_id,
            takes_context=kind in (*_ADD_CONTEXT, HookKind.TURN_END),
            starts_subagent=kind is HookKind.BEFORE_TOOL and tool.endswith("spawn_agent"),
            detail=tool,
            prompt=payload.prompt,
            by_person=kind is HookKind.PROMPT and typed,
            command=source if tool == "Bash" else command,
            outputs=[(source, str(payload.tool_response))] if ran else (),
            edits=[path.strip() for path in _PATCHED.findall(source)] if patched else (),
            last_words=payload.last_assistant_message or "",
        )

    def answer(self, event: HookEvent, reply: Reply) -> Mapping[str, object]:
        if verdict := reply.verdict:
            method, params = event.asked_with
            tell = f"{_TOLD}{verdict.refusal}" if verdict.reason else ""
            return {"result": asking.result(method, params, verdict), "tell": tell}
        if event.kind is HookKind.BLOCKED and reply.approve:  # What a rule forbids never gets here.
            return event.specific_output(decision={"behavior": "allow"})
        if event.kind is HookKind.TURN_END and reply.context:
            return {"decision": "block", "reason": reply.context}
        return event.specific_output(additionalContext=reply.context)
