"""Saved views: named tabs with their search, thread and project, kept in `views.json`.

Several dashboards may be open, so each change is made to the file as it then is.
"""

from pathlib import Path
from typing import get_args

import msgspec

from hcom import platform
from hcom.errors import HcomError
from hcom.operations.dashboard_views import Tab, View
from hcom.platform import files

FILE_NAME = "views.json"
# They share the tab bar.
MAX_VIEWS = 20
MAX_NAME = 24
_TABS: dict[str, str] = {tab: tab for tab in get_args(Tab)} | {"for you": "you"}


def load(home: Path) -> dict[str, View]:
    path = home / FILE_NAME
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, View])
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise HcomError(f"cannot read the saved views: {error}. Mend or remove {path}.") from None


def find(home: Path, name: str) -> str:
    """The tab or saved view that a person means by `name`."""
    known = _TABS if name.lower() in _TABS else _TABS | {each.lower(): each for each in load(home)}
    if name.lower() not in known:
        raise HcomError(f"there is no tab {name!r}. Choose from {', '.join(known)}.")
    return known[name.lower()]


def store(home: Path, name: str, view: View | None) -> None:
    """Save `view` under `name` or, with None, forget the one that is."""
    try:
        with platform.locked(home / "views.lock"):
            views = load(home)
            if view is None:
                views.pop(name, None)
            elif name.lower() in _TABS:
                raise HcomError(f"a tab is called {name}. Choose another name.")
            elif len(name) > MAX_NAME:
                raise HcomError(f"a view's name has at most {MAX_NAME} characters.")
            elif len(views.keys() | {name}) > MAX_VIEWS:
                raise HcomError(f"{MAX_VIEWS} views are saved, which is the limit. Delete one.")
            else:
                views[name] = view
            files.write_atomic(home / FILE_NAME, msgspec.json.format(msgspec.json.encode(views)))
    except OSError as error:
        raise HcomError(f"cannot save the views: {error}.") from None
