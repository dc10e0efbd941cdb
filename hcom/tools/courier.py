"""The loop of a courier: a long-lived child of a session, which wakes it when it has mail.

    for batch in batches("claude"):
        post(batch.text)

The daemon gives out a batch only while the agent is idle, and only one at a time. It counts as
delivered when the tool's prompt hook shows its text. The loop ends with the agent, or at once if
the session has not joined or has a courier already.
"""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hcom import platform
from hcom.errors import HcomError
from hcom.ipc import calls
from hcom.ipc.client import Client
from hcom.ipc.hook import RETRY_S, note

# With no daemon to ask, a new courier cannot know that it is needed, and soon gives up.
MAX_FIRST_TRIES = 3


class Batch(NamedTuple):
    text: str
    senders: list[str]
    session_id: str


def batches(
    tool: str,
    session_id: str = "",
    *,
    limit: int = 100_000,
    doorbell: bool = False,
    burst: int = 0,
    interval: float = 0.0,
    patience: float = 0.0,
    unsafe: str = "",
    is_host: bool = False,
    begin: Callable[[], None] = lambda: None,
) -> Iterator[Batch]:
    """`limit` is the most characters that the route carries whole.

    With `doorbell`, a fixed text starts the turn and the prompt hook brings the mail. So it
    is for mail that holds `unsafe`, which the tool would act on in a prompt.
    A tool that drops input past a rate is given `burst` batches at once, then one each `interval`.
    One that is slow to start a turn is given `patience` seconds to do so.
    With `is_host`, this process is the agent's own and no child of it, so its parent may end.
    `begin` is called once this is the agent's courier, and starts the work that goes with that. A
    spare one is about to end, and would take with it any request or interruption that it held.
    """
    route: dict[str, object] = {"limit": limit, "doorbell": doorbell, "burst": burst}
    route |= {"interval": interval, "patience": patience, "unsafe": unsafe}
    parent, attached, failures = os.getppid(), False, 0
    with Client(start=False) as client:
        while is_host or (os.getppid() == parent and (attached or failures < MAX_FIRST_TRIES)):
            try:
                if not client.starts and not client.call(calls.ATTACH, tool, session_id, route):
                    return
                is_first = not attached
                attached = client.starts = True  # From here on it replaces a daemon that dies.
                if is_first:
                    begin()
                found = client.call(calls.COLLECT, tool, session_id, route)
            except HcomError as error:
                if client.starts:
                    note(f"waking {tool}: {error}")
                client.close()
                client.starts = False  # Whoever stopped it meant it to stay down.
                failures += 1
                time.sleep(RETRY_S)
                continue
            if not found:
                return
            yield Batch(*found)


def is_child_of(parent: int) -> bool:
    """The parent must have named itself, as it may be gone before its child can ask who it is."""
    if platform.WINDOWS:  # Nobody adopts an orphan there, and a launcher may stand in between.
        import psutil

        return psutil.pid_exists(parent)
    return os.getppid() == parent


def interruptions(
    tool: str, session_id: str = "", *, is_host: bool = False, parent: int = 0
) -> Iterator[None]:
    """Yields each time that the agent's turn is to be ended, for as long as the agent lives."""
    found = os.getppid()
    with Client(start=False) as client:
        while is_host or (is_child_of(parent) if parent else os.getppid() == found):
            try:
                if not client.call(calls.INTERRUPTION, tool, session_id):
                    return
            except HcomError:
                client.close()
                time.sleep(RETRY_S)
            else:
                yield


def print_orders(tool: str) -> int:
    """A plugin's courier: each JSON line is a prompt for it to give, or null to interrupt."""
    printing = threading.Lock()

    def say(order: str | None) -> None:
        with printing:
            print(json.dumps(order), flush=True)

    def interrupt() -> None:
        for _ in interruptions(tool):
            say(None)

    for batch in batches(tool, begin=threading.Thread(target=interrupt, daemon=True).start):
        say(batch.text)
    return 0
