"""Keeping up with other devices' requests.

A device whose requests have changed says only that. The others then ask for its `Brief`s, so that
no news can arrive out of order. What a request holds is asked for only when a person looks.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from hcom.agents.registry import Agents
from hcom.config import ConfigFile
from hcom.config.kinds import Control
from hcom.devices.calls import Calls, DeviceCall
from hcom.devices.registry import Devices
from hcom.errors import HcomError, NotFound
from hcom.eventlog.records import HERE
from hcom.ipc.caller import Caller, Origin
from hcom.platform.waiting import Waiter
from hcom.steering import showing
from hcom.steering.records import MAX_OPEN, REQUESTS, Brief, Decision, RequestId, ShownRequest
from hcom.store import Store
from hcom.store.signals import attempted

Q = TypeVar("Q")
A = TypeVar("A")


class NoFields(Struct):
    pass


class Briefs(Struct):
    open: Annotated[list[Brief], Meta(max_length=2 * MAX_OPEN)]


class Wanted(Struct):
    id: RequestId


CHANGED = DeviceCall("requests.changed", NoFields, NoFields, Control.NONE)
LIST = DeviceCall("requests.list", NoFields, Briefs, Control.NONE)
SHOW = DeviceCall("requests.show", Wanted, ShownRequest, Control.READ, humans_only=True)
DECIDE = DeviceCall(
    "requests.decide", Decision, NoFields, Control.STEER, changes=True, humans_only=True
)


def own_caller(config: ConfigFile, holdings: contextlib.ExitStack) -> Caller:
    """For what the daemon does with no client waiting."""
    waiter = Waiter()
    holdings.callback(waiter.close)
    return Caller(Origin(os.urandom(16), "", {}, os.getpid()), config, waiter, holdings)


class Fetched(NamedTuple):
    shown: ShownRequest | None
    # Why there is none.
    problem: str
    # What that device allowed at the time.
    level: Control | None


@dataclass(eq=False)
class Elsewhere:
    """The store's lock guards its memory."""

    _store: Store
    _config: ConfigFile
    _devices: Devices
    _calls: Calls
    _agents: Agents
    _briefs: dict[str, list[Brief]] = field(default_factory=dict)
    _fetched: dict[tuple[str, str], Fetched] = field(default_factory=dict)
    # For each device that is online: its blocked agents, and the ids of ours that it was told of.
    _blocked: dict[str, set[str]] = field(default_factory=dict)
    _told: dict[str, list[str]] = field(default_factory=dict)
    # The devices that have listed their requests since they were last asked to.
    _answered: set[str] = field(default_factory=set)
    # The errands under way, and whether each must be run again.
    _errands: dict[tuple[str, str], bool] = field(default_factory=dict)

    def briefs(self) -> list[tuple[str, Brief]]:
        return [(device, each) for device, some in self._briefs.items() for each in some]

    def stamp(self) -> object:
        levels = [self._calls.level_at(device) for device in self._briefs]
        return levels, [(key, each.problem) for key, each in self._fetched.items()]

    def keep_up(self, own_ids: list[str]) -> None:
        """After any change of an agent, a device or a request of ours."""
        online = self._devices.online - {HERE}
        for device in self._blocked.keys() - online:
            del self._blocked[device], self._told[device]
            self._learn(device, [])
        agents = self._agents.table.blocked() if online else []
        for device in online:
            blocked = {each.uid for each in agents if each.device == device}
            if blocked != self._blocked.get(device, set()):  # Its news may have been lost.
                self.relist(device)
            if own_ids != self._told.get(device, []):
                self._run(device, CHANGED.name, self._tell)
            self._blocked[device], self._told[device] = blocked, own_ids

    def relist(self, device: str) -> None:
        self._run(device, LIST.name, self._list)

    def look_again(self, devices: Collection[str]) -> None:
        """A person has asked: trust no list of these, and try what was refused once more."""
        with self._store.lock:
            self._fetched = {key: each for key, each in self._fetched.items() if each.shown}
            self._answered.difference_update(devices)
            for device in filter(self._devices.is_online, devices):
                self.relist(device)

    def has_answered(self, device: str) -> bool:
        return device in self._answered and self._devices.is_online(device)

    def is_asking(self, devices: Collection[str]) -> bool:
        return any(at in devices and name != CHANGED.name for at, name in self._errands)

    def fetched(self, device: str, request_id: str) -> Fetched | None:
        """If it is not here yet, it is asked for, and its coming is announced."""
        found = self._fetched.get((device, request_id))
        if found and found.level == self._calls.level_at(device):
            return found
        self._fetched.pop((device, request_id), None)
        self._run(device, SHOW.name, self._fetch)
        return None

    def _tell(self, device: str) -> None:
        self._ask(device, CHANGED, NoFields())

    def _list(self, device: str) -> None:
        briefs = self._ask(device, LIST, NoFields()).open
        with self._store.lock:
            self._answered.add(device)
            self._learn(device, briefs if self._devices.is_online(device) else [])

    def _learn(self, device: str, briefs: list[Brief]) -> None:
        if briefs != self._briefs.pop(device, []):
            self._store.announce(REQUESTS)
        self._briefs |= {device: briefs} if briefs else {}
        still_open = {(where, each.id) for where, each in self.briefs()}
        self._fetched = {key: each for key, each in self._fetched.items() if key in still_open}

    def _fetch(self, device: str) -> None:
        for brief in self._briefs.get(device, []):
            if (key := (device, brief.id)) in self._fetched:
                continue
            shown, problem = None, ""
            try:
                shown = self._ask(device, SHOW, Wanted(brief.id))
                shown = replace(shown, id=brief.id, ask=showing.fit(shown.ask))
            except HcomError as error:
                problem = str(error)
                if isinstance(error, NotFound):
                    self.relist(device)
            with self._store.lock:
                self._fetched[key] = Fetched(shown, problem, self._calls.level_at(device))
                self._store.announce(REQUESTS)

    def _ask(self, device: str, call: DeviceCall[Q, A], request: Q) -> A:
        with contextlib.ExitStack() as holdings:
            caller = own_caller(self._config, holdings)
            return self._calls.ask(caller, self._agents.human().actor, device, call, request)

    def _run(self, device: str, name: str, errand: Callable[[str], None]) -> None:
        """On a thread. However often it is wanted while it runs, it runs once more."""
        key = device, name

        def once() -> None:
            with contextlib.suppress(HcomError):  # The device has gone, and its return is news.
                errand(device)

        def work() -> None:
            while True:
                attempted(once)
                with self._store.lock:
                    if not self._errands.pop(key):
                        self._store.announce(REQUESTS)
                        return
                    self._errands[key] = False

        with self._store.lock:
            self._errands[key] = is_running = key in self._errands
        if not is_running:
            threading.Thread(target=work, daemon=True).start()
