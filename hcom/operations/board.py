"""Calls that connect folders to the board."""

import os

from hcom.board.actions import checked_line
from hcom.board.folders import Location
from hcom.daemon.wiring import Service
from hcom.errors import HcomError
from hcom.git.runner import TIMEOUT_S
from hcom.ipc.caller import Caller


def _identified(service: Service, caller: Caller) -> Location:
    """The caller's place, once git has said which repository it is."""
    board = service.board
    place = board.places.locate(caller.origin.cwd)
    board.follower.forget(place)
    board.follower.settle(caller.waiter, board.follower.refresh(None, place), TIMEOUT_S)
    return board.places.locate(caller.origin.cwd)


def connect(service: Service, caller: Caller, project: str | None) -> dict[str, object]:
    name = None if project is None else checked_line(project, "the project's name")
    place = _identified(service, caller)
    problem = service.board.follower.problem(place)
    by = service.agents.identify(caller, None).actor
    linked, changed = service.board.places.connect(place, name, by)
    service.board.follower.forget(place)
    return {
        "top": os.fsencode(place.top),
        "home": os.fsencode(place.home),
        "project": linked.name,
        "changed": changed,
        "off": place.off,
        "problem": problem,
    }


def disconnect(service: Service, caller: Caller, everything: bool) -> dict[str, object]:
    places = service.board.places
    place = None if everything else places.locate(caller.origin.cwd)
    gone = places.disconnect(place)
    if place and place.project and not gone:
        raise HcomError(
            f"this repository is in {place.project.name} because a folder above it is. "
            "Disconnect that folder, or run `hcom off` here."
        )
    return {
        "folders": list(map(os.fsencode, gone)),
        "here": os.fsencode(place.top if place else ""),
    }


def switch(service: Service, caller: Caller, off: bool) -> bytes:
    """Turn reporting off or on for the caller's repository or folder, and return its top."""
    board = service.board
    place = board.places.locate(caller.origin.cwd)
    if not place.top:
        raise HcomError("this folder no longer exists. Change to the project's folder.")
    board.places.set_off(place, off)
    if board.places.locate(place.top).off and not off:
        raise HcomError("hcom is off in a folder above this one. Run `hcom on` there.")
    board.follower.forget(place)
    return os.fsencode(place.top)
