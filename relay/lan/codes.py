"""A short code, such as `7-otter-maple`: a number that finds the inviter, and two secret words."""

import difflib
import re
import secrets
from typing import NamedTuple, Self

from relay.errors import BadCode, Remedy
from relay.lan.words import WORDS

WORD_COUNT = 2
MAX_NUMBER = 999
MAX_LENGTH = 100  # Characters, as typed.
EXAMPLE = "7-otter-maple"


def looks_like_code(text: str) -> bool:
    """Whether this was meant as a code. A token is far longer, and starts with a letter."""
    return len(text) <= MAX_LENGTH and re.match(r"\W*\d", text) is not None


def secret_words() -> tuple[str, ...]:
    return tuple(secrets.choice(WORDS) for _ in range(WORD_COUNT))


class ShortCode(NamedTuple):
    number: int
    words: tuple[str, ...]

    def __str__(self) -> str:
        return "-".join((str(self.number), *self.words))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a code in any case, with anything but letters and digits between its parts."""
        number, *words = re.findall(r"\d+|[^\W\d_]+", text[:MAX_LENGTH].casefold()) or [""]
        fits = len(text) <= MAX_LENGTH and len(words) == WORD_COUNT
        if not (fits and number.isdecimal() and 1 <= int(number) <= MAX_NUMBER):
            raise BadCode(f"A code is a number and two words, as in {EXAMPLE}.", Remedy.RETYPE_CODE)
        for word in words:
            if word not in WORDS:
                near = difflib.get_close_matches(word, WORDS, n=1)
                hint = f" Did you mean {near[0]!r}?" if near else ""
                raise BadCode(f"No code has the word {word!r}.{hint}", Remedy.RETYPE_CODE)
        return cls(int(number), tuple(words))
