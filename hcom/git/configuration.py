"""What a repository's config says, with its includes and URL rewrites as git applies them."""

import os
from typing import NamedTuple

from hcom.git import ssh_hosts
from hcom.git.runner import Git

_FALSE = ("false", "no", "off", "0")


class Configuration(NamedTuple):
    # The URL of `origin`, or else of the first remote, as written and after `insteadOf`.
    # Either may hold credentials.
    written: str = ""
    url: str = ""
    # Whether the clone has no main worktree.
    bare: bool = False
    # `url` with the host that an SSH alias stands for.
    unaliased: str = ""


def personal_files() -> list[str]:
    """Those that git would read if they were made."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [os.path.expanduser("~/.gitconfig"), os.path.join(folder, "git", "config")]


def read(git: Git) -> tuple[Configuration, set[str]]:
    """The configuration, and the files that it is made from."""
    words = git.run("config", "--list", "--show-origin", "-z").split("\0")
    files: set[str] = set()
    urls: dict[str, str] = {}
    bare = False
    for origin, setting in zip(words[::2], words[1::2], strict=False):
        if not origin.startswith("file:"):
            continue
        file = os.path.join(git.folder, origin.removeprefix("file:"))
        files.add(file)
        name, _, value = setting.partition("\n")
        if name.startswith(("include.", "includeif.")):  # It may be empty or missing as yet.
            files.add(os.path.join(os.path.dirname(file), os.path.expanduser(value)))
            if name.startswith("includeif.onbranch:"):
                own = git.run("rev-parse", "--absolute-git-dir")
                files |= {os.path.join(own, each) for each in ("HEAD", "reftable/tables.list")}
        elif name.startswith("remote.") and name.endswith(".url"):
            urls.setdefault(name.removeprefix("remote.").removesuffix(".url"), value)
        elif name == "core.bare":
            bare = value.lower() not in _FALSE
    written = urls.get("origin") or next(iter(urls.values()), "")
    rewritten = written and any(each.partition("\n")[0].endswith(".insteadof") for each in words)
    url = git.run("ls-remote", "--get-url", "--", written) if rewritten else written
    return Configuration(written, url, bare, ssh_hosts.unaliased(url)), files | {
        ssh_hosts.config_file()
    }
