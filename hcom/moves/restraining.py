"""An agent that goes on in another folder, on this device or another, does so in the mode that
asks, unless all that restrained it holds there too. One that would lose its role does not go on,
and a new one does not start in a worktree that lacks a limit of its clone's.
"""

import glob
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from hcom import text
from hcom.errors import HcomError
from hcom.git.checkout import checkout_at
from hcom.git.worktrees import FOLDER
from hcom.moves.records import MAX_RESTRAINTS, MAX_WORDS
from hcom.platform.files import read_or_empty
from hcom.tools import hook_files, restraints
from hcom.tools.arguments import Arguments
from hcom.tools.places import folders_to_top, settings_folders
from hcom.tools.restraints import ROLE, Restraint
from hcom.tools.session import Environ
from hcom.tools.tool import Tool

OTHERWISE = "For other permissions, add the tool's own option to the command."


def on_leaving(tool: Tool, arguments: Arguments, environ: Environ, folder: str) -> dict[str, str]:
    """What restrains it: each digest, and where that is set. Too many become one that none has."""
    folders = settings_folders(folder)
    limits = [*tool.moving.restraints(arguments, environ, folders)]
    every = [*limits, *hook_files.of_project(limits, folders)]
    found = {each.digest: text.repaired(each.where)[:MAX_WORDS] for each in every}
    roles = {digest: where for digest, where in found.items() if digest.startswith(ROLE)}
    return found if len(found) <= MAX_RESTRAINTS else {"": "its settings"} | roles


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
    limits = [*moving.restraints(in_force, environ, folders)]
    held = {each.digest for each in (*limits, *hook_files.named_by(limits, folders))}
    lost = {digest: where for digest, where in had.items() if digest not in held}
    roles = [lost.pop(digest) for digest in list(lost) if digest.startswith(ROLE)]
    chosen = parse(asked).value("--agent")
    is_defined = chosen in moving.built_in_roles or any(each.startswith(ROLE) for each in held)
    if roles and not (chosen and is_defined):
        raise HcomError(
            f"its role is set in {_listed(roles)}, and is missing or different where it would "
            "arrive. Set the same up there, or add --agent with a role that is "
            f"there, such as {moving.built_in_roles[0]}."
        )
    if not lost:
        return arguments, ""
    why = f"hooks or other limits in {_listed(lost.values())} do not hold where it arrives"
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
    checkout = folders_to_top(str(new))[1]
    # A tool may read a checkout's settings only if it starts at the top, so they are not sure to
    # hold for one that goes from there to a folder within.
    folders = [new, Path(checkout.top)] if checkout and not checkout_at(old) else [new]
    return on_arrival(tool, arguments, asked, had, environ, folders)


def check_new_agent(
    tool: Tool, arguments: Arguments, environ: Environ, asked_for: Path, folder: Path
) -> None:
    """Refuse to start it in a worktree of hcom's that lacks a limit of the folder it stands for.

    That is `asked_for`, or if the worktree was there already, as a workflow's is, the main one.
    """
    new, checkout = folders_to_top(str(folder))
    if not checkout or Path(checkout.top).parent.name != FOLDER:
        return
    if asked_for == folder:
        asked_for = Path(checkout.home, new[0].relative_to(checkout.top))
    old = folders_to_top(str(asked_for))[0]

    def is_read_there(path: Path) -> bool:
        """Some limits are known by their file's path, which in a worktree is another."""
        if any(path == Path(checkout.home, each) for each in tool.launching.shared_settings):
            return True
        twin = path.is_relative_to(old[-1]) and new[-1] / path.relative_to(old[-1])
        return bool(twin and twin.is_file() and read_or_empty(twin) == read_or_empty(path))

    had = [*_limits(tool, arguments, environ, old)]
    there = *_limits(tool, arguments, environ, new), *hook_files.named_by(had, new)
    held = {each.digest for each in there}
    lost = [o.where for o in had if o.digest not in held and not is_read_there(Path(o.where))]
    lost += (o.where for o in hook_files.of_project(had, old) if o.digest not in held)
    if lost:
        raise HcomError(
            f"hooks or other limits in {_listed(lost)} would not hold in the agent's worktree. "
            f"Commit them, or move them to your own settings of {tool.title}, outside the project."
        )


def _limits(
    tool: Tool, arguments: Arguments, environ: Environ, folders: Sequence[Path]
) -> Iterable[Restraint]:
    agent = glob.escape(Path(arguments.value("--agent")).name)
    patterns = (each.format(agent=agent) for each in tool.launching.project_settings)
    yield from restraints.possible(restraints.files(folders, *patterns))
    if tool.has("moving"):
        yield from tool.moving.restraints(arguments, environ, folders)


def _listed(places: Iterable[str]) -> str:
    return text.one_line(", ".join(dict.fromkeys(places)))[: MAX_WORDS // 2]
