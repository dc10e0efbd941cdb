"""`hcom relay`: the link, and who is in the group. `relay_setup` has the ways in."""

import time

import click

from hcom import text
from hcom.cli import parsing, relay_setup
from hcom.cli.request import Request
from hcom.devices.group import Peer, RelayReport
from hcom.devices.registry import device_name
from hcom.devices.uplink import REMOVED

# How long `relay on` waits to be able to say that the link is up.
CONNECT_PATIENCE_S = 3.0


@click.group(cls=parsing.CommandGroup, invoke_without_command=True)
@parsing.json_option
@click.pass_context
def relay(ctx: click.Context) -> None:
    """Link computers into one encrypted conversation.

    \b
      laptop$  hcom relay new
      server$  hcom relay join TOKEN
    """
    if not ctx.invoked_subcommand:
        _show(ctx.obj)


for _command in relay_setup.COMMANDS:
    relay.add_command(_command)
relay.add_command(relay_setup.join, "connect")
relay.add_command(relay_setup.invite, "token")


def _show(request: Request) -> None:
    report = request.service.group.report()
    request.report(report, lambda: describe(report))


def describe(report: RelayReport) -> str:
    lines = [
        f"Link:    {'connected' if report.connected else 'down. ' + report.reason}",
        f"Device:  {report.device}, fingerprint {report.fingerprint}",
    ]
    if report.broker:
        lines.insert(1, f"Broker:  {report.broker}{' (on this device)' * report.hosts_broker}")
    if report.relay_id:
        lines.append(f"Group:   {report.relay_id}")
    if joining := report.joining:
        waiting = f"waiting for the inviter, until {text.local_time(joining.deadline)}"
        lines.append(f"Joining: {joining.refusal or waiting}")
    if report.devices:
        heading = ("DEVICE", "STATE", "LAST CONTACT", "BEHIND BY", "FINGERPRINT", "NOTE")
        lines += ["", text.table([heading, *map(_row, report.devices)])]
    elif report.relay_id and not joining and report.reason != REMOVED:
        lines.append("No other device yet. Add one with `hcom relay invite`.")
    for fingerprint in report.trusted:
        lines.append(f"Waiting for {fingerprint} to run `hcom relay trust {report.fingerprint}`.")
    for fingerprint in report.knocking:
        lines.append(f"{fingerprint} asks to pair. Trust it only if your own device shows that.")
    return text.printable("\n".join(lines))


def _row(peer: Peer) -> tuple[str, ...]:
    ago, unheard = peer.last_seen_seconds_ago, ", ".join(peer.unheard_removals)
    return (
        peer.name,
        "online" if peer.online else "offline",
        "never" if ago is None else f"{text.duration(ago)} ago",
        text.plural(peer.backlog, "event"),
        peer.fingerprint,
        unheard and f"has not heard that {unheard} was removed",
    )


@parsing.subcommand(relay)
@parsing.json_option
def status(request: Request) -> None:
    """Show the link, and each device's last contact and backlog.

    \b
      hcom relay status --json
    """
    _show(request)


@parsing.subcommand(relay)
@parsing.json_option
def on(request: Request) -> None:
    """Resume the link, and catch up.

    \b
      hcom relay on
    """
    group = request.service.group
    group.enable(True)
    group.wait_connected(request.caller, time.monotonic() + CONNECT_PATIENCE_S)
    report = group.report()
    state = "and connected." if report.connected else f"but not yet connected. {report.reason}"
    request.report(report, lambda: f"The relay is on, {state}")


@parsing.subcommand(relay)
@parsing.json_option
def off(request: Request) -> None:
    """Pause the link, after parking unsent mail on the broker.

    \b
      hcom relay off
    """
    request.service.group.enable(False)
    report = request.service.group.report()
    hosting = " The broker here keeps serving the other devices." * report.hosts_broker
    request.report(report, lambda: f"The relay is off. Mail waits until `hcom relay on`.{hosting}")


@parsing.subcommand(relay)
@click.argument("fingerprint", nargs=-1, required=True, metavar="FINGERPRINT")
@parsing.json_option
def trust(request: Request, fingerprint: tuple[str, ...]) -> None:
    """Pair without a token: each device trusts the other's fingerprint.

    Both need the same relay, relay_id and relay_token, and relay_enabled true. `hcom relay status`
    shows a device's own fingerprint.

    \b
      hcom relay trust FINGERPRINT
    """
    request.service.group.require()
    request.service.mesh.node.trust(" ".join(fingerprint))
    report = request.service.group.report()
    there = f"On that device, run: hcom relay trust {report.fingerprint}"
    request.report(report, lambda: f"Trusted. {there}" if report.trusted else "Paired.")


@parsing.subcommand(relay)
@click.argument("device")
@parsing.json_option
def remove(request: Request, device: str) -> None:
    """Ban a lost or retired device for good.

    \b
      hcom relay remove old-laptop
    """
    gone, admitted = request.service.group.remove(device)
    unheard = [peer.name for peer in request.service.group.report().devices]
    lines = [f"Removed {gone.name}. It cannot read what this device sends; open invites are void."]
    if unheard:
        lines.append("Each other device is safe once it has heard: see `hcom relay status`.")
    lines += [
        f"It had admitted {each.name} ({each.fingerprint}), which stays. "
        f"If you do not know it: hcom relay remove {each.name}"
        for each in admitted
    ]
    data = {"removed": gone.name, "admitted_by_it": [each.name for each in admitted]}
    request.report(data, lambda: "\n".join(lines))


@parsing.subcommand(relay)
@click.argument("name")
@parsing.json_option
def rename(request: Request, name: str) -> None:
    """Change the name that follows the colon in this device's addresses.

    \b
      hcom relay rename laptop
    """
    request.service.group.require()
    node = request.service.mesh.node
    node.rename(device_name(name))
    request.report({"device": node.name}, lambda: f"This device is now {node.name}.")


@parsing.subcommand(relay)
@click.option("--force", is_flag=True, help="Even if others have yet to receive what it sent.")
@parsing.json_option
def leave(request: Request, force: bool) -> None:
    """Take this device out of its group. Its history stays.

    \b
      hcom relay leave
    """
    if not force:
        request.service.group.refuse_if_owing(request.caller)
    before, a_copy = request.service.group.report(), request.service.mesh.node.status().cloned
    request.service.group.leave()
    lines = ["This device has left the group."]
    if before.devices and not before.connected and not a_copy:  # A copy shares its name.
        lines.append(f"The others were not told. On one of them: hcom relay remove {before.device}")
    if before.devices and before.hosts_broker:
        lines.append("Its broker has stopped, so the others need one: `hcom config relay URL`.")
    request.report({"left": before.relay_id}, lambda: "\n".join(lines))
