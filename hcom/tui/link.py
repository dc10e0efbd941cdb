"""The dashboard's ways to the daemon. None of them blocks the screen.

Updates are pushed: `snapshots` holds a call open until something changes. A change that has a
command of its own is made by running that command, so both do and say the same.
"""

import asyncio
import os
import sys
from collections.abc import AsyncGenerator, Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from hcom.client import Client
from hcom.errors import HcomError
from hcom.tui.model import Cursor, Snapshot, View

# The least time from one snapshot to the next. It bounds the work that a flood of messages makes.
PACE_S = 0.02
# How often to look for a daemon, while one that was told to stop stays down.
RECONNECT_S = 0.5
HCOM = (sys.executable, "-P", "-m", "hcom")


class Link:
    def __init__(self, home: Path) -> None:
        self.home = home

    async def call(self, function: str, /, **arguments: object) -> Any:
        return await _call(Client(str(self.home)), function, arguments, once=True)

    async def snapshots(
        self, view: View, unsettled: Callable[[], list[int]]
    ) -> AsyncGenerator[Snapshot | HcomError, None]:
        """One at once, and one after each change; or why there are none for now."""
        client, cursor, down = Client(str(self.home)), Cursor(), False
        try:
            while True:
                arguments = {"view": view, "cursor": cursor, "unsettled": unsettled()}
                try:
                    answer = await _call(client, "dashboard.watch", arguments)
                except HcomError as error:
                    if not down:
                        yield error
                    # Starting it again would undo `hcom daemon stop`.
                    client.close()
                    client, cursor, down = Client(str(self.home), start=False), Cursor(), True
                    await asyncio.sleep(RECONNECT_S)
                    continue
                if down:
                    client.close()
                    client, down = Client(str(self.home)), False
                snapshot = msgspec.convert(answer, Snapshot)
                cursor = snapshot.cursor
                yield snapshot
                await asyncio.sleep(PACE_S)
        finally:
            client.cancel()
            client.close()

    def environment(self) -> dict[str, str]:
        return {**os.environ, "HCOM_DIR": str(self.home)}

    async def command(self, *args: str, stdin: str = "") -> str:
        """The output of `hcom ARGS`. Raises HcomError with its words if it fails."""
        try:
            process = await asyncio.create_subprocess_exec(
                *HCOM,
                *args,
                env=self.environment(),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
            )
        except OSError as error:
            raise HcomError(f"cannot run `hcom {args[0]}`: {error.strerror}.") from None
        streams = await process.communicate(stdin.encode(errors="replace"))
        out, err = (data.decode(errors="replace").strip() for data in streams)
        if process.returncode:
            raise HcomError(err.removeprefix("hcom: ") or out or f"`hcom {args[0]}` failed.")
        return out


async def _call(
    client: Client, function: str, arguments: Mapping[str, object], once: bool = False
) -> Any:
    def call() -> Any:
        try:
            return client.call(function, **msgspec.to_builtins(arguments))
        finally:
            if once:
                client.close()

    return await asyncio.to_thread(call)
