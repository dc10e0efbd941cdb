"""Turning addresses into recipients.

A mistake is always an error and never a broadcast. Every address that hcom prints resolves.
Names and tags are chosen, and cross rooms. A role comes with a repository, and any project may have
its `reviewer`, so a role means only agents of the room that it is said in.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import chain

from hcom import text
from hcom.agents.table import Agent
from hcom.chat.mentions import AS_TEXT, Draft
from hcom.devices.registry import Devices
from hcom.errors import BadInput, HcomError, NotFound
from hcom.eventlog.records import HERE
from hcom.names import BIGBOSS, EVERYONE, ROOM

# Longer words are not near any name, and comparing them is slow.
MAX_SHOWN = 80
# An error names at most this many of the agents that could be meant.
MAX_CHOICES = 10
HOW_TO_HOLD = "To keep the message until that agent is resumed, add --hold."


def means_the_room(address: str) -> bool:
    return address.lower().removesuffix(":") == ROOM


class AddressBook:
    """Who could be meant, at one moment."""

    def __init__(
        self,
        agents: Iterable[Agent],
        aliases: Iterable[tuple[int, str]],
        devices: Devices,
        rooms: Collection[str] | None = None,
        bots: Iterable[Agent] = (),
    ) -> None:
        """`rooms` are the keys of the room in which roles are looked up, or None for all rooms.

        `bots` are those that send without joining. They can be written to, and nothing else.
        """
        self._devices, self._rooms, self._bots = devices, rooms, list(bots)
        self._roles: defaultdict[str, list[Agent]] = defaultdict(list)
        self._agents: list[Agent] = []
        self._by_name: defaultdict[str, list[Agent]] = defaultdict(list)
        self._groups: defaultdict[str, list[Agent]] = defaultdict(list)
        self._humans: dict[int, Agent] = {}
        self._human_names: defaultdict[str, dict[int, Agent]] = defaultdict(dict)
        for agent in agents:
            if agent.is_human:
                self._humans[agent.id] = agent
                for name in (BIGBOSS, agent.name):
                    self._human_names[name][agent.id] = agent
                continue
            self._agents.append(agent)
            self._by_name[agent.name].append(agent)
            if agent.tag:
                self._by_name[agent.full_name].append(agent)
                self._groups[agent.tag].append(agent)
            if agent.role:
                self._roles[agent.role].append(agent)
        for agent_id, name in aliases:
            if agent_id in self._humans:
                self._human_names[name][agent_id] = self._humans[agent_id]

    def others(self, sender: Agent) -> list[Agent]:
        """Who hears a broadcast. A bot gets only what names it."""
        return [agent for agent in self._agents if agent.id != sender.id and not agent.is_bot]

    def other_humans(self, sender: Agent) -> list[Agent]:
        """Who hears a broadcast that no agent does."""
        return [human for human in self._humans.values() if human.id != sender.id]

    def names(self) -> list[str]:
        roles = filter(self._with_role, self._roles)
        return [*self._by_name, *self._groups, *self._human_names, *roles]

    def is_an_agents(self, name: str) -> bool:
        return bool(self._by_name.get(name.lower()))

    def recipients(
        self, draft: Draft, sender: Agent, stopped: Callable[[str], list[Agent]], hold: bool
    ) -> list[Agent] | None:
        """Those whom the draft names, or None if it names nobody.

        `stopped` finds those that could be resumed. With `hold` they count, if no live one does.
        """

        def meant(address: str) -> list[Agent]:
            if (live := self.lookup(address, sender)) or not hold:
                return live
            if len(ended := stopped(address)) > 1:
                choices = " or ".join(f"@{self.qualified(agent)}" for agent in ended)
                raise HcomError(f"@{address} could be {choices}. Name one of them.")
            return ended

        def unknown(address: str) -> HcomError:
            if not stopped(address):
                return self._unknown(address, sender)
            advice = HOW_TO_HOLD
            # An agent that has moved is still written to at its old address.
            if namesakes := self._by_name.get(address.lower().partition(":")[0]):
                choices = " or ".join(f"@{self.qualified(each)}" for each in namesakes)
                advice = f"Did you mean {choices}? {advice}"
            return NotFound(f"@{address} is not running, so nothing was sent.\n{advice}")

        found: dict[int, Agent] = {}
        for address in draft.required:
            matches = meant(address)
            if not matches:
                raise unknown(address)
            found |= {agent.id: agent for agent in matches}
        strangers = []
        for address in draft.optional:
            matches = meant(address)
            if not matches:
                strangers.append(address)
            # "This is @nova" is not a note to oneself.
            found |= {agent.id: agent for agent in matches if agent.id != sender.id}
        if strangers and not found:
            raise unknown(strangers[0])
        return list(found.values()) or None

    def lookup(self, address: str, sender: Agent) -> list[Agent]:
        """One agent, a tag's or a role's other agents, everyone, or the human on each device."""
        name, colon, device = address.lower().partition(":")
        named, tagged, humans = self._meanings(name, device)
        is_group = (tagged or name in self._roles) and not named
        if colon and not device and (name == EVERYONE or is_group):
            raise BadInput(
                f"@{name}: names no device. Is a variable empty? For all devices, drop the colon."
            )
        if name == EVERYONE:
            return self._on(device, self.others(sender) or self.other_humans(sender))
        person = not device and self._is_a_persons(name)
        # Those who have the role clash with a name or a tag only if that would leave them out.
        others = [a for a in self._with_role(name, device) if a not in (sender, *named, *tagged)]
        meanings = bool(named) + bool(tagged) + bool(others) + (person or bool(humans and others))
        if len(named) > 1 or (meanings > 1 and not device):
            choices = [f"@{self.qualified(agent)}" for agent in named]
            choices += [f"@{name}- (the tag)"] if tagged else []
            choices += [f"@{BIGBOSS} (the human)"] if person else []
            choices += [f"@{self.qualified(agent)} (by role)" for agent in others[:MAX_CHOICES]]
            raise HcomError(f"@{name} could be {' or '.join(choices)}. Name one of them.")
        if not (meanings or self._is_a_persons(name)) and (bots := self._bot(name, device)):
            return bots
        found = named or [agent for agent in tagged if agent.id != sender.id] or humans
        return found or self._of_one_project(name, others, sender)

    def _with_role(self, role: str, device: str = "") -> list[Agent]:
        holders = self._on(device, self._roles.get(role, ()))
        return [each for each in holders if self._rooms is None or each.room in self._rooms]

    def _of_one_project(self, role: str, holders: list[Agent], sender: Agent) -> list[Agent]:
        """Outside the connected projects, each folder counts as a project of its own."""

        def project(agent: Agent) -> object:
            return agent.room or (agent.device, agent.directory)

        if self._rooms and all(self._rooms):
            return holders
        if own := [each for each in holders if project(each) == project(sender)]:
            return own
        if len(set(map(project, holders))) > 1:
            raise HcomError(
                f"@{role} is a role in several projects, and could be {self._choices(holders)}. "
                "Name one of them."
            )
        return holders

    def _choices(self, agents: list[Agent]) -> str:
        return " or ".join(f"@{self.address_of(each)}" for each in agents[:MAX_CHOICES])

    def _bot(self, name: str, device: str) -> list[Agent]:
        """A bare name is printed for this device's, so that comes first."""
        bots = self._on(device, (each for each in self._bots if each.name == name))
        bots = [each for each in bots if each.device == HERE] or bots
        if bots[1:]:
            choices = " or ".join(f"@{self.qualified(each)}" for each in bots)
            raise HcomError(f"@{name} could be {choices}. Name one of them.")
        return bots

    def is_free_for_a_bot(self, name: str) -> bool:
        is_a_groups = self._groups.get(name) or self._roles.get(name)
        return not (self.is_an_agents(name) or is_a_groups or self._is_a_persons(name))

    def candidates(self, address: str) -> list[Agent]:
        """Everyone whom `address` could mean."""
        name, _, device = address.lower().partition(":")
        found = list(dict.fromkeys(chain(*self._meanings(name, device))))
        # A device picks the name over the role, as it does in a message.
        holders = [] if found and device else self._with_role(name, device)
        return [*found, *(each for each in holders if each not in found)]

    def _meanings(self, name: str, device: str) -> tuple[list[Agent], list[Agent], list[Agent]]:
        return (
            self._on(device, self._by_name.get(name, ())),
            self._on(device, self._groups.get(name.removesuffix("-"), ())),
            self._on(device, self._human_names.get(name, {}).values()),
        )

    def _is_a_persons(self, name: str) -> bool:
        return any(human.name == name for human in self._humans.values())

    def _on(self, device: str, agents: Iterable[Agent]) -> list[Agent]:
        return [a for a in agents if not device or self._devices.name(a.device) == device]

    def qualified(self, agent: Agent) -> str:
        return f"{agent.full_name}:{self._devices.name(agent.device)}"

    def address_of(self, agent: Agent) -> str:
        """The shortest printed form that means this agent alone."""
        name = agent.full_name
        shared = len(self._by_name.get(name, ())) > 1 or name in self._groups
        shared = shared or self._is_a_persons(name)
        shared = shared or any(each.id != agent.id for each in self._roles.get(name, ()))
        return self.qualified(agent) if shared or agent.device != HERE else name

    def _unknown(self, address: str, sender: Agent) -> HcomError:
        shown = text.one_line(address[:MAX_SHOWN].removesuffix(":"))
        name = address.lower().partition(":")[0].removesuffix("-")
        if name == EVERYONE or sender in (*self._groups.get(name, ()), *self._with_role(name)):
            return NotFound(f"there is nobody else in @{shown}. See `hcom list`.")
        if name in self._roles and not self._with_role(name):
            return NotFound(
                f"nobody in your room has the role {name}, so nothing was sent.\n"
                f"To write to another room's, name it: {self._choices(self._roles[name])}."
            )
        known = [*map(self.address_of, self._agents), *self._groups, *self._human_names]
        known += filter(self._with_role, self._roles)
        near = text.suggestion(shown, known, "@") if ":" in shown else ""
        near = near or text.suggestion(name[:MAX_SHOWN], [*self._by_name, *known], "@")
        return NotFound(
            f"nobody is called @{shown}.{near}\n"
            f"See `hcom list`. To send an @word as text, {AS_TEXT}."
        )
