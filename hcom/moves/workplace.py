"""Where an agent's work is. It may have gone on from its folder to another worktree."""

import os
from collections.abc import Iterator
from dataclasses import replace

from hcom.agents.table import Agent
from hcom.board.folders import Location
from hcom.board.parts import Board
from hcom.git import snapshots
from hcom.platform.files import real_path
from hcom.sessions import tools_worktrees
from hcom.tools.session import Session


def at(board: Board, folder: str) -> tuple[Location, str]:
    """The checkout, which a home folder's never is, and the folder."""
    place = board.folders.locate(folder := real_path(folder))
    is_home = place.checkout and snapshots.is_home(place.checkout)
    return replace(place, checkout=None) if is_home else place, folder


def of(board: Board, agent: Agent, session: Session | None) -> tuple[Location, str]:
    """As `at`. Raises HcomError if its tool has put it in a worktree that cannot be found."""
    began, folder = at(board, agent.directory)
    for last in _traces(board, agent, session, folder):
        now = board.folders.locate(last if os.path.isdir(last) else folder)
        if began.checkout and now.checkout and now.top != began.top and now.home == began.home:
            return now, now.top
    return began, folder


def _traces(board: Board, agent: Agent, session: Session | None, folder: str) -> Iterator[str]:
    """Where it may be, the latest first. The board forgets when the agent or the daemon stops."""
    yield board.activity.directory(agent)
    if session:
        yield tools_worktrees.returns_to(session, folder)
        yield session.last_in
        yield tools_worktrees.began_in(session, folder)
