"""The sessions that are agents: their coming and going, as `recognition` decides it.

An agent ends with its process. Looking at processes is slow, so it is done before the store's lock
is taken.
"""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hcom import plugins, tools
from hcom.agents.records import Placement, Status
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.board.rooms import ProjectRooms
from hcom.config import ConfigFile, Settings, keys
from hcom.errors import HcomError, NotFound
from hcom.ipc.caller import LAUNCH_TOKEN, Caller
from hcom.platform.home import AGENT_LOG
from hcom.sessions import recognition
from hcom.sessions.recognition import Arrival, Ruling, Sighting
from hcom.sessions.sighting import sight, tools_around
from hcom.sessions.table import SESSIONS, SessionTable
from hcom.sessions.ties import Ties
from hcom.store import Store
from hcom.store.signals import attempted
from hcom.tools.events import HookEvent, HookKind
from hcom.tools.install_record import InstallRecord
from hcom.tools.session import MCP_IN_DOUBT, Session, SessionOrigin

T = TypeVar("T")

# How many subagents' MCP calls are kept, and how many sessions that may yet run `hcom start`.
MAX_REMEMBERED = 200
_AT_WORK = (Status.THINKING, Status.RESPONDING, Status.EXECUTING)


def remember(newest: dict[Any, T], key: object, value: T) -> None:
    newest.pop(key, None)
    newest[key] = value
    if len(newest) > MAX_REMEMBERED:
        del newest[next(iter(newest))]


class Sessions:
    def __init__(
        self,
        home: Path,
        config: ConfigFile,
        store: Store,
        agents: Agents,
        rooms: ProjectRooms,
        ties: Ties,
    ) -> None:
        self._home, self._config, self._store, self._agents = home, config, store, agents
        self._rooms, self._ties = rooms, ties
        self.table = SessionTable(store)
        # Sessions whose hooks have fired and that have not joined.
        self._strangers: dict[Sighting, HookEvent] = {}

    def start(self) -> None:
        """Those that ended while no daemon ran are stopped before anyone can write to them."""
        for session in self.live():
            if session.pid and not _runs(session):
                attempted(self.end, session, "its process ended")
            elif session.tool not in plugins.BUILT_IN and not tools.find(session.tool):
                attempted(self.end, session, "its tool's package is gone or broken")
            else:
                self._watch(session)

    def live(self) -> list[Session]:
        with self._store.lock:
            return list(self.table.live.values())

    def agent(self, session: Session) -> Agent:
        return self._agents.get(session.agent)

    def is_live(self, session: Session) -> bool:
        return session.agent in self.table.live

    def parent_of(self, agent: Agent) -> Agent | None:
        session = self.table.live.get(agent.id)
        return self._agents.get(session.parent) if session and session.parent else None

    def readers(self, session: Session) -> list[int]:
        """Whose attachments it may open: its own and its parent's, from before a resume too."""
        agents = map(self._agents.get, filter(None, (session.agent, session.parent)))
        return [each for agent in agents for each in self._agents.table.past_selves(agent)]

    def named(self, name: str) -> Session:
        return self.standing(self.last_launched(name))

    def standing(self, found: Session) -> Session:
        """A resume that failed leaves the session as it was before."""
        while found.resumes and not (found.ready or found.dismissed or self.is_live(found)):
            if not (earlier := self.table.of_agent(found.resumes)):
                break
            found = earlier
        return found

    def last_launched(self, name: str) -> Session:
        """The newest session of the agent with this name or session id, live or not."""
        wanted = name.removeprefix("@")
        if found := self.table.by_name(wanted) or self.table.by_id(wanted):
            return found
        agent = self._agents.named_here(name)
        if found := self.table.of_agent(agent.id):
            return found
        raise NotFound(f"{agent.full_name} is not a coding tool's session. See `hcom list`.")

    def settings(self, session: Session) -> Settings:
        """As at its launch. A config file that has been broken since stops no mail."""
        base = self._config.last_good().overlay(session.env)
        if session.parent:
            base = self._agents.settings(self._agents.get(session.parent), base)
        return self._agents.settings(self.agent(session), base)

    def log_of(self, session: Session) -> Path:
        return self._home / AGENT_LOG.format(self.agent(session).name)

    # Coming and going

    def reserve(self, session: Session, name: str | None, tag: str, where: Placement) -> Session:
        """Make the agent that a launch will become. Mail for it waits until it is ready."""
        with self._store.transaction():
            known = self.table.by_token(session.token)
            return known or self._join(session, name, tag, where, session.env)

    def started(self, caller: Caller) -> Session:
        """A launched process reports in."""
        pid = caller.origin.pid
        born, where = _birth(pid), self._rooms.placement(caller.origin.cwd)
        with self._store.transaction():
            session = self.table.by_token(caller.env.get(LAUNCH_TOKEN, ""))
            if not session or session.dismissed or session.pid not in (0, pid):
                raise HcomError("this launch is over. Launch the agent again.")
            if not self.is_live(session):  # A printed launch may be run after it expired.
                session = self._rejoin(session, where)
            session.mcp_in_doubt = caller.env.get(MCP_IN_DOUBT) == "1"
            self._follow(session, pid, born)
            return session

    def joined_as(self, sightings: list[Sighting]) -> Agent | None:
        """The live agent that one of these sessions is, with hooks or without.

        Whoever makes an agent asks this in the same transaction, as another request may be joining
        the same session.
        """
        for seen in (each for each in sightings if each.host):
            one_at_a_time = tools.get(seen.tool).trusts_token
            if session := recognition.of_hook(self.live(), seen, continues=one_at_a_time):
                return self.agent(session)
        return self._ties.speaker(sightings)

    def bind(
        self, caller: Caller, seen: Sighting, event: HookEvent, in_project: Callable[[str], object]
    ) -> Session | None:
        """The session, or subagent, that a hook is about. None if it has not joined."""
        with self._store.lock:
            session = recognition.of_hook(self.live(), seen, continues=event.continues)
            if not session:
                transcript = "" if event.subagent else event.transcript
                stranger = seen._replace(token="")
                role = event.role or self._strangers.get(stranger, event).role
                start = HookEvent(HookKind.START, seen.session_id, event.cwd, transcript, role=role)
                remember(self._strangers, stranger, start)
        if not session and event.kind is HookKind.START and not event.subagent:
            wanted = attempted(in_project, event.cwd)
            arrival = Arrival.STARTS_IN_PROJECT if wanted else Arrival.STARTS
            session = self._welcome(caller, seen, event.cwd, arrival)
        elif not session and event.by_person and not tools.get(seen.tool).trusts_token:
            # A terminal can go back to a session that it had left, and no START says so.
            session = self._welcome(caller, seen, event.cwd, Arrival.STARTS)
        if not session:
            return None
        begins = event.subagent and event.kind is HookKind.START
        where = self._rooms.placement(event.cwd) if begins else None
        with self._store.lock:
            if recognition.learn(session, event, seen.host):
                self.table.save(session)
            if event.role:
                self._agents.set_role(self.agent(session), event.role)
            return self.subagent(session, event, where) if event.subagent else session

    def _welcome(
        self, caller: Caller, seen: Sighting, cwd: str, arrival: Arrival
    ) -> Session | None:
        """For a session that nobody launched, as it starts."""
        born, where = _birth(seen.host), self._rooms.placement(cwd or caller.origin.cwd)
        with self._store.transaction():
            if raced := recognition.of_hook(self.live(), seen):
                return raced
            if hookless := self._ties.speaker([seen]):
                return self._give_hooks(hookless, seen, born, caller.env)
            earlier = self.table.by_id(seen.session_id)
            ruling = recognition.admit(arrival, earlier, bool(earlier and self.is_live(earlier)))
            if ruling is Ruling.IGNORE:
                return None
            session = _sighted(seen, SessionOrigin.AUTO)
            if earlier and ruling is Ruling.REJOIN:
                session.origin, session.args = SessionOrigin.START, earlier.args
                self._rejoin(earlier, where, session)
            else:
                tag = self._config.last_good().overlay(caller.env)[keys.TAG]
                self._join(session, None, tag, where, caller.env)
            self._follow(session, seen.host, born)
            return session

    def _give_hooks(
        self, agent: Agent, seen: Sighting, born: float, env: dict[str, str]
    ) -> Session | None:
        """Serve an agent that joined before any hook fired, unless it is to outlast its session."""
        tie = self._ties.of(agent)
        if not (tie and tie.session and tie.ends_with_process):
            return None
        session = _sighted(seen, SessionOrigin.START, agent.id)
        session.first_id, session.env = tie.session.session_id, _settings_in(env)
        self._ties.untie(agent)
        self._agents.set_tool(agent, seen.tool)
        self.table.add_live(session)
        self._follow(session, seen.host, born)
        return session

    def join_from_shell(
        self, caller: Caller, agent: Agent | None, name: str | None, tag: str | None
    ) -> Session | None:
        """`agent` is the one whose shell this was a moment ago, if any."""
        found = self._stranger(caller)
        if agent and not agent.live and (was := self.table.of_agent(agent.id)) and was.parent:
            raise HcomError("a subagent that has left cannot join again. Report to your parent.")
        born = _birth(found[0].host) if found else 0
        where = self._rooms.placement((found and found[1].cwd) or caller.origin.cwd)
        with self._store.transaction():
            session = self.table.live.get(agent.id) if agent else None
            if found and not session and (joined := self.joined_as([found[0]])):
                session, found = self.table.live.get(joined.id), None
            if not session:
                return found and self._adopt(caller, *found, born, where, name, tag)
            self._agents.relabel(self.agent(session), name, tag)
            return session

    def _stranger(self, caller: Caller) -> tuple[Sighting, HookEvent] | None:
        """The caller's session, if hooks of ours run in it."""
        for tool in tools_around(caller):
            ours = sight(caller, tool, caller.env.get(tool.session_variable, ""))
            with self._store.lock:
                for seen, start in reversed(self._strangers.items()):
                    by_process = not ours.session_id and seen.host == ours.host
                    by_id = seen.session_id == ours.session_id
                    if seen.tool == tool.name and (by_id or by_process):
                        return seen, start
            # Hooks in the user's settings run in it too, though no daemon may have seen one yet.
            installed = InstallRecord(self._home).entries().values()
            if ours.host and any(e.tool == tool.name and e.project is None for e in installed):
                return ours, HookEvent(HookKind.START, ours.session_id, caller.origin.cwd)
        return None

    def _adopt(
        self,
        caller: Caller,
        seen: Sighting,
        start: HookEvent,
        born: float,
        where: Placement,
        name: str | None,
        tag: str | None,
    ) -> Session:
        earlier = self.table.by_id(seen.session_id)
        session = Session(0, seen.tool, SessionOrigin.START)
        if earlier and earlier.host == seen.host:  # The same process rejoins: keep its launch.
            session = msgspec.structs.replace(earlier, dismissed=False)
        session.session_id, session.host, session.ready = seen.session_id, seen.host, True
        session.transcript = start.transcript or session.transcript
        arrival = Arrival.ASKS if name is None and tag is None else Arrival.ASKS_FOR_NAME
        if earlier and recognition.admit(arrival, earlier, self.is_live(earlier)) is Ruling.REJOIN:
            self._rejoin(earlier, where, session)
        else:
            tag = caller.settings[keys.TAG] if tag is None else tag
            self._join(session, name, tag, where, caller.env)
        if start.role:
            self._agents.set_role(self.agent(session), start.role)
        pid = session.pid or seen.host
        self._follow(session, pid, born if pid == seen.host else session.born)
        return session

    def subagent(
        self, parent: Session, event: HookEvent, where: Placement | None
    ) -> Session | None:
        """It joins if it has a place to begin in."""
        for session in self.children(parent.agent):
            if session.subagent == event.subagent:
                return session
        if not where:
            return None
        session = Session(0, parent.tool, parent.origin, ready=True, transcript=event.transcript)
        session.parent, session.subagent = parent.agent, event.subagent
        with self._store.transaction():
            return self._join(session, None, "", where, parent.env)

    def _join(
        self, session: Session, name: str | None, tag: str, where: Placement, env: dict[str, str]
    ) -> Session:
        settings = self._config.last_good().overlay(env)
        status = Status.THINKING if session.ready else Status.INACTIVE
        agent = self._agents.join(
            name, settings, tool=session.tool, where=where, tag=tag, status=status
        )
        if not session.ready:
            self._agents.set_status(agent, status, "starting")
        session.agent, session.env = agent.id, _settings_in(env)
        self.table.add_live(session)
        return session

    def _rejoin(
        self, earlier: Session, where: Placement, session: Session | None = None
    ) -> Session:
        old = self.agent(earlier)
        taken = any(old.name in (each.name, each.full_name) for each in self._agents.local())
        taken = taken or self._agents.is_a_persons(old.name)
        session = session or msgspec.structs.replace(earlier)
        self._join(session, None if taken else old.name, old.tag, where, earlier.env)
        self.inherit(session, earlier)
        return session

    def inherit(self, session: Session, earlier: Session) -> None:
        """Carry over its role, and what `hcom config -i` set."""
        self._agents.set_role(self.agent(session), self.agent(earlier).role)
        for key, value in self._agents.table.overrides(self.agent(earlier)).items():
            if key != "tag":
                self._agents.set_override(self.agent(session), key, value)

    def _follow(self, session: Session, pid: int, born: float) -> None:
        session.pid, session.born = pid, born
        self.table.save(session)
        self._store.after_commit(lambda: self._watch(session))

    def _watch(self, session: Session) -> None:
        def wait() -> None:
            from hcom.platform import processes

            processes.wait_for_end(session.pid, session.born)
            attempted(self._outlived, session)
            # A tool may run on unseen once its launcher and its window have gone.
            if session.token and processes.variable(session.host, LAUNCH_TOKEN) == session.token:
                processes.end(session.host, processes.birth(session.host))

        if session.pid:
            threading.Thread(target=wait, daemon=True).start()

    def note_last_mode(self, seen: Sighting, mode: str) -> None:
        """When a window closes, a tool's last hook comes after the end of its first process."""
        with self._store.lock:
            ended = self.table.by_id(seen.session_id)
            if ended and ended.host == seen.host and not self.is_live(ended):
                ended.mode = mode
                self.table.save(ended)

    def _outlived(self, session: Session) -> None:
        """Its process has gone, and no hook or command had ended it."""
        with self._store.transaction():
            if self.is_live(session) and (agent := self.agent(session)).status in _AT_WORK:
                self._agents.record(agent, "failed", "its process ended in the middle of a turn")
            self.end(session, "its process ended")

    def fail(self, session: Session, cause: str) -> None:
        with self._store.transaction():
            if self.is_live(session):
                self._agents.record(self.agent(session), "failed", cause)
            self.end(session, cause)

    def end(self, session: Session, reason: str) -> None:
        """The session is over, but may be resumed."""
        with self._store.transaction():
            if self.table.drop_live(session.agent):
                self._agents.stop(self.agent(session), reason)

    def give_up(self, session: Session, reason: str) -> None:
        """The session lives on another device, so it ends here and is not to be resumed."""
        with self._store.transaction():
            self.end(session, reason)
            self.table.forget(session)

    def on_stop(self, agent: Agent) -> None:
        # `end` drops its session first, so one that is still live was told to leave.
        if session := self.table.drop_live(agent.id):
            session.dismissed = True
            self.table.save(session)
            if agent.status not in (*_AT_WORK, Status.BLOCKED):
                self._store.after_commit(partial(self.end_if_headless, session))
        for child in self.children(agent.id):
            self.end(child, "its parent stopped")
        self._store.announce(SESSIONS)

    def end_if_headless(self, left: Session) -> None:
        """With no window and no mail, nothing could give a session that has left another turn."""
        from hcom.platform import processes

        if left.headless and left.pid and all(each.pid != left.pid for each in self.live()):
            threading.Thread(target=processes.end, args=(left.pid, left.born)).start()

    def note_turn_end(self, seen: Sighting) -> None:
        """Of a session that is no agent. One that was stopped in mid-turn has now finished it."""
        with self._store.lock:
            left = self.table.by_id(seen.session_id)
        if left and left.dismissed and left.host == seen.host:
            self.end_if_headless(left)

    def children(self, agent_id: int) -> list[Session]:
        return [each for each in self.live() if each.parent == agent_id]

    def moved(self, session: Session, cwd: str) -> None:
        """Keep its branch and room current. Its folder stays the one that it started in."""
        agent = self.agent(session)
        self._agents.place(agent, self._rooms.placement(agent.directory, cwd))


def _settings_in(env: dict[str, str]) -> dict[str, str]:
    known = {variable for key in keys.ALL if not key.secret for variable in key.variables}
    return {variable: value for variable, value in env.items() if variable in known}


def _runs(session: Session) -> bool:
    from hcom.platform import processes

    return bool(processes.find(session.pid, session.born))


def _sighted(seen: Sighting, origin: SessionOrigin, agent: int = 0) -> Session:
    """With no id, it would pass for every other session of its process, and get their couriers."""
    return Session(agent, seen.tool, origin, host=seen.host, session_id=seen.session_id)


def _birth(pid: int) -> float:
    from hcom.platform import processes  # A daemon with no sessions does without psutil.

    return processes.birth(pid)
