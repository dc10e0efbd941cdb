"""Gemini CLI's transcripts: JSON lines, in which a message is written again whenever it grows."""

import contextlib
import html
import json
from collections.abc import Iterable, Iterator
from typing import Any

from hcom.tools.events import UNREADABLE
from hcom.tools.transcripts import (
    Turn,
    is_after,
    json_lines,
    last_lines,
    mail_in,
    split_tagged,
    tool_call,
    tool_output,
)

# Enough of the file's end to hold a notice and the cancelled calls after it.
TAIL_BYTES = 65_536
# Put in the model's mouth after a summary. Copies of the messages that are kept follow it.
COMPRESSED = "Got it. Thanks for the additional context!"
# How far back to look for the beginning of a turn.
TURN_BYTES = 4 * 1024 * 1024
_HINT = b"User steering update:"
_CONTEXT = "hook_context"
_MACHINERY = ("<session_context>", "[hcom]")
_WOKEN = "[Background command completed"
_CANCELLED = '"error": "[Operation Cancelled]'


def read(path: str) -> list[Turn]:
    return turns(json_lines(path))


def turns(rows: Iterable[dict[str, Any]]) -> list[Turn]:
    messages: dict[object, dict[str, Any]] = {}
    summary: int | None = None
    for row in rows:
        if row.get("content") == [{"text": COMPRESSED}] and row.get("id") not in messages:
            summary = len(messages) - 1
        elif summary is not None and "removeIds" in row.get("$patch", {}):
            # The originals have been read, so the summary and the copies are left out.
            messages |= {key: {"type": "copy"} for key in list(messages)[summary:]}
            summary = None
        for message in row.get("$set", {}).get("messages", [row]):
            if "type" in message:
                messages[message.get("id")] = message
    return [turn for message in messages.values() for turn in _turns(message)]


def _turns(message: dict[str, Any]) -> Iterator[Turn]:
    ts, content = str(message.get("timestamp", "")), message.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    for part in parts:
        match message["type"], part:
            case "gemini", {"text": str(words)} if not part.get("thought"):
                yield Turn("assistant", words.strip(), ts)
            case "user", {"text": str(words)}:
                yield from _said(split_tagged(words, _CONTEXT)[0].strip(), ts)
                yield from _context(words, ts)
            case "user", {"functionResponse": {"response": {"output": str(words)}}}:
                yield from _context(words, ts)
    for call in message.get("toolCalls", ()):
        yield tool_call(str(call.get("name")), call.get("args"), ts)
        match call.get("result"):
            case [{"functionResponse": {"response": {"output": said} | {"error": said}}}, *_]:
                yield tool_output(split_tagged(str(said), _CONTEXT)[0])


def _said(words: str, ts: str) -> Iterator[Turn]:
    if mail := mail_in(words):
        yield Turn("peer", mail, ts)
    elif not words.startswith(_MACHINERY) and _WOKEN not in words:
        yield Turn("user", words, ts)


def _context(words: str, ts: str) -> Iterator[Turn]:
    for context in split_tagged(words, _CONTEXT)[1]:
        yield Turn("peer", mail_in(html.unescape(context)), ts)


def was_cut_short(path: str, since: float) -> bool:
    """Whether its last message is the notice of Esc or an error, given after the time `since`."""
    latest = None
    for row in map(json.loads, last_lines(path, TAIL_BYTES)):
        if row.get("type") == "user" and _CANCELLED in json.dumps(row["content"]):
            latest = latest or row  # A call that Esc cut off is recorded after the notice.
        elif row.get("type") in ("info", "error", "user"):
            ended = row["type"] == "error" or row["content"] == "Request cancelled."
            return ended and is_after((latest or row)["timestamp"], since)
    return False


def last_error(path: str) -> str:
    """The error that is its last message, or ''."""
    for row in map(json.loads, last_lines(path, TAIL_BYTES)):
        if row.get("type") in ("info", "error", "user"):
            return str(row["content"]) if row["type"] == "error" else ""
    return ""


def last_words(path: str) -> str:
    """The model's last message, or '' if its user may have typed into the turn: no hook says so.

    What the hook gives is all that was said since the user's prompt, also before mail came.
    """
    words = None
    with contextlib.suppress(*UNREADABLE):
        for line in last_lines(path, TURN_BYTES):
            if _HINT in line and _WOKEN.encode() not in line:
                break
            if b'"type":"user"' in line:
                words = words or ""
                if b'"functionResponse"' not in line:
                    return words
            elif words is None and b'"type":"gemini"' in line:
                said = _turns(json.loads(line))
                words = "\n".join(each.text for each in said if each.role == "assistant")
    return ""


def was_removed(path: str, mark: str) -> bool:
    """Whether the last prompt or tool result with `mark` was undone. A summary undoes nothing."""
    removed, rewound_to = set[str](), set[str]()
    for line in last_lines(path, TURN_BYTES):
        row = json.loads(line)
        if row.get("content") == [{"text": COMPRESSED}]:
            break
        if row.get("type") == "user" and mark.encode() in line:
            return row["id"] in removed or bool(rewound_to)
        removed.update(row.get("$patch", {}).get("removeIds", ()))
        rewound_to.discard(row.get("id"))
        if "$rewindTo" in row:
            rewound_to.add(row["$rewindTo"])
    return False
