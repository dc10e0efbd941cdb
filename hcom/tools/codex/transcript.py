"""Codex's rollouts: JSON lines, of which the completed items are the conversation."""

import os
from collections.abc import Iterator
from typing import Any

import msgspec

from hcom.tools.events import API_ERROR
from hcom.tools.transcripts import Turn, is_after, last_lines, mail_in, said, tool_call, tool_output

# Holds the line that ends a failed turn, which has no answer in it.
TAIL_BYTES = 32 * 1024


def turns_in(row: dict[str, Any]) -> Iterator[Turn]:
    ts = str(row.get("timestamp", ""))
    match row.get("payload"):
        case {"type": "item_completed", "item": item}:
            yield from _item(item, ts)
        case {"type": "message", "role": "developer", "content": list(parts)}:  # A hook's context.
            yield Turn("peer", mail_in(_text(parts)), ts)
        case payload if error := _error_in(payload):  # It shows that the turn was over.
            yield Turn("assistant", error, ts)


def _error_in(payload: object) -> str:
    match payload:
        case {"type": "task_complete", "error": {"message": str(words)}}:
            return f"{API_ERROR}{words}"
    return ""


def _item(item: object, ts: str) -> Iterator[Turn]:
    match item:
        case {"type": "UserMessage", "content": list(parts)}:
            yield said(_text(parts), ts)
        case {"type": "HookPrompt", "fragments": list(parts)}:
            yield Turn("peer", mail_in(_text(parts)), ts)
        case {"type": "AgentMessage", "content": list(parts)}:
            yield Turn("assistant", _text(parts), ts)
        case {"type": "CommandExecution", "command": [*_, command]}:
            yield tool_call("Bash", command, ts)
        case {"type": "FileChange", "changes": dict(changes)}:
            yield tool_call("apply_patch", " ".join(changes), ts)
        case {"type": "McpToolCall", "server": server, "tool": tool, "arguments": given}:
            yield tool_call(f"mcp__{server}__{tool}", given, ts)
    match item:
        case {"type": "CommandExecution" | "FileChange", "status": "declined"}:
            yield tool_output("(denied, so it did not run)")
        case {"type": "CommandExecution", "aggregated_output": output}:
            yield tool_output(output)
        case {"type": "FileChange", "stdout": str(output), "stderr": str(errors)}:
            yield tool_output(output + errors)
        case {"type": "McpToolCall", "result": {"content": output}}:
            yield tool_output(output)
        case {"type": "McpToolCall", "error": {"message": output}}:
            yield tool_output(output)


def _text(parts: list[Any]) -> str:
    return "\n".join(str(part.get("text", "")) for part in parts if isinstance(part, dict)).strip()


def ended_since(path: str, since: float) -> bool:
    """Whether the last turn is over, and ended after the time `since`."""
    if os.stat(path).st_mtime <= since - 1:  # The file system's clock is coarse.
        return False
    for line in last_lines(path, TAIL_BYTES):
        if b'"task_started"' in line:
            break
        if b'"task_complete"' in line or b'"turn_aborted"' in line:
            row = msgspec.json.decode(line)
            if row["payload"]["type"] in ("task_complete", "turn_aborted"):
                return is_after(row["timestamp"], since)
    return False


def last_error(path: str) -> str:
    """What the last turn failed with, or ''."""
    for line in last_lines(path, TAIL_BYTES):
        if b'"task_started"' in line:
            break
        if b'"task_complete"' in line and (
            error := _error_in(msgspec.json.decode(line)["payload"])
        ):
            return error
    return ""
