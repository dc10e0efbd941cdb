"""`hcom status` and `hcom doctor`."""

from collections import Counter

import click

from hcom import __version__, text
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.errors import HcomError
from hcom.operations import agents, folders
from hcom.operations.relay import status as relay_status
from hcom.tools import connecting

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@parsing.command()
def status(request: Request) -> None:
    """Sum up this installation: agents, mail, the relay and what is set up.

    \b
      hcom status --json
    """
    cards, unread = request.call(agents.cards), request.call(agents.humans_unread)
    relay, states = request.call(relay_status), Counter(card.status for card in cards)
    project, off = request.call(folders.project), request.call(folders.is_off)
    set_up = connecting.summary(request.caller.env, request.origin.cwd)
    of_tools = [f"{tool}: {', '.join(parts) or 'not set up'}" for tool, parts in set_up.items()]
    online = sum(peer.online for peer in relay.devices)
    link = f"connected; {online} of {text.plural(len(relay.devices), 'other device')} online"
    lines = [
        f"hcom {__version__} on {relay.device}, in {text.repaired(str(request.home))}",
        f"Agents:  {', '.join(f'{count} {state}' for state, count in states.items()) or 'none'}",
        f"Mail:    {text.plural(unread, 'message')} for you",
        f"Relay:   {link if relay.connected else relay.reason}",
        f"Project: {project or 'none for this folder. Link one with `hcom connect`.'}",
        *(["Folder:  off, so its agents' work and mail stay here. Undo: hcom on"] if off else []),
        f"Set up:  {'; '.join(of_tools) or 'nothing, and no coding tool is on PATH'}",
    ]
    data = {
        "version": __version__,
        "hcom_dir": text.repaired(str(request.home)),
        "agents": dict(states),
        "unread_count": unread,
        "project": project,
        "off": off,
        "set_up": set_up,
        "relay": relay,
    }
    request.report(data, lambda: "\n".join(map(text.printable, lines)))


@parsing.command()
def doctor(request: Request) -> None:
    """Check everything, and name the fix for each failure.

    It exits 1 if a check fails. Warnings do not count.

    \b
      hcom doctor
    """
    from hcom.operations.doctor import examine

    findings = []
    for finding in examine(request.home, request.client):
        findings.append(finding)
        if request.as_json:
            continue
        mark = f"{finding.state:<4}"
        mark = click.style(mark, fg=_COLOURS[finding.state]) if request.colour else mark
        request.out(f"{mark}  {finding.check:<18} {text.one_line(text.repaired(finding.detail))}")
        if finding.fix:
            request.out(f"{'':<25}Fix: {text.one_line(text.repaired(finding.fix))}")
        request.flush()
    failed = sum(finding.state == "fail" for finding in findings)
    if request.as_json:
        request.out_json({"ok": not failed, "checks": findings})
    if failed:
        raise HcomError(f"{text.plural(failed, 'check')} failed.")
