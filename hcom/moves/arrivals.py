"""The target's side of a move. Each has a thread, which lasts until it has arrived or is undone."""

import contextlib
import math
import os
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from hcom import names, text, tools
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.board.parts import Board
from hcom.chat.mail import Mail, inbox
from hcom.config import ConfigFile, keys
from hcom.devices.calls import in_words
from hcom.devices.registry import Devices
from hcom.errors import HcomError
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE, MAX_SHORT, EventRef
from hcom.files.downloads import FILES
from hcom.files.loans import Loans
from hcom.git import snapshots, worktrees
from hcom.moves import parcel, records, restraining
from hcom.moves.machine import AT_TARGET, UNSETTLED, ArrivalState, Effect, Happening
from hcom.moves.reception import Expected, Reception
from hcom.moves.records import ArrivalReport, Delivering
from hcom.moves.relaunch import Relaunch
from hcom.moves.table import MOVES, Incoming, MoveTable, in_background
from hcom.platform.files import real_path
from hcom.platform.waiting import Cancelled, Waiter
from hcom.sessions.registry import Sessions
from hcom.store import Store
from hcom.store.signals import Signal, contained
from hcom.tools.session import Environ, Session, SessionOrigin

# Seconds for which the answer to a delivery waits for news.
REPORT_WAIT_S = 1.0
# For which the source may send nothing of its parcel.
FETCH_PATIENCE_S = 120.0


@dataclass(eq=False)
class MoveArrivals:
    table: MoveTable[Incoming]
    _reception: Reception
    _config: ConfigFile
    _store: Store
    _events: EventLog
    _devices: Devices
    _loans: Loans
    _agents: Agents
    _mail: Mail
    _board: Board
    _sessions: Sessions
    # It returns once the agent is ready.
    _launch: Callable[[Relaunch], object]
    _end_process: Callable[[Session], object]
    _waiters: dict[str, Waiter] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # From choosing a worktree's name until it is taken. Otherwise two arrivals could choose the
        # same, and the one that fails would take back the other's. Taken before the store's lock.
        self._planning = threading.Lock()
        # A session is in place and not yet started: its tool, its export and its transcript.
        self.installed: Signal[[str, Path, str]] = Signal()
        for record in self.table.open.values():
            if record.session and record.state in UNSETTLED and not record.booking.order.copy:
                self._hide(record.session.agent)

    def start(self) -> None:
        for record in list(self.table.open.values()):
            cause = f"hcom restarted on {self._devices.own_name}. Try again."
            self._happen(record, Happening.FAILED, cause)
            in_background(self._settle, record, dict(os.environ))

    def deliver(self, source: str, delivering: Delivering) -> ArrivalReport:
        move_id = delivering.traveller.id
        record = self.table.get(move_id)
        if not record or record.booking.source != source:
            expected = self._reception.expected(source, move_id)
            if not expected.folder or bool(expected.checkout) != bool(delivering.work):
                raise HcomError("its folder changed meanwhile. Try again.")
            with self._store.lock:
                self._reception.expected(source, move_id)  # It may have been called off.
                self._reception.forget(source, move_id)
                record = Incoming(expected.booking, delivering, secrets.token_hex(16))
                record.asker = expected.asker
                with self.table.changing(record):
                    self._waiters[move_id] = Waiter()
            in_background(self._work, record, expected)
        seen = _state_of(record)
        if seen in (ArrivalState.FETCHING, ArrivalState.STARTING):
            self._await(lambda: _state_of(record) is not seen, time.monotonic() + REPORT_WAIT_S)
        with self._store.lock:
            agent = self._sessions.agent(record.session) if record.session else None
            if record.state is ArrivalState.READY and agent and not agent.live:
                raise HcomError(f"it ended at once on {self._devices.own_name}.")
            branch = record.worktree.branch[:MAX_SHORT] if record.worktree else ""
            return ArrivalReport(
                _state_of(record),
                record.fetched,
                agent.actor if agent else None,
                record.folder,
                branch,
                record.cause,
                record.unrestrained,
                record.missing_content,
            )

    # What the rest of hcom reports.

    def on_saved(self, session: Session) -> None:
        """The first time is in the transaction that makes the agent, so nobody has seen it yet."""
        for record in [each for each in self.table.open.values() if each.token == session.token]:
            if not (record.session or record.booking.order.copy):
                self._hide(session.agent)
            with self.table.changing(record):
                record.session = session

    def on_moved(self, entry: StoredEvent, moved: records.Moved) -> None:
        """On every device."""
        table, device = self._agents.table, self._devices.stored(moved.device, entry.origin)
        record = self.table.get(moved.move)
        ours = record and record.booking.source == entry.origin and record.session
        if device == HERE and not (ours and self._sessions.agent(ours).uid == moved.successor.uid):
            return
        earlier = self._agents.get(table.id_for(entry.origin, moved.agent, moved.successor.name))
        successor = table.id_for(device, moved.successor.uid, moved.successor.name)
        if self._mail.held.moved(earlier, self._agents.get(successor)):
            self._agents.follow_move(earlier, successor)
        if record and device == HERE:
            self._happen(record, Happening.HANDED_OVER, decision=(entry, earlier))

    def on_called_off(self, entry: StoredEvent, called_off: records.MoveCalledOff) -> None:
        self._reception.forget(entry.origin, called_off.move)
        record = self.table.open.get(called_off.move)
        if record and record.booking.source == entry.origin:
            self._happen(record, Happening.CALLED_OFF, "the move was called off.")

    def on_stalled(self, entry: StoredEvent, stalled: records.MoveStalled) -> None:
        """On every device. The command that moved it has said by now that it is there."""
        if entry.origin != HERE and self._devices.own_fingerprint in stalled.devices:
            self._mail.notify(
                self._agents.human(),
                f"{stalled.agent} has moved to {self._devices.name(entry.origin)}, but did not "
                "start. Its mail is kept. On that device, `hcom listen` has the cause, and "
                f"`hcom resume {stalled.agent}` starts it.",
                about=f"stalled {stalled.move}".encode(),
            )

    def on_departed(self, devices: list[str]) -> None:
        for record in list(self.table.open.values()):
            if record.booking.source in devices:
                self._happen(record, Happening.CALLED_OFF, "its device left the group.")

    # The machine.

    def _happen(
        self,
        record: Incoming,
        happening: Happening,
        cause: str = "",
        decision: tuple[StoredEvent, Agent] | None = None,
    ) -> None:
        with self._store.lock:
            if not (step := AT_TARGET.get((record.state, happening))):
                return
            with self.table.changing(record):
                record.state, record.cause = step.state, cause[: records.MAX_WORDS]
                if step.effect is Effect.TAKE_OVER and decision:
                    self._take_over(record, *decision)
                elif step.effect is Effect.DROP:
                    self._drop(record)

    def _hide(self, agent_id: int) -> None:
        self._agents.table.hidden.add(agent_id)
        self._mail.paused.add(agent_id)

    def _take_over(self, record: Incoming, decision: StoredEvent, earlier: Agent) -> None:
        assert record.session
        agent = self._sessions.agent(record.session)
        confirmed = records.MoveConfirmed(move=record.booking.id)
        self._events.emit(confirmed, after=EventRef(decision.origin, decision.uid))
        self._agents.reveal(agent)
        self._store.after_commit(lambda: self._mail.paused.discard(agent.id))
        self._mail.take_up(agent)
        self._store.announce(inbox(agent.id), FILES)
        contained(self._board.hand_claims, earlier, agent)
        for words in (self._whereabouts(record), *record.delivering.notices):
            self._mail.notify(agent, words, hold=True)

    def _drop(self, record: Incoming) -> None:
        if waiter := self._waiters.get(record.booking.id):
            self._store.after_commit(waiter.cancel)
        if record.session:
            self._sessions.give_up(record.session, "its move was called off")

    # The work, with no lock held.

    def _work(self, record: Incoming, expected: Expected) -> None:
        try:
            self._unpack(record, expected)
            self._start_agent(record, expected.environ)
        except Cancelled:
            pass
        except Exception as error:
            cause = f"on {self._devices.own_name}, {in_words(error)}"
            self._happen(record, Happening.FAILED, cause)
        self._settle(record, expected.environ)

    def _unpack(self, record: Incoming, expected: Expected) -> None:
        given, scratch, folder = record.delivering, self.table.scratch(record), expected.folder
        path = self._loans.fetch(
            *(record.booking.source, given.parcel, self._waiters[record.booking.id]),
            progress=lambda done: setattr(record, "fetched", done),
            patience=FETCH_PATIENCE_S,
        )
        self._happen(record, Happening.FETCHED)
        parcel.unpack(path, scratch)
        fingerprint = ""
        if expected.checkout and (work := given.work):
            snapshots.take_in(expected.checkout, work, scratch)
            name = names.checked(record.booking.order.name_for(given.traveller.name))
            with self._planning:
                tree = worktrees.plan_copy(expected.checkout, name, work.branch, work.head or "")
                with self._going_on(record):
                    record.worktree = tree
                snapshots.restore(tree, work, scratch)
            record.missing_content = worktrees.missing_content(tree.path)
            fingerprint = snapshots.fingerprint(tree.path, scratch / "before")
            inner = Path(real_path(os.path.join(tree.path, given.within)))
            is_inside = inner.is_relative_to(tree.path) and inner.is_dir()
            folder = str(inner) if is_inside else tree.path
        moving, environ = tools.get(given.traveller.tool).moving, self._of_agent(expected.environ)
        copy = moving.place(environ, Path(folder), scratch)
        with self._going_on(record):
            record.copy, record.folder, record.fingerprint = (
                copy,
                text.repaired(folder),
                fingerprint,
            )
        moving.install(scratch / parcel.SESSION, given.session_id, copy, environ, Path(folder))
        self.installed.send(given.traveller.tool, scratch / parcel.SESSION, copy.transcript)

    def _start_agent(self, record: Incoming, environ: Environ) -> None:
        assert record.copy
        given, order = record.delivering, record.booking.order
        traveller, tool = given.traveller, tools.get(given.traveller.tool)
        syntax, settings = tool.launching.syntax, self._config.load()
        arguments = tool.moving.travelling(syntax.parse(given.args))
        session = Session(0, tool.name, SessionOrigin.LAUNCH, record.token, record.copy.session_id)
        session.transcript = record.copy.transcript
        arguments = arguments.over(syntax.parse(settings[keys.TOOL_ARGS[tool.name]]))
        folders = [Path(record.folder), *([Path(record.worktree.path)] if record.worktree else [])]
        arguments, record.unrestrained = restraining.on_arrival(
            tool, arguments, order.args, given.restraints, self._of_agent(environ), folders
        )
        session.args = arguments.words
        if profiles := tool.launching.profiles:
            session.profile = profiles.chosen_by(self._of_agent(environ))
        if record.state is not ArrivalState.STARTING:
            raise Cancelled
        self._launch(
            Relaunch(
                *(order, session, record.folder),
                name=order.name if order.copy else traveller.name,
                tag=traveller.tag if order.tag is None else order.tag,
                as_fork=tool.moving.starts_as_fork,
                prompt=f"[hcom] {self._whereabouts(record)}" if order.copy else "",
                environ=environ,
                exported=self.table.scratch(record) / parcel.SESSION,
            )
        )
        assert record.session
        with self._going_on(record):
            for key in (each for each in keys.ALL if each.per_agent and each.name != "tag"):
                if value := given.settings.get(key.name):
                    self._agents.set_override(self._sessions.agent(record.session), key.name, value)
            self._happen(record, Happening.COPY_READY if order.copy else Happening.READY)

    def _going_on(self, record: Incoming) -> contextlib.AbstractContextManager[None]:
        if record.state is not ArrivalState.STARTING:
            raise Cancelled
        return self.table.changing(record)

    def _settle(self, record: Incoming, environ: Environ) -> None:
        """Wait for the decision, and do what follows from it outside the store."""
        if waiter := self._waiters.pop(record.booking.id, None):
            waiter.close()
        self._loans.release(record.delivering.parcel, record.booking.source)
        self._await(lambda: record.state not in UNSETTLED)
        try:
            if record.state is ArrivalState.DROPPED:
                self._undo(record, environ)
            elif not record.booking.order.copy:
                self._revive(record, environ)
        finally:
            self.table.close(record)

    def _await(self, check: Callable[[], bool], deadline: float = math.inf) -> None:
        with contextlib.closing(Waiter()) as waiter:
            self._store.wait(waiter, [MOVES], check, deadline)

    def _revive(self, record: Incoming, environ: Environ) -> None:
        """Its process may have ended, as at a reboot, while it waited for the decision."""
        session = record.session
        if not session or self._mail.held.latest(session.agent).live:
            return
        agent = self._sessions.agent(session)
        order = msgspec.structs.replace(record.booking.order, args=())
        who, exported = (agent.name, agent.tag), self.table.scratch(record) / parcel.SESSION
        try:
            self._launch(
                Relaunch(order, session, record.folder, *who, False, "", environ, exported)
            )
        except HcomError as error:
            self._mail.notify_human(
                f"{agent.full_name} has moved here, but did not start: {error}\n"
                f"Its mail is kept. Start it with: hcom resume {agent.full_name}"
            )
            devices = [each for each in (record.booking.source, record.asker) if each != HERE]
            self._events.emit(
                records.MoveStalled(move=record.booking.id, agent=agent.full_name, devices=devices)
            )

    def _undo(self, record: Incoming, environ: Environ) -> None:
        if session := record.session:
            self._sessions.give_up(session, "its move was called off")
            self._end_process(session)
        if record.copy:
            tool = tools.get(record.delivering.traveller.tool)
            tool.moving.discard(record.copy, self._of_agent(environ))
        if not (tree := record.worktree):
            return
        if record.fingerprint and os.path.isdir(tree.path) and self._has_changed(record, tree):
            self._mail.notify_human(
                f"The move of {record.delivering.traveller.name} to this device was called "
                f"off. Its worktree has changed since it was made, so it is kept: {tree.path}"
            )
            return
        with self._planning:
            worktrees.take_back(tree)

    def _has_changed(self, record: Incoming, tree: worktrees.Worktree) -> bool:
        try:
            now = snapshots.fingerprint(tree.path, self.table.scratch(record) / "after")
        except HcomError:  # It has conflicts by now, or has grown too large.
            return True
        return now != record.fingerprint

    def _of_agent(self, environ: Environ) -> Environ:
        return {**environ, **self._config.last_good()[keys.ENV_OVERRIDES]}

    def _whereabouts(self, record: Incoming) -> str:
        given, here = record.delivering, self._devices.own_name
        source, tree = self._devices.name(record.booking.source), record.worktree
        if record.booking.order.copy:
            opening = f"You are a copy of {given.traveller.name}, which stays on {source}."
        else:
            opening = f"You have been moved from {source}, with your name and mail."
            assert record.session
            if held := self._board.views.held_by(self._sessions.agent(record.session)):
                opening += f" You still hold {', '.join(row.id for row in held)}."
        parts = [
            f"{opening} You are now on {here}, in {record.folder}.",
            f"Paths under {text.one_line(given.old_folder)} were {source}'s: do not use them.",
        ]
        if tree and given.work:
            on = f"the branch {tree.branch}" if tree.branch else "a detached HEAD"
            if tree.branch != given.work.branch:
                on += f" ({text.one_line(given.work.branch)} is taken here)"
            parts.append(
                f"This is a new git worktree on {on}, with your commits and uncommitted changes. "
                "Ignored files, stashes, the content of submodules and running programs did not "
                "come along."
            )
            parts += filter(None, [record.missing_content])
        else:
            parts.append("No file came along.")
        parts += filter(None, [text.one_line(given.left_behind)])
        if not record.booking.order.copy:
            parts.append("If your task was unfinished, carry on with it. Otherwise end your turn.")
        return " ".join(parts)


def _state_of(record: Incoming) -> ArrivalState:
    """The source hears of a failure only once nothing is left of the attempt."""
    is_early = record.state is ArrivalState.DROPPED and not record.tidy
    return ArrivalState.FETCHING if is_early else record.state
