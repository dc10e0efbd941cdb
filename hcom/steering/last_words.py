"""Answering a request with the last words of the turn that it began, if the agent sent nothing."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from hcom.chat.sending import Chat, Outgoing
from hcom.config import ConfigFile, keys
from hcom.sessions.registry import Sessions
from hcom.steering.elsewhere import own_caller
from hcom.store import Store
from hcom.store.signals import contained
from hcom.tools.session import Session

_CUT = "\n[hcom] Cut here. The rest is in its transcript."


@dataclass
class LastWords:
    _store: Store
    _config: ConfigFile
    _chat: Chat
    _sessions: Sessions

    def on_turn_end(self, session: Session, began_by: Sequence[int], words: str) -> None:
        sql = "SELECT event FROM open_requests WHERE agent = ? ORDER BY event"
        asked = [each for (each,) in self._store.all(sql, session.agent) if each in began_by]
        agent, data = self._sessions.agent(session), words.strip().encode()
        for event_id in asked:
            with contextlib.ExitStack() as holdings:
                caller = own_caller(self._config, holdings)
                caller.settings = self._sessions.settings(session)
                limit = caller.settings[keys.MAX_MESSAGE_SIZE]
                fitted = data.decode()
                if len(data) > limit:
                    fitted = data[: max(limit - len(_CUT), 0)].decode(errors="ignore") + _CUT
                # A mention in its words adds no recipient.
                answer = Outgoing(fitted, intent="inform", reply_to=event_id, scanned=False)
                contained(self._chat.send, caller, agent, agent.room, [answer])
