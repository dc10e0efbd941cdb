"""Getting mail to a tool's model, and showing what the agent is doing.

A busy agent gets mail in its hooks' answers, and an idle one through its courier. Either way the
mail is only offered. It is delivered once the tool confirms it: by its next hook, or by showing the
courier's text in a prompt. Acknowledgements travel with other mail, and start no turn.

Everything here runs under the store's lock.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeVar

import msgspec

from hcom import model_text, tools
from hcom.agents.registry import Agent, Agents
from hcom.chat.letters import Letter
from hcom.chat.mail import Lease, Mail, inbox
from hcom.config import keys
from hcom.events.log import EventLog, StoredEvent
from hcom.events.records import Act, Message
from hcom.ipc.caller import Caller
from hcom.platform.waiting import Waiter
from hcom.sessions import prompts
from hcom.sessions.loop_guard import LoopGuard
from hcom.sessions.registry import SESSIONS, Sessions
from hcom.store import Store
from hcom.tools.session import Session

T = TypeVar("T")

WAITING = "waiting"
# How far into a backlog to look for mail that is worth a turn.
LOOK_AHEAD = 200
# An idle tool takes its courier's text within a second, or not at all.
CONFIRM_WAIT_S = 8.0
# In a status detail, this comes before the cause and its fix.
UNWAKEABLE = "cannot be woken: "
# A courier starts beside the hook that makes its agent idle, and may be a little later.
COURIER_WAIT_S = 2.0
# Whatever the hints, this much of each message is shown.
MIN_ROOM = 1000


class Route(msgspec.Struct, frozen=True):
    """As `tools.courier.batches` describes."""

    limit: int
    doorbell: bool
    burst: int
    interval: float
    patience: float = 0.0


class Batch(msgspec.Struct, frozen=True):
    text: str
    senders: list[str]
    session_id: str


class Occasion(Enum):
    MID_TURN = auto()
    TURN_END = auto()
    COURIER = auto()


@dataclass
class Offer:
    lease: Lease | None  # A doorbell holds no mail.
    way: Occasion
    made: float = field(default_factory=time.monotonic)


@dataclass
class Desk:
    """One live agent's passing state. Times are monotonic, but for `heard`."""

    status: str
    detail: str = ""
    since: float = field(default_factory=time.monotonic)
    heard: float = field(default_factory=time.time)
    courier: Waiter | None = None
    route: Route | None = None
    courier_due: float = field(default_factory=lambda: time.monotonic() + COURIER_WAIT_S)
    # Whether a hook is waiting for mail.
    held: bool = False
    # Whether a turn was prolonged to ask for a courier, and none has come. It is asked only once.
    asked_to_arm: bool = False
    # How many of its tool calls are `Happening.delegates`. Mail given now would go astray.
    delegated: int = 0
    offer: Offer | None = None
    # Its unread count when the tool ignored the courier. Only new mail is worth another try.
    ignored_at: int = 0
    # When the route's allowance will be whole again.
    paced_until: float = 0.0
    brake: LoopGuard = field(default_factory=LoopGuard)


class Handover:
    def __init__(
        self, store: Store, events: EventLog, agents: Agents, mail: Mail, sessions: Sessions
    ) -> None:
        self._store, self._agents, self._mail, self._sessions = store, agents, mail, sessions
        self._desks: dict[int, Desk] = {}
        events.observers.append(self._observe)
        agents.on_stop.append(self._on_stop)

    def desk(self, session: Session) -> Desk:
        if session.agent in self._desks:
            return self._desks[session.agent]
        agent = self._sessions.agent(session)
        desk = Desk(agent.status, "" if agent.status == WAITING else agent.detail)
        desk.heard = agent.since  # Hooks may have been missed while no daemon ran.
        return self._desks.setdefault(agent.id, desk) if agent.live else desk

    def _observe(self, entry: StoredEvent, act: Act) -> None:
        if isinstance(act, Message) and act.intent != "ack" and entry.actor in self._desks:
            self._desks[entry.actor].brake.has_written = True

    def _on_stop(self, agent: Agent) -> None:
        if desk := self._desks.pop(agent.id, None):
            self.withdraw(desk)

    # Status

    def set_status(self, session: Session, status: str, detail: str = "") -> None:
        desk = self.desk(session)
        if (status == WAITING) != (desk.status == WAITING) or desk.status == "inactive":
            desk.since = time.monotonic()
            desk.courier_due = desk.since + COURIER_WAIT_S
            self._store.announce(SESSIONS, inbox(session.agent))
        desk.status, desk.detail = status, detail
        self.show(session)

    def stands(self, session: Session, obstacle: str = "") -> None:
        """Some tools fire no hook before their first prompt: it is ready, or else why not."""
        if session.ready:
            return
        if obstacle:
            self.set_status(session, "inactive", f"{UNWAKEABLE}{obstacle}")
        else:
            session.ready = True
            self._sessions.save(session)
            self.set_status(session, WAITING)

    def show(self, session: Session) -> None:
        desk = self.desk(session)
        detail = desk.detail
        if desk.status == WAITING:
            detail = "; ".join(filter(None, (detail, self._obstacle(session, desk))))
        self._agents.set_status(self._sessions.agent(session), desk.status, detail)

    def _obstacle(self, session: Session, desk: Desk) -> str:
        tool, now = tools.get(session.tool), time.monotonic()
        if desk.ignored_at:
            return f"{UNWAKEABLE}{tool.waking.why_ignored}"
        if not (desk.courier or desk.held) and now >= desk.courier_due:
            return f"{UNWAKEABLE}{tool.waking.why_unwakeable(session)}"
        if now < desk.brake.opens_at and desk.brake.reported:
            return "slowed: agents have been answering each other without end"
        return ""

    def review(self, session: Session) -> float:
        """Act on what is overdue for an idle agent. Returns when to look again."""
        desk, now = self.desk(session), time.monotonic()
        due = [desk.courier_due, desk.brake.opens_at]
        if desk.offer:
            patience = max(CONFIRM_WAIT_S, desk.route.patience if desk.route else 0)
            due.append(max(desk.offer.made, desk.since) + patience)
            if now >= due[-1]:
                desk.ignored_at = self._sessions.agent(session).unread
                self.withdraw(desk)
        self.show(session)
        return min((each for each in due if each > now), default=math.inf)

    # Offers

    def settle(self, session: Session, prompt: str | None, *, went_on: bool = True) -> bool:
        """A hook has fired. Returns whether its `prompt` is mail that a courier brought.

        A turn that was asked to go on and has not (`went_on`) has ignored the mail.
        """
        desk, carried = self.desk(session), model_text.confirmed(prompt or "")
        offer = desk.offer
        if carried:
            self._mail.mark_delivered(self._sessions.agent(session), carried)
        if prompt is not None:
            desk.ignored_at = 0
        if offer and offer.way is not Occasion.COURIER:
            if offer.lease and (went_on or offer.way is Occasion.MID_TURN):
                offer.lease.confirm()
            self.withdraw(desk)
        elif offer and (carried or (prompt is not None and not offer.lease)):
            self.withdraw(desk)
        return bool(carried)

    def withdraw(self, desk: Desk) -> None:
        if desk.offer and desk.offer.lease:
            desk.offer.lease.release()
        desk.offer = None

    def offer(self, session: Session, way: Occasion, limit: int) -> str:
        """The next mail, framed to fit `limit` characters, or ''."""
        desk, agent = self.desk(session), self._sessions.agent(session)
        if desk.offer or not self._due(agent, desk, wakes=way is not Occasion.MID_TURN):
            return ""
        settings = self._sessions.settings(session)
        hints = settings[keys.HINTS]
        room = max(limit - prompts.FRAME_SIZE - len(hints), MIN_ROOM)
        waiting = self._mail.peek(agent, settings[keys.MAX_MESSAGES_PER_DELIVERY])
        lease = self._mail.take(agent, prompts.fitting(waiting, room))
        if not lease:
            return ""
        desk.offer = Offer(lease, way)
        desk.brake.count(lease.letters, time.monotonic())
        remaining, mcp = agent.unread - len(lease.letters), tools.get(session.tool).has_mcp(session)
        return prompts.frame(lease.letters, room, remaining, hints, mcp=mcp)

    def _due(self, agent: Agent, desk: Desk, *, wakes: bool) -> bool:
        letters = self._mail.peek(agent, LOOK_AHEAD) if agent.unread and agent.live else []
        worth_a_turn = [each for each in letters if each.intent != "ack"]
        if worth_a_turn and desk.brake.holds(letters, time.monotonic()):
            self._report_runaway(agent, desk, worth_a_turn)
            return False
        return bool(worth_a_turn or agent.unread > len(letters) if wakes else letters)

    def _report_runaway(self, agent: Agent, desk: Desk, letters: Sequence[Letter]) -> None:
        if not desk.brake.reported:
            desk.brake.reported = True
            others = " and ".join(dict.fromkeys(each.sender for each in letters))
            self._mail.notify(
                self._agents.human(),
                f"{agent.full_name} has answered {others} {desk.brake.rounds} times in a row with "
                f"no file edited, so its mail is being slowed. Write to @{agent.full_name} to let "
                f"it go on, or end it with `hcom kill {agent.full_name}`.",
            )
            self._store.announce(SESSIONS)

    # Waiting for mail

    def hold(self, caller: Caller, session: Session, seconds: float, limit: int) -> str:
        """Keep a finished turn waiting for mail, unless a courier takes over."""
        desk = self.desk(session)

        def check() -> tuple[str] | None:
            return ("",) if desk.courier else self._found(session, Occasion.TURN_END, limit)

        desk.held = True
        try:
            found = self._wait(caller, session, check, caller.deadline(seconds))
        finally:
            desk.held = False
        return found[0] if found else ""

    def _found(self, session: Session, way: Occasion, limit: int) -> tuple[str] | None:
        words = self.offer(session, way, limit)
        return (words,) if words else None

    def attach(self, caller: Caller, session: Session, route: Route) -> bool:
        """Make the caller its courier, for as long as its connection lasts, unless it has one."""
        with self._store.lock:
            desk = self.desk(session)
            if not desk.courier:
                desk.courier, desk.route, desk.asked_to_arm = caller.waiter, route, False
                caller.holdings.callback(self._courier_left, desk)
                self.stands(session)
                self._store.announce(SESSIONS, inbox(session.agent))
            return desk.courier is caller.waiter

    def collect(self, caller: Caller, session: Session) -> Batch | None:
        """The courier's next batch, or None once the agent has stopped."""
        return self._wait(caller, session, lambda: self._batch(session), math.inf)

    def _batch(self, session: Session) -> Batch | None:
        desk = self.desk(session)
        agent, now = self._sessions.agent(session), time.monotonic()
        if desk.status != WAITING or desk.offer or agent.unread <= desk.ignored_at:
            return None
        if not (route := desk.route) or now < _paced(desk):
            return None
        if route.doorbell:
            words = model_text.DOORBELL if self._due(agent, desk, wakes=True) else ""
            desk.offer = Offer(None, Occasion.COURIER) if words else None
        else:
            words = self.offer(session, Occasion.COURIER, route.limit)
        if not desk.offer:
            return None
        desk.paced_until = max(desk.paced_until, now) + route.interval
        self._store.announce(SESSIONS)
        letters = desk.offer.lease.letters if desk.offer.lease else []
        return Batch(
            words, list(dict.fromkeys(each.sender for each in letters)), session.session_id
        )

    def _courier_left(self, desk: Desk) -> None:
        with self._store.lock:
            desk.courier, desk.courier_due = None, time.monotonic() + COURIER_WAIT_S
            self._store.announce(SESSIONS)

    def _wait(
        self, caller: Caller, session: Session, check: Callable[[], T | None], deadline: float
    ) -> T | None:
        """Until `check` finds something, looking again whenever a delay runs out."""
        with self._store.lock:
            desk = self.desk(session)

        def delays() -> tuple[float, float]:
            return desk.brake.opens_at, _paced(desk)

        while self._sessions.is_live(session) and (now := time.monotonic()) < deadline:
            known = delays()
            found = self._store.wait(
                caller.waiter,
                [inbox(session.agent)],
                lambda: not self._sessions.is_live(session) or check() or delays() != known,  # noqa: B023
                min([deadline, *(each for each in known if each > now)]),
            )
            if found and not isinstance(found, bool):
                return found
        return None


def _paced(desk: Desk) -> float:
    """When the route may carry another batch."""
    return desk.paced_until - desk.route.burst * desk.route.interval if desk.route else 0.0
