"""Answering a tool's dialog by its own keys, where it takes an answer in no other way.

A key goes to whichever dialog is in front. So it is pressed only if that dialog shows this request
and could show no other that is open, and it is never pressed twice.
"""

import time
from collections.abc import Callable, Mapping

import msgspec

from hcom import tools
from hcom.errors import HcomError
from hcom.tools.asking import Dialog
from hcom.tools.session import Session

# A tool ignores keys for a moment after it has drawn a dialog.
STEADY_S = 0.4
# How long a dialog may take to appear, and then to go.
DRAW_WAIT_S = 5.0


def can_answer(session: Session) -> bool:
    return bool(
        session.pane and session.pane.get("reach") and tools.get(session.tool).events.dialog
    )


def press(
    session: Session, mark: str, others: Callable[[], Mapping[str, str]], allows: bool
) -> None:
    """`mark` is what the request's dialog shows, and `others` gives the other requests' by id."""
    from hcom.terminals import Pane, screens  # An idle daemon does without them.
    from hcom.terminals.keys import parse_keys

    pane, find = msgspec.convert(session.pane, Pane), tools.get(session.tool).events.dialog
    assert find
    shown = find(screens.read(pane))

    def until(wanted: Callable[[Dialog | None, Dialog | None], bool], pause: float) -> bool:
        nonlocal shown
        gives_up = time.monotonic() + DRAW_WAIT_S
        while time.monotonic() < gives_up:
            time.sleep(pause)
            before, shown = shown, find(screens.read(pane))
            if wanted(before, shown):
                return True
        return False

    if not until(lambda before, now: bool(now) and now == before, STEADY_S) or not shown:
        raise HcomError("its terminal shows no dialog that hcom can read, so nothing was done.")
    rivals = [key for key, theirs in others().items() if shown.shows(theirs)]
    if rivals or not shown.shows(mark):
        first = f"Answer {' or '.join(rivals)} first, or use" if rivals else "Use"
        raise HcomError(
            "the dialog in front in its terminal may be another request's, so nothing was done. "
            f"{first} `hcom screen`."
        )
    screens.press(pane, parse_keys([shown.yes if allows else shown.no]))
    if not until(lambda before, now: now != before, 0.05):
        raise HcomError("the key was pressed, but the dialog is still there. See `hcom screen`.")
