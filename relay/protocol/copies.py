"""Telling a live copy of this device from a replay, by whether it echoes our session."""

from collections.abc import Callable

from relay.errors import Remedy
from relay.protocol.frames import Frame
from relay.protocol.liveness import Liveness
from relay.protocol.state import GroupState

CLONED = "Another machine is using this device's keys, so the relay here is paused."


class Copies:
    def __init__(self, state: GroupState, liveness: Liveness, pause: Callable[[], None]) -> None:
        self._state, self._liveness, self._pause = state, liveness, pause

    def take(self, frame: Frame) -> None:
        state, ours = self._state, self._liveness.session
        if not frame.session or frame.session == ours:
            return
        reply = Frame(session=ours, echo=frame.session)
        if not frame.echo:
            if state.at_most_every(0.2, "copy"):
                state.publish(state.topics.inbox, reply, [state.me.keys])
        elif frame.echo == ours and frame.going:
            if state.at_most_every(600, "copied"):
                text = "A copy of this device connected and has paused itself."
                state.notify("cloned", state.me.device, text, Remedy.REMOVE_IF_COPIED)
            if state.skip_past(frame.stamp):
                self._liveness.hello()
        elif frame.echo == ours:
            reply.going = state.group.copied = True
            state.publish(state.topics.inbox, reply, [state.me.keys])
            state.save()
            state.notify("cloned", state.me.device, CLONED, Remedy.REJOIN_AS_COPY)
            self._pause()
