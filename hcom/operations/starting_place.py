"""The folder that a launch starts in, which for an earlier session may be its tool's worktree."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from hcom.errors import HcomError
from hcom.platform.files import real_path
from hcom.sessions import tools_worktrees
from hcom.sessions.records import SessionInfo
from hcom.tools.launching import Launching

if TYPE_CHECKING:
    from hcom.operations.launching import LaunchOrder


def choose(
    order: "LaunchOrder", earlier: SessionInfo | None, tool: Launching
) -> tuple[SessionInfo | None, Path]:
    """`earlier` with the folder that its session really has, and the folder to start in."""
    named = Path(order.cwd).expanduser().absolute() if order.cwd else None
    cwd, resumes_in_one = named or Path(earlier.directory if earlier else ".").absolute(), False
    if earlier and earlier.session.agent:
        if tree := _began_in(earlier, named, tool):
            earlier, cwd = msgspec.structs.replace(earlier, directory=tree), named or Path(tree)
        elif order.fork:
            tree = tools_worktrees.returns_to(earlier.session, earlier.directory)
            cwd = named or Path(tree or cwd)
        elif tree := tools_worktrees.returns_to(earlier.session):
            _check_it_stays(order, earlier, cwd, tree)
        resumes_in_one = bool(tree) and not order.fork
    # With its worktree's option is how a tool itself says to resume a session that has one.
    if tool.syntax.parse(order.args).has(option := tool.worktree_option):
        if order.own_worktree is not None:
            raise HcomError(f"{option} and --own-worktree each make a worktree. Leave one out.")
        if earlier and not resumes_in_one:
            instead = "Use --own-worktree." if tool.can_move else "Leave it out."
            raise HcomError(f"{option} is only for a new session. {instead}")
    return earlier, cwd


def _began_in(earlier: SessionInfo, named: Path | None, tool: Launching) -> str:
    """Where hcom cannot find its tool's worktree, the user may name a folder."""
    try:
        return tools_worktrees.began_in(earlier.session, earlier.directory)
    except HcomError as error:
        path = earlier.session.began_in
        if named and tool.can_move:
            return ""
        if named and (not path or os.path.isdir(path)):
            return real_path(named)
        raise HcomError(f"{earlier.full_name} cannot be carried on: {error}") from None


def _check_it_stays(order: "LaunchOrder", earlier: SessionInfo, cwd: Path, tree: str) -> None:
    if order.own_worktree is not None or real_path(cwd) not in (tree, real_path(earlier.directory)):
        name = earlier.full_name
        raise HcomError(
            f"{name} would go back to its tool's own worktree, {tree}. Carry on there with "
            f"`hcom resume {name}` alone, or start a copy elsewhere with `hcom fork {name}`."
        )
