"""The list of agents, as `hcom list` and every other interface shows it."""

import time

import msgspec

from hcom import text
from hcom.agents.registry import Agent, Agents
from hcom.chat.addressing import AddressBook
from hcom.devices.registry import HERE, Devices
from hcom.errors import HcomError


class Card(msgspec.Struct, frozen=True):
    name: str
    # Differs from `name` when that alone would be ambiguous.
    address: str
    device: str
    local: bool
    status: str
    status_detail: str
    status_age_seconds: int
    tool: str
    tag: str
    directory: str
    branch: str
    unread_count: int
    # Of a subagent on this device.
    parent: str = ""


class Directory:
    def __init__(self, agents: Agents, devices: Devices) -> None:
        self._agents, self._devices = agents, devices

    def cards(self, address: str | None = None) -> list[Card]:
        """Live agents, this device's first: all of them, or those that `address` could mean."""
        everyone = self._agents.live()
        agents = [agent for agent in everyone if not agent.is_human]
        book = AddressBook(everyone, (), self._devices)
        if address is not None:
            found = [a for a in book.candidates(address.removeprefix("@")) if not a.is_human]
            found = found or self._ended(address)
            if not found:
                near = text.suggestion(address, map(book.address_of, agents))
                raise HcomError(f"no agent is called {address!r}.{near}")
            agents = found
        cards = [self._card(agent, book) for agent in agents]
        return sorted(cards, key=lambda card: (not card.local, card.device, card.name))

    def card_of(self, agent: Agent) -> Card:
        return self._card(agent, AddressBook(self._agents.live(), (), self._devices))

    def _ended(self, name: str) -> list[Agent]:
        """A coding tool's agent that has ended can be resumed, so it can still be asked about."""
        where = "lower(?) IN (name, tag || '-' || name) AND id IN (SELECT agent FROM sessions)"
        return self._agents.select(f"{where} ORDER BY id DESC LIMIT 1", text.repaired(name))

    def _card(self, agent: Agent, book: AddressBook) -> Card:
        parent = self._agents.parent_of(agent)
        online = self._devices.is_online(agent.device)
        return Card(
            self._agents.label_of(agent),
            book.address_of(agent),
            self._devices.name(agent.device),
            agent.device == HERE,
            agent.status if online else "offline",
            agent.detail if online else "",
            max(0, int(time.time() - agent.since)),
            agent.tool,
            agent.tag,
            agent.directory,
            agent.branch,
            agent.unread,
            parent.full_name if parent else "",
        )
