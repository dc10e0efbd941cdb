"""`hcom reset`, `hcom update` and `hcom uninstall`."""

import contextlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import click

from hcom import __version__, platform, store, text
from hcom.board.render import some
from hcom.cli import parsing
from hcom.cli.daemon import end_pages, remove_services, running, stop_daemon
from hcom.cli.request import Request
from hcom.config import ConfigFile
from hcom.errors import HcomError, NotAllowed
from hcom.operations import daemon, relay
from hcom.platform import home, installation
from hcom.platform.command_lines import to_type
from hcom.terminals import kitty
from hcom.tools import connecting


@parsing.command(json=False)
@click.argument("everything", required=False, type=click.Choice(["all"]), metavar="[all]")
def reset(request: Request, everything: str | None) -> None:
    """Archive the conversation and restart the daemon.

    `reset all` also undoes what hcom added to other tools, and resets the settings with a backup.
    History, agents, unsent mail and this device's place in its group all stay.

    \b
      hcom reset
    """
    if everything:
        if not request.is_surely_human():  # It resets the settings that no agent may change.
            raise NotAllowed("only the human can run `hcom reset all`. Nothing was changed.")
        _take_out_of_other_tools(request)
        for backup in ConfigFile(request.home).reset():
            request.out(f"Reset the settings. The old ones are in {backup}.")
    made = request.call(daemon.restart_afresh)
    archived = f"Archived the conversation as `hcom archive {made}`, and r" if made else "R"
    request.call(daemon.status)
    request.out(f"{archived}estarted the daemon.")


@parsing.command(json=False)
@click.option("--check", is_flag=True, help="Only say where it would install from.")
@click.option("--finish", is_flag=True, hidden=True)
def update(request: Request, check: bool, finish: bool) -> None:
    """Reinstall from where this copy came from, and refresh the hooks.

    For a clone, pull it first. Nothing ever updates unasked.

    \b
      hcom update
    """
    if finish:
        _refresh(request)
        return
    commands = [] if check else installation.reinstall_commands()
    request.out(f"{'Would install' if check else 'Installing'} from {installation.source()[-1]}")
    if check:
        return
    request.flush()
    # The last step runs in a new process, so that it is the new version's own code.
    own = platform.python_module("hcom", "update", "--finish")
    for command in (*commands, own):
        if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
            raise HcomError(f"the update stopped, because this failed: {to_type(command)}")


def _refresh(request: Request) -> None:
    steps = connecting.refresh(request.home)
    if (request.home / store.FILE_NAME).exists():
        request.call(daemon.status)  # This replaces the old daemon.
    request.out(f"hcom {__version__} is installed.")
    _tell(request, steps, "Refreshed {} in {}.")


def _tell(request: Request, steps: Sequence[connecting.SetupStep], words: str) -> None:
    """Say what changed, and then raise if anything could not."""
    for step in steps:
        if step.outcome == "changed":
            request.out(text.printable(words.format(step.what, step.path)))
        elif step.outcome == "saved":
            request.out(text.printable(f"Kept {step.what} as {step.path}."))
    if failures := dict.fromkeys(step.what for step in steps if step.outcome == "failed"):
        raise HcomError("\n".join([*failures, "Then run this again."]))


def _take_out_of_other_tools(request: Request) -> None:
    """A failure ends the command, so the record of what to undo is never deleted too soon."""
    for gone in connecting.follow_moves(request.home, [Path.cwd(), *Path.cwd().parents]):
        where = text.one_line(text.repaired(str(gone)))
        request.err(f"hcom: {where} is gone. If it has moved, run this command there too.")
    steps = connecting.undo_everything(request.home) + connecting.remove_everywhere(request.home)
    kitty_conf = text.repaired(str(kitty.config_path(os.environ)))
    try:
        if kitty.undo_set_up(os.environ):
            steps.append(connecting.SetupStep("changed", kitty_conf, "hcom's lines"))
    except (HcomError, OSError) as error:
        steps.append(connecting.SetupStep("failed", kitty_conf, str(error)))
    _tell(request, steps, "Removed {} from {}.")


def _end_what_runs(request: Request) -> None:
    """Nothing could reach these afterwards. An agent in a terminal is its user's to close."""
    from hcom.operations import killing, sessions
    from hcom.operations.browsers import Browsers

    end_pages([each for each in Browsers(request.home).servers() if not each.is_service])
    try:
        if names := request.call(sessions.headless):
            request.out(f"Ended {', '.join(killing.kill(request.client, names))} (headless).")
    except HcomError as error:
        request.err(f"hcom: headless agents, if there are any, still run: {error}")


def _refuse_if_needed(request: Request) -> None:
    try:
        reason = request.call(relay.why_stay)
    except HcomError as error:
        reason = f"cannot tell whether any mail is unsent: {error}"
    if reason:
        raise HcomError(f"{reason}\nNothing was removed. To purge all the same, add --force.")


@parsing.command(json=False)
@click.option("--purge", is_flag=True, help="Also leave the group and delete all of hcom's data.")
@click.option("--force", is_flag=True, help="Purge even if the group still needs this device.")
def uninstall(request: Request, purge: bool, force: bool) -> None:
    """Take out everything that hcom added to other tools, and stop it.

    Headless agents end too. The history, settings and keys stay, unless you add --purge. That is
    refused while mail is unsent, or other devices depend on the broker or an SSH tunnel here.

    \b
      hcom uninstall
    """
    if force and not purge:
        raise click.UsageError("--force goes with --purge.")
    if purge and not request.is_surely_human():  # Without its keys, the device is in no group.
        raise NotAllowed("only the human can run `hcom uninstall --purge`. Nothing was removed.")
    has_data = (request.home / store.FILE_NAME).exists()
    if purge and has_data and not force:
        _refuse_if_needed(request)
    _take_out_of_other_tools(request)
    if has_data:
        _end_what_runs(request)
    with contextlib.suppress(HcomError):  # This system has no service manager that we know.
        if done := remove_services(request):
            request.out(done)
    if purge and has_data:
        with contextlib.suppress(HcomError):  # It is in no group, or beyond repair.
            request.call(relay.status, relay.LINK_S)
            request.call(relay.leave, force=True)
    if running(request):
        stop_daemon(request)
    if purge:
        home.purge(request.home)
        left = sorted(os.listdir(request.home)) if request.home.exists() else []
        others = f" Your own files are left: {text.one_line(some(left))}." * bool(left)
        request.out(f"Deleted hcom's data in {request.home}.{others}")
    elif has_data:
        request.out(f"Kept the data in {request.home}. `hcom uninstall --purge` deletes it.")
    request.out(f"To remove the program too: {to_type(installation.removal_command())}")
