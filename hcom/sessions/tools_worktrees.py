"""The git worktree that a tool makes for a session, which is not where hcom started it.

A tool either keeps a record of it and goes back there by itself, or simply begins there, as its
hooks show. The second needs nothing of its package.
"""

import os
from typing import Protocol, runtime_checkable

from hcom import tools
from hcom.errors import HcomError
from hcom.platform.files import real_path
from hcom.tools.places import folders_to_top
from hcom.tools.session import Session


@runtime_checkable
class _KeepsARecord(Protocol):
    def worktree_of(self, session: Session) -> str: ...


def _recorder(session: Session) -> _KeepsARecord | None:
    tool = tools.find(session.tool)
    moving = tool.moving if tool and tool.has("moving") else None
    return moving if isinstance(moving, _KeepsARecord) else None


def _is_other_worktree(path: str, directory: str) -> bool:
    its, ours = (folders_to_top(real_path(each))[1] for each in (path, directory))
    return bool(its and ours and its.clone == ours.clone and its.top != ours.top)


def returns_to(session: Session, directory: str = "") -> str:
    """The one that its tool takes it back to, wherever it is resumed.

    With `directory`, only another of that folder's clone counts.
    """
    path = recorder.worktree_of(session) if (recorder := _recorder(session)) else ""
    counts = os.path.isdir(path) and (not directory or _is_other_worktree(path, directory))
    return real_path(path) if counts else ""


def began_in(session: Session, directory: str) -> str:
    """Its folder in one that its tool does not go back to, if it was launched in `directory`.

    Raises HcomError if it asked for one that cannot be found: `directory` holds others' work.
    """
    tool, path = tools.find(session.tool), session.began_in
    if not (tool and session.token) or _recorder(session):
        return ""
    if os.path.isdir(path) and _is_other_worktree(path, directory):
        return real_path(path)
    option = tool.launching.worktree_option
    if not tool.launching.syntax.parse(session.args).has(option):
        return ""
    if path and not os.path.isdir(path):
        other = ", or resume it in another folder with --dir" if tool.launching.can_move else ""
        raise HcomError(
            f"its worktree, {path}, is gone. Put it back with `git worktree add`{other}."
        )
    raise HcomError(
        f"{tool.title} has not told hcom which worktree its {option} made. "
        "Find it with `git worktree list`, and resume it there with --dir."
    )
