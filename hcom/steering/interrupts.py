"""Ending an agent's turn, as Esc does: through a child of its tool, or else by that very key."""

import time
from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct, convert

from hcom import tools
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.config.kinds import Control
from hcom.devices.calls import Calls, DeviceCall, RemoteCaller
from hcom.errors import HcomError, NotFound
from hcom.eventlog.records import HERE, Actor, Name
from hcom.ipc.caller import Caller
from hcom.platform.waiting import Waiter
from hcom.sessions.handover import Handover
from hcom.sessions.registry import Sessions
from hcom.sessions.table import SESSIONS
from hcom.store import Store
from hcom.tools.events import HookEvent, HookKind
from hcom.tools.session import Session

# How long a tool may take to show that its turn has ended.
CONFIRM_WAIT_S = 15.0
# Mail that was queued begins the next turn at once, and that may be the first sign.
_TURN_IS_OVER = (HookKind.INTERRUPTED, HookKind.TURN_END, HookKind.PROMPT)
_INTERRUPTS = "interrupts"


class Target(Struct):
    uid: Name


INTERRUPT = DeviceCall(
    "agents.interrupt", Target, bool, Control.STEER, changes=True, humans_only=True
)


@dataclass(eq=False)
class Interrupts:
    """The store's lock guards its memory."""

    _store: Store
    _calls: Calls
    _agents: Agents
    _sessions: Sessions
    _handover: Handover
    # By agent: the calls that wait to carry an interruption, and whether each has one.
    _listeners: dict[int, dict[Waiter, bool]] = field(default_factory=dict)
    _turns_over: Counter[int] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._calls.serve(INTERRUPT, self._on_call)

    def on_hook(self, session: Session, event: HookEvent) -> None:
        if event.kind in _TURN_IS_OVER:
            self._turns_over[session.agent] += 1
            self._store.announce(_INTERRUPTS)

    def on_stop(self, agent: Agent) -> None:
        self._turns_over.pop(agent.id, None)
        self._listeners.pop(agent.id, None)
        self._store.announce(_INTERRUPTS)

    def listen(self, caller: Caller, session: Session) -> bool:
        """True when the turn is to be ended, and False once the agent has stopped."""
        with self._store.lock:
            listeners = self._listeners.setdefault(session.agent, {})
            listeners[caller.waiter] = False
        try:
            self._store.wait(
                caller.waiter,
                [_INTERRUPTS],
                lambda: listeners[caller.waiter] or not self._sessions.is_live(session),
            )
        finally:
            with self._store.lock:
                wanted = listeners.pop(caller.waiter)
        return wanted

    def interrupt(self, caller: Caller, by: Actor, agent: Agent) -> bool:
        """Returns once the turn has ended, or False if it was in none."""
        if agent.device != HERE:
            return self._calls.ask(caller, by, agent.device, INTERRUPT, Target(agent.uid))
        return self._end_turn(caller.waiter, agent, by.name)

    def _on_call(self, asker: RemoteCaller, target: Target) -> bool:
        agent = next((each for each in self._agents.local() if each.uid == target.uid), None)
        if not agent:
            raise NotFound("that agent has stopped.")
        waiter = Waiter()
        try:
            return self._end_turn(waiter, agent, self._agents.label(asker.device, asker.by.name))
        finally:
            waiter.close()

    def _end_turn(self, waiter: Waiter, agent: Agent, by: str) -> bool:
        name = agent.full_name
        with self._store.lock:
            if not (session := self._sessions.table.live.get(agent.id)):
                raise HcomError(f"{name} is no coding tool's session, so it has no turn to end.")
            if parent := self._sessions.parent_of(agent):
                raise HcomError(f"{name} is a subagent. Interrupt its parent, {parent.full_name}.")
            machine, before = self._handover.of(session).machine, self._turns_over[agent.id]
            if machine.is_idle or not session.ready:
                return False
            listeners = self._listeners.get(agent.id, {})
            if listener := next(iter(listeners), None):
                listeners[listener] = True
                self._store.announce(_INTERRUPTS)
        if not listener:
            _press_keys(session, name)

        def is_over() -> bool:
            return self._turns_over[agent.id] > before or not self._sessions.is_live(session)

        due = time.monotonic() + CONFIRM_WAIT_S
        if not self._store.wait(waiter, [_INTERRUPTS, SESSIONS], is_over, due):
            raise HcomError(f"{name} was told to stop, but is still at work. See `hcom list`.")
        with self._store.transaction():
            self._agents.record(agent, "interrupted", f"by {by}")
        return True


def _press_keys(session: Session, name: str) -> None:
    from hcom.terminals import Pane, screens  # An idle daemon does without them.
    from hcom.terminals.keys import parse_keys

    tool = tools.get(session.tool)
    if session.headless:
        raise HcomError(
            f"hcom cannot interrupt this headless {tool.title}. "
            f"Run `hcom kill {name}`, then `hcom resume {name}`."
        )
    if not (session.pane and tool.interrupt_keys):
        raise HcomError(f"hcom cannot type into {name}'s terminal. Press Esc there.")
    screens.press(convert(session.pane, Pane), parse_keys(tool.interrupt_keys))
