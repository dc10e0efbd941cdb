"""What agents have used, on all devices."""

from hcom import text
from hcom.chat.addressing import MAX_SHOWN, AddressBook
from hcom.errors import NotFound
from hcom.metering.records import UsageReport
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import operation
from hcom.tools.metering import Spent


@operation(Access.ANYONE)
def report(ctx: Context, address: str | None = None) -> UsageReport:
    """Of every agent, stopped ones too; or of those with this name, tag or role, or `self`.

    An agent is shown the items of its own project alone.
    """
    hub, me = ctx.hub, ctx.known
    hub.meter.catch_up()
    agents = hub.usage.known()
    if address == "self":
        if not me or me.is_human:
            raise NotFound("`self` is not an agent here. Name one from `hcom usage`.")
        agents = [hub.sessions.parent_of(me) or me]
    elif address is not None:
        book = AddressBook(agents, (), hub.devices)
        if not (agents := book.candidates(address.removeprefix("@"))):
            shown = address[:MAX_SHOWN]
            near = text.suggestion(shown, book.names()) or " See `hcom usage`."
            raise NotFound(f"no coding tool's agent is called {shown!r}.{near}")
    projects = None
    if ctx.is_confined:
        projects = hub.board.rooms.keys_of(me.room) if me else []
    return hub.usage.report(agents, projects)


@operation(Access.ANYONE)
def tell(ctx: Context, session_id: str, spent: Spent) -> None:
    """What a tool has given its status line, and has not written down."""
    for session in ctx.hub.sessions.live():
        if session.session_id == session_id != "":
            ctx.hub.meter.tell(session, spent)
