"""Calls for talking. `name` is a joined agent, or None for whoever the caller is."""

import math
from typing import Annotated, Any

import msgspec

from hcom.agents.cards import Card
from hcom.chat import mentions
from hcom.chat.history import Filter, Line
from hcom.chat.letters import MAX_ID, Letter
from hcom.chat.sending import Outgoing, Receipts
from hcom.daemon.wiring import Service
from hcom.errors import HcomError
from hcom.events.records import Intent
from hcom.ipc.caller import Caller

# One transaction holds the store's lock for about a tenth of a second at this size.
MAX_BATCH = 1000
_Count = Annotated[int, msgspec.Meta(le=MAX_ID)]


class _Note(msgspec.Struct, forbid_unknown_fields=True):
    text: str
    to: list[str] | None = None
    intent: Intent | None = None
    reply_to: int | None = None
    thread: str | None = None


def _checked(value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise HcomError(f"a bad argument: {error}.") from None


def join(service: Service, caller: Caller, name: str | None, tag: str | None) -> str:
    return service.agents.join_from_shell(caller, name, tag).name


def leave(service: Service, caller: Caller, name: str) -> None:
    for agent in service.agents.local():
        if agent.name == name:
            service.agents.stop(agent, "it left")


def send(service: Service, caller: Caller, name: str | None, notes: object) -> list[Receipts]:
    """Send all of `notes`, in order and with one wait for the disk, or none."""
    batch: list[_Note] = _checked(notes, list[_Note])
    if len(batch) > MAX_BATCH:
        raise HcomError(f"one call sends at most {MAX_BATCH} messages.")
    chat, sent = service.chat, []
    with service.store.transaction():
        sender, book = service.agents.identify(caller, name), chat.address_book()
        for number, note in enumerate(batch):
            draft = mentions.compose(note.text, note.to)
            outgoing = Outgoing(draft, note.intent, note.reply_to, note.thread)
            sent.append(chat.send(caller, sender, outgoing, caller.derived_id(number), book))
    return [chat.receipts(event_id) for event_id in sent]


def receipts(service: Service, caller: Caller, event_id: int, wait: float = 0) -> Receipts:
    """After waiting up to `wait` seconds for the message to be delivered."""
    service.letters.stored(_checked(event_id, int))
    if wait:
        service.chat.wait_delivered(caller, event_id, _checked(wait, float))
    return service.chat.receipts(event_id)


def take(
    service: Service, caller: Caller, name: str | None, timeout: float | None, limit: int
) -> list[Letter]:
    """Lease mail to this connection, until `confirm` or until the connection ends."""
    agent = service.agents.identify(caller, name)
    deadline = caller.deadline(math.inf if timeout is None else _checked(timeout, float))
    with service.agents.listening(agent):
        lease = service.mail.wait(agent, caller.waiter, deadline, max(1, _checked(limit, _Count)))
    return lease.letters if lease else []


def confirm(service: Service, caller: Caller, name: str | None, event_ids: list[int]) -> None:
    try:
        service.mail.mark_delivered(service.agents.identify(caller, name), event_ids)
    finally:
        service.mail.release_held_by(caller.waiter)


def agents(service: Service, caller: Caller, address: str | None = None) -> list[Card]:
    return service.directory.cards(address)


def events(service: Service, caller: Caller, wanted: object, last: int) -> list[Line]:
    return service.history.recent(_checked(wanted, Filter), max(0, _checked(last, _Count)))
