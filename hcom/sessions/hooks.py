"""What each hook means, the same for every tool."""

import os
import time
from collections.abc import Callable

from hcom import model_text, text, tools
from hcom.agents.registry import Agent
from hcom.chat import mentions
from hcom.chat.mail import Mail
from hcom.chat.sending import Chat, Outgoing
from hcom.config import keys
from hcom.errors import HcomError
from hcom.ipc.caller import Caller
from hcom.sessions import prompts
from hcom.sessions.handover import WAITING, Handover, Occasion
from hcom.sessions.registry import Sessions, notify
from hcom.store import Store
from hcom.tools import echoes, shell
from hcom.tools.events import HookEvent, HookKind, Reply
from hcom.tools.session import Session, SessionOrigin
from hcom.tools.tool import Tool

_STATUS = {
    HookKind.PROMPT: "thinking",
    HookKind.RESPONDING: "responding",
    HookKind.BEFORE_TOOL: "executing",
    HookKind.BLOCKED: "blocked",
    HookKind.UNBLOCKED: "executing",
    HookKind.AFTER_TOOL: "thinking",
    HookKind.TURN_END: WAITING,
    HookKind.INTERRUPTED: WAITING,
}


class Hooks:
    def __init__(
        self, store: Store, chat: Chat, mail: Mail, sessions: Sessions, handover: Handover
    ) -> None:
        self._store, self._chat, self._mail = store, chat, mail
        self._sessions, self._handover = sessions, handover
        # Given a folder and a list's name or an item's id.
        self.show_board: Callable[[Caller, str, str], str] | None = None

    def answer(
        self, caller: Caller, tool: Tool, happening: HookEvent, standing: bool = False
    ) -> Reply | None:
        """None asks the hook to `hold`."""
        if happening.kind is HookKind.SHOW_BOARD and self.show_board:
            return Reply(shown=self.show_board(caller, happening.cwd, happening.prompt))
        if standing and self._has_own_hooks(caller, tool, happening):
            return Reply()
        session = self._sessions.bind(caller, tool, happening)
        if not session:
            return Reply()
        kind = happening.kind
        if kind is HookKind.BLOCKED and self._approves(session, happening.command):
            return Reply(approve=True)
        if kind is HookKind.TURN_END and happening.takes_context:
            self._pass_on(caller, session, happening, was_mail=False)
            with self._store.lock:  # Or a doorbell could ring for mail that this hook can bring.
                self.note(session, happening)
                if caller.waiter.has_left():
                    return self._finish(session)
                return self._turn_end(session, tool)
        with self._store.lock:
            was_mail = self.note(session, happening)
        if kind is HookKind.END or (kind is HookKind.INTERRUPTED and session.parent):
            self._sessions.end(session, "its session ended")
            return Reply()
        if kind is HookKind.BEFORE_TOOL:
            return self._before(session, happening)
        self._pass_on(caller, session, happening, was_mail)
        # Mail given to a hook that has timed out would be confirmed by the next one, unseen.
        takes_context = happening.takes_context and not caller.waiter.has_left()
        if kind is HookKind.START and not takes_context:
            session.primed = False  # The next hook that takes context brings the primer.
        if not takes_context or self._handover.desk(session).delegated:
            return self._finish(session) if kind is HookKind.TURN_END else Reply()
        primer = self.primer(session) if kind is HookKind.START or not session.primed else ""
        if kind is HookKind.PROMPT:
            primer = "\n".join(filter(None, (primer, self._arming(session, tool))))
        if was_mail or kind is HookKind.START:
            return Reply(primer)
        with self._store.lock:
            letters = self._handover.offer(
                session, Occasion.MID_TURN, tool.events.context_limit - len(primer)
            )
        return Reply("\n".join(filter(None, (primer, letters))))

    def _has_own_hooks(self, caller: Caller, tool: Tool, happening: HookEvent) -> bool:
        host = tool.host(caller.env, caller.origin.pid)
        with self._store.lock:
            session = self._sessions.find(caller, tool, happening.session_id, host)
        return bool(session and session.token)

    def note(self, session: Session, happening: HookEvent) -> bool:
        """Confirm mail and set the status. Returns whether this is a prompt made of mail."""
        handover, kind = self._handover, happening.kind
        desk = handover.desk(session)
        desk.heard, was_mail = time.time(), False
        if kind not in (HookKind.END, HookKind.TOOL_RAN):
            prompt = happening.prompt if kind is HookKind.PROMPT else None
            went_on = kind is not HookKind.INTERRUPTED and not happening.by_person
            was_mail = handover.settle(session, prompt, went_on=went_on)
        if kind is HookKind.START and desk.status == "inactive":
            handover.set_status(session, WAITING)
        elif kind is HookKind.START and session.parent:
            handover.set_status(session, "thinking")
        elif kind is HookKind.RESPONDING and desk.status != "thinking":
            pass  # Such a hook can be late.
        elif kind is HookKind.UNBLOCKED and desk.status != "blocked":
            pass  # And so can this news.
        elif kind in _STATUS:
            handover.set_status(session, _STATUS[kind], text.one_line(happening.detail))
        if happening.delegates:
            desk.delegated = max(desk.delegated + (1 if kind is HookKind.BEFORE_TOOL else -1), 0)
        elif kind in (HookKind.PROMPT, HookKind.TURN_END, HookKind.INTERRUPTED):
            desk.delegated = 0
        if happening.edits or (happening.by_person and not was_mail):
            desk.brake.release()
        if happening.running_subagents is not None:
            for child in self._sessions.children(session.agent):
                if child.subagent not in happening.running_subagents:
                    self._sessions.end(child, "it was interrupted")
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
        parts = [ours, text.printable(settings[keys.NOTES]), *notify(sessions.briefers, agent)]
        parts.append(text.printable(tool.instructions(session, settings)))
        if not session.primed:
            session.primed = True
            sessions.save(session)
        return "\n".join(filter(None, parts))

    def _before(self, session: Session, happening: HookEvent) -> Reply:
        if happening.mcp_call and session.parent:
            self._sessions.expect_call(happening.mcp_call, session)
        command = happening.command
        if "hcom" not in command:
            return Reply()
        tagged = session.subagent and not happening.mcp_call
        return Reply(
            approve=self._approves(session, command),
            command=shell.as_subagent(command, session.subagent) if tagged else "",
        )

    def _approves(self, session: Session, command: str) -> bool:
        return self._sessions.settings(session)[keys.AUTO_APPROVE] and shell.is_safe(command)

    def _pass_on(
        self, caller: Caller, session: Session, happening: HookEvent, was_mail: bool
    ) -> None:
        """Tell the rest of hcom what the agent did."""
        sessions, agent, kind = self._sessions, self._sessions.agent(session), happening.kind
        cwd = happening.cwd or agent.directory
        if kind in (HookKind.TOOL_RAN, HookKind.AFTER_TOOL):
            for number, words in enumerate(self._echoed(agent, happening)):
                self._send_echoed(caller, agent, words, number)
            for path in happening.edits:
                notify(sessions.on_edit, agent, os.path.normpath(os.path.join(cwd, path)))
        if kind is HookKind.PROMPT and happening.by_person:
            if not was_mail and model_text.DOORBELL not in happening.prompt:
                notify(sessions.on_prompt, agent, happening.prompt)
        elif kind in (HookKind.START, HookKind.AFTER_TOOL, HookKind.TURN_END):
            if kind is not HookKind.AFTER_TOOL:
                sessions.moved(session, cwd)
            notify(sessions.on_activity, agent, cwd)

    def _echoed(self, agent: Agent, happening: HookEvent) -> list[str]:
        found = []
        for command, output in happening.outputs:
            if (printed := echoes.printed_messages(command, output)) is None:
                why = "no plain echo of it was seen to run. If you meant it, run the echo alone."
                self._not_sent(agent, why)
            found += printed or []
        return found

    def _not_sent(self, agent: Agent, why: object) -> None:
        self._mail.notify(agent, f"Your {tools.SEND_MARK} message was not sent: {why}")

    def _send_echoed(self, caller: Caller, agent: Agent, words: str, number: int) -> None:
        uid = caller.derived_id(number)
        try:
            self._chat.send(caller, agent, Outgoing(mentions.scan(words)), uid)
        except HcomError as error:  # echo has told the agent nothing.
            self._not_sent(agent, error)

    def _turn_end(self, session: Session, tool: Tool) -> Reply | None:
        with self._store.lock:
            desk = self._handover.desk(session)
            if desk.courier and desk.route and not desk.route.doorbell:
                return Reply()
            if letters := self._handover.offer(
                session, Occasion.TURN_END, tool.events.context_limit
            ):
                self._handover.set_status(session, "thinking")
                return Reply(letters)
            if words := self._arming(session, tool):
                desk.asked_to_arm = True
                self._handover.set_status(session, "thinking")
                return Reply(words)
        return None if self._patience(session) else self._finish(session)

    def _arming(self, session: Session, tool: Tool) -> str:
        desk = self._handover.desk(session)
        return "" if desk.courier or desk.asked_to_arm else tool.waking.arming(session)

    def _patience(self, session: Session) -> float:
        """How long a finished turn waits for mail. Never where a person may be waiting to type."""
        settings = self._sessions.settings(session)
        if session.parent:
            return 0 if session.origin is SessionOrigin.AUTO else settings[keys.SUBAGENT_TIMEOUT]
        return settings[keys.TIMEOUT] if session.headless else 0

    def hold(self, caller: Caller, tool: Tool, happening: HookEvent) -> Reply:
        session = self._sessions.bind(caller, tool, happening)
        if not session:
            return Reply()
        letters = ""
        try:
            letters = self._handover.hold(
                caller, session, self._patience(session), tool.events.context_limit
            )
        finally:
            with self._store.lock:
                if letters:
                    self._handover.set_status(session, "thinking")
                else:
                    self._finish(session)
        return Reply(letters)

    def _finish(self, session: Session) -> Reply:
        if session.parent:
            self._sessions.end(session, "it finished")
        return Reply()
