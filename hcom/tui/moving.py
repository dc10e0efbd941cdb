"""Asking where to move an agent."""

import os
from typing import TYPE_CHECKING

from hcom.agents.cards import Card
from hcom.moves.records import MoveOrder
from hcom.operations import moving
from hcom.tui.composer import Prompt

if TYPE_CHECKING:
    from hcom.tui.app import Dashboard


def ask_move(app: "Dashboard", card: Card) -> None:
    async def move(order: MoveOrder) -> str:
        done = await app.link.use(lambda client: moving.run(client, order, os.environ))
        return done.render()

    async def accept(words: str) -> None:
        device, _, folder = words.strip().partition(" ")
        order = MoveOrder(agent=card.address, device=device, folder=folder.strip())
        app.perform(f"Moving {card.address} to {device}, once its turn ends", lambda: move(order))

    hint = "a device, and then its clone's folder if that is not connected"
    app.ask(Prompt(f"Move {card.address} to", accept, "move", hint))
