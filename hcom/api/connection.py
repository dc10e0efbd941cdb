"""Each thread's connection to the daemon, and checks of what is not simply passed on to it."""

import math
import os
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from hcom import ipc
from hcom.chat.sending import too_large
from hcom.errors import BadInput
from hcom.eventlog.records import MAX_TEXT
from hcom.ipc.client import Client

FilePath = str | os.PathLike[str]
To = str | Sequence[str] | None
_local = threading.local()


def daemon(acts_as: str | None = None, bot: str | None = None) -> Client:
    expect("name", acts_as or bot, str | None, "a string")
    key = os.getpid(), ipc.home_dir()  # A forked child must not share its parent's connection.
    if getattr(_local, "key", None) != key:
        _local.key, _local.client = key, Client().give_up_on_a_hang()
    client: Client = _local.client
    client.acts_as, client.bot = acts_as, bot
    return client


def expect(name: str, value: object, kind: Any, wanted: str) -> None:
    """For what is used here. The daemon checks the arguments that are only passed on."""
    if not isinstance(value, kind):
        raise BadInput(f"a bad argument, {name}: expected {wanted}, got {type(value).__name__}.")


def addresses(to: To) -> list[str] | None:
    expect("to", to, Iterable | None, "a name or a list of names")
    return None if to is None else [to] if isinstance(to, str) else list(to)


def checked_text(text: str) -> str:
    """One that no setting allows is refused here, before it fills the daemon's memory."""
    expect("text", text, str, "a string")
    if len(text) > MAX_TEXT:
        raise too_large(MAX_TEXT)
    return text


def paths(given: FilePath | Iterable[FilePath]) -> list[str]:
    expect("attach", given, os.PathLike | Iterable, "a path or a list of paths")
    listed = [given] if isinstance(given, str | os.PathLike) else list(given)
    for each in listed:
        expect("path", each, str | os.PathLike, "a path")
    return [os.fsdecode(each) for each in listed]


def check_wait(wait: float) -> None:
    expect("wait", wait, int | float, "seconds")
    if isinstance(wait, bool) or not (wait == math.inf or abs(wait) <= sys.float_info.max):
        raise BadInput(f"a bad argument, wait: expected seconds, got {wait}.")


def seconds(timeout: float | None) -> float:
    """None is no limit."""
    check_wait(math.inf if timeout is None else timeout)
    return math.inf if timeout is None else timeout


def strings(name: str, given: str | Iterable[str]) -> tuple[str, ...]:
    """One string, or several."""
    expect(name, given, Iterable, "a string or a list of strings")
    listed = (given,) if isinstance(given, str) else tuple(given)
    for each in listed:
        expect(name, each, str, "a string")
    return listed
