"""Where each system keeps the settings that an organisation imposes on a program."""

import contextlib
import getpass
import json
import plistlib
import sys
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers.expat import ExpatError

_UNREADABLE = (OSError, ValueError, KeyError, ExpatError)


class Names(NamedTuple):
    """What the program goes by."""

    on_linux: str
    # On macOS and Windows, for its folder and its registry key.
    elsewhere: str
    preference_domain: str


def folder(names: Names) -> Path:
    roots = {"darwin": "/Library/Application Support", "win32": "C:/Program Files"}
    if sys.platform in roots:
        return Path(roots[sys.platform], names.elsewhere)
    return Path("/etc", names.on_linux)


def policies(names: Names) -> list[tuple[str, Any]]:
    """What device management has set, and where. The strongest comes first."""
    found: list[tuple[str, Any]] = []
    if sys.platform == "win32":
        import winreg

        path = rf"SOFTWARE\Policies\{names.elsewhere}"
        with (
            contextlib.suppress(*_UNREADABLE),
            winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key,
        ):
            value, _ = winreg.QueryValueEx(key, "Settings")
            found.append((rf"HKLM\{path}", json.loads(str(value))))
    elif sys.platform == "darwin":
        for user in (getpass.getuser(), ""):
            file = Path("/Library/Managed Preferences", user, f"{names.preference_domain}.plist")
            with contextlib.suppress(*_UNREADABLE):
                found.append((str(file), plistlib.loads(file.read_bytes())))
    return found


def data_folder(name: str, on_macos: str) -> Path:
    """For a program that on Windows keeps them among all users' data."""
    if sys.platform == "darwin":
        return Path("/Library/Application Support", on_macos)
    return Path("C:/ProgramData" if sys.platform == "win32" else "/etc", name)
