"""Telling whether two checkouts are of one repository, by their *marks*.

A mark is something that clones have in common: the remote's address, the first commit, or the path
that they were cloned from. Projects made from one template share a first commit too, so that mark
carries the remote's path, and proves nothing where those differ. The host is left out of it: an
SSH alias or a mirror is the same repository.
"""

from collections.abc import Iterable
from urllib.parse import quote

from hcom.eventlog.records import MAX_SHORT

URL, ROOT, PATH = "url:", "root:", "path:"


def root_mark(commit: str, remote_path: str) -> str:
    return f"{ROOT}{commit}/{quote(remote_path, errors='replace')}".rstrip("/")[:MAX_SHORT]


def roots(marks: Iterable[str]) -> set[str]:
    return {mark for mark in marks if mark.startswith(ROOT)}


def one_repository(one: Iterable[str], other: Iterable[str]) -> bool:
    """Either side may be the marks of several clones."""
    one, other = set(one), set(other)
    if (one & other) - roots(one):
        return True
    ours, theirs = _remotes(one), _remotes(other)
    return any(_agree(ours[root], theirs[root]) for root in ours.keys() & theirs.keys())


def _remotes(marks: set[str]) -> dict[str, list[str]]:
    """First commit -> the paths of its remotes, each with a leading slash."""
    found: dict[str, list[str]] = {}
    for mark in roots(marks):
        root, slash, path = mark.partition("/")
        found.setdefault(root, []).extend([slash + path] if path else [])
    return found


def _agree(ours: list[str], theirs: list[str]) -> bool:
    """One remote can be named by a longer or a shorter path, as from a home folder."""
    if not (ours and theirs):
        return True
    return any(a.endswith(b) or b.endswith(a) for a in ours for b in theirs)
