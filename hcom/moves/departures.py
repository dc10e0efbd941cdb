"""The source's side of a move. Each has a thread, which reports to the machine what happens."""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from hcom import ipc, text, tools
from hcom.agents.records import Status
from hcom.agents.registry import Agents
from hcom.agents.table import SYSTEM, Agent
from hcom.board.folders import Location
from hcom.board.parts import Board
from hcom.board.records import MAX_MARKS
from hcom.board.repository_marks import PATH
from hcom.chat.mail import Mail, inbox
from hcom.config import ConfigFile, keys
from hcom.devices.calls import Calls, DeviceCall, NoAnswer, in_words
from hcom.devices.registry import Devices
from hcom.errors import HcomError, NotFound
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE, MAX_SHORT
from hcom.files.loans import Loans
from hcom.git import snapshots
from hcom.git.worktrees import FOLDER
from hcom.ipc.caller import Caller, Origin
from hcom.moves import parcel, records, restraining, workplace
from hcom.moves.belongings import Belongings
from hcom.moves.machine import AT_SOURCE, UNDECIDED, ArrivalState, Effect, Happening, MoveState
from hcom.moves.records import Booking, Delivering, Move, Traveller
from hcom.moves.table import MOVES, Departure, MoveTable, in_background
from hcom.platform.waiting import Cancelled, Waiter
from hcom.sessions.handover import Handover
from hcom.sessions.options import to_carry_on
from hcom.sessions.registry import Sessions
from hcom.sessions.table import SESSIONS
from hcom.store import Store
from hcom.tools.arguments import Arguments
from hcom.tools.launching import NO_TURN
from hcom.tools.session import Environ, Session

Q = TypeVar("Q")
A = TypeVar("A")

# Seconds awake for which the target may be silent, as while a laptop finds its network again.
SILENCE_S, RETRY_S = 30.0, 0.5
# A tool writes its last words down a moment after its turn's hook.
SETTLED_S, MAX_SETTLING_S = 0.4, 5.0
_CHANGED_MEANWHILE = "Its old working tree changed during the move. Those changes stayed behind."


@dataclass(eq=False)
class Departures:
    table: MoveTable[Departure]
    _config: ConfigFile
    _store: Store
    _events: EventLog
    _devices: Devices
    _calls: Calls
    _loans: Loans
    _agents: Agents
    _mail: Mail
    _board: Board
    _sessions: Sessions
    _handover: Handover
    _belongings: Belongings
    # Ends a session's process, and closes its pane.
    _end_process: Callable[[Session], object]
    _waiters: dict[str, Waiter] = field(default_factory=dict)

    def start(self) -> None:
        """Call off what an earlier daemon left undecided, and finish what it decided."""
        for record in list(self.table.open.values()):
            self._fail(record, f"hcom restarted on {self._devices.own_name}. Try again.")
            in_background(self._tidy, record)

    def movable(self, name: str) -> Session:
        session = self._sessions.named(name)
        agent = self._sessions.agent(session)
        if session.parent:
            raise HcomError(f"{agent.full_name} is a subagent. Move or fork its parent.")
        _ = tools.get(session.tool).moving  # Raises if this tool's sessions cannot move.
        if not session.session_id:
            raise HcomError(NO_TURN)
        return session

    def begin(self, booking: Booking, environ: Environ) -> Move:
        """`environ` is for running the agent's tool here. It is neither stored nor sent."""
        with self._store.lock:
            if known := self.table.get(booking.id):
                return self._shown(known)
            session = self.movable(booking.order.agent)
            for failed in self._sessions.table.ended_with_id(session.session_id):
                if failed.agent > session.agent and not failed.ready:  # Its mail is this one's.
                    self._mail.held.resumed(*map(self._sessions.agent, (failed, session)))
            if not booking.order.copy and (under_way := self._of(session.agent)):
                shown = self._shown(under_way)
                raise HcomError(f"{shown.agent} is already on its way to {shown.target}.")
            record = Departure(booking, session)
            with self.table.changing(record):
                self._waiters[booking.id] = Waiter()
            in_background(self._work, record, environ)
            return self._shown(record)

    def follow(self, waiter: Waiter, move_id: str, seen: MoveState | None, deadline: float) -> Move:
        record = self._known(move_id)
        self._store.wait(waiter, [MOVES], lambda: _state_of(record) is not seen, deadline)
        return self._shown(record)

    def cancel(self, move_id: str) -> Move:
        """It is too late once the agent has been handed over."""
        record = self._known(move_id)
        self._fail(record, "the move was called off.")
        return self._shown(record)

    def recent(self) -> list[Move]:
        return [self._shown(record) for record in self.table.newest()]

    def last_folder(self, name: str) -> str:
        """Where an agent of this name worked before it moved away, or ''."""
        gone = (each for each in self.table.newest() if each.state is MoveState.DONE)
        agents = (self._sessions.agent(each.session) for each in gone)
        return next((each.directory for each in agents if each.name == name), "")

    # What the rest of hcom reports.

    def on_status(self, agent: Agent, status: Status) -> None:
        if not (record := self._of(agent.id)):
            return
        if record.state is MoveState.WAITING and status is Status.WAITING:
            self._mail.paused.add(agent.id)  # At once, or mail would start its next turn.
        elif record.state is not MoveState.WAITING and status is not Status.WAITING:
            self._fail(record, "it began another turn meanwhile. Try again.")

    def on_stop(self, agent: Agent) -> None:
        if record := self._of(agent.id):
            self._fail(record, "it was stopped meanwhile.")

    def on_confirmed(self, entry: StoredEvent, confirmed: records.MoveConfirmed) -> None:
        record = self.table.get(confirmed.move)
        if record and record.booking.target == entry.origin:
            self._happen(record, Happening.CONFIRMED)

    # The machine.

    def _happen(self, record: Departure, happening: Happening, cause: str = "") -> None:
        with self._store.lock:
            if not (step := AT_SOURCE.get((record.state, happening))):
                return
            with self.table.changing(record):
                record.state, record.cause = step.state, cause[: records.MAX_WORDS]
                if step.effect is Effect.HAND_OVER:
                    self._hand_over(record)
                elif step.effect is Effect.CALL_OFF:
                    self._call_off(record)

    def _fail(self, record: Departure, cause: str) -> None:
        self._happen(record, Happening.FAILED, cause)

    def _hand_over(self, record: Departure) -> None:
        booking, agent = record.booking, self._sessions.agent(record.session)
        # One that had stopped may have been resumed since.
        now = self._sessions.table.by_id(record.session.session_id)
        now = now and self._sessions.standing(now)
        if not record.report.agent or not now or now.agent != agent.id:
            raise HcomError("it was resumed meanwhile. Try again.")
        self._mail.mark_delivered(agent, record.notices)
        self._events.emit(
            records.Moved(
                move=booking.id,
                agent=agent.uid,
                device=booking.target,
                successor=record.report.agent,
            )
        )
        self._sessions.give_up(now, f"it moved to {self._devices.name(booking.target)}")
        self._store.after_commit(lambda: self._mail.paused.discard(agent.id))

    def _call_off(self, record: Departure) -> None:
        self._events.emit(records.MoveCalledOff(move=record.booking.id))
        if waiter := self._waiters.get(record.booking.id):
            self._store.after_commit(waiter.cancel)
        if not record.booking.order.copy:
            self._store.after_commit(lambda: self._mail.paused.discard(record.session.agent))
            self._store.announce(inbox(record.session.agent))

    # The work, with no lock held.

    def _work(self, record: Departure, environ: Environ) -> None:
        try:
            self._travel(record, environ)
        except Cancelled:
            pass
        except Exception as error:
            try:
                self._fail(record, in_words(error))
            finally:  # Even with a full disk, where the next daemon calls it off.
                if not record.booking.order.copy:
                    self._mail.paused.discard(record.session.agent)
                    self._store.announce(inbox(record.session.agent))
        self._tidy(record)

    def _travel(self, record: Departure, environ: Environ) -> None:
        order = record.booking.order
        # Asked first, so that nobody waits for a turn only to hear that the tool is missing.
        self._ask(record, records.ANNOUNCE, self._traveller(record))
        if not order.copy:
            self._await_turns_end(record)
        self._happen(record, Happening.TURN_ENDED)
        packed = self._fingerprint(record, "before")
        delivering = self._pack(record, environ)
        while record.state in UNDECIDED:
            report = self._ask(record, records.DELIVER, delivering)
            record.report = report
            if report.state is ArrivalState.DROPPED:
                raise HcomError(report.cause)
            if report.state is not ArrivalState.FETCHING:
                self._happen(record, Happening.FETCHED)
            if report.state is (ArrivalState.ARRIVED if order.copy else ArrivalState.READY):
                if notes := self._last_notes(record, delivering, packed):
                    with self.table.changing(record):
                        record.notes = [*notes, *record.notes]
                self._happen(record, Happening.COPY_READY if order.copy else Happening.READY)

    def _last_notes(self, record: Departure, given: Delivering, packed: str) -> list[str]:
        """What is known only once the agent is ready there."""
        notes, target = [], self._devices.name(record.booking.target)
        if (work := given.work) and work.branch[:MAX_SHORT] != record.report.branch:
            notes.append(
                f"Its branch has a new name, as {text.one_line(work.branch)} is taken on {target}."
            )
        notes += filter(None, [record.report.missing_content])
        if packed != self._fingerprint(record, "after"):
            notes.append(_CHANGED_MEANWHILE)
        parse = tools.get(record.session.tool).launching.syntax.parse
        launched, kept = parse(record.session.args).options, parse(given.args).options
        if record.report.unrestrained:
            notes.append(record.report.unrestrained)
        elif mode := tuple(each for each in kept if each.subjects and each not in launched):
            notes += f"It goes on with {' '.join(Arguments(mode).words)}.", restraining.OTHERWISE
        return notes

    def _fingerprint(self, record: Departure, moment: str) -> str:
        """Of the working tree that it leaves, or ''. A tree that cannot be read gives no note."""
        with contextlib.suppress(HcomError):
            place, _ = self._place(record.session)
            if place.checkout and not record.booking.order.copy:
                return snapshots.fingerprint(place.top, self.table.scratch(record) / moment)
        return ""

    def _await_turns_end(self, record: Departure) -> None:
        session, seconds = record.session, record.booking.order.turn_wait

        def is_quiet() -> bool:
            if self._sessions.is_live(session) and record.state is MoveState.WAITING:
                machine = self._handover.of(session).machine
                if not machine.is_idle:
                    return False
                self._mail.paused.add(session.agent)
                if machine.offer or self._sessions.children(session.agent):
                    return False
            self._happen(record, Happening.TURN_ENDED)
            return True

        topics = [SESSIONS, inbox(session.agent)]
        waiter = self._waiters[record.booking.id]
        if not self._store.wait(waiter, topics, is_quiet, time.monotonic() + seconds):
            raise HcomError(
                f"its turn did not end in {text.duration(seconds)}. Wait longer with --turn-wait, "
                "or end the turn with `hcom interrupt`."
            )
        for _ in range(int(MAX_SETTLING_S / SETTLED_S)):
            before = _size(session.transcript)
            time.sleep(SETTLED_S)
            if _size(session.transcript) == before:
                break

    def _place(self, session: Session) -> tuple[Location, str]:
        agent = self._sessions.agent(session)
        if not os.path.isdir(agent.directory):
            raise HcomError(f"its folder, {agent.directory}, is gone.")
        return workplace.of(self._board, agent, session)

    def _traveller(self, record: Departure) -> Traveller:
        agent = self._sessions.agent(record.session)
        place, _ = self._place(record.session)
        return Traveller(
            id=record.booking.id,
            name=agent.name,
            tag=agent.tag,
            tool=agent.tool,
            commits=snapshots.landmarks(place.checkout) if place.checkout else None,
            shallow=bool(place.checkout and snapshots.is_shallow(place.checkout)),
            project=place.project.key if place.project else "",
            marks=tuple(each for each in place.marks if not each.startswith(PATH))[:MAX_MARKS],
        )

    def _pack(self, record: Departure, environ: Environ) -> Delivering:
        session, scratch, work = record.session, self.table.scratch(record), None
        agent, tool = self._sessions.agent(session), tools.get(session.tool)
        (place, folder), traveller = self._place(session), self._traveller(record)
        if place.checkout:
            theirs = self._ask(record, records.ANNOUNCE, traveller)
            work = snapshots.take(place.checkout, theirs, scratch)
        given = {**environ, **self._config.last_good()[keys.ENV_OVERRIDES]}
        given |= tool.launching.profiles.of(session, given) if tool.launching.profiles else {}
        with (scratch / parcel.SESSION).open("wb") as file:
            tool.moving.export(session, {k: v for k, v in given.items() if v}, Path(folder), file)
        arguments = to_carry_on(session, given, leaves=folder)
        kept = tool.moving.travelling(arguments)
        content = self._loans.lend(parcel.pack(scratch), record.booking.target)
        notices = {} if record.booking.order.copy else self._notices(agent)
        left = [each.name for each in arguments.options if each not in kept.options]
        is_shared = bool(session.host) and tool.shares_process(session)
        notes = _what_stays(work, left, is_shared and not record.booking.order.copy)
        left_behind = "" if record.booking.order.copy else self._belongings.left_behind(agent)
        notes += filter(None, [left_behind])
        if work and snapshots.is_ignored(place.top, folder):
            notes.append(f"Git ignores its folder, so no file of {text.repaired(folder)} went.")
        if work and not record.booking.order.copy and Path(place.top).parent.name == FOLDER:
            notes.append(
                f"Its old worktree and branch stay on {self._devices.own_name}: "
                f"{text.repaired(place.top)}. `git worktree remove --force` deletes the "
                "worktree, with whatever in it did not travel, such as ignored files."
            )
        with self.table.changing(record):
            record.parcel, record.notices, record.notes = content, list(notices), notes
        return Delivering(
            # The target has chosen its clone by now, and this call is repeated.
            traveller=msgspec.structs.replace(traveller, commits=None),
            parcel=content,
            session_id=session.session_id,
            args=tuple(kept.words),
            settings={k: v for k, v in self._agents.table.overrides(agent).items() if k != "tag"},
            work=work,
            old_folder=text.repaired(folder),
            within=text.repaired(Path(folder).relative_to(place.top).as_posix()) if work else "",
            notices=list(notices.values()),
            left_behind=left_behind,
            restraints=restraining.on_leaving(tool, arguments, given, folder),
        )

    def _notices(self, agent: Agent) -> dict[int, str]:
        """hcom's own notices never leave their device, so the newest are taken along."""
        rows = self._store.all(
            "SELECT event, substr(json_extract(body, '$.text'), 1, ?) FROM deliveries"
            " JOIN events ON id = event WHERE agent = ? AND state < 2 AND actor = ?"
            " ORDER BY event DESC LIMIT ?",
            *(records.MAX_WORDS, agent.id, self._agents.table.find_id(HERE, SYSTEM)),
            records.MAX_NOTICES,
        )
        return dict(reversed(rows))

    def _ask(self, record: Departure, call: DeviceCall[Q, A], request: Q) -> A:
        """Only for calls that may be repeated."""
        waiter, target = self._waiters[record.booking.id], record.booking.target
        origin = Origin(ipc.new_id(), "", {}, os.getpid())
        caller = Caller(origin, self._config, waiter, contextlib.ExitStack())
        while record.state in UNDECIDED:
            try:
                return self._calls.ask(caller, self._agents.human().actor, target, call, request)
            except NoAnswer:
                if time.monotonic() > caller.deadline(SILENCE_S):
                    name = self._devices.name(target)
                    raise HcomError(
                        f"the link to {name} was lost. See `hcom relay status`."
                    ) from None
            self._store.wait(waiter, [], lambda: False, time.monotonic() + RETRY_S)
        raise Cancelled

    def _tidy(self, record: Departure) -> None:
        if waiter := self._waiters.pop(record.booking.id, None):
            waiter.close()
        has_gone = record.state in (MoveState.HANDED_OVER, MoveState.DONE)
        if has_gone and not record.booking.order.copy:
            self._end_process(record.session)
        if record.parcel:
            self._loans.release(record.parcel, record.booking.target)
        self.table.close(record)

    def _of(self, agent_id: int) -> Departure | None:
        for each in self.table.open.values():
            moves_it = each.session.agent == agent_id and not each.booking.order.copy
            if moves_it and each.state in UNDECIDED:
                return each
        return None

    def _known(self, move_id: str) -> Departure:
        if record := self.table.get(move_id):
            return record
        raise NotFound(f"{self._devices.own_name} knows of no such move.")

    def _shown(self, record: Departure) -> Move:
        report = record.report
        return Move(
            id=record.booking.id,
            state=_state_of(record),
            tool=record.session.tool,
            agent=self._sessions.agent(record.session).full_name,
            source=self._devices.own_name,
            target=self._devices.name(record.booking.target),
            copy=record.booking.order.copy,
            name=report.agent.name if report.agent else "",
            folder=report.folder,
            branch=report.branch,
            size=record.parcel.size if record.parcel else 0,
            sent=report.fetched,
            cause=record.cause,
            notes=record.notes,
        )


def _state_of(record: Departure) -> MoveState:
    """It is not done for as long as the agent's old process may be running."""
    is_early = record.state is MoveState.DONE and not (record.tidy or record.booking.order.copy)
    return MoveState.HANDED_OVER if is_early else record.state


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _what_stays(work: snapshots.WorkSnapshot | None, options: list[str], shared: bool) -> list[str]:
    notes = [] if work else ["It works in no git repository, so no file went with it."]
    if work and work.left_out:
        paths = ", ".join(each.decode(errors="replace") for each in work.left_out[:10])
        notes.append(f"Submodules and inner repositories stayed behind: {paths}.")
    if options:
        notes.append(f"These launch options stayed behind: {', '.join(dict.fromkeys(options))}.")
    if shared:
        notes.append("Its old terminal shares a process with other sessions. Quit it there.")
    return notes
