"""The daemon's own work, on threads that no request waits for."""

import contextlib
import math
import threading
import time
from collections.abc import Callable

from hcom.daemon import expiry
from hcom.operations.hub import CONFIG, Hub
from hcom.platform.waiting import Cancelled, Waiter
from hcom.sessions.watchdog import Watchdog
from hcom.store.signals import attempted

ROUNDS_S = 2.0
EXPIRE_EVERY_S = 3600.0


def start(hub: Hub, stack: contextlib.ExitStack) -> None:
    """The threads run until `stack` unwinds."""
    hub.events.apply_set_aside()
    attempted(hub.board.rooms.secluded.restore)
    attempted(hub.board.folders.note_identities)
    attempted(hub.board.rooms.secluded.save)
    hub.replication.start()
    hub.sessions.start()
    hub.ties.start()
    hub.moves.start()
    hub.notice_config()
    # A group's link is left to the background, so that no first command waits for a broker.
    if not hub.replication.node.relay_id:
        hub.uplink.apply()
    watchdog = Watchdog(hub.store, hub.sessions, hub.handover)
    _on_a_thread(stack, watchdog.run)
    _on_a_thread(stack, hub.mail.receipts.run)
    stack.callback(hub.notifier.finish)
    _on_a_thread(stack, hub.notifier.run)
    _on_a_thread(stack, hub.file_mail.run)
    _on_a_thread(stack, hub.approvals.run)
    _on_a_thread(stack, hub.meter.run)
    _on_a_thread(stack, lambda waiter: _make_rounds(hub, waiter))


def _on_a_thread(stack: contextlib.ExitStack, work: Callable[[Waiter], None]) -> None:
    waiter = Waiter()

    def run() -> None:
        with contextlib.suppress(Cancelled):
            work(waiter)

    threading.Thread(target=run, daemon=True).start()
    stack.callback(waiter.cancel)


def _make_rounds(hub: Hub, waiter: Waiter) -> None:
    """Follow a hand edit of the config, index for searches, and let go of what is too old."""
    attempted(hub.uplink.apply)
    attempted(hub.board.rooms.place_all_again)
    attempted(hub.hide_where, hub.board.rooms.is_hidden)
    attempted(hub.causes.resume)
    expired = -math.inf
    while True:
        attempted(hub.notice_config)
        seen, due = hub.settings, time.monotonic() + ROUNDS_S
        attempted(hub.uplink.follow_config)
        attempted(hub.calls.greet)
        if hub.store.wait(waiter, [CONFIG], lambda: hub.settings is not seen, due):  # noqa: B023
            continue
        for review in (hub.board.dealer.review, hub.lookouts.review, hub.triggers.review):
            attempted(review)
        attempted(hub.bots.review)
        attempted(index_if_quiet, hub)
        while not hub.shutdown.requested and attempted(hub.mail.end_leftovers):
            hub.store.rest()
        if time.monotonic() - expired > EXPIRE_EVERY_S:
            expired = time.monotonic()
            while not hub.shutdown.requested and attempted(expiry.prune_batch, hub):
                hub.store.rest()
            while not hub.shutdown.requested and attempted(hub.store.shrink):
                hub.store.rest()
            attempted(expiry.delete_old_files, hub)


def index_if_quiet(hub: Hub) -> None:
    hub.history.index.tidy(hub.events.newest_id())
