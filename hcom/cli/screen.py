"""`hcom screen AGENT [--keys KEY...]`."""

import click

from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.errors import BadUsage
from hcom.operations import screens


@parsing.command()
@click.argument("agent", metavar="AGENT")
@click.argument("keys", nargs=-1, metavar="[KEY]...")
@click.option("--keys", "types", is_flag=True, help="Type each KEY first.")
def screen(request: Request, agent: str, keys: tuple[str, ...], types: bool) -> None:
    """Show an agent's terminal, or type into it.

    It must be in a pane that hcom opened, here or on a device that allows it. A KEY is Enter, Esc,
    Tab, Shift-Tab, Space, Backspace, Delete, Up, Down, Left, Right, Home, End, PageUp, PageDown or
    C-a to C-z. Any other is typed as text, and so is whatever follows `text:`.

    \b
      hcom screen nova
      hcom screen nova --keys Down Enter
      hcom screen nova --keys 'run the tests' Enter
    """
    if types != bool(keys):
        raise BadUsage("to type, give --keys and then the keys, as in: --keys Down Enter")
    if keys:
        shown = request.call(screens.press, agent, list(keys))
    else:
        shown = request.call(screens.show, agent)
    request.report(shown, lambda: shown.text if shown.is_open else f"{shown.agent} has ended.")
