"""The dashboard's screen: which page is shown, what the keys do, and keeping it current.

Only the page on screen is fed. A failure is told on the bottom line, and never ends the dashboard.
"""

import asyncio
import contextlib
import os
import shlex
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult, SuspendNotSupported
from textual.containers import Horizontal

from hcom import text
from hcom.chat.sending import Outgoing
from hcom.errors import HcomError
from hcom.names import EVERYONE
from hcom.operations import chat
from hcom.operations.daemon_link import DaemonLink
from hcom.operations.dashboard import mentionable
from hcom.operations.dashboard_views import Snapshot, View
from hcom.platform import is_terminal
from hcom.tui import frame, look, saved, visibility
from hcom.tui.agents import AgentsPage, ask_launch, census, roster
from hcom.tui.attention import Attention
from hcom.tui.board import BoardPage, Branches, Changes, Map, OverviewPage, Quiet
from hcom.tui.chat import ChatPage, Conversation, Shown
from hcom.tui.composer import Composer, Prompt
from hcom.tui.devices import DevicesPage, link_state
from hcom.tui.for_you import ForYou
from hcom.tui.frame import Lines
from hcom.tui.page import Action, Reader, TabPage, advice
from hcom.tui.sheet import Sheet

PAGES: tuple[type[TabPage], ...] = (
    ChatPage,
    AgentsPage,
    OverviewPage,
    ForYou,
    Map,
    Quiet,
    Changes,
    Branches,
    DevicesPage,
)
# How often ages such as "3m" are redrawn. It asks nothing of the daemon.
CLOCK_S = 30
# From this many columns, the chat has the agents beside it.
WIDE, ROSTER_WIDTH = 110, 30
MAX_NOTICE_LINES = 4
# A key that is pressed before its page has loaded waits this long for it.
LOADING_S = 1.0


class Dashboard(App[None], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    CSS = f"""
    Screen {{ overflow: hidden; }}
    Lines {{ height: 1; }}
    #middle, Sheet {{ height: 1fr; width: 1fr; }}
    #roster {{ height: 1fr; width: {ROSTER_WIDTH}; display: none; }}
    Composer, Composer:focus {{ height: auto; max-height: 6; scrollbar-size: 0 0; padding: 0 1; }}
    #composer .text-area--cursor {{
        color: ansi_default; background: ansi_default; text-style: reverse;
    }}
    #composer .text-area--placeholder {{ color: ansi_default; text-style: dim; }}
    """

    def __init__(self, home: Path, tab: str | None = None) -> None:
        # Told this only later, by the theme, Textual would draw NO_COLOR as black on black.
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"  # It leaves the terminal's colours alone, dark or light.
        self.link = DaemonLink(home)
        self.sheet = Sheet()
        self._attention = Attention(self)
        self.composer = Composer(self.press, self.draw_frame)
        self.composer.id = "composer"
        self._tabs, self._top, self._label = Lines("tabs"), Lines("top"), Lines("label")
        self._keys, self._roster = Lines("keys"), Lines("roster", grows=False)
        self._tab_places: list[tuple[int, range]] = []
        self.notice = Text()
        self.pages = [kind(self) for kind in PAGES]
        self._chat = next(page for page in self.pages if isinstance(page, ChatPage))
        self._load_views()
        self.page = self._page_called(saved.find(home, tab or ChatPage.tab))
        self.reader: Reader | None = None
        self.snapshot: Snapshot | None = None
        # Why the screen is out of date, if it is.
        self.outage = ""
        # A question that waits for a key, and what y and n do. Any other key drops it.
        self._question: tuple[str, dict[str, Callable[[], Awaitable[str]] | None]] | None = None
        self._reporting: set[int] = set()
        self._loading_older = False
        self._loaded = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield from (self._tabs, self._top)
        yield Horizontal(self.sheet, self._roster, id="middle")
        yield from (self._label, self.composer, self._keys)

    def on_mount(self) -> None:
        self.composer.focus()
        self.set_interval(CLOCK_S, self._tick)
        self.watch(self, "app_focus", self._report_seen, init=False)
        self.show(self.page)

    def on_unmount(self) -> None:
        self._attention.close()

    def _tick(self) -> None:
        # A terminal can close without a hang-up signal, and Textual would then spin for ever.
        if not (self.is_headless or is_terminal(0)):
            os._exit(1)
        self.draw()

    # Pages

    def _page_called(self, name: str) -> TabPage:
        """`name` is a tab's, or a saved view's."""
        tabs = (page for page in self.pages[: len(PAGES)] if page.tab == name)
        return next(tabs, None) or next(page for page in self.pages if page.title == name)

    def _load_views(self) -> None:
        del self.pages[len(PAGES) :]
        try:
            views = saved.load(self.link.home)
        except HcomError as error:
            views, self.notice = {}, look.plain(str(error), look.BAD)
        for name, view in views.items():
            self.pages.append(next(kind for kind in PAGES if kind.tab == view.tab)(self, view))
            self.pages[-1].title = name

    def show(self, page: TabPage) -> None:
        self.page.leave()
        self.page, self.reader = page, None
        self._loaded.clear()
        # Not yet a coroutine, since the next key can cancel it before it starts.
        follow: Callable[[], Any] = partial(self._follow, page)
        self.run_worker(follow, group="feed", exclusive=True)
        self.draw()

    def change_view(self, page: TabPage, view: View) -> None:
        page.view = view
        page.reset()
        self.show(page)

    def choose_project(self, name: str) -> None:
        """For all the board's tabs. A saved view keeps its own."""
        for page in self.pages[: len(PAGES)]:
            if isinstance(page, BoardPage):
                page.view = page.home_view = View(page.tab, project=name)
                page.reset()
        self.show(self._page_called(self.page.tab))

    def read(self, reader: Reader | None) -> None:
        self.reader = reader
        self.draw()

    def go_home(self) -> None:
        self.read(None)
        self.sheet.go_home()

    async def _follow(self, page: TabPage) -> None:
        feed = self.link.snapshots(page.view, page.unsettled)
        async with contextlib.aclosing(feed):
            async for news in feed:
                if isinstance(news, HcomError):
                    self.outage = str(news)
                else:
                    self.outage, self.snapshot = "", news
                    page.hear(news)
                    self._attention.hear(news)
                    groups = sorted({w for card in news.agents for w in (card.tag, card.role) if w})
                    self.composer.addresses = [*(c.address for c in news.agents), *groups, EVERYONE]
                    self.composer.names = mentionable(news.agents, news.me)
                self.draw()
                self._loaded.set()

    # Drawing

    def draw(self) -> None:
        page, width = self.page, self.sheet.text_width
        cards = self.snapshot.agents if self.snapshot else []
        beside = isinstance(page, ChatPage) and not self.reader and self.size.width >= WIDE
        self._roster.display = beside and bool(cards)
        if self._roster.display:
            lines = roster(cards, ROSTER_WIDTH - 3, height := self.sheet.size.height)
            lines += [Text()] * (height - len(lines))
            self._roster.show([Text.assemble(("│ ", look.FAINT), line) for line in lines])
        if self.sheet.size.width:  # It has none until the first layout.
            self._draw_sheet(page, width)
        self.draw_frame()

    def _draw_sheet(self, page: TabPage, width: int) -> None:
        if self.reader:
            self.sheet.show(self.reader.blocks(width), self.reader.place)
        elif page.snapshot and page.snapshot.problem:
            steps = [("esc", "go back")] if page.view != page.home_view else []
            self.sheet.show(advice(width, page.snapshot.problem, steps), page.place)
        else:
            self.sheet.show(page.blocks(page.snapshot, width) if page.snapshot else [], page.place)

    def draw_frame(self) -> None:
        width, snapshot, prompt = self.size.width, self.snapshot, self.composer.prompt
        waiting = snapshot.waiting if snapshot else 0
        tabs = [(page.title, waiting if page.view == View("you") else 0) for page in self.pages]
        lines, self._tab_places = frame.tab_bar(tabs, self.pages.index(self.page), width)
        self._tabs.show(lines)
        caption = [look.plain(self.reader.title, "bold")] if self.reader else self.page.caption()
        state = []
        if self.outage:
            caption = [look.plain(f"Not live: {self.outage}", f"bold {look.BAD}")]
        elif snapshot:
            alarm, count = census(snapshot.agents)
            state = [alarm, count if width >= look.NARROW else Text(), link_state(snapshot.relay)]
        self._top.show([frame.rule(look.joined(caption, " "), look.joined(state), width)])
        label = look.plain(prompt.label, f"bold {look.ACCENT}") if prompt else Text()
        behind = self.sheet.place.from_end and not (self.sheet.at_home or self.reader)
        self._label.show([frame.rule(label, look.faint("end: follow" * behind), width)])
        if not prompt:
            self.composer.placeholder = ""
        self.composer.styles.max_height = None if prompt else 0
        self._keys.show(self._bottom(width))

    def _bottom(self, width: int) -> list[Text]:
        if self._question:
            ask = look.wrapped(look.plain(self._question[0], f"bold {look.WARNING}"), width, 1)
            return [*ask, frame.keys_line([("y", "yes"), ("n", "no")], width)]
        lines = look.wrapped(self.notice, width, 1)[:MAX_NOTICE_LINES] if self.notice else []
        choices, chosen = self.composer.completions()
        if choices:
            return [*lines, frame.choices_line(choices, chosen, width)]
        if prompt := self.composer.prompt:
            more = [("@", "mention"), ("ctrl+j", "new line")] if prompt.verb == "send" else []
            keys = [("enter", prompt.verb), *more, ("escape", "back")]
        else:
            keys = [(action.key, action.label) for action in self._actions() if action.label]
            if self.sheet.awaits_choice:
                keys.insert(int(keys[0][0] == "enter"), ("↑↓", "select"))
        return [*lines, frame.keys_line(keys, width)]

    def on_sheet_resized(self) -> None:
        self.draw()

    def on_sheet_moved(self) -> None:
        self.draw_frame()
        self.call_after_refresh(self._report_seen)
        page = self.page
        wanted = isinstance(page, Conversation) and page.has_older and self.sheet.near_far_end
        if wanted and not (self.reader or self._loading_older or self.outage):
            self._loading_older = True
            self.run_worker(self._attempt(self._load_older()))

    async def _load_older(self) -> None:
        try:
            if isinstance(self.page, Conversation) and self.page.posts:
                await self.page.load_older()
        finally:
            self._loading_older = False
        self.draw()

    def _report_seen(self) -> None:
        """Mail counts as delivered once drawn, unless the terminal says that nobody is looking."""
        page = self.page
        if not (self.app_focus and isinstance(page, Conversation)) or self.outage:
            return
        seen = {
            shown.post.id
            for shown in self.sheet.ended_on_screen()
            if isinstance(shown, Shown) and not shown.folded and page.is_unread(shown.post)
        }
        if new := seen - self._reporting:
            self._reporting |= new
            self.run_worker(self._attempt(self._deliver(new)))

    async def _deliver(self, event_ids: set[int]) -> None:
        try:
            if self.is_headless or not await asyncio.to_thread(visibility.hidden_by_tmux):
                await self.link.call(chat.confirm, sorted(event_ids))
        finally:  # What is still unread is tried again at the next drawing or key.
            self._reporting -= event_ids

    # Keys

    def _actions(self) -> list[Action]:
        """The first with a given key wins."""
        if self.reader:
            closing = [Action(key, "", lambda: self.read(None)) for key in ("q", "enter", "?")]
            return [*self.reader.actions, *closing, Action("escape", "back", closing[0].run)]
        page = self.page
        narrowed, is_saved = page.view != page.home_view, page in self.pages[len(PAGES) :]
        return [
            *page.actions(self.sheet.subject),
            Action("escape", "clear" * narrowed, self._back),
            Action("/", "search", page.ask_search),
            Action("s", "save view" * narrowed, self._ask_save),
            *([Action("D", "delete view", self._delete_view)] if is_saved else []),
            Action("@", "", lambda: self.write("@")),
            Action("paste", "", self.write),
            Action("o", "", lambda: ask_launch(self)),
            Action("q", "quit", self.exit),
            Action("?", "help", lambda: self.read(Reader("Help", frame.help_lines))),
        ]

    async def press(self, key: str) -> None:
        """Obey a key that is not for editing."""
        question, self._question, self.notice = self._question, None, Text()
        if question:
            if act := question[1].get(key):
                self.perform("Working", act)
        elif (prompt := self.composer.prompt) and key == "enter":
            await self._attempt(self._submit(prompt))
        elif prompt and key in ("escape", "ctrl+c"):
            self.composer.close()
        elif key == "ctrl+c":
            self.exit()
        elif (page := self._page_for(key)) is not None:
            self.show(page)
        else:
            await self._act(key)
        self.call_after_refresh(self._report_seen)
        self.draw_frame()

    async def _act(self, key: str) -> None:
        if key != "q":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._loaded.wait(), LOADING_S)
        if not self.sheet.navigate(key):
            action = next((action for action in self._actions() if action.key == key), None)
            if action and (waiting := action.run()):
                await self._attempt(waiting)

    async def on_event(self, event: events.Event) -> None:
        # A click elsewhere takes the focus from the composer, which handles all keys.
        if isinstance(event, events.Key | events.Paste) and self.composer.is_mounted:
            self.screen.set_focus(self.composer)
        await super().on_event(event)

    def _page_for(self, key: str) -> TabPage | None:
        here = self.pages.index(self.page)
        if key in ("tab", "right", "shift+tab", "left"):
            return self.pages[(here + (1 if key in ("tab", "right") else -1)) % len(self.pages)]
        if key == "0":
            later = self.pages[max(here + 1, len(PAGES)) :] + self.pages[len(PAGES) :]
            return later[0] if later else None
        numbered = {str(number): page for number, page in enumerate(self.pages[: len(PAGES)], 1)}
        return numbered.get(key)

    async def on_sheet_chosen(self) -> None:
        if not self.composer.prompt:
            await self.press("enter")

    def on_lines_clicked(self, click: Lines.Clicked) -> None:
        for page, (row, columns) in zip(self.pages, self._tab_places, strict=True):
            if click.widget is self._tabs and click.y == row and click.x in columns:
                self.composer.close()
                self.show(page)

    def _back(self) -> None:
        page = self.page
        if page.view != page.home_view and page.place.selected is None:
            self.change_view(page, page.home_view)
        else:
            self.go_home()

    # What pages ask for

    def ask(self, prompt: Prompt) -> None:
        self.composer.open(prompt)
        self.draw_frame()

    async def _submit(self, prompt: Prompt) -> None:
        words = self.composer.text.rstrip()
        # The next message is for the same people, and not for the whole room.
        kept = self.composer.recipients() if prompt.repeats else ""
        if words != kept.rstrip() or prompt.optional or prompt.is_setting:
            await prompt.accept(words)
            if self.composer.prompt is not prompt:  # It has led to another.
                self.composer.drop_draft(prompt)
                return
            self.composer.load_text("")
            self.composer.insert(kept)
        if not prompt.repeats:
            self.composer.close()

    def confirm(
        self,
        question: str,
        act: Callable[[], Awaitable[str]],
        otherwise: Callable[[], Awaitable[str]] | None = None,
    ) -> None:
        self._question = question, {"y": act, "n": otherwise}

    def say(self, words: str, style: str = look.GOOD) -> None:
        self.notice = look.plain(words, style)
        self.draw_frame()

    def copy(self, words: str) -> None:
        self.copy_to_clipboard(words)
        self.say("Sent to the terminal's clipboard.")

    async def _attempt(self, work: Awaitable[object]) -> None:
        try:
            await work
        except HcomError as error:
            self.say(str(error), look.BAD)

    def meanwhile(self, doing: str, work: Coroutine[Any, Any, None]) -> None:
        """Do what may take a while, with the keys still working."""
        self.say(f"{doing}…", look.FAINT)
        progress = self.notice

        async def finish() -> None:
            await self._attempt(work)
            if self.notice is progress:
                self.say("")

        self.run_worker(finish())

    def perform(self, doing: str, act: Callable[[], Awaitable[str]]) -> None:
        """Show what `act` says of its outcome."""

        async def work() -> None:
            self.say(await act())

        self.meanwhile(doing, work())

    def perform_outside(self, *command: str) -> None:
        """Run a command on the terminal's screen, where a long line can be copied whole."""
        try:
            with self.suspend(), contextlib.suppress(KeyboardInterrupt, EOFError):
                try:
                    self.link.run(command)
                except HcomError as error:
                    print(error)
                input("\nPress Enter to go back to the dashboard. ")
        except SuspendNotSupported:
            self.say(f"Run `hcom {shlex.join(command)}` in a terminal.", look.WARNING)

    def write(self, start: str = "") -> None:
        """Open the composer in the chat."""
        chat = self.page if isinstance(self.page, ChatPage) else self._chat
        if chat is not self.page or self.reader:
            self.show(chat)
        chat.write()
        if start and self.composer.text.strip() == self.composer.recipients().strip():
            self.composer.load_text("")
        if self.composer.text[-1:].strip() and start:
            start = f" {start}"
        self.composer.type_in(start)

    async def send(self, outgoing: Outgoing) -> None:
        (receipts,) = await self.link.call(chat.send, [self.composer.addressed(outgoing)])
        self.composer.forget_pastes()
        self.page.leave()
        if not receipts.recipients or any(one.note for one in receipts.recipients):
            self.say(receipts.render(), look.WARNING)

    def _ask_save(self) -> None:
        page = self.page

        async def accept(words: str) -> None:
            name = text.one_line(words)
            saved.store(self.link.home, name, page.view)
            page.view = page.home_view
            page.reset()
            self._load_views()
            self.show(self._page_called(name))

        self.ask(Prompt("Save this view as", accept, "save", "a name for its tab"))

    async def _delete_view(self) -> None:
        name = self.page.title
        saved.store(self.link.home, name, None)
        self._load_views()
        self.show(self._chat)
        self.say(f"Deleted the view {name}.")


def run(home: Path, tab: str | None) -> None:
    app = Dashboard(home, tab)
    app.run()
    if app.return_code:
        raise HcomError("the dashboard failed unexpectedly. Please report it.")
