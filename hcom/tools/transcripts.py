"""Reading and searching agents' transcripts, in one form for every tool."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from hcom import model_text, text, tools
from hcom.errors import HcomError
from hcom.tools.session import Session

DEFAULT_LAST = 20
MAX_LAST = 10**9
# Characters of a tool call's arguments, and of each end of its output.
MAX_CALL_SHOWN, MAX_OUTPUT_END = 300, 4000
# Of a longer transcript, the last entries are found in about this many bytes at its end.
TAIL_BYTES = 8 * 1024 * 1024
WITHHELD = "(mail: see `hcom events`)"

_SENDS = re.compile(r"hcom[\W_]{1,4}(?:send|message)\b", re.IGNORECASE)
_OURS = re.compile("hcom", re.IGNORECASE)
_MAIL_BEGINS = re.compile(r"^\[#\d", re.MULTILINE)
_MAIN_ARGUMENTS = (
    "command",
    "cmd",
    "file_path",
    "filePath",
    "pattern",
    "path",
    "url",
    "description",
)


class Turn(msgspec.Struct, frozen=True):
    """One entry of a transcript. Mail is `peer`; a `tool` entry says what was run.

    An `output` is no entry of its own, but joins the `tool` entry that has the same `call`.
    """

    role: Literal["user", "peer", "assistant", "tool", "output"]
    text: str
    ts: str = ""
    call: str = ""


class TranscriptQuery(msgspec.Struct, frozen=True):
    """The arguments of `hcom transcript`."""

    name: str
    words: list[str]
    last: Annotated[int, msgspec.Meta(ge=1, le=MAX_LAST)]
    agent: str | None = None
    with_output: bool = False


class TranscriptEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of `hcom transcript --json`."""

    agent: str
    # From 1; or back from -1, the newest, where only the end of a long transcript was read.
    number: int
    role: str
    text: str
    ts: str
    output: str = ""

    def render(self) -> str:
        words = f"{self.text}\n=> {self.output}" if self.output else self.text
        return f"[{self.agent} {self.number}] {self.role}: {text.quoted(words)}"


def read(name: str, session: Session) -> list[TranscriptEntry]:
    with _explained(name):
        return _entries(name, tools.get(session.tool).transcript(session))


def read_last(name: str, session: Session, count: int) -> list[TranscriptEntry]:
    tool, size = tools.get(session.tool), TAIL_BYTES
    with _explained(name):
        while (turns := tool.transcript_end(session, size)) is not None:
            # The oldest may lack its beginning, so one more than is wanted must be there.
            if len(found := _entries(name, turns)) > count:
                numbered = enumerate(found[-count:], -count)
                return [msgspec.structs.replace(each, number=at) for at, each in numbered]
            size *= 4
    return read(name, session)[-count:]


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise HcomError(
            f"{name} has no transcript: it has had no turn yet, or the file is gone."
        ) from None


def _entries(name: str, turns: Iterable[Turn]) -> list[TranscriptEntry]:
    entries: list[TranscriptEntry] = []
    places: dict[str, int] = {}
    for turn in turns:
        if turn.role == "output":
            if (at := places.get(turn.call)) is not None:
                entries[at] = msgspec.structs.replace(entries[at], output=turn.text)
        elif turn.text not in ("", model_text.DOORBELL):
            if turn.role == "tool":
                places[turn.call] = len(entries)
            entries.append(TranscriptEntry(name, len(entries) + 1, turn.role, turn.text, turn.ts))
    return entries


def select(entries: Sequence[TranscriptEntry], span: str) -> Sequence[TranscriptEntry]:
    """`span` is N, N-M, N- or all."""
    found = re.fullmatch(r"0*([1-9]\d{0,8})(?:(-)(\d{1,9})?)?", "1-" if span == "all" else span)
    if not found or int(found[3] or found[1]) < int(found[1]):
        raise HcomError(f"{span!r} is not a range. Write 7, 3-9, 3- or all.")
    first = int(found[1])
    if first > max(len(entries), 1):
        raise HcomError(f"the transcript ends at {len(entries)}. Choose a lower range.")
    return entries[first - 1 : int(found[3] or len(entries)) if found[2] else first]


def without_mail(entries: Sequence[TranscriptEntry]) -> list[TranscriptEntry]:
    """As another agent may see them. What it may read of others' mail is in the history."""

    def hidden(entry: TranscriptEntry) -> TranscriptEntry:
        if entry.role == "peer" or (entry.role == "tool" and _SENDS.search(entry.text)):
            return msgspec.structs.replace(entry, text=WITHHELD, output="")
        if entry.output and (_OURS.search(entry.text) or "[hcom" in entry.output):
            return msgspec.structs.replace(entry, output=WITHHELD)
        return entry

    return list(map(hidden, entries))


def matching(entries: Sequence[TranscriptEntry], words: Sequence[str]) -> list[TranscriptEntry]:
    wanted = [word.casefold() for word in words]
    texts = ((each, f"{each.text}\n{each.output}".casefold()) for each in entries)
    return [each for each, whole in texts if all(word in whole for word in wanted)]


# For adapters


def json_lines(path: str, start: int = 0) -> Iterator[dict[str, Any]]:
    """The objects in a file, after byte `start`. A line that is not whole is skipped."""
    with open(path, "rb") as file:
        if start:
            file.seek(start)
            file.readline()
        for line in file:
            try:
                yield msgspec.json.decode(line, type=dict[str, Any])
            except (ValueError, RecursionError):
                continue


def json_tail(path: str, size: int) -> Iterator[dict[str, Any]] | None:
    """The objects in a file's last `size` bytes, or None if it has no more than that."""
    start = os.path.getsize(path) - size
    return json_lines(path, start) if start > 0 else None


def last_lines(path: str, size: int) -> list[bytes]:
    """Those in the last `size` bytes, newest first. The oldest may be only part of a line."""
    with open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read().splitlines()[::-1]


def rows_after(path: str, mark: str) -> list[dict[str, Any]]:
    """Those that follow the last line with `mark`. There are none if that is not near the end."""
    lines = last_lines(path, TAIL_BYTES)
    count = next((number for number, line in enumerate(lines) if mark.encode() in line), 0)
    return [msgspec.json.decode(line) for line in lines[:count]]


def is_after(timestamp: str, since: float) -> bool:
    return datetime.fromisoformat(timestamp).timestamp() > since


def mail_in(words: str) -> str:
    """The messages in a prompt or a hook's context, without their frame; or ''."""
    found = _MAIL_BEGINS.search(words) if "[hcom mail #" in words else None
    if not found or (end := words.find("\n[hcom mail #", found.start())) < 0:
        return ""
    return words[found.start() : end].replace("\n  | ", "\n").strip()


def said(words: str, ts: str) -> Turn:
    """A prompt, or one part of it: mail if it holds any, and otherwise the user's words."""
    mail = mail_in(words)
    return Turn("peer", mail, ts) if mail else Turn("user", words.strip(), ts)


def split_tagged(words: str, tag: str) -> tuple[str, list[str]]:
    """What is outside each <tag>...</tag>, and what is inside, in linear time."""
    outside, inside = [], []
    *closed, tail = words.split(f"</{tag}>")
    for part in closed:
        before, opened, content = part.partition(f"<{tag}>")
        outside.append(before if opened else f"{part}</{tag}>")
        inside += [content] if opened else []
    return "".join([*outside, tail]), inside


def tool_call(name: str, given: object, ts: str = "", call: str = "") -> Turn:
    known = given if isinstance(given, dict) else {}
    main = next((known[key] for key in _MAIN_ARGUMENTS if key in known), given)
    shown = main if isinstance(main, str) else text.json_line(main)
    cut = "..." if len(shown) > MAX_CALL_SHOWN else ""
    if (
        cut
        and (ours := _SENDS.search(shown) or _OURS.search(shown))
        and ours.end() > MAX_CALL_SHOWN
    ):
        cut += f" {ours[0]} ..."  # What comes before it may be mail, as in a pipe.
    return Turn("tool", f"{name}: {shown[:MAX_CALL_SHOWN]}{cut}", ts, call)


def tool_output(given: object, call: str = "") -> Turn:
    """Of the latest `tool_call` with this `call`. `given` is text, or blocks that hold some."""
    blocks = given if isinstance(given, list) else [{"text": given}]
    words = "\n".join(str(each.get("text") or "") for each in blocks if isinstance(each, dict))
    words = words.strip()
    if (left_out := len(words) - 2 * MAX_OUTPUT_END) > 0:
        # The mark keeps mail known as such, though its frame is among what is left out.
        mark = "[hcom: " if "[hcom" in words else "["
        gap = f"\n{mark}{left_out} characters left out]\n"
        words = words[:MAX_OUTPUT_END] + gap + words[-MAX_OUTPUT_END:]
    return Turn("output", words, call=call)
