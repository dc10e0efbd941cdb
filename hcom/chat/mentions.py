"""Finding the @mentions in what someone wrote. Nothing here knows who exists."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce

from hcom.errors import BadInput
from hcom.names import EVERYONE, NAME_PATTERN

# Far longer than any tag, name and device together.
MAX_ADDRESS = 512
# Different addresses in one message. Each is looked up under the store's lock.
MAX_ADDRESSES = 5000

# A device's name may hold dots, but one at its end is the sentence's.
_ADDRESS = rf"{NAME_PATTERN}(?::\w(?:[\w.-]*[\w-])?)?"
# A mention at the start runs to a space or to punctuation that ends a word, so that a mistyped
# one is refused whole and is never read as a shorter one.
# Punctuation is tried only from the start of its run, or a long run would take quadratic time.
_LEADING = re.compile(
    rf"\s*+@(\S{{0,{MAX_ADDRESS}}}?)"
    r"(?:(?<![,:;.!?])[,:;.!?]*+(?=\s|\Z)|,|(?=['\u2019]s\b))"
)
_AT = re.compile(r"\s*+@")
# Not an e-mail address, a URL's user or path, or a scoped package. The @ comes first for speed.
_LATER = re.compile(rf"@(?<![\w@/=%+-]@)(?<!\w[.\"]@)((?>{_ADDRESS}))(?![\w@/])")
_DECORATION = re.compile(r"\x1b(?:\[[0-9;:?]{0,64}[A-Za-z]|\(B)|[\u200b-\u200f\u2060\ufeff]")
_BACKTICKS = re.compile(r"`+")
# Advice for `send`. A command that has another way puts its own words in their place.
AS_TEXT = "put -- before the message"
_BARE_AT = f"a bare @ names nobody. Is a variable empty? To send it as text, {AS_TEXT}."


@dataclass(frozen=True)
class Draft:
    """A message before its recipients are known. Addresses have no @."""

    text: str
    # Each of these must be someone.
    required: tuple[str, ...] = ()
    # Each of these counts if it is someone.
    optional: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.required) + len(self.optional) > MAX_ADDRESSES:
            raise BadInput(
                f"a message has at most {MAX_ADDRESSES} @mentions, and nothing was sent. "
                f"To send them as text, {AS_TEXT}."
            )


def split_recipients(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The addresses in the arguments that hold nothing else, and the arguments after them."""
    for word in words:
        if not word.strip():
            raise BadInput("an argument is empty. Is a variable unset? Nothing was sent.")
        if word.strip() == "@":
            raise BadInput(_BARE_AT)
    addresses: list[str] = []
    for index, word in enumerate(words):
        leading, end = _leading(plain := undecorated(word))
        if plain[end:].strip():
            return addresses, list(words[index:])
        addresses += leading
    return addresses, []


def scan(text: str, to: Sequence[str] = ()) -> Draft:
    """`text` as written, addressed to `to` and to those whom it mentions.

    Once `to` names someone, the text may be a diff or a program that starts with an @.
    """
    plain = undecorated(text)
    leading, end = ([], 0) if to else _leading(plain)
    named, later = (*to, *leading), anywhere(plain[end:])
    # In words that are meant for someone, @all is spoken of and not to.
    return Draft(text, named, tuple(one for one in later if not named or one.lower() != EVERYONE))


def at_start(text: str) -> list[str]:
    return _leading(undecorated(text))[0]


def anywhere(text: str) -> tuple[str, ...]:
    """What may be mentions, outside code."""
    found = _LATER.finditer(_outside_code(text)) if "@" in text else ()
    return tuple({match[1]: None for match in found})


def typed_recipients(text: str, pastes: Sequence[str], names: Collection[str]) -> list[str]:
    """Those whom `text` starts with, and those of `names` whom it mentions outside its pastes.

    A paste's mentions count only if it starts the text, or is nothing but one mention.
    """
    draft, typed = scan(text), _typed(text, pastes)
    meant = {*typed, *(each.strip().removeprefix("@") for each in pastes)}
    starts_pasted = any(text.lstrip().startswith(each.strip()) for each in pastes)
    first = [each for each in draft.required if starts_pasted or each.removesuffix(":") in meant]
    later = [
        each
        for each in draft.optional
        if each in typed and each.lower().partition(":")[0].removesuffix("-") in names
    ]
    return [*(first or draft.required), *later]


def pastes_mention_more(text: str, pastes: Sequence[str]) -> bool:
    return not set(anywhere(text)) <= set(_typed(text, pastes))


def _typed(text: str, pastes: Sequence[str]) -> tuple[str, ...]:
    """A paste that has been edited can no longer be cut out, so none of its mentions counts."""
    rest = reduce(lambda words, paste: words.replace(paste, " "), pastes, text)
    plain = {word for word in rest.split() if "@" not in word}
    edited = [each for each in pastes if each not in text and not plain.isdisjoint(each.split())]
    pasted = {mention for each in edited for mention in anywhere(each)}
    return tuple(each for each in anywhere(rest) if each not in pasted)


def undecorated(text: str) -> str:
    """`text` as it looks on a screen: without colour codes or invisible marks."""
    return _DECORATION.sub("", text).replace("\uff20", "@")


def compose(text: str, to: Sequence[str] | None) -> Draft:
    """For programs, which either name the recipients or leave that to the text's mentions."""
    if to is None:
        return scan(text)
    addresses = tuple(address.strip().removeprefix("@") for address in to)
    if not addresses or not all(addresses):
        raise BadInput("a recipient is empty, and nothing was sent. To reach everyone, name all.")
    return Draft(text, addresses)


def _leading(text: str) -> tuple[list[str], int]:
    """The mentions that `text` starts with, and where they end."""
    addresses, end = [], 0
    while match := _LEADING.match(text, end):
        if not match[1]:
            raise BadInput(_BARE_AT)
        # A colon may be all that an empty variable has left of a device.
        dangling = ":" not in match[1] and text.startswith(":", match.end(1))
        addresses.append(match[1] + ":" * dangling)
        end = match.end()
    if _AT.match(text, end):
        raise BadInput(
            f"a name after @ is at most {MAX_ADDRESS} characters, and nothing was sent. "
            f"To send it as text, {AS_TEXT}."
        )
    return addresses, end


def _outside_code(text: str) -> str:
    """`text` without its Markdown code spans and fences, in linear time."""
    last_of_length = {len(run[0]): run.start() for run in _BACKTICKS.finditer(text)}
    pieces, start, open_length = [], 0, 0
    for run in _BACKTICKS.finditer(text):
        length = len(run[0])
        if length == open_length:
            start, open_length = run.end(), 0
        elif not open_length and (last_of_length[length] != run.start() or length >= 3):
            pieces.append(text[start : run.start()])  # A fence left open runs to the end.
            open_length = length
    return " ".join(pieces if open_length else [*pieces, text[start:]])
