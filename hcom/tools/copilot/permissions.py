"""What a session may do by now. Its file has each change of its mode, and of "Allow All"."""

import contextlib
import json

from hcom.tools.arguments import Arguments, Option
from hcom.tools.events import UNREADABLE
from hcom.tools.session import Session

_ALL = ("--allow-all", "--yolo")
# `/allow-all off` can undo these and leave no record of it. Nothing undoes an --allow-tool.
_PARTS = ("--allow-all-tools", "--allow-all-paths", "--allow-all-urls", "--assisted-approval")
_MODES = ("plan", "interactive", "autopilot")


def subjects(option: Option) -> list[str]:
    return ["mode"] * (option.name in ("--mode", "--plan", "--autopilot"))


def present_mode(session: Session, launch: Arguments) -> list[str]:
    flags = (each for each in _MODES if launch.has(f"--{each}"))
    launched = launch.value("--mode") or next(flags, "interactive")
    mode = _last(session, "session.mode_changed", "newMode")
    is_narrower = mode in _MODES and launched in _MODES[_MODES.index(mode) + 1 :]
    return [f"--mode={mode}"] if is_narrower else []


def taken_back(session: Session) -> tuple[str, ...]:
    if session.headless:
        return ()
    allows_all = _last(session, "session.permissions_changed", "allowAllPermissions") is True
    return _PARTS if allows_all else (*_ALL, *_PARTS)


def _last(session: Session, kind: str, field: str) -> object:
    found, mark = None, f'"{kind}"'.encode()
    with contextlib.suppress(*UNREADABLE), open(session.transcript, "rb") as file:
        for line in (each for each in file if mark in each):
            before, found = found, None  # A line that is cut short may have undone it.
            row = json.loads(line)
            found = row["data"][field] if row["type"] == kind and not row.get("agentId") else before
    return found
