"""One prompt: what the agent says and asks until it answers that."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from hcom.tools import SEND_MARK, forms
from hcom.tools.acp.asks import AcpToolCall
from hcom.tools.acp.link import HookLine
from hcom.tools.asking import Ask, UserVerdict
from hcom.tools.transcripts import tool_output


class AcpTurn:
    """Any hook confirms the prompt's mail, so none is called before the model is heard."""

    def __init__(self, prompt: str, hooks: HookLine, record: Callable[..., None]) -> None:
        self._prompt, self._hooks, self._record = prompt, hooks, record
        self._calls: defaultdict[str, AcpToolCall] = defaultdict(AcpToolCall)
        self._message: list[str] = []
        self._message_id: object = None
        self._open_requests = 0
        # Once it is set, its requests are withdrawn and the agent is told to stop.
        self.over = asyncio.Event()
        # Whether the model has begun to answer, and whether an error came before that.
        self.was_taken = self.was_refused = False
        # Why the user denied something. The protocol carries no reason, so it is the next prompt.
        self.refusal = ""

    def take(self) -> None:
        if not self.was_taken:
            self.was_taken = True
            self._record("prompt", text=self._prompt)

    def end(self) -> str:
        """Returns its last words."""
        self.over.set()
        for call in self._calls.values():
            self._note(call, "")
        return self._end_message()

    def _note(self, call: AcpToolCall, output: str) -> None:
        name, given = (call.kind, call.command) if call.command else (call.title, call.given)
        self._record("call", name=name, input=given, output=tool_output(output).text)

    def _end_message(self) -> str:
        if words := "".join(self._message):
            self._record("message", text=words)
        self._message.clear()
        return words

    def hear(self, update: Mapping[str, Any]) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(words)}}:
                self.take()
                if self._message_id != update.get("messageId"):
                    self._end_message()
                    self._message_id = update.get("messageId")
                if not self._message:
                    self._hooks.tell("Responding")
                self._message.append(words)
            case {"sessionUpdate": "agent_thought_chunk"} if not self.was_taken:
                self.take()
                self._hooks.tell("AfterTool")  # The one hook that leaves it thinking.
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str(key)}:
                is_new, call = key not in self._calls, self._call(key, update)
                if is_new:
                    self._hooks.tell("BeforeTool", tool=call.kind)
                if call.is_over:
                    self._ran(self._calls.pop(key))

    def _call(self, key: str, said: Mapping[str, Any]) -> AcpToolCall:
        self.take()
        if key not in self._calls:
            self._end_message()
        call, delegated = self._calls[key], self._calls[key].delegates
        call.update(said)
        if call.delegates != delegated:
            hook = "ToolRan" if delegated else "BeforeTool"
            self._hooks.tell(hook, tool=call.kind, delegates=True)
        return call

    def _ran(self, call: AcpToolCall) -> None:
        raw = call.fields.get("rawOutput", "")
        output = call.text or "\n".join(map(str, raw.values() if isinstance(raw, dict) else [raw]))
        if call.delegates:
            self._end_message()  # Words that came meanwhile were the subagent's.
        self._note(call, output)
        has_edited = call.kind in ("edit", "delete", "move") and call.fields["status"] != "failed"
        echoed = {"command": call.command, "output": output} if SEND_MARK in call.command else {}
        hook = "ToolRan" if self._calls else "AfterTool"
        edits = call.paths if has_edited else []
        self._hooks.tell(hook, edits=edits, delegates=call.delegates, **echoed)

    async def _ask(self, request: Ask) -> UserVerdict | None:
        self._open_requests += 1
        try:
            verdict = await self._hooks.ask(request, self.over)
        finally:
            self._open_requests -= 1
        if verdict and verdict.reason:
            self.refusal = verdict.refusal
            self.over.set()
        return verdict

    async def permit(self, request: Mapping[str, Any]) -> dict[str, object]:
        """Agents differ in their options' ids and order. "Always" may be saved, so is not used."""
        call = self._call(request["toolCall"]["toolCallId"], request["toolCall"])
        yes, no = (
            [each for each in request["options"] if each["kind"] == kind]
            for kind in ("allow_once", "reject_once")
        )
        judged = await self._hooks.tell("BeforeTool", tool=call.kind, **call.approvable())
        chosen = yes if judged.get("approve") and not self.over.is_set() else []
        if not chosen and (verdict := await self._ask(call.ask(can_allow=len(yes) == 1))):
            chosen = yes if verdict.allows else no
        if not chosen:
            return {"outcome": {"outcome": "cancelled"}}
        return {"outcome": {"outcome": "selected", "optionId": chosen[0]["optionId"]}}

    async def fill_in(self, request: Mapping[str, Any]) -> dict[str, object]:
        fields = forms.fields_of(request)
        form = forms.ask(request["message"], fields)
        if not (form and (verdict := await self._ask(form))):
            return {"action": "decline"}
        return forms.result(form, fields, verdict)
