"""Reading and searching transcripts, with the caller's rights."""

import contextlib
from collections.abc import Sequence

import msgspec

from hcom.errors import BadUsage, HcomError, NotFound
from hcom.operations import agents, remote, sessions
from hcom.operations.dispatch import Operator
from hcom.sessions.records import SessionInfo
from hcom.tools import transcripts
from hcom.tools.transcripts import TranscriptEntry

# A search reads this many of the newest sessions.
MAX_SEARCHED = 500
Entries = list[TranscriptEntry]


def read(
    daemon: Operator, name: str, words: Sequence[str], last: int, agent: str | None = None
) -> Sequence[TranscriptEntry]:
    """Of an agent on any device, where `words` is a range; or a search, if `name` is "search"."""
    ((device, (name,)),) = daemon.call(remote.by_device, [name]).items()
    me, sought = daemon.call(agents.whoami), " ".join(words).split()
    if device:
        daemon.call(sessions.check_readable_there, device, agent if name == "search" else name)
        options = [f"--last={last}", "--json", *([] if agent is None else [f"--agent={agent}"])]
        out, failure = daemon.call(remote.run, device, ["transcript", *options, "--", name, *words])
        if failure:
            raise HcomError(failure)
        found = msgspec.json.Decoder(TranscriptEntry).decode_lines(out)
        found = found if me.is_human else transcripts.without_mail(found)
        return transcripts.matching(found, sought) if name == "search" else found
    if name == "search":
        return _search(daemon, sought, agent, last)
    if len(words) > 1:
        raise BadUsage("give one range, such as 3-9.")
    everything = _shown(daemon.call(sessions.readable, name))
    return transcripts.select(everything, words[0] if words else None, last)


def _shown(known: SessionInfo) -> Entries:
    entries = transcripts.read(known.full_name, known.session)
    return entries if known.shows_mail else transcripts.without_mail(entries)


def _search(daemon: Operator, words: list[str], agent: str | None, most: int) -> Entries:
    if not words:
        raise BadUsage("say what to search for, as in: hcom transcript search timeout")
    if agent is None:
        chosen = daemon.call(sessions.recent, MAX_SEARCHED)
    else:
        chosen = [daemon.call(sessions.readable, agent)]
    found: list[TranscriptEntry] = []
    for known in chosen:
        with contextlib.suppress(HcomError):  # It has no transcript.
            found[:0] = transcripts.matching(_shown(known), words)
        if len(found) >= most:
            break
    if not found:
        raise NotFound("no transcript has all of those words.")
    return found[-most:]
