"""The board's tabs: Overview, Map, Quiet, Changes and Branches. Each shows one project."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.text import Text

from hcom import text
from hcom.agents.records import Status
from hcom.board import render
from hcom.board.actions import Edits
from hcom.board.merge import QUESTIONS, TODO, UNFINISHED
from hcom.board.shapes import Detail, RecentChange, Row
from hcom.board.shapes import Page as BoardList
from hcom.errors import HcomError
from hcom.operations import board as operations
from hcom.operations.dashboard_views import BoardView, Snapshot
from hcom.operations.dispatch import Operation
from hcom.tui import look
from hcom.tui.composer import Prompt
from hcom.tui.page import Action, Reader, TabPage, advice, heading, sections
from hcom.tui.sheet import Block

if TYPE_CHECKING:
    from hcom.tui.app import Dashboard

_STATE_COLOURS = {
    "claimed": look.WARNING,
    "done": look.GOOD,
    "answered": look.GOOD,
    "merged": "magenta",
}
PROGRESS_CELLS = 12


@dataclass(frozen=True)
class Mention:
    """The subject of a line that names an item, and knows no more of it."""

    id: str


def item_title(row: Row) -> Text:
    sign = look.plain(render.sign_of(row), _STATE_COLOURS.get(row.state, look.FAINT))
    if row.awaits_answer:
        sign = look.plain("?", f"bold {look.WARNING}")
    return look.joined([sign, look.faint(row.id), look.plain(row.title)], " ")


def item_block(row: Row, width: int, section: str = "", indent: int = 0) -> Block:
    """`section` tells apart the places where one page shows the same item."""
    standing = look.faint(render.standing(row))
    if row.claimed_by:
        doubt = f"quiet: {row.quiet}" if row.quiet else "provisional" * row.provisional
        standing = look.joined([look.name(row.claimed_by), look.plain(doubt, look.WARNING)], " ")
    notes = text.plural(row.note_count, "note") if row.note_count else ""
    title = Text(" " * indent) + item_title(row)
    aside = look.joined([look.faint(notes), look.faint(render.schedule(row)), standing])
    if width < look.NARROW and aside and title.cell_len + aside.cell_len >= width:
        lines = [look.fitted(title, width), look.fitted(Text(" " * (indent + 2)) + aside, width)]
    else:
        lines = [look.spread(title, aside, width)]
    return Block(lines, (section, row.id), row)


def item_actions(app: "Dashboard", subject: object, agents: Sequence[str] = ()) -> list[Action]:
    """`agents` are the addresses that an assignment can be completed to."""
    if not isinstance(subject, Row | Mention):
        return []
    item_id = subject.id

    def write(
        verb: str,
        label: str,
        change: Operation[[str, str], Detail],
        did: str,
        choices: Sequence[str] = (),
    ) -> None:
        async def accept(words: str) -> None:
            app.say(f"{did} {render.line(await app.link.call(change, item_id, words))}")
            app.read(None)

        app.ask(Prompt(f"{label} {item_id}", accept, verb, choices=choices))

    def assign() -> None:
        write("assign", "Assign", operations.assign, "Assigned", agents)

    async def order() -> None:
        item = await app.link.call(operations.item, item_id)
        had = item.after if item else []

        async def accept(words: str) -> None:
            edits = Edits.of_order(had, words.replace(",", " ").split())
            if edits != Edits():
                changed = await app.link.call(operations.edit, item_id, edits)
                app.say(f"Changed {render.line(changed)}")
            app.read(None)

        hint = "the ids of the items to finish first"
        app.ask(Prompt(f"{item_id} after", accept, "set", hint, " ".join(had), is_setting=True))

    def confirm(question: str, change: Operation[[str], Detail], did: str) -> None:
        async def act() -> str:
            return f"{did} {render.line(await app.link.call(change, item_id))}"

        app.confirm(question, act)

    actions = [Action("n", "note", lambda: write("note", "Note on", operations.note, "Noted on"))]
    if isinstance(subject, Row) and subject.awaits_answer:
        actions.insert(
            0,
            Action("r", "answer", lambda: write("answer", "Answer", operations.answer, "Answered")),
        )
    elif isinstance(subject, Row) and subject.state in UNFINISHED:
        done = f"Mark {item_id} as done?"
        actions.append(Action("d", "done", lambda: confirm(done, operations.tick, "Ticked")))
        actions += [Action("f", "assign", assign), Action("w", "after", order)]
        if holder := subject.claimed_by or subject.assigned_to:
            question = f"Take {item_id} from {holder}, so that others can claim it?"
            actions.append(
                Action("u", "release", lambda: confirm(question, operations.release, "Released"))
            )

    async def read() -> None:
        if item := await app.link.call(operations.item, item_id):
            app.read(Reader.of(item_id, render.detail(item), actions))

    return [Action("enter", "open", read), *actions]


class BoardPage(TabPage):
    def blocks(self, snapshot: Snapshot, width: int) -> list[Block]:
        if snapshot.board:
            return self.board_blocks(snapshot.board, snapshot, width)
        step = ("hcom connect", "run it in a project's folder, to give its agents a board")
        return advice(width, "No project yet.", [step])

    def board_blocks(self, board: BoardView, snapshot: Snapshot, width: int) -> list[Block]:
        raise NotImplementedError

    def caption(self) -> list[Text]:
        if not (board := self.snapshot and self.snapshot.board):
            return super().caption()
        others = f"+{len(board.projects) - 1} more" if board.projects[1:] else ""
        return [look.plain(board.project, "bold"), look.faint(others), *super().caption()]

    def actions(self, subject: object) -> list[Action]:
        if not (board := self.snapshot and self.snapshot.board):
            return []
        agents = [card.address for card in self.snapshot.agents] if self.snapshot else []
        actions = item_actions(self.app, subject, agents)
        actions.append(Action("a", "add", lambda: self._ask_add(board, subject)))
        if board.projects[1:]:
            actions.append(Action("p", "project", lambda: self._ask_project(board)))
        return actions

    def _ask_add(self, board: BoardView, beside: object) -> None:
        place = TODO, ""
        if isinstance(beside, Row) and beside.list_name != QUESTIONS:
            place = beside.list_name, beside.heading

        async def accept(title: str) -> None:
            added = await self.app.link.call(operations.add, title, board.project, *place)
            self.app.say(f"Added {render.line(added)}")

        self.app.ask(Prompt(f"Add to {' / '.join(filter(None, place))}", accept, "add", "a title"))

    def _ask_project(self, board: BoardView) -> None:
        async def accept(name: str) -> None:
            if name.casefold() not in (each.casefold() for each in board.projects):
                raise HcomError(f"there is no project {name!r}. Tab goes round them.")
            self.app.choose_project(name)

        self.app.ask(Prompt("Project", accept, "show", choices=board.projects))

    def items(self, rows: Iterable[Row], width: int, section: str = "") -> list[Block]:
        wanted = (
            row for row in rows if self.matches(row.id, row.title, row.claimed_by, row.assigned_to)
        )
        return [item_block(row, width, section) for row in wanted]

    def happenings(self, changes: Iterable[RecentChange], width: int) -> list[Block]:
        blocks = []
        for one in changes:
            if self.matches(one.by, one.did, one.id, one.title, one.text):
                what = [look.name(one.by), look.faint(one.did), look.plain(one.title)]
                lines = [_aged(one.ts) + look.joined(what, " ")]
                if one.text:
                    lines.append(Text(" " * 5) + look.faint(one.text[: 2 * width]))
                fitted = [look.fitted(line, width) for line in lines]
                blocks.append(Block(fitted, (one.ts, one.id, one.did), Mention(one.id)))
        return blocks

    def no_items(self, width: int) -> list[Block]:
        return self.nothing(width, "Nothing to do yet.", ("a", "add an item for an agent to claim"))


def _aged(timestamp: str) -> Text:
    return Text.assemble((f"{look.since(timestamp):>4} ", look.FAINT))


def _progress(finished: int, total: int) -> Text:
    filled = PROGRESS_CELLS * finished // max(1, total)
    return Text.assemble(("━" * filled, look.GOOD), ("─" * (PROGRESS_CELLS - filled), look.FAINT))


def _some(shown: Sequence[object], total: int) -> str:
    return f"{len(shown)} of {total}" if len(shown) < total else str(total)


class OverviewPage(BoardPage):
    tab, title = "overview", "Overview"

    def board_blocks(self, board: BoardView, snapshot: Snapshot, width: int) -> list[Block]:
        tally = board.tally
        blocked = []
        for card in snapshot.agents:
            if card.status == Status.BLOCKED and self.matches(card.name, card.status_detail):
                facts = look.icon(card.status), look.name(card.name), look.faint(card.status_detail)
                blocked.append(Block([look.fitted(look.joined(facts, " "), width)]))
        parts = [
            ("For you", board.questions, tally.questions),
            ("In progress", board.claimed, tally.claimed),
            ("Next up", board.ready, tally.ready),
            ("Waiting", board.waiting, tally.waiting),
        ]
        blocks = sections(
            [
                (heading("Blocked", "see For you, or the agent's terminal"), blocked),
                *(
                    (heading(title, _some(rows, total)), self.items(rows, width))
                    for title, rows, total in parts
                ),
                (heading("Lately"), self.happenings(board.changes, width)),
            ]
        )
        if not blocks:
            return self.no_items(width)
        total = tally.finished + tally.claimed + tally.ready + tally.waiting + tally.later
        summary = _progress(tally.finished, total) + " " + look.plain(render.counts(tally))
        return [Block([*look.wrapped(summary, width), Text()]), *blocks]


class Map(BoardPage):
    tab, title = "map", "Map"
    search_hint = "words in any item, finished ones too"

    def board_blocks(self, board: BoardView, snapshot: Snapshot, width: int) -> list[Block]:
        if self.view.search:
            return [item_block(row, width) for row in board.found] or self.no_items(width)
        lists = (each for each in board.lists if each.open or each.name != QUESTIONS)
        parts = ((self._title(each, width), self._body(each, width)) for each in lists)
        return sections(parts) or self.no_items(width)

    def _title(self, shown: BoardList, width: int) -> Block:
        counts = look.faint(f"{shown.open} open · {shown.finished} finished")
        bar = _progress(shown.finished, shown.finished + shown.open)
        return Block([look.spread(look.plain(shown.name, "bold"), counts + " " + bar, width)])

    def _body(self, shown: BoardList, width: int) -> list[Block]:
        blocks, hidden = [], 0
        for part in shown.headings:
            if part.name and part.items:
                blocks.append(Block([look.fitted(look.plain(part.name, look.ACCENT), width)]))
            blocks += [item_block(row, width, indent=2 * bool(part.name)) for row in part.items]
            hidden += part.count - len(part.items)
        if hidden:
            blocks.append(Block([look.faint(f"… and {hidden} more, which / finds")]))
        return blocks or [Block([look.faint("All finished.")])]


class Quiet(BoardPage):
    tab, title = "quiet", "Quiet"

    def board_blocks(self, board: BoardView, snapshot: Snapshot, width: int) -> list[Block]:
        if blocks := self.items(board.found, width):
            return [heading("Claimed by agents that are gone", str(len(blocks))), *blocks]
        return self.nothing(
            width, "Nothing has gone quiet. A claim comes here when its agent stops or is offline."
        )


class Changes(BoardPage):
    tab, title = "changes", "Changes"

    def board_blocks(self, board: BoardView, snapshot: Snapshot, width: int) -> list[Block]:
        """Changes to the board and edits of files, in one order of time."""
        dated = [(one.ts, b) for one in board.changes for b in self.happenings([one], width)]
        for each in board.edited:
            if self.matches(each.path, "edited", *each.agents):
                latest, *others = each.agents
                what = look.joined(
                    [look.name(latest), look.faint("edited"), look.plain(each.path)], " "
                )
                also = look.plain(f"also {', '.join(others)}" if others else "", look.WARNING)
                dated.append(
                    (each.ts, Block([look.spread(_aged(each.ts) + what, also, width)], each.path))
                )
        dated.sort(key=lambda pair: pair[0], reverse=True)
        return [block for _, block in dated] or self.no_items(width)


class Branches(BoardPage):
    tab, title = "branches", "Branches"

    def board_blocks(self, board: BoardView, snapshot: Snapshot, width: int) -> list[Block]:
        parts = []
        for branch in board.branches:
            titles = (row.title for row in branch.items)
            if not self.matches(branch.name, *branch.agents, *titles):
                continue
            body = []
            for worker in board.workers:
                if worker.branch == branch.name:
                    facts = [
                        look.name(worker.name),
                        look.faint(worker.commit[:8]),
                        look.plain("uncommitted changes" * worker.uncommitted, look.WARNING),
                    ]
                    line = look.fitted(Text("  ") + look.joined(facts), width)
                    body.append(Block([line], (branch.name, worker.name)))
            body += [item_block(row, width, branch.name, indent=2) for row in branch.items]
            unmerged = f"{text.plural(len(branch.items), 'item')} not merged"
            parts.append((heading(branch.name, unmerged * bool(branch.items)), body))
        return sections(parts) or self.nothing(
            width, "No branch is in use. One comes here when an agent works on it."
        )
