"""Making sure that mail which a tool has dropped is not forgotten when its daemon or agent ends.

The session's record holds the ids of mail that may need repeating, so the next daemon names it at
the next prompt. An agent that ends has no next prompt, so the senders are told instead.
"""

import threading
from dataclasses import dataclass
from functools import partial

from hcom import tools
from hcom.agents.registry import Agents
from hcom.agents.table import Agent
from hcom.chat.letters import Letter
from hcom.chat.short_ids import ShortIds
from hcom.sessions.dropped_mail import DroppedMail, pointer
from hcom.sessions.registry import Sessions
from hcom.store import Store
from hcom.store.signals import Signal, attempted
from hcom.tools.session import Session


@dataclass
class MailAtRisk:
    _store: Store
    _agents: Agents
    _sessions: Sessions
    _lost: Signal[[Agent, int]]

    def save(self, session: Session, dropped: DroppedMail) -> None:
        """Before that mail is marked delivered."""
        if (ids := dropped.at_risk()) != session.mail_at_risk and self._sessions.is_live(session):
            session.mail_at_risk = ids
            attempted(self._sessions.table.save, session)

    def restore(self, session: Session, dropped: DroppedMail) -> None:
        for mark, event_ids in session.mail_at_risk.items():
            dropped.gave(mark, [each for at in event_ids if (each := self._named(session, at))])

    def _named(self, session: Session, event_id: int) -> Letter | None:
        """A letter that only says how to read the message. None if that has been pruned."""
        if not (sender := self._sender(event_id)):
            return None
        label, to = self._agents.label_of(sender), [self._sessions.agent(session).full_name]
        short_id = ShortIds(self._store).cite(event_id).partition(" ")[2]
        bare = Letter(event_id, label, "agent", to, "", None, None, None, False, "", short_id)
        return pointer(bare)

    def _sender(self, event_id: int) -> Agent | None:
        row = self._store.one("SELECT actor FROM events WHERE id = ?", event_id)
        return self._agents.get(row[0]) if row else None

    def on_stop(self, session: Session, dropped: DroppedMail) -> None:
        if dropped.at_risk():  # A transcript is to be read, which is not for under the lock.
            work = self._tell_senders, session, dropped
            self._store.after_commit(threading.Thread(target=attempted, args=work).start)

    def _tell_senders(self, session: Session, dropped: DroppedMail) -> None:
        dropped.settle(partial(tools.get(session.tool).events.has_dropped, session))
        with self._store.transaction():
            for letter in dropped.letters:
                self._lost.send(self._sessions.agent(session), letter.event_id)
