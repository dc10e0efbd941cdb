"""Which stopped agents can be resumed, and which agent carries one on.

The tool's session id decides both, so it makes no difference who resumed the session. A fork has
a new id, and a launch that fails never becomes ready, so neither takes any held mail.
"""

from dataclasses import dataclass

from hcom.agents.table import Agent
from hcom.chat.held_mail import HeldDeliveries
from hcom.sessions.registry import Sessions
from hcom.tools.session import Session


@dataclass
class Resuming:
    _sessions: Sessions
    _held: HeldDeliveries

    def can_resume(self, agent: Agent) -> bool:
        session = self._sessions.table.of_agent(agent.id)
        return bool(session and session.session_id and not session.parent)

    def on_saved(self, session: Session) -> None:
        sessions = self._sessions
        if session.ready and session.session_id and sessions.is_live(session):
            for earlier in sessions.table.ended_with_id(session.session_id):
                self._held.resumed(sessions.agent(earlier), sessions.agent(session))
