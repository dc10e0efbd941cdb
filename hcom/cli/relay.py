"""`hcom relay`: the link, and who is in the group. `relay_setup` has the ways in."""

import math
import time

import click

from hcom import text
from hcom.cli import parsing, relay_brokers, relay_setup
from hcom.cli.request import Request
from hcom.devices.advice import MISSED_A_CHANGE, REMOVED
from hcom.devices.group import MIN_FINGERPRINT_PREFIX
from hcom.devices.report import Peer, RelayReport
from hcom.errors import HcomError
from hcom.operations import relay as operations


@click.group(cls=parsing.CommandGroup, invoke_without_command=True)
@click.pass_context
def relay(ctx: click.Context) -> None:
    """Link computers into one encrypted conversation.

    \b
      laptop$  hcom relay new
      server$  hcom relay join TOKEN
    """
    if not ctx.invoked_subcommand:
        ctx.invoke(status)


for _command in (*relay_setup.COMMANDS, *relay_brokers.COMMANDS):
    relay.add_command(_command)
relay.add_command(relay_setup.join, "connect")
relay.add_command(relay_setup.invite, "token")


def describe(report: RelayReport) -> str:
    lines = [
        f"Link:    {report.link}",
        f"Device:  {report.device}, fingerprint {report.fingerprint}",
    ]
    problems = (report.unfit, report.hosting_problem)
    lines += [f"Problem: {each}" for each in problems if each not in report.reason]
    if report.rate_limit:
        lines.append(f"Pace:    {report.rate_limit} publishes a second, to suit the broker")
    if report.relay_id:
        lines.append(f"Group:   {report.relay_id}")
    if joining := report.joining:
        waiting = f"waiting for the inviter, until {text.local_time(joining.deadline)}"
        lines.append(f"Joining: {joining.refusal or waiting}")
    if report.brokers:
        lines += ["", *relay_brokers.table(report)]
    if report.devices:
        heading = ("DEVICE", "STATE", "PATH", "LAST CONTACT", "BEHIND BY", "FINGERPRINT", "NOTE")
        lines += ["", text.table([heading, *map(_row, report.devices)])]
        lines += [note for peer in report.devices for note in peer.hold_ups]
        coming = (peer.awaited_files for peer in report.devices)
        lines += [each.note for each in coming if each and each.why == "sending"]
        lines += [MISSED_A_CHANGE] * (report.enabled and not report.connected)
    elif report.relay_id and not (joining or report.store_lost) and report.reason != REMOVED:
        lines.append("No other device yet. Add one with `hcom relay invite`.")
    for fingerprint in report.trusted:
        lines.append(f"Waiting for {fingerprint} to run `hcom relay trust {report.fingerprint}`.")
    for fingerprint in report.knocking:
        lines.append(f"{fingerprint} asks to pair. Trust it only if your own device shows that.")
    return text.printable("\n".join(lines))


def _row(peer: Peer) -> tuple[str, ...]:
    ago = peer.last_seen_seconds_ago
    return (
        peer.name,
        "online" if peer.online else "offline",
        str(peer.path or ""),
        "never" if ago is None else f"{text.duration(ago)} ago",
        text.plural(peer.backlog, "event"),
        peer.fingerprint,
        "; ".join(peer.warnings),
    )


@parsing.subcommand(relay)
def status(request: Request) -> None:
    """Show the brokers, and each device's path, last contact and backlog.

    \b
      hcom relay status --json
    """
    report = request.call(operations.status, retry=True)
    request.report(report, lambda: describe(report))


@parsing.subcommand(relay)
def on(request: Request) -> None:
    """Resume the link, and catch up.

    \b
      hcom relay on
    """
    report = request.call(operations.switch, on=True)
    state = "and connected." if report.connected else f"but not yet connected. {report.reason}"
    request.report(report, lambda: f"The relay is on, {state}")


@parsing.subcommand(relay)
@click.option("--timeout", type=parsing.SECONDS, metavar="SEC", help="Give up parking after this.")
def off(request: Request, timeout: float | None) -> None:
    """Pause the link, after parking unsent mail and files on the broker.

    It waits for as long as parking makes progress. If mail is left on this device, the link is
    paused all the same, and it says what is left and exits 1.

    \b
      hcom relay off
    """
    deadline = request.caller.deadline(math.inf if timeout is None else timeout)
    last, is_done = _park(request, deadline)
    report = request.call(operations.switch, on=False)
    hosting = " The broker here keeps serving the other devices." * report.hosts_broker
    request.report(report, lambda: f"The relay is off. Mail waits until `hcom relay on`.{hosting}")
    if left := _left_here(report):
        # Now that the link is off, that would be given as the cause of everything.
        left = _left_here(last) or left
        lines = ["not all mail was parked. It is kept here until `hcom relay on`.", *left]
        lines += filter(None, [last.unfit or last.reason * (last.enabled and not last.connected)])
        if not is_done:
            lines.append("--timeout ran out while it was parking. Without it, `off` waits longer.")
        raise HcomError("\n".join(lines))


def _left_here(report: RelayReport) -> list[str]:
    return [note for peer in report.devices for note in peer.left_here]


def _park(request: Request, deadline: float) -> tuple[RelayReport, bool]:
    """Returns how things stood at the end, and False if the time ran out."""
    shown = ""
    while True:
        report, done = request.call(operations.park, max(0, deadline - time.monotonic()))
        if done or time.monotonic() >= deadline:
            return report, done
        parked = sum(peer.parked_bytes for peer in report.devices)
        events = sum(peer.unparked.events for peer in report.devices if peer.unparked)
        line = f"Parking: {parked / 1e6:.1f} MB done, {text.plural(events, 'event')} to go"
        if files := [peer.unparked_files for peer in report.devices if peer.unparked_files]:
            line += f", and {text.size(sum(each.bytes for each in files))} of files"
        if request.origin.stderr_is_terminal and line != shown:
            request.err(line if shown else f"{line} (Ctrl-C leaves the relay on)")
            shown = line
        request.flush()  # Which also notices a client that has gone.


@parsing.subcommand(relay)
@click.argument("fingerprint", nargs=-1, required=True, metavar="FINGERPRINT")
def trust(request: Request, fingerprint: tuple[str, ...]) -> None:
    """Pair without a token: each device trusts the other's fingerprint.

    Both need the same relay, relay_id and relay_token, and relay_enabled true. `hcom relay status`
    shows a device's own fingerprint.

    \b
      hcom relay trust FINGERPRINT
    """
    report = request.call(operations.trust, " ".join(fingerprint))
    there = f"On that device, run: hcom relay trust {report.fingerprint}"
    request.report(report, lambda: f"Trusted. {there}" if report.trusted else "Paired.")


@parsing.subcommand(relay)
@click.argument("device")
@click.option("--keep", multiple=True, metavar="NAME", help="One admitted through it, to stay.")
@click.option("--drop", multiple=True, metavar="NAME", help="One admitted through it, to go too.")
def remove(request: Request, device: str, keep: tuple[str, ...], drop: tuple[str, ...]) -> None:
    """Ban a lost or retired device for good.

    Each device that was admitted through it, at first hand or not, must be kept or dropped. A
    terminal asks about those that you do not name.

    \b
      hcom relay remove old-laptop
      hcom relay remove stolen --keep server --drop unknown-pc
    """
    if request.interactive and not request.as_json:
        named = [word.strip().lower() for word in (*keep, *drop)]
        for each in request.call(operations.admitted_through, device):
            prefixes = tuple(word for word in named if len(word) >= MIN_FINGERPRINT_PREFIX)
            if each.name.lower() in named or each.fingerprint.startswith(prefixes):
                continue
            if _confirm(each.question(device)):
                drop += (each.fingerprint,)
            else:
                keep += (each.fingerprint,)
    done = request.call(operations.remove, device, keep, drop)
    request.report({"removed": done.name, "kept": done.kept, "dropped": done.dropped}, done.render)


def _confirm(question: str) -> bool:
    try:
        return click.confirm(text.printable(question), default=None, err=True)
    except click.Abort:
        raise HcomError("nothing was removed.") from None


@parsing.subcommand(relay)
@click.argument("name")
def rename(request: Request, name: str) -> None:
    """Change the name that follows the colon in this device's addresses.

    \b
      hcom relay rename laptop
    """
    device = request.call(operations.rename, name)
    request.report({"device": device}, lambda: f"This device is now {device}.")


@parsing.subcommand(relay)
@click.option("--force", is_flag=True, help="Even if mail is unsent, or others depend on it.")
def leave(request: Request, force: bool) -> None:
    """Take this device out of its group. Its history stays.

    \b
      hcom relay leave
    """
    before, untold, ended = request.call(operations.leave, force)
    lines = ["This device has left the group.", *filter(None, [ended])]
    if untold:
        lines.append(f"The others were not told. On one of them: hcom relay remove {before.device}")
    remains = before.standby or any(each.host != before.device for each in before.brokers)
    if before.devices and before.hosts_broker and not remains:
        lines.append("Its broker has stopped, so the others need one: `hcom config relay URL`.")
    request.report({"left": before.relay_id}, lambda: "\n".join(lines))
