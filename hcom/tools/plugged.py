"""What tools have in common where a JavaScript plugin of hcom's makes the hook calls."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hcom import plugins
from hcom.model_text import confirmed
from hcom.tools import own_command
from hcom.tools.asking import Answering, Ask, UserVerdict
from hcom.tools.events import API_ERROR, HookEvent, HookEvents, HookKind, HookPayload, Reply
from hcom.tools.installing import InstallScope, Patch, own_file

_BRIDGE_IMPORT = re.compile(r'^import .* from "\.\./bridge\.js"\n', re.MULTILINE)
_RAN = (HookKind.TOOL_RAN, HookKind.AFTER_TOOL)


def source(path: Path, tool: str, hcom: str = "") -> str:
    """A plugin as one file. Without `hcom`, it looks for that program each time that it loads."""
    bridge = Path(__file__).with_name("bridge.js").read_text("utf-8").partition("\n\n")[2]
    bridge = bridge.replace("export ", "").replace('const TOOL = ""', f'const TOOL = "{tool}"')
    if hcom:
        bridge = bridge.replace("const HCOM = find()", f"const HCOM = {json.dumps(hcom)}")
    plugin = path.read_text("utf-8").replace("{TITLE}", plugins.part(tool).TITLE, 1)
    return _BRIDGE_IMPORT.sub(lambda _: bridge, plugin.replace("{NAME}", tool, 1))


def patch(target: Path, path: Path, tool: str, place: InstallScope) -> Patch:
    """Installs a plugin for good. Only on Windows does it hold a path of this computer's."""
    marks = f"// hcom's plugin for {plugins.part(tool).TITLE}", f"hcom hooks remove {tool}"
    content = source(path, tool, place.hcom if own_command.NAMES_A_PATH else "")
    return own_file(target, content, lambda found: all(each.encode() in found for each in marks))


class PluginPayload(HookPayload):
    transcript: str = ""
    subagent: str = ""
    mode: str = ""
    mcp_call: str = ""
    delegates: bool = False
    prompt: str = ""
    tool: str = ""
    command: str = ""
    reads: str = ""
    output: str = ""
    edits: Sequence[str] = ()
    # The kind of API error that ended the turn.
    error: str = ""
    # The model's last message, or the error's.
    words: str = ""
    # The model has lost its primer.
    compacted: bool = False
    # What the tool asks its user, in its own form.
    request: Mapping[str, Any] = {}


class PluginEvents(HookEvents[PluginPayload]):
    kinds: Mapping[str, HookKind] = {
        "SessionStart": HookKind.START,
        "SubagentStart": HookKind.START,
        "Mode": HookKind.MODE,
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
    payload_type = PluginPayload
    context_limit = 40_000
    answering = Answering.BY_COURIER
    # What the tool calls the error with which Esc ends a turn.
    escape = ""
    takes_context_at: Sequence[HookKind] = (HookKind.START, HookKind.PROMPT, HookKind.AFTER_TOOL)

    def ask(self, request: Mapping[str, Any]) -> Ask | None:
        return None

    def worded(self, verdict: UserVerdict) -> Mapping[str, object]:
        return {"allows": verdict.allows, "message": verdict.refusal, "answers": verdict.answers}

    def translate(self, name: str, kind: HookKind, payload: PluginPayload) -> HookEvent:
        words, failed = payload.words, payload.error not in ("", self.escape)
        if kind is HookKind.INTERRUPTED:
            words = f"{API_ERROR}{words or payload.error}" if failed else ""
        return HookEvent(
            kind,
            transcript=payload.transcript,
            subagent=payload.subagent,
            mode=payload.mode,
            mcp_call=payload.mcp_call,
            delegates=payload.delegates,
            takes_context=kind in self.takes_context_at,
            continues=True,
            detail=f"{API_ERROR}{payload.error}" if failed else payload.tool,
            prompt=payload.prompt,
            by_person=kind is HookKind.PROMPT and not confirmed(payload.prompt),
            command=payload.command,
            reads=payload.reads,
            outputs=[(payload.command, payload.output)] if kind in _RAN else (),
            edits=payload.edits,
            ask=self.ask(payload.request) if payload.request else None,
            asked_with=payload.request,
            last_words=words,
        )

    def answer(self, event: HookEvent, reply: Reply) -> Mapping[str, object]:
        if reply.verdict:
            return self.worded(reply.verdict)
        return {"context": reply.context, "approve": reply.approve}
