"""Sending and reading mail."""

import contextlib
import itertools
import math

import msgspec

from hcom.chat.letters import Letter
from hcom.chat.mail import Lease
from hcom.chat.sending import Outgoing, Receipts
from hcom.config import Source, keys
from hcom.errors import BadInput, NotAllowed, SentButUnconfirmed
from hcom.model_text import MAX_RESULT_BYTES, size_in_bytes
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Count, Seconds, explain, operation
from hcom.operations.files import confined
from hcom.platform.command_lines import with_home

# Of one call, which the daemon holds in memory.
MAX_BATCH, MAX_BATCH_CHARACTERS = 1000, 4 * 1024 * 1024


class TakenMail(msgspec.Struct, frozen=True):
    letters: list[Letter]
    remaining: int = 0
    # What the user wants an agent told with its mail.
    hints: str = ""
    # Why there are no letters, if it is that another reader holds them.
    held_by_another: bool = False

    def __bool__(self) -> bool:
        return bool(self.letters)

    @property
    def event_ids(self) -> list[int]:
        return [letter.event_id for letter in self.letters]


@operation(Access.IN_PERSON)
def send(ctx: Context, batch: list[Outgoing], alias: str | None = None) -> list[Receipts]:
    """Send `batch` in order, or none if one is unfit. The human may sign as their `alias`.

    There are fewer receipts than messages only if something failed midway, such as the disk.
    """
    staging = ctx.hub.files.staging
    attachments = [each for outgoing in batch for each in outgoing.attachments]
    try:
        for each in attachments:
            staging.check(each)
        return _send(ctx, batch, alias)
    finally:
        for each in attachments:
            staging.forget(each)


def _send(ctx: Context, batch: list[Outgoing], alias: str | None) -> list[Receipts]:
    caller, chat = ctx.caller, ctx.hub.chat
    if len(batch) > MAX_BATCH:
        raise BadInput(f"one call sends at most {MAX_BATCH} messages.")
    if alias is not None:
        if not ctx.me.is_human:
            raise NotAllowed(f"you are {ctx.me.full_name}, and cannot speak as the human.")
        signed = {keys.SENDER_NAME.variable: keys.SENDER_NAME.parse(alias)}
        caller.settings = caller.settings.overlay(signed)
    for parent in {each.reply_to for each in batch if each.reply_to is not None}:
        ctx.check_may_see(ctx.hub.letters.ids.number(parent))
    room, hidden = ctx.whereabouts()
    sent = chat.send(caller, ctx.me, room, batch, hidden=hidden)
    try:
        return [chat.receipts(event_id) for event_id in sent]
    except Exception as error:
        raise SentButUnconfirmed(f"it was sent, but has no receipts: {explain(error)}") from None


@operation(Access.IN_PERSON)
def sendable_path(ctx: Context, path: str) -> str:
    """An agent's `send` may run unasked and outside its sandbox, so it stays in its folder."""
    return str(confined(ctx, path, "--file")[1]) if ctx.reader else with_home(path)


@operation(Access.ANYONE)
def receipts(ctx: Context, event_id: Count) -> Receipts:
    ctx.check_may_see(event_id)
    return ctx.hub.chat.receipts(event_id)


@operation(Access.ANYONE)
def wait_delivered(ctx: Context, event_id: Count, seconds: Seconds) -> bool:
    return ctx.hub.chat.wait_delivered(ctx.caller, event_id, seconds)


@operation(Access.IN_PERSON)
def wait_reply(ctx: Context, event_id: Count, seconds: Seconds) -> Letter | None:
    """The reply stays unread until `confirm`."""
    if ctx.me.is_bot:
        ctx.hub.bots.attend(ctx.caller, ctx.me, event_id)
    if reply := ctx.hub.chat.wait_reply(ctx.caller, ctx.me, event_id, seconds):
        return _readable(ctx, [reply])[0]
    ctx.hub.bots.release(ctx.caller.waiter)
    return None


def _readable(ctx: Context, letters: list[Letter]) -> list[Letter]:
    session = ctx.hub.sessions.table.live.get(ctx.me.id)
    return ctx.hub.agent_files.copied(ctx.me.id, session, letters)


@operation(Access.IN_PERSON)
def take(
    ctx: Context,
    seconds: Seconds = math.inf,
    limit: Count | None = None,
    usual: Count | None = None,
    for_a_model: bool = False,
    for_a_person: bool = False,
) -> TakenMail:
    """Wait for mail, and lease it to this connection until `confirm`, `give_back` or its end.

    With no `limit`, max_messages_per_delivery is one. While that is not set, `usual` replaces it.
    `for_a_person` leaves out what the human has read on any device, and a script still gets.
    """
    agents, mail, me = ctx.hub.agents, ctx.hub.mail, ctx.me
    if ctx.hub.handover.is_delegating(me):
        raise NotAllowed(
            f"while {me.full_name} runs a subagent, its mail is kept for it. "
            "It comes by itself once the subagent has finished."
        )
    settings, key = agents.settings(me, ctx.caller.settings), keys.MAX_MESSAGES_PER_DELIVERY
    if limit is None:
        limit = usual if usual and settings.source(key) is Source.DEFAULT else settings[key]
    in_person = for_a_person and me.is_human
    if not (lease := _lease(ctx, seconds, max(1, limit), in_person)):
        return TakenMail([], held_by_another=mail.is_leased(me))
    hints = "" if me.is_human else settings[keys.HINTS]
    if for_a_model:
        from hcom.sessions import prompts

        sizes = itertools.accumulate(len(msgspec.json.encode(each)) for each in lease.letters)
        del lease.letters[max(1, sum(size <= MAX_RESULT_BYTES for size in sizes)) :]
        room = max(MAX_RESULT_BYTES - len(msgspec.json.encode(lease.letters)), prompts.MIN_ROOM)
        hints = prompts.setting("hints", hints, room, size_in_bytes)
    # The dashboard may have marked these letters as read meanwhile.
    unread = mail.human.unread_count() if in_person else agents.get(me.id).unread
    remaining = max(0, unread - len(lease.letters))
    return TakenMail(_readable(ctx, lease.letters), remaining, hints)


def _lease(ctx: Context, seconds: float, limit: int, in_person: bool) -> Lease | None:
    """A reader that finds mail at once has not been waiting, so its status stays as it is."""
    mail, me, caller = ctx.hub.mail, ctx.me, ctx.caller
    if lease := mail.wait(me, caller.waiter, -math.inf, limit, in_person):
        return lease
    with contextlib.ExitStack() as listening:
        listening.enter_context(ctx.hub.agents.listening(me))
        if lease := mail.wait(me, caller.waiter, caller.deadline(seconds), limit, in_person):
            # The status changes back when the lease ends, so the mail does not wait for that write.
            lease.duration.push(listening.pop_all())
        return lease


@operation(Access.IN_PERSON)
def confirm(ctx: Context, event_ids: list[Count]) -> None:
    """The caller has been given these messages."""
    try:
        ctx.hub.mail.mark_delivered(ctx.me, event_ids)
        if ctx.me.is_bot:
            ctx.hub.bots.confirm(ctx.me, event_ids)
    finally:
        give_back(ctx)


@operation(Access.ANYONE)
def give_back(ctx: Context) -> None:
    ctx.hub.mail.release_held_by(ctx.caller.waiter)
    ctx.hub.bots.release(ctx.caller.waiter)
