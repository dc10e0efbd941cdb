"""Claude Code's transcripts: JSON lines, of many types, most of which are not conversation."""

import json
from collections.abc import Iterator
from typing import Any

from hcom.tools.transcripts import (
    Turn,
    is_after,
    last_lines,
    mail_in,
    split_tagged,
    tool_call,
    tool_output,
)

_ESC = "[Request interrupted by user"
_TAIL_BYTES = 16 * 1024
_MACHINERY = ("<task-notification>", "<local-command-", "<command-name>")


def interrupted_after(path: str, since: float) -> bool:
    """Whether the newest thing that was said is Claude Code's note of an Esc."""
    lines = last_lines(path, _TAIL_BYTES)
    for line in lines if any(_ESC.encode() in each for each in lines) else ():
        match json.loads(line):
            case {"type": "user", "timestamp": ts, "message": {"content": [{"text": str(words)}]}}:
                return words.startswith(_ESC) and is_after(ts, since)
            case {"type": "user" | "assistant"}:
                break
    return False


def ends_in_a_call(path: str) -> bool:
    """Whether the newest thing that was said is a call of a tool."""
    for line in last_lines(path, _TAIL_BYTES):
        match json.loads(line):
            case {"type": "assistant", "message": {"content": [*_, {"type": "tool_use"}]}}:
                return True
            case {"type": "user" | "assistant"}:
                break
    return False


def turns_in(row: dict[str, Any]) -> Iterator[Turn]:
    ts = str(row.get("timestamp", ""))
    match row:
        case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": str(words)}}:
            yield _said(words, ts, meta=False)
        case {"attachment": {"type": "hook_additional_context", "content": list(parts)}}:
            yield Turn("peer", mail_in("\n".join(map(str, parts))), ts)
        case {"type": "user" | "assistant" as role, "message": {"content": content}}:
            blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
            for block in blocks:
                match block:
                    case {"type": "text", "text": str(words)} if role == "user":
                        yield _said(words, ts, meta=bool(row.get("isMeta")))
                    case {"type": "text", "text": str(words)}:
                        yield Turn("assistant", words.strip(), ts)
                    case {"type": "tool_use", "name": str(name), "input": given}:
                        yield tool_call(name, given, ts, str(block.get("id")))
                    case {"type": "tool_result", "tool_use_id": str(call), "content": output}:
                        yield tool_output(output, call)


def _said(words: str, ts: str, *, meta: bool) -> Turn:
    if mail := mail_in(words):
        return Turn("peer", mail, ts)
    words = split_tagged(words, "system-reminder")[0].strip()
    return Turn("user", "" if meta or words.startswith(_MACHINERY) else words, ts)
