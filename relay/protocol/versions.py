"""Noticing a member that speaks another version of the protocol.

Its frames cannot be opened, but the first byte of its greeting gives the version. Anyone on the
broker can forge that, so it only explains a silence, and an authentic frame overrules it.
"""

from relay.errors import Remedy
from relay.interface import Outdated
from relay.protocol.sealing import VERSION
from relay.protocol.state import GroupState, PeerState

MAX_VERSION = 0x7F  # Higher first bytes mark payloads that are not frames.


class Versions:
    def __init__(self, state: GroupState) -> None:
        self._state = state
        self._spoken = state.journal.records("version", int)

    def outdated(self, peer: PeerState) -> Outdated | None:
        version = self._spoken.get(peer.device, VERSION)
        return None if version == VERSION else "there" if version < VERSION else "here"

    def heard(self, peer: PeerState) -> None:
        self._note(peer, VERSION)

    def greeted(self, peer: PeerState, version: int) -> None:
        state, known = self._state, self._spoken.get(peer.device, 0)
        if peer.online or not known < version <= MAX_VERSION:  # No device goes back a version.
            return
        self._note(peer, version)
        if state.at_most_every(3600, "version", peer.device):
            name, older = state.roster.name(peer.device), version < VERSION
            news = f"The device {name} runs {'an older' if older else 'a newer'} version."
            remedy = Remedy.UPDATE_THERE if older else Remedy.UPDATE_HERE
            state.notify("outdated", peer.device, news, remedy, name)

    def _note(self, peer: PeerState, version: int) -> None:
        if self._spoken.get(peer.device) != version:
            self._spoken[peer.device], self._state.changed = version, True
            self._state.journal.put("version", peer.device, version)
