"""The `hcom relay` commands for the group's brokers, this device's own, and SSH."""

from typing import Any

import click

from hcom import text
from hcom.cli import parsing, relay_setup
from hcom.cli.request import Request
from hcom.devices.advice import MISSED_A_CHANGE
from hcom.devices.hosting_policy import HostMode
from hcom.devices.report import RelayReport
from hcom.errors import HcomError
from hcom.operations import brokers as operations
from hcom.operations import relay

_force = click.option("--force", is_flag=True, help="Even if a device could be cut off.")


def table(report: RelayReport) -> list[str]:
    rows = [
        (each.address, each.host or "outside", each.condition, ", ".join(each.devices))
        for each in report.brokers
    ]
    lines = [text.table([("BROKER", "HOST", "STATE", "DEVICES ON IT"), *rows])] if rows else []
    lines += [
        each.reason if each.name in each.reason else f"{each.name}: {each.reason}"
        for each in report.brokers
        if each.reason and each.reason not in report.reason
    ]
    if report.standby:
        lines.append(f"Ready to host if needed: {', '.join(report.standby)}.")
    return lines


def _unheard(report: RelayReport) -> list[str]:
    away = ", ".join(peer.name for peer in report.devices if not peer.online)
    return [f"Offline, and so not told yet: {away}. {MISSED_A_CHANGE}"] if away else []


def _show(request: Request, report: RelayReport, *heading: str) -> None:
    lines = [*heading, *table(report), *filter(None, [report.reason])]
    request.report(report.brokers, lambda: text.printable("\n".join(lines)))


@click.group(cls=parsing.CommandGroup, invoke_without_command=True)
@click.pass_context
def brokers(ctx: click.Context) -> None:
    """Show or change the group's brokers. Every device uses all that it can reach.

    \b
      hcom relay brokers
      hcom relay brokers add --public
    """
    if not ctx.invoked_subcommand:
        ctx.invoke(list_brokers)


@parsing.subcommand(brokers, name="list")
def list_brokers(request: Request) -> None:
    """Show each broker, and who is on it.

    \b
      hcom relay brokers --json
    """
    _show(request, request.call(relay.status, retry=True))


@parsing.subcommand(brokers, name="add")
@click.argument("addresses", nargs=-1, metavar="[URL]...")
@relay_setup.broker_options
@click.option("--public", is_flag=True, help="The quickest of the public brokers.")
def add_broker(request: Request, /, addresses: tuple[str, ...], public: bool, **given: Any) -> None:
    """Add a broker for the whole group, or give one a new login.

    Run it once, on any member. Several URLs are addresses of one broker. Every member gets its
    login and CA.

    \b
      hcom relay brokers add mqtts://broker.example.com --username team --password -
    """
    given["urls"] += addresses
    report = request.call(operations.add, relay_setup.options(request, given), public)
    heading = ["The group lists that broker. Each device uses it once it has heard."]
    _show(request, report, *heading, *_unheard(report), *[relay_setup.PUBLIC] * public, "")


@parsing.subcommand(brokers, name="remove")
@click.argument("url")
@_force
def remove_broker(request: Request, url: str, force: bool) -> None:
    """Take a broker from the whole group.

    With the HOST that `relay add` was given, only this device stops running ssh to it.

    \b
      hcom relay brokers remove mqtts://broker.example.com
    """
    report = request.call(operations.remove, url, force)
    _show(request, report, "Removed.", *_unheard(report), "")


@parsing.command()
@click.argument("mode", required=False, type=click.Choice([each.value for each in HostMode]))
@_force
def host(request: Request, mode: str | None, force: bool) -> None:
    """Have this device run a broker always, never, or when needed.

    With auto it hosts while it reaches no other broker, unless the group uses only outside ones.
    So once the last host of a group with an outside broker is off, no device takes over.

    \b
      hcom relay host on
    """
    if mode:
        report = request.call(operations.host, HostMode(mode), force)
    else:
        report = request.call(relay.status)
    now = "runs no broker"
    if report.hosts_broker or report.stands_by:
        now = "runs a broker" if report.hosts_broker else "will start a broker if it reaches none"
    if mode and report.hosting_problem:
        raise HcomError(f"hosting is {report.host_mode}, but fails. {report.hosting_problem}")
    data = {"mode": report.host_mode, "hosting": report.hosts_broker}
    request.report(data, lambda: f"Hosting is {report.host_mode}. This device {now}.")


@parsing.command()
@click.argument("destination", metavar="[USER@]HOST")
@click.option("--device", metavar="NAME", help="That machine's name; default: its host's.")
def add(request: Request, destination: str, device: str | None) -> None:
    """Add a machine through ssh, and reach it that way from then on.

    It needs hcom installed, and no open port but SSH's. `ssh HOST` must work without a question.

    \b
      hcom relay add me@server.example.com --device server
    """
    added = request.call(operations.add_by_ssh, destination, device)
    lines = ["Made a group, hosted on this machine."] * added.made_group + [
        f"Added {added.device}, which this device reaches by `ssh {added.ssh}`. Try `hcom list`.",
        "To have it back after a reboot, run `hcom daemon install` there.",
    ]
    request.report(added, lambda: text.printable("\n".join(lines)))
    if added.made_group:
        relay_setup.offer_projects(request)


@parsing.command("serve-inviter", hidden=True, json=False)
@click.option("--device")
def serve_inviter(request: Request, device: str | None) -> None:
    """What `relay add` runs on the far machine, with a token on standard input."""
    import msgspec

    far = request.call(operations.serve_inviter, relay_setup.read_token(request), device)
    request.out(msgspec.json.encode(far).decode())


COMMANDS = (add, brokers, host, serve_inviter)
