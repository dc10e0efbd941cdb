"""When an agent may be handed mail, and whether it has got it. There is no input or output here.

Mail is only ever offered, one offer at a time. A busy agent gets it in a hook's answer, and an idle
one through its courier. What the tool does next settles the offer, by `FATES`: the mail is
delivered, or it goes back to wait for the next chance. An idle agent that ignores an offer is not
tried again until it has new mail or a prompt. Its status follows its hooks, by `STATUSES`.

Text that a courier gave to a tool cannot be taken back: behind an open menu it waits in the tool's
queue. So after a silence the courier carries no more mail, and only rings, until a prompt comes.

Times are the caller's, on the monotonic clock.
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

import msgspec

from hcom import text
from hcom.agents.records import Status
from hcom.sessions.loop_guard import LoopGuard
from hcom.tools.events import HookEvent, HookKind

# An idle tool takes its courier's text within a second, or not at all.
CONFIRM_WAIT_S = 8.0
# A courier starts beside the hook that makes its agent idle, and may be a little later.
COURIER_WAIT_S = 2.0


class Route(msgspec.Struct, frozen=True):
    """What a courier can carry, as `tools.courier.batches` describes."""

    limit: int
    doorbell: bool
    burst: int
    interval: float
    patience: float = 0.0
    unsafe: str = ""


class Offer(Enum):
    MID_TURN = auto()  # In the answer of a hook within a turn.
    TURN_END = auto()  # In the answer that asks a finished turn to go on.
    CARRIED = auto()  # A courier is giving it to the tool as a prompt.
    DOORBELL = auto()  # A courier is starting a turn, and holds no mail.


class Sign(Enum):
    """What a tool does after an offer."""

    WENT_ON = auto()
    CUT_SHORT = auto()
    OWN_PROMPT = auto()  # One that the tool made up itself.
    PERSONS_PROMPT = auto()
    MAIL_PROMPT = auto()
    SILENCE = auto()


class Fate(Enum):
    OPEN = auto()
    DELIVERED = auto()
    # The offer is over. Mail that a prompt has shown is delivered by its ids, and the rest waits.
    WITHDRAWN = auto()


class Obstacle(Enum):
    """What keeps mail from an idle agent."""

    IGNORED = auto()
    NO_COURIER = auto()
    SLOWED = auto()


# For each offer: the signs that deliver it, and those that withdraw it. Any other leaves it open.
FATES: dict[Offer, tuple[set[Sign], set[Sign]]] = {
    Offer.MID_TURN: (set(Sign) - {Sign.SILENCE}, {Sign.SILENCE}),
    Offer.TURN_END: (
        {Sign.WENT_ON, Sign.OWN_PROMPT},
        {Sign.CUT_SHORT, Sign.PERSONS_PROMPT, Sign.MAIL_PROMPT, Sign.SILENCE},
    ),
    Offer.CARRIED: (set(), {Sign.MAIL_PROMPT, Sign.SILENCE}),
    Offer.DOORBELL: (set(), {Sign.OWN_PROMPT, Sign.PERSONS_PROMPT, Sign.MAIL_PROMPT, Sign.SILENCE}),
}
# For each hook: the status that it leads to and, for a hook that can be late, the only one that
# it may change.
STATUSES: dict[HookKind, tuple[Status, Status | None]] = {
    HookKind.START: (Status.WAITING, Status.INACTIVE),
    HookKind.PROMPT: (Status.THINKING, None),
    HookKind.RESPONDING: (Status.RESPONDING, Status.THINKING),
    HookKind.BEFORE_TOOL: (Status.EXECUTING, None),
    HookKind.BLOCKED: (Status.BLOCKED, None),
    HookKind.UNBLOCKED: (Status.EXECUTING, Status.BLOCKED),
    HookKind.AFTER_TOOL: (Status.THINKING, None),
    HookKind.TURN_END: (Status.WAITING, None),
    HookKind.INTERRUPTED: (Status.WAITING, None),
}
_SUBAGENT_STATUSES = STATUSES | {HookKind.START: (Status.THINKING, None)}


def _sign(event: HookEvent, carries_mail: bool) -> Sign | None:
    if event.kind in (HookKind.END, HookKind.TOOL_RAN):  # Neither shows that the model has read.
        return None
    if event.kind is not HookKind.PROMPT:
        return Sign.CUT_SHORT if event.kind is HookKind.INTERRUPTED else Sign.WENT_ON
    if carries_mail:
        return Sign.MAIL_PROMPT
    return Sign.PERSONS_PROMPT if event.by_person else Sign.OWN_PROMPT


@dataclass
class HandoverMachine:
    """One live agent. Others read its fields, and change them only through its methods."""

    status: Status
    # When it last became idle or busy.
    since: float
    detail: str = ""
    is_subagent: bool = False
    offer: Offer | None = None
    # None while it has no courier.
    route: Route | None = None
    guard: LoopGuard = field(default_factory=LoopGuard)
    _offered_at: float = 0.0
    _patience: float = CONFIRM_WAIT_S
    _courier_left_at: float = -math.inf
    _hook_waits: bool = False
    _asked_for_courier: bool = False
    _delegations: int = 0
    # Its unread count when it ignored an offer.
    _ignored_at: int = 0
    _may_be_queued: bool = False
    # When the route's allowance will be whole again.
    _paced_until: float = 0.0

    @property
    def is_idle(self) -> bool:
        return self.status is Status.WAITING

    @property
    def is_delegating(self) -> bool:
        """Whether its hooks may be a subagent's, so that mail in their answers would go astray."""
        return self._delegations > 0

    @property
    def may_ask_for_courier(self) -> bool:
        return not (self.route or self._asked_for_courier)

    @property
    def way_to_wake(self) -> Offer:
        rings = self._may_be_queued or (self.route and self.route.doorbell)
        return Offer.DOORBELL if rings else Offer.CARRIED

    def hear(self, event: HookEvent, carries_mail: bool, now: float) -> Fate:
        kind = event.kind
        if kind is HookKind.PROMPT:
            self._ignored_at, self._may_be_queued = 0, False
        statuses = _SUBAGENT_STATUSES if self.is_subagent else STATUSES
        if kind in statuses and statuses[kind][1] in (None, self.status):
            self.become(statuses[kind][0], now, text.one_line(event.detail))
        if event.delegates:
            step = 1 if kind is HookKind.BEFORE_TOOL else -1
            self._delegations = max(self._delegations + step, 0)
        elif kind in (HookKind.PROMPT, HookKind.TURN_END, HookKind.INTERRUPTED):
            self._delegations = 0
        if event.edits or (event.by_person and not carries_mail):
            self.guard.release()
        return self._settle(_sign(event, carries_mail))

    def tick(self, now: float, unread: int) -> Fate:
        if not (self.is_idle and now >= self._offer_lapses()):
            return Fate.OPEN
        self._ignored_at = unread
        self._may_be_queued |= self.offer is Offer.CARRIED
        return self._settle(Sign.SILENCE)

    def _settle(self, sign: Sign | None) -> Fate:
        delivers, withdraws = FATES[self.offer] if self.offer else ((), ())
        if sign not in (*delivers, *withdraws):
            return Fate.OPEN
        self.offer = None
        return Fate.DELIVERED if sign in delivers else Fate.WITHDRAWN

    def become(self, status: Status, now: float, detail: str = "") -> None:
        if (status is Status.WAITING) != self.is_idle or self.status is Status.INACTIVE:
            self.since = now
        self.status, self.detail = status, detail

    def offered(self, offer: Offer, now: float) -> None:
        self.offer, self._offered_at = offer, now
        if offer is Offer.TURN_END:
            self.become(Status.THINKING, now)
        elif offer is not Offer.MID_TURN and self.route:
            self._paced_until = max(self._paced_until, now) + self.route.interval

    def asked_for_courier(self, now: float) -> None:
        """The model is asked to start a courier, and is not asked again until one has come."""
        self._asked_for_courier = True
        self.become(Status.THINKING, now)

    def doubt_queue(self) -> None:
        """An earlier daemon's courier may have given the tool mail that still waits there."""
        self._may_be_queued = True

    def courier_came(self, route: Route) -> None:
        self.route, self._asked_for_courier = route, False
        self._patience = max(CONFIRM_WAIT_S, route.patience)

    def courier_left(self, now: float) -> None:
        self.route, self._courier_left_at = None, now

    def set_hook_waiting(self, waits: bool) -> None:
        self._hook_waits = waits

    def may_wake(self, now: float, unread: int) -> bool:
        ready = self.is_idle and not self.offer and unread > self._ignored_at
        return ready and now >= self._route_opens()

    def obstacle(self, now: float) -> Obstacle | None:
        if not self.is_idle:
            return None
        if self._ignored_at:
            return Obstacle.IGNORED
        if not (self.route or self._hook_waits) and now >= self._courier_due():
            return Obstacle.NO_COURIER
        return Obstacle.SLOWED if now < self.guard.opens_at and self.guard.reported else None

    def delays(self) -> tuple[float, float]:
        """The times at which mail that is being held back may go."""
        return self.guard.opens_at, self._route_opens()

    def next_tick(self, now: float) -> float:
        due = self._courier_due(), self.guard.opens_at, self._offer_lapses()
        return min((each for each in due if each > now), default=math.inf)

    def _courier_due(self) -> float:
        return max(self.since, self._courier_left_at) + COURIER_WAIT_S

    def _offer_lapses(self) -> float:
        return max(self._offered_at, self.since) + self._patience if self.offer else math.inf

    def _route_opens(self) -> float:
        return self._paced_until - self.route.burst * self.route.interval if self.route else 0.0
