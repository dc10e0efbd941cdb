"""Telling this device's agents and human what happened on the board that concerns them.

A notice is mail from hcom, so it reaches an agent as any message does. Nobody is told of their own
doing, and what others wrote is quoted and attributed.
"""

import hashlib
import time

from hcom import text
from hcom.agents.registry import Agents
from hcom.agents.table import HCOM, Agent
from hcom.board.claims import inherits
from hcom.board.ledger import Ledger
from hcom.board.merge import Item, Revision
from hcom.board.records import Work
from hcom.board.render import clipped, named, some
from hcom.board.shapes import NoticedQuestion
from hcom.board.views import Views, verb
from hcom.chat.mail import Mail, notice_uid
from hcom.eventlog.records import HERE
from hcom.store import Store
from hcom.store.signals import Signal

# More of a note than this is left to `hcom show`.
MAX_QUOTED = 1500
# A device that joins gets every question ever asked, and only recent ones are news. A clock may
# be wrong, so one whose asker is still there counts as recent.
FRESH_S = 86400
_CHANGE = "change"


def _about_question(key: str) -> bytes:
    return f"question {key}".encode()


def _about(news: str, operation_id: str) -> bytes:
    return f"{news} {operation_id}".encode()


def _landing_note_uid(item: Item, work: Work) -> bytes:
    """The same on each device that sees the landing, so that the item gets one note."""
    return hashlib.sha256(f"landed {item.key} {item.turn} {work.tip}".encode()).digest()[:16]


def questions_in(
    store: Store, views: Views, human: Agent, event_ids: list[int]
) -> dict[int, NoticedQuestion]:
    """Those of hcom's notices that announce a question. A notice's uid is made from its key."""
    if not event_ids:
        return {}
    keys = {notice_uid(human, _about_question(key)): key for key in views.question_keys()}
    sql = "SELECT id, uid FROM events WHERE id IN (SELECT value FROM json_each(?))"
    notices = store.all(sql, text.json_line(event_ids))
    return {event_id: views.asked(keys[uid]) for event_id, uid in notices if uid in keys}


class BoardNotices:
    def __init__(
        self, store: Store, agents: Agents, mail: Mail, ledger: Ledger, views: Views
    ) -> None:
        self._store, self._agents, self._mail = store, agents, mail
        self._ledger, self._views = ledger, views
        # The human has been told of a question: who asks, its title, and the notice's id.
        self.asked: Signal[[Agent, str, int]] = Signal()
        # What the open transaction will say of an item to an agent that lost or gained it.
        self._turns: dict[tuple[str, int], str] = {}

    def on_change(self, operation: Revision, before: Item | None, after: Item) -> None:
        change = operation.change
        if not before:
            recent = time.time() - after.created < FRESH_S
            if after.is_question and (recent or self._agents.get(after.author).live):
                self._store.before_commit(lambda: self._announce_question(after.key))
            return
        if not (before.holder or after.holder or after.is_question):
            return
        who, name = self._views.who(operation.actor), self._name(after)
        words = f": {text.json_line(clipped(change.text, MAX_QUOTED))}" if change.text else "."
        said = f"{who} {verb(change)} {name}{words}"
        if after.is_question:
            if before.state == "open" != after.state:
                self._mail.withdraw_notice(_about_question(after.key))
            subject = self._ledger.item(after.about or "")
            # An answer can come late from a device that was away, after the one that replaced it.
            is_replaced = change.action == "answer" and change.text != after.answer
            if (change.text and not is_replaced) or before.state != after.state:
                for agent_id in {after.author, subject.holder if subject else 0}:
                    self._tell(agent_id, operation, said)
        elif after.holder == before.holder:
            if change.text or (before.title, before.summary) != (after.title, after.summary):
                self._tell(after.holder, operation, said)
            elif gained := after.after.keys() - before.after.keys():
                ids = some(sorted(map(self._ledger.id_of, gained)))
                self._tell(after.holder, operation, f"{who} put {name} after {ids}.")
        else:
            if after.holder:
                how = "took it over" if change.turn == before.turn else "claimed it first"
                winner = self._views.who(after.holder)
                said = f"{name} is not yours: {winner} {how}. Stop work on it."
            elif after.state == "merged":
                said = f"{name} is merged, so your claim on it is over."
            else:
                said += f" It is {after.state}, and no longer yours."
            self._turned(after.key, before.holder, operation, said)
            undone = ": its merge was undone" if change.action == "unmerged" else ""
            self._turned(after.key, after.holder, operation, f"{name} is yours after all{undone}.")

    def on_awaiting_tick(self, item: Item, work: Work) -> None:
        """A note reaches a holder whose own device never fetches, and whoever claims it next."""
        if not self._ledger.recorded(uid := _landing_note_uid(item, work)):
            words = (
                "Its commits so far are on the default branch. "
                f"If that finishes it: hcom board tick {self._ledger.id_of(item.key)}"
            )
            self._ledger.record(HCOM, "note", item.key, uid, text=words)

    def asked_for_tick(self, item: Item, work: Work) -> bool:
        about = _about(_CHANGE, _landing_note_uid(item, work).hex())
        return bool(item.holder) and self._mail.has_notified(self._agents.get(item.holder), about)

    def _turned(self, key: str, agent_id: int, operation: Revision, words: str) -> None:
        """An agent lost or gained an item. Catching up can do both, and then there is no news."""
        if self._turns.pop((key, agent_id), None):
            return
        self._turns[key, agent_id] = words

        def tell() -> None:
            if self._turns.get((key, agent_id)) is words:
                self._tell(agent_id, operation, self._turns.pop((key, agent_id)), "turn")

        self._store.before_commit(tell)
        self._store.after_rollback(self._turns.clear)

    def _announce_question(self, key: str) -> None:
        """At the end of the transaction, which may have brought the answer too."""
        item = self._ledger.item(key)
        if item and item.state == "open" and not self._agents.get(item.author).is_human:
            notice = self._mail.notify(
                self._agents.human(),
                f"{self._views.who(item.author)} asks {self._name(item)}. "
                f"Answer with: hcom board answer {self._ledger.id_of(key)} TEXT",
                about=_about_question(key),
            )
            if notice:
                self.asked.send(self._agents.get(item.author), item.title, notice)

    def _name(self, item: Item) -> str:
        return named(self._ledger.id_of(item.key), item.title)

    def _tell(self, agent_id: int, operation: Revision, words: str, news: str = _CHANGE) -> None:
        """One change can bring both kinds of `news`, and each is told only once."""
        agent = self._agents.get(agent_id) if agent_id else None
        if not agent or agent.device != HERE:
            return
        now = agent if agent.live else self._successor(agent, operation.change.item)
        if now and operation.actor != now.id:
            self._mail.notify(now, words, about=_about(news, operation.id))

    def _successor(self, agent: Agent, key: str) -> Agent | None:
        """An agent that was restarted has its old name, and is in the same project."""
        later, item = self._agents.table.live_here(agent.name), self._ledger.item(key)
        return later if later and item and inherits(self._ledger, later, agent, item) else None
