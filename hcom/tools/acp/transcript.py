"""The transcript that the client keeps: a JSON line for each prompt, message, call and usage."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from hcom.tools.transcripts import Turn, mail_in, said, tool_call, tool_output

# Separates hcom's words from the user's in one prompt. No peer can begin a line with `[`.
USERS_WORDS = "\n[hcom] Your user's words follow.\n"


def append(path: str, kind: str, **fields: object) -> None:
    row = {"type": kind, "ts": datetime.now(UTC).isoformat(), **fields}
    with open(path, "ab") as file:
        file.write(f"{json.dumps(row)}\n".encode())


def prompted(prompt: str, ts: str) -> Iterator[Turn]:
    ours, parted, theirs = prompt.partition(USERS_WORDS)
    yield Turn("peer", mail_in(ours), ts) if parted else said(prompt, ts)
    yield Turn("user", theirs.strip(), ts)


def turns_in(row: dict[str, Any]) -> Iterator[Turn]:
    ts = str(row.get("ts", ""))
    match row:
        case {"type": "prompt", "text": str(words)}:
            yield from prompted(words, ts)
        case {"type": "message", "text": str(words)}:
            yield Turn("assistant", words.strip(), ts)
        case {"type": "call", "name": str(name), "input": given, "output": str(output)}:
            yield from (tool_call(name, given, ts), tool_output(output))
