"""What Qwen Code's hooks mean, and the calls that its courier adds to them."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from hcom import platform
from hcom.model_text import DOORBELL, confirmed
from hcom.tools import asking, own_command
from hcom.tools.asking import Answering, Ask, AskKind, Dialog
from hcom.tools.events import (
    API_ERROR,
    UNREADABLE,
    HookEvent,
    HookEvents,
    HookKind,
    HookPayload,
    Reply,
)
from hcom.tools.installing import QUICK_S
from hcom.tools.qwen.courier import idle_mark
from hcom.tools.session import Session
from hcom.tools.transcripts import is_after, rows_after

Fields = Mapping[str, Any]
_HOOKS = {
    "SessionStart": HookKind.START,
    "UserPromptSubmit": HookKind.PROMPT,
    "PermissionRequest": HookKind.BLOCKED,
    "PreToolUse": HookKind.BEFORE_TOOL,  # After any approval.
    "PostToolBatch": HookKind.AFTER_TOOL,
    "Stop": HookKind.TURN_END,
    "SubagentStart": HookKind.START,
    "SubagentStop": HookKind.TURN_END,
    "StopFailure": HookKind.INTERRUPTED,
    "SessionEnd": HookKind.MODE,  # The agent ends with its process.
}
_COURIERS = {
    "Ask": HookKind.BLOCKED,
    "Responding": HookKind.RESPONDING,
    "Cancelled": HookKind.INTERRUPTED,
}
# What SubagentStart adds reaches only a subagent whose own prompt has a place for it.
_ADD_CONTEXT = (HookKind.START, HookKind.PROMPT, HookKind.AFTER_TOOL)
_SHELL, _MCP = "run_shell_command", "mcp__hcom__"
# Nothing in an MCP call tells a subagent from its parent.
_BY_SHELL = "These tools act for your parent. Run `hcom` in the shell, where it acts for you."
# Qwen Code does not wait for StopFailure, which must be heard before its idleness is.
_FAILURE_WAIT_S = 0.7
# Shift-Tab fires no hook, so only the mode that it ends in is sure to be its user's last choice.
_NOT_FINAL = "unknown"
_UNTIL_ENDED_MS = 2**31 - 1  # It takes 1,000 or more for milliseconds.


def table(hcom: str, *flags: str) -> dict[str, list[Any]]:
    def handler(name: str) -> Fields:
        line = own_command.line(own_command.argv(hcom, "hook", "qwen", name, *flags))
        timeout = _UNTIL_ENDED_MS if name == "PermissionRequest" else QUICK_S
        shell = {"shell": "powershell"} if platform.WINDOWS else {}  # Its default there is cmd.
        return {"type": "command", "command": line, "timeout": timeout} | shell

    idle = {"Notification": [{"matcher": "idle_prompt", "hooks": [handler("idle")]}]}
    return {name: [{"hooks": [handler(name)]}] for name in _HOOKS} | idle


class QwenPayload(HookPayload):
    transcript_path: str = ""
    agent_id: str = ""
    prompt: str = ""
    reason: str = ""
    permission_mode: str = ""
    tool_name: str = ""
    tool_input: Mapping[str, Any] = msgspec.field(default_factory=dict)
    tool_calls: Sequence[Fields] = ()
    background_tasks: Sequence[Fields] | None = None
    last_assistant_message: str = ""
    error: str = ""
    error_details: str = ""


def _ask(tool: str, given: Fields) -> Ask:
    if tool == "exit_plan_mode":
        return Ask(AskKind.PLAN, tool, "A plan", asking.described(given["plan"], given, "plan"))
    if tool == "ask_user_question":
        why = "hcom cannot pass an answer to Qwen Code"
        return Ask(AskKind.PERMISSION, tool, tool, asking.described("", given), incomplete=why)
    return asking.tool_call(tool, given)


def _output(call: Fields) -> str:
    """It puts a label before the first line."""
    parts = (call.get("tool_response") or {}).get("response_parts") or ()
    results = [each.get("functionResponse", {}).get("response", {}) for each in parts]
    words = "\n".join(str(value) for each in results for value in each.values())
    return words.replace("\nOutput: ", "\n", 1)


def _is_an_outcome(row: Fields) -> bool:
    match row:
        case {"type": "assistant", "message": {"parts": list(parts)}}:
            return not all(each.get("thought") for each in parts)
        case {"systemPayload": {"uiEvent": {"event.name": "qwen-code.api_error"}}}:
            return True
    return False


def _dialog(screen: str) -> Dialog | None:
    flush = "\n".join(map(str.lstrip, screen.splitlines()))
    return asking.dialog(flush, "Approval requested by", "Yes, allow once", "No")


class QwenEvents(HookEvents[QwenPayload]):
    kinds = _HOOKS | _COURIERS
    payload_type = QwenPayload
    context_limit = 16_000
    escapes_angles = takes_up_results = True
    answering = Answering.BY_COURIER
    dialog = staticmethod(_dialog)

    def translate(self, name: str, kind: HookKind, payload: QwenPayload) -> HookEvent | None:
        calls = payload.tool_calls
        if kind is HookKind.PROMPT and not payload.prompt.strip():
            return None  # It fires again for the results of tools.
        if kind is HookKind.AFTER_TOOL and all(each["status"] == "cancelled" for each in calls):
            kind = HookKind.TOOL_RAN  # The model is not about to read these results.
        failure = payload.error and f"{API_ERROR}{payload.error_details or payload.error}"
        tasks = payload.background_tasks if name == "Stop" and not payload.agent_id else None
        shell = payload.tool_name == _SHELL
        asks_to_read = name == "PermissionRequest" and payload.tool_name == "read_file"
        # A subagent's request is not among the events that the courier reads.
        by_hook = name == "PermissionRequest" and bool(payload.agent_id)
        is_wake = DOORBELL in payload.prompt or confirmed(payload.prompt)
        is_news = payload.prompt.startswith("<task-notification")
        is_leaving = name == "SessionEnd" and payload.reason != "clear"
        return HookEvent(
            kind,
            transcript="" if payload.agent_id else payload.transcript_path,
            subagent=payload.agent_id,
            mode=payload.permission_mode.replace("_", "-") if is_leaving else _NOT_FINAL,
            running_subagents=None if tasks is None else [each["id"] for each in tasks],
            takes_context=name != "SubagentStart" and kind in _ADD_CONTEXT,
            continues=True,
            detail=f"{API_ERROR}{payload.error}" if failure else payload.tool_name,
            prompt=payload.prompt,
            by_person=kind is HookKind.PROMPT and not (is_wake or is_news),
            command=payload.tool_input.get("command", "") if shell else "",
            reads=payload.tool_input.get("file_path", "") if asks_to_read else "",
            outputs=[
                (each["tool_input"].get("command", ""), _output(each))
                for each in calls
                if each["tool_name"] == _SHELL
            ],
            edits=[
                each["tool_input"]["file_path"]
                for each in calls
                if each["tool_name"] in ("edit", "write_file") and each["status"] == "success"
            ],
            ask=_ask(payload.tool_name, payload.tool_input) if name == "Ask" or by_hook else None,
            delays_dialog=by_hook,
            dialog_mark=asking.mark(payload.tool_input),
            last_words=failure or payload.last_assistant_message,
        )

    @property
    def has_probe(self) -> bool:
        return True

    def probe(self, session: Session, since: float) -> HookKind | None:
        """Esc fires no hook of its own, so it shows as idleness that no Stop came before."""
        with contextlib.suppress(*UNREADABLE):
            at = idle_mark(session.host).read_text("utf-8")
            if is_after(at, since) and not is_after(at, time.time() - _FAILURE_WAIT_S):
                return HookKind.INTERRUPTED
        return None

    def has_dropped(self, session: Session, mark: str) -> bool:
        """Esc before any answer puts the prompt back in the input box. An error does not."""
        if session.headless:
            return False
        return not any(map(_is_an_outcome, rows_after(session.transcript, mark)))

    def answer(self, event: HookEvent, reply: Reply) -> Mapping[str, object]:
        if (verdict := reply.verdict) and event.delays_dialog:
            decision = {"behavior": "allow" if verdict.allows else "deny"}
            return event.specific_output(decision=decision | {"message": verdict.refusal})
        if verdict:
            return {"allows": verdict.allows, "message": verdict.refusal}
        if event.subagent and event.kind is HookKind.BEFORE_TOOL and event.detail.startswith(_MCP):
            return event.specific_output(
                permissionDecision="deny", permissionDecisionReason=_BY_SHELL
            )
        if event.kind is HookKind.BLOCKED:
            return event.specific_output(decision=reply.approve and {"behavior": "allow"})
        return event.specific_output(additionalContext=reply.context)
