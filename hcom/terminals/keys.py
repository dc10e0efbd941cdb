"""What can be typed into a pane: a named key, or text that holds no key."""

import difflib
import re
from collections.abc import Sequence
from string import ascii_lowercase
from typing import NamedTuple

from hcom import text
from hcom.errors import BadInput

MAX_KEYS = 64
MAX_TEXT_LENGTH = 4096
AS_TEXT = "text:"

# By tmux's names, with the bytes that a terminal sends for each.
_NAMED = {
    "Enter": "\r",
    "Escape": "\x1b",
    "Tab": "\t",
    "BTab": "\x1b[Z",
    "Space": " ",
    "BSpace": "\x7f",
    "DC": "\x1b[3~",
    "PPage": "\x1b[5~",
    "NPage": "\x1b[6~",
    "Up": "\x1b[A",
    "Down": "\x1b[B",
    "Right": "\x1b[C",
    "Left": "\x1b[D",
    "Home": "\x1b[H",
    "End": "\x1b[F",
    **{f"C-{letter}": chr(code) for code, letter in enumerate(ascii_lowercase, 1)},
}
_SPELLINGS = {
    **{name.lower(): name for name in _NAMED},
    "esc": "Escape",
    "return": "Enter",
    "shift-tab": "BTab",
    "shift+tab": "BTab",
    "backspace": "BSpace",
    "delete": "DC",
    "pageup": "PPage",
    "pagedown": "NPage",
    **{f"ctrl{joiner}{letter}": f"C-{letter}" for letter in ascii_lowercase for joiner in "-+"},
}
_LIKE_A_KEY = re.compile(r"(?i:ctrl|alt|shift|meta|cmd)[-+]\S+|[CMS]-\S+|F\d\d?")
_NAMES = "Enter, Esc, Tab, Shift-Tab, Space, Backspace, Delete, Up, Down, Left, Right, Home, End"


class Keystroke(NamedTuple):
    data: bytes
    name: str = ""  # Empty for text.


def parse_keys(words: Sequence[str]) -> list[Keystroke]:
    """All or none. A word is the key that it names, in any case, and otherwise text."""
    if not 0 < len(words) <= MAX_KEYS or sum(map(len, words)) > MAX_TEXT_LENGTH:
        raise BadInput(f"give 1 to {MAX_KEYS} keys, of up to {MAX_TEXT_LENGTH} characters in all.")
    return [_keystroke(word) for word in words]


def _keystroke(word: str) -> Keystroke:
    if name := _SPELLINGS.get(word.lower()):
        return Keystroke(_NAMED[name].encode(), name)
    if _LIKE_A_KEY.fullmatch(word) or _is_a_slip(word):
        raise BadInput(
            f"there is no key {word!r}. To type it as text, write {AS_TEXT}{text.one_line(word)}\n"
            f"The keys are {_NAMES}, PageUp, PageDown and C-a to C-z."
        )
    words = word.removeprefix(AS_TEXT)
    if not words:
        raise BadInput("a key is empty. Is a variable unset?")
    if re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", words):
        raise BadInput(
            "text cannot hold a line break or a control character. Name the key instead."
        )
    return Keystroke(words.encode())


def _is_a_slip(word: str) -> bool:
    """Such as `Entr`, which would land in the agent's prompt."""
    is_one_word = word.isalpha() and word[0].isupper()
    return is_one_word and bool(difflib.get_close_matches(word.lower(), _SPELLINGS, 1, 0.8))
