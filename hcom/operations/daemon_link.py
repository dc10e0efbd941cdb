"""How the dashboard and the web page reach the daemon, without blocking their event loop.

Updates are pushed: `snapshots` holds a call open until something changes. Only launching and
inviting run a command, as they take a command line or the terminal's screen.
"""

import asyncio
import os
import subprocess
import threading
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from hcom import ipc, platform
from hcom.errors import HcomError
from hcom.ipc.client import Client
from hcom.operations import daemon, dashboard
from hcom.operations.dashboard_views import Cursor, Snapshot, View
from hcom.operations.dispatch import Operation

# The least time from one snapshot to the next. It bounds the work that a flood of messages makes.
PACE_S = 0.02
# How often to look for a daemon, while one that was told to stop stays down.
RECONNECT_S = 0.5


T = TypeVar("T")
P = ParamSpec("P")


def in_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Unlike `asyncio.to_thread`, it never keeps a front end that has quit from exiting."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)


class _Connection:
    def __init__(self, home: Path, start: bool = True) -> None:
        self._client = Client(str(home), start=start)
        # A socket is not closed under the thread that reads it.
        self._in_use = threading.Lock()

    async def use(self, work: Callable[[Client], T]) -> T:
        def run() -> T:
            with self._in_use:
                return work(self._client)

        return await in_thread(run)

    async def call(self, call: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.use(lambda client: client.call(call, *args, **kwargs))

    def close(self) -> None:
        self._client.cancel()
        with self._in_use:
            self._client.close()


class DaemonLink:
    def __init__(self, home: Path) -> None:
        self.home = home

    async def use(self, work: Callable[[Client], T]) -> T:
        with closing(_Connection(self.home)) as connection:
            return await connection.use(work)

    async def call(self, call: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.use(lambda client: client.call(call, *args, **kwargs))

    async def snapshots(
        self, view: View, unsettled: Callable[[], list[int]]
    ) -> AsyncGenerator[Snapshot | HcomError, None]:
        """One at once, and one after each change; or why there are none for now.

        A daemon that has died, which leaves its address behind, is started again. One that was
        told to stop is only waited for.
        """
        revived = False
        while True:
            cursor = Cursor()
            try:
                with closing(_Connection(self.home, start=False)) as connection:
                    while True:
                        snapshot = await connection.call(dashboard.watch, view, cursor, unsettled())
                        cursor, revived = snapshot.cursor, False
                        yield snapshot
                        await asyncio.sleep(PACE_S)
            except HcomError as error:
                yield error
            if revived or not (self.home / ipc.ADDRESS_FILE).exists():
                await asyncio.sleep(RECONNECT_S)
            else:
                revived = True
                with suppress(HcomError):
                    await self.call(daemon.status)

    def run(self, args: Sequence[str], **options: Any) -> "subprocess.CompletedProcess[str]":
        env = {**os.environ, "HCOM_DIR": str(self.home)}
        try:
            return subprocess.run(platform.python_module("hcom", *args), env=env, **options)
        except (OSError, ValueError) as error:
            raise HcomError(f"cannot run `hcom {args[0]}`: {error}.") from None

    async def command(self, *args: str) -> str:
        return await in_thread(lambda: self.output_of(*args))

    def output_of(self, *args: str) -> str:
        """The output of `hcom ARGS`. Raises HcomError with its words if it fails."""
        options = {"capture_output": True, "encoding": "utf-8", "errors": "replace"}
        done = self.run(args, stdin=subprocess.DEVNULL, **options)
        if done.returncode:
            words = f"{done.stdout}\n{done.stderr.removeprefix('hcom: ')}".strip()
            raise HcomError(words or f"`hcom {args[0]}` failed.")
        return done.stdout.strip()
