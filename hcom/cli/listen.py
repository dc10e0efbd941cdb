"""`hcom listen`."""

import math

import click

from hcom import model_text, text
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.config import keys
from hcom.errors import HcomError

DEFAULT_LIMIT = 1000


@parsing.command()
@click.argument("seconds", type=parsing.SECONDS, required=False, metavar="[SEC]")
@parsing.name_option
@click.option("--timeout", type=parsing.SECONDS, metavar="SEC", help="The same as SEC.")
@click.option("--limit", type=click.IntRange(1, 100_000), help="Take at most this many messages.")
@parsing.json_option
def listen(
    request: Request,
    seconds: float | None,
    name: str | None,
    timeout: float | None,
    limit: int | None,
) -> None:
    """Wait for mail, print it and acknowledge it.

    Outside an agent and without --name, this reads the human's mail. It waits without end unless
    given SEC, and exits 1 if nothing came by then.

    \b
      hcom listen --name nova
      hcom listen 30 --json
    """
    service, caller = request.service, request.caller
    agent = service.agents.identify(caller, name)
    if request.resumed:  # The daemon died between printing this mail and recording that.
        return service.mail.mark_delivered(agent, request.resumed)
    settings = service.agents.settings(agent, caller.settings)
    if limit is None:
        key = keys.MAX_MESSAGES_PER_DELIVERY
        limit = DEFAULT_LIMIT if settings.source(key) == "default" else settings[key]
    patience = next((each for each in (seconds, timeout) if each is not None), math.inf)
    most = limit

    with service.agents.listening(agent):
        lease = request.patiently(
            f"Waiting for mail to {agent.full_name}",
            lambda seconds: service.mail.wait(agent, caller.waiter, caller.deadline(seconds), most),
            patience,
        )
        if not lease and service.mail.is_leased(agent):
            raise HcomError(
                f"another reader is being handed the mail of {agent.full_name}. "
                "If it is suspended or stuck, end it, and the mail comes back."
            )
        if not lease:
            raise HcomError(f"no mail for {agent.full_name} within {patience:g} s.")
        with lease:
            show = text.json_line if request.as_json else lambda letter: letter.render()
            words = "\n".join(map(show, lease.letters))
            for_a_model = not request.as_json and service.agents.inside(caller)
            request.out(model_text.defused(words) if for_a_model else words)
            if settings[keys.HINTS] and not (agent.is_human or request.as_json):
                request.out(text.printable(settings[keys.HINTS]))
            request.flush(resume=[letter.event_id for letter in lease.letters])
            lease.confirm()
    if left := service.agents.get(agent.id).unread:
        request.err(f"{text.plural(left, 'more message')} waiting: run this again.")
    return None
