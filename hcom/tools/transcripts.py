"""Reading and searching agents' transcripts, in one form for every tool."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec

from hcom import model_text, text, tools
from hcom.errors import HcomError
from hcom.tools.session import Session

DEFAULT_LAST = 20
# Of a tool call's arguments.
MAX_CALL_SHOWN = 300
WITHHELD = "(mail: see `hcom events`)"

_SENDS = re.compile(r"hcom[\W_]{1,4}(?:send|message)\b", re.IGNORECASE)
_MAIL_BEGINS = re.compile(r"^\[#\d", re.MULTILINE)
_MAIN_ARGUMENTS = ("command", "cmd", "file_path", "filePath", "pattern", "url", "description")


class Turn(msgspec.Struct, frozen=True):
    """One entry of a transcript. Mail is `peer`; a `tool` entry says what was run."""

    role: Literal["user", "peer", "assistant", "tool"]
    text: str
    ts: str = ""


class TranscriptEntry(msgspec.Struct, frozen=True):
    """One line of `hcom transcript --json`."""

    agent: str
    number: int
    role: str
    text: str
    ts: str

    def render(self) -> str:
        return f"[{self.agent} {self.number}] {self.role}: {text.quoted(self.text)}"


def read(name: str, session: Session) -> list[TranscriptEntry]:
    try:
        found = tools.get(session.tool).transcript(session)
        turns = [turn for turn in found if turn.text not in ("", model_text.DOORBELL)]
    except FileNotFoundError:
        raise HcomError(
            f"{name} has no transcript: it has had no turn yet, or the file is gone."
        ) from None
    return [
        TranscriptEntry(name, at, each.role, each.text, each.ts) for at, each in enumerate(turns, 1)
    ]


def select(
    entries: Sequence[TranscriptEntry], span: str | None, last: int = DEFAULT_LAST
) -> Sequence[TranscriptEntry]:
    """`span` is N, N-M, N- or all. Without one, the `last` entries."""
    if span is None:
        return entries[-last:]
    found = re.fullmatch(r"0*([1-9]\d{0,8})(?:(-)(\d{1,9})?)?", "1-" if span == "all" else span)
    if not found or int(found[3] or found[1]) < int(found[1]):
        raise HcomError(f"{span!r} is not a range. Write 7, 3-9, 3- or all.")
    first = int(found[1])
    if first > max(len(entries), 1):
        raise HcomError(f"the transcript ends at {len(entries)}. Choose a lower range.")
    return entries[first - 1 : int(found[3] or len(entries)) if found[2] else first]


def without_mail(entries: Sequence[TranscriptEntry]) -> list[TranscriptEntry]:
    """As another agent may see them. What it may read of others' mail is in the history."""

    def is_mail(entry: TranscriptEntry) -> bool:
        return entry.role == "peer" or (entry.role == "tool" and bool(_SENDS.search(entry.text)))

    return [msgspec.structs.replace(one, text=WITHHELD) if is_mail(one) else one for one in entries]


def matching(entries: Sequence[TranscriptEntry], words: Sequence[str]) -> list[TranscriptEntry]:
    wanted = [word.casefold() for word in words]
    return [each for each in entries if all(word in each.text.casefold() for word in wanted)]


# For adapters


def json_lines(path: str) -> Iterator[dict[str, Any]]:
    """The objects in a file. A line that is still being written is skipped."""
    with open(path, "rb") as file:
        for line in file:
            try:
                yield msgspec.json.decode(line, type=dict[str, Any])
            except (ValueError, RecursionError):
                continue


def last_lines(path: str, size: int) -> list[bytes]:
    """Those in the last `size` bytes, newest first. The oldest may be only part of a line."""
    with open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read().splitlines()[::-1]


def is_after(timestamp: str, since: float) -> bool:
    return datetime.fromisoformat(timestamp).timestamp() > since


def mail_in(words: str) -> str:
    """The messages in a prompt or a hook's context, without their frame; or ''."""
    found = _MAIL_BEGINS.search(words) if "[hcom mail #" in words else None
    if not found or (end := words.find("\n[hcom mail #", found.start())) < 0:
        return ""
    return words[found.start() : end].replace("\n  | ", "\n").strip()


def split_tagged(words: str, tag: str) -> tuple[str, list[str]]:
    """What is outside each <tag>...</tag>, and what is inside, in linear time."""
    outside, inside = [], []
    *closed, tail = words.split(f"</{tag}>")
    for part in closed:
        before, opened, content = part.partition(f"<{tag}>")
        outside.append(before if opened else f"{part}</{tag}>")
        inside += [content] if opened else []
    return "".join([*outside, tail]), inside


def tool_call(name: str, given: object, ts: str = "") -> Turn:
    known = given if isinstance(given, dict) else {}
    main = next((known[key] for key in _MAIN_ARGUMENTS if key in known), given)
    shown = main if isinstance(main, str) else text.json_line(main)
    cut = "..." if len(shown) > MAX_CALL_SHOWN else ""
    if cut and (sends := _SENDS.search(shown)) and sends.end() > MAX_CALL_SHOWN:
        cut += f" {sends[0]} ..."  # What comes before it may be mail, as in a pipe.
    return Turn("tool", f"{name}: {shown[:MAX_CALL_SHOWN]}{cut}", ts)
