"""Which mail began an agent's turn. There is no input or output here.

A turn's last words may be sent to whoever began it, so this errs towards nobody: a turn that its
user began or typed into, or whose beginning was not seen, was begun by no mail. After a time in
which hooks may have been missed, only the transcript can show that mail began a turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hcom.model_text import DOORBELL
from hcom.sessions.handover_machine import Offer
from hcom.tools.events import HookEvent, HookKind
from hcom.tools.transcripts import TranscriptEntry


@dataclass
class TurnOrigin:
    _messages: Sequence[int] = ()
    # A doorbell has begun the turn, and the answer to this hook brings the mail.
    _rung: bool = False
    _in_doubt: bool = False
    # The messages of earlier turns, whose answer waits for a subagent's result.
    put_off: Sequence[int] = ()

    def doubt(self) -> None:
        """Hooks may have been missed, so an agent that seems idle may be in its user's turn."""
        self._in_doubt = True

    @property
    def needs_proof(self) -> bool:
        """Whether mail seems to have begun this turn, but may have joined one that was unseen."""
        return self._in_doubt and bool(self._messages)

    def read(self, entries: Sequence[TranscriptEntry]) -> None:
        """Mail began the turn if the entry before it is the model's last words, or there is none.

        Mail that joins a turn follows a prompt or a tool's call, or is not written down yet.
        """
        if not self.needs_proof:
            return
        opening = f"[#{self._messages[0]} "
        for at, entry in reversed(list(enumerate(entries))):
            if entry.role == "user":
                return
            if entry.role == "peer" and entry.text.startswith(opening):
                if entry.number == 1 or (at and entries[at - 1].role == "assistant"):
                    self._in_doubt = False
                else:
                    self._messages = ()
                return

    def hear(self, event: HookEvent, carried: Sequence[int], *, was_idle: bool) -> Sequence[int]:
        """If the event ends the turn: the messages that began it."""
        self._rung = False
        if event.kind in (HookKind.TURN_END, HookKind.INTERRUPTED):
            began_by = () if self._in_doubt else self._messages
            self._messages, self._in_doubt = (), False
            return began_by
        if event.kind is HookKind.PROMPT:
            rings = DOORBELL in event.prompt
            if event.by_person and not (carried or rings):
                self.keep_private()
            elif was_idle:
                self._messages, self._rung = carried, rings
        return ()

    def offered(self, how: Offer, messages: Sequence[int]) -> None:
        if how is Offer.TURN_END or (how is Offer.MID_TURN and self._rung):
            self._messages = messages

    def keep_private(self) -> None:
        """Its user has typed, or was asked for a secret. Its last words might repeat that."""
        self._messages = self.put_off = ()
