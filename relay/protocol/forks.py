"""Healing one of our own logs after this device was restored from a backup, or copied.

Members may then hold entries that we lost, and different members different branches. Whatever we
hold past the last point of agreement is written again in a new log, and the member's branch is
fetched in its place. Event ids remove the doubles.
"""

from relay.errors import Remedy
from relay.protocol.frames import ENTRY, MARK_SIZE, Opening, Position, decode
from relay.protocol.logs import ChainedLog
from relay.protocol.state import GroupState, PeerState

PAGE = 100  # Entries copied at once.


def heal(state: GroupState, log: ChainedLog, peer: PeerState, mark: bytes) -> None:
    """Deal with a member whose copy of `log` ends at `mark`, on another branch than ours."""
    base = max(log.floor, min(log.head, peer.known.acked.get(log.name, 0)))
    if log.active and state.at_most_every(60, "restored"):
        state.notify(
            "restored",
            state.me.device,
            "This device's store is older than what the group holds of it, as after a restore "
            "from backup. What it lost is being fetched, and what it wrote since is sent again.",
            Remedy.CHECK_CHOICES,
        )
    _rescue(state, log, base)
    if state.journal.has("rescued", mark):
        # We have been on that branch, and have written all of it again.
        peer.known.acked[log.name] = log.head
        return
    state.logs.truncate(log, base)
    for other in state.peers.values():
        if other.known.acked.get(log.name, 0) > base:
            other.known.acked[log.name] = base
            state.journal.put("peer", other.device, other.known)


def keep_owed(state: GroupState, log: ChainedLog) -> None:
    """Write again what members still lack, before a holder's later floor replaces our copy."""
    owed = (holds for p in state.peers.values() for each, holds in state.owed(p) if each is log)
    _rescue(state, log, min(owed, default=log.head))


def _rescue(state: GroupState, log: ChainedLog, base: int) -> None:
    logs, journal = state.logs, state.journal
    copy = _successor(state, log, base) if log.active else None
    for after in range(base, log.head, PAGE):
        rows = list(logs.rows(log, after, after + PAGE))
        if all(journal.has("rescued", row.hash[:MARK_SIZE]) for row in rows):
            continue
        copy = copy or _successor(state, log, after)
        # Openings are copied in place, so no member can read entries from before it joined.
        logs.write(copy, [entry for row in rows if (entry := decode(ENTRY, row.data))])
        for row in rows:
            journal.put("rescued", row.hash[:MARK_SIZE], None)


def _successor(state: GroupState, log: ChainedLog, base: int) -> ChainedLog:
    successor = state.logs.begin(log.permanent)
    successor.active, log.active = log.active, False
    state.logs.save(log)
    # A reader with no first Opening in our copy had one before that copy starts.
    earlier = (d for d, start in log.readers.items() if start.after < base or not start.first)
    readers = [device for device in earlier if device in state.peers]
    state.logs.write(successor, [Opening(readers, [], Position(log.name, base) if base else None)])
    return successor
