"""Telling a message that was meant for someone from one that is meant for the whole room."""

import re
from collections.abc import Callable

from hcom import text
from hcom.agents.table import Agent
from hcom.chat import mentions
from hcom.chat.addressing import MAX_SHOWN, AddressBook
from hcom.errors import BadInput
from hcom.names import EVERYONE, ROOM

_FIRST_WORD = re.compile(r"\s*(?:`(?=@))?(@?)([\w-]+(?::[\w.-]*[\w-])?)(?![\w-]|['\u2019]\w)")
_LONE_AT = re.compile(r"\s*@[:,]?(?:\s|\Z)")


def slip_in(
    words: str, book: AddressBook, sender: Agent, recent: Callable[[], list[Agent]]
) -> BadInput | None:
    """Why a message that names nobody must not go to a whole room, if it must not.

    `recent` gives the latest agents, stopped ones too.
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
    gone = [each for each in recent() if not each.live] if mentioned else []
    former = {name for each in gone for name in (each.name, each.tag, each.full_name)}
    known = (former - {sender.name, sender.full_name}) | {EVERYONE}
    meant = [
        each for each in mentioned if each.lower().partition(":")[0] in known or is_another(each)
    ]
    if first := _FIRST_WORD.match(words[: 2 * MAX_SHOWN]):
        misspelt = first[1] and text.suggestion(first[2], book.names())
        if misspelt or is_another(first[2]):
            meant.insert(0, first[2])
    if meant:
        return BadInput(
            f"this looks meant for {meant[0]}, but names no recipient, so nothing was sent.\n"
            f"Put @{meant[0]} first (before any --), or @{ROOM} for everyone in your room."
        )
    return None
