"""What a folder's git checkout is on, read from its files so that nobody waits for git."""

from pathlib import Path

from hcom.service.records import MAX_THREAD


def branch_of(directory: str) -> str:
    """The branch, the short commit when HEAD is detached, or '' outside a checkout."""
    folder = Path(directory)
    for top in (folder, *folder.parents) if directory else ():
        git = top / ".git"
        try:
            if git.is_file():  # A worktree or a submodule.
                git = top / git.read_text("utf-8", "replace").removeprefix("gitdir:").strip()
            head = (git / "HEAD").read_text("utf-8", "replace").strip()
        except OSError:
            continue
        name = head.removeprefix("ref: refs/heads/")
        return (name if name != head else head[:8])[:MAX_THREAD]
    return ""
