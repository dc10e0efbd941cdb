"""What is worth telling the human of, and for how long."""

import contextlib
from collections.abc import Callable
from functools import partial

from hcom.agents.records import Life, Status
from hcom.agents.registry import Agents
from hcom.agents.table import HUMAN, SYSTEM, Agent
from hcom.chat.human_mail import Reading
from hcom.chat.letters import Letters
from hcom.chat.mail import Mail
from hcom.chat.records import Message
from hcom.devices.registry import Devices
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE, Act
from hcom.notifications.notifier import Notifier
from hcom.notifications.records import Alert, Need, excerpt
from hcom.steering.approvals import Approvals
from hcom.steering.records import Brief
from hcom.tools.asking import AskKind

_OF_LIFE = {"blocked": Need.BLOCKED, "failed": Need.FAILED}
_OF_REQUEST = {
    AskKind.PERMISSION: "to use {}",
    AskKind.QUESTION: "a question",
    AskKind.PLAN: "to accept a plan",
    AskKind.START: "to look at its terminal, where it has not started",
}


class Causes:
    def __init__(
        self,
        events: EventLog,
        devices: Devices,
        agents: Agents,
        letters: Letters,
        mail: Mail,
        notifier: Notifier,
        approvals: Approvals,
    ) -> None:
        self._events, self._devices, self._agents, self._letters = events, devices, agents, letters
        self._mail, self._notifier, self._approvals = mail, notifier, approvals
        # Each agent's last block or failure. A catch-up brings earlier ones too, which are over.
        self._latest: dict[int, int] = {}
        # Its last block that a request told of. The status may outlast that request.
        self._explained: dict[int, int] = {}

    def asks(
        self, device: str, name: str, key: str, words: str, is_open: Callable[[], bool]
    ) -> None:
        """An agent waits for the human's answer. `key` names that on every device alike."""
        alert = self._alert(key, Need.ASKS, device, name, words)
        self._notifier.add(alert, device, is_open)

    def on_request(self, device: str, brief: Brief, is_open: bool) -> None:
        """It stands for the block that goes with it. What it holds stays on its device."""
        if is_open and not brief.is_bare:
            words = _OF_REQUEST[brief.kind].format(brief.tool)
            words += f" (a subagent of {brief.parent})" if brief.parent else ""
            is_current = partial(self._approvals.is_open, device, brief.id)
            self.asks(device, brief.agent.name, brief.id, words, is_current)

    def on_question(self, agent: Agent, title: str, notice: int) -> None:
        entry, _ = self._letters.stored(notice)
        self.asks(agent.device, agent.full_name, entry.uid.hex(), title, self._while_unread(notice))

    def on_mail(self, entry: StoredEvent, message: Message) -> None:
        # The human's broadcast reaches their other devices only because no agent heard it.
        to_nobody = message.broadcast and message.by.uid == HUMAN
        if message.by.uid == SYSTEM or message.intent == "ack" or to_nobody:
            return
        need = Need.ASKS if message.intent == "request" else Need.WROTE
        about = entry.origin, message.by.name, message.text, self._letters.ids.of(entry.uid)
        alert = self._alert(entry.uid.hex(), need, *about)
        self._notifier.add(alert, entry.origin, self._while_unread(entry.id))

    def observe(self, entry: StoredEvent, act: Act) -> None:
        if not (isinstance(act, Life) and (need := _OF_LIFE.get(act.action))):
            return
        self._latest[entry.actor] = entry.id

        def is_current() -> bool:
            agent = self._agents.get(entry.actor)
            if self._latest[entry.actor] != entry.id:
                return False
            if need is Need.BLOCKED:
                if self._approvals.is_asking(agent):
                    self._explained[entry.actor] = entry.id
                if self._explained.get(entry.actor) == entry.id:
                    return False
                is_there = agent.live and self._devices.is_online(agent.device)
                return bool(is_there and agent.status == Status.BLOCKED)
            if agent.live:  # Its status shows the error until it works again.
                return act.reason in agent.detail
            return self._mail.held.latest(agent.id).id == agent.id

        alert = self._alert(entry.uid.hex(), need, entry.origin, act.by.name, act.reason)
        self._notifier.add(alert, entry.origin, is_current, lags=entry.origin != HERE)

    def resume(self) -> None:
        """Tell again what the last daemon failed to push. A request is raised again by its tool."""
        for key in self._notifier.take_owed():
            with contextlib.suppress(ValueError):
                match self._events.act(bytes.fromhex(key)):
                    case entry, Message(by=by) as notice if by.uid == SYSTEM:
                        self.asks(HERE, by.name, key, notice.text, self._while_unread(entry.id))
                    case entry, Message() as message:
                        self.on_mail(entry, message)
                    case entry, Life() as life:
                        self.observe(entry, life)

    def _while_unread(self, event_id: int) -> Callable[[], bool]:
        return lambda: self._mail.human.state(event_id) is Reading.UNREAD

    def _alert(
        self, key: str, need: Need, device: str, name: str, words: str, short_id: str = ""
    ) -> Alert:
        label, where = self._agents.label(device, name), self._devices.name(device)
        return Alert(key, need, label, where, excerpt(words), short_id)
