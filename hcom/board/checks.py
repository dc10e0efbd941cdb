"""Tidying what is typed for the board, and refusing what is empty or past a limit."""

from hcom import text
from hcom.board.merge import LATER
from hcom.board.records import MAX_LABEL, MAX_NOTE, MAX_PREREQUISITES, MAX_TITLE
from hcom.errors import BadInput
from hcom.git.checkout import MAX_BRANCH


def checked_text(words: str, what: str, limit: int = MAX_NOTE, *, required: bool = True) -> str:
    if "\n" not in words.strip():  # Several lines may be code or a diff, where each space counts.
        words = words.strip()
    if required and not words:
        raise BadInput(f"{what} is empty, and nothing was changed.")
    if words != text.repaired(words):
        raise BadInput(f"{what} is not UTF-8 text, and nothing was changed.")
    if len(words) > limit:
        advice = "Put the rest in a summary or a note." if limit == MAX_TITLE else "Shorten it."
        raise BadInput(f"{what} is over the limit of {limit} characters. {advice}")
    return words


def checked_line(words: str, what: str, limit: int = MAX_LABEL, *, required: bool = True) -> str:
    return checked_text(" ".join(words.split()), what, limit, required=required)


def checked_list(name: str) -> str:
    return checked_line(checked_line(name, "the list's name").lower(), "the list's name")


def checked_branch(name: str) -> str:
    return checked_line(name, "the branch", MAX_BRANCH).removeprefix("refs/heads/")


def check_prerequisite_count(prerequisites: int) -> None:
    if prerequisites > MAX_PREREQUISITES:
        raise BadInput(f"an item comes after at most {MAX_PREREQUISITES} others.")


def checked_heading(name: str) -> str:
    name = checked_line(name, "the heading", required=False)
    return LATER if name.casefold() == LATER.casefold() else name
