"""Connecting the caller's folder to a project, and turning its reporting off and on."""

from typing import TYPE_CHECKING

import msgspec

from hcom.errors import FOLDER_IS_GONE, HcomError, NotFound
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import operation

if TYPE_CHECKING:
    from hcom.board.folders import Location


class Connected(msgspec.Struct, frozen=True):
    top: str
    # The main worktree.
    home: str
    project: str
    changed: bool
    off: bool
    # Why merges cannot be followed, or ''.
    problem: str
    # The group did not have the project from this device before.
    newly_shared: bool
    is_repository: bool
    # The repositories below it that are not in its project.
    left_out: list[str]


def _identified(ctx: Context) -> "Location":
    """The caller's folder, once git has said which repository it is."""
    from hcom.git.runner import TIMEOUT_S

    folders, follower = ctx.hub.board.folders, ctx.hub.board.follower
    follower.forget(place := folders.locate(ctx.directory))
    follower.settle(ctx.caller.waiter, follower.refresh(None, place), TIMEOUT_S)
    return folders.locate(ctx.directory)


@operation(Access.ANYONE)
def project(ctx: Context) -> str | None:
    linked = ctx.hub.board.folders.locate(ctx.directory).project
    return linked.name if linked else None


@operation(Access.ANYONE)
def is_off(ctx: Context) -> bool:
    return ctx.hub.board.folders.locate(ctx.directory).off


@operation(Access.ANYONE)
def connect(ctx: Context, project: str | None) -> Connected:
    # Imported here, so that the commands which call this module do not load the board.
    from hcom.board.checks import checked_line
    from hcom.git.checkout import checkouts_below

    name = None if project is None else checked_line(project, "the project's name")
    folders, follower = ctx.hub.board.folders, ctx.hub.board.follower
    place = _identified(ctx)
    problem = follower.problem(place)
    by = ctx.actor
    with ctx.hub.store.transaction():
        linked, changed = folders.connect(place, name, by)
        shared = ctx.hub.board.sharing.share(linked)
    follower.forget(place)
    ctx.hub.board.rooms.place_all_again()
    below = [each.top for each in checkouts_below(place.top)]
    return Connected(
        *(place.top, place.home, linked.name, changed, place.off, problem, shared),
        is_repository=bool(place.checkout),
        left_out=[top for top in below if folders.locate(top).project != linked],
    )


@operation(Access.ANYONE)
def unshared(ctx: Context) -> list[str]:
    """The projects that this device keeps from its group."""
    ledger = ctx.hub.board.ledger
    return [each.name for each in ledger.projects() if ledger.is_withheld(each.key)]


@operation(Access.ANYONE)
def share(ctx: Context, project: str) -> None:
    ctx.hub.group.require()
    if not (found := ctx.hub.board.ledger.project_named(project)):
        raise NotFound(f"there is no project {project!r}. Run `hcom connect` in its folder.")
    ctx.hub.board.sharing.share(found)
    ctx.hub.board.rooms.place_all_again()


@operation(Access.ANYONE)
def disconnect(ctx: Context, everything: bool) -> tuple[list[str], str]:
    """Returns the folders that were unlinked, and the top of the caller's."""
    folders = ctx.hub.board.folders
    place = None if everything else folders.locate(ctx.directory)
    gone = folders.disconnect(place)
    ctx.hub.board.rooms.place_all_again()
    if place and place.project and not gone:
        raise HcomError(
            f"this repository is in {place.project.name} as part of the one around it. "
            "Disconnect that one, or run `hcom off` here."
        )
    return gone, place.top if place else ""


@operation(Access.ANYONE)
def switch(ctx: Context, off: bool) -> tuple[str, bool]:
    """Returns the main folder of what was switched, and whether that is a repository."""
    board, place = ctx.hub.board, _identified(ctx)
    if not place.top:
        raise NotFound(FOLDER_IS_GONE)
    board.folders.set_off(place, off)
    board.rooms.place_all_again()
    ctx.hub.hide_where(board.rooms.is_hidden)
    if board.folders.locate(place.top).off and not off:
        raise HcomError("hcom is off in a folder above this one. Run `hcom on` there.")
    board.follower.forget(place)
    return place.home, bool(place.checkout)
