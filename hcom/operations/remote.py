"""Passing a command on to the device that it is about."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec

from hcom import text
from hcom.config import keys
from hcom.config.control import ONLY_THE_HUMAN
from hcom.config.kinds import Control
from hcom.errors import HcomError, NotAllowed
from hcom.eventlog.records import HERE
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Operator, operation


@operation(Access.ANYONE)
def allow(ctx: Context, level: Control) -> None:
    """Set what other devices may do here."""
    if not ctx.caller.is_human and level > ctx.caller.settings[keys.RELAY_CONTROL]:
        raise NotAllowed(ONLY_THE_HUMAN)
    ctx.hub.config.update({keys.RELAY_CONTROL: level})
    ctx.hub.calls.greet()


@operation(Access.ANYONE)
def is_here(ctx: Context, device: str) -> bool:
    return device.lower() == ctx.hub.devices.own_name


@operation(Access.ANYONE)
def by_device(ctx: Context, names: list[str]) -> dict[str, list[str]]:
    """Sort `nova`, `tag:dev` and `nova:laptop` by device name, with '' for this one."""
    found = defaultdict(list)
    for name in names:
        rest, colon, device = name.rpartition(":")
        if not colon or rest.lower() == "tag":
            found[HERE].append(name)
        else:
            found[HERE if is_here(ctx, device) else device.lower()].append(rest)
    return dict(found)


@operation(Access.ANYONE)
def run(ctx: Context, device: str, argv: list[str]) -> tuple[str, str]:
    """The output of `hcom ARGV` there, and why it failed if it did. Both are a peer's text."""
    done = ctx.hub.remote_control.run(ctx.caller, ctx.me.actor, device, argv)
    failure = done.err.strip().removeprefix("hcom: ") or f"it failed on {device}."
    return text.printable(done.out), failure if done.code else ""


def end_each(
    daemon: Operator, command: str, names: Sequence[str], here: Callable[[list[str]], list[str]]
) -> list[str]:
    """Run `stop` or `kill` wherever these agents are, and return the addresses that ended."""
    ended = []
    for device, there in daemon.call(by_device, list(names)).items():
        if not device:
            ended += here(there)
            continue
        out, failure = daemon.call(run, device, [command, "--json", "--", *there])
        if failure:
            raise HcomError(failure + (f" Already ended: {', '.join(ended)}." if ended else ""))
        for listed in msgspec.json.decode(out, type=dict[str, list[str]]).values():
            ended += [f"{text.one_line(name)}:{device}" for name in listed]
    return ended
