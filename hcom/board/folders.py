"""Which repository and project a folder is in.

Connecting and turning off are this device's own choices. Each covers all its worktrees and clones
of a repository, wherever they are moved. Another repository is connected neither by lying below a
connected folder nor by taking its place.
Which project a repository belongs to is the whole group's, and lives in the log.
"""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hcom import text
from hcom.agents.table import HCOM
from hcom.board import merge
from hcom.board.ledger import BOARD, Ledger, Project, new_key
from hcom.board.records import MAX_LABEL
from hcom.board.remote_addresses import ConfigReader, addresses_of, path_of, remote_path
from hcom.board.repository import Repository
from hcom.board.repository_marks import (
    PATH,
    URL,
    one_repository,
    respelt,
    root_mark,
    roots,
    share_root,
    url_mark,
)
from hcom.errors import FOLDER_IS_GONE, HcomError
from hcom.eventlog.records import Actor
from hcom.git.checkout import Checkout, checkout_at, lineage
from hcom.git.remotes import literal_address
from hcom.git.runner import GitError
from hcom.platform.files import folder_identity
from hcom.store import Store

# The rows of folders that are or were connected, or off.
_CHOSEN = "connected OR off OR identity != ''"


@dataclass(frozen=True)
class Location:
    # The top of the checkout, else the connected folder, else the folder that was asked about.
    top: str
    checkout: Checkout | None
    # The most telling first.
    marks: tuple[str, ...]
    # None unless it is connected.
    project: Project | None = None
    # Hooks report nothing from here, and git is not followed.
    off: bool = False

    @property
    def followed(self) -> Project | None:
        """Its project, unless hcom is off here."""
        return None if self.off else self.project

    @property
    def home(self) -> str:
        return self.checkout.home if self.checkout else self.top

    @property
    def address(self) -> str:
        """The remote, with no credentials."""
        urls = (respelt(mark) for mark in self.marks if mark.startswith(URL))
        return next(urls, "").removeprefix(URL)


class _Folder(NamedTuple):
    """A row of board_folders: a clone, or a folder with no git."""

    home: bytes
    top: bytes = b""
    root: str = ""
    marks: str = ""
    connected: bool = False
    off: bool = False
    # What it is known by after it is renamed.
    identity: str = ""


class Folders:
    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._store, self._ledger = store, ledger
        self._salt: bytes = store.one("SELECT salt FROM board_salt")[0]
        self._rootless: dict[str, int] = {}
        # For each unconnected checkout, the facts on which it was last found to be nobody's clone.
        self._strangers: dict[str, int] = {}

    def locate(self, directory: str) -> Location:
        """A submodule is in the project of the repository around it, unless it has its own.

        This runs git for a checkout that is new or whose config has changed, so it needs the
        store's lock free.
        """
        place = self._locate(directory, asks=True)
        if place.checkout and not place.project:
            with contextlib.suppress(GitError):
                if self._catch_up(place, place.checkout):
                    return self._locate(directory, asks=True)
        return place

    def _catch_up(self, place: Location, checkout: Checkout) -> bool:
        """Learn at once what may make it a clone of a known one. Returns whether there was any.

        Otherwise that waits for a look at each clone, and the first mail has left by then.
        """
        chosen, learnt = self._select(_CHOSEN), False
        if not chosen:
            return False
        facts = hash((checkout.stamp(), place.marks, *chosen))
        if self._strangers.get(checkout.top) == facts:
            return False
        for row in chosen:
            other = checkout_at(top := os.fsdecode(row.top))
            if not other or row.home not in _homes(top, other) or other.home == checkout.home:
                continue
            root = row.root or self._first_commit(other)
            marks = self._marks(top, other, row._replace(root=root), Checkout.configuration)
            if set(marks) - set(row.marks.split()) and not _is_other(other, marks, row, asks=True):
                self.learn_root(self._locate(top, asks=True), root, HCOM)
                learnt = True
        known = self._folder(place.top, checkout) or _Folder(b"")
        rows = () if known.root else self._select(f"root != '' AND ({_CHOSEN})")
        is_akin = any(self._is_copy(place.top, checkout, known, row, asks=True) for row in rows)
        if is_akin and (root := self._first_commit(checkout)):
            self.learn_root(place, root, HCOM)
            return True
        self._strangers[checkout.top] = facts
        return learnt

    def _first_commit(self, checkout: Checkout) -> str:
        """Of one that has none, git is asked again only once its refs have moved."""
        if self._rootless.get(checkout.top) == (stamp := checkout.stamp()):
            return ""
        if not (root := Repository(checkout).root()):
            self._rootless[checkout.top] = stamp
        return root

    def is_any_chosen(self) -> bool:
        """Whether any folder is or was connected, or off."""
        return bool(self._store.one(f"SELECT 1 FROM board_folders WHERE {_CHOSEN}"))

    def may_be_secluded_elsewhere(self, directory: str) -> bool:
        """One that has gone may be off or unshared under a new name, or be a worktree of such."""
        return not os.path.isdir(directory) and bool(self._select("off") or self._withheld())

    def _withheld(self) -> list[Project]:
        return [each for each in self._ledger.projects() if self._ledger.is_withheld(each.key)]

    def recall(self, directory: str) -> Location:
        """As `locate`, by what git last said. For those who hold the store's lock."""
        return self._locate(directory, asks=False)

    def _locate(self, directory: str, *, asks: bool, unlinked: bool = False) -> Location:
        """With `unlinked`, a folder is also in the project that it has been disconnected from."""
        folders, too_wide = lineage(directory), _home_and_above()
        rows = self._select(_CHOSEN)
        connected, any_off = [each for each in rows if each.connected], any(r.off for r in rows)
        nearest: Location | None = None
        is_placed = off = False
        for folder in folders:
            checkout = checkout_at(folder)
            # A home folder kept in git does not make one repository of everything under it.
            if folder != folders[0] and folder in too_wide:
                checkout = None
            known = self._folder(folder, checkout) or _Folder(b"")
            former = _former_marks(folder, checkout, known, rows, asks=asks)
            here = None
            if checkout or ((known.home or former) and folder not in too_wide):
                known, marks = self._recognise(folder, checkout, known, asks=asks)
                here = Location(folder, checkout, tuple(dict.fromkeys((*marks, *former))))
            # Once the project is known, the folders above can still turn hcom off.
            off = off or (any_off and bool(self._off_rows(folder, checkout, asks=asks)))
            if is_placed or not here:
                continue
            if not (checkout or _is_linked(known, former, connected, unlinked=unlinked)):
                continue
            inner, nearest = nearest and nearest.checkout, nearest or here
            if folder in too_wide or (inner and not (checkout and inner.is_part_of(checkout))):
                is_placed = True
                continue
            kin = self._marks_of_clones(here, connected, asks=asks)
            if known.connected or kin or (unlinked and self._ledger.owner(here.marks)):
                project = self._ledger.owner([*here.marks, *kin])
                nearest, is_placed = replace(nearest, project=project), True
        if nearest:
            return replace(nearest, off=off)
        top = folders[0] if folders else ""
        return Location(top, None, (self._path_mark(top),), None, off)

    def _recognise(
        self, top: str, checkout: Checkout | None, known: _Folder, *, asks: bool
    ) -> tuple[_Folder, tuple[str, ...]]:
        """Its row and its marks. The row is blank if another repository has taken the path."""
        marks = self._marks(top, checkout, known, _reader(asks))
        if _is_other(checkout, marks, known, asks=asks):
            if asks:
                self._vacate(known)
            return _Folder(b""), self._marks(top, checkout, _Folder(b""), _reader(asks))
        return known, marks

    def note_identities(self) -> None:
        """0.1.0 knew its folders by path alone, so a rename would undo what was chosen for one."""
        for row in self._select("(connected OR off) AND identity = ''"):
            checkout = checkout_at(top := os.fsdecode(row.top))
            if os.path.isdir(top) and self._recognise(top, checkout, row, asks=True)[0].home:
                sql = "UPDATE board_folders SET identity = ? WHERE home = ?"
                with self._store.transaction():
                    self._store.run(sql, _identity(top, checkout), row.home)

    def _marks_of_clones(self, place: Location, rows: list[_Folder], *, asks: bool) -> list[str]:
        """Those of the rows that are clones of its repository, the most telling first."""
        clones = (
            each
            for each in rows
            if self._is_clone(place.marks, each.marks.split())
            and not _is_other(place.checkout, place.marks, each, asks=asks)
            # An address leaves out the user and the port, so two remotes can have one.
            and not self._lacks_history(place, each.root, asks=asks)
        )
        return sorted((mark for each in clones for mark in each.marks.split()), reverse=True)

    def _lacks_history(self, place: Location, root: str, *, asks: bool) -> bool:
        """Whether it lacks that first commit. A shallow clone may have it."""
        checkout = place.checkout
        if not (checkout and root) or checkout.has_root(root, asks=asks) is not False:
            return False
        # That answer can be older than a small fetch.
        if known := roots(place.marks):
            return not share_root(known, [root_mark(root, "")])
        return not asks or self._first_commit(checkout) != root

    def is_kept_back(self, directory: str, *, asks: bool) -> bool:
        """Whether it is in a project that the group does not have, connected here or not."""
        withheld = self._withheld()
        while withheld:
            place = self._locate(directory, asks=asks, unlinked=True)
            # A repository inside it, such as a vendored one, is no less private.
            if place.project or not place.checkout or os.path.dirname(place.top) == place.top:
                return place.project in withheld
            directory = os.path.dirname(place.top)
        return False

    def connected_to(self, project: Project) -> list[str]:
        return [
            os.fsdecode(each.top)
            for each in self._select("connected")
            if self._ledger.owner(each.marks.split()) == project
        ]

    def owner(self, place: Location) -> Project | None:
        """The project that connecting would choose. A path alone does not identify a history."""
        lasting = [mark for mark in place.marks if not mark.startswith(PATH)]
        return self._ledger.owner(lasting or place.marks)

    def learn_root(self, place: Location, root: str, by: Actor) -> None:
        """Note a clone's first commit. Marks that a connected one has gained join its project."""
        known = self._folder(place.top, place.checkout) or _Folder(b"")
        marks = self._marks(
            place.top, place.checkout, known._replace(root=root), Checkout.configuration
        )
        with self._store.transaction():
            if (known.root, known.marks) != (root, " ".join(marks)):
                self._save(place, root=root, marks=" ".join(marks))
            new = tuple(mark for mark in marks if not self._ledger.is_linked(mark))
            if known.connected and place.followed and new:
                self._ledger.link(by, place.followed.key, repository=new)

    def connect(self, place: Location, name: str | None, by: Actor) -> tuple[Project, bool]:
        """Returns the project, and whether anything changed."""
        if not place.top:
            raise HcomError(FOLDER_IS_GONE)
        if place.top in _home_and_above():
            raise HcomError(
                "a project here would take in your whole home folder. "
                "Change to the project's own folder, and connect that."
            )
        with self._store.transaction():
            current = place.project or self.owner(place)
            project = current if name is None else self._ledger.project_named(name)
            known = self._folder(place.top, place.checkout)
            if project and project == place.project and known and known.connected:
                return project, False
            if project:
                # Unless it is being moved, it takes no other project's remote or first commit.
                marks = tuple(
                    mark
                    for mark in place.marks
                    if project != current
                    or mark.startswith(PATH)
                    or not self._ledger.is_linked(mark)
                    or self._ledger.owner([mark]) == project
                )
                self._ledger.link(by, project.key, repository=marks)
            else:
                project = self._found(place, name, by, moving=current is not None)
            identity = _identity(place.top, place.checkout)
            self._save(place, connected=True, marks=" ".join(place.marks), identity=identity)
            return project, True

    def disconnect(self, place: Location | None) -> list[str]:
        """Unlink a repository's clones, or with None everything. Returns their folders."""
        with self._store.transaction():
            gone = [
                each
                for each in self._select("connected")
                if place is None
                or (
                    one_repository(each.marks.split(), place.marks)
                    and self._ledger.owner(each.marks.split()) == place.project
                )
            ]
            for each in gone:
                self._store.run("UPDATE board_folders SET connected = 0 WHERE home = ?", each.home)
            self._store.announce(BOARD)
        return list(dict.fromkeys(os.fsdecode(each.top) for each in gone))

    def set_off(self, place: Location, off: bool) -> None:
        identity = _identity(place.top, place.checkout)
        covering = [] if off else self._off_rows(place.top, place.checkout, asks=True)
        with self._store.transaction():
            known = self._folder(place.top, place.checkout)
            if known and known.off and not place.checkout and known.identity not in ("", identity):
                # The folder that was at this path stays off, wherever it is now.
                sql = "INSERT INTO board_folders (home, top, off, identity) VALUES (?, ?, 1, ?)"
                self._store.run(sql, os.urandom(16), known.top, known.identity)
            for each in covering:
                self._store.run("UPDATE board_folders SET off = 0 WHERE home = ?", each.home)
            self._save(place, off=off, identity=identity, marks=" ".join(place.marks))

    def _off_rows(self, top: str, checkout: Checkout | None, *, asks: bool) -> list[_Folder]:
        """Those that turn this folder off: by its path, or as what it was before a move or copy."""
        if not (rows := self._select("off")):
            return []
        identity = folder_identity(top) if any(each.identity for each in rows) else ""
        known = self._folder(top, checkout) or _Folder(b"")
        return [
            row
            for row in rows
            if row.home in _homes(top, checkout)
            or row.identity == identity != ""
            or (checkout and self._is_copy(top, checkout, known, row, asks=asks))
        ]

    def _is_copy(
        self, top: str, checkout: Checkout, known: _Folder, row: _Folder, *, asks: bool
    ) -> bool:
        """Whether it is the repository in `row`, though its first commit may not be learnt yet."""
        marks = self._marks(top, checkout, known, _reader(asks))
        if row.root and not known.root:
            hoped = self._marks(top, checkout, known._replace(root=row.root), _reader(asks))
            if one_repository(hoped, row.marks.split()) and checkout.has_root(row.root, asks=asks):
                marks = hoped
        is_one = one_repository(marks, row.marks.split())
        return is_one and not _is_other(checkout, marks, row, asks=asks)

    def _vacate(self, row: _Folder) -> None:
        """Something else is at a repository's path. Its settings stay, for wherever it is now."""
        with self._store.transaction():
            self._store.run(
                "INSERT INTO board_folders (home, top, root, marks, connected, off, identity)"
                " SELECT randomblob(16), top, root, marks, connected, off, identity"
                " FROM board_folders"
                f" WHERE home = ? AND marks != '' AND ({_CHOSEN})",
                row.home,
            )
            blank = "root = '', marks = '', connected = 0, identity = ''"
            self._store.run(f"UPDATE board_folders SET {blank} WHERE home = ?", row.home)

    def _is_clone(self, marks: Sequence[str], connected: Sequence[str]) -> bool:
        """A shared first commit is not enough, since projects from one template have that too."""
        return bool(set(marks).intersection(connected)) or (
            one_repository(marks, connected)
            and self._ledger.owner(marks) == self._ledger.owner(connected)
        )

    def _found(self, place: Location, name: str | None, by: Actor, *, moving: bool) -> Project:
        # A repository that moves must not make one project of its old and its new.
        founded_on = () if moving else tuple(m for m in place.marks if not m.startswith(PATH))
        if name is None:
            folder = place.checkout.name if place.checkout else os.path.basename(place.top)
            name = text.one_line(text.repaired(folder))[:MAX_LABEL].strip() or "project"
        else:
            founded_on += (merge.name_mark(name),)
        key = new_key()
        self._ledger.link(by, key, name=name, repository=place.marks, founded_on=founded_on)
        project = self._ledger.project(key)
        assert project
        return project

    def _marks(
        self, top: str, checkout: Checkout | None, known: _Folder, read: ConfigReader
    ) -> tuple[str, ...]:
        if not checkout:
            return (self._path_mark(top),)
        if (configured := read(checkout)) is None:
            return tuple(known.marks.split()) or (self._path_mark(checkout.home),)
        addresses, literal = addresses_of(configured), literal_address(configured.written)
        marks = [url_mark(address) for address in addresses]
        earlier = [url_mark(literal)] if literal else []
        if known.root:
            marks.append(root_mark(known.root, remote_path(checkout, read)))
            earlier += [root_mark(known.root, path_of(literal))] if literal else []
        paths = checkout.home, checkout.clone, checkout.source(configured.url)
        marks += [self._path_mark(path) for path in paths if path]
        # A project that 0.1.0 linked by a remote's spelling keeps the clones that spell it so.
        linked = [mark for mark in earlier if mark not in marks and self._ledger.is_linked(mark)]
        return tuple(dict.fromkeys(sorted([*linked, *marks], key=lambda m: not m.startswith(URL))))

    def _path_mark(self, path: str) -> str:
        """Never equal to that of the same path on another device."""
        return PATH + hashlib.blake2s(os.fsencode(path), digest_size=12, key=self._salt).hexdigest()

    def _folder(self, top: str, checkout: Checkout | None) -> _Folder | None:
        where = "home IN (?, ?) ORDER BY off DESC, connected DESC"
        return next(iter(self._select(where, *_homes(top, checkout))), None)

    def _select(self, where: str, *values: object) -> list[_Folder]:
        sql = f"SELECT {', '.join(_Folder._fields)} FROM board_folders WHERE {where}"
        return [_Folder(*row) for row in self._store.all(sql, *values)]

    def _save(self, place: Location, **fields: object) -> None:
        homes = _homes(place.top, place.checkout)
        if not self._folder(place.top, place.checkout):
            # A linked worktree may soon be removed; the main one stays.
            top = os.fsencode(place.home if checkout_at(place.home) else place.top)
            self._store.run("INSERT INTO board_folders (home, top) VALUES (?, ?)", homes[0], top)
        columns = ", ".join(f"{name} = ?" for name in fields)
        self._store.run(
            f"UPDATE board_folders SET {columns} WHERE home IN (?, ?)", *fields.values(), *homes
        )
        self._store.announce(BOARD)


def _reader(asks: bool) -> ConfigReader:
    return Checkout.configuration if asks else Checkout.last_configuration


def _home_and_above() -> list[str]:
    """The folders that hold too much to be a project."""
    return lineage(os.path.expanduser("~"))


def _is_other(checkout: Checkout | None, marks: Sequence[str], row: _Folder, *, asks: bool) -> bool:
    """Whether it has neither the remote nor the first commit of the repository in `row`."""
    ours, theirs = (
        {respelt(mark) for mark in each if mark.startswith(URL)}
        for each in (marks, row.marks.split())
    )
    if not checkout:
        return bool(row.root or theirs)
    if ours & theirs:
        return False
    has_root = checkout.has_root(row.root, asks=asks) if row.root else None
    return bool(ours and (theirs or row.root)) if has_root is None else not has_root


def _is_linked(
    known: _Folder, former: list[str], connected: list[_Folder], *, unlinked: bool
) -> bool:
    """Whether a folder with no git is connected, under its present path or a former one."""
    if unlinked:
        return bool(known.home or former)
    return known.connected or any(mark in each.marks for each in connected for mark in former)


def _identity(top: str, checkout: Checkout | None) -> str:
    return folder_identity(checkout.home if checkout else top)


def _former_marks(
    top: str, checkout: Checkout | None, known: _Folder, rows: Sequence[_Folder], *, asks: bool
) -> list[str]:
    """Those of the paths that it was moved from. With no remote, nothing else names its project."""
    others = [each for each in rows if each.home != known.home]
    identity = _identity(top, checkout) if any(each.identity for each in others) else ""

    def was_here(row: _Folder) -> bool:
        if row.identity == identity != "":
            return True
        # Another disk gives it a new identity, and its first commit is learnt only later.
        if not checkout or known.root or not row.root or URL in row.marks:
            return False
        return not os.path.exists(row.top) and bool(checkout.has_root(row.root, asks=asks))

    marks = (mark for each in filter(was_here, others) for mark in each.marks.split())
    return [mark for mark in marks if mark.startswith(PATH)]


def _homes(top: str, checkout: Checkout | None) -> tuple[bytes, ...]:
    """What a folder's row is found by: what all its worktrees share, or what 0.1.0 went by."""
    return tuple(map(os.fsencode, (checkout.clone, checkout.home) if checkout else (top, top)))
