"""The paths in Claude Code's rules, spelt so that they hold for an agent in another folder.

`//a` is a whole path, `~/a` is in the home folder, `/a` begins at the project or folder of the file
that has the rule, and any other where the agent is. A kept rule is in no file, so there `/a` is
hcom's to resolve: it stands for `a` in each folder whose settings the agent may have.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hcom.tools.places import settings_folders

_RULE = re.compile(r"(Read|Edit|Write|MultiEdit|NotebookEdit|Glob|Grep|Cd)\(([^!].*)\)", re.DOTALL)


def portable(rule: str, root: Path | None, folders: Sequence[Path], home: Path) -> Iterator[str]:
    """Rules for the same place, and for its counterpart in the folder that the agent goes to.

    `root` is where its `/` begins, or None for a kept rule. `folders` are those that it leaves.
    """
    if not (match := _RULE.fullmatch(rule)):
        yield rule
        return
    tool, path = match.groups()
    if path.startswith("//"):
        whole = path
    elif path.startswith("~/"):
        whole = _whole(home) + path[1:]
    elif path.startswith("/"):
        whole = _whole(root or folders[0]) + path
    else:
        whole = f"{_whole(folders[0])}/{path.removeprefix('./')}"
    if not _is_rooted(path):
        yield rule
    if whole != path:
        yield f"{tool}({_within(whole, home, '~') or whole})"
    yield from (f"{tool}({rest})" for each in folders if (rest := _within(whole, each)))


def rooted(rules: Sequence[str], folder: Path) -> list[str]:
    """Kept rules as Claude Code must be given them, for an agent that starts in `folder`."""
    found, roots = [], settings_folders(str(folder))
    for rule in rules:
        if (match := _RULE.fullmatch(rule)) and _is_rooted(match[2]):
            found += [f"{match[1]}({_whole(root)}{match[2]})" for root in roots]
        else:
            found.append(rule)
    return list(dict.fromkeys(found))


def _is_rooted(path: str) -> bool:
    return path.startswith("/") and not path.startswith("//")


def _within(whole: str, folder: Path, sign: str = "") -> str:
    starts = (each for each in (_whole(folder), _literal(folder)) if whole.startswith(f"{each}/"))
    return next((sign + whole.removeprefix(each) for each in starts), "")


def _literal(folder: Path) -> str:
    """On Windows, C:/a is //c/a."""
    return "/" + re.sub(r"^(\w):", lambda drive: f"/{drive[1].lower()}", folder.as_posix()).rstrip(
        "/"
    )


def _whole(folder: Path) -> str:
    """A sign that means something in a pattern or a rule is left to a wildcard."""
    return re.sub(r"[][(),\\?]", "*", _literal(folder))
