"""The Python API, which the `hcom` package exports. See docs/python.md.

It talks to the same daemon as the command line, and starts it if need be. Each thread has its own
connection, so one may wait in `listen` while others send.
"""

import math
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from hcom import ipc
from hcom.agents.cards import Card
from hcom.chat.history import Filter, Line
from hcom.chat.letters import Letter
from hcom.chat.records import Intent
from hcom.chat.sending import Outgoing, Receipts
from hcom.errors import HcomError
from hcom.ipc.client import Client
from hcom.operations import agents, chat, history

To = str | Sequence[str] | None
_local = threading.local()


def _daemon(acts_as: str | None = None) -> Client:
    key = os.getpid(), ipc.home_dir()  # A forked child must not share its parent's connection.
    if getattr(_local, "key", None) != key:
        _local.key, _local.client = key, Client()
    client: Client = _local.client
    client.acts_as = acts_as
    return client


def _addresses(to: To) -> list[str] | None:
    return None if to is None else [to] if isinstance(to, str) else list(to)


@dataclass(frozen=True)
class Participant:
    """Speaks and listens as one joined agent; with no name, as whoever this process is.

    Leaving a `with` block stops the agent, and so does dying in it.
    """

    name: str | None = None

    def send(
        self,
        text: str,
        to: To = None,
        *,
        intent: Intent | None = None,
        reply_to: int | None = None,
        thread: str | None = None,
        wait: float = 0,
    ) -> Receipts:
        """Send to `to` or, without it, to the text's @mentions, as `hcom send` does.

        With `wait`, return once it is delivered or that many seconds have passed.
        """
        outgoing = Outgoing(text, _addresses(to), intent, reply_to, thread)
        (sent,) = _daemon(self.name).call(chat.send, [outgoing])
        return receipts(sent.event_id, wait=wait) if wait else sent

    def send_many(
        self,
        texts: Iterable[str],
        to: To = None,
        *,
        intent: Intent | None = None,
        thread: str | None = None,
    ) -> list[Receipts]:
        """Send many in order, far faster. Each run of 1,000 is sent whole or not at all."""
        if isinstance(texts, str):  # It would go as one message for each character.
            raise HcomError("send_many takes a list of texts. For one, use send.")
        addresses, sent = _addresses(to), []
        remaining = (Outgoing(text, addresses, intent, thread=thread) for text in texts)
        while batch := list(islice(remaining, chat.MAX_BATCH)):
            sent += _daemon(self.name).call(chat.send, batch)
        return sent

    def listen(self, timeout: float | None = None, *, limit: int = 1000) -> list[Letter]:
        """Wait for mail and acknowledge it. The list is empty if `timeout` seconds pass first."""
        daemon = _daemon(self.name)
        taken = daemon.call(chat.take, math.inf if timeout is None else timeout, limit)
        if taken.letters:
            daemon.call(chat.confirm, taken.event_ids)
        return taken.letters

    def leave(self) -> None:
        _daemon(self.name).call(agents.leave)

    def __enter__(self) -> Self:
        _daemon(self.name).call(agents.end_with_caller)
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()


def join(name: str | None = None, *, tag: str | None = None) -> Participant:
    """Join the conversation, or carry on as the agent that has joined under `name`."""
    return Participant(_daemon().call(agents.start, name, tag, apart=True).name)


_me = Participant()
send, send_many, listen = _me.send, _me.send_many, _me.listen


def receipts(event_id: int, *, wait: float = 0) -> Receipts:
    if wait:
        _daemon().call(chat.wait_delivered, event_id, wait)
    return _daemon().call(chat.receipts, event_id)


def list_agents(address: str | None = None) -> list[Card]:
    """The agents on all devices, or those that a name or tag could mean."""
    return _daemon().call(agents.cards, address)


def events(
    last: int = 20,
    *,
    type: str | None = None,
    agent: str | None = None,
    sender: str | None = None,
    thread: str | None = None,
    search: str = "",
) -> list[Line]:
    """The last matches in the history, oldest first."""
    return _daemon().call(history.recent, Filter.of(type, agent, sender, thread, search), last)
