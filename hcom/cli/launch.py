"""`hcom open`, `hcom [N] TOOL`, `hcom resume`, `hcom fork` and `hcom kill`."""

import os
import stat
import sys
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from hcom import plugins, text, tools
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.config import keys
from hcom.errors import HcomError
from hcom.operations import far_launching, killing, launching, remote
from hcom.operations.launching import LaunchOrder, LaunchOutcome
from hcom.platform.command_lines import split_words
from hcom.platform.pipes import InputSource, input_source, is_fed_by_a_command
from hcom.platform.stdin import has_input, unread_input
from hcom.tools.acp.presets import BUILT_IN

MAX_PIPED_BYTES = 2**20
FIRST_BYTE_WAIT_S = 3.0

_launch_options = parsing.options(
    click.option("--tag", "--prefix", "tag", metavar="TAG", help="Answer to @TAG as well."),
    click.option(
        "--as", "name", metavar="NAME", help="The name to take; by default one is made up."
    ),
    click.option("--dir", "cwd", default="", metavar="FOLDER", help="Where to start."),
    click.option(
        "--terminal", metavar="NAME", help="A terminal preset or command, here, or print."
    ),
    click.option(
        "--device",
        metavar="NAME",
        help="Run it on a device that allows it; headless unless --terminal is given.",
    ),
    click.option(
        "--own-worktree",
        is_flag=False,
        flag_value="",
        metavar="[BRANCH]",
        help="Start in a new git worktree, by default on a branch named after the agent.",
    ),
    click.option("--headless", is_flag=True, help="No terminal: it stays alive for mail."),
    click.option(
        "--ready-wait",
        "wait",
        type=parsing.SECONDS,
        default=launching.READY_WAIT_S,
        metavar="SEC",
        help=f"How long to wait for it to be ready (default {launching.READY_WAIT_S:g} s).",
    ),
)


class _PassingOn(parsing.BaseCommand):
    """Whatever it does not know is the tool's, and so is a `--` with all that follows it."""

    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["args"] = (*ctx.params["args"], *args[split:])
        return rest


_tool_arguments = click.argument(
    "args", nargs=-1, type=click.UNPROCESSED, metavar="[TOOL'S ARGS]..."
)


def _launch(request: Request, device: str | None, **fields: Any) -> None:
    """`fields` are those of a `LaunchOrder`."""
    order, argv = LaunchOrder(**fields), _without_device(request.argv)
    if order.own_worktree and len(order.own_worktree.split()) > 1:  # A prompt, and no branch.
        args = (order.own_worktree, *order.args)
        order = msgspec.structs.replace(order, own_worktree="", args=args)
    if order.fork and device is not None and _is_elsewhere(request, order.resume, device):
        from hcom.cli.move import fork_to

        copy = fork_to(request, order, device)
        request.report([copy], lambda: _describe(copy))
        return
    if order.resume and (device is None or ":" in order.resume):
        purpose = remote.Purpose.USE if order.fork else remote.Purpose.RESUME
        found = request.call(remote.locate, order.resume, purpose)
        argv[argv.index(order.resume, 1)] = found.name
        device, order = found.device or None, msgspec.structs.replace(order, resume=found.name)
    if device is not None and not request.call(remote.is_here, device):
        outcomes = _launch_there(request, order, device, argv)
    else:
        outcomes = _launch_here(request, order)
    request.report(outcomes, lambda: "\n".join(map(_describe, outcomes)))
    if late := [each for each in outcomes if each.state in ("failed", "starting")]:
        raise HcomError(f"{len(late)} of {text.plural(len(outcomes), 'agent')} did not get ready.")


def _is_elsewhere(request: Request, agent: str, device: str) -> bool:
    """Whether the agent is on another device than that one."""
    found = request.call(remote.locate, agent)
    return found.device != ("" if request.call(remote.is_here, device) else device.lower())


def _launch_there(
    request: Request, order: LaunchOrder, device: str, argv: list[str]
) -> list[LaunchOutcome]:
    tool = tools.get(order.tool).launching
    own_switch = not order.resume and tool.understand(tool.syntax.parse(order.args)).headless
    if own_switch and not order.headless and _piped(request):
        raise HcomError("standard input cannot go to another device. Put the text in the prompt.")
    return far_launching.launch_there(request, device, order, argv)


def _launch_here(request: Request, order: LaunchOrder) -> list[LaunchOutcome]:
    # Under --json the commands to paste go to standard error.
    say = request.err if request.as_json else request.out

    def slow(name: str) -> None:
        if request.origin.stderr_is_terminal:
            request.err(f"Waiting for {name}. If its window asks a question, answer it there.")
            request.flush()

    settings, client = request.caller.settings, request.client
    return launching.launch(order, settings, os.environ, client, say, slow, lambda: _piped(request))


def _piped(request: Request) -> str:
    """Standard input, unless that is a terminal or a pipe that nobody writes to."""
    if sys.stdin is None or stat.S_ISCHR(os.fstat(0).st_mode):
        return ""
    source = input_source(os.getpid())
    is_the_scripts = source in (InputSource.INHERITED, InputSource.MAYBE_REDIRECTED)
    is_file = stat.S_ISREG(os.fstat(0).st_mode)
    if is_file and (is_the_scripts or source is InputSource.UNKNOWN) and not unread_input():
        return ""  # The script has begun to read it, as a `while read` loop does.
    # A command's output ends with that command. Only a program may leave a pipe idle for ever.
    will_end = source is InputSource.SHELL or is_fed_by_a_command(os.getpid())
    patience = None if will_end else FIRST_BYTE_WAIT_S
    if is_the_scripts and not is_file:
        _leave_the_scripts_pipe(request, patience)
        return ""
    if not has_input(patience):
        raise HcomError(
            f"standard input was open and silent for {FIRST_BYTE_WAIT_S:g} s, so nothing was "
            "launched. Save a slow command's output, and give it with < FILE. If there is no "
            "input, close it or add --headless."
        )
    data = request.read("-", MAX_PIPED_BYTES + 1)
    if len(data) > MAX_PIPED_BYTES:
        raise HcomError("standard input is over 1 MiB. Save it, and name the file in the prompt.")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise HcomError(f"standard input is not UTF-8, at byte {error.start + 1}.") from None


def _leave_the_scripts_pipe(request: Request, patience: float | None) -> None:
    """It may hold this prompt's input or the rest of a loop's list, so no byte of it is taken."""
    if not has_input(patience):
        request.err(
            f"hcom: the calling script's standard input was silent for {FIRST_BYTE_WAIT_S:g} s, so "
            "it is not in the prompt. Save a slow command's output, and give it with < FILE."
        )
        request.flush()
    elif unread_input():
        raise HcomError(
            "standard input may be for this command or for the calling script, so nothing was "
            "launched. To put it in the prompt, write `cat | hcom ...`. Else add < /dev/null."
        )


def _describe(outcome: LaunchOutcome) -> str:
    state = "starts when you run its command" if outcome.state == "printed" else outcome.state
    cause = f": {outcome.cause}" if outcome.cause else ""
    log = f" (log: {outcome.log})" if outcome.log else ""
    look = f"\n  See it with `hcom screen {outcome.name}`, and answer with --keys."
    on = f", on {outcome.branch}" if outcome.branch else ""
    own = f"\n  It works in {outcome.worktree}{on}." if outcome.worktree else ""
    line = f"{outcome.name or outcome.tool}: {state}{cause}{log}{own}"
    return text.printable(line + look * outcome.has_screen)


@parsing.command("open")
@click.argument("words", nargs=-1, metavar="[N] [AGENT]...")
@click.option("--claude-args", default="", metavar="ARGS", help="Claude Code's own arguments.")
@_launch_options
def open_agents(request: Request, words: tuple[str, ...], claude_args: str, **options: Any) -> None:
    """Launch N Claude Code agents, and named ones from .claude/agents.

    Their first prompt is the setting initial_prompt, unless ARGS hold another. With -p in ARGS they
    are headless.

    \b
      hcom open 3
      hcom open researcher code-writer --prefix greenteam
      hcom open --claude-args "-p 'review each change that you are told of'"
    """
    try:
        args = split_words(claude_args)
    except ValueError as error:
        raise click.UsageError(f"cannot split --claude-args: {str(error).lower()}.") from None
    roles = [word for word in words if not word.isdecimal()]
    count = sum(_count(word) for word in words if word.isdecimal()) if words else 1
    prompt = request.caller.settings[keys.INITIAL_PROMPT]
    _launch(request, count=count, roles=roles, args=args, prompt=prompt, **options)


def _count(word: str) -> int:
    return int(word[:9])  # Long enough to be refused.


def _tool_command(name: str, words: str = "") -> click.Command:
    title = plugins.part(name).TITLE
    words = (
        words
        or f"""Launch {title} agents: `hcom [N] {name}`.

    Other arguments are {title}'s own, and override the setting {name}_args.

    \b
      hcom {name}
      hcom 3 {name} --tag dev --terminal tmux
      hcom {name} --headless 'Review each change that you are told of'
    """
    )

    @parsing.command(name, _PassingOn, help=words)
    @click.option("--count", default="1", hidden=True)
    @_launch_options
    @_tool_arguments
    def command(request: Request, count: str, **options: Any) -> None:
        number = _count(count) if count.isdecimal() else 0
        _launch(request, tool=name, count=number, **options)

    return command


acp = _tool_command(
    "acp",
    f"""Launch any agent that speaks the Agent Client Protocol, headless: `hcom [N] acp`.

    Name a preset, or give the agent's command after --. Other words are its first prompt. The
    presets are {", ".join(BUILT_IN)}, and those of the setting acp_presets.
    Only {", ".join(name for name, each in BUILT_IN.items() if each.tested_version)} has been run
    with hcom.

    \b
      hcom acp kimi 'Review each change that you are told of'
      hcom acp --as nova -- my-agent --acp
      git diff | hcom acp goose -p review
    """,
)


def __getattr__(name: str) -> click.Command:
    """Each tool's command is an attribute of this module."""
    if name not in tools.ADAPTERS:
        raise AttributeError(name)
    return _tool_command(name)


@parsing.command(cls=_PassingOn)
@click.argument("agent", metavar="NAME")
@_launch_options
@_tool_arguments
def resume(request: Request, agent: str, **options: Any) -> None:
    """Start an agent that has ended again, with its name and its memory.

    It gets the folder, tag and arguments of its last launch, unless you give others.
    It may be on any device that allows it. `hcom list --stopped` shows who there is.

    \b
      hcom resume nova
      hcom resume nova --terminal tmux --model opus
    """
    _launch(request, resume=agent, **options)


@parsing.command(cls=_PassingOn)
@click.argument("agent", metavar="NAME")
@_launch_options
@_tool_arguments
def fork(request: Request, agent: str, **options: Any) -> None:
    """Start a new agent with a copy of another's memory.

    On another device it also gets a copy of the work, as with `hcom move`.

    \b
      hcom fork nova --device server 'Try it with a queue instead'
      hcom fork nova --as nova-tests 'Now write the tests'
    """
    _launch(request, resume=agent, fork=True, **options)


@parsing.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def kill(request: Request, names: tuple[str, ...]) -> None:
    """End agents' processes, and close their panes.

    NAME is an agent, here or on a device that allows it. tag:TAG and all mean this device's, unless
    :DEVICE follows. `hcom resume` brings one back.

    \b
      hcom kill nova
      hcom kill tag:dev
    """
    killed = killing.kill(request.client, names)
    request.report({"killed": killed}, lambda: f"Killed {', '.join(killed) or 'nobody'}.")


def _without_device(argv: Sequence[str]) -> list[str]:
    """A command line less its `--device` option."""
    kept: list[str] = []
    words = iter(argv)
    for word in words:
        if word == "--":
            return [*kept, word, *words]
        if word == "--device":
            next(words, None)
        elif not word.startswith("--device="):
            kept.append(word)
    return kept
