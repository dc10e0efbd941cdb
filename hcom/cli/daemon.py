"""`hcom daemon`."""

import time

import click
import msgspec

from hcom import platform, text
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.errors import HcomError
from hcom.ipc import LOCK_FILE, START_LOCK_FILE, daemon_lock
from hcom.operations import daemon as operations
from hcom.platform.autostart import unit_for
from hcom.store import FILE_NAME


@click.group(cls=parsing.CommandGroup, json=False)
def daemon() -> None:
    """Start, stop or look at the background process.

    Any command starts it when it is needed. It keeps the relay connected.

    \b
      hcom daemon status
    """


def _report(request: Request, found: operations.DaemonStatus | None, **more: object) -> None:
    data = {"running": bool(found), "pid": None, "hcom_dir": text.repaired(str(request.home))}
    if request.as_json:
        request.out_json(data | more | msgspec.to_builtins(found or {}))
    elif found:
        uptime = text.duration(found.uptime_seconds)
        request.out(f"Running: process {found.pid}, hcom {found.version}, up {uptime}.")
    else:
        request.out("Not running.")


@parsing.subcommand(daemon)
def start(request: Request) -> None:
    """Start it, unless it is running.

    \b
      hcom daemon start
    """
    _report(request, request.call(operations.status))


@parsing.subcommand(daemon)
def stop(request: Request) -> None:
    """Stop it. Commands that are waiting fail, and no mail is lost.

    \b
      hcom daemon stop
    """
    stopped = stop_daemon(request)
    if stopped and not request.as_json:
        request.out("Stopped. Any command starts it again.")
    else:
        _report(request, None, stopped=stopped)


def stop_daemon(request: Request) -> bool:
    """Return once the daemon, if there is one, has let go of everything. False if none ran."""
    told = request.call_if_running(operations.stop)
    if not (told or any((request.home / name).exists() for name in (LOCK_FILE, FILE_NAME))):
        return False
    # Holding the start lock keeps a successor from taking the daemon's lock before we do.
    with platform.locked(request.home / START_LOCK_FILE):
        while daemon_lock.is_held(request.home):
            if not told:  # Its address may have been deleted, and will be published again.
                told = request.call_if_running(operations.stop)
            elif running(request):  # A successor got in first.
                break
            time.sleep(daemon_lock.RETRY_S)
    return bool(told)


def running(request: Request) -> operations.DaemonStatus | None:
    return request.call_if_running(operations.status)


@parsing.subcommand(daemon)
def status(request: Request) -> None:
    """Say whether it is running, without starting it.

    \b
      hcom daemon status --json
    """
    _report(request, running(request))


@parsing.subcommand(daemon, json=False)
def install(request: Request) -> None:
    """Keep it running across reboots, with systemd or launchd.

    \b
      hcom daemon install
    """
    unit = unit_for(request.home)
    unit.check()
    was_running = running(request)
    stop_daemon(request)  # The service manager must be the one to start it.
    left = unit.install()
    if unit.is_edited():
        request.out(f"Kept {unit.path}, which has been edited. For a new one, uninstall it first.")
    else:
        request.out(f"Wrote {unit.path}.")
    if left:
        if was_running:
            request.call(operations.status)
        raise HcomError(f"it is not yet enabled. Finish with:\n  {left}")
    request.out("The daemon is running, and starts by itself. Undo: hcom daemon uninstall")


@parsing.subcommand(daemon, json=False)
def uninstall(request: Request) -> None:
    """Undo `daemon install`.

    \b
      hcom daemon uninstall
    """
    request.out(unit_for(request.home).remove() or "It was not installed.")
