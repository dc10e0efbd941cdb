"""A worktree on any device for an agent of a workflow, whose work comes back to the caller's clone.

Each step is the same here and on another device, where it is a call that needs `relay_control
true`. Commits travel as lent packs, so no remote is needed, and nothing is pushed.
"""

import contextlib
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from hcom import text
from hcom.board.records import Marks
from hcom.board.repository_marks import PATH
from hcom.config.kinds import Control
from hcom.devices.calls import DeviceCall, RemoteCaller
from hcom.errors import BadInput, HcomError, NotFound
from hcom.eventlog.records import HERE, Name, PathText, Short
from hcom.files.records import Content
from hcom.git import loose_ends, snapshots, workspaces, worktrees
from hcom.git.checkout import Checkout
from hcom.git.runner import WRITING_TIMEOUT_S, Git, GitError
from hcom.git.snapshots import MAX_LANDMARKS, MAX_LISTED, ObjectId
from hcom.operations import remote, workspace_strays
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import operation
from hcom.platform.waiting import Waiter

if TYPE_CHECKING:
    from hcom.operations.hub import Hub

Q = TypeVar("Q")
A = TypeVar("A")

MAX_MERGED, MAX_MESSAGE = 1001, 20_000
Commits = Annotated[list[ObjectId], Meta(max_length=MAX_LANDMARKS + 1 + MAX_MERGED)]
Starts = Annotated[list[ObjectId], Meta(min_length=1, max_length=MAX_MERGED)]
Paths = Annotated[list[PathText], Meta(max_length=MAX_LISTED)]
CommitMessage = Annotated[str, Meta(max_length=MAX_MESSAGE)]


class Workspace(Struct, frozen=True):
    name: Name
    # The device's name, or '' for this one.
    device: Short = ""
    # The clone there. If it is not given, a connected clone of the caller's repository is found.
    clone: PathText = ""
    # '' until it has been made.
    folder: PathText = ""
    # Where it was last put or saved.
    commit: Short = ""
    # The files that got conflict markers when it was last put somewhere.
    conflicts: Paths = []
    # What is to be said of the files that Git LFS did not fill then.
    missing_content: Annotated[str, Meta(max_length=MAX_MESSAGE)] = ""
    # Where the last save left work out, such as a repository inside it or a commit off HEAD.
    left_out: Paths = []
    # The end of its reflog when it was last put somewhere.
    bookmark: PathText = ""


class CloneWanted(Struct, frozen=True):
    folder: PathText
    project: Short
    marks: Marks
    commits: Commits
    shallow: bool = False


class CloneFound(Struct, frozen=True):
    top: PathText
    held: Commits


class Placing(Struct, frozen=True):
    space: Workspace
    commits: Starts
    pack: Content | None


class Saving(Struct, frozen=True):
    space: Workspace
    message: CommitMessage
    # Commits that the asker has.
    known: Commits


class SavedWork(Struct, frozen=True):
    commit: ObjectId
    pack: Content | None
    left_out: Paths = []


def _call(name: str, request: type[Q], answer: type[A]) -> DeviceCall[Q, A]:
    return DeviceCall(
        f"workspace-{name}", request, answer, Control.ALL, True, limit=WRITING_TIMEOUT_S
    )


FIND = _call("find", CloneWanted, CloneFound)
PLACE = _call("place", Placing, Workspace)
SAVE = _call("save", Saving, SavedWork)
RETURN = _call("return", Content, bool)
REMOVE = _call("remove", Workspace, bool)
# By device. Two loans of one pack are one, and the first to end would end both.
_sending: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


@operation(Access.ANYONE)
def resolve(ctx: Context, revision: str) -> str:
    """The commit that this names in the caller's repository, or '' if there is none."""
    checkout = ctx.hub.board.folders.locate(ctx.directory).checkout
    is_plain = not revision.startswith("-") and "\0" not in revision
    return Git(checkout.top).commit(revision) if checkout and is_plain else ""


@operation(Access.ANYONE)
def has_changes(ctx: Context) -> bool:
    """Whether the caller's checkout has work that no commit holds."""
    try:
        return Git(_own(ctx).top).has_changes()
    except GitError:
        return False


@operation(Access.ANYONE)
def check_branch(ctx: Context, branch: str) -> None:
    workspaces.check_branch(_own(ctx), branch)


@operation(Access.ANYONE)
def place(ctx: Context, space: Workspace, commits: Starts) -> Workspace:
    """Make it if need be, and put it at a merge of these commits of the caller's.

    One that cannot be put there cleanly stays as it is, and the folder is then a new one.
    """
    own = _own(ctx)
    if not (device := _fingerprint(ctx, space)):
        if space.clone and _clone_at(ctx.hub, space.clone).common_dir != own.common_dir:
            raise BadInput("on this device, a workflow works in the repository that it is run in.")
        return _place(ctx.hub, HERE, Placing(replace(space, clone=own.top), commits, None))
    here = ctx.hub.board.folders.locate(ctx.directory)
    wanted = CloneWanted(
        space.clone,
        here.project.key if here.project else "",
        tuple(each for each in here.marks if not each.startswith(PATH)),
        [*commits, *snapshots.landmarks(own)],
        snapshots.is_shallow(own),
    )
    with _sending[device], contextlib.ExitStack() as stack:
        found, pack = remote.ask(ctx, space.device, FIND, wanted), None
        if not set(commits) <= set(found.held):
            pack = _lend(ctx.hub, device, own, commits, found.held)
            stack.callback(ctx.hub.files.loans.release, pack, device)
        space = replace(space, clone=found.top)
        placed = remote.ask(ctx, space.device, PLACE, Placing(space, commits, pack))
        return replace(placed, device=space.device, name=space.name)


@operation(Access.ANYONE)
def save(ctx: Context, space: Workspace, message: CommitMessage) -> Workspace:
    """Commit its changes, and bring them to the caller's clone. `keep` gives them a branch."""
    own = _own(ctx)
    if not (device := _fingerprint(ctx, space)):
        commit, left_out = _commit(own, space, message)
        return replace(space, commit=commit, left_out=left_out)
    known = [*snapshots.held(own, [space.commit]), *snapshots.landmarks(own)]
    saved = remote.ask(ctx, space.device, SAVE, Saving(space, message, known))
    if saved.pack:
        try:
            with _borrowed(ctx.hub, device, saved.pack) as path:
                workspaces.unpack(own, path)
        finally:
            with contextlib.suppress(HcomError):  # The loan then lapses by itself.
                remote.ask(ctx, space.device, RETURN, saved.pack)
    return replace(space, commit=saved.commit, left_out=saved.left_out)


@operation(Access.ANYONE)
def unresolved(ctx: Context, base: ObjectId, commit: ObjectId) -> list[str]:
    """The files that have gained conflict markers since `base`."""
    return _listed(loose_ends.unresolved(_own(ctx), base, commit))


@operation(Access.ANYONE)
def keep(ctx: Context, branch: str, commit: ObjectId) -> str:
    """Make or advance a branch of the caller's. Returns its name, which may have to be another."""
    return workspaces.keep(_own(ctx), branch, commit)


@operation(Access.ANYONE)
def remove(ctx: Context, space: Workspace) -> bool:
    """Delete it, unless it holds anything that is not in its last commit."""
    if _fingerprint(ctx, space):
        return remote.ask(ctx, space.device, REMOVE, space)
    return _remove(ctx.hub, HERE, space)


def serve(hub: "Hub") -> None:
    def serving(call: DeviceCall[Any, Any], step: Callable[["Hub", str, Any], Any]) -> None:
        hub.calls.serve(call, lambda asker, request: step(hub, asker.device, request))

    for call, step in ((FIND, _find), (SAVE, _save), (RETURN, _return), (REMOVE, _remove)):
        serving(call, step)
    hub.calls.serve(PLACE, partial(_on_place, hub))


def _own(ctx: Context) -> Checkout:
    return worktrees.checkout_around(ctx.directory)


def _fingerprint(ctx: Context, space: Workspace) -> str:
    is_here = not space.device or remote.is_here(ctx, space.device)
    return HERE if is_here else ctx.hub.group.member(space.device).fingerprint


def _clone_at(hub: "Hub", named: str) -> Checkout:
    folder = os.path.join(Path.home(), os.path.expanduser(named))
    if os.path.isdir(folder) and (checkout := hub.board.folders.locate(folder).checkout):
        return checkout
    raise HcomError(f"{text.one_line(named)} on {hub.devices.own_name} is no git repository.")


def _find(hub: "Hub", _: str, wanted: CloneWanted) -> CloneFound:
    ledger, here = hub.board.ledger, hub.devices.own_name
    if wanted.folder:
        clone = _clone_at(hub, wanted.folder)
        if why := snapshots.why_unrelated(clone, wanted.commits, of_shallow=wanted.shallow):
            raise HcomError(f"{clone.top} on {here} {why}")
        return CloneFound(clone.top, snapshots.held(clone, wanted.commits))
    project = ledger.project(wanted.project) or ledger.owner(wanted.marks)
    behind = ""
    for folder in hub.board.folders.connected_to(project) if project else ():
        found = hub.board.folders.locate(folder).checkout if os.path.isdir(folder) else None
        if found and (held := snapshots.held(found, wanted.commits)):
            return CloneFound(found.top, held)
        if found and wanted.shallow:
            behind = f"{found.top} on {here} {snapshots.TOO_SHALLOW}"
    raise NotFound(
        behind
        or f"{here} has no connected clone of this repository. Run `hcom connect` in one there, "
        f"or name it, as in TOOL:{here}:FOLDER."
    )


def _on_place(hub: "Hub", asker: RemoteCaller, placing: Placing) -> Workspace:
    if not placing.space.folder:
        hub.remote_control.record(asker, f"a worktree of {placing.space.clone}")
    return _place(hub, asker.device, placing)


def _place(hub: "Hub", asker: str, placing: Placing) -> Workspace:
    space, clone = placing.space, _clone_at(hub, placing.space.clone)
    if placing.pack:
        with _borrowed(hub, asker, placing.pack) as path:
            workspaces.unpack(clone, path)
    folder = space.folder
    can_switch = folder and workspaces.can_switch(clone, folder, space.commit, placing.commits)
    if not can_switch or _strays(space):
        folder = workspaces.make(clone, space.name, placing.commits[0])
    commit, conflicts = workspaces.switch(clone, folder, placing.commits)
    space = replace(space, folder=folder, commit=commit, conflicts=_listed(conflicts), left_out=[])
    bookmark = text.repaired(workspace_strays.bookmark(folder))
    return replace(space, bookmark=bookmark, missing_content=worktrees.missing_content(folder))


def _strays(space: Workspace) -> list[str]:
    try:
        return workspace_strays.since(space.folder, space.bookmark, space.commit)
    except GitError as error:
        raise HcomError(f"cannot read the commits in {space.folder}: {error}.") from None


def _commit(clone: Checkout, space: Workspace, message: str) -> tuple[str, list[str]]:
    commit, left_out = workspaces.commit_all(clone, space.folder, message, space.commit)
    return commit, _listed([*_strays(space), *left_out])


def _listed(paths: Sequence[str]) -> list[str]:
    return [text.repaired(each) for each in paths[:MAX_LISTED]]


def _save(hub: "Hub", asker: str, saving: Saving) -> SavedWork:
    space, clone = saving.space, _clone_at(hub, saving.space.clone)
    commit, left_out = _commit(clone, space, saving.message)
    pack = None if commit in saving.known else _lend(hub, asker, clone, [commit], saving.known)
    return SavedWork(commit, pack, left_out)


def _return(hub: "Hub", asker: str, pack: Content) -> bool:
    if is_lent := hub.files.loans.is_lent(pack.sha256, asker):
        hub.files.loans.release(pack, asker)
    return is_lent


def _remove(hub: "Hub", _: str, space: Workspace) -> bool:
    clone = _clone_at(hub, space.clone)
    # Only its reflog keeps a commit that was made on a detached HEAD.
    return not _strays(space) and workspaces.remove(clone, space.folder, space.commit)


def _lend(
    hub: "Hub", device: str, clone: Checkout, commits: Sequence[str], theirs: Sequence[str]
) -> Content:
    with tempfile.TemporaryDirectory(prefix="hcom-pack-") as scratch:
        workspaces.pack(clone, commits, theirs, path := Path(scratch, "pack"))
        return hub.files.loans.lend(path, device)


@contextlib.contextmanager
def _borrowed(hub: "Hub", device: str, pack: Content) -> Iterator[Path]:
    try:
        with contextlib.closing(Waiter()) as waiter:
            path = hub.files.loans.fetch(device, pack, waiter)
        yield path
    finally:
        hub.files.loans.release(pack, device)
