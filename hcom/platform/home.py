"""HCOM_DIR itself: making it, keeping git out of it, and deleting hcom's part of it.

It may be shared with another program of this name, or hold files of the user's. So only what
`OWN_FILES` names is ever deleted, or hidden from git in a folder that was not empty. A file of such
a name that was there before hcom is not deleted either.
"""

import contextlib
import os
from pathlib import Path
from urllib.parse import quote

from hcom import platform, plugins
from hcom.platform.beneath import delete
from hcom.platform.files import as_read, block, read_or_empty, without_block, write_atomic

KEYS_FILE = "device.keys"
STAMP_FILE = "store.stamp"
RESTORED_FILE = "store.restored"
SURROUNDINGS_FILE = "surroundings.json"
LINKS_FILE = "links.json"
PINS_FILE = "control-pins.json"
SECLUDED_FILE = "secluded-folders.json"
ATTACHMENTS = "hcom-files"
AUTOSTART_FILE, WEB_AUTOSTART_FILE = "autostart.py", "web/autostart.py"
BROWSERS_FILE, BROWSERS_LOCK = "web/browsers.json", "web/browsers.lock"
WEB_CERTIFICATE = "web/certificate.pem"
# Leads to the executable, for hooks that name no path.
PROGRAM_LINK = "tools/hcom"
# With an agent's name. The prefix tells it from a log of the user's.
AGENT_LOG = "logs/hcom-{}.log"
# With a tool's name. It tells which executable was last found new enough.
VERSION_NOTE = "tools/{}.checked"
# Every file that hcom makes there. These patterns mean the same to `glob` and to git.
OWN_FILES = (
    *("store.db", "store.db-wal", "store.db-shm", "store.db-journal", "store.db-search*"),
    *(STAMP_FILE, RESTORED_FILE, KEYS_FILE, "relay-ca.pem", AUTOSTART_FILE),
    *("relay.toml", "relay.toml.[0-9]*.bak", ".relay.toml.????????"),
    *("hooks.json", "hooks.json.lock", "board-files.json", "board-files.json.lock"),
    *("config.toml", "config.toml.[0-9]*.bak", "config.json.[0-9]*.bak", "config.lock"),
    *("config-draft-*.toml", ".config.toml.????????"),
    *("daemon.log", "daemon.log.[12]", "hooks.log", "hooks.log.1"),
    *("daemon.lock", "daemon.addr", "daemon.vars", "daemon.new", "daemon.sock", "start.lock"),
    *(SURROUNDINGS_FILE, f".{SURROUNDINGS_FILE}.????????"),
    *(LINKS_FILE, f".{LINKS_FILE}.????????"),
    *(SECLUDED_FILE, f".{SECLUDED_FILE}.????????"),
    *(PINS_FILE, f".{PINS_FILE}.????????"),
    *("views.json", "views.lock", "panels.json", "panels.lock"),
    *("broker/password", "broker/server.crt", "broker/server.key", "broker/retained.db*"),
    *(BROWSERS_FILE, BROWSERS_LOCK, WEB_CERTIFICATE, WEB_AUTOSTART_FILE),
    "broker/roster.json",
    *(ATTACHMENTS, "moves/hcom-*"),
    *(PROGRAM_LINK, AGENT_LOG.format("*"), VERSION_NOTE.format("*"), "scripts/hcom-launch-*"),
    *(f"tools/{each}" for each in plugins.launch_files()),
)
# The deepest come first.
_SUBFOLDERS = sorted({pattern.rpartition("/")[0] for pattern in OWN_FILES} - {""}, reverse=True)

_IGNORE_FILE = ".gitignore"
_BEGIN, _END = "# Written by hcom: this folder holds secrets.", "# End of hcom's lines"
_WAS_THERE = "# There before hcom: "


def make_home(home: Path | str) -> None:
    """It may lie in a repository, where `git add .` must not take its keys."""
    platform.make_private_dir(home)
    ignore = Path(home, _IGNORE_FILE)
    lines = read_or_empty(ignore).splitlines()
    # The user writes config.json, so it is never deleted. But it may hold the broker's password.
    own = (*OWN_FILES, "config.json", *([] if ignore.exists() else [_IGNORE_FILE]))
    # An earlier release's lines lack the files that have come since.
    patterns = [f"/{each}" for each in own if f"/{each}" not in lines]
    if _BEGIN in lines and ("*" in lines or not patterns):
        return
    present = os.listdir(home)
    if _BEGIN not in lines and not {"store.db", KEYS_FILE}.intersection(present):
        patterns += list(_with_our_names(Path(home)).values())
    patterns = patterns if present else ["*"]
    with open(os.open(ignore, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
        file.write(block(_BEGIN, patterns, _END).encode())


def _with_our_names(home: Path) -> dict[Path, str]:
    """Each with the line that says that it was there before. A name may hold a line's end."""
    return {
        path: _WAS_THERE + quote(os.fsencode(path.relative_to(home).as_posix()))
        for pattern in OWN_FILES
        for path in home.glob(pattern)
    }


def purge(home: Path) -> None:
    """Delete what is hcom's, and the folder too if that leaves it empty."""
    ignore = home / _IGNORE_FILE
    old = read_or_empty(ignore)
    lines = set(old.splitlines())
    for path, line in _with_our_names(home).items():
        if line not in lines:
            delete(path)
    if (theirs := without_block(old, _BEGIN, _END)) != old:
        if theirs.strip():
            write_atomic(ignore, as_read(theirs), mode=None)
        else:
            ignore.unlink()
    for name in (*_SUBFOLDERS, ""):
        with contextlib.suppress(OSError):  # It holds something that is not ours.
            (home / name).rmdir()
