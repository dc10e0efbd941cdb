"""`hcom daemon`."""

import contextlib
import time
from typing import Any

import click
import msgspec
import psutil

from hcom import platform, text
from hcom.cli import parsing, web
from hcom.cli.request import Request
from hcom.errors import HcomError
from hcom.ipc import LOCK_FILE, START_LOCK_FILE, daemon_lock
from hcom.ipc.client import HANG_S
from hcom.operations import daemon as operations
from hcom.operations.browsers import Browsers, WebOptions, WebServer
from hcom.platform import processes
from hcom.platform.autostart import unit_for, web_unit_for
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
        deadline = time.monotonic() + 2 * HANG_S
        while daemon_lock.is_held(request.home):
            if time.monotonic() > deadline:
                raise HcomError(f"the daemon does not stop: {operations.way_to_end(request.home)}.")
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
@click.option("--web", "with_web", is_flag=True, help="Keep the web page running too.")
@web.serving_options
def install(request: Request, with_web: bool, **given: Any) -> None:
    """Keep it running across reboots, by systemd, launchd or a Windows login entry.

    The other options are those of `hcom web`, and imply --web.

    \b
      hcom daemon install
      hcom daemon install --web --phone
    """
    units, options = [unit_for(request.home)], WebOptions(**given)
    if with_web := with_web or options != WebOptions():
        from hcom.web.site import checked

        options = checked(options)
        web.admit(request)
        arguments = options.listen, "phone" * options.phone, options.public_url
        units.append(web_unit_for(request.home, arguments))
    for unit in units:
        unit.check()
    was_running = running(request)
    stop_daemon(request)  # The service manager must be the one to start it.
    if with_web and not units[-1].is_edited():  # One that runs would keep its old options.
        _remove_web(request)
    left = [commands for unit in units if (commands := unit.install())]
    for unit in units:
        if unit.is_edited():
            request.out(
                f"Kept {unit.path}, which has been edited. For a new one, uninstall it first."
            )
        else:
            request.out(f"Wrote {unit.path}.")
    if left:
        if was_running:
            request.call(operations.status)
        raise HcomError(f"it is not yet enabled. Finish with:\n  {' && '.join(left)}")
    request.out("The daemon is running, and starts by itself. Undo: hcom daemon uninstall")
    if with_web:
        request.out("So does the web page. For a link that signs you in: hcom web")


@parsing.subcommand(daemon, json=False)
def uninstall(request: Request) -> None:
    """Undo `daemon install`.

    \b
      hcom daemon uninstall
    """
    request.out(remove_services(request) or "It was not installed.")


def remove_services(request: Request) -> str:
    """Returns what was done, or ''. The page goes first, or lingering would be left on for it."""
    return " ".join(filter(None, [_remove_web(request), unit_for(request.home).remove()]))


def _remove_web(request: Request) -> str:
    done = web_unit_for(request.home).remove()
    # Windows has no service manager to end it.
    end_pages([each for each in Browsers(request.home).servers() if each.is_service])
    return done


def end_pages(servers: list[WebServer]) -> None:
    """Agents that they have launched stay."""
    for server in servers:
        if process := processes.find(server.pid, server.born):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
