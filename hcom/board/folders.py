"""Which repository and project a folder is in. Nothing here runs git.

Connecting is this device's own choice, and covers all its worktrees and clones of a repository.
Which project a repository belongs to is the whole group's, and lives in the log.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hcom import text
from hcom.board import merge
from hcom.board.ledger import BOARD, Ledger, Project, new_key
from hcom.board.records import MAX_LABEL
from hcom.board.repository_marks import PATH, URL, one_repository, root_mark
from hcom.errors import HcomError
from hcom.eventlog.records import MAX_SHORT, Actor
from hcom.git.checkout import Checkout, checkout_at, lineage, public_address
from hcom.store import Store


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
        return next((mark.removeprefix(URL) for mark in self.marks if mark.startswith(URL)), "")


class _Folder(NamedTuple):
    """A row of board_folders: a clone, or a folder with no git."""

    top: bytes
    root: str = ""
    marks: str = ""
    connected: bool = False
    off: bool = False


class Folders:
    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._store, self._ledger = store, ledger
        self._salt: bytes = store.one("SELECT salt FROM board_salt")[0]

    def locate(self, directory: str) -> Location:
        """A repository inside a connected folder is in that project, unless it has its own."""
        folders = lineage(directory)
        connected = [each.marks.split() for each in self._select("connected")]
        nearest: Location | None = None
        off, user_home = False, os.path.realpath(os.path.expanduser("~"))
        for folder in folders:
            checkout = checkout_at(folder)
            # A home folder kept in git does not make one repository of everything under it.
            if checkout and folder != folders[0] and folder == user_home:
                checkout = None
            known = self._folder(checkout.home if checkout else folder)
            off |= bool(known and known.off)
            if not (checkout or (known and known.connected)):
                continue
            marks = self._marks(folder, checkout, known.root if known else "")
            nearest = nearest or Location(folder, checkout, marks)
            kin = [each for each in connected if self._is_clone(marks, each)]
            if (known and known.connected) or kin:
                inherited = (mark for each in kin for mark in each)
                project = self._ledger.owner([*marks, *sorted(inherited, reverse=True)])
                return replace(nearest, project=project, off=off)
        if nearest:
            return replace(nearest, off=off)
        top = folders[0] if folders else ""
        return Location(top, None, self._marks(top, None, ""), None, off)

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
        known = self._folder(place.home) or _Folder(b"")
        marks = self._marks(place.top, place.checkout, root)
        if (known.root, known.marks) == (root, " ".join(marks)):
            return
        with self._store.transaction():
            self._save(place, root=root, marks=" ".join(marks))
            new = tuple(mark for mark in marks if not self._ledger.is_linked(mark))
            if known.connected and place.project and new:
                self._ledger.link(by, place.project.key, repository=new)

    def connect(self, place: Location, name: str | None, by: Actor) -> tuple[Project, bool]:
        """Returns the project, and whether anything changed."""
        if not place.top:
            raise HcomError("this folder no longer exists. Change to the project's folder.")
        with self._store.transaction():
            current = place.project or self.owner(place)
            project = current if name is None else self._ledger.project_named(name)
            known = self._folder(place.home)
            if project and project == place.project and known and known.connected:
                return project, False
            if project:
                self._ledger.link(by, project.key, repository=place.marks)
            else:
                project = self._found(place, name, by, moving=current is not None)
            self._save(place, connected=True, marks=" ".join(place.marks))
            return project, True

    def disconnect(self, place: Location | None) -> list[str]:
        """Unlink a repository's clones, or with None everything. Returns their folders."""
        with self._store.transaction():
            gone = [
                each.top
                for each in self._select("connected")
                if place is None
                or (
                    one_repository(each.marks.split(), place.marks)
                    and self._ledger.owner(each.marks.split()) == place.project
                )
            ]
            for top in gone:
                self._store.run("UPDATE board_folders SET connected = 0 WHERE top = ?", top)
            self._store.announce(BOARD)
        return [os.fsdecode(top) for top in gone]

    def set_off(self, place: Location, off: bool) -> None:
        with self._store.transaction():
            self._save(place, off=off)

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
            folder = os.path.basename(place.home).removesuffix(".git")
            name = text.one_line(text.repaired(folder))[:MAX_LABEL].strip() or "project"
        else:
            founded_on += (merge.name_mark(name),)
        key = new_key()
        self._ledger.link(by, key, name=name, repository=place.marks, founded_on=founded_on)
        project = self._ledger.project(key)
        assert project
        return project

    def _marks(self, top: str, checkout: Checkout | None, root: str) -> tuple[str, ...]:
        if not checkout:
            return (self._path_mark(top),)
        address, source = public_address(checkout.remote()), checkout.source()
        marks = (
            address and (URL + address)[:MAX_SHORT],
            root and root_mark(root, _remote_path(checkout)),
            self._path_mark(checkout.home),
            source and self._path_mark(source),
        )
        return tuple(filter(None, marks))

    def _path_mark(self, path: str) -> str:
        """Never equal to that of the same path on another device."""
        return PATH + hashlib.blake2s(os.fsencode(path), digest_size=12, key=self._salt).hexdigest()

    def _folder(self, home: str) -> _Folder | None:
        return next(iter(self._select("home = ?", os.fsencode(home))), None)

    def _select(self, where: str, *values: object) -> list[_Folder]:
        sql = f"SELECT top, root, marks, connected, off FROM board_folders WHERE {where}"
        return [_Folder(*row) for row in self._store.all(sql, *values)]

    def _save(self, place: Location, **fields: object) -> None:
        home = os.fsencode(place.home)
        # A linked worktree may soon be removed; the main one stays.
        top = home if checkout_at(place.home) else os.fsencode(place.top)
        self._store.run("INSERT OR IGNORE INTO board_folders (home, top) VALUES (?, ?)", home, top)
        columns = ", ".join(f"{name} = ?" for name in fields)
        self._store.run(
            f"UPDATE board_folders SET {columns} WHERE home = ?", *fields.values(), home
        )
        self._store.announce(BOARD)


def _remote_path(checkout: Checkout) -> str:
    """Its remote without the host. A clone of a working copy has that copy's remote."""
    checkout = (checkout.source() and checkout_at(checkout.source())) or checkout
    if source := checkout.source():
        name = os.path.basename(source).removesuffix(".git").lower()
        return name if source.endswith(".git") or os.path.isfile(f"{source}/HEAD") else ""
    return public_address(checkout.remote()).partition("/")[2].removeprefix("~/")
