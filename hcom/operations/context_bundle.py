"""What an agent of another tool needs to carry on someone's work, as one attachment."""

import shutil
import tempfile
import textwrap
from pathlib import Path

from hcom import text
from hcom.board import render
from hcom.errors import HcomError
from hcom.files.records import Attachment
from hcom.git import snapshots
from hcom.git.checkout import Checkout
from hcom.moves import workplace
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import operation
from hcom.tools import transcripts

# Of the transcript, unless a range is given.
LAST_ENTRIES = 100


@operation(Access.IN_PERSON)
def stage(ctx: Context, span: str = "") -> Attachment:
    """The caller's board items, a range of its transcript, and its diff.

    All but the diff is indented, so that `git apply` takes the file as it is.
    """
    me, hub = ctx.me, ctx.hub
    views = hub.board.views
    items = "\n\n".join(render.detail(views.detail(row.id)) for row in views.held_by(me))
    sections = {"Board": items, "Transcript": _transcript(ctx, span)}
    if me.is_human:
        place, folder = workplace.at(hub.board, ctx.directory)
    else:
        place, folder = workplace.of(hub.board, me, hub.sessions.table.live.get(me.id))
    checkout = place.checkout
    if not (checkout or any(sections.values())):
        raise HcomError("there is no transcript, board item or git repository here to attach.")
    with tempfile.TemporaryDirectory() as scratch, hub.files.shelf.adding() as intake:
        patch = Path(scratch, "patch")
        patch.touch()
        if checkout:
            sections |= _changes(checkout, folder, patch)
        page = f"# The work of {me.full_name} on {hub.devices.own_name}\n\n" + "".join(
            f"## {title}\n\n{textwrap.indent(text.printable(words), '    ')}\n\n"
            for title, words in sections.items()
            if words
        )
        intake.write(text.repaired(page).encode())
        with patch.open("rb") as file:
            shutil.copyfileobj(file, intake)
        return hub.files.staging.finish(intake, f"context-{me.name}.md")


def _changes(checkout: Checkout, folder: str, patch: Path) -> dict[str, str]:
    """Writes the diff to `patch`, in a scratch folder, and returns the sections that tell of it."""
    try:
        made = snapshots.write_diff(checkout, folder, patch.parent, patch)
        left_out = _left_out(made, checkout.top, folder)
    except HcomError as error:
        patch.write_bytes(b"")
        return {"Changes": f"Unknown: {error}"}
    if patch.stat().st_size:
        words = f"On {checkout.branch()}. `git apply` this file at {made.base or 'no commit'}."
    else:
        words = "No diff, but see what is left out." if any(left_out.values()) else "None."
    return left_out | {"Changes": words}


def _left_out(made: snapshots.Diffed, top: str, folder: str) -> dict[str, str]:
    ignored = [folder] * snapshots.is_ignored(top, folder)
    return {
        f"Left out, as {why}": "\n".join(map(text.one_line, names[: snapshots.MAX_LISTED]))
        + f"\n({len(names)} in all)" * (len(names) > snapshots.MAX_LISTED)
        for why, names in (
            ("they are under a git filter", made.left_out),
            ("they are repositories", made.inner),
            ("they are outside the sender's folder", made.outside),
            ("git ignores it", ignored),
            ("no remote has a commit to compare with: all commits, the newest being", made.commits),
        )
    }


def _transcript(ctx: Context, span: str) -> str:
    """Without its mail, which is other people's too."""
    session, name = ctx.hub.sessions.table.live.get(ctx.me.id), ctx.me.full_name
    if span and not session:
        raise HcomError(f"{name} has no transcript to take a range of.")
    if not session or not (span or session.transcript):
        return ""
    if span:
        entries = transcripts.select(transcripts.read(name, session), span)
    else:
        entries = transcripts.read_last(name, session, LAST_ENTRIES)
    return "\n".join(each.render() for each in transcripts.without_mail(entries))
