"""Reading and searching transcripts, with the caller's rights."""

import contextlib
from collections.abc import Callable, Sequence

import msgspec

from hcom.errors import BadUsage, HcomError, NotFound
from hcom.operations import agents, remote, sessions
from hcom.operations.dispatch import Operator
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

    def shown(entries: Entries) -> Entries:
        return entries if me.is_human else transcripts.without_mail(entries, me.name)

    if device:
        options = [f"--last={last}", "--json", *([] if agent is None else [f"--agent={agent}"])]
        out, failure = daemon.call(remote.run, device, ["transcript", *options, "--", name, *words])
        if failure:
            raise HcomError(failure)
        found = shown(msgspec.json.Decoder(TranscriptEntry).decode_lines(out))
        return transcripts.matching(found, sought) if name == "search" else found
    if name == "search":
        return _search(daemon, shown, sought, agent, last)
    if len(words) > 1:
        raise BadUsage("give one range, such as 3-9.")
    known = daemon.call(sessions.readable, name)
    everything = shown(transcripts.read(known.full_name, known.session))
    return transcripts.select(everything, words[0] if words else None, last)


def _search(
    daemon: Operator,
    shown: Callable[[Entries], Entries],
    words: list[str],
    agent: str | None,
    most: int,
) -> list[TranscriptEntry]:
    if not words:
        raise BadUsage("say what to search for, as in: hcom transcript search timeout")
    if agent is None:
        chosen = daemon.call(sessions.recent, MAX_SEARCHED)
    else:
        chosen = [daemon.call(sessions.readable, agent)]
    found: list[TranscriptEntry] = []
    for known in chosen:
        with contextlib.suppress(HcomError):  # It has no transcript.
            entries = shown(transcripts.read(known.full_name, known.session))
            found[:0] = transcripts.matching(entries, words)
        if len(found) >= most:
            break
    if not found:
        raise NotFound("no transcript has all of those words.")
    return found[-most:]
