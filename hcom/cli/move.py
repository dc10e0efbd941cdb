"""`hcom move`, and `hcom fork` to another device."""

import os
import signal

import click

from hcom import text
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.errors import HcomError
from hcom.moves.machine import MoveState
from hcom.moves.records import TURN_WAIT_S, Move, MoveOrder
from hcom.operations import moving, remote
from hcom.operations.launching import LaunchOrder, LaunchOutcome


@parsing.command()
@click.argument("agent")
@click.argument("device")
@click.argument("options", nargs=-1, metavar="[-- TOOL'S OPTIONS]")
@click.option("--dir", "folder", default="", metavar="FOLDER", help="Its repository's clone there.")
@click.option("--terminal", metavar="NAME", help="A terminal preset there; by default, headless.")
@click.option(
    "--turn-wait",
    type=parsing.SECONDS,
    default=TURN_WAIT_S,
    metavar="SEC",
    help=f"How long to wait for its turn to end (default {TURN_WAIT_S:g} s).",
)
def move(
    request: Request,
    agent: str,
    device: str,
    options: tuple[str, ...],
    folder: str,
    terminal: str | None,
    turn_wait: float,
) -> None:
    """Move an agent to another device, with its memory and its unfinished changes.

    Once its turn has ended, it carries on in a new git worktree there, with its name, tag, claims
    and unread mail. It ends here only when it is ready there, and this working tree is left as it
    is. Any device but this one must allow it, with `hcom config relay_control true`.

    \b
      hcom move nova server
      hcom move nova:server laptop --terminal tmux
      hcom move nova server -- --permission-mode acceptEdits
    """
    if options and not options[0].startswith("-"):
        raise click.UsageError(f"{options[0]!r} is no option. Name one agent and one device.")
    order = MoveOrder(
        agent=agent,
        device=device,
        folder=folder,
        terminal=terminal,
        turn_wait=turn_wait,
        args=options,
    )
    done = _see_through(request, order)
    mine = f"You will be moved to {done.target} when this turn ends. End it now."
    request.report(done, done.render if done.is_over else lambda: mine)


def fork_to(request: Request, launch: LaunchOrder, device: str) -> LaunchOutcome:
    order = MoveOrder(
        agent=launch.resume,
        device=device,
        folder=launch.cwd,
        terminal=None if launch.headless else launch.terminal,
        args=tuple(launch.args),
        copy=True,
        name=launch.name,
        tag=launch.tag,
    )
    if launch.own_worktree:
        raise click.UsageError("a copy on another device keeps its branch. Name none.")
    done = _see_through(request, order)
    for note in done.notes:
        request.err(text.printable(note))
    address = done.name if request.call(remote.is_here, device) else f"{done.name}:{done.target}"
    return LaunchOutcome(address, done.tool, "ready", worktree=done.folder, branch=done.branch)


def _see_through(request: Request, order: MoveOrder) -> Move:
    seen: list[Move] = []

    def tell(now: Move) -> None:
        is_news = not seen or _progress(seen[0]) != _progress(now)
        if is_news and request.origin.stderr_is_terminal and now.can_be_called_off:
            request.err(_progress(now))
            request.flush()
        seen[:] = [now]

    # The move runs in the daemon, so it would outlive a command that was simply ended.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return moving.run(request, order, os.environ, tell)
    except KeyboardInterrupt:
        if not seen:
            raise
        raise HcomError(request.call(moving.cancel, seen[0]).render()) from None
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _progress(now: Move) -> str:
    tenths = 10 * now.sent // now.size if now.state is MoveState.SENDING and now.size else 0
    return now.render() + f" {tenths}0%" * bool(tenths)
