"""Ending agents' processes, and closing their panes."""

import os
from collections.abc import Sequence

import msgspec

from hcom import terminals, tools
from hcom.errors import HcomError
from hcom.ipc.caller import LAUNCH_TOKEN
from hcom.ipc.client import Client
from hcom.operations import remote, sessions
from hcom.platform import processes
from hcom.sessions import options
from hcom.tools.session import Session


def is_shared(session: Session) -> bool:
    return bool(session.host) and tools.get(session.tool).shares_process(session)


def close_pane(session: Session) -> None:
    if session.pane:
        terminals.close(msgspec.convert(session.pane, terminals.Pane))


def end_process(session: Session) -> None:
    """Closing its pane may end a tool's launcher at once, which would hide the tool itself."""
    family = [] if is_shared(session) else processes.family(session.pid, session.born)
    close_pane(session)
    processes.end_all(family)


def kill(client: Client, names: Sequence[str]) -> list[str]:
    """End these agents (or `tag:TAG`, or `all`) on any device, and close their panes."""
    return remote.end_each(client, "kill", names, lambda here: _kill_here(client, here))


def _kill_here(client: Client, names: list[str]) -> list[str]:
    found = client.call(sessions.to_kill, names)
    # An agent that kills itself goes last, or it would not get to the others.
    own = os.environ.get(LAUNCH_TOKEN)
    for known in sorted(found, key=lambda each: each.session.token == own):
        session = known.session
        client.call(sessions.end, session.agent, reason="hcom kill")
        if mode := options.mode_on_screen(session):
            client.call(sessions.amend, session.agent, mode=mode)
        end_process(session)
    if shared := [known.full_name for known in found if is_shared(known.session)]:
        raise HcomError(
            f"{', '.join(shared)} left the conversation, but runs on in a process that other "
            "sessions share. Quit it in its own terminal."
        )
    return [known.full_name for known in found]
