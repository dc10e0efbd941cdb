"""The approval mode of a tool in which a key changes it, and only the screen tells at once."""

import re
from collections.abc import Mapping, Sequence

from hcom.tools.arguments import Arguments, Option

_MODE, _YOLO = "--approval-mode", "--yolo"


def subjects(option: Option) -> list[str]:
    return ["mode"] * (option.name in (_MODE, _YOLO))


def shown_in(bar: str, patterns: Mapping[str, str]) -> str:
    return next((mode for mode, pattern in patterns.items() if re.search(pattern, bar)), "")


def present_mode(launch: Arguments, modes: Sequence[str], mode: str) -> list[str]:
    """The option for `mode`, unless the launch's is the same or narrower.

    `modes` has the narrowest first, and that of --yolo last.
    """
    launched = launch.value(_MODE) or (modes[-1] if launch.has(_YOLO) else "")
    widest = modes.index(launched) if launched in modes else len(modes) - 2
    is_needed = mode and mode != launched and modes.index(mode) <= widest
    return [f"{_MODE}={mode}"] if is_needed else []
