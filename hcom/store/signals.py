"""How a subject tells those above it that something has happened, without knowing them.

Listeners run at once, in the sender's transaction. `hcom.daemon.wiring` connects them all.
"""

import logging
import sqlite3
from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

from hcom.errors import HcomError, unexpected
from hcom.store import StoreError, is_disk_failure

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)


def contained(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    """Do side work, whose failure is logged and must not fail the write that caused it.

    A failure of the disk is raised all the same, since it has ended the whole transaction.
    """
    try:
        return work(*args, **kwargs)
    except Exception as error:
        if is_disk_failure(error):
            raise
        if isinstance(error, HcomError):
            log.warning("%s", error)
        else:
            unexpected(log, error)
        return None


def attempted(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    """As `contained`, outside any transaction, where a failure of the disk is only logged too."""
    try:
        return contained(work, *args, **kwargs)
    except (StoreError, sqlite3.Error) as error:
        log.warning("%s", error)
        return None


class Signal(Generic[P]):
    """A listener's failure is `contained`, unless the sender's write is wrong without it."""

    def __init__(self, *, essential: bool = False) -> None:
        self._essential = essential
        self._listeners: list[Callable[P, object]] = []

    def connect(self, *listeners: Callable[P, object]) -> None:
        self._listeners += listeners

    def send(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in self._listeners:
            if self._essential:
                listener(*args, **kwargs)
            else:
                contained(listener, *args, **kwargs)
