"""Listing, starting, moving and ending agents, on any device."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from hcom import tools
from hcom.agents.cards import Card
from hcom.api.connection import FilePath, check_wait, daemon, expect, paths, seconds, strings
from hcom.chat.lookouts import AgentState
from hcom.config import ConfigFile
from hcom.devices.report import Peer
from hcom.errors import BadInput, HcomError
from hcom.metering.records import UsageReport
from hcom.moves.records import Move, MoveOrder
from hcom.operations import (
    agents,
    far_launching,
    killing,
    launching,
    moving,
    remote,
    transcripts,
    triggers,
)
from hcom.operations.launching import READY_WAIT_S, LaunchOrder, LaunchOutcome
from hcom.operations.relay import status as relay_status
from hcom.operations.stopped import cards as stopped_cards
from hcom.operations.usage import report as usage_report
from hcom.platform.programs import find_program
from hcom.terminals.presets import SYNONYMS
from hcom.tools.abilities import Can
from hcom.tools.transcripts import TranscriptEntry

StateName = Literal["idle", "blocked", "stopped"]
# Another device's answer to a launch can come before its list of agents does.
LISTED_WAIT_S, LISTED_LOOK_S = 10.0, 0.05


def list_agents(address: str | None = None, *, stopped: bool = False) -> list[Card]:
    """The agents on all devices, or those that a name or tag could mean.

    With `stopped`, those that can be resumed, and not the live ones.
    """
    return daemon().call(stopped_cards if stopped else agents.cards, address)


def list_devices() -> list[Peer]:
    """The other devices of this one's group."""
    return daemon().call(relay_status).devices


def installed_tools() -> list[str]:
    """The coding tools on this device's PATH that can run headless."""
    able = (each for each in tools.every() if each.abilities and Can.HEADLESS in each.abilities.can)
    return [each.name for each in able if find_program(each.name)]


def launch(
    tool: str,
    prompt: str = "",
    *,
    args: Sequence[str] = (),
    name: str | None = None,
    tag: str | None = None,
    device: str | None = None,
    dir: FilePath = "",
    own_worktree: bool | str = False,
    terminal: str | None = None,
    wait: float = READY_WAIT_S,
) -> LaunchOutcome:
    """Start an agent, headless unless a `terminal` is named, and return once it is ready.

    `args` are the tool's own. `own_worktree` is True, or the name of a branch.
    """
    expect("tool", tool, str, "a string")
    expect("own_worktree", own_worktree, bool | str, "True, False or a branch")
    order = LaunchOrder(
        tool=tools.get(tool).name,
        args=_arguments(args, prompt),
        cwd=paths([dir])[0],
        name=name,
        tag=tag,
        terminal=terminal,
        headless=terminal is None,
        wait=wait,
        own_worktree="" if own_worktree is True else own_worktree or None,
    )
    return _start(order, device)


def resume(
    agent: str,
    prompt: str = "",
    *,
    args: Sequence[str] = (),
    terminal: str | None = None,
    wait: float = READY_WAIT_S,
) -> LaunchOutcome:
    """Start an agent that has ended again, on its own device, with its name and its memory."""
    found = daemon().call(remote.locate, agent, remote.Purpose.RESUME)
    order = LaunchOrder(
        resume=found.name,
        args=_arguments(args, prompt),
        terminal=terminal,
        headless=terminal is None,
        wait=wait,
    )
    return _start(order, found.device or None)


def fork(
    agent: str,
    prompt: str = "",
    *,
    args: Sequence[str] = (),
    name: str | None = None,
    terminal: str | None = None,
    wait: float = READY_WAIT_S,
) -> LaunchOutcome:
    """Start a new agent beside this one, with a copy of its memory."""
    found = daemon().call(remote.locate, agent)
    order = LaunchOrder(
        resume=found.name,
        fork=True,
        args=_arguments(args, prompt),
        name=name,
        terminal=terminal,
        headless=terminal is None,
        wait=wait,
    )
    return _start(order, found.device or None)


def _arguments(args: Sequence[str], prompt: str) -> tuple[str, ...]:
    expect("args", args, list | tuple, "a list of arguments")
    expect("prompt", prompt, str, "a string")
    return (*strings("args", args), *(("--", prompt) if prompt else ()))


def _start(order: LaunchOrder, device: str | None) -> LaunchOutcome:
    check_wait(order.wait)
    expect("terminal", order.terminal, str | None, "a string")
    if SYNONYMS.get(order.terminal or "", order.terminal) in ("here", "print"):
        raise BadInput(f"a script cannot launch in the terminal {order.terminal!r}. Name another.")
    client = daemon()
    if device is not None and not client.call(remote.is_here, device):
        command = far_launching.as_command(order)
        (outcome,) = far_launching.launch_there(client, device, order, command)
    else:
        settings = ConfigFile(Path(client.home)).load().overlay(os.environ)
        (outcome,) = launching.launch(order, settings, os.environ, client)
    if outcome.state != "ready":
        raise HcomError(f"{outcome.name} did not get ready: {outcome.cause}.")
    deadline = time.monotonic() + LISTED_WAIT_S
    while outcome.name not in (each.name for each in list_agents()) and time.monotonic() < deadline:
        time.sleep(LISTED_LOOK_S)
    return outcome


def kill(*names: str) -> list[str]:
    """End agents' processes, as `hcom kill` does. Returns their addresses."""
    return killing.kill(daemon(), strings("names", names))


def stop(*names: str) -> list[str]:
    """Take agents out of the conversation, and leave them running."""
    return daemon().call(agents.stop, list(names)) if names else []


def wait_for(agent: str, state: StateName = "idle", timeout: float | None = None) -> bool:
    """Whether it was in that state in time. It is an error if it stops instead."""
    return bool(daemon().call(triggers.wait, agent, agent_state(state), seconds(timeout)))


def agent_state(state: str) -> AgentState:
    if state not in tuple(AgentState):
        raise BadInput(f"a bad argument, state: expected one of {', '.join(AgentState)}.")
    return AgentState(state)


def transcript(agent: str, last: int = 20, *, output: bool = False) -> list[TranscriptEntry]:
    """What it was last told, said and ran. With `output`, what its tools gave back too."""
    expect("last", last, int, "a number")
    return list(transcripts.read(daemon(), agent, (), last, with_output=output))


def move(agent: str, device: str, *, dir: str = "", terminal: str | None = None) -> Move:
    """Move an agent to another device, as `hcom move` does. It returns once the agent is there."""
    order = MoveOrder(agent=agent, device=device, folder=dir, terminal=terminal)
    return moving.run(daemon(), order, os.environ)


def copy_to(
    agent: str, device: str, prompt: str = "", *, name: str | None = None, dir: str = ""
) -> Move:
    """Start a copy of an agent on another device, as `hcom fork --device` does."""
    args = ("--", prompt) if prompt else ()
    order = MoveOrder(agent=agent, device=device, folder=dir, args=args, copy=True, name=name)
    return moving.run(daemon(), order, os.environ)


def usage(name: str | None = None) -> UsageReport:
    """Tokens, context and cost on all devices, or those of one agent, tag or role."""
    return daemon().call(usage_report, name)
