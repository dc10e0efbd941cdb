"""What each form does. It is posted to /do/NAME, and its function runs in a thread of its own."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from hcom import terminals, text, tools
from hcom.board.actions import Edits
from hcom.board.merge import TODO
from hcom.board.shapes import Detail
from hcom.chat import mentions
from hcom.chat.sending import Outgoing
from hcom.config import ConfigFile
from hcom.devices.advice import MISSED_A_CHANGE
from hcom.devices.report import RelayReport
from hcom.errors import BadInput, NotFound
from hcom.ipc.client import Client
from hcom.moves.records import MoveOrder
from hcom.operations import (
    agents,
    board,
    brokers,
    chat,
    dashboard,
    history,
    killing,
    moving,
    relay,
    screens,
    steering,
)
from hcom.operations.browsers import Browsers
from hcom.operations.daemon_link import DaemonLink
from hcom.steering.records import Choice
from hcom.terminals.keys import AS_TEXT
from hcom.terminals.terminal import Window
from hcom.web import attachments, rendering
from hcom.web.forms import FormOutcome, PostedForm

INVITE_S = 3600

FormAction = Callable[[Client, PostedForm], FormOutcome]
ACTIONS: dict[str, FormAction] = {}


def action(function: FormAction) -> FormAction:
    ACTIONS[function.__name__] = function
    return function


# The conversation


@action
def send(daemon: Client, form: PostedForm) -> FormOutcome:
    words, pastes = form["text"], form.every("pasted")
    outgoing = Outgoing(
        words,
        [form["to"]] if form["to"] else None,
        reply_to=form["reply_to"] or None,
        thread=form["thread"].strip() or None,
        attachments=[attachments.staged(each) for each in form.every("file")],
    )
    if not form["to"] and mentions.pastes_mention_more(words, pastes):
        names = dashboard.mentionable(daemon.call(agents.cards), daemon.call(agents.whoami).name)
        to = mentions.typed_recipients(words, pastes, names)
        outgoing = msgspec.structs.replace(outgoing, to=to, scanned=False)
    (receipts,) = daemon.call(chat.send, [outgoing])
    is_plain = receipts.recipients and not any(one.note for one in receipts.recipients)
    if is_plain:
        return FormOutcome(form["say"])
    outcome = receipts.render().removeprefix(receipts.citation)
    return FormOutcome(("Sent." if receipts.recipients else "It") + outcome)


@action
def seen(daemon: Client, form: PostedForm) -> FormOutcome:
    daemon.call(chat.confirm, [daemon.call(history.number, each) for each in form.every("message")])
    return FormOutcome()


# Agents


@action
def decide(daemon: Client, form: PostedForm) -> FormOutcome:
    """The digest is of what this browser was shown."""
    if form["choice"] not in tuple(Choice):
        raise BadInput("choose an answer.")
    choice, words = Choice(form["choice"]), []
    if choice is Choice.DENY and form["reason"].strip():
        words = [form["reason"]]
    elif choice is Choice.ANSWER:
        for number, own in enumerate(form.every("answer")):
            words.append(own or ", ".join(form.every(f"option{number}")))
    request = daemon.call(steering.decide, form["request"], choice, words, form["digest"])
    did = {Choice.DENY: "Denied", Choice.ANSWER: "Answered"}.get(choice, "Approved")
    return FormOutcome(f"{did} {request.agent}'s {request.tool or 'request'}.")


@action
def interrupt(daemon: Client, form: PostedForm) -> FormOutcome:
    done = daemon.call(steering.interrupt, form["agent"], form["text"].strip())
    return FormOutcome(
        f"Interrupted {done.agent}." if done.was_busy else f"{done.agent} was in no turn."
    )


@action
def press(daemon: Client, form: PostedForm) -> FormOutcome:
    keys = [form["key"]] if form["key"] else [AS_TEXT + form["text"]]
    daemon.call(screens.press, form["agent"], keys)
    return FormOutcome()


@action
def launch(daemon: Client, form: PostedForm) -> FormOutcome:
    tool, _, preset = form["tool"].partition(":")
    if tool not in tools.ADAPTERS:
        raise BadInput(f"choose one of {', '.join(tools.ADAPTERS)}.")
    if not form["dir"].strip():
        raise BadInput("name the folder that it starts in.")
    given = {name: form[name].strip() for name in ("as", "tag", "dir", "device")}
    # It comes before --dir, and so cannot take the next word for its branch.
    options = ["--own-worktree"] if form["own_worktree"] else []
    options += [f"--{name}={value}" for name, value in given.items() if value]
    prompt = ["--", form["prompt"]] if form["prompt"].strip() else []
    if preset:  # `hcom acp` takes what follows -- for the agent's command.
        prompt = [f"--preset={preset}", f"--prompt={form['prompt'].strip()}"]
    return _launched(daemon, form, tool, *options, rest=prompt)


@action
def resume(daemon: Client, form: PostedForm) -> FormOutcome:
    return _launched(daemon, form, "resume", f"@{form['agent']}", rest=[])


def _launched(daemon: Client, form: PostedForm, *args: str, rest: list[str]) -> FormOutcome:
    """The terminals `here` and `print` would need the one that the page is served from."""
    home = Path(daemon.home)
    settings = ConfigFile(home).load().overlay(os.environ)
    has_window = isinstance(terminals.choose(settings, os.environ, None), Window)
    headless = ["--headless"] if form["headless"] or not has_window else []
    return FormOutcome(DaemonLink(home).output_of(*args, *headless, *rest))


@action
def move(daemon: Client, form: PostedForm) -> FormOutcome:
    order = MoveOrder(agent=form["agent"], device=form["device"], folder=form["dir"].strip())
    return FormOutcome(moving.run(daemon, order, os.environ).render(), go="agents")


@action
def call_off(daemon: Client, form: PostedForm) -> FormOutcome:
    if not (found := [each for each in daemon.call(moving.recent) if each.id == form["move"]]):
        raise NotFound("that move is over.")
    return FormOutcome(daemon.call(moving.cancel, found[0]).render())


@action
def kill(daemon: Client, form: PostedForm) -> FormOutcome:
    killed = killing.kill(daemon, [form["agent"]])
    return FormOutcome(f"Killed {', '.join(killed) or 'nobody'}.", go="agents")


@action
def stop(daemon: Client, form: PostedForm) -> FormOutcome:
    names = daemon.call(agents.stop, [form["agent"]])
    return FormOutcome(f"Stopped {', '.join(names) or 'nobody'}.", go="agents")


# The board


def _did(verb: str, item: Detail) -> FormOutcome:
    return FormOutcome(f"{verb} {item.id}. {item.remark}".strip())


def _ids(words: str) -> tuple[str, ...]:
    return tuple(words.replace(",", " ").split())


@action
def add(daemon: Client, form: PostedForm) -> FormOutcome:
    place = form["project"], form["list"].strip() or TODO, form["heading"]
    added = daemon.call(board.add, form["title"], *place, form["summary"], _ids(form["after"]))
    return _did("Added", added)


@action
def edit(daemon: Client, form: PostedForm) -> FormOutcome:
    edits = dataclasses.replace(
        Edits.of_order(_ids(form["was_after"]), _ids(form["after"])),
        title=form.changed("title"),
        summary=form.changed("summary"),
        list_name=form.changed("list"),
        heading=form.changed("heading"),
        state=form.changed("state"),
        branch=form.changed("branch"),
        move=form.changed("move"),
    )
    if edits == Edits():
        return FormOutcome("Nothing was changed.")
    return _did("Changed", daemon.call(board.edit, form["item"], edits))


@action
def claim(daemon: Client, form: PostedForm) -> FormOutcome:
    return _did("Claimed", daemon.call(board.claim, form["item"]))


@action
def claim_next(daemon: Client, form: PostedForm) -> FormOutcome:
    if not (item := daemon.call(board.claim_next, form["project"])):
        raise NotFound("no item is ready now.")
    return FormOutcome(_did("Claimed", item).say, go=rendering.url("board/items", item.id))


@action
def release(daemon: Client, form: PostedForm) -> FormOutcome:
    return _did("Released", daemon.call(board.release, form["item"]))


@action
def tick(daemon: Client, form: PostedForm) -> FormOutcome:
    return _did("Finished", daemon.call(board.tick, form["item"]))


@action
def assign(daemon: Client, form: PostedForm) -> FormOutcome:
    return _did("Assigned", daemon.call(board.assign, form["item"], form["agent"]))


@action
def note(daemon: Client, form: PostedForm) -> FormOutcome:
    return _did("Noted on", daemon.call(board.note, form["item"], form["text"]))


@action
def answer(daemon: Client, form: PostedForm) -> FormOutcome:
    return _did("Answered", daemon.call(board.answer, form["item"], form["text"]))


# Devices


@action
def invite(daemon: Client, form: PostedForm) -> FormOutcome:
    made = daemon.call(relay.invite, INVITE_S, 1, code=True)
    return FormOutcome(html=rendering.part("invitation", made, text.duration(INVITE_S)))


@action
def revoke_invites(daemon: Client, form: PostedForm) -> FormOutcome:
    return FormOutcome(f"Revoked {text.plural(daemon.call(relay.revoke_invites), 'open invite')}.")


@action
def remove(daemon: Client, form: PostedForm) -> FormOutcome:
    chain = form.every("admitted")
    keep, drop = ([each for each in chain if form[each] == fate] for fate in ("keep", "drop"))
    return FormOutcome(daemon.call(relay.remove, form["device"], keep, drop).render(), "devices")


def _brokers_changed(words: str, report: RelayReport) -> FormOutcome:
    away = ", ".join(peer.name for peer in report.devices if not peer.online)
    untold = f"\nOffline, and so not told yet: {away}. {MISSED_A_CHANGE}" if away else ""
    return FormOutcome(words + untold)


@action
def add_broker(daemon: Client, form: PostedForm) -> FormOutcome:
    login = (form["username"].strip(), form["password"], form["ca"].strip())
    options = relay.BrokerOptions((form["url"].strip(),), *(each or None for each in login))
    return _brokers_changed("Added the broker.", daemon.call(brokers.add, options, False))


@action
def remove_broker(daemon: Client, form: PostedForm) -> FormOutcome:
    return _brokers_changed("Removed the broker.", daemon.call(brokers.remove, form["url"]))


@action
def sign_out(daemon: Client, form: PostedForm) -> FormOutcome:
    Browsers(Path(daemon.home)).revoke(form["browser"])
    return FormOutcome("Signed it out.")
