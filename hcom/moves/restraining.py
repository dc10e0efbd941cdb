"""An agent arrives in the mode that asks, unless all that restrained it holds at the target too."""

from collections.abc import Iterable, Mapping, Sequence

from hcom import text
from hcom.errors import HcomError
from hcom.moves.records import MAX_RESTRAINTS, MAX_WORDS
from hcom.tools.arguments import Arguments
from hcom.tools.restraints import Restraint
from hcom.tools.tool import Tool

OTHERWISE = "For other permissions, add the tool's own option to the command."


def listed(restraints: Iterable[Restraint]) -> dict[str, str]:
    """Digest -> where it is set. Too many become one that no device has."""
    found = {each.digest: text.repaired(each.where)[:MAX_WORDS] for each in restraints}
    return found if len(found) <= MAX_RESTRAINTS else {"": "its settings"}


def on_arrival(
    tool: Tool,
    arguments: Arguments,
    asked: Sequence[str],
    had: Mapping[str, str],
    here: Iterable[Restraint],
) -> tuple[Arguments, str]:
    """Its options, and what its user is told of them. `asked` are the user's for this move."""
    held = {each.digest for each in here}
    if not (lost := dict.fromkeys(where for digest, where in had.items() if digest not in held)):
        return arguments, ""
    places = text.one_line(", ".join(lost))[: MAX_WORDS // 2]
    why = f"hooks or other limits in {places} do not hold where it arrives"
    moving, parse = tool.moving, tool.launching.syntax.parse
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
