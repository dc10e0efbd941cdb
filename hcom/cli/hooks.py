"""`hcom hooks add|remove|status` and `hcom cleanup`. They work with no daemon."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from hcom import text, tools
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.errors import HcomError
from hcom.platform.programs import find_program
from hcom.tools import connecting
from hcom.tools.connecting import SetupStep
from hcom.tools.tool import Tool

_tool_names = click.argument(
    "names", nargs=-1, type=click.Choice([*tools.ADAPTERS, "all"]), metavar="[TOOL]..."
)
_project_option = click.option(
    "--project", is_flag=True, help="For this folder only, not for all your sessions."
)


def _chosen(names: Sequence[str]) -> list[Tool]:
    return (
        tools.every("installing")
        if not names or "all" in names
        else [tools.get(name) for name in names]
    )


def _folder(project: bool, chosen: Sequence[Tool]) -> Path | None:
    if project and not all(connecting.hook_patches(tool, Path.cwd()) for tool in chosen):
        raise HcomError(
            "this folder holds your own settings, so it is no project. Change to a project's "
            "folder, or leave out --project."
        )
    return Path.cwd() if project else None


def _report(request: Request, verb: str, steps: Sequence[SetupStep], after: str = "") -> None:
    """Say what changed, and then raise if anything could not."""
    paths = [step.path for step in steps if step.outcome == "changed"]
    failures = [step.what for step in steps if step.outcome == "failed"]
    lines = [f"{verb} {path}" for path in paths]
    lines += [f"Kept {step.what} as {step.path}" for step in steps if step.outcome == "saved"]
    if lines or not failures:
        said = "\n".join(filter(None, [*(lines or ["Nothing to change."]), after]))
        request.report({"changed": paths}, lambda: text.printable(said))
    if failures:
        raise HcomError("\n".join(failures))


@click.group(cls=parsing.CommandGroup, invoke_without_command=True)
@click.pass_context
def hooks(ctx: click.Context) -> None:
    """Let sessions that hcom did not launch join.

    With the hooks added, an agent joins by running `hcom start`. They do nothing in a session that
    has not joined. Of the agents that hcom launches, only Gemini CLI needs them.

    \b
      hcom hooks add claude
    """
    if not ctx.invoked_subcommand:
        ctx.invoke(status, names=())


@parsing.subcommand(hooks)
@_tool_names
@_project_option
def add(request: Request, names: tuple[str, ...], project: bool) -> None:
    """Add hcom's hooks beside your own, for these tools or all that are installed.

    \b
      hcom hooks add claude
    """
    chosen = [tool for tool in _chosen(names) if names or find_program(tool.name)]
    if not chosen:
        raise HcomError(f"none of {', '.join(tools.ADAPTERS)} is on PATH. Name the tool.")
    folder = _folder(project, chosen)
    done = {tool: list(connecting.add_hooks(request.home, tool, folder)) for tool in chosen}
    chosen = [tool for tool in chosen if all(step.outcome != "failed" for step in done[tool])]
    after = ["In a new session, tell the agent to run `hcom start`."]
    after += [
        f"`hcom {tool.name}` works now." for tool in chosen if tool.installing.needed_to_launch
    ]
    after += [
        text.printable(f"For mail to wake an idle {tool.title}, {fix}.")
        for tool in chosen
        if (fix := tool.waking.fix(os.environ))
    ]
    _report(
        request, "Added to", [step for each in done.values() for step in each], "\n".join(after)
    )


@parsing.subcommand(hooks)
@_tool_names
@_project_option
def remove(request: Request, names: tuple[str, ...], project: bool) -> None:
    """Take hcom's hooks out again, and leave yours.

    \b
      hcom hooks remove claude
    """
    folder = _folder(project, _chosen(names))
    _report(request, "Removed from", connecting.remove_hooks(request.home, _chosen(names), folder))


def states(chosen: Sequence[Tool]) -> list[dict[str, str]]:
    """Each tool's files for the user, and those of this folder that have our hooks."""
    rows = []
    for tool in chosen:
        for scope, folder in (("user", None), ("project", Path.cwd())):
            for patch in connecting.hook_patches(tool, folder):
                path = text.repaired(str(patch.path))
                try:
                    state: str = patch.state()
                except HcomError:
                    state = "unreadable"
                if scope == "user" or state != "absent":
                    rows.append({"tool": tool.name, "scope": scope, "state": state, "path": path})
    return rows


@parsing.subcommand(hooks)
@_tool_names
def status(request: Request, names: tuple[str, ...]) -> None:
    """Show where the hooks are installed, outdated, absent or unreadable.

    \b
      hcom hooks status claude
    """
    rows = states(_chosen(names))
    table = [("TOOL", "SCOPE", "STATE", "FILE"), *(tuple(row.values()) for row in rows)]
    request.report(rows, lambda: text.table(table))


@parsing.command()
@click.option("--all", "everywhere", is_flag=True, help="From every folder, and your own settings.")
def cleanup(request: Request, everywhere: bool) -> None:
    """Remove hcom's hooks from this folder, or from everywhere.

    \b
      hcom cleanup --all
    """
    if everywhere:
        connecting.follow_moves(request.home, [])
        changed = connecting.remove_everywhere(request.home)
    else:
        changed = connecting.remove_hooks(request.home, tools.every("installing"), Path.cwd())
    _report(request, "Removed from", changed)
