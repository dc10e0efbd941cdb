"""What agents may be called, and making up names that are easy to say."""

import random
import re
from collections.abc import Container

from hcom.errors import BadInput

MAX_NAME = 64
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_-]*"
EVERYONE = "all"
# The sender's own room.
ROOM = "here"
# The human answers to this, whatever `sender_name` says.
BIGBOSS = "bigboss"
# hcom's own notices come from this name.
SYSTEM = "hcom"
RESERVED = frozenset({EVERYONE, BIGBOSS, SYSTEM, "self"})

_CONSONANTS, _VOWELS = "bdfklmnrstvz", "aeiou"
# Four-letter names that would read as something else in a sentence.
_WORDS = frozenset(
    "bare base bike bite bone dare data date demo dose fake fame fare fate file fine fire kike "  # noqa: SIM905
    "lake lame late life like line live lose love made make male meme menu mine mode more move "
    "mute name nazi nine none nose note nude nuke rare rate redo ride role rude rule safe sale "
    "same save side site size solo some sure take time todo tone tune vote zero zone".split()
)


def checked(name: str, what: str = "an agent's name") -> str:
    """`name` in lower case, if it can stand after an @."""
    name = name.removeprefix("@").lower()
    if not re.fullmatch(NAME_PATTERN, name) or name.endswith("-") or len(name) > MAX_NAME:
        raise BadInput(
            f"{name!r} cannot be {what}. Use up to {MAX_NAME} letters and digits, "
            "with - or _ between them."
        )
    if name in RESERVED or name == ROOM:
        raise BadInput(f"{name!r} cannot be {what}: it is reserved. Choose another.")
    return name


def of_role(declared: str) -> str:
    """What stands after an @ for a role that its tool calls `declared`, or '' if nothing can.

    A plugin's role goes without the plugin's name, as a colon would begin a device's.
    """
    words = re.findall(r"[a-z0-9_]+", declared.rpartition(":")[2].lower())
    name = "-".join(words)[:MAX_NAME].rstrip("-")
    return "" if name in RESERVED or name == ROOM else name


def invent(taken: Container[str]) -> str:
    """Two syllables, or more once those run short."""
    attempt = 0
    while True:
        syllables = range(2 + attempt // 50)
        name = "".join(random.choice(_CONSONANTS) + random.choice(_VOWELS) for _ in syllables)
        if name not in taken and name not in _WORDS:
            return name
        attempt += 1
