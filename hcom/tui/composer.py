"""The one place where a person types: a message, a search, an answer, a name.

It always has the focus and handles every key itself, so keys take effect in the order typed, even
when one of them opens a prompt. What was typed is kept until it has been accepted.
"""

import re
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import msgspec
from textual import events
from textual.binding import Binding
from textual.widgets import TextArea

from hcom import text
from hcom.chat import mentions
from hcom.chat.sending import Outgoing
from hcom.errors import HcomError

MAX_PASTES = 20
_MENTION_SO_FAR = re.compile(r"(?<![\w@])@[\w:-]*\Z")
_NEWLINE_KEYS = ("ctrl+j", "shift+enter", "alt+enter")
_EDITS = {
    key: binding.action
    for binding in TextArea.BINDINGS
    if isinstance(binding, Binding)
    for key in binding.key.split(",")
}


@dataclass(frozen=True)
class Prompt:
    # Also the name under which an unfinished text is kept.
    label: str
    # Raises HcomError to leave the prompt open, with its text.
    accept: Callable[[str], Awaitable[None]]
    verb: str = "send"
    placeholder: str = ""
    text: str = ""
    # Completions of the whole text. Without any, @mentions are completed.
    choices: Sequence[str] = ()
    # Whether an empty text is an answer.
    optional: bool = False
    # Whether it stays open for another text.
    repeats: bool = False
    # It holds a value, and no words for anyone. It may be empty, and keeps no draft.
    is_setting: bool = False


class Composer(TextArea):
    def __init__(self, press: Callable[[str], Awaitable[None]], changed: Callable[[], None]):
        """`press` gets the keys that are not for editing."""
        super().__init__(compact=True, highlight_cursor_line=False, show_cursor=False)
        self.cursor_blink = False  # An idle dashboard draws nothing.
        self.match_cursor_bracket = False
        self.read_only = True
        self.prompt: Prompt | None = None
        self.addresses: Sequence[str] = ()
        # All that can stand before the colon of an address.
        self.names: set[str] = set()
        # Of several lines each. As in a pipe, their later mentions are only text.
        self._pastes: deque[str] = deque(maxlen=MAX_PASTES)
        self._press, self._changed = press, changed
        self._drafts: dict[str, str] = {}
        # While Tab goes round the completions: all of them, and the one that is in the text.
        self._round: tuple[list[str], int] | None = None

    def open(self, prompt: Prompt) -> None:
        self.close()
        self.prompt, self.read_only = prompt, False
        self.placeholder = prompt.placeholder
        self.insert(self._drafts.pop(prompt.label, "") or prompt.text)

    def close(self) -> None:
        if self.prompt and not self.prompt.is_setting:
            self._drafts[self.prompt.label] = self.text
        self.load_text("")  # First: a read-only cursor would stay where it was.
        self.prompt, self.read_only, self._round = None, True, None

    def drop_draft(self, prompt: Prompt) -> None:
        self._drafts.pop(prompt.label, None)

    def forget_pastes(self) -> None:
        """Their message is sent. Those that a draft may hold are kept."""
        if not any(self._drafts.values()):
            self._pastes.clear()

    def _named(self) -> list[str]:
        return mentions.typed_recipients(self.text, self._pastes, self.names)

    def addressed(self, outgoing: Outgoing) -> Outgoing:
        """The message that is being written, with no recipient that only a paste mentions."""
        if not mentions.pastes_mention_more(self.text, self._pastes):
            return outgoing
        return msgspec.structs.replace(outgoing, to=self._named(), scanned=False)

    def recipients(self) -> str:
        """Those whom the text mentions, as the start of another; or ''."""
        try:
            named = dict.fromkeys(each.removesuffix(":") for each in self._named())
        except HcomError:  # Sending it says what is wrong.
            return ""
        return "".join(f"@{each} " for each in named)

    def completions(self) -> tuple[list[str], int]:
        """What Tab can put at the cursor, and the place among them of the one that it has put."""
        if self._round:
            return self._round
        typed = self._so_far()
        if typed is None or not self.prompt:
            return [], -1
        choices = self.prompt.choices or [f"@{address}" for address in self.addresses]
        return [choice for choice in choices if choice.lower().startswith(typed.lower())], -1

    def _so_far(self) -> str | None:
        row, column = self.cursor_location
        before = self.document[row][:column]
        if self.prompt and self.prompt.choices:
            return before
        found = _MENTION_SO_FAR.search(before)
        return found[0] if found else None

    def _complete(self, step: int) -> None:
        (choices, index), typed = self.completions(), self._so_far()
        if not (choices and self.prompt) or typed is None:
            return
        index = (max(index, -1 if step > 0 else 0) + step) % len(choices)
        finished = len(choices) == 1 and not self.prompt.choices
        row, column = self.cursor_location
        words = choices[index] + " " * finished
        self.replace(words, (row, column - len(typed)), (row, column))
        self.move_cursor((row, column - len(typed) + len(words)))
        self._round = None if finished else (choices, index)

    async def _on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        key = event.key
        if not self.prompt or key in ("enter", "escape", "ctrl+c", "pageup", "pagedown"):
            self._round = None
            typed = event.character if event.is_printable and key != "space" else None
            await self._press(typed or key)
        elif key in ("tab", "shift+tab"):
            self._complete(1 if key == "tab" else -1)
        else:
            self._round = None
            if key in _NEWLINE_KEYS:
                self.type_in("\n")
            elif event.is_printable:
                self.type_in(event.character or "")
            elif key in _EDITS:
                await self.run_action(_EDITS[key])
        self._changed()

    async def _on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        if not self.prompt:
            await self._press("paste")
        if self.prompt:
            self._round = None
            words = re.sub(r"\r\n?", "\n", event.text)
            if text.printable(words) != words:  # Once escaped, a colour code would hide a mention.
                words = text.printable(mentions.undecorated(words))
            if "\n" in words.strip():
                self._pastes.append(words.strip())
            self.type_in(words)
        self._changed()

    def type_in(self, words: str) -> None:
        self.replace(words, *self.selection, maintain_selection_offset=False)
