"""An agent that goes on in another folder, on this device or another, does so in the mode that
asks, unless all that restrained it holds there too.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hcom import text
from hcom.errors import HcomError
from hcom.git.checkout import checkout_at, lineage
from hcom.moves.records import MAX_RESTRAINTS, MAX_WORDS
from hcom.sessions.options import settings_folders
from hcom.tools.arguments import Arguments
from hcom.tools.session import Environ
from hcom.tools.tool import Tool

OTHERWISE = "For other permissions, add the tool's own option to the command."


def on_leaving(tool: Tool, arguments: Arguments, environ: Environ, folder: str) -> dict[str, str]:
    """What restrains it: each digest, and where that is set. Too many become one that none has."""
    restraints = tool.moving.restraints(arguments, environ, settings_folders(folder))
    found = {each.digest: text.repaired(each.where)[:MAX_WORDS] for each in restraints}
    return found if len(found) <= MAX_RESTRAINTS else {"": "its settings"}


def on_arrival(
    tool: Tool,
    arguments: Arguments,
    asked: Sequence[str],
    had: Mapping[str, str],
    environ: Environ,
    folders: Sequence[Path],
) -> tuple[Arguments, str]:
    """Its options, and what its user is told of them.

    `asked` are the user's for this command, `had` is from `on_leaving`, and `folders` are those
    whose settings are sure to hold now.
    """
    moving, parse = tool.moving, tool.launching.syntax.parse
    in_force = parse(asked).over(arguments)
    held = {each.digest for each in moving.restraints(in_force, environ, folders)}
    if not (lost := dict.fromkeys(where for digest, where in had.items() if digest not in held)):
        return arguments, ""
    places = text.one_line(", ".join(lost))[: MAX_WORDS // 2]
    why = f"hooks or other limits in {places} do not hold where it arrives"
    asking = parse(moving.asking)
    if any(own.subjects & each.subjects for own in parse(asked).options for each in asking.options):
        return arguments, f"The {why}."
    words = " ".join(moving.asking)
    if not moving.can_ask:
        raise HcomError(
            f"the {why}, and {tool.title} has no mode that asks. Set the same up there, or add "
            f"{words} to the command to go on without them."
        )
    narrowed = arguments.without(*moving.grants)
    if not any(each.subjects and each.value in moving.narrower for each in arguments.options):
        narrowed = asking.over(narrowed)
    mode = " ".join(Arguments(tuple(each for each in narrowed.options if each.subjects)).words)
    dropped = "".join(f" and without {each}" for each in moving.grants if arguments.has(each))
    return narrowed, f"The {why}, so it goes on with {mode}{dropped}. {OTHERWISE}"


def on_this_device(
    tool: Tool, arguments: Arguments, asked: Sequence[str], environ: Environ, old: str, new: Path
) -> tuple[Arguments, str]:
    """Both of the above, for a session that is resumed or forked in the folder `new`."""
    try:
        had = on_leaving(tool, arguments, environ, old)
    except HcomError:  # A tool that cannot move names no restraints.
        return arguments, ""
    checkout = next(filter(None, map(checkout_at, lineage(str(new)))), None)
    # A tool may read a checkout's settings only if it starts at the top, so they are not sure to
    # hold for one that goes from there to a folder within.
    folders = [new, Path(checkout.top)] if checkout and not checkout_at(old) else [new]
    return on_arrival(tool, arguments, asked, had, environ, folders)
