"""Finding the device that an agent is on, and passing a command on to it.

Every launch imports this module, so it loads no subject until an operation runs.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, TypeVar

import msgspec

from hcom import text
from hcom.config import keys
from hcom.config.kinds import Control
from hcom.errors import BadInput, HcomError, NotFound
from hcom.eventlog.records import HERE
from hcom.ipc.caller import FOR_DEVICE
from hcom.names import BIGBOSS
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Operator, operation

if TYPE_CHECKING:
    from hcom.devices.calls import DeviceCall

Q = TypeVar("Q")
A = TypeVar("A")


class Purpose(Enum):
    """It decides between agents that share a bare name. A live one of this device always wins."""

    USE = auto()  # Else a live one elsewhere, then a stopped one here, then one elsewhere.
    RESUME = auto()  # Else a stopped one here, and only then one elsewhere.
    END = auto()  # Else a live one elsewhere, unless a repeated command could mean one here.


class Located(msgspec.Struct, frozen=True):
    # Its name, or '' for this one.
    device: str
    name: str


@operation(Access.ANYONE)
def is_human(ctx: Context) -> bool:
    """For a command that writes the settings in a process of its own."""
    return ctx.is_surely_human


@operation(Access.HUMAN)
def allow(ctx: Context, level: Control) -> None:
    """Set what other devices may do here."""
    ctx.hub.config.update({keys.RELAY_CONTROL: level}, here=True)
    ctx.hub.calls.greet()


@operation(Access.ANYONE)
def is_here(ctx: Context, device: str) -> bool:
    return device.lower() == ctx.hub.devices.own_name


@operation(Access.ANYONE)
def locate(ctx: Context, address: str, purpose: Purpose = Purpose.USE) -> Located:
    """Where `nova`, `nova:laptop` or `tag:dev` points. What no device has is left to this one."""
    address = address.removeprefix("@")
    name, colon, device = address.rpartition(":")
    if colon and name.lower() != "tag":
        if not device:
            raise BadInput(f"{text.one_line(address)} names no device. Is a variable empty?")
        return Located(HERE if is_here(ctx, device) else device.lower(), name)
    if colon or address.lower() in ("all", "self") or FOR_DEVICE in ctx.caller.env:
        return Located(HERE, address)
    names = sorted(map(ctx.hub.devices.name, _devices_with(ctx, address.lower(), purpose)))
    if not names and purpose is Purpose.END and address.lower() != BIGBOSS:
        near = text.suggestion(
            address, (a.full_name for a in ctx.hub.agents.live() if not a.is_human)
        )
        raise NotFound(f"no agent is called {address!r}.{near or ' See `hcom list`.'}")
    if len(names) > 1:
        choices = " or ".join(f"{address}:{each}" for each in names)
        raise HcomError(f"{address} could be {choices}. Name one of them.")
    return Located(names[0] if names and not is_here(ctx, names[0]) else HERE, address)


def _devices_with(ctx: Context, name: str, purpose: Purpose) -> set[str]:
    hub = ctx.hub
    if hub.agents.table.live_here(name):
        return {HERE}
    namesakes = [
        each
        for each in (*hub.agents.live(), *hub.agents.recent())
        if name in (each.name, each.full_name)
        and (each.device in hub.devices.members or (each.device, purpose) == (HERE, Purpose.END))
        and not each.is_human
        and not hub.mail.held.is_elsewhere_now(each)
    ]
    live = {each.device for each in namesakes if each.live}
    stopped_here = {HERE} if hub.sessions.table.by_name(name) else set()
    anywhere = {each.device for each in namesakes}
    if purpose is Purpose.END:
        return live | stopped_here | (anywhere & {HERE}) or anywhere
    return (live if purpose is Purpose.USE else set()) or stopped_here or anywhere


def ask(ctx: Context, device: str, call: "DeviceCall[Q, A]", request: Q) -> A:
    """Make a call of the device with that name."""
    target = ctx.hub.group.member(device).fingerprint
    return ctx.hub.calls.ask(ctx.caller, ctx.me.actor, target, call, request)


@operation(Access.ANYONE)
def run(ctx: Context, device: str, argv: list[str]) -> tuple[str, str]:
    """The output of `hcom ARGV` there, and why it failed if it did. Both are a peer's text."""
    if not argv:
        raise BadInput("there is no command to run.")
    target = ctx.hub.group.member(device).fingerprint
    done = ctx.hub.remote_control.run(
        ctx.caller, ctx.me.actor, target, argv, _readable(ctx, target)
    )
    return text.printable(done.out), text.printable(done.failure)


def _readable(ctx: Context, device: str) -> tuple[str, ...] | None:
    """Another device acts as its human, so it is told the limits of an agent that asks."""
    if not ctx.reader:
        return None
    there = [each for each in ctx.hub.agents.live() if each.device == device and ctx.reader.room]
    return tuple({name for one in there if ctx.may_read(one) for name in (one.name, one.full_name)})


def end_each(
    daemon: Operator, command: str, names: Sequence[str], here: Callable[[list[str]], list[str]]
) -> list[str]:
    """Run `stop` or `kill` wherever these agents are, and return the addresses that ended."""
    ended, by_device = [], defaultdict(list)
    for found in [daemon.call(locate, name, Purpose.END) for name in names]:
        by_device[found.device].append(found.name)
    for device, there in by_device.items():
        if not device:
            ended += here(there)
            continue
        try:
            out, failure = daemon.call(run, device, [command, "--json", "--", *there])
            if failure:
                raise HcomError(failure)
        except HcomError as error:
            if not ended:
                raise
            raise HcomError(f"{error} Already ended: {', '.join(ended)}.") from None
        for listed in msgspec.json.decode(out, type=dict[str, list[str]]).values():
            ended += [f"{text.one_line(name)}:{device}" for name in listed]
    return ended
