"""Claude Code's named agents, each of which is a Markdown file that may limit its tools."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from hcom.tools.events import UNREADABLE
from hcom.tools.places import folders_to_top

_AGENTS = Path(".claude", "agents")


def folders(cwd: Path, config_dir: Path) -> list[Path]:
    """Where it looks, the strongest first. A worktree with no such folder has its clone's."""
    above, checkout = folders_to_top(str(cwd))
    if checkout and not Path(checkout.top, _AGENTS).is_dir():
        above.append(Path(checkout.home))
    return [*(each / _AGENTS for each in above), config_dir / "agents"]


def declared_in(places: Iterable[Path]) -> Iterator[tuple[str, Path]]:
    """Each name, or '' if none is given, and its file."""
    for path in (each for place in places for each in sorted(place.rglob("*.md"))):
        with contextlib.suppress(OSError):
            head = path.read_text("utf-8-sig", "replace").partition("\n---")[0]
            declared = re.search(r"""^name:\s*["']?(.*?)["']?\s*$""", head, re.MULTILINE)
            yield declared[1] if declared else "", path


def recorded_in(transcript: str) -> str:
    """The one that a session runs as, or ''. hcom has no options of one that it did not launch."""
    name = ""
    with contextlib.suppress(*UNREADABLE), open(transcript, "rb") as file:
        for line in (each for each in file if b'"agentSetting"' in each):
            name = str(json.loads(line).get("agentSetting") or name)
    return name
