"""`hcom panel`: the dashboard beside the caller's pane.

Each pane has at most one panel. Their records are in `panels.json`, and those of panels that have
been closed by hand are dropped on the next use.
"""

import os
from pathlib import Path

import click
import msgspec

from hcom import platform, plugins, terminals, text
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.config import keys
from hcom.operations.launching import identity_variables
from hcom.platform import files
from hcom.platform.home import make_home
from hcom.tui import saved

FILE_NAME = "panels.json"
# Together, these tell one pane from every other.
_PANE_VARIABLES = (
    *("TMUX_PANE", "ZELLIJ_SESSION_NAME", "ZELLIJ_PANE_ID", "WEZTERM_PANE"),
    *("KITTY_WINDOW_ID", "ITERM_SESSION_ID", "WT_SESSION", "TMUX"),
)


@parsing.command()
@click.argument("what", required=False, metavar="[off|TAB]")
def panel(request: Request, what: str | None) -> None:
    """Open the dashboard beside this terminal pane.

    It is a split in tmux, Zellij, iTerm2, WezTerm, kitty and Windows Terminal, and elsewhere a
    window. Inside an agent, type !hcom panel. `off` closes the one beside this pane or, if there
    is none, every panel.

    \b
      hcom panel
      hcom panel map
      hcom panel off
    """
    path = request.home / FILE_NAME
    here = " ".join(os.environ.get(name, "") for name in _PANE_VARIABLES).strip()
    make_home(request.home)
    with platform.locked(path.with_suffix(".lock")):
        panels = _open_panels(path)
        if what == "off":
            chosen = [here] if here in panels else list(panels)
            closed = sum(terminals.close(panels.pop(place)) for place in chosen)
            words = f"Closed {text.plural(closed, 'panel')}." if closed else "No panel is open."
            outcome: dict[str, object] = {"closed": closed}
        elif here in panels:
            words = "The panel is already open. q in it, or `hcom panel off`, closes it."
            outcome = {"opened": False, "terminal": panels[here].terminal}
        else:
            terminal = terminals.beside(request.caller.settings, os.environ)
            pane = terminal.open(_launch(request, what), request.home / "scripts", request.out)
            if not pane.pid:  # The command was printed.
                return
            panels[here] = pane
            opened = f"Opened the panel ({terminal.name}). q in it, or `hcom panel off`, closes it."
            words = "\n".join(filter(None, (opened, terminal.note)))
            outcome = {"opened": True, "terminal": terminal.name}
        files.write_atomic(path, msgspec.json.encode(panels))
    request.report(outcome, lambda: words)


def _open_panels(path: Path) -> dict[str, terminals.Pane]:
    try:
        panels = msgspec.json.decode(path.read_bytes(), type=dict[str, terminals.Pane])
    except (FileNotFoundError, ValueError):
        return {}
    return {place: pane for place, pane in panels.items() if pane.is_open()}


def _launch(request: Request, tab: str | None) -> terminals.Launch:
    """The panel is the human's, so it drops the variables by which an agent is known."""
    argv = platform.python_module(
        "hcom", "watch", *(["--", saved.find(request.home, tab)] if tab else [])
    )
    wanted = "NO_COLOR", "PYTHONPATH", keys.SENDER_NAME.variable, keys.SENDER_EMOJI.variable
    kept = {name: os.environ[name] for name in wanted if name in os.environ}
    return terminals.Launch(
        argv,
        env={"HCOM_DIR": str(request.home), **kept},
        unset={*identity_variables(), *plugins.identifying_variables()},
        cwd=request.origin.cwd or request.home,
    )
