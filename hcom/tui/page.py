"""What a tab is: a view, the blocks that show it, and the keys that work in it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import msgspec
from rich.text import Text

from hcom.operations.dashboard_views import Snapshot, Tab, View
from hcom.tui import look
from hcom.tui.composer import Prompt
from hcom.tui.sheet import Block, ScrollPlace

if TYPE_CHECKING:
    from hcom.tui.app import Dashboard

BLANK = Block([Text()])


@dataclass(frozen=True)
class Action:
    key: str
    # For the bottom line. An action without one is left to the help.
    label: str
    run: Callable[[], Awaitable[object] | None]


class TabPage:
    tab: ClassVar[Tab]
    # Its name on the tab bar; a saved view has its own.
    title: str
    search_hint = "words to look for"
    # Whether it opens at its end, as a chat does.
    from_end = False

    def __init__(self, app: "Dashboard", view: View | None = None) -> None:
        self.app = app
        self.view = self.home_view = view or View(self.tab)
        self.reset()

    def reset(self) -> None:
        """Forget what was heard: the view is another one now."""
        self.snapshot: Snapshot | None = None
        self.place = ScrollPlace(self.from_end)

    def hear(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    def leave(self) -> None:
        """The person has moved on: to another tab, or to writing."""

    def unsettled(self) -> list[int]:
        return []

    def blocks(self, snapshot: Snapshot, width: int) -> list[Block]:
        raise NotImplementedError

    def actions(self, subject: object) -> list[Action]:
        """What can be done now. `subject` is that of the selected block, or None."""
        return []

    def caption(self) -> list[Text]:
        """What the view is narrowed to."""
        thread, search = self.view.thread, self.view.search
        return [
            look.plain(f"#{thread}" if thread else "", look.ACCENT),
            look.plain(f"/{search}" if search else "", look.WARNING),
        ]

    def narrow(self, **fields: str | None) -> None:
        self.app.change_view(self, msgspec.structs.replace(self.view, **fields))

    def ask_search(self) -> None:
        async def accept(words: str) -> None:
            self.narrow(search=" ".join(words.split()))

        hint, now = self.search_hint, self.view.search
        self.app.ask(Prompt("Search", accept, "search", hint, now, is_setting=True))

    def matches(self, *fields: str | None) -> bool:
        """Whether every word of the search is in `fields`."""
        whole = " ".join(filter(None, fields)).casefold()
        return all(word in whole for word in self.view.search.casefold().split())

    def nothing(self, width: int, headline: str, *steps: tuple[str, str]) -> list[Block]:
        """An empty page. It says what to do first, or else that the search is to blame."""
        if self.view.search:
            return advice(width, "Nothing matches.", [("esc", "clear the search")])
        return advice(width, headline, steps)


def advice(width: int, headline: str, steps: Sequence[tuple[str, str]] = ()) -> list[Block]:
    lines = [Text(), *look.wrapped(look.plain(headline, "bold"), width, 1), Text()]
    return [Block([*lines, *glossary(steps, width)])]


def glossary(entries: Sequence[tuple[str | Text, str]], width: int, indent: int = 1) -> list[Text]:
    """Keys, commands or signs, each with its meaning beside it or, if that is tight, beneath."""
    terms = [look.plain(t, f"bold {look.ACCENT}") if isinstance(t, str) else t for t, _ in entries]
    margin = indent + max((term.cell_len for term in terms), default=0) + look.GAP
    lines = []
    for term, (_, words) in zip(terms, entries, strict=True):
        lead, meaning = Text(" " * indent) + term, look.plain(words)
        if margin > width // 2:
            lines += [lead, *look.wrapped(meaning, width, indent + 2)]
        else:
            lines += look.hanging(look.fitted(lead, margin, pad=True), meaning, width)
    return lines


def heading(title: str, aside: str = "") -> Block:
    return Block([look.joined([look.plain(title, "bold"), look.faint(aside)], "  ")])


def sections(parts: Iterable[tuple[Block, Sequence[Block]]]) -> list[Block]:
    """Each heading with its blocks, a blank line apart. Those with no blocks are left out."""
    return [block for head, body in parts if body for block in (BLANK, head, *body)][1:]


class Reader:
    """Something to read, laid over the tab until it is closed."""

    def __init__(
        self,
        title: str,
        lines: Callable[[int], list[Text]],
        actions: Sequence[Action] = (),
        from_end: bool = False,
    ) -> None:
        self.title, self.actions, self.place = title, actions, ScrollPlace(from_end)
        self._lines = lines
        self._laid_out: tuple[int, list[Block]] = (0, [])

    @classmethod
    def of(
        cls, title: str, words: str, actions: Sequence[Action] = (), from_end: bool = False
    ) -> "Reader":
        return cls(title, lambda width: look.wrapped(look.prose(words), width), actions, from_end)

    @classmethod
    def of_facts(
        cls, title: str, facts: Sequence[tuple[str, str]], actions: Sequence[Action] = ()
    ) -> "Reader":
        entries = [(look.faint(name), value) for name, value in facts if value]
        return cls(title, lambda width: glossary(entries, width), actions)

    def blocks(self, width: int) -> list[Block]:
        if self._laid_out[0] != width:
            self._laid_out = width, [Block(self._lines(width))]
        return self._laid_out[1]
