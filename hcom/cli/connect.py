"""`hcom connect`, `disconnect`, `off` and `on`."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hcom import text
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.operations import folders

if TYPE_CHECKING:
    from hcom.tools.connecting import SetupStep

# Repositories that `connect` names as left out.
MAX_NAMED = 10


def _extent(is_repository: bool) -> str:
    if is_repository:
        return "this whole repository, with its worktrees and clones on this device"
    return "this folder and the folders below it"


def _shown(path: str) -> str:
    return text.printable(text.repaired(text.with_tilde(path)))


def step_line(step: "SetupStep", did: str) -> str:
    if step.outcome == "failed":
        return f"✗ {text.one_line(step.what)}"
    if step.outcome == "saved":
        return f"✓ {_shown(step.path)}: {step.what}"
    return (
        f"✓ {_shown(step.path)}: {did if step.outcome == 'changed' else 'already has'} {step.what}"
    )


def report_steps(
    request: Request, data: dict[str, object], steps: "Sequence[SetupStep]", lines: Iterable[str]
) -> int:
    request.report(data | {"steps": steps}, lambda: "\n".join(lines))
    return int(any(step.outcome == "failed" for step in steps))


@parsing.command()
@click.option("--project", metavar="NAME", help="By default the repository's, or a new one.")
@click.option("--share", is_flag=True, help="Also write .mcp.json, for those who clone this.")
def connect(request: Request, project: str | None, share: bool) -> int:
    """Link this folder to a project, and set up the coding tools.

    All worktrees, branches and clones of a repository are one project, and agents that start in
    one join by themselves. Nothing is written into the folder. Running it again changes nothing.
    In a group, it shares the project with the other devices.

    \b
      hcom connect
      hcom connect --project Pebble
    """
    from hcom.tools import connecting

    link = request.call(folders.connect, project)
    top, main = link.top, link.home
    found = connecting.installed_tools()
    steps = [step for tool in found for step in connecting.set_up(request.home, tool, main)]
    steps += connecting.share(request.home, top) if share else ()
    state = "linked to" if link.changed else "already linked to"
    lines = [f"✓ {_shown(top)}: {state} the project {text.one_line(link.project)}"]
    lines.append(f"  That covers {_extent(link.is_repository)}.")
    if link.left_out:
        names = [_shown(each) for each in link.left_out[:MAX_NAMED]]
        more = len(link.left_out) - len(names)
        lines += [
            f"  Separate repositories are left out: {', '.join(names)}"
            + (f" and {more} more." if more else "."),
            f"  To add one, run there: hcom connect --project {shlex.quote(link.project)}",
        ]
    if link.newly_shared:
        lines.append(f"✓ {text.one_line(link.project)}: shared with this device's group")
    lines += [step_line(step, "added") for step in steps]
    lines.append("")
    if link.problem:
        lines.append(f"Merges are not followed here: {link.problem}. Try `git status`.")
    if link.off:
        lines.append("hcom is off in this folder. `hcom on` turns it on.")
    lines += [f"{tool.title}: {tool.installing.after_connect}" for tool in found]
    if not found:
        lines.append("No coding tool is on PATH. Run this again once one is installed.")
    lines += [
        "The lists: hcom show, hcom board add TITLE",
        "Undo: hcom disconnect (this folder), hcom disconnect --all (this computer)",
    ]
    data = {"folder": text.repaired(top), "project": link.project, "changed": link.changed}
    left_out = [text.repaired(each) for each in link.left_out]
    return report_steps(request, data | {"left_out": left_out}, steps, lines)


@parsing.command()
@click.option("--all", "everything", is_flag=True, help="Every folder, and the tools' setup too.")
def disconnect(request: Request, everything: bool) -> int:
    """Unlink this folder from its project. The board itself stays.

    With --all, hcom's hooks, /hcom and the status line are taken out of the coding tools too.

    \b
      hcom disconnect --all
    """
    from hcom.tools import connecting

    gone, top = request.call(folders.disconnect, everything)
    connecting.follow_moves(request.home, [Path(top)] if top else [])
    if everything:
        steps = connecting.undo_everything(request.home)
    else:
        steps = list(connecting.undo_folders(request.home, [*gone, top] if gone else []))
    lines = [f"✓ {_shown(folder)}: unlinked" for folder in gone]
    lines += [step_line(step, "removed") for step in steps if step.outcome != "unchanged"]
    data: dict[str, object] = {"folders": [text.repaired(folder) for folder in gone]}
    return report_steps(request, data, steps, lines or ["Nothing is connected here."])


def _switch(request: Request, is_off: bool, words: str) -> None:
    folder, is_repository = request.call(folders.switch, is_off)
    data = {"folder": text.repaired(folder), "off": is_off}
    request.report(data, lambda: words.format(_shown(folder), _extent(is_repository)))


@parsing.command()
def off(request: Request) -> None:
    """Stop reporting from this repository or folder.

    The board no longer hears where agents work here or what they edit, merges are not checked,
    and agents that start here do not join by themselves. Those that have joined keep their tools,
    and their same-file warnings.

    \b
      hcom off
    """
    _switch(request, True, "hcom is off in {}: {}. Undo: hcom on")


@parsing.command()
def on(request: Request) -> None:
    """Report from this repository or folder again, after `hcom off`.

    \b
      hcom on
    """
    _switch(request, False, "hcom is on in {}: {}.")
