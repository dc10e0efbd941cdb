"""The one child that a launched Claude Code keeps: MCP server, hook handler and courier together.

Claude Code delivers an `mcp_tool` hook as a call of the unlisted tool `hook`. Those are answered
here over a connection of their own, with a hook's rules: soon, and with nothing if anything fails.
"""

import json
import os
import threading
from typing import Any

from hcom import platform
from hcom.ipc import hook, jsonrpc
from hcom.ipc.mcp_pipe import Pipe, write_line
from hcom.tools import SEND_MARK
from hcom.tools.claude import courier

HOOK_TOOL = "hook"


class Resident(Pipe):
    # PostToolBatch brings every result of its batch, such as several PDFs of up to 20 MB.
    max_line = 1024**3

    def __init__(self) -> None:
        # Claude Code sets this for hooks but not for MCP servers, and the daemon needs it.
        os.environ["CLAUDE_PID"] = str(platform.parent_pid())
        super().__init__(None)
        self._asker = hook.Asker()
        threading.Thread(target=courier.courier, daemon=True).start()

    def forward(self, line: bytes) -> None:
        try:
            message = json.loads(line)
            is_hook = message["method"] == "tools/call" and message["params"]["name"] == HOOK_TOOL
        except (ValueError, LookupError, TypeError, RecursionError):
            is_hook = False
        if not is_hook:
            super().forward(line)
            return
        fields = message["params"].get("arguments", {})
        event = fields.get("hook_event_name", "")
        # Most calls only change a status, and the tool need not wait for that.
        answered = event in ("UserPromptSubmit", "PostToolBatch") or (
            event == "PreToolUse"
            and (
                fields.get("agent_id")  # A subagent's commands are marked as its own.
                or "hcom" in f"{fields.get('tool_name')}{fields.get('tool_input')}"
            )
        )
        if not answered:
            self._reply(message, "")
        output = self._ask(event, fields)
        if answered:
            self._reply(message, output)

    def _ask(self, event: str, fields: dict[str, Any]) -> str:
        try:
            # Every value arrives as text, and one that the event lacks is empty.
            fields["tool_input"] = json.loads(fields.get("tool_input") or "{}")
            calls = fields.get("tool_calls", "")  # Large, so decoded only if one sends a message.
            fields["tool_calls"] = json.loads(calls) if SEND_MARK in calls else []
            return self._asker.ask("claude", event, json.dumps(fields).encode())
        except Exception as error:
            hook.note(f"claude {event}: {type(error).__name__}: {error}")
            return ""

    def _reply(self, message: dict[str, Any], output: str) -> None:
        result = {"content": [{"type": "text", "text": output}]}
        with self._lock:
            write_line(jsonrpc.result(message.get("id"), result).encode())
