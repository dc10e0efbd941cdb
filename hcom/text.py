"""Making users' text safe to show, and small pieces of wording.

Text is stored as it was written. It is escaped here, on the way out, so that it cannot move a
terminal's cursor or pass for a line of ours.
"""

import difflib
import os
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec

# Control characters, line separators, and the marks that reorder what follows them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# A regular expression keeps every other thread waiting, so it is given this much at a time.
SLICE = 32 * 1024
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def printable(text: str) -> str:
    """`text` with everything but newlines and tabs made visible."""
    if len(text) <= SLICE:
        return _UNSAFE.sub(_escape, text)
    return "".join([printable(text[at : at + SLICE]) for at in range(0, len(text), SLICE)])


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def quoted(text: str) -> str:
    """`text` with every line after its first marked as a continuation."""
    return printable(text.replace("\r\n", "\n").removesuffix("\n")).replace("\n", "\n  | ")


def repaired(text: str) -> str:
    """A path or argument with its undecodable bytes replaced, fit for SQLite and JSON."""
    return text.encode("utf-8", "replace").decode()


def with_tilde(path: str) -> str:
    """A path of this device, with ~ for the home folder."""
    home = os.path.expanduser("~")
    return f"~{path[len(home) :]}" if f"{path}{os.sep}".startswith(f"{home}{os.sep}") else path


def json_line(value: object) -> str:
    """One line of JSON that is safe on a terminal and decodes to exactly `value`."""
    return printable(msgspec.json.encode(value).decode())


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%d %H:%M %Z")


def duration(seconds: float) -> str:
    """The largest whole unit: 45s, 3m, 2h, 9d."""
    unit, size = next((pair for pair in _UNITS if seconds >= pair[1]), ("s", 1))
    return f"{int(max(seconds, 0) // size)}{unit}"


def size(count: int) -> str:
    """Of so many bytes: 512 B, 1.5 KB, 200 MB. A KB is 1024 B."""
    power = min(3, max(0, count.bit_length() - 1) // 10)
    amount = f"{count / 1024**power:.1f}".removesuffix(".0")
    return f"{amount} {('B', 'KB', 'MB', 'GB')[power]}"


def share(done: int, total: int) -> str:
    return f"{size(done)} of {size(total)}"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def suggestion(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """ " Did you mean ...?" for the choices that are near `word`, or nothing."""
    near = difflib.get_close_matches(word.lower(), set(choices))
    return f" Did you mean {' or '.join(prefix + each for each in near)}?" if near else ""


def table(rows: Sequence[Sequence[str]]) -> str:
    """Rows in aligned columns; the first is the heading. Columns with no values are left out."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = []
    for column in columns:
        cells = [one_line(cell) for cell in column]
        width = max(map(len, cells))
        padded.append([cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))
