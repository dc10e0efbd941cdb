"""Gemini CLI's hooks: which ones hcom installs, what they mean, and how they are answered."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from hcom.platform import processes
from hcom.tools import asking, own_command
from hcom.tools.asking import Ask, AskKind, Dialog
from hcom.tools.events import HookEvent, HookEvents, HookKind, HookPayload, Reply
from hcom.tools.gemini import resuming, transcript
from hcom.tools.session import Session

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
_CANCELLED = re.compile(r"(<untrusted_context>\s*)?Command was cancelled by user")
_NOT_A_PERSON = ("[hcom]", "[#", "User steering update:", "System: ")


def table(hcom: str) -> dict[str, list[Any]]:
    def group(event: str) -> dict[str, Any]:
        command = own_command.line(own_command.argv(hcom, "hook", "gemini", event))
        timeout = UNTIL_ENDED_MS if event == "AfterAgent" else QUICK_MS
        handler = {"name": "hcom", "type": "command", "command": command, "timeout": timeout}
        # The automatic PreCompress fires before every request, whether or not it compresses.
        return {"hooks": [handler]} | ({"matcher": "manual"} if event == "PreCompress" else {})

    return {event: [group(event)] for event in _KINDS}


class Response(msgspec.Struct):
    error: object = None
    told: object = msgspec.field(default="", name="llmContent")


class GeminiPayload(HookPayload):
    transcript_path: str = ""
    prompt: str = ""
    notification_type: str = "ToolPermission"
    details: Mapping[str, Any] = {}
    tool_name: str = ""
    tool_input: Mapping[str, Any] = {}
    tool_response: Response = msgspec.field(default_factory=Response)


def _ask(details: Mapping[str, Any]) -> Ask:
    match details:
        case {"type": "exec", "command": str(command)}:
            return Ask(AskKind.PERMISSION, SHELL, command, command)
        case {"type": "edit", "filePath": str(path), "fileDiff": str(diff)}:
            return Ask(AskKind.PERMISSION, "edit", path, diff)
    what = str(details.get("type", ""))
    kind = {"ask_user": AskKind.QUESTION, "exit_plan_mode": AskKind.PLAN}.get(what)
    title, detail = str(details.get("title", "")), asking.described("", details, "type")
    return Ask(kind or AskKind.PERMISSION, what, title, detail)


def _dialog(screen: str) -> Dialog | None:
    return asking.dialog(screen, "╭", "Allow once", r"No, suggest changes \(esc\)")


class GeminiEvents(HookEvents[GeminiPayload]):
    kinds = _KINDS
    payload_type = GeminiPayload
    # Of a long tool result, with our text at its end, it keeps the last 32,000 characters.
    context_limit = 24_000
    escapes_angles = drops_whole_turns = True
    was_interrupted = staticmethod(transcript.was_cut_short)
    error_in = staticmethod(transcript.last_error)
    dialog = staticmethod(_dialog)

    def __init__(self) -> None:
        self._searched: dict[str, int] = {}  # How many bytes of each transcript.

    def _was_compressed(self, path: str) -> bool:
        """Since the last hook. After a restart of the daemon, it may repeat an old yes."""
        found = False
        with contextlib.suppress(OSError), open(path, "rb") as file:
            file.seek(self._searched.get(path, 0))
            for line in file:
                if line.endswith(b"\n"):
                    found |= f'"content":[{{"text":"{transcript.COMPRESSED}"}}]'.encode() in line
                    self._searched[path] = file.tell()
        return found

    def size(self, words: str) -> int:
        """Bytes, once it has escaped the angle brackets."""
        return len(words.encode()) + 3 * (words.count("<") + words.count(">"))

    def translate(self, name: str, kind: HookKind, payload: GeminiPayload) -> HookEvent | None:
        if payload.notification_type != "ToolPermission":
            return None
        path = payload.transcript_path
        if kind in (HookKind.START, HookKind.PROMPT):
            path = resuming.real_transcript(path, payload.session_id)
        if kind is HookKind.PROMPT and path != payload.transcript_path:
            resuming.wait_for_history(path)
        details = payload.details
        tool, prompt = payload.tool_name, payload.prompt
        given = {} if payload.tool_response.error else payload.tool_input
        file = kind is HookKind.AFTER_TOOL and tool in EDITORS and given.get("file_path")
        command = str(given.get("command", "")) if tool == SHELL else ""
        told, has_run = str(payload.tool_response.told), kind is HookKind.AFTER_TOOL
        if has_run and _CANCELLED.match(told):
            kind = HookKind.TOOL_RAN  # Esc ended the turn, so the model is not asked again.
        return HookEvent(
            kind,
            transcript=path,
            # Not at START: a resumed session loses that context when its history is loaded.
            takes_context=kind in (HookKind.PROMPT, HookKind.AFTER_TOOL, HookKind.TURN_END),
            continues=True,
            compacted=self._was_compressed(path),
            delegates=tool == DELEGATE,
            detail=tool if kind is HookKind.BEFORE_TOOL else "",
            prompt=prompt,
            by_person=kind is HookKind.PROMPT and not prompt.startswith(_NOT_A_PERSON),
            command=command,
            outputs=[(command, told.replace("Output: ", "", 1))] if command and has_run else (),
            edits=[str(file)] if file else (),
            ask=_ask(details) if kind is HookKind.BLOCKED else None,
            dialog_mark=str(details.get("command") or details.get("fileName", ""))[:200],
            last_words=transcript.last_words(path) if kind is HookKind.TURN_END else "",
        )

    def answer(self, event: HookEvent, reply: Reply) -> Mapping[str, object]:
        """A hook cannot approve a command here: `policy` does that."""
        if event.kind is HookKind.TURN_END and reply.context:
            return {"decision": "deny", "reason": reply.context}
        return event.specific_output(additionalContext=reply.context)

    def has_dropped(self, session: Session, mark: str) -> bool:
        """Esc while the model answers undoes the whole turn, and an error its prompt."""
        return transcript.was_removed(session.transcript, mark)

    def was_approved(self, session: Session, since: float) -> bool:
        """No hook says so, but a command has begun that was not there when it asked."""
        return processes.has_started_shell(session.host, since)
