"""Mail that an earlier daemon may have handed to a session without learning that it arrived.

Whether a hook's answer reached the tool as that daemon died, only the tool knows. So mail that was
waiting when this one started is looked for in the session's transcript, and is delivered if it is
there. If the transcript cannot be read, the mail is offered again: twice is better than never.
"""

import contextlib
import re

from hcom import tools
from hcom.chat.letters import Letter
from hcom.chat.mail import MAX_LEASE_LETTERS, Mail
from hcom.errors import HcomError
from hcom.sessions.registry import Sessions
from hcom.store import Store
from hcom.tools.events import UNREADABLE
from hcom.tools.session import Session

# A letter is compared up to the first character that its way to a transcript may change.
_MAY_CHANGE = re.compile(r"[\n<&]")
MAX_COMPARED = 200


class DoubtedMail:
    def __init__(self, store: Store, mail: Mail, sessions: Sessions) -> None:
        self._store, self._mail, self._sessions = store, mail, sessions
        self._agents = {each.agent for each in sessions.live() if sessions.agent(each).unread}

    def look_for(self, session: Session, *, last_time: bool) -> list[Letter]:
        """The mail that is in its transcript. This is not for under the store's lock."""
        if session.agent not in self._agents:
            return []
        if last_time:
            self._agents.discard(session.agent)
        agent, shown = self._sessions.agent(session), ""
        with contextlib.suppress(HcomError, *UNREADABLE):
            turns = tools.get(session.tool).transcript(session)
            shown = "".join(f"\n{turn.text}" for turn in turns if turn.role == "peer")
        with self._store.lock:
            waiting = self._mail.peek(agent, MAX_LEASE_LETTERS)
        return [each for each in waiting if _is_in(each, shown)]


def _is_in(letter: Letter, shown: str) -> bool:
    """Its id alone would not do, as a restored store gives ids out again."""
    opening = _MAY_CHANGE.split(letter.render()[:MAX_COMPARED])[0]
    return f"\n{opening.rstrip()}" in shown
