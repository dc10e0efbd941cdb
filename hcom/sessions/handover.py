"""Carries out what each agent's `HandoverMachine` decides: leases mail, frames it, and waits.

Acknowledgements travel with other mail, and start no turn. All but the waits run under the store's
lock.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from hcom import model_text, tools
from hcom.agents.records import Status
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.chat.letters import Letter
from hcom.chat.mail import Lease, Mail, inbox
from hcom.chat.records import Message
from hcom.chat.short_ids import cited
from hcom.config import keys
from hcom.errors import HcomError
from hcom.eventlog.log import StoredEvent
from hcom.eventlog.records import Act
from hcom.ipc.caller import Caller
from hcom.platform.waiting import Waiter
from hcom.sessions import prompts
from hcom.sessions.attachments import AgentFiles
from hcom.sessions.delegation import AWAITING, RESULT_WAIT_S, SIGN_WAIT_S, Delegation
from hcom.sessions.doubted_mail import DoubtedMail
from hcom.sessions.dropped_mail import DroppedMail
from hcom.sessions.handover_machine import Fate, HandoverMachine, Obstacle, Offer, Route
from hcom.sessions.loop_guard import TRIGGER, LoopGuard
from hcom.sessions.mail_at_risk import MailAtRisk
from hcom.sessions.records import UNWAKEABLE
from hcom.sessions.registry import Sessions
from hcom.sessions.table import SESSIONS
from hcom.sessions.turn_origin import TurnOrigin
from hcom.store import Store
from hcom.store.signals import Signal, attempted
from hcom.tools import transcripts
from hcom.tools.events import API_ERROR, UNREADABLE, HookEvent, HookKind
from hcom.tools.session import Session

T = TypeVar("T")
# How far into a backlog to look for mail that is worth a turn.
LOOK_AHEAD = 200
# How far back in a transcript to look for the mail that began a turn.
LOOK_BACK = 200
# A first prompt that is one of the tool's own commands starts no turn, and fires no hook.
FIRST_PROMPT_S = 60.0
_OF_A_TURN = (HookKind.PROMPT, HookKind.TURN_END, HookKind.INTERRUPTED)
# Codex may hand a result to its model only once that asks for it.
_RESULTS_ARE_IN = (
    "Your subagents have ended. If you lack their results, get them with your tool for waiting on "
    "agents. Then finish the request that you started them for."
)


@dataclass
class LiveAgent:
    machine: HandoverMachine
    # When its last hook came, by the wall clock, as the tool's own files tell time.
    heard: float
    # The last status shown. The stored one lags behind it while the disk is full.
    shown: Status
    dropped: DroppedMail
    lease: Lease | None = None
    courier: Waiter | None = None
    origin: TurnOrigin = field(default_factory=TurnOrigin)
    delegation: Delegation = field(default_factory=Delegation)
    # While it has a request open: the tool that this is about. Its status is then `blocked`.
    asking: str | None = None


@dataclass
class Handover:
    _store: Store
    _agents: Agents
    _mail: Mail
    _sessions: Sessions
    _files: AgentFiles
    _live: dict[int, LiveAgent] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._doubted = DoubtedMail(self._store, self._mail, self._sessions)
        # For each message that a tool had dropped when its agent stopped.
        self.lost = Signal[[Agent, int]]()
        self._at_risk = MailAtRisk(self._store, self._agents, self._sessions, self.lost)
        # After each hook. Then, for a turn that mail began, with those messages and its last words.
        self.heard = Signal[[Session, HookEvent]]()
        self.turn_ended = Signal[[Session, Sequence[int], str]]()
        for session in self._sessions.live():
            self.of(session).origin.doubt()
            self._at_risk.restore(session, self.of(session).dropped)
            if self._sessions.agent(session).unread:
                self.of(session).machine.doubt_queue()

    def of(self, session: Session) -> LiveAgent:
        if session.agent in self._live:
            return self._live[session.agent]
        agent = self._sessions.agent(session)
        status = Status.WAITING if agent.detail.startswith(AWAITING) else Status(agent.status)
        detail = "" if status is Status.WAITING else agent.detail
        machine = HandoverMachine(status, time.monotonic(), detail, bool(session.parent))
        tool = tools.find(session.tool)  # Its package may have gone while no daemon ran.
        dropped = DroppedMail(bool(tool and tool.has("events") and tool.events.drops_whole_turns))
        # Hooks may have been missed while no daemon ran, so probes look back to its last status.
        live = LiveAgent(machine, agent.since, status, dropped)
        return self._live.setdefault(agent.id, live) if agent.live else live

    def is_delegating(self, agent: Agent) -> bool:
        """Whether a call in its name may be a subagent's, which must not take its mail."""
        live = self._live.get(agent.id)
        return live is not None and live.machine.is_delegating

    def is_about_to_work(self, agent: Agent) -> bool:
        """A tool says that it has started, and waits, a moment before it takes its first prompt."""
        session = self._sessions.table.live.get(agent.id)
        if not (session and session.has_first_prompt):
            return False
        return time.monotonic() < self.of(session).machine.since + FIRST_PROMPT_S

    def observe(self, entry: StoredEvent, act: Act) -> None:
        if isinstance(act, Message) and act.intent != "ack" and entry.actor in self._live:
            self._live[entry.actor].machine.guard.has_written = True

    def on_stop(self, agent: Agent) -> None:
        if live := self._live.pop(agent.id, None):
            self._carry_out(live, Fate.WITHDRAWN)
            if not (session := self._sessions.table.of_agent(agent.id)):
                return
            self._at_risk.on_stop(session, live.dropped)
            if parent := self._sessions.table.live.get(session.parent):
                self._subagent_ended(parent, has_finished=live.machine.is_idle)

    def _subagent_ended(self, parent: Session, *, has_finished: bool) -> None:
        live, now = self.of(parent), time.monotonic()
        delegation, at_rest = live.delegation, live.machine.is_idle
        if not has_finished:
            delegation.words = ""  # What it last said promised a result that will not come.
        if tools.get(parent.tool).events.takes_up_results:
            if has_finished or live.origin.put_off:
                wait = RESULT_WAIT_S if has_finished else SIGN_WAIT_S
                delegation.expect_result(now + wait, at_rest=at_rest)
        elif at_rest and not self._has_subagents(parent) and self._owes_an_answer(parent):
            delegation.expect_result(now + RESULT_WAIT_S, at_rest=True)
            self._mail.notify(self._sessions.agent(parent), _RESULTS_ARE_IN)
        self._store.announce(SESSIONS)

    def _owes_an_answer(self, session: Session) -> bool:
        asked = self._store.all("SELECT event FROM open_requests WHERE agent = ?", session.agent)
        return any(each in self.of(session).origin.put_off for (each,) in asked)

    def _has_subagents(self, session: Session, running: Sequence[str] | None = None) -> bool:
        if tools.get(session.tool).has("subagent_calls"):  # Those end with their parent's call.
            return False
        children = self._sessions.children(session.agent)
        return any(running is None or each.subagent in running for each in children)

    def _is_awaiting(self, session: Session, running: Sequence[str] | None = None) -> bool:
        """Whether a subagent is at work, or its result is still to be taken up."""
        expects = self.of(session).delegation.is_expecting
        return not session.parent and (expects or self._has_subagents(session, running))

    def _end_turn(self, session: Session, event: HookEvent, began_by: Sequence[int]) -> None:
        """The answer of a turn that started a subagent is that of the turn which has its result."""
        live = self.of(session)
        began_one, live.delegation.began_one = live.delegation.began_one, False
        if not self._is_awaiting(session, event.running_subagents):
            self._answer(session, [*live.origin.put_off, *began_by], event.last_words)
            live.origin.put_off = ()
        elif event.kind is HookKind.TURN_END and (began_one or not began_by):
            live.origin.put_off = [*live.origin.put_off, *began_by]
            live.delegation.words = event.last_words
        else:
            self._answer(session, began_by, event.last_words)

    def _answer(self, session: Session, began_by: Sequence[int], words: str) -> None:
        if began_by and words.strip():
            self.turn_ended.send(session, began_by, words)

    def hear(self, session: Session, event: HookEvent) -> bool:
        """Settle mail and status after a hook. Returns whether it is a prompt made of mail."""
        live = self.of(session)
        carried = model_text.confirmed(event.prompt) if event.kind is HookKind.PROMPT else []
        if carried:
            self._mail.mark_delivered(self._sessions.agent(session), carried)
        live.heard = time.time()
        began_by = live.origin.hear(event, carried, was_idle=live.machine.is_idle)
        live.dropped.hear(event.kind)
        fate = live.machine.hear(event, bool(carried), time.monotonic())
        if fate is Fate.DELIVERED:
            self._at_risk.save(session, live.dropped)
        self._carry_out(live, fate, carried)
        if not live.lease:  # What is still on offer is unread, and so is not forgotten anyway.
            self._at_risk.save(session, live.dropped)
        self.heard.send(session, event)
        live.delegation.hear(event, time.monotonic())
        if event.kind is HookKind.START and (parent := self._live.get(session.parent)):
            parent.delegation.started(at_rest=parent.machine.is_idle)
        if event.kind in (HookKind.TURN_END, HookKind.INTERRUPTED):
            self._end_turn(session, event, began_by)  # Before it is seen to go idle with no answer.
        if session.has_first_prompt and event.kind in _OF_A_TURN:
            session.has_first_prompt = False
            attempted(self._sessions.table.save, session)
        self.show(session)
        if event.kind is HookKind.INTERRUPTED and event.detail.startswith(API_ERROR):
            self._agents.record(self._sessions.agent(session), "failed", live.machine.detail)
        return bool(carried)

    def show_asking(self, session: Session, tool: str | None) -> None:
        self.of(session).asking = tool
        self.show(session)

    def tick(self, session: Session) -> float:
        """Act on what is overdue for an idle agent. Returns when to look again."""
        live, now = self.of(session), time.monotonic()
        self._carry_out(live, live.machine.tick(now, self._sessions.agent(session).unread))
        if now >= live.delegation.lapses:
            live.delegation.give_up()
        if live.origin.put_off and not self._is_awaiting(session):
            put_off, live.origin.put_off = live.origin.put_off, ()
            self._answer(session, put_off, live.delegation.words)
        self.show(session)
        lapses = live.delegation.lapses if live.delegation.is_expecting else math.inf
        return min(live.machine.next_tick(now), lapses)

    def _carry_out(self, live: LiveAgent, fate: Fate, carried: Sequence[int] = ()) -> None:
        if fate is not Fate.OPEN and (lease := live.lease):
            live.lease = None
            try:
                if fate is Fate.DELIVERED:
                    lease.confirm()
                elif not carried:
                    live.dropped.withdraw(prompts.mark(lease.letters))
            finally:
                lease.release()

    def report_readiness(self, session: Session, obstacle: str = "") -> None:
        """For tools that fire no hook before their first prompt."""
        if session.ready:
            return
        machine, now = self.of(session).machine, time.monotonic()
        if obstacle:
            machine.become(Status.INACTIVE, now, f"{UNWAKEABLE}{obstacle}")
        else:
            session.ready = True
            self._sessions.table.save(session)
            machine.become(Status.WAITING, now)
        self.show(session)

    def show(self, session: Session) -> None:
        """Publish the machine's status, and wake those who wait for it to turn idle or busy."""
        live, agent = self.of(session), self._sessions.agent(session)
        machine, waking = live.machine, tools.get(session.tool).waking
        match machine.obstacle(time.monotonic()):
            case Obstacle.IGNORED:
                why = f"{UNWAKEABLE}{waking.why_ignored}"
            case Obstacle.NO_COURIER:
                why = f"{UNWAKEABLE}{waking.why_unwakeable(session)}"
            case Obstacle.SLOWED:
                why = "slowed: agents have been answering each other without end"
            case None:
                why = ""
        changed, live.shown = {live.shown, machine.status}, machine.status
        if len(changed) > 1 and changed & {Status.WAITING, Status.INACTIVE}:
            self._store.announce(SESSIONS, inbox(agent.id))
        if live.asking is None:
            awaits = machine.is_idle and bool(live.origin.put_off or self._is_awaiting(session))
            detail = "; ".join(filter(None, (AWAITING * awaits, machine.detail, why)))
            self._agents.set_status(agent, Status.EXECUTING if awaits else machine.status, detail)
        else:
            self._agents.set_status(agent, Status.BLOCKED, live.asking)

    def offer(self, session: Session, how: Offer, limit: int) -> str:
        """The next mail, framed to fit `limit` as the tool measures text, or ''."""
        live, agent = self.of(session), self._sessions.agent(session)
        machine, now = live.machine, time.monotonic()
        if machine.offer or not self._is_due(agent, machine, wakes=how is not Offer.MID_TURN):
            return ""
        if how is Offer.DOORBELL:
            machine.offered(how, now)
            return model_text.DOORBELL
        settings, tool = self._sessions.settings(session), tools.get(session.tool)
        size, room, mcp = tool.events.size, limit - prompts.FRAME_SIZE, tool.has_mcp(session)
        waiting = self._mail.peek(agent, settings[keys.MAX_MESSAGES_PER_DELIVERY])
        waiting = self._files.previewed(session, waiting)
        is_escaped = tool.events.escapes_angles and how is not Offer.CARRIED
        angles = prompts.about_angles(waiting, mcp=mcp) if is_escaped else ""
        for_hints = room - prompts.MIN_ROOM - size(angles)
        hints = prompts.setting("hints", settings[keys.HINTS], for_hints, size)
        hints = "\n".join(filter(None, (angles, hints)))
        unsafe = machine.route.unsafe if machine.route and how is Offer.CARRIED else ""
        if unsafe and any(unsafe in each for each in (hints, *map(Letter.render, waiting))):
            return self.offer(session, Offer.DOORBELL, limit)
        room = max(room - size(hints), prompts.MIN_ROOM)
        live.lease = lease = self._mail.take(agent, prompts.fitting(waiting, room, size))
        if not lease:
            return ""
        machine.offered(how, now)
        live.origin.offered(how, [letter.event_id for letter in lease.letters])
        if how is not Offer.CARRIED:  # No tool drops a courier's own prompt.
            live.dropped.gave(prompts.mark(lease.letters), lease.letters)
        machine.guard.count(self._for_the_guard(lease.letters), now)
        if how is Offer.TURN_END:
            self.show(session)
        remaining = agent.unread - len(lease.letters)
        return prompts.frame(
            self._files.placed(session, lease.letters), room, remaining, hints, size, mcp=mcp
        )

    def look_for_doubted(self, session: Session, *, last_time: bool = False) -> None:
        """Doubted mail, and a turn's doubted origin. It reads a transcript: not under the lock."""
        with self._store.lock:
            origin = self.of(session).origin
        if origin.needs_proof:
            with contextlib.suppress(HcomError, *UNREADABLE):
                entries = transcripts.read_last("", session, LOOK_BACK)
                with self._store.lock:
                    origin.read(entries)
        if found := self._doubted.look_for(session, last_time=last_time):
            with self._store.lock:
                dropped = self.of(session).dropped
                for letter in found:  # A transcript keeps what its tool has dropped, too.
                    dropped.gave(f"[{cited(letter.event_id, letter.short_id)}", [letter])
                self._at_risk.save(session, dropped)
            agent = self._sessions.agent(session)
            self._mail.mark_delivered(agent, [letter.event_id for letter in found])

    def look_for_dropped(self, session: Session, prompt: str) -> None:
        """Before a prompt is heard. This reads a transcript, so it is not for under the lock."""
        events = tools.get(session.tool).events
        with self._store.lock:
            live = self.of(session)
            if not live.machine.is_idle and (events.prompts_early or model_text.confirmed(prompt)):
                return  # The same turn goes on.
        if prompts.PRIMER_MARK in live.dropped.settle(partial(events.has_dropped, session)):
            session.primed = False

    def repeat(self, session: Session, limit: int) -> str:
        """Mail that the tool has dropped, framed as by `offer`. New mail keeps half the room."""
        dropped, tool = self.of(session).dropped, tools.get(session.tool)
        if not dropped.letters:
            return ""
        size, mcp = tool.events.size, tool.has_mcp(session)
        letters = self._files.placed(session, dropped.letters)
        angles = prompts.about_angles(letters, mcp=mcp) if tool.events.escapes_angles else ""
        room = limit // 2 - prompts.FRAME_SIZE - size(angles)
        if room < prompts.MIN_ROOM:
            return ""
        count = prompts.fitting(letters, room, size)
        dropped.gave(prompts.mark(letters[:count]), dropped.letters[:count])
        del dropped.letters[:count]
        return prompts.frame(letters[:count], room, len(dropped.letters), angles, size, mcp=mcp)

    def _is_due(self, agent: Agent, machine: HandoverMachine, *, wakes: bool) -> bool:
        letters = self._mail.peek(agent, LOOK_AHEAD) if agent.unread and agent.live else []
        if not letters:  # Mail that is unread may still be held back, after a restore.
            return False
        worth_a_turn = [each for each in letters if each.intent != "ack"]
        if worth_a_turn and machine.guard.holds(self._for_the_guard(letters), time.monotonic()):
            self._report_runaway(agent, machine.guard, worth_a_turn)
            return False
        return bool(worth_a_turn or agent.unread > len(letters) if wakes else letters)

    def _for_the_guard(self, letters: Sequence[Letter]) -> Iterator[Letter]:
        """A trigger sends as its owner, but no person is behind each of its texts.

        Each is read from the store again, so only once the guard looks at it.
        """
        return (
            replace(each, sender_kind=TRIGGER) if self._mail.is_from_a_trigger(each) else each
            for each in letters
        )

    def _report_runaway(self, agent: Agent, guard: LoopGuard, letters: Sequence[Letter]) -> None:
        if not guard.reported:
            guard.reported = True
            others = " and ".join(dict.fromkeys(each.sender for each in letters))
            self._mail.notify_human(
                f"{agent.full_name} has answered {others} {guard.rounds} times in a row with "
                f"no file edited, so its mail is being slowed. Write to @{agent.full_name} to let "
                f"it go on, or end it with `hcom kill {agent.full_name}`.",
            )
            self._store.announce(SESSIONS)

    def hold(self, caller: Caller, session: Session, seconds: float, limit: int) -> str:
        """Keep a finished turn waiting for mail, unless a courier takes over."""
        live = self.of(session)

        def check() -> tuple[str] | None:
            words = "" if live.courier else self.offer(session, Offer.TURN_END, limit)
            return (words,) if words or live.courier else None

        live.machine.set_hook_waiting(True)
        try:
            found = self._wait(caller, session, check, caller.deadline(seconds))
        finally:
            live.machine.set_hook_waiting(False)
        return found[0] if found else ""

    def attach(self, caller: Caller, session: Session, route: Route) -> bool:
        """Make the caller its courier, for as long as its connection lasts, unless it has one."""
        with self._store.lock:
            live = self.of(session)
            if not live.courier:
                live.courier = caller.waiter
                live.machine.courier_came(route)
                caller.holdings.callback(self._courier_left, live)
                self.report_readiness(session)
                self._store.announce(SESSIONS, inbox(session.agent))
            return live.courier is caller.waiter

    def collect(self, caller: Caller, session: Session) -> tuple[str, list[str], str] | None:
        """The courier's next text, its senders and the session's id; None once it has stopped."""

        def check() -> tuple[str, list[str], str] | None:
            live, unread = self.of(session), self._sessions.agent(session).unread
            route = live.machine.route
            if not (route and live.machine.may_wake(time.monotonic(), unread)):
                return None
            if not (words := self.offer(session, live.machine.way_to_wake, route.limit)):
                return None
            self._store.announce(SESSIONS)
            senders = (letter.sender for letter in (live.lease.letters if live.lease else ()))
            return words, list(dict.fromkeys(senders)), session.session_id

        return self._wait(caller, session, check, math.inf)

    def _courier_left(self, live: LiveAgent) -> None:
        with self._store.lock:
            live.courier = None
            live.machine.courier_left(time.monotonic())
            self._store.announce(SESSIONS)

    def _wait(
        self, caller: Caller, session: Session, check: Callable[[], T | None], deadline: float
    ) -> T | None:
        """Until `check` finds something, looking again whenever a delay runs out."""
        with self._store.lock:
            delays = self.of(session).machine.delays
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
