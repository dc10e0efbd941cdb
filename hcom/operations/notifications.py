"""How the human is told that an agent needs them."""

from hcom.notifications.records import OutletReport
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import operation


@operation(Access.ANYONE)
def outlets(ctx: Context) -> list[OutletReport]:
    return ctx.hub.notifier.outlets.reports(ctx.hub.config.load())


@operation(Access.ANYONE)
def send_test(ctx: Context) -> list[OutletReport]:
    """Returns once every outlet has taken it, or failed."""
    ctx.hub.notifier.test()
    return outlets(ctx)
