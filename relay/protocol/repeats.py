"""Which of the members' events this device may have acted on before it was restored.

No member can rule that out: it may be out of reach, or never have got our record of what we did.
So all is in doubt that a member had written when it was first heard after the restore, and until
then all that it writes. No clock is needed, and the doubt outlasts a restart.
"""

from relay.protocol.logs import author_of
from relay.protocol.state import GroupState, PeerState

_KIND = "repeats"
# Has a record while there may be members that the restored roster does not name.
_ANYONE = b""


class Repeats:
    def __init__(self, state: GroupState) -> None:
        self._state = state
        # By member: how far its logs went when it was first heard.
        self._reach = state.journal.records(_KIND, dict[bytes, int])

    def begin(self) -> None:
        for device in self._reach:
            self._state.journal.drop(_KIND, device)
        self._reach = {}
        self._note(_ANYONE, {})

    def heard(self, peer: PeerState) -> None:
        """The member has just told of all its logs."""
        state = self._state
        if _ANYONE not in self._reach:
            return
        if peer.device not in self._reach:
            own = (head for head in peer.heads.values() if author_of(head.log) == peer.device)
            self._note(peer.device, {head.log: head.seq for head in own})
        if peer.known.roster == len(state.roster.facts) and state.peers.keys() <= set(self._reach):
            del self._reach[_ANYONE]
            state.journal.drop(_KIND, _ANYONE)

    def covers(self, author: bytes, event_id: bytes) -> bool:
        if (reach := self._reach.get(author)) is None:
            return _ANYONE in self._reach
        places = self._state.logs.locate(author, event_id)
        return not places or any(seq <= reach.get(log.name, 0) for log, seq in places)

    def _note(self, device: bytes, reach: dict[bytes, int]) -> None:
        self._reach[device] = reach
        self._state.journal.put(_KIND, device, reach)
