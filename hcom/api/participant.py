"""Speaking and listening: as whoever this process is, as a joined agent, or as a bot."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self, Unpack

from msgspec.structs import replace

from hcom.api.agents import StateName, agent_state
from hcom.api.board import ProjectBoard
from hcom.api.connection import (
    FilePath,
    To,
    addresses,
    check_wait,
    checked_text,
    daemon,
    expect,
    paths,
    seconds,
)
from hcom.api.history import EventFilter, matching, receipts
from hcom.chat.letters import Letter
from hcom.chat.records import Intent
from hcom.chat.sending import Outgoing, Receipts
from hcom.chat.short_ids import MessageId
from hcom.chat.subscriptions import Subscription
from hcom.chat.triggers import Trigger
from hcom.errors import HcomError, SentButUnconfirmed, sent_already
from hcom.files.records import LocalFile
from hcom.ipc.client import Client
from hcom.operations import agents, chat, files, history, steering, triggers
from hcom.steering.records import Interrupted

ANSWER_WAIT_S = 600.0


def _runs(texts: Iterable[str]) -> Iterator[list[str]]:
    """As many at a time as one call takes."""
    run, size = list[str](), 0
    for text in map(checked_text, texts):
        if size + len(text) > chat.MAX_BATCH_CHARACTERS:
            yield run
            run, size = [], 0
        run.append(text)
        size += len(text)
        if len(run) == chat.MAX_BATCH:
            yield run
            run, size = [], 0
    yield run


@contextlib.contextmanager
def _awaiting(sent: Receipts) -> Iterator[None]:
    try:
        yield
    except HcomError as error:
        raise SentButUnconfirmed(f"{error} {sent_already(sent.short_id)}") from None


class Speaker:
    """What takes no inbox."""

    def _daemon(self) -> Client:
        raise NotImplementedError

    def _number(self, event_id: MessageId) -> int:
        if isinstance(event_id, str):
            return self._daemon().call(history.number, event_id)
        return event_id

    def send(
        self,
        text: str,
        to: To = None,
        *,
        intent: Intent | None = None,
        reply_to: MessageId | None = None,
        thread: str | None = None,
        hold: bool = False,
        attach: FilePath | Iterable[FilePath] = (),
        attach_context: bool = False,
        context_range: str | None = None,
        wait: float = 0,
    ) -> Receipts:
        """Send to `to` or, without it, to the text's @mentions, as `hcom send` does.

        With `hold` it is kept for a stopped agent until that is resumed.
        `attach` names files or folders to go with it, as they are now.
        `attach_context` adds the sender's board items, transcript and diff, as one file.
        `context_range` does too, with that part of the transcript, such as "3-9" or "all".
        With `wait`, return once it is delivered or that many seconds have passed.
        """
        check_wait(wait)  # Afterwards, an error would hide that the message was sent.
        outgoing = Outgoing(checked_text(text), addresses(to), intent, reply_to, thread, hold=hold)
        expect("attach_context", attach_context, bool, "True or False")
        if attached := paths(attach):
            staged = self._daemon().call(files.stage, attached)
            for each in filter(lambda each: each.left_out, staged):
                warnings.warn(each.render_left_out(), stacklevel=2)
            outgoing = replace(outgoing, attachments=[each.attachment for each in staged])
        if attach_context or context_range is not None:
            from hcom.operations import context_bundle

            bundle = self._daemon().call(context_bundle.stage, context_range or "")
            outgoing = replace(outgoing, attachments=[*outgoing.attachments, bundle])
        (sent,) = self._daemon().call(chat.send, [outgoing])
        if not wait:
            return sent
        with _awaiting(sent):
            return receipts(sent.event_id, wait=wait)

    def send_many(
        self,
        texts: Iterable[str],
        to: To = None,
        *,
        intent: Intent | None = None,
        thread: str | None = None,
        hold: bool = False,
    ) -> list[Receipts]:
        """Send many in order, far faster. It stops at a failure, which says how many went."""
        if isinstance(texts, str):  # It would go as one message for each character.
            raise HcomError("send_many takes a list of texts. For one, use send.")
        expect("texts", texts, Iterable, "a list of texts")
        recipients, sent = addresses(to), list[Receipts]()
        try:
            for run in _runs(texts):
                batch = [
                    Outgoing(text, recipients, intent, thread=thread, hold=hold) for text in run
                ]
                while batch:  # If only some went, sending the rest raises the reason.
                    accepted = self._daemon().call(chat.send, batch)
                    sent += accepted
                    del batch[: len(accepted)]
        except HcomError as error:
            if not sent:
                raise
            raise type(error)(f"the first {len(sent)} were sent. Of the rest: {error}") from None
        return sent

    def ask(
        self,
        text: str,
        to: To = None,
        *,
        thread: str | None = None,
        attach: FilePath | Iterable[FilePath] = (),
        timeout: float | None = ANSWER_WAIT_S,
    ) -> Letter | None:
        """Send a request, and return what `wait_reply` does."""
        limit = seconds(timeout)  # Afterwards, an error would hide that the message was sent.
        sent = self.send(text, to, intent="request", thread=thread, attach=attach)
        with _awaiting(sent):
            return self.wait_reply(sent.event_id, limit)

    def wait_reply(
        self, event_id: MessageId, timeout: float | None = ANSWER_WAIT_S
    ) -> Letter | None:
        """The first answer to a message of its own. None if time runs out, or none can come."""
        number, client = self._number(event_id), self._daemon()
        if reply := client.call(chat.wait_reply, number, seconds(timeout)):
            client.call(chat.confirm, [reply.event_id])
        return reply

    def get(
        self, event_id: MessageId, out: FilePath | None = None, *, wait: float | None = None
    ) -> list[LocalFile]:
        """A message's files, fetched if need be: hcom's read-only copies, or new ones in `out`.

        With `wait`, it waits that many seconds for a device that has them to come online.
        """
        check_wait(wait or 0)
        client, folders = self._daemon(), [] if out is None else paths([out])
        number = self._number(event_id)
        found = files.fetch_all(client, number, wait)
        return client.call(files.save, number, folders[0]) if folders else found


@dataclass(frozen=True)
class Bot(Speaker):
    """Speaks as a script, without joining. Answers that it does not wait for go to the human."""

    name: str

    def _daemon(self) -> Client:
        return daemon(bot=self.name)


@dataclass(frozen=True)
class Participant(Speaker):
    """Speaks and listens as one joined agent; with no name, as whoever this process is.

    Leaving a `with` block stops the agent, and so does dying in it.
    """

    name: str | None = None

    def _daemon(self) -> Client:
        return daemon(self.name)

    def listen(self, timeout: float | None = None, *, limit: int = 1000) -> list[Letter]:
        """Wait for mail and acknowledge it. The list is empty if `timeout` seconds pass first."""
        client = self._daemon()
        taken = client.call(chat.take, seconds(timeout), limit)
        if taken.letters:
            client.call(chat.confirm, taken.event_ids)
        return taken.letters

    def interrupt(self, agent: str, text: str = "") -> Interrupted:
        """End the agent's turn, as Esc does, and then give it the text."""
        return self._daemon().call(steering.interrupt, agent, checked_text(text))

    def open_board(self, project: str | None = None) -> ProjectBoard:
        """The board of that project, or else of the current folder's."""
        return ProjectBoard(project, self.name)

    def when(
        self,
        agent: str,
        state: StateName,
        then: str | None = None,
        *,
        to: To = None,
        once: bool = False,
    ) -> Trigger:
        """When the agent is in that state, send `then`, or else get a notice."""
        watched = agent_state(state)
        return self._daemon().call(triggers.add, agent, watched, then, addresses(to), once)

    def subscribe(self, *, once: bool = False, **filters: Unpack[EventFilter]) -> Subscription:
        """Get a notice whenever a matching event happens."""
        return self._daemon().call(history.subscribe, matching(filters), once)

    def subscriptions(self) -> list[Subscription | Trigger]:
        client = self._daemon()
        return [*client.call(history.subscriptions), *client.call(triggers.standing)]

    def unsubscribe(self, which: Subscription | Trigger | str) -> None:
        key = which.id if isinstance(which, Subscription | Trigger) else which
        self._daemon().call(history.unsubscribe, key)

    def leave(self) -> None:
        self._daemon().call(agents.leave)

    def __enter__(self) -> Self:
        self._daemon().call(agents.end_with_caller)
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()


def join(name: str | None = None, *, tag: str | None = None, bot: bool = False) -> Participant:
    """Join the conversation, or carry on as the agent that has joined under `name`.

    A `bot` is shown as a script and gets no broadcast. Mail that it leaves goes to the human.
    """
    return Participant(daemon().call(agents.start, name, tag, apart=True, bot=bot).name)


def bot(name: str) -> Bot:
    """A script to send as, which is neither the human nor a joined agent."""
    expect("name", name, str, "a string")
    return Bot(name)
