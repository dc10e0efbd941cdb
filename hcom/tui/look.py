"""Colours, signs and the shaping of lines.

The terminal's own foreground and background are kept, and nothing is drawn on a colour, so one
look suits light and dark terminals. Whatever others wrote enters through `plain` or `prose`, which
escape control characters and never parse markup.
"""

import re
import time
from collections.abc import Iterable, Sequence
from datetime import date, datetime

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from hcom import text

# Mid-tones of the 256-colour cube, legible on both white and black.
ACCENT, FAINT, WARNING = "color(32)", "color(244)", "color(166)"
GOOD, BAD = "green", "red"
_NAME_COLOURS = tuple(f"color({n})" for n in (168, 30, 98, 64, 136, 67, 133, 131, 31, 130))

STATUSES = {
    "blocked": ("■", "yellow"),
    "executing": ("▶", "green"),
    "responding": ("▷", "green"),
    "thinking": ("◉", "cyan"),
    "waiting": ("◉", "blue"),
    "idle": ("◎", "blue"),
    "inactive": ("○", "red"),
    "offline": ("◌", FAINT),
}
_OTHER_STATUS = ("·", FAINT)
# Below this many columns, what would share a line gets its own.
NARROW = 64
GAP = 2
# Laying out this many takes a fifth of a second. A longer text loses its middle.
MAX_LINES = 10_000

_MENTION = re.compile(r"(?<![\w@])@[\w-]+(:[\w-]+)?")
_CODE = re.compile(r"`[^`\n]+`")
_CONSOLE = Console()
_colour_of: dict[str, str] = {}


def plain(words: str, style: str = "") -> Text:
    return Text.assemble((text.one_line(words), style))


def faint(words: str) -> Text:
    return plain(words, FAINT)


def prose(words: str) -> Text:
    """Several lines of someone's text, with its mentions and code spans picked out."""
    lines = text.printable(words.replace("\r\n", "\n")).strip("\n").expandtabs(4).split("\n")
    if len(lines) > MAX_LINES:
        gap = f"… {text.plural(len(lines) - MAX_LINES, 'line')} left out …"
        lines[MAX_LINES // 2 : -MAX_LINES // 2] = [gap]
    made = Text("\n".join(lines))
    made.highlight_regex(_MENTION, "bold")
    made.highlight_regex(_CODE, ACCENT)
    return made


def name(address: str, bold: bool = True) -> Text:
    """An agent. Colours are dealt in turn, so that a small team shares none."""
    base, colon, device = text.one_line(address).partition(":")
    colour = _colour_of.setdefault(base, _NAME_COLOURS[len(_colour_of) % len(_NAME_COLOURS)])
    return Text.assemble((base, f"bold {colour}" if bold else colour), (colon + device, FAINT))


def icon(status: str) -> Text:
    return plain(*STATUSES.get(status, _OTHER_STATUS))


def joined(parts: Iterable[Text | None], between: str = " · ") -> Text:
    return Text.assemble((between, FAINT)).join(part for part in parts if part)


def fitted(line: Text, width: int, pad: bool = False) -> Text:
    line = line.copy()
    line.truncate(max(1, width), overflow="ellipsis", pad=pad)
    return line


def spread(left: Text, right: Text, width: int) -> Text:
    """Both on one line, at its two ends. The left one gives way, down to half of it."""
    if not right:
        return fitted(left, width)
    right = fitted(right, max(width // 2, width - left.cell_len - GAP))
    return fitted(left, width - right.cell_len - 1, pad=True) + " " + right


def wrapped(words: Text, width: int, indent: int = 0) -> list[Text]:
    margin = Text(" " * indent)
    if words.cell_len <= width - indent and "\n" not in words.plain:
        return [margin + words]
    return [margin + line for line in words.wrap(_CONSOLE, max(2, width - indent))]


def hanging(lead: Text, words: Text, width: int) -> list[Text]:
    """`words` wrapped to the right of `lead`."""
    first, *rest = wrapped(words, width, lead.cell_len)
    return [lead + first[lead.cell_len :], *rest]


def table(rows: Sequence[Sequence[Text]], width: int, least: Sequence[int]) -> list[Text]:
    """Rows in columns, the first being their headings. A column with no values is left out.

    To fit, the widest columns shrink towards `least`, and then the last ones go.
    """
    sizes = {
        index: max(cell_len(cell.plain) for cell in column)
        for index, column in enumerate(zip(*rows, strict=True))
        if any(column[1:])
    }
    room = width + GAP
    while len(sizes) > 1 and sum(min(size, least[i]) + GAP for i, size in sizes.items()) > room:
        sizes.popitem()
    sizes = {index: min(size, width) for index, size in sizes.items()}
    for _ in range(sum(sizes.values()) + GAP * len(sizes) - room):
        sizes[max(sizes, key=lambda index: sizes[index] - least[index])] -= 1
    gap = Text(" " * GAP)
    return [gap.join(fitted(row[i], size, pad=True) for i, size in sizes.items()) for row in rows]


def local_time(timestamp: str) -> datetime:
    return datetime.fromisoformat(timestamp).astimezone()


def day(when: date) -> str:
    back = (date.today() - when).days
    return {0: "Today", 1: "Yesterday"}.get(back) or f"{when:%a} {when.day} {when:%b %Y}"


def age(seconds: float) -> str:
    """The screen is redrawn twice a minute, so it does not count seconds."""
    return "now" if seconds < 60 else text.duration(seconds)


def since(timestamp: str) -> str:
    return age(time.time() - datetime.fromisoformat(timestamp).timestamp())
