"""A removed device's removal of its remover, which is a *contest*.

Once a member has heard of a removal, a contest only draws a warning. One is taken in a single
case: both were waiting at the broker when this device connected, and no third member has shown
that it heard of the removal. Then nobody can tell which came first, and both devices are out.
"""

from collections.abc import Callable

from relay.errors import Remedy
from relay.protocol.frames import Signed
from relay.protocol.roster import Fact
from relay.protocol.state import GroupState

GATHERING = 2.0  # Seconds for the rest of what the broker had retained to come.


class Contests:
    def __init__(self, state: GroupState, roster_changed: Callable[[], None]) -> None:
        self._state, self._roster_changed = state, roster_changed
        self._unwitnessed: set[Fact] = set()  # Removals that only their signers have told us of.
        self._waiting: dict[bytes, Fact] = {}  # By signer, so that each has one try.

    def link_up(self) -> None:
        self._unwitnessed.clear()

    def merge(self, offered: list[Signed], carrier: bytes, retained: bool) -> None:
        """Add a frame's statements to the roster, and note who vouches for the removals."""
        state, roster = self._state, self._state.roster
        before = roster.removals
        roster.merge(offered, carrier)
        if carrier in roster.members:
            self._unwitnessed -= {
                r for r in self._unwitnessed if r.signer != carrier and r.signed in offered
            }
        news = {r for r in roster.removals if r not in before and r.signer == carrier}
        if retained and news:
            self._unwitnessed |= news
            state.timers.after(GATHERING, self._decide)

    def take(self, offered: list[Signed], retained: bool) -> None:
        """Look for a contest among the statements of a device that is out."""
        if contest := self._state.roster.contest_in(offered):
            if retained and self._state.timers.pending(self._decide):
                self._waiting.setdefault(contest.signer, contest)
            else:
                self._warn(contest)

    def _decide(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for contest in waiting.values():
            if self._is_a_tie(contest):
                self._state.roster.take_contest(contest)
                self._roster_changed()
            else:
                self._warn(contest)
        self._unwitnessed.clear()

    def _is_a_tie(self, contest: Fact) -> bool:
        state, roster = self._state, self._state.roster
        others = (peer for peer in state.peers.values() if peer.device != contest.subject)
        heard = roster.facts[: max((peer.known.roster for peer in others), default=0)]
        against = [removal for removal in roster.removals if removal.subject == contest.signer]
        return all(removal in self._unwitnessed and removal not in heard for removal in against)

    def _warn(self, contest: Fact) -> None:
        """Once, since the remover may be the thief."""
        state = self._state
        if not state.journal.has("contest", contest.signer):
            state.journal.put("contest", contest.signer, None)
            out, remover = state.roster.name(contest.signer), state.roster.name(contest.subject)
            text = (
                f"{out}, which {remover} removed, has tried to remove {remover} in turn, too late "
                "to count."
            )
            state.notify("conflict", contest.signer, text, Remedy.REMOVE_IF_STOLEN, remover)
