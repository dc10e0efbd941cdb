"""The options with which a session is resumed, forked or moved.

They are its launch's, but never allow more than it may do by now.
"""

import shlex

import msgspec

from hcom import tools
from hcom.errors import HcomError
from hcom.tools.arguments import Arguments, Option
from hcom.tools.places import settings_folders
from hcom.tools.session import Environ, Session


def to_carry_on(session: Session, environ: Environ, leaves: str = "") -> Arguments:
    """`leaves` is its folder, if it goes on in another, where its settings may not be found."""
    launching = tools.get(session.tool).launching
    words = launching.present_mode(session, _screen(session))
    if leaves:
        environ = {
            **environ,
            **(launching.profiles.of(session, environ) if launching.profiles else {}),
        }
        words += launching.restrictions(session, environ, settings_folders(leaves))
    kept = launching.syntax.parse(session.args).without(*launching.taken_back(session))
    return launching.syntax.parse(words).over(kept)


def mode_on_screen(session: Session) -> str:
    """For a tool that keeps no record of a change of mode, which would be lost with its screen."""
    tool = tools.find(session.tool) if session.pane else None
    read = tool and tool.launching.read_mode
    return read(_screen(session) or "") if read else ""


def narrowing(session: Session, carried: Arguments, asked: Arguments) -> str:
    """A line on what `carried` has lost of its launch, and the user has not `asked` anew."""

    def beyond(these: Arguments, those: Arguments) -> tuple[Option, ...]:
        known = {(each.name, each.value) for each in (*those.options, *asked.options)}
        return tuple(o for o in asked.over(these).options if (o.name, o.value) not in known)

    launch = tools.get(session.tool).launching.syntax.parse(session.args)
    # Restrictions that only follow it out of its folder have no subject, and are no change.
    lost = tuple(o for o in beyond(launch, carried) if o.subjects or not carried.has(o.name))
    new = tuple(o for o in beyond(carried, launch) if o.subjects)
    # Any other mode that replaces no option is what it had anyway, or only asks more.
    if not (lost or any(o.value == "plan" for o in new)):
        return ""
    changes = {"with": Arguments(new).words, "without": Arguments(lost).words}
    how = " and ".join(f"{way} {shlex.join(words)}" for way, words in changes.items() if words)
    return (
        f"It goes on {how}, to have no more permission than it may last have had. "
        "For more, add the tool's own option to the command."
    )


def _screen(session: Session) -> str | None:
    from hcom.platform import processes  # An idle daemon does without them.
    from hcom.terminals import Pane, screens

    if session.headless or not (session.pid and processes.find(session.pid, session.born)):
        return None
    try:
        return screens.read(msgspec.convert(session.pane, Pane)) if session.pane else ""
    except HcomError:
        return ""
