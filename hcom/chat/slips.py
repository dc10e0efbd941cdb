"""Telling a message that was meant for someone from one that is meant for the whole room."""

import re
from collections.abc import Callable

from hcom import text
from hcom.agents.table import Agent
from hcom.chat import mentions
from hcom.chat.addressing import MAX_SHOWN, AddressBook
from hcom.errors import BadInput
from hcom.names import EVERYONE, ROOM

# A shorter word is near too many names.
MIN_TYPO = 3

_FIRST_WORD = re.compile(r"\s*(?:`(?=@))?(@?)([\w-]+(?::[\w.-]*[\w-])?)(?![\w-]|['\u2019]\w)")
_LONE_AT = re.compile(r"\s*@[:,]?(?:\s|\Z)")


def slip_in(
    words: str, book: AddressBook, sender: Agent, recent: Callable[[], list[Agent]], apart: bool
) -> BadInput | None:
    """Why a message that names nobody must not go to a whole room, if it must not.

    `recent` gives the latest agents, stopped ones too. A first word that was an argument `apart`
    stands where a recipient would, so it is held to be one on less evidence.
    """

    def is_another(address: str) -> bool:
        return any(each.id != sender.id for each in book.candidates(address))

    words = mentions.undecorated(words)
    if _LONE_AT.match(words):
        return BadInput(
            "a bare @ names nobody, so nothing was sent. Is a variable empty?\n"
            f"Put @NAME first (before any --), or @{ROOM} for everyone in your room."
        )
    mentioned = mentions.anywhere(words)
    gone = [each for each in recent() if not each.live] if mentioned or apart else []
    former = {name for each in gone for name in (each.name, each.tag, each.full_name)}
    known = (former - {sender.name, sender.full_name}) | {EVERYONE}
    meant = [
        each for each in mentioned if each.lower().partition(":")[0] in known or is_another(each)
    ]
    if first := _FIRST_WORD.match(words[: 2 * MAX_SHOWN]):
        misspelt = first[1] and text.suggestion(first[2], book.names())
        if misspelt or is_another(first[2]):
            meant.insert(0, first[2])
        elif not first[1]:
            own = {sender.name, sender.full_name}
            names = {*book.names(), *(former if apart else ())} - own
            meant[:0] = _near(first[2].lower().partition(":")[0], names, apart)
    if meant:
        return BadInput(
            f"this looks meant for {meant[0]}, but names no recipient, so nothing was sent.\n"
            f"Put @{meant[0]} first (before any --), or @{ROOM} for everyone in your room."
        )
    return None


def _near(word: str, names: set[str], any_slip: bool) -> list[str]:
    """The names that `word` is, or is with two letters swapped or, if `any_slip`, with one wrong.

    A sentence often starts with a word that is one letter from a name, but hardly with a swap.
    """
    if len(word) < MIN_TYPO:
        return []
    swaps = {word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(len(word) - 1)}
    return sorted(
        name
        for name in names
        if name in swaps - {word} or (any_slip and _within_a_letter(word, name))
    )


def _within_a_letter(word: str, name: str) -> bool:
    typed, right = word, name
    while typed and typed[:1] == right[:1]:
        typed, right = typed[1:], right[1:]
    return typed[1:] in (right[1:], right) or typed == right[1:]
