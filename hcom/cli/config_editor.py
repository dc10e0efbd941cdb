"""`hcom config --edit`. Loaded only for that.

The user edits a copy, so that agents never meet a half-made or broken file.
"""

import os
import tempfile
from pathlib import Path

import click

from hcom import terminals, text
from hcom.cli.request import Request
from hcom.config import ConfigFile, Settings, describe, keys
from hcom.errors import HcomError
from hcom.platform.home import make_home


def edit(request: Request, file: ConfigFile) -> tuple[Settings, bool]:
    """Returns the settings that the file then holds, and whether it changed."""
    interactive = request.origin.stdin_is_terminal
    if not (interactive or os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        raise HcomError(f"there is no terminal for an editor. Set EDITOR, or edit {file.path}.")
    old = file.read()
    start = old or describe.template().encode()
    make_home(request.home)
    descriptor, name = tempfile.mkstemp(".toml", "config-draft-", request.home)
    os.close(descriptor)
    draft = Path(name)
    draft.write_bytes(start)
    try:
        while True:
            click.edit(filename=name)
            new = draft.read_bytes()
            try:
                settings = file.check(new)
                terminals.check(settings, settings[keys.TERMINAL])
                break
            except HcomError as error:
                problem = text.printable(str(error).splitlines()[0])
                if not (interactive and _confirm(f"{problem}\nEdit it again?")):
                    raise HcomError(problem) from None
        if new != start and (moved := file.replace(old, new)):
            names = ", ".join(key.name for key in moved)
            request.err(f"Kept out of your dotfiles, and saved in {file.own_path}: {names}")
    except (HcomError, click.ClickException) as error:
        if draft.read_bytes() != start:
            raise HcomError(f"{error}\nNothing was saved. Your text is in {draft}") from None
        draft.unlink()
        raise
    draft.unlink()
    return settings, new != start


def _confirm(question: str) -> bool:
    try:
        return click.confirm(question, default=True, err=True)
    except click.Abort:
        return False
