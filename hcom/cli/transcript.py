"""`hcom transcript NAME [RANGE]` and `hcom transcript search WORDS`."""

import contextlib
from collections.abc import Sequence

import click
import msgspec

from hcom import text
from hcom.cli import parsing, remote
from hcom.cli.request import Request
from hcom.errors import HcomError
from hcom.sessions import records
from hcom.sessions.records import SessionInfo
from hcom.tools import transcripts
from hcom.tools.transcripts import TranscriptEntry

# A search reads this many of the newest sessions.
MAX_SEARCHED = 500


@parsing.command()
@click.argument("name", metavar="NAME|search")
@click.argument("rest", nargs=-1, metavar="[RANGE|WORDS...]")
@click.option(
    "--last",
    type=click.IntRange(1),
    default=transcripts.DEFAULT_LAST,
    metavar="N",
    help=f"How many entries or matches (default {transcripts.DEFAULT_LAST}).",
)
@click.option("--agent", metavar="NAME", help="Search only this agent's.")
@parsing.json_option
def transcript(
    request: Request, name: str, rest: tuple[str, ...], last: int, agent: str | None
) -> None:
    """Read or search what agents were told, said and ran.

    RANGE is 7, 3-9, 3- or all. A search finds the entries that have all of WORDS, in any case,
    among this device's agents, live or ended. NAME:DEVICE asks a device that allows it.

    \b
      hcom transcript nova 3-9
      hcom transcript search migration failed --json
    """
    ((device, (name,)),) = request.call("control.by_device", names=[name]).items()
    if device:
        options = [f"--last={last}", *["--json"] * request.as_json]
        options += [] if agent is None else [f"--agent={agent}"]
        remote.forward(request, device, ["transcript", *options, "--", name, *rest])
        return
    if name == "search":
        entries = _search(request, " ".join(rest).split(), agent, last)
    elif len(rest) > 1:
        raise click.UsageError("give one range, such as 3-9.")
    else:
        known = records.named(request.client, name)
        everything = transcripts.read(known.full_name, known.session)
        entries = transcripts.select(everything, rest[0] if rest else None, last)
    for entry in entries:
        request.out(text.json_line(entry) if request.as_json else entry.render())


def _search(
    request: Request, words: list[str], agent: str | None, most: int
) -> Sequence[TranscriptEntry]:
    if not words:
        raise click.UsageError("say what to search for, as in: hcom transcript search timeout")
    if agent is not None:
        chosen = [records.named(request.client, agent)]
    else:
        recent = request.client.call("sessions.recent", most=MAX_SEARCHED)
        chosen = msgspec.convert(recent, list[SessionInfo])
    found: list[TranscriptEntry] = []
    for known in chosen:
        with contextlib.suppress(HcomError):  # It has no transcript.
            found[:0] = transcripts.matching(
                transcripts.read(known.full_name, known.session), words
            )
        if len(found) >= most:
            break
    if not found:
        raise HcomError("no transcript has all of those words.")
    return found[-most:]
