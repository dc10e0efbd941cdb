"""The daemon itself."""

import os
import time
from pathlib import Path

import msgspec

from hcom import __version__, tools
from hcom.ipc import LOG_FILE, calls
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import operation, serves


class DaemonStatus(msgspec.Struct, frozen=True):
    pid: int
    version: str
    uptime_seconds: int


def way_to_end(home: Path) -> str:
    """For one that hangs. A plain signal would only ask it to stop."""
    return f"kill, by force, the process that {home / LOG_FILE} names last; no stored mail is lost"


@serves(calls.PING)
def ping(ctx: Context, /) -> None:
    with ctx.hub.store.lock:  # One that cannot get it serves nobody, and must not pass for well.
        pass


def _described(ctx: Context) -> DaemonStatus:
    return DaemonStatus(os.getpid(), __version__, int(time.time() - ctx.hub.started))


@operation(Access.ANYONE)
def status(ctx: Context) -> DaemonStatus:
    ping(ctx)
    return _described(ctx)


@operation(Access.ANYONE)
def stop(ctx: Context) -> DaemonStatus:
    ctx.hub.shutdown.request(final=True)
    return _described(ctx)


@operation(Access.ANYONE)
def has_tool(ctx: Context, name: str) -> bool:
    """It looks for other packages' tools only as it starts."""
    return tools.find(name) is not None


@operation(Access.ANYONE)
def make_way(ctx: Context) -> DaemonStatus:
    """End, so that the next request starts a new daemon, where those that wait carry on."""
    ctx.hub.shutdown.request(final=False)
    return _described(ctx)


@operation(Access.ANYONE)
def reload(ctx: Context) -> DaemonStatus:
    """Act on config.toml now."""
    ctx.hub.uplink.apply()
    ctx.hub.calls.greet()
    return _described(ctx)


@operation(Access.ANYONE)
def restart_afresh(ctx: Context) -> int | None:
    """Archive the view and make way for a new daemon. Returns the archive's number."""
    made = ctx.hub.archives.clear()
    ctx.hub.shutdown.request(final=False)
    return made.number if made else None
