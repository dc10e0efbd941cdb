"""`hcom notify`."""

import click

from hcom import text
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.errors import HcomError
from hcom.notifications.records import OutletReport
from hcom.operations import notifications


@parsing.command()
@click.argument("action", required=False, type=click.Choice(["test"]))
def notify(request: Request, action: str | None) -> None:
    """Show how you are told that an agent needs you, or send a test.

    A test exits 1 if a way fails, or if none is on.

    \b
      hcom notify test
      hcom config notify_url ntfys://ntfy.example.com/TOPIC
    """
    reports = request.call(notifications.send_test if action else notifications.outlets)
    works = "sent" if action else "on"
    request.report(reports, lambda: "\n".join(_line(each, works) for each in reports))
    if action and (failed := [each.name for each in reports if each.problem]):
        raise HcomError(f"{' and '.join(failed)} failed.")
    if action and not any(each.on for each in reports):
        raise HcomError("nothing was sent. See `hcom config notify_url --info`.")


def _line(report: OutletReport, works: str) -> str:
    if report.problem:
        state = f"failed: {report.problem}. Fix: {report.fix}"
    else:
        state = f"{works if report.on else 'off'} ({report.detail})"
    return f"{report.name:<16}{text.one_line(state)}"
