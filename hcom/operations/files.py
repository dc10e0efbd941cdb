"""Attaching files to a message, and getting them out of one."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from hcom import text
from hcom.errors import BadInput, HcomError, NotAllowed, NotFound
from hcom.files import labels
from hcom.files.records import (
    HOW_TO_MAKE_ROOM,
    MAX_ATTACHMENTS,
    Attachment,
    Label,
    LocalFile,
    Staged,
    refusing,
)
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Count, Operator, Seconds, operation
from hcom.platform.command_lines import with_home
from hcom.platform.files import real_path

# A download goes on for this long after a `fetch`, so that one in steps is not broken off.
FETCH_LINGERS_S = 3.0
# Seconds of one step, and for which `fetch_all` by default waits for a holder to be in reach.
FETCH_STEP_S, FETCH_PATIENCE_S = 0.5, 5.0
# Seconds that a holder which seems to be in reach gets for its next piece, however short the wait.
FETCH_GRACE_S = 3.0


class FetchedFiles(msgspec.Struct, frozen=True):
    """How much of a message's files is on this device. True once all of it is."""

    files: list[LocalFile]
    done: int
    total: int
    # Why no more is coming at the moment.
    note: str = ""

    def render(self) -> str:
        return f"Fetching: {text.share(self.done, self.total)}" + f" ({self.note})" * bool(
            self.note
        )

    def __bool__(self) -> bool:
        return all(each.path for each in self.files)


def confined(ctx: Context, path: str, option: str) -> tuple[Path, Path]:
    """The folder that the caller is kept to, and the real path in it.

    An agent's request may run unasked and outside its sandbox, so it stays in its own folder.
    """
    if not path or "\0" in path:
        raise BadInput(f"{option} needs a path.")
    if path.startswith(("/dev/fd/", "/dev/std", "/proc/self/")):  # Here they are the daemon's.
        raise BadInput(f"{option} takes no pipe or descriptor. Use a file's own path.")
    real = Path(real_path(os.path.join(ctx.directory, with_home(path))))
    if not ctx.reader:
        return real, real
    folder = (ctx.inside or ctx.reader).directory
    if not folder or not real.is_relative_to(root := Path(real_path(folder))):
        raise NotAllowed(f"an agent's {option} must be under its own folder, {folder}.")
    if _is_within(real, Path(ctx.hub.home)):  # It may lie in that folder, and holds keys.
        raise NotAllowed(f"an agent's {option} cannot be one of hcom's own files.")
    if labels.is_in_git(real):  # Git runs what its config and hooks say.
        raise NotAllowed(f"an agent's {option} cannot be one of git's own files.")
    return root, real


def _attachable(ctx: Context, path: str) -> tuple[Path, Path]:
    """As `confined`. Not even the human sends the device's keys, or a remote's password."""
    root, real = confined(ctx, path, "--attach")
    home = Path(real_path(ctx.hub.home))
    with refusing(path):
        is_received = Path(real_path(ctx.hub.files.shelf.root)) in real.parents
        is_harmless = is_received or real.is_relative_to(home / "logs")
        if _is_within(real, home) and not is_harmless:
            raise BadInput("hcom's own folder holds this device's keys")
        if labels.is_in_git(real):
            raise BadInput("git's own folder does not travel. Attach a `git bundle`")
    return root, real


def _is_within(path: Path, folder: Path) -> bool:
    """By identity, since a file system may take several spellings for one name."""
    return any(os.path.exists(each) and each.samefile(folder) for each in (path, *path.parents))


@operation(Access.IN_PERSON)
def stage(ctx: Context, paths: list[str]) -> list[Staged]:
    """Copy files and folders as they are now, for `Outgoing.attachments`."""
    if len(paths) > MAX_ATTACHMENTS:
        raise BadInput(f"a message takes {MAX_ATTACHMENTS} attachments. Attach their folder.")
    staging, staged = ctx.hub.files.staging, list[Staged]()
    places = [_attachable(ctx, path) for path in paths]
    with contextlib.ExitStack() as undo:
        for path, (root, real) in zip(paths, places, strict=True):
            name = os.path.basename(os.path.normpath(os.path.join(ctx.directory, path)))
            staged.append(staging.stage(root, real, name))
            undo.callback(staging.forget, staged[-1].attachment)
        undo.pop_all()
    return staged


@operation(Access.ANYONE)
def check_out(ctx: Context, folder: str) -> None:
    """Raise what `save` would of this folder, before a long `fetch`."""
    _out(ctx, folder)


def _out(ctx: Context, folder: str) -> Path:
    _, target = confined(ctx, folder, "--out")
    if os.path.exists(target) and not target.is_dir():
        raise BadInput(f"{text.one_line(folder)} is not a folder. --out names the one to save in.")
    return target


@operation(Access.IN_PERSON)
def stage_bytes(ctx: Context, name: Label, data: bytes) -> Attachment:
    """As `stage`, for a file that is in memory."""
    return stage_stream(ctx, name, [data])


def stage_stream(ctx: Context, name: str, pieces: Iterable[bytes]) -> Attachment:
    """For a front end in the daemon, such as an upload to a web page."""
    ctx.check(Access.IN_PERSON)
    with refusing(name), ctx.hub.files.shelf.adding() as intake:
        for piece in pieces:
            intake.write(piece)
        return ctx.hub.files.staging.finish(intake, name)


def _attachments(ctx: Context, event_id: int) -> list[Attachment]:
    ctx.check_may_see(event_id)
    if not (found := ctx.hub.letters.stored(event_id)[1].attachments):
        raise NotFound(f"{ctx.hub.letters.ids.cite(event_id)} has no attachments.")
    return found


@operation(Access.ANYONE)
def fetch(ctx: Context, event_id: Count, seconds: Seconds = math.inf) -> FetchedFiles:
    """Bring a message's files to this device, waiting so long from now. Call again to go on."""
    from hcom.files.downloads import FILES, LOOK_S, Snag

    hub, waiter, attachments = ctx.hub, ctx.caller.waiter, _attachments(ctx, event_id)
    downloads, deadline = hub.files.downloads, time.monotonic() + seconds
    while True:
        with hub.store.watching(waiter, [FILES]):
            wishes = hub.file_mail.wishes(event_id)
            downloads.want(("fetch", event_id), wishes, FETCH_LINGERS_S)
            states = {wish: downloads.state(wish) for wish in wishes}
            for wish, state in states.items():
                if state.snag in (Snag.NO_ROOM, Snag.LOST) and not state.is_stale:
                    downloads.want(("fetch", event_id), [])
                    advice = f" {HOW_TO_MAKE_ROOM}" * (state.snag is Snag.NO_ROOM)
                    raise HcomError(f"cannot get {wish.attachment.render()}: {state.why}.{advice}")
            if not wishes or time.monotonic() >= deadline:
                break
            waiter.sleep(min(LOOK_S, deadline - time.monotonic()))
    total = sum(each.size for each in attachments)
    lacking = sum(wish.attachment.size - state.done for wish, state in states.items())
    away = [hub.devices.name(w.origin) for w, state in states.items() if state.snag is Snag.AWAY]
    note = f"{away[0]} is out of reach, and no device that is online has them" if away else ""
    return FetchedFiles(list(map(hub.letters.local, attachments)), total - lacking, total, note)


def fetch_all(
    daemon: Operator,
    event_id: int,
    patience: float | None = None,
    show: Callable[[FetchedFiles], object] = lambda fetched: None,
) -> list[LocalFile]:
    """For as long as bytes come, and for `patience` seconds after the last.

    By default it gives up only once every holder and broker has been tried, which takes longer.
    """
    limit = math.inf if patience is None else max(patience, FETCH_GRACE_S)
    patience = FETCH_PATIENCE_S if patience is None else patience
    done, heard = None, time.monotonic()
    while not (fetched := daemon.call(fetch, event_id, FETCH_STEP_S)):
        show(fetched)
        if done not in (None, fetched.done) or fetched.done == fetched.total:  # Or it is unpacking.
            heard = time.monotonic()
        done, silence = fetched.done, time.monotonic() - heard
        if silence >= (patience if fetched.note else limit):
            why = fetched.note or f"nothing has come for {text.duration(limit)}"
            raise HcomError(f"cannot get the files now: {why}.")
    return fetched.files


@operation(Access.ANYONE)
def save(ctx: Context, event_id: Count, folder: str = ".") -> list[LocalFile]:
    """Copy a message's files into a folder, once `fetch` has them. Nothing there is replaced."""
    from hcom.files import saving

    shelf, saved = ctx.hub.files.shelf, []
    attachments = _attachments(ctx, event_id)
    for each in attachments:
        if not shelf.verify(each.sha256):
            raise HcomError(f"{each.render()} is not on this device. Run this again to fetch it.")
    for each in attachments:
        target = _out(ctx, folder)  # Each time, as it may have become a link meanwhile.
        try:
            saved.append(LocalFile.of(each, text.repaired(str(saving.save(shelf, each, target)))))
        except OSError as error:
            raise HcomError(f"cannot save {each.render()} in {target}: {error.strerror}.") from None
        shelf.touch(each.sha256)
    return saved
