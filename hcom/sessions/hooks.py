"""What each hook means, the same for every tool."""

import os
import time
from dataclasses import dataclass, replace

from hcom import model_text, tools
from hcom.agents.table import Agent
from hcom.board.parts import Board
from hcom.chat.mail import Mail
from hcom.chat.mentions import AS_TEXT
from hcom.chat.sending import Chat, Outgoing
from hcom.config import ConfigFile, keys
from hcom.errors import HcomError
from hcom.ipc.caller import Caller
from hcom.sessions import prompts, recognition
from hcom.sessions.attachments import AgentFiles
from hcom.sessions.callers import Callers
from hcom.sessions.handover import Handover
from hcom.sessions.handover_machine import Offer
from hcom.sessions.recognition import Sighting
from hcom.sessions.registry import Sessions
from hcom.sessions.sighting import sight
from hcom.store import Store
from hcom.store.signals import attempted
from hcom.tools import echoes, shell
from hcom.tools.asking import Answering
from hcom.tools.events import HookEvent, HookKind, Reply
from hcom.tools.session import Session, SessionOrigin
from hcom.tools.tool import Tool

_BETWEEN_CALLS = (HookKind.PROMPT, HookKind.AFTER_TOOL, HookKind.TURN_END, HookKind.INTERRUPTED)


@dataclass
class Hooks:
    _store: Store
    _chat: Chat
    _mail: Mail
    _sessions: Sessions
    _callers: Callers
    _handover: Handover
    _board: Board
    _config: ConfigFile
    _files: AgentFiles

    def answer(self, caller: Caller, tool: Tool, event: HookEvent, standing: bool) -> Reply | None:
        """None asks the hook to wait: in `hold` or, if the event has an `ask`, for its answer."""
        seen = sight(caller, tool, event.session_id)
        if standing and (known := recognition.of_hook(self._sessions.live(), seen)) and known.token:
            return Reply()  # It was launched, with hooks of its own.
        session, kind = self._bind(caller, seen, event), event.kind
        if kind is HookKind.MODE:
            if not session:
                self._sessions.note_last_mode(seen, event.mode)
            return Reply()
        if event.ask and tool.events.answering is Answering.BY_COURIER and not event.delays_dialog:
            return None  # It may be over already, so only the call that waits shows it as blocked.
        if not session:
            if kind in (HookKind.TURN_END, HookKind.INTERRUPTED) and not event.subagent:
                self._sessions.note_turn_end(seen)
            if event.ask and event.subagent and (parent := self.asker(caller, tool, event)):
                return None if self._waits(caller, tool, parent, event) else Reply()
            # A subagent that was stopped runs on, and must not be taken for its parent.
            left = kind is HookKind.BEFORE_TOOL and self._sessions.table.by_subagent(event.subagent)
            return self._before(left, event) if left else Reply()
        if event.takes_context:  # By now the tool has written down what the last hook said.
            self._handover.look_for_doubted(session, last_time=True)
        elif kind in (HookKind.TURN_END, HookKind.INTERRUPTED):
            self._handover.look_for_doubted(session)
        if kind is HookKind.PROMPT:
            self._handover.look_for_dropped(session, event.prompt)
        if event.compacted:
            session.primed = False
        if kind is HookKind.BLOCKED and self._approves(session, event):
            return Reply(approve=True)
        if kind is HookKind.TURN_END and event.takes_context:
            self._pass_on(caller, session, event, was_mail=False)
            # Take the mail in the step that makes the agent idle, or its courier would start a
            # second turn for it.
            with self._store.lock:
                self._hear(session, event)
                if caller.waiter.has_left():
                    return self._finish(session)
                return self._turn_end(session, tool)
        with self._store.lock:
            was_mail = self._hear(session, event)
            machine = self._handover.of(session).machine
        if event.failure:
            self._sessions.fail(session, event.failure)
        if kind is HookKind.END or (kind is HookKind.INTERRUPTED and session.parent):
            self._sessions.end(session, "its session ended")
            return Reply()
        if kind is HookKind.BEFORE_TOOL:
            return self._before(session, event)
        if event.ask and self._waits(caller, tool, session, event):
            return None
        self._pass_on(caller, session, event, was_mail)
        # Mail given to a hook that has timed out would be confirmed by the next one, unseen.
        takes_context = event.takes_context and not caller.waiter.has_left()
        if kind is HookKind.START and not takes_context:
            session.primed = False  # The next hook that takes context brings the primer.
        if not takes_context or machine.is_delegating:
            return self._finish(session) if kind is HookKind.TURN_END else Reply()
        primer = self.primer(session) if kind is HookKind.START or not session.primed else ""
        if kind is HookKind.PROMPT and not primer:
            primer = self._with_news(session, tool, "")
        if kind is HookKind.PROMPT and machine.may_ask_for_courier:
            primer = "\n".join(filter(None, (primer, tool.waking.arming(session))))
        if kind is HookKind.START:
            return Reply(primer)
        with self._store.lock:
            if primer.startswith(prompts.PRIMER_MARK):
                self._handover.of(session).dropped.gave(prompts.PRIMER_MARK)
            room = tool.events.context_limit - tool.events.size(primer)
            again = self._handover.repeat(session, room)
            room -= tool.events.size(again)
            letters = "" if was_mail else self._handover.offer(session, Offer.MID_TURN, room)
        return Reply("\n".join(filter(None, (primer, again, letters))))

    def _waits(self, caller: Caller, tool: Tool, session: Session, event: HookEvent) -> bool:
        """Whether the hook of a request waits. A script's own run is refused, as without hcom."""
        if not (tool.events.answering is Answering.BY_HOOK or event.delays_dialog):
            return False
        headless = self._sessions.table.live.get(session.parent, session).headless
        return headless or not (event.delays_dialog or tool.is_scripted(caller.env))

    def asker(self, caller: Caller, tool: Tool, event: HookEvent) -> Session | None:
        """Whose request it is. That of a subagent which is no agent counts as its parent's."""
        seen = sight(caller, tool, event.session_id)
        parents = replace(event, subagent="", transcript="")
        return self._bind(caller, seen, event) or self._bind(caller, seen, parents)

    def _bind(self, caller: Caller, seen: Sighting, event: HookEvent) -> Session | None:
        locate = self._board.folders.locate
        return self._sessions.bind(caller, seen, event, lambda cwd: locate(cwd).followed)

    def _hear(self, session: Session, event: HookEvent) -> bool:
        was_mail = self._handover.hear(session, event)
        if event.running_subagents is not None:
            for child in self._sessions.children(session.agent):
                if child.subagent not in event.running_subagents:
                    self._sessions.end(child, "it was interrupted")
        elif event.kind in _BETWEEN_CALLS and tools.get(session.tool).has("subagent_calls"):
            is_delegating = self._handover.of(session).machine.is_delegating
            for child in () if is_delegating else self._sessions.children(session.agent):
                self._finish(child)
        return was_mail

    def primer(self, session: Session) -> str:
        sessions, agent = self._sessions, self._sessions.agent(session)
        settings, parent = sessions.settings(session), sessions.parent_of(agent)
        tool = tools.get(session.tool)
        ours = prompts.primer(
            agent.full_name,
            settings[keys.SENDER_NAME],
            mcp=tool.has_mcp(session),
            sandboxed=tool.sandboxed,
            parent=parent.full_name if parent else "",
        )
        briefing = attempted(self._board.briefing, agent, parent, first=not session.primed)
        size, own = tool.events.size, tool.instructions(session, settings)
        # Mail may come with it, and hints with that.
        room = tool.events.context_limit - 2 * prompts.FRAME_SIZE - prompts.MIN_ROOM
        room -= size(f"{ours}\n{briefing or ''}")
        notes = prompts.setting(
            "notes", settings[keys.NOTES], max(room - size(own), room // 2), size
        )
        own = prompts.setting(f"{tool.name}_system_prompt", own, room - size(notes), size)
        parts = [ours, notes, briefing, own]
        if not session.primed:
            session.primed = True
            sessions.table.save(session)
        return "\n".join(filter(None, parts))

    def _before(self, session: Session, event: HookEvent) -> Reply:
        if event.mcp_call and session.parent:
            self._callers.expect_call(event.mcp_call, session)
        command = event.command
        if not command:
            return Reply(approve=bool(event.reads) and self._approves(session, event))
        tagged = session.subagent and not event.mcp_call
        return Reply(
            approve=self._approves(session, event),
            command=shell.as_subagent(command, session.subagent) if tagged else "",
        )

    def _approves(self, session: Session, event: HookEvent) -> bool:
        if event.reads:  # Its attachments are part of its mail, which needs no approval.
            return self._files.was_sent(self._sessions.readers(session), event.reads)
        return self._sessions.settings(session)[keys.AUTO_APPROVE] and shell.is_safe(event.command)

    def _pass_on(self, caller: Caller, session: Session, event: HookEvent, was_mail: bool) -> None:
        """Tell the rest of hcom what the agent did."""
        sessions, agent, kind = self._sessions, self._sessions.agent(session), event.kind
        cwd, activity = event.cwd or agent.directory, self._board.activity
        shares_prompts = self._config.last_good()[keys.PROMPTS]
        if kind in (HookKind.TOOL_RAN, HookKind.AFTER_TOOL):
            self._send_echoed(caller, agent, event)
            for path in event.edits:
                edited = os.path.normpath(os.path.join(cwd, path))
                attempted(activity.edited, agent, edited, sessions.parent_of(agent))
        if kind is HookKind.PROMPT and event.by_person:
            if shares_prompts and not was_mail and model_text.DOORBELL not in event.prompt:
                attempted(activity.prompted, agent, event.prompt)
        elif kind in (HookKind.START, HookKind.AFTER_TOOL, HookKind.TURN_END):
            if kind is not HookKind.AFTER_TOOL:
                sessions.moved(session, cwd)
            if not shares_prompts:
                activity.forget_prompt(agent)
            attempted(activity.stepped, agent, cwd)

    def _send_echoed(self, caller: Caller, agent: Agent, event: HookEvent) -> None:
        def not_sent(why: object) -> None:
            words = str(why).replace(AS_TEXT, "use `hcom send --`, or the `send` tool with `to`")
            self._mail.notify(agent, f"Your {tools.SEND_MARK} message was not sent: {words}")

        found = []
        if echoed := [command for command, _ in event.outputs if tools.SEND_MARK in command]:
            agent = self._callers.caller_within(agent, lambda call: call.is_in(echoed))
        for command, output in event.outputs:
            if (printed := echoes.printed_messages(command, output)) is None:
                why = "no plain echo of it was seen to run. If you meant it, run the echo alone."
                not_sent(why)
            found += printed or []
        for number, words in enumerate(found):
            try:
                self._chat.send(caller, agent, agent.room, [Outgoing(words)], number)
            except HcomError as error:  # The echo itself succeeded, so only this tells the agent.
                not_sent(error)

    def _turn_end(self, session: Session, tool: Tool) -> Reply | None:
        machine = self._handover.of(session).machine
        if machine.route and not machine.route.doorbell:
            return Reply()
        if letters := self._handover.offer(session, Offer.TURN_END, tool.events.context_limit):
            return Reply(self._with_news(session, tool, letters))
        if machine.may_ask_for_courier and (words := tool.waking.arming(session)):
            machine.asked_for_courier(time.monotonic())
            self._handover.show(session)
            return Reply(words)
        return None if self._patience(session) else self._finish(session)

    def _patience(self, session: Session) -> float:
        """How long a finished turn waits for mail. Never where a person may be waiting to type."""
        settings = self._sessions.settings(session)
        if session.parent:
            return 0 if session.origin is SessionOrigin.AUTO else settings[keys.SUBAGENT_TIMEOUT]
        return settings[keys.TIMEOUT] if session.headless else 0

    def hold(self, caller: Caller, tool: Tool, event: HookEvent) -> Reply:
        session = self._bind(caller, sight(caller, tool, event.session_id), event)
        if not session:
            return Reply()
        letters = ""
        try:
            letters = self._handover.hold(
                caller, session, self._patience(session), tool.events.context_limit
            )
        finally:
            if not letters:
                self._finish(session)
        return Reply(letters and self._with_news(session, tool, letters))

    def _with_news(self, session: Session, tool: Tool, letters: str) -> str:
        """For the start of a turn: what is new on the board, if there is room for it."""

        def fits(news: str) -> bool:
            return tool.events.size(f"{news}\n{letters}") <= tool.events.context_limit

        agent = self._sessions.agent(session)
        news = "" if session.parent else attempted(self._board.news_for, agent, fits)
        return "\n".join(filter(None, (news, letters)))

    def _finish(self, session: Session) -> Reply:
        if session.parent:
            self._sessions.end(session, "it finished")
        return Reply()
