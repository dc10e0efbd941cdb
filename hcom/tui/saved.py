"""Saved views: named tabs with their search, thread and project, kept in `views.json`.

Several dashboards may be open, so each change is made to the file as it then is.
"""

from pathlib import Path

import msgspec

from hcom import files, system
from hcom.errors import HcomError
from hcom.tui.model import View

FILE_NAME = "views.json"
# They share the tab bar.
MAX_VIEWS = 20
MAX_NAME = 24


def load(home: Path) -> dict[str, View]:
    path = home / FILE_NAME
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, View])
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise HcomError(f"cannot read the saved views: {error}. Mend or remove {path}.") from None


def store(home: Path, name: str, view: View | None) -> None:
    """Save `view` under `name` or, with None, forget the one that is."""
    try:
        with system.locked(home / "views.lock"):
            views = load(home)
            if view is None:
                views.pop(name, None)
            elif len(name) > MAX_NAME:
                raise HcomError(f"a view's name has at most {MAX_NAME} characters.")
            elif len(views.keys() | {name}) > MAX_VIEWS:
                raise HcomError(f"{MAX_VIEWS} views are saved, which is the limit. Delete one.")
            else:
                views[name] = view
            files.write_atomic(home / FILE_NAME, msgspec.json.format(msgspec.json.encode(views)))
    except OSError as error:
        raise HcomError(f"cannot save the views: {error}.") from None
