"""Mail that a tool took, and then dropped from its conversation after Esc or an API error.

Its receipt cannot be taken back, so it is repeated with the next prompt. That starts no turn, and
leaves an agent that was interrupted at rest.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from hcom.chat.letters import Letter
from hcom.tools.events import UNREADABLE, HookKind

# Whether the tool has dropped the text with this mark, given whether the turn got past its prompt.
Judge = Callable[[str, bool], bool]


@dataclass
class DroppedMail:
    # What is yet to be repeated, the oldest first.
    letters: list[Letter] = field(default_factory=list)
    # What hooks have given the tool in this turn, by words that find it in a transcript.
    _given: dict[str, Sequence[Letter]] = field(default_factory=dict)
    _went_on: bool = False
    _repeated: set[int] = field(default_factory=set)

    def gave(self, mark: str, letters: Sequence[Letter] = ()) -> None:
        self._given[mark] = letters

    def withdraw(self, mark: str) -> None:
        """That mail is still unread, and so comes again anyway."""
        self._given.pop(mark, None)

    def hear(self, kind: HookKind) -> None:
        if kind is HookKind.START:  # The conversation was cleared or compacted.
            self._given = {}
        elif kind is not HookKind.INTERRUPTED:
            self._went_on = kind is not HookKind.PROMPT

    def settle(self, has_dropped: Judge) -> list[str]:
        """As the next turn begins. Returns the marks of what was dropped."""
        given, self._given, marks = self._given, {}, []
        for mark in given:
            with contextlib.suppress(*UNREADABLE):
                marks += [mark] * has_dropped(mark, self._went_on)
        found = [letter for mark in marks for letter in given[mark]]
        found = [_pointer(each) if each.event_id in self._repeated else each for each in found]
        self.letters = sorted([*self.letters, *found], key=lambda each: each.event_id)
        self._repeated = {each.event_id for each in self.letters}
        return marks


def _pointer(letter: Letter) -> Letter:
    """Its own text may be what the API refuses, and would then fail every later prompt."""
    words = f"(Your tool has dropped this twice. Read it with: hcom events --id {letter.short_id})"
    return replace(letter, text=words, attachments=[])
