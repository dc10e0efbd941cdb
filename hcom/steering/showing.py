"""Making a request fit to be judged by eye: nothing in it is invisible, or cut in silence."""

import re

from msgspec import msgpack
from msgspec.structs import replace

from hcom import text
from hcom.eventlog.records import MAX_SHORT
from hcom.tools.asking import Ask, Question

# Bytes of a request, which must fit one answer to another device.
MAX_BYTES = 1024 * 1024
# Characters that are shown of a larger one.
EXCERPT = 10_000
# Python counts these as printable, though they draw nothing: fillers and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def visible(words: str) -> str:
    """With an escape for each character, but a newline or tab, that would not show as itself."""
    hidden = (each for each in set(words) if not each.isprintable() or _BLANK.match(each))
    codes = (ord(each) for each in hidden if each not in "\n\t")
    return words.translate({c: f"\\u{c:04x}" if c <= 0xFFFF else f"\\U{c:08x}" for c in codes})


def _line(words: str) -> str:
    return visible(words).replace("\n", "\\n")


def _short(words: str) -> str:
    line = text.one_line(visible(words[: 2 * MAX_SHORT]))
    is_whole = len(line) <= MAX_SHORT and len(words) <= 2 * MAX_SHORT
    return line if is_whole else f"{line[: MAX_SHORT - 1]}…"


def _question(asked: Question) -> Question:
    options, titles = list(map(_line, asked.options)), list(map(_line, asked.titles))
    return replace(asked, text=_line(asked.text), options=options, titles=titles)


def fit(ask: Ask) -> Ask:
    """Fitting it twice changes nothing more, so each device does it for itself."""
    ask = replace(ask, tool=_short(ask.tool), summary=_short(ask.summary))
    if len(msgpack.encode(ask)) <= MAX_BYTES:
        questions = list(map(_question, ask.questions))
        shown = replace(ask, detail=visible(ask.detail), questions=questions)
        shown = replace(shown, for_session=_line(ask.for_session), incomplete=_line(ask.incomplete))
        if len(msgpack.encode(shown)) <= MAX_BYTES:
            return shown
    why = f"it is over 1 MiB, and only its first {EXCERPT} characters are shown"
    return Ask(ask.kind, ask.tool, ask.summary, visible(ask.detail[:EXCERPT]), incomplete=why)
