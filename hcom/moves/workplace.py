"""Where an agent's work is. It may have gone on from its folder to another worktree."""

from dataclasses import replace

from hcom.agents.table import Agent
from hcom.board.folders import Location
from hcom.board.parts import Board
from hcom.git import snapshots
from hcom.platform.files import real_path
from hcom.sessions.options import tools_worktree
from hcom.tools.session import Session


def at(board: Board, folder: str) -> tuple[Location, str]:
    """The checkout, which a home folder's never is, and the folder."""
    place = board.folders.locate(folder := real_path(folder))
    is_home = place.checkout and snapshots.is_home(place.checkout)
    return replace(place, checkout=None) if is_home else place, folder


def of(board: Board, agent: Agent, session: Session | None) -> tuple[Location, str]:
    """As `at`. The board forgets where an agent was when it or the daemon stops."""
    began, folder = at(board, agent.directory)
    for last in board.activity.directory(agent), session and tools_worktree(session, folder):
        now = board.folders.locate(last or folder)
        if began.checkout and now.checkout and now.top != began.top and now.home == began.home:
            return now, now.top
    return began, folder
