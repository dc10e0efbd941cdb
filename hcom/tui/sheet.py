"""A scrolling list of blocks, of which one can be selected. Every tab is drawn by it.

It paints only the lines on screen. When the blocks change, the selection and the top line stay
with their keys, so news never moves what a person is reading or about to act on.
"""

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from hcom.tui import look

# The selection's bar on the left, and a space and the scroll bar on the right.
MARGINS = 3
WHEEL_LINES = 3
_BAR = Segment("▌", Style.parse(look.ACCENT))
_THUMB = Segment(" ▐", Style.parse(look.FAINT))


@dataclass(frozen=True)
class Block:
    lines: Sequence[Text]
    # Unique in its page. A block without one cannot be selected.
    key: Hashable = None
    # What a key press acts on.
    subject: object = None


@dataclass
class ScrollPlace:
    """Where a person is in one page."""

    # Whether the page's end is its home, as in a chat.
    from_end: bool = False
    selected: Hashable = None
    # The first keyed block on screen, and how far the top line is past its start. None at home.
    anchor: tuple[Hashable, int] | None = None


class Sheet(Widget):
    ALLOW_SELECT = False

    class Moved(Message):
        """Other lines are on screen, or another block is selected."""

    class Resized(Message):
        pass

    class Chosen(Message):
        """The selected block was clicked."""

    def __init__(self) -> None:
        super().__init__()
        self.place = ScrollPlace()
        self._blocks: Sequence[Block] = ()
        self._starts = [0]
        self._index: dict[Hashable, int] = {}
        self._top = 0

    @property
    def text_width(self) -> int:
        return max(1, self.size.width - MARGINS)

    @property
    def subject(self) -> object:
        index = self._index.get(self.place.selected)
        return None if index is None else self._blocks[index].subject

    @property
    def awaits_choice(self) -> bool:
        return bool(self._index) and self.place.selected is None

    @property
    def _last_top(self) -> int:
        return max(0, self._starts[-1] - self.size.height)

    @property
    def at_home(self) -> bool:
        return self.place.anchor is None

    @property
    def near_far_end(self) -> bool:
        """Whether less than a screen is left, going away from home."""
        left = self._top if self.place.from_end else self._last_top - self._top
        return left < self.size.height

    def show(self, blocks: Sequence[Block], place: ScrollPlace) -> None:
        self._blocks, self.place = blocks, place
        self._starts = [0, *accumulate(len(block.lines) for block in blocks)]
        self._index = {block.key: n for n, block in enumerate(blocks) if block.key is not None}
        # Selecting a neighbour instead would aim the next key at something that nobody chose.
        if place.selected not in self._index:
            place.selected = None
        key, offset = place.anchor or (None, 0)
        if place.anchor and (key is None or key in self._index):
            self._scroll(self._starts[self._index.get(key, 0)] + offset)
        elif place.anchor:
            self._scroll(self._top)
        else:
            self._scroll(self._last_top if place.from_end else 0)

    def ended_on_screen(self) -> list[object]:
        """The subjects of the blocks whose last line can be seen."""
        first = bisect_right(self._starts, self._top) - 1
        last = bisect_right(self._starts, self._top + self.size.height) - 1
        return [block.subject for block in self._blocks[first:last]]

    def navigate(self, key: str) -> bool:
        """Obey `key` if it is one that moves."""
        screen = max(1, self.size.height - 1)
        if key in ("up", "down", "k", "j"):
            self._step(-1 if key in ("up", "k") else 1)
        elif key in ("pageup", "pagedown", "space"):
            self._slide(-screen if key == "pageup" else screen)
        elif key in ("home", "end", "g", "G"):
            self.place.selected = None
            self._slide(-self._starts[-1] if key in ("home", "g") else self._starts[-1])
        else:
            return False
        return True

    def go_home(self) -> None:
        self.place.selected = self.place.anchor = None
        self.show(self._blocks, self.place)

    def _on_screen(self, index: int) -> bool:
        top, starts = self._top, self._starts
        return starts[index + 1] > top and starts[index] < top + self.size.height

    def _step(self, direction: int) -> None:
        keyed, current = list(self._index.values()), self._index.get(self.place.selected)
        if current is None:
            choices = [index for index in keyed if self._on_screen(index)]
            choices = choices[-1:] if self.place.from_end else choices[:1]
        else:
            choices = [i for i in keyed[::direction] if (i - current) * direction > 0]
        if not choices:
            if self.place.from_end and direction > 0:
                self.place.selected = None
            self._scroll(self._top + direction)
            return
        index = choices[0]
        self.place.selected = self._blocks[index].key
        start = 0 if index == keyed[0] else self._starts[index]  # With the headings above it.
        lowest = self._starts[index + 1] - self.size.height
        self._scroll(min(max(self._top, lowest), max(start, min(lowest, self._starts[index]))))

    def _slide(self, lines: int) -> None:
        self._scroll(self._top + lines)
        index = self._index.get(self.place.selected)
        if index is not None and not self._on_screen(index):
            self.place.selected = None
            self._scroll(self._top)

    def _scroll(self, top: int) -> None:
        place = self.place
        self._top = top = max(0, min(top, self._last_top))
        home = top == (self._last_top if place.from_end else 0)
        # A chat stops following its end while a message is selected.
        if home and not (place.from_end and place.selected is not None):
            place.anchor = None
        else:
            keyed = (n for n in self._index.values() if self._starts[n + 1] > top)
            index = next(keyed, 0)
            place.anchor = self._blocks[index].key, top - self._starts[index]
        self.refresh()
        self.post_message(self.Moved())

    def _block_at(self, y: int) -> int | None:
        line = self._top + y
        return bisect_right(self._starts, line) - 1 if line < self._starts[-1] else None

    def render_line(self, y: int) -> Strip:
        segments = [Segment(" ")]
        if (index := self._block_at(y)) is not None:
            block = self._blocks[index]
            if block.key is not None and block.key == self.place.selected:
                segments = [_BAR]
            segments += block.lines[self._top + y - self._starts[index]].render(self.app.console)
        body = Strip(segments).adjust_cell_length(self.text_width + 1)
        edge = _THUMB if y in self._thumb() else Segment("  ")
        return Strip([*body, edge], self.size.width).apply_style(self.rich_style)

    def _thumb(self) -> range:
        if not self._last_top:
            return range(0)
        height = self.size.height
        size = max(1, height * height // self._starts[-1])
        start = (height - size) * self._top // self._last_top
        return range(start, start + size)

    def on_resize(self) -> None:
        self.post_message(self.Resized())

    def on_mouse_scroll_up(self) -> None:
        self._slide(-WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self._slide(WHEEL_LINES)

    def on_click(self, event: events.Click) -> None:
        index = self._block_at(event.y)
        key = None if index is None else self._blocks[index].key
        if key is not None and key == self.place.selected:
            self.post_message(self.Chosen())
        self.place.selected = key
        self._scroll(self._top)
