"""The Agents tab, and the short list of agents beside the chat."""

import os
import shlex
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from rich.text import Text

from hcom import text, tools
from hcom.agents.cards import Card
from hcom.agents.records import Status
from hcom.agents.table import SHELL
from hcom.board.shapes import Row
from hcom.config import ConfigFile
from hcom.errors import HcomError
from hcom.metering.records import UNKNOWN, AgentUsage, rounded
from hcom.operations import agents, transcripts
from hcom.operations.dashboard_views import Snapshot
from hcom.platform.command_lines import split_words
from hcom.tui import look, requests
from hcom.tui.composer import Prompt
from hcom.tui.moving import ask_move
from hcom.tui.page import Action, Reader, TabPage
from hcom.tui.screen import ScreenReader
from hcom.tui.sheet import Block

if TYPE_CHECKING:
    from hcom.tui.app import Dashboard

# Heading, and the width below which the column is better left out.
_COLUMNS = (
    ("AGENT", 18),
    ("STATUS", 15),
    ("MAIL", 4),
    ("DEVICE", 8),
    ("ITEM", 16),
    ("BRANCH", 10),
    ("TOOL", 8),
    ("USED", 14),
    ("CONTEXT", 11),
    ("DOING", 20),
    ("FOLDER", 16),
)
# In a narrow pane this many share a line, and the next two go beneath.
_NARROW_COLUMNS = 4
TRANSCRIPT_ENTRIES = 100


def census(cards: Sequence[Card]) -> tuple[Text, Text]:
    """How many agents need a person, and how many there are."""
    blocked = sum(card.status == Status.BLOCKED for card in cards)
    alarm = look.icon(Status.BLOCKED) + f" {blocked} blocked" if blocked else Text()
    return alarm, look.faint(text.plural(len(cards), "agent") if cards else "")


def roster(cards: Sequence[Card], width: int, height: int) -> list[Text]:
    """A line for each agent, under its device's name. Those that need a person come first."""
    lines: list[Text] = []
    devices = list(dict.fromkeys(card.device for card in cards))
    shown = sorted(cards, key=lambda card: card.status != Status.BLOCKED)
    if len(cards) + 2 * len(devices) - 1 > height:
        shown = shown[: max(0, height - 2 * len(devices))]
    for device in devices:
        lines += [Text(), look.plain(device, "bold")]
        for card in shown:
            if card.device == device:
                status = look.plain(
                    card.status, look.WARNING if card.status == Status.BLOCKED else look.FAINT
                )
                lines.append(look.spread(_named(card), status, width))
    if hidden := len(cards) - len(shown):
        lines.append(look.faint(f"and {hidden} more"))
    return lines[1:]


def _named(card: Card) -> Text:
    name = look.name(card.name.partition(":")[0])
    return look.joined([look.icon(card.status), name, look.faint(card.role)], " ")


def _context(used: AgentUsage | None) -> Text:
    if not used:
        return Text()
    return look.plain(used.context_shown, look.WARNING if used.context_is_nearly_full else "")


def _usage_facts(used: AgentUsage) -> list[tuple[str, str]]:
    read, cached = rounded(used.input_tokens), rounded(used.cached_tokens)
    parts = f"{read} in ({cached} cached), {rounded(used.output_tokens)} out"
    return [
        ("tokens", parts if used.tokens else UNKNOWN),
        ("cost", used.cost_shown),
        ("context", used.context_shown),
    ]


def _folder(card: Card) -> str:
    return text.with_tilde(card.directory) if card.local else card.directory


def ask_launch(app: "Dashboard") -> None:
    """Ask for what would follow `hcom` on a command line that launches agents."""
    commands = [*tools.ADAPTERS, "open", "resume", "fork"]

    async def accept(words: str) -> None:
        try:
            args = [os.path.expanduser(word) for word in split_words(words)]
        except ValueError as error:
            raise HcomError(f"cannot split that into words: {str(error).lower()}.") from None
        if next((word for word in args if not word.isdecimal()), "") not in commands:
            raise HcomError(f"begin with one of {', '.join(commands)}.")
        if "--headless" in args or _opens_a_window(app, args):
            app.perform(f"hcom {shlex.join(args)}", lambda: app.link.command(*args))
        else:
            app.perform_outside(*args)

    hint = "claude, or: 2 claude --own-worktree --dir ~/app"
    app.ask(Prompt("Open", accept, "open", hint, choices=commands))


def _opens_a_window(app: "Dashboard", args: list[str]) -> bool:
    """The other terminals, `here` and `print`, need the screen that the dashboard is on."""
    from hcom import terminals
    from hcom.terminals.terminal import Window

    words = [part for word in args for part in word.split("=", 1)]
    chosen = dict(pairwise(words)).get("--terminal")
    settings = ConfigFile(app.link.home).load().overlay(os.environ)
    return isinstance(terminals.choose(settings, os.environ, chosen), Window)


class AgentsPage(TabPage):
    tab, title = "agents", "Agents"
    search_hint = "a name, role, status, device, branch or tool"
    _heard = 0.0

    def hear(self, snapshot: Snapshot) -> None:
        super().hear(snapshot)
        self._heard = time.time()

    def blocks(self, snapshot: Snapshot, width: int) -> list[Block]:
        cards = [
            card
            for card in snapshot.agents
            if self.matches(card.name, card.role, card.status, card.device, card.branch, card.tool)
        ]
        if not cards:
            return self.nothing(
                width,
                "No agents yet.",
                ("o", "open one in a new terminal"),
                ("hcom start", "join from a shell or a script"),
            )
        held = {row.claimed_by: row for row in reversed(snapshot.held)}
        rows = [
            self._cells(card, held.get(card.name), snapshot.usage.get(card.name)) for card in cards
        ]
        rows.insert(0, [look.faint(name) for name, _ in _COLUMNS])
        shown = _NARROW_COLUMNS if width < look.NARROW else len(_COLUMNS)
        least = [size for _, size in _COLUMNS]
        head, *lines = look.table([row[:shown] for row in rows], width, least)
        blocks = [Block([head])]
        for card, line, row in zip(cards, lines, rows[1:], strict=True):
            rest = look.faint(" · ".join(cell.plain for cell in row[shown : shown + 2] if cell))
            beneath = [look.fitted(Text("  ") + rest, width)] if rest else []
            blocks.append(Block([line, *beneath], (card.device, card.name), card))
        return blocks

    def _cells(self, card: Card, item: Row | None, used: AgentUsage | None) -> list[Text]:
        status = look.plain(
            card.status, f"bold {look.WARNING}" if card.status == Status.BLOCKED else ""
        )
        if card.status != Status.OFFLINE:
            status += Text(" ") + look.faint(self._age(card))
        return [
            _named(card),
            status,
            look.plain(str(card.unread_count or ""), look.WARNING),
            look.plain(card.device),
            look.plain(item.title if item else ""),
            look.plain(card.branch),
            look.faint(card.tool),
            look.plain(used.summary if used else ""),
            _context(used),
            look.faint(card.status_detail),
            look.faint(_folder(card)),
        ]

    def _age(self, card: Card) -> str:
        return look.age(card.status_age_seconds + time.time() - self._heard)

    def actions(self, subject: object) -> list[Action]:
        opening = Action("o", "open new", lambda: ask_launch(self.app))
        if not isinstance(subject, Card):
            return [opening]
        card = subject
        return [
            Action("enter", "details", lambda: self._details(card)),
            *self._steering(card),
            opening,
        ]

    def _steering(self, card: Card) -> list[Action]:
        # A shell agent has no process or transcript that hcom knows of.
        verb = "stop" if card.tool == SHELL else "kill"
        question = f"{verb.capitalize()} {card.address}?"
        actions = [
            Action("m", "message", lambda: self.app.write(f"@{card.address} ")),
            Action("t", "transcript", lambda: self._transcript(card)),
            Action("i", "interrupt", lambda: requests.ask_interrupt(self.app, card.address)),
            Action("v", "screen", lambda: self._screen(card)),
            Action("M", "move", lambda: ask_move(self.app, card)),
            Action("x", verb, lambda: self.app.confirm(question, lambda: self._end(card))),
        ]
        return [action for action in actions if card.tool != SHELL or action.key in ("m", "x")]

    def _screen(self, card: Card) -> None:
        opening = ScreenReader(self.app, card.address).open()
        self.app.meanwhile(f"Reading the screen of {card.address}", opening)

    async def _end(self, card: Card) -> str:
        from hcom.operations.killing import kill

        link, names = self.app.link, [card.address]
        if card.tool == SHELL:
            return f"Stopped {', '.join(await link.call(agents.stop, names))}."
        return f"Killed {', '.join(await link.use(lambda client: kill(client, names)))}."

    async def _transcript(self, card: Card) -> None:
        async def fetch() -> None:
            entries = await self.app.link.use(
                lambda client: transcripts.read(client, card.address, (), TRANSCRIPT_ENTRIES)
            )
            words = "\n".join(entry.render() for entry in entries) or "Nothing yet."
            self.app.read(Reader.of(f"Transcript of {card.address}", words, from_end=True))

        self.app.meanwhile(f"Reading the transcript of {card.address}", fetch())

    def _details(self, card: Card) -> None:
        held = self.snapshot.held if self.snapshot else []
        used = self.snapshot and self.snapshot.usage.get(card.name)
        facts = [
            ("status", f"{card.status} ({self._age(card)})"),
            ("doing", card.status_detail),
            *(("item", f"{row.id} {row.title}") for row in held if row.claimed_by == card.name),
            ("unread", str(card.unread_count)),
            ("device", card.device),
            ("tool", card.tool),
            ("role", card.role),
            ("tag", card.tag),
            ("branch", card.branch),
            ("folder", _folder(card)),
            *(_usage_facts(used) if used else ()),
        ]
        self.app.read(Reader.of_facts(card.address, facts, self._steering(card)))
