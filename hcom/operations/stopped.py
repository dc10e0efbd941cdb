"""The agents that have stopped and can be resumed, on all devices."""

import contextlib
import time
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct, structs

from hcom.agents.cards import Card
from hcom.agents.records import Listing, Status
from hcom.agents.table import SHELL
from hcom.config.kinds import Control
from hcom.devices.calls import DeviceCall
from hcom.errors import HcomError
from hcom.eventlog.records import HERE
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import operation

if TYPE_CHECKING:
    from hcom.operations.hub import Hub

# Of each device, the newest.
MAX_STOPPED = 200


class StoppedAgents(Struct, frozen=True):
    listings: Annotated[list[Listing], Meta(max_length=MAX_STOPPED)]


# It tells no more than the history does, and so needs no permission.
STOPPED = DeviceCall("stopped", bool, StoppedAgents, Control.NONE)


@operation(Access.ANYONE)
def cards(ctx: Context, address: str | None = None) -> list[Card]:
    """This device's first, then newest first. `address` narrows it to an agent or a tag.

    A device that does not answer is listed as it was last heard, with the status `offline`.
    """
    hub, made = ctx.hub, []
    wanted, _, where = (address or "").lower().removeprefix("@").partition(":")
    for device in (HERE, *sorted(hub.devices.members, key=hub.devices.name)):
        if where not in ("", hub.devices.name(device)):
            continue
        for each in _resumable(hub) if device == HERE else _there(ctx, device):
            full_name = f"{each.tag}-{each.name}" if each.tag else each.name
            if wanted in ("", each.name, each.tag, each.role, full_name):
                made.append(_card(hub, device, full_name, each))
    return made


def serve(hub: "Hub") -> None:
    def on_ask(*_: object) -> StoppedAgents:
        withheld = {"directory": "", "branch": "", "role": ""}
        return StoppedAgents([structs.replace(each, **withheld) for each in _resumable(hub)])

    hub.calls.serve(STOPPED, on_ask)


def _resumable(hub: "Hub") -> list[Listing]:
    """For each name that is free, the session that `hcom resume` would carry on."""
    found, seen = [], {agent.name for agent in hub.agents.local()}
    for session in hub.sessions.table.recent(5 * MAX_STOPPED):
        agent = hub.sessions.agent(session)
        if session.session_id and not session.parent and agent.name not in seen:
            about = agent.tool, Status.INACTIVE.value, agent.detail, agent.since
            place = agent.directory, agent.branch
            found.append(Listing(agent.uid, agent.name, agent.tag, *about, *place, role=agent.role))
        seen.add(agent.name)
    return found[:MAX_STOPPED]


def _there(ctx: Context, device: str) -> list[Listing]:
    """The folder, branch and role are those that its presence gave, where it may give them."""
    known = {each.uid: each for each in ctx.hub.agents.recent() if each.device == device}
    with contextlib.suppress(HcomError):
        return [
            structs.replace(each, directory=heard.directory, branch=heard.branch, role=heard.role)
            if (heard := known.get(each.uid))
            else each
            for each in ctx.hub.calls.ask(ctx.caller, ctx.actor, device, STOPPED, True).listings
        ]
    newest = {each.name: each for each in reversed(known.values())}
    return [
        Listing(a.uid, a.name, a.tag, a.tool, Status.OFFLINE.value, "", a.since, a.directory)
        for a in sorted(newest.values(), key=lambda each: -each.id)
        if not a.live and a.tool not in ("", SHELL)
    ]


def _card(hub: "Hub", device: str, full_name: str, listing: Listing) -> Card:
    label = hub.agents.label(device, full_name)
    return Card(
        name=label,
        address=label,
        device=hub.devices.name(device),
        local=device == HERE,
        status=listing.status,
        status_detail=listing.detail,
        status_age_seconds=max(0, int(time.time() - listing.since)),
        tool=listing.tool,
        tag=listing.tag,
        directory=listing.directory,
        branch=listing.branch,
        unread_count=0,
        role=listing.role,
    )
