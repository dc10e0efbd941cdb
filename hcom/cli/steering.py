"""`pending`, `approve`, `deny`, `answer` and `interrupt`."""

import click

from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.errors import BadInput, HcomError
from hcom.operations import steering
from hcom.steering.records import MAX_WORDS, Choice, Pending, is_id

WAIT_S = 600
_which = click.argument("which", metavar="ID|AGENT")


@parsing.command()
@parsing.wait_option("--wait", default=WAIT_S, help="Wait until there is one, or exit 1")
def pending(request: Request, wait: float | None) -> int:
    """Show what agents are waiting on, on all devices: permissions, questions and plans.

    Each is shown whole, with the command that answers it. Another device shows its requests if
    its relay_control is read or more, and takes answers from steer on.

    \b
      hcom pending
      hcom pending --wait --json
    """
    found = request.call(steering.pending, wait or 0)
    unheard = request.call(steering.unheard)
    nobody = f"No agent is waiting{' on the devices that answered' if unheard else ''}."
    request.report(found, lambda: "\n\n".join(map(Pending.render, found)) or nobody)
    for line in unheard:
        request.err(line)
    return int(wait is not None and not found)


def _decide(request: Request, did: str, which: str, choice: Choice, words: list[str]) -> None:
    done = request.call(steering.decide, which, choice, words)
    summary = f": {done.summary}" if done.summary else ""
    request.report(done, lambda: f"{did} {done.agent}'s {done.tool}{summary}")
    if choice is Choice.DENY and words and done.mails_reason:
        request.err(
            "Its dialog takes no reason, so yours follows as mail. If it cannot be woken, it reads "
            f"that at its next prompt: see `hcom list {done.parent or done.agent}`."
        )


def _texts(request: Request, words: tuple[str, ...]) -> list[str]:
    if words != ("-",):
        return list(words)
    data = request.read("-", 4 * MAX_WORDS + 1)
    if len(data) > 4 * MAX_WORDS:
        raise BadInput(f"the text is over the limit of {MAX_WORDS} characters. Shorten it.")
    return [data.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")]


@parsing.command()
@_which
@click.option("--session", is_flag=True, help="Also allow its like, until the session ends.")
def approve(request: Request, which: str, session: bool) -> None:
    """Allow what an agent asks, or accept its plan. For the human only.

    An agent's name stands for its one request, once you have been shown that.

    \b
      hcom approve req-3f9a07c1d2
      hcom approve nova --session
    """
    if new := request.call(steering.unseen, which):
        if not request.agrees(f"{new.render()}\nApprove it?"):
            if not request.interactive:
                request.err(new.render())
            raise HcomError(f"nothing was approved. To allow this, run `hcom approve {new.id}`.")
        which = new.id
    choice = Choice.APPROVE_FOR_SESSION if session else Choice.APPROVE
    _decide(request, "Approved", which, choice, [])


@parsing.command()
@_which
@click.argument("reason", nargs=-1)
def deny(request: Request, which: str, reason: tuple[str, ...]) -> None:
    """Refuse what an agent asks. It is told the reason, and its turn goes on. For the human only.

    \b
      hcom deny nova 'use make, not pip'
    """
    _decide(request, "Denied", which, Choice.DENY, _texts(request, reason))


@parsing.command()
@click.argument("which", metavar="ID")
@click.argument("words", nargs=-1, required=True, metavar="TEXT...")
@parsing.name_option
def answer(request: Request, which: str, words: tuple[str, ...]) -> None:
    """Answer an agent's question, or one on the board. For the human only.

    Give an option, or your own words; for several questions, one quoted TEXT for each. A TEXT
    of - is read from standard input, which keeps a secret out of your shell's history.

    \b
      hcom answer req-3f9a07c1d2 Blue
      hcom answer B-25qb 'Yes, every day counts.'
    """
    if is_id(which):
        _decide(request, "Answered", which, Choice.ANSWER, _texts(request, words))
        return
    from hcom.cli import board

    click.get_current_context().invoke(board.answer, item=which, words=words)


@parsing.command()
@click.argument("agent")
@click.argument("words", nargs=-1, metavar="[TEXT]...")
@parsing.name_option
def interrupt(request: Request, agent: str, words: tuple[str, ...]) -> None:
    """End an agent's turn, as Esc does, and then give it the text.

    On another device this needs relay_control to be steer or more there.

    \b
      hcom interrupt nova 'STOP, wrong branch'
    """
    given = " ".join(_texts(request, words))
    if words and not given.strip():
        raise BadInput("the text is empty, so nothing was done.")
    done = request.call(steering.interrupt, agent, given)
    if done.event_id:
        request.mark_sent(str(done.event_id))
    what = f"Interrupted {done.agent}." if done.was_busy else f"{done.agent} was in no turn."
    request.report(done, lambda: what + (f" Sent {done.delivery}" if done.event_id else ""))
