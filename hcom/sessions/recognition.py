"""Deciding which agent a session of a coding tool is. Nothing is stored or sent here.

A session is bound by its launch token or by the tool's own id for it, never by text. A process that
has merely inherited a token takes nothing over. One that is no live agent's is admitted, or not, by
`RULINGS`; if it comes back, it is a new agent under its old name.
"""

import os
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from hcom.tools.events import HookEvent, HookKind
from hcom.tools.session import Session


class Sighting(NamedTuple):
    """What a hook, a courier or a command shows of the session that it belongs to."""

    tool: str
    session_id: str
    # The tool's process.
    host: int
    token: str = ""


# Of any tool for which hcom has no package. Its sessions cannot be told apart, so none is an agent:
# as from a person's shell, each names with --name the one that it joined.
OTHER_TOOL = Sighting("", "other", 0)


class Past(Enum):
    """What became of the last agent that had this session."""

    NONE = auto()
    ENDED = auto()
    DISMISSED = auto()
    LIVE = auto()  # In another process.


class Arrival(Enum):
    STARTS = auto()
    STARTS_IN_PROJECT = auto()
    ASKS = auto()  # `hcom start`, or a first call of an MCP tool.
    ASKS_FOR_NAME = auto()


class Ruling(Enum):
    IGNORE = auto()
    JOIN = auto()
    REJOIN = auto()


RULINGS: dict[Arrival, dict[Past, Ruling]] = {
    Arrival.STARTS: {Past.ENDED: Ruling.REJOIN},
    Arrival.STARTS_IN_PROJECT: {Past.NONE: Ruling.JOIN, Past.ENDED: Ruling.REJOIN},
    Arrival.ASKS: dict.fromkeys(Past, Ruling.REJOIN) | {Past.NONE: Ruling.JOIN},
    Arrival.ASKS_FOR_NAME: dict.fromkeys(Past, Ruling.JOIN),
}


def admit(arrival: Arrival, earlier: Session | None, is_live: bool) -> Ruling:
    past = Past.NONE
    if earlier:
        past = Past.LIVE if is_live else Past.DISMISSED if earlier.dismissed else Past.ENDED
    return RULINGS[arrival].get(past, Ruling.IGNORE)


def of_hook(live: Iterable[Session], seen: Sighting, *, continues: bool = False) -> Session | None:
    """With `continues`, the process has swapped its session, and is still the same agent."""
    for session in _tops(live, seen.tool):
        same_process = session.host == seen.host
        if seen.token and session.token == seen.token and (same_process or not session.host):
            return session
        unnamed = continues or not seen.session_id or not session.session_id
        if same_process and (unnamed or session.session_id == seen.session_id):
            return session
    return None


def of_shell(live: Iterable[Session], seen: Sighting) -> list[Session]:
    """By its id or else by its process, whose MCP server shows its first id even after /clear.

    Two processes can have one session open, so where both are known the process must match too.
    """
    tops = [
        each
        for each in _tops(live, seen.tool)
        if 0 in (seen.host, each.host) or each.host == seen.host
    ]
    return [each for each in tops if each.session_id == seen.session_id != ""] or [
        each
        for each in tops
        if each.host == seen.host != 0 and seen.session_id in ("", each.first_id)
    ]


def innermost(found: Iterable[Session | None]) -> Session | None:
    """Where tools are nested, the one that started last."""
    return max(filter(None, found), key=lambda each: each.agent, default=None)


def learn(session: Session, event: HookEvent, host: int) -> bool:
    """Take in what a hook says of its session. Returns whether anything changed."""
    known = msgspec.structs.replace(session)
    # A launched terminal can go back to a session that it has open, and no START says so.
    switches = event.kind is HookKind.START or (event.kind is HookKind.PROMPT and session.token)
    if (switches and not event.subagent) or not session.session_id or not session.ready:
        session.session_id = event.session_id or session.session_id
        session.first_id = session.first_id or known.session_id or session.session_id
    if event.session_id == session.session_id and not event.subagent:
        if not (session.session_id == known.session_id and _is_astray(event.transcript, known)):
            session.transcript = event.transcript or session.transcript
        session.mode = event.mode or session.mode
        session.began_in = session.began_in or event.cwd
        session.last_in = event.cwd or session.last_in
    session.host, session.ready = host, True
    return known != session


def _is_astray(transcript: str, session: Session) -> bool:
    """On resuming in its own worktree, Claude Code first names a file that it will never write."""
    is_other = transcript != session.transcript
    return is_other and not os.path.exists(transcript) and os.path.exists(session.transcript)


def _tops(live: Iterable[Session], tool: str) -> list[Session]:
    return [each for each in live if each.tool == tool and not each.parent]
