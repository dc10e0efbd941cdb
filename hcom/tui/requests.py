"""What agents are waiting on, at the head of For you, and the keys that answer it.

Nothing is allowed that has not been on the screen: a request that is longer than its place in the
list opens first.
"""

from functools import partial
from typing import TYPE_CHECKING

from rich.cells import chop_cells
from rich.text import Text

from hcom import text
from hcom.operations import steering
from hcom.steering.records import Choice, Pending
from hcom.tools.asking import AskKind
from hcom.tui import look
from hcom.tui.composer import Prompt
from hcom.tui.page import Action, Reader
from hcom.tui.sheet import Block

if TYPE_CHECKING:
    from hcom.tui.app import Dashboard

PREVIEW_LINES = 8
_GUTTER = Text.assemble(("  │ ", look.FAINT))
_COLOURS = {"+": look.GOOD, "-": look.BAD}


def _detail(request: Pending, width: int, most: int | None = None) -> list[Text]:
    """Broken at the edge and not between words, so that no space is lost."""
    room, lines = max(2, width - _GUTTER.cell_len), list[Text]()
    is_diff = request.detail.startswith(("--- ", "Index: "))
    whole = request.detail if most is None else request.detail[: (most + 1) * (room + 1)]
    for line in whole.expandtabs(4).split("\n") if whole else ():
        style = _COLOURS.get(line[:1], "") if is_diff else ""
        lines += [_GUTTER + Text(part, style) for part in chop_cells(line, room) or [""]]
    return lines


def _notes(request: Pending, width: int) -> list[Text]:
    also = f"Y also allows {request.for_session}" if request.for_session else ""
    note = look.plain(request.obstacle, look.WARNING) or look.faint(also)
    return look.wrapped(note, width, 2) if note else []


def _is_whole(request: Pending, width: int) -> bool:
    return len(_detail(request, width, PREVIEW_LINES)) <= PREVIEW_LINES


def block(request: Pending, width: int) -> Block:
    head = look.icon("blocked") + " " + look.name(request.agent) + " "
    lines = [look.fitted(head + look.plain(request.headline), width)]
    lines += _detail(request, width, PREVIEW_LINES)[:PREVIEW_LINES]
    if not _is_whole(request, width):
        size = text.plural(request.detail.count("\n") + 1, "line")
        lines.append(look.plain(f"… enter shows it all: {size}", look.WARNING))
    return Block([*lines, *_notes(request, width)], request.id, request)


def actions(app: "Dashboard", request: Pending, *, opened: bool = False) -> list[Action]:
    def read() -> None:
        def lines(width: int) -> list[Text]:
            return [*_detail(request, width), *_notes(request, width)]

        title = f"{request.agent} {request.headline}"
        app.read(Reader(title, lines, actions(app, request, opened=True)))

    async def decide(did: str, choice: Choice, *words: str) -> str:
        await app.link.call(steering.decide, request.id, choice, list(words), request.digest)
        if opened:
            app.read(None)
        return f"{did} {request.agent}'s {request.tool}."

    def at_once(did: str, choice: Choice) -> None:
        on_screen = request in app.sheet.ended_on_screen()
        if choice is Choice.DENY or opened or (on_screen and _is_whole(request, width)):
            app.perform("Answering", lambda: decide(did, choice))
        else:
            read()

    def ask_reason() -> None:
        async def accept(words: str) -> None:
            app.perform("Answering", lambda: decide("Denied", Choice.DENY, words))

        app.ask(Prompt(f"Why not, for {request.agent}", accept, "deny", optional=True))

    def ask_question(*answers: str) -> None:
        question = request.questions[len(answers)]

        async def accept(words: str) -> None:
            if len(answers) + 1 < len(request.questions):
                app.call_after_refresh(ask_question, *answers, words)
            else:
                app.say(await decide("Answered", Choice.ANSWER, *answers, words))

        hint = "tab goes round the options" if question.options else ""
        app.ask(Prompt(question.text, accept, "answer", hint, choices=question.options))

    width, found = app.sheet.text_width, []
    if request.kind is AskKind.QUESTION and request.questions and not request.obstacle:
        found.append(Action("r", "answer", ask_question))
    elif not request.obstacle:
        found.append(Action("y", "approve", partial(at_once, "Approved", Choice.APPROVE)))
        if request.for_session:
            lasting = partial(at_once, "Approved", Choice.APPROVE_FOR_SESSION)
            found.append(Action("Y", "for the session", lasting))
    if found or "deny" in request.options:
        found.append(Action("n", "deny", partial(at_once, "Denied", Choice.DENY)))
        found.append(Action("N", "deny, saying why", ask_reason))
    return found if opened else [Action("enter", "open", read), *found]


def ask_interrupt(app: "Dashboard", address: str) -> None:
    async def interrupt(words: str) -> str:
        done = await app.link.call(steering.interrupt, address, words)
        return f"Interrupted {done.agent}." if done.was_busy else f"{done.agent} was in no turn."

    async def accept(words: str) -> None:
        app.perform(f"Interrupting {address}", lambda: interrupt(words.strip()))

    hint = "what to tell it then, if anything"
    app.ask(Prompt(f"Interrupt {address}", accept, "interrupt", hint, optional=True))
