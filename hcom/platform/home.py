"""HCOM_DIR itself: making it, keeping git out of it, and deleting hcom's part of it.

It may be shared with another program of this name, or hold files of the user's. So only what
`OWN_FILES` names is ever deleted, or hidden from git in a folder that was not empty.
"""

import contextlib
import os
import shutil
from pathlib import Path

from hcom import platform, plugins
from hcom.platform.files import block, read_or_empty, without_block, write_atomic

KEYS_FILE = "device.keys"
STAMP_FILE = "store.stamp"
# Leads to the executable, for hooks that name no path.
PROGRAM_LINK = "tools/hcom"
# Every file that hcom makes there. These patterns mean the same to `glob` and to git.
OWN_FILES = (
    *("store.db*", STAMP_FILE, KEYS_FILE, "relay-ca.pem", "hooks.json*", "board-files.json*"),
    "relay.toml",
    *("config.toml*", "config.json*", "config.lock", "config-draft-*.toml", ".config.toml.*"),
    *("daemon.log*", "daemon.lock", "daemon.addr", "daemon.vars", "daemon.sock", "start.lock"),
    *("hooks.log*", "views.json", "views.lock", "panels.json", "panels.lock"),
    PROGRAM_LINK,
    *("broker/password", "broker/server.crt", "broker/server.key"),
    *("logs/*.log", "scripts/hcom-launch-*", *(f"tools/{tool}" for tool in plugins.TOOLS)),
)
_SUBFOLDERS = sorted({pattern.rpartition("/")[0] for pattern in OWN_FILES} - {""})

_IGNORE_FILE = ".gitignore"
_BEGIN, _END = "# Written by hcom: this folder holds secrets.", "# End of hcom's lines"


def make_home(home: Path | str) -> None:
    """It may lie in a repository, where `git add .` must not take its keys."""
    platform.make_private_dir(home)
    ignore = Path(home, _IGNORE_FILE)
    if _BEGIN in read_or_empty(ignore):
        return
    own = OWN_FILES if ignore.exists() else (*OWN_FILES, _IGNORE_FILE)
    patterns = [f"/{each}" for each in own] if os.listdir(home) else ["*"]
    with open(os.open(ignore, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
        file.write(block(_BEGIN, patterns, _END).encode())


def purge(home: Path) -> None:
    """Delete what is hcom's, and the folder too if that leaves it empty."""
    for path in [path for pattern in OWN_FILES for path in home.glob(pattern)]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    ignore = home / _IGNORE_FILE
    old = read_or_empty(ignore)
    if (theirs := without_block(old, _BEGIN, _END)) != old:
        if theirs.strip():
            write_atomic(ignore, os.fsencode(theirs), mode=None)
        else:
            ignore.unlink()
    for name in (*_SUBFOLDERS, ""):
        with contextlib.suppress(OSError):  # It holds something that is not ours.
            (home / name).rmdir()
