"""An agent's terminal, laid over the Agents tab and kept current."""

import asyncio
from typing import TYPE_CHECKING

from rich.text import Text

from hcom.errors import HcomError
from hcom.operations import screens
from hcom.platform.command_lines import split_words
from hcom.tui import look
from hcom.tui.composer import Prompt
from hcom.tui.page import Action, Reader
from hcom.tui.sheet import Block

if TYPE_CHECKING:
    from hcom.tui.app import Dashboard

REFRESH_S = 1.0


class ScreenReader(Reader):
    def __init__(self, app: "Dashboard", address: str) -> None:
        typing = Action("t", "type keys", self._ask_keys)
        super().__init__(f"Screen of {address}", lambda width: [], [typing], from_end=True)
        self._app, self._address, self._text = app, address, ""

    def blocks(self, width: int) -> list[Block]:
        lines = (look.wrapped(Text(line), width) or [Text()] for line in self._text.split("\n"))
        return [Block([part for line in lines for part in line])]

    async def open(self) -> None:
        await self._refresh()
        self._app.read(self)
        self._app.run_worker(self._follow())

    async def _refresh(self) -> None:
        self._text = (await self._app.link.call(screens.show, self._address)).text

    async def _follow(self) -> None:
        """A terminal tells nobody when it changes."""
        while True:
            await asyncio.sleep(REFRESH_S)
            if self._app.reader is not self:
                return
            try:
                await self._refresh()
            except HcomError as error:  # What is shown must not pass for current.
                self._text = str(error)
            self._app.draw()

    def _ask_keys(self) -> None:
        async def accept(words: str) -> None:
            try:
                keys = split_words(words)
            except ValueError as error:
                raise HcomError(f"cannot split that into keys: {str(error).lower()}.") from None
            if keys:
                self._app.meanwhile("Typing", self._press(keys))

        self._app.ask(
            Prompt("Keys", accept, "type", "Down Enter, or: 'some text' Enter", is_setting=True)
        )

    async def _press(self, keys: list[str]) -> None:
        self._text = (await self._app.link.call(screens.press, self._address, keys)).text
        self._app.draw()
