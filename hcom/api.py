"""The Python API, which the `hcom` package exports. See docs/python.md.

It talks to the same daemon as the command line, and starts it if need be. Each thread has its own
connection, so one may wait in `listen` while others send.
"""

import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import msgspec

from hcom import ipc
from hcom.agents.cards import Card
from hcom.chat.history import Filter, Line
from hcom.chat.letters import Letter
from hcom.chat.sending import Receipts
from hcom.errors import HcomError
from hcom.events.records import Intent
from hcom.ipc.client import Client
from hcom.operations.chat import MAX_BATCH

To = str | Sequence[str] | None
_local = threading.local()


def _call(function: str, /, **arguments: object) -> Any:
    key = os.getpid(), ipc.home_dir()  # A forked child must not share its parent's connection.
    if getattr(_local, "key", None) != key:
        _local.key, _local.client = key, Client()
    return _local.client.call(f"chat.{function}", **arguments)


def _addresses(to: To) -> list[str] | None:
    return None if to is None else [to] if isinstance(to, str) else list(to)


@dataclass(frozen=True)
class Participant:
    """Speaks and listens as one joined agent; with no name, as whoever this process is.

    Leaving a `with` block stops the agent.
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
        note = {"text": text, "intent": intent, "reply_to": reply_to, "thread": thread}
        (sent,) = self._send([note | {"to": _addresses(to)}])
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
        common = {"to": _addresses(to), "intent": intent, "thread": thread}
        remaining, sent = iter(texts), []
        while batch := [common | {"text": text} for text in islice(remaining, MAX_BATCH)]:
            sent += self._send(batch)
        return sent

    def _send(self, notes: Sequence[object]) -> list[Receipts]:
        return msgspec.convert(_call("send", name=self.name, notes=notes), list[Receipts])

    def listen(self, timeout: float | None = None, *, limit: int = 1000) -> list[Letter]:
        """Wait for mail and acknowledge it. The list is empty if `timeout` seconds pass first."""
        found = _call("take", name=self.name, timeout=timeout, limit=limit)
        letters = msgspec.convert(found, list[Letter])
        if letters:
            _call("confirm", name=self.name, event_ids=[each.event_id for each in letters])
        return letters

    def leave(self) -> None:
        _call("leave", name=self.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()


def join(name: str | None = None, *, tag: str | None = None) -> Participant:
    """Join the conversation, or carry on as the agent that has joined under `name`."""
    return Participant(_call("join", name=name, tag=tag))


_me = Participant()
send, send_many, listen = _me.send, _me.send_many, _me.listen


def receipts(event_id: int, *, wait: float = 0) -> Receipts:
    return msgspec.convert(_call("receipts", event_id=event_id, wait=wait), Receipts)


def list_agents(address: str | None = None) -> list[Card]:
    """The agents on all devices, or those that a name or tag could mean."""
    return msgspec.convert(_call("agents", address=address), list[Card])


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
    wanted = msgspec.to_builtins(Filter.of(type, agent, sender, thread, search))
    return msgspec.convert(_call("events", wanted=wanted, last=last), list[Line])
