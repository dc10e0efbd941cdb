"""Which agent each session of a coding tool is.

A session is bound by its launch token or by the tool's own id for it, never by text. A process
that has merely inherited a token takes nothing over. An agent ends with its process, and a session
that comes back is a new agent under its old name.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hcom import text, tools
from hcom.agents.registry import Agent, Agents
from hcom.config import ConfigFile, Settings, keys
from hcom.errors import HcomError, unexpected
from hcom.git.checkout import branch_of
from hcom.ipc.caller import Caller
from hcom.store import Store
from hcom.tools.events import HookEvent, HookKind
from hcom.tools.launching import TOKEN
from hcom.tools.session import Session, SessionOrigin
from hcom.tools.shell import SUBAGENT_VARIABLE
from hcom.tools.tool import Tool

T = TypeVar("T")

# Announced when a session comes, goes, becomes ready, or turns idle or busy.
SESSIONS = "sessions"
# Of subagents' MCP calls, and of sessions that have not joined but may run `hcom start`.
MAX_REMEMBERED = 200

log = logging.getLogger(__name__)


def notify(callbacks: Iterable[Callable[..., T]], *arguments: object) -> list[T]:
    """Call each. One that fails costs the agent nothing."""
    results = []
    for callback in callbacks:
        try:
            results.append(callback(*arguments))
        except HcomError as error:
            log.warning("%s", error)
        except Exception as error:
            unexpected(log, error)
    return results


def _remember(newest: dict[Any, T], key: object, value: T) -> None:
    newest.pop(key, None)
    newest[key] = value
    if len(newest) > MAX_REMEMBERED:
        del newest[next(iter(newest))]


class Sessions:
    def __init__(self, home: Path, config: ConfigFile, store: Store, agents: Agents) -> None:
        self._home, self._config, self._store, self._agents = home, config, store, agents
        # These are called without the store's lock.
        # Text for the start context of an agent or subagent.
        self.briefers: list[Callable[[Agent], str]] = []
        # Given the folder of a session that nobody launched: should it join?
        self.auto_join: list[Callable[[str], bool]] = []
        # With its folder: at the start, after tools, and at the end of a turn.
        self.on_activity: list[Callable[[Agent, str], None]] = []
        # With the absolute path of a file that it changed.
        self.on_edit: list[Callable[[Agent, str], None]] = []
        # With a prompt that a person gave it.
        self.on_prompt: list[Callable[[Agent, str], None]] = []
        self._live = {each.agent: each for each in self._stored("live")}
        self._strangers: dict[tuple[str, str, int], HookEvent] = {}
        self._calls: dict[str, int] = {}
        agents.recognisers.append(self._recognise)
        agents.on_stop.append(self._on_stop)
        agents.parent_of = self.parent_of

    def start(self) -> None:
        for session in self.live():
            self._watch(session)

    def live(self) -> list[Session]:
        with self._store.lock:
            return list(self._live.values())

    def of(self, agent: Agent) -> Session | None:
        """Its session, even if it has stopped."""
        return self._live.get(agent.id) or self._latest("agent = ?", agent.id)

    def agent(self, session: Session) -> Agent:
        return self._agents.get(session.agent)

    def is_live(self, session: Session) -> bool:
        return session.agent in self._live

    def parent_of(self, agent: Agent) -> Agent | None:
        session = self._live.get(agent.id)
        return self._agents.get(session.parent) if session and session.parent else None

    def named(self, name: str) -> Session:
        """The newest session of the agent with this name or session id, live or not."""
        wanted = text.repaired(name.removeprefix("@"))
        found = self._latest("lower(?) IN (name, tag || '-' || name)", wanted)
        if found := found or self._latest("session_id = ? AND session_id != ''", wanted):
            return found
        agent = self._agents.named_here(name)
        if found := self.of(agent):
            return found
        raise HcomError(f"{agent.full_name} is not a coding tool's session. See `hcom list`.")

    def recent(self, most: int) -> list[Session]:
        """The newest agent of each session, the newest first."""
        return self._stored(
            "agent IN (SELECT max(agent) FROM sessions GROUP BY session_id, subagent)", limit=most
        )

    def settings(self, session: Session) -> Settings:
        """As at its launch. A config file that has been broken since stops no mail."""
        base = self._config.last_good().overlay(session.env)
        if session.parent:
            base = self._agents.settings(self._agents.get(session.parent), base)
        return self._agents.settings(self.agent(session), base)

    def log_of(self, session: Session) -> Path:
        return self._home / "logs" / f"{self.agent(session).name}.log"

    # Coming and going

    def reserve(self, session: Session, name: str | None, tag: str, cwd: str) -> Session:
        """Make the agent that a launch will become. Mail for it waits until it is ready."""
        with self._store.transaction():
            known = self._latest("token = ?", session.token)
            return known or self._join(session, name, tag, cwd, session.env)

    def started(self, caller: Caller) -> Session:
        """A launched process reports in."""
        with self._store.transaction():
            session = self._latest("token = ? AND token != ''", caller.env.get(TOKEN, ""))
            if not session or session.dismissed or session.pid not in (0, caller.origin.pid):
                raise HcomError("this launch is over. Launch the agent again.")
            if not self.is_live(session):  # A printed command may be run long after.
                session = self._rejoin(session, caller.origin.cwd)
            self._follow(session, caller.origin.pid)
            return session

    def bind(self, caller: Caller, tool: Tool, happening: HookEvent) -> Session | None:
        """The session, or subagent, that a hook is about. None if it has not joined."""
        host, starts = tool.host(caller.env, caller.origin.pid), happening.kind is HookKind.START
        fresh = starts and not happening.subagent
        with self._store.lock:
            session = self.find(caller, tool, happening.session_id, host, happening.continues)
            if not session:
                key = tool.name, happening.session_id, host
                transcript = "" if happening.subagent else happening.transcript
                seen = HookEvent(HookKind.START, happening.session_id, happening.cwd, transcript)
                _remember(self._strangers, key, seen)
        if not session and fresh:
            session = self._welcome(caller, tool, happening, host)
        if not session:
            return None
        with self._store.lock:
            known = session.session_id, session.transcript, session.host, session.ready
            # A launched terminal can go back to a session that it has open, and no START says so.
            switched = (
                happening.kind is HookKind.PROMPT and session.token and not happening.subagent
            )
            if fresh or switched or not session.session_id or not session.ready:
                session.session_id = happening.session_id or session.session_id
                session.first_id = session.first_id or known[0] or session.session_id
            if happening.session_id == session.session_id and not happening.subagent:
                session.transcript = happening.transcript or session.transcript
            session.host, session.ready = host, True
            if known != (session.session_id, session.transcript, host, True):
                self.save(session)
            return self._subagent(session, happening) if happening.subagent else session

    def find(
        self, caller: Caller, tool: Tool, session_id: str, host: int, continues: bool = False
    ) -> Session | None:
        token = caller.env.get(TOKEN)
        for session in self._live.values():
            if session.tool != tool.name or session.parent:
                continue
            same_process = session.host == host
            if token and session.token == token and (same_process or not session.host):
                return session
            unnamed = continues or not session_id or not session.session_id
            if same_process and (unnamed or session.session_id == session_id):
                return session
        return None

    def _welcome(
        self, caller: Caller, tool: Tool, happening: HookEvent, host: int
    ) -> Session | None:
        """A session that nobody launched joins if it is an agent's, resumed, or is asked to."""
        wanted = any(notify(self.auto_join, happening.cwd))
        with self._store.transaction():
            if raced := self.find(caller, tool, happening.session_id, host):
                return raced
            earlier = self._latest("session_id = ? AND session_id != ''", happening.session_id)
            if earlier and (earlier.dismissed or self.is_live(earlier)):
                return None
            if earlier:
                again = Session(
                    0, tool.name, SessionOrigin.START, args=earlier.args, env=earlier.env
                )
                session = self._rejoin(earlier, happening.cwd, again)
            elif wanted:
                session = Session(0, tool.name, SessionOrigin.AUTO)
                tag = self._config.last_good().overlay(caller.env)[keys.TAG]
                self._join(session, None, tag, happening.cwd, caller.env)
            else:
                return None
            session.host = host
            self._follow(session, host)
            return session

    def opt_in(self, caller: Caller, name: str | None, tag: str | None) -> Session | None:
        """`hcom start` in a tool's shell. None where no hook of ours would deliver its mail."""
        with self._store.transaction():
            if (agent := self._agents.inside(caller)) and agent.id in self._live:
                mine = name is None or name.lower() in (agent.name, agent.full_name)
                if mine and tag is not None:
                    self._agents.set_override(agent, "tag", tag or None)
                return self._live[agent.id] if mine else None
            for tool in tools.every():
                if tool.shell_mark not in caller.env:
                    continue
                session_id = caller.env.get(tool.session_variable, "")
                host = tool.host(caller.env, caller.origin.pid)
                for (used, its_id, its_host), seen in reversed(self._strangers.items()):
                    if used == tool.name and (
                        its_id == session_id or (not session_id and its_host == host)
                    ):
                        return self._adopt(caller, tool, seen, its_host, name, tag)
                if host and self._has_standing_hooks(tool):
                    seen = HookEvent(HookKind.START, session_id, caller.origin.cwd)
                    return self._adopt(caller, tool, seen, host, name, tag)
        return None

    def _has_standing_hooks(self, tool: Tool) -> bool:
        """For a session that began while no daemon ran to see its hooks."""
        from hcom.tools.installing import InstallRecord

        entries = InstallRecord(self._home).entries().values()
        return any(each.tool == tool.name and each.project is None for each in entries)

    def _adopt(
        self,
        caller: Caller,
        tool: Tool,
        seen: HookEvent,
        host: int,
        name: str | None,
        tag: str | None,
    ) -> Session:
        earlier = self._latest("session_id = ? AND session_id != ''", seen.session_id)
        session = Session(0, tool.name, SessionOrigin.START)
        if earlier and earlier.host == host:  # It left, and its launch's hooks still run.
            session = msgspec.structs.replace(earlier, dismissed=False)
        session.session_id, session.host, session.ready = seen.session_id, host, True
        session.transcript = seen.transcript or session.transcript
        if earlier and name is None and tag is None:
            self._rejoin(earlier, seen.cwd, session)
        else:
            tag = caller.settings[keys.TAG] if tag is None else tag
            self._join(session, name, tag, seen.cwd or caller.origin.cwd, caller.env)
        self._follow(session, session.pid or host)
        return session

    def _subagent(self, parent: Session, happening: HookEvent) -> Session | None:
        for session in self._live.values():
            if (session.parent, session.subagent) == (parent.agent, happening.subagent):
                return session
        if happening.kind is not HookKind.START:
            return None
        session = Session(
            0, parent.tool, parent.origin, ready=True, transcript=happening.transcript
        )
        session.parent, session.subagent = parent.agent, happening.subagent
        with self._store.transaction():
            return self._join(session, None, "", happening.cwd, parent.env)

    def _join(
        self, session: Session, name: str | None, tag: str, cwd: str, env: dict[str, str]
    ) -> Session:
        settings = self._config.last_good().overlay(env)
        status = "thinking" if session.ready else "inactive"
        agent = self._agents.join(
            name, settings, tool=session.tool, directory=cwd, tag=tag, status=status
        )
        if not session.ready:
            self._agents.set_status(agent, status, "starting")
        known = {variable for key in keys.ALL if not key.secret for variable in key.variables}
        session.agent = agent.id
        session.env = {variable: value for variable, value in env.items() if variable in known}
        self._live[agent.id] = session
        self._store.after_rollback(lambda: self._live.pop(agent.id))
        self.save(session)
        return session

    def _rejoin(self, earlier: Session, cwd: str, session: Session | None = None) -> Session:
        old = self.agent(earlier)
        taken = any(old.name in (each.name, each.full_name) for each in self._agents.local())
        session = session or msgspec.structs.replace(earlier)
        self._join(session, None if taken else old.name, old.tag, cwd or old.directory, earlier.env)
        self.inherit(session, earlier)
        return session

    def inherit(self, session: Session, earlier: Session) -> None:
        """Carry over what `hcom config -i` set."""
        for key, value in self._agents.overrides(self.agent(earlier)).items():
            if key != "tag":
                self._agents.set_override(self.agent(session), key, value)

    def _follow(self, session: Session, pid: int) -> None:
        from hcom.platform import processes  # A daemon with no sessions does without psutil.

        session.pid, session.born = pid, processes.birth(pid)
        self.save(session)
        self._store.after_commit(lambda: self._watch(session))

    def _watch(self, session: Session) -> None:
        def wait() -> None:
            from hcom.platform import processes

            processes.wait_for_end(session.pid, session.born)
            notify([self.end], session, "its process ended")

        if session.pid:
            threading.Thread(target=wait, daemon=True).start()

    def end(self, session: Session, reason: str) -> None:
        """The session is over, but may be resumed."""
        with self._store.transaction():
            if self._live.pop(session.agent, None):
                self._store.after_rollback(lambda: self._live.update({session.agent: session}))
                self._agents.stop(self.agent(session), reason)

    def _on_stop(self, agent: Agent) -> None:
        if session := self._live.pop(agent.id, None):  # Not through `end`: it was told to leave.
            self._store.after_rollback(lambda: self._live.update({agent.id: session}))
            session.dismissed = True
            self.save(session)
        for child in self.children(agent.id):
            self.end(child, "its parent stopped")
        self._store.announce(SESSIONS)

    def children(self, agent_id: int) -> list[Session]:
        return [each for each in self.live() if each.parent == agent_id]

    def moved(self, session: Session, cwd: str) -> None:
        """Keep its branch current. Its folder stays the one that it started in."""
        agent = self.agent(session)
        if (branch := branch_of(cwd or agent.directory)) != agent.branch:
            with self._store.transaction(durable=False):
                self._agents.update(agent.id, branch=branch)

    # Who is calling

    def _recognise(self, caller: Caller) -> Agent | None:
        """Where tools are nested, the innermost is the newest. It may have been told to leave."""
        env, found = caller.env, []
        with self._store.lock:
            if token := env.get(TOKEN):
                found.append(self._latest("token = ?", token))
            for tool in tools.every() if self._live or token else ():
                if tool.shell_mark in env:
                    session_id = env.get(tool.session_variable, "")
                    if session_id and not tool.trusts_token:
                        found[: bool(token)] = [self._with_id(session_id)]
                    live = [s for s in self._live.values() if s.tool == tool.name and not s.parent]
                    named = [each for each in live if each.session_id == session_id != ""]
                    host = 0 if named else tool.host(env, caller.origin.pid)
                    found += named or [
                        each
                        for each in live
                        if each.host == host != 0 and session_id in ("", each.first_id)
                    ]
            session = max(filter(None, found), key=lambda each: each.agent, default=None)
            if session and (subagent := env.get(SUBAGENT_VARIABLE)):
                child = self._latest("subagent = ? AND subagent != ''", subagent)
                if child and child.parent in (session.agent, session.parent):
                    session = child
            return self.agent(session) if session else None

    def expect_call(self, call: str, session: Session) -> None:
        """A subagent shares its parent's MCP connection, so only a hook tells their calls apart."""
        with self._store.lock:
            _remember(self._calls, call, session.agent)

    def maker_of(self, meta: Mapping[str, object]) -> Agent | None:
        """The subagent that makes the MCP call with this `_meta`."""
        with self._store.lock:
            known = (self._calls.get(each) for each in meta.values() if isinstance(each, str))
            return next((self._agents.get(each) for each in known if each), None)

    def _with_id(self, session_id: str) -> Session | None:
        found = self._latest("? IN (session_id, subagent)", session_id)
        return found if found and (found.dismissed or self.is_live(found)) else None

    # Storage

    def save(self, session: Session) -> None:
        with self._store.transaction():
            self._store.run(
                "REPLACE INTO sessions VALUES (?, ?, ?, ?, ?)",
                *(session.agent, session.token, session.session_id, session.subagent),
                msgspec.json.encode(session).decode(),
            )
            self._store.announce(SESSIONS)

    def _stored(self, where: str, *values: Any, limit: int = -1) -> list[Session]:
        rows = self._store.all(
            f"SELECT record FROM sessions JOIN agents ON id = agent WHERE {where}"
            " ORDER BY agent DESC LIMIT ?",
            *values,
            limit,
        )
        return [msgspec.json.decode(record, type=Session) for (record,) in rows]

    def _latest(self, where: str, *values: object) -> Session | None:
        found = self._stored(where, *values, limit=1)
        return self._live.get(found[0].agent, found[0]) if found else None
