"""`hcom connect`, `hcom disconnect`, `hcom off` and `hcom on`."""

import os

import click

from hcom import text
from hcom.cli import kit
from hcom.cli.request import Request


def _shown(folder: bytes) -> str:
    return text.one_line(text.repaired(os.fsdecode(folder)))


@kit.command()
@click.option("--project", metavar="NAME", help="By default the repository's, or a new one.")
@kit.json_option
def connect(request: Request, project: str | None) -> None:
    """Link this folder to a project."""
    link = request.client.call("board.connect", project=project)
    link["folder"] = _shown(link["folder"])
    request.report(link, lambda: f"{link['folder']} works on {text.one_line(link['project'])}.")


@kit.command()
@click.option("--all", "everything", is_flag=True, help="Every folder on this computer.")
def disconnect(request: Request, everything: bool) -> None:
    """Unlink this folder. The board itself stays."""
    for folder in request.client.call("board.disconnect", everything=everything):
        request.out(f"Unlinked {_shown(folder)}.")


@kit.command()
@kit.json_option
def off(request: Request) -> None:
    """Stop reporting from this folder.

    The board no longer hears where agents work here or what they edit, merges are not checked,
    and agents that start here do not join by themselves. Those that have joined keep their tools.
    """
    folder = _shown(request.client.call("board.switch", off=True))
    request.report({"folder": folder, "off": True}, lambda: f"Off in {folder}. Undo: hcom on")


@kit.command()
@kit.json_option
def on(request: Request) -> None:
    """Report from this folder again, after `hcom off`."""
    folder = _shown(request.client.call("board.switch", off=False))
    request.report({"folder": folder, "off": False}, lambda: f"On in {folder}.")
