"""The approval mode of a tool in which a key changes it, and only the screen tells at once."""

import re
from collections.abc import Mapping

from hcom.tools.arguments import Arguments, Option

_MODE, _YOLO = "--approval-mode", "--yolo"


def subjects(option: Option) -> list[str]:
    return ["mode"] * (option.name in (_MODE, _YOLO))


def present_mode(launch: Arguments, shown: Mapping[str, str], bar: str, unseen: str) -> list[str]:
    """The option for the mode that `bar` shows, unless the launch's is the same or narrower.

    `shown` has a pattern for each mode, the narrowest first and that of --yolo last. If none is in
    sight, the mode is taken to be `unseen`.
    """
    modes = list(shown)
    launched = launch.value(_MODE) or (modes[-1] if launch.has(_YOLO) else "")
    mode = next((each for each in modes if re.search(shown[each], bar)), unseen)
    widest = modes.index(launched) if launched in modes else len(modes) - 2
    is_needed = mode and mode != launched and modes.index(mode) <= widest
    return [f"{_MODE}={mode}"] if is_needed else []
