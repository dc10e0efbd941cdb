"""Mail that a tool took, and then dropped from its conversation after Esc or an API error.

Its receipt cannot be taken back, so it is repeated with the next prompt. That starts no turn, and
leaves an agent that was interrupted at rest. There is no input or output here.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from hcom.chat.letters import Letter
from hcom.tools.events import UNREADABLE, HookKind

# In place of a mark, for mail that is already known to have been dropped.
_KNOWN = ""


@dataclass
class DroppedMail:
    # As `HookEvents.drops_whole_turns`.
    _drops_whole_turns: bool
    # What is yet to be repeated, the oldest first.
    letters: list[Letter] = field(default_factory=list)
    # What hooks have given the tool in this turn, by words that find it in a transcript.
    _given: dict[str, Sequence[Letter]] = field(default_factory=dict)
    # Whether this turn has got past its prompt.
    _went_on: bool = False
    _repeated: set[int] = field(default_factory=set)

    def gave(self, mark: str, letters: Sequence[Letter] = ()) -> None:
        if mark == _KNOWN:
            self.letters += letters
        else:
            self._given[mark] = letters

    def withdraw(self, mark: str) -> None:
        """That mail is still unread, and so comes again anyway."""
        self._given.pop(mark, None)

    def hear(self, kind: HookKind) -> None:
        if kind is HookKind.START:  # The conversation was cleared or compacted.
            self._given = {}
        elif kind not in (HookKind.INTERRUPTED, HookKind.END):
            self._went_on = kind is not HookKind.PROMPT

    def _droppable(self) -> dict[str, Sequence[Letter]]:
        return self._given if self._drops_whole_turns or not self._went_on else {}

    def at_risk(self) -> dict[str, list[int]]:
        """The ids of all that may need repeating, by the marks that `gave` takes."""
        batches = {_KNOWN: self.letters, **self._droppable()}
        return {mark: [each.event_id for each in some] for mark, some in batches.items() if some}

    def settle(self, has_dropped: Callable[[str], bool]) -> list[str]:
        """Once the turn is over. Returns the marks of what was dropped."""
        given, self._given, marks = self._droppable(), {}, []
        for mark in given:
            with contextlib.suppress(*UNREADABLE):
                marks += [mark] * has_dropped(mark)
        found = [letter for mark in marks for letter in given[mark]]
        # A letter's own text may be what the API refuses, and would then fail every later prompt.
        found = [pointer(each) if each.event_id in self._repeated else each for each in found]
        by_id = {each.event_id: each for each in (*self.letters, *found)}
        self.letters, self._repeated = [by_id[each] for each in sorted(by_id)], set(by_id)
        return marks


def pointer(letter: Letter) -> Letter:
    words = f"(Your tool has dropped this. Read it with: hcom events --id {letter.short_id})"
    return replace(letter, text=words, attachments=[])
