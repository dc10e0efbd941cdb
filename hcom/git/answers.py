"""Remembering what git said, for as long as the files behind it are unchanged.

A hook in a known folder then costs a few `stat` calls, and no process.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from hcom.git.runner import Git, GitError

T = TypeVar("T")
Stamps = dict[str, tuple[int, ...]]

# A hook may be waiting for the answer, so git gets far less time than it does in the background.
PATIENCE_S = 3.0
RETRY_S = 30.0
MAX_FOLDERS = 512

log = logging.getLogger(__name__)


def stamps(paths: Iterable[str]) -> Stamps:
    """What changes when a file is written, replaced, made or removed."""
    found: Stamps = {}
    for path in paths:
        try:
            stat = os.stat(path)
            found[path] = stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size
        except OSError:
            found[path] = ()
    return found


class _Kept(NamedTuple, Generic[T]):
    answer: T
    stamps: Stamps
    # When to ask again though no file has changed, because git failed.
    retry_at: float = math.inf


class Answers(Generic[T]):
    """The answers to one question, by folder."""

    def __init__(
        self, ask: Callable[[Git], tuple[T, Iterable[str]]], unknown: T, *, lasting: bool = False
    ) -> None:
        """`ask` gives the answer, and any further files that it turned out to depend on.

        If git fails the answer is `unknown`, or the last one if that is `lasting`.
        """
        self._ask, self._unknown, self._lasting = ask, unknown, lasting
        self._kept: dict[str, _Kept[T]] = {}
        self._lock = threading.Lock()

    def get(self, folder: str, files: Iterable[str]) -> T:
        """Runs git only if one of `files` has changed."""
        kept = self._kept.get(folder)
        # Taken before git runs, so that a change made meanwhile is noticed next time.
        now = stamps({*files, *(kept.stamps if kept else ())})
        if kept and kept.stamps == now and time.monotonic() < kept.retry_at:
            return kept.answer
        try:
            answer, others = self._ask(Git(folder, PATIENCE_S))
            kept = _Kept(answer, stamps(others) | now)
        except GitError as error:
            log.warning("cannot read %r: %s", folder, error)
            answer = kept.answer if kept and self._lasting else self._unknown
            kept = _Kept(answer, now, time.monotonic() + RETRY_S)
        with self._lock:
            self._kept.pop(folder, None)
            self._kept[folder] = kept
            if len(self._kept) > MAX_FOLDERS:
                del self._kept[next(iter(self._kept))]
        return kept.answer

    def last(self, folder: str) -> T | None:
        """What git last said, if it has been asked. Never runs it."""
        kept = self._kept.get(folder)
        return kept.answer if kept else None
