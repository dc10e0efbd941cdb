"""Comparing working trees."""

import os

from hcom.git.worktrees import FOLDER


def files(repo):
    """Each file's content, or a link's target, and whether it is executable."""
    found = {}
    for folder, inner, names in os.walk(repo.path):
        inner[:] = [each for each in inner if each not in (".git", FOLDER)]
        for path in (repo.path / folder / name for name in {*names, *inner} - {".git"}):
            name = path.relative_to(repo.path).as_posix()
            if path.is_symlink():
                found[name] = os.readlink(path)
            elif path.is_file():
                found[name] = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    return found


def work(repo):
    """What a snapshot carries."""
    status = repo.git("--no-optional-locks", "status", "--porcelain=v2", "-uall")
    return repo.git("rev-parse", "-q", "--verify", "HEAD", check=False), status, files(repo)


def everything(repo):
    """All that a user would miss."""
    listings = ["for-each-ref"], ["stash", "list"], ["worktree", "list"], ["ls-files", "--stage"]
    return work(repo), [repo.git(*each) for each in listings], sorted(os.listdir(repo.path))
