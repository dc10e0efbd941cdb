"""Letting go of what has been kept for long enough.

Ages are read from the relay's stopwatch and never from the wall clock, which may be a year out.
The work is done in brief transactions, with the store's lock free between them.
"""

import contextlib
import os
from pathlib import Path

from hcom.config import keys
from hcom.operations.hub import Hub
from hcom.platform.beneath import delete
from hcom.platform.home import AGENT_LOG

DAY_S = 86400
# A script that nobody ran holds a launch's variables, so it is not kept for ever.
SCRIPTS_KEPT_S = 7 * DAY_S
FILES_AT_ONCE = 500


def prune_batch(hub: Hub) -> bool:
    """Mail is given up exactly when the relay drops it. Returns whether there may be more."""
    days = hub.config.load()[keys.RETENTION_DAYS]
    with hub.store.transaction(durable=False):
        pruned = hub.replication.node.prune(days * DAY_S)
        hub.mail.give_up_on_queued(pruned.own_events, f"its device was away for over {days} days")
        hub.triggers.ask_again(set(pruned.own_events))
    return pruned.more


def delete_old_files(hub: Hub) -> None:
    """The logs of launched agents that have ended, scripts that were never run, and attachments."""
    in_use = set(map(hub.sessions.log_of, hub.sessions.live()))
    seconds = hub.config.load()[keys.RETENTION_DAYS] * DAY_S
    kept = dict.fromkeys(set(hub.home.glob(AGENT_LOG.format("*"))) - in_use, seconds)
    kept |= dict.fromkeys(hub.home.glob("scripts/hcom-launch-*"), SCRIPTS_KEPT_S)
    _delete_idle(hub, kept)
    hub.files.shelf.prune(seconds)


def _delete_idle(hub: Hub, kept: dict[Path, int]) -> None:
    """Delete each file that has been found unchanged for its number of seconds."""
    now, rows = hub.replication.node.elapsed(), hub.store.all("SELECT * FROM idle_files")
    known = {name: (modified, since) for name, modified, since in rows}
    changes: list[tuple[str, tuple[object, ...]]] = []
    for path, seconds in kept.items():
        name = os.fsencode(path.relative_to(hub.home))
        modified, since = known.pop(name, (None, now))
        with contextlib.suppress(OSError):  # It has gone meanwhile, or is not ours to delete.
            if (found := path.lstat().st_mtime_ns) != modified:
                changes.append(("REPLACE INTO idle_files VALUES (?, ?, ?)", (name, found, now)))
            elif now - since > seconds:
                delete(path)
    changes += [("DELETE FROM idle_files WHERE name = ?", (name,)) for name in known]
    for start in range(0, len(changes), FILES_AT_ONCE):
        with hub.store.transaction(durable=False):
            for sql, values in changes[start : start + FILES_AT_ONCE]:
                hub.store.run(sql, *values)
        hub.store.rest()
