"""Attaching files to a message, and getting them out of one."""

import contextlib
import math
import os
from pathlib import Path

import msgspec

from hcom import text
from hcom.errors import BadInput, HcomError, NotAllowed, NotFound
from hcom.files.records import MAX_ATTACHMENTS, Attachment, Label, LocalFile, Staged
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Count, Seconds, operation


class Fetched(msgspec.Struct, frozen=True):
    """How much of a message's files is on this device. True once all of it is."""

    files: list[LocalFile]
    done: int
    total: int
    # Why no more is coming at the moment.
    note: str = ""

    def __bool__(self) -> bool:
        return all(each.path for each in self.files)


def confined(ctx: Context, path: str, option: str) -> tuple[Path, Path]:
    """The folder that the caller is kept to, and the real path in it.

    An agent's request may run unasked and outside its sandbox, so it stays in its own folder.
    """
    if not path or "\0" in path:
        raise BadInput(f"{option} needs a path.")
    real = Path(os.path.realpath(os.path.join(ctx.directory, path)))
    if not ctx.reader:
        return real, real
    folder = (ctx.inside or ctx.reader).directory
    if not folder or not real.is_relative_to(root := Path(os.path.realpath(folder))):
        raise NotAllowed(f"an agent's {option} must be under its own folder, {folder}.")
    if real.is_relative_to(ctx.hub.home.resolve()):  # It may lie in that folder, and holds keys.
        raise NotAllowed(f"an agent's {option} cannot be one of hcom's own files.")
    return root, real


@operation(Access.IN_PERSON)
def stage(ctx: Context, paths: list[str]) -> list[Staged]:
    """Copy files and folders as they are now, for `Outgoing.attachments`."""
    if len(paths) > MAX_ATTACHMENTS:
        raise BadInput(f"a message takes {MAX_ATTACHMENTS} attachments. Attach their folder.")
    staging, staged = ctx.hub.files.staging, list[Staged]()
    places = [confined(ctx, path, "--attach") for path in paths]
    with contextlib.ExitStack() as undo:
        for path, (root, real) in zip(paths, places, strict=True):
            name = os.path.basename(os.path.normpath(os.path.join(ctx.directory, path)))
            staged.append(staging.stage(root, real, name))
            undo.callback(staging.forget, staged[-1].attachment)
        undo.pop_all()
    return staged


@operation(Access.IN_PERSON)
def stage_bytes(ctx: Context, name: Label, data: bytes) -> Attachment:
    """As `stage`, for a file that is in memory."""
    with ctx.hub.files.shelf.adding() as intake:
        intake.write(data)
        return ctx.hub.files.staging.finish(intake, name)


def _attachments(ctx: Context, event_id: int) -> list[Attachment]:
    ctx.check_may_see(event_id)
    if not (found := ctx.hub.letters.stored(event_id)[1].attachments):
        raise NotFound(f"{ctx.hub.letters.ids.cite(event_id)} has no attachments.")
    return found


@operation(Access.ANYONE)
def fetch(ctx: Context, event_id: Count, seconds: Seconds = math.inf) -> Fetched:
    """Bring a message's files to this device, waiting for so long. Call it again to go on."""
    files = [ctx.hub.letters.local(each) for each in _attachments(ctx, event_id)]
    done = sum(each.size for each in files if each.path)
    return Fetched(files, done, sum(each.size for each in files))


@operation(Access.ANYONE)
def save(ctx: Context, event_id: Count, folder: str = ".") -> list[LocalFile]:
    """Copy a message's files into a folder, once `fetch` has them. Nothing there is replaced."""
    from hcom.files import saving

    shelf, saved = ctx.hub.files.shelf, []
    attachments, (_, target) = _attachments(ctx, event_id), confined(ctx, folder, "--out")
    for each in attachments:
        if not shelf.is_intact(each.content):
            raise HcomError(f"{each.render()} is not on this device. Run this again to fetch it.")
    for each in attachments:
        try:
            saved.append(LocalFile.of(each, text.repaired(str(saving.save(shelf, each, target)))))
        except OSError as error:
            raise HcomError(f"cannot save {each.render()} in {target}: {error.strerror}.") from None
        shelf.touch(each.sha256)
    return saved
